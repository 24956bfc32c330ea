/* A receiver process: a team of cores, each with a scheduler and a connection of its own.
 *
 * A crash cuts its connections and takes away its inbox, and its handlers have no more effect. To
 * the rest of the world it is gone, and it is then stopped only to get its memory back. */
#include "sim/dotnet.h"
#include "sim/neighbours.h"

#include <stdlib.h>

static void read_record(const tg_log_record *record, void *context)
{
    sim_core *core = context;
    const sim_process *process = core->process;
    if (strcmp(record->event, "buffer_overflow") == 0)
        core->overflowed_ns = process->world->time.now_ns;
    if (strcmp(record->event, "handler_throttled") == 0)
        sim_check_pause(process);
    if (!process->crashed)
        sim_trace(process->world, "%u.%d log: %s", process->number, record->core, record->text);
}

static void start_core(sim_process *process, unsigned index)
{
    sim_world *world = process->world;
    const sim_plan *plan = &world->plan;
    const tg_sched *clock = &world->time.sched;
    sim_core *core = &process->cores[index];
    core->process = process;
    tg_list_init(&core->leases);
    tg_sched_init(&core->sched, clock->clock, clock->clock_context, tg_random_next(&world->random));
    core->sched.unix_offset_ns = clock->unix_offset_ns + world->clock_error_ns;
    worker_start(&core->worker,
                 &(worker_config){
                     .team = process->team,
                     .core = index,
                     .sched = &core->sched,
                     .options = world->options,
                     .key = &world->key,
                     .wire = {world->broker, &world->time.sched, plan->one_way_ns, plan->jitter_ns,
                              plan->split_percent},
                     .desk = process->inbox ? process->inbox->desk : NULL,
                     .mail_delay_ns = tg_random_below(&world->random, plan->mail_delay_ns),
                     .log = read_record,
                     .log_context = core,
                     .refusal = &process->refusal,
                 });
    process->cores_running++;
}

static sim_process *start(sim_world *world)
{
    tg_options *options = world->options;
    sim_process *process = tg_calloc_aligned(1, sizeof *process);
    process->world = world;
    process->number = world->processes_started++;
    process->most_slots = tg_policy_most_slots(world->settings);
    tg_list_init(&process->calls);
    tg_list_append(&world->processes, &process->node);
    sim_trace(world, "-- process %u starts", process->number);

    sim_dependency_install(process);
    options->breaker.seed = tg_random_next(&world->random) | 1;
    process->team = tg_team_new("sim", world->settings, &options->breaker, &process->pipeline,
                                world->plan.cores, NULL);
    process->team->measures = world->plan.observed;
    tg_breaker_observe(process->team->breaker, sim_check_transition, process);
    if (world->plan.inbox) {
        const tg_log log = {.sched = &world->time.sched};
        process->inbox = memory_inbox_new(process->team, &world->time.sched, &log, 168 * SIM_HOUR);
        process->inbox->latency_ns = world->plan.one_way_ns;
    }
    for (unsigned index = 0; index < world->plan.cores; index++)
        start_core(process, index);
    sim_neighbours_start(process);
    return process;
}

void sim_process_start(sim_world *world)
{
    if (sim_dotnet_admits_tripgate(world))
        (void)start(world);
}

/* It inherits the inbox's store, as of the crash or of now. */
static void start_successor(tg_timer *timer)
{
    sim_process *old = TG_CONTAINER_OF(timer, sim_process, successor);
    old->world->processes_due--;
    if (!sim_dotnet_admits_tripgate(old->world))
        return;
    const sim_process *process = start(old->world);
    if (process->inbox) {
        process->inbox->rows = old->inbox->rows;
        old->inbox->rows = NULL;
    }
}

static void touch_cores(sim_process *process, sim_excuse excuse)
{
    for (unsigned index = 0; index < process->world->plan.cores; index++)
        sim_touch_core(&process->cores[index], 1000 * SIM_HOUR, excuse);
}

static bool charges_for_release(const sim_plan *plan)
{
    return plan->shape == SIM_PLAIN || plan->switches.release_counts ||
           (plan->sessions > 0 && plan->switches.session_close_counts);
}

void sim_process_stop(sim_process *process, uint64_t gap_ns)
{
    sim_world *world = process->world;
    if (atomic_exchange(&process->team->stopping, true))
        return;
    tg_team_announce(process->team);
    sim_neighbours_stop(process);
    process->stop_timeout_ends_ns = world->time.now_ns + world->settings->stop_timeout_ns;
    sim_allow_delay(world, world->settings->stop_timeout_ns, false);
    if (charges_for_release(&world->plan))
        touch_cores(process, SIM_CHARGED_BY_STOP);
    if (gap_ns == TG_NEVER)
        return;
    world->processes_due++;
    process->successor.fire = start_successor;
    tg_timer_after(&world->time.sched, &process->successor, gap_ns);
}

void sim_process_crash(sim_process *process, uint64_t gap_ns)
{
    touch_cores(process, SIM_CHARGED_BY_FAULT);
    process->crashed = true;
    if (process->inbox)
        process->inbox->down = true;
    for (unsigned index = 0; index < process->world->plan.cores; index++) {
        process->cores[index].worker.wire.refusing = true;
        wire_reset(&process->cores[index].worker.wire);
    }
    sim_process_stop(process, gap_ns);
}

void sim_process_pause(sim_process *process, bool paused)
{
    for (unsigned index = 0; index < process->world->plan.cores; index++)
        process->cores[index].successes = 0;
    atomic_store(&process->team->paused, paused);
    tg_team_announce(process->team);
}

static void end_core(sim_process *process, sim_core *core)
{
    sim_world *world = process->world;
    SIM_CHECK(world, worker_accounts_balance(&core->worker), "accounts",
              "a core has stopped with messages that met no fate");
    worker_end(&core->worker);
    SIM_CHECK(world, core->sched.timers == 0, "memory", "a timer outlived its owner");
    if (--process->cores_running > 0)
        return;
    sim_trace(world, "-- process %u has ended", process->number);
    tg_list_remove(&process->node);
    tg_list_append(&world->ended_processes, &process->node);
}

/* Calls or writes that have a reason to outlast the stop timeout lose their links. */
static void note_stop_timeout(sim_process *process)
{
    sim_world *world = process->world;
    const sim_settings *settings = world->settings;
    if (process->stop_timeout_ends_ns == 0 || world->time.now_ns < process->stop_timeout_ends_ns)
        return;
    process->stop_timeout_ends_ns = TG_NEVER;
    if (world->has_refused_writes || !tg_list_empty(&process->calls) ||
        settings->stop_timeout_ns <= settings->handler_timeout_ns + 3 * TG_SECOND) {
        touch_cores(process, SIM_CHARGED_BY_FAULT);
        sim_allow_delay(world, 0, true);
    }
}

void sim_process_turn(sim_process *process, sim_core *core)
{
    sim_world *world = process->world;
    test_worker *worker = &core->worker;
    worker->wire.refusing = process->crashed || world->unreachable;
    core->sched.unix_offset_ns = world->time.sched.unix_offset_ns + world->clock_error_ns;
    note_stop_timeout(process);
    tg_sched_refresh(&core->sched);
    tg_sched_run(&core->sched);
    sim_check_memory(core);
    if (sim_neighbours_turn(process, core) && worker->stopped) {
        end_core(process, core);
    } else if (process->refusal.code != 0) {
        SIM_CHECK(world, world->has_touched_links && world->time.now_ns < world->calm_ns,
                  "gives up", "%s", process->refusal.text);
        sim_process_stop(process, 10 * TG_SECOND);
    }
}

void sim_process_free(sim_process *process)
{
    const unsigned cores = process->world->plan.cores;
    sim_neighbours_free(process);
    memory_inbox_free(process->inbox);
    for (sim_core *core = process->cores; core < process->cores + cores; core++) {
        sim_leases_free(core);
        tg_sched_fini(&core->sched);
    }
    tg_team_free(process->team);
    tg_pipeline_fini(&process->pipeline);
    free(process);
}
