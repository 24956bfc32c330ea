/* The clock and the turns of a run, its start and end, and how it reports. */
#include "sim/dotnet.h"
#include "sim/neighbours.h"

#include "nimbus/nimbus.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

/* For cancelled calls to return, and for a process that was about to start. */
#define STOP_GRACE_NS (20 * TG_SECOND)
enum {
    STEPS_WITHOUT_TIME_MAX = 10000,
    STEPS_MAX = 1000000,
    STEPS_PER_MESSAGE = 500,
};

static void print_line(const sim_world *world, const char *format, va_list arguments)
    __attribute__((format(printf, 2, 0)));
static void print_line(const sim_world *world, const char *format, va_list arguments)
{
    printf("%.6f ", sim_seconds(world->time.now_ns));
    vprintf(format, arguments);
    printf("\n");
}

void sim_trace(const sim_world *world, const char *format, ...)
{
    if (!world->request.trace)
        return;
    va_list arguments;
    va_start(arguments, format);
    print_line(world, format, arguments);
    va_end(arguments);
}

void sim_fail(const sim_world *world, bool is_fatal, const char *checker, const char *format, ...)
{
    sim_outcome *outcome = &world->report->outcome;
    if (!outcome->broken[0]) {
        (void)snprintf(outcome->broken, sizeof outcome->broken, "%s", checker);
        if (world->story)
            printf("%s, %s, ", world->story, sim_shape_name(world->plan.shape));
        printf("seed %" PRIu64 " broke \"%s\" at ", world->request.seed, checker);
        va_list arguments;
        va_start(arguments, format);
        print_line(world, format, arguments);
        va_end(arguments);
    }
    if (!is_fatal)
        return;
    (void)fflush(stdout);
    _exit(EXIT_FAILURE);
}

const char *sim_excuse_name(sim_excuse excuse)
{
    static const char *const names[SIM_EXCUSE_COUNT] = {
        [SIM_LIKE_POISON] = "healthy dead letter: nothing told it from poison",
        [SIM_LONE_4XX] = "healthy dead letter: a 4xx, and at most two others failed",
        [SIM_4XX_BESIDE_SUCCESS] = "healthy dead letter: a 4xx, while its kind succeeded",
        [SIM_PARTIAL_OUTAGE_LIMIT] = "healthy dead letter: --partial-outage-limit",
        [SIM_GIVE_UP_AFTER] = "healthy dead letter: --give-up-after",
        [SIM_BREAKER_OFF] = "healthy dead letter: --breaker off",
        [SIM_TIME_TO_LIVE] = "healthy dead letter: its time to live",
        [SIM_WORN_WITHOUT_COPY] = "delivery limit: no copy is possible",
        [SIM_WORN_WITHOUT_CHANCE] = "delivery limit: faults left no time for a copy",
        [SIM_CHARGED_BY_FAULT] = "charge: a fault touched the delivery",
        [SIM_CHARGED_BY_STOP] = "charge: a stop, where a release is charged",
        [SIM_CHARGED_BY_OVERFLOW] = "charge: a buffer overflow, where a release is charged",
        [SIM_CHARGED_TO_LEARN] = "charge: a process learns that a release is charged",
        [SIM_DUPLICATE_BY_FAULT] = "duplicate: a fault touched the message",
        [SIM_DUPLICATE_UNREPLIED] = "duplicate: a stop or wear, while its reply was refused",
        [SIM_OVERLAP_BY_FAULT] = "overlap: a fault touched the message",
        [SIM_BUFFER_FULL] = "wait: the buffer is full, and no copy is possible",
        [SIM_PASSED_BY_DOTNET] = "order: .NET has handled a later event already",
        [SIM_RENUMBERED_BY_DOTNET] = "order: .NET has parked the event behind a later one",
        [SIM_DRAIN_REPEATED] = "wait: .NET drops a request, and the broker ignores schedules",
    };
    return names[excuse];
}

bool sim_excuse_use(const sim_world *world, const sim_message *message, sim_excuse excuse)
{
    if (excuse == SIM_NO_EXCUSE)
        return false;
    sim_trace(world, "-- excused for %u, %s", message->number, sim_excuse_name(excuse));
    world->report->totals.excuses[excuse]++;
    return true;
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
            if (!core->worker.assembly.processor || due_ns > next.due_ns)
                continue;
            next.rivals = due_ns == next.due_ns ? next.rivals + 1 : 1;
            if (next.rivals == 1 || tg_random_below(&world->random, next.rivals) == 0)
                next = (turn){due_ns, next.rivals, process, core};
        }
    }
    return next;
}

void sim_step(sim_world *world, uint64_t end_ns)
{
    const turn next = next_turn(world);
    const uint64_t now_ns = TG_MAX(TG_MIN(next.due_ns, end_ns), world->time.now_ns);
    world->steps_without_time = now_ns == world->time.now_ns ? world->steps_without_time + 1 : 0;
    SIM_REQUIRE(world, world->steps_without_time < STEPS_WITHOUT_TIME_MAX, "spin",
                "turn follows turn, and no time passes");
    SIM_REQUIRE(world,
                world->steps < STEPS_MAX + (uint64_t)STEPS_PER_MESSAGE * world->message_count +
                                   world->time.now_ns / (TG_SECOND / 20),
                "spin", "the work is out of all proportion");
    if (now_ns > world->time.now_ns)
        sim_check_progress(world);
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

void sim_pass(sim_world *world, uint64_t span_ns)
{
    for (const uint64_t end_ns = world->time.now_ns + span_ns; world->time.now_ns < end_ns;)
        sim_step(world, end_ns);
}

/* The "wait" checker ends a drain that takes too long. Copies come and go, so it looks twice. */
void sim_drain(sim_world *world)
{
    for (bool has_waited = true; has_waited;) {
        has_waited = false;
        for (unsigned number = 0; number < world->message_count; number++) {
            while (sim_is_due(world, world->messages[number]) && !world->is_jammed) {
                sim_step(world, world->time.now_ns + TG_MINUTE);
                has_waited = true;
            }
        }
    }
}

void sim_stop(sim_world *world, unsigned spared)
{
    const uint64_t end_ns = world->time.now_ns + world->settings->stop_timeout_ns + STOP_GRACE_NS;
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
        SIM_REQUIRE(world, world->time.now_ns < end_ns, "stop", "a process does not end");
        sim_step(world, end_ns);
    }
}

void sim_world_init(sim_world *world, const sim_request *request, sim_report *report)
{
    *world = (sim_world){.request = *request, .report = report, .random = {request->seed}};
    world->random.state = tg_random_next(&world->random);
    report->outcome = (sim_outcome){0};
    tg_list_init(&world->processes);
    tg_list_init(&world->ended_processes);
    tg_list_init(&world->faults);
    tg_list_init(&world->armed);
}

void sim_world_start(sim_world *world)
{
    if (world->request.trace)
        sim_plan_print(&world->plan);
    virtual_time_init(&world->time, tg_random_next(&world->random));

    tg_error error;
    world->options = tg_options_new();
    SIM_REQUIRE(world, worker_set_options(world->options, world->plan.options.data, &error),
                "options", "%s", error.text);
    sim_settings *settings = &world->options->policy;
    settings->service_bus = world->plan.shape != SIM_PLAIN;
    settings->sessions = world->plan.sessions > 0;
    TG_ASSERT(tg_nimbus_resolve(settings, NULL));
    world->settings = settings;

    sim_broker_start(world);
    sim_dotnet_start(world);
    sim_neighbours_plan(world);
    for (unsigned i = 0; i < world->plan.processes; i++)
        sim_process_start(world);
}

void sim_world_end(sim_world *world)
{
    sim_stop(world, 0);
    sim_dotnet_stop(world);
    sim_totals *totals = &world->report->totals;
    totals->steps += world->steps;
    totals->seconds += world->time.now_ns / TG_SECOND;
    totals->messages += world->message_count;
    totals->openings += world->report->outcome.openings;
    totals->digest += world->digest;
    TG_LIST_EACH (node, &world->ended_processes) {
        sim_process *process = TG_CONTAINER_OF(node, sim_process, node);
        for (unsigned core = 0; core < world->plan.cores; core++)
            wire_fini(&process->cores[core].worker.wire);
    }
    TG_LIST_EACH (node, &world->ended_processes) {
        sim_process *process = TG_CONTAINER_OF(node, sim_process, node);
        totals->crashes += process->crashed;
        sim_process_free(process);
    }
    broker_free(world->broker);
    free(world->dotnet);
    sim_neighbours_end(world);
    SIM_CHECK(world, world->time.sched.timers == 0, "memory", "a timer outlived its owner");
    tg_sched_fini(&world->time.sched);
    tg_options_free(world->options);
    sim_plan_fini(&world->plan);
    for (unsigned number = 0; number < world->message_count; number++) {
        totals->calls += world->messages[number]->calls;
        free(world->messages[number]);
    }
    free(world->messages);
    free(world->last_of_session);
    tg_buf_fini(&world->taints);
    tg_buf_fini(&world->history);
}
