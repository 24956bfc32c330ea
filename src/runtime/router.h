/* The inside of a router. Its own thread, the one in tg_router_run(), starts and ends the routes.
 */
#ifndef TG_RUNTIME_ROUTER_H
#define TG_RUNTIME_ROUTER_H

#include "io/http_server.h"
#include "runtime/operations.h"
#include "runtime/worker.h"

#include <tripgate/config.h>
#include <tripgate/router.h>

struct tg_router {
    tg_crew crew;
    tg_core_plan plan;
    tg_roster roster;
    tg_operations operations;
    tg_log_fn log_sink;
    void *log_context;
    bool has_run;
    tg_http_server *dapr_sidecar; /* or NULL */

    /* The arguments of tg_router_load(), kept for a reload. */
    tg_options *overrides; /* NULL after tg_router_new() */
    tg_route_fn setup;
    void *setup_context;
    atomic_bool wants_reload;

    pthread_mutex_t lock; /* no worker takes it */
    tg_list routes;       /* oldest first, with those that a reload has retired */
    tg_list dialers;
    tg_worker **workers; /* plan.count of them; each is NULL until a route needs it */
};

/* Makes, sets up and checks one of the file's routes, but adds it to no list. Under the lock. */
TG_MUST_USE tg_receiver *tg_router_make_route(tg_router *router, const tg_config_route *entry,
                                              tg_error *error);

/* As tg_router_add(), but the name may be NULL. */
TG_MUST_USE tg_receiver *tg_router_add_any(tg_router *router, const char *name,
                                           const tg_options *options, tg_error *error);

/* The route of that name that has not been retired, or NULL. Under the lock. */
tg_receiver *tg_router_find(const tg_router *router, const char *name);

#endif
