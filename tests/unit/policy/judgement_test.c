#include "policy/judgement.h"

#include <criterion/criterion.h>

#define HOUR (60 * TG_MINUTE)
#define NOW_NS (100 * HOUR)
#define NOW_MS INT64_C(1704067200000)

static const tg_policy usual = {.retry_delay_ns = 2 * TG_SECOND,
                                .retry_max_delay_ns = TG_MINUTE,
                                .throttle_max_ns = 5 * TG_MINUTE,
                                .partial_outage_limit_ns = 24 * HOUR};

/* A case names what holds, in words. */
static bool has(const char *words, const char *word)
{
    return strstr(words, word) != NULL;
}

/* Unless the words say otherwise: a failure in a closed circuit, of a kind that is well. */
static tg_failure failure_of(tg_failure_type type, const char *words)
{
    const bool is_since = has(words, "success");
    return (tg_failure){
        .type = type,
        .before = {.kind_is_well = !has(words, "was-ill") && !has(words, "first"),
                   .cut_off_ns = has(words, "died-since") ? NOW_NS - 30 * TG_SECOND : 0,
                   .kind_succeeded_since = is_since,
                   .any_succeeded_since = is_since || has(words, "others")},
        .after = {.kind_is_well = !has(words, "is-ill"),
                  .recovered_ns = has(words, "healed-meanwhile") ? NOW_NS : 0,
                  .many_are_spared = has(words, "sessions-stuck"),
                  .kind_succeeded_since = is_since,
                  .others_succeed = is_since || has(words, "others"),
                  .many_fail = has(words, "many") || has(words, "in-crowd"),
                  .is_in_crowd = has(words, "in-crowd"),
                  .failed_in_crowd = has(words, "crowd")},
        .circuit_closed = !has(words, "open"),
        .isolated = has(words, "alone"),
        .max_attempts = 5,
        .began_ns = NOW_NS - (has(words, "long") ? 10 : 1) * TG_SECOND,
        .now_ns = NOW_NS,
        .now_ms = NOW_MS,
    };
}

/* Unless the words say otherwise: it has failed once, a minute ago. */
static tg_history history_of(const char *words)
{
    if (has(words, "first"))
        return (tg_history){0};
    return (tg_history){
        .spent = has(words, "last") ? 4 : 1,
        .failures = 1,
        .first_failed_ms = NOW_MS - 60000,
        .failed_ns = NOW_NS - (has(words, "just-now") ? TG_SECOND : TG_MINUTE),
        .partial_ns = has(words, "a-day") ? 24 * HOUR - TG_MINUTE : 0,
        .witnessed = has(words, "witness") || has(words, "success"),
        .aside = has(words, "others") || has(words, "success"),
        .in_outage = has(words, "outage"),
        .spared_until_ns = has(words, "in-run") ? NOW_NS + !has(words, "hour-over") : 0,
    };
}

static tg_policy policy_of(const char *words)
{
    tg_policy policy = usual;
    policy.breaker_mode = has(words, "strict") ? TG_BREAKER_OFF : TG_BREAKER_ON;
    policy.give_up_after_ns = has(words, "impatient") ? TG_MINUTE : 0;
    policy.partial_outage_limit_ns *= !has(words, "unlimited");
    return policy;
}

typedef struct row {
    const char *words;
    tg_ruling ruling;
    tg_kept kept;
    uint32_t spent;
} row;

typedef tg_ruling judge_fn(const tg_policy *, tg_history *, const tg_failure *);

static void check(judge_fn *judge, tg_failure_type type, const row *rows, size_t count)
{
    for (const row *each = rows; each < rows + count; each++) {
        const tg_policy policy = policy_of(each->words);
        const tg_failure failure = failure_of(type, each->words);
        tg_history history = history_of(each->words);
        const tg_ruling ruling = judge(&policy, &history, &failure);
        cr_expect(ruling == each->ruling && history.kept == each->kept &&
                      history.spent == each->spent,
                  "\"%s\" gives ruling %d, kept as %s, %u spent", each->words, ruling,
                  tg_kept_name(history.kept), history.spent);
    }
}
#define CHECK(judge, type, rows) check(judge, type, rows, TG_COUNT_OF(rows))

Test(judgement, a_retry_spends_an_attempt_only_on_evidence)
{
    static const row rows[] = {
        {"first", TG_RULING_RETRY, TG_KEPT_NOT, 1},
        {"first open", TG_RULING_RETRY, TG_KEPT_OUTAGE, 0},
        {"first is-ill", TG_RULING_RETRY, TG_KEPT_OUTAGE, 0},
        {"first is-ill others", TG_RULING_RETRY, TG_KEPT_PARTIAL_OUTAGE, 0},
        {"first healed-meanwhile others", TG_RULING_RETRY, TG_KEPT_PARTIAL_OUTAGE, 0},
        {"success in-run", TG_RULING_RETRY, TG_KEPT_SESSION_RUN, 1},
        {"success sessions-stuck", TG_RULING_RETRY, TG_KEPT_PARTIAL_OUTAGE, 1},
        {"success sessions-stuck in-run hour-over", TG_RULING_RETRY, TG_KEPT_NOT, 2},
        {"", TG_RULING_RETRY, TG_KEPT_NO_WITNESS, 1},
        {"others", TG_RULING_RETRY, TG_KEPT_NO_WITNESS, 1},
        {"success", TG_RULING_RETRY, TG_KEPT_NOT, 2},
        {"success many", TG_RULING_RETRY, TG_KEPT_NOT, 2},
        {"success open", TG_RULING_RETRY, TG_KEPT_OUTAGE, 1},
        {"success was-ill", TG_RULING_RETRY, TG_KEPT_PARTIAL_OUTAGE, 1},
        {"success is-ill", TG_RULING_RETRY, TG_KEPT_PARTIAL_OUTAGE, 1},
        {"witness", TG_RULING_RETRY, TG_KEPT_NOT, 2},
        {"witness many", TG_RULING_RETRY, TG_KEPT_OUTAGE, 1},
        {"last", TG_RULING_RETRY, TG_KEPT_NO_WITNESS, 4},
        {"last witness", TG_RULING_EXHAUSTED, TG_KEPT_NOT, 4},
        {"last success", TG_RULING_EXHAUSTED, TG_KEPT_NOT, 4},
        {"last success is-ill", TG_RULING_RETRY, TG_KEPT_PARTIAL_OUTAGE, 4},
        {"strict is-ill many", TG_RULING_RETRY, TG_KEPT_NOT, 2},
        {"strict last is-ill many", TG_RULING_EXHAUSTED, TG_KEPT_NOT, 4},
    };
    CHECK(tg_judge_failure, TG_FAILURE_RETRY, rows);
}

Test(judgement, a_single_attempt_awaits_its_witness)
{
    tg_failure failure = failure_of(TG_FAILURE_RETRY, "first");
    failure.max_attempts = 1;
    cr_assert_eq(tg_judge_failure(&usual, &(tg_history){0}, &failure), TG_RULING_DOUBT);
    static const row rows[] = {
        {"just-now", TG_RULING_DOUBT, TG_KEPT_NOT, 1},
        {"just-now success", TG_RULING_EXHAUSTED, TG_KEPT_NOT, 1},
        {"just-now success is-ill", TG_RULING_RETRY, TG_KEPT_PARTIAL_OUTAGE, 1},
        {"just-now success open", TG_RULING_RETRY, TG_KEPT_OUTAGE, 1},
        {"", TG_RULING_RETRY, TG_KEPT_NO_WITNESS, 1},
        {"impatient", TG_RULING_GAVE_UP, TG_KEPT_NO_WITNESS, 1},
    };
    CHECK(tg_judge_doubt, TG_FAILURE_RETRY, rows);
}

Test(judgement, few_attempts_do_not_hurry_the_judgement_of_a_killer)
{
    cr_assert_eq(tg_attempts_allowed(&usual, TG_FAILURE_CUT_OFF, 1), 5);
    cr_assert_eq(tg_attempts_allowed(&usual, TG_FAILURE_CUT_OFF, 9), 9);
    cr_assert_eq(tg_attempts_allowed(&usual, TG_FAILURE_RETRY, 1), 1);
    const tg_policy strict = policy_of("strict");
    cr_assert_eq(tg_attempts_allowed(&strict, TG_FAILURE_CUT_OFF, 1), 1);
}

Test(judgement, a_cut_off_counts_only_when_no_other_suspect_ran)
{
    static const row rows[] = {
        {"first", TG_RULING_RETRY, TG_KEPT_NO_WITNESS, 0},
        {"success", TG_RULING_RETRY, TG_KEPT_NO_WITNESS, 1},
        {"success alone", TG_RULING_RETRY, TG_KEPT_NOT, 3},
        {"success alone long", TG_RULING_RETRY, TG_KEPT_NOT, 3},
        {"success alone died-since", TG_RULING_RETRY, TG_KEPT_NOT, 3},
        {"success alone died-since long", TG_RULING_RETRY, TG_KEPT_NO_WITNESS, 1},
        {"alone", TG_RULING_RETRY, TG_KEPT_NO_WITNESS, 1},
        {"last success alone", TG_RULING_EXHAUSTED, TG_KEPT_NOT, 4},
    };
    CHECK(tg_judge_failure, TG_FAILURE_CUT_OFF, rows);

    static const struct {
        tg_failure_type type;
        bool is_suspected;
    } steps[] = {{TG_FAILURE_CUT_OFF, false},  {TG_FAILURE_UNAVAILABLE, false},
                 {TG_FAILURE_BYSTANDER, true}, {TG_FAILURE_RETRY, false},
                 {TG_FAILURE_CUT_OFF, false},  {TG_FAILURE_CUT_OFF, true}};
    tg_history history = {0};
    for (size_t i = 0; i < TG_COUNT_OF(steps); i++) {
        const tg_failure failure = failure_of(steps[i].type, "");
        (void)tg_judge_failure(&usual, &history, &failure);
        cr_expect_eq(tg_is_suspected_of_killing(&history, &failure.after), steps[i].is_suspected,
                     "%zu", i);
    }
    cr_expect_not(tg_is_suspected_of_killing(&history, &(tg_facts){.kind_is_well = false}));
}

Test(judgement, a_bare_refusal_needs_a_moments_doubt)
{
    static const row at_once[] = {
        {"first", TG_RULING_DOUBT, TG_KEPT_NOT, 0},
        {"first is-ill", TG_RULING_DOUBT, TG_KEPT_NOT, 0},
        {"first in-crowd", TG_RULING_RETRY, TG_KEPT_OUTAGE, 0},
        {"first open", TG_RULING_RETRY, TG_KEPT_OUTAGE, 0},
        {"outage", TG_RULING_RETRY, TG_KEPT_OUTAGE, 1},
        {"outage success", TG_RULING_DOUBT, TG_KEPT_NOT, 1},
        {"first strict in-crowd", TG_RULING_REFUSED, TG_KEPT_NOT, 0},
    };
    CHECK(tg_judge_failure, TG_FAILURE_REFUSAL, at_once);
    static const row later[] = {
        {"just-now", TG_RULING_DOUBT, TG_KEPT_NOT, 1},
        {"just-now others", TG_RULING_DOUBT, TG_KEPT_NOT, 1},
        {"just-now success", TG_RULING_REFUSED, TG_KEPT_NOT, 1},
        {"just-now success many", TG_RULING_REFUSED, TG_KEPT_NOT, 1},
        {"", TG_RULING_REFUSED, TG_KEPT_NOT, 1},
        {"many", TG_RULING_RETRY, TG_KEPT_OUTAGE, 1},
        {"success crowd", TG_RULING_RETRY, TG_KEPT_PARTIAL_OUTAGE, 1},
        {"success open", TG_RULING_RETRY, TG_KEPT_OUTAGE, 1},
    };
    CHECK(tg_judge_doubt, TG_FAILURE_REFUSAL, later);
}

Test(judgement, only_a_partial_outage_has_a_limit_unless_one_is_set_for_all)
{
    static const row retries[] = {
        {"a-day others is-ill", TG_RULING_KEPT_TOO_LONG, TG_KEPT_PARTIAL_OUTAGE, 1},
        {"a-day others", TG_RULING_KEPT_TOO_LONG, TG_KEPT_NO_WITNESS, 1},
        {"a-day others is-ill just-now", TG_RULING_RETRY, TG_KEPT_PARTIAL_OUTAGE, 1},
        {"a-day others is-ill unlimited", TG_RULING_RETRY, TG_KEPT_PARTIAL_OUTAGE, 1},
        {"a-day is-ill", TG_RULING_RETRY, TG_KEPT_OUTAGE, 1},
        {"a-day success", TG_RULING_RETRY, TG_KEPT_NOT, 2},
        {"impatient open", TG_RULING_GAVE_UP, TG_KEPT_OUTAGE, 1},
        {"impatient first", TG_RULING_RETRY, TG_KEPT_NOT, 1},
    };
    CHECK(tg_judge_failure, TG_FAILURE_RETRY, retries);
    static const row unavailable[] = {
        {"a-day last success", TG_RULING_RETRY, TG_KEPT_UNAVAILABLE, 4},
        {"strict last", TG_RULING_RETRY, TG_KEPT_UNAVAILABLE, 4},
        {"impatient", TG_RULING_GAVE_UP, TG_KEPT_UNAVAILABLE, 1},
    };
    CHECK(tg_judge_failure, TG_FAILURE_UNAVAILABLE, unavailable);
    static const row throttled[] = {
        {"a-day last success", TG_RULING_RETRY, TG_KEPT_THROTTLED, 4},
        {"impatient", TG_RULING_GAVE_UP, TG_KEPT_THROTTLED, 1},
    };
    CHECK(tg_judge_failure, TG_FAILURE_THROTTLED, throttled);
}

Test(judgement, neither_a_pause_nor_a_total_outage_is_part_of_a_partial_one)
{
    tg_history history = history_of("others");
    tg_failure failure = failure_of(TG_FAILURE_RETRY, "others is-ill");
    failure.receiving_since_ns = NOW_NS - TG_SECOND;
    (void)tg_judge_failure(&usual, &history, &failure);
    cr_assert(history.partial_ns == TG_SECOND && history.failures == 2);
    cr_assert(history.failed_ns == NOW_NS && history.last_failed_ms == NOW_MS);
    failure.now_ns += HOUR;
    failure.after.succeeding_since_ns = failure.now_ns - TG_SECOND;
    (void)tg_judge_failure(&usual, &history, &failure);
    cr_assert_eq(history.partial_ns, 2 * TG_SECOND);
}

Test(judgement, any_success_sets_a_failure_aside_but_only_its_own_kind_is_a_witness)
{
    tg_history fresh = {0}, failed = {.failures = 1};
    const tg_facts own_kind = {.kind_succeeded_since = true, .any_succeeded_since = true};
    tg_history_learn(&fresh, &own_kind);
    cr_assert(!fresh.aside && !fresh.witnessed);
    tg_history_learn(&failed, &(tg_facts){.any_succeeded_since = true});
    cr_assert(failed.aside && !failed.witnessed);
    tg_history_learn(&failed, &own_kind);
    tg_history_learn(&failed, &(tg_facts){0});
    cr_assert(failed.aside && failed.witnessed);
}

Test(judgement, a_success_during_a_try_is_a_witness_against_later_tries_only)
{
    tg_history history = history_of("last");
    tg_failure failure = failure_of(TG_FAILURE_RETRY, "");
    failure.after.kind_succeeded_since = true;
    cr_assert_eq(tg_judge_failure(&usual, &history, &failure), TG_RULING_RETRY);
    failure.after.kind_succeeded_since = false;
    cr_assert_eq(tg_judge_failure(&usual, &history, &failure), TG_RULING_EXHAUSTED);
}

Test(judgement, a_throttle_lasts_as_asked_within_bounds)
{
    static const uint64_t cases[][2] = {
        {0, TG_SECOND}, {1, 10 * TG_MILLISECOND}, {TG_MINUTE, TG_MINUTE}, {HOUR, 5 * TG_MINUTE}};
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++)
        cr_expect_eq(tg_throttle_ns(&usual, cases[i][0]), cases[i][1], "%zu", i);
}

Test(judgement, a_copy_goes_back_uncalled_for_up_to_a_quarter_of_its_age)
{
    static const struct {
        int64_t age_ms;
        uint64_t give_up_after_ns, least_ns, most_ns;
    } cases[] = {
        {0, 0, TG_SECOND, 2 * TG_SECOND},
        {-60000, 0, TG_SECOND, 2 * TG_SECOND}, /* by a clock that has been set back */
        {240000, 0, 30 * TG_SECOND, TG_MINUTE},
        {86400000, 0, 450 * TG_SECOND, 15 * TG_MINUTE},
        {240000, 250 * TG_SECOND, 10 * TG_SECOND, 10 * TG_SECOND},
    };
    tg_random random = {1};
    for (size_t i = 0; i < 100 * TG_COUNT_OF(cases); i++) {
        const size_t n = i % TG_COUNT_OF(cases);
        tg_policy policy = usual;
        policy.give_up_after_ns = cases[n].give_up_after_ns;
        const tg_history history = {.first_failed_ms = NOW_MS - cases[n].age_ms};
        const uint64_t delay_ns = tg_deferral_ns(&policy, &history, NOW_MS, &random);
        cr_assert(delay_ns >= cases[n].least_ns && delay_ns <= cases[n].most_ns, "%zu", n);
    }
}

Test(judgement, an_unproven_killer_comes_ever_more_rarely)
{
    tg_random random = {1};
    tg_history killer = {.failures = 9,
                         .cut_offs = 2,
                         .first_failed_ms = NOW_MS - 3600000,
                         .kept = TG_KEPT_NO_WITNESS};
    const tg_failure closed = failure_of(TG_FAILURE_CUT_OFF, "");
    const tg_failure open = failure_of(TG_FAILURE_CUT_OFF, "open");
    cr_expect_geq(tg_retry_delay_ns(&usual, &killer, &closed, TG_MINUTE, &random), 7 * TG_MINUTE);
    cr_expect_geq(tg_retry_delay_ns(&usual, &killer, &open, TG_MINUTE, &random), 7 * TG_MINUTE);
    killer.kept = TG_KEPT_NOT;
    cr_expect_eq(tg_retry_delay_ns(&usual, &killer, &closed, TG_MINUTE, &random), TG_MINUTE);
    const tg_failure after_10_s = failure_of(TG_FAILURE_CUT_OFF, "alone long");
    cr_expect_eq(tg_retry_delay_ns(&usual, &killer, &after_10_s, 0, &random), 20 * TG_SECOND);
}
