#include "sim/neighbours.h"

#include "amqp/rewrite.h"

#include <stdio.h>
#include <stdlib.h>

#define FIRST_TAG (UINT64_C(1) << 32)
/* Their handlers heed a stop, so beyond this they wait only for the broker. */
#define STOP_TIMEOUT "1s"
enum {
    NEIGHBOURS_MAX = 2,
    PARCELS_MAX = 40, /* messages, for each */
    RELOADS_MAX = 12,
};

typedef enum trouble {
    WELL,
    DOWN,
    HUNG,
    POISONED,
    MISSING, /* its queue does not exist */
    TROUBLE_COUNT,
} trouble;

typedef struct parcel {
    unsigned stored;
    bool is_handled, is_dead;
} parcel;

/* What all processes have in common. */
typedef struct sim_neighbourhood {
    tg_random random;
    unsigned count;
    broker_entity *queues[NEIGHBOURS_MAX];
    parcel parcels[NEIGHBOURS_MAX * PARCELS_MAX];
} sim_neighbourhood;

typedef struct neighbour_lane {
    tg_processor *processor;
    tg_log log;
    bool stopped;
} neighbour_lane;

/* One route, from a reload to the next. */
typedef struct sim_neighbour {
    tg_list node;
    sim_process *process;
    unsigned index, reloads_left, lanes_open;
    trouble trouble;
    tg_options *options;
    tg_pipeline pipeline;
    tg_team *team;
    neighbour_lane lanes[SIM_CORES_MAX];
    tg_timer reload;
} sim_neighbour;

typedef struct neighbour_call {
    tg_timer timer;
    sim_neighbour *route;
    tg_delivery *delivery;
} neighbour_call;

static void publish(broker_entity *queue, uint64_t tag, size_t size)
{
    static const tg_message empty;
    static const char body[4096];
    char id[24];
    (void)snprintf(id, sizeof id, "n-%u", (unsigned)(tag - FIRST_TAG));
    const tg_field_edit field = {TG_FIELD_MESSAGE_ID, tg_string_value(tg_bytes_of(id))};
    const tg_map_edit entry = {TG_APPLICATION_PROPERTIES, "number", tg_long_value((int64_t)tag)};
    tg_buf encoded = {0};
    tg_message_rewrite(&empty, &(tg_rewrite){&field, 1, &entry, 1, {body, size}}, &encoded);
    TG_ASSERT(broker_publish(queue, tg_buf_bytes(&encoded), tag, NULL));
    tg_buf_fini(&encoded);
}

void sim_neighbours_plan(sim_world *world)
{
    sim_neighbourhood *all = world->neighbourhood = TG_NEW(sim_neighbourhood);
    all->random.state = ~world->request.seed;
    all->count = world->story || sim_chance(&all->random, 70)
                     ? 0
                     : 1 + (unsigned)tg_random_below(&all->random, NEIGHBOURS_MAX);
    for (unsigned index = 0; index < all->count; index++) {
        char name[16];
        (void)snprintf(name, sizeof name, "beside-%u", index);
        all->queues[index] = broker_add_queue(world->broker, name, NULL, NULL);
        for (uint64_t i = sim_between(&all->random, 1, PARCELS_MAX); i-- > 0;)
            publish(all->queues[index], FIRST_TAG + (uint64_t)index * PARCELS_MAX + i,
                    (size_t)sim_between(&all->random, 1, 4000));
    }
}

static bool is_their_queue(const sim_world *world, const broker_entity *entity)
{
    const sim_neighbourhood *all = world->neighbourhood;
    for (unsigned index = 0; index < all->count; index++) {
        if (all->queues[index] == entity)
            return true;
    }
    return false;
}

bool sim_neighbours_check_event(sim_world *world, const broker_event *event)
{
    if (event->message->tag < FIRST_TAG)
        return false;
    const unsigned number = (unsigned)(event->message->tag - FIRST_TAG);
    parcel *self = &world->neighbourhood->parcels[number];
    sim_trace(world, "broker: neighbour's %u %s", number, broker_fate_name(event->fate));
    if (event->fate == BROKER_DEAD_LETTERED || !is_their_queue(world, event->entity))
        self->is_dead = true;
    else if (event->fate == BROKER_ENQUEUED)
        self->stored++;
    else if (event->fate == BROKER_COMPLETED)
        SIM_CHECK(world, --self->stored > 0 || self->is_handled || self->is_dead, "loss",
                  "a neighbour's message %u is completed, and was neither handled nor copied",
                  number);
    return true;
}

static void end_call(neighbour_call *call, tg_verdict verdict)
{
    tg_delivery *delivery = call->delivery;
    tg_timer_cancel(&call->route->process->world->time.sched, &call->timer);
    tg_delivery_on_cancel(delivery, NULL, NULL);
    free(call);
    tg_delivery_finish(delivery, verdict);
}

static void answer(tg_timer *timer)
{
    neighbour_call *call = TG_CONTAINER_OF(timer, neighbour_call, timer);
    const sim_neighbour *route = call->route;
    const uint64_t number =
        tg_message_property(tg_delivery_message(call->delivery), "number").as.u64 - FIRST_TAG;
    const bool fails = route->trouble == DOWN || (route->trouble == POISONED && number % 3 == 0);
    route->process->world->neighbourhood->parcels[number].is_handled |= !fails;
    end_call(call, fails ? TG_RETRY : TG_COMPLETE);
}

static void yield(tg_delivery *delivery, tg_cancel reason, void *context)
{
    (void)delivery, (void)reason;
    end_call(context, TG_CANCELLED);
}

static void start_call(tg_delivery *delivery, void *context)
{
    sim_neighbour *route = context;
    sim_world *world = route->process->world;
    neighbour_call *call = TG_NEW(neighbour_call);
    *call = (neighbour_call){.timer.fire = answer, .route = route, .delivery = delivery};
    tg_delivery_on_cancel(delivery, yield, call);
    if (route->trouble != HUNG)
        tg_timer_after(&world->time.sched, &call->timer,
                       sim_between(&world->neighbourhood->random, TG_MILLISECOND, 10 * TG_SECOND));
}

static void ignore_refusal(void *context, const tg_error *error)
{
    (void)context, (void)error;
}

static void lane_stopped(void *context)
{
    ((neighbour_lane *)context)->stopped = true;
}

static void stop(sim_neighbour *route)
{
    tg_timer_cancel(&route->process->world->time.sched, &route->reload);
    if (!atomic_exchange(&route->team->stopping, true))
        tg_team_announce(route->team);
}

static void reload(tg_timer *timer)
{
    sim_neighbour *route = TG_CONTAINER_OF(timer, sim_neighbour, reload);
    sim_trace(route->process->world, "-- neighbour %u is reloaded", route->index);
    route->process->world->report->totals.reloads++;
    stop(route);
}

static void open_lane(sim_neighbour *route, unsigned index)
{
    sim_core *core = &route->process->cores[index];
    neighbour_lane *lane = &route->lanes[index];
    *lane = (neighbour_lane){.log.sched = &core->sched};
    core->sched.is_shared = true;
    lane->processor = tg_processor_new(&(tg_processor_config){
        .team = route->team,
        .core = index,
        .client = core->worker.client.amqp,
        .log = &lane->log,
        .policy_time = &core->sched,
        .mailbox = &core->worker.mailbox,
        .fallback = route->pipeline.fallback,
        .refused = ignore_refusal,
        .stopped = lane_stopped,
        .context = lane,
    });
}

/* It makes no copies, so that each message has one place until it ends. */
static void draw_options(sim_neighbour *route, tg_random *random, unsigned cores)
{
    char *text = tg_format("source=%s-%u concurrency=%u prefetch=%u dead-letter=reject "
                           "retry-hold=on stop-timeout=" STOP_TIMEOUT,
                           route->trouble == MISSING ? "nowhere" : "beside", route->index,
                           cores + (unsigned)tg_random_below(random, 8),
                           (unsigned)tg_random_below(random, 20));
    route->options = tg_options_new();
    TG_ASSERT(worker_set_options(route->options, text, NULL));
    free(text);
    route->options->policy.service_bus = route->process->world->settings->service_bus;
    route->options->breaker.seed = tg_random_next(random) | 1;
}

static void start(sim_process *process, unsigned index, unsigned reloads_left)
{
    sim_world *world = process->world;
    tg_random *random = &world->neighbourhood->random;
    sim_neighbour *route = TG_NEW(sim_neighbour);
    route->process = process;
    route->index = index;
    route->reloads_left = reloads_left;
    route->trouble = (trouble)tg_random_below(random, TROUBLE_COUNT);
    route->lanes_open = 1 + (unsigned)tg_random_below(random, world->plan.cores);
    draw_options(route, random, route->lanes_open);
    tg_pipeline_route(&route->pipeline, NULL,
                      (tg_handler){.start_async = start_call, .context = route});
    route->team = tg_team_new("beside", &route->options->policy, &route->options->breaker,
                              &route->pipeline, route->lanes_open, NULL);
    tg_list_append(&process->neighbours, &route->node);
    for (unsigned core = 0; core < route->lanes_open; core++)
        open_lane(route, core);
    route->reload.fire = reload;
    tg_timer_after(&world->time.sched, &route->reload,
                   sim_between(random, TG_MILLISECOND, 2 * TG_MINUTE));
}

void sim_neighbours_start(sim_process *process)
{
    sim_neighbourhood *all = process->world->neighbourhood;
    tg_list_init(&process->neighbours);
    for (unsigned index = 0; index < all->count; index++)
        start(process, index, (unsigned)tg_random_below(&all->random, RELOADS_MAX));
}

void sim_neighbours_stop(sim_process *process)
{
    TG_LIST_EACH (node, &process->neighbours)
        stop(TG_CONTAINER_OF(node, sim_neighbour, node));
}

static void close_lane(sim_neighbour *route, unsigned index)
{
    sim_process *process = route->process;
    tg_processor_free(route->lanes[index].processor);
    route->lanes[index] = (neighbour_lane){0};
    SIM_CHECK(process->world, worker_stats_balance(&route->team->seats[index].stats), "accounts",
              "a neighbour has stopped with messages that met no fate");
    /* The last reload removes it. */
    if (--route->lanes_open == 0 && route->reloads_left > 0 && !process->team->stopping)
        start(process, route->index, route->reloads_left - 1);
}

bool sim_neighbours_turn(sim_process *process, sim_core *core)
{
    const unsigned index = (unsigned)(core - process->cores);
    bool is_left = false;
    TG_LIST_EACH (node, &process->neighbours) {
        sim_neighbour *route = TG_CONTAINER_OF(node, sim_neighbour, node);
        if (route->lanes[index].stopped)
            close_lane(route, index);
        is_left |= route->lanes[index].processor != NULL;
    }
    return !is_left;
}

void sim_neighbours_free(sim_process *process)
{
    TG_LIST_EACH (node, &process->neighbours) {
        sim_neighbour *route = TG_CONTAINER_OF(node, sim_neighbour, node);
        tg_team_free(route->team);
        tg_pipeline_fini(&route->pipeline);
        tg_options_free(route->options);
        free(route);
    }
}

void sim_neighbours_end(sim_world *world)
{
    free(world->neighbourhood);
}
