/* NimBus's deferred processor. It acts only on a ProcessDeferredRequest, and drops one whose
 * session it cannot lock. It republishes a batch at a time, each sorted by DeferralSequence. */
#include "sim/dotnet.h"

#include <stdlib.h>

#define RECEIVE_WAIT_NS (5 * TG_SECOND)

typedef struct opened {
    tg_buf encoded;
    tg_message message;
} opened;

static void open_stored(opened *out, const broker_message *stored)
{
    *out = (opened){0};
    broker_message_encode(&stored->info, &out->encoded);
    TG_ASSERT(tg_message_parse(&out->message, tg_buf_bytes(&out->encoded), NULL));
}

static int64_t sequence_of(const broker_lock *lock)
{
    opened parked;
    open_stored(&parked, lock->message);
    const int64_t sequence = tg_message_property(&parked.message, "DeferralSequence").as.i64;
    tg_buf_fini(&parked.encoded);
    return sequence;
}

static void receive_batch(struct dotnet_drain *drain, broker_session *session)
{
    drain->count = drain->done = 0;
    for (broker_message *next;
         drain->count < DOTNET_BATCH && (next = broker_take(session->entity, session));) {
        broker_lock *lock = broker_lock_new(next);
        size_t at = drain->count++;
        for (; at > 0 && sequence_of(drain->batch[at - 1]) > sequence_of(lock); at--)
            drain->batch[at] = drain->batch[at - 1];
        drain->batch[at] = lock;
    }
}

static bool is_own_replay(const struct dotnet_drain *drain, tg_value id)
{
    char text[32];
    (void)tg_value_text(id, text, sizeof text);
    return strncmp(text, "replay-", strlen("replay-")) == 0 &&
           strtoul(text + strlen("replay-"), NULL, 10) >= drain->first_id;
}

/* False if v4 finds that the endpoint has parked one of this drain's replays again. */
static bool republish(sim_dotnet *self, broker_lock *lock)
{
    opened parked;
    open_stored(&parked, lock->message);
    const bool goes_on =
        self->version == 3 ||
        !is_own_replay(&self->drain, tg_message_property(&parked.message, "ParentMessageId"));
    const tg_map_edit edits[] = {dotnet_text("To", TG_LITERAL("billing")),
                                 dotnet_text("OriginalSessionId", (tg_bytes){0}),
                                 dotnet_text("DeferralSequence", (tg_bytes){0})};
    if (goes_on) {
        dotnet_send(self, &parked.message, edits, self->version == 3 ? 3 : 2);
        broker_finish(broker_lock_end(lock), BROKER_COMPLETED);
    }
    tg_buf_fini(&parked.encoded);
    return goes_on;
}

static bool begin(sim_dotnet *self)
{
    struct dotnet_drain *drain = &self->drain;
    tg_message request;
    TG_ASSERT(tg_message_parse(&request, tg_buf_bytes(&drain->request), NULL));
    const tg_bytes session = tg_message_field(&request, TG_FIELD_GROUP_ID).bytes;
    drain->count = drain->done = 0;
    drain->first_id = self->next_id;
    drain->has_waited = false;
    const bool is_locked = dotnet_lock_take(&drain->lock, session);
    sim_trace(self->world, ".NET %s %.*s", is_locked ? "drains" : "drops a request to drain",
              TG_BYTES_ARGS(session));
    return is_locked;
}

/* Only a scheduled request can make up for a dropped one after tripgate has gone. Where the broker
 * ignores schedules, the operator has to send it again. */
static uint64_t drop(const sim_dotnet *self)
{
    if (!self->world->broker->config.switches.schedule_ignored)
        return TG_NEVER;
    self->world->report->totals.excuses[SIM_DRAIN_REPEATED]++;
    return RECEIVE_WAIT_NS;
}

/* Returns how long its next step takes; TG_NEVER once the request is served. */
static uint64_t advance(sim_dotnet *self)
{
    struct dotnet_drain *drain = &self->drain;
    const uint64_t step_ns = 2 * dotnet_round_trip_ns(self);
    /* After a lost lock the request is delivered again. */
    broker_session *session = dotnet_lock_keep(&drain->lock);
    if (!session)
        return begin(self) ? step_ns : drop(self);
    if (drain->done < drain->count)
        return republish(self, drain->batch[drain->done++]) ? step_ns : TG_NEVER;
    if (self->version == 3 && drain->count > 0 && drain->count < DOTNET_BATCH)
        return TG_NEVER;
    receive_batch(drain, session);
    const bool gives_up = drain->count == 0 && drain->has_waited;
    drain->has_waited = drain->count == 0;
    if (gives_up)
        return TG_NEVER;
    return drain->has_waited
               ? TG_MIN(RECEIVE_WAIT_NS, drain->lock.entity->config.lock_duration_ns / 2)
               : step_ns;
}

static void step(tg_timer *timer)
{
    sim_dotnet *self = TG_CONTAINER_OF(timer, sim_dotnet, drain.step);
    struct dotnet_drain *drain = &self->drain;
    broker_message *request = drain->request.len == 0 ? broker_take(drain->requests, NULL) : NULL;
    if (request) {
        broker_message_encode(&request->info, &drain->request);
        broker_finish(request, BROKER_COMPLETED);
    }
    if (drain->request.len == 0)
        return;
    uint64_t wait_ns = advance(self);
    if (wait_ns == TG_NEVER) {
        dotnet_lock_release(&drain->lock);
        drain->request.len = 0;
        wait_ns = dotnet_round_trip_ns(self);
    }
    tg_timer_after(&self->world->time.sched, timer, wait_ns);
}

void dotnet_drain_wake(sim_dotnet *self)
{
    if (!tg_timer_is_set(&self->drain.step) &&
        (self->drain.request.len > 0 || broker_entity_stats(self->drain.requests)->active > 0))
        tg_timer_after(&self->world->time.sched, &self->drain.step, dotnet_round_trip_ns(self));
}

/* The broker would give each request to tripgate's waiting link, so .NET's share is taken here. */
static bool route_request(void *context, const tg_message *message, tg_buf *changed)
{
    sim_dotnet *self = context;
    if (!self->drain.rule(NULL, message, changed))
        return false;
    if (!self->is_running || self->drain.request.len > 0 || sim_chance(&self->random, 50))
        return true;
    tg_message_rewrite(message, &(tg_rewrite){0}, &self->drain.request);
    dotnet_drain_wake(self);
    return false;
}

void dotnet_drain_init(sim_dotnet *self)
{
    struct dotnet_drain *drain = &self->drain;
    drain->step.fire = step;
    drain->lock.entity = self->world->sources[1];
    drain->requests =
        broker_find(self->world->broker, TG_LITERAL("billing/subscriptions/DeferredProcessor"));
    drain->rule = drain->requests->rule;
    broker_set_rule(drain->requests, route_request, self);
}

void dotnet_drain_stop(sim_dotnet *self)
{
    struct dotnet_drain *drain = &self->drain;
    tg_timer_cancel(&self->world->time.sched, &drain->step);
    dotnet_lock_release(&drain->lock);
    if (drain->request.len > 0)
        TG_ASSERT(broker_publish(drain->requests, tg_buf_bytes(&drain->request), SIM_DRAIN_REQUEST,
                                 NULL));
    drain->request.len = 0;
}
