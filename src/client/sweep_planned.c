/* A sweep on a broker that can peek: it knows which messages to wait for. */
#include "client/sweeper.h"
#include "servicebus/wire.h"

/* With credit, and nothing for this long, the rest of the plan is locked by others or gone. */
#define QUIET_NS (5 * TG_SECOND)

typedef struct follower {
    tg_sweeper sweeper;
    uint64_t received;
    /* Arrivals within the plan's range since an awaited message last came. If this keeps growing,
     * locks are running out and the same messages are coming round again. */
    uint64_t in_vain;
} follower;

static void sort(tg_sweeper *sweeper, tg_taken *taken, const tg_message *message)
{
    follower *self = TG_CONTAINER_OF(sweeper, follower, sweeper);
    const tg_plan *plan = &sweeper->plan;
    const int64_t number = message ? tg_sb_stamps_of(message).sequence_number : 0;
    const int64_t last = plan->entries[plan->count - 1].sequence_number;
    tg_plan_entry *entry = message ? tg_plan_find(plan, number) : NULL;
    self->received++;
    /* On a partitioned entity, a high number says nothing of what the other partitions still
     * hold. */
    sweeper->passed |= number >= last && !plan->is_partitioned;
    if (number <= last || (plan->is_partitioned && self->received <= plan->span))
        sweeper->heard_ns = sweeper->client->sched->now_ns;
    self->in_vain += number <= last;

    if (entry && entry->state == TG_PLAN_IN_HAND) {
        tg_slot_retake(&sweeper->slots[entry->slot], taken);
    } else if (!entry || entry->state == TG_PLAN_OVER || tg_list_empty(&sweeper->free)) {
        tg_taken_pass(taken);
    } else {
        if (entry->state == TG_PLAN_EXPECTED)
            self->in_vain = 0;
        tg_slots_take(sweeper, entry, taken, message);
    }
}

static void ask(tg_sweeper *sweeper)
{
    const follower *self = TG_CONTAINER_OF(sweeper, follower, sweeper);
    const tg_plan *plan = &sweeper->plan;
    const uint64_t now_ns = sweeper->client->sched->now_ns;
    if (tg_amqp_link_credit(sweeper->intake.link.amqp) == 0)
        sweeper->heard_ns = now_ns;
    const uint64_t quiet_ns = sweeper->passed && sweeper->in_hand == 0 ? TG_STRAGGLER_NS : QUIET_NS;
    if (now_ns - sweeper->heard_ns >=
            TG_MIN(quiet_ns, sweeper->client->options->broker.timeout_ns) ||
        (sweeper->expected == 0 && sweeper->in_hand == 0))
        sweeper->receiving = false;
    if (self->in_vain >
        (plan->is_partitioned ? TG_INTAKE_PASSED_MAX : 2 * plan->span) + TG_CLIENT_WINDOW)
        tg_sweeper_stop(sweeper,
                        &(tg_error){TG_ERROR_LOCK_LOST,
                                    "the same dead letters keep coming, as their locks run out in "
                                    "spite of renewal: raise the entity's lock duration"});
    uint64_t credit = sweeper->expected > 0 ? sweeper->window - sweeper->in_hand : 0;
    if (self->received < plan->span) /* so that those past the last selected are not locked */
        credit = TG_MIN(credit, plan->span - self->received);
    tg_sweeper_ask_for(sweeper, credit);
}

bool tg_sweep_planned(tg_sweep_job *job, tg_error *error)
{
    follower self = {.sweeper = {.job = job, .sort = sort, .ask = ask}};
    tg_plan *plan = &self.sweeper.plan;
    bool ok = tg_plan_make(plan, job, error);
    if (ok && plan->count > 0 && !job->sweep->dry_run)
        ok = tg_sweep_confirm(job, error) && tg_sweeper_run(&self.sweeper, error) &&
             tg_plan_count_missed(plan, job, error);
    tg_plan_fini(plan);
    return ok;
}
