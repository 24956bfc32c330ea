/* A batch that fails as a whole blames nobody. Its messages go back in line, to be called in halves
 * until the one at fault is alone. So that an outage does not halve every batch all the way down,
 * each failure also halves the size of new batches, and successes double it again. */
#include "delivery/batches.h"

#include "call/batch.h"
#include "delivery/link.h"
#include "delivery/queue.h"
#include "delivery/report.h"
#include "delivery/tries.h"
#include "delivery/verdict.h"

#include <stdlib.h>

/* Into a batch that drew retry. Each of its messages has its number, until it fails in another. If
 * all of them succeed first, none was at fault. */
typedef struct inquiry {
    uint32_t number, size, uncleared;
} inquiry;

enum {
    INQUIRIES = 256 /* the latest; halves are called first, so about as many as slots are open */
};

struct tg_batches {
    tg_batcher batcher;
    tg_context *context;
    tg_list spares;
    uint32_t passengers;
    uint32_t size;      /* of new batches */
    uint64_t completed; /* when that was last set */
    bool was_throttled; /* with no success since */
    tg_alarm alarm;
    uint32_t inquiries_opened;
    inquiry *inquiries; /* by number, once there is one */
};

/* A batch that is being put together. */
typedef struct forming {
    tg_batch *batch;
    uint32_t most;
    uint64_t bytes;
    bool is_refused;
} forming;

static uint32_t current_size(struct tg_batches *batches)
{
    const tg_context *context = batches->context;
    const uint64_t completed = tg_counter_read(&context->stats->verdicts[TG_COMPLETE]);
    if (completed != batches->completed) {
        batches->size = TG_MIN(2 * batches->size, context->gate.batch);
        batches->completed = completed;
        batches->was_throttled = false;
    }
    return batches->size;
}

/* Its number; 0 for a failure that would not count against a kind. */
static uint32_t open_inquiry(struct tg_batches *batches, const tg_batch *batch)
{
    const bool is_bystander =
        batch->call.explanation.is_cut_off && batches->context->team->runs_suspect;
    if (batch->call.verdict != TG_RETRY || is_bystander)
        return 0;
    if (!batches->inquiries)
        batches->inquiries = tg_calloc(INQUIRIES, sizeof(inquiry));
    const uint32_t number = ++batches->inquiries_opened, size = (uint32_t)batch->count;
    batches->inquiries[number % INQUIRIES] = (inquiry){number, size, size};
    return number;
}

void tg_batches_note_end(const tg_held *held)
{
    const uint32_t number = held->trouble.inquiry;
    if (number == 0 || held->trouble.history.failures > 0 ||
        !tg_verdict_completes(held->delivery.verdict))
        return;
    tg_context *context = held->context;
    inquiry *own = &context->batches->inquiries[number % INQUIRIES];
    if (own->number == number && --own->uncleared == 0)
        tg_evidence_note_chance_failure(context->team->evidence, own->size, tg_moment(context));
}

static void returned(tg_batcher *batcher, tg_batch *batch)
{
    struct tg_batches *batches = TG_CONTAINER_OF(batcher, struct tg_batches, batcher);
    const tg_delivery *call = &batch->call;
    batches->passengers -= (uint32_t)batch->count - 1;
    tg_list_prepend(&batches->spares, &batch->node);
    if (TG_LIKELY(tg_verdict_completes(call->verdict)) || tg_call_has_yielded(call))
        return;

    const uint32_t size = current_size(batches);
    batches->size = TG_MAX(size / 2, 1);
    const uint32_t number = open_inquiry(batches, batch);
    for (size_t i = 0; i < batch->count; i++) {
        tg_trouble *trouble = tg_held_trouble(tg_held_of(batch->items[i]));
        trouble->batch_max = (uint32_t)(batch->count + 1) / 2;
        trouble->inquiry = number;
    }
    tg_report_batch_failure(batches->context, call, batch->count);
    if (call->verdict == TG_THROTTLED && batches->was_throttled)
        tg_verdict_pause_receiving(tg_held_of(batch->items[0]), call->explanation.retry_after_ns);
    batches->was_throttled = call->verdict == TG_THROTTLED;
}

void tg_batches_init(tg_context *context)
{
    struct tg_batches *batches = context->batches = TG_NEW(struct tg_batches);
    *batches = (struct tg_batches){
        .context = context, .size = context->gate.batch, .alarm = tg_alarm_for(context, tg_wake)};
    tg_batcher_init(&batches->batcher, tg_tries_caller(context), returned);
    tg_list_init(&batches->spares);
}

void tg_batches_fini(tg_context *context)
{
    for (tg_list *node; (node = tg_list_pop(&context->batches->spares));) {
        tg_batch *batch = TG_CONTAINER_OF(node, tg_batch, node);
        free(batch->items);
        free(batch);
    }
    tg_timer_cancel(context->sched, &context->batches->alarm.timer);
    free(context->batches->inquiries);
    free(context->batches);
}

uint32_t tg_batches_passengers(const tg_context *context)
{
    return context->batches->passengers;
}

bool tg_batches_are_filling(tg_context *context, const tg_held *first)
{
    const tg_policy *policy = context->policy;
    const uint64_t queued = tg_holdings_counts(context)[TG_QUEUED];
    const uint64_t due_ns = first->since_ns + policy->batch_wait_ns;
    if (queued >= current_size(context->batches) || due_ns <= context->sched->now_ns ||
        first->trouble.batch_max > 0 || queued * first->storage.len >= policy->batch_bytes)
        return false;
    tg_timer_at(context->sched, &context->batches->alarm.timer, due_ns);
    return true;
}

static uint32_t most_with(const forming *self, const tg_held *held)
{
    return held->trouble.batch_max > 0 ? TG_MIN(self->most, held->trouble.batch_max) : self->most;
}

/* A defective message fails as it joins, which could open the circuit on those that have. */
static bool may_join(const forming *self, const tg_held *held)
{
    return held && tg_history_is_fresh(&held->trouble.history) &&
           self->batch->count < most_with(self, held) &&
           (self->batch->count == 0 ||
            (held->delivery.defect == TG_DEFECT_NONE &&
             self->bytes + held->storage.len <= held->context->policy->batch_bytes));
}

/* False if the message did not join: it was refused, put in another line, or answered by
 * middleware. */
static bool join(forming *self, tg_held *held)
{
    const uint32_t most = most_with(self, held);
    const tg_admission admission = tg_try_admit(held, self->batch->count == 0);
    self->is_refused = admission == TG_REFUSED;
    if (admission != TG_ADMITTED || !tg_call_enter(&held->delivery))
        return false;
    held->delivery.caller->events.outlives(&held->delivery);
    self->most = most;
    self->bytes += held->storage.len;
    self->batch->items[self->batch->count++] = &held->delivery;
    return true;
}

/* The next of its session, if that waits for nothing else. A session's state or a reply is stored
 * after each message, and the next may not be completed before that. */
static tg_held *follower_of(const tg_held *held)
{
    const tg_link *link = held->link;
    if (!link->broker.is_session || link->broker.entity->reads_session_state ||
        tg_policy_sends_replies(held->context->policy) || held->link_node.next == &link->held)
        return NULL;
    tg_held *next = TG_CONTAINER_OF(held->link_node.next, tg_held, link_node);
    return next->waits == TG_FOR_TURN ? next : NULL;
}

static tg_batch *take_batch(struct tg_batches *batches)
{
    tg_list *node = tg_list_pop(&batches->spares);
    tg_batch *batch = node ? TG_CONTAINER_OF(node, tg_batch, node) : TG_NEW(tg_batch);
    if (!node)
        batch->items = tg_calloc(batches->context->gate.batch, sizeof(tg_delivery *));
    batch->count = 0;
    return batch;
}

bool tg_batches_start(tg_context *context)
{
    struct tg_batches *batches = context->batches;
    forming self = {take_batch(batches), .most = current_size(batches)};
    for (tg_held *held;
         !self.is_refused && may_join(&self, held = tg_queue_first(context, TG_LINE_READY));) {
        while (join(&self, held) && may_join(&self, held = follower_of(held))) {
        }
    }
    tg_batch *batch = self.batch;
    if (batch->count > 1) {
        batches->passengers += (uint32_t)batch->count - 1;
        tg_batch_start(&batches->batcher, batch);
    } else {
        tg_list_prepend(&batches->spares, &batch->node);
        if (batch->count == 1)
            tg_call_run(batch->items[0]);
    }
    return !self.is_refused;
}
