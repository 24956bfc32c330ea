/* The receiver: workers, connections and one breaker around your handlers.
 *
 * A process may run several. The library installs no signal handler, and its threads block every
 * signal but those of a fault, such as SIGSEGV. A child that a handler starts inherits that mask,
 * so reset it before exec(). The library changes the process in two ways: it initializes
 * OpenSSL and libcurl, and it raises the soft limit on open files if a built-in "handler" needs
 * that. */
#ifndef TRIPGATE_RECEIVER_H
#define TRIPGATE_RECEIVER_H

#include <tripgate/breaker.h>
#include <tripgate/handler.h>
#include <tripgate/options.h>

typedef struct tg_receiver tg_receiver;

/* Copies the options, and reads the files that they name. It starts no thread and contacts nobody.
 * NULL if the options are incomplete or contradict each other, or such a file is bad. */
TG_API TG_MUST_USE tg_receiver *tg_receiver_new(const tg_options *options, tg_error *error);

/* Once every other call on the receiver has returned, tg_receiver_run() and tg_receiver_stop()
 * included. Waits for the log sink to take the last records. NULL is allowed. */
TG_API void tg_receiver_free(tg_receiver *receiver);

/* Its name as a route of a router; NULL if it has none. Any thread. */
TG_API const char *tg_receiver_name(const tg_receiver *receiver);

/* Set-up: one thread, before tg_receiver_run(). Strings and structs are copied. Each `context` must
 * stay valid until tg_receiver_free() returns. */

/* Handles one event type, or with NULL every message that no other handler takes. A second
 * handler for a type replaces the first. */
TG_API void tg_receiver_handle_sized(tg_receiver *receiver, const char *event_type,
                                     const tg_handler *handler, size_t handler_size);
TG_INLINE void tg_receiver_handle(tg_receiver *receiver, const char *event_type, tg_handler handler)
{
    tg_receiver_handle_sized(receiver, event_type, &handler, sizeof handler);
}

/* Each call of these three adds one more middleware, observer or exclusion. */
TG_API void tg_receiver_use_sized(tg_receiver *receiver, const tg_middleware *middleware,
                                  size_t middleware_size);
TG_INLINE void tg_receiver_use(tg_receiver *receiver, tg_middleware middleware)
{
    tg_receiver_use_sized(receiver, &middleware, sizeof middleware);
}
TG_API void tg_receiver_observe(tg_receiver *receiver, tg_observer_fn observer, void *context);
TG_API void tg_receiver_exclude(tg_receiver *receiver, tg_exclusion_fn exclusion, void *context);

/* Reads each session's state when the session is locked, for tg_delivery_session_state(). */
TG_API void tg_receiver_use_session_state(tg_receiver *receiver);

/* Replaces the log on standard error. `sink` runs on a thread of its own, possibly after
 * tg_receiver_run() has returned. It may block: once 4,096 records wait, more are dropped and
 * counted. */
TG_API void tg_receiver_set_log(tg_receiver *receiver, tg_log_fn sink, void *context);

/* For tests: the breaker, backoff and handler timeouts follow this clock, which is read every
 * millisecond. Heartbeats, locks and other dealings with the broker stay on real time. */
TG_API void tg_receiver_set_clock(tg_receiver *receiver, tg_clock_fn clock, void *context);

/* The receiver's own breaker, which lasts as long as the receiver. Any thread. Observe it during
 * set-up; inspect, isolate or reset it at any time. Only the workers may admit and record calls. */
TG_API tg_breaker *tg_receiver_breaker(tg_receiver *receiver);

/* The time on the receiver's clock, as the breaker's functions take it. Any thread. */
TG_API uint64_t tg_receiver_now(const tg_receiver *receiver);

/* Receives until tg_receiver_stop(). A receiver runs only once: to try again, make a new one.
 *
 * False if the set-up is wrong; if the host refuses a thread, a port or another resource that is
 * needed to start; or if the certificate, the credentials or a source is refused before it has ever
 * worked. An unreachable broker, and every later fault, is logged and retried.
 *
 * It returns only when every handler's call has ended, so handlers must heed TG_CANCEL_SHUTDOWN. */
TG_API TG_MUST_USE bool tg_receiver_run(tg_receiver *receiver, tg_error *error);

/* Stops asking for messages, lets running calls finish and settle for up to "stop-timeout" and
 * hands back the rest. Returns at once. Safe from any thread, a handler or a signal handler, and
 * before the receiver runs. */
TG_API void tg_receiver_stop(tg_receiver *receiver);

#endif
