/* The checkers of time: a healthy message waits a bounded time, and a free slot takes waiting work.
 * The bounds hold for any options and any mix of messages, so they are wide. The stories have the
 * tight figures, for the defaults. */
#include "sim/world.h"

#include <stdlib.h>

/* A dead connection is noticed at both ends and dialled again. Its locks run out after that. */
#define LINK_RECOVERY_NS (10 * TG_MINUTE)
/* The receiver's longest backoff, an unanswered drain, or a wait for a session. */
#define RECOVERY_NS (70 * TG_SECOND)
/* A copy that finds no retry budget goes back for up to this long. */
#define DEFERRAL_NS (15 * TG_MINUTE)
enum {
    SEARCHED_PER_BREAK = 3000,
    BREAKS_TO_SEARCH = 10, /* which look four times as far each, and then close the circuit */
    ROUND_TRIPS_PER_MESSAGE = 20,
    FRESH_ROUNDS_TO_JUDGE = 20,
};

void sim_allow_delay(sim_world *world, uint64_t span_ns, bool touches_links)
{
    const uint64_t recovery_ns =
        touches_links ? LINK_RECOVERY_NS + world->plan.entity.lock_duration_ns : RECOVERY_NS;
    world->calm_ns = TG_MAX(world->calm_ns, world->time.now_ns + span_ns + recovery_ns);
    world->has_touched_links |= touches_links;
}

static uint64_t turn_for_rate_ns(const sim_world *world)
{
    const double rate = world->settings->rate;
    return rate > 0 ? (uint64_t)((double)TG_SECOND / rate) : 0;
}

static uint64_t longest_call_ns(const sim_world *world, sim_nature nature)
{
    const sim_settings *settings = world->settings;
    const bool is_long =
        world->plan.straggler_percent > 0 || nature == SIM_SLOW || nature == SIM_HANGS;
    const uint64_t call_ns = is_long ? settings->handler_timeout_ns : world->plan.service_ns;
    return call_ns + turn_for_rate_ns(world) + ROUND_TRIPS_PER_MESSAGE * sim_round_trip_ns(world);
}

/* Each message may hold up the rest for its calls, and one that fails may cost a break. In a burst,
 * the search goes past thousands for each break. */
void sim_allow_for(sim_world *world, const sim_message *message)
{
    const sim_settings *settings = world->settings;
    const sim_nature nature = message->label.nature;
    const bool fails =
        sim_is_poison(message) || nature == SIM_FLAKY || nature == SIM_HANGS || nature == SIM_DEAF;
    const uint64_t call_ns = longest_call_ns(world, nature);
    const bool is_in_burst = world->plan.burst > 0 && nature == SIM_POISON;
    world->work_ns += 2 * (is_in_burst ? world->plan.service_ns + turn_for_rate_ns(world) +
                                             2 * sim_round_trip_ns(world)
                                       : call_ns);
    if (!fails)
        return;
    world->work_ns += settings->call_retries *
                      (call_ns + (settings->call_retry_delay_ns << settings->call_retries));
    if (is_in_burst)
        world->breaks += world->suspects % (SEARCHED_PER_BREAK / 2) == 0;
    else
        world->breaks += nature == SIM_KILLER ? 2 * settings->max_attempts : 2;
    world->suspects += sim_is_poison(message);
}

static uint64_t longest_break_ns(const sim_world *world)
{
    const tg_breaker_config *breaker = &world->options->breaker;
    const uint64_t break_ns = TG_MAX(breaker->break_ns, breaker->break_max_ns);
    return break_ns + break_ns / 4 + TG_SECOND;
}

/* Its backoff, a copy's deferral, and its turn for the budget, which earns at least one retry for
 * each `retry-delay` and may be split among the cores. */
static uint64_t retry_bound_ns(const sim_world *world)
{
    const sim_settings *settings = world->settings;
    return TG_MAX(settings->retry_max_delay_ns * 5 / 4, TG_MINUTE) + DEFERRAL_NS +
           (uint64_t)llabs(world->plan.skew_ms) * TG_MILLISECOND +
           2 * ((uint64_t)world->suspects + world->plan.cores) * settings->retry_delay_ns;
}

static uint64_t fresh_bound_ns(const sim_world *world)
{
    const unsigned breaks =
        world->breaks + (world->breaks > 0 || world->calm_ns > 0 ? BREAKS_TO_SEARCH : 0);
    return RECOVERY_NS + world->work_ns + breaks * longest_break_ns(world);
}

/* Once anything has failed, a message may have been passed over, and then waits as a retry does.
 * Behind one burst, with no fault and no other kind, the search takes the healthy end first. */
static uint64_t wait_bound_ns(const sim_world *world, const sim_message *message)
{
    const bool is_behind_burst = world->plan.burst > 0 && world->calm_ns == 0 &&
                                 !world->plan.second_source && world->plan.victim_permille == 0;
    const bool may_wait_as_retry =
        message->failures > 0 || (world->report->outcome.failed_calls > 0 && !is_behind_burst);
    return fresh_bound_ns(world) + (may_wait_as_retry ? 2 * retry_bound_ns(world) : 0);
}

uint64_t sim_poison_bound_ns(const sim_world *world)
{
    const uint64_t breaks_ns = (BREAKS_TO_SEARCH + world->breaks) * longest_break_ns(world);
    return breaks_ns + 2 * world->options->breaker.window_ns + FRESH_ROUNDS_TO_JUDGE * TG_MINUTE +
           (world->settings->max_attempts + 2) * retry_bound_ns(world);
}

/* When it was no longer behind another message of its session; TG_NEVER if it still is. */
static uint64_t turn_came_ns(const sim_world *world, const sim_message *message)
{
    uint64_t turn_ns = message->published_ns;
    for (const sim_message *earlier = message->previous; earlier; earlier = earlier->previous) {
        if (sim_is_stored_poison(earlier) || !sim_is_resolved(earlier))
            return TG_NEVER;
        turn_ns = TG_MAX(turn_ns, earlier->resolved_ns);
    }
    /* .NET may have put a later event ahead of it. */
    for (const sim_message *later = world->dotnet ? world->last_of_session[message->label.session]
                                                  : NULL;
         later && later != message; later = later->previous) {
        if (later->calls == 0 || sim_excuse_overtaking(message, later) == SIM_NO_EXCUSE)
            continue;
        if (sim_is_stored_poison(later))
            return TG_NEVER;
        turn_ns = TG_MAX(turn_ns, later->resolved_ns);
    }
    return turn_ns;
}

bool sim_is_due(const sim_world *world, const sim_message *message)
{
    /* A parked copy that a dying connection delivered late stays until its session next replays. */
    const bool is_stray =
        world->has_touched_links && message->stored == message->parked && sim_is_resolved(message);
    return message->stored > 0 && !is_stray && !sim_is_poison(message) &&
           turn_came_ns(world, message) != TG_NEVER;
}

bool sim_excuse_jam(sim_world *world, const sim_message *waiting)
{
    if (sim_can_copy(world) || world->is_jammed)
        return world->is_jammed;
    TG_LIST_EACH (node, &world->processes) {
        for (unsigned index = 0; index < world->plan.cores; index++)
            world->is_jammed |=
                sim_is_full_of_failures(&TG_CONTAINER_OF(node, sim_process, node)->cores[index]);
    }
    return world->is_jammed && sim_excuse_use(world, waiting, SIM_BUFFER_FULL);
}

/* No bound is under a minute, so that is often enough to look. */
static void audit_waits(sim_world *world)
{
    const uint64_t now_ns = world->time.now_ns;
    world->next_audit_ns = now_ns + TG_MINUTE;
    for (unsigned number = 0; number < world->message_count; number++) {
        const sim_message *message = world->messages[number];
        if (!sim_is_due(world, message))
            continue;
        const uint64_t since_ns = TG_MAX(turn_came_ns(world, message), world->calm_ns);
        const uint64_t bound_ns = wait_bound_ns(world, message);
        SIM_REQUIRE(world, now_ns <= since_ns + bound_ns || sim_excuse_jam(world, message), "wait",
                    "message %u (%s, %u calls) has waited since %.0f with no fault, and the bound "
                    "is %.0f s",
                    number, sim_nature_name(message->label.nature), message->calls,
                    sim_seconds(since_ns), sim_seconds(bound_ns));
    }
}

static bool has_queued_work(const sim_world *world)
{
    for (unsigned i = 0; i < world->source_count; i++) {
        if (broker_entity_stats(world->sources[i])->active > 0)
            return true;
    }
    return false;
}

/* A core that was held back may take a success for each slot to come up to speed. Its own
 * part of the slots may be in use on another core. */
static bool wastes_a_slot(const sim_core *core)
{
    const sim_process *process = core->process;
    const tg_team *team = process->team;
    const unsigned total = process->world->settings->tunes_concurrency
                               ? tg_slot_ledger_total(team->slots)
                               : team->concurrency;
    const unsigned slots = total / process->world->plan.cores;
    unsigned lent = 0;
    for (unsigned index = 0; index < process->world->plan.cores; index++)
        lent += process->cores[index].running - TG_MIN(slots, process->cores[index].running);
    return process->circuit == TG_CIRCUIT_CLOSED && !atomic_load(&team->stopping) &&
           core->running + lent < TG_MIN(slots, core->successes + 1) &&
           (has_queued_work(process->world) || sim_holds_untried(core));
}

/* Sessions, failing messages, a rate and a small buffer all give reasons to leave a slot free. */
static void check_slots(sim_world *world)
{
    const uint64_t now_ns = world->time.now_ns;
    const uint64_t bound_ns = TG_SECOND + ROUND_TRIPS_PER_MESSAGE * sim_round_trip_ns(world);
    const bool applies = now_ns >= world->calm_ns && world->failing == 0 &&
                         world->plan.sessions == 0 && world->settings->rate == 0 &&
                         world->settings->max_buffer >= TG_MIB;
    TG_LIST_EACH (node, &world->processes) {
        sim_process *process = TG_CONTAINER_OF(node, sim_process, node);
        for (unsigned index = 0; index < world->plan.cores; index++) {
            sim_core *core = &process->cores[index];
            SIM_CHECK(world,
                      core->idle_since_ns == 0 || !applies ||
                          now_ns <= core->idle_since_ns + bound_ns,
                      "free slot", "core %u.%u runs %u calls, and work has waited since %.6f",
                      process->number, index, core->running, sim_seconds(core->idle_since_ns));
            if (!applies || !wastes_a_slot(core))
                core->idle_since_ns = 0;
            else if (core->idle_since_ns == 0)
                core->idle_since_ns = now_ns;
        }
    }
}

void sim_check_progress(sim_world *world)
{
    check_slots(world);
    if (world->time.now_ns >= TG_MAX(world->next_audit_ns, world->calm_ns))
        audit_waits(world);
}
