/* Service Bus: peek-lock, settlements that the broker confirms, and scheduled retry copies. */
#include "delivery/core.h"
#include "servicebus/wire.h"

/* How long retries wait in place after the broker has refused us the right to send. */
#define NO_COPIES_NS (10 * TG_MINUTE)

/* A copy would reach a topic's other subscribers, lose its place in a session, or be refused by a
 * dead-letter queue. */
static const char *retry_address(const tg_source *source)
{
    const tg_policy *policy = source->processor->policy;
    if (policy->sessions || policy->retry_hold)
        return NULL;
    if (policy->retry_queue)
        return policy->retry_queue;
    const bool is_queue =
        !tg_sb_is_subscription(source->address) && !tg_sb_is_dead_letter_queue(source->address);
    return is_queue ? source->address : NULL;
}

static void source_init(tg_source *source)
{
    tg_amqp_client *client = source->processor->config.client;
    source->address_hash = tg_bytes_hash(tg_bytes_of(source->address), 0);
    source->management =
        source->side ? source->side->management : tg_sb_management_new(client, source->address);
    if (retry_address(source))
        source->retry_sender = tg_amqp_sender_new(client, retry_address(source));
    tg_locks_init(source);
}

static void source_fini(tg_source *source)
{
    tg_locks_fini(source);
    tg_amqp_sender_free(source->retry_sender);
    if (!source->side)
        tg_sb_management_free(source->management);
}

static void describe_link(const tg_lane *lane, tg_amqp_attach *attach, tg_buf *scratch)
{
    tg_sb_receiver_attach(attach, scratch, lane->source->address, lane->ordered,
                          tg_bytes_of(lane->source->session_id),
                          tg_amqp_client_settings(lane->processor->config.client)->timeout_ns);
}

/* A lock can end without a word. Requests name only the session, so a lane that went on as before
 * would renew the new lock, and overwrite the state that is kept under it. */
static void become_holder(tg_lane *lane, tg_bytes session_id)
{
    tg_source *source = lane->source;
    tg_buf_append(&lane->session_id, session_id);
    const tg_bytes key = tg_buf_bytes(&lane->session_id);
    tg_lane *former = NULL;
    HASH_FIND(by_session, source->sessions, key.data, (unsigned)key.len, former);
    if (former)
        tg_lane_drop(former, &(tg_error){TG_ERROR_LOCK_LOST, "the broker has granted it anew"});
    HASH_ADD_KEYPTR(by_session, source->sessions, key.data, (unsigned)key.len, lane);
}

static bool link_granted(tg_lane *lane, const tg_amqp_attach *reply, tg_error *error)
{
    if (!lane->ordered)
        return true;
    tg_bytes session_id;
    int64_t locked_until_ms = 0;
    if (!tg_sb_granted_session(reply, &session_id, &locked_until_ms))
        return tg_fail(error, TG_ERROR_BROKER, "the broker attached without granting a session");
    become_holder(lane, session_id);
    tg_locks_track(lane->source, &lane->lock, locked_until_ms, 0);
    const tg_stage *stage = lane->processor->config.stage;
    if (!lane->source->side &&
        (lane->processor->pipeline->uses_session_state || (stage && stage->owns_session_state)))
        tg_session_state_read(lane);
    return true;
}

static void recall_history(tg_delivery *delivery)
{
    const tg_processor *processor = delivery->processor;
    tg_shed_histories *shed = &processor->config.team->shed;
    tg_sb_history history;
    if (TG_UNLIKELY(tg_shed_histories_are_awaited(shed, processor->sched->now_ns)) &&
        tg_shed_histories_take(shed, tg_stored_message_key(delivery), &history))
        delivery->trouble.was_shed = true;
    else if (TG_LIKELY(!tg_sb_history_of(&delivery->message, &history)))
        return;
    tg_delivery_trouble(delivery)->history = history;
}

static void arrived(tg_delivery *delivery, const tg_amqp_transfer *transfer)
{
    const tg_lane *lane = delivery->lane;
    const tg_sb_stamps stamps = tg_sb_stamps_of(&delivery->message);
    delivery->sequence_number = stamps.sequence_number;
    if (TG_UNLIKELY(!tg_sb_lock_token_of(transfer->tag, &delivery->token)))
        delivery->token = (tg_sb_lock_token){0};
    if (!lane->ordered)
        tg_locks_track(lane->source, &delivery->lock, stamps.locked_until_ms, stamps.enqueued_ms);
    recall_history(delivery);
    tg_release_watch_check(delivery);
}

static void settlement_failed(tg_delivery *delivery, const tg_error *error)
{
    tg_processor *processor = delivery->processor;
    tg_lane *lane = delivery->lane;
    const bool lock_lost = error->code == TG_ERROR_LOCK_LOST;
    tg_counter_add(&processor->stats->locks_lost, lock_lost);
    tg_log_write(processor->log, TG_LOG_WARNING, lock_lost ? "lock_lost" : "settlement_failed",
                 "Message number %lld of %s could not be settled, and may be delivered again: %s",
                 (long long)delivery->sequence_number, lane->source->address, error->text);
    tg_delivery_end(delivery, TG_FATE_LOST);
    if (lane->ordered && lane->state == TG_LANE_OPEN)
        tg_lane_drop(lane, NULL);
}

static void settled_by_request(void *context, tg_value result, const tg_error *error)
{
    (void)result;
    tg_delivery *delivery = context;
    delivery->trouble.call = NULL;
    if (error)
        settlement_failed(delivery, error);
    else
        tg_delivery_end(delivery, delivery->fate);
}

/* A message's lock outlives its link, and $management can still settle it, though not release it.
 */
static void settle_by_request(tg_delivery *delivery)
{
    const tg_lane *lane = delivery->lane;
    const tg_amqp_state state = tg_state_for(delivery, delivery->fate);
    if (state == TG_AMQP_RELEASED) {
        tg_delivery_end(delivery, TG_FATE_LOST);
        return;
    }
    tg_buf description = {0};
    tg_bytes reason = {0};
    if (state == TG_AMQP_REJECTED) {
        reason = tg_delivery_reason(delivery);
        tg_delivery_describe(delivery, &description);
    }
    const tg_sb_caller caller = {tg_lane_link_name(lane), settled_by_request, delivery};
    tg_delivery_trouble(delivery)->call =
        tg_sb_update_disposition(lane->source->management, &caller, &delivery->token,
                                 lane->ordered ? tg_buf_bytes(&lane->session_id) : (tg_bytes){0},
                                 reason, (tg_bytes){description.data, description.len});
    tg_buf_fini(&description);
}

static void propose_dead_letter(tg_delivery *delivery)
{
    tg_buf description = {0};
    tg_buf scratch = {0};
    tg_delivery_describe(delivery, &description);
    const tg_amqp_outcome outcome = tg_sb_dead_letter_outcome(
        &scratch, tg_delivery_reason(delivery), tg_buf_bytes(&description));
    tg_amqp_link_propose(delivery->lane->link, delivery->id, &outcome, delivery);
    tg_buf_fini(&scratch);
    tg_buf_fini(&description);
}

static void settle(tg_delivery *delivery, tg_fate fate)
{
    static const tg_amqp_outcome accepted = {.state = TG_AMQP_ACCEPTED};
    static const tg_amqp_outcome released = {.state = TG_AMQP_RELEASED};
    tg_lane *lane = delivery->lane;
    if (TG_UNLIKELY(fate == TG_FATE_HANDED_BACK)) {
        tg_release_watch_note(delivery);
        if (delivery->trouble.was_shed)
            tg_shed_histories_put(&delivery->processor->config.team->shed,
                                  tg_stored_message_key(delivery), &delivery->trouble.history,
                                  delivery->processor->sched->now_ns);
        if (lane->ordered) { /* the detach that follows does it */
            tg_delivery_end(delivery, fate);
            return;
        }
    }
    delivery->fate = fate;
    delivery->started_ns = delivery->processor->sched->now_ns;
    tg_lane_let_go(delivery);
    tg_list_append(&lane->settling, &delivery->lane_node);
    tg_delivery_move(delivery, TG_PHASE_SETTLING);
    tg_lock_forget(&delivery->lock);
    if (TG_LIKELY(delivery->processor->pipeline->observer_count == 0))
        tg_delivery_drop_message(delivery);

    const tg_amqp_state state = tg_state_for(delivery, fate);
    /* A link that was replaced may be dead, and the lock would run out while we waited for it. */
    if (TG_UNLIKELY(lane->state != TG_LANE_OPEN || (lane->replaced && state != TG_AMQP_RELEASED)))
        settle_by_request(delivery);
    else if (TG_UNLIKELY(state == TG_AMQP_REJECTED))
        propose_dead_letter(delivery);
    else
        tg_amqp_link_propose(lane->link, delivery->id,
                             state == TG_AMQP_ACCEPTED ? &accepted : &released, delivery);
}

static void answered(tg_delivery *delivery, const tg_amqp_outcome *answer)
{
    tg_processor *processor = delivery->processor;
    tg_error error;
    if (TG_LIKELY(tg_sb_confirms(tg_state_for(delivery, delivery->fate), answer, &error))) {
        const uint64_t now_ns = processor->sched->now_ns;
        tg_credit_note_round_trip(processor, now_ns - delivery->started_ns);
        if (TG_UNLIKELY(now_ns >= processor->measure.next_settlement_ns))
            tg_measure_settlement(processor, now_ns - delivery->started_ns);
        tg_delivery_end(delivery, delivery->fate);
    } else if (error.code == TG_ERROR_LOCK_LOST || error.code == TG_ERROR_NOT_ALLOWED) {
        settlement_failed(delivery, &error);
    } else {
        tg_amqp_client_note_refusal(processor->config.client, &error);
        settle_by_request(delivery);
    }
}

static void link_lost(tg_lane *lane)
{
    if (lane->by_session.tbl)
        HASH_DELETE(by_session, lane->source->sessions, lane);
    lane->by_session = (UT_hash_handle){0};
    TG_LIST_EACH (node, &lane->settling) {
        tg_delivery *delivery = TG_CONTAINER_OF(node, tg_delivery, lane_node);
        if (lane->ordered)
            tg_delivery_lose(delivery);
        else if (!delivery->trouble.call)
            settle_by_request(delivery);
    }
    /* Letting message locks lapse would cost each a delivery, so we keep those that are still ours.
     */
    TG_LIST_EACH (node, &lane->held) {
        tg_delivery *delivery = TG_CONTAINER_OF(node, tg_delivery, lane_node);
        if (lane->ordered)
            tg_delivery_lose(delivery);
        else
            tg_locks_doubt(lane->source, &delivery->lock);
    }
}

static void copy_sent(void *context, const tg_error *error)
{
    tg_delivery *delivery = context;
    tg_source *source = delivery->lane->source;
    delivery->trouble.send = NULL;
    if (!error) {
        settle(delivery, TG_FATE_RESCHEDULED);
        return;
    }
    const bool lacks_right = error->code == TG_ERROR_RIGHTS || error->code == TG_ERROR_CREDENTIALS;
    if (lacks_right)
        source->no_copies_until_ns = delivery->processor->sched->now_ns + NO_COPIES_NS;
    tg_delivery_log(delivery, TG_LOG_WARNING, "retry_copy_refused",
                    "waits under its lock, as %s did not take its retry copy%s: %s",
                    retry_address(source), lacks_right ? " (that needs the Send right)" : "",
                    error->text);
    const uint64_t now_ns = delivery->processor->policy_time->now_ns;
    const uint64_t due_ns = delivery->trouble.copy_due_ns;
    tg_verdict_back_off(delivery, due_ns - TG_MIN(now_ns, due_ns));
}

static bool reschedule(tg_delivery *delivery, uint64_t delay_ns)
{
    const tg_source *source = delivery->lane->source;
    const tg_processor *processor = delivery->processor;
    if (!source->retry_sender || processor->sched->now_ns < source->no_copies_until_ns)
        return false;
    tg_trouble *trouble = tg_delivery_trouble(delivery);
    trouble->copy_due_ns = processor->policy_time->now_ns + delay_ns;
    const int64_t due_ms = tg_locks_due_ms(delivery, delay_ns);
    tg_buf copy = {0};
    tg_sb_copy(&delivery->message, source->address, &trouble->history, due_ms, &copy);
    tg_delivery_move(delivery, TG_PHASE_WRITING);
    trouble->send = tg_amqp_sender_send(source->retry_sender, &copy, copy_sent, delivery);
    tg_buf_fini(&copy);
    return true;
}

static bool keeps_rejected(const tg_source *source)
{
    return !tg_sb_is_dead_letter_queue(source->address);
}

static bool hands_back_free(const tg_source *source)
{
    return !atomic_load_explicit(&source->processor->config.team->releases_count,
                                 memory_order_relaxed);
}

const tg_broker tg_service_bus_broker = {
    .describe_link = describe_link,
    .link_lost = link_lost,
    .settle = settle,
    .keeps_rejected = keeps_rejected,
    .hands_back_free = hands_back_free,
    .reschedule = reschedule,
    .source_init = source_init,
    .source_fini = source_fini,
    .link_granted = link_granted,
    .arrived = arrived,
    .answered = answered,
};
