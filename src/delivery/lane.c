#include "base/units.h"
#include "delivery/core.h"

#include <stdlib.h>

/* Under throttling a drain can go unanswered for minutes. */
#define DRAIN_WAIT_NS TG_SECOND
#define STRAGGLER_WAIT_NS (100 * TG_MILLISECOND)
/* Some brokers grant an attach first and refuse it just afterwards. */
#define PROOF_NS TG_SECOND
/* The broker's own wait for a free session ends before ours. */
#define ACCEPT_GRACE_NS (5 * TG_SECOND)
enum {
    REPLACED_MAX = 64 /* silent links of one source that still hold messages */
};

static uint64_t broker_timeout_ns(const tg_lane *lane)
{
    return tg_amqp_client_settings(lane->processor->config.client)->timeout_ns;
}

void tg_lane_touch(tg_lane *lane)
{
    if (TG_LIKELY(tg_list_linked(&lane->review_node)))
        return;
    tg_list_append(&lane->processor->lanes_to_review, &lane->review_node);
    tg_processor_wake(lane->processor);
}

static void review_is_due(tg_timer *timer)
{
    tg_lane_touch(TG_CONTAINER_OF(timer, tg_lane, timer));
}

bool tg_lane_is_past(tg_lane *lane, uint64_t due_ns)
{
    tg_sched *sched = lane->processor->sched;
    if (due_ns <= sched->now_ns)
        return true;
    if (!tg_timer_is_set(&lane->timer) || due_ns < lane->timer.due_ns)
        tg_timer_at(sched, &lane->timer, due_ns);
    return false;
}

void tg_lane_let_go(tg_delivery *delivery)
{
    tg_list_remove(&delivery->lane_node);
    tg_lane *lane = delivery->lane;
    tg_delivery *next = lane->ordered ? tg_lane_head(lane) : NULL;
    if (next && next->phase == TG_PHASE_QUEUED)
        tg_dispatch_enqueue(next);
}

/* From here on the link brings nothing and takes no settlement. */
static void lose_link(tg_lane *lane, tg_lane_state state)
{
    lane->state = state;
    tg_amqp_waiter_cancel(&lane->waiter);
    tg_lock_forget(&lane->lock);
    if (lane->state_read)
        tg_sb_call_cancel(lane->state_read);
    lane->state_read = NULL;
    tg_credit_recount(lane);
    lane->processor->broker->link_lost(lane);
    tg_lane_touch(lane);
}

static void on_closed(void *context, const tg_error *error)
{
    tg_lane *lane = context;
    const uint64_t waited_ns = lane->processor->sched->now_ns - lane->opened_ns;
    const bool no_session_was_free = error && error->code == TG_ERROR_TIMEOUT &&
                                     lane->source->any_session &&
                                     lane->state == TG_LANE_ATTACHING &&
                                     waited_ns >= TG_MIN(broker_timeout_ns(lane) / 2, TG_SECOND);
    if (no_session_was_free)
        tg_source_works(lane->source);
    else if (error && lane->state != TG_LANE_DETACHING)
        tg_source_failed(lane->source, error);
    lane->link = NULL;
    lose_link(lane, TG_LANE_GONE);
}

void tg_lane_drop(tg_lane *lane, const tg_error *error)
{
    if (lane->link)
        tg_amqp_link_abandon(lane->link, NULL);
    on_closed(lane, error);
}

static void on_attached(void *context, const tg_amqp_attach *reply)
{
    tg_lane *lane = context;
    tg_processor *processor = lane->processor;
    const uint64_t now_ns = processor->sched->now_ns;
    tg_error error;
    if (processor->broker->link_granted && !processor->broker->link_granted(lane, reply, &error)) {
        tg_lane_drop(lane, &error);
        return;
    }
    if (!lane->source->any_session) {
        tg_credit_note_round_trip(processor, now_ns - lane->opened_ns);
        tg_log_write(processor->log, lane->source->side ? TG_LOG_DEBUG : TG_LOG_INFO, "attached",
                     "Receiving from %s", lane->source->address);
    }
    lane->state = TG_LANE_OPEN;
    lane->opened_ns = lane->heard_ns = now_ns;
    tg_lane_touch(lane);
}

static bool admits(void *context, size_t size, size_t others)
{
    return tg_budget_admits(context, size, others);
}

static void on_message(void *context, const tg_amqp_transfer *transfer)
{
    tg_lane *lane = context;
    tg_processor *processor = lane->processor;
    lane->received++;
    lane->source->largest_lately = TG_MAX(lane->source->largest_lately, transfer->payload.len + 1);
    tg_lane_touch(lane);
    const size_t size = transfer->payload.len;
    if (TG_UNLIKELY(transfer->unadmitted_size > 0 ||
                    (processor->buffered_bytes + size > processor->budget.planned &&
                     !admits(lane, size, 0)))) {
        tg_budget_turn_away(lane, transfer->id, size + transfer->unadmitted_size);
        return;
    }

    tg_delivery *delivery = tg_delivery_new(lane, transfer);
    if (processor->broker->arrived)
        processor->broker->arrived(delivery, transfer);
    tg_pipeline_notify(processor->pipeline, TG_EVENT_RECEIVED, delivery);
    tg_dispatch_offer(delivery);
    if (TG_UNLIKELY(processor->borrower))
        tg_delivery_keep(processor->borrower);
}

static void on_flow(void *context)
{
    tg_lane_touch(context);
}

static void on_outcome(void *context, void *token, uint32_t id, const tg_amqp_outcome *outcome,
                       bool settled)
{
    const tg_lane *lane = context;
    if (TG_UNLIKELY(!settled))
        tg_amqp_link_settle(lane->link, id, outcome);
    lane->processor->broker->answered(token, outcome);
}

static void attach(tg_amqp_waiter *waiter, tg_amqp_conn *conn, const tg_error *error)
{
    static const tg_amqp_link_events events = {on_attached, on_message, on_flow,
                                               on_outcome,  on_closed,  admits};
    tg_lane *lane = TG_CONTAINER_OF(waiter, tg_lane, waiter);
    lane->opened_ns = lane->processor->sched->now_ns;
    if (!conn) {
        on_closed(lane, error);
        return;
    }
    const tg_amqp_link_config config = {
        .events = &events,
        .context = lane,
        .timeout_ns = broker_timeout_ns(lane) + (lane->source->any_session ? ACCEPT_GRACE_NS : 0),
        .keep_limit = (size_t)lane->processor->policy->max_message_size,
    };
    tg_amqp_attach request = {0};
    tg_buf scratch = {0};
    lane->processor->broker->describe_link(lane, &request, &scratch);
    lane->link = tg_amqp_link_open(conn, &request, &config);
    tg_buf_fini(&scratch);
}

void tg_lane_open(tg_source *source)
{
    tg_lane *lane = TG_NEW(tg_lane);
    lane->processor = source->processor;
    lane->source = source;
    lane->ordered = source->any_session || source->session_id;
    lane->timer.fire = review_is_due;
    lane->waiter = (tg_amqp_waiter){.address = source->address, .ready = attach};
    tg_list_init(&lane->held);
    tg_list_init(&lane->settling);
    tg_list_append(&source->lanes, &lane->source_node);
    tg_source_set_role(lane, TG_ROLE_PENDING);
    tg_amqp_client_await(lane->processor->config.client, &lane->waiter);
}

void tg_lane_free(tg_lane *lane)
{
    tg_list *const lists[] = {&lane->held, &lane->settling};
    for (size_t i = 0; i < TG_COUNT_OF(lists); i++) {
        while (!tg_list_empty(lists[i]))
            tg_delivery_end(TG_CONTAINER_OF(lists[i]->next, tg_delivery, lane_node), TG_FATE_LOST);
    }
    if (lane->state != TG_LANE_GONE)
        tg_lane_drop(lane, NULL);
    tg_timer_cancel(lane->processor->sched, &lane->timer);
    lane->source->role_counts[lane->role]--;
    tg_source_touch(lane->source);
    tg_list_remove(&lane->source_node);
    tg_list_remove(&lane->role_node);
    tg_list_remove(&lane->review_node);
    tg_list_remove(&lane->memory_node);
    tg_buf_fini(&lane->session_id);
    tg_buf_fini(&lane->session_state);
    free(lane);
}

void tg_lane_retire(tg_lane *lane)
{
    if (lane->retiring)
        return;
    lane->retiring = true;
    lane->swept = false;
    tg_source_set_role(lane, TG_ROLE_LEAVING);
    tg_lane_touch(lane);
}

/* Releasing with credit outstanding would only fetch the same messages again. */
static bool has_drained(tg_lane *lane)
{
    if (tg_amqp_link_credit(lane->link) == 0) {
        lane->drain_until_ns = 0;
        return true;
    }
    if (lane->drain_until_ns == 0) {
        lane->drain_until_ns = lane->processor->sched->now_ns + DRAIN_WAIT_NS;
        tg_amqp_link_drain(lane->link);
    }
    return tg_lane_is_past(lane, lane->drain_until_ns);
}

/* Messages sent against credit that we have since taken back may still be on their way. A session's
 * go back with it, but any other would stay locked, and lose a delivery. */
static bool expects_no_more(tg_lane *lane)
{
    const tg_processor *processor = lane->processor;
    return lane->ordered || lane->withdrawn_ns == 0 || !processor->policy->service_bus ||
           tg_lane_is_past(lane, lane->withdrawn_ns + 2 * processor->pace.round_trip_ns +
                                     STRAGGLER_WAIT_NS);
}

static bool is_in_progress(const tg_delivery *delivery)
{
    return delivery->phase == TG_PHASE_RUNNING || delivery->phase == TG_PHASE_PAUSING ||
           delivery->phase == TG_PHASE_WRITING;
}

void tg_lane_resweep(tg_delivery *delivery)
{
    tg_lane *lane = delivery->lane;
    tg_list_remove(&delivery->lane_node);
    tg_list_prepend(&lane->held, &delivery->lane_node);
    lane->unswept++;
}

/* This runs in every turn of an outage, so it must not walk all that stays held. */
static void hand_back(tg_lane *lane)
{
    uint32_t left = lane->swept ? lane->unswept : UINT32_MAX;
    lane->swept = !lane->ordered;
    lane->unswept = 0;
    TG_LIST_EACH (node, &lane->held) {
        if (left-- == 0)
            break;
        tg_delivery *delivery = TG_CONTAINER_OF(node, tg_delivery, lane_node);
        if (is_in_progress(delivery) || (!lane->retiring && delivery->trouble.failed_here))
            continue;
        /* Now, or an answer that the stage awaits could revive it before the broker confirms. */
        if (lane->processor->config.stage)
            tg_stage_forget(delivery, TG_FATE_HANDED_BACK);
        lane->processor->broker->settle(delivery, TG_FATE_HANDED_BACK);
    }
    lane->swept &= lane->unswept == 0; /* a stage has moved some meanwhile */
}

static void watch_settlements(tg_lane *lane)
{
    const tg_delivery *oldest = TG_CONTAINER_OF(lane->settling.next, tg_delivery, lane_node);
    if (oldest->trouble.call ||
        !tg_lane_is_past(lane, oldest->started_ns + broker_timeout_ns(lane)))
        return;
    tg_error error;
    (void)tg_fail(&error, TG_ERROR_TIMEOUT, "the broker confirmed no settlement within %s",
                  tg_duration_text(broker_timeout_ns(lane)).text);
    tg_lane_drop(lane, &error);
}

/* Links have been seen to die without a detach, and an idle one looks no different. One that holds
 * messages stays beside its replacement, since only it can hand them back for free. */
static void watch_silence(tg_lane *lane)
{
    const tg_policy *policy = lane->processor->policy;
    const bool can_go =
        tg_list_empty(&lane->held) ||
        (!lane->ordered && lane->source->role_counts[TG_ROLE_LEAVING] < REPLACED_MAX);
    if (!policy->service_bus || policy->link_silence_ns == 0 || !lane->was_asked || !can_go ||
        lane->replaced || lane->retiring ||
        !tg_lane_is_past(lane, lane->heard_ns + policy->link_silence_ns))
        return;
    if (lane->ordered) {
        tg_lane_retire(lane);
        return;
    }
    lane->replaced = true;
    tg_source_set_role(lane, TG_ROLE_LEAVING);
    tg_lane_touch(lane);
}

/* Without credit a link has no reason to speak. But while poison keeps the circuit open it has
 * credit only for moments, so the breaks between those count as silence too. */
static void note_hearing(tg_lane *lane)
{
    const uint64_t arrivals = lane->received - lane->received_at_review;
    const bool awaits_answer =
        lane->was_asked && !lane->ordered && lane->processor->gate != TG_GATE_FLOWING;
    if (arrivals > 0)
        tg_credit_coalesce(lane, arrivals);
    else if (lane->credit > 0 || awaits_answer)
        return;
    lane->heard_ns = lane->processor->sched->now_ns;
    lane->received_at_review = lane->received;
    lane->was_asked = false;
}

static void review_open(tg_lane *lane)
{
    tg_processor *processor = lane->processor;
    tg_source *source = lane->source;
    note_hearing(lane);
    if (!lane->proven &&
        (lane->received > 0 || tg_lane_is_past(lane, lane->opened_ns + PROOF_NS))) {
        lane->proven = true;
        tg_source_works(source);
    }

    const bool is_free = processor->broker->hands_back_free(source);
    const bool yields = processor->gate == TG_GATE_SHUT && is_free;
    /* A session goes back whole or not at all, or later messages would overtake. */
    const tg_delivery *head = tg_lane_head(lane);
    if (yields && lane->ordered && !(head && (is_in_progress(head) || head->trouble.failed_here)))
        tg_lane_retire(lane);
    if (lane->replaced && !head)
        tg_lane_retire(lane);
    tg_source_assess(lane);

    const bool releases = lane->retiring || (yields && !lane->ordered);
    if (!releases) {
        lane->drain_until_ns = 0;
        lane->swept = false;
    } else if (is_free && !lane->ordered && !has_drained(lane)) {
        return;
    }
    tg_credit_review(lane);
    lane->was_asked |= lane->credit > 0;
    if (releases)
        hand_back(lane);

    if (lane->retiring && tg_list_empty(&lane->held) && tg_list_empty(&lane->settling) &&
        expects_no_more(lane)) {
        tg_amqp_link_close(lane->link, NULL);
        lose_link(lane, TG_LANE_DETACHING);
    } else if (!tg_list_empty(&lane->settling)) {
        watch_settlements(lane);
    } else {
        watch_silence(lane);
    }
}

void tg_lane_review(tg_lane *lane)
{
    if (lane->source->side)
        tg_source_touch(lane->source);
    if (lane->state == TG_LANE_OPEN) {
        review_open(lane);
    } else if (lane->state == TG_LANE_ATTACHING) {
        if (lane->retiring)
            tg_lane_drop(lane, NULL);
    } else {
        tg_source_set_role(lane, TG_ROLE_LEAVING);
        if (lane->processor->stopping) {
            tg_lane_retire(lane);
            hand_back(lane);
        }
        if (lane->state == TG_LANE_GONE && tg_list_empty(&lane->held) &&
            tg_list_empty(&lane->settling))
            tg_lane_free(lane);
    }
}
