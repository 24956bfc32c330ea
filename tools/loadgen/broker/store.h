/* The inside of the broker below its links: entities, stored messages, their locks and sessions.
 * The rules of broker.h apply. */
#ifndef TG_BROKER_STORE_H
#define TG_BROKER_STORE_H

#include "amqp/encode.h"
#include "amqp/rewrite.h"
#include "base/hash.h"
#include "broker/broker.h"
#include "broker/tree.h"

enum {
    BROKER_NAME_MAX = 260,
    BROKER_ID_MAX = 128, /* characters in a message id or a session id */
    BROKER_TOKEN_SIZE = 16,
    BROKER_STAMP_MAX = 256,
    BROKER_PARTITIONS = 16,
    BROKER_PARTITION_SHIFT = 48,
};
#define BROKER_LAST_MS INT64_C(253402300799999) /* of the year 9999 */

typedef struct broker_consumer broker_consumer;
typedef struct broker_lock broker_lock;
typedef struct broker_session broker_session;

/* Why something is refused, in the terms of the wire. */
typedef struct broker_refusal {
    const char *condition; /* static */
    char description[512];
} broker_refusal;

/* Receivable messages, in the order they are to be delivered. */
typedef struct broker_line {
    broker_tree *returned; /* these go first, by sequence number */
    tg_list fresh;
} broker_line;

struct broker_message {
    broker_message_info info;
    broker_entity *entity;
    broker_session *session; /* in a session entity */
    tg_list in_entity;
    tg_list in_line;

    /* What follows the stamp: the sender's annotations as bare map items, then whole sections. */
    tg_buf head;
    tg_bytes tail;
    uint32_t annotations_size, annotation_items;
    uint32_t ttl_ms; /* 0 is none */
    uint8_t priority;
    bool durable;

    int64_t enqueued_ms;
    uint64_t expires_ns;
    broker_lock *lock;
    tg_buf session_id;
    tg_timer due; /* while scheduled */
    broker_tree by_return, by_sequence, by_session;
};

/* One delivery of a message. It lives while it has its message or a consumer may yet settle it. */
struct broker_lock {
    broker_message *message; /* NULL once lost */
    broker_consumer *consumer;
    tg_list in_consumer;
    tg_list in_scope; /* its session's locks, else its entity's; the spare ones when unused */
    uint64_t taken_ns, expires_ns;
    uint64_t serial;
    uint32_t slot;
    bool was_deferred;
    bool expires_free;
};

/* It exists while it has messages, state, a lock or a receiver. */
struct broker_session {
    broker_entity *entity;
    tg_buf id;
    broker_line line;
    size_t messages;
    broker_tree *index;
    tg_buf state;
    bool has_state;
    bool locked;
    broker_consumer *consumer; /* holds the lock; or, while unlocked, awaits the session by name */
    tg_list locks;
    tg_timer expiry;
    tg_list in_offer;
    UT_hash_handle hh;
};

struct broker_entity {
    broker *broker;
    broker_entity_kind kind;
    broker_entity_config config;
    char *address, *key;
    broker_stats stats;
    int64_t last_sequence_number; /* without its partition */
    broker_line line;
    tg_list messages;
    /* By sequence number. Built at the first look-up, so that runs with no look-ups do not pay for
     * it. */
    broker_tree *index;
    bool indexed;

    tg_list locks; /* by expiry, since all last equally long */
    tg_timer lock_expiry;
    struct broker_seen_id *seen_ids;

    broker_session *sessions;
    tg_list free_sessions, awaited_sessions; /* unlocked, with messages */
    tg_list acceptors;
    tg_task match;

    tg_list links;
    tg_list starved; /* consumers with credit and nothing to deliver */
    broker_supply_fn supply;
    void *supply_context;
    bool supply_stalled;

    broker_entity *dead_letters, *forward;
    tg_list subscriptions, in_topic;
    broker_rule_fn rule;
    void *rule_context;
    const char *addressee; /* or NULL */

    bool disabled;
    const char *send_refusal;
    UT_hash_handle hh;
};

struct broker {
    tg_sched *sched;
    broker_config config;
    broker_entity *entities;
    tg_list connections;
    size_t connection_count;
    int64_t skew_ms;
    uint64_t last_tracking_id;
    pn_data_t *draft;

    tg_list spare_messages;
    size_t spare_message_count;
    broker_lock **lock_table;
    uint32_t lock_count, lock_capacity;
    uint64_t last_lock_serial;
    tg_list spare_locks;

    tg_timer throttle_end; /* set while throttled */
    uint64_t settlements_resume_ns;
    tg_list throttled; /* consumers */
    uint64_t second_end_ns, operations;
};

/* ---- broker.c ---- */

static inline uint64_t broker_or_default(uint64_t value, uint64_t fallback)
{
    return value ? value : fallback;
}

/* A scheduler time on the broker's wall clock. */
static inline int64_t broker_wall_ms(const broker *self, uint64_t at_ns)
{
    return (((int64_t)at_ns + self->sched->unix_offset_ns) / (int64_t)TG_MILLISECOND) +
           self->skew_ms;
}

static inline int64_t broker_now_ms(const broker *self)
{
    return broker_wall_ms(self, self->sched->now_ns);
}

/* Sets a timer for a time on the broker's wall clock. */
void broker_timer_at_ms(broker *self, tg_timer *timer, int64_t unix_ms);

/* The broker's one tree for encoding with Proton, emptied. */
pn_data_t *broker_draft(broker *self);

uint64_t broker_max_message_size(const broker *self);

/* Fills in `refusal` and returns false. Service Bus adds its tracking details. */
TG_PRINTF(4)
bool broker_refuse(broker *self, broker_refusal *refusal, const char *condition, const char *format,
                   ...);

static inline bool broker_is_throttled(const broker *self)
{
    return tg_timer_is_set(&self->throttle_end);
}

/* Counts an operation against the quota; the one that uses it up starts the throttling. */
void broker_spend_operation(broker *self);

/* ---- entity.c ---- */

void broker_entity_free(broker_entity *entity);

/* Finds the entity for a client, declaring it if `auto_create` is set. NULL, with the refusal
 * filled in, if there is none. */
broker_entity *broker_resolve(broker *self, tg_bytes address, broker_refusal *refusal);

/* Refuses as Service Bus does while it throttles. */
bool broker_refuse_as_busy(broker *self, broker_refusal *refusal);

/* Whether the entity takes a client's operation now: it is enabled, and nothing is throttled. */
bool broker_entity_admits(broker_entity *entity, broker_refusal *refusal);

/* ---- message.c ---- */

broker_message *broker_message_new(broker_entity *entity, uint64_t tag);

/* Only for a message that is not stored in an entity. */
void broker_message_free(broker_message *message);
void broker_free_spare_messages(broker *self);

/* Replaces the content with a copy of `view`. */
void broker_message_load(broker_message *message, const tg_message *view);
void broker_message_set_session_id(broker_message *message, tg_bytes session_id);

/* Sets application properties: the entries of the map `properties`, then each text if present. */
void broker_message_amend(broker_message *message, tg_value properties, tg_bytes reason,
                          tg_bytes description);

static inline size_t broker_message_size(const broker_message *message)
{
    return message->head.len + message->tail.len;
}

/* Writes what goes before `head` on the wire, into BROKER_STAMP_MAX bytes. */
tg_bytes broker_message_stamp(const broker_message *message, char *space);

/* ---- store.c: a message's life in one entity ---- */

static inline void broker_line_init(broker_line *line)
{
    tg_list_init(&line->fresh);
}

static inline bool broker_line_empty(const broker_line *line)
{
    return !line->returned && tg_list_empty(&line->fresh);
}

/* Counts the event and shows it to the observer, with its entity and message filled in. */
void broker_report(broker_message *message, broker_event event);
void broker_tell(broker_message *message, broker_fate fate);

/* Gives the message its entity's next sequence number. */
void broker_number(broker_message *message);

/* These give a new message its sequence number and store it in its entity. */
void broker_store_active(broker_message *message);
void broker_store_scheduled(broker_message *message);
void broker_store_dead(broker_message *message, tg_bytes reason, tg_bytes description);

/* Takes the message out of its entity, without freeing it. */
void broker_unstore(broker_message *message);

/* The next message of `session`, or of an entity without sessions, which the caller must lock or
 * finish; NULL if there is none. */
broker_message *broker_take(broker_entity *entity, broker_session *session);

/* Asks the supply for one message and stores it. */
bool broker_pull(broker_entity *entity, tg_bytes wanted_session);

void broker_set_state(broker_message *message, broker_message_state state);

/* These end a delivery. The message has been taken, and has no lock. */
void broker_finish(broker_message *message, broker_fate fate);
void broker_put_back(broker_message *message, broker_fate fate, bool charged, bool deferred);
void broker_dead_letter(broker_message *message, tg_bytes reason, tg_bytes description);

/* The stored message, of `session` if that is given, with the least sequence number from `from`. */
broker_message *broker_seek(broker_entity *entity, const broker_session *session, int64_t from);

/* ---- lock.c ---- */

broker_lock *broker_lock_new(broker_message *message);
void broker_lock_renew(broker_lock *lock);

/* Parts the lock from its message, which it returns. It is freed unless it has a consumer. */
broker_message *broker_lock_end(broker_lock *lock);

/* Ends the lock, and puts its message back where it was taken from. */
void broker_lock_return(broker_lock *lock, broker_fate fate, bool charged);

/* Parts the lock from its consumer. It is freed unless it has a message. */
void broker_lock_disown(broker *self, broker_lock *lock);

/* Both write BROKER_TOKEN_SIZE bytes: the token as an AMQP uuid, or as a delivery tag. */
void broker_lock_token(const broker_lock *lock, char *uuid);
void broker_lock_tag(const broker_lock *lock, char *tag);

/* The live lock in `entity` with this token; NULL if there is none. */
broker_lock *broker_lock_find(const broker_entity *entity, tg_bytes uuid);

/* Refuses as Service Bus does an operation on a lock that is gone. */
bool broker_refuse_lost_lock(broker_entity *entity, broker_refusal *refusal);

void broker_locks_init(broker_entity *entity);
void broker_free_locks(broker *self);

/* ---- session.c ---- */

void broker_sessions_init(broker_entity *entity);
void broker_sessions_fini(broker_entity *entity);

broker_session *broker_session_find(const broker_entity *entity, tg_bytes id);

/* Creates it if need be; call broker_session_review() if it then goes unused. */
broker_session *broker_session_get(broker_entity *entity, tg_bytes id);

/* After any change: offers it to receivers, withdraws it, or frees it, as its state demands. */
void broker_session_review(broker_session *session);

/* Takes or renews the lock. */
void broker_session_lock(broker_session *session);
void broker_session_unlock(broker_session *session, broker_fate fate, bool charged);
void broker_session_expire(broker_session *session);

/* ---- ingress.c: from a sender to the entities that store the message ---- */

/* Checks `encoded` as a message for `entity`. `view` borrows it. */
bool broker_check_message(broker_entity *entity, tg_bytes encoded, tg_message *view,
                          broker_refusal *refusal);

/* As .NET counts them: in UTF-16 units. */
size_t broker_count_characters(tg_bytes text);
bool broker_check_id(broker *self, const char *name, tg_value id, broker_refusal *refusal);

/* Whether it is a kind of entity that clients send to. */
bool broker_check_target(broker_entity *entity, broker_refusal *refusal);

/* Whether a client may send `size` more bytes to the entity now. */
bool broker_check_send(broker_entity *entity, size_t size, broker_refusal *refusal);

/* Takes in a client's checked message, and returns its sequence number in `entity`. */
int64_t broker_ingest(broker_entity *entity, const tg_message *view);

void broker_forget_ids(broker_entity *entity, uint64_t expired_by_ns);

/* ---- What the store asks of consumer.c and session_link.c ---- */

/* Has each consumer of `list`, a `starved` or `throttled` one, look for messages again. */
void broker_wake_all(tg_list *list);
void broker_consumer_wake(broker_consumer *consumer);

/* Gives the session to the consumer that waits for it by name, else to the first acceptor. */
void broker_grant_session(broker_session *session);

/* The lock has run out, and the session has already let go of the consumer. */
void broker_consumer_lose_session(broker_consumer *consumer);

#endif
