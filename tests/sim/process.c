/* A receiver process: a team of cores, each with a scheduler and a connection of its own.
 *
 * A crash cuts its connections and takes away its inbox, and its handlers have no more effect. To
 * the rest of the world it is gone, and it is then stopped only to get its memory back. */
#include "sim/world.h"

#include "delivery/core.h"

#include <stdlib.h>

static void print_record(const tg_log_record *record, void *context)
{
    const sim_process *process = context;
    if (!process->crashed)
        sim_trace(process->world, "%u.%d log: %s", process->number, record->core, record->text);
}

static void start_core(sim_process *process, unsigned index)
{
    sim_world *world = process->world;
    const sim_plan *plan = &world->plan;
    const tg_sched *clock = &world->time.sched;
    sim_core *core = &process->cores[index];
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
                     .log = world->verbose ? print_record : NULL,
                     .log_context = process,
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
    process->most_slots = options->policy.concurrency;
    tg_list_init(&process->calls);
    tg_list_append(&world->processes, &process->node);
    sim_trace(world, "-- process %u starts", process->number);

    sim_dependency_install(process);
    options->breaker.seed = tg_random_next(&world->random) | 1;
    process->team = tg_team_new("sim", &options->policy, &options->breaker, &process->pipeline,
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
    return process;
}

void sim_process_start(sim_world *world)
{
    (void)start(world);
}

/* It inherits the inbox's store, as of the crash or of now. */
static void start_successor(tg_timer *timer)
{
    sim_process *old = TG_CONTAINER_OF(timer, sim_process, successor);
    old->world->processes_due--;
    const sim_process *process = start(old->world);
    if (process->inbox) {
        process->inbox->rows = old->inbox->rows;
        old->inbox->rows = NULL;
    }
}

void sim_process_stop(sim_process *process, uint64_t gap_ns)
{
    sim_world *world = process->world;
    if (atomic_exchange(&process->team->stopping, true))
        return;
    tg_team_announce(process->team);
    const tg_policy *policy = &world->options->policy;
    process->stop_timeout_ends_ns = world->time.now_ns + policy->stop_timeout_ns;
    if (!policy->service_bus) /* other brokers charge for a release */
        sim_disturb(world, policy->stop_timeout_ns);
    if (gap_ns == TG_NEVER)
        return;
    world->processes_due++;
    process->successor.fire = start_successor;
    tg_timer_after(&world->time.sched, &process->successor, gap_ns);
}

void sim_process_crash(sim_process *process, uint64_t gap_ns)
{
    process->crashed = true;
    if (process->inbox)
        process->inbox->down = true;
    for (unsigned index = 0; index < process->world->plan.cores; index++) {
        process->cores[index].worker.wire.refusing = true;
        wire_reset(&process->cores[index].worker.wire);
    }
    sim_process_stop(process, gap_ns);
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

/* The stop timeout is over, and calls or writes may have had a reason to outlast it. */
static bool is_cut_short(const sim_process *process)
{
    const sim_world *world = process->world;
    const tg_policy *policy = &world->options->policy;
    return process->stop_timeout_ends_ns != 0 &&
           world->time.now_ns >= process->stop_timeout_ends_ns &&
           (world->has_refused_writes ||
            policy->stop_timeout_ns <= policy->handler_timeout_ns + 3 * TG_SECOND);
}

void sim_process_turn(sim_process *process, sim_core *core)
{
    sim_world *world = process->world;
    test_worker *worker = &core->worker;
    worker->wire.refusing = process->crashed || world->unreachable;
    core->sched.unix_offset_ns = world->time.sched.unix_offset_ns + world->clock_error_ns;
    if (is_cut_short(process))
        sim_disturb(world, 0);
    tg_sched_refresh(&core->sched);
    tg_sched_run(&core->sched);
    sim_check_memory(process, core);
    if (worker->stopped) {
        end_core(process, core);
    } else if (process->refusal.code != 0) {
        SIM_CHECK(world, sim_is_disturbed(world), "gives up", "%s", process->refusal.text);
        sim_process_stop(process, 10 * TG_SECOND);
    }
}

static bool is_stuck_with_full_buffer(const tg_processor *processor)
{
    size_t held_bytes = 0;
    bool holds_failing = false;
    for (size_t phase = 0; phase < TG_PHASE_COUNT; phase++) {
        TG_LIST_EACH (node, &processor->by_phase[phase]) {
            const tg_delivery *delivery = TG_CONTAINER_OF(node, tg_delivery, phase_node);
            held_bytes += sizeof *delivery + delivery->storage.len;
            holds_failing |= delivery->trouble.failed_here &&
                             !processor->broker->hands_back_free(delivery->lane->source);
        }
    }
    return holds_failing && held_bytes == processor->buffered_bytes &&
           !tg_budget_has_room(processor);
}

bool sim_enlarge_buffers(sim_world *world)
{
    tg_processor *processors[SIM_PROCESSORS_MAX];
    size_t count = 0;
    bool is_needed = false;
    TG_LIST_EACH (node, &world->processes) {
        sim_process *process = TG_CONTAINER_OF(node, sim_process, node);
        for (unsigned core = 0; core < world->plan.cores && count < TG_COUNT_OF(processors);
             core++) {
            tg_processor *processor = process->cores[core].worker.processor;
            if (processor) {
                processors[count++] = processor;
                is_needed |= is_stuck_with_full_buffer(processor);
            }
        }
    }
    if (!is_needed)
        return false;
    sim_trace(world, "-- the operator raises max-buffer");
    world->options->policy.max_buffer = TG_MAX(world->options->policy.max_buffer, 256 * TG_MIB);
    while (count > 0) {
        tg_budget_init(processors[--count]);
        tg_processor_review(processors[count]);
    }
    return true;
}

void sim_process_free(sim_process *process)
{
    const unsigned cores = process->world->plan.cores;
    memory_inbox_free(process->inbox);
    for (sim_core *core = process->cores; core < process->cores + cores; core++) {
        wire_fini(&core->worker.wire);
        tg_sched_fini(&core->sched);
    }
    tg_team_free(process->team);
    tg_pipeline_fini(&process->pipeline);
    free(process);
}
