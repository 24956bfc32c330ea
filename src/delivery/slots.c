#include "delivery/slots.h"

#include "delivery/queue.h"

#include <stdlib.h>

/* A core gives slots up when it has not needed them for this long, and two round trips. */
#define DEMAND_PERIOD_NS (100 * TG_MILLISECOND)
#define LOAD_PERIOD_NS (25 * TG_MILLISECOND)

/* Times are the policy's. */
struct tg_slots {
    tg_slot_grant grant;
    uint32_t wants;
    uint32_t busiest; /* in this period */
    uint64_t period_ends_ns;
    uint64_t received; /* by the last turn */
    tg_alarm period_end;

    tg_load load;
    bool is_pressed; /* at some time since `load` was reset, every slot was in use */
    uint64_t load_due_ns;
};

static uint64_t end_of_period_ns(const tg_context *context)
{
    return context->policy_time->now_ns + DEMAND_PERIOD_NS + 2 * context->pace.round_trip_ns;
}

void tg_slots_init(tg_context *context)
{
    context->slots = TG_NEW(struct tg_slots);
    *context->slots = (struct tg_slots){.wants = TG_WANTS_ALL,
                                        .period_ends_ns = end_of_period_ns(context),
                                        .period_end = tg_alarm_for(context, tg_wake)};
}

void tg_slots_fini(tg_context *context)
{
    tg_timer_cancel(context->policy_time, &context->slots->period_end.timer);
    free(context->slots);
}

tg_load *tg_slots_load(const tg_context *context)
{
    return context->policy->tunes_concurrency ? &context->slots->load : NULL;
}

/* True if other cores have to hear of it. */
static bool report(tg_context *context, uint32_t in_use)
{
    struct tg_slots *self = context->slots;
    const uint64_t now_ns = context->policy_time->now_ns;
    if (context->gate.flow != TG_FLOWING) /* probes say nothing about room */
        self->load = (tg_load){0};
    self->load.has_paused = context->team->throttled_until_ns > now_ns;
    self->load.pressed = self->is_pressed ? self->load.successes + self->load.overloads : 0;
    self->grant =
        tg_slot_ledger_report(context->team->slots, &(tg_slot_report){context->core, self->wants,
                                                                      in_use, &self->load, now_ns});
    self->load = (tg_load){.overloads_since_ns = self->grant.cut_ns};
    self->is_pressed = in_use >= self->grant.slots;
    self->load_due_ns = now_ns + LOAD_PERIOD_NS;
    context->gate.slots = TG_MAX(self->grant.slots, 1);
    context->gate.has_no_slot = self->grant.slots == 0;
    return self->grant.concerns_others;
}

void tg_slots_read_news(tg_context *context, uint32_t in_use)
{
    if (report(context, in_use))
        tg_team_announce(context->team);
}

static bool has_work_waiting(const tg_context *context)
{
    return context->gate.flow != TG_SHUT &&
           (tg_queue_first(context, TG_LINE_READY) || tg_queue_first(context, TG_LINE_DUE) ||
            tg_queue_first(context, TG_LINE_ASIDE));
}

/* The number of slots that the core asks for rises at once, and falls only at the end of a period.
 * True if that is to be reported. */
static bool review_demand(tg_context *context, uint32_t in_use)
{
    struct tg_slots *self = context->slots;
    const uint32_t slots = self->grant.slots;
    const uint32_t demand = in_use > 0 ? in_use : has_work_waiting(context);
    const uint64_t received = tg_counter_read(&context->stats->received);
    const uint32_t wanted_before = self->wants;
    /* An inline call has ended by now, so any arrival counts as one busy slot. */
    self->busiest = TG_MAX(TG_MAX(self->busiest, demand), received != self->received);
    self->received = received;
    const uint32_t wants = tg_slots_wanted(self->busiest, slots);
    const bool is_over = context->policy_time->now_ns >= self->period_ends_ns;
    if (is_over || wants == TG_WANTS_ALL || self->wants == 0)
        self->wants = wants;
    if (is_over) {
        self->busiest = demand;
        self->period_ends_ns = end_of_period_ns(context);
    }
    const bool awaits_turn = slots == 0 && demand > 0;
    if ((awaits_turn || tg_slots_wanted(demand, slots) != self->wants) &&
        !tg_timer_is_set(&self->period_end.timer))
        tg_timer_at(context->policy_time, &self->period_end.timer, self->period_ends_ns);
    return self->wants != wanted_before || (awaits_turn && is_over);
}

static bool is_load_due(const tg_context *context)
{
    const struct tg_slots *self = context->slots;
    return self->load.overloads >= TG_OVERLOADS_LEAST ||
           (self->load.successes + self->load.overloads > 0 &&
            context->policy_time->now_ns >= self->load_due_ns);
}

void tg_slots_review(tg_context *context, uint32_t in_use, uint32_t usable)
{
    struct tg_slots *self = context->slots;
    const tg_slot_grant before = self->grant;
    self->is_pressed |= in_use >= TG_MIN(usable, before.slots);
    const bool has_new_demand = context->team->cores > 1 && review_demand(context, in_use);
    const bool has_freed = before.kept > 0 && in_use < before.slots + before.kept;
    if (!has_new_demand && !has_freed && !is_load_due(context))
        return;
    if (report(context, in_use) || self->grant.slots != before.slots)
        tg_team_announce(context->team);
}
