/* The course of a sweep on any broker: from the first credit until nothing is in hand. */
#include "client/sweeper.h"

#include <stdlib.h>

enum {
    /* A low --rate shrinks the window, as messages that wait for their turn only hold locks; but
     * not below this. It is also the window for each handler slot. */
    WINDOW_LEAST = 16
};

static void on_arrived(tg_intake *intake, tg_taken *taken, const tg_message *message)
{
    tg_sweeper *self = TG_CONTAINER_OF(intake, tg_sweeper, intake);
    if (self->receiving)
        self->sort(self, taken, message);
    else
        tg_taken_pass(taken);
}

void tg_sweeper_ask_for(const tg_sweeper *self, uint64_t credit)
{
    if (self->receiving && credit > tg_amqp_link_credit(self->intake.link.amqp))
        tg_amqp_link_set_credit(self->intake.link.amqp, (uint32_t)credit);
}

static void tick(tg_sweeper *self)
{
    const uint64_t now_ns = self->client->sched->now_ns;
    tg_sweep_report(self->job);
    if (now_ns < self->next_tick_ns)
        return;
    self->next_tick_ns = now_ns + TG_SWEEP_TICK_NS;
    for (tg_slot *held = self->slots; held < self->slots + self->window; held++) {
        if (held->phase == TG_SLOT_WAITING && held->entry->turn == TG_TURN_UNSEEN &&
            now_ns - held->taken_ns >= TG_STRAGGLER_NS)
            tg_slots_hold_back(self, held->entry);
    }
}

/* After a failure or a stop, gives up the messages that are waiting, being repaired or backing off.
 * Sends and handler calls that are under way may finish, unless the link is gone, since their
 * messages could then not be deleted anyway. */
static void wind_down(tg_sweeper *self)
{
    const bool broken = !self->intake.link.amqp;
    if (self->feed)
        tg_feed_recall(self->feed, broken ? TG_CANCEL_SHUTDOWN : TG_CANCEL_PAUSE);
    for (tg_slot *held = self->slots; held < self->slots + self->window; held++) {
        const bool handling = self->feed && held->phase == TG_SLOT_WORKING;
        const bool backing_off = tg_timer_is_set(&held->parcel.retry);
        if (held->phase == TG_SLOT_WAITING || held->repair || backing_off ||
            (broken && held->phase != TG_SLOT_FREE && !handling))
            tg_slot_leave(held);
    }
}

static void heed_stops(tg_sweeper *self)
{
    tg_error error;
    if (self->failure.code != 0)
        return;
    if (!tg_client_is_up(self->client, &error) || !tg_client_may_go_on(self->client, &error))
        tg_sweeper_stop(self, &error);
    else if (self->intake.failure.code != 0)
        tg_sweeper_stop(self, &self->intake.failure);
}

static void work(tg_sweeper *self)
{
    for (;;) {
        tick(self);
        heed_stops(self);
        if (self->failure.code == 0)
            tg_slots_start_ready(self);
        if (self->receiving)
            self->ask(self);
        if (self->failure.code != 0)
            wind_down(self);
        if (self->in_hand == 0 && !self->receiving)
            return;
        tg_client_run(self->client, tg_list_empty(&self->ready)
                                        ? self->next_tick_ns
                                        : TG_MIN(self->next_tick_ns, self->next_start_ns));
    }
}

static void make_slots(tg_sweeper *self)
{
    const tg_sweep_job *job = self->job;
    uint64_t window = tg_sweep_window(self->plan.largest_message);
    if (job->sweep->rate > 0)
        window = TG_MIN(window, TG_MAX(job->sweep->rate, WINDOW_LEAST));
    if (job->handler || job->repairer)
        window = TG_MIN(window, (uint64_t)WINDOW_LEAST * self->client->options->policy.concurrency);
    self->window = (uint32_t)window;
    self->slots = tg_calloc(window, sizeof *self->slots);
    tg_list_init(&self->free);
    tg_list_init(&self->ready);
    for (tg_slot *held = self->slots; held < self->slots + window; held++) {
        held->sweeper = self;
        tg_list_append(&self->free, &held->node);
    }
}

bool tg_sweeper_run(tg_sweeper *self, tg_error *error)
{
    const tg_sweep_job *job = self->job;
    tg_client *client = self->client = job->client;
    const tg_policy *policy = &client->options->policy;
    self->tally = job->tally;
    self->intake = (tg_intake){.arrived = on_arrived, .ended = tg_slots_on_ended};
    if (!tg_intake_open(&self->intake, client, job->address, error))
        return false;
    make_slots(self);
    tg_handler handler = {0};
    if (job->handler) {
        handler =
            tg_builtin_open(job->handler, client->loop, &client->silence, policy->concurrency);
        self->feed = tg_feed_new(&(tg_feed_config){policy, job->origin, client->amqp,
                                                   tg_loop_mailbox(client->loop), handler,
                                                   tg_slots_on_handled, self});
    } else if (job->to) {
        self->sender = tg_client_sender(client, job->to);
    }
    self->expected = self->plan.count;
    self->receiving = true;
    self->heard_ns = self->next_start_ns = client->sched->now_ns;

    work(self);

    tg_intake_close(&self->intake);
    tg_feed_free(self->feed);
    if (job->handler)
        tg_builtin_close(job->handler, handler);
    free(self->slots);
    const tg_error *failure = self->failure.code != 0 ? &self->failure : &self->intake.failure;
    return failure->code == 0 || tg_fail(error, failure->code, "%s", failure->text);
}
