/* Keeps a Service Bus entity's message and session locks alive. Owner core only.
 *
 * Expiries come in the broker's time, and our clock may be wrong either way. So a lock is renewed
 * early, unless its length and a new message's age show that the clocks agree, and one that seems
 * to have run out is not dropped but put to the broker, whose answers correct what we believe. */
#ifndef TG_BROKERS_LOCKS_H
#define TG_BROKERS_LOCKS_H

#include "servicebus/management.h"

/* Embedded in a receipt, or in the link of a session. */
typedef struct tg_lock {
    struct tg_broker_link *link;
    uint64_t expires_ns; /* nothing is dispatched under it from then on */
    uint64_t renew_ns;
    tg_list node;             /* while it is being kept */
    struct tg_lock **renewal; /* its place in the request under way, or NULL */
    bool renew_alone;         /* it was in a batch that one stale lock spoiled */
} tg_lock;

typedef struct tg_lock_keeper {
    tg_sched *sched;
    tg_timer timer;
    tg_list locks, renewals;
    uint64_t lock_ns; /* how long the latest lock seemed to have; 0 before the first */
    /* The broker's time less our monotonic time, once our wall clock has proved to be wrong; else
     * 0. A lead over the wall clock would be wrong as soon as somebody set that right. */
    int64_t broker_offset_ms;
    int64_t longest_ms;  /* no lock lasts longer than this */
    int64_t youngest_ms; /* the least age that a message has seemed to have as it arrived */
    uint64_t relearn_ns; /* when to forget those three, as settings and clocks change */
    /* After a lock was lost early, none is trusted for longer than this. Good renewals raise it. */
    int64_t trusted_ms;
    uint64_t trust_grows_ns;
    uint32_t early_losses;
} tg_lock_keeper;

void tg_locks_init(tg_lock_keeper *keeper, tg_sched *sched);
void tg_locks_fini(tg_lock_keeper *keeper);

/* The broker's Unix time, as far as we know it. A keeper that is all zeroes gives ours. */
static inline int64_t tg_locks_broker_time_ms(const tg_lock_keeper *keeper, const tg_sched *sched)
{
    return TG_LIKELY(keeper->broker_offset_ms == 0)
               ? tg_sched_unix_ms(sched)
               : (int64_t)(sched->now_ns / TG_MILLISECOND) + keeper->broker_offset_ms;
}

/* For each message that arrives, with the time at which it was enqueued; 0 is unknown. */
void tg_locks_note_age(tg_lock_keeper *keeper, int64_t enqueued_ms);

/* For a lock that was just granted. Either time may be 0 for unknown. */
void tg_lock_begin(tg_lock *lock, int64_t until_ms, int64_t enqueued_ms);

/* Renews it from now on. Most messages are settled before they need this. */
void tg_lock_keep(tg_lock *lock);

/* Likewise, for one that has gone unkept since it was begun or forgotten. */
void tg_lock_resume(tg_lock *lock);

/* Nothing is dispatched under the lock until the broker has renewed it. */
void tg_lock_doubt(tg_lock *lock);

/* Stops keeping it. */
static inline void tg_lock_forget(tg_lock *lock)
{
    if (!tg_list_linked(&lock->node))
        return;
    if (lock->renewal)
        *lock->renewal = NULL;
    lock->renewal = NULL;
    tg_list_remove(&lock->node);
}

#endif
