/* A run from start to end: the storm, the calm in which everything must drain, and the stop. */
#include "sim/world.h"

#include "nimbus/nimbus.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* Longer than the receiver's waits in a row: for a silent link, a lock, a reconnect and a break. */
#define PATIENCE_NS (30 * TG_MINUTE)
/* For cancelled calls to return, and for a process that was about to start. */
#define STOP_GRACE_NS (20 * TG_SECOND)
enum {
    STEPS_WITHOUT_TIME_MAX = 10000,
    STEPS_MAX = 1000000,
    FRESH_ROUNDS_MAX = 200,
    FRESH_PER_ROUND = 8,
};

static void print_line(const sim_world *world, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));
static void print_line(const sim_world *world, const char *format, va_list arguments)
{
    printf("%.6f ", (double)world->time.now_ns / (double)TG_SECOND);
    vprintf(format, arguments);
    printf("\n");
}

void sim_trace(const sim_world *world, const char *format, ...)
{
    if (!world->verbose)
        return;
    va_list arguments;
    va_start(arguments, format);
    print_line(world, format, arguments);
    va_end(arguments);
}

void sim_fail(const sim_world *world, const char *checker, const char *format, ...)
{
    printf("seed %" PRIu64 " broke \"%s\" at ", world->seed, checker);
    va_list arguments;
    va_start(arguments, format);
    print_line(world, format, arguments);
    va_end(arguments);
    (void)fflush(stdout);
    _exit(EXIT_FAILURE);
}

void sim_digest(sim_world *world, uint64_t fact)
{
    tg_random mixer = {world->digest ^ fact ^ (world->time.now_ns << 20)};
    world->digest = tg_random_next(&mixer);
}

typedef struct turn {
    uint64_t due_ns;
    unsigned rivals;
    sim_process *process;
    sim_core *core; /* NULL for the world's own scheduler */
} turn;

/* Among those that are due together, any may go first. */
static turn next_turn(sim_world *world)
{
    const uint64_t now_ns = world->time.now_ns;
    turn next = {.due_ns = TG_MAX(tg_sched_deadline_ns(&world->time.sched), now_ns), .rivals = 1};
    TG_LIST_EACH (node, &world->processes) {
        sim_process *process = TG_CONTAINER_OF(node, sim_process, node);
        for (sim_core *core = process->cores; core < process->cores + world->plan.cores; core++) {
            const uint64_t awake_ns = TG_MAX(core->frozen_until_ns, now_ns);
            const uint64_t due_ns = TG_MAX(tg_sched_deadline_ns(&core->sched), awake_ns);
            if (!core->worker.processor || due_ns > next.due_ns)
                continue;
            next.rivals = due_ns == next.due_ns ? next.rivals + 1 : 1;
            if (next.rivals == 1 || tg_random_below(&world->random, next.rivals) == 0)
                next = (turn){due_ns, next.rivals, process, core};
        }
    }
    return next;
}

/* Runs one turn, or else lets time pass until `end_ns`. */
static void step(sim_world *world, uint64_t end_ns)
{
    const turn next = next_turn(world);
    const uint64_t now_ns = TG_MAX(TG_MIN(next.due_ns, end_ns), world->time.now_ns);
    world->steps_without_time = now_ns == world->time.now_ns ? world->steps_without_time + 1 : 0;
    SIM_CHECK(world, world->steps_without_time < STEPS_WITHOUT_TIME_MAX, "spin",
              "turn follows turn, and no time passes");
    SIM_CHECK(world, world->steps < STEPS_MAX + world->plan.long_outage_ns / (TG_SECOND / 20),
              "spin", "the work is out of all proportion");
    world->time.now_ns = now_ns;
    world->steps++;
    tg_sched_refresh(&world->time.sched);
    if (next.due_ns > now_ns)
        return;
    if (next.core)
        sim_process_turn(next.process, next.core);
    else
        tg_sched_run(&world->time.sched);
    sim_operator_step(world);
    sim_faults_step(world, false);
}

static bool waits_for_poison(const sim_message *message)
{
    for (; message; message = message->previous) {
        if (message->nature == SIM_POISON && message->stored > 0)
            return true;
    }
    return false;
}

/* A parked copy that a dying connection delivered late stays until its session next replays. */
static bool is_stray(const sim_world *world, const sim_message *message)
{
    return world->disturbed_until_ns != 0 && message->stored == message->parked &&
           sim_is_resolved(message);
}

/* The first stored message from `number` on, or else before it, as copies come and go. Poison is
 * kept while nothing else succeeds, so it and what waits behind it may be left out. */
static unsigned first_stored(const sim_world *world, unsigned number, unsigned count,
                             bool spare_poison)
{
    for (unsigned i = 0; i < count; i++) {
        const sim_message *message = &world->messages[(number + i) % count];
        if (message->stored > 0 && !is_stray(world, message) &&
            !(spare_poison && waits_for_poison(message)))
            return (number + i) % count;
    }
    return count;
}

/* Each message that is shed may take a break or two to be looked past. */
static uint64_t deadline_ns(const sim_world *world)
{
    return world->progress_ns + PATIENCE_NS + 3 * TG_MINUTE * world->most_shed * world->plan.cores;
}

static void drain_without_help(sim_world *world)
{
    const unsigned count = world->message_count;
    /* A retry copy may have been scheduled by a clock that was ahead. */
    world->progress_ns = TG_MAX(world->time.now_ns, world->latest_clock_ns);
    for (unsigned number = 0; (number = first_stored(world, number, count, true)) < count;) {
        if (world->time.now_ns >= deadline_ns(world) && sim_enlarge_buffers(world))
            world->progress_ns = world->time.now_ns;
        SIM_CHECK(world, world->time.now_ns < deadline_ns(world), "drain",
                  "the faults are over, but message %u stays and nothing else leaves", number);
        step(world, deadline_ns(world));
    }
}

static void drain_among_fresh_traffic(sim_world *world)
{
    const unsigned old_count = world->message_count;
    uint64_t round_ns = TG_SECOND / 2;
    unsigned round = 0;
    for (unsigned number = 0, before = 0;
         (number = first_stored(world, number, old_count, false)) < old_count; round++) {
        const bool has_moved_on = number != before && world->message_count < SIM_MESSAGES_MAX / 2;
        before = number;
        if (has_moved_on)
            round = 0;
        SIM_CHECK(world, round < FRESH_ROUNDS_MAX, "poison leaves",
                  "message %u stays, though healthy traffic goes on", number);
        if (round >= FRESH_ROUNDS_MAX / 4)
            (void)sim_enlarge_buffers(world);
        sim_publish_fresh(world, FRESH_PER_ROUND);
        round_ns = TG_MIN(round_ns + round_ns / 2, TG_MINUTE);
        for (const uint64_t end_ns = world->time.now_ns + round_ns; world->time.now_ns < end_ns;)
            step(world, end_ns);
    }
}

/* Stops all processes but `spared` of them. */
static void stop(sim_world *world, unsigned spared)
{
    const uint64_t end_ns =
        world->time.now_ns + world->options->policy.stop_timeout_ns + STOP_GRACE_NS;
    for (;;) {
        unsigned running = 0;
        unsigned present = world->processes_due;
        TG_LIST_EACH (node, &world->processes) {
            sim_process *process = TG_CONTAINER_OF(node, sim_process, node);
            present++;
            if (!atomic_load(&process->team->stopping) && ++running > spared)
                sim_process_stop(process, TG_NEVER);
        }
        if (present <= spared)
            return;
        SIM_CHECK(world, world->time.now_ns < end_ns, "stop", "a process does not end");
        step(world, end_ns);
    }
}

static void begin(sim_world *world)
{
    world->plan = sim_plan_draw(&world->random);
    if (world->verbose)
        sim_plan_print(&world->plan);
    virtual_time_init(&world->time, tg_random_next(&world->random));
    tg_list_init(&world->processes);
    tg_list_init(&world->ended_processes);

    tg_error error;
    world->options = tg_options_new();
    if (!worker_set_options(world->options, world->plan.options.data, &error))
        sim_fail(world, "options", "%s", error.text);
    world->options->policy.service_bus = world->plan.shape != SIM_PLAIN;
    world->options->policy.sessions = world->plan.sessions > 0;
    TG_ASSERT(tg_nimbus_resolve(&world->options->policy, NULL));

    sim_broker_start(world);
    sim_faults_plan(world);
    for (unsigned i = 0; i < world->plan.processes; i++)
        sim_process_start(world);
}

static void end(sim_world *world, sim_totals *totals)
{
    totals->runs++;
    totals->steps += world->steps;
    totals->seconds += world->time.now_ns / TG_SECOND;
    totals->messages += world->message_count;
    totals->digest += world->digest;
    for (unsigned number = 0; number < world->message_count; number++)
        totals->calls += world->messages[number].calls;
    TG_LIST_EACH (node, &world->ended_processes) {
        sim_process *process = TG_CONTAINER_OF(node, sim_process, node);
        totals->openings += process->openings;
        totals->crashes += process->crashed;
        sim_process_free(process);
    }
    broker_free(world->broker);
    SIM_CHECK(world, world->time.sched.timers == 0, "memory", "a timer outlived its owner");
    tg_sched_fini(&world->time.sched);
    tg_options_free(world->options);
    sim_plan_fini(&world->plan);
    free(world->messages);
    free(world->last_of_session);
}

void sim_run(uint64_t seed, bool verbose, sim_totals *totals)
{
    sim_world world = {.seed = seed, .verbose = verbose, .random = {seed}};
    world.random.state = tg_random_next(&world.random);
    begin(&world);
    while (!tg_list_empty(&world.faults))
        step(&world, TG_NEVER);
    sim_trace(&world, "-- the faults are over");
    drain_without_help(&world);
    stop(&world, 1); /* or it may take all the traffic that the other needs to judge poison */
    drain_among_fresh_traffic(&world);
    drain_without_help(&world);
    sim_check_end(&world);
    stop(&world, 0);
    end(&world, totals);
}
