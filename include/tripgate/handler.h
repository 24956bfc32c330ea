/* What a handler is given, and how it answers. A worker is one of the library's event-loop threads.
 */
#ifndef TRIPGATE_HANDLER_H
#define TRIPGATE_HANDLER_H

#include <tripgate/message.h>

/* One message on its way through a handler. It belongs to the handler, and to one thread at a time,
 * until the handler returns or, if it is asynchronous, calls tg_delivery_finish(). After that,
 * neither the delivery nor anything read from it may be used. */
typedef struct tg_delivery tg_delivery;

/* What becomes of the message; and, after the semicolon, what the breaker counts. */
typedef enum tg_verdict {
    TG_COMPLETE,    /* done; a success */
    TG_RETRY,       /* tried again after a backoff, which may spend an attempt; a failure */
    TG_UNAVAILABLE, /* tried again after a backoff, and spends no attempt; a failure */
    TG_THROTTLED,   /* likewise, and several in a row pause receiving; not counted */
    TG_DEAD_LETTER, /* can never succeed; not counted, unless permanent failures are */
    TG_DISCARD,     /* completed without being handled; not counted */
    TG_HANDOFF,     /* passed to an external system; a success */
    TG_CANCELLED,   /* the handler yielded to a cancellation; not counted */
    TG_VERDICT_COUNT,
} tg_verdict;

/* "complete", "retry", "unavailable", "throttled", "dead-letter", "discard", "handoff" or
 * "cancelled". Any thread. */
TG_API const char *tg_verdict_name(tg_verdict verdict);

TG_API const tg_message *tg_delivery_message(const tg_delivery *delivery);

/* The message id as first sent. In a retry copy, TG_FIELD_MESSAGE_ID holds a different id. */
TG_API tg_value tg_delivery_id(const tg_delivery *delivery);

/* From 1. Only TG_RETRY raises it, and not while the message is kept for a reason in kept.h. */
TG_API uint32_t tg_delivery_attempt(const tg_delivery *delivery);

/* The address the message came from. */
TG_API const char *tg_delivery_source(const tg_delivery *delivery);

/* Which of the receiver's workers owns the delivery: from 0, and below tg_status's `cores`. State
 * that you index by it needs no lock in code that runs on the worker. It does in `run_blocking`,
 * where several threads have the same number at once. */
TG_API unsigned tg_delivery_core(const tg_delivery *delivery);

/* One link in the explanation of a verdict. */
typedef struct tg_cause {
    const char *kind; /* what exclusions match; the outermost is a dead letter's reason */
    const char *text;
    const struct tg_cause *cause; /* what led to this one, or NULL */
} tg_cause;

/* Explains a verdict and returns it: `return tg_delivery_fail(d, TG_RETRY, "Db", "%s", why);`.
 * Each call wraps the causes given before, so give the innermost first. Kind and text are copied
 * and cut to 4,096 bytes. Past 16 causes, each new cause replaces the outermost. */
TG_API TG_PRINTF(4) tg_verdict tg_delivery_fail(tg_delivery *delivery, tg_verdict verdict,
                                                const char *kind, const char *format, ...);

/* Describes the external job and returns TG_HANDOFF; a NimBus endpoint tells its Resolver. The
 * texts may be NULL, and are copied and cut to 4,096 bytes. `expected_ns` is 0 if unknown. */
TG_API tg_verdict tg_delivery_hand_off(tg_delivery *delivery, const char *reason,
                                       const char *job_id, uint64_t expected_ns);

/* Sets the reply to send if the verdict is TG_COMPLETE and the option "reply" or "publish-to" is
 * set. The message is completed only once the broker has accepted the reply. `body` and
 * `content_type`, which may be NULL, are copied. */
TG_API void tg_delivery_reply(tg_delivery *delivery, tg_bytes body, const char *content_type);

/* The outermost cause, or NULL. */
TG_API const tg_cause *tg_delivery_cause(const tg_delivery *delivery);

/* With TG_THROTTLED, how long to wait, up to "throttle-max"; otherwise, the shortest backoff. */
TG_API void tg_delivery_retry_after(tg_delivery *delivery, uint64_t delay_ns);

/* The state of the message's session; empty unless tg_receiver_use_session_state() was called.
 * The view lasts until the state is set or the handler's call ends. */
TG_API tg_bytes tg_delivery_session_state(const tg_delivery *delivery);

/* Copies `state`. It is stored on the broker when the call ends, whatever the verdict, and before
 * the message is settled; if it cannot be stored, the message is delivered again. False if the
 * message has no session, or the receiver is a NimBus endpoint, which keeps its own state there. */
TG_API bool tg_delivery_set_session_state(tg_delivery *delivery, tg_bytes state);

/* Why a handler should stop. A later reason can replace an earlier one, in this order. */
typedef enum tg_cancel {
    TG_CANCEL_NONE,
    TG_CANCEL_PAUSE,    /* the circuit opened or the receiver is stopping; finishing is fine */
    TG_CANCEL_LOST,     /* the broker will deliver the message again, whatever the verdict */
    TG_CANCEL_TIMEOUT,  /* the call took too long; TG_CANCELLED now means TG_RETRY */
    TG_CANCEL_SHUTDOWN, /* the time allowed for stopping is over */
} tg_cancel;

/* Any thread, until the call ends. An inline handler is never cancelled. */
TG_API tg_cancel tg_delivery_cancelled(const tg_delivery *delivery);

/* Only inside `start_async`. `notify` then runs on the worker for each new reason. If another
 * thread calls tg_delivery_finish(), `notify` may be running or about to run at that moment, so
 * that thread must not free `context`: pass state that lasts until tg_receiver_run() returns. */
typedef void (*tg_cancel_fn)(tg_delivery *delivery, tg_cancel reason, void *context);
TG_API void tg_delivery_on_cancel(tg_delivery *delivery, tg_cancel_fn notify, void *context);

/* Any thread, exactly once for each call of an asynchronous handler. */
TG_API void tg_delivery_finish(tg_delivery *delivery, tg_verdict verdict);

/* Set exactly one of the three functions, or tg_receiver_run() fails. The function may be running
 * on several threads at once, and must return: no longjmp() and no C++ exception may leave it. */
typedef struct tg_handler {
    /* Runs on the worker, straight from the receive buffer. For work of microseconds: no timeout
     * can end it. */
    tg_verdict (*run_inline)(tg_delivery *delivery, void *context);
    /* Runs on a pool of up to a thread per handler slot, and may block. If the host refuses more
     * threads, calls wait for those that the pool has. */
    tg_verdict (*run_blocking)(tg_delivery *delivery, void *context);
    /* Runs on the worker and must not block. The work ends with tg_delivery_finish(). */
    void (*start_async)(tg_delivery *delivery, void *context);
    void *context;
    /* The function uses tg_batch_item(), so the option "batch" may give it several messages. */
    bool takes_batches;
} tg_handler;

/* A handler that takes batches is given one delivery that stands for the whole call. Use that to
 * finish the call, to see it cancelled and to explain its failure. The call's verdict applies to
 * all its messages, and a call that fails is repeated in halves.
 *
 * tg_batch_item() gives each message's own delivery, and NULL past the last. Use the item for the
 * message, its attempt, its reply and its session state. Messages of one session are adjacent and
 * in order. A call of one message is its own item. */
TG_API size_t tg_batch_size(const tg_delivery *call);
TG_API tg_delivery *tg_batch_item(tg_delivery *call, size_t index);

/* Gives one item a verdict of its own, which applies only if the call's verdict completes messages.
 * Explain it with tg_delivery_fail() on the item. Unless this verdict completes the item too, later
 * messages of the item's session go to the handler again. */
TG_API void tg_batch_set_verdict(tg_delivery *item, tg_verdict verdict);

/* Wraps every handler call, on the worker; the first middleware added is outermost. The breaker
 * sees the handler's own verdict, even if middleware changes it. Either function may be NULL. */
typedef struct tg_middleware {
    /* Return false to answer with *verdict, skipping the handler and the middleware further in. */
    bool (*before)(tg_delivery *delivery, tg_verdict *verdict, void *context);
    /* Runs if `before` let the call through, and returns the verdict to use. */
    tg_verdict (*after)(tg_delivery *delivery, tg_verdict verdict, void *context);
    void *context;
} tg_middleware;

/* Runs on a worker for a failure's causes, outermost first, until it returns true. The breaker then
 * does not count that failure. */
typedef bool (*tg_exclusion_fn)(const tg_cause *cause, void *context);

typedef enum tg_event {
    TG_EVENT_RECEIVED,
    TG_EVENT_COMPLETED,
    TG_EVENT_FAILED, /* one call failed; tg_delivery_cause() says why */
    TG_EVENT_DEAD_LETTERED,
    TG_EVENT_LOST,      /* its lock or link went away, so the broker will deliver it again */
    TG_EVENT_DUPLICATE, /* the inbox knows its id, so it is completed without a handler */
    /* A NimBus event has failed and no retry follows, so it waits for an operator. */
    TG_EVENT_LEFT_TO_OPERATOR,
    TG_EVENT_SESSION_BLOCKED, /* follows that, if the event's session waits with it */
} tg_event;

/* Runs on a worker, so it must be quick. Observers also hear of messages that are malformed or too
 * large for any handler, which have no fields and an empty body. */
typedef void (*tg_observer_fn)(tg_event event, const tg_delivery *delivery, void *context);

#endif
