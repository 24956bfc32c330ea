/* The checkers that watch the handler and the circuit. They keep their own account of what the
 * rules allow, from the calls alone. */
#include "delivery/core.h"
#include "sim/world.h"

/* For the news to reach every core, and for a drain to be answered or given up. */
#define HAND_BACK_NS (3 * TG_SECOND)

static bool obeys_breaker(const sim_world *world)
{
    return world->options->policy.breaker_mode == TG_BREAKER_ON;
}

static bool is_completed_by_handler(const sim_message *message)
{
    return message->nature != SIM_UNWANTED && message->nature != SIM_HANDED_OFF;
}

static bool is_success(tg_verdict verdict)
{
    return verdict == TG_COMPLETE || verdict == TG_HANDOFF;
}

static void check_admission(const sim_call *call)
{
    const sim_process *process = call->process;
    const sim_world *world = process->world;
    unsigned running = 0;
    unsigned probes = 0;
    TG_LIST_EACH (node, &process->calls) {
        const sim_call *other = TG_CONTAINER_OF(node, sim_call, node);
        running += !other->finished;
        probes += !other->finished && !other->timed_out && other->epoch == call->epoch;
    }
    SIM_CHECK(world, running < process->most_slots, "concurrency", "%u handlers run already",
              running);
    if (!obeys_breaker(world))
        return;
    SIM_CHECK(world, call->circuit == TG_CIRCUIT_CLOSED || call->circuit == TG_CIRCUIT_HALF_OPEN,
              "open circuit", "a handler starts");
    SIM_CHECK(world, call->circuit == TG_CIRCUIT_CLOSED || probes == 0, "one probe",
              "a probe starts while another runs");
}

/* A NimBus event that is out of attempts keeps its session blocked. */
static bool has_had_its_turn(const sim_world *world, const sim_message *message)
{
    if (message->dead || message->skipped || message->refused || message->nature == SIM_MALFORMED)
        return true;
    return world->plan.shape != SIM_NIMBUS && sim_may_dead_letter(world, message);
}

static void check_session(const sim_call *call)
{
    const sim_world *world = call->process->world;
    const sim_message *message = call->message;
    const unsigned number = sim_number(world, message);
    const sim_message *previous = message->previous;
    for (const sim_message *earlier = previous; earlier && earlier->handled == 0;
         earlier = earlier->previous)
        SIM_CHECK(world, has_had_its_turn(world, earlier), "session order",
                  "message %u overtakes %u", number, sim_number(world, earlier));
    if (!world->plan.session_state || !previous || previous->stored > 0 || previous->dead ||
        !is_completed_by_handler(previous) || (world->plan.inbox && sim_is_disturbed(world)))
        return;
    const tg_bytes state = tg_delivery_session_state(call->delivery);
    unsigned latest = 0;
    if (state.len == sizeof latest)
        memcpy(&latest, state.data, sizeof latest);
    SIM_CHECK(world, latest >= sim_number(world, previous), "session state",
              "message %u finds the state that %u left", number, latest);
}

/* Only a lost lock lets a message, or its session, be in two handlers at once. */
static void check_alone(const sim_call *call)
{
    const sim_world *world = call->process->world;
    TG_LIST_EACH (process_node, &world->processes) {
        TG_LIST_EACH (node, &TG_CONTAINER_OF(process_node, sim_process, node)->calls) {
            const sim_call *other = TG_CONTAINER_OF(node, sim_call, node);
            const bool shares = world->plan.sessions > 0
                                    ? other->message->session == call->message->session
                                    : other->message == call->message;
            SIM_CHECK(world, !shares || other->finished, "overlap",
                      "message %u starts while %u runs", sim_number(world, call->message),
                      sim_number(world, other->message));
        }
    }
}

static void check_message(const sim_call *call)
{
    const sim_world *world = call->process->world;
    const sim_message *message = call->message;
    const unsigned number = sim_number(world, message);
    const uint32_t attempt = tg_delivery_attempt(call->delivery);
    SIM_CHECK(world, attempt <= message->attempts + 1, "attempts",
              "message %u is on attempt %u, but may have spent only %u", number, attempt,
              message->attempts);
    const bool knows_expiry = !world->has_lied && world->plan.skew_ms == 0;
    SIM_CHECK(world, !(knows_expiry && message->lock_ran_out && message->locked == 0),
              "expired lock", "message %u is dispatched", number);
    const bool is_remembered = world->plan.inbox && world->processes_started == 1 &&
                               !world->plan.session_state && world->plan.shape != SIM_NIMBUS &&
                               is_completed_by_handler(message);
    SIM_CHECK(world, message->handled == 0 || (world->disturbed_until_ns != 0 && !is_remembered),
              "duplicate", "message %u is handled again, and no fault explains it", number);
}

static bool has_success_since_failure(const sim_process *process, const sim_message *message)
{
    const uint64_t previous =
        message->was_taken_back ? message->first_failure : message->last_failure;
    return previous != 0 && process->last_success > previous;
}

static bool others_fail(const sim_process *process, const sim_message *message)
{
    return !has_success_since_failure(process, message) &&
           (process->several_failed ||
            (process->first_to_fail && process->first_to_fail != message));
}

void sim_check_call(sim_call *call)
{
    const sim_process *process = call->process;
    sim_world *world = process->world;
    if (process->crashed)
        return;
    call->epoch = process->epoch;
    call->circuit = process->circuit;
    sim_trace(world, "%u.%u call: %u (nature %d, attempt %u)", process->number,
              tg_delivery_core(call->delivery), sim_number(world, call->message),
              (int)call->message->nature, tg_delivery_attempt(call->delivery));
    check_admission(call);
    check_message(call);
    check_session(call);
    if (world->disturbed_until_ns == 0)
        check_alone(call);
    call->began_in_outage =
        tg_delivery_attempt(call->delivery) > 1 && others_fail(process, call->message);
    call->message->calls++;
}

/* An outcome from before the last transition says nothing about the present. */
static bool is_current(const sim_call *call)
{
    return call->epoch == call->process->epoch &&
           (call->circuit == TG_CIRCUIT_CLOSED || obeys_breaker(call->process->world));
}

static void note_failure(const sim_call *call)
{
    sim_process *process = call->process;
    if (!is_current(call))
        return;
    if (!process->first_to_fail)
        process->first_to_fail = call->message;
    process->several_failed |= process->first_to_fail != call->message;
}

void sim_note_timeout(sim_call *call)
{
    call->timed_out = true;
    note_failure(call);
}

void sim_note_finish(sim_call *call)
{
    sim_process *process = call->process;
    sim_world *world = process->world;
    sim_message *message = call->message;
    const tg_verdict verdict = call->verdict;
    if (process->crashed)
        return;
    sim_digest(world, sim_number(world, message) * TG_VERDICT_COUNT + verdict);
    sim_trace(world, "%u.%u verdict: %u %s", process->number, tg_delivery_core(call->delivery),
              sim_number(world, message), tg_verdict_name(verdict));
    message->handled += is_success(verdict) || verdict == TG_DISCARD;
    message->refused |= verdict == TG_DEAD_LETTER;
    if (call->epoch == process->epoch && call->circuit == TG_CIRCUIT_HALF_OPEN) {
        process->good_probes += is_success(verdict);
        process->spoiled_probes += obeys_breaker(world) && verdict == TG_RETRY &&
                                   !call->timed_out &&
                                   message->calls <= world->options->policy.max_attempts;
        process->bad_probes +=
            verdict == TG_RETRY || verdict == TG_UNAVAILABLE || verdict == TG_DEAD_LETTER;
    }
}

/* The last attempt's failure is final, unless it looks like an outage: other messages have failed
 * too, and none has succeeded since this one's previous failure. That may be so as the call
 * begins or as it ends, and a process that has not seen the previous failure cannot rule it out. */
static bool looks_like_outage(const sim_call *call)
{
    const sim_process *process = call->process;
    const sim_message *message = call->message;
    if (process->world->options->policy.breaker_mode == TG_BREAKER_OFF)
        return false;
    return call->began_in_outage || others_fail(process, message) ||
           (!has_success_since_failure(process, message) && process->world->several_failed &&
            tg_delivery_attempt(call->delivery) > 1 &&
            !(message->failed_in >> process->number % 64 & 1));
}

/* While the circuit is closed; and so may a call that it admitted, if others have succeeded since
 * the message's previous failure. */
static bool may_spend_attempt(const sim_call *call)
{
    const sim_process *process = call->process;
    if (process->world->options->policy.breaker_mode == TG_BREAKER_OFF)
        return true;
    if (call->circuit == TG_CIRCUIT_HALF_OPEN && obeys_breaker(process->world))
        return false;
    return process->circuit == TG_CIRCUIT_CLOSED ||
           has_success_since_failure(process, call->message);
}

static void note_in_world(sim_world *world, const sim_message *message, bool failed)
{
    if (!failed || !world->first_to_fail) {
        world->first_to_fail = failed ? message : NULL;
        world->several_failed = false;
    }
    world->several_failed |= failed && world->first_to_fail != message;
}

void sim_note_verdict(const sim_call *call, tg_verdict verdict)
{
    sim_process *process = call->process;
    sim_world *world = process->world;
    const tg_policy *policy = &world->options->policy;
    sim_message *message = call->message;
    if (process->crashed)
        return;
    if (is_success(verdict)) {
        process->last_success = ++world->moment;
        process->first_to_fail = NULL;
        process->several_failed = false;
        note_in_world(world, message, false);
        return;
    }
    if (message->first_failed_ns == 0)
        message->first_failed_ns = world->time.now_ns;
    if (verdict != TG_RETRY && verdict != TG_UNAVAILABLE)
        return;
    if (!call->timed_out)
        note_failure(call);
    note_in_world(world, message, true);
    if (verdict == TG_RETRY && may_spend_attempt(call)) {
        message->attempts++;
        message->exhausted |= message->attempts >= policy->max_attempts && !looks_like_outage(call);
    }
    /* A try with its in-place retries is one failure, and they cannot be told apart from here. */
    if (message->first_failure == 0 || policy->call_retries == 0)
        message->last_failure = ++world->moment;
    if (message->first_failure == 0)
        message->first_failure = message->last_failure;
    message->failed_in |= UINT64_C(1) << process->number % 64;
}

static void check_receiving_stopped(const sim_process *process, uint64_t open_for_ns)
{
    const sim_world *world = process->world;
    if (!obeys_breaker(world) || open_for_ns < HAND_BACK_NS || world->processes_started > 1 ||
        sim_is_disturbed(world))
        return;
    for (unsigned i = 0; i < world->source_count; i++)
        SIM_CHECK(world, broker_entity_credit(world->sources[i]) == 0, "open circuit",
                  "%s still has credit", broker_entity_address(world->sources[i]));
}

/* The breaker hears of a timeout before the handler does. */
static bool has_failed_probe(const sim_process *process)
{
    TG_LIST_EACH (node, &process->calls) {
        const sim_call *call = TG_CONTAINER_OF(node, sim_call, node);
        if (call->epoch == process->epoch && call->delivery->timed_out)
            return true;
    }
    return process->bad_probes > 0;
}

void sim_check_transition(const tg_transition *transition, void *context)
{
    sim_process *process = context;
    sim_world *world = process->world;
    if (process->crashed)
        return;
    sim_trace(world, "%u circuit: %s, %s", process->number, tg_circuit_name(transition->to),
              transition->reason);
    const tg_breaker_config *config = &world->options->breaker;
    const bool by_probe =
        transition->from == TG_CIRCUIT_HALF_OPEN && !strstr(transition->reason, "on request");
    if (by_probe && transition->to == TG_CIRCUIT_CLOSED)
        SIM_CHECK(world, process->good_probes >= config->probes, "stale probe",
                  "the circuit closes after %u of %u probes", process->good_probes, config->probes);
    else if (by_probe && !config->count_permanent)
        SIM_CHECK(world, has_failed_probe(process), "stale probe",
                  "the circuit opens again, and no probe has failed");
    if (transition->from == TG_CIRCUIT_OPEN || transition->from == TG_CIRCUIT_ISOLATED)
        check_receiving_stopped(process, world->time.now_ns - process->since_ns);
    process->circuit = transition->to;
    process->since_ns = world->time.now_ns;
    process->epoch++;
    process->openings += transition->to == TG_CIRCUIT_OPEN;
    /* Only the failure of a message that keeps failing lets good probes outlast a break. */
    if (transition->to == TG_CIRCUIT_CLOSED || process->spoiled_probes > 0)
        process->good_probes = 0;
    process->bad_probes = process->spoiled_probes = 0;
}

static void note_crowding(sim_world *world, const tg_processor *processor)
{
    const uint64_t crowded_until_ns = processor->budget.crowded_until_ns;
    if (crowded_until_ns != 0)
        world->overflowed_ns = TG_MAX(world->overflowed_ns, crowded_until_ns - TG_MINUTE);
    world->most_shed = TG_MAX(world->most_shed, processor->counts[TG_PHASE_SHED]);
    TG_LIST_EACH (node, &processor->by_phase[TG_PHASE_SHED]) {
        const tg_lane *lane = TG_CONTAINER_OF(node, tg_delivery, phase_node)->lane;
        if (lane->state != TG_LANE_OPEN)
            world->shed_unlinked_ns = world->time.now_ns;
    }
}

/* Sizes are not known in advance, so each link may overshoot by a message. */
void sim_check_memory(const sim_process *process, const sim_core *core)
{
    sim_world *world = process->world;
    const tg_processor *processor = core->worker.processor;
    note_crowding(world, processor);
    size_t lanes = 0;
    TG_LIST_EACH (node, &processor->sources) {
        for (size_t role = 0; role < TG_ROLE_COUNT; role++)
            lanes += TG_CONTAINER_OF(node, tg_source, node)->role_counts[role];
    }
    const size_t largest = world->plan.body_size + sizeof(tg_delivery) + TG_KIB;
    const size_t share = world->options->policy.max_buffer / world->plan.cores;
    const size_t shed = processor->counts[TG_PHASE_SHED] * sizeof(tg_delivery);
    SIM_CHECK(world, processor->buffered_bytes <= share + share / 2 + (lanes + 1) * largest + shed,
              "memory", "a core holds %zu bytes, and its share is %zu", processor->buffered_bytes,
              share);
    const size_t deliveries = processor->buffered_bytes / sizeof(tg_delivery);
    /* On a stalled connection, each break leaves its 128 waits for sessions until they time out. */
    const bool may_be_stalled = world->plan.sessions > 0 && sim_is_disturbed(world);
    const size_t lingering =
        may_be_stalled ? 128 * (70 * TG_SECOND / world->options->breaker.break_ns) : 0;
    SIM_CHECK(world, core->sched.timers <= 2 * deliveries + 4 * lanes + lingering + 2000, "memory",
              "a core has %zu timers", core->sched.timers);
}
