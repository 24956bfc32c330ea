#include "runtime/lane.h"

static tg_stats *stats_of(const tg_lane *lane)
{
    return &lane->route->team->seats[lane->seat].stats;
}

void tg_lane_note_connection(tg_lane *lane, const tg_error *error, bool had_connected)
{
    tg_stats *stats = stats_of(lane);
    tg_counter_set(&stats->connected, !error);
    if (!error) {
        tg_counter_add(&stats->reconnects, had_connected);
        return;
    }
    tg_bulletin_post(&stats->broker_error, tg_sched_unix_ms(tg_loop_sched(lane->host->loop)),
                     tg_dialer_peer(lane->route->dialer->dialer), error->text);
    if (!had_connected && (error->code == TG_ERROR_CREDENTIALS || error->code == TG_ERROR_TLS))
        (void)tg_route_note_refusal(lane->route, error);
}

static void source_refused(void *context, const tg_error *error)
{
    tg_lane *lane = context;
    if (tg_route_note_refusal(lane->route, error))
        tg_log_write(&lane->log, TG_LOG_ERROR, "source_refused", "It keeps trying, but %s",
                     error->text);
}

static void processor_stopped(void *context)
{
    tg_lane *lane = context;
    lane->host->stopped(lane);
}

/* A loop that several routes share must not delay its reads to batch them. A route that is not
 * receiving, as in an outage, has no message that could be delayed, so it does not count. */
static void note_receiving(tg_lane *lane, bool is_receiving)
{
    tg_lane_host *host = lane->host;
    host->lanes_receiving += (unsigned)is_receiving - (unsigned)lane->is_receiving;
    lane->is_receiving = is_receiving;
    tg_loop_sched(host->loop)->is_shared = host->lanes_receiving > 1;
}

static void processor_reviewed(void *context)
{
    tg_lane *lane = context;
    note_receiving(lane, tg_processor_is_receiving(lane->assembly.processor));
    if (lane->health)
        tg_health_review(lane->health);
}

static void warn_of_missing_threads(tg_lane *lane)
{
    tg_receiver *route = lane->route;
    const tg_pool *pool = route->team->blocking;
    if (lane->seat != 0 || !pool || route->has_warned_of_threads || !tg_pool_was_refused(pool))
        return;
    route->has_warned_of_threads = true;
    tg_log_write(&lane->log, TG_LOG_WARNING, "threads_refused",
                 "The host refused a thread, so blocking calls wait for each other and may time "
                 "out. Raise its limit on threads, or lower --concurrency");
}

void tg_lane_pulse(tg_lane *lane)
{
    tg_stats *stats = stats_of(lane);
    tg_counter_set(&stats->token_expiry_ms, (uint64_t)tg_uplink_token_expiry_ms(lane->uplink));
    tg_counter_set(&stats->broker_throttles,
                   tg_amqp_client_throttles(tg_uplink_client(lane->uplink)));
    tg_processor_pulse(lane->assembly.processor);
    tg_counter_set(&stats->pulse_ns, tg_loop_sched(lane->host->loop)->now_ns);
    if (tg_counter_read(&stats->connected) && tg_counter_read(&stats->attached))
        tg_route_note_acceptance(lane->route);
    warn_of_missing_threads(lane);
}

static tg_handler open_handler(tg_lane *lane)
{
    const tg_receiver *route = lane->route;
    const tg_team *team = route->team;
    const tg_builtin_share share = {
        lane->seat, team->cores,
        (unsigned)tg_team_share(team, lane->seat, team->policy->concurrency)};
    return route->builtin
               ? tg_builtin_open_share(route->builtin, lane->host->loop, &lane->log, share)
               : route->pipeline.fallback;
}

void tg_lane_open(tg_lane *lane, tg_lane_host *host, tg_uplink *uplink)
{
    const tg_receiver *route = lane->route;
    tg_team *team = route->team;
    const bool uses_uring = tg_loop_backend(host->loop) == TG_IO_URING;
    lane->host = host;
    lane->uplink = uplink;
    lane->log = tg_route_log(route);
    lane->log.sched = tg_loop_sched(host->loop);
    lane->log.core = (int)host->core;
    if (lane->seat == 0)
        tg_log_write(&lane->log, TG_LOG_INFO, "started",
                     "Started with %s%u handler slots on %u core%s, using %s",
                     team->policy->tunes_concurrency ? "up to " : "", team->concurrency,
                     team->cores, team->cores == 1 ? "" : "s", uses_uring ? "io_uring" : "epoll");
    lane->handler = open_handler(lane);
    const tg_processor_config config = {
        .team = team,
        .core = lane->seat,
        .client = tg_uplink_client(uplink),
        .log = &lane->log,
        .policy_time = host->policy_time,
        .mailbox = tg_loop_mailbox(host->loop),
        .fallback = lane->handler,
        .refused = source_refused,
        .stopped = processor_stopped,
        .reviewed = processor_reviewed,
        .context = lane,
    };
    tg_assembly_open(&lane->assembly, config, route->desk);
    tg_counter_set(&stats_of(lane)->uses_uring, uses_uring);
    tg_lane_pulse(lane);
    if (route->health_target && lane->seat == 0)
        lane->health =
            tg_health_new(route->health_target, team, host->loop, host->policy_time, &lane->log);
}

void tg_lane_close(tg_lane *lane)
{
    note_receiving(lane, false);
    tg_health_free(lane->health);
    tg_counter_set(&stats_of(lane)->pulse_ns, 0);
    tg_counter_set(&stats_of(lane)->connected, 0);
    tg_assembly_close(&lane->assembly);
}

void tg_lane_close_handler(tg_lane *lane)
{
    if (lane->route->builtin)
        tg_builtin_close(lane->route->builtin, lane->handler);
}

void tg_lane_report(tg_lane *lane)
{
    tg_crew *crew = lane->route->crew;
    lane->route->lanes_awaited--;
    tg_crew_wake(crew);
}
