#include "policy/evidence.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#define WINDOW_NS (2 * TG_MINUTE)
#define MEMORY_NS (30 * TG_MINUTE)
#define TRIAL_NS (2 * TG_SECOND)
enum {
    CORES = 4,
    OURS = 1,
    THEIRS = 2,
};

static tg_evidence *evidence;
static uint64_t now_ns, last_key;
static unsigned next_core;

static void start(void)
{
    evidence = tg_evidence_new(&(tg_evidence_config){CORES, WINDOW_NS, 1, MEMORY_NS, TRIAL_NS});
    now_ns = TG_SECOND;
}

static void stop(void)
{
    tg_evidence_free(evidence);
}

TestSuite(evidence, .init = start, .fini = stop);

/* Each on another core. */
static bool succeed_since(uint64_t kind, uint64_t began_ns)
{
    now_ns += 2;
    return tg_evidence_note_success(evidence, next_core++ % CORES,
                                    (tg_success){kind, began_ns, now_ns, true});
}

static bool succeed(uint64_t kind)
{
    return succeed_since(kind, now_ns + 1);
}

static bool fail(uint64_t kind, tg_history *history, tg_failure_type type)
{
    TG_ASSERT(history);
    history->key = history->key ? history->key : ++last_key;
    const bool pauses = tg_evidence_note_failure(evidence, kind, history, type, ++now_ns);
    history->failures++;
    history->failed_ns = now_ns;
    return pauses;
}

static void fail_fresh(uint64_t kind, unsigned count)
{
    for (; count > 0; count--)
        (void)fail(kind, &(tg_history){0}, TG_FAILURE_RETRY);
}

Test(evidence, a_batch_that_failed_by_chance_counts_against_every_kind_by_its_size)
{
    const tg_history fresh = {0};
    tg_evidence_note_chance_failure(evidence, TG_FEW, now_ns);
    cr_assert(tg_evidence_about(evidence, OURS, &fresh, now_ns).kind_is_well);
    tg_evidence_note_chance_failure(evidence, 50, now_ns);
    unsigned successes = 0;
    for (; !tg_evidence_about(evidence, OURS, &fresh, now_ns).kind_is_well; successes++)
        (void)succeed(THEIRS);
    cr_assert_eq(successes + 52, 5000, "50 too many are 1%% of that many calls");
}

/* One letter an event, with a count before it if it repeats:
 *   m our message fails, and a another one, however often they have before
 *   f a fresh one fails, r is refused, u finds the service unavailable, c is cut off, t throttled
 *   s a call succeeds, and o one that began before the script
 *   w a window passes
 * F and S are of another kind. Returns what the last event did. */
static bool play(const char *script, tg_history *ours)
{
    static const char types[] = "fcbrut";
    const uint64_t began_ns = now_ns;
    tg_history another = {0};
    bool result = false;
    for (char *event; *script; script = event + 1) {
        for (unsigned long count = strtoul(script, &event, 10), i = 0; i < TG_MAX(count, 1); i++) {
            if (*event == 'm' || *event == 'a')
                result = fail(OURS, *event == 'm' ? ours : &another, TG_FAILURE_RETRY);
            else if (*event == 's' || *event == 'S')
                result = succeed(*event == 's' ? OURS : THEIRS);
            else if (*event == 'o')
                result = succeed_since(OURS, began_ns);
            else if (*event == 'w')
                now_ns += WINDOW_NS;
            else if (*event == 'F')
                fail_fresh(THEIRS, 1);
            else
                result =
                    fail(OURS, &(tg_history){0}, (tg_failure_type)(strchr(types, *event) - types));
        }
    }
    return result;
}

/* In the order of tg_facts: w well; k its kind and a any kind has succeeded since; o others
 * succeed; m many fail; c it is in a crowd; x it failed in one. */
static const char *letters_of(tg_facts facts)
{
    static char text[8];
    const bool flags[] = {facts.kind_is_well,        facts.kind_succeeded_since,
                          facts.any_succeeded_since, facts.others_succeed,
                          facts.many_fail,           facts.is_in_crowd,
                          facts.failed_in_crowd};
    for (size_t i = 0; i < TG_COUNT_OF(flags); i++)
        text[i] = (char)(flags[i] ? "wkaomcx"[i] : '-');
    return text;
}

Test(evidence, says_what_has_happened_beside_a_message)
{
    static const char *const cases[][2] = {
        {"m", "w------"},    {"20m", "w------"},     {"ms", "wkao---"},      {"mS", "w-ao---"},
        {"mo", "w--o---"},   {"msm", "w--o---"},     {"msw", "wka----"},     {"m20a", "w------"},
        {"m2f", "w------"},  {"m3f", "----mcx"},     {"3fm", "----mcx"},     {"m3F", "w------"},
        {"m3fS", "--aomcx"}, {"m3fs", "-kao--x"},    {"m3fo", "---om-x"},    {"3fsm", "---o---"},
        {"ms3f", "-kaomc-"}, {"m3f100s", "wkao--x"}, {"m3f100S", "--aomcx"}, {"m3r", "w---mcx"},
        {"m3u", "w---mcx"},  {"m9c", "w---mcx"},     {"mcscscs", "-kao---"},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        tg_history ours = {0};
        (void)play(cases[i][0], &ours);
        const char *facts = letters_of(tg_evidence_about(evidence, OURS, &ours, now_ns));
        cr_expect_str_eq(facts, cases[i][1], "%s gives %s", cases[i][0], facts);
        stop();
        start();
    }
}

Test(evidence, a_sampled_success_speaks_only_for_its_kind_and_for_earlier_failures)
{
    const uint64_t kind = UINT64_C(1) << 63, rival = kind >> 1; /* which have the same place */
    const tg_history earlier = {.failures = 1, .failed_ns = TG_SECOND};
    const tg_history later = {.failures = 1, .failed_ns = 2 * TG_SECOND + 2};
    tg_evidence_sample_success(evidence, CORES - 1, kind, 2 * TG_SECOND + 1);
    cr_assert(tg_evidence_about(evidence, kind, &earlier, TG_MINUTE).kind_succeeded_since);
    cr_assert_not(tg_evidence_about(evidence, kind, &later, TG_MINUTE).kind_succeeded_since);
    cr_assert_not(tg_evidence_about(evidence, rival, &earlier, TG_MINUTE).kind_succeeded_since);
}

Test(evidence, a_kind_is_down_after_ten_failures_while_another_succeeds)
{
    static const struct {
        const char *script;
        bool is_down;
    } cases[] = {
        {"10fS", true},  {"10uS", true},    {"9fS", false},   {"10f", false},   {"9fSf", false},
        {"30mS", false}, {"5fs5fS", false}, {"10fSs", false}, {"10fS9f", true}, {"10Fs", false},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        (void)play(cases[i].script, &(tg_history){0});
        cr_expect_eq(tg_evidence_is_down(evidence, OURS), cases[i].is_down, "%s", cases[i].script);
        stop();
        start();
    }
}

Test(evidence, a_kind_that_is_down_has_a_trial_at_intervals_and_comes_back_once)
{
    cr_assert_not(play("10fS", NULL));
    cr_assert(tg_evidence_claim_trial(evidence, OURS, now_ns));
    cr_assert_not(tg_evidence_claim_trial(evidence, OURS, now_ns + TRIAL_NS - 1));
    cr_assert(tg_evidence_claim_trial(evidence, OURS, now_ns += TRIAL_NS));
    cr_assert(succeed(OURS));
    cr_assert_not(succeed(OURS));
}

Test(evidence, three_different_messages_throttled_in_a_row_pause_receiving)
{
    cr_assert_not(play("2tS2t", NULL));
    cr_assert(play("t", NULL));
    cr_assert_not(play("st", NULL));
    tg_history same = {0};
    for (int i = 0; i < 5; i++) {
        cr_assert_not(fail(OURS, &same, TG_FAILURE_THROTTLED));
        cr_assert_not(fail(OURS, &(tg_history){.aside = true}, TG_FAILURE_THROTTLED));
    }
}

Test(evidence, is_wanted_only_for_a_time_after_a_failure_and_then_starts_afresh)
{
    cr_assert_not(tg_evidence_is_wanted(evidence, now_ns));
    tg_history ours = {0};
    (void)play("10fS", NULL);
    cr_assert_eq(tg_evidence_last_success_ns(evidence), now_ns);
    cr_assert(tg_evidence_is_wanted(evidence, now_ns + MEMORY_NS - TG_SECOND));
    cr_assert_not(tg_evidence_is_wanted(evidence, now_ns += 2 * MEMORY_NS));
    (void)play("m", &ours);
    cr_assert_str_eq(letters_of(tg_evidence_about(evidence, OURS, &ours, now_ns)), "w------");
    cr_assert_eq(tg_evidence_last_success_ns(evidence), now_ns);
    cr_assert_not(tg_evidence_is_down(evidence, OURS));
}

Test(evidence, an_outage_that_another_process_saw_stands_for_a_window_and_50_calls)
{
    const tg_history copy = {.key = 7, .failures = 1, .in_outage = true};
    cr_assert_not(tg_evidence_about(evidence, OURS, &copy, now_ns).kind_is_well);
    (void)play("49sw", NULL);
    cr_assert_not(tg_evidence_about(evidence, OURS, &copy, now_ns).kind_is_well);
    (void)play("s", NULL);
    cr_assert(tg_evidence_about(evidence, OURS, &copy, now_ns).kind_is_well);
}

static bool is_well(uint64_t kind)
{
    return tg_evidence_about(evidence, kind, &(tg_history){0}, now_ns).kind_is_well;
}

Test(evidence, kinds_past_the_limit_share_theirs_until_a_place_is_free)
{
    enum {
        LATE = 3 * TG_KINDS_MAX
    };
    for (uint64_t kind = 1; kind <= TG_KINDS_MAX; kind++)
        fail_fresh(kind, 1);
    cr_assert(is_well(LATE));
    for (uint64_t kind = TG_KINDS_MAX + 1; kind < LATE; kind++)
        fail_fresh(kind, 1);
    cr_assert_not(is_well(LATE));
    for (uint64_t kind = 1; kind <= TG_KINDS_MAX; kind++)
        cr_assert(is_well(kind));

    for (int i = 0; i < 3; i++) { /* so that the evidence stays wanted */
        now_ns += MEMORY_NS / 2;
        fail_fresh(OURS, 1);
    }
    cr_assert(is_well(LATE) && !is_well(OURS));
    fail_fresh(LATE, 3);
    cr_assert(!is_well(LATE) && is_well(LATE + 1));
}

enum {
    CALLS_PER_CORE = 4000,
};
static _Atomic uint64_t shared_ns = TG_MINUTE;

/* Our kind only fails and theirs only succeeds. A crowd of further kinds does both. */
static void *work(void *argument)
{
    const unsigned core = *(const unsigned *)argument;
    for (uint64_t i = 0; i < CALLS_PER_CORE; i++) {
        const uint64_t further = THEIRS + 1 + i;
        tg_history history = {.key = i * CORES + core + 1};
        (void)tg_evidence_note_failure(evidence, i % 2 ? OURS : further, &history, TG_FAILURE_RETRY,
                                       ++shared_ns);
        const uint64_t began_ns = ++shared_ns;
        const tg_success success = {i % 2 ? THEIRS : further, began_ns, ++shared_ns, true};
        if (tg_evidence_is_wanted(evidence, began_ns))
            (void)tg_evidence_note_success(evidence, core, success);
        (void)tg_evidence_about(evidence, further, &history, ++shared_ns);
        if (tg_evidence_is_down(evidence, OURS))
            (void)tg_evidence_claim_trial(evidence, OURS, ++shared_ns);
        (void)tg_evidence_last_success_ns(evidence);
    }
    return NULL;
}

Test(evidence, loses_no_call_of_cores_that_run_at_once)
{
    enum {
        CALLS = CORES * CALLS_PER_CORE / 2
    }; /* of each of the two kinds */
    fail_fresh(OURS, 1);
    fail_fresh(THEIRS, CALLS / 99 + 3); /* one more than the successes to come will excuse */
    pthread_t threads[CORES];
    unsigned cores[CORES] = {0, 1, 2, 3};
    for (size_t i = 0; i < CORES; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, work, &cores[i]), 0);
    for (size_t i = 0; i < CORES; i++)
        pthread_join(threads[i], NULL);

    now_ns = shared_ns;
    tg_history last = {0};
    (void)fail(OURS, &last, TG_FAILURE_RETRY);
    cr_assert_eq(last.counted_as, CALLS + 2);
    cr_assert(tg_evidence_is_down(evidence, OURS) && !tg_evidence_is_down(evidence, THEIRS));
    /* 83 failures are two and a hundredth of 8,100 calls. */
    (void)play("16S", NULL);
    cr_assert_not(is_well(THEIRS));
    (void)play("2S", NULL);
    cr_assert(is_well(THEIRS));
}
