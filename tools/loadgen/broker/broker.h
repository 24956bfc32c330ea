/* The bundled broker's core: Service Bus, or a plain AMQP 1.0 broker, in memory and with no I/O.
 *
 * One thread, the scheduler's. Callbacks come from broker_conn_feed() and the scheduler; the
 * observer is also told from within the calls here that change a message's fate. No callback may
 * call into the broker, except to read: names, statistics and messages. */
#ifndef TG_BROKER_BROKER_H
#define TG_BROKER_BROKER_H

#include "base/bytes.h"
#include "base/sched.h"
#include "broker/switches.h"

#include <tripgate/message.h>

typedef struct broker broker;
typedef struct broker_conn broker_conn;
typedef struct broker_entity broker_entity; /* lives as long as its broker */
typedef struct broker_message broker_message;

/* ---- Messages and their fates ---- */

typedef enum broker_message_state {
    BROKER_STATE_ACTIVE,
    BROKER_STATE_LOCKED, /* delivered and not yet settled */
    BROKER_STATE_SCHEDULED,
    BROKER_STATE_DEFERRED,
} broker_message_state;

/* The readable part of a stored message, borrowed for the callback that shows it. */
typedef struct broker_message_info {
    uint64_t tag; /* the caller's; follows the message into subscriptions and dead-letter queues */
    int64_t sequence_number;
    uint32_t delivery_count; /* as in the header: 0 until a delivery has been charged */
    uint32_t returns;        /* how often it has been put back, for whatever reason */
    broker_message_state state;
    tg_bytes session_id;
} broker_message_info;

/* Appends the whole message as a receiver would get it now. */
void broker_message_encode(const broker_message_info *message, tg_buf *out);

typedef enum broker_fate {
    BROKER_ENQUEUED,  /* became receivable; not told for the move to a dead-letter queue */
    BROKER_SCHEDULED, /* stored for later; BROKER_ENQUEUED follows when it is due */
    BROKER_CANCELLED, /* a scheduled message was withdrawn */
    BROKER_DUPLICATE, /* accepted and dropped by duplicate detection */
    BROKER_DELIVERED, /* with the count that the receiver sees */
    BROKER_COMPLETED, /* also follows at once on a delivery that was sent settled */
    /* These four put the message back, and show the count after any charge. BROKER_DEAD_LETTERED
     * follows if that was its last attempt. */
    BROKER_RELEASED,
    BROKER_ABANDONED,
    BROKER_LOCK_EXPIRED, /* its own lock or its session's */
    BROKER_RETURNED,     /* its link or connection went away */
    BROKER_DEFERRED,
    BROKER_DEAD_LETTERED, /* `entity` is the entity that it leaves */
    BROKER_DROPPED,       /* destroyed: expired, or rejected with no dead-letter queue */
    BROKER_FATE_COUNT,
} broker_fate;

/* In snake_case. */
const char *broker_fate_name(broker_fate fate);

typedef struct broker_event {
    broker_fate fate;
    broker_entity *entity;
    const broker_message_info *message;
    tg_bytes reason, description; /* dead-lettered or dropped */
    const void *connection;       /* delivered: the context that broker_accept() was given */
    bool charged;                 /* put back: this used up one of the message's deliveries */
} broker_event;

/* ---- The broker ---- */

enum {
    BROKER_LISTEN = 1,
    BROKER_SEND = 2,
    BROKER_MANAGE = BROKER_LISTEN | BROKER_SEND,
};

/* A shared access rule; also a SASL PLAIN user and password, in either mode. */
typedef struct broker_key {
    const char *name, *secret;
    unsigned rights;
} broker_key;

/* Zero is the default of every field. What it points to must outlive the broker. */
typedef struct broker_config {
    bool plain; /* as a RabbitMQ quorum queue: no tokens, lock expiry or sessions */
    const broker_key *keys;
    size_t key_count;
    bool anonymous; /* plain mode: let SASL ANONYMOUS in */
    /* Service Bus: the host that tokens must name, in any case and with any port; NULL is any. */
    const char *hostname;
    /* The HS256 secret of JWTs; NULL refuses them. A token needs `exp`, and an `aud` of
     * https://servicebus.azure.net. Its optional `roles` array ("Listen", "Send") narrows it. */
    const char *jwt_secret;
    bool auto_create; /* attaching to an unknown name declares a queue */
    broker_switches switches;

    void (*observe)(void *context, const broker_event *event);
    /* The tag of a message that a client sends; without this it is 0. */
    uint64_t (*tag_of)(void *context, const tg_message *message);
    /* Sees each whole AMQP frame after SASL. */
    void (*trace)(void *context, const broker_conn *conn, bool outgoing, tg_bytes frame);
    void *context;
} broker_config;

broker *broker_new(tg_sched *sched, const broker_config *config);

/* Frees its entities and connections too, with no callbacks. NULL is allowed. */
void broker_free(broker *self);

/* The switches in force, which may be changed between turns. */
broker_switches *broker_switches_of(broker *self);

/* ---- Connections ---- */

typedef struct broker_conn_events {
    /* At the end of a turn. Take all of `bytes`, for example with tg_buf_move(). */
    void (*output)(void *context, tg_buf *bytes);
    /* The last event, after which the connection is freed: send what is left, unless `abrupt`, and
     * close the transport. */
    void (*closed)(void *context, bool abrupt);
} broker_conn_events;

/* `events` must outlive the connection. */
broker_conn *broker_accept(broker *self, const broker_conn_events *events, void *context);

/* Borrows `bytes`, which may be split anywhere. */
void broker_conn_feed(broker_conn *conn, tg_bytes bytes);

/* Holds deliveries back while the transport is backed up; replies still go out. Unlike the other
 * calls, this may be made from `output`, which gets deliveries about BROKER_OUTPUT_BATCH bytes at a
 * time. */
void broker_conn_hold(broker_conn *conn, bool hold);
#define BROKER_OUTPUT_BATCH (256 * TG_KIB)

/* The transport is gone. Ends the handle, with no further event. Not from one of its events. */
void broker_conn_lost(broker_conn *conn);

/* ---- Entities ---- */

typedef enum broker_entity_kind {
    BROKER_QUEUE,
    BROKER_TOPIC,
    BROKER_SUBSCRIPTION,
    BROKER_DEAD_LETTER_QUEUE,
} broker_entity_kind;

/* Zero is the default of every field. */
typedef struct broker_entity_config {
    bool sessions;
    uint64_t lock_duration_ns; /* 1 min */
    /* Service Bus: the charged deliveries after which a message is dead-lettered; 10. Plain mode:
     * RabbitMQ's delivery limit, which every return uses up and allows one more delivery; none. */
    uint32_t max_delivery_count;
    uint64_t duplicate_window_ns; /* queues and topics; off */
    uint64_t ttl_ns;              /* for ever */
    bool dead_letter_expired;     /* else an expired message is dropped */
    bool drop_dead_letters;       /* as a plain broker with no dead-letter exchange does */
    uint64_t max_bytes;           /* stored, past which sends are refused; no limit */
} broker_entity_config;

/* Names ignore case and a leading slash; plain mode also ignores "/queues/" and "/amq/queue/".
 * `config` may be NULL. Queues and subscriptions come with NAME/$DeadLetterQueue, in either mode.
 * NULL if the name is taken or is no valid name. A subscription declares its topic if there is
 * none. */
broker_entity *broker_add_queue(broker *self, const char *name, const broker_entity_config *config,
                                tg_error *error);
broker_entity *broker_add_topic(broker *self, const char *name, const broker_entity_config *config,
                                tg_error *error);
broker_entity *broker_add_subscription(broker *self, const char *topic, const char *name,
                                       const broker_entity_config *config, tg_error *error);

/* By address, such as "orders/Subscriptions/audit/$DeadLetterQueue"; NULL if there is none. */
broker_entity *broker_find(const broker *self, tg_bytes address);

/* Every entity in the order declared: start with NULL; NULL after the last. */
broker_entity *broker_next_entity(const broker *self, const broker_entity *previous);

const char *broker_entity_address(const broker_entity *entity);
broker_entity_kind broker_entity_kind_of(const broker_entity *entity);

/* NULL for a topic or a dead-letter queue. */
broker_entity *broker_dead_letters(const broker_entity *entity);

/* A subscription's rules: whether it takes the message. An action appends the changed message to
 * `changed`. A subscription with no rule takes everything. */
typedef bool (*broker_rule_fn)(void *context, const tg_message *message, tg_buf *changed);
void broker_set_rule(broker_entity *subscription, broker_rule_fn rule, void *context);

/* A rule is code, which cannot be listed. This has the subscription list one rule, "to-NAME", with
 * the filter user.To = 'NAME'. `name` must outlive the broker. */
void broker_list_address_rule(broker_entity *subscription, const char *name);

/* What arrives at a queue or subscription goes on to `target`, a queue or topic; NULL ends it. */
void broker_set_forward(broker_entity *entity, broker_entity *target);

/* ---- Putting messages in ---- */

/* Copies an encoded message in as if a client had sent it, though never throttled or refused by a
 * fault. It may also go straight into a subscription. False if it is malformed, too large, or
 * lacks a session id that is needed. */
TG_MUST_USE bool broker_publish(broker_entity *entity, tg_bytes encoded, uint64_t tag,
                                tg_error *error);

/* A generated message is `head` then `tail`: whole sections, from the properties on, with no header
 * or annotations. It is trusted, not checked, and skips duplicate detection. */
typedef struct broker_supplied {
    tg_bytes head;       /* copied: keep it short */
    tg_bytes tail;       /* not copied: must stay unchanged while the broker lives */
    tg_bytes session_id; /* copied; the group-id within, which a session entity needs */
    uint64_t tag;
} broker_supplied;

/* Stores one such message in a queue or subscription now; the way to plant a malformed one. */
void broker_publish_trusted(broker_entity *entity, const broker_supplied *message);

/* Fills in the next message, or returns false if there is none for now. `wanted_session` names the
 * session whose receiver has run dry, or is absent. A supply may ignore it: the broker stores
 * messages of other sessions and asks again, until BROKER_SUPPLY_AHEAD are stored. */
typedef bool (*broker_supply_fn)(void *context, tg_bytes wanted_session, broker_supplied *message);
#define BROKER_SUPPLY_AHEAD 100000

/* For a queue or subscription: asked whenever a receiver could take a message and none is stored.
 * NULL ends it. */
void broker_set_supply(broker_entity *entity, broker_supply_fn supply, void *context);

/* Call this when a supply that returned false has more messages. */
void broker_supply_ready(broker_entity *entity);

/* Replaces a session's state, whoever holds its lock. */
void broker_plant_session_state(broker_entity *entity, tg_bytes session_id, tg_bytes state);

/* ---- Looking in ---- */

typedef struct broker_stats {
    uint64_t active, locked, scheduled, deferred; /* stored now */
    uint64_t bytes;
    uint64_t receivers, locked_sessions;
    uint64_t fates[BROKER_FATE_COUNT]; /* since the start */
    uint64_t renewals;                 /* likewise: of one lock each */
} broker_stats;

const broker_stats *broker_entity_stats(const broker_entity *entity);

/* Shows each stored message, oldest first, until `visit` returns false. */
void broker_entity_walk(const broker_entity *entity,
                        bool (*visit)(void *context, const broker_message_info *message),
                        void *context);

/* Absent if the session has none. Valid until the next turn. */
tg_bytes broker_session_state(const broker_entity *entity, tg_bytes session_id);

/* The credit that the entity's receivers hold, added up. */
uint64_t broker_entity_credit(const broker_entity *entity);

size_t broker_connection_count(const broker *self);

/* ---- Faults ---- */

/* For this long, attaches, sends, settlements and management requests get
 * com.microsoft:server-busy, and deliveries and the answers to drains wait. */
void broker_throttle(broker *self, uint64_t span_ns);

/* Likewise for settlements alone, on a link or by request, except releases. */
void broker_throttle_settlements(broker *self, uint64_t span_ns);

/* A disabled entity detaches its links and refuses new ones with com.microsoft:entity-disabled. */
void broker_set_disabled(broker_entity *entity, bool disabled);

/* Rejects what clients send or schedule with `condition`, which must be static; NULL ends it. */
void broker_refuse_sends(broker_entity *entity, const char *condition);

/* Detaches the entity's links with `condition`; NULL is amqp:link:detach-forced. */
void broker_detach_links(broker_entity *entity, const char *condition);

/* The entity's present receivers stay attached, but get no more messages and no answers to drains
 * or settlements. New ones work. */
void broker_silence_links(broker_entity *entity);

/* Ends every connection: with a close that carries `condition`, or abruptly if that is NULL. */
void broker_drop_connections(broker *self, const char *condition);

/* The entity's message and session locks run out now. */
void broker_expire_locks(broker_entity *entity);

/* Sets the broker's wall clock this far ahead of the scheduler's: its stamps, and its reading of
 * token expiries and scheduled times. */
void broker_set_clock_skew(broker *self, int64_t skew_ms);

#endif
