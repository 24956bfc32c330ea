/* The inside of a client, shared by the files of this folder. Its own thread only.
 *
 * The code reads top to bottom: it asks for something, and runs the loop until that has happened.
 * Events record what they bring and call tg_client_wake(). */
#ifndef TG_CLIENT_CORE_H
#define TG_CLIENT_CORE_H

#include "amqp/message.h"
#include "brokers/address.h"
#include "client/filter.h"
#include "options/options.h"
#include "servicebus/management.h"

#include <tripgate/client.h>

/* What a send or a sweep has under way at most. A larger message goes alone. */
enum {
    TG_CLIENT_WINDOW = 1000,
    TG_CLIENT_WINDOW_BYTES = 32 * 1024 * 1024,
};

struct tg_client {
    tg_options *options;
    tg_dialer *dialer;
    bool service_bus;
    tg_pool *resolver;
    tg_loop *loop;
    tg_sched *sched;
    tg_log silence; /* failures are returned, not logged */
    tg_timer alarm;
    tg_mail stop_mail;
    atomic_bool stopping;

    /* The present connection, and what was built on it. */
    tg_uplink *uplink;
    tg_amqp_client *amqp;
    bool open;
    tg_error lost; /* its code is 0 until then */
    uint64_t tended_ns;
    tg_sb_management *management;
    tg_amqp_sender *sender;
    char *management_address, *sender_address;
};

/* client.c */

static inline void tg_client_wake(tg_client *client)
{
    tg_loop_stop(client->loop);
}

static inline const tg_broker *tg_client_broker(const tg_client *client)
{
    return tg_broker_for(&client->options->policy);
}

/* Runs the loop until an event wakes it, or until `deadline_ns`. */
void tg_client_run(tg_client *client, uint64_t deadline_ns);

/* False, with the cause, once the connection is lost. */
TG_MUST_USE bool tg_client_is_up(const tg_client *client, tg_error *error);

/* Runs the loop until *done. False if the connection is lost first. */
TG_MUST_USE bool tg_client_await(tg_client *client, const bool *done, tg_error *error);

/* Sleeps with the loop running, so that heartbeats go on. A stop or a lost connection ends it
 * early. */
void tg_client_sleep(tg_client *client, uint64_t until_ns);

/* False, as interrupted, after tg_client_stop(). */
TG_MUST_USE bool tg_client_may_go_on(const tg_client *client, tg_error *error);

/* Connects, or reconnects if the connection is lost or the loop has not run for so long that the
 * broker may have dropped it. That ends every link, so call it only with none attached. */
TG_MUST_USE bool tg_client_connect(tg_client *client, tg_error *error);

/* Waits until the address may be attached. */
TG_MUST_USE tg_amqp_conn *tg_client_authorize(tg_client *client, const char *address,
                                              tg_error *error);

/* Each result is cached. It is valid until that function is called with another address, or until
 * tg_client_connect(). */
tg_sb_management *tg_client_management(tg_client *client, const char *address);
tg_amqp_sender *tg_client_sender(tg_client *client, const char *address);

/* The one source, or the connection string's entity. */
TG_MUST_USE const char *tg_client_source(const tg_client *client, tg_error *error);

/* reply.c */

/* Set `client` and zero the rest. It can be used again; at the end, release `storage`. */
typedef struct tg_client_reply {
    tg_client *client;
    bool arrived;
    tg_error error;
    tg_value result; /* copied into `storage`, so it outlasts the callback */
    tg_buf storage;
} tg_client_reply;

/* The `done` of a tg_sb_caller whose context is the reply. */
void tg_client_reply_take(void *reply, tg_value result, const tg_error *error);

/* False if the answer is a refusal, or if the connection is lost before it has `arrived`. */
TG_MUST_USE bool tg_client_await_reply(tg_client_reply *reply, tg_error *error);

/* Likewise, and cancels a call that is left unanswered. */
TG_MUST_USE bool tg_client_await_call(tg_client_reply *reply, tg_sb_call *call, tg_error *error);

/* link.c */

/* A link that is attached and detached by blocking calls. Every event wakes the client. */
typedef struct tg_client_link {
    /* A receiver's owner sets these, and zeroes the rest. */
    void (*message)(struct tg_client_link *link, const tg_amqp_transfer *transfer);
    void (*outcome)(struct tg_client_link *link, void *token, uint32_t id,
                    const tg_amqp_outcome *outcome);
    void (*closed)(struct tg_client_link *link); /* may be NULL */
    const char *session_id;                      /* to lock, or NULL */

    tg_client *client;
    const char *address; /* borrowed while it attaches */
    tg_amqp_link *amqp;  /* NULL once it is closed */
    bool answered;
    tg_error error; /* why it was closed */
} tg_client_link;

/* A receiver starts with no credit. The error is the broker's own. */
TG_MUST_USE bool tg_client_attach(tg_client *client, tg_client_link *link, const char *address,
                                  bool receiver, tg_error *error);

/* Waits for the broker's answer. A link that is closed, or was never attached, is allowed. */
void tg_client_detach(tg_client_link *link);

/* Attaches and detaches, which moves no message. */
TG_MUST_USE bool tg_client_probe(tg_client *client, const char *address, bool receiver,
                                 tg_error *error);

/* Whether this is how Service Bus refuses a plain receiver on an entity with sessions. */
bool tg_client_wants_sessions(const tg_error *refusal);

/* parcel.c */

/* A message that is sent again while the broker throttles. Embedded in its owner, which sets
 * `sent` and fills `message`. */
typedef struct tg_parcel {
    void (*sent)(struct tg_parcel *parcel, const tg_error *error);
    tg_buf message;
    uint32_t format; /* of `message`; 0 is the standard's */
    tg_client *client;
    tg_amqp_sender *sender;
    tg_amqp_send *send;
    uint32_t tries_left;
    tg_timer retry;
} tg_parcel;

/* With `persist`, a throttled send is tried again, and later parcels may overtake it. So pass false
 * where order matters. `message` is emptied before `sent` runs. */
void tg_parcel_send(tg_parcel *parcel, tg_client *client, tg_amqp_sender *sender, bool persist);

/* Ends a send with no callback, and empties `message`. The message may still arrive. */
void tg_parcel_cancel(tg_parcel *parcel);

/* peek.c */

typedef bool (*tg_browse_fn)(const tg_message *message, int64_t sequence_number, bool selected,
                             void *context);

/* Peeks from `from` on, until `visit` says to stop or nothing further can be selected. Numbers rise
 * within each partition. The client may connect anew on the way. */
TG_MUST_USE bool tg_client_browse(tg_client *client, const char *address, int64_t from,
                                  tg_filter *filter, tg_browse_fn visit, void *context,
                                  tg_error *error);

/* assumptions.c */

/* Tests each assumption about Service Bus by sending messages through `queue`, which must be empty,
 * and reports the findings. False if a fault kept the tests from finishing. */
TG_MUST_USE bool tg_client_test_assumptions(tg_client *client, const char *queue,
                                            tg_finding_fn report, void *context, tg_error *error);

#endif
