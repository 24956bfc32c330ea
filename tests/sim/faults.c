/* What goes wrong, and when. A fault first brings traffic, and strikes a few steps later, so that
 * most land in the middle of something and few in idle time. */
#include "base/units.h"
#include "sim/world.h"

#include <stdlib.h>

enum {
    STEPS_TO_STRIKE_MAX = 60
};

typedef struct sim_fault sim_fault;

typedef struct fault_kind {
    const char *name;
    void (*strike)(sim_fault *fault);
    void (*heal)(sim_fault *fault); /* after its span; or NULL */
    bool disturbs;                  /* it may cost messages a delivery, or have them run twice */
    unsigned weight;
} fault_kind;

struct sim_fault {
    sim_world *world;
    const fault_kind *kind;
    tg_list node, armed_node;
    tg_timer timer;
    unsigned messages, steps_left, flaps_left;
    uint64_t span_ns;
    sim_outage outage;
    /* Drawn as it strikes. The process is NULL if none is running. */
    sim_process *process;
    sim_core *core;
    broker_entity *entity;
};

void sim_disturb(sim_world *world, uint64_t span_ns)
{
    /* A dead connection is noticed at both ends and dialled again, and its locks run out. */
    const uint64_t aftermath_ns = 10 * TG_MINUTE + world->plan.entity.lock_duration_ns;
    world->disturbed_until_ns =
        TG_MAX(world->disturbed_until_ns, world->time.now_ns + span_ns + aftermath_ns);
}

static bool coin(const sim_fault *fault)
{
    return sim_chance(&fault->world->random, 50);
}

static void begin_outage(sim_fault *fault)
{
    fault->world->outage = fault->outage;
}

static void end_outage(sim_fault *fault)
{
    fault->world->outage = SIM_UP;
}

static void restart(sim_fault *fault)
{
    sim_process_stop(fault->process, fault->span_ns);
}

static void set_paused(const sim_fault *fault, bool paused)
{
    atomic_store(&fault->process->team->paused, paused);
    tg_team_announce(fault->process->team);
}

static void pause_process(sim_fault *fault)
{
    set_paused(fault, true);
}

static void resume_process(sim_fault *fault)
{
    if (fault->process->cores_running > 0)
        set_paused(fault, false);
}

static void isolate(sim_fault *fault)
{
    tg_breaker_isolate(fault->process->team->breaker, fault->world->time.now_ns);
}

static void reset(sim_fault *fault)
{
    if (fault->process->cores_running > 0)
        tg_breaker_reset(fault->process->team->breaker, fault->world->time.now_ns);
}

static void resize(sim_fault *fault)
{
    sim_process *process = fault->process;
    const uint32_t slots =
        (uint32_t)sim_between(&fault->world->random, fault->world->plan.cores, 16);
    process->most_slots = TG_MAX(process->most_slots, slots);
    atomic_store(&process->team->concurrency, slots);
    tg_team_announce(process->team);
}

static void break_inbox(sim_fault *fault)
{
    memory_inbox *inbox = fault->process->inbox;
    fault->world->has_refused_writes |= inbox != NULL;
    if (inbox)
        *(coin(fault) ? &inbox->down : &inbox->full) = true;
}

static void mend_inbox(sim_fault *fault)
{
    memory_inbox *inbox = fault->process->inbox;
    if (inbox && !fault->process->crashed)
        inbox->down = inbox->full = false;
}

static void refuse_sends(sim_fault *fault)
{
    static const char *const conditions[] = {"amqp:resource-limit-exceeded",
                                             "com.microsoft:server-busy", "amqp:internal-error",
                                             "amqp:unauthorized-access"};
    const size_t which = tg_random_below(&fault->world->random, TG_COUNT_OF(conditions));
    fault->world->has_refused_writes = true;
    if (fault->world->plan.shape == SIM_NIMBUS)
        fault->entity = fault->world->entrance;
    broker_refuse_sends(fault->entity, conditions[which]);
    broker_refuse_sends(fault->world->dead_letters, conditions[which]);
}

static void accept_sends(sim_fault *fault)
{
    broker_refuse_sends(fault->entity, NULL);
    broker_refuse_sends(fault->world->dead_letters, NULL);
}

static void crash(sim_fault *fault)
{
    sim_process_crash(fault->process, fault->span_ns);
}

static void freeze(sim_fault *fault)
{
    const uint64_t until_ns = fault->world->time.now_ns + fault->span_ns;
    const bool whole = coin(fault);
    for (sim_core *core = fault->process->cores; core < fault->process->cores + SIM_CORES_MAX;
         core++) {
        if (whole || core == fault->core)
            core->frozen_until_ns = TG_MAX(core->frozen_until_ns, until_ns);
    }
}

static void reset_connection(sim_fault *fault)
{
    wire_reset(&fault->core->worker.wire);
}

static void stall_connection(sim_fault *fault)
{
    const uint64_t ways = 1 + tg_random_below(&fault->world->random, 3);
    wire_stall(&fault->core->worker.wire, ways & 1 ? fault->span_ns : 0,
               ways & 2 ? fault->span_ns : 0);
}

static void drop_connections(sim_fault *fault)
{
    broker_drop_connections(fault->world->broker, coin(fault) ? "amqp:connection:forced" : NULL);
    fault->world->unreachable = coin(fault);
}

static void let_dials_through(sim_fault *fault)
{
    fault->world->unreachable = false;
}

static void detach_links(sim_fault *fault)
{
    broker_detach_links(fault->entity, coin(fault) ? "amqp:internal-error" : NULL);
}

static void silence_links(sim_fault *fault)
{
    if (fault->world->plan.shape != SIM_PLAIN) /* only Service Bus is known to do that */
        broker_silence_links(fault->entity);
}

static void disable(sim_fault *fault)
{
    broker_set_disabled(fault->entity, true);
}

static void enable(sim_fault *fault)
{
    broker_set_disabled(fault->entity, false);
}

static void throttle(sim_fault *fault)
{
    broker_throttle(fault->world->broker, fault->span_ns);
}

static void expire_locks(sim_fault *fault)
{
    fault->world->has_lied = true;
    broker_expire_locks(fault->entity);
}

/* Far enough, at times, for tokens to expire or be refused. */
static void step_clock(sim_fault *fault)
{
    sim_world *world = fault->world;
    world->has_lied = true;
    const uint64_t step_ns = sim_between(&world->random, 100 * TG_MILLISECOND, 2 * SIM_HOUR);
    world->clock_error_ns = coin(fault) ? (int64_t)step_ns : -(int64_t)step_ns;
    world->latest_clock_ns =
        TG_MAX(world->latest_clock_ns, world->time.now_ns + fault->span_ns + step_ns);
}

static void set_clock_right(sim_fault *fault)
{
    fault->world->clock_error_ns = 0;
}

static const fault_kind kinds[] = {
    {"outage", begin_outage, end_outage, false, 10}, /* first, and in every run */
    {"traffic", NULL, NULL, false, 1},
    {"restart", restart, NULL, false, 2},
    {"pause", pause_process, resume_process, false, 1},
    {"isolate", isolate, reset, false, 1},
    {"resize", resize, NULL, false, 1},
    {"inbox fault", break_inbox, mend_inbox, false, 2},
    {"refused sends", refuse_sends, accept_sends, false, 2},
    {"crash", crash, NULL, true, 5},
    {"freeze", freeze, NULL, true, 2},
    {"reset connection", reset_connection, NULL, true, 4},
    {"stalled connection", stall_connection, NULL, true, 3},
    {"dropped connections", drop_connections, let_dials_through, true, 2},
    {"detach", detach_links, NULL, true, 3},
    {"silent links", silence_links, NULL, true, 1},
    {"disabled entity", disable, enable, true, 1},
    {"throttling", throttle, NULL, true, 2},
    {"expired locks", expire_locks, NULL, true, 2},
    {"clock step", step_clock, set_clock_right, true, 2},
};

static void choose_victims(sim_fault *fault)
{
    sim_world *world = fault->world;
    unsigned candidates = 0;
    fault->process = NULL;
    TG_LIST_EACH (node, &world->processes) {
        sim_process *process = TG_CONTAINER_OF(node, sim_process, node);
        if (!process->crashed && tg_random_below(&world->random, ++candidates) == 0)
            fault->process = process;
    }
    if (fault->process)
        fault->core = &fault->process->cores[tg_random_below(&world->random, world->plan.cores)];
    fault->entity = world->sources[tg_random_below(&world->random, world->source_count)];
}

static void arm(tg_timer *timer);

static void heal(tg_timer *timer)
{
    sim_fault *fault = TG_CONTAINER_OF(timer, sim_fault, timer);
    sim_world *world = fault->world;
    if (fault->kind->heal && (fault->process || fault->kind == kinds)) {
        sim_trace(world, "-- %s ends", fault->kind->name);
        fault->kind->heal(fault);
    }
    if (fault->flaps_left > 0) {
        fault->flaps_left--;
        timer->fire = arm;
        tg_timer_after(&world->time.sched, timer, tg_random_below(&world->random, fault->span_ns));
        return;
    }
    tg_list_remove(&fault->node);
    free(fault);
}

static void strike(tg_timer *timer)
{
    sim_fault *fault = TG_CONTAINER_OF(timer, sim_fault, timer);
    sim_world *world = fault->world;
    const fault_kind *kind = fault->kind;
    tg_list_remove(&fault->armed_node);
    choose_victims(fault);
    if (kind->strike && (fault->process || kind == kinds)) {
        sim_trace(world, "-- %s for %s (process %d, outage %d)", kind->name,
                  tg_duration_text(fault->span_ns).text,
                  fault->process ? (int)fault->process->number : -1, (int)fault->outage);
        if (kind->disturbs)
            sim_disturb(world, fault->span_ns);
        kind->strike(fault);
    }
    timer->fire = heal;
    tg_timer_at(&world->time.sched, timer, world->time.now_ns + fault->span_ns);
}

static void arm(tg_timer *timer)
{
    sim_fault *fault = TG_CONTAINER_OF(timer, sim_fault, timer);
    sim_world *world = fault->world;
    sim_publish(world, fault->messages);
    fault->messages = (fault->messages + 3) / 4;
    fault->steps_left = (unsigned)tg_random_below(&world->random, STEPS_TO_STRIKE_MAX);
    tg_list_append(&world->armed, &fault->armed_node);
    timer->fire = strike;
    tg_timer_after(&world->time.sched, timer, TG_MINUTE);
}

/* Within a turn, a process can still die, as when memory runs out, and the dependency can fail. */
void sim_faults_step(sim_world *world, bool within_turn)
{
    TG_LIST_EACH (node, &world->armed) {
        sim_fault *fault = TG_CONTAINER_OF(node, sim_fault, armed_node);
        if (fault->steps_left > 0)
            fault->steps_left--;
        else if (!within_turn || fault->kind->strike == crash || fault->kind == kinds)
            strike(&fault->timer);
    }
}

static const fault_kind *draw_kind(sim_world *world)
{
    const fault_kind *drawn = kinds;
    unsigned total = drawn->weight;
    for (size_t i = 1; i < TG_COUNT_OF(kinds); i++) {
        if (!(world->plan.fault_kinds >> i & 1) || (kinds[i].disturbs && world->plan.spares_broker))
            continue;
        total += kinds[i].weight;
        if (tg_random_below(&world->random, total) < kinds[i].weight)
            drawn = &kinds[i];
    }
    return drawn;
}

static sim_fault *add_fault(sim_world *world, const fault_kind *kind, uint64_t after_ns)
{
    sim_fault *fault = TG_NEW(sim_fault);
    fault->world = world;
    fault->kind = kind;
    fault->timer.fire = arm;
    tg_list_append(&world->faults, &fault->node);
    tg_timer_after(&world->time.sched, &fault->timer, after_ns);
    return fault;
}

void sim_faults_plan(sim_world *world)
{
    static const sim_outage outages[] = {SIM_FAILING,  SIM_FAILING, SIM_FAILING,    SIM_REFUSING,
                                         SIM_REFUSING, SIM_HANGING, SIM_THROTTLING, SIM_ERRATIC};
    const sim_plan *plan = &world->plan;
    tg_random *random = &world->random;
    tg_list_init(&world->faults);
    tg_list_init(&world->armed);
    for (unsigned i = 0; i < plan->faults; i++) {
        const fault_kind *kind = draw_kind(world);
        sim_fault *fault = add_fault(world, kind, tg_random_below(random, plan->storm_ns));
        fault->messages = plan->messages / plan->faults + 1;
        const uint64_t longest_ns = sim_chance(random, 25) ? 10 * TG_MINUTE : 90 * TG_SECOND;
        const uint64_t least_ns = sim_chance(random, 50) ? TG_MILLISECOND : TG_SECOND;
        const uint64_t most_ns = kind == kinds ? 40 * world->options->breaker.break_ns : TG_NEVER;
        fault->span_ns = sim_between(random, least_ns, TG_MIN(most_ns, longest_ns));
        if (kind == kinds)
            fault->outage = outages[tg_random_below(random, TG_COUNT_OF(outages))];
        if (fault->span_ns < 10 * TG_SECOND && sim_chance(random, kind == kinds ? 30 : 10))
            fault->flaps_left = (unsigned)sim_between(random, 1, 8);
    }
    if (plan->long_outage_ns > 0) {
        sim_fault *fault = add_fault(world, kinds, plan->storm_ns + 15 * TG_MINUTE);
        fault->span_ns = plan->long_outage_ns;
        fault->outage = sim_chance(random, 50) ? SIM_FAILING : SIM_REFUSING;
        fault->messages = plan->messages;
    }
}
