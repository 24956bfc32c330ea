/* The thread in tg_router_run(): it moves each route through its phases (route.h), and sleeps until
 * tg_crew_wake() is called or a notification is due. */
#include "options/route_name.h"
#include "runtime/router.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    RESOLVER_THREADS = 4,
};

static tg_receiver *route_of(tg_list *node)
{
    return TG_CONTAINER_OF(node, tg_receiver, node);
}

static uint64_t slots_in_all(const tg_router *router)
{
    uint64_t slots = 0;
    TG_LIST_EACH (node, &router->routes)
        slots += route_of(node)->is_retired ? 0 : tg_core_plan_slots(route_of(node)->team->policy);
    return slots;
}

/* Gives the route's lanes the workers that have the fewest handler slots so far. */
static void place(const tg_router *router, const tg_team *team, tg_lane *lanes)
{
    const unsigned usable =
        TG_MAX(tg_core_plan_worthwhile(&router->plan, slots_in_all(router)), team->cores);
    uint64_t *loads = tg_calloc(router->plan.count, sizeof *loads);
    TG_LIST_EACH (node, &router->routes) {
        const tg_receiver *other = route_of(node);
        for (unsigned seat = 0; other->phase == TG_ROUTE_RUNNING && seat < other->team->cores;
             seat++)
            loads[other->lanes[seat].core] +=
                tg_team_share(other->team, seat, tg_slot_ledger_total(other->team->slots));
    }
    for (unsigned seat = 0; seat < team->cores; seat++) {
        unsigned best = 0;
        for (unsigned core = 1; core < usable; core++)
            best = loads[core] < loads[best] ? core : best;
        loads[best] = UINT64_MAX;
        lanes[seat] = (tg_lane){.seat = seat, .core = best};
    }
    free(loads);
}

static bool start_workers(tg_router *router, const tg_lane *lanes, unsigned count, tg_error *error)
{
    for (const tg_lane *lane = lanes; lane < lanes + count; lane++) {
        tg_worker **worker = &router->workers[lane->core];
        if (!*worker && !(*worker = tg_worker_start(&router->crew, lane->core,
                                                    router->plan.cpus[lane->core], error)))
            return false;
    }
    return true;
}

static void fail_to_start(tg_receiver *route, const tg_error *error)
{
    route->phase = TG_ROUTE_ENDED;
    tg_bulletin_post(&route->team->seats[0].stats.broker_error, tg_unix_ms(), NULL, error->text);
    if (tg_route_note_refusal(route, error))
        tg_route_announce(route, TG_LOG_ERROR, "start_failed",
                          tg_format("Cannot start, until the next reload: %s", error->text));
}

static void start(tg_router *router, tg_receiver *route)
{
    const unsigned cores = route->team->cores;
    tg_lane *lanes = tg_calloc_aligned(cores, sizeof *lanes);
    place(router, route->team, lanes);
    const tg_monitor *replaced = tg_roster_enter(&router->roster, &route->monitor);
    if (replaced && replaced->team->paused) /* an operator's pause outlasts a reload */
        route->team->paused = true;
    tg_error error;
    if (!tg_route_start_helpers(route, &error) || !start_workers(router, lanes, cores, &error)) {
        free(lanes);
        fail_to_start(route, &error);
        return;
    }
    /* A thread for each slot, so that one route's hanging DNS lookups hold up no other route's. */
    if (route->name)
        tg_pool_widen(router->crew.resolver,
                      RESOLVER_THREADS + (unsigned)TG_MIN(slots_in_all(router), TG_ROUTES_MAX));
    route->phase = TG_ROUTE_RUNNING;
    route->lanes = lanes;
    route->lanes_awaited = cores;
    for (tg_lane *lane = lanes; lane < lanes + cores; lane++) {
        lane->route = route;
        tg_worker_host(router->workers[lane->core], lane);
    }
}

static void log_totals(tg_receiver *route)
{
    const tg_status status = tg_receiver_status(route);
    tg_route_announce(
        route, TG_LOG_INFO, "stopped",
        tg_format("Stopped after %" PRIu64 " message%s: %" PRIu64 " completed, %" PRIu64
                  " dead-lettered, %" PRIu64 " rescheduled, %" PRIu64 " handed back, %" PRIu64
                  " left to the broker",
                  status.received, status.received == 1 ? "" : "s", status.completed,
                  status.dead_lettered, status.rescheduled, status.handed_back, status.lost));
}

static bool is_running(const tg_router *router, const char *name)
{
    TG_LIST_EACH (node, &router->routes) {
        if (route_of(node)->phase == TG_ROUTE_RUNNING &&
            tg_route_name_is(route_of(node)->name, name))
            return true;
    }
    return false;
}

static void note_ends(tg_router *router)
{
    TG_LIST_EACH (node, &router->routes) {
        tg_receiver *route = route_of(node);
        if (route->is_retired || router->crew.stopping) {
            tg_route_stop(route);
            if (route->phase == TG_ROUTE_WAITING)
                route->phase = TG_ROUTE_ENDED;
        }
        if (route->phase == TG_ROUTE_RUNNING && route->lanes_awaited == 0) {
            route->phase = TG_ROUTE_ENDED;
            if (route->is_retired)
                log_totals(route);
        }
    }
}

/* An inbox's store may be slow to answer, so the routes without an inbox start first. */
static void start_those_due(tg_router *router)
{
    for (int with_inbox = 0; with_inbox <= 1; with_inbox++) {
        TG_LIST_EACH (node, &router->routes) {
            tg_receiver *route = route_of(node);
            if (route->phase == TG_ROUTE_WAITING && !!route->inbox == with_inbox &&
                !router->crew.stopping && !is_running(router, route->name))
                start(router, route);
        }
    }
}

static void begin_sweep(tg_router *router, tg_receiver *route, const struct timespec *deadline)
{
    tg_roster_leave(&router->roster, &route->monitor);
    tg_notifier_stop(route->notifier, deadline);
    tg_route_end_helpers(route);
    route->phase = TG_ROUTE_SWEEPING;
    const unsigned lanes = route->lanes ? route->team->cores : 0;
    route->lanes_awaited = lanes;
    for (unsigned seat = 0; seat < lanes; seat++)
        tg_worker_sweep(&route->lanes[seat]);
}

static void dispose_of_retired(tg_router *router)
{
    const struct timespec deadline = tg_notifier_deadline();
    TG_LIST_EACH (node, &router->routes) {
        tg_receiver *route = route_of(node);
        if (route->is_retired && route->phase == TG_ROUTE_ENDED)
            begin_sweep(router, route, &deadline);
        if (route->phase == TG_ROUTE_SWEEPING && route->lanes_awaited == 0)
            tg_route_free(route);
    }
    if (tg_pool_is_idle(router->crew.resolver))
        tg_dialers_sweep(&router->dialers);
}

/* Returns the time by which it must be called again; 0 if the run is over. */
static uint64_t tend(tg_router *router)
{
    const bool was_stopping = router->crew.stopping;
    note_ends(router);
    start_those_due(router);
    dispose_of_retired(router);
    bool is_over = was_stopping;
    uint64_t due_ns = TG_NEVER;
    TG_LIST_EACH (node, &router->routes) {
        tg_receiver *route = route_of(node);
        is_over = is_over && route->phase == TG_ROUTE_ENDED;
        if (route->phase == TG_ROUTE_RUNNING) {
            const uint64_t review_ns = tg_notifier_review(route->notifier);
            due_ns = TG_MIN(due_ns, review_ns);
        }
    }
    return is_over ? 0 : due_ns;
}

static void supervise(tg_router *router)
{
    for (;;) {
        if (atomic_exchange(&router->wants_reload, false) && !router->crew.stopping)
            (void)!tg_router_reload(router, NULL, NULL); /* which logs how it went */
        pthread_mutex_lock(&router->lock);
        const uint64_t due_ns = tend(router);
        pthread_mutex_unlock(&router->lock);
        if (due_ns == 0)
            return;
        const struct timespec due = {(time_t)(due_ns / TG_SECOND), (long)(due_ns % TG_SECOND)};
        (void)sem_clockwait(&router->crew.news, CLOCK_MONOTONIC, &due);
    }
}

static bool check_routes(const tg_router *router, tg_error *error)
{
    TG_LIST_EACH (node, &router->routes) {
        const tg_receiver *route = route_of(node);
        tg_error cause;
        if (!tg_route_check_handlers(route, &cause))
            return route->name ? tg_fail(error, cause.code, "route %s: %s", route->name, cause.text)
                               : tg_fail(error, cause.code, "%s", cause.text);
    }
    return !tg_list_empty(&router->routes) || tg_fail(error, TG_ERROR_INVALID, "there is no route");
}

static void wind_up(tg_router *router)
{
    for (unsigned core = 0; core < router->plan.count; core++)
        tg_worker_end(router->workers[core]);
    tg_operations_stop(&router->operations);
    TG_LIST_EACH (node, &router->routes)
        tg_route_end_helpers(route_of(node));
    const struct timespec deadline = tg_notifier_deadline();
    TG_LIST_EACH (node, &router->routes) {
        tg_notifier_stop(route_of(node)->notifier, &deadline);
        if (!router->crew.failed)
            log_totals(route_of(node));
    }
}

bool tg_router_run(tg_router *router, tg_error *error)
{
    tg_crew *crew = &router->crew;
    if (router->has_run)
        return tg_fail(error, TG_ERROR_INVALID, "a receiver runs only once");
    router->has_run = true;
    pthread_mutex_lock(&router->lock); /* another thread may be reloading already */
    const bool is_valid = check_routes(router, error);
    pthread_mutex_unlock(&router->lock);
    if (!is_valid)
        return false;
    crew->log_writer =
        tg_log_writer_new(crew->options->log_format, router->log_sink, router->log_context, error);
    if (crew->log_writer == NULL)
        return false;
    crew->resolver = tg_pool_new("tripgate-dns", RESOLVER_THREADS);
    tg_error cause;
    if (!tg_operations_start(&router->operations, crew->log_writer, &cause))
        tg_crew_give_up(crew, &cause);
    supervise(router);
    wind_up(router);
    return !crew->failed || tg_fail(error, crew->failure.code, "%s", crew->failure.text);
}
