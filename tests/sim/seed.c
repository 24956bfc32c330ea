/* A drawn run: the storm, the calm in which healthy messages must leave, the fresh traffic among
 * which poison must, and a surge that must fill the slots. */
#include "sim/dotnet.h"

enum {
    FRESH_PER_ROUND = 8
};

/* As the receiver's log advises. */
static void raise_max_buffer(sim_world *world)
{
    sim_trace(world, "-- the operator raises max-buffer");
    sim_allow_delay(world, 0, true);
    sim_stop(world, 0);
    TG_ASSERT(tg_options_set(world->options, "max-buffer", "256MiB", NULL));
    sim_process_start(world);
    world->is_jammed = false;
}

static void drain(sim_world *world)
{
    for (sim_drain(world); world->is_jammed; sim_drain(world))
        raise_max_buffer(world);
}

typedef struct remains {
    unsigned count, kinds; /* a bit for each kind */
    const sim_message *first;
} remains;

static remains stored_poison(const sim_world *world, unsigned among)
{
    remains left = {0};
    for (unsigned number = among; number-- > 0;) {
        const sim_message *message = world->messages[number];
        if (sim_is_stored_poison(message))
            left = (remains){left.count + 1, left.kinds | 1U << message->kind, message};
    }
    return left;
}

static void drain_poison(sim_world *world)
{
    const unsigned among = world->message_count;
    uint64_t round_ns = TG_SECOND / 2;
    uint64_t progress_ns = 0;
    unsigned fewest = UINT32_MAX;
    for (remains left; (left = stored_poison(world, among)).count > 0;) {
        if (left.count < fewest)
            progress_ns = world->time.now_ns;
        fewest = TG_MIN(fewest, left.count);
        const uint64_t since_ns = TG_MAX(progress_ns, world->calm_ns);
        SIM_CHECK(world,
                  world->time.now_ns < since_ns + sim_poison_bound_ns(world) ||
                      sim_excuse_jam(world, left.first),
                  "poison leaves", "message %u (%s) stays for %.0f s among healthy traffic",
                  left.first->number, sim_nature_name(left.first->label.nature),
                  sim_seconds(world->time.now_ns - since_ns));
        if (world->is_jammed)
            raise_max_buffer(world);
        for (unsigned i = 0; i < SIM_KINDS * FRESH_PER_ROUND; i++) {
            if (left.kinds >> i % SIM_KINDS & 1)
                sim_publish_fresh(world, i % SIM_KINDS, SIM_HEALTHY);
        }
        round_ns = TG_MIN(round_ns + round_ns / 2, TG_MINUTE);
        sim_pass(world, round_ns);
    }
}

/* The quick calls close the circuit and let each core work its way up to all its slots. */
static void surge(sim_world *world)
{
    sim_pass(world, world->calm_ns - TG_MIN(world->calm_ns, world->time.now_ns));
    const unsigned count = 3 * tg_policy_most_slots(world->settings);
    for (unsigned i = 0; i < 2 * count; i++) {
        if (i == count)
            drain(world);
        sim_publish_fresh(world, 0, i < count ? SIM_HEALTHY : SIM_SLOW);
    }
    drain(world);
}

void sim_run_seed(const sim_request *request, sim_report *report)
{
    sim_world world;
    sim_world_init(&world, request, report);
    world.plan = sim_plan_draw(&world.random);
    if (request->shape && strcmp(request->shape, sim_shape_name(world.plan.shape)) != 0) {
        report->totals.left_out++;
        sim_plan_fini(&world.plan);
        return;
    }
    sim_plan_draw_calls(&world.plan, request->seed);
    sim_dotnet_plan(&world);
    sim_world_start(&world);
    sim_faults_plan(&world);
    while (!tg_list_empty(&world.faults))
        sim_step(&world, TG_NEVER);
    sim_trace(&world, "-- the faults are over");
    sim_dotnet_await_hand_over(&world);
    drain(&world);
    sim_stop(&world, 1); /* or it may take all the traffic that the other needs to judge poison */
    drain_poison(&world);
    drain(&world);
    if (world.plan.ends_in_surge)
        surge(&world);
    sim_check_end(&world);
    sim_world_end(&world);
}
