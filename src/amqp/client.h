/* A connection that keeps itself up: it dials, and after any loss dials again with backoff. If the
 * broker ends a connection that was never used, it is replaced at once, with no log line. No I/O;
 * owner core only. Callbacks never run within the call that asks for them. */
#ifndef TG_AMQP_CLIENT_H
#define TG_AMQP_CLIENT_H

#include "amqp/link.h"
#include "base/log.h"

/* The usual `accept_linger_ns`: far below any lock's duration, and any round trip but a LAN's. */
#define TG_ACCEPT_LINGER_NS (500 * TG_MICROSECOND)

typedef struct tg_amqp_client tg_amqp_client;

/* The byte stream underneath, embedded in its owner. One stream at a time. It reports through the
 * three tg_amqp_client_transport_* calls, never from within these functions. */
typedef struct tg_amqp_transport {
    void (*dial)(struct tg_amqp_transport *transport);
    void (*send)(struct tg_amqp_transport *transport, tg_buf *bytes);
    /* Sends what it can, and reports nothing further. Not called once it has reported a loss. */
    void (*hang_up)(struct tg_amqp_transport *transport);
} tg_amqp_transport;

void tg_amqp_client_transport_connected(tg_amqp_client *client);
void tg_amqp_client_transport_data(tg_amqp_client *client, tg_bytes bytes);
void tg_amqp_client_transport_lost(tg_amqp_client *client, const tg_error *error);

/* A wish to attach to an address, embedded in its owner. Set the first two fields. */
typedef struct tg_amqp_waiter {
    const char *address;
    /* Called once: with a connection on which the address may be attached now, or with NULL and the
     * authorizer's refusal. While there is no connection the waiter stays queued. */
    void (*ready)(struct tg_amqp_waiter *waiter, tg_amqp_conn *conn, const tg_error *error);
    tg_list node;
} tg_amqp_waiter;

/* A waiter that is already waiting keeps its place. */
void tg_amqp_client_await(tg_amqp_client *client, tg_amqp_waiter *waiter);

static inline void tg_amqp_waiter_cancel(tg_amqp_waiter *waiter)
{
    tg_list_remove(&waiter->node);
}

/* For Service Bus, which wants a token for each link. Embedded in its owner. A client with an
 * authorizer also reconnects after repeated amqp:internal-error, or a stuck $cbs node, which
 * attaching again does not mend on Service Bus. */
typedef struct tg_amqp_authorizer {
    /* The authorizer links the waiter into its own list, by `node`. Once it has a token or a
     * refusal, which may be at once, it unlinks the waiter and calls `ready`. */
    void (*authorize)(struct tg_amqp_authorizer *authorizer, tg_amqp_conn *conn,
                      tg_amqp_waiter *waiter);
    /* The connection and its tokens are gone. Moves every waiter it still has to `waiters`. */
    void (*reset)(struct tg_amqp_authorizer *authorizer, tg_list *waiters);
} tg_amqp_authorizer;

/* For a broker that can be reached in more than one way. Embedded in its owner. */
typedef struct tg_amqp_guide {
    /* Fills in the login and the hostname for the stream that has just connected. */
    void (*describe)(struct tg_amqp_guide *guide, tg_amqp_conn_config *config);
    /* False closes the connection unused, as a try that failed. */
    bool (*approves)(struct tg_amqp_guide *guide, const tg_amqp_peer *peer);
    /* A try has failed, or a connection was lost. True dials again at once, with no log line and no
     * `changed`. The guide may rewrite `error`. */
    bool (*has_other_way)(struct tg_amqp_guide *guide, const tg_amqp_peer *peer, bool was_open,
                          tg_error *error);
} tg_amqp_guide;

/* Everything pointed to must outlive the client. */
typedef struct tg_amqp_client_config {
    tg_sched *sched;
    tg_log *log;
    tg_amqp_transport *transport;
    tg_amqp_authorizer *authorizer; /* or NULL */
    tg_amqp_guide *guide;           /* or NULL */
    tg_amqp_conn_config conn;
    const char *peer;    /* "host:port", for the log */
    uint64_t timeout_ns; /* for each try to connect, and each operation built on the client */
    uint64_t retry_delay_ns, retry_max_delay_ns;
    /* A connection opened (`error` is NULL), or failed or was lost. The client has logged it. */
    void (*changed)(void *context, const tg_error *error);
    void *context;
} tg_amqp_client_config;

/* Dials at the end of this turn. */
tg_amqp_client *tg_amqp_client_new(const tg_amqp_client_config *config);
const tg_amqp_client_config *tg_amqp_client_settings(const tg_amqp_client *client);

/* How long anything asked of the broker waits after this many failures in a row. */
static inline uint64_t tg_amqp_backoff_ns(const tg_amqp_client_config *config, uint32_t failures)
{
    return tg_backoff_ns(&config->sched->random, config->retry_delay_ns, config->retry_max_delay_ns,
                         failures);
}

/* What the broker has announced on the present connection; all empty without one. */
const tg_amqp_peer *tg_amqp_client_peer(const tg_amqp_client *client);

/* Senders and other users of the client report the broker's refusals here. Only throttling is
 * counted. */
void tg_amqp_client_note_refusal(tg_amqp_client *client, const tg_error *error);
uint64_t tg_amqp_client_throttles(const tg_amqp_client *client);
uint64_t tg_amqp_client_throttled_ns(const tg_amqp_client *client); /* the latest; or 0 */

/* Attaching again has mended a link that failed, so the connection was not at fault. */
void tg_amqp_client_note_recovery(tg_amqp_client *client);

/* Closes in order, stops dialling, and then calls `closed` with the configured context. */
void tg_amqp_client_close(tg_amqp_client *client, void (*closed)(void *context));

/* Hangs up, with no events. Free what was built on the client first. */
void tg_amqp_client_free(tg_amqp_client *client);

#endif
