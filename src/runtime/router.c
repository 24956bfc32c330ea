/* Making a router and its routes. Running them is in supervisor.c, and changing them in reload.c.
 */
#include "runtime/router.h"

#include "options/route_name.h"

#include <stdlib.h>

tg_router *tg_router_new(const tg_options *options, tg_error *error)
{
    tg_router *router = TG_NEW(tg_router);
    router->crew.options = tg_options_copy(options);
    sem_init(&router->crew.news, 0, 0);
    pthread_mutex_init(&router->lock, NULL);
    tg_list_init(&router->routes);
    tg_list_init(&router->dialers);
    tg_roster_init(&router->roster);
    if (!tg_core_plan_make(options, &router->plan, error) ||
        !tg_operations_init(&router->operations, router->crew.options, router, &router->roster,
                            error)) {
        tg_router_free(router);
        return NULL;
    }
    router->workers = tg_calloc(router->plan.count, sizeof(tg_worker *));
    return router;
}

void tg_router_free(tg_router *router)
{
    if (!router)
        return;
    tg_http_server_free(router->dapr_sidecar);
    tg_operations_fini(&router->operations);
    /* The resolver and the routes' threads post mail to the workers, so they must end first. */
    tg_pool_free(router->crew.resolver);
    TG_LIST_EACH (node, &router->routes)
        tg_route_free(TG_CONTAINER_OF(node, tg_receiver, node));
    tg_dialers_sweep(&router->dialers);
    for (unsigned core = 0; router->workers && core < router->plan.count; core++)
        tg_worker_free(router->workers[core]);
    free(router->workers);
    tg_log_writer_free(router->crew.log_writer);
    tg_roster_fini(&router->roster);
    tg_options_free(router->overrides);
    tg_options_free(router->crew.options);
    pthread_mutex_destroy(&router->lock);
    sem_destroy(&router->crew.news);
    free(router);
}

tg_receiver *tg_router_find(const tg_router *router, const char *name)
{
    TG_LIST_EACH (node, &router->routes) {
        tg_receiver *route = TG_CONTAINER_OF(node, tg_receiver, node);
        if (!route->is_retired && tg_route_name_is(route->name, name))
            return route;
    }
    return NULL;
}

static void enlist(tg_router *router, tg_receiver *route)
{
    tg_list_append(&router->routes, &route->node);
    tg_roster_enter(&router->roster, &route->monitor);
    router->crew.routes_unrefused++;
}

tg_receiver *tg_router_add_any(tg_router *router, const char *name, const tg_options *options,
                               tg_error *error)
{
    tg_receiver *route =
        tg_route_new(&router->crew, &router->dialers, &router->plan, name, options, error);
    if (route)
        enlist(router, route);
    return route;
}

static bool may_add(const tg_router *router, const char *name, tg_error *error)
{
    if (router->has_run)
        return tg_fail(error, TG_ERROR_INVALID, "routes are added before the router runs");
    if (tg_router_find(router, NULL))
        return tg_fail(error, TG_ERROR_INVALID, "a route that has no name must be the only one");
    if (router->crew.routes_unrefused >= TG_ROUTES_MAX)
        return tg_fail(error, TG_ERROR_INVALID, "there are more than %d routes", TG_ROUTES_MAX);
    return tg_route_name_check(name ? name : "", error) &&
           (!tg_router_find(router, name) ||
            tg_fail(error, TG_ERROR_INVALID, "route %s is given twice", name));
}

tg_receiver *tg_router_add(tg_router *router, const char *name, const tg_options *options,
                           tg_error *error)
{
    return may_add(router, name, error) ? tg_router_add_any(router, name, options, error) : NULL;
}

tg_receiver *tg_router_make_route(tg_router *router, const tg_config_route *entry, tg_error *error)
{
    tg_error cause;
    tg_receiver *route = tg_route_new(&router->crew, &router->dialers, &router->plan, entry->name,
                                      entry->options, &cause);
    if (route && router->setup)
        router->setup(route, router->setup_context);
    if (route && tg_route_check_handlers(route, &cause)) {
        route->is_loaded = true;
        return route;
    }
    tg_route_free(route);
    const bool is_bad_value =
        *entry->origin && cause.code == TG_ERROR_TLS; /* the file names a bad certificate */
    tg_fail(error, is_bad_value ? TG_ERROR_INVALID : cause.code, "%s%s", entry->origin, cause.text);
    return NULL;
}

static bool load_routes(tg_router *router, const tg_config *config, tg_error *error)
{
    const tg_config_route *entry = NULL;
    for (size_t i = 0; (entry = tg_config_route_at(config, i)); i++) {
        tg_receiver *route = tg_router_make_route(router, entry, error);
        if (!route)
            return false;
        enlist(router, route);
    }
    return true;
}

tg_router *tg_router_load(const tg_options *options, tg_route_fn setup, void *context,
                          tg_error *error)
{
    tg_config *config = tg_config_read(options, error);
    tg_router *router = config ? tg_router_new(tg_config_top(config), error) : NULL;
    if (router) {
        router->overrides = tg_options_copy(options);
        router->setup = setup;
        router->setup_context = context;
    }
    if (router && !load_routes(router, config, error)) {
        tg_router_free(router);
        router = NULL;
    }
    tg_config_free(config);
    return router;
}

void tg_router_set_log(tg_router *router, tg_log_fn sink, void *context)
{
    router->log_sink = sink;
    router->log_context = context;
}

void tg_router_stop(tg_router *router)
{
    tg_crew_stop(&router->crew);
}

bool tg_router_is_stopping(const tg_router *router)
{
    return router->crew.stopping;
}

void tg_router_each(tg_router *router, tg_route_fn visit, void *context)
{
    tg_roster *roster = &router->roster;
    tg_roster_lock(roster);
    for (size_t i = 0; i < roster->count; i++)
        visit(roster->routes[i]->receiver, context);
    tg_roster_unlock(roster);
}
