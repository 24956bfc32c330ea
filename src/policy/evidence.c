#include "policy/evidence.h"

#include "policy/wellness.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

enum {
    WAYS = 8, /* places in the table where one kind may be */
    DOWN_AFTER = 10,
    SAMPLES = 64, /* on each core; a further kind's replaces another's */
    SAMPLE_MS_BITS = 40,
};

/* One core's. It has one writer and publishes no other memory, so it is used relaxed. */
typedef struct success_tally {
    _Alignas(TG_CACHE_LINE) _Atomic uint64_t began_ns;
    _Atomic uint64_t ended_ns, fresh_ns, fresh_count;
    _Atomic uint64_t resumed_ns; /* the first after a window without any */
} success_tally;

/* Likewise. So that none can be read half written, each is one word: the top of a kind's hash, and
 * the millisecond in which its call began. */
typedef struct success_samples {
    _Alignas(TG_CACHE_LINE) _Atomic uint64_t words[SAMPLES];
} success_samples;

/* The tallies of all cores together. */
typedef struct successes {
    uint64_t began_ns, ended_ns, fresh_ns, fresh_count;
} successes;

/* The different messages that have failed with no success between. */
typedef struct streak {
    uint32_t count;
    uint64_t keys[DOWN_AFTER];
    uint64_t first_ns, last_ns, grew_ns;
} streak;

/* The latest failures of different messages, whatever has succeeded between. */
typedef struct latest_failures {
    struct latest {
        uint64_t key, at_ns;
    } entries[TG_FEW + 2];
} latest_failures;

/* Never freed while the evidence lasts, so that successes can find it without the lock. */
typedef struct kind_record {
    _Atomic uint64_t hash;
    atomic_bool has_long_streak;
    struct kind_failures {
        uint64_t since_ns, asked_ns, next_trial_ns;
        streak streak;
        latest_failures latest, latest_spared;
        uint64_t crowd_from_ns, crowd_until_ns; /* the latest streak of more than a few */
        tg_wellness wellness;
        bool was_unwell;
        uint64_t recovered_ns;
    } failures;
    success_tally tallies[];
} kind_record;

struct tg_evidence {
    tg_evidence_config config;
    success_tally *tallies; /* of all kinds */
    success_samples *samples;
    _Atomic uint64_t wanted_since_ns, wanted_until_ns;
    _Atomic(kind_record *) shared; /* for the kinds that found no place */
    _Atomic(kind_record *) kinds[TG_KINDS_MAX];
    _Alignas(TG_CACHE_LINE) pthread_mutex_t lock;
    streak throttled;
    uint64_t throttles_some_until_ns;
    uint64_t cut_off_ns;
    tg_wellness batches; /* of all kinds, by their failures that no message explains */
};

#define LOAD(atomic) atomic_load_explicit(&(atomic), memory_order_relaxed)
#define STORE(atomic, value) atomic_store_explicit(&(atomic), value, memory_order_relaxed)

tg_evidence *tg_evidence_new(const tg_evidence_config *config)
{
    tg_evidence *evidence = tg_calloc_aligned(1, sizeof *evidence);
    evidence->config = *config;
    evidence->tallies = tg_calloc_aligned(config->cores, sizeof(success_tally));
    evidence->samples = tg_calloc_aligned(config->cores, sizeof(success_samples));
    pthread_mutex_init(&evidence->lock, NULL);
    tg_wellness_init(&evidence->batches, config->window_ns, config->poison_percent,
                     (tg_fresh_successes){0}, 0);
    return evidence;
}

void tg_evidence_free(tg_evidence *evidence)
{
    for (size_t i = 0; i < TG_KINDS_MAX; i++)
        free(evidence->kinds[i]);
    free(evidence->shared);
    free(evidence->tallies);
    free(evidence->samples);
    pthread_mutex_destroy(&evidence->lock);
    free(evidence);
}

bool tg_evidence_is_wanted(const tg_evidence *evidence, uint64_t now_ns)
{
    return now_ns < LOAD(evidence->wanted_until_ns);
}

static _Atomic(kind_record *) *places_for(tg_evidence *evidence, uint64_t kind_hash)
{
    return &evidence->kinds[(kind_hash ^ kind_hash >> 32) % (TG_KINDS_MAX / WAYS) * WAYS];
}

/* NULL if the kind is not tracked. */
static kind_record *find(tg_evidence *evidence, uint64_t kind_hash)
{
    _Atomic(kind_record *) *places = places_for(evidence, kind_hash);
    for (size_t way = 0; way < WAYS; way++) {
        kind_record *kind = places[way];
        if (!kind || LOAD(kind->hash) == kind_hash)
            return kind;
    }
    return evidence->shared;
}

/* Times from before `since_ns` may be those of a kind that had the record earlier. */
static successes merge(const tg_evidence *evidence, const success_tally *tallies, uint64_t since_ns)
{
    successes all = {0};
    for (const success_tally *own = tallies; own < tallies + evidence->config.cores; own++) {
        const successes one = {LOAD(own->began_ns), LOAD(own->ended_ns), LOAD(own->fresh_ns),
                               LOAD(own->fresh_count)};
        all.fresh_count += one.fresh_count;
        if (one.ended_ns < since_ns)
            continue;
        all.began_ns = TG_MAX(all.began_ns, one.began_ns);
        all.ended_ns = TG_MAX(all.ended_ns, one.ended_ns);
        all.fresh_ns = TG_MAX(all.fresh_ns, one.fresh_ns);
    }
    return all;
}

static successes successes_of(const tg_evidence *evidence, const kind_record *kind)
{
    return merge(evidence, kind->tallies, kind->failures.since_ns);
}

static tg_fresh_successes fresh_of(successes merged)
{
    return (tg_fresh_successes){merged.fresh_count, merged.fresh_ns};
}

/* Under the lock. */
static void want_successes(tg_evidence *evidence, uint64_t now_ns)
{
    const tg_evidence_config *config = &evidence->config;
    if (!tg_evidence_is_wanted(evidence, now_ns))
        STORE(evidence->wanted_since_ns, now_ns);
    if (now_ns + config->memory_ns > LOAD(evidence->wanted_until_ns)) /* every core reads it */
        STORE(evidence->wanted_until_ns, now_ns + config->memory_ns + config->memory_ns / 8);
}

/* Under the lock. Finds or makes the kind's record, and has successes noted from now on. */
static kind_record *track(tg_evidence *evidence, uint64_t kind_hash, uint64_t now_ns)
{
    const tg_evidence_config *config = &evidence->config;
    want_successes(evidence, now_ns);
    _Atomic(kind_record *) *places = places_for(evidence, kind_hash), *place = &evidence->shared;
    for (size_t way = 0; way < WAYS; way++) {
        const kind_record *kind = places[way];
        if (!kind || LOAD(kind->hash) == kind_hash) {
            place = &places[way];
            break;
        }
        if (kind->failures.asked_ns + config->memory_ns < now_ns)
            place = &places[way];
    }
    kind_record *kind = *place;
    const bool has_gap = !kind || kind->failures.since_ns < LOAD(evidence->wanted_since_ns) ||
                         (place != &evidence->shared && LOAD(kind->hash) != kind_hash);
    if (!kind)
        kind = tg_calloc_aligned(1, sizeof *kind + config->cores * sizeof(success_tally));
    if (has_gap) {
        kind->failures = (struct kind_failures){0};
        kind->failures.since_ns = TG_MAX(now_ns, LOAD(evidence->wanted_since_ns));
        tg_wellness_init(&kind->failures.wellness, config->window_ns, config->poison_percent,
                         fresh_of(successes_of(evidence, kind)), now_ns);
        STORE(kind->has_long_streak, false);
        STORE(kind->hash, kind_hash);
        *place = kind;
    }
    kind->failures.asked_ns = now_ns;
    return kind;
}

static void tally(success_tally *own, const tg_success *success, uint64_t window_ns)
{
    if (success->ended_ns > LOAD(own->ended_ns) + window_ns)
        STORE(own->resumed_ns, success->ended_ns);
    if (success->began_ns > LOAD(own->began_ns))
        STORE(own->began_ns, success->began_ns);
    STORE(own->ended_ns, success->ended_ns);
    if (success->fresh) {
        STORE(own->fresh_ns, success->ended_ns);
        STORE(own->fresh_count, LOAD(own->fresh_count) + 1);
    }
}

bool tg_evidence_note_success(tg_evidence *evidence, unsigned core, tg_success success)
{
    tally(&evidence->tallies[core], &success, evidence->config.window_ns);
    kind_record *kind = find(evidence, success.kind);
    if (!kind)
        return false;
    tally(&kind->tallies[core], &success, evidence->config.window_ns);
    return LOAD(kind->has_long_streak) && atomic_exchange(&kind->has_long_streak, false);
}

static uint64_t sample_tag(uint64_t kind_hash)
{
    return kind_hash >> SAMPLE_MS_BITS << SAMPLE_MS_BITS;
}

void tg_evidence_sample_success(tg_evidence *evidence, unsigned core, uint64_t kind_hash,
                                uint64_t began_ns)
{
    const uint64_t began_ms = began_ns / TG_MILLISECOND; /* which fits for 34 years */
    if (sample_tag(began_ms) == 0)
        STORE(evidence->samples[core].words[kind_hash % SAMPLES], sample_tag(kind_hash) | began_ms);
}

/* When the latest sampled success of the kind began; 0 if there is none. */
static uint64_t sampled_ns(const tg_evidence *evidence, uint64_t kind_hash)
{
    uint64_t latest_ms = 0;
    for (unsigned core = 0; core < evidence->config.cores; core++) {
        const uint64_t word = LOAD(evidence->samples[core].words[kind_hash % SAMPLES]);
        if (sample_tag(word) == sample_tag(kind_hash))
            latest_ms = TG_MAX(latest_ms, word - sample_tag(word));
    }
    return latest_ms * TG_MILLISECOND;
}

uint64_t tg_evidence_last_success_ns(const tg_evidence *evidence)
{
    const uint64_t ended_ns = merge(evidence, evidence->tallies, 0).ended_ns;
    const uint64_t since_ns = LOAD(evidence->wanted_since_ns);
    return TG_MAX(ended_ns, since_ns);
}

static uint32_t count_others(const streak *failing, uint64_t key, uint64_t success_ns)
{
    uint32_t others = 0;
    for (uint32_t i = 0; i < failing->count && success_ns <= failing->last_ns; i++)
        others += failing->keys[i] != key;
    return others;
}

static uint32_t count_latest_others(const latest_failures *all, uint64_t key, uint64_t since_ns)
{
    uint32_t others = 0;
    for (size_t i = 0; i < TG_COUNT_OF(all->entries); i++)
        others += all->entries[i].key != key && all->entries[i].at_ns > since_ns;
    return others;
}

static void note_latest(latest_failures *all, uint64_t key, uint64_t now_ns)
{
    struct latest *place = all->entries;
    for (size_t i = 0; i < TG_COUNT_OF(all->entries) && place->key != key; i++) {
        if (all->entries[i].key == key || all->entries[i].at_ns < place->at_ns)
            place = &all->entries[i];
    }
    *place = (struct latest){key, now_ns};
}

static void extend(streak *failing, uint64_t key, uint64_t success_ns, uint64_t now_ns)
{
    if (failing->count == 0 || success_ns > failing->last_ns)
        *failing = (streak){.first_ns = now_ns};
    if (failing->count < DOWN_AFTER && count_others(failing, key, 0) == failing->count) {
        failing->keys[failing->count++] = key;
        failing->grew_ns = now_ns;
    }
    /* The readings of several cores arrive out of order. */
    failing->first_ns = TG_MIN(failing->first_ns, now_ns);
    failing->last_ns = TG_MAX(failing->last_ns, now_ns);
}

static bool are_batches_well(const tg_evidence *evidence)
{
    return tg_wellness_holds(&evidence->batches, fresh_of(merge(evidence, evidence->tallies, 0)),
                             0);
}

/* Successes make a kind well without taking the lock, so that is noticed only at the next look. */
static void look_at_wellness(const tg_evidence *evidence, struct kind_failures *failures,
                             successes own, uint64_t now_ns)
{
    const bool is_well =
        are_batches_well(evidence) && tg_wellness_holds(&failures->wellness, fresh_of(own), 0);
    if (is_well && failures->was_unwell)
        failures->recovered_ns = now_ns;
    failures->was_unwell = !is_well;
}

/* Likewise, that a success has ended a short streak of throttled messages. */
static void look_at_throttling(tg_evidence *evidence, uint64_t any_success_ns)
{
    const streak *latest = &evidence->throttled;
    if (latest->count > 0 && latest->count <= TG_FEW && any_success_ns > latest->last_ns)
        evidence->throttles_some_until_ns = latest->last_ns + evidence->config.window_ns;
}

bool tg_evidence_note_failure(tg_evidence *evidence, uint64_t kind_hash, tg_history *history,
                              tg_failure_type type, uint64_t now_ns)
{
    pthread_mutex_lock(&evidence->lock);
    kind_record *kind = track(evidence, kind_hash, now_ns);
    struct kind_failures *failures = &kind->failures;
    const successes own = successes_of(evidence, kind);
    const uint64_t any_success_ns = merge(evidence, evidence->tallies, 0).ended_ns;

    look_at_wellness(evidence, failures, own, now_ns);
    note_latest(&failures->latest, history->key, now_ns);
    if (now_ns < history->spared_until_ns)
        note_latest(&failures->latest_spared, history->key, now_ns);
    extend(&failures->streak, history->key, own.ended_ns, now_ns);
    STORE(kind->has_long_streak, failures->streak.count == DOWN_AFTER);
    if (failures->streak.count > TG_FEW + 1) {
        failures->crowd_from_ns = failures->streak.first_ns;
        failures->crowd_until_ns = failures->streak.last_ns;
    }

    /* One death of the service cuts off many calls, but is one failure. */
    const bool is_news = type == TG_FAILURE_RETRY ||
                         (type == TG_FAILURE_CUT_OFF && any_success_ns >= evidence->cut_off_ns);
    if (type == TG_FAILURE_CUT_OFF)
        evidence->cut_off_ns = now_ns;
    if (is_news && history->failures == 0)
        history->counted_as = tg_wellness_note_failure(&failures->wellness, fresh_of(own), now_ns);

    const bool throttles = type == TG_FAILURE_THROTTLED && !history->aside;
    look_at_throttling(evidence, any_success_ns);
    if (throttles)
        extend(&evidence->throttled, history->key, any_success_ns, now_ns);
    const bool pauses = throttles && evidence->throttled.count > TG_FEW;
    pthread_mutex_unlock(&evidence->lock);
    return pauses;
}

void tg_evidence_note_chance_failure(tg_evidence *evidence, uint32_t size, uint64_t now_ns)
{
    pthread_mutex_lock(&evidence->lock);
    want_successes(evidence, now_ns);
    const tg_fresh_successes all = fresh_of(merge(evidence, evidence->tallies, 0));
    for (uint32_t i = 0; i < size; i++)
        (void)tg_wellness_note_failure(&evidence->batches, all, now_ns);
    pthread_mutex_unlock(&evidence->lock);
}

bool tg_evidence_throttles_some(tg_evidence *evidence, uint64_t now_ns)
{
    pthread_mutex_lock(&evidence->lock);
    look_at_throttling(evidence, merge(evidence, evidence->tallies, 0).ended_ns);
    const bool is_so = now_ns < evidence->throttles_some_until_ns;
    pthread_mutex_unlock(&evidence->lock);
    return is_so;
}

/* TG_NEVER if nothing has succeeded within the last window. */
static uint64_t succeeding_since_ns(const tg_evidence *evidence, uint64_t now_ns)
{
    uint64_t since_ns = TG_NEVER;
    for (unsigned core = 0; core < evidence->config.cores; core++) {
        const success_tally *own = &evidence->tallies[core];
        const uint64_t ended_ns = LOAD(own->ended_ns), resumed_ns = LOAD(own->resumed_ns);
        if (ended_ns != 0 && ended_ns + evidence->config.window_ns > now_ns)
            since_ns = TG_MIN(since_ns, resumed_ns);
    }
    return since_ns;
}

tg_facts tg_evidence_about(tg_evidence *evidence, uint64_t kind_hash, const tg_history *history,
                           uint64_t now_ns)
{
    pthread_mutex_lock(&evidence->lock);
    kind_record *kind = track(evidence, kind_hash, now_ns);
    struct kind_failures *failures = &kind->failures;
    const successes own = successes_of(evidence, kind);
    const successes all = merge(evidence, evidence->tallies, 0);
    /* An outage noted in a copy by an earlier process stands until this process has seen enough
     * calls to judge. */
    const bool was_unwell = history->in_outage && history->counted_as == 0 &&
                            !tg_wellness_is_known(&failures->wellness, fresh_of(own));
    const uint64_t since_ns = succeeding_since_ns(evidence, now_ns);
    const uint64_t lately_ns = now_ns - TG_MIN(evidence->config.memory_ns, now_ns);
    const uint64_t sample_ns = sampled_ns(evidence, kind_hash);
    const uint64_t success_ns = TG_MAX(own.began_ns, sample_ns);
    look_at_wellness(evidence, failures, own, now_ns);
    const tg_facts facts = {
        .kind_is_well = !was_unwell && are_batches_well(evidence) &&
                        tg_wellness_holds(&failures->wellness, fresh_of(own), history->counted_as),
        .recovered_ns = failures->recovered_ns,
        .cut_off_ns = evidence->cut_off_ns,
        .many_are_spared =
            count_latest_others(&failures->latest_spared, history->key, lately_ns) > TG_FEW,
        .kind_succeeded_since = success_ns > history->failed_ns,
        .any_succeeded_since = TG_MAX(all.began_ns, sample_ns) > history->failed_ns,
        .kind_succeeded_earlier =
            history->earlier_failed_ns != 0 && success_ns > history->earlier_failed_ns,
        .others_succeed = since_ns != TG_NEVER,
        .succeeding_since_ns = since_ns,
        .many_fail = count_latest_others(&failures->latest, history->key, own.began_ns) > TG_FEW,
        .is_in_crowd = count_others(&failures->streak, history->key, own.ended_ns) > TG_FEW,
        .failed_in_crowd = history->failed_ns >= failures->crowd_from_ns &&
                           history->failed_ns <= failures->crowd_until_ns,
    };
    pthread_mutex_unlock(&evidence->lock);
    return facts;
}

bool tg_evidence_is_failing(tg_evidence *evidence, uint64_t kind_hash)
{
    const kind_record *kind = find(evidence, kind_hash);
    if (!kind)
        return false;
    pthread_mutex_lock(&evidence->lock);
    const streak *latest = &kind->failures.streak;
    const bool is_failing =
        latest->count > 0 && successes_of(evidence, kind).ended_ns <= latest->last_ns;
    pthread_mutex_unlock(&evidence->lock);
    return is_failing;
}

bool tg_evidence_has_long_streak(tg_evidence *evidence, uint64_t kind_hash)
{
    const kind_record *kind = find(evidence, kind_hash);
    return kind && LOAD(kind->has_long_streak);
}

bool tg_evidence_is_down(tg_evidence *evidence, uint64_t kind_hash)
{
    const kind_record *kind = find(evidence, kind_hash);
    if (TG_LIKELY(!kind || !LOAD(kind->has_long_streak)))
        return false;
    pthread_mutex_lock(&evidence->lock);
    const bool is_down =
        kind->failures.since_ns >= LOAD(evidence->wanted_since_ns) &&
        merge(evidence, evidence->tallies, 0).began_ns > kind->failures.streak.grew_ns;
    pthread_mutex_unlock(&evidence->lock);
    return is_down;
}

bool tg_evidence_claim_trial(tg_evidence *evidence, uint64_t kind_hash, uint64_t now_ns)
{
    pthread_mutex_lock(&evidence->lock);
    uint64_t *next_ns = &track(evidence, kind_hash, now_ns)->failures.next_trial_ns;
    const bool is_due = now_ns >= *next_ns;
    if (is_due)
        *next_ns = now_ns + evidence->config.trial_ns;
    pthread_mutex_unlock(&evidence->lock);
    return is_due;
}
