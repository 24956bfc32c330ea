#include "delivery/shed_history.h"

#include "base/hash.h"

#include <stdlib.h>

#define AWAITED_NS (60 * TG_MINUTE)

typedef struct tg_shed_history {
    uint64_t message;
    tg_sb_history history;
    UT_hash_handle hh;
} entry;

void tg_shed_histories_init(tg_shed_histories *histories, uint32_t limit)
{
    *histories = (tg_shed_histories){.limit = limit};
    pthread_mutex_init(&histories->lock, NULL);
}

static void forget(tg_shed_histories *histories, entry *known)
{
    HASH_DEL(histories->by_message, known);
    free(known);
    if (!histories->by_message)
        histories->until_ns = 0;
}

void tg_shed_histories_fini(tg_shed_histories *histories)
{
    entry *known = histories->by_message;
    HASH_CLEAR(hh, histories->by_message);
    for (entry *next; known; known = next) {
        next = known->hh.next;
        free(known);
    }
    pthread_mutex_destroy(&histories->lock);
}

static entry *find(const tg_shed_histories *histories, uint64_t message)
{
    entry *known = NULL;
    HASH_FIND(hh, histories->by_message, &message, sizeof message, known);
    return known;
}

void tg_shed_histories_put(tg_shed_histories *histories, uint64_t message,
                           const tg_sb_history *history, uint64_t now_ns)
{
    pthread_mutex_lock(&histories->lock);
    entry *known = find(histories, message);
    if (!known) {
        known = TG_NEW(entry);
        known->message = message;
        HASH_ADD(hh, histories->by_message, message, sizeof message, known);
    }
    known->history = *history;
    histories->until_ns = now_ns + AWAITED_NS;
    if (HASH_COUNT(histories->by_message) > histories->limit)
        forget(histories, histories->by_message);
    pthread_mutex_unlock(&histories->lock);
}

bool tg_shed_histories_take(tg_shed_histories *histories, uint64_t message, tg_sb_history *history)
{
    pthread_mutex_lock(&histories->lock);
    entry *known = find(histories, message);
    const bool is_known = known != NULL;
    if (is_known) {
        *history = known->history;
        forget(histories, known);
    }
    pthread_mutex_unlock(&histories->lock);
    return is_known;
}
