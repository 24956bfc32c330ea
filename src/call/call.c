#include "call/call.h"

#include "base/inlining.h"
#include "base/units.h"
#include "call/batch.h"
#include "call/builtin.h"

#define SAMPLE_PERIOD_NS TG_MILLISECOND
/* Reading the clock costs a tenth of a whole message, so it is read less often for as long as a
 * stride of inline calls stays this short. */
#define QUICK_STRIDE_NS (100 * TG_MICROSECOND)
enum {
    STRIDE_MAX = 32,
    EVENT_TYPE_TEXT_MAX = 256,
};

static tg_outcome outcome_of(const tg_delivery *delivery, tg_verdict verdict, const tg_cause *cause)
{
    if (verdict == TG_COMPLETE || verdict == TG_HANDOFF)
        return TG_OUTCOME_SUCCESS;
    const tg_caller *caller = delivery->caller;
    const bool failed = verdict == TG_RETRY || verdict == TG_UNAVAILABLE;
    if ((!failed && verdict != TG_DEAD_LETTER) ||
        tg_pipeline_excludes(caller->pipeline, &caller->policy->breaker_exclude, cause))
        return TG_OUTCOME_NEUTRAL;
    if (failed)
        return TG_OUTCOME_FAILURE;
    return delivery->explanation.is_bare_refusal ? TG_OUTCOME_REFUSED : TG_OUTCOME_PERMANENT;
}

static tg_verdict checked(tg_delivery *delivery, tg_verdict verdict)
{
    if (TG_LIKELY((unsigned)verdict < TG_VERDICT_COUNT))
        return verdict;
    return tg_delivery_fail(delivery, TG_RETRY, "InvalidVerdict", "%d is no verdict", (int)verdict);
}

static void tell_outlives(tg_delivery *delivery)
{
    if (delivery->caller->events.outlives)
        delivery->caller->events.outlives(delivery);
}

static void tell_answer(tg_delivery *delivery, tg_outcome outcome, tg_verdict verdict,
                        const tg_cause *cause)
{
    if (delivery->caller->events.answered)
        delivery->caller->events.answered(delivery, outcome, verdict, cause);
}

static inline bool enter(tg_delivery *delivery);

static uint64_t time_left_ns(const tg_delivery *delivery)
{
    const uint64_t total_ns = delivery->caller->policy->handler_total_timeout_ns;
    const uint64_t spent_ns = delivery->caller->policy_time->now_ns - delivery->started_ns;
    return total_ns - TG_MIN(spent_ns, total_ns);
}

static void call_again(tg_timer *timer)
{
    tg_delivery *delivery = TG_CONTAINER_OF(timer, tg_delivery, timer);
    const tg_caller *caller = delivery->caller;
    const uint64_t wait_ns =
        caller->events.repeat_wait_ns ? caller->events.repeat_wait_ns(delivery) : 0;
    if (wait_ns > 0 && wait_ns < time_left_ns(delivery) && !delivery->is_last_call) {
        tg_timer_after(caller->policy_time, timer, wait_ns);
        return;
    }
    delivery->is_pausing = false;
    if (delivery->is_last_call || !delivery->caller->events.may_repeat(delivery))
        delivery->caller->events.ended(delivery);
    else if (enter(delivery))
        tg_call_run(delivery);
}

static TG_COLD bool pause_for_retry(tg_delivery *delivery)
{
    const tg_caller *caller = delivery->caller;
    const tg_policy *policy = caller->policy;
    if (delivery->calls_failed == policy->call_retries || delivery->is_last_call ||
        !caller->events.may_repeat)
        return false;
    const uint64_t backoff_ns =
        tg_backoff_ns(&caller->sched->random, policy->call_retry_delay_ns,
                      policy->call_retry_max_delay_ns, ++delivery->calls_failed);
    const uint64_t delay_ns = TG_MAX(backoff_ns, delivery->explanation.retry_after_ns);
    if (delay_ns >= time_left_ns(delivery))
        return false;
    tell_outlives(delivery);
    delivery->is_pausing = true;
    delivery->timer.fire = call_again;
    tg_timer_after(caller->policy_time, &delivery->timer, delay_ns);
    return true;
}

/* The way out through the middleware. True if the verdict then completes the message. */
static bool unwind(tg_delivery *delivery, tg_verdict verdict)
{
    const tg_pipeline *pipeline = delivery->caller->pipeline;
    while (TG_UNLIKELY(delivery->middleware_entered > 0)) {
        const tg_middleware *middleware = &pipeline->middleware[--delivery->middleware_entered];
        if (middleware->after)
            verdict = checked(delivery, middleware->after(delivery, verdict, middleware->context));
    }
    delivery->verdict = verdict;
    if (TG_UNLIKELY(verdict == TG_RETRY || verdict == TG_UNAVAILABLE ||
                    verdict == TG_DEAD_LETTER)) {
        tg_pipeline_notify(pipeline, TG_EVENT_FAILED, delivery);
        if (verdict != TG_DEAD_LETTER && pause_for_retry(delivery))
            return false;
    }
    delivery->caller->events.ended(delivery);
    return tg_verdict_completes(verdict);
}

static TG_COLD void answer_without_handler(tg_delivery *delivery, tg_verdict verdict)
{
    verdict = checked(delivery, verdict);
    tell_answer(delivery, TG_OUTCOME_NEUTRAL, verdict, tg_delivery_cause(delivery));
    (void)unwind(delivery, verdict);
}

/* The reply to a batch that completes may give this message another verdict. */
static inline tg_verdict own_verdict(tg_delivery *delivery, tg_verdict verdict)
{
    const tg_explanation *explanation = &delivery->explanation;
    const bool is_excepted = explanation->has_own_verdict && tg_verdict_completes(verdict);
    return checked(delivery, is_excepted ? explanation->own_verdict : verdict);
}

static TG_APART bool answer_in_full(tg_delivery *delivery, tg_verdict verdict)
{
    verdict = own_verdict(delivery, verdict);
    const tg_cause *cause = tg_delivery_cause(delivery);
    tell_answer(delivery, outcome_of(delivery, verdict, cause), verdict, cause);
    return unwind(delivery, verdict);
}

TG_HOT bool tg_call_answer(tg_delivery *delivery, tg_verdict verdict)
{
    if (TG_UNLIKELY(verdict != TG_COMPLETE || delivery->explanation.is_given ||
                    delivery->middleware_entered > 0))
        return answer_in_full(delivery, verdict);
    tell_answer(delivery, TG_OUTCOME_SUCCESS, TG_COMPLETE, NULL);
    delivery->verdict = TG_COMPLETE;
    delivery->caller->events.ended(delivery);
    return true;
}

/* From the start of the try, since a wait within the handler is a sign of load too. */
static void note_load(const tg_delivery *delivery)
{
    const tg_caller *caller = delivery->caller;
    if (delivery->verdict == TG_THROTTLED || delivery->verdict == TG_UNAVAILABLE)
        tg_load_note_overload(caller->load, delivery->called_ns);
    else if (tg_verdict_completes(delivery->verdict) && delivery->calls_failed == 0)
        tg_load_note_success(caller->load, caller->policy_time->now_ns - delivery->started_ns);
}

static void open_verdict(tg_mail *mail)
{
    tg_delivery *delivery = TG_CONTAINER_OF(mail, tg_delivery, finished);
    const tg_caller *caller = delivery->caller;
    const uint64_t spent_ns = caller->policy_time->now_ns - delivery->called_ns;
    tg_timer_cancel(caller->policy_time, &delivery->timer);
    delivery->on_cancel = NULL;
    if (caller->events.timed)
        caller->events.timed(delivery, spent_ns, 1);
    if (TG_LIKELY(!delivery->timed_out)) {
        if (TG_UNLIKELY(caller->load))
            note_load(delivery);
        (void)tg_call_answer(delivery, delivery->verdict);
        return;
    }
    delivery->timed_out = false;
    (void)unwind(delivery,
                 delivery->verdict != TG_CANCELLED
                     ? own_verdict(delivery, delivery->verdict)
                     : tg_delivery_fail(delivery, TG_RETRY, "Timeout", "no answer after %s",
                                        tg_wait_text(spent_ns).text));
}

void tg_delivery_finish(tg_delivery *delivery, tg_verdict verdict)
{
    delivery->verdict = verdict;
    tg_mailbox_post(delivery->caller->mailbox, &delivery->finished);
}

static void run_blocking(tg_job *job)
{
    tg_delivery *delivery = TG_CONTAINER_OF(job, tg_delivery, job);
    const tg_handler *handler = delivery->handler;
    delivery->verdict = handler->run_blocking(delivery, handler->context);
    /* From here on it is neither cancelled nor timed out, as if its verdict were in the mail. */
    atomic_store_explicit(&delivery->finished.posted, true, memory_order_release);
}

static void end_blocking(tg_job *job)
{
    tg_delivery *delivery = TG_CONTAINER_OF(job, tg_delivery, job);
    atomic_store_explicit(&delivery->finished.posted, false, memory_order_relaxed);
    open_verdict(&delivery->finished);
}

static void time_out(tg_timer *timer)
{
    static const tg_cause timeout = {.kind = "Timeout", .text = "no answer in time"};
    tg_delivery *delivery = TG_CONTAINER_OF(timer, tg_delivery, timer);
    if (atomic_load(&delivery->finished.posted))
        return;
    delivery->timed_out = true;
    if (delivery->caller->load)
        tg_load_note_overload(delivery->caller->load, delivery->called_ns);
    tell_answer(delivery, outcome_of(delivery, TG_RETRY, &timeout), TG_RETRY, &timeout);
    tg_call_cancel(delivery, TG_CANCEL_TIMEOUT);
}

void tg_call_suspend_timeout(tg_delivery *delivery)
{
    tg_timer_cancel(delivery->caller->policy_time, &delivery->timer);
}

void tg_call_restart_timeout(tg_delivery *delivery)
{
    const tg_caller *caller = delivery->caller;
    const uint64_t timeout_ns = caller->policy->handler_timeout_ns;
    const bool is_repeat = delivery->calls_failed > 0;
    delivery->called_ns = caller->policy_time->now_ns;
    delivery->timer.fire = time_out;
    if (!delivery->timed_out)
        tg_timer_after(caller->policy_time, &delivery->timer,
                       is_repeat ? TG_MIN(timeout_ns, time_left_ns(delivery)) : timeout_ns);
}

static TG_APART void start_elsewhere(tg_delivery *delivery, const tg_handler *handler)
{
    tell_outlives(delivery);
    delivery->handler = handler;
    delivery->finished.open = open_verdict;
    tg_call_restart_timeout(delivery);
    if (handler->start_async) {
        handler->start_async(delivery, handler->context);
    } else {
        delivery->job.run = run_blocking;
        delivery->job.ended = end_blocking;
        tg_pool_client_submit(delivery->caller->blocking, &delivery->job);
    }
}

/* Reads the clock after a stride of inline calls. Now and then it also times this call, as a sample
 * for all calls since the previous sample. */
static TG_APART tg_verdict run_last_of_stride(tg_delivery *delivery, const tg_handler *handler)
{
    tg_caller *caller = delivery->caller;
    tg_sched *sched = caller->sched;
    const uint64_t stride_began_ns = sched->now_ns;
    const bool is_timed = caller->events.timed && stride_began_ns >= caller->next_sample_ns;
    const uint64_t began_ns = is_timed ? sched->clock(sched->clock_context) : 0;
    const tg_verdict verdict = handler->run_inline(delivery, handler->context);

    const uint64_t spent_ns = tg_sched_refresh(sched) - stride_began_ns;
    if (caller->policy_time != sched)
        tg_sched_refresh(caller->policy_time);
    caller->inline_spent_ns += spent_ns;
    caller->untimed_calls += TG_MAX(caller->stride, 1);
    const bool is_quick = spent_ns < QUICK_STRIDE_NS && !caller->times_every_call;
    caller->stride = is_quick ? TG_MIN(2 * TG_MAX(caller->stride, 1), STRIDE_MAX) : 1;
    caller->calls_until_clock = caller->stride - 1;
    if (is_timed) {
        caller->events.timed(delivery, sched->now_ns - began_ns, caller->untimed_calls);
        caller->untimed_calls = 0;
        caller->next_sample_ns = sched->now_ns + SAMPLE_PERIOD_NS;
    }
    return verdict;
}

/* NULL, with a cause on the delivery, if nothing handles its type. */
static TG_APART const tg_handler *route(tg_delivery *delivery)
{
    const tg_caller *caller = delivery->caller;
    char type[EVENT_TYPE_TEXT_MAX];
    const tg_value value = tg_delivery_event_type(delivery, caller->policy->event_type_property);
    tg_bytes text = value.bytes;
    if (value.type != TG_TYPE_STRING && value.type != TG_TYPE_SYMBOL) {
        (void)tg_value_text(value, type, sizeof type);
        text = tg_bytes_of(type);
    }
    const tg_handler *handler = tg_pipeline_find(caller->pipeline, text);
    if (handler || tg_handler_is_set(&caller->fallback))
        return handler ? handler : &caller->fallback;
    (void)tg_delivery_fail(delivery, TG_DEAD_LETTER, "NoHandler",
                           "no handler is set for event type \"%.*s\"", TG_BYTES_ARGS(text));
    return NULL;
}

static TG_COLD tg_verdict explain_defect(tg_delivery *delivery)
{
    if (delivery->defect == TG_DEFECT_PAYLOAD) /* it has its cause */
        return TG_DEAD_LETTER;
    tg_delivery_clear_causes(delivery);
    if (delivery->defect == TG_DEFECT_OVERSIZED)
        return tg_delivery_fail(delivery, TG_DEAD_LETTER, "MessageTooLarge",
                                "it is over --max-message-size %s",
                                tg_size_text(delivery->caller->policy->max_message_size).text);
    tg_error error;
    TG_ASSERT(!tg_message_parse(&delivery->message, delivery->message.encoded, &error));
    return tg_delivery_fail(delivery, TG_DEAD_LETTER, "MalformedMessage", "%s", error.text);
}

/* False if a middleware has answered in the handler's place. */
static TG_APART bool enter_middleware(tg_delivery *delivery)
{
    const tg_pipeline *pipeline = delivery->caller->pipeline;
    /* Bytes that middleware reads before an asynchronous call must still be there after it. */
    tell_outlives(delivery);
    for (; delivery->middleware_entered < pipeline->middleware_count;
         delivery->middleware_entered++) {
        const tg_middleware *middleware = &pipeline->middleware[delivery->middleware_entered];
        tg_verdict verdict = TG_RETRY;
        if (middleware->before && !middleware->before(delivery, &verdict, middleware->context)) {
            answer_without_handler(delivery, verdict);
            return false;
        }
    }
    return true;
}

static TG_HOT bool enter(tg_delivery *delivery)
{
    atomic_store_explicit(&delivery->cancel, TG_CANCEL_NONE, memory_order_relaxed);
    if (TG_UNLIKELY(delivery->defect != TG_DEFECT_NONE)) {
        (void)answer_in_full(delivery, explain_defect(delivery));
        return false;
    }
    if (TG_UNLIKELY(delivery->explanation.is_given))
        tg_delivery_clear_causes(delivery);
    return TG_LIKELY(delivery->caller->pipeline->middleware_count == 0) ||
           enter_middleware(delivery);
}

TG_HOT void tg_call_run(tg_delivery *delivery)
{
    tg_caller *caller = delivery->caller;
    const tg_handler *handler =
        TG_LIKELY(!caller->pipeline->by_type) ? &caller->fallback : route(delivery);
    if (TG_UNLIKELY(!handler))
        answer_without_handler(delivery, TG_DEAD_LETTER);
    else if (handler->run_inline)
        (void)tg_call_answer(delivery, TG_LIKELY(caller->calls_until_clock-- > 0)
                                           ? handler->run_inline(delivery, handler->context)
                                           : run_last_of_stride(delivery, handler));
    else
        start_elsewhere(delivery, handler);
}

TG_HOT bool tg_call_enter(tg_delivery *delivery)
{
    delivery->started_ns = delivery->caller->policy_time->now_ns;
    delivery->calls_failed = 0;
    delivery->is_last_call = delivery->was_cut_off = false;
    return enter(delivery);
}

static void cancel(tg_delivery *delivery, tg_cancel reason)
{
    if (delivery->is_pausing) {
        tg_timer_after(delivery->caller->policy_time, &delivery->timer, 0);
    } else if (reason > tg_delivery_cancelled(delivery)) {
        atomic_store(&delivery->cancel, reason);
        if (delivery->on_cancel && !atomic_load(&delivery->finished.posted))
            delivery->on_cancel(delivery, reason, delivery->cancel_context);
    }
}

void tg_call_cancel(tg_delivery *delivery, tg_cancel reason)
{
    delivery->is_last_call |= reason != TG_CANCEL_TIMEOUT;
    /* A lost message does not cancel its batch, as the other messages still need their answers. */
    if (delivery->batch && delivery != &delivery->batch->call && reason != TG_CANCEL_LOST)
        cancel(&delivery->batch->call, reason);
    cancel(delivery, reason);
}

tg_cancel tg_delivery_cancelled(const tg_delivery *delivery)
{
    return atomic_load(&delivery->cancel);
}

void tg_delivery_on_cancel(tg_delivery *delivery, tg_cancel_fn notify, void *context)
{
    delivery->on_cancel = notify;
    delivery->cancel_context = context;
}

unsigned tg_delivery_core(const tg_delivery *delivery)
{
    return delivery->caller->core;
}
