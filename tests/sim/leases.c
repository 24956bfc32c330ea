/* Each delivery, from the broker's sending it until it is settled or taken back: which core holds
 * it, and whether a fault touched it. Only such a delivery may be charged, and each fault that
 * touches one allows its message one more run. */
#include "sim/world.h"

#include <stdlib.h>

/* How long a receiver that has a reason to copy a worn message may take to do it. */
#define TIME_TO_COPY_NS (10 * TG_SECOND)
enum {
    WORN = 2,             /* charges, from which a message is to be copied */
    BYTES_TO_HOLD = 2048, /* at most, besides the body */
};

typedef struct lease {
    tg_list in_message, in_core;
    sim_message *message;
    sim_core *core;
    const broker_entity *entity;
    int64_t sequence_number;
    uint64_t delivered_ns;
    uint32_t charges; /* before this delivery */
    sim_excuse touched;
} lease;

/* A fault that also touches what is delivered for some time to come. */
typedef struct taint {
    const sim_core *core;   /* NULL is any, also one that starts later */
    const void *connection; /* NULL is any */
    uint64_t until_ns;
    sim_excuse excuse;
} taint;

/* A worn message is to be copied at a stop, and while the circuit is not closed. */
static bool had_time_to_copy(const lease *held, sim_excuse fault)
{
    const sim_process *process = held->core->process;
    const sim_world *world = process->world;
    const uint64_t now_ns = world->time.now_ns;
    /* A stop gives the time itself, for what has arrived. */
    if (fault == SIM_CHARGED_BY_STOP && world->settings->stop_timeout_ns >= TIME_TO_COPY_NS)
        return now_ns >
               TG_MAX(held->delivered_ns + sim_round_trip_ns(world), world->writes_resume_ns);
    if (now_ns < TG_MAX(held->delivered_ns, world->writes_resume_ns) + TIME_TO_COPY_NS)
        return false;
    TG_LIST_EACH (node, &process->calls) {
        if (TG_CONTAINER_OF(node, sim_call, node)->message == held->message)
            return false;
    }
    return world->settings->breaker_mode == TG_BREAKER_ON &&
           process->circuit != TG_CIRCUIT_CLOSED &&
           now_ns >= process->left_closed_ns + TIME_TO_COPY_NS;
}

static void touch(lease *held, sim_excuse excuse)
{
    sim_message *message = held->message;
    const sim_world *world = held->core->process->world;
    if (held->touched == SIM_NO_EXCUSE && held->charges >= WORN && had_time_to_copy(held, excuse))
        message->missed_copy_ns = world->time.now_ns;
    else if (held->touched == SIM_CHARGED_BY_STOP && message->missed_copy_ns >= held->delivered_ns)
        message->missed_copy_ns = 0; /* the stop is cut short */
    if (held->touched != SIM_CHARGED_BY_FAULT)
        held->touched = excuse;
    message->faults += excuse == SIM_CHARGED_BY_FAULT;
}

/* The receiver needs a moment to see that a fault is over. A session's lock that could not be
 * renewed in time takes with it what is delivered under it afterwards. */
static uint64_t aftermath_ns(const sim_world *world, uint64_t span_ns)
{
    const bool risks_session = world->plan.sessions > 0 && span_ns > 0;
    return 8 * sim_round_trip_ns(world) + 100 * TG_MILLISECOND +
           (risks_session ? world->plan.entity.lock_duration_ns : 0);
}

static void add_taint(sim_world *world, taint added, uint64_t span_ns)
{
    added.until_ns = world->time.now_ns + span_ns + aftermath_ns(world, span_ns);
    tg_buf_append(&world->taints, (tg_bytes){(const char *)&added, sizeof added});
}

/* Also what came on an earlier connection, as its lock is renewed and settled through this one. */
static void touch_held(sim_core *core, sim_excuse excuse)
{
    TG_LIST_EACH (node, &core->leases)
        touch(TG_CONTAINER_OF(node, lease, in_core), excuse);
}

void sim_touch_connection(sim_core *core, uint64_t span_ns)
{
    const void *connection = core->worker.wire.current;
    if (!connection)
        return;
    add_taint(core->process->world,
              (taint){.core = core, .connection = connection, .excuse = SIM_CHARGED_BY_FAULT},
              span_ns);
    touch_held(core, SIM_CHARGED_BY_FAULT);
}

void sim_touch_core(sim_core *core, uint64_t span_ns, sim_excuse excuse)
{
    add_taint(core->process->world, (taint){.core = core, .excuse = excuse}, span_ns);
    touch_held(core, excuse);
}

/* A NimBus session spans both its entities, and a retry queue takes the copies of all. */
static bool depends_on(const sim_world *world, const lease *held, const broker_entity *entity)
{
    return held->entity == entity || world->plan.shape == SIM_NIMBUS ||
           (world->settings->retry_queue && entity == world->sources[world->source_count - 1]);
}

void sim_touch_entity(sim_world *world, const broker_entity *entity)
{
    for (unsigned number = 0; number < world->message_count; number++) {
        TG_LIST_EACH (node, &world->messages[number]->leases) {
            lease *held = TG_CONTAINER_OF(node, lease, in_message);
            if (!entity || depends_on(world, held, entity))
                touch(held, SIM_CHARGED_BY_FAULT);
        }
    }
}

void sim_touch_all(sim_world *world, uint64_t span_ns)
{
    add_taint(world, (taint){.excuse = SIM_CHARGED_BY_FAULT}, span_ns);
    sim_touch_entity(world, NULL);
}

static bool shares_lock(const lease *held, const sim_message *message)
{
    return held->message == message || (held->core->process->world->plan.sessions > 0 &&
                                        held->message->label.session == message->label.session);
}

void sim_touch_message(sim_core *core, const sim_message *message)
{
    TG_LIST_EACH (node, &core->leases) {
        lease *held = TG_CONTAINER_OF(node, lease, in_core);
        if (shares_lock(held, message))
            touch(held, SIM_CHARGED_BY_FAULT);
    }
}

static uint32_t charges_of(const sim_world *world, const broker_message_info *stored)
{
    return world->plan.shape == SIM_PLAIN ? stored->returns : stored->delivery_count;
}

void sim_lease_begin(sim_world *world, sim_message *message, const broker_event *event)
{
    lease *held = TG_NEW(lease);
    *held = (lease){.message = message,
                    .core = TG_CONTAINER_OF(wire_of(event->connection), sim_core, worker.wire),

                    .entity = event->entity,
                    .sequence_number = event->message->sequence_number,
                    .delivered_ns = world->time.now_ns,
                    .charges = charges_of(world, event->message)};
    message->deliveries++;
    tg_list_append(&message->leases, &held->in_message);
    tg_list_append(&held->core->leases, &held->in_core);
    if (held->charges == 0) /* a copy or a NimBus retry starts a count of its own */
        message->missed_copy_ns = message->lessons = 0;
    for (size_t at = 0; at < world->taints.len; at += sizeof(taint)) {
        taint fault;
        memcpy(&fault, world->taints.data + at, sizeof fault);
        if ((!fault.core || fault.core == held->core) && world->time.now_ns <= fault.until_ns &&
            (!fault.connection || fault.connection == event->connection))
            touch(held, fault.excuse);
    }
    TG_LIST_EACH (node, &held->core->process->calls) {
        const sim_call *call = TG_CONTAINER_OF(node, sim_call, node);
        if (call->is_deaf && call->core == held->core && shares_lock(held, call->message))
            touch(held, SIM_CHARGED_BY_FAULT);
    }
}

void sim_lease_note_copy(const sim_world *world, sim_message *message)
{
    TG_LIST_EACH (node, &message->leases)
        message->let_go_unreplied += sim_is_reply_refused(world, message) &&
                                     TG_CONTAINER_OF(node, lease, in_message)->charges >= WORN;
}

static sim_excuse excuse_charge(const sim_world *world, const lease *held, broker_fate fate)
{
    if (fate == BROKER_ABANDONED)
        return SIM_NO_EXCUSE;
    if (held->touched == SIM_CHARGED_BY_FAULT)
        return held->touched;
    if (fate == BROKER_LOCK_EXPIRED)
        return SIM_NO_EXCUSE;
    if (held->touched != SIM_NO_EXCUSE)
        return held->touched;
    const uint64_t overflowed_ns = held->core->overflowed_ns;
    if (overflowed_ns != 0 && world->time.now_ns <= overflowed_ns + TG_LOG_PERIOD_NS)
        return SIM_CHARGED_BY_OVERFLOW;
    /* Service Bus is not meant to charge for this, so each process has to find out that it does.
     * It learns nothing from a message that crosses the closing of its session on the wire. */
    const bool has_crossed =
        fate == BROKER_RETURNED &&
        world->time.now_ns <= held->delivered_ns + 2 * sim_round_trip_ns(world);
    if (world->plan.shape != SIM_PLAIN &&
        (has_crossed || ++held->message->lessons <= world->processes_started))
        return SIM_CHARGED_TO_LEARN;
    return SIM_NO_EXCUSE;
}

static void lease_free(lease *held)
{
    tg_list_remove(&held->in_message);
    tg_list_remove(&held->in_core);
    free(held);
}

void sim_lease_end(sim_world *world, sim_message *message, const broker_event *event)
{
    TG_LIST_EACH (node, &message->leases) {
        lease *held = TG_CONTAINER_OF(node, lease, in_message);
        if (held->entity != event->entity ||
            held->sequence_number != event->message->sequence_number)
            continue;
        const sim_excuse excuse =
            event->charged ? excuse_charge(world, held, event->fate) : SIM_NO_EXCUSE;
        message->let_go_unreplied +=
            sim_is_reply_refused(world, message) && held->core->process->stop_timeout_ends_ns != 0;
        message->is_worn_by_faults |= event->charged && excuse != SIM_CHARGED_TO_LEARN;
        SIM_CHECK(world, !event->charged || sim_excuse_use(world, message, excuse), "charge",
                  "message %u is charged a delivery (%s), and no fault touched it on core %u.%u "
                  "since %.6f",
                  message->number, broker_fate_name(event->fate), held->core->process->number,
                  held->core->worker.config.core, sim_seconds(held->delivered_ns));
        lease_free(held);
    }
}

bool sim_holds_untried(const sim_core *core)
{
    TG_LIST_EACH (node, &core->leases) {
        const sim_message *message = TG_CONTAINER_OF(node, lease, in_core)->message;
        if (message->calls == 0 && sim_is_healthy(message))
            return true;
    }
    return false;
}

/* Up to half of a share is kept in reserve, and a part of the rest for probes. */
bool sim_is_full_of_failures(const sim_core *core)
{
    const sim_world *world = core->process->world;
    uint64_t bytes = 0;
    bool holds_failing = false;
    TG_LIST_EACH (node, &core->leases) {
        bytes += world->plan.body_size + BYTES_TO_HOLD;
        holds_failing |= TG_CONTAINER_OF(node, lease, in_core)->message->failures > 0;
    }
    return holds_failing && bytes >= world->settings->max_buffer / world->plan.cores / 3;
}

void sim_leases_free(sim_core *core)
{
    TG_LIST_EACH (node, &core->leases)
        lease_free(TG_CONTAINER_OF(node, lease, in_core));
}
