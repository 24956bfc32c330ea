/* Keeps a Service Bus source's message and session locks alive. Owner core only.
 *
 * Expiries come in the broker's time, and our clock may be wrong either way. So a lock is renewed
 * after a quarter of the time it seems to have, and one that seems to have run out is not dropped
 * but put to the broker, whose answers correct what we believe. */
#ifndef TG_DELIVERY_LOCKS_H
#define TG_DELIVERY_LOCKS_H

#include "servicebus/management.h"

#include <tripgate/handler.h>

struct tg_lane;
struct tg_source;

typedef struct tg_lock {
    uint64_t expires_ns; /* nothing is dispatched under it from then on */
    uint64_t renew_ns;
    struct tg_lock **renewal; /* its place in the request under way, or NULL */
    bool renew_alone;         /* it was in a batch that one stale lock spoiled */
} tg_lock;

typedef struct tg_lock_keeper {
    tg_timer timer;
    tg_list renewals;
    /* The broker's time less our monotonic time, once our wall clock has proved to be ahead; else
     * 0. A lead over the wall clock would be wrong as soon as somebody set that right. */
    int64_t broker_offset_ms;
    int64_t longest_ms;  /* no lock lasts longer than this */
    uint64_t relearn_ns; /* when to forget those two, as settings and clocks change */
} tg_lock_keeper;

void tg_locks_init(struct tg_source *source);
void tg_locks_fini(struct tg_source *source);

/* Starts keeping a lock that was just granted. Either time may be 0 for unknown. */
void tg_locks_track(struct tg_source *source, tg_lock *lock, int64_t until_ms, int64_t enqueued_ms);

/* Nothing is dispatched under the lock until the broker has renewed it. */
void tg_locks_doubt(struct tg_source *source, tg_lock *lock);

/* Whether the lock that the delivery is under, its own or its session's, still holds. */
bool tg_locks_are_good(const tg_delivery *delivery);

/* The broker's Unix time, as far as we know it. */
int64_t tg_locks_broker_time_ms(const struct tg_source *source);

/* The broker's time `delay_ns` from now, for a message that is to follow this one. */
int64_t tg_locks_due_ms(const tg_delivery *delivery, uint64_t delay_ns);

/* Before the lock's memory is reused. */
static inline void tg_lock_forget(tg_lock *lock)
{
    if (TG_UNLIKELY(lock->renewal))
        *lock->renewal = NULL;
    lock->renewal = NULL;
}

#endif
