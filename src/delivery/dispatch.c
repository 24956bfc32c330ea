#include "delivery/dispatch.h"

#include "base/inlining.h"
#include "brokers/copy.h"
#include "delivery/batches.h"
#include "delivery/link.h"
#include "delivery/probe.h"
#include "delivery/queue.h"
#include "delivery/rate_limit.h"
#include "delivery/report.h"
#include "delivery/retries.h"
#include "delivery/tries.h"
#include "delivery/verdict.h"

#include <stdlib.h>

/* Inline handlers may take this much of a turn before the loop gets to do its I/O. */
#define INLINE_BUDGET_NS (10 * TG_MILLISECOND)
#define SHARED_INLINE_BUDGET_NS (200 * TG_MICROSECOND)
#define RAMP_MAX_NS TG_SECOND

struct tg_dispatch {
    tg_caller *caller;
    /* After a break the slots come back one for each success, from these counts on. */
    uint32_t ramp_slots; /* 0 if they are all back */
    uint64_t ramp_completed;
    tg_alarm next_turn, ramp_end;
};

uint32_t tg_dispatch_slots_taken(const tg_context *context)
{
    return tg_holdings_running(context) - tg_batches_passengers(context);
}

static uint64_t count_completed(const tg_context *context)
{
    return tg_counter_read(&context->stats->verdicts[TG_COMPLETE]);
}

uint32_t tg_dispatch_limit(const tg_context *context)
{
    const struct tg_dispatch *dispatch = context->dispatch;
    if (TG_LIKELY(dispatch->ramp_slots == 0))
        return context->gate.slots;
    const uint64_t calls =
        (count_completed(context) - dispatch->ramp_completed) / context->gate.batch;
    return (uint32_t)TG_MIN(context->gate.slots, dispatch->ramp_slots + calls);
}

static uint64_t inline_budget_ns(const tg_context *context)
{
    return context->sched->is_shared ? SHARED_INLINE_BUDGET_NS : INLINE_BUDGET_NS;
}

static TG_HOT bool has_free_slot(const tg_context *context)
{
    return tg_dispatch_slots_taken(context) < tg_dispatch_limit(context) &&
           !(context->gate.is_throttled | context->gate.has_no_slot | context->agenda.has_news) &&
           context->dispatch->caller->inline_spent_ns < inline_budget_ns(context);
}

/* False if the breaker or the rate refuses; else the message has left its line, one way or another.
 */
static TG_HOT bool start(tg_held *held)
{
    const tg_admission admission = tg_try_admit(held, true);
    if (TG_LIKELY(admission == TG_ADMITTED))
        tg_call_start(&held->delivery);
    return admission != TG_REFUSED;
}

/* A broker that cannot delay a copy, or does not, brings it back early. */
static TG_COLD void take_in_copy(tg_held *held)
{
    tg_context *context = held->context;
    tg_trouble *trouble = &held->trouble;
    tg_history history;
    if (!tg_copy_history(&held->delivery.message, &history))
        return;
    held->delivery.message.shows_moved = true;
    tg_held_recall(held, &history);
    const uint64_t now_ns = context->policy_time->now_ns;
    if (context->broker->schedules) {
        const int64_t now_ms = tg_link_broker_time_ms(held->link);
        trouble->due_ns = now_ns + tg_copy_early_ns(&held->delivery.message, now_ms);
    } else if (trouble->history.failures > 0) {
        trouble->due_ns = trouble->history.failed_ns +
                          tg_retry_backoff_ns(context->policy, &history, &context->sched->random);
    }
    trouble->is_out_of_line |= trouble->due_ns > now_ns;
    trouble->was_undelayed = !context->broker->schedules || trouble->due_ns > now_ns;
}

TG_HOT void tg_dispatch_offer(tg_held *held)
{
    tg_context *context = held->context;
    if (TG_UNLIKELY(!held->delivery.is_original)) {
        take_in_copy(held);
        if (tg_verdict_obey_order(held))
            return;
    } else if (TG_LIKELY(context->gate.flow == TG_FLOWING && !context->stage &&
                         context->gate.batch == 1 &&
                         tg_list_empty(tg_queue_line(context, TG_LINE_READY)) &&
                         (!held->link->broker.is_session || tg_link_head(held->link) == held) &&
                         has_free_slot(context) && start(held))) {
        return;
    }
    tg_probe_note_arrival(context);
    tg_queue_enter(held);
}

/* Fresh messages and retries take turns. The turn passes only after a start, as the breaker may
 * refuse the message that was picked. */
static bool start_in_turn(tg_held *held, bool is_batched)
{
    tg_context *context = held->context;
    const bool is_retry = held->state == TG_WAITING;
    if (!(is_batched ? tg_batches_start(context) : start(held)))
        return false;
    if (!is_retry)
        tg_retries_give_turn(context);
    return true;
}

/* False if nothing can start now. Probes and retries are called alone. */
static bool start_next(tg_context *context)
{
    if (TG_UNLIKELY(context->rate_limit) && !tg_rate_limit_allows(context))
        return false;
    if (context->gate.flow != TG_FLOWING) {
        tg_held *probe = context->gate.flow == TG_PROBING ? tg_probe_pick(context) : NULL;
        return probe && start_in_turn(probe, false);
    }
    tg_held *first = tg_queue_first(context, TG_LINE_READY);
    const bool is_batched =
        first && context->gate.batch > 1 && tg_history_is_fresh(&first->trouble.history);
    if (is_batched && tg_batches_are_filling(context, first))
        first = NULL;
    tg_held *retry = tg_retries_next(context, first != NULL);
    return retry ? start_in_turn(retry, false) : first && start_in_turn(first, is_batched);
}

static tg_held *next_to_screen(const tg_context *context)
{
    return context->gate.flow == TG_SHUT ? NULL : tg_queue_first(context, TG_LINE_UNSCREENED);
}

static void screen(tg_held *held)
{
    tg_stage *stage = held->context->stage;
    if (!tg_held_is_usable(held)) {
        tg_queue_enter(held);
        return;
    }
    tg_list_remove(&held->queue_node);
    stage->screen(stage, &held->delivery);
}

void tg_dispatch_run(tg_context *context)
{
    struct tg_dispatch *dispatch = context->dispatch;
    /* A call that ends at once brings up the next message of its session. */
    do {
        for (tg_held *held; (held = next_to_screen(context));)
            screen(held);
        while (has_free_slot(context) && start_next(context)) {
        }
    } while (next_to_screen(context));
    if (dispatch->caller->inline_spent_ns >= inline_budget_ns(context))
        tg_timer_after(context->sched, &dispatch->next_turn.timer, 0);
    else
        dispatch->caller->inline_spent_ns = 0;
}

static void begin_next_turn(tg_context *context)
{
    context->dispatch->caller->inline_spent_ns = 0;
    tg_wake(context);
}

static void end_ramp(tg_context *context)
{
    context->dispatch->ramp_slots = 0;
    tg_note_news(context);
}

static void cancel_for_pause(tg_held *held)
{
    tg_call_cancel(&held->delivery, TG_CANCEL_PAUSE);
}

void tg_dispatch_enter_flow(tg_context *context)
{
    struct tg_dispatch *dispatch = context->dispatch;
    const bool ramps = context->gate.flow == TG_FLOWING;
    dispatch->ramp_slots = ramps ? tg_dispatch_slots_taken(context) + 1 : 0;
    dispatch->ramp_completed = count_completed(context);
    tg_timer_at(context->sched, &dispatch->ramp_end.timer,
                ramps ? context->sched->now_ns + RAMP_MAX_NS : TG_NEVER);
    if (context->gate.flow == TG_SHUT)
        tg_tries_each_running(context, cancel_for_pause);
}

void tg_dispatch_init(tg_context *context)
{
    context->dispatch = TG_NEW(struct tg_dispatch);
    *context->dispatch = (struct tg_dispatch){tg_tries_caller(context),
                                              .next_turn = tg_alarm_for(context, begin_next_turn),
                                              .ramp_end = tg_alarm_for(context, end_ramp)};
}

void tg_dispatch_fini(tg_context *context)
{
    tg_timer_cancel(context->sched, &context->dispatch->next_turn.timer);
    tg_timer_cancel(context->sched, &context->dispatch->ramp_end.timer);
    free(context->dispatch);
}
