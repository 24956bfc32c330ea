#include "base/units.h"
#include "delivery/core.h"

#include <stdlib.h>

/* After the stop timeout, cancelled calls get this long to hand their messages back. */
#define LAST_WORDS_NS (2 * TG_SECOND)

static void for_each_lane(tg_processor *processor, void (*visit)(tg_lane *lane))
{
    TG_LIST_EACH (source_node, &processor->sources) {
        tg_source *source = TG_CONTAINER_OF(source_node, tg_source, node);
        tg_source_touch(source);
        TG_LIST_EACH (node, &source->lanes)
            visit(TG_CONTAINER_OF(node, tg_lane, source_node));
    }
}

static void abandon_lane(tg_lane *lane)
{
    if (lane->state != TG_LANE_GONE)
        tg_lane_drop(lane, NULL);
    TG_LIST_EACH (node, &lane->held)
        tg_delivery_lose(TG_CONTAINER_OF(node, tg_delivery, lane_node));
    TG_LIST_EACH (node, &lane->settling)
        tg_delivery_lose(TG_CONTAINER_OF(node, tg_delivery, lane_node));
}

static void stop_for_good(tg_timer *timer)
{
    for_each_lane(TG_CONTAINER_OF(timer, tg_processor, stop_timer), abandon_lane);
}

static void stop_waiting(tg_timer *timer)
{
    tg_processor *processor = TG_CONTAINER_OF(timer, tg_processor, stop_timer);
    tg_log_write(processor->log, TG_LOG_WARNING, "stop_timeout",
                 "--stop-timeout is over, with %u handlers running and %u settlements unconfirmed",
                 processor->counts[TG_PHASE_RUNNING], processor->counts[TG_PHASE_SETTLING]);
    tg_call_cancel_all(processor, TG_CANCEL_SHUTDOWN);
    timer->fire = stop_for_good;
    tg_timer_after(processor->sched, timer, LAST_WORDS_NS);
}

static tg_gate gate_for(tg_circuit circuit)
{
    if (circuit == TG_CIRCUIT_CLOSED)
        return TG_GATE_FLOWING;
    return circuit == TG_CIRCUIT_HALF_OPEN ? TG_GATE_PROBING : TG_GATE_SHUT;
}

/* No message is spent on a handler whose health URL has not passed. */
static bool awaits_health(const tg_team *team, tg_gate gate, uint64_t epoch)
{
    return atomic_load(&team->awaits_health) ||
           (gate == TG_GATE_PROBING && team->policy->health_url &&
            atomic_load(&team->healthy_epoch) != epoch);
}

static void read_news(tg_processor *processor)
{
    processor->news = false;
    tg_team *team = processor->config.team;
    const uint64_t now_ns = processor->policy_time->now_ns;
    const tg_breaker_status status = tg_breaker_inspect(team->breaker, now_ns);
    const uint64_t throttled_until_ns = atomic_load(&team->throttled_until_ns);
    const uint32_t concurrency = atomic_load(&team->concurrency);
    const uint64_t slots = tg_team_share(team, processor->config.core, concurrency);
    if (team->blocking)
        tg_pool_widen(team->blocking, concurrency);
    processor->slots = (uint32_t)TG_MAX(slots, 1);
    processor->throttled = throttled_until_ns > now_ns;

    uint64_t next_news_ns = status.state == TG_CIRCUIT_OPEN ? status.open_until_ns : TG_NEVER;
    if (processor->throttled)
        next_news_ns = TG_MIN(next_news_ns, throttled_until_ns);
    processor->throttled |= atomic_load(&team->inbox_down);
    tg_timer_at(processor->policy_time, &processor->news_timer, next_news_ns);

    if (!processor->stopping && atomic_load(&team->stopping)) {
        processor->stopping = true;
        const uint32_t running = processor->counts[TG_PHASE_RUNNING];
        tg_log_write(processor->log,
                     running > 0 || processor->config.core == 0 ? TG_LOG_INFO : TG_LOG_DEBUG,
                     "stopping", "Stopping: %u running handlers have up to %s", running,
                     tg_duration_text(processor->policy->stop_timeout_ns).text);
        tg_timer_after(processor->sched, &processor->stop_timer,
                       processor->policy->stop_timeout_ns);
        for_each_lane(processor, tg_lane_retire);
    }
    const bool obeys = processor->policy->breaker_mode == TG_BREAKER_ON;
    tg_gate gate = obeys ? gate_for(status.state) : TG_GATE_FLOWING;
    if (processor->stopping || atomic_load(&team->paused) ||
        awaits_health(team, gate, status.epoch))
        gate = TG_GATE_SHUT;
    /* A core that slept through a whole break still probes afresh, or ramps up. */
    if (gate != processor->gate || (obeys && status.epoch != processor->epoch)) {
        processor->epoch = status.epoch;
        tg_recovery_enter(processor, gate, status.failed_probes);
        if (gate == TG_GATE_SHUT)
            tg_call_cancel_all(processor, TG_CANCEL_PAUSE);
    }
    for_each_lane(processor, tg_lane_touch);
    if (processor->config.reviewed)
        processor->config.reviewed(processor->config.context);
}

static bool waits_for_memory(const tg_processor *processor)
{
    return processor->sources_short_of_memory || !tg_list_empty(&processor->lanes_short_of_memory);
}

static void resume_with_memory(tg_processor *processor)
{
    for (tg_list *node; (node = tg_list_pop(&processor->lanes_short_of_memory));)
        tg_lane_touch(TG_CONTAINER_OF(node, tg_lane, memory_node));
    processor->sources_short_of_memory = false;
    TG_LIST_EACH (node, &processor->sources)
        tg_source_touch(TG_CONTAINER_OF(node, tg_source, node));
}

static bool has_lanes(const tg_processor *processor)
{
    TG_LIST_EACH (node, &processor->sources) {
        if (!tg_list_empty(&TG_CONTAINER_OF(node, tg_source, node)->lanes))
            return true;
    }
    return false;
}

static void end_turn(tg_task *task)
{
    tg_processor *processor = TG_CONTAINER_OF(task, tg_processor, turn);
    if (processor->news)
        read_news(processor);
    tg_dispatch_run(processor);
    /* An inline call may have opened the circuit, and credit given now would only be drained. */
    if (TG_UNLIKELY(processor->news)) {
        read_news(processor);
        tg_timer_after(processor->sched, &processor->next_turn, 0);
    }
    if (processor->policy->prefetch == TG_PREFETCH_AUTO)
        tg_credit_tune_prefetch(processor);
    if (waits_for_memory(processor) && tg_budget_has_room(processor))
        resume_with_memory(processor);

    /* All that dispatch has touched is reviewed below; only the reviews can call for more. */
    tg_task_cancel(task);
    for (tg_list *node; (node = tg_list_pop(&processor->lanes_to_review));)
        tg_lane_review(TG_CONTAINER_OF(node, tg_lane, review_node));
    if (!tg_list_empty(&processor->sources_to_review)) {
        for (tg_list *node; (node = tg_list_pop(&processor->sources_to_review));)
            tg_source_review(TG_CONTAINER_OF(node, tg_source, review_node));
        tg_processor_measure_sources(processor);
    }
    if (TG_UNLIKELY(waits_for_memory(processor) || processor->shedding.watching))
        tg_shed_review(processor);
    tg_measure_turn(processor);

    if (processor->news)
        tg_processor_wake(processor);
    if (!tg_timer_is_set(&processor->next_turn))
        processor->inline_spent_ns = 0;
    if (processor->stopping && !processor->stopped && !has_lanes(processor)) {
        processor->stopped = true;
        tg_timer_cancel(processor->sched, &processor->stop_timer);
        processor->config.stopped(processor->config.context);
    }
}

static void begin_next_turn(tg_timer *timer)
{
    tg_processor *processor = TG_CONTAINER_OF(timer, tg_processor, next_turn);
    processor->inline_spent_ns = 0;
    tg_processor_wake(processor);
}

static void news_is_due(tg_timer *timer)
{
    tg_processor_review(TG_CONTAINER_OF(timer, tg_processor, news_timer));
}

void tg_processor_review(tg_processor *processor)
{
    processor->news = true;
    tg_processor_wake(processor);
}

/* Every core takes every source, but a named session has one lock and so one core. */
static void add_sources(tg_processor *processor)
{
    const tg_policy *policy = processor->policy;
    size_t named = 0;
    for (size_t i = 0; i < policy->sources.count; i++) {
        if (policy->session_ids.count == 0)
            tg_source_new(processor, policy->sources.items[i], NULL, NULL);
        for (size_t j = 0; j < policy->session_ids.count; j++) {
            if (named++ % processor->config.team->cores == processor->config.core)
                tg_source_new(processor, policy->sources.items[i], policy->session_ids.items[j],
                              NULL);
        }
    }
}

tg_processor *tg_processor_new(const tg_processor_config *config)
{
    tg_team *team = config->team;
    const tg_policy *policy = team->policy;
    const tg_amqp_client_config *client = tg_amqp_client_settings(config->client);
    tg_seat *seat = &team->seats[config->core];
    tg_processor *processor = tg_calloc_aligned(1, sizeof *processor);
    *processor = (tg_processor){
        .config = *config,
        .policy = policy,
        .pipeline = team->pipeline,
        .broker = policy->service_bus ? &tg_service_bus_broker : &tg_plain_broker,
        .sched = client->sched,
        .policy_time = config->policy_time,
        .log = client->log,
        .stats = &seat->stats,
        .pace.since_ns = client->sched->now_ns,
        .calls_until_clock = 1,
        .clock_stride = 1,
        .turn.run = end_turn,
        .next_turn.fire = begin_next_turn,
        .news_timer.fire = news_is_due,
        .stop_timer.fire = stop_waiting,
    };
    if (policy->breaker_mode != TG_BREAKER_OFF)
        processor->shard = tg_breaker_shard(team->breaker, config->core);
    if (!team->measures)
        processor->measure.next_call_ns = processor->measure.next_settlement_ns = TG_NEVER;
    if (policy->prefetch != TG_PREFETCH_AUTO)
        processor->prefetch = (uint32_t)tg_team_share(team, config->core, policy->prefetch);
    for (size_t phase = 0; phase < TG_PHASE_COUNT; phase++)
        tg_list_init(&processor->by_phase[phase]);
    tg_list_init(&processor->spares);
    tg_list_init(&processor->sources);
    tg_list_init(&processor->lanes_to_review);
    tg_list_init(&processor->sources_to_review);
    tg_list_init(&processor->lanes_short_of_memory);
    tg_budget_init(processor);
    tg_shed_init(processor);
    tg_recovery_init(processor);
    if (policy->dead_letter_address)
        processor->dead_letter_sender =
            tg_amqp_sender_new(config->client, policy->dead_letter_address);
    add_sources(processor);
    if (config->stage && config->stage->start)
        config->stage->start(config->stage, processor);

    seat->processor = processor;
    atomic_store(&seat->mailbox, config->mailbox);
    tg_processor_review(processor);
    return processor;
}

void tg_processor_free(tg_processor *processor)
{
    TG_ASSERT(processor->counts[TG_PHASE_RUNNING] == 0);
    processor->config.team->seats[processor->config.core].processor = NULL;
    TG_LIST_EACH (node, &processor->sources)
        tg_source_free(TG_CONTAINER_OF(node, tg_source, node));
    tg_amqp_sender_free(processor->dead_letter_sender);
    tg_delivery_free_spares(processor);
    tg_task_cancel(&processor->turn);
    tg_timer_cancel(processor->sched, &processor->next_turn);
    tg_timer_cancel(processor->sched, &processor->stop_timer);
    tg_timer_cancel(processor->sched, &processor->recovery.timer);
    tg_timer_cancel(processor->policy_time, &processor->shedding.timer);
    tg_timer_cancel(processor->policy_time, &processor->news_timer);
    free(processor);
}
