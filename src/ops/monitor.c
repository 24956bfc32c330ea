#include "ops/monitor.h"

#include "base/sched.h"

#define STALL_MAX_NS (15 * TG_SECOND)

static void note_transition(const tg_transition *transition, void *context)
{
    tg_monitor *monitor = context;
    const tg_circuit from = tg_circuit_outward(transition->from);
    const tg_circuit to = tg_circuit_outward(transition->to);
    tg_counter_add(&monitor->transitions[from][to], from != to);
    if (from == TG_CIRCUIT_CLOSED)
        tg_bulletin_post(&monitor->opened, tg_unix_ms(), NULL, transition->reason);
}

void tg_monitor_init(tg_monitor *monitor, const tg_team *team, const char *endpoint)
{
    *monitor =
        (tg_monitor){.team = team, .endpoint = endpoint, .started_ns = tg_monotonic_ns(NULL)};
    tg_breaker_observe(team->breaker, note_transition, monitor);
}

static uint64_t elapsed_ns(uint64_t since_ns, uint64_t now_ns)
{
    return now_ns - TG_MIN(since_ns, now_ns);
}

static void add_counts(tg_status *status, const tg_stats *stats)
{
    /* The worker keeps counting meanwhile. Reading `received` last ensures that it is at least the
     * sum of the outcomes, so `held` cannot underflow. */
    status->completed += tg_counter_read(&stats->fates[TG_FATE_COMPLETED]);
    status->dead_lettered += tg_counter_read(&stats->fates[TG_FATE_DEAD_LETTERED]);
    status->rescheduled += tg_counter_read(&stats->fates[TG_FATE_RESCHEDULED]);
    status->handed_back += tg_counter_read(&stats->fates[TG_FATE_HANDED_BACK]);
    status->lost += tg_counter_read(&stats->fates[TG_FATE_LOST]);
    status->received += tg_counter_read(&stats->received);

    for (size_t verdict = 0; verdict < TG_VERDICT_COUNT; verdict++)
        status->verdicts[verdict] += tg_counter_read(&stats->verdicts[verdict]);
    status->in_flight += tg_counter_read(&stats->in_flight);
    status->backing_off += tg_counter_read(&stats->backing_off);
    status->buffered_bytes += tg_counter_read(&stats->buffered_bytes);
    status->credit += tg_counter_read(&stats->credit);
    status->sessions_awaited += tg_counter_read(&stats->sessions_awaited);
    status->locks_lost += tg_counter_read(&stats->locks_lost);
    status->duplicates += tg_counter_read(&stats->duplicates);
    status->reconnects += tg_counter_read(&stats->reconnects);
    status->broker_throttles += tg_counter_read(&stats->broker_throttles);
}

static void add_condition(tg_status *status, const tg_stats *stats, uint64_t now_ns)
{
    const bool connected = tg_counter_read(&stats->connected);
    status->cores_connected += connected;
    status->ready = status->ready && connected && tg_counter_read(&stats->attached);
    const uint64_t quiet_ns = elapsed_ns(tg_counter_read(&stats->last_received_ns), now_ns);
    status->since_receive_ns = TG_MIN(status->since_receive_ns, quiet_ns);

    const uint64_t pulse_ns = tg_counter_read(&stats->pulse_ns);
    if (pulse_ns != 0) {
        const uint64_t stall_ns = elapsed_ns(pulse_ns + TG_PULSE_NS, now_ns);
        status->longest_stall_ns = TG_MAX(status->longest_stall_ns, stall_ns);
        status->io = tg_counter_read(&stats->uses_uring) ? "io_uring" : "epoll";
    }
    const int64_t expiry_ms = (int64_t)tg_counter_read(&stats->token_expiry_ms);
    if (expiry_ms != 0 && (status->token_expiry_ms == 0 || expiry_ms < status->token_expiry_ms))
        status->token_expiry_ms = expiry_ms;
    tg_bulletin_read(&stats->handler_error, &status->handler_error);
    tg_bulletin_read(&stats->broker_error, &status->broker_error);
}

tg_status tg_monitor_read(const tg_monitor *monitor, uint64_t policy_now_ns)
{
    const tg_team *team = monitor->team;
    const uint64_t now_ns = tg_monotonic_ns(NULL);
    tg_status status = {
        .endpoint = monitor->endpoint,
        .io = "none",
        .paused = atomic_load(&team->paused),
        .stopping = atomic_load(&team->stopping),
        .throttled = atomic_load(&team->throttled_until_ns) > policy_now_ns,
        .awaits_health = atomic_load(&team->awaits_health),
        .inbox_down = atomic_load(&team->inbox_down),
        .inbox_failures = tg_counter_read(&team->inbox_failures),
        .circuit = tg_breaker_state(team->breaker, policy_now_ns),
        .cores = team->cores,
        .concurrency = tg_slot_ledger_total(team->slots),
        .max_concurrency = atomic_load(&team->concurrency),
        .uptime_ns = now_ns - monitor->started_ns,
        .since_receive_ns = now_ns - monitor->started_ns,
    };
    status.ready = !status.stopping;
    for (unsigned core = 0; core < team->cores; core++) {
        add_counts(&status, &team->seats[core].stats);
        add_condition(&status, &team->seats[core].stats, now_ns);
    }
    tg_bulletin_read(&monitor->opened, &status.opened);
    status.held = status.received - status.completed - status.dead_lettered - status.rescheduled -
                  status.handed_back - status.lost;
    /* Workers publish these two once per loop turn, so they can lag behind `held` and exceed it. */
    status.in_flight = TG_MIN(status.in_flight, status.held);
    status.backing_off = TG_MIN(status.backing_off, status.held - status.in_flight);
    tg_register_summarize(team->kept, &status, policy_now_ns);
    status.alive = status.longest_stall_ns < STALL_MAX_NS;
    status.idle = status.ready && status.alive && status.credit + status.sessions_awaited > 0 &&
                  status.held == status.backing_off && status.stuck_sessions == 0;
    return status;
}

tg_source_counts tg_monitor_read_source(const tg_monitor *monitor, size_t index)
{
    tg_source_counts counts = {0};
    for (unsigned core = 0; core < monitor->team->cores; core++) {
        const tg_source_stats *stats = &monitor->team->seats[core].stats.sources[index];
        for (size_t fate = 0; fate < TG_FATE_COUNT; fate++)
            counts.fates[fate] += tg_counter_read(&stats->fates[fate]);
        for (size_t verdict = 0; verdict < TG_VERDICT_COUNT; verdict++)
            counts.verdicts[verdict] += tg_counter_read(&stats->verdicts[verdict]);
        counts.received += tg_counter_read(&stats->received);
    }
    return counts;
}

uint64_t tg_monitor_stage_count(const tg_monitor *monitor, size_t which)
{
    uint64_t count = 0;
    for (unsigned core = 0; core < monitor->team->cores; core++)
        count += tg_counter_read(&monitor->team->seats[core].stats.stage_counts[which]);
    return count;
}
