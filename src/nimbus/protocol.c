/* What each kind of message, and each verdict on one, calls for. */
#include "brokers/copy.h"
#include "nimbus/job.h"

#include <stdlib.h>
#include <strings.h>

/* How long a session whose state cannot be read is kept, before it is let go to be read again. */
#define UNREADABLE_REST_NS TG_MINUTE

static bool owns_block(const tg_nimbus_job *job)
{
    const tg_bytes blocker = job->state.blocked_event;
    const tg_bytes event = job->in.properties[TG_NIMBUS_EVENT_ID];
    return blocker.len == event.len && strncasecmp(blocker.data, event.data, event.len) == 0;
}

static unsigned drain_if_unblocked(const tg_nimbus_job *job)
{
    return !tg_nimbus_is_blocked(job) && tg_nimbus_state_may_have_parked(&job->state)
               ? TG_DO_REQUEST_DRAIN
               : 0;
}

/* block() and release() change the job's state, and return the steps that the change calls for. */

static unsigned block(tg_nimbus_job *job)
{
    tg_nimbus_state *state = &job->state;
    if (tg_nimbus_is_blocked(job))
        return 0;
    state->blocked_event = job->in.properties[TG_NIMBUS_EVENT_ID];
    state->blocked_message = tg_nimbus_inbox_id(&job->in);
    state->blocked_type = job->in.properties[TG_NIMBUS_EVENT_TYPE];
    return TG_DO_SAVE;
}

static unsigned release(tg_nimbus_job *job)
{
    unsigned steps = 0;
    if (job->in.kind == TG_NIMBUS_EVENT)
        return steps;
    if (owns_block(job)) {
        job->blocker_id = job->state.blocked_message;
        job->state.blocked_event = job->state.blocked_message = (tg_bytes){0};
        steps = TG_DO_SAVE;
    }
    return steps | drain_if_unblocked(job);
}

static void answer(tg_nimbus_job *job, tg_nimbus_response response, unsigned further_steps)
{
    job->response = response;
    tg_nimbus_take_steps(job, TG_DO_RESPOND | further_steps | TG_DO_COMPLETE);
}

static void ignore(tg_nimbus_job *job, tg_log_level level, const char *why)
{
    tg_delivery_log(job->delivery, job->nimbus->stage.host.log, level, "request_ignored",
                    "is completed unanswered: %s", why);
    tg_nimbus_take_steps(job, TG_DO_COMPLETE);
}

static void park(tg_nimbus_job *job)
{
    tg_nimbus_state *state = &job->state;
    const bool is_blocked = tg_nimbus_is_blocked(job);
    if (is_blocked)
        (void)tg_delivery_fail(job->delivery, TG_DISCARD, "SessionBlockedException",
                               "Session %.*s is blocked by %.*s", TG_BYTES_ARGS(job->in.session_id),
                               TG_BYTES_ARGS(state->blocked_event));
    else
        (void)tg_delivery_fail(job->delivery, TG_DISCARD, "SessionBlockedException",
                               "Session %.*s has earlier events to replay",
                               TG_BYTES_ARGS(job->in.session_id));
    if (!job->in.is_republished)
        job->position = TG_MIN(state->next_position, INT32_MAX - 1);
    unsigned steps = TG_DO_PARK | (is_blocked ? 0U : TG_DO_REQUEST_DRAIN_OF_COPY);
    /* A republished event is counted already, unless an operator has cleared the state. */
    if (job->position >= state->next_position || state->parked == 0) {
        state->next_position = TG_MAX(state->next_position, job->position + 1);
        state->parked += state->parked < INT32_MAX;
        steps |= TG_DO_SAVE;
    }
    answer(job, TG_RESPONSE_DEFERRAL, steps);
}

static bool has_handler(const tg_nimbus_job *job)
{
    const struct tg_stage_host *host = &job->nimbus->stage.host;
    const tg_strings *listed = &job->nimbus->policy->nimbus_event_types;
    const tg_bytes type = job->in.properties[TG_NIMBUS_EVENT_TYPE];
    if (tg_pipeline_find(host->pipeline, type))
        return true;
    bool is_listed = listed->count == 0;
    for (size_t i = 0; i < listed->count && !is_listed; i++)
        is_listed = tg_bytes_is(type, listed->items[i]);
    return is_listed && host->has_fallback;
}

/* Attempts are counted in RetryCount, which is all that a .NET subscriber's retry carries. */
static void recall_history(tg_nimbus_job *job)
{
    const tg_nimbus_inbound *in = &job->in;
    const bool is_retry = in->kind == TG_NIMBUS_RETRY;
    tg_history history;
    if (!is_retry || !tg_history_read(&job->delivery->message, &history))
        history =
            (tg_history){.key = tg_bytes_hash(in->properties[TG_NIMBUS_EVENT_ID], 0) >> 11 | 1,
                         .failures = is_retry ? in->retry_count : 0};
    history.spent = in->retry_count;
    tg_stage_recall(job->delivery, &history);
}

static void hand_to_handler(tg_nimbus_job *job)
{
    if (!has_handler(job)) {
        if (job->in.kind == TG_NIMBUS_RETRY)
            tg_nimbus_refuse(job, "NoHandler",
                             "no handler is set for the event type of this retry");
        else
            answer(job, TG_RESPONSE_UNSUPPORTED, 0);
        return;
    }
    if (job->in.kind == TG_NIMBUS_RETRY || job->in.retry_count > 0)
        recall_history(job);
    const char *flaw = tg_nimbus_inbound_flaw(&job->in);
    if (flaw) {
        tg_delivery_mark_unreadable(job->delivery, flaw);
    } else {
        tg_nimbus_unwrap(&job->event, &job->in, &job->delivery->message,
                         job->nimbus->policy->event_type_property);
        job->delivery->presented = &job->event.message;
    }
    tg_stage_pass(job->delivery);
}

static void handle_or_park(tg_nimbus_job *job, bool turn_has_come)
{
    if (turn_has_come)
        hand_to_handler(job);
    else
        park(job);
}

static void screen_novel(tg_nimbus_job *job)
{
    const tg_nimbus_kind kind = job->in.kind;
    if (kind == TG_NIMBUS_EVENT && owns_block(job))
        ignore(job, TG_LOG_DEBUG, "it has blocked its session already");
    else if (kind == TG_NIMBUS_EVENT)
        tg_nimbus_await_turn(job, handle_or_park);
    else if (kind == TG_NIMBUS_RETRY && !owns_block(job))
        /* NimBus reports a resolution here, which turns a skipped event into a completed one. */
        ignore(job, TG_LOG_INFO, "it retries an event that no longer blocks its session");
    else
        hand_to_handler(job);
}

static void checked(tg_inbox_ticket *ticket, bool duplicate)
{
    tg_nimbus_job *job = TG_CONTAINER_OF(ticket, tg_nimbus_job, ticket);
    if (!duplicate) {
        screen_novel(job);
        return;
    }
    tg_inbox_note_duplicate(&job->nimbus->stage, job->delivery);
    (void)tg_delivery_fail(job->delivery, TG_DISCARD, "DuplicateDetected", "DuplicateDetected");
    answer(job, TG_RESPONSE_DISCARD, release(job));
}

static void screen_for_handler(tg_nimbus_job *job)
{
    const tg_nimbus *nimbus = job->nimbus;
    const tg_value ids[] = {tg_string_value(job->in.message_id),
                            tg_string_value(job->in.properties[TG_NIMBUS_INBOX_ID])};
    job->ticket.answered = checked;
    if (!nimbus->inbox ||
        !tg_inbox_check(nimbus->inbox, &job->ticket, nimbus->policy->nimbus_endpoint, ids,
                        job->in.is_republished ? 2 : 1))
        screen_novel(job);
}

static void fail_handoff(tg_nimbus_job *job)
{
    const tg_nimbus_inbound *in = &job->in;
    if (!owns_block(job)) {
        ignore(job, TG_LOG_WARNING, "it fails a handoff that does not block its session");
        return;
    }
    char *kind =
        tg_bytes_dup(in->error_type.len ? in->error_type : TG_LITERAL("HandoffFailedException"));
    (void)tg_delivery_fail(job->delivery, TG_RETRY, kind, "%.*s", TG_BYTES_ARGS(in->error_text));
    free(kind);
    tg_nimbus_call_operator(job);
    answer(job, TG_RESPONSE_ERROR, 0);
}

static void screen_again(tg_timer *timer)
{
    tg_nimbus_take_steps(TG_CONTAINER_OF(timer, tg_nimbus_job, timer), TG_DO_SCREEN_AGAIN);
}

/* A broker that does not honour its schedule brings it back early. */
static void screen_retry(tg_nimbus_job *job)
{
    tg_delivery *delivery = job->delivery;
    const uint64_t early_ns =
        tg_copy_early_ns(&delivery->message, tg_stage_broker_time_ms(delivery));
    if (early_ns == 0 || job->has_awaited_due_time || !owns_block(job)) {
        screen_for_handler(job);
        return;
    }
    job->has_awaited_due_time = true;
    tg_stage_hold_back(delivery);
    job->timer.fire = screen_again;
    tg_timer_after(job->nimbus->stage.host.policy_time, &job->timer, early_ns);
}

static void screen_in_session(tg_nimbus_job *job)
{
    if (job->state.owes_drain) {
        tg_nimbus_take_steps(job, drain_if_unblocked(job) | TG_DO_SAVE | TG_DO_SCREEN_AGAIN);
        return;
    }
    switch (job->in.kind) {
    case TG_NIMBUS_CONTINUATION:
        tg_nimbus_drain_unless_blocked(job);
        break;
    case TG_NIMBUS_RETRY:
        screen_retry(job);
        break;
    case TG_NIMBUS_SKIP:
        answer(job, TG_RESPONSE_SKIP, release(job));
        break;
    case TG_NIMBUS_HANDOFF_COMPLETED:
        answer(job, TG_RESPONSE_RESOLUTION, release(job));
        break;
    case TG_NIMBUS_HANDOFF_FAILED:
        fail_handoff(job);
        break;
    default:
        screen_for_handler(job);
    }
}

static void screen_drain_request(tg_nimbus_job *job)
{
    if (job->in.session_id.len > 0) {
        tg_nimbus_drain_request(job);
        return;
    }
    (void)tg_delivery_fail(job->delivery, TG_DEAD_LETTER, "InvalidMessage",
                           "a ProcessDeferredRequest needs the id of a session");
    tg_nimbus_dead_letter(job, tg_strdup("No SessionId"));
}

static void let_session_go(tg_timer *timer)
{
    tg_stage_let_session_go(TG_CONTAINER_OF(timer, tg_nimbus_job, timer)->delivery, NULL);
}

/* Entities ignore letter case, so the option may differ from the name that rules compare with. */
static void learn_name(tg_nimbus *nimbus, tg_bytes to)
{
    if (TG_UNLIKELY(!nimbus->proven_name) &&
        tg_bytes_is_nocase(to, nimbus->policy->nimbus_endpoint))
        nimbus->proven_name = tg_bytes_dup(to);
}

void tg_nimbus_screen(tg_nimbus_job *job)
{
    tg_delivery *delivery = job->delivery;
    tg_nimbus_inbound *in = &job->in;
    const struct tg_stage_host *host = &job->nimbus->stage.host;
    job->began_ns = host->sched->now_ns;

    tg_error error;
    const bool is_valid = tg_nimbus_inbound_read(in, &delivery->message, &error);
    job->queued_ms = in->enqueued_ms > 0 ? tg_stage_broker_time_ms(delivery) - in->enqueued_ms : 0;
    tg_side *side = tg_stage_side_of(delivery);
    learn_name(job->nimbus, in->properties[TG_NIMBUS_TO]);

    if (delivery->defect != TG_DEFECT_NONE) {
        tg_stage_pass(delivery);
    } else if (side == &job->nimbus->requests) {
        screen_drain_request(job);
    } else if (side) {
        tg_nimbus_drain_event(job, side);
    } else if (!is_valid) {
        tg_nimbus_refuse(job, "InvalidMessage", error.text);
    } else if (in->kind == TG_NIMBUS_HEARTBEAT) {
        answer(job, TG_RESPONSE_RESOLUTION, 0);
    } else if (tg_nimbus_state_read(&job->state, tg_buf_bytes(tg_stage_session_state(delivery)),
                                    &error)) {
        screen_in_session(job);
    } else {
        tg_log_write(host->log, TG_LOG_ERROR, "session_state_unreadable",
                     "Session %.*s waits until its state is mended or cleared: %s",
                     TG_BYTES_ARGS(in->session_id), error.text);
        tg_stage_hold_back(delivery);
        job->timer.fire = let_session_go;
        tg_timer_after(host->policy_time, &job->timer, UNREADABLE_REST_NS);
    }
}

static void leave_to_operator(tg_nimbus_job *job, tg_action action)
{
    if (action == TG_ACTION_GIVE_UP) /* the Resolver shows the handler's error, not our ruling */
        tg_delivery_unwrap_cause(job->delivery);
    tg_nimbus_call_operator(job);
    answer(job, TG_RESPONSE_ERROR, job->in.kind == TG_NIMBUS_RESUBMISSION ? 0 : block(job));
}

/* A resubmission's one attempt is counted by conclude_retry(), as it needs no witness: the operator
 * hears of the failure, and nothing is lost. */
void tg_nimbus_adjust_rule(const tg_nimbus_job *job, tg_retry_rule *rule)
{
    const tg_nimbus_rule *own = tg_nimbus_rules_find(
        &job->nimbus->rules, job->in.properties[TG_NIMBUS_EVENT_TYPE],
        tg_delivery_cause(job->delivery), job->delivery->explanation.reply_excerpt);
    if (job->in.kind == TG_NIMBUS_RESUBMISSION)
        rule->max_attempts = UINT32_MAX;
    else if (own && job->delivery->verdict == TG_RETRY)
        *rule = (tg_retry_rule){own->retries + 1,
                                tg_nimbus_rule_delay_ns(own, job->in.retry_count,
                                                        &job->nimbus->stage.host.sched->random),
                                TG_MIN(rule->asked_max_ns, own->max_delay_ns)};
}

/* It spends no attempt, and neither the Resolver nor a requester hears anything. */
static void wait_in_place(tg_nimbus_job *job, tg_action action)
{
    job->was_called = false;
    if (job->nimbus->inbox)
        tg_inbox_release(job->nimbus->inbox, &job->ticket);
    tg_stage_carry_out(job->delivery, action);
}

/* An event that fails in an outage waits in place, since blocking its session would only park the
 * events behind it, or park again those that are republished. But an operator's skip would queue
 * behind it too. So one that keeps failing while others succeed is reported after all. */
static bool may_wait_in_place(const tg_nimbus_job *job)
{
    const tg_history *history = tg_stage_history(job->delivery);
    if (history->kept == TG_KEPT_NOT || (history->failures >= job->nimbus->policy->max_attempts &&
                                         tg_stage_others_have_succeeded(job->delivery)))
        return false;
    const bool is_in_replay =
        job->in.kind == TG_NIMBUS_EVENT && tg_nimbus_state_may_have_parked(&job->state);
    return job->delivery->verdict != TG_RETRY || job->in.kind == TG_NIMBUS_RESUBMISSION ||
           (is_in_replay && history->kept != TG_KEPT_NO_WITNESS);
}

static void conclude_retry(tg_nimbus_job *job)
{
    if (may_wait_in_place(job)) {
        wait_in_place(job, TG_ACTION_RETRY);
    } else if (job->in.kind == TG_NIMBUS_RESUBMISSION) {
        leave_to_operator(job, TG_ACTION_RETRY);
    } else {
        job->retry_due_ms = tg_stage_plan_successor(job->delivery, &job->retry_history);
        answer(job, TG_RESPONSE_ERROR, TG_DO_SCHEDULE | block(job));
    }
}

static void fail_for_good(tg_nimbus_job *job)
{
    const tg_cause *cause = tg_delivery_cause(job->delivery);
    if (job->in.kind == TG_NIMBUS_RETRY) /* whose session stays blocked */
        tg_nimbus_call_operator(job);
    tg_nimbus_dead_letter(job, tg_format("Permanent failure: %s: %s",
                                         tg_delivery_reason(job->delivery).data,
                                         cause ? cause->text : "the handler gave no reason"));
}

void tg_nimbus_conclude(tg_nimbus_job *job, tg_action action)
{
    const tg_verdict verdict = job->delivery->verdict;
    job->was_called = true;
    if (action == TG_ACTION_RETRY)
        conclude_retry(job);
    else if (action == TG_ACTION_RESUME)
        wait_in_place(job, action);
    else if (action == TG_ACTION_GIVE_UP)
        leave_to_operator(job, action);
    else if (action == TG_ACTION_DEAD_LETTER)
        fail_for_good(job);
    else if (verdict == TG_COMPLETE)
        answer(job, TG_RESPONSE_RESOLUTION, TG_DO_RECORD | release(job));
    else if (verdict == TG_HANDOFF)
        answer(job, TG_RESPONSE_PENDING_HANDOFF, block(job));
    else
        answer(job, TG_RESPONSE_DISCARD, release(job));
}
