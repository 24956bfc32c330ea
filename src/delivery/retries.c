#include "delivery/retries.h"

#include "call/call.h"
#include "delivery/copier.h"
#include "delivery/queue.h"
#include "delivery/report.h"

#include <stdlib.h>

enum {
    /* A copy that finds no budget waits here, not on the broker, while fewer retries than this do.
     * Otherwise the retries held in memory would take every token. */
    DUE_FEW = 32
};

struct tg_retries {
    tg_retry_budget *budget; /* its seat's */
    uint32_t running;
    uint32_t starts_before_trial; /* of retries that are due */
    bool has_turn;                /* over a fresh message */
    bool aside_has_turn;          /* over one that is due */
    bool from_far_end;            /* of those set aside */
    tg_alarm alarm;
};

static tg_retry_load load_of(const tg_context *context, bool fresh_waiting)
{
    const tg_team *team = context->team;
    const uint64_t now_ns = context->policy_time->now_ns;
    const bool others_succeed =
        tg_evidence_last_success_ns(team->evidence) + team->breaker_config->window_ns > now_ns;
    return (tg_retry_load){
        .slots = context->gate.slots,
        .retries_running = context->retries->running,
        .fresh_waiting = fresh_waiting,
        .token_ns =
            tg_retry_token_ns(context->policy->retry_delay_ns, tg_slot_ledger_total(team->slots),
                              team->cores, others_succeed),
        .now_ns = now_ns,
    };
}

static uint64_t next_start_ns(const tg_context *context, bool fresh_waiting)
{
    const tg_retry_load load = load_of(context, fresh_waiting);
    return tg_retry_budget_next_ns(context->retries->budget, &load);
}

static void end_wait(tg_context *context)
{
    const tg_team *team = context->team;
    const tg_retry_load load = load_of(context, false);
    const uint32_t share = tg_slot_ledger_total(team->slots) / team->cores + 1;
    for (unsigned core = 0; core < team->cores; core++) {
        if (core != context->core)
            tg_retry_budget_collect(context->retries->budget, &load,
                                    &team->seats[core].retry_budget, share);
    }
    tg_wake(context);
}

void tg_retries_init(tg_context *context)
{
    tg_retry_budget *budget = &context->team->seats[context->core].retry_budget;
    budget->tokens = 1;
    context->retries = TG_NEW(struct tg_retries);
    *context->retries = (struct tg_retries){budget, .alarm = tg_alarm_for(context, end_wait)};
}

void tg_retries_fini(tg_context *context)
{
    tg_timer_cancel(context->policy_time, &context->retries->alarm.timer);
    free(context->retries);
}

tg_held *tg_retries_next(tg_context *context, bool fresh_waiting)
{
    struct tg_retries *retries = context->retries;
    tg_held *due = tg_queue_first(context, TG_LINE_DUE);
    const tg_list *aside = tg_queue_line(context, TG_LINE_ASIDE);
    if (TG_LIKELY(!due && tg_list_empty(aside)))
        return NULL;
    if (fresh_waiting && !retries->has_turn)
        return NULL;
    /* A copy that has come back takes turns with these, but has no more claim than they. */
    const tg_held *ready = tg_queue_first(context, TG_LINE_READY);
    const bool is_copy = ready && !tg_history_is_fresh(&ready->trouble.history);
    const uint64_t start_ns = next_start_ns(context, fresh_waiting && !is_copy);
    if (start_ns > context->policy_time->now_ns) {
        tg_timer_at(context->policy_time, &retries->alarm.timer, start_ns);
        return NULL;
    }
    if (due && (tg_list_empty(aside) || !retries->aside_has_turn))
        return due;
    tg_held *held =
        TG_CONTAINER_OF(retries->from_far_end ? aside->prev : aside->next, tg_held, queue_node);
    held->trouble.aside_end = retries->from_far_end ? TG_END_FAR : TG_END_NEAR;
    return held;
}

static void step_aside(tg_held *held)
{
    tg_context *context = held->context;
    tg_history *history = tg_held_history(held);
    held->trouble.is_out_of_line = true;
    if (history->failures > 0)
        return;
    history->kept = TG_KEPT_PARTIAL_OUTAGE;
    if (history->first_failed_ms == 0) {
        history->first_failed_ms = history->last_failed_ms = tg_sched_unix_ms(context->policy_time);
        history->failed_ns = tg_moment(context);
    }
    tg_report_held(held);
}

void tg_retries_pass_over(tg_held *held)
{
    tg_held_history(held)->aside = true;
    step_aside(held);
    tg_queue_enter(held);
}

/* The trial of a kind that is down goes ahead of the retries that are due. Trials can come faster
 * than tokens, so they take turns with those. */
static bool may_go_first(const tg_context *context)
{
    return context->retries->starts_before_trial == 0 || !tg_queue_first(context, TG_LINE_DUE);
}

bool tg_retries_admit(tg_held *held)
{
    const tg_context *context = held->context;
    tg_evidence *evidence = context->team->evidence;
    const bool is_fresh = tg_history_is_fresh(&held->trouble.history);
    if (context->policy->breaker_mode == TG_BREAKER_OFF ||
        (!is_fresh && (!tg_held_needs_budget(held) ||
                       next_start_ns(context, false) <= context->policy_time->now_ns)))
        return true;
    const uint64_t kind = tg_held_kind(held);
    const bool is_down = tg_evidence_is_down(evidence, kind);
    if (is_fresh && !is_down)
        return true;

    step_aside(held);
    if (is_down && may_go_first(context) &&
        tg_evidence_claim_trial(evidence, kind, tg_moment(context))) {
        context->retries->starts_before_trial = 2; /* its own, and one of those that it overtakes */
        tg_queue_enter_first(held);
        return false;
    }
    const bool goes_back = held->trouble.history.failures > 0 &&
                           context->retries->budget->tokens < 1 &&
                           (is_down || tg_queue_has_more_than(context, TG_LINE_DUE, DUE_FEW - 1));
    if (!goes_back || !tg_copier_defer(held))
        tg_queue_enter(held);
    return false;
}

void tg_retries_recall_kinds(tg_context *context)
{
    tg_list former;
    tg_list_init(&former);
    TG_LIST_EACH (node, tg_queue_line(context, TG_LINE_ASIDE)) {
        const tg_held *held = TG_CONTAINER_OF(node, tg_held, queue_node);
        if (held->trouble.has_kind_down &&
            !tg_evidence_is_down(context->team->evidence, tg_held_kind(held))) {
            tg_list_remove(node);
            tg_list_append(&former, node);
        }
    }
    for (tg_list *node; (node = tg_list_pop(&former));) {
        tg_held *held = TG_CONTAINER_OF(node, tg_held, queue_node);
        held->trouble.is_out_of_line = !tg_history_is_fresh(&held->trouble.history);
        tg_queue_enter(held);
    }
}

void tg_retries_forgive(tg_context *context)
{
    tg_retry_budget_forgive(context->retries->budget, context->gate.slots);
}

void tg_retries_give_turn(tg_context *context)
{
    context->retries->has_turn = true;
}

void tg_retries_note_start(tg_held *held)
{
    struct tg_retries *retries = held->context->retries;
    tg_trouble *trouble = &held->trouble;
    if (held->state == TG_WAITING) { /* only now, as the breaker may refuse one that was picked */
        retries->has_turn = false;
        retries->aside_has_turn = !retries->aside_has_turn;
        if (trouble->aside_end == TG_END_NONE && retries->starts_before_trial > 0)
            retries->starts_before_trial--;
    }
    trouble->history.aside |= trouble->is_out_of_line && trouble->history.failures == 0;
    trouble->is_budgeted = !tg_history_is_fresh(&trouble->history) && tg_held_needs_budget(held);
    retries->running += trouble->is_budgeted;
}

void tg_retries_note_end(tg_held *held)
{
    tg_context *context = held->context;
    struct tg_retries *retries = context->retries;
    tg_trouble *trouble = &held->trouble;
    const tg_delivery *delivery = &held->delivery;
    const tg_end end = trouble->aside_end;
    trouble->aside_end = TG_END_NONE;
    if (!trouble->is_budgeted)
        return;
    trouble->is_budgeted = false;
    retries->running--;
    if (tg_verdict_completes(delivery->verdict)) {
        tg_retry_budget_note_good_retry(retries->budget);
        if (end != TG_END_NONE && held->ticket.probe) /* its neighbours may be healthy too */
            retries->has_turn = retries->aside_has_turn = true;
    } else if (!tg_call_has_yielded(delivery)) {
        const uint64_t now_ns = context->policy_time->now_ns;
        tg_retry_budget_note_failed_retry(retries->budget, context->gate.slots,
                                          now_ns - delivery->started_ns, now_ns);
        if (end != TG_END_NONE)
            retries->from_far_end = end == TG_END_NEAR;
    }
}

void tg_retries_note_success(tg_context *context)
{
    tg_retry_budget_note_success(context->retries->budget);
}
