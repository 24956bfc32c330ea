/* The inside of the broker above its store: connections and the kinds of link.
 * The rules of broker.h apply. */
#ifndef TG_BROKER_LINKS_H
#define TG_BROKER_LINKS_H

#include "broker/store.h"
#include "broker/token.h"
#include "server_side/amqp.h"

#define BROKER_MANAGEMENT_SUFFIX "/$management"

struct broker_conn {
    broker *broker;
    tg_amqp_conn *amqp;
    const broker_conn_events *events;
    void *context;
    tg_list in_broker;

    tg_list links, reply_links;
    size_t entity_links;
    tg_list ready; /* consumers with work to do, served in turn */
    tg_task pump;
    bool held;

    unsigned rights;      /* from SASL, on every entity */
    tg_list grants;       /* from tokens */
    size_t tokens_unused; /* with the token-per-link switch: not yet used by a link */
    tg_timer token_deadline, idle, echo;
    uint64_t idle_span_ns;
    tg_task drop;
};

typedef enum broker_link_end {
    BROKER_LINK_DETACHED,
    BROKER_LINK_LOST,      /* with its connection */
    BROKER_LINK_DISCARDED, /* with the broker: touch nothing else */
} broker_link_end;

/* The first member of every kind of link, and the context of its AMQP events. */
typedef struct broker_link {
    broker_conn *conn;
    tg_amqp_link *amqp;
    broker_entity *entity; /* NULL for $cbs */
    bool management;
    unsigned rights; /* it needs any one of these */
    /* Lets go of what its kind holds, just before it is freed. May be NULL. */
    void (*end)(struct broker_link *link, broker_link_end how);
    broker_consumer *consumer; /* this link, if it is a consumer; else NULL */
    tg_list in_conn, in_entity;
    uint64_t used_ns;
    tg_timer idle;
} broker_link;

/* ---- conn.c ---- */

void broker_conn_free(broker_conn *conn, broker_link_end how);

/* A link to an entity has come or gone. */
void broker_conn_count_link(broker_conn *conn, bool added);

/* Has the connection serve its ready consumers at the end of the turn. */
void broker_conn_pump_soon(broker_conn *conn);

/* ---- link.c ---- */

static inline tg_amqp_fault broker_fault(const broker_refusal *refusal)
{
    return (tg_amqp_fault){.condition = tg_bytes_of(refusal->condition),
                           .description = tg_bytes_of(refusal->description)};
}

/* Routes an attach to its kind of link, or refuses it. */
void broker_link_requested(broker_conn *conn, tg_amqp_link *amqp, const tg_amqp_attach *request);

/* Allocates `size` bytes that start with a copy of `draft`, and takes the link's events. */
void *broker_link_adopt(const broker_link *draft, size_t size, const tg_amqp_link_events *events);

/* Every kind's `closed` event. */
void broker_link_closed(void *context, const tg_error *error);

/* Both free the link; the first tells the peer why. */
void broker_link_close(broker_link *link, const broker_refusal *refusal);
void broker_link_free(broker_link *link, broker_link_end how);

/* Grants the attach on the terms asked for, with no filter or properties but those given. */
void broker_link_grant(broker_link *link, const tg_amqp_attach *request, tg_bytes filter,
                       tg_bytes properties);

static inline void broker_link_touch(broker_link *link)
{
    link->used_ns = link->conn->broker->sched->now_ns;
}

/* Links on which we receive: keeps the credit up, and answers a transfer. `refusal` may be NULL. */
void broker_link_offer_credit(broker_link *link);
void broker_link_answer(broker_link *link, const tg_amqp_transfer *transfer,
                        const broker_refusal *refusal);

/* ---- access.c ---- */

/* Records a token's claims on `path` and below, in place of any earlier ones. */
void broker_access_grant(broker_conn *conn, tg_bytes path, const broker_claims *claims);

/* Whether the link's connection has any of `rights` on its address. */
bool broker_access_check(const broker_link *link, unsigned rights, broker_refusal *refusal);

void broker_access_fini(broker_conn *conn);

/* ---- consumer.c, session_link.c and settlement.c: a client's receiver ---- */

struct broker_consumer {
    broker_link link;
    tg_amqp_attach terms; /* as asked, with its addresses in the next two */
    tg_buf source, target;
    bool granted, silent;
    tg_list turn; /* in `ready`, `starved` or `throttled`, or nowhere for want of credit */
    tg_list locks;
    /* In Service Bus, the entity behind a link hears of more credit and of a drain, but not of less
     * credit. So after credit is withdrawn it still locks `owed` messages, which wait in
     * `unsent`. */
    uint32_t credit, owed;
    tg_list unsent; /* locks */
    tg_timer drain_delay;

    /* On a session entity. A granted consumer whose `session` is NULL has lost the session's
     * lock. */
    broker_session *session;
    tg_list in_acceptors;
    tg_timer wait;

    tg_buf late_answers;
    tg_task answer;
};

bool broker_consumer_attach(const broker_link *draft, const tg_amqp_attach *request,
                            broker_refusal *refusal);

/* Adopts the link; its attach is still to be answered. */
broker_consumer *broker_consumer_new(const broker_link *draft, const tg_amqp_attach *request);
void broker_consumer_grant(broker_consumer *consumer, tg_bytes filter, tg_bytes properties);

/* Whether the attach has a session filter. */
bool broker_wants_session(const tg_amqp_attach *request);
bool broker_session_link_attach(const broker_link *draft, const tg_amqp_attach *request,
                                broker_refusal *refusal);
void broker_session_link_end(broker_consumer *consumer, broker_link_end how);

/* Delivers what it can. False if it has more to deliver once the connection has room. */
bool broker_consumer_pump(broker_consumer *consumer);

/* Sets up the consumer's part in settlement, and gives up its locks as the kind of end demands. */
void broker_settlement_init(broker_consumer *consumer);
void broker_settlement_end(broker_consumer *consumer, broker_link_end how);

/* Sends the confirmations that a switch has held back. */
void broker_settlement_flush(broker_consumer *consumer);

/* The consumer's `outcome` event. */
void broker_settlement_outcome(void *context, void *token, uint32_t id,
                               const tg_amqp_outcome *outcome, bool settled);

/* A settlement on Service Bus, whether it came on the link or as a request. */
typedef struct broker_settlement {
    broker_fate fate; /* completed, released, abandoned, deferred or dead-lettered */
    tg_value properties;
    tg_bytes reason, description;
} broker_settlement;

/* Applies the settlement to a live lock. False, with the lock unchanged, if it is refused. */
bool broker_settle(broker_lock *lock, const broker_settlement *settlement, broker_refusal *refusal);

/* ---- producer.c: a client's sender ---- */

bool broker_producer_attach(const broker_link *draft, const tg_amqp_attach *request,
                            broker_refusal *refusal);

/* ---- node.c, cbs.c and management.c: requests and replies ---- */

void broker_node_attach(const broker_link *draft, const tg_amqp_attach *request);

typedef struct broker_request {
    broker *broker;
    broker_link *link;
    const tg_message *message;
    tg_value body;
    /* The reply */
    int32_t status;
    pn_data_t *reply; /* its body, if anything is put here */
    broker_refusal refusal;
} broker_request;

/* Whether `value` has the exact type of the AMQP format `code`, in any of its encodings.
 * One that is not `required` may be NULL-typed. */
bool broker_expect(broker *self, const char *name, tg_value value, uint8_t code, bool required,
                   broker_refusal *refusal);

/* Likewise for the entry of `map` under the string key `name`. */
bool broker_read_entry(broker_request *request, tg_value map, const char *name, uint8_t code,
                       bool required, tg_value *value);

/* Both return false with the refusal filled in. */
bool broker_cbs_serve(broker_request *request);
bool broker_management_serve(broker_request *request);

#endif
