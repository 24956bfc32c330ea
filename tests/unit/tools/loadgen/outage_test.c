#include "load/outage.h"

#include <criterion/criterion.h>

static void expect_at(const lg_script *script, uint64_t at_ms, lg_fault fault, uint64_t until_ms)
{
    uint64_t until_ns;
    cr_assert_eq(lg_script_at(script, at_ms * TG_MILLISECOND, &until_ns), fault);
    cr_assert_eq(until_ns, until_ms == TG_NEVER ? TG_NEVER : until_ms * TG_MILLISECOND);
}

Test(outage, happens_once_between_its_bounds)
{
    lg_script script = {0};
    cr_assert(lg_script_add(&script, TG_LITERAL("2s+5s=500"), NULL));
    expect_at(&script, 1999, LG_FAULT_NONE, 2000);
    expect_at(&script, 2000, 500, 7000);
    expect_at(&script, 7000, LG_FAULT_NONE, TG_NEVER);
    lg_script_fini(&script);
}

Test(outage, repeats_and_the_first_given_wins)
{
    lg_script script = {0};
    cr_assert(lg_script_add(&script, TG_LITERAL(" 1s + 200ms / 1s = Reset "), NULL));
    cr_assert(lg_script_add(&script, TG_LITERAL("0+1500ms=429"), NULL));
    expect_at(&script, 0, 429, 1000);
    expect_at(&script, 1100, LG_FAULT_RESET, 1200);
    expect_at(&script, 1200, 429, 1500);
    expect_at(&script, 1500, LG_FAULT_NONE, 2000);
    expect_at(&script, 90199, LG_FAULT_RESET, 90200);
    lg_script_fini(&script);
}

Test(outage, refuses_what_it_cannot_read)
{
    static const char *const cases[][2] = {
        {"", "START+SPAN"},         {"2s=500", "START+SPAN"},   {"2s+5s", "START+SPAN"},
        {"2+5s=500", "\"2\""},      {"2s+5s=200", "no fault"},  {"2s+5s=down", "no fault"},
        {"0+2s/1s=hang", "period"}, {"1s+0=refuse", "above 0"}, {"0+9000h=500", "a year"},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        lg_script script = {0};
        tg_error error;
        cr_assert_not(lg_script_add(&script, tg_bytes_of(cases[i][0]), &error), "%s", cases[i][0]);
        cr_assert_not_null(strstr(error.text, cases[i][1]), "%s: %s", cases[i][0], error.text);
        cr_assert_eq(script.count, 0);
    }
}
