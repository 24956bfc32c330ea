/* Why a healthy message may be given up after all: the edges of the promise, each defined by the
 * calls that really happened. A process is only held to the calls that it made itself. */
#include "sim/world.h"

enum {
    FEW = 2,           /* other messages that may fail beside poison */
    LEAST_MEMORY = 50, /* first calls that a process remembers of a kind, however old */
};

/* A call that has ended, or an opening of the circuit. They are kept in order. */
typedef struct record {
    const sim_message *message; /* NULL for an opening */
    const sim_process *process;
    uint64_t began_ns, ended_ns;
    uint64_t heard_ns; /* later than its end if its core was frozen */
    sim_answer answer;
    unsigned delivery; /* of its message */
    bool is_first;     /* of its message */
} record;

typedef struct history {
    const record *begin, *end;
} history;

static void add(sim_world *world, record added)
{
    added.ended_ns = added.heard_ns = world->time.now_ns;
    tg_buf_append(&world->history, (tg_bytes){(const char *)&added, sizeof added});
}

void sim_record_call(const sim_call *call)
{
    const sim_process *process = call->core->process;
    add(process->world, (record){.message = call->message,
                                 .process = process,
                                 .began_ns = call->began_ns,
                                 .answer = call->answer,
                                 .delivery = call->delivery_number,
                                 .is_first = call->is_first});
}

void sim_record_hearing(const sim_call *call)
{
    const sim_world *world = call->core->process->world;
    record *calls = (record *)(void *)world->history.data;
    for (size_t i = world->history.len / sizeof(record);
         i-- > 0 && calls[i].ended_ns >= call->began_ns;) {
        if (calls[i].message == call->message && calls[i].began_ns == call->began_ns) {
            calls[i].heard_ns = world->time.now_ns;
            return;
        }
    }
}

void sim_record_opening(const sim_process *process)
{
    add(process->world, (record){.process = process});
}

/* Receiving has paused, which the 429s of a few messages must not bring about. Where neither the
 * broker's number nor a copy's key tells the receiver so, one that comes again is a stranger. */
void sim_check_pause(const sim_process *process)
{
    const sim_world *world = process->world;
    const record *calls = (const record *)(const void *)world->history.data;
    const bool has_strangers = world->plan.shape == SIM_PLAIN || world->plan.shape == SIM_NIMBUS;
    const record *throttled[FEW + 1] = {0};
    for (size_t i = world->history.len / sizeof(record); i-- > 0 && !throttled[FEW];) {
        size_t place = 0;
        while (throttled[place] &&
               (throttled[place]->message != calls[i].message ||
                (has_strangers && throttled[place]->delivery != calls[i].delivery)))
            place++;
        if (calls[i].process == process && calls[i].answer == SIM_429)
            throttled[place] = &calls[i];
    }
    SIM_CHECK(world, throttled[FEW] || process->crashed, "pause",
              "receiving pauses, though at most %d messages were throttled", FEW);
}

/* A call of another message of the same kind. */
static bool is_peer(const record *other, const record *call)
{
    return other->message && other->message != call->message &&
           other->message->kind == call->message->kind;
}

static bool is_own_peer(const record *other, const record *call)
{
    return other->process == call->process && is_peer(other, call);
}

static bool is_sample(const record *other, const record *call)
{
    return other->is_first && is_own_peer(other, call) && other->ended_ns < call->began_ns;
}

/* Whether the outage had shown itself when the call began: in some recent stretch, more of the
 * kind's other messages had failed their first call than poison accounts for. Nobody keeps exact
 * times, so each stretch gets the credit of the calls in the eighth of a window before it. */
static bool had_outage_shown(const sim_world *world, history past, const record *call)
{
    const uint64_t window_ns = world->options->breaker.window_ns;
    const uint64_t blur_ns = window_ns / 8;
    const record *wide = call;
    uint64_t latest_ns = 0;
    unsigned samples = 0;
    unsigned wide_samples = 0;
    unsigned bad = 0;
    for (const record *other = call; other-- > past.begin;) {
        if (!is_sample(other, call))
            continue;
        latest_ns = TG_MAX(latest_ns, other->ended_ns);
        if (++samples >= LEAST_MEMORY && other->began_ns + window_ns < latest_ns + blur_ns)
            return false;
        for (; wide > past.begin && wide[-1].ended_ns + blur_ns >= other->ended_ns; wide--)
            wide_samples += is_sample(wide - 1, call);
        /* A failure that a repeat in place made good is none. */
        bad += other->answer == SIM_500 && other->message->retries > world->settings->call_retries;
        if (bad > FEW + world->settings->poison_percent / 100 * (wide_samples + 1))
            return true;
    }
    return false;
}

/* Its kind succeeded while its failure was in doubt, and the circuit did not open first. */
static bool was_beside_success(const sim_world *world, history past, const record *call)
{
    const uint64_t until_ns =
        call->heard_ns + world->settings->retry_delay_ns * 5 / 4 + sim_round_trip_ns(world);
    for (const record *other = call; other < past.end && other->ended_ns <= until_ns; other++) {
        if (!other->message && other->process == call->process)
            return false;
        if (other->answer == SIM_OK && is_peer(other, call))
            return true;
    }
    return false;
}

static bool drew_retry(const record *call)
{
    return call->answer == SIM_500 || call->answer == SIM_SILENCE || call->answer == SIM_CUT_OFF;
}

/* It failed `max-attempts` times before any outage had shown itself, the last time by no other
 * message's doing. Another of its kind succeeded between its failures, or just after the last. */
static bool looked_like_poison(const sim_world *world, history past, const sim_message *message)
{
    const record *first = NULL;
    bool has_witness = false;
    unsigned suspicious = 0;
    for (const record *call = past.begin; call < past.end; call++) {
        has_witness |= first && call->answer == SIM_OK && is_peer(call, first);
        if (call->message != message || call->answer == SIM_OK)
            continue;
        first = first ? first : call;
        if (!drew_retry(call))
            continue;
        suspicious += !had_outage_shown(world, past, call);
        if (suspicious >= world->settings->max_attempts && call->answer != SIM_CUT_OFF &&
            (has_witness || was_beside_success(world, past, call)))
            return true;
    }
    return false;
}

/* At most two others failed around it with no success between, as far as its doubt lasted. */
static bool was_alone(const sim_world *world, history past, const record *call)
{
    const record *other = call;
    while (other > past.begin && !(other[-1].answer == SIM_OK && is_own_peer(other - 1, call)))
        other--;
    const uint64_t until_ns = call->ended_ns + world->settings->retry_delay_ns * 3 / 4;
    const sim_message *failed[FEW + 1] = {0};
    for (; other < past.end && other->ended_ns <= until_ns && !failed[FEW]; other++) {
        if (!is_own_peer(other, call))
            continue;
        if (other->answer == SIM_OK)
            break;
        size_t place = 0;
        while (failed[place] && failed[place] != other->message)
            place++;
        if (other->answer == SIM_400 || other->answer == SIM_500)
            failed[place] = other->message;
    }
    return !failed[FEW];
}

static sim_excuse excuse_4xx(const sim_world *world, history past, const sim_message *message)
{
    for (const record *call = past.begin; call < past.end; call++) {
        if (call->message != message || call->answer != SIM_400)
            continue;
        if (world->settings->breaker_mode == TG_BREAKER_OFF)
            return SIM_BREAKER_OFF;
        if (was_beside_success(world, past, call))
            return SIM_4XX_BESIDE_SUCCESS;
        if (was_alone(world, past, call))
            return SIM_LONE_4XX;
    }
    return SIM_NO_EXCUSE;
}

/* By the receiver's clock, which is all that a copy can go by. */
static bool has_failed_for(const sim_world *world, const sim_message *message, uint64_t limit_ns)
{
    const uint64_t since_ns =
        message->failures > 0 ? message->first_failed_ns : message->resolved_ns;
    const uint64_t failing_ns = world->time.now_ns - since_ns + TG_MILLISECOND;
    return limit_ns != 0 && (message->failures > 0 || sim_is_reply_refused(world, message)) &&
           failing_ns + 2 * world->clock_steps_ns >= limit_ns;
}

static bool has_any_succeeded_since(history past, uint64_t since_ns)
{
    for (const record *call = past.end; call-- > past.begin && call->ended_ns >= since_ns;) {
        if (call->message && call->answer == SIM_OK)
            return true;
    }
    return false;
}

static sim_excuse excuse_by_limit(const sim_world *world, history past, const sim_message *message)
{
    const sim_settings *settings = world->settings;
    if (has_failed_for(world, message, settings->give_up_after_ns))
        return SIM_GIVE_UP_AFTER;
    if (has_failed_for(world, message, settings->partial_outage_limit_ns) &&
        has_any_succeeded_since(past, message->first_failed_ns))
        return SIM_PARTIAL_OUTAGE_LIMIT;
    if (settings->breaker_mode == TG_BREAKER_OFF && message->retries >= settings->max_attempts)
        return SIM_BREAKER_OFF;
    return SIM_NO_EXCUSE;
}

static sim_excuse find_edge(const sim_world *world, history past, const sim_message *message)
{
    sim_excuse excuse = excuse_by_limit(world, past, message);
    if (excuse == SIM_NO_EXCUSE)
        excuse = excuse_4xx(world, past, message);
    if (excuse == SIM_NO_EXCUSE && looked_like_poison(world, past, message))
        excuse = SIM_LIKE_POISON;
    return excuse;
}

/* Poison is due its attempts too, as its handler may be mended. */
static bool has_had_its_chance(const sim_world *world, history past, const sim_message *message)
{
    switch (message->label.nature) {
    case SIM_MALFORMED:
        return true;
    case SIM_POISON:
        return message->retries >= world->settings->max_attempts ||
               find_edge(world, past, message) != SIM_NO_EXCUSE;
    default:
        return message->failures > 0;
    }
}

void sim_check_given_up(sim_world *world, const sim_message *message, tg_bytes how)
{
    if (world->report->outcome.broken[0])
        return;
    const record *records = (const record *)(const void *)world->history.data;
    const history past = {records, records ? records + world->history.len / sizeof(record) : NULL};
    const char *nature = sim_nature_name(message->label.nature);
    if (sim_is_healthy(message))
        SIM_CHECK(world, sim_excuse_use(world, message, find_edge(world, past, message)),
                  "healthy dead letter",
                  "message %u (%s) is given up after %u failures (%.*s), and no edge explains it",
                  message->number, nature, message->failures, TG_BYTES_ARGS(how));
    else
        SIM_CHECK(world, has_had_its_chance(world, past, message), "attempts",
                  "message %u (%s) is given up after only %u failures (%.*s)", message->number,
                  nature, message->failures, TG_BYTES_ARGS(how));
}
