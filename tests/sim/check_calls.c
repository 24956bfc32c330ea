/* The checkers that watch the handler and the circuit. */
#include "sim/world.h"

#include <math.h>

#include <stdio.h>

/* For the news to reach every core, and for a drain to be answered or given up. */
#define HAND_BACK_NS (3 * TG_SECOND)

static bool obeys_breaker(const sim_world *world)
{
    return world->settings->breaker_mode == TG_BREAKER_ON;
}

static void check_admission(const sim_world *world, const sim_call *call)
{
    const sim_process *process = call->core->process;
    unsigned running = 0;
    unsigned probes = 0;
    TG_LIST_EACH (node, &process->calls) {
        const sim_call *other = TG_CONTAINER_OF(node, sim_call, node);
        running += other == other->leader;
        probes += !other->timed_out && other->epoch == call->epoch;
    }
    SIM_CHECK(world, running < process->most_slots, "concurrency", "%u handlers run already",
              running);
    if (!obeys_breaker(world))
        return;
    SIM_CHECK(world, call->circuit == TG_CIRCUIT_CLOSED || call->circuit == TG_CIRCUIT_HALF_OPEN,
              "open circuit", "message %u starts", call->message->number);
    SIM_CHECK(world, call->circuit == TG_CIRCUIT_CLOSED || probes == 0, "one probe",
              "message %u starts while another probe runs", call->message->number);
}

static void check_batch(const sim_world *world, const sim_call *call)
{
    const size_t size = tg_batch_size(call->whole);
    const bool is_probe = obeys_breaker(world) && call->circuit != TG_CIRCUIT_CLOSED;
    SIM_CHECK(world,
              size == 1 || (size <= world->settings->batch && !is_probe &&
                            size * world->plan.body_size <= world->settings->batch_bytes),
              "batch", "message %u is called in a batch of %zu", call->message->number, size);
}

static bool is_earlier_in_batch(const sim_call *call, const sim_message *message)
{
    const sim_call *other = call->leader;
    while (other != call && other->message != message)
        other = other->next;
    return other != call;
}

static void check_rate(const sim_world *world, sim_process *process)
{
    const double rate = world->settings->rate;
    const size_t most = (size_t)fmax(floor(1.1 * rate), ceil(rate));
    const size_t kept = TG_COUNT_OF(process->began_ns);
    const size_t number = process->calls_begun++;
    process->began_ns[number % kept] = world->time.now_ns;
    SIM_CHECK(world,
              rate == 0 || number < most ||
                  process->began_ns[(number - most) % kept] + TG_SECOND <= world->time.now_ns,
              "rate", "more than %zu calls began within a second", most);
}

/* .NET gives an event that it parks again a new number, and so loses its place. */
sim_excuse sim_excuse_overtaking(const sim_message *earlier, const sim_message *later)
{
    if (earlier->was_passed_by_dotnet)
        return SIM_PASSED_BY_DOTNET;
    return earlier->was_numbered_by_dotnet && later->numbered_as > 0 &&
                   earlier->numbered_as > later->numbered_as
               ? SIM_RENUMBERED_BY_DOTNET
               : SIM_NO_EXCUSE;
}

static bool holds_back_later_ones(const sim_message *message)
{
    return !sim_is_resolved(message) && !message->refused && message->label.nature != SIM_MALFORMED;
}

/* Replays pass any .NET version's guard, but a new event passes v4's only if the session's state
 * has misled it. */
void sim_check_dotnet_call(const sim_world *world, const sim_message *event, bool guards_order)
{
    for (sim_message *earlier = event->previous; earlier; earlier = earlier->previous) {
        if (!holds_back_later_ones(earlier))
            continue;
        SIM_CHECK(world,
                  !guards_order || event->numbered_as > 0 || earlier->got_4xx ||
                      sim_excuse_use(world, event, sim_excuse_overtaking(earlier, event)),
                  "session order", "in .NET, new event %u overtakes %u", event->number,
                  earlier->number);
        earlier->was_passed_by_dotnet = true;
    }
}

/* The dead letter of one that has failed may still be on its way, but then it is never called
 * again. A NimBus event that is out of attempts keeps its session blocked. */
static void check_order(const sim_world *world, const sim_call *call)
{
    const sim_message *message = call->message;
    SIM_CHECK(world, !message->overtaken || message->faults > 0, "session order",
              "message %u is called again after it was overtaken", message->number);
    for (sim_message *earlier = message->previous; earlier && earlier->handled == 0;
         earlier = earlier->previous) {
        if (!holds_back_later_ones(earlier) || is_earlier_in_batch(call, earlier) ||
            sim_excuse_use(world, message, sim_excuse_overtaking(earlier, message)))
            continue;
        SIM_CHECK(world,
                  earlier->failures > 0 && (world->plan.shape != SIM_NIMBUS || earlier->got_4xx),
                  "session order", "message %u overtakes %u", message->number, earlier->number);
        earlier->overtaken = true;
    }
}

static void check_session_state(const sim_world *world, const sim_call *call)
{
    const sim_message *previous = call->message->previous;
    if (!world->plan.session_state || !previous || previous->stored > 0 || previous->dead ||
        !sim_is_completed_by_handler(previous) || (world->plan.inbox && previous->faults > 0))
        return;
    const tg_bytes state = tg_delivery_session_state(call->delivery);
    unsigned latest = 0;
    if (state.len == sizeof latest)
        memcpy(&latest, state.data, sizeof latest);
    SIM_CHECK(world, latest >= previous->number, "session state",
              "message %u finds the state that %u left", call->message->number, latest);
}

/* Each fault that took a message from a handler, or doubled it, allows one more call beside it. */
static void check_alone(const sim_world *world, const sim_call *call)
{
    const sim_message *message = call->message;
    unsigned overlaps = 0;
    TG_LIST_EACH (process_node, &world->processes) {
        const sim_process *process = TG_CONTAINER_OF(process_node, sim_process, node);
        TG_LIST_EACH (node, &process->calls) {
            const sim_call *beside = TG_CONTAINER_OF(node, sim_call, node);
            const sim_message *other = beside->message;
            const bool shares = world->plan.sessions > 0 && beside->leader != call->leader
                                    ? other->label.session == message->label.session
                                    : other == message;
            if (!shares || process->crashed)
                continue;
            overlaps += other == message;
            SIM_CHECK(world,
                      other->faults >= TG_MAX(overlaps, 1U) &&
                          sim_excuse_use(world, message, SIM_OVERLAP_BY_FAULT),
                      "overlap", "message %u starts while %u runs, which %u faults touched",
                      message->number, other->number, other->faults);
        }
    }
}

/* The inbox records a message only once its reply has been sent. */
static void check_duplicate(const sim_world *world, const sim_message *message)
{
    const bool is_remembered = world->plan.inbox && world->processes_started == 1 &&
                               !world->plan.session_state && !world->plan.replies &&
                               world->plan.shape != SIM_NIMBUS &&
                               sim_is_completed_by_handler(message);
    const sim_excuse excuse =
        message->handled <= message->faults ? SIM_DUPLICATE_BY_FAULT : SIM_DUPLICATE_UNREPLIED;
    SIM_CHECK(
        world,
        message->handled == 0 || (message->handled <= message->faults + message->let_go_unreplied &&
                                  !is_remembered && sim_excuse_use(world, message, excuse)),
        "duplicate", "message %u is called again after %u successes, and %u faults touched it",
        message->number, message->handled, message->faults);
}

/* However often it was copied, the handler gets what was sent. */
static void check_content(const sim_world *world, const sim_call *call)
{
    const sim_message *message = call->message;
    const tg_message *content = tg_delivery_message(call->delivery);
    char id[16];
    (void)snprintf(id, sizeof id, "m-%u", message->number);
    const bool is_intact =
        world->plan.shape == SIM_NIMBUS ||
        (tg_bytes_is(tg_delivery_id(call->delivery).bytes, id) &&
         tg_message_body(content).len == world->plan.body_size &&
         tg_bytes_is(tg_message_property(content, "tenant").bytes, sim_tenant(message)));
    SIM_CHECK(world,
              is_intact && tg_bytes_is(tg_message_property(content, "EventTypeId").bytes,
                                       sim_event_type(world, message)),
              "same message", "the id, body or properties of message %u have changed",
              message->number);
}

static void check_message(const sim_world *world, const sim_call *call)
{
    const sim_message *message = call->message;
    const uint32_t attempt = tg_delivery_attempt(call->delivery);
    SIM_CHECK(world, attempt <= message->retries + 1, "attempts",
              "message %u is on attempt %u, but drew \"retry\" only %u times", message->number,
              attempt, message->retries);
    const bool knows_expiry = !world->has_lied && world->plan.skew_ms == 0;
    SIM_CHECK(world, !(knows_expiry && message->lock_ran_out && tg_list_empty(&message->leases)),
              "expired lock", "message %u is dispatched", message->number);
}

void sim_check_call(sim_call *call)
{
    const sim_process *process = call->core->process;
    sim_world *world = process->world;
    sim_message *message = call->message;
    if (process->crashed)
        return;
    call->epoch = process->epoch;
    call->delivery_number = message->deliveries;
    call->circuit = process->circuit;
    call->core->idle_since_ns = 0;
    sim_trace(world, "%u.%u call: %u (%s%s, kind %u, attempt %u)", process->number,
              tg_delivery_core(call->delivery), message->number,
              sim_nature_name(message->label.nature), message->label.is_victim ? " victim" : "",
              message->kind, tg_delivery_attempt(call->delivery));
    if (call == call->leader) {
        check_admission(world, call);
        check_rate(world, call->core->process);
    }
    check_batch(world, call);
    check_message(world, call);
    check_content(world, call);
    check_duplicate(world, message);
    check_alone(world, call);
    check_order(world, call);
    check_session_state(world, call);
    call->is_first = message->calls++ == message->shared_calls;
}

/* From its turn in its session; and for one that the outage would have hit, from the end of that.
 */
static void note_wait(sim_world *world, const sim_call *call)
{
    const sim_message *message = call->message;
    uint64_t since_ns = message->published_ns;
    if (message->previous)
        since_ns = TG_MAX(since_ns, message->previous->resolved_ns);
    if (world->plan.victim_permille == 0 || message->label.is_victim)
        since_ns = TG_MAX(since_ns, world->outage_ended_ns);
    uint64_t *longest_ns = &world->report->outcome.longest_wait_ns;
    if (call->is_first && call->began_ns > since_ns)
        *longest_ns = TG_MAX(*longest_ns, call->began_ns - since_ns);
}

static void count_failed_call(const sim_world *world)
{
    sim_outcome *outcome = &world->report->outcome;
    outcome->failed_calls++;
    outcome->failed_in_first_minute += world->time.now_ns < world->outage_began_ns + TG_MINUTE;
}

static void note_failure(sim_world *world, const sim_call *call)
{
    sim_message *message = call->message;
    sim_outcome *outcome = &world->report->outcome;
    const sim_answer answer = call->answer;
    if (message->failures++ == 0) {
        message->first_failed_ns = call->began_ns;
        world->failing += message->resolved_ns == 0;
    }
    message->retries += answer == SIM_500 || answer == SIM_SILENCE || answer == SIM_CUT_OFF;
    message->refused |= answer == SIM_VERDICT;
    message->got_4xx |= answer == SIM_400;
    count_failed_call(world);
    if (sim_is_poison(message))
        outcome->most_poison_calls =
            TG_MAX(outcome->most_poison_calls, message->calls - message->shared_calls);
}

void sim_note_finish(const sim_call *call)
{
    sim_process *process = call->core->process;
    sim_world *world = process->world;
    sim_message *message = call->message;
    if (process->crashed)
        return;
    sim_digest(world, (uint64_t)message->number << 8 | call->answer);
    sim_trace(world, "%u.%u answer: %u %s%s", process->number, tg_delivery_core(call->delivery),
              message->number, sim_answer_name(call->answer),
              call->is_shared ? ", with others" : "");
    if (call->is_shared) {
        message->shared_calls++;
        if (call == call->leader && call->answer != SIM_YIELDED)
            count_failed_call(world);
        if (call->answer == SIM_429) /* which blames nobody even in a call of one message */
            sim_record_call(call);
        return;
    }
    sim_record_call(call);
    sim_check_budget(call);
    if (call->epoch == process->epoch && call->circuit == TG_CIRCUIT_HALF_OPEN) {
        process->good_probes += call->answer == SIM_OK;
        process->bad_probes += call->answer != SIM_OK || call->timed_out;
    }
    if (call->answer == SIM_OK) {
        note_wait(world, call);
        call->core->successes +=
            call->epoch == process->epoch && sim_is_completed_by_handler(message);
        message->handled++;
        sim_note_resolved(world, message);
    } else if (call->answer != SIM_YIELDED) {
        note_failure(world, call);
    }
}

static void check_receiving_stopped(const sim_process *process, uint64_t open_for_ns)
{
    const sim_world *world = process->world;
    if (!obeys_breaker(world) || open_for_ns < HAND_BACK_NS || world->processes_started > 1 ||
        world->has_touched_links)
        return;
    for (unsigned i = 0; i < world->source_count; i++)
        SIM_CHECK(world, broker_entity_credit(world->sources[i]) == 0, "open circuit",
                  "%s still has credit", broker_entity_address(world->sources[i]));
}

/* The breaker hears of a timeout before the handler does. */
static bool has_failed_probe(const sim_process *process)
{
    const sim_world *world = process->world;
    TG_LIST_EACH (node, &process->calls) {
        const sim_call *call = TG_CONTAINER_OF(node, sim_call, node);
        if (call->epoch == process->epoch &&
            world->time.now_ns + world->plan.service_ns >=
                call->began_ns + world->settings->handler_timeout_ns)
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
    const uint32_t probes = world->options->breaker.probes;
    const bool by_probe =
        transition->from == TG_CIRCUIT_HALF_OPEN && !strstr(transition->reason, "on request");
    if (by_probe && transition->to == TG_CIRCUIT_CLOSED)
        SIM_CHECK(world, process->good_probes >= probes, "stale probe",
                  "the circuit closes after %u of %u probes", process->good_probes, probes);
    else if (by_probe && !world->options->breaker.count_permanent) /* as of a malformed message */
        SIM_CHECK(world, has_failed_probe(process), "stale probe",
                  "the circuit opens again, and no probe has failed");
    if (transition->from == TG_CIRCUIT_OPEN || transition->from == TG_CIRCUIT_ISOLATED)
        check_receiving_stopped(process, world->time.now_ns - process->since_ns);
    if (transition->from == TG_CIRCUIT_CLOSED) {
        process->left_closed_ns = world->time.now_ns;
        process->good_probes = 0;
        world->report->outcome.openings += transition->to == TG_CIRCUIT_OPEN;
    }
    if (transition->to == TG_CIRCUIT_OPEN && obeys_breaker(world))
        sim_record_opening(process);
    process->circuit = transition->to;
    process->since_ns = world->time.now_ns;
    process->epoch++;
    process->bad_probes = 0;
    for (unsigned index = 0; index < world->plan.cores; index++)
        process->cores[index].successes = 0;
}

/* Sizes are not known in advance, so each link may overshoot by a message. */
void sim_check_memory(const sim_core *core)
{
    const sim_world *world = core->process->world;
    const sim_plan *plan = &world->plan;
    const tg_stats *stats = &core->process->team->seats[core->worker.config.core].stats;
    const uint64_t held = tg_counter_read(&stats->buffered_bytes);
    const uint64_t share = world->settings->max_buffer / plan->cores;
    const uint64_t links =
        (uint64_t)world->source_count * (plan->sessions > 0 ? plan->sessions + 4 : 1);
    SIM_CHECK(world, held <= share + share / 2 + (links + 1) * (plan->body_size + 2 * TG_KIB),
              "memory", "a core holds %llu bytes, and its share is %llu", (unsigned long long)held,
              (unsigned long long)share);
    /* On a stalled connection, each break leaves its waits for sessions until they time out. */
    const uint64_t lingering = plan->sessions > 0 && world->has_touched_links ? 50000 : 0;
    SIM_CHECK(world, core->sched.timers <= 4 * (world->message_count + links) + lingering + 2000,
              "memory", "a core has %zu timers", core->sched.timers);
}
