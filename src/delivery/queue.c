#include "delivery/queue.h"

#include "base/inlining.h"
#include "delivery/link.h"
#include "delivery/report.h"
#include "policy/retry_budget.h"

#include <stdlib.h>

enum {
    WORN_AFTER = 2 /* charged deliveries */
};

struct tg_queue {
    tg_list lines[TG_LINE_COUNT];
};

void tg_queue_init(tg_context *context)
{
    context->queue = TG_NEW(struct tg_queue);
    for (tg_line line = 0; line < TG_LINE_COUNT; line++)
        tg_list_init(tg_queue_line(context, line));
}

void tg_queue_fini(tg_context *context)
{
    free(context->queue);
}

tg_list *tg_queue_line(const tg_context *context, tg_line line)
{
    return &context->queue->lines[line];
}

bool tg_queue_has_more_than(const tg_context *context, tg_line line, size_t count)
{
    TG_LIST_EACH (node, tg_queue_line(context, line)) {
        if (count-- == 0)
            return true;
    }
    return false;
}

TG_HOT bool tg_held_is_usable(const tg_held *held)
{
    return tg_receipt_is_usable(&held->receipt, held->context->sched->now_ns) &&
           !held->link->is_retiring;
}

bool tg_held_needs_budget(const tg_held *held)
{
    const tg_context *context = held->context;
    return tg_retry_needs_budget(context->policy, &held->trouble.history, tg_moment(context),
                                 tg_sched_unix_ms(context->policy_time));
}

static void offer_for_relief(tg_held *held)
{
    const tg_context *context = held->context;
    if (!held->link->broker.entity->copy_address || held->delivery.defect != TG_DEFECT_NONE ||
        held->trouble.is_uncopyable)
        return;
    held->is_worn = context->broker->charged(&held->delivery.message) >= WORN_AFTER;
    if (held->is_worn)
        tg_list_append(tg_queue_line(context, TG_LINE_WORN), &held->relief_node);
    else if (held->trouble.is_out_of_line && !(held->waits & TG_FOR_VERDICT))
        tg_list_append(tg_queue_line(context, TG_LINE_MOVABLE), &held->relief_node);
}

static void retry_is_due(tg_timer *timer)
{
    tg_queue_enter(TG_CONTAINER_OF(timer, tg_held, timer));
}

static unsigned reasons_to_wait(const tg_held *held)
{
    const tg_context *context = held->context;
    const tg_link *link = held->link;
    unsigned waits = tg_held_is_usable(held) ? 0 : TG_FOR_LOCK;
    if (link->broker.is_session && tg_link_head(link) != held)
        waits |= TG_FOR_TURN;
    if (context->stage && !held->is_screened)
        waits |= TG_FOR_STAGE;
    if (held->trouble.is_out_of_line && held->trouble.due_ns > context->policy_time->now_ns)
        waits |= TG_FOR_TIME;
    if (held->trouble.is_out_of_line && tg_held_needs_budget(held))
        waits |= TG_FOR_BUDGET;
    return waits;
}

static tg_line line_for_retry(tg_held *held)
{
    tg_trouble *trouble = &held->trouble;
    trouble->has_kind_down = tg_evidence_is_down(held->context->team->evidence, tg_held_kind(held));
    const bool was_passed_over = trouble->history.failures == 0 && trouble->history.aside;
    return trouble->has_kind_down || was_passed_over ? TG_LINE_ASIDE : TG_LINE_DUE;
}

static TG_APART void enter(tg_held *held, bool is_first)
{
    const tg_context *context = held->context;
    tg_held_store(held);
    const unsigned waits = reasons_to_wait(held);
    tg_held_move(held, waits ? TG_WAITING : TG_READY);
    held->waits = waits;
    offer_for_relief(held);
    if (waits & TG_FOR_TIME) {
        held->timer.fire = retry_is_due;
        tg_timer_at(context->policy_time, &held->timer, held->trouble.due_ns);
    }
    if (waits & (TG_FOR_TURN | TG_FOR_LOCK | TG_FOR_TIME))
        return;
    tg_list *line = tg_queue_line(context, waits == 0             ? TG_LINE_READY
                                           : waits & TG_FOR_STAGE ? TG_LINE_UNSCREENED
                                           : is_first             ? TG_LINE_DUE
                                                                  : line_for_retry(held));
    tg_list_append(is_first ? line->next : line, &held->queue_node);
}

void tg_queue_enter(tg_held *held)
{
    enter(held, false);
}

void tg_queue_enter_first(tg_held *held)
{
    enter(held, true);
}

void tg_queue_await_verdict(tg_held *held, uint64_t delay_ns, void (*fire)(tg_timer *timer))
{
    tg_held_store(held);
    tg_held_trouble(held)->is_out_of_line = true;
    tg_held_move(held, TG_WAITING);
    held->waits = TG_FOR_VERDICT;
    offer_for_relief(held);
    held->timer.fire = fire;
    tg_timer_after(held->context->policy_time, &held->timer, delay_ns);
}

void tg_queue_await_broker(tg_held *held, tg_kept reason, void (*fire)(tg_timer *timer))
{
    const tg_context *context = held->context;
    tg_history *history = tg_held_history(held);
    tg_queue_await_verdict(held,
                           tg_amqp_backoff_ns(tg_amqp_client_settings(context->client),
                                              ++held->trouble.write_failures),
                           fire);
    history->kept = reason;
    if (history->first_failed_ms == 0)
        history->first_failed_ms = tg_sched_unix_ms(context->policy_time);
    tg_report_held(held);
}
