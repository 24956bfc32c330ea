/* A blocking client for an operator's tasks: checking the way to the broker, sending, peeking,
 * and emptying dead-letter queues.
 *
 * A client belongs to the thread that made it. It connects when a call needs the broker. A lost
 * connection fails that call, and the next call connects again. Callbacks run on the client's
 * thread, and may call no tg_client function but tg_client_stop(). */
#ifndef TRIPGATE_CLIENT_H
#define TRIPGATE_CLIENT_H

#include <tripgate/message.h>
#include <tripgate/options.h>

typedef struct tg_client tg_client;

/* Copies the options, and opens no connection. NULL if they do not name one broker, or the host has
 * no thread or descriptor to spare. */
TG_API TG_MUST_USE tg_client *tg_client_new(const tg_options *options, tg_error *error);

/* Closes the connection, and waits for that. NULL is allowed. */
TG_API void tg_client_free(tg_client *client);

/* Makes peeks, replays, purges, listings of sessions and tests of a scratch queue end cleanly with
 * TG_ERROR_INTERRUPTED: the one that is running, and all later ones. A send is not interrupted.
 * Returns at once. Safe from any thread or a signal handler, until tg_client_free() begins. */
TG_API void tg_client_stop(tg_client *client);

typedef enum tg_check_status {
    TG_CHECK_OK,
    TG_CHECK_SKIPPED,
    TG_CHECK_WARNING, /* a receiver would work, but less well */
    TG_CHECK_FAILED,
} tg_check_status;

typedef struct tg_finding {
    /* "dns", "tcp", "tls", "amqp", "credentials", "entity", "enabled", "listen", "sessions", "send"
     * or "assumptions"; or the name of an assumption, as in docs/commands.md. */
    const char *step;
    tg_check_status status;
    const char *subject; /* a host or an address */
    const char *text;    /* may quote a peer, so escape it before display */
    const char *advice;  /* what to do, or NULL; for an assumption, what happens unless it holds */
} tg_finding;

typedef void (*tg_finding_fn)(const tg_finding *finding, void *context);

/* Tries each step that a receiver with these options would take, short of asking for a message or
 * a session. Unless `scratch_queue` is NULL, that queue must be empty: the check also passes
 * messages of its own through that queue, to test what a receiver assumes of Service Bus. False,
 * with the first failure, if a step failed; or with TG_ERROR_INVALID and no finding if the options
 * contradict each other. */
TG_API TG_MUST_USE bool tg_client_check(tg_client *client, const char *scratch_queue,
                                        tg_finding_fn report, void *context, tg_error *error);

/* Fixed. */
typedef struct tg_property {
    const char *name, *value;
} tg_property;

/* A durable message with one data section. Strings are UTF-8, and may be NULL. */
typedef struct tg_outgoing {
    tg_bytes body;
    const char *id; /* NULL for a random id */
    const char *session_id, *subject, *content_type;
    const tg_property *properties;
    size_t property_count;
    uint64_t delay_ns; /* Service Bus holds it back for this long */
    const char *correlation_id, *to, *reply_to, *reply_session_id, *partition_key;
    const char *type; /* on RabbitMQ, the `type` property of AMQP 0-9-1 */
    uint64_t ttl_ns;  /* 0 for none; at most 49 days */
} tg_outgoing;

/* Sends to `address` or, if that is NULL, to the one "source": in order, many at a time, and no
 * more after a failure. True once the broker has accepted them all. Either way it adds the number
 * accepted to *accepted; after a failure, others may have arrived too. */
TG_API TG_MUST_USE bool tg_client_send_sized(tg_client *client, const char *address,
                                             const tg_outgoing *messages, size_t message_size,
                                             size_t count, uint64_t *accepted, tg_error *error);
TG_INLINE TG_MUST_USE bool tg_client_send(tg_client *client, const char *address,
                                          const tg_outgoing *messages, size_t count,
                                          uint64_t *accepted, tg_error *error)
{
    return tg_client_send_sized(client, address, messages, sizeof *messages, count, accepted,
                                error);
}

/* The messages that meet every condition. All zeroes selects everything. */
typedef struct tg_selection {
    const char *reason; /* a dead letter's, in any letter case; "" for none */
    const char *id;     /* as first sent */
    const char *session_id;
    const tg_property *properties; /* compared as tg_value_text() writes them */
    size_t property_count;
    uint64_t older_than_ns, newer_than_ns; /* since it was enqueued */
    int64_t from_sequence, to_sequence;    /* inclusive */
    uint64_t limit;                        /* at most this many; 0 is no limit */
    bool assume_source; /* count dead letters that name no source as from "source" */
} tg_selection;

/* The reason that tripgate or the broker gave; absent if neither did. It points into the message.
 */
TG_API tg_bytes tg_dead_letter_reason(const tg_message *message);

/* False ends the peek early, which is no failure. */
typedef bool (*tg_visit_fn)(const tg_message *message, void *context);

/* Service Bus only. Shows the messages of the one "source", by rising sequence number in each
 * partition. It locks nothing and raises no count. */
TG_API TG_MUST_USE bool tg_client_peek_sized(tg_client *client, const tg_selection *selection,
                                             size_t selection_size, tg_visit_fn visit,
                                             void *context, tg_error *error);
TG_INLINE TG_MUST_USE bool tg_client_peek(tg_client *client, const tg_selection *selection,
                                          tg_visit_fn visit, void *context, tg_error *error)
{
    return tg_client_peek_sized(client, selection, sizeof *selection, visit, context, error);
}

/* Shows the dead letters that a sweep would select, on any broker. It fails, as a sweep does, if it
 * had to leave out some that name no source. A broker other than Service Bus cannot peek, so each
 * message is received and then released. */
TG_API TG_MUST_USE bool tg_client_peek_dead_letters_sized(tg_client *client,
                                                          const tg_selection *selection,
                                                          size_t selection_size, tg_visit_fn visit,
                                                          void *context, tg_error *error);
TG_INLINE TG_MUST_USE bool tg_client_peek_dead_letters(tg_client *client,
                                                       const tg_selection *selection,
                                                       tg_visit_fn visit, void *context,
                                                       tg_error *error)
{
    return tg_client_peek_dead_letters_sized(client, selection, sizeof *selection, visit, context,
                                             error);
}

/* Once a sweep has run, `selected` is the sum of the five counts that follow it. */
typedef struct tg_sweep_tally {
    bool counted; /* `selected` is final before any message is swept, as on Service Bus */
    uint64_t selected;
    uint64_t done;      /* and gone from the dead-letter queue */
    uint64_t failed;    /* refused by the target or the handler */
    uint64_t held_back; /* an earlier message of their session failed or is locked */
    uint64_t undeleted; /* replayed, but still there: the next replay repeats them */
    uint64_t unreached; /* locked by another receiver, deferred, gone, or cut off by a stop */
    /* Left in a queue that several sources share: from another source, or naming no source. */
    uint64_t foreign, unattributed;
} tg_sweep_tally;

/* One pass over the dead letters of the one "source": in its own dead-letter queue, or in
 * "dead-letter-address". With that address and no source, the pass covers the whole queue. Any
 * callback may be NULL. `progress` and `failed` must not block, or message locks could expire. */
typedef struct tg_sweep {
    tg_selection selection;
    uint64_t rate; /* messages a second; 0 is no limit */
    bool dry_run;  /* stop before `confirm` */
    void (*selected)(const tg_message *message, void *context);
    /* Before anything is locked, unless nothing is selected. False fails the sweep. */
    bool (*confirm)(const char *address, const tg_sweep_tally *tally, void *context);
    /* Several times a second, also while messages are still being selected. */
    void (*progress)(const tg_sweep_tally *tally, void *context);
    /* `sequence_number` is 0 on other brokers. `why` may quote a peer. */
    void (*failed)(int64_t sequence_number, const char *why, void *context);
    void *context;
    /* For a replay: a shell command that reads each body and prints the one to use; or NULL. */
    const char *repair;
} tg_sweep;

/* Sends each selected dead letter to the queue `to`; or, if that is NULL, hands it to the built-in
 * "handler", or without one sends it back to the source. Only then is the dead letter deleted. A
 * topic is never sent to. The tally is filled in on return, after a failure too. True if every
 * selected message is done, or it was a dry run, and none is unattributed. */
TG_API TG_MUST_USE bool tg_client_replay_sized(tg_client *client, const char *to,
                                               const tg_sweep *sweep, size_t sweep_size,
                                               size_t selection_size, tg_sweep_tally *tally,
                                               size_t tally_size, tg_error *error);
TG_INLINE TG_MUST_USE bool tg_client_replay(tg_client *client, const char *to,
                                            const tg_sweep *sweep, tg_sweep_tally *tally,
                                            tg_error *error)
{
    return tg_client_replay_sized(client, to, sweep, sizeof *sweep, sizeof sweep->selection, tally,
                                  sizeof *tally, error);
}

/* As tg_client_replay(), but only deletes. */
TG_API TG_MUST_USE bool tg_client_purge_sized(tg_client *client, const tg_sweep *sweep,
                                              size_t sweep_size, size_t selection_size,
                                              tg_sweep_tally *tally, size_t tally_size,
                                              tg_error *error);
TG_INLINE TG_MUST_USE bool tg_client_purge(tg_client *client, const tg_sweep *sweep,
                                           tg_sweep_tally *tally, tg_error *error)
{
    return tg_client_purge_sized(client, sweep, sizeof *sweep, sizeof sweep->selection, tally,
                                 sizeof *tally, error);
}

#endif
