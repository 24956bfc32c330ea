#include "breaker/window.h"

uint64_t tg_window_successes_since_clear(const tg_window *window)
{
    const struct tg_bucket *newest = window->newest;
    if (!newest || newest->expires_ns == 0)
        return 0;
    return window->earlier_successes + atomic_load_explicit(&newest->calls, memory_order_relaxed) -
           newest->failures;
}

/* A bucket's width is rounded up, so by the time the ring wraps, the bucket it reuses has expired.
 */
static void begin_bucket(tg_window *window, uint64_t span_ns, uint64_t now_ns)
{
    window->earlier_successes = tg_window_successes_since_clear(window);
    const uint64_t width_ns = (span_ns - 1) / TG_WINDOW_BUCKETS + 1;
    const bool wraps = !window->newest || window->newest == &window->buckets[TG_WINDOW_BUCKETS - 1];
    struct tg_bucket *bucket = window->newest = wraps ? window->buckets : window->newest + 1;
    atomic_store_explicit(&bucket->calls, 1, memory_order_relaxed);
    bucket->failures = bucket->slow = 0;
    bucket->expires_ns = tg_time_after(now_ns, span_ns);
    atomic_store_explicit(&window->newest_until_ns, tg_time_after(now_ns, width_ns),
                          memory_order_relaxed);
}

void tg_window_add(tg_window *window, uint64_t span_ns, bool failed, bool slow, uint64_t now_ns)
{
    if (!tg_window_try_success(window, now_ns))
        begin_bucket(window, span_ns, now_ns);
    window->newest->failures += failed;
    window->newest->slow += slow;
}

void tg_window_merge(const tg_window *window, uint64_t now_ns, tg_tally *tally)
{
    for (size_t i = 0; i < TG_WINDOW_BUCKETS; i++) {
        const struct tg_bucket *bucket = &window->buckets[i];
        if (now_ns >= bucket->expires_ns)
            continue;
        tally->calls += atomic_load_explicit(&bucket->calls, memory_order_relaxed);
        tally->failures += bucket->failures;
        tally->slow += bucket->slow;
        tally->first_expiry_ns = TG_MIN(tally->first_expiry_ns, bucket->expires_ns);
    }
}

/* Does not zero `calls`, which only the shard's owner may write. A success that races with this is
 * added to a bucket that has just expired, and so is not counted. */
void tg_window_clear(tg_window *window)
{
    atomic_store_explicit(&window->newest_until_ns, 0, memory_order_relaxed);
    for (size_t i = 0; i < TG_WINDOW_BUCKETS; i++)
        window->buckets[i].expires_ns = 0;
}
