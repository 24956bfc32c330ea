/* When the .NET subscriber runs, and how it comes by sessions. */
#include "sim/dotnet.h"

#include <stdio.h>

#define SESSION_IDLE_NS (30 * TG_SECOND)

uint64_t dotnet_round_trip_ns(sim_dotnet *self)
{
    return sim_between(&self->random, self->world->plan.one_way_ns,
                       4 * self->world->plan.one_way_ns);
}

static broker_session *locked_session(const dotnet_lock *lock)
{
    broker_session *session = broker_session_find(lock->entity, tg_bytes_of(lock->session));
    return session && session->locked && !session->consumer &&
                   session->expiry.due_ns == lock->expires_ns
               ? session
               : NULL;
}

static broker_session *renew(dotnet_lock *lock, broker_session *session)
{
    if (session)
        broker_session_lock(session);
    lock->expires_ns = session ? session->expiry.due_ns : 0;
    return session;
}

bool dotnet_lock_take(dotnet_lock *lock, tg_bytes session_id)
{
    broker_session *session = broker_session_get(lock->entity, session_id);
    (void)snprintf(lock->session, sizeof lock->session, "%.*s", TG_BYTES_ARGS(session_id));
    return !session->locked && !session->consumer && renew(lock, session);
}

broker_session *dotnet_lock_keep(dotnet_lock *lock)
{
    return renew(lock, locked_session(lock));
}

void dotnet_lock_release(dotnet_lock *lock)
{
    broker_session *session = locked_session(lock);
    if (session)
        broker_session_unlock(session, BROKER_RETURNED, false);
    lock->expires_ns = 0;
}

static bool is_mixed(const sim_dotnet *self)
{
    return self->fleet >= DOTNET_MIXED && !self->has_handed_over;
}

/* The broker gives a session to a waiting tripgate at once. So in a mixed fleet .NET also takes
 * empty ones, as if it had been first when their last message came. */
static void accept_session(sim_dotnet *self, struct dotnet_receiver *receiver)
{
    const tg_list *offers = &receiver->lock.entity->free_sessions;
    char id[16];
    (void)snprintf(id, sizeof id, "s-%u",
                   (unsigned)tg_random_below(&self->random, self->world->plan.sessions));
    if (!tg_list_empty(offers))
        (void)dotnet_lock_take(
            &receiver->lock,
            tg_buf_bytes(&TG_CONTAINER_OF(offers->next, broker_session, in_offer)->id));
    else if (is_mixed(self))
        (void)dotnet_lock_take(&receiver->lock, tg_bytes_of(id));
    receiver->idle_ends_ns = 0;
}

static void receive(tg_timer *timer)
{
    struct dotnet_receiver *receiver = TG_CONTAINER_OF(timer, struct dotnet_receiver, step);
    sim_dotnet *self = receiver->owner;
    sim_world *world = self->world;
    const uint64_t now_ns = world->time.now_ns;
    broker_session *session = dotnet_lock_keep(&receiver->lock);
    broker_message *message = session ? broker_take(session->entity, session) : NULL;
    uint64_t wait_ns = 3 * dotnet_round_trip_ns(self);
    if (message) {
        dotnet_handle(self, message);
        receiver->idle_ends_ns = 0;
    } else if (session && receiver->idle_ends_ns == 0) {
        const bool is_wanted = !is_mixed(self) || sim_chance(&self->random, 50);
        receiver->idle_ends_ns =
            now_ns + (is_wanted ? 1 : sim_between(&self->random, wait_ns, SESSION_IDLE_NS));
    } else if (session && now_ns < receiver->idle_ends_ns) {
        wait_ns = TG_MIN(receiver->idle_ends_ns - now_ns, TG_SECOND);
    } else {
        dotnet_lock_release(&receiver->lock);
        accept_session(self, receiver);
        if (broker_entity_stats(receiver->lock.entity)->active == 0 || !receiver->lock.expires_ns)
            wait_ns = TG_MIN(TG_MAX(wait_ns, now_ns / 50), 2 * TG_SECOND);
    }
    dotnet_drain_wake(self);
    tg_timer_after(&world->time.sched, timer, TG_MAX(wait_ns, message ? 0 : TG_MILLISECOND));
}

static void set_running(sim_dotnet *self, bool is_running)
{
    tg_sched *sched = &self->world->time.sched;
    if (self->is_running == is_running)
        return;
    sim_trace(self->world, "-- NimBus v%u %s", self->version, is_running ? "starts" : "stops");
    self->is_running = is_running;
    for (struct dotnet_receiver *each = self->receivers; each < self->receivers + DOTNET_RECEIVERS;
         each++) {
        if (is_running)
            tg_timer_after(sched, &each->step, dotnet_round_trip_ns(self));
        else
            tg_timer_cancel(sched, &each->step);
        dotnet_lock_release(&each->lock);
    }
    if (!is_running)
        dotnet_drain_stop(self);
}

static bool ends_with_dotnet(const sim_dotnet *self)
{
    return self->fleet == DOTNET_ROLLBACK || self->fleet == DOTNET_MIXED_THEN_ALONE;
}

bool sim_dotnet_admits_tripgate(const sim_world *world)
{
    const sim_dotnet *self = world->dotnet;
    if (!self)
        return true;
    return self->has_handed_over ? !ends_with_dotnet(self) : self->fleet != DOTNET_MIGRATION;
}

static void hand_over(tg_timer *timer)
{
    sim_dotnet *self = TG_CONTAINER_OF(timer, sim_dotnet, hand_over);
    sim_world *world = self->world;
    self->has_handed_over = true;
    sim_allow_delay(world, 0, false);
    set_running(self, ends_with_dotnet(self));
    for (unsigned i = 0; self->fleet == DOTNET_MIGRATION && i < world->plan.processes; i++)
        sim_process_start(world);
    if (!ends_with_dotnet(self))
        return;
    const bool crashes = !world->plan.spares_broker && sim_chance(&self->random, 40);
    sim_trace(world, "-- tripgate %s for good", crashes ? "crashes" : "stops");
    if (crashes)
        sim_allow_delay(world, 0, true);
    TG_LIST_EACH (node, &world->processes) {
        sim_process *process = TG_CONTAINER_OF(node, sim_process, node);
        if (crashes)
            sim_process_crash(process, TG_NEVER);
        else
            sim_process_stop(process, TG_NEVER);
    }
}

void sim_dotnet_await_hand_over(sim_world *world)
{
    sim_dotnet *self = world->dotnet;
    if (self && !self->has_handed_over && !tg_timer_is_set(&self->hand_over))
        tg_timer_after(&world->time.sched, &self->hand_over, TG_MINUTE);
    while (self && !self->has_handed_over)
        sim_step(world, TG_NEVER);
}

/* The hand-over is aimed at the middle of a replay, where it can do harm. */
void sim_dotnet_note_event(sim_world *world, const broker_event *event)
{
    sim_dotnet *self = world->dotnet;
    if (self && !self->has_handed_over && event->entity == world->sources[1] &&
        event->fate == BROKER_COMPLETED && --self->replays_to_hand_over == 0)
        tg_timer_after(&world->time.sched, &self->hand_over,
                       tg_random_below(&self->random, 8 * dotnet_round_trip_ns(self)));
}

void sim_dotnet_plan(sim_world *world)
{
    tg_random random = {~world->request.seed};
    random.state = tg_random_next(&random);
    if (world->plan.shape != SIM_NIMBUS || !sim_chance(&random, 60))
        return;
    sim_dotnet *self = world->dotnet = TG_NEW(sim_dotnet);
    *self = (sim_dotnet){.world = world, .hand_over.fire = hand_over};
    self->version = 3 + (unsigned)tg_random_below(&random, 2);
    self->fleet = (dotnet_fleet)tg_random_below(&random, DOTNET_FLEET_COUNT);
    self->replays_to_hand_over =
        (unsigned)sim_between(&random, 1, self->fleet < DOTNET_MIXED ? 8 : 60);
    /* So that there is something to park. */
    world->plan.odd_percent = TG_MAX(world->plan.odd_percent, 30U);
    world->plan.natures |= 1U << SIM_FLAKY | 1U << SIM_HANDED_OFF;
    world->plan.sessions = TG_MIN(world->plan.sessions, (unsigned)sim_between(&random, 1, 10));
    self->random = random;
}

void sim_dotnet_start(sim_world *world)
{
    sim_dotnet *self = world->dotnet;
    if (!self)
        return;
    for (size_t i = 0; i < DOTNET_RECEIVERS; i++)
        self->receivers[i] =
            (struct dotnet_receiver){self, .step.fire = receive, .lock.entity = world->sources[0]};
    dotnet_drain_init(self);
    set_running(self, self->fleet != DOTNET_ROLLBACK);
}

void sim_dotnet_stop(sim_world *world)
{
    if (!world->dotnet)
        return;
    set_running(world->dotnet, false);
    tg_buf_fini(&world->dotnet->drain.request);
}
