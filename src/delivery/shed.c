/* Keeps failing messages that fill `max-buffer` from shutting out the healthy ones behind them.
 *
 * While nothing succeeds they look like an outage, so none may be dead-lettered; and one that was
 * handed back would only come first again. So some shed their bytes and keep their locks,
 * which lets the broker send what is behind them. They go back once that has had its chance.
 *
 * In a long outage this repeats, so it is done only where handing back is free. */
#include "delivery/core.h"

enum {
    SHED_MAX = 1023 /* as far as a probe looks ahead */
};

/* Time for every held message to have had another try. */
static uint64_t period_ns(const tg_processor *processor)
{
    return TG_MAX(processor->config.team->breaker_config->break_ns,
                  processor->policy->retry_max_delay_ns);
}

/* Any other will soon succeed or run out of attempts, which shedding would forget. */
static bool is_kept_for_outage(const tg_delivery *delivery)
{
    const tg_trouble *trouble = &delivery->trouble;
    return trouble->failed_here && trouble->dead_letter_failures == 0 &&
           (trouble->met_outage || delivery->processor->gate == TG_GATE_PROBING) &&
           delivery->lane->state == TG_LANE_OPEN && !delivery->lane->source->side;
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
    tg_delivery_drop_message(delivery);
    tg_delivery_move(delivery, TG_PHASE_SHED);
    /* The rest of its session will go back with it. */
    while (lane->ordered && lane->held.prev != &delivery->lane_node)
        processor->broker->settle(TG_CONTAINER_OF(lane->held.prev, tg_delivery, lane_node),
                                  TG_FATE_HANDED_BACK);
}

static bool needs_room(const tg_processor *processor)
{
    return !tg_budget_has_room(processor) && processor->counts[TG_PHASE_SHED] < SHED_MAX;
}

static void shed_from(tg_processor *processor, tg_phase phase, uint64_t most_failures)
{
    TG_LIST_EACH (node, &processor->by_phase[phase]) {
        tg_delivery *delivery = TG_CONTAINER_OF(node, tg_delivery, phase_node);
        if (needs_room(processor) && delivery->trouble.history.failures <= most_failures &&
            is_kept_for_outage(delivery) &&
            processor->broker->hands_back_free(delivery->lane->source))
            shed(delivery);
    }
}

/* Those with the fewest failures to forget go first, so that the others do run out of attempts. */
static void make_room(tg_processor *processor)
{
    processor->shedding.batch = 1;
    for (uint64_t most = 1; most <= UINT32_MAX && needs_room(processor); most *= 2) {
        shed_from(processor, TG_PHASE_BACKING_OFF, most);
        shed_from(processor, TG_PHASE_ASIDE, most);
    }
}

static void hand_back(tg_processor *processor, uint32_t count)
{
    TG_LIST_EACH (node, &processor->by_phase[TG_PHASE_SHED]) {
        if (count-- == 0)
            break;
        tg_delivery *delivery = TG_CONTAINER_OF(node, tg_delivery, phase_node);
        if (delivery->lane->ordered)
            tg_lane_retire(delivery->lane);
        else
            processor->broker->settle(delivery, TG_FATE_HANDED_BACK);
    }
}

static void end_period(tg_processor *processor)
{
    tg_shedding *shedding = &processor->shedding;
    const bool has_room = tg_budget_has_room(processor);
    const bool succeeded =
        tg_breaker_succeeded_since(processor->config.team->breaker, shedding->since_ns);
    const bool found_nothing =
        has_room && shedding->received == tg_counter_read(&processor->stats->received);
    if (found_nothing || processor->counts[TG_PHASE_SHED] >= SHED_MAX) {
        hand_back(processor, SHED_MAX);
    } else if (succeeded && processor->gate == TG_GATE_FLOWING) {
        /* All at once, they could fill the buffer again before any poison has left it. */
        hand_back(processor, shedding->batch);
        shedding->batch = TG_MIN(2 * shedding->batch, SHED_MAX);
    } else if (!succeeded && !has_room && processor->counts[TG_PHASE_READY] == 0) {
        make_room(processor);
    }
}

static void begin_period(tg_processor *processor)
{
    tg_shedding *shedding = &processor->shedding;
    shedding->since_ns = processor->policy_time->now_ns;
    shedding->received = tg_counter_read(&processor->stats->received);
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
