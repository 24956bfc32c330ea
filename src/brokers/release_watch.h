/* That a hand-back is free on Service Bus rests on its maintainers' word, so we check.
 *
 * A message may come back on any core, so all share a small table of those handed back. Each entry
 * is one word: a fingerprint, and the delivery count it left with. A newer entry overwrites an
 * older one, since a sample is enough. Any thread; relaxed, as no entry publishes other memory. */
#ifndef TG_BROKERS_RELEASE_WATCH_H
#define TG_BROKERS_RELEASE_WATCH_H

#include "base/base.h"

#include <stdatomic.h>

/* All zeroes at first. */
typedef struct tg_release_watch {
    atomic_bool is_waiting, has_seen_charge;
    _Atomic uint64_t entries[4096];
} tg_release_watch;

static inline bool tg_release_watch_is_waiting(const tg_release_watch *watch)
{
    return atomic_load_explicit(&watch->is_waiting, memory_order_relaxed);
}

static inline bool tg_release_watch_has_seen_charge(const tg_release_watch *watch)
{
    return atomic_load_explicit(&watch->has_seen_charge, memory_order_relaxed);
}

static inline _Atomic uint64_t *tg_release_watch_entry(tg_release_watch *watch, uint64_t key)
{
    return &watch->entries[(key >> 32) % TG_COUNT_OF(watch->entries)];
}

static inline uint64_t tg_release_watch_word(uint64_t key, uint32_t count)
{
    return key >> 16 << 16 | TG_MIN(count, UINT16_MAX);
}

static inline void tg_release_watch_note(tg_release_watch *watch, uint64_t key, uint32_t count)
{
    atomic_store_explicit(tg_release_watch_entry(watch, key), tg_release_watch_word(key, count),
                          memory_order_relaxed);
    atomic_store_explicit(&watch->is_waiting, true, memory_order_relaxed);
}

/* The release did not happen, so a higher count will prove nothing. That of a later delivery of the
 * same message may have happened. */
static inline void tg_release_watch_forget(tg_release_watch *watch, uint64_t key, uint32_t count)
{
    uint64_t noted = tg_release_watch_word(key, count);
    (void)atomic_compare_exchange_strong(tg_release_watch_entry(watch, key), &noted, 0);
}

/* True once: for the first message that has come back with a higher count. */
static inline bool tg_release_watch_finds_charge(tg_release_watch *watch, uint64_t key,
                                                 uint32_t count)
{
    _Atomic uint64_t *place = tg_release_watch_entry(watch, key);
    const uint64_t entry = atomic_load_explicit(place, memory_order_relaxed);
    if (entry >> 16 != key >> 16 || count < (uint16_t)entry) /* an earlier delivery, come late */
        return false;
    atomic_store_explicit(place, 0, memory_order_relaxed);
    return TG_MIN(count, UINT16_MAX) > (uint16_t)entry &&
           !atomic_exchange(&watch->has_seen_charge, true);
}

#endif
