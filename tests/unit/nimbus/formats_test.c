#include "nimbus/inbound.h"
#include "nimbus/retry_rules.h"
#include "nimbus/state.h"

#include <criterion/criterion.h>

Test(state, what_is_not_nimbus_state_is_refused)
{
    const char *const bad[] = {"{",
                               "[]",
                               "7",
                               "{\"BlockedByEventId\":1}",
                               "{\"DeferredCount\":-1}",
                               "{\"NextDeferralSequence\":4294967296}"};
    for (size_t i = 0; i < TG_COUNT_OF(bad); i++) {
        tg_nimbus_state state = {0};
        cr_expect_not(tg_nimbus_state_read(&state, tg_bytes_of(bad[i]), NULL), "%s", bad[i]);
    }
}

static bool parse(const char *text, tg_nimbus_rule *rule, tg_error *error)
{
    tg_policy policy = {.max_attempts = 5, .retry_delay_ns = 2 * TG_SECOND};
    tg_strings_add(&policy.nimbus_retries, tg_bytes_of(text));
    tg_nimbus_rules rules;
    const bool parsed = tg_nimbus_rules_parse(&rules, &policy, error);
    *rule = rules.items[0];
    tg_nimbus_rules_fini(&rules);
    tg_strings_fini(&policy.nimbus_retries);
    return parsed;
}

Test(rules, delays_grow_jitter_and_never_overflow)
{
    tg_random random = {1};
    tg_nimbus_rule rule;
    cr_assert(parse(" Max-Delay = 1h ", &rule, NULL) && rule.retries == 4);
    cr_expect_eq(tg_nimbus_rule_delay_ns(&rule, 3, &random), 16 * TG_SECOND);
    cr_expect_eq(tg_nimbus_rule_delay_ns(&rule, UINT32_MAX, &random), 60 * TG_MINUTE);
    cr_assert(parse("backoff=Fixed,delay=4s,jitter=bounded", &rule, NULL));
    for (uint32_t count = 0; count < 100; count++) {
        const uint64_t delay_ns = tg_nimbus_rule_delay_ns(&rule, count, &random);
        cr_assert(delay_ns > 4 * TG_SECOND && delay_ns < 5 * TG_SECOND);
    }
}

Test(rules, a_bad_one_is_refused_by_name)
{
    const char *const bad[][2] = {{"delay=5", "unit"},          {"delay=0", "1ms to 7d"},
                                  {"tries=1", "\"tries\""},     {"type", "KEY=VALUE"},
                                  {"backoff=up", "linear"},     {"retries=2M", "at most"},
                                  {"type=a,type=b", "one type"}};
    for (size_t i = 0; i < TG_COUNT_OF(bad); i++) {
        tg_nimbus_rule rule;
        tg_error error = {0};
        cr_expect(!parse(bad[i][0], &rule, &error) && strstr(error.text, bad[i][1]), "%s",
                  error.text);
    }
}

Test(formats, a_payload_is_json_in_utf8_from_its_first_byte_to_its_last)
{
    static const struct {
        const char *text, *json;
    } cases[] = {
        {"\xef\xbb\xbf {\"a\":\"\xc3\xa9\"}\n", "{\"a\":\"\xc3\xa9\"}"},
        {"[1e999,\"\\ud800\",{\"\\u0000\":0}]", "[1e999,\"\\ud800\",{\"\\u0000\":0}]"},
        {"7", "7"},
        {"", NULL},
        {"NaN", NULL},
        {"{} {}", NULL},
        {"\"\xff\"", NULL},
        {"[1e999, and more", NULL},
        {"[\"\\ud800\", and more", NULL},
        {"\xef\xbb\xbf\xef\xbb\xbf{}", NULL},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        const tg_bytes json = tg_nimbus_json_in(tg_bytes_of(cases[i].text));
        cr_expect(cases[i].json ? tg_bytes_is(json, cases[i].json) : !json.data, "case %zu", i);
    }
}

Test(formats, a_payload_may_be_nested_2048_deep)
{
    static const size_t depths[] = {256, 257, 2048, 2049};
    for (size_t i = 0; i < TG_COUNT_OF(depths); i++) {
        char text[2 * 2049];
        const size_t depth = depths[i];
        memset(text, '[', depth);
        memset(text + depth, ']', depth);
        cr_expect_eq(tg_nimbus_json_in((tg_bytes){text, 2 * depth}).data != NULL, depth <= 2048);
        cr_expect_null(tg_nimbus_json_in((tg_bytes){text, 2 * depth - 1}).data);
    }
}
