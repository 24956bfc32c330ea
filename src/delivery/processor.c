#include "delivery/processor.h"

#include "base/units.h"
#include "delivery/batches.h"
#include "delivery/buffer.h"
#include "delivery/copier.h"
#include "delivery/credit.h"
#include "delivery/dispatch.h"
#include "delivery/probe.h"
#include "delivery/queue.h"
#include "delivery/rate_limit.h"
#include "delivery/replier.h"
#include "delivery/report.h"
#include "delivery/retries.h"
#include "delivery/slots.h"
#include "delivery/source.h"
#include "delivery/tries.h"
#include "delivery/verdict.h"

#include <stdlib.h>

/* After the stop timeout, cancelled calls get this long to hand their messages back. */
#define LAST_WORDS_NS (2 * TG_SECOND)

struct tg_processor {
    tg_context context;
    tg_processor_config config;
    bool has_stopped;
    uint64_t all_clears, comebacks, orders; /* the team's, as far as they have been acted on */
    uint64_t received;                      /* by the end of the last turn */
    tg_alarm next_turn, next_news;
    tg_timer stop_timer;
};

static void stop_for_good(tg_timer *timer)
{
    tg_sources_each_link(&TG_CONTAINER_OF(timer, tg_processor, stop_timer)->context,
                         tg_link_abandon);
}

static void cancel_for_good(tg_held *held)
{
    tg_call_cancel(&held->delivery, TG_CANCEL_SHUTDOWN);
}

static void stop_waiting(tg_timer *timer)
{
    tg_context *context = &TG_CONTAINER_OF(timer, tg_processor, stop_timer)->context;
    tg_log_write(context->log, TG_LOG_WARNING, "stop_timeout",
                 "--stop-timeout is over, with %u handlers running", tg_holdings_running(context));
    tg_tries_each_running(context, cancel_for_good);
    timer->fire = stop_for_good;
    tg_timer_after(context->sched, timer, LAST_WORDS_NS);
}

static void begin_to_stop(tg_processor *processor)
{
    tg_context *context = &processor->context;
    const uint32_t running = tg_holdings_running(context);
    const uint64_t timeout_ns = context->policy->stop_timeout_ns;
    context->gate.is_stopping = true;
    tg_log_write(context->log, running > 0 || context->core == 0 ? TG_LOG_INFO : TG_LOG_DEBUG,
                 "stopping", "Stopping: waiting up to %s for %u running message%s",
                 tg_duration_text(timeout_ns).text, running, running == 1 ? "" : "s");
    tg_timer_after(context->sched, &processor->stop_timer, timeout_ns);
    tg_sources_each_link(context, tg_link_retire);
}

static tg_flow flow_for(const tg_context *context, const tg_breaker_status *status)
{
    const tg_team *team = context->team;
    if (context->gate.is_stopping || team->paused || team->awaits_health)
        return TG_SHUT;
    if (context->policy->breaker_mode != TG_BREAKER_ON || status->state == TG_CIRCUIT_CLOSED)
        return TG_FLOWING;
    /* No message is spent on a handler whose health URL has not passed. */
    const bool awaits_health = context->policy->health_url && team->healthy_epoch != status->epoch;
    return status->state == TG_CIRCUIT_HALF_OPEN && !awaits_health ? TG_PROBING : TG_SHUT;
}

static void set_flow(tg_context *context, const tg_breaker_status *status)
{
    tg_gate *gate = &context->gate;
    const tg_flow flow = flow_for(context, status);
    /* A core that slept through a whole break still probes afresh, or ramps up. */
    const bool changes = flow != gate->flow || (context->policy->breaker_mode == TG_BREAKER_ON &&
                                                status->epoch != gate->epoch);
    if (changes) {
        gate->flow = flow;
        gate->epoch = status->epoch;
        gate->since_ns = context->policy_time->now_ns;
        tg_dispatch_enter_flow(context);
        if (context->core == 0)
            tg_register_note_receiving_since(context->team->kept,
                                             flow == TG_SHUT ? TG_NEVER : gate->since_ns);
    }
    tg_probe_review(context, changes, status->state);
}

static void obey_orders_on(tg_link *link)
{
    TG_LIST_EACH (node, &link->held) {
        tg_held *held = TG_CONTAINER_OF(node, tg_held, link_node);
        const bool is_with_stage = held->waits & TG_FOR_STAGE && held->staged;
        if (held->state <= TG_READY && !is_with_stage &&
            held->trouble.history.kept != TG_KEPT_DEAD_LETTER_FAILED)
            (void)tg_verdict_obey_order(held);
    }
}

static void name_call(tg_held *held)
{
    tg_report_held(held);
}

/* Whether a count of the team's has risen since the last look. */
static bool has_risen(const _Atomic uint64_t *count, uint64_t *seen)
{
    const uint64_t before = *seen;
    *seen = *count;
    return *seen != before;
}

static void heed_team(tg_processor *processor)
{
    tg_context *context = &processor->context;
    tg_team *team = context->team;
    tg_seat *seat = &team->seats[context->core];
    if (has_risen(&team->all_clears, &processor->all_clears))
        tg_retries_forgive(context);
    if (has_risen(&team->comebacks, &processor->comebacks))
        tg_retries_recall_kinds(context);
    if (has_risen(&team->orders, &processor->orders))
        tg_sources_each_link(context, obey_orders_on);
    uint64_t answered = seat->inquiries_answered;
    if (has_risen(&team->inquiries, &answered)) {
        tg_tries_each_running(context, name_call);
        seat->inquiries_answered = answered;
    }
}

static void read_news(tg_processor *processor)
{
    tg_context *context = &processor->context;
    tg_gate *gate = &context->gate;
    tg_team *team = context->team;
    context->agenda.has_news = false;
    const uint64_t now_ns = context->policy_time->now_ns;
    const tg_breaker_status status = tg_breaker_inspect(team->breaker, now_ns);
    const uint64_t throttled_until_ns = team->throttled_until_ns;
    if (team->blocking)
        tg_pool_widen(team->blocking, team->concurrency);
    tg_slots_read_news(context, tg_dispatch_slots_taken(context));
    const bool was_throttled = gate->is_throttled;
    gate->is_throttled = throttled_until_ns > now_ns || team->inbox_down;
    /* All at once, a service with little room would throttle enough of them for another pause. */
    if (was_throttled && !gate->is_throttled && gate->flow == TG_FLOWING)
        tg_dispatch_enter_flow(context);

    const uint64_t break_ends_ns =
        status.state == TG_CIRCUIT_OPEN ? status.open_until_ns : TG_NEVER;
    tg_timer_at(context->policy_time, &processor->next_news.timer,
                throttled_until_ns > now_ns ? TG_MIN(break_ends_ns, throttled_until_ns)
                                            : break_ends_ns);
    if (!gate->is_stopping && team->stopping)
        begin_to_stop(processor);
    set_flow(context, &status);
    heed_team(processor);
    tg_sources_each_link(context, tg_link_touch);
    if (processor->config.reviewed)
        processor->config.reviewed(processor->config.context);
}

static void publish(tg_processor *processor)
{
    const tg_context *context = &processor->context;
    tg_stats *stats = context->stats;
    tg_counter_set(&stats->in_flight, tg_holdings_running(context));
    tg_counter_set(&stats->backing_off, tg_holdings_counts(context)[TG_OUT_OF_LINE]);
    tg_counter_set(&stats->credit, tg_credit_total(context));
    tg_counter_set(&stats->buffered_bytes,
                   tg_holdings_bytes(context) + tg_holdings_copy_bytes(context));
    if (has_risen(&stats->received, &processor->received))
        tg_counter_set(&stats->last_received_ns, context->sched->now_ns);
}

static void end_turn(tg_task *task)
{
    tg_processor *processor = TG_CONTAINER_OF(task, tg_processor, context.agenda.turn);
    tg_context *context = &processor->context;
    tg_gate *gate = &context->gate;
    if (context->agenda.has_news)
        read_news(processor);
    tg_dispatch_run(context);
    /* An inline call may have opened the circuit, and credit given now would only be drained. */
    if (TG_UNLIKELY(context->agenda.has_news)) {
        read_news(processor);
        tg_timer_after(context->sched, &processor->next_turn.timer, 0);
    }
    tg_slots_review(context, tg_dispatch_slots_taken(context), tg_dispatch_limit(context));
    if (context->policy->prefetch == TG_PREFETCH_AUTO)
        gate->prefetch = tg_pace_tune_prefetch(&context->pace, gate->slots, gate->prefetch,
                                               context->sched->now_ns);
    if (context->rate_limit)
        tg_rate_limit_review(context);
    tg_copier_relieve(context);
    tg_buffer_review(context);

    /* All that has been touched so far is reviewed now; only the reviews can call for more. */
    tg_task_cancel(task);
    tg_sources_review(context);
    publish(processor);
    if (gate->is_stopping && !processor->has_stopped && !tg_sources_have_links(context)) {
        processor->has_stopped = true;
        tg_timer_cancel(context->sched, &processor->stop_timer);
        processor->config.stopped(processor->config.context);
    }
}

static void news_has_come(tg_mail *mail)
{
    const tg_seat *seat = TG_CONTAINER_OF(mail, tg_seat, news);
    if (seat->processor)
        tg_note_news(&seat->processor->context);
}

bool tg_processor_is_receiving(const tg_processor *processor)
{
    return processor->context.gate.flow != TG_SHUT;
}

void tg_processor_pulse(tg_processor *processor)
{
    const tg_context *context = &processor->context;
    tg_sources_measure(context);
    if (context->core == 0)
        tg_register_report(context->team->kept, context->log, context->policy_time->now_ns);
}

static void start_stage(tg_context *context, const tg_handler *fallback)
{
    tg_stage *stage = context->stage;
    stage->host = (struct tg_stage_host){
        context,        context->sched,    context->policy_time,        context->log,
        context->stats, context->pipeline, tg_handler_is_set(fallback), context->core};
    if (stage->start)
        stage->start(stage);
}

tg_processor *tg_processor_new(const tg_processor_config *config)
{
    tg_team *team = config->team;
    const tg_policy *policy = team->policy;
    const tg_amqp_client_config *client = tg_amqp_client_settings(config->client);
    tg_seat *seat = &team->seats[config->core];
    tg_processor *processor = tg_calloc_aligned(1, sizeof *processor);
    *processor = (tg_processor){
        .context = {.team = team,
                    .core = config->core,
                    .policy = policy,
                    .pipeline = team->pipeline,
                    .broker = tg_broker_for(policy),
                    .client = config->client,
                    .sched = client->sched,
                    .policy_time = config->policy_time,
                    .log = config->log,
                    .stats = &seat->stats,
                    .stage = config->stage,
                    .gate.batch = config->fallback.takes_batches ? policy->batch : 1,
                    .gate.since_ns = config->policy_time->now_ns,
                    .agenda.turn.run = end_turn,
                    .pace.since_ns = client->sched->now_ns},
        .config = *config,
        .next_turn = tg_alarm_for(&processor->context, tg_wake),
        .next_news = tg_alarm_for(&processor->context, tg_note_news),
        .stop_timer.fire = stop_waiting,
    };
    tg_context *context = &processor->context;
    if (policy->prefetch != TG_PREFETCH_AUTO)
        context->gate.prefetch = (uint32_t)tg_team_share(team, config->core, policy->prefetch);
    tg_list_init(&context->agenda.links);
    tg_list_init(&context->agenda.sources);
    tg_holdings_init(context);
    tg_queue_init(context);
    tg_buffer_init(context);
    tg_copier_init(context);
    tg_replier_init(context, tg_verdict_conclude);
    tg_retries_init(context);
    tg_probe_init(context);
    tg_slots_init(context);
    tg_tries_init(context, config->fallback, config->mailbox);
    tg_batches_init(context);
    tg_dispatch_init(context);
    tg_rate_limit_init(context);
    tg_credit_init(context);
    tg_sources_init(context, config->refused, config->context);
    if (context->stage)
        start_stage(context, &config->fallback);

    seat->processor = processor;
    seat->news.open = news_has_come;
    atomic_store(&seat->mailbox, config->mailbox);
    tg_note_news(context);
    return processor;
}

void tg_processor_free(tg_processor *processor)
{
    tg_context *context = &processor->context;
    context->team->seats[context->core].processor = NULL;
    tg_sources_fini(context);
    tg_credit_fini(context);
    tg_rate_limit_fini(context);
    tg_dispatch_fini(context);
    tg_batches_fini(context);
    tg_tries_fini(context);
    tg_slots_fini(context);
    tg_probe_fini(context);
    tg_retries_fini(context);
    tg_replier_fini(context);
    tg_copier_fini(context);
    tg_buffer_fini(context);
    tg_queue_fini(context);
    tg_holdings_fini(context);
    tg_task_cancel(&context->agenda.turn);
    tg_timer_cancel(context->sched, &processor->next_turn.timer);
    tg_timer_cancel(context->sched, &processor->stop_timer);
    tg_timer_cancel(context->policy_time, &processor->next_news.timer);
    free(processor);
}
