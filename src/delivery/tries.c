#include "delivery/tries.h"

#include "base/inlining.h"
#include "breaker/shard.h"
#include "delivery/batches.h"
#include "delivery/link.h"
#include "delivery/probe.h"
#include "delivery/queue.h"
#include "delivery/rate_limit.h"
#include "delivery/report.h"
#include "delivery/retries.h"
#include "delivery/slots.h"
#include "delivery/source.h"
#include "delivery/verdict.h"
#include "servicebus/wire.h"

#include <stdlib.h>

#define AGE_SAMPLE_NS TG_MILLISECOND
#define SUCCESS_SAMPLE_NS (5 * TG_MILLISECOND)

struct tg_tries {
    tg_caller caller;
    tg_shard *shard;                       /* NULL with `breaker off` */
    uint64_t next_age_ns, next_success_ns; /* when each is sampled again */
};

/* Asks the rate limit and the breaker. After a refusal the caller need not poll: the processor is
 * woken when either changes. */
static inline bool admit(tg_held *held, bool begins_call)
{
    const tg_context *context = held->context;
    if (TG_UNLIKELY(context->rate_limit) && begins_call && !tg_rate_limit_take(held))
        return false;
    const tg_shard *shard = context->tries->shard;
    const uint64_t now_ns = tg_moment(context);
    if (!shard) {
        held->ticket.admitted_ns = now_ns;
        return true;
    }
    return TG_LIKELY(tg_signal_try_admit(shard->signal, now_ns, &held->ticket)) ||
           tg_breaker_admit(context->team->breaker, now_ns, &held->ticket) ||
           context->policy->breaker_mode == TG_BREAKER_OBSERVE;
}

static TG_COLD void record(tg_held *held, tg_outcome outcome, tg_verdict verdict)
{
    tg_context *context = held->context;
    const bool is_probe = held->ticket.probe && context->policy->breaker_mode == TG_BREAKER_ON;
    if (is_probe)
        tg_probe_note_outcome(held, outcome, verdict);
    tg_breaker_record(context->team->breaker, context->core, &held->ticket, outcome,
                      held->trouble.history.key, context->policy_time->now_ns);
    if (is_probe) /* any core may run the next probe */
        tg_team_announce(context->team);
    /* If that changed the circuit, act now: the breaker's mail would arrive only after this turn
     * had given credit. */
    const tg_shard *shard = tg_breaker_shard(context->team->breaker, context->core);
    if (tg_signal_phase(shard->signal) >> TG_STATE_BITS != context->gate.epoch &&
        context->policy->breaker_mode == TG_BREAKER_ON)
        tg_note_news(context);
}

static TG_APART void note_success(tg_held *held)
{
    tg_context *context = held->context;
    const tg_success success = {tg_held_kind(held), held->ticket.admitted_ns, tg_moment(context),
                                held->trouble.history.failures == 0};
    tg_retries_note_success(context);
    if (tg_evidence_note_success(context->team->evidence, context->core, success))
        tg_team_announce_rise(context->team, &context->team->comebacks);
}

static TG_COLD void sample_success(const tg_held *held)
{
    const tg_context *context = held->context;
    context->tries->next_success_ns = context->policy_time->now_ns + SUCCESS_SAMPLE_NS;
    tg_evidence_sample_success(context->team->evidence, context->core, tg_held_kind(held),
                               held->ticket.admitted_ns);
}

static void succeeded(tg_held *held, tg_verdict verdict)
{
    const tg_context *context = held->context;
    tg_shard *shard = context->tries->shard;
    const uint64_t now_ns = context->policy_time->now_ns;
    if (TG_UNLIKELY(tg_evidence_is_wanted(context->team->evidence, now_ns)))
        note_success(held);
    if (TG_UNLIKELY(now_ns >= context->tries->next_success_ns))
        sample_success(held);
    if (shard && TG_UNLIKELY(!tg_shard_try_success(shard, &held->ticket, now_ns)))
        record(held, TG_OUTCOME_SUCCESS, verdict);
}

static TG_COLD void failed(tg_held *held, tg_outcome outcome, tg_verdict verdict,
                           const tg_cause *cause)
{
    const tg_context *context = held->context;
    /* First, so that whoever is told of an opening can read why. */
    if (verdict == TG_RETRY || verdict == TG_UNAVAILABLE || verdict == TG_DEAD_LETTER ||
        verdict == TG_THROTTLED)
        tg_report_last_error(context, verdict, cause);
    const bool is_aside = tg_held_history(held)->aside;
    tg_failure *failure = &held->trouble.failure;
    /* The message is judged only after its in-place retries, but other messages' doubts need to
     * know of this failure now. */
    if (verdict == TG_RETRY && context->policy->call_retries > 0 && !held->delivery.was_cut_off)
        (void)tg_evidence_note_failure(context->team->evidence, tg_held_kind(held),
                                       &held->trouble.history, TG_FAILURE_REFUSAL,
                                       tg_moment_of_failure(held->context));
    /* The calls that a killer cuts off may open the circuit before its own is seen to end. */
    failure->circuit_closed =
        failure->isolated
            ? (held->ticket.epoch & TG_STATE_MASK) == TG_CIRCUIT_CLOSED
            : tg_team_circuit_is_as_admitted(context->team, &held->ticket) && !held->ticket.probe;
    if (context->tries->shard)
        record(held, is_aside ? TG_OUTCOME_NEUTRAL : outcome, verdict);
}

static void answered(tg_delivery *delivery, tg_outcome outcome, tg_verdict verdict,
                     const tg_cause *cause)
{
    if (TG_LIKELY(outcome == TG_OUTCOME_SUCCESS))
        succeeded(tg_held_of(delivery), verdict);
    else
        failed(tg_held_of(delivery), outcome, verdict, cause);
}

static void outlives(tg_delivery *delivery)
{
    tg_held *held = tg_held_of(delivery);
    tg_held_store(held);
    if (!tg_list_linked(&held->queue_node))
        tg_list_append(tg_queue_line(held->context, TG_LINE_RUNNING), &held->queue_node);
}

static void count_call(const tg_held *held)
{
    tg_counter_add(&held->context->stats->verdicts[held->delivery.verdict], 1);
    tg_counter_add(&held->link->source->stats->verdicts[held->delivery.verdict], 1);
    held->context->pace.calls++;
}

static bool may_repeat(tg_delivery *delivery)
{
    tg_held *held = tg_held_of(delivery);
    const tg_gate *gate = &held->context->gate;
    if (gate->flow != TG_FLOWING || gate->is_throttled || !tg_held_is_usable(held) ||
        (delivery->was_cut_off && held->trouble.history.cut_offs > 0) || !admit(held, true))
        return false;
    count_call(held);
    return true;
}

static uint64_t repeat_wait_ns(tg_delivery *delivery)
{
    return tg_rate_limit_wait_ns(tg_held_of(delivery)->context);
}

static void ended(tg_delivery *delivery)
{
    tg_held *held = tg_held_of(delivery);
    count_call(held);
    if (TG_UNLIKELY(held->trouble.is_set)) {
        tg_retries_note_end(held);
        tg_batches_note_end(held);
        if (held->trouble.failure.isolated)
            atomic_store(&held->context->team->runs_suspect, false);
    }
    tg_verdict_reach(held);
}

static void timed(tg_delivery *delivery, uint64_t took_ns, uint64_t weight)
{
    const tg_held *held = tg_held_of(delivery);
    const tg_context *context = held->context;
    tg_histogram_add(&context->stats->handler_time, took_ns, weight);
    if (context->sched->now_ns < context->tries->next_age_ns)
        return;
    context->tries->next_age_ns = context->sched->now_ns + AGE_SAMPLE_NS;
    int64_t born_ms = tg_sb_stamps_of(&delivery->message).enqueued_ms;
    if (born_ms == 0)
        born_ms = tg_message_field(&delivery->message, TG_FIELD_CREATION_TIME).as.i64;
    const int64_t called_ms =
        tg_link_broker_time_ms(held->link) - (int64_t)(took_ns / TG_MILLISECOND);
    if (born_ms > 0)
        tg_histogram_add(&context->stats->message_age,
                         (uint64_t)TG_MAX(called_ms - born_ms, 0) * TG_MILLISECOND, 1);
}

/* Asks what has happened since its last failure. False if it has been put off or let go instead. */
static TG_COLD bool prepare_retry(tg_held *held)
{
    const tg_context *context = held->context;
    tg_trouble *trouble = &held->trouble;
    tg_failure *failure = &trouble->failure;
    /* Its link is gone, so it lapses: see retry_copy_sent(). One that has been charged already
     * risks the duplicate instead. */
    if (trouble->may_have_copy && !held->link->broker.is_open &&
        context->broker->charged(&held->delivery.message) == 0) {
        tg_held_lose(held);
        return false;
    }
    failure->before = tg_evidence_about(context->team->evidence, tg_held_kind(held),
                                        &trouble->history, tg_moment(context));
    tg_history_learn(&trouble->history, &failure->before);
    held->delivery.last_try_was_cut_off = trouble->history.cut_offs > 0;
    failure->isolated = tg_is_suspected_of_killing(&trouble->history, &failure->before);
    /* Only one suspect runs at a time. A message that has been cut off even once stays out too, as
     * it may be the real killer. */
    if (failure->isolated ? !atomic_exchange(&context->team->runs_suspect, true)
                          : trouble->history.cut_offs == 0 || !context->team->runs_suspect)
        return true;
    failure->isolated = false;
    trouble->is_out_of_line = true;
    trouble->due_ns = context->policy_time->now_ns +
                      tg_backoff_ns(&context->sched->random, context->policy->retry_delay_ns,
                                    context->policy->retry_max_delay_ns, 1);
    tg_queue_enter(held);
    return false;
}

TG_HOT tg_admission tg_try_admit(tg_held *held, bool begins_call)
{
    const tg_context *context = held->context;
    tg_trouble *trouble = &held->trouble;
    const bool needs_admission =
        !(held->waits & TG_FOR_BUDGET) &&
        (trouble->is_set || tg_evidence_is_wanted(context->team->evidence, tg_moment(context)));
    if (!tg_held_is_usable(held)) {
        tg_queue_enter(held);
        return TG_DIVERTED;
    }
    if (needs_admission && !tg_retries_admit(held))
        return TG_DIVERTED;
    if (trouble->history.failures > 0 && !prepare_retry(held))
        return TG_DIVERTED;
    if (!admit(held, begins_call)) {
        if (trouble->failure.isolated)
            atomic_store(&context->team->runs_suspect, false);
        return TG_REFUSED;
    }
    if (trouble->is_set)
        tg_retries_note_start(held);
    if (held->state != TG_READY)
        tg_held_move(held, TG_READY);
    tg_held_move(held, TG_RUNNING);
    held->delivery.caller = &context->tries->caller;
    return TG_ADMITTED;
}

void tg_tries_each_running(tg_context *context, void (*visit)(tg_held *held))
{
    TG_LIST_EACH (node, tg_queue_line(context, TG_LINE_RUNNING))
        visit(TG_CONTAINER_OF(node, tg_held, queue_node));
}

tg_caller *tg_tries_caller(const tg_context *context)
{
    return &context->tries->caller;
}

void tg_tries_init(tg_context *context, tg_handler fallback, tg_mailbox *mailbox)
{
    const tg_team *team = context->team;
    struct tg_tries *tries = context->tries = TG_NEW(struct tg_tries);
    tries->caller = (tg_caller){
        .events = {outlives, answered, may_repeat, ended, team->measures ? timed : NULL,
                   context->policy->rate > 0 ? repeat_wait_ns : NULL},
        .policy = context->policy,
        .pipeline = context->pipeline,
        .fallback = fallback,
        .may_reply = tg_policy_sends_replies(context->policy) ||
                     (context->stage && context->stage->answers_requests),
        .sched = context->sched,
        .policy_time = context->policy_time,
        .mailbox = mailbox,
        .blocking =
            team->blocking ? tg_pool_client_new(team->blocking, context->sched, mailbox) : NULL,
        .load = tg_slots_load(context),
        .core = context->core,
        .times_every_call = team->breaker_config->slow_ns != 0,
    };
    if (context->policy->breaker_mode != TG_BREAKER_OFF)
        tries->shard = tg_breaker_shard(team->breaker, context->core);
}

void tg_tries_fini(tg_context *context)
{
    TG_ASSERT(tg_list_empty(tg_queue_line(context, TG_LINE_RUNNING)));
    tg_pool_client_free(context->tries->caller.blocking);
    free(context->tries);
}
