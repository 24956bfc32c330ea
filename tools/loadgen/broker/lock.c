/* Message locks and their tokens. A token holds its lock's place in a table, so finding it takes no
 * search, and a serial number, so that an old token never matches the place's next lock. */
#include "broker/store.h"

#include <endian.h>
#include <stdlib.h>

static broker_lock *take_spare(broker *self)
{
    tg_list *spare = tg_list_pop(&self->spare_locks);
    if (TG_LIKELY(spare))
        return TG_CONTAINER_OF(spare, broker_lock, in_scope);
    if (self->lock_count == self->lock_capacity) {
        self->lock_capacity = (self->lock_capacity * 2) + 64;
        self->lock_table = tg_realloc(self->lock_table, self->lock_capacity, sizeof(broker_lock *));
    }
    broker_lock *lock = TG_NEW(broker_lock);
    lock->slot = self->lock_count++;
    self->lock_table[lock->slot] = lock;
    return lock;
}

void broker_free_locks(broker *self)
{
    for (uint32_t slot = 0; slot < self->lock_count; slot++)
        free(self->lock_table[slot]);
    free(self->lock_table);
}

void broker_lock_renew(broker_lock *lock)
{
    broker_entity *entity = lock->message->entity;
    tg_sched *sched = entity->broker->sched;
    lock->expires_ns = sched->now_ns + entity->config.lock_duration_ns;
    tg_list_remove(&lock->in_scope);
    tg_list_append(&entity->locks, &lock->in_scope);
    if (!tg_timer_is_set(&entity->lock_expiry))
        tg_timer_at(sched, &entity->lock_expiry, lock->expires_ns);
}

broker_lock *broker_lock_new(broker_message *message)
{
    broker *self = message->entity->broker;
    broker_lock *lock = take_spare(self);
    lock->message = message;
    lock->taken_ns = self->sched->now_ns;
    lock->serial = ++self->last_lock_serial;
    lock->was_deferred = message->info.state == BROKER_STATE_DEFERRED;
    lock->expires_free = false;
    message->lock = lock;
    broker_set_state(message, BROKER_STATE_LOCKED);
    if (message->session)
        tg_list_append(&message->session->locks, &lock->in_scope);
    else if (!self->config.plain)
        broker_lock_renew(lock);
    return lock;
}

broker_message *broker_lock_end(broker_lock *lock)
{
    broker_message *message = lock->message;
    TG_ASSERT(message);
    message->lock = NULL;
    lock->message = NULL;
    tg_list_remove(&lock->in_scope);
    if (!lock->consumer)
        tg_list_prepend(&message->entity->broker->spare_locks, &lock->in_scope);
    return message;
}

void broker_lock_return(broker_lock *lock, broker_fate fate, bool charged)
{
    bool deferred = lock->was_deferred || fate == BROKER_DEFERRED;
    broker_put_back(broker_lock_end(lock), fate, charged, deferred);
}

void broker_lock_disown(broker *self, broker_lock *lock)
{
    lock->consumer = NULL;
    tg_list_remove(&lock->in_consumer);
    if (!lock->message)
        tg_list_prepend(&self->spare_locks, &lock->in_scope);
}

static void expire_until(broker_entity *entity, uint64_t until_ns)
{
    while (!tg_list_empty(&entity->locks)) {
        broker_lock *oldest = TG_CONTAINER_OF(entity->locks.next, broker_lock, in_scope);
        if (oldest->expires_ns > until_ns) {
            tg_timer_at(entity->broker->sched, &entity->lock_expiry, oldest->expires_ns);
            return;
        }
        broker_lock_return(oldest, BROKER_LOCK_EXPIRED, !oldest->expires_free);
    }
}

static void expire_due(tg_timer *timer)
{
    broker_entity *entity = TG_CONTAINER_OF(timer, broker_entity, lock_expiry);
    expire_until(entity, entity->broker->sched->now_ns);
}

void broker_locks_init(broker_entity *entity)
{
    tg_list_init(&entity->locks);
    entity->lock_expiry.fire = expire_due;
}

void broker_expire_locks(broker_entity *entity)
{
    expire_until(entity, TG_NEVER);
    for (broker_session *session = entity->sessions, *next; session; session = next) {
        next = session->hh.next;
        if (session->locked)
            broker_session_expire(session);
    }
}

/* No field of the first half reads the same in both byte orders, so a client that fails to convert
 * the tag's GUID order to a uuid gets a lost lock. */
void broker_lock_token(const broker_lock *lock, char *uuid)
{
    uint64_t halves[] = {htobe64(((uint64_t)lock->slot << 32) | 0x10ac4b1d),
                         htobe64((UINT64_C(1) << 63) | lock->serial)};
    memcpy(uuid, halves, sizeof(halves));
}

/* A .NET GUID, whose first three fields are little-endian. */
void broker_lock_tag(const broker_lock *lock, char *tag)
{
    static const uint8_t order[] = {3, 2, 1, 0, 5, 4, 7, 6};
    char uuid[BROKER_TOKEN_SIZE];
    broker_lock_token(lock, uuid);
    memcpy(tag, uuid, sizeof(uuid));
    for (size_t i = 0; i < sizeof(order); i++)
        tag[i] = uuid[order[i]];
}

broker_lock *broker_lock_find(const broker_entity *entity, tg_bytes uuid)
{
    uint32_t slot;
    memcpy(&slot, uuid.data, sizeof(slot));
    slot = be32toh(slot);
    if (slot >= entity->broker->lock_count)
        return NULL;
    broker_lock *lock = entity->broker->lock_table[slot];
    char token[BROKER_TOKEN_SIZE];
    broker_lock_token(lock, token);
    bool live = lock->message && lock->message->entity == entity;
    return live && tg_bytes_equal(uuid, (tg_bytes){token, sizeof(token)}) ? lock : NULL;
}

bool broker_refuse_lost_lock(broker_entity *entity, broker_refusal *refusal)
{
    if (entity->config.sessions)
        return broker_refuse(entity->broker, refusal, "com.microsoft:session-lock-lost",
                             "The session lock has expired on the MessageSession. Accept a new "
                             "MessageSession.");
    return broker_refuse(entity->broker, refusal, "com.microsoft:message-lock-lost",
                         "The lock supplied is invalid. Either the lock expired, or the message "
                         "has already been removed from the queue.");
}
