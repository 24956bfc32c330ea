#include "policy/retry_budget.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#define NOW_NS (1000 * TG_MINUTE)
#define NOW_MS INT64_C(1704067200000)

/* "2f 6s": two retries fail after 5 s each, and six calls succeed; "g" is a retry that does. */
static tg_retry_budget budget_after(const char *script, uint32_t slots)
{
    tg_retry_budget budget = {.tokens = 1, .earned_ns = NOW_NS};
    for (char *event; *script; script = event + 1) {
        for (unsigned long count = strtoul(script, &event, 10); count > 0; count--) {
            if (*event == 'f')
                tg_retry_budget_note_failed_retry(&budget, slots, 5 * TG_SECOND, NOW_NS);
            else
                tg_retry_budget_note_success(&budget);
            if (*event == 'g')
                tg_retry_budget_note_good_retry(&budget);
        }
    }
    return budget;
}

Test(retry_budget, says_when_a_retry_may_start)
{
    enum {
        NEVER = -1
    };
    static const struct {
        const char *script;
        uint32_t slots, running;
        bool fresh_waiting;
        int wait_ms; /* at a token a second */
    } cases[] = {
        {"", 8, 0, true, 0},
        {"1f", 8, 0, false, 1000},
        {"2f", 8, 0, false, 2000},
        {"99f", 8, 0, false, 2000}, /* a burst leaves no long debt */
        {"1f 4s", 8, 0, false, 200},
        {"1f 5s", 8, 0, false, 0},
        {"99g", 8, 0, false, 0},
        {"9999s 99f", 8, 0, false, 0},
        {"9999s 102f", 8, 0, false, 2000}, /* and a good past no great savings */
        /* Half of the slots, and one more for each retry that succeeds. */
        {"15s", 8, 3, false, 0},
        {"15s", 8, 4, false, NEVER},
        {"15s 3g", 8, 6, false, 0},
        {"3g", 8, 7, false, NEVER},
        {"9g 1f", 8, 4, false, NEVER},
        /* Each that runs holds a token, unless one that succeeded stands for it. */
        {"", 8, 3, false, 3000},
        {"3g", 8, 3, false, 0},
        /* A single slot is shared by time. */
        {"", 1, 0, true, 0},
        {"1f", 1, 0, false, 1000},
        {"1f", 1, 0, true, 5000},
        {"1f", 2, 0, true, 1000},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        tg_retry_budget budget = budget_after(cases[i].script, cases[i].slots);
        const tg_retry_load load = {cases[i].slots, cases[i].running, cases[i].fresh_waiting,
                                    TG_SECOND, NOW_NS};
        const uint64_t next_ns = tg_retry_budget_next_ns(&budget, &load);
        const int wait_ms =
            next_ns == TG_NEVER ? NEVER : (int)((next_ns - NOW_NS) / TG_MILLISECOND);
        cr_expect(wait_ms == cases[i].wait_ms, "case %zu waits %d ms", i, wait_ms);
    }
}

Test(retry_budget, time_earns_a_token_for_each_slot_or_one_while_nothing_succeeds)
{
    static const struct {
        bool others_succeed;
        unsigned cores, retries; /* in 100 retry delays, with 8 slots' worth saved at first */
    } cases[] = {{true, 1, 808}, {true, 4, 808}, {false, 1, 108}, {false, 4, 33}};
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        tg_retry_budget budget = {0};
        tg_retry_load load = {.slots = 8,
                              .now_ns = NOW_NS,
                              .token_ns =
                                  tg_retry_token_ns(TG_SECOND, 8 * cases[i].cores, cases[i].cores,
                                                    cases[i].others_succeed)};
        unsigned retries = 0;
        while (load.now_ns < NOW_NS + 100 * TG_SECOND + TG_MILLISECOND) {
            const uint64_t next_ns = tg_retry_budget_next_ns(&budget, &load);
            if (next_ns == load.now_ns) {
                tg_retry_budget_note_failed_retry(&budget, load.slots, 0, next_ns);
                retries++;
            }
            load.now_ns = next_ns;
        }
        cr_expect_eq(retries, cases[i].retries, "case %zu: %u", i, retries);
    }
}

/* Each of two cores earns a token a second, and may save four. */
Test(retry_budget, a_core_gets_the_time_that_another_leaves_unused_and_no_more)
{
    for (unsigned busy = 1; busy <= 2; busy++) {
        tg_retry_budget budgets[2] = {{.earned_ns = NOW_NS}, {.earned_ns = NOW_NS}};
        tg_retry_load load = {.slots = 4, .token_ns = TG_SECOND, .now_ns = NOW_NS};
        unsigned retries[2] = {0};
        for (unsigned second = 0; second < 100; second++) {
            load.now_ns += TG_SECOND;
            for (unsigned core = 0; core < busy; core++) {
                tg_retry_budget_collect(&budgets[core], &load, &budgets[1 - core], load.slots);
                for (; tg_retry_budget_next_ns(&budgets[core], &load) == load.now_ns;
                     retries[core]++)
                    tg_retry_budget_note_failed_retry(&budgets[core], load.slots, 0, load.now_ns);
            }
        }
        cr_expect_eq(retries[0], busy == 1 ? 196 : 100);
        cr_expect_eq(retries[1], busy == 1 ? 0 : 100);
        (void)tg_retry_budget_next_ns(&budgets[1], &load);
        cr_expect_eq(budgets[1].tokens, busy == 1 ? 4 : 0);
    }
}

Test(retry_budget, is_not_needed_after_a_rare_failure_or_at_a_limit)
{
    static const tg_policy usual = {.partial_outage_limit_ns = 10 * TG_MINUTE};
    static const tg_policy strict = {.breaker_mode = TG_BREAKER_OFF};
    static const tg_policy impatient = {.give_up_after_ns = TG_MINUTE};
    static const struct {
        const tg_policy *policy;
        tg_history history;
        bool needs;
    } cases[] = {
        {&usual, {.aside = true}, true},
        {&usual, {.failures = 1, .counted_as = 1}, false},
        {&usual, {.failures = 1, .counted_as = 9, .in_outage = true}, true},
        {&usual, {.failures = 1}, true},
        {&usual, {.failures = 2, .counted_as = 1}, true},
        {&strict, {.failures = 2}, false},
        {&impatient, {.failures = 2, .first_failed_ms = NOW_MS - 59999}, true},
        {&impatient, {.failures = 2, .first_failed_ms = NOW_MS - 60000}, false},
        {&usual,
         {.failures = 2,
          .kept = TG_KEPT_PARTIAL_OUTAGE,
          .partial_ns = 9 * TG_MINUTE,
          .failed_ns = NOW_NS},
         true},
        {&usual,
         {.failures = 2,
          .kept = TG_KEPT_PARTIAL_OUTAGE,
          .partial_ns = 9 * TG_MINUTE,
          .failed_ns = NOW_NS - TG_MINUTE},
         false},
        {&usual, {.failures = 2, .kept = TG_KEPT_OUTAGE, .partial_ns = 99 * TG_MINUTE}, true},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++)
        cr_expect_eq(tg_retry_needs_budget(cases[i].policy, &cases[i].history, NOW_NS, NOW_MS),
                     cases[i].needs, "case %zu", i);
}
