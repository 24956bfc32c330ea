/* Takes the steps that a message calls for, one after the other. */
#include "base/units.h"
#include "brokers/address.h"
#include "nimbus/job.h"

#include <stdlib.h>

enum {
    REPLY_TRIES = 4 /* its requester soon stops waiting, while the session would wait for ever */
};

static void advance(tg_nimbus_job *job);

static unsigned current_step(const tg_nimbus_job *job)
{
    return job->steps & -job->steps;
}

static void step_done(tg_nimbus_job *job)
{
    tg_counter *counts = job->nimbus->stage.host.stats->stage_counts;
    if (current_step(job) == TG_DO_PARK)
        tg_counter_add(&counts[TG_NIMBUS_COUNT_PARKED], 1);
    else if (current_step(job) == TG_DO_REPUBLISH)
        tg_counter_add(&counts[TG_NIMBUS_COUNT_REPLAYED], 1);
    job->steps &= ~current_step(job);
    job->failures = 0;
    advance(job);
}

static void send_again(tg_timer *timer)
{
    advance(TG_CONTAINER_OF(timer, tg_nimbus_job, timer));
}

uint64_t tg_nimbus_back_off(tg_nimbus_job *job, void (*again)(tg_timer *timer))
{
    const struct tg_stage_host *host = &job->nimbus->stage.host;
    const uint64_t wait_ns = tg_amqp_backoff_ns(job->nimbus->client, ++job->failures);
    job->timer.fire = again;
    tg_timer_after(host->policy_time, &job->timer, wait_ns);
    return wait_ns;
}

void tg_nimbus_call_operator(tg_nimbus_job *job)
{
    const struct tg_stage_host *host = &job->nimbus->stage.host;
    const bool blocks = job->in.kind != TG_NIMBUS_RESUBMISSION;
    tg_delivery_log(
        job->delivery, host->log, TG_LOG_ERROR, blocks ? "session_blocked" : "resubmission_failed",
        "is not tried again: event %.*s of session %.*s waits for an operator",
        TG_BYTES_ARGS(job->in.properties[TG_NIMBUS_EVENT_ID]), TG_BYTES_ARGS(job->in.session_id));
    tg_pipeline_notify(host->pipeline, TG_EVENT_LEFT_TO_OPERATOR, job->delivery);
    if (!blocks)
        return;
    tg_counter_add(&host->stats->stage_counts[TG_NIMBUS_COUNT_BLOCKED], 1);
    tg_pipeline_notify(host->pipeline, TG_EVENT_SESSION_BLOCKED, job->delivery);
}

/* What we send is a little larger than what came, which may have been at the broker's limit. True
 * if there is a way round. */
static bool work_around_refusal(tg_nimbus_job *job, const tg_error *error)
{
    const unsigned step = current_step(job);
    if (step == TG_DO_RESPOND && !job->without_payload) {
        job->without_payload = true;
        advance(job);
    } else if (step == TG_DO_SCHEDULE) {
        (void)tg_delivery_fail(job->delivery, TG_RETRY, "RetryRefused", "%s", error->text);
        tg_nimbus_call_operator(job);
        step_done(job);
    } else if (step & (TG_DO_PARK | TG_DO_REPUBLISH | TG_DO_MOVE_BACK)) {
        tg_nimbus_refuse(job, "ParkingRefused", error->text);
    } else {
        return false;
    }
    return true;
}

static void sent(void *context, const tg_error *error)
{
    tg_nimbus_job *job = context;
    const struct tg_stage_host *host = &job->nimbus->stage.host;
    job->send = NULL;
    if (TG_UNLIKELY(error) && error->code == TG_ERROR_NOT_ALLOWED &&
        work_around_refusal(job, error))
        return;
    /* A dead letter does not wait for its response. */
    if (TG_LIKELY(!error) || job->steps & TG_DO_DEAD_LETTER) {
        step_done(job);
        return;
    }
    const uint64_t wait_ns = tg_nimbus_back_off(job, send_again);
    tg_delivery_log(job->delivery, host->log, TG_LOG_ERROR, "send_failed",
                    "waits %s, as topic %s did not take what it calls for%s: %s",
                    tg_wait_text(wait_ns).text, job->nimbus->policy->nimbus_endpoint,
                    error->code == TG_ERROR_RIGHTS ? " (that needs the Send right)" : "",
                    error->text);
}

static void send_message(tg_nimbus_job *job, tg_amqp_sender *sender, tg_amqp_sent_fn done)
{
    tg_buf message = {0};
    tg_nimbus_write(job, current_step(job), &message);
    job->send = tg_amqp_sender_send(sender, &message, done, job);
    tg_buf_fini(&message);
}

/* False if the reply is given up. */
static bool reply_later(tg_nimbus_job *job, const tg_error *error)
{
    if (job->failures + 1 < REPLY_TRIES && !tg_address_is_wrong(error->code)) {
        (void)tg_nimbus_back_off(job, send_again);
        return true;
    }
    tg_delivery_log(job->delivery, job->nimbus->stage.host.log, TG_LOG_ERROR, "reply_failed",
                    "goes unanswered, as its requester's topic did not take the reply: %s",
                    error->text);
    return false;
}

static void replied(void *context, const tg_error *error)
{
    tg_nimbus_job *job = context;
    job->send = NULL;
    if (!error || !reply_later(job, error))
        step_done(job);
}

/* False if there is nothing to wait for. */
static bool reply(tg_nimbus_job *job)
{
    tg_error why;
    tg_amqp_sender *sender = tg_stage_reply_sender(
        &job->nimbus->stage, tg_nimbus_reply_address(&job->delivery->message), &why);
    if (sender)
        send_message(job, sender, replied);
    return sender || reply_later(job, &why);
}

static void recorded(tg_inbox_ticket *ticket, bool duplicate)
{
    (void)duplicate;
    step_done(TG_CONTAINER_OF(ticket, tg_nimbus_job, ticket));
}

bool tg_nimbus_record(tg_nimbus_job *job)
{
    const tg_nimbus *nimbus = job->nimbus;
    const tg_value ids[] = {tg_string_value(job->in.message_id),
                            tg_string_value(job->in.properties[TG_NIMBUS_INBOX_ID]),
                            tg_string_value(job->blocker_id)};
    job->ticket.answered = recorded;
    return tg_inbox_record(nimbus->inbox, &job->ticket, nimbus->policy->nimbus_endpoint, ids,
                           TG_COUNT_OF(ids));
}

static void saved(void *context, tg_value result, const tg_error *error)
{
    (void)result;
    tg_nimbus_job *job = context;
    job->call = NULL;
    if (error) /* the session starts again from this message, and whichever state is stored */
        tg_stage_let_session_go(job->delivery, error);
    else
        step_done(job);
}

static void save(tg_nimbus_job *job)
{
    tg_nimbus_state_write(&job->state, tg_stage_session_state(job->delivery));
    job->call = tg_stage_save_session_state(job->delivery, saved, job);
}

static void cancelled(void *context, tg_value result, const tg_error *error)
{
    (void)result;
    (void)error; /* a backstop that stays costs one more drain */
    tg_nimbus_job *job = context;
    job->call = NULL;
    step_done(job);
}

static void settle(tg_nimbus_job *job, tg_action action)
{
    if (job->drain)
        tg_nimbus_drain_advance(job);
    tg_stage_carry_out(job->delivery, action);
}

static void dead_letter(tg_nimbus_job *job)
{
    tg_delivery *delivery = job->delivery;
    tg_buf description = {0};
    tg_delivery_describe(delivery, &description);
    tg_delivery_clear_causes(delivery);
    (void)tg_delivery_fail(delivery, TG_DEAD_LETTER, job->dead_letter_reason, "%.*s",
                           TG_BYTES_ARGS(description));
    tg_buf_fini(&description);
    settle(job, TG_ACTION_DEAD_LETTER);
}

static void advance(tg_nimbus_job *job)
{
    if (job->steps & TG_DO_REPLY && reply(job))
        return;
    job->steps &= ~(unsigned)TG_DO_REPLY;
    if (job->steps & TG_DO_RECORD && tg_nimbus_record(job))
        return;
    job->steps &= ~(unsigned)TG_DO_RECORD;
    switch (current_step(job)) {
    case TG_DO_SAVE:
        save(job);
        break;
    case TG_DO_CANCEL_BACKSTOP:
        job->call = tg_sb_cancel_scheduled(job->nimbus->topic_management,
                                           &(tg_sb_caller){.done = cancelled, .context = job},
                                           job->backstop);
        break;
    case TG_DO_COMPLETE:
        settle(job, TG_ACTION_COMPLETE);
        break;
    case TG_DO_DEAD_LETTER:
        dead_letter(job);
        break;
    case TG_DO_SCREEN_AGAIN:
        tg_stage_carry_out(job->delivery, TG_ACTION_RESUME);
        break;
    default:
        send_message(job, job->nimbus->topic, sent);
    }
}

void tg_nimbus_take_steps(tg_nimbus_job *job, unsigned steps)
{
    tg_inbox *inbox = job->nimbus->inbox;
    job->steps = inbox ? steps : steps & ~(unsigned)TG_DO_RECORD;
    if (job->backstop == 0)
        job->steps &= ~(unsigned)TG_DO_CANCEL_BACKSTOP;
    job->failures = 0;
    /* A requester hears of each outcome but a handoff, which has none yet. */
    if (job->was_called && job->response != TG_RESPONSE_PENDING_HANDOFF &&
        tg_nimbus_reply_address(&job->delivery->message).data)
        job->steps |= TG_DO_REPLY;
    tg_stage_begin_storing(job->delivery);
    if (inbox && !(steps & TG_DO_RECORD))
        tg_inbox_release(inbox, &job->ticket);
    advance(job);
}

void tg_nimbus_dead_letter(tg_nimbus_job *job, char *reason)
{
    /* The Resolver files a response under these two. */
    const bool can_respond =
        job->in.properties[TG_NIMBUS_EVENT_ID].data && job->in.session_id.len > 0;
    job->dead_letter_reason = reason;
    job->response = TG_RESPONSE_ERROR;
    tg_nimbus_take_steps(job, (can_respond ? TG_DO_RESPOND : 0U) | TG_DO_DEAD_LETTER);
}

void tg_nimbus_refuse(tg_nimbus_job *job, const char *kind, const char *why)
{
    tg_delivery_clear_causes(job->delivery);
    (void)tg_delivery_fail(job->delivery, TG_DEAD_LETTER, kind, "%s", why);
    tg_nimbus_dead_letter(job, tg_strdup("Failed to handle message."));
}
