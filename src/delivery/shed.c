/* Keeps failing messages that fill `max-buffer` from shutting out the healthy ones behind them.
 *
 * While nothing succeeds they look like an outage, so none may be dead-lettered; and one that was
 * handed back would only come first again. So some shed their bytes and keep their locks,
 * which lets the broker send what is behind them. They go back once that has had its chance.
 *
 * In a long outage this repeats, so it is done only where handing back is free. */
#include "delivery/core.h"

enum {
    DELIVERIES_RISKED = 2
};

/* Time for every held message to have had another try. */
static uint64_t period_ns(const tg_processor *processor)
{
    return TG_MAX(processor->config.team->breaker_config->break_ns,
                  processor->policy->retry_max_delay_ns);
}

/* One whose link is gone can only be left to lose its lock, which the broker counts. */
static bool can_afford_to_go_back(const tg_delivery *delivery)
{
    return delivery->lane->state == TG_LANE_OPEN ||
           tg_release_watch_count(delivery) < DELIVERIES_RISKED;
}

/* Any other will soon succeed or run out of attempts. */
static bool is_kept_for_outage(const tg_delivery *delivery)
{
    const tg_trouble *trouble = &delivery->trouble;
    return trouble->failed_here && trouble->dead_letter_failures == 0 &&
           (trouble->met_outage || delivery->processor->gate == TG_GATE_PROBING) &&
           can_afford_to_go_back(delivery) && !delivery->lane->source->side;
}

static void shed(tg_delivery *delivery)
{
    tg_processor *processor = delivery->processor;
    tg_lane *lane = delivery->lane;
    tg_delivery_log(delivery, TG_LOG_WARNING, "message_shed",
                    "leaves memory under its lock, to be fetched again later: failing messages "
                    "fill --max-buffer, and healthy ones may be behind them");
    if (processor->config.stage)
        tg_stage_forget(delivery, TG_FATE_HANDED_BACK);
    delivery->trouble.shed_delivery_count = tg_release_watch_count(delivery);
    delivery->trouble.was_shed = true;
    tg_delivery_drop_message(delivery);
    delivery->message = (tg_message){0}; /* observers may still be shown it */
    tg_delivery_move(delivery, TG_PHASE_SHED);
    /* The rest of its session will go back with it. */
    while (lane->ordered && lane->held.prev != &delivery->lane_node)
        processor->broker->settle(TG_CONTAINER_OF(lane->held.prev, tg_delivery, lane_node),
                                  TG_FATE_HANDED_BACK);
}

static bool needs_room(const tg_processor *processor)
{
    return !tg_budget_has_room(processor) && processor->counts[TG_PHASE_SHED] < TG_SHED_MAX;
}

static void shed_from(tg_processor *processor, tg_phase phase)
{
    TG_LIST_EACH (node, &processor->by_phase[phase]) {
        tg_delivery *delivery = TG_CONTAINER_OF(node, tg_delivery, phase_node);
        if (needs_room(processor) && is_kept_for_outage(delivery) &&
            processor->broker->hands_back_free(delivery->lane->source))
            shed(delivery);
    }
}

/* False if there was nothing to shed. */
static bool make_room(tg_processor *processor)
{
    const uint32_t before = processor->counts[TG_PHASE_SHED];
    shed_from(processor, TG_PHASE_BACKING_OFF);
    shed_from(processor, TG_PHASE_ASIDE);
    shed_from(processor, TG_PHASE_SCREENING); /* a stage looks again before each try */
    return processor->counts[TG_PHASE_SHED] > before;
}

static void hand_back(tg_delivery *delivery)
{
    if (delivery->lane->ordered)
        tg_lane_retire(delivery->lane);
    else
        delivery->processor->broker->settle(delivery, TG_FATE_HANDED_BACK);
}

/* All at once, they could fill the buffer again before any poison has left it. */
static void hand_back_a_batch(tg_processor *processor)
{
    uint32_t left = processor->shedding.batch;
    processor->shedding.batch = TG_MIN(2 * left, TG_SHED_MAX);
    TG_LIST_EACH (node, &processor->by_phase[TG_PHASE_SHED]) {
        if (left-- == 0)
            break;
        hand_back(TG_CONTAINER_OF(node, tg_delivery, phase_node));
    }
}

/* Nothing new is left to try, and one of these may be healthy. */
static void start_over(tg_processor *processor)
{
    bool needs_a_probe = tg_budget_held_bytes(processor) == 0;
    const int64_t began_ms =
        tg_sched_unix_ms(processor->policy_time) -
        (int64_t)((processor->policy_time->now_ns - processor->shedding.since_ns) / TG_MILLISECOND);
    TG_LIST_EACH (node, &processor->by_phase[TG_PHASE_SHED]) {
        tg_delivery *delivery = TG_CONTAINER_OF(node, tg_delivery, phase_node);
        if (!needs_a_probe && !can_afford_to_go_back(delivery))
            continue;
        needs_a_probe = false;
        /* It had no try while others last succeeded, so that must not speak against it. */
        tg_sb_history *history = &delivery->trouble.history;
        history->last_failed_ms = TG_MAX(history->last_failed_ms, began_ms);
        hand_back(delivery);
    }
}

void tg_shed_note_advance(const tg_processor *processor)
{
    atomic_store(&processor->config.team->advanced_ns, processor->policy_time->now_ns);
}

static void end_period(tg_processor *processor)
{
    tg_shedding *shedding = &processor->shedding;
    if (tg_breaker_succeeded_since(processor->config.team->breaker, shedding->since_ns)) {
        if (processor->gate == TG_GATE_FLOWING)
            hand_back_a_batch(processor);
        return;
    }
    /* On any core, as there is one probe among them all. */
    const bool has_advanced =
        atomic_load(&processor->config.team->advanced_ns) >= shedding->since_ns;
    const bool has_more_to_try = has_advanced && processor->counts[TG_PHASE_READY] > 0;
    if (!has_more_to_try && make_room(processor)) {
        shedding->batch = 1;
        tg_shed_note_advance(processor);
    } else if (!has_advanced) {
        start_over(processor);
    }
}

static void begin_period(tg_processor *processor)
{
    tg_shedding *shedding = &processor->shedding;
    shedding->since_ns = processor->policy_time->now_ns;
    shedding->watching = true;
    tg_timer_after(processor->policy_time, &shedding->timer, period_ns(processor));
}

void tg_shed_review(tg_processor *processor)
{
    tg_shedding *shedding = &processor->shedding;
    if (tg_timer_is_set(&shedding->timer) || processor->gate == TG_GATE_SHUT ||
        processor->throttled)
        return;
    if (shedding->watching)
        end_period(processor);
    shedding->watching = false;
    if (!tg_budget_has_room(processor) || processor->counts[TG_PHASE_SHED] > 0)
        begin_period(processor);
}

static void period_is_over(tg_timer *timer)
{
    tg_processor_wake(TG_CONTAINER_OF(timer, tg_processor, shedding.timer));
}

void tg_shed_init(tg_processor *processor)
{
    processor->shedding.timer.fire = period_is_over;
}
