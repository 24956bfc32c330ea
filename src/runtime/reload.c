/* A reload makes and checks every new route first, so that a failure changes nothing. Then it only
 * marks the old routes as retired; supervisor.c stops those and starts the new ones. */
#include "base/abi.h"
#include "options/layers.h"
#include "options/route_name.h"
#include "runtime/router.h"

static bool is_in(const tg_config *config, const char *name)
{
    const tg_config_route *entry = NULL;
    for (size_t i = 0; (entry = tg_config_route_at(config, i)); i++) {
        if (tg_route_name_is(entry->name, name))
            return true;
    }
    return false;
}

/* A route that could not start is never up to date, so each reload tries it again. */
static bool is_up_to_date(const tg_receiver *route, const tg_config_route *entry)
{
    return route->phase != TG_ROUTE_ENDED &&
           !tg_options_difference(route->asked, entry->options, TG_REACH_BROKER | TG_REACH_ROUTE);
}

static bool make_routes(tg_router *router, const tg_config *config, tg_list *made,
                        tg_reload *outcome, tg_error *error)
{
    const tg_option *fixed =
        tg_options_difference(router->crew.options, tg_config_top(config), TG_REACH_PROCESS);
    if (fixed)
        return tg_fail(error, TG_ERROR_INVALID,
                       "%s: %s is for the whole process, and changes only with a restart",
                       router->overrides->config, fixed->name);
    const tg_config_route *entry = NULL;
    for (size_t i = 0; (entry = tg_config_route_at(config, i)); i++) {
        const tg_receiver *present = tg_router_find(router, entry->name);
        if (present && !present->is_loaded)
            return tg_fail(error, TG_ERROR_INVALID, "%sthe program has a route of that name",
                           entry->origin);
        if (present && is_up_to_date(present, entry)) {
            outcome->unchanged++;
            continue;
        }
        tg_receiver *route = tg_router_make_route(router, entry, error);
        if (!route)
            return false;
        tg_list_append(made, &route->node);
        /* Open the inbox now, so that a bad store fails the reload while the old route still runs.
         */
        tg_error cause;
        if (router->crew.log_writer && !tg_route_start_inbox(route, &cause))
            return tg_fail(error, cause.code, "%s%s", entry->origin, cause.text);
    }
    return true;
}

static void commit(tg_router *router, const tg_config *config, tg_list *made, tg_reload *outcome)
{
    router->crew.has_reloaded = true;
    TG_LIST_EACH (node, &router->routes) {
        tg_receiver *route = TG_CONTAINER_OF(node, tg_receiver, node);
        if (!route->is_loaded || route->is_retired || is_in(config, route->name))
            continue;
        route->is_retired = true;
        outcome->removed++;
        tg_route_announce(route, TG_LOG_INFO, "route_removed",
                          tg_strdup("The file no longer has this route"));
    }
    TG_LIST_EACH (node, made) {
        const tg_receiver *route = TG_CONTAINER_OF(node, tg_receiver, node);
        tg_receiver *replaced = tg_router_find(router, route->name);
        outcome->added += !replaced;
        if (!replaced)
            continue;
        replaced->is_retired = true;
        outcome->changed++;
        const tg_option *option =
            tg_options_difference(replaced->asked, route->asked, TG_REACH_BROKER | TG_REACH_ROUTE);
        if (option)
            tg_route_announce(replaced, TG_LOG_INFO, "route_changed",
                              tg_format("Restarting, as %s has changed", option->name));
    }
    tg_list_move_all(&router->routes, made);
}

static bool has_file(const tg_router *router)
{
    return router->overrides && router->overrides->config;
}

static bool reload(tg_router *router, tg_reload *outcome, tg_error *error)
{
    if (!has_file(router))
        return tg_fail(error, TG_ERROR_INVALID, "it was started without --config");
    if (router->crew.stopping)
        return tg_fail(error, TG_ERROR_INVALID, "it is stopping");
    tg_list made;
    tg_list_init(&made);
    tg_config *config = tg_config_read(router->overrides, error);
    const bool valid = config && make_routes(router, config, &made, outcome, error);
    if (valid)
        commit(router, config, &made, outcome);
    TG_LIST_EACH (node, &made)
        tg_route_free(TG_CONTAINER_OF(node, tg_receiver, node));
    tg_config_free(config);
    return valid;
}

bool tg_router_reload_sized(tg_router *router, tg_reload *outcome, size_t outcome_size,
                            tg_error *error)
{
    tg_crew *crew = &router->crew;
    tg_reload found = {0};
    tg_error cause;
    pthread_mutex_lock(&router->lock);
    const bool done = reload(router, &found, &cause);
    if (has_file(router)) /* or the alert would fire until a restart, as no reload can succeed */
        tg_roster_note_reload(&router->roster, done ? NULL : &cause);
    if (done)
        tg_crew_announce(crew, crew->options, NULL, TG_LOG_INFO, "reloaded",
                         tg_format("Reloaded: %u added, %u changed, %u removed, %u unchanged",
                                   found.added, found.changed, found.removed, found.unchanged));
    else
        tg_crew_announce(crew, crew->options, NULL, TG_LOG_ERROR, "reload_failed",
                         tg_format("Nothing is reloaded: %s", cause.text));
    pthread_mutex_unlock(&router->lock);
    tg_crew_wake(crew);
    if (done && outcome)
        tg_abi_copy(outcome, outcome_size, &found, sizeof found);
    return done || tg_fail(error, cause.code, "nothing is reloaded: %s", cause.text);
}

void tg_router_request_reload(tg_router *router)
{
    router->wants_reload = true;
    tg_crew_wake(&router->crew);
}
