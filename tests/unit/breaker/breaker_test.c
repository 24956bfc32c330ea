#include "base/base.h"
#include "breaker/check.h"

#include <criterion/criterion.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <tripgate/breaker.h>

static tg_breaker *breaker;
static tg_breaker_config config;

static void set_up(void)
{
    config = tg_breaker_defaults();
    config.break_jitter = 0;
}

static void tear_down(void)
{
    tg_breaker_free(breaker);
}

TestSuite(breaker, .init = set_up, .fini = tear_down);

static void create(void)
{
    tg_error error;
    breaker = tg_breaker_new("orders", &config, 2, &error);
    cr_assert(breaker, "%s", error.text);
}

static tg_ticket admit(uint64_t now_ns)
{
    tg_ticket ticket;
    cr_assert(tg_breaker_admit(breaker, now_ns, &ticket));
    return ticket;
}

static void succeed(unsigned shard, uint64_t now_ns)
{
    const tg_ticket ticket = admit(now_ns);
    tg_breaker_record(breaker, shard, &ticket, TG_OUTCOME_SUCCESS, 0, now_ns);
}

static void fail(uint64_t key, uint64_t now_ns)
{
    const tg_ticket ticket = admit(now_ns);
    tg_breaker_record(breaker, 0, &ticket, TG_OUTCOME_FAILURE, key, now_ns);
}

static void expect(tg_circuit state, const char *reason, uint64_t now_ns)
{
    const tg_breaker_status status = tg_breaker_inspect(breaker, now_ns);
    cr_assert_str_eq(tg_circuit_name(status.state), tg_circuit_name(state));
    cr_assert_str_eq(status.reason, reason);
}

static void expect_refusal(const char *endpoint, unsigned shards, const char *named)
{
    tg_error error;
    cr_assert_null(tg_breaker_new(endpoint, &config, shards, &error));
    cr_assert_eq(error.code, TG_ERROR_INVALID);
    cr_assert(strstr(error.text, named), "%s", error.text);
    set_up();
}

Test(breaker, a_bad_setting_is_named)
{
    expect_refusal(" \t", 1, "endpoint");
    expect_refusal(NULL, 1, "endpoint");
    expect_refusal("e", 0, "shards");
    expect_refusal("e", TG_BREAKER_SHARDS_MAX + 1, "shards");
    config.failure_percent = NAN;
    expect_refusal("e", 1, "failure_percent");
    config.slow_percent = NAN;
    expect_refusal("e", 1, "slow_percent");
    config.break_jitter = NAN;
    expect_refusal("e", 1, "break_jitter");
    config.break_factor = INFINITY;
    expect_refusal("e", 1, "break_factor");
    config.break_ns = 0;
    expect_refusal("e", 1, "break must");
    config.consecutive = 1025;
    expect_refusal("e", 1, "consecutive must be at most 1024, not 1025");
}

static void write_down(const tg_transition *transition, void *context)
{
    (void)fprintf(context, "%s %s>%s at %g for %g: %s\n", transition->endpoint,
                  tg_circuit_name(transition->from), tg_circuit_name(transition->to),
                  (double)transition->at_ns / 1e9, (double)transition->break_ns / 1e9,
                  transition->reason);
}

Test(breaker, observers_hear_each_transition_with_its_reason)
{
    char heard[1024] = "";
    FILE *file = fmemopen(heard, sizeof heard, "w");
    create();
    tg_breaker_observe(breaker, write_down, file);
    for (int i = 0; i < 5; i++)
        succeed(1, 0);
    for (int i = 0; i < 5; i++)
        fail(1, TG_SECOND);
    fail(1, 61 * TG_SECOND);
    for (int i = 0; i < 3; i++)
        succeed(0, 130 * TG_SECOND);
    tg_breaker_isolate(breaker, 129 * TG_SECOND); /* a late reading of the clock */
    tg_breaker_isolate(breaker, 131 * TG_SECOND);
    tg_breaker_reset(breaker, 140 * TG_SECOND);
    tg_breaker_reset(breaker, 141 * TG_SECOND);
    cr_assert_eq(fclose(file), 0);
    cr_assert_str_eq(heard, "orders Closed>Open at 1 for 60: 5 of 10 calls failed in the last 2m\n"
                            "orders Open>HalfOpen at 61 for 0: the break of 1m is over\n"
                            "orders HalfOpen>Open at 61 for 60: probe failed\n"
                            "orders Open>HalfOpen at 130 for 0: the break of 1m is over\n"
                            "orders HalfOpen>Closed at 130 for 0: 3 probes succeeded\n"
                            "orders Closed>Isolated at 130 for 0: isolated on request\n"
                            "orders Isolated>Closed at 140 for 0: reset on request\n");
}

Test(breaker, different_messages_failing_open_it_after_a_busy_spell)
{
    create();
    for (int i = 0; i < 100000; i++)
        succeed(0, 0);
    for (uint64_t i = 0; i < 240; i++)
        fail(i % 24, 1);
    succeed(1, 2);
    for (uint64_t i = 100; i < 124; i++)
        fail(i, 3);
    expect(TG_CIRCUIT_CLOSED, "", 3);
    fail(124, 4);
    expect(TG_CIRCUIT_OPEN, "25 messages in a row failed", 4);
}

Test(breaker, a_fractional_threshold_is_met_exactly)
{
    config.failure_percent = 1.1;
    create();
    for (int i = 0; i < 989; i++)
        succeed(0, 0);
    for (int i = 0; i < 11; i++)
        fail(1, 0);
    expect(TG_CIRCUIT_OPEN, "11 of 1000 calls failed in the last 2m", 0);
}

Test(breaker, only_its_holder_returns_the_probe_token)
{
    config.min_throughput = 1;
    config.probes = 2;
    create();
    const tg_ticket straggler = admit(0);
    fail(1, 0);
    succeed(0, TG_MINUTE);
    const tg_ticket probe = admit(TG_MINUTE);
    tg_ticket refused;
    cr_assert_not(tg_breaker_admit(breaker, TG_MINUTE, &refused));
    tg_breaker_record(breaker, 1, &refused, TG_OUTCOME_FAILURE, 2, TG_MINUTE);
    tg_breaker_record(breaker, 1, &straggler, TG_OUTCOME_NEUTRAL, 3, TG_MINUTE);
    cr_assert_not(tg_breaker_admit(breaker, TG_NEVER, &refused));
    tg_breaker_record(breaker, 0, &probe, TG_OUTCOME_NEUTRAL, 4, TG_MINUTE);
    cr_assert_eq(tg_breaker_state(breaker, TG_MINUTE), TG_CIRCUIT_HALF_OPEN);
    succeed(1, TG_MINUTE);
    expect(TG_CIRCUIT_CLOSED, "2 probes succeeded", TG_MINUTE);
}

Test(breaker, a_reset_ends_the_streak)
{
    config.consecutive = 2;
    create();
    fail(1, 0);
    fail(2, 0);
    tg_breaker_reset(breaker, 0);
    fail(3, 0);
    expect(TG_CIRCUIT_CLOSED, "reset on request", 0);
    fail(4, 0);
    expect(TG_CIRCUIT_OPEN, "2 messages in a row failed", 0);
}

Test(breaker, jitter_spreads_breaks_even_at_the_cap)
{
    config.min_throughput = 1;
    config.break_jitter = 0.1;
    config.break_factor = 2;
    config.break_max_ns = TG_MINUTE;
    config.seed = 1;
    create();
    uint64_t shortest_ns = TG_NEVER;
    uint64_t longest_ns = 0;
    for (uint64_t i = 0, now_ns = 0; i < 2000; i++) {
        fail(1, now_ns);
        const uint64_t until_ns = tg_breaker_inspect(breaker, now_ns).open_until_ns;
        shortest_ns = TG_MIN(shortest_ns, until_ns - now_ns);
        longest_ns = TG_MAX(longest_ns, until_ns - now_ns);
        now_ns = until_ns;
    }
    cr_assert(shortest_ns >= 60 * TG_SECOND && shortest_ns < 61 * TG_SECOND);
    cr_assert(longest_ns > 65 * TG_SECOND && longest_ns <= 66 * TG_SECOND);
}

Test(breaker, huge_durations_do_not_wrap)
{
    config.min_throughput = 2;
    config.window_ns = config.break_ns = TG_NEVER;
    config.break_jitter = 1;
    create();
    fail(1, TG_MINUTE);
    fail(1, TG_NEVER / 2);
    cr_assert_eq(tg_breaker_state(breaker, TG_NEVER), TG_CIRCUIT_OPEN);
}

Test(breaker, a_call_that_seems_to_end_before_it_began_is_not_slow)
{
    config.min_throughput = 1;
    config.slow_ns = TG_SECOND;
    create();
    const tg_ticket ticket = admit(100);
    tg_breaker_record(breaker, 0, &ticket, TG_OUTCOME_SUCCESS, 0, 99);
    expect(TG_CIRCUIT_CLOSED, "", 100);
}

/* Fails a call at `*now_ns`, and moves that to the end of the break. Gives the break in seconds. */
static uint64_t sit_out_a_break(uint64_t *now_ns)
{
    fail(1, *now_ns);
    const tg_breaker_status status = tg_breaker_inspect(breaker, *now_ns);
    cr_assert_eq(status.state, TG_CIRCUIT_OPEN);
    *now_ns = status.open_until_ns;
    return (status.open_until_ns - status.since_ns) / TG_SECOND;
}

static void create_with_short_first_break(void)
{
    config.consecutive = config.probes = 1;
    config.first_break_ns = TG_SECOND;
    create();
}

Test(breaker, breaks_double_from_the_first_and_then_grow_by_the_factor)
{
    config.break_ns = 10 * TG_SECOND;
    config.break_factor = 3;
    config.break_max_ns = TG_MINUTE;
    create_with_short_first_break();
    const uint64_t expected[] = {1, 2, 4, 8, 10, 30, 60, 60};
    uint64_t now_ns = 0;
    for (size_t i = 0; i < TG_COUNT_OF(expected); i++)
        cr_assert_eq(sit_out_a_break(&now_ns), expected[i], "break %zu", i);
    succeed(0, now_ns);
    cr_assert_eq(sit_out_a_break(&now_ns), 10, "closing undoes the factor");
}

Test(breaker, the_first_break_is_never_above_the_break)
{
    config.consecutive = 1;
    config.first_break_ns = TG_NEVER;
    create();
    uint64_t now_ns = 0;
    cr_assert_eq(sit_out_a_break(&now_ns), 60);
}

Test(breaker, breaks_start_short_again_only_after_a_real_recovery_or_a_reset)
{
    create_with_short_first_break();
    uint64_t now_ns = 0;
    for (uint64_t expected = 1; expected <= 4; expected *= 2) {
        cr_assert_eq(sit_out_a_break(&now_ns), expected);
        for (unsigned i = 0; i < 1 + 25; i++) /* the probe, and 25 on the closed circuit */
            succeed(i % 2, now_ns);
    }
    succeed(0, now_ns);
    cr_assert_eq(sit_out_a_break(&now_ns), 1);
    cr_assert_eq(sit_out_a_break(&now_ns), 2);

    for (unsigned i = 0; i < 1 + 26; i++) /* a quiet queue: the window never holds two */
        succeed(0, now_ns += 10 * TG_MINUTE);
    cr_assert_eq(sit_out_a_break(&now_ns), 1);
    tg_breaker_reset(breaker, now_ns);
    cr_assert_eq(sit_out_a_break(&now_ns), 1);
}

static void refuse(uint64_t key, uint64_t now_ns)
{
    const tg_ticket ticket = admit(now_ns);
    tg_breaker_record(breaker, 0, &ticket, TG_OUTCOME_REFUSED, key, now_ns);
}

Test(breaker, refusals_make_a_streak_and_fail_a_probe_but_stay_out_of_the_ratio)
{
    create();
    for (uint64_t i = 0; i < 24; i++)
        refuse(i, 0);
    succeed(0, 0);
    for (uint64_t i = 0; i < 24; i++)
        refuse(i, 0);
    expect(TG_CIRCUIT_CLOSED, "", 0);
    cr_assert_eq(tg_breaker_inspect(breaker, 0).calls, 1);
    refuse(24, 0);
    expect(TG_CIRCUIT_OPEN, "25 messages in a row failed", 0);
    refuse(25, TG_MINUTE);
    expect(TG_CIRCUIT_OPEN, "probe failed", TG_MINUTE);
}

Test(breaker, with_count_permanent_a_refusal_is_a_plain_failure)
{
    config.count_permanent = true;
    create();
    for (int i = 0; i < 10; i++)
        refuse(1, 0);
    expect(TG_CIRCUIT_OPEN, "10 of 10 calls failed in the last 2m", 0);
}

Test(breaker, only_an_open_circuit_has_its_break_ended)
{
    create_with_short_first_break();
    tg_breaker_end_break(breaker, "it is back", 0);
    expect(TG_CIRCUIT_CLOSED, "", 0);
    fail(1, 0);
    tg_breaker_end_break(breaker, "it is back", 0);
    expect(TG_CIRCUIT_HALF_OPEN, "it is back", 0);
    uint64_t now_ns = 0;
    cr_assert_eq(sit_out_a_break(&now_ns), 2);
    tg_breaker_isolate(breaker, now_ns);
    tg_breaker_end_break(breaker, "it is back", now_ns);
    expect(TG_CIRCUIT_ISOLATED, "isolated on request", now_ns);
}
