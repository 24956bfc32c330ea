#include "delivery/copier.h"

#include "brokers/address.h"
#include "delivery/buffer.h"
#include "delivery/queue.h"
#include "delivery/report.h"
#include "delivery/source.h"

#include <math.h>
#include <stdlib.h>

/* How long messages wait in place after the broker has refused us the right to send. */
#define NO_RIGHT_NS (10 * TG_MINUTE)
#define COPY_MEMORY_WAIT_NS (20 * TG_MILLISECOND)
enum {
    ROOM_BATCH = 64,
    ROUNDS_PER_SUCCESS = 100,
    ROUND_BYTES = 64 * 1024, /* a larger message counts as several */
};

struct tg_copier {
    tg_amqp_sender *dead_letters; /* or NULL */
    /* Where a copy cannot be delayed, failures that outnumber the buffer go round the queue. This
     * many may go round once more. */
    double rounds;
    uint64_t earned_ns, successes;
    tg_alarm alarm; /* for relief that has to wait */
};

void tg_copier_init(tg_context *context)
{
    const char *address = context->policy->dead_letter_address;
    context->copier = TG_NEW(struct tg_copier);
    *context->copier =
        (struct tg_copier){address ? tg_address_sender_new(context->client, address) : NULL,
                           .alarm = tg_alarm_for(context, tg_wake)};
}

void tg_copier_fini(tg_context *context)
{
    tg_timer_cancel(context->sched, &context->copier->alarm.timer);
    tg_amqp_sender_free(context->copier->dead_letters);
    free(context->copier);
}

static void retry_copy_sent(void *context, const tg_error *error)
{
    tg_held *held = tg_held_sent(context);
    tg_source *source = held->link->source;
    tg_sched *sched = held->context->sched;
    if (!error) {
        source->copy_failures = 0;
        tg_held_settle(held, TG_FATE_RESCHEDULED);
        return;
    }
    const bool lacks_right = error->code == TG_ERROR_RIGHTS || error->code == TG_ERROR_CREDENTIALS;
    if (error->code == TG_ERROR_NOT_ALLOWED)
        held->trouble.is_uncopyable = true;
    else if (source->no_copies_until_ns <= sched->now_ns) /* sends that fail together count once */
        source->no_copies_until_ns =
            sched->now_ns +
            (lacks_right ? NO_RIGHT_NS
                         : tg_amqp_backoff_ns(tg_amqp_client_settings(held->context->client),
                                              ++source->copy_failures));
    tg_delivery_log(&held->delivery, held->context->log, TG_LOG_WARNING, "retry_copy_refused",
                    "waits in memory, as %s did not take its copy%s: %s",
                    source->entity.copy_address, lacks_right ? " (that needs the Send right)" : "",
                    error->text);
    /* If the copy has arrived, that is one duplicate. A call that cannot be settled would be a
     * second, so the original runs again only once a renewal has shown that its link works. */
    if (error->code == TG_ERROR_TIMEOUT || error->code == TG_ERROR_NETWORK) {
        held->trouble.may_have_copy = true;
        tg_lock_doubt(&held->receipt.lock);
    }
    if (held->trouble.write_failures > 0) /* it needs no call, only its reply or its dead letter */
        held->timer.fire(&held->timer);
    else
        tg_queue_enter(held);
}

tg_copy_timing tg_copier_prepare(tg_held *held, tg_history *history)
{
    const tg_context *context = held->context;
    const uint64_t now_ns = context->policy_time->now_ns;
    const uint64_t due_ns =
        context->broker->schedules ? TG_MAX(held->trouble.due_ns, now_ns) : now_ns;
    *history = *tg_held_history(held);
    history->waited_ns = history->failed_ns ? due_ns - TG_MIN(history->failed_ns, due_ns) : 0;
    tg_held_store(held);
    return (tg_copy_timing){
        .now_ms = tg_link_broker_time_ms(held->link),
        .delay_ns = due_ns - now_ns,
        .held_ns = context->sched->now_ns - held->since_ns,
    };
}

static bool may_copy(const tg_held *held)
{
    const tg_source *source = held->link->source;
    return source->entity.copy_address && !held->trouble.is_uncopyable &&
           held->context->sched->now_ns >= source->no_copies_until_ns && tg_buffer_fits_copy(held);
}

static void copy_to_queue(tg_held *held)
{
    tg_source *source = held->link->source;
    if (!source->copy_sender)
        source->copy_sender =
            tg_address_sender_new(held->context->client, source->entity.copy_address);
    tg_held_leave_stage(held, TG_FATE_RESCHEDULED);
    tg_history history;
    const tg_copy_timing timing = tg_copier_prepare(held, &history);
    tg_buf copy = {0};
    tg_copy_for_retry(source->entity.broker, &held->delivery.message, source->entity.address,
                      &history, timing, &copy);
    tg_held_send(held, source->copy_sender, &copy, held->delivery.message.encoded.len,
                 retry_copy_sent);
}

bool tg_copier_schedule(tg_held *held)
{
    tg_held_store(held);
    if (!held->context->broker->schedules || !may_copy(held))
        return false;
    copy_to_queue(held);
    return true;
}

bool tg_copier_defer(tg_held *held)
{
    const tg_context *context = held->context;
    if (!context->broker->schedules || !may_copy(held))
        return false;
    const uint64_t delay_ns =
        tg_deferral_ns(context->policy, &held->trouble.history,
                       tg_sched_unix_ms(context->policy_time), &context->sched->random);
    held->trouble.due_ns = TG_MAX(held->trouble.due_ns, context->policy_time->now_ns + delay_ns);
    held->trouble.is_out_of_line = true;
    copy_to_queue(held);
    return true;
}

static void wake_at(struct tg_copier *copier, uint64_t due_ns)
{
    if (!tg_timer_is_set(&copier->alarm.timer) || due_ns < copier->alarm.timer.due_ns)
        tg_timer_at(copier->alarm.context->sched, &copier->alarm.timer, due_ns);
}

/* Whether a worn message may be charged again before it is handled. While the circuit is closed,
 * one that is next in line is not copied, so a message that crashes the process still reaches the
 * broker's limit. */
static bool is_at_risk(const tg_held *held)
{
    const tg_context *context = held->context;
    const tg_broker_link *link = &held->link->broker;
    if (context->gate.is_stopping)
        return !link->is_open || !context->broker->hands_back_free(link->entity);
    /* A doubt ends within a retry delay, but a reply or a dead letter may be refused for hours. */
    const bool is_in_doubt = held->waits & TG_FOR_VERDICT && held->trouble.write_failures == 0;
    return !is_in_doubt && (held->trouble.is_out_of_line || context->gate.flow != TG_FLOWING);
}

static void relieve_worn(tg_context *context)
{
    TG_LIST_EACH (node, tg_queue_line(context, TG_LINE_WORN)) {
        tg_held *held = TG_CONTAINER_OF(node, tg_held, relief_node);
        const uint64_t paused_until_ns = held->link->source->no_copies_until_ns;
        const bool is_wanted = is_at_risk(held);
        if (is_wanted && may_copy(held))
            copy_to_queue(held);
        else if (is_wanted && tg_holdings_copy_bytes(context) > 0)
            return; /* until those copies have left the buffer */
        else if (context->gate.is_stopping)
            tg_list_remove(node);
        else if (is_wanted && paused_until_ns > context->sched->now_ns)
            wake_at(context->copier, paused_until_ns);
    }
}

/* Paces copies that the broker cannot delay: as fast as a search passes over messages, and faster
 * while calls succeed. Each first waits one retry delay here, since a short queue would bring it
 * straight back. */
static bool may_go_round_again(const tg_held *held)
{
    const tg_context *context = held->context;
    struct tg_copier *copier = context->copier;
    const uint64_t now_ns = context->sched->now_ns;
    const uint64_t round_ns = context->team->breaker_config->break_ns / TG_SEARCH_PER_BREAK + 1;
    const uint64_t successes = tg_counter_read(&context->stats->verdicts[TG_COMPLETE]);
    const double earned = (double)(now_ns - copier->earned_ns) / (double)round_ns +
                          (double)(successes - copier->successes) * ROUNDS_PER_SUCCESS;
    copier->rounds = fmin(copier->rounds + earned, TG_SEARCH_PER_BREAK);
    copier->earned_ns = now_ns;
    copier->successes = successes;
    const uint64_t rested_ns = held->since_ns + context->policy->retry_delay_ns;
    if (copier->rounds < 1 || now_ns < rested_ns) {
        wake_at(copier, TG_MAX(now_ns + ROOM_BATCH * round_ns, rested_ns));
        return false;
    }
    copier->rounds -= fmax(1, (double)held->delivery.message.encoded.len / ROUND_BYTES);
    return true;
}

static void make_room(tg_context *context)
{
    const tg_list *line = tg_queue_line(context, TG_LINE_MOVABLE);
    const uint32_t movable = tg_holdings_counts(context)[TG_OUT_OF_LINE];
    for (uint32_t left = TG_MIN(movable / 8 + 1, ROOM_BATCH); left > 0 && !tg_list_empty(line);
         left--) {
        tg_held *held = TG_CONTAINER_OF(line->next, tg_held, relief_node);
        tg_trouble *trouble = &held->trouble;
        if (held->link->source->no_copies_until_ns > context->sched->now_ns)
            wake_at(context->copier, held->link->source->no_copies_until_ns);
        if (!may_copy(held) || (trouble->was_undelayed && !may_go_round_again(held)))
            return;
        if (trouble->was_undelayed || !tg_copier_defer(held))
            copy_to_queue(held);
    }
}

void tg_copier_relieve(tg_context *context)
{
    relieve_worn(context);
    const bool needs_messages =
        context->gate.flow == TG_PROBING ||
        (context->gate.flow == TG_FLOWING && tg_holdings_counts(context)[TG_QUEUED] == 0);
    if (TG_UNLIKELY(tg_buffer_room(context) == 0) && needs_messages &&
        tg_holdings_copy_bytes(context) == 0)
        make_room(context);
}

static void dead_letter_again(tg_timer *timer)
{
    tg_copier_dead_letter(TG_CONTAINER_OF(timer, tg_held, timer));
}

static void keep(tg_held *held, const char *why)
{
    tg_delivery_log(&held->delivery, held->context->log, TG_LOG_ERROR, "dead_letter_failed",
                    "cannot be dead-lettered and is kept: %s", why);
    tg_queue_await_broker(held, TG_KEPT_DEAD_LETTER_FAILED, dead_letter_again);
}

static void settle_dead_letter(tg_held *held)
{
    tg_delivery_log(&held->delivery, held->context->log, TG_LOG_ERROR, "dead_lettered",
                    "is dead-lettered");
    tg_link *link = held->link;
    tg_session_runs *runs = held->context->team->runs;
    link->is_in_run = link->broker.is_session && held->trouble.ruling >= TG_RULING_EXHAUSTED;
    if (link->is_in_run)
        tg_session_run_extend(runs, tg_link_session_hash(link), held->context->policy_time->now_ns);
    else if (link->broker.is_session)
        tg_session_run_end(runs, tg_link_session_hash(link));
    tg_held_settle(held, TG_FATE_DEAD_LETTERED);
}

static void dead_letter_sent(void *context, const tg_error *error)
{
    tg_held *held = tg_held_sent(context);
    held->trouble.is_forwarded = !error;
    if (error)
        keep(held, error->text);
    else
        settle_dead_letter(held);
}

/* A dead letter must leave even if its copy does not fit the buffer, so it then waits until no
 * other copy is under way. */
static void forward_dead_letter(tg_held *held)
{
    const tg_context *context = held->context;
    const tg_delivery *delivery = &held->delivery;
    if (!tg_buffer_fits_copy(held) && tg_holdings_copy_bytes(context) > 0) {
        tg_held_store(held);
        tg_held_move(held, TG_STORING);
        held->timer.fire = dead_letter_again;
        tg_timer_after(context->policy_time, &held->timer, COPY_MEMORY_WAIT_NS);
        return;
    }
    tg_buf description = {0}, copy = {0};
    tg_delivery_describe_dead_letter(delivery, &description);
    tg_copy_for_dead_letter(context->broker, &delivery->message, delivery->source,
                            tg_delivery_reason(delivery), tg_buf_bytes(&description), &copy);
    tg_buf_fini(&description);
    tg_held_send(held, context->copier->dead_letters, &copy, delivery->message.encoded.len,
                 dead_letter_sent);
}

void tg_copier_dead_letter(tg_held *held)
{
    const bool is_oversized = held->delivery.defect == TG_DEFECT_OVERSIZED;
    if (held->context->copier->dead_letters && !is_oversized) {
        forward_dead_letter(held);
    } else if (held->link->broker.entity->keeps_rejected) {
        settle_dead_letter(held);
    } else if (is_oversized) {
        /* Left attached, as each detach would cost the message one of its deliveries. */
        static const tg_error cause = {TG_ERROR_NOT_ALLOWED,
                                       "a message is over --max-message-size, and the broker "
                                       "might drop it if it were rejected: raise the limit"};
        (void)tg_source_halt(held->link->source, &cause);
        keep(held, "its source takes no more messages until --max-message-size is raised");
    } else {
        keep(held, "there is nowhere to put it; set --dead-letter-address");
    }
}
