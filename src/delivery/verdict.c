#include "delivery/verdict.h"

#include "base/inlining.h"
#include "base/units.h"
#include "call/call.h"
#include "delivery/copier.h"
#include "delivery/link.h"
#include "delivery/queue.h"
#include "delivery/replier.h"
#include "delivery/report.h"

enum {
    DOUBT_FIRST_LOOK = 256 /* the part of a retry delay after which a doubt is first looked into */
};

void tg_verdict_carry_out(tg_held *held, tg_action action)
{
    if (TG_LIKELY(action == TG_ACTION_COMPLETE)) {
        tg_held_settle(held, TG_FATE_COMPLETED);
    } else if (action == TG_ACTION_RESUME) {
        tg_queue_enter_first(held);
    } else if (action == TG_ACTION_RETRY) {
        held->trouble.is_out_of_line = true;
        if (!tg_copier_schedule(held))
            tg_queue_enter(held);
    } else {
        tg_copier_dead_letter(held);
    }
}

void tg_verdict_conclude(tg_held *held, tg_action action)
{
    tg_stage *stage = held->context->stage;
    if (stage)
        stage->conclude(stage, &held->delivery, action);
    else
        tg_verdict_carry_out(held, action);
}

static tg_retry_rule rule_for(tg_held *held)
{
    const tg_context *context = held->context;
    tg_retry_rule rule = {context->policy->max_attempts, TG_NEVER,
                          context->policy->throttle_max_ns};
    if (context->stage && context->stage->adjust_rule)
        context->stage->adjust_rule(context->stage, &held->delivery, &rule);
    return rule;
}

static uint64_t asked_delay_ns(tg_held *held)
{
    const tg_context *context = held->context;
    if (held->trouble.failure.type == TG_FAILURE_THROTTLED)
        return tg_throttle_ns(context->policy, held->delivery.explanation.retry_after_ns);
    const tg_retry_rule rule = rule_for(held);
    const uint64_t backoff_ns =
        rule.delay_ns != TG_NEVER
            ? rule.delay_ns
            : tg_retry_backoff_ns(context->policy, &held->trouble.history, &context->sched->random);
    return TG_MAX(backoff_ns, TG_MIN(held->delivery.explanation.retry_after_ns, rule.asked_max_ns));
}

static void plan_retry(tg_held *held)
{
    const tg_context *context = held->context;
    tg_trouble *trouble = &held->trouble;
    const uint64_t delay_ns =
        tg_retry_delay_ns(context->policy, &trouble->history, &trouble->failure,
                          asked_delay_ns(held), &context->sched->random);
    trouble->due_ns = context->policy_time->now_ns + delay_ns;
    tg_report_failure(held, delay_ns);
    held->delivery.attempts_spent = trouble->history.spent;
    tg_verdict_conclude(held, TG_ACTION_RETRY);
}

bool tg_verdict_obey_order(tg_held *held)
{
    if (!tg_report_has_order(held))
        return false;
    tg_held_trouble(held)->ruling = TG_RULING_GAVE_UP;
    (void)tg_delivery_fail(&held->delivery, TG_DEAD_LETTER, "GaveUp", "an operator gave up on it");
    tg_verdict_conclude(held, TG_ACTION_GIVE_UP);
    return true;
}

static void follow(tg_held *held, tg_ruling ruling);

static void look_into_doubt(tg_timer *timer)
{
    tg_held *held = TG_CONTAINER_OF(timer, tg_held, timer);
    const tg_context *context = held->context;
    tg_trouble *trouble = &held->trouble;
    tg_failure *failure = &trouble->failure;
    failure->now_ns = tg_moment(context);
    failure->now_ms = tg_sched_unix_ms(context->policy_time);
    failure->circuit_closed = tg_team_circuit_is_as_admitted(context->team, &held->ticket);
    failure->after = tg_evidence_about(context->team->evidence, tg_held_kind(held),
                                       &trouble->history, failure->now_ns);
    follow(held, tg_judge_doubt(context->policy, &trouble->history, failure));
}

/* A success on any core ends a doubt, and successes send no mail, so the evidence is polled at
 * doubling intervals. */
static void await_end_of_doubt(tg_held *held)
{
    const tg_context *context = held->context;
    const uint64_t whole_ns = context->policy->retry_delay_ns;
    const uint64_t now_ns = context->policy_time->now_ns,
                   failed_ns = held->trouble.history.failed_ns;
    const uint64_t next_ns =
        now_ns + TG_MAX(now_ns - TG_MIN(failed_ns, now_ns), whole_ns / DOUBT_FIRST_LOOK);
    tg_queue_await_verdict(held, TG_MIN(next_ns, failed_ns + whole_ns) - now_ns, look_into_doubt);
}

static void follow(tg_held *held, tg_ruling ruling)
{
    const tg_policy *policy = held->context->policy;
    tg_delivery *delivery = &held->delivery;
    held->trouble.ruling = ruling;
    switch (ruling) {
    case TG_RULING_RETRY:
        if (!tg_verdict_obey_order(held))
            plan_retry(held);
        return;
    case TG_RULING_DOUBT:
        await_end_of_doubt(held);
        return;
    case TG_RULING_REFUSED:
        tg_verdict_conclude(held, TG_ACTION_DEAD_LETTER);
        return;
    case TG_RULING_EXHAUSTED:
        (void)tg_delivery_fail(delivery, TG_DEAD_LETTER, "MaxRetriesExceeded",
                               "attempt %u of %u failed", held->trouble.history.spent + 1,
                               held->trouble.failure.max_attempts);
        break;
    case TG_RULING_KEPT_TOO_LONG:
        (void)tg_delivery_fail(delivery, TG_DEAD_LETTER, "PartialOutageLimit",
                               "still failing after %s in which others succeeded",
                               tg_duration_text(policy->partial_outage_limit_ns).text);
        break;
    case TG_RULING_GAVE_UP:
        (void)tg_delivery_fail(delivery, TG_DEAD_LETTER, "GaveUp", "still failing after %s",
                               tg_duration_text(policy->give_up_after_ns).text);
        break;
    }
    tg_verdict_conclude(held, TG_ACTION_GIVE_UP);
}

void tg_verdict_pause_receiving(const tg_held *throttled, uint64_t asked_ns)
{
    tg_context *context = throttled->context;
    /* One tenant's messages fail most batches, and halving then brings them up in a row. */
    if (throttled->trouble.batch_max > 0 &&
        tg_evidence_throttles_some(context->team->evidence, tg_moment(context)))
        return;
    const uint64_t pause_ns = tg_throttle_ns(context->policy, asked_ns);
    if (tg_team_throttle(context->team, context->policy_time->now_ns, pause_ns))
        tg_delivery_log(&throttled->delivery, context->log, TG_LOG_WARNING, "handler_throttled",
                        "was throttled, as others have been, so receiving pauses for %s",
                        tg_duration_text(pause_ns).text);
    tg_note_news(context);
}

static tg_failure_type type_of(const tg_held *held)
{
    const tg_delivery *delivery = &held->delivery;
    /* An in-place retry of a call that was cut off finds the service still down. */
    if (delivery->was_cut_off &&
        (delivery->explanation.is_cut_off || delivery->verdict == TG_UNAVAILABLE))
        return held->context->team->runs_suspect ? TG_FAILURE_BYSTANDER : TG_FAILURE_CUT_OFF;
    if (delivery->verdict == TG_RETRY)
        return TG_FAILURE_RETRY;
    if (delivery->verdict == TG_DEAD_LETTER)
        return TG_FAILURE_REFUSAL;
    return delivery->verdict == TG_THROTTLED ? TG_FAILURE_THROTTLED : TG_FAILURE_UNAVAILABLE;
}

static bool has_failed(const tg_delivery *delivery)
{
    return delivery->verdict == TG_DEAD_LETTER
               ? delivery->explanation.is_bare_refusal
               : !tg_verdict_completes(delivery->verdict) && !tg_call_has_yielded(delivery);
}

static void give_evidence(tg_held *held)
{
    tg_context *context = held->context;
    tg_history *history = tg_held_history(held);
    tg_failure *failure = &held->trouble.failure;
    failure->type = type_of(held);
    failure->began_ns = held->ticket.admitted_ns;
    failure->now_ns = tg_moment_of_failure(context);
    if (history->failures == 0 && held->link->is_in_run)
        history->spared_until_ns = tg_session_run_spare(
            context->team->runs, tg_link_session_hash(held->link), failure->now_ns);
    if (tg_evidence_note_failure(context->team->evidence, tg_held_kind(held), history,
                                 failure->type, failure->now_ns))
        tg_verdict_pause_receiving(held, held->delivery.explanation.retry_after_ns);
}

static void judge(tg_held *held)
{
    const tg_context *context = held->context;
    give_evidence(held);
    tg_history *history = tg_held_history(held);
    tg_failure *failure = &held->trouble.failure;
    failure->max_attempts =
        tg_attempts_allowed(context->policy, failure->type, rule_for(held).max_attempts);
    failure->now_ms = tg_sched_unix_ms(context->policy_time);
    failure->receiving_since_ns =
        context->gate.flow == TG_SHUT ? failure->now_ns : context->gate.since_ns;
    failure->after =
        tg_evidence_about(context->team->evidence, tg_held_kind(held), history, failure->now_ns);
    follow(held, tg_judge_failure(context->policy, history, failure));
}

static void act_on_verdict(tg_held *held)
{
    const tg_delivery *delivery = &held->delivery;
    if (tg_replier_is_needed(held))
        tg_replier_send(held);
    else if (tg_verdict_completes(delivery->verdict))
        tg_verdict_conclude(held, TG_ACTION_COMPLETE);
    else if (has_failed(delivery))
        judge(held);
    else if (delivery->verdict == TG_DEAD_LETTER)
        tg_verdict_conclude(held, TG_ACTION_DEAD_LETTER);
    else
        tg_verdict_conclude(held, TG_ACTION_RESUME);
}

static void state_written(void *context, tg_value result, const tg_error *error)
{
    (void)result;
    tg_held *held = context;
    tg_broker_link *link = &held->link->broker;
    held->trouble.state_write = NULL;
    if (error) /* the session starts again from this message and the state before it */
        link->entity->events->link_failed(link, error);
    else
        act_on_verdict(held);
}

static void end_lost(tg_held *held)
{
    tg_stage *stage = held->context->stage;
    held->is_lost = false;
    /* A failure still tells on its kind. A throttled one would count twice towards a pause. */
    if (has_failed(&held->delivery) && held->delivery.verdict != TG_THROTTLED)
        give_evidence(held);
    if (stage && stage->orphaned && !held->link->broker.state.is_changed &&
        !tg_replier_is_needed(held))
        stage->orphaned(stage, &held->delivery);
    tg_held_end(held, TG_FATE_LOST);
}

static TG_APART void reach_in_steps(tg_held *held)
{
    tg_broker_link *link = &held->link->broker;
    tg_held_move(held, TG_WAITING);
    if (held->is_lost) {
        end_lost(held);
    } else if (link->state.is_changed) {
        tg_held_store(held);
        tg_held_move(held, TG_STORING);
        tg_held_trouble(held)->state_write =
            held->context->broker->save_state(link, state_written, held);
    } else {
        act_on_verdict(held);
    }
}

TG_HOT void tg_verdict_reach(tg_held *held)
{
    if (TG_LIKELY(held->delivery.verdict == TG_COMPLETE && !held->is_lost &&
                  !held->trouble.is_set && !held->delivery.explanation.is_given &&
                  !held->link->broker.state.is_changed && !held->context->stage))
        tg_held_complete(held);
    else
        reach_in_steps(held);
}
