#include "delivery/held.h"

#include "base/inlining.h"
#include "call/call.h"
#include "delivery/link.h"
#include "delivery/queue.h"
#include "delivery/report.h"
#include "delivery/source.h"

#include <stdlib.h>

/* A spare keeps this much memory for the next message. */
#define SPARE_STORAGE_MAX (16 * TG_KIB)
/* A larger message is never in memory twice. */
#define COPIED_MAX TG_MIB

struct tg_holdings {
    uint32_t counts[TG_CLASS_COUNT];
    size_t bytes;
    size_t copy_bytes;
    tg_list spares;
    uint32_t spare_count;
    tg_held *borrower; /* whose message is still in the receive buffer */
    tg_buf *lender;    /* that buffer, if it has nothing else; or NULL */
};

#define TO(state) (1U << (state))
static const unsigned allowed_moves[TG_STATE_COUNT] = {
    [TG_WAITING] = TO(TG_WAITING) | TO(TG_READY) | TO(TG_STORING) | TO(TG_SETTLING),
    [TG_READY] = TO(TG_WAITING) | TO(TG_READY) | TO(TG_RUNNING) | TO(TG_STORING) | TO(TG_SETTLING),
    [TG_RUNNING] = TO(TG_WAITING) | TO(TG_SETTLING),
    [TG_STORING] = TO(TG_WAITING) | TO(TG_READY) | TO(TG_STORING) | TO(TG_SETTLING),
    [TG_SETTLING] = 0,
};

void tg_holdings_init(tg_context *context)
{
    context->held = TG_NEW(struct tg_holdings);
    tg_list_init(&context->held->spares);
}

static void destroy(tg_held *held)
{
    tg_buf_fini(&held->storage);
    free(held);
}

void tg_holdings_fini(tg_context *context)
{
    TG_ASSERT(context->held->bytes == 0);
    for (tg_list *node; (node = tg_list_pop(&context->held->spares));)
        destroy(TG_CONTAINER_OF(node, tg_held, queue_node));
    free(context->held);
}

const uint32_t *tg_holdings_counts(const tg_context *context)
{
    return context->held->counts;
}

uint32_t tg_holdings_running(const tg_context *context)
{
    return context->held->counts[TG_CALLED] + context->held->counts[TG_CALLED_OUT_OF_LINE];
}

size_t tg_holdings_bytes(const tg_context *context)
{
    return context->held->bytes;
}

size_t tg_holdings_copy_bytes(const tg_context *context)
{
    return context->held->copy_bytes;
}

static void count_copy(tg_held *held, size_t bytes)
{
    held->context->held->copy_bytes += bytes - held->trouble.copy_bytes;
    tg_held_trouble(held)->copy_bytes = bytes;
}

void tg_held_count_reply(tg_held *held)
{
    const size_t bytes = held->delivery.explanation.reply.body.len;
    held->context->held->bytes += bytes - held->trouble.reply_bytes;
    tg_held_trouble(held)->reply_bytes = bytes;
}

static tg_held *take_spare(tg_context *context)
{
    tg_list *node = tg_list_pop(&context->held->spares);
    if (TG_LIKELY(node)) {
        context->held->spare_count--;
        return TG_CONTAINER_OF(node, tg_held, queue_node);
    }
    tg_held *held = TG_NEW(tg_held);
    held->context = context;
    held->receipt.lock.expires_ns = TG_NEVER;
    return held;
}

TG_HOT tg_held *tg_held_new(tg_link *link, const tg_amqp_transfer *transfer)
{
    tg_context *context = link->context;
    tg_held *held = take_spare(context);
    held->state = TG_READY;
    held->link = link;
    held->receipt.lock.link = &link->broker;
    held->receipt.id = transfer->id;
    held->delivery.source = link->broker.entity->address;
    held->delivery.session_state = link->session_state;
    tg_list_append(&link->held, &held->link_node);
    context->held->bytes += sizeof *held;
    context->held->borrower = held;
    context->held->lender = transfer->joined;
    tg_counter_add(&context->stats->received, 1);
    tg_counter_add(&link->source->stats->received, 1);
    tg_delivery_read(&held->delivery, transfer, context->policy->unwrap_data_contract);
    return held;
}

static void count_as(tg_held *held, tg_tally_class class)
{
    uint32_t *all = held->context->held->counts, *own = held->link->counts;
    all[held->counted_as]--;
    own[held->counted_as]--;
    held->counted_as = class;
    all[class]++;
    own[class]++;
}

static void recount(tg_held *held)
{
    const bool is_out = held->trouble.is_out_of_line;
    if (held->state == TG_RUNNING)
        count_as(held, is_out ? TG_CALLED_OUT_OF_LINE : TG_CALLED);
    else if (held->state == TG_WAITING || held->state == TG_READY)
        count_as(held, is_out ? TG_OUT_OF_LINE : TG_QUEUED);
    else
        count_as(held, TG_UNCOUNTED);
}

/* The buffer may be far larger than the message. */
static void take_over(tg_buf *storage, tg_buf *buffer)
{
    tg_buf_move(storage, buffer);
    if (storage->capacity / 2 > storage->len) {
        storage->capacity = storage->len;
        storage->data = tg_realloc(storage->data, storage->capacity, 1);
    }
}

TG_APART void tg_held_store(tg_held *held)
{
    struct tg_holdings *all = held->context->held;
    tg_message *message = &held->delivery.message;
    if (all->borrower != held)
        return;
    all->borrower = NULL;
    if (TG_UNLIKELY(message->encoded.len > COPIED_MAX) && all->lender)
        take_over(&held->storage, all->lender);
    else
        tg_buf_append(&held->storage, message->encoded);
    message->encoded = tg_buf_bytes(&held->storage);
    all->bytes += held->storage.len;
    held->is_stored = true;
    held->since_ns = held->context->sched->now_ns;
    recount(held);
    if (held->context->broker->has_locks && !held->link->broker.is_session &&
        held->state != TG_SETTLING)
        tg_lock_keep(&held->receipt.lock);
}

void tg_holdings_end_transfer(tg_context *context)
{
    if (TG_UNLIKELY(context->held->borrower))
        tg_held_store(context->held->borrower);
}

static TG_HOT void drop_message(tg_held *held)
{
    struct tg_holdings *all = held->context->held;
    tg_message_fini(&held->delivery.message);
    held->delivery.message.encoded = (tg_bytes){0};
    if (!held->is_stored) {
        all->borrower = all->borrower == held ? NULL : all->borrower;
        return;
    }
    all->bytes -= held->storage.len;
    tg_buf_reset(&held->storage, SPARE_STORAGE_MAX);
}

static TG_APART void leave_lines(tg_held *held)
{
    held->waits = 0;
    tg_list_remove(&held->queue_node);
    tg_list_remove(&held->relief_node);
    tg_timer_cancel(held->context->policy_time, &held->timer);
    tg_link_touch(held->link);
    recount(held);
}

TG_HOT void tg_held_move(tg_held *held, tg_state state)
{
    TG_ASSERT(allowed_moves[held->state] & TO(state));
    held->state = state;
    if (held->is_stored)
        leave_lines(held);
}

void tg_held_send(tg_held *held, tg_amqp_sender *sender, tg_buf *message, size_t size,
                  tg_amqp_sent_fn sent)
{
    tg_held_store(held);
    tg_held_move(held, TG_STORING);
    count_copy(held, TG_BUFFERS_PER_SEND * size);
    held->trouble.send = tg_amqp_sender_send(sender, message, sent, held);
    tg_buf_fini(message);
}

tg_held *tg_held_sent(void *context)
{
    tg_held *held = context;
    held->trouble.send = NULL;
    count_copy(held, 0);
    return held;
}

static TG_COLD void end_run(tg_link *link)
{
    link->is_in_run = false;
    tg_session_run_end(link->context->team->runs, tg_link_session_hash(link));
}

/* Takes it out of its link's list, which lets the next one of a session go. */
static TG_HOT void let_go(tg_held *held, tg_fate fate)
{
    tg_link *link = held->link;
    const bool was_head = link->broker.is_session && tg_link_head(link) == held;
    tg_list_remove(&held->link_node);
    if (!was_head)
        return;
    if (TG_UNLIKELY(link->is_in_run) && fate == TG_FATE_COMPLETED)
        end_run(link);
    tg_held *next = tg_link_head(link);
    if (next && next->waits & TG_FOR_TURN)
        tg_queue_enter(next);
}

TG_APART void tg_held_leave_stage(tg_held *held, tg_fate fate)
{
    if (held->staged)
        held->context->stage->ended(held->context->stage, &held->delivery, fate);
    held->staged = NULL;
    held->delivery.presented = NULL;
    held->is_screened = false;
}

static TG_COLD void clear_trouble(tg_held *held)
{
    tg_trouble *trouble = &held->trouble;
    if (trouble->send)
        tg_amqp_send_cancel(trouble->send);
    if (trouble->state_write)
        tg_sb_call_cancel(trouble->state_write);
    count_copy(held, 0);
    held->context->held->bytes -= trouble->reply_bytes;
    *trouble = (tg_trouble){0};
    held->delivery.attempts_spent = 0;
    held->delivery.last_try_was_cut_off = false;
}

static void tell_observers(const tg_held *held, tg_fate fate)
{
    const tg_pipeline *pipeline = held->context->pipeline;
    if (fate == TG_FATE_COMPLETED) {
        tg_pipeline_notify(pipeline, TG_EVENT_COMPLETED, &held->delivery);
    } else if (fate == TG_FATE_LOST) {
        tg_pipeline_notify(pipeline, TG_EVENT_LOST, &held->delivery);
    } else if (fate == TG_FATE_DEAD_LETTERED) {
        tg_reasons_add(&held->context->stats->dead_letter_reasons,
                       tg_delivery_reason(&held->delivery), 1);
        tg_pipeline_notify(pipeline, TG_EVENT_DEAD_LETTERED, &held->delivery);
    }
}

/* The slow part of ending a message, which one that is completed as it arrives can skip. */
static TG_APART void wind_up(tg_held *held, tg_fate fate)
{
    if (TG_UNLIKELY(held->trouble.is_set))
        tg_report_end(held, fate);
    tell_observers(held, fate);
    if (held->context->stage)
        tg_held_leave_stage(held, fate);
    if (held->is_stored) {
        drop_message(held);
        held->state = TG_SETTLING;
        leave_lines(held);
        held->is_stored = false;
    }
    tg_receipt_forget(&held->receipt);
    if (TG_UNLIKELY(held->delivery.explanation.is_given))
        tg_delivery_clear_causes(&held->delivery);
    if (TG_UNLIKELY(held->trouble.is_set))
        clear_trouble(held);
}

static TG_HOT void end(tg_held *held, tg_fate fate)
{
    tg_context *context = held->context;
    struct tg_holdings *all = context->held;
    tg_counter_add(&context->stats->fates[fate], 1);
    tg_counter_add(&held->link->source->stats->fates[fate], 1);
    if (fate != TG_FATE_COMPLETED || held->is_stored || held->trouble.is_set ||
        held->delivery.explanation.is_given || context->pipeline->observer_count > 0 ||
        held->receipt.request)
        wind_up(held, fate);
    let_go(held, fate);
    drop_message(held);
    all->bytes -= sizeof *held;

    /* Spares are kept for a full window and as many awaiting confirmation. The rest, piled up in an
     * outage, are freed. */
    if (TG_UNLIKELY(all->spare_count >
                    2 * (context->gate.slots * context->gate.batch + context->gate.prefetch) +
                        64)) {
        destroy(held);
        return;
    }
    tg_list_prepend(&all->spares, &held->queue_node);
    all->spare_count++;
}

void tg_held_end(tg_held *held, tg_fate fate)
{
    TG_ASSERT(held->state != TG_RUNNING);
    tg_link_touch(held->link);
    end(held, fate);
}

static TG_COLD tg_amqp_state explain_rejection(tg_held *held)
{
    tg_buf description = {0};
    tg_delivery_describe_dead_letter(&held->delivery, &description);
    held->receipt.reason = tg_bytes_dup(tg_delivery_reason(&held->delivery));
    held->receipt.description = tg_bytes_dup(tg_buf_bytes(&description));
    tg_buf_fini(&description);
    return TG_AMQP_REJECTED;
}

static TG_HOT void settle(tg_held *held, tg_fate fate)
{
    const tg_context *context = held->context;
    tg_amqp_state state = TG_AMQP_ACCEPTED;
    if (TG_UNLIKELY(fate == TG_FATE_HANDED_BACK)) {
        state = TG_AMQP_RELEASED;
        fate = held->link->broker.is_open ? fate : TG_FATE_LOST;
        /* Now, or an answer that the stage awaits could revive it before the broker confirms. */
        tg_held_leave_stage(held, fate);
    } else if (TG_UNLIKELY(fate == TG_FATE_DEAD_LETTERED) && !held->trouble.is_forwarded) {
        state = explain_rejection(held);
    }
    tg_held_move(held, TG_SETTLING);
    if (context->broker->settle(&held->receipt, state, &held->delivery.message)) {
        end(held, fate);
        return;
    }
    held->fate = fate;
    held->since_ns = context->sched->now_ns;
    let_go(held, fate);
    tg_list_append(&held->link->settling, &held->link_node);
    if (TG_LIKELY(context->pipeline->observer_count == 0))
        drop_message(held);
}

void tg_held_settle(tg_held *held, tg_fate fate)
{
    settle(held, fate);
}

TG_HOT void tg_held_complete(tg_held *held)
{
    settle(held, TG_FATE_COMPLETED);
}

void tg_held_lose(tg_held *held)
{
    if (held->state != TG_RUNNING) {
        tg_held_end(held, TG_FATE_LOST);
        return;
    }
    held->is_lost = true;
    tg_call_cancel(&held->delivery, TG_CANCEL_LOST);
}
