/* Works through a plan: gives credit, sorts what arrives, keeps its locks, and decides when to end.
 */
#include "client/sweeper.h"
#include "servicebus/wire.h"

#include <stdlib.h>

/* With credit, and nothing for this long, the rest of the plan is locked by others or gone. */
#define QUIET_NS (5 * TG_SECOND)
/* How long a message is awaited once a later one has come. The queue is in the order of
 * dead-lettering, which is close to that of the sequence numbers. */
#define STRAGGLER_NS (500 * TG_MILLISECOND)
#define DRAIN_NS (2 * TG_SECOND)
enum {
    WINDOW_LEAST = 16,    /* under a low rate, which would only keep the others locked */
    PARTITION_SHIFT = 48, /* a sequence number starts with its partition */
};

/* Partitions are in no order among themselves. */
static bool ends_plan(const tg_plan *plan, int64_t sequence_number)
{
    return sequence_number >= plan->entries[plan->count - 1].sequence_number &&
           sequence_number >> PARTITION_SHIFT ==
               plan->entries[0].sequence_number >> PARTITION_SHIFT;
}

static void on_message(tg_client_link *link, const tg_amqp_transfer *transfer)
{
    tg_sweeper *self = TG_CONTAINER_OF(link, tg_sweeper, link);
    const tg_plan *plan = &self->plan;
    tg_held lock = {.id = transfer->id};
    tg_message message = {0};
    const bool readable = tg_sb_lock_token_of(transfer->tag, &lock.token) &&
                          tg_message_parse(&message, transfer->payload, NULL);
    const tg_sb_stamps stamps = tg_sb_stamps_of(&message);
    tg_plan_entry *entry = readable ? tg_plan_find(plan, stamps.sequence_number) : NULL;
    tg_bystanders_learn(&self->bystanders, stamps.locked_until_ms);
    self->received++;
    self->passed |= ends_plan(plan, stamps.sequence_number);
    if (stamps.sequence_number <= plan->entries[plan->count - 1].sequence_number) {
        self->heard_ns = self->client->sched->now_ns;
        self->in_vain++;
    }

    if (entry && entry->state == TG_PLAN_IN_HAND) { /* so its lock had run out */
        self->slots[entry->slot].held = lock;
        self->slots[entry->slot].relocked = true;
    } else if (!entry || entry->state == TG_PLAN_OVER || !self->receiving ||
               self->in_hand == self->window) {
        tg_bystanders_add(&self->bystanders, lock);
    } else {
        tg_slots_take(self, entry, lock, &message);
    }
}

static void grant_credit(tg_sweeper *self)
{
    const uint64_t now_ns = self->client->sched->now_ns;
    if (tg_amqp_link_credit(self->link.amqp) == 0)
        self->heard_ns = now_ns;
    const uint64_t quiet_ns = self->passed && self->in_hand == 0 ? STRAGGLER_NS : QUIET_NS;
    if (now_ns - self->heard_ns >= TG_MIN(quiet_ns, self->client->options->broker.timeout_ns))
        self->receiving = false;
    if (self->in_vain > 2 * self->plan.span + TG_CLIENT_WINDOW)
        tg_sweeper_stop(
            self, &(tg_error){TG_ERROR_LOCK_LOST,
                              "the same dead letters keep coming, as their locks run out in spite "
                              "of renewal: raise the entity's lock duration"});
    uint64_t credit = self->receiving && self->expected > 0 ? self->window - self->in_hand : 0;
    if (self->received < self->plan.span) /* so that those past the last selected are not locked */
        credit = TG_MIN(credit, self->plan.span - self->received);
    if (credit > tg_amqp_link_credit(self->link.amqp))
        tg_amqp_link_set_credit(self->link.amqp, (uint32_t)credit);
}

/* A lock that is lost shows when its message is deleted, or comes again. */
static void on_renewed(void *context, tg_value result, const tg_error *error)
{
    (void)result;
    (void)error;
    tg_slot *held = context;
    held->call = NULL;
}

static void tick(tg_sweeper *self)
{
    const uint64_t now_ns = self->client->sched->now_ns;
    tg_sweep_report(self->job);
    if (now_ns < self->next_tick_ns)
        return;
    self->next_tick_ns = now_ns + TG_SWEEP_TICK_NS;
    if (!self->link.amqp)
        return;
    tg_bystanders_renew(&self->bystanders);
    for (tg_slot *held = self->slots; held < self->slots + self->window; held++) {
        if (held->phase == TG_SLOT_WAITING && held->entry->turn == TG_TURN_UNSEEN &&
            now_ns - held->taken_ns >= STRAGGLER_NS)
            tg_slots_hold_back(self, held->entry);
        if (held->phase == TG_SLOT_FREE || held->call)
            continue;
        const uint64_t waited_ns = now_ns - held->since_ns;
        if (held->phase != TG_SLOT_DELETING && waited_ns >= self->bystanders.period_ns) {
            const tg_sb_caller caller = {tg_amqp_link_name(self->link.amqp), on_renewed, held};
            held->since_ns = now_ns;
            held->call =
                tg_sb_renew_locks(self->bystanders.management, &caller, &held->held.token, 1);
        } else if (held->phase == TG_SLOT_DELETING &&
                   waited_ns >= self->client->options->broker.timeout_ns) {
            tg_sweeper_stop(self,
                            &(tg_error){TG_ERROR_TIMEOUT, "the broker does not confirm deletions"});
            tg_amqp_link_abandon(self->link.amqp, NULL);
            self->link.amqp = NULL;
            return;
        }
    }
}

/* What has begun is seen through, unless the link is gone and nothing can be deleted any more. */
static void wind_down(tg_sweeper *self)
{
    const bool broken = !self->link.amqp;
    if (self->feed)
        tg_feed_recall(self->feed, broken ? TG_CANCEL_SHUTDOWN : TG_CANCEL_PAUSE);
    for (tg_slot *held = self->slots; held < self->slots + self->window; held++) {
        const bool handling = self->feed && held->phase == TG_SLOT_WORKING;
        const bool backing_off = tg_timer_is_set(&held->parcel.retry);
        if (held->phase == TG_SLOT_WAITING || backing_off ||
            (broken && held->phase != TG_SLOT_FREE && !handling))
            tg_slot_leave(held);
    }
}

static void heed_stops(tg_sweeper *self)
{
    tg_error error;
    if (!tg_client_is_up(self->client, &error) || !tg_client_may_go_on(self->client, &error))
        tg_sweeper_stop(self, &error);
    if (!self->link.amqp && self->failure.code == 0) {
        tg_fail(&error, self->link.error.code, "cannot go on receiving from %s: %s",
                self->job->address, self->link.error.text);
        tg_sweeper_stop(self, &error);
    }
}

static void work(tg_sweeper *self)
{
    for (;;) {
        tick(self);
        heed_stops(self);
        if (self->failure.code == 0)
            grant_credit(self);
        if (self->failure.code == 0)
            tg_slots_start_ready(self);
        else
            wind_down(self);
        if (self->in_hand == 0 && (self->expected == 0 || !self->receiving))
            return;
        tg_client_run(self->client, tg_list_empty(&self->ready)
                                        ? self->next_tick_ns
                                        : TG_MIN(self->next_tick_ns, self->next_start_ns));
    }
}

/* Credit has to be gone first, or the released would be sent to us again. */
static void let_go(tg_sweeper *self)
{
    tg_client *client = self->client;
    self->receiving = false;
    if (self->link.amqp && tg_amqp_link_credit(self->link.amqp) > 0)
        tg_amqp_link_drain(self->link.amqp);
    uint64_t deadline_ns = client->sched->now_ns + DRAIN_NS;
    for (; self->link.amqp && tg_amqp_link_draining(self->link.amqp); tick(self)) {
        if (client->sched->now_ns >= deadline_ns)
            tg_amqp_link_set_credit(self->link.amqp, 0);
        tg_client_run(client, self->next_tick_ns);
    }
    for (uint64_t unconfirmed = UINT64_MAX; self->link.amqp; tick(self)) {
        if (self->bystanders.unconfirmed != unconfirmed)
            deadline_ns = client->sched->now_ns + client->options->broker.timeout_ns;
        if (tg_bystanders_release(&self->bystanders) || client->sched->now_ns >= deadline_ns)
            return;
        unconfirmed = self->bystanders.unconfirmed;
        tg_client_run(client, self->next_tick_ns);
    }
}

static void make_slots(tg_sweeper *self)
{
    const tg_sweep_job *job = self->job;
    uint64_t window = tg_sweep_window(self->plan.largest_message);
    if (job->sweep->rate > 0)
        window = TG_MIN(window, TG_MAX(job->sweep->rate, WINDOW_LEAST));
    if (job->handler)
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

static bool carry_out(tg_sweeper *self, tg_error *error)
{
    const tg_sweep_job *job = self->job;
    tg_client *client = self->client;
    const tg_policy *policy = &client->options->policy;
    tg_bystanders_init(&self->bystanders, &self->link, tg_client_management(client, job->address));
    tg_error refusal;
    if (!tg_client_attach(client, &self->link, job->address, true, &refusal))
        return tg_fail(error, refusal.code, "cannot receive from %s: %s", job->address,
                       refusal.text);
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
    self->next_start_ns = client->sched->now_ns;

    work(self);
    let_go(self);

    tg_client_detach(&self->link);
    tg_bystanders_fini(&self->bystanders);
    tg_feed_free(self->feed);
    if (job->handler)
        tg_builtin_close(job->handler, handler);
    free(self->slots);
    return self->failure.code == 0 || tg_fail(error, self->failure.code, "%s", self->failure.text);
}

bool tg_sweep_service_bus(tg_sweep_job *job, tg_error *error)
{
    tg_sweeper self = {job, job->client, job->tally,
                       .link = {.message = on_message, .outcome = tg_slots_on_outcome}};
    bool ok = tg_plan_make(&self.plan, job, error);
    if (ok && self.plan.count > 0 && !job->sweep->dry_run)
        ok = tg_sweep_confirm(job, error) && carry_out(&self, error);
    tg_plan_fini(&self.plan);
    return ok;
}
