/* The state machine. A success on a closed circuit takes the lock-free path of shard.h. Everything
 * else happens here under one lock, which also puts transitions in order. */
#include "base/abi.h"
#include "base/bytes.h"
#include "base/units.h"
#include "breaker/check.h"
#include "breaker/config.h"
#include "breaker/shard.h"
#include "breaker/streak.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

/* In the ticket of a call that was not admitted. It matches no real phase. */
#define REFUSED_PHASE UINT64_MAX

/* A circuit that opens again after no more successes than this is flapping: its breaks go on
 * doubling. */
#define FLAPPING_SUCCESSES_MAX 25

/* Keeps the lock's code and its saved registers out of the per-message path. */
#define RARE __attribute__((noinline, cold))

typedef struct breaker_observer {
    tg_transition_fn notify;
    void *context;
} breaker_observer;

struct tg_breaker {
    tg_signal signal;
    tg_shard *shards;
    unsigned shard_count;
    struct {
        _Alignas(TG_CACHE_LINE) pthread_mutex_t lock;
        tg_breaker_config config;
        char *endpoint;
        breaker_observer *observers;
        size_t observer_count;
        tg_random random;
        tg_breaker_status status; /* except `calls` and `failures`, which the shards hold */
        uint64_t break_ns;
        tg_break_growth growth;
        uint32_t good_probes;
        uint64_t judge_successes_from_ns; /* for trip_on_success */
        tg_streak streak;
    };
};

const char *tg_circuit_name(tg_circuit state)
{
    static const char *const names[] = {"Closed", "Open", "HalfOpen", "Isolated"};
    return (size_t)state < TG_COUNT_OF(names) ? names[state] : "Unknown";
}

tg_breaker *tg_breaker_new_sized(const char *endpoint, const tg_breaker_config *config,
                                 size_t config_size, unsigned shards, tg_error *error)
{
    tg_breaker_config settings;
    if (!TG_ABI_READ(tg_breaker_config, &settings, config, config_size, error))
        return NULL;
    if (tg_bytes_trim(tg_bytes_of(endpoint)).len == 0) {
        tg_fail(error, TG_ERROR_INVALID, "the breaker's endpoint must not be blank");
        return NULL;
    }
    if (shards < 1 || shards > TG_BREAKER_SHARDS_MAX) {
        tg_fail(error, TG_ERROR_INVALID, "the breaker's shards must be from 1 to %d, not %u",
                TG_BREAKER_SHARDS_MAX, shards);
        return NULL;
    }
    if (!tg_breaker_config_check(&settings, error))
        return NULL;

    tg_breaker *breaker = tg_calloc_aligned(1, sizeof *breaker);
    atomic_init(&breaker->signal.quiet_until_ns, TG_NEVER);
    breaker->signal.slow_after_ns = settings.slow_ns ? settings.slow_ns : TG_NEVER;
    breaker->shards = tg_calloc_aligned(shards, sizeof *breaker->shards);
    breaker->shard_count = shards;
    for (unsigned i = 0; i < shards; i++)
        breaker->shards[i].signal = &breaker->signal;
    pthread_mutex_init(&breaker->lock, NULL);
    breaker->config = settings;
    breaker->endpoint = tg_strdup(endpoint);
    breaker->random.state = settings.seed ? settings.seed : tg_random_seed();
    breaker->judge_successes_from_ns = TG_NEVER;
    return breaker;
}

void tg_breaker_free(tg_breaker *breaker)
{
    if (!breaker)
        return;
    pthread_mutex_destroy(&breaker->lock);
    free(breaker->observers);
    free(breaker->endpoint);
    free(breaker->shards);
    free(breaker);
}

void tg_breaker_observe(tg_breaker *breaker, tg_transition_fn observer, void *context)
{
    breaker->observers =
        tg_realloc(breaker->observers, breaker->observer_count + 1, sizeof *breaker->observers);
    breaker->observers[breaker->observer_count++] = (breaker_observer){observer, context};
}

tg_shard *tg_breaker_shard(tg_breaker *breaker, unsigned index)
{
    TG_ASSERT(index < breaker->shard_count);
    return &breaker->shards[index];
}

static uint64_t load_phase(const tg_breaker *breaker)
{
    return tg_signal_phase(&breaker->signal);
}

static tg_circuit state_of(uint64_t phase)
{
    return (tg_circuit)(phase & TG_STATE_MASK);
}

static bool refuses_at(const tg_breaker *breaker, uint64_t now_ns)
{
    const uint64_t until_ns =
        atomic_load_explicit(&breaker->signal.refuse_until_ns, memory_order_relaxed);
    return now_ns < until_ns || until_ns == TG_NEVER;
}

static void refuse_until(tg_breaker *breaker, uint64_t until_ns)
{
    atomic_store_explicit(&breaker->signal.refuse_until_ns, until_ns, memory_order_relaxed);
}

static uint64_t next_break_ns(tg_breaker *breaker)
{
    if (breaker->status.state == TG_CIRCUIT_CLOSED) {
        uint64_t successes = 0;
        for (unsigned i = 0; i < breaker->shard_count; i++)
            successes += tg_window_successes_since_clear(&breaker->shards[i].window);
        if (successes > FLAPPING_SUCCESSES_MAX)
            breaker->growth.doublings = 0;
        breaker->growth.full_breaks = 0;
    }
    return tg_breaker_next_break_ns(&breaker->config, &breaker->growth, &breaker->random);
}

TG_PRINTF(4)
static void change_state(tg_breaker *breaker, tg_circuit to, uint64_t now_ns, const char *why, ...)
{
    tg_breaker_status *status = &breaker->status;
    const bool opens = to == TG_CIRCUIT_OPEN;
    if (opens)
        breaker->break_ns = next_break_ns(breaker);
    const tg_transition transition = {
        .endpoint = breaker->endpoint,
        .from = status->state,
        .to = to,
        .reason = status->reason,
        .at_ns = TG_MAX(now_ns, status->since_ns), /* another thread's clock may be ahead */
        .break_ns = opens ? breaker->break_ns : 0,
    };
    va_list arguments;
    va_start(arguments, why);
    (void)vsnprintf(status->reason, sizeof status->reason, why, arguments);
    va_end(arguments);
    status->state = to;
    status->epoch++;
    status->since_ns = transition.at_ns;
    status->open_until_ns = opens ? tg_time_after(transition.at_ns, transition.break_ns) : 0;

    refuse_until(breaker, to == TG_CIRCUIT_ISOLATED ? TG_NEVER : status->open_until_ns);
    atomic_store_explicit(&breaker->signal.phase, status->epoch << TG_STATE_BITS | to,
                          memory_order_release);
    for (size_t i = 0; i < breaker->observer_count; i++)
        breaker->observers[i].notify(&transition, breaker->observers[i].context);
}

/* Takes the lock, and ends a break that is over. */
static void lock_at(tg_breaker *breaker, uint64_t now_ns)
{
    pthread_mutex_lock(&breaker->lock);
    if (breaker->status.state == TG_CIRCUIT_OPEN && !refuses_at(breaker, now_ns))
        change_state(breaker, TG_CIRCUIT_HALF_OPEN, now_ns, "the break of %s is over",
                     tg_duration_text(breaker->break_ns).text);
}

static void unlock(tg_breaker *breaker)
{
    const bool is_quiet = breaker->status.state == TG_CIRCUIT_CLOSED && breaker->streak.count == 0;
    const uint64_t quiet_until_ns = is_quiet ? breaker->judge_successes_from_ns : 0;
    /* Storing even an equal value would evict the cache line from every other core. */
    if (quiet_until_ns !=
        atomic_load_explicit(&breaker->signal.quiet_until_ns, memory_order_relaxed))
        atomic_store_explicit(&breaker->signal.quiet_until_ns, quiet_until_ns,
                              memory_order_relaxed);
    pthread_mutex_unlock(&breaker->lock);
}

static void start_afresh(tg_breaker *breaker)
{
    for (unsigned i = 0; i < breaker->shard_count; i++)
        tg_window_clear(&breaker->shards[i].window);
    breaker->status.failed_probes = breaker->good_probes = 0;
    tg_streak_end(&breaker->streak);
    breaker->judge_successes_from_ns = TG_NEVER;
}

static tg_tally merge_shards(const tg_breaker *breaker, uint64_t now_ns)
{
    tg_tally tally = {.first_expiry_ns = TG_NEVER};
    for (unsigned i = 0; i < breaker->shard_count; i++)
        tg_window_merge(&breaker->shards[i].window, now_ns, &tally);
    return tally;
}

/* Divides rather than multiplies: the quotient is then rounded as the setting was when it was
 * parsed, so 11 of 1,000 reaches 1.1 percent. */
static bool reaches(uint64_t part, uint64_t calls, double percent)
{
    return (double)part * 100 / (double)calls >= percent;
}

static void judge(tg_breaker *breaker, uint64_t now_ns)
{
    const tg_breaker_config *config = &breaker->config;
    const tg_tally tally = merge_shards(breaker, now_ns);
    const bool enough = tally.calls >= config->min_throughput;
    if (enough && reaches(tally.failures, tally.calls, config->failure_percent))
        change_state(breaker, TG_CIRCUIT_OPEN, now_ns,
                     "%" PRIu64 " of %" PRIu64 " calls failed in the last %s", tally.failures,
                     tally.calls, tg_duration_text(config->window_ns).text);
    else if (enough && reaches(tally.slow, tally.calls, config->slow_percent))
        change_state(breaker, TG_CIRCUIT_OPEN, now_ns,
                     "%" PRIu64 " of %" PRIu64 " calls took over %s in the last %s", tally.slow,
                     tally.calls, tg_duration_text(config->slow_ns).text,
                     tg_duration_text(config->window_ns).text);
    else if (config->consecutive && breaker->streak.count >= config->consecutive)
        change_state(breaker, TG_CIRCUIT_OPEN, now_ns, "%" PRIu32 " %s failed", config->consecutive,
                     config->consecutive == 1 ? "message" : "messages in a row");

    /* Once there are enough calls, successes only lower the ratios until a bucket expires. */
    if (!config->trip_on_success || tally.failures + tally.slow == 0)
        breaker->judge_successes_from_ns = TG_NEVER;
    else
        breaker->judge_successes_from_ns = enough ? tally.first_expiry_ns : 0;
}

static void judge_probe(tg_breaker *breaker, bool failed, bool slow, uint64_t now_ns)
{
    if (failed || slow) {
        breaker->good_probes = 0;
        breaker->status.failed_probes += breaker->status.failed_probes < UINT32_MAX;
        if (failed)
            change_state(breaker, TG_CIRCUIT_OPEN, now_ns, "probe failed");
        else
            change_state(breaker, TG_CIRCUIT_OPEN, now_ns, "probe took over %s",
                         tg_duration_text(breaker->config.slow_ns).text);
    } else if (++breaker->good_probes < breaker->config.probes) {
        refuse_until(breaker, 0);
    } else {
        start_afresh(breaker);
        change_state(breaker, TG_CIRCUIT_CLOSED, now_ns, "%" PRIu32 " %s succeeded",
                     breaker->config.probes, breaker->config.probes == 1 ? "probe" : "probes");
    }
}

static RARE bool admit_unless_refused(tg_breaker *breaker, uint64_t now_ns, tg_ticket *ticket)
{
    ticket->epoch = REFUSED_PHASE;
    if (refuses_at(breaker, now_ns))
        return false;
    lock_at(breaker, now_ns);
    const bool admitted = !refuses_at(breaker, now_ns);
    if (admitted) {
        ticket->epoch = load_phase(breaker);
        ticket->probe = breaker->status.state == TG_CIRCUIT_HALF_OPEN;
    }
    if (ticket->probe)
        refuse_until(breaker, TG_NEVER);
    unlock(breaker);
    return admitted;
}

bool tg_breaker_admit(tg_breaker *breaker, uint64_t now_ns, tg_ticket *ticket)
{
    return TG_LIKELY(tg_signal_try_admit(&breaker->signal, now_ns, ticket)) ||
           admit_unless_refused(breaker, now_ns, ticket);
}

static bool is_slow(const tg_breaker *breaker, const tg_ticket *ticket, uint64_t now_ns)
{
    return now_ns > ticket->admitted_ns &&
           now_ns - ticket->admitted_ns > breaker->signal.slow_after_ns;
}

static void count_outcome(tg_breaker *breaker, tg_window *window, const tg_ticket *ticket,
                          tg_outcome outcome, uint64_t message_key, uint64_t now_ns)
{
    const bool failed = outcome != TG_OUTCOME_SUCCESS;
    const bool slow = is_slow(breaker, ticket, now_ns);
    if (failed)
        tg_streak_add(&breaker->streak, message_key, breaker->config.consecutive);
    else
        tg_streak_end(&breaker->streak);
    if (ticket->probe) {
        judge_probe(breaker, failed, slow, now_ns);
        return;
    }
    if (outcome != TG_OUTCOME_REFUSED || breaker->config.count_permanent)
        tg_window_add(window, breaker->config.window_ns, failed, slow, now_ns);
    if (failed || slow || breaker->config.trip_on_success)
        judge(breaker, now_ns);
}

static RARE void record_unless_dropped(tg_breaker *breaker, tg_window *window,
                                       const tg_ticket *ticket, tg_outcome outcome,
                                       uint64_t message_key, uint64_t now_ns)
{
    const bool counts = outcome == TG_OUTCOME_PERMANENT ? breaker->config.count_permanent
                                                        : outcome != TG_OUTCOME_NEUTRAL;
    if (ticket->epoch != load_phase(breaker) || !(counts || ticket->probe)) {
        (void)tg_breaker_state(breaker, now_ns);
        return;
    }
    lock_at(breaker, now_ns);
    if (ticket->epoch == load_phase(breaker)) {
        if (counts)
            count_outcome(breaker, window, ticket, outcome, message_key, now_ns);
        else
            refuse_until(breaker, 0); /* the probe told nothing, so admit another */
    }
    unlock(breaker);
}

void tg_breaker_record(tg_breaker *breaker, unsigned shard, const tg_ticket *ticket,
                       tg_outcome outcome, uint64_t message_key, uint64_t now_ns)
{
    tg_shard *own = tg_breaker_shard(breaker, shard);
    if (outcome != TG_OUTCOME_SUCCESS || !tg_shard_try_success(own, ticket, now_ns))
        record_unless_dropped(breaker, &own->window, ticket, outcome, message_key, now_ns);
}

void tg_breaker_record_check(tg_breaker *breaker, const tg_ticket *ticket, bool passed,
                             uint64_t now_ns)
{
    lock_at(breaker, now_ns);
    if (ticket->probe && ticket->epoch == load_phase(breaker))
        judge_probe(breaker, !passed, false, now_ns);
    unlock(breaker);
}

void tg_breaker_end_break(tg_breaker *breaker, const char *reason, uint64_t now_ns)
{
    lock_at(breaker, now_ns);
    if (breaker->status.state == TG_CIRCUIT_OPEN)
        change_state(breaker, TG_CIRCUIT_HALF_OPEN, now_ns, "%s", reason);
    unlock(breaker);
}

tg_circuit tg_breaker_state(tg_breaker *breaker, uint64_t now_ns)
{
    tg_circuit state = state_of(load_phase(breaker));
    if (TG_UNLIKELY(state == TG_CIRCUIT_OPEN) && !refuses_at(breaker, now_ns)) {
        lock_at(breaker, now_ns);
        state = breaker->status.state;
        unlock(breaker);
    }
    return state;
}

void tg_breaker_inspect_sized(tg_breaker *breaker, uint64_t now_ns, tg_breaker_status *status,
                              size_t status_size)
{
    lock_at(breaker, now_ns);
    tg_breaker_status reading = breaker->status;
    const tg_tally tally = merge_shards(breaker, now_ns);
    unlock(breaker);
    reading.calls = tally.calls;
    reading.failures = tally.failures;
    tg_abi_copy(status, status_size, &reading, sizeof reading);
}

void tg_breaker_isolate(tg_breaker *breaker, uint64_t now_ns)
{
    lock_at(breaker, now_ns);
    if (breaker->status.state != TG_CIRCUIT_ISOLATED)
        change_state(breaker, TG_CIRCUIT_ISOLATED, now_ns, "isolated on request");
    unlock(breaker);
}

void tg_breaker_reset(tg_breaker *breaker, uint64_t now_ns)
{
    lock_at(breaker, now_ns);
    start_afresh(breaker);
    breaker->growth.doublings = 0;
    if (breaker->status.state != TG_CIRCUIT_CLOSED)
        change_state(breaker, TG_CIRCUIT_CLOSED, now_ns, "reset on request");
    unlock(breaker);
}
