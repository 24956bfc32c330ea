/* Who runs next. */
#include "delivery/core.h"

/* Inline handlers may take this much of a turn before the loop gets to do its I/O. */
#define INLINE_BUDGET_NS (10 * TG_MILLISECOND)

static bool has_free_slot(const tg_processor *processor)
{
    return tg_processor_slots_taken(processor) < tg_processor_limit(processor) &&
           !processor->throttled && processor->inline_spent_ns < INLINE_BUDGET_NS;
}

bool tg_dispatch_is_usable(const tg_delivery *delivery)
{
    const tg_lane *lane = delivery->lane;
    return tg_locks_are_good(delivery) && !lane->state_read && !lane->retiring;
}

void tg_dispatch_offer(tg_delivery *delivery)
{
    tg_processor *processor = delivery->processor;
    if (delivery->lane->ordered && tg_lane_head(delivery->lane) != delivery) {
        tg_delivery_move(delivery, TG_PHASE_QUEUED);
        return;
    }
    if (TG_LIKELY(processor->gate == TG_GATE_FLOWING && processor->counts[TG_PHASE_READY] == 0 &&
                  !processor->config.stage && has_free_slot(processor) &&
                  tg_dispatch_is_usable(delivery) && tg_call_start(delivery)))
        return;
    processor->recovery.last_activity_ns = processor->sched->now_ns;
    tg_dispatch_enqueue(delivery);
}

void tg_dispatch_enqueue(tg_delivery *delivery)
{
    if (TG_UNLIKELY(delivery->processor->config.stage) && !delivery->screened) {
        tg_delivery_move(delivery, TG_PHASE_UNSCREENED);
        return;
    }
    const bool suspect =
        delivery->trouble.failed_here && delivery->processor->gate != TG_GATE_FLOWING;
    tg_delivery_move(delivery, suspect ? TG_PHASE_ASIDE : TG_PHASE_READY);
}

void tg_dispatch_enqueue_first(tg_delivery *delivery)
{
    tg_dispatch_enqueue(delivery);
    tg_list_remove(&delivery->phase_node);
    tg_list_prepend(&delivery->processor->by_phase[delivery->phase], &delivery->phase_node);
}

void tg_dispatch_unblock(tg_delivery *delivery)
{
    if (delivery && delivery->phase == TG_PHASE_BLOCKED)
        tg_dispatch_enqueue(delivery);
}

static tg_delivery *next_to_run(tg_processor *processor)
{
    if (processor->gate == TG_GATE_FLOWING)
        return tg_processor_first(processor, TG_PHASE_READY);
    return processor->gate == TG_GATE_PROBING ? tg_recovery_pick_probe(processor) : NULL;
}

static void fill_slots(tg_processor *processor)
{
    for (tg_delivery *delivery; has_free_slot(processor) && (delivery = next_to_run(processor));) {
        if (!tg_dispatch_is_usable(delivery))
            tg_delivery_move(delivery, TG_PHASE_BLOCKED);
        else if (TG_UNLIKELY(processor->config.stage) && !delivery->screened)
            tg_delivery_move(delivery, TG_PHASE_UNSCREENED); /* a probe, out of its backoff */
        else if (!tg_call_start(delivery))
            break;
    }
}

static bool has_screening_to_do(const tg_processor *processor)
{
    return processor->counts[TG_PHASE_UNSCREENED] > 0 && processor->gate != TG_GATE_SHUT;
}

void tg_dispatch_run(tg_processor *processor)
{
    /* A call that ends at once brings up the next message of its session. */
    do {
        if (has_screening_to_do(processor))
            tg_stage_screen_waiting(processor);
        fill_slots(processor);
    } while (has_screening_to_do(processor));
    if (processor->inline_spent_ns >= INLINE_BUDGET_NS)
        tg_timer_after(processor->sched, &processor->next_turn, 0);
}
