/* The failures of shed messages that have been handed back, until they return on whichever core.
 * Without them poison would start at its first attempt each time, and never leave. Any thread. */
#ifndef TG_DELIVERY_SHED_HISTORY_H
#define TG_DELIVERY_SHED_HISTORY_H

#include "servicebus/retry_copy.h"

#include <pthread.h>
#include <stdatomic.h>

typedef struct tg_shed_histories {
    _Atomic uint64_t until_ns; /* none is awaited from then on, so no message takes the lock */
    uint32_t limit;
    pthread_mutex_t lock;
    struct tg_shed_history *by_message;
} tg_shed_histories;

void tg_shed_histories_init(tg_shed_histories *histories, uint32_t limit);
void tg_shed_histories_fini(tg_shed_histories *histories);

/* Past the limit the oldest is forgotten: its message has gone to another receiver. */
void tg_shed_histories_put(tg_shed_histories *histories, uint64_t message,
                           const tg_sb_history *history, uint64_t now_ns);

/* False if there is none for the message. */
bool tg_shed_histories_take(tg_shed_histories *histories, uint64_t message, tg_sb_history *history);

static inline bool tg_shed_histories_are_awaited(const tg_shed_histories *histories,
                                                 uint64_t now_ns)
{
    return now_ns < atomic_load_explicit(&histories->until_ns, memory_order_relaxed);
}

#endif
