/* The dead letters in hand. Each is deleted once its copy is accepted or its handler has completed.
 * Whatever else happens to it, it stays in the queue. */
#include "brokers/copy.h"
#include "client/sweeper.h"
#include "servicebus/batch.h"
#include "servicebus/wire.h"

enum {
    UNAVAILABLE_MAX = 25 /* in a row, after which the handler counts as down */
};

/* The next message of its session, if that is in hand. */
static tg_slot *successor(const tg_slot *held)
{
    const tg_sweeper *self = held->sweeper;
    const tg_plan_entry *next = tg_plan_next(&self->plan, held->entry);
    return next && next->state == TG_PLAN_IN_HAND ? &self->slots[next->slot] : NULL;
}

/* Puts the other messages of the batch that `first` leads back to waiting. After a refusal, each is
 * then sent singly. */
static void break_up_batch(tg_slot *first, bool refused)
{
    tg_slot *member = first;
    for (; first->followers > 0 && (member = successor(member)); first->followers--) {
        member->phase = TG_SLOT_WAITING;
        member->alone |= refused;
    }
    first->followers = 0;
}

static void vacate(tg_slot *held, tg_plan_state state)
{
    tg_sweeper *self = held->sweeper;
    held->entry->state = (uint8_t)state;
    held->phase = TG_SLOT_FREE;
    held->taken = NULL;
    break_up_batch(held, false);
    tg_repair_cancel(held->repair);
    held->repair = NULL;
    tg_parcel_cancel(&held->parcel);
    tg_buf_fini(&held->copy);
    tg_list_remove(&held->node);
    tg_list_prepend(&self->free, &held->node);
    self->in_hand--;
    tg_client_wake(self->client);
}

void tg_slot_leave(tg_slot *held)
{
    if (held->taken)
        tg_taken_pass(held->taken);
    vacate(held, TG_PLAN_OVER);
}

void tg_slots_hold_back(tg_sweeper *self, tg_plan_entry *entry)
{
    for (; entry && entry->state != TG_PLAN_OVER; entry = tg_plan_next(&self->plan, entry)) {
        if (entry->state == TG_PLAN_IN_HAND)
            tg_slot_leave(&self->slots[entry->slot]);
        else
            self->expected--;
        entry->state = TG_PLAN_OVER;
        self->tally->held_back++;
        self->tally->unreached--;
    }
}

/* The tally's counter for a message that has been dealt with but not yet deleted. A purge has done
 * nothing to it by then, so there it still counts as unreached. */
static uint64_t *lingering(const tg_sweeper *self)
{
    return self->sender || self->feed ? &self->tally->undeleted : &self->tally->unreached;
}

/* The message was dealt with, but its lock was lost before the deletion. When the broker delivers
 * it again, it is deleted without being replayed twice. */
static void expect_again(tg_slot *held)
{
    held->sweeper->expected++;
    held->sweeper->passed = false;
    vacate(held, TG_PLAN_UNDELETED);
}

static void delete_held(tg_slot *held)
{
    held->phase = TG_SLOT_DELETING;
    if (held->taken)
        tg_taken_delete(held->taken);
    else
        expect_again(held);
}

void tg_slots_on_ended(void *slot, const tg_error *error)
{
    tg_slot *held = slot;
    tg_sweeper *self = held->sweeper;
    held->taken = NULL;
    if (held->phase != TG_SLOT_DELETING)
        return;
    if (!error) {
        --*lingering(self);
        self->tally->done++;
        vacate(held, TG_PLAN_OVER);
    } else if (error->code == TG_ERROR_LOCK_LOST) {
        expect_again(held);
    } else {
        tg_error failure;
        tg_fail(&failure, error->code, "cannot delete a dead letter: %s", error->text);
        tg_sweeper_stop(self, &failure);
        tg_slot_leave(held);
    }
}

void tg_slot_retake(tg_slot *held, tg_taken *taken)
{
    if (held->taken)
        tg_taken_pass(held->taken);
    held->taken = taken;
    tg_taken_claim(taken, held);
    if (held->phase == TG_SLOT_DELETING)
        delete_held(held);
}

static void succeed(tg_slot *held)
{
    tg_sweeper *self = held->sweeper;
    self->tally->unreached--;
    ++*lingering(self);
    tg_plan_entry *next = tg_plan_next(&self->plan, held->entry);
    if (next)
        next->turn = TG_TURN_NOW;
    tg_slot *waiting = successor(held);
    if (waiting && waiting->phase == TG_SLOT_WAITING)
        tg_list_append(&self->ready, &waiting->node);
    delete_held(held);
    tg_client_wake(self->client);
}

static void fail(tg_slot *held, const char *why)
{
    tg_sweeper *self = held->sweeper;
    self->tally->unreached--;
    tg_sweep_count_failure(self->job, held->entry->sequence_number, why);
    tg_slot_leave(held);
    tg_slots_hold_back(self, tg_plan_next(&self->plan, held->entry));
}

static void on_sent(tg_parcel *parcel, const tg_error *error)
{
    tg_slot *held = TG_CONTAINER_OF(parcel, tg_slot, parcel);
    if (!error) {
        tg_slot *member = held;
        uint32_t followers = held->followers;
        for (held->followers = 0; followers > 0; followers--, member = successor(member))
            succeed(member);
        succeed(member);
    } else if (error->code == TG_ERROR_NOT_ALLOWED && held->followers > 0) {
        /* Sending the messages singly shows whether the batch was refused or one of them, and
         * which. */
        break_up_batch(held, true);
        held->alone = true;
        held->phase = TG_SLOT_WAITING;
        tg_list_append(&held->sweeper->ready, &held->node);
    } else if (error->code == TG_ERROR_NOT_ALLOWED && held->entry != &held->unplanned) {
        fail(held, error->text);
    } else { /* without a plan, nothing tells which later messages have to stay behind this one */
        tg_error failure;
        tg_fail(&failure, error->code, "cannot send to %s: %s", held->sweeper->job->to,
                error->text);
        tg_sweeper_stop(held->sweeper, &failure);
        tg_slot_leave(held);
    }
}

void tg_slots_on_handled(void *context, uint32_t id, tg_verdict verdict, const char *why)
{
    tg_sweeper *self = context;
    tg_slot *held = &self->slots[id];
    self->unavailable = verdict == TG_UNAVAILABLE ? self->unavailable + 1 : 0;
    if (!why)
        succeed(held);
    else if (verdict == TG_CANCELLED && self->failure.code != 0)
        tg_slot_leave(held);
    else
        fail(held, why);
    if (self->unavailable == UNAVAILABLE_MAX) {
        tg_error failure;
        tg_fail(&failure, TG_ERROR_NETWORK, "the handler is unavailable: %s", why);
        tg_sweeper_stop(self, &failure);
    }
}

void tg_slots_take(tg_sweeper *self, tg_plan_entry *entry, tg_taken *taken,
                   const tg_message *message)
{
    tg_slot *held = TG_CONTAINER_OF(tg_list_pop(&self->free), tg_slot, node);
    const char *run = entry ? NULL : self->intake.run;
    self->in_hand++;
    self->expected -= entry != NULL;
    held->unplanned = (tg_plan_entry){0};
    held->entry = entry = entry ? entry : &held->unplanned;
    const bool dealt_with = entry->state == TG_PLAN_UNDELETED;
    entry->state = TG_PLAN_IN_HAND;
    entry->slot = (uint16_t)(held - self->slots);
    held->taken = taken;
    tg_taken_claim(taken, held);
    held->alone = false;
    if (dealt_with) {
        delete_held(held);
        return;
    }
    held->phase = TG_SLOT_WAITING;
    held->taken_ns = self->client->sched->now_ns;
    if (self->sender || self->feed)
        tg_copy_for_replay(self->intake.entity.broker, message, self->job->address, run,
                           &held->copy);
    if (entry->turn == TG_TURN_NOW)
        tg_list_append(&self->ready, &held->node);
    if (entry->next)
        tg_plan_next(&self->plan, entry)->turn = TG_TURN_SOON;
}

/* Sends the copy of `first`, with up to `most` - 1 that follow it in its session, as one batch.
 * Were they separate sends, a later one could be accepted after an earlier one was refused,
 * breaking the session's order. Returns how many went. */
static uint32_t send_copies(tg_slot *first, uint64_t most)
{
    tg_parcel *parcel = &first->parcel;
    size_t size = first->copy.len;
    for (tg_slot *next = successor(first); next && !first->alone; next = successor(next)) {
        size += next->copy.len;
        if (first->followers + 1 >= most || size > TG_SB_BATCH_BYTES)
            break;
        if (first->followers++ == 0)
            tg_sb_batch_add(&parcel->message, tg_buf_bytes(&first->copy));
        tg_sb_batch_add(&parcel->message, tg_buf_bytes(&next->copy));
        next->phase = TG_SLOT_WORKING;
    }
    if (first->followers == 0)
        tg_buf_move(&parcel->message, &first->copy);
    parcel->format = first->followers > 0 ? TG_SB_BATCH_FORMAT : 0;
    parcel->sent = on_sent;
    tg_parcel_send(parcel, first->sweeper->client, first->sweeper->sender,
                   first->entry != &first->unplanned);
    return first->followers + 1;
}

static void on_repaired(void *slot, tg_buf *repaired, const char *why)
{
    tg_slot *held = slot;
    tg_sweeper *self = held->sweeper;
    held->repair = NULL;
    if (!repaired) {
        fail(held, why);
    } else if (self->failure.code != 0) {
        tg_slot_leave(held);
    } else if (self->feed) {
        tg_feed_offer(self->feed, held->entry->slot, tg_buf_bytes(repaired));
    } else {
        tg_buf_move(&held->copy, repaired);
        (void)send_copies(held, 1);
    }
}

void tg_slots_start_ready(tg_sweeper *self)
{
    const uint64_t rate = self->job->sweep->rate;
    /* A batch is no more than a tenth of a second's worth. */
    const uint64_t batch_max =
        rate ? TG_MIN(rate / 10, TG_SB_BATCH_MESSAGES) : TG_SB_BATCH_MESSAGES;
    const uint64_t now_ns = self->client->sched->now_ns;
    /* The rate may catch up by 5 ms, for a timer that fired late. Time spent idle earns no
     * burst. */
    self->next_start_ns = TG_MAX(self->next_start_ns, now_ns - TG_MIN(now_ns, 5 * TG_MILLISECOND));
    for (tg_list *node; self->next_start_ns <= now_ns && (node = tg_list_pop(&self->ready));) {
        tg_slot *held = TG_CONTAINER_OF(node, tg_slot, node);
        uint32_t started = 1;
        held->phase = TG_SLOT_WORKING;
        if (self->job->repairer)
            held->repair = tg_repair_start(self->job->repairer, &held->copy, on_repaired, held);
        else if (self->sender)
            started = send_copies(held, batch_max);
        else if (self->feed)
            tg_feed_offer(self->feed, held->entry->slot, tg_buf_bytes(&held->copy));
        else
            succeed(held);
        self->next_start_ns += rate ? started * TG_SECOND / rate : 0;
    }
}
