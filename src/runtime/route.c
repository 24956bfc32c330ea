#include "runtime/route.h"

#include "options/policy_check.h"

#include <stdlib.h>

tg_log tg_route_log(const tg_receiver *route)
{
    tg_log log = tg_log_into(route->crew->log_writer, route->options->log_level);
    log.route = route->name;
    return log;
}

void tg_route_announce(const tg_receiver *route, tg_log_level level, const char *event, char *text)
{
    tg_crew_announce(route->crew, route->options, route->name, level, event, text);
}

static void log_transition(const tg_transition *transition, void *context)
{
    tg_receiver *route = context;
    const tg_circuit_line line = tg_circuit_log_describe(
        &route->circuit_log, transition, route->options->policy.breaker_mode == TG_BREAKER_OBSERVE);
    tg_route_announce(route, line.level, line.event, line.text);
}

bool tg_route_make_room(tg_receiver *route, uint32_t calls, tg_error *error)
{
    if (!route->builtin)
        return true;
    tg_crew *crew = route->crew;
    const uint64_t others = crew->descriptors - route->descriptors;
    if (!tg_builtin_make_room(route->builtin, calls, others, error))
        return false;
    /* When slots move between cores they leave idle connections behind. Raise the limit for those
     * too, as far as the host allows. */
    for (unsigned cores = route->team->cores;
         cores > 2 && !tg_builtin_make_room(route->builtin, calls * (cores / 2 + 1), others, NULL);)
        cores /= 2;
    const uint64_t needed = tg_builtin_descriptors(route->builtin, calls);
    crew->descriptors += needed - atomic_exchange(&route->descriptors, needed);
    return true;
}

static bool prepare_handler(tg_receiver *route, tg_error *error)
{
    const tg_options *options = route->options;
    const tg_policy *policy = &options->policy;
    if (options->handler.spec && !(route->builtin = tg_builtin_new(&options->handler, error)))
        return false;
    if (policy->health_url && !(route->health_target = tg_renewal_new_health(
                                    &options->handler, policy->health_url, error)))
        return false;
    const bool can_fail = !route->builtin || tg_builtin_can_fail(route->builtin);
    return !can_fail || tg_policy_check_dead_letters(policy, error);
}

/* The default --max-concurrency is halved until it fits the limit on open files. A value that the
 * user gave is not lowered: it is an error. */
static bool make_room_for_slots(tg_receiver *route, tg_error *error)
{
    tg_team *team = route->team;
    const bool may_lower =
        team->policy->tunes_concurrency && !tg_options_given(route->options, "max-concurrency");
    while (!tg_route_make_room(route, team->concurrency, error)) {
        if (!may_lower || team->concurrency / 2 < team->cores)
            return false;
        team->concurrency /= 2U;
    }
    return true;
}

static const char *endpoint_of(const tg_receiver *route)
{
    const tg_options *options = route->options;
    if (options->endpoint)
        return options->endpoint;
    if (options->policy.nimbus_endpoint)
        return options->policy.nimbus_endpoint;
    return route->name ? route->name : options->policy.sources.items[0];
}

static bool prepare_team(tg_receiver *route, const tg_core_plan *plan, tg_error *error)
{
    const tg_options *options = route->options;
    const unsigned cores = tg_core_plan_share(plan, options, !route->name, error);
    if (cores == 0 ||
        !(route->team = tg_team_new(endpoint_of(route), &options->policy, &options->breaker,
                                    &route->pipeline, cores, error)))
        return false;
    route->team->awaits_health = route->health_target != NULL;
    route->team->measures = route->crew->options->metrics != NULL;
    tg_monitor_init(&route->monitor, route->team, endpoint_of(route));
    route->monitor.name = route->name;
    route->monitor.receiver = route;
    tg_breaker_observe(route->team->breaker, log_transition, route);
    return true;
}

static bool prepare(tg_receiver *route, const tg_core_plan *plan, tg_error *error)
{
    tg_options *options = route->options;
    const tg_dialer *dialer = route->dialer->dialer;
    if (!tg_policy_resolve(&options->policy, dialer, error) || !prepare_handler(route, error) ||
        !prepare_team(route, plan, error) || !make_room_for_slots(route, error) ||
        !(route->notifier = tg_notifier_new(&options->notify, route, &route->monitor, error)))
        return false;
    if (!options->inbox.location)
        return true;
    route->inbox = tg_inbox_service_new(&options->inbox, route->team, tg_dialer_peer(dialer),
                                        options->broker.virtual_host, error);
    return route->inbox != NULL;
}

tg_receiver *tg_route_new(tg_crew *crew, tg_list *dialers, const tg_core_plan *plan,
                          const char *name, const tg_options *options, tg_error *error)
{
    tg_receiver *route = TG_NEW(tg_receiver);
    route->crew = crew;
    route->name = name ? tg_strdup(name) : NULL;
    route->asked = tg_options_copy(options);
    route->options = tg_options_copy(options);
    route->dialer = tg_dialers_take(dialers, options, error);
    if (route->dialer && prepare(route, plan, error))
        return route;
    tg_route_free(route);
    return NULL;
}

bool tg_route_check_handlers(const tg_receiver *route, tg_error *error)
{
    const tg_pipeline *pipeline = &route->pipeline;
    const bool has_fallback = tg_handler_is_set(&pipeline->fallback);
    if (route->setup_error.code != 0)
        return tg_fail(error, route->setup_error.code, "%s", route->setup_error.text);
    if (route->builtin && has_fallback)
        return tg_fail(error, TG_ERROR_INVALID,
                       "--handler and the program's own handler both take every message");
    if (!route->builtin && !has_fallback && !pipeline->by_type)
        return tg_fail(error, TG_ERROR_INVALID, "there is no handler: --handler is required");
    const bool takes_batches = route->builtin ? tg_builtin_takes_batches(route->builtin)
                                              : pipeline->fallback.takes_batches;
    if (route->options->policy.batch > 1 && (!takes_batches || pipeline->by_type))
        return tg_fail(error, TG_ERROR_INVALID,
                       "--batch needs one handler for all messages that takes batches: HTTP, "
                       "worker:, or a program's with takes_batches set");
    return true;
}

bool tg_route_start_inbox(tg_receiver *route, tg_error *error)
{
    const tg_log log = tg_route_log(route);
    return !route->inbox || route->desk ||
           (route->desk = tg_inbox_service_start(route->inbox, &log, error));
}

bool tg_route_start_helpers(tg_receiver *route, tg_error *error)
{
    const tg_log log = tg_route_log(route);
    if (route->pipeline.blocks) {
        route->team->blocking = tg_pool_new("tripgate-block", route->options->policy.concurrency);
        if (!tg_pool_start(route->team->blocking, error))
            return false;
    }
    return tg_notifier_start(route->notifier, &log, error) && tg_route_start_inbox(route, error);
}

void tg_route_end_helpers(tg_receiver *route)
{
    tg_inbox_service_stop(route->inbox);
    if (route->team) {
        tg_pool_free(route->team->blocking);
        route->team->blocking = NULL;
    }
}

void tg_route_free(tg_receiver *route)
{
    if (!route)
        return;
    tg_list_remove(&route->node);
    tg_route_end_helpers(route);
    tg_builtin_free(route->builtin);
    tg_inbox_service_free(route->inbox);
    tg_notifier_free(route->notifier);
    tg_team_free(route->team);
    tg_renewal_free(route->health_target);
    tg_pipeline_fini(&route->pipeline);
    route->crew->descriptors -= route->descriptors;
    if (route->dialer)
        route->dialer->users--;
    tg_options_free(route->options);
    tg_options_free(route->asked);
    free(route->lanes);
    free(route->name);
    free(route);
}

void tg_route_stop(tg_receiver *route)
{
    if (!atomic_exchange(&route->team->stopping, true))
        tg_team_announce(route->team);
}

bool tg_route_note_refusal(tg_receiver *route, const tg_error *error)
{
    tg_crew *crew = route->crew;
    if (!atomic_exchange(&route->is_refused, true) && --crew->routes_unrefused == 0 &&
        !crew->has_reloaded) {
        tg_error report = *error;
        if (route->name)
            tg_fail(&report, error->code, "no route can start. Route %s: %s", route->name,
                    error->text);
        tg_crew_give_up(crew, &report);
    }
    return !crew->failed;
}

void tg_route_note_acceptance(tg_receiver *route)
{
    if (route->is_refused && atomic_exchange(&route->is_refused, false))
        route->crew->routes_unrefused++;
}
