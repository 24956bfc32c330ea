/* Many receivers in one set of workers. Each is a route, with its own sources, handlers, breaker,
 * concurrency and memory. Routes with the same broker settings share each worker's connection. */
#ifndef TRIPGATE_ROUTER_H
#define TRIPGATE_ROUTER_H

#include <tripgate/status.h>

typedef struct tg_router tg_router;

/* Must call no tg_router function. A reload may free a route that came from the file, so keep no
 * pointer to such a route after returning. */
typedef void (*tg_route_fn)(tg_receiver *route, void *context);

/* Makes a router with the routes that tg_config_read() finds for `options`, which are copied. It
 * contacts nobody. NULL if the file is bad, or a route is incomplete or contradicts itself.
 *
 * `setup`, which may be NULL, gives each route its handlers, middleware and observers. A reload
 * calls it again, on the thread that reloads, for each new or changed route, even if the reload
 * then fails. So `context` must stay valid until tg_router_free(). */
TG_API TG_MUST_USE tg_router *tg_router_load(const tg_options *options, tg_route_fn setup,
                                             void *context, tg_error *error);

/* As tg_router_load(), for built-in handlers, and with two additions if "protocol" is dapr. It
 * starts a server that stands in for the Dapr sidecar, for an app that waits for one. And if there
 * is no file and the handler's URL has no path, the routes are the app's subscriptions: the call
 * then blocks until the app answers, and logs on standard error that it waits. */
TG_API TG_MUST_USE tg_router *tg_router_discover(const tg_options *options, tg_error *error);

/* Makes a router with no route yet. Only the settings of the whole process are taken from
 * `options`: the cores, their I/O, the metrics server, the control socket and the log's format. */
TG_API TG_MUST_USE tg_router *tg_router_new(const tg_options *options, tg_error *error);

/* As tg_receiver_free(). It frees the routes too. */
TG_API void tg_router_free(tg_router *router);

/* Set-up: one thread, before tg_router_run(). */

/* Copies the options. The route belongs to the router, and no reload touches it. Every function of
 * a receiver works on it; those that run, stop or free it, or set its log or clock, do so for the
 * whole router. A name has up to 64 letters, digits, dots, dashes and underscores. NULL if the name
 * is bad or taken, or as for tg_receiver_new(). */
TG_API TG_MUST_USE tg_receiver *tg_router_add(tg_router *router, const char *name,
                                              const tg_options *options, tg_error *error);

/* As tg_receiver_set_log(). */
TG_API void tg_router_set_log(tg_router *router, tg_log_fn sink, void *context);

/* As tg_receiver_run(), but one route's trouble does not end the run. A route that the broker
 * refuses logs that and keeps trying; a route that cannot start logs that and waits for a reload.
 * The run fails only if this happens to every route, and there has been no reload. */
TG_API TG_MUST_USE bool tg_router_run(tg_router *router, tg_error *error);

/* As tg_receiver_stop(), for every route. */
TG_API void tg_router_stop(tg_router *router);

/* Any thread. */
TG_API bool tg_router_is_stopping(const tg_router *router);

/* How many routes a reload added, changed, removed or left alone. */
typedef struct tg_reload {
    uint32_t added, changed, removed, unchanged;
} tg_reload;

/* Reads the file again, and logs the outcome. Removed and changed routes begin to stop, and each
 * changed route starts again once it has stopped; the others are not touched. `outcome` may be
 * NULL. False, with nothing changed, if there is no file, the file is bad or changes a setting of
 * the whole process, or the router is stopping. Any thread, but not from a handler or another
 * callback. */
TG_API TG_MUST_USE bool tg_router_reload_sized(tg_router *router, tg_reload *outcome,
                                               size_t outcome_size, tg_error *error);
TG_INLINE TG_MUST_USE bool tg_router_reload(tg_router *router, tg_reload *outcome, tg_error *error)
{
    return tg_router_reload_sized(router, outcome, sizeof *outcome, error);
}

/* Asks the thread in tg_router_run() to reload, and returns at once. Safe from any thread, a
 * handler or a signal handler. */
TG_API void tg_router_request_reload(tg_router *router);

/* Shows `visit` each route, in the order of their names. Any thread but a worker. */
TG_API void tg_router_each(tg_router *router, tg_route_fn visit, void *context);

#endif
