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
    bool touches_links;             /* it may cost messages a delivery, or have them run twice */
    unsigned weight;
} fault_kind;

struct sim_fault {
    sim_world *world;
    const fault_kind *kind;
    tg_list node, armed_node;
    tg_timer timer;
    unsigned messages, burst, steps_left, flaps_left;
    uint64_t least_gap_ns; /* between two flaps */
    uint64_t span_ns;
    sim_outage outage;
    /* Drawn as it strikes. The process is NULL if none is running. */
    sim_process *process;
    sim_core *core;
    broker_entity *entity;
};

static bool coin(const sim_fault *fault)
{
    return sim_chance(&fault->world->random, 50);
}

static void begin_outage(sim_fault *fault)
{
    sim_set_outage(fault->world, fault->outage);
}

static void end_outage(sim_fault *fault)
{
    sim_set_outage(fault->world, (sim_outage){SIM_OK});
}

static void restart(sim_fault *fault)
{
    sim_process_stop(fault->process, fault->span_ns);
}

static void pause_process(sim_fault *fault)
{
    sim_process_pause(fault->process, true);
}

static void resume_process(sim_fault *fault)
{
    if (fault->process->cores_running > 0)
        sim_process_pause(fault->process, false);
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
    for (unsigned index = 0; index < SIM_CORES_MAX; index++)
        process->cores[index].successes = 0;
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
    broker_refuse_sends(fault->world->replies, conditions[which]);
}

static void accept_sends(sim_fault *fault)
{
    broker_refuse_sends(fault->entity, NULL);
    broker_refuse_sends(fault->world->dead_letters, NULL);
    broker_refuse_sends(fault->world->replies, NULL);
}

static void crash(sim_fault *fault)
{
    sim_process_crash(fault->process, fault->span_ns);
}

static void freeze(sim_fault *fault)
{
    const uint64_t until_ns = fault->world->time.now_ns + fault->span_ns;
    const bool whole = coin(fault);
    for (sim_core *core = fault->process->cores;
         core < fault->process->cores + fault->world->plan.cores; core++) {
        if (whole || core == fault->core) {
            core->frozen_until_ns = TG_MAX(core->frozen_until_ns, until_ns);
            sim_touch_core(core, fault->span_ns, SIM_CHARGED_BY_FAULT);
        }
    }
}

void sim_cut_connection(sim_core *core)
{
    sim_touch_connection(core, 0);
    wire_reset(&core->worker.wire);
}

static void reset_connection(sim_fault *fault)
{
    sim_cut_connection(fault->core);
}

static void stall_connection(sim_fault *fault)
{
    const uint64_t ways = 1 + tg_random_below(&fault->world->random, 3);
    sim_touch_connection(fault->core, fault->span_ns);
    wire_stall(&fault->core->worker.wire, ways & 1 ? fault->span_ns : 0,
               ways & 2 ? fault->span_ns : 0);
}

static void drop_connections(sim_fault *fault)
{
    sim_touch_all(fault->world, 0);
    broker_drop_connections(fault->world->broker, coin(fault) ? "amqp:connection:forced" : NULL);
    fault->world->unreachable = coin(fault);
}

static void let_dials_through(sim_fault *fault)
{
    fault->world->unreachable = false;
}

static void detach_links(sim_fault *fault)
{
    sim_touch_entity(fault->world, fault->entity);
    broker_detach_links(fault->entity, coin(fault) ? "amqp:internal-error" : NULL);
}

static void silence_links(sim_fault *fault)
{
    if (fault->world->plan.shape == SIM_PLAIN) /* only Service Bus is known to do that */
        return;
    sim_touch_entity(fault->world, fault->entity);
    broker_silence_links(fault->entity);
}

static void disable(sim_fault *fault)
{
    sim_touch_entity(fault->world, fault->entity);
    broker_set_disabled(fault->entity, true);
}

static void enable(sim_fault *fault)
{
    broker_set_disabled(fault->entity, false);
}

static void throttle(sim_fault *fault)
{
    sim_touch_all(fault->world, fault->span_ns);
    broker_throttle(fault->world->broker, fault->span_ns);
}

/* Locks can still be renewed, so this excuses nothing, unless a stop has no time to wait it out. */
static void throttle_settlements(sim_fault *fault)
{
    /* Without update-disposition, there would be no way to try a settlement again. */
    if (fault->world->plan.shape == SIM_PLAIN || fault->world->plan.switches.no_update_disposition)
        return;
    fault->world->has_refused_writes = true;
    broker_throttle_settlements(fault->world->broker, fault->span_ns);
}

static void expire_locks(sim_fault *fault)
{
    fault->world->has_lied = true;
    sim_touch_entity(fault->world, fault->entity);
    broker_expire_locks(fault->entity);
}

/* Far enough, at times, for tokens to expire or be refused. */
static void step_clock(sim_fault *fault)
{
    sim_world *world = fault->world;
    world->has_lied = true;
    const uint64_t step_ns = sim_between(&world->random, 100 * TG_MILLISECOND, 2 * SIM_HOUR);
    world->clock_error_ns = coin(fault) ? (int64_t)step_ns : -(int64_t)step_ns;
    world->clock_steps_ns += step_ns;
    /* A copy may be scheduled that much too late, and a token made now may end at any time. */
    sim_allow_delay(world, fault->span_ns + step_ns, true);
    if (world->plan.shape != SIM_PLAIN) /* which has neither tokens nor locks that end */
        sim_touch_all(world,
                      fault->span_ns +
                          (world->clock_error_ns < 0 ? world->options->broker.sas_lifetime_ns : 0));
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
    {"throttled settlements", throttle_settlements, NULL, false, 3},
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
        tg_timer_after(&world->time.sched, timer,
                       fault->least_gap_ns + tg_random_below(&world->random, fault->span_ns));
        return;
    }
    tg_list_remove(&fault->node);
    free(fault);
}

/* A reset or a crash is over at once. Any other fault of a link may hold up copies for a time. */
static void hinder_writes(const sim_fault *fault)
{
    sim_world *world = fault->world;
    void (*const strikes)(sim_fault *) = fault->kind->strike;
    if (strikes != reset_connection && strikes != crash &&
        (strikes != step_clock || world->plan.shape != SIM_PLAIN))
        world->writes_resume_ns =
            TG_MAX(world->writes_resume_ns, world->time.now_ns + fault->span_ns + 2 * TG_MINUTE);
}

static void strike(tg_timer *timer)
{
    sim_fault *fault = TG_CONTAINER_OF(timer, sim_fault, timer);
    sim_world *world = fault->world;
    const fault_kind *kind = fault->kind;
    tg_list_remove(&fault->armed_node);
    choose_victims(fault);
    if (kind->strike && (fault->process || kind == kinds)) {
        sim_trace(world, "-- %s for %s (process %d)", kind->name,
                  tg_duration_text(fault->span_ns).text,
                  fault->process ? (int)fault->process->number : -1);
        sim_allow_delay(world, fault->span_ns, kind->touches_links);
        if (kind->touches_links || kind->strike == refuse_sends)
            hinder_writes(fault);
        kind->strike(fault);
    }
    timer->fire = heal;
    tg_timer_at(&world->time.sched, timer, world->time.now_ns + fault->span_ns);
}

static void arm(tg_timer *timer)
{
    sim_fault *fault = TG_CONTAINER_OF(timer, sim_fault, timer);
    sim_world *world = fault->world;
    for (; fault->burst > 0; fault->burst--)
        sim_publish(world, (sim_label){.nature = SIM_POISON});
    sim_publish_drawn(world, fault->messages);
    fault->messages = (fault->messages + 3) / 4;
    fault->steps_left = (unsigned)tg_random_below(&world->random, STEPS_TO_STRIKE_MAX);
    tg_list_append(&world->armed, &fault->armed_node);
    timer->fire = strike;
    tg_timer_after(&world->time.sched, timer, fault->kind->strike ? TG_MINUTE : 0);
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
        if (!(world->plan.fault_kinds >> i & 1) ||
            (kinds[i].touches_links && world->plan.spares_broker))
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

static const fault_kind *kind_of(void (*strikes)(sim_fault *fault))
{
    const fault_kind *kind = kinds;
    while (kind->strike != strikes)
        kind++;
    return kind;
}

static sim_outage draw_outage(sim_world *world)
{
    static const sim_answer answers[] = {SIM_500, SIM_500, SIM_500, SIM_500,     SIM_503,
                                         SIM_503, SIM_400, SIM_429, SIM_SILENCE, SIM_ERRATIC};
    tg_random *random = &world->random;
    sim_outage outage = {.answer = answers[tg_random_below(random, TG_COUNT_OF(answers))]};
    outage.victims_only = world->plan.victim_permille > 0 && sim_chance(random, 75);
    const bool is_brown = outage.answer == SIM_ERRATIC || sim_chance(random, 20);
    outage.percent = is_brown ? 10 + (unsigned)tg_random_below(random, 70) : 100;
    return outage;
}

static void plan_storm(sim_world *world)
{
    const sim_plan *plan = &world->plan;
    tg_random *random = &world->random;
    for (unsigned i = 0; i < plan->faults; i++) {
        const fault_kind *kind = draw_kind(world);
        sim_fault *fault = add_fault(world, kind, tg_random_below(random, plan->storm_ns));
        fault->messages = plan->messages / plan->faults + 1;
        const uint64_t longest_ns = sim_chance(random, 25) ? 10 * TG_MINUTE : 90 * TG_SECOND;
        const uint64_t least_ns = sim_chance(random, 50) ? TG_MILLISECOND : TG_SECOND;
        const uint64_t most_ns = kind == kinds ? 40 * world->options->breaker.break_ns : TG_NEVER;
        fault->span_ns = sim_between(random, least_ns, TG_MIN(most_ns, longest_ns));
        if (kind == kinds)
            fault->outage = draw_outage(world);
        if (kind == kinds && plan->trickle > 0 && sim_chance(random, 50))
            fault->span_ns = plan->storm_ns;
        if (fault->span_ns < 10 * TG_SECOND && sim_chance(random, kind == kinds ? 30 : 10))
            fault->flaps_left = (unsigned)sim_between(random, 1, kind == kinds ? 20 : 8);
    }
}

/* All that the receiver holds is charged again and again, while none of it can be handled. */
static void plan_restart_loop(sim_world *world)
{
    const sim_plan *plan = &world->plan;
    tg_random *random = &world->random;
    const fault_kind *const ends[] = {kind_of(restart), kind_of(reset_connection), kind_of(crash)};
    sim_fault *loop = add_fault(world, ends[tg_random_below(random, TG_COUNT_OF(ends))], TG_MINUTE);
    loop->span_ns = TG_SECOND;
    loop->least_gap_ns = sim_between(random, TG_SECOND, TG_MINUTE);
    loop->flaps_left = plan->restart_loop;
    sim_fault *outage = add_fault(world, kinds, 0);
    outage->outage =
        (sim_outage){.answer = sim_chance(random, 50) ? SIM_500 : SIM_503, .percent = 100};
    outage->span_ns = plan->restart_loop * (loop->least_gap_ns + TG_MINUTE);
    add_fault(world, kind_of(NULL), TG_MINUTE)->messages = plan->messages;
}

void sim_faults_plan(sim_world *world)
{
    const sim_plan *plan = &world->plan;
    tg_random *random = &world->random;
    plan_storm(world);
    if (plan->trickle > 0) {
        sim_fault *traffic = add_fault(world, kind_of(NULL), 0);
        traffic->burst = plan->burst;
        traffic->messages = 1;
        traffic->flaps_left = plan->trickle;
        traffic->span_ns = plan->storm_ns / plan->trickle;
    }
    if (plan->restart_loop > 0)
        plan_restart_loop(world);
    if (plan->long_outage_ns > 0) {
        sim_fault *fault = add_fault(world, kinds, plan->storm_ns + 15 * TG_MINUTE);
        fault->span_ns = plan->long_outage_ns;
        fault->outage =
            (sim_outage){.answer = sim_chance(random, 50) ? SIM_500 : SIM_503, .percent = 100};
        fault->messages = plan->messages;
    }
}
