/* One shard's outcomes over the last window, in time buckets.
 *
 * A bucket begins with its first outcome and is dropped when that outcome is a window old. So an
 * outcome expires up to one bucket's width early, and never late. Only tg_window_try_success() may
 * be called without the breaker's lock. */
#ifndef TG_BREAKER_WINDOW_H
#define TG_BREAKER_WINDOW_H

#include "base/base.h"

#include <stdatomic.h>

enum {
    TG_WINDOW_BUCKETS = 16
};

/* All zeroes is an empty window. The atomics are relaxed, as they publish no other memory. */
typedef struct tg_window {
    _Atomic uint64_t newest_until_ns; /* when the newest bucket takes no more outcomes */
    struct tg_bucket {
        _Atomic uint64_t calls;
        uint64_t failures, slow;
        uint64_t expires_ns;
    } * newest, buckets[TG_WINDOW_BUCKETS]; /* only the shard's owner changes `newest` */
    uint64_t earlier_successes;             /* since the last clear, before the newest bucket */
} tg_window;

typedef struct tg_tally {
    uint64_t calls, failures, slow;
    uint64_t first_expiry_ns; /* when the oldest bucket in the tally expires */
} tg_tally;

/* The sum, or TG_NEVER if that would overflow. */
static inline uint64_t tg_time_after(uint64_t time_ns, uint64_t span_ns)
{
    return span_ns > TG_NEVER - time_ns ? TG_NEVER : time_ns + span_ns;
}

/* The shard's owner only; with one writer, counting needs no locked instruction. False, with
 * nothing counted, if a new bucket must begin. */
static inline bool tg_window_try_success(tg_window *window, uint64_t now_ns)
{
    if (TG_UNLIKELY(now_ns >= atomic_load_explicit(&window->newest_until_ns, memory_order_relaxed)))
        return false;
    _Atomic uint64_t *calls = &window->newest->calls;
    atomic_store_explicit(calls, atomic_load_explicit(calls, memory_order_relaxed) + 1,
                          memory_order_relaxed);
    return true;
}

/* The shard's owner only. */
void tg_window_add(tg_window *window, uint64_t span_ns, bool failed, bool slow, uint64_t now_ns);

/* Adds what has not expired to `tally`. */
void tg_window_merge(const tg_window *window, uint64_t now_ns, tg_tally *tally);

/* Includes the successes whose buckets have expired. */
uint64_t tg_window_successes_since_clear(const tg_window *window);

/* Expires every bucket. Any thread that holds the breaker's lock. */
void tg_window_clear(tg_window *window);

#endif
