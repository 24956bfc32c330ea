/* Whether an event's turn in its session has come.
 *
 * The session's state answers in the usual cases: nothing is parked, or the event follows the last
 * one replayed. Otherwise the state is no proof, as a crash leaves gaps in the positions and NimBus
 * v3 records no replays. So the broker is asked, first for the parked events and then for the rest
 * of the session's queue. A drain moves events in that same direction, so none is missed. */
#include "nimbus/job.h"

static bool is_republished(const tg_nimbus_job *job)
{
    return job->in.is_republished;
}

/* NimBus v3 strips the position as it republishes. */
static bool has_lost_position(const tg_nimbus_job *job)
{
    return is_republished(job) && job->in.position < 0;
}

static struct tg_nimbus_sighting *sighting_for(const tg_nimbus_job *job, uint64_t *session)
{
    *session = tg_bytes_hash(job->in.session_id, 0);
    return &job->nimbus->sightings[*session % TG_NIMBUS_SIGHTINGS];
}

/* Or each new event of a long backlog would scan all of it for the same republished event. */
static bool is_ahead_of_sighting(const tg_nimbus_job *job)
{
    uint64_t session;
    const struct tg_nimbus_sighting *sighting = sighting_for(job, &session);
    return sighting->session == session && job->in.sequence_number < sighting->sequence_number;
}

/* The state is changed only in memory until something else saves it. A successor that finds it out
 * of date asks the broker. */
static void take_turn(tg_nimbus_job *job)
{
    tg_nimbus_state *state = &job->state;
    if (!has_lost_position(job) && job->position >= state->replayed &&
        job->position < state->next_position) {
        state->replayed = job->position + 1;
        state->parked = TG_MAX(state->parked - 1, 1); /* at 0, .NET would request no drain */
        tg_nimbus_state_write(state, tg_stage_session_state(job->delivery));
    }
    job->turn.known(job, true);
}

static void decide(tg_nimbus_job *job)
{
    tg_nimbus_state *state = &job->state;
    if (job->turn.has_earlier || tg_nimbus_is_blocked(job)) {
        job->turn.known(job, false);
    } else if (job->turn.has_other) {
        take_turn(job);
    } else {
        state->parked = state->next_position = state->replayed = 0;
        tg_nimbus_take_steps(job, TG_DO_SAVE | TG_DO_SCREEN_AGAIN);
    }
}

static bool is_same_event(const tg_nimbus_job *job, const tg_nimbus_inbound *other)
{
    return tg_bytes_equal(other->properties[TG_NIMBUS_EVENT_ID],
                          job->in.properties[TG_NIMBUS_EVENT_ID]);
}

/* An event that has lost its position is younger than those that we have parked a second time,
 * which came back before it, and older than all the rest. */
static void place_after_those_parked_again(tg_nimbus_job *job, const tg_nimbus_inbound *other)
{
    if (!other->properties[TG_NIMBUS_OWN_POSITION].data || !tg_nimbus_was_parked_again(other))
        return;
    const bool is_itself = is_same_event(job, other);
    job->turn.has_earlier |= !is_itself;
    job->position = TG_MAX(job->position, other->position + !is_itself);
}

static bool compare(tg_nimbus_job *job, const tg_nimbus_inbound *other)
{
    /* A drain completes the parked copy only after it has republished it. */
    if (other->position >= 0 && other->position == job->in.position && is_same_event(job, other))
        return true;
    job->turn.has_other = true;
    if (has_lost_position(job)) {
        place_after_those_parked_again(job, other);
        return true;
    }
    job->turn.has_earlier =
        !is_republished(job) || (other->position >= 0 && other->position < job->position);
    return !job->turn.has_earlier;
}

static bool compare_if_republished(tg_nimbus_job *job, const tg_nimbus_inbound *other)
{
    if (!other->is_republished)
        return true;
    uint64_t session;
    struct tg_nimbus_sighting *sighting = sighting_for(job, &session);
    *sighting = (struct tg_nimbus_sighting){session, other->sequence_number};
    return compare(job, other);
}

static void scan_own_queue(tg_nimbus_job *job)
{
    if (job->scan.was_stopped)
        decide(job);
    else
        tg_nimbus_start_scan(job, (tg_nimbus_scan){tg_stage_management(job->delivery),
                                                   job->in.sequence_number + 1,
                                                   compare_if_republished, .done = decide});
}

void tg_nimbus_await_turn(tg_nimbus_job *job, void (*known)(tg_nimbus_job *job, bool has_come))
{
    const tg_nimbus_state *state = &job->state;
    const bool is_blocked = tg_nimbus_is_blocked(job);
    const bool has_position = is_republished(job) && !has_lost_position(job);
    job->turn = (struct tg_nimbus_turn){.known = known};
    job->position = has_position ? job->in.position : state->replayed;
    /* The last position takes a scan as well, which finds that the state can be cleared. */
    const bool is_next = has_position && job->position <= state->replayed &&
                         job->position < state->next_position - 1;
    if (TG_LIKELY(!is_blocked && !tg_nimbus_state_may_have_parked(state)))
        known(job, true);
    else if (is_blocked ? !has_lost_position(job)
                        : !is_republished(job) && is_ahead_of_sighting(job))
        known(job, false);
    else if (is_next)
        take_turn(job);
    else
        tg_nimbus_start_scan(job, (tg_nimbus_scan){job->nimbus->parked_management, 1, compare,
                                                   .done = scan_own_queue});
}
