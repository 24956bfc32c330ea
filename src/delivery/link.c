#include "delivery/link.h"

#include "base/units.h"
#include "brokers/address.h"
#include "call/call.h"
#include "delivery/buffer.h"
#include "delivery/credit.h"
#include "delivery/dispatch.h"
#include "delivery/queue.h"
#include "delivery/sessions.h"
#include "delivery/source.h"

#include <stdlib.h>

#define STRAGGLER_WAIT_NS (100 * TG_MILLISECOND)
/* Some brokers grant an attach first and refuse it just afterwards. */
#define PROOF_NS TG_SECOND
/* The broker's own wait for a free session ends before ours. */
#define ACCEPT_GRACE_NS (5 * TG_SECOND)
#define SETTLEMENT_SAMPLE_NS TG_MILLISECOND
enum {
    REPLACED_MAX = 64 /* silent links of one source that still hold messages */
};

static uint64_t broker_timeout_ns(const tg_link *link)
{
    return tg_amqp_client_settings(link->context->client)->timeout_ns;
}

static void each_message(tg_link *link, void (*visit)(tg_held *held))
{
    TG_LIST_EACH (node, &link->settling)
        visit(TG_CONTAINER_OF(node, tg_held, link_node));
    TG_LIST_EACH (node, &link->held)
        visit(TG_CONTAINER_OF(node, tg_held, link_node));
}

static void salvage(tg_held *held)
{
    held->context->broker->salvage(&held->receipt);
}

/* From here on the link brings nothing and takes no settlement. */
static void lose_link(tg_link *link, tg_link_state state)
{
    const tg_broker *broker = link->context->broker;
    link->state = state;
    link->broker.is_open = false;
    tg_amqp_waiter_cancel(&link->waiter);
    tg_credit_recount(link);
    broker->link_lost(&link->broker);
    each_message(link, broker->has_locks && !link->broker.is_session ? salvage : tg_held_lose);
    tg_link_touch(link);
}

static void on_closed(void *context, const tg_error *error)
{
    tg_link *link = context;
    const uint64_t waited_ns = link->context->sched->now_ns - link->opened_ns;
    const bool no_session_was_free = error && error->code == TG_ERROR_TIMEOUT &&
                                     link->source->takes_any_session &&
                                     link->state == TG_LINK_ATTACHING &&
                                     waited_ns >= TG_MIN(broker_timeout_ns(link) / 2, TG_SECOND);
    if (no_session_was_free)
        tg_source_works(link->source);
    else if (error && link->state != TG_LINK_DETACHING)
        tg_source_failed(link->source, (tg_error[]){tg_address_refusal(error)});
    link->broker.amqp = NULL;
    lose_link(link, TG_LINK_GONE);
}

void tg_link_drop(tg_link *link, const tg_error *error)
{
    if (link->state == TG_LINK_GONE)
        return;
    if (link->broker.amqp)
        tg_amqp_link_abandon(link->broker.amqp, NULL);
    on_closed(link, error);
}

void tg_link_abandon(tg_link *link)
{
    tg_link_drop(link, NULL);
    each_message(link, tg_held_lose);
}

static void on_attached(void *context, const tg_amqp_attach *reply)
{
    tg_link *link = context;
    const tg_source *source = link->source;
    const uint64_t now_ns = link->context->sched->now_ns;
    tg_error error;
    if (!link->context->broker->link_granted(&link->broker, reply, &error)) {
        tg_link_drop(link, &error);
        return;
    }
    if (!source->takes_any_session) {
        tg_pace_note_round_trip(&link->context->pace, now_ns - link->opened_ns);
        tg_log_write(link->context->log, source->side ? TG_LOG_DEBUG : TG_LOG_INFO, "attached",
                     "Receiving from %s", source->entity.address);
    }
    link->is_in_run = link->broker.is_session &&
                      tg_session_is_in_run(link->context->team->runs, tg_link_session_hash(link),
                                           link->context->policy_time->now_ns);
    link->state = TG_LINK_OPEN;
    link->broker.is_open = true;
    link->opened_ns = link->heard_ns = now_ns;
    tg_link_touch(link);
}

static bool admits(void *context, size_t size, size_t others)
{
    return tg_buffer_admits(context, size, others);
}

static void turn_away(tg_link *link, const tg_amqp_transfer *transfer)
{
    static const tg_amqp_outcome released = {.state = TG_AMQP_RELEASED};
    tg_buffer_note_overflow(link, transfer->payload.len + transfer->unadmitted_size);
    if (link->context->broker->needs_drain) /* an ordinary drain would fetch it again */
        tg_credit_revoke(link);
    if (link->broker.is_session) /* a session goes back whole, or later messages would overtake */
        tg_link_retire(link);
    else
        tg_amqp_link_settle(link->broker.amqp, transfer->id, &released);
}

static void on_message(void *context, const tg_amqp_transfer *transfer)
{
    tg_link *link = context;
    const tg_broker *broker = link->context->broker;
    link->received++;
    if (TG_UNLIKELY(transfer->settled) && link->received == 1)
        tg_log_write(link->context->log, TG_LOG_ERROR, "presettled",
                     "The broker forgets the messages of %s as it sends them, though it was asked "
                     "not to. Those that tripgate holds when it stops are lost",
                     link->broker.entity->address);
    link->source->largest_lately = TG_MAX(link->source->largest_lately, transfer->payload.len + 1);
    tg_link_touch(link);
    if (TG_UNLIKELY(transfer->unadmitted_size > 0 || !admits(link, transfer->payload.len, 0))) {
        turn_away(link, transfer);
        return;
    }
    tg_held *held = tg_held_new(link, transfer);
    if (broker->arrived)
        broker->arrived(&held->receipt, &held->delivery.message, transfer->tag);
    tg_pipeline_notify(link->context->pipeline, TG_EVENT_RECEIVED, &held->delivery);
    tg_dispatch_offer(held);
    tg_holdings_end_transfer(link->context);
}

static void on_flow(void *context)
{
    tg_link_touch(context);
}

static void on_outcome(void *context, void *token, uint32_t id, const tg_amqp_outcome *outcome,
                       bool settled)
{
    tg_link *link = context;
    if (TG_UNLIKELY(!settled))
        tg_amqp_link_settle(link->broker.amqp, id, outcome);
    if (TG_UNLIKELY(outcome->state == TG_AMQP_REJECTED))
        tg_link_touch(link);
    link->context->broker->answered(token, outcome);
}

static void on_recalled(void *context, uint32_t first, uint32_t span)
{
    tg_link *link = context;
    const tg_broker *broker = link->context->broker;
    TG_LIST_EACH (node, &link->held) {
        tg_held *held = TG_CONTAINER_OF(node, tg_held, link_node);
        if (!broker->recalled || held->receipt.id - first > span || held->is_lost)
            continue;
        tg_delivery_log(&held->delivery, link->context->log, TG_LOG_WARNING, "recalled",
                        "was held past the broker's consumer timeout, and will be delivered again");
        broker->recalled(&held->receipt);
        tg_held_lose(held);
    }
}

static tg_link *link_of(tg_broker_link *link)
{
    return TG_CONTAINER_OF(link, tg_link, broker);
}

static tg_held *locked_message(tg_broker_link *link, tg_receipt *receipt)
{
    return receipt ? TG_CONTAINER_OF(receipt, tg_held, receipt) : tg_link_head(link_of(link));
}

/* A handler that hangs must not keep its message from everybody else. */
static bool wants_lock(tg_broker_link *link, tg_receipt *receipt)
{
    const tg_held *held = locked_message(link, receipt);
    const tg_context *context = link_of(link)->context;
    return !held || held->state != TG_RUNNING ||
           context->policy_time->now_ns - held->delivery.started_ns <
               context->policy->lock_renewal_max_ns;
}

static void on_usable(tg_broker_link *link, tg_receipt *receipt)
{
    tg_held *held = locked_message(link, receipt);
    if (held && held->waits & TG_FOR_LOCK)
        tg_queue_enter(held);
}

static void on_link_failed(tg_broker_link *link, const tg_error *error)
{
    tg_link_drop(link_of(link), error);
}

static void lose_message(tg_held *held, const tg_error *error)
{
    tg_link *link = held->link;
    const bool lock_lost = error->code == TG_ERROR_LOCK_LOST;
    tg_counter_add(&link->context->stats->locks_lost, lock_lost);
    /* A message that is being settled has been freed, so only its number is left to name it. */
    tg_delivery_log(&held->delivery, link->context->log, TG_LOG_WARNING,
                    lock_lost ? "lock_lost" : "settlement_failed",
                    "(sequence number %lld) %s, and may be delivered again: %s",
                    (long long)held->receipt.sequence_number,
                    lock_lost ? "lost its lock" : "could not be settled", error->text);
    tg_held_lose(held);
    if (link->broker.is_session && link->state == TG_LINK_OPEN)
        tg_link_drop(link, NULL);
}

static void on_settled(tg_receipt *receipt, const tg_error *error)
{
    tg_held *held = TG_CONTAINER_OF(receipt, tg_held, receipt);
    tg_context *context = held->context;
    if (TG_UNLIKELY(error)) {
        lose_message(held, error);
        return;
    }
    const uint64_t now_ns = context->sched->now_ns;
    tg_source *source = held->link->source;
    tg_pace_note_round_trip(&context->pace, now_ns - held->since_ns);
    if (TG_UNLIKELY(now_ns >= source->next_sample_ns)) {
        source->next_sample_ns = now_ns + SETTLEMENT_SAMPLE_NS;
        tg_histogram_add(&context->stats->settle_time, now_ns - held->since_ns, 1);
    }
    tg_held_end(held, held->fate);
}

const tg_entity_events tg_link_entity_events = {wants_lock, on_usable, on_link_failed, on_settled};

static void attach(tg_amqp_waiter *waiter, tg_amqp_conn *conn, const tg_error *error)
{
    static const tg_amqp_link_events events = {on_attached, on_message, on_flow,    on_outcome,
                                               on_closed,   admits,     on_recalled};
    tg_link *link = TG_CONTAINER_OF(waiter, tg_link, waiter);
    const tg_source *source = link->source;
    link->opened_ns = link->context->sched->now_ns;
    if (!conn) {
        on_closed(link, error);
        return;
    }
    const tg_amqp_link_config config = {
        .events = &events,
        .context = link,
        .timeout_ns = broker_timeout_ns(link) + (source->takes_any_session ? ACCEPT_GRACE_NS : 0),
        .joining_size = &link->context->joining_size,
        .keep_limit = (size_t)link->context->policy->max_message_size,
    };
    tg_amqp_attach request = {0};
    tg_buf scratch = {0};
    link->context->broker->describe_link(&link->broker, source->session_id, &request, &scratch);
    link->broker.amqp = tg_amqp_link_open(conn, &request, &config);
    tg_buf_fini(&scratch);
}

static void review_is_due(tg_timer *timer)
{
    tg_link_touch(TG_CONTAINER_OF(timer, tg_link, timer));
}

void tg_link_open(tg_source *source)
{
    const tg_stage *stage = source->context->stage;
    tg_link *link = TG_NEW(tg_link);
    link->context = source->context;
    link->source = source;
    link->broker.entity = &source->entity;
    link->broker.is_session = source->takes_any_session || source->session_id;
    link->broker.state.is_reserved = stage && stage->owns_session_state;
    link->session_state = link->broker.is_session ? &link->broker.state : NULL;
    link->timer.fire = review_is_due;
    link->waiter = (tg_amqp_waiter){.address = source->entity.address, .ready = attach};
    tg_list_init(&link->held);
    tg_list_init(&link->settling);
    tg_list_append(&source->links, &link->source_node);
    tg_source_set_role(link, TG_ROLE_PENDING);
    tg_amqp_client_await(link->context->client, &link->waiter);
}

void tg_link_free(tg_link *link)
{
    tg_link_abandon(link);
    TG_ASSERT(tg_link_is_empty(link));
    tg_timer_cancel(link->context->sched, &link->timer);
    link->source->role_counts[link->role]--;
    tg_source_touch(link->source);
    tg_list_remove(&link->source_node);
    tg_list_remove(&link->role_node);
    tg_list_remove(&link->agenda_node);
    tg_list_remove(&link->memory_node);
    tg_buf_fini(&link->broker.session_id);
    tg_buf_fini(&link->broker.state.bytes);
    free(link);
}

void tg_link_retire(tg_link *link)
{
    if (link->is_retiring)
        return;
    link->is_retiring = true;
    tg_source_set_role(link, TG_ROLE_LEAVING);
    tg_link_touch(link);
}

/* Releasing with credit outstanding would only fetch the same messages again. And a release that a
 * busy broker refuses costs a delivery, so only a link that has to go takes that risk. */
static bool may_release(tg_link *link)
{
    if (link->broker.is_session)
        return link->is_retiring;
    return link->credit == 0 &&
           (link->is_retiring || (!link->drain_was_ignored &&
                                  tg_link_is_past(link, tg_credit_busy_until_ns(link->context))));
}

/* Messages sent against credit that we have since taken back may still be on their way. A session's
 * go back with it, but any other would stay locked, and lose a delivery. */
static bool expects_no_more(tg_link *link)
{
    const tg_context *context = link->context;
    return link->broker.is_session || link->withdrawn_ns == 0 || !context->broker->has_locks ||
           tg_link_is_past(link, link->withdrawn_ns + 2 * context->pace.round_trip_ns +
                                     STRAGGLER_WAIT_NS);
}

/* Hands back the messages that are in line, and those out of line too if the link is retiring. At a
 * stop, a worn message stays, as a copy is about to replace it. */
static void hand_back(tg_link *link)
{
    TG_LIST_EACH (node, &link->held) {
        tg_held *held = TG_CONTAINER_OF(node, tg_held, link_node);
        if (link->counts[TG_QUEUED] + (link->is_retiring ? link->counts[TG_OUT_OF_LINE] : 0) == 0)
            break;
        const bool is_worn = tg_list_linked(&held->relief_node) && held->is_worn;
        if ((held->counted_as == TG_QUEUED ||
             (held->counted_as == TG_OUT_OF_LINE && link->is_retiring)) &&
            !(is_worn && link->context->gate.is_stopping))
            tg_held_settle(held, TG_FATE_HANDED_BACK);
    }
}

static void watch_settlements(tg_link *link)
{
    const tg_held *oldest = TG_CONTAINER_OF(link->settling.next, tg_held, link_node);
    if (oldest->receipt.request ||
        !tg_link_is_past(link, oldest->since_ns + broker_timeout_ns(link)))
        return;
    tg_error error;
    (void)tg_fail(&error, TG_ERROR_TIMEOUT, "the broker confirmed no settlement within %s",
                  tg_duration_text(broker_timeout_ns(link)).text);
    tg_link_drop(link, &error);
}

/* Links have been seen to die without a detach, and an idle link looks no different, so a silent
 * link is replaced. If it holds messages it stays beside its replacement, since only it can hand
 * them back for free. */
static void watch_silence(tg_link *link)
{
    const uint64_t limit_ns = link->context->policy->link_silence_ns;
    const bool can_go =
        tg_list_empty(&link->held) ||
        (!link->broker.is_session && link->source->role_counts[TG_ROLE_LEAVING] < REPLACED_MAX);
    if (!link->context->broker->has_locks || limit_ns == 0 || !link->was_asked || !can_go ||
        link->broker.may_be_dead || link->is_retiring ||
        !tg_link_is_past(link, link->heard_ns + limit_ns))
        return;
    if (link->broker.is_session) {
        tg_link_retire(link);
        return;
    }
    link->broker.may_be_dead = true;
    tg_source_set_role(link, TG_ROLE_LEAVING);
    tg_link_touch(link);
}

/* Without credit a link has no reason to speak. But while poison keeps the circuit open it has
 * credit only for moments, so the breaks between those count as silence too. */
static void note_hearing(tg_link *link)
{
    const uint64_t arrivals = link->received - link->received_at_review;
    const bool awaits_answer =
        link->was_asked && !link->broker.is_session && link->context->gate.flow != TG_FLOWING;
    if (arrivals > 0)
        tg_credit_coalesce(link, arrivals);
    else if (link->credit > 0 || awaits_answer)
        return;
    link->heard_ns = link->context->sched->now_ns;
    link->received_at_review = link->received;
    link->was_asked = false;
}

static void review_open(tg_link *link)
{
    const tg_context *context = link->context;
    const bool is_session = link->broker.is_session;
    if (TG_UNLIKELY(link->broker.must_stop) && !link->source->is_halted)
        tg_source_give_up(link->source, link->broker.must_stop);
    note_hearing(link);
    if (!link->is_proven &&
        (link->received > 0 || tg_link_is_past(link, link->opened_ns + PROOF_NS))) {
        link->is_proven = true;
        tg_source_works(link->source);
    }

    const bool is_free = context->broker->hands_back_free(link->broker.entity);
    const bool yields = context->gate.flow == TG_SHUT && is_free;
    const tg_held *head = tg_link_head(link);
    /* A session goes back whole or not at all, or later messages would overtake. */
    if (yields && is_session && (!head || head->counted_as == TG_QUEUED))
        tg_link_retire(link);
    if (!link->is_retiring && !link->broker.may_be_dead)
        tg_source_set_role(link, is_session ? tg_session_role(link) : TG_ROLE_BUSY);
    if (link->role == TG_ROLE_SPARE && !head) /* it may now give way */
        tg_source_touch(link->source);
    if (link->role == TG_ROLE_LEAVING && is_session)
        tg_link_retire(link);

    if (link->broker.entity->locks.lock_ns != 0)
        link->context->pace.lock_ns = link->broker.entity->locks.lock_ns;
    tg_credit_review(link);
    link->was_asked |= link->credit > 0;
    /* Not before its credit is gone: it may be alive, and what it brings would be handed back. */
    if (link->broker.may_be_dead && !head && link->credit == 0)
        tg_link_retire(link);
    const bool releases = (link->is_retiring || yields) && may_release(link);
    if (releases)
        hand_back(link);

    if (link->is_retiring && releases && tg_link_is_empty(link) && expects_no_more(link)) {
        tg_amqp_link_close(link->broker.amqp, NULL);
        lose_link(link, TG_LINK_DETACHING);
    } else if (!tg_list_empty(&link->settling)) {
        watch_settlements(link);
    } else {
        watch_silence(link);
    }
}

void tg_link_review(tg_link *link)
{
    if (link->source->side)
        tg_source_touch(link->source);
    if (link->state == TG_LINK_OPEN) {
        review_open(link);
    } else if (link->state == TG_LINK_ATTACHING) {
        if (link->is_retiring)
            tg_link_drop(link, NULL);
    } else {
        tg_source_set_role(link, TG_ROLE_LEAVING);
        if (link->is_retiring)
            hand_back(link);
        if (link->state == TG_LINK_GONE && tg_link_is_empty(link))
            tg_link_free(link);
    }
}
