#include "samples.h"

#include <criterion/criterion.h>

#define BAD "\xef\xbf\xbd"

Test(text, writes_every_type)
{
    /* The encoding, its JSON, and its text if that differs. */
    const char *const cases[][3] = {
        {"40", "null", ""},
        {"56 01", "true"},
        {"42", "false"},
        {"80 ffffffffffffffff", "18446744073709551615"},
        {"81 8000000000000000", "-9223372036854775808"},
        {"54 ff", "-1"},
        {"72 3dcccccd", "0.1"},
        {"82 3fd3333333333334", "0.30000000000000004"},
        {"82 7e37e43c8800759c", "1e+300"},
        {"82 7ff8000000000000", "null"},
        {"72 ff800000", "null"},
        {"74 32800001", "1"},
        {"74 b18004d2", "-12.34"},
        {"74 77f8967f", "9999999e90"},
        {"74 7c000000", "null"},
        {"84 3160000000000005", "0.005"},
        {"94 303c000000000000 00000000000007cf", "19.99"},
        {"94 5fffed09bead87c0 378d8e63ffffffff", "9999999999999999999999999999999999e6111"},
        {"73 0001f600", "\"\xf0\x9f\x98\x80\"", "\xf0\x9f\x98\x80"},
        {"73 0000d800", "\"" BAD "\"", BAD},
        {"83 0000000000000000", "\"1970-01-01T00:00:00.000Z\"", "1970-01-01T00:00:00.000Z"},
        {"83 ffffffffffffffff", "\"1969-12-31T23:59:59.999Z\"", "1969-12-31T23:59:59.999Z"},
        {"83 0000e677d21fdbff", "\"9999-12-31T23:59:59.999Z\"", "9999-12-31T23:59:59.999Z"},
        {"83 0000e677d21fdc00", "\"+010000-01-01T00:00:00.000Z\"", "+010000-01-01T00:00:00.000Z"},
        {"83 7fffffffffffffff", "\"+292278994-08-17T07:12:55.807Z\"",
         "+292278994-08-17T07:12:55.807Z"},
        {"83 8000000000000000", "\"-292275055-05-16T16:47:04.192Z\"",
         "-292275055-05-16T16:47:04.192Z"},
        {"98 00112233445566778899aabbccddeeff", "\"00112233-4455-6677-8899-aabbccddeeff\"",
         "00112233-4455-6677-8899-aabbccddeeff"},
        {"00 a3 1d 'com.microsoft:datetime-offset' 81 08dc3cfde23feb00",
         "\"2024-03-05T10:20:30.000Z\"", "2024-03-05T10:20:30.000Z"},
        {"00 a3 1d 'com.microsoft:datetime-offset' 81 08dc3cfde252c187",
         "\"2024-03-05T10:20:30.1234567Z\"", "2024-03-05T10:20:30.1234567Z"},
        {"00 a3 1d 'com.microsoft:datetime-offset' 81 0000000000000000",
         "\"0001-01-01T00:00:00.000Z\"", "0001-01-01T00:00:00.000Z"},
        {"00 a3 16 'com.microsoft:timespan' 81 0000000035a4e900", "\"00:01:30\"", "00:01:30"},
        {"00 a3 16 'com.microsoft:timespan' 81 000000da5beb0740", "\"1.02:03:04.5000000\"",
         "1.02:03:04.5000000"},
        {"00 a3 16 'com.microsoft:timespan' 81 8000000000000000", "\"-10675199.02:48:05.4775808\"",
         "-10675199.02:48:05.4775808"},
        {"00 a3 11 'com.microsoft:uri' a1 09 'http://a/'", "\"http://a/\"", "http://a/"},
        {"00 a3 11 'com.microsoft:uri' 41",
         "{\"descriptor\":\"com.microsoft:uri\",\"value\":true}"},
        {"a0 04 'abcd'", "\"YWJjZA==\"", "abcd"},
        {"a1 05 22 5c 0a 01 'a'", "\"\\\"\\\\\\n\\u0001a\"", "\"\\\n\001a"},
        {"a3 05 c3a9 ff c080", "\"\xc3\xa9" BAD BAD BAD "\"", "\xc3\xa9\xff\xc0\x80"},
        {"a1 05 eda080 e282", "\"" BAD BAD BAD BAD BAD "\"", "\xed\xa0\x80\xe2\x82"},
        {"a1 04 f4908080", "\"" BAD BAD BAD BAD "\"", "\xf4\x90\x80\x80"},
        {"c0 04 02 45 52 07", "[[],7]"},
        {"e0 07 02 00 53 09 50 01 02", "[1,2]"},
        {"e0 02 03 41", "[true,true,true]"},
        {"00 a3 01 'd' 43", "{\"descriptor\":\"d\",\"value\":0}"},
        {"c1 0a 06 53 07 41 40 42 a0 01 'a' 40", "{\"7\":true,\"null\":false,\"YQ==\":null}"},
        {"c1 08 02 c0 04 01 a1 01 22 41", "{\"[\\\"\\\\\\\"\\\"]\":true}"},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        const tg_value value = tg_value_decode(hex(cases[i][0]));
        const char *json = json_of(value);
        cr_expect_str_eq(json, cases[i][1], "%s gave %s", cases[i][0], json);
        char text[64];
        const size_t size = tg_value_text(value, text, sizeof text);
        cr_expect_str_eq(text, cases[i][2] ? cases[i][2] : json, "%s gave %s", cases[i][0], text);
        cr_expect_eq(size, strlen(text));
    }
}

Test(text, cuts_as_snprintf_does)
{
    const tg_value value = tg_value_decode(hex("a1 05 'hello'"));
    char out[4];
    cr_assert_eq(tg_value_text(value, out, sizeof out), 5);
    cr_assert_str_eq(out, "hel");
    cr_assert_eq(tg_value_json(value, out, 1), 7);
    cr_assert_str_empty(out);
}

Test(text, long_binary_is_one_run_of_base64)
{
    static const char zeroes[1000];
    const char *json =
        json_of((tg_value){.type = TG_TYPE_BINARY, .bytes = {zeroes, sizeof zeroes}});
    cr_assert_eq(strspn(json + 1, "A"), 1334);
    cr_assert_str_eq(json + 1335, "==\"");
}

Test(text, keys_inside_keys_do_not_multiply_the_output)
{
    tg_buf bytes = {0};
    const int depth = 60;
    for (int level = depth; level > 0; level--)
        tg_buf_append(&bytes, (tg_bytes){(char[]){'\xc1', (char)(4 * level + 1), 2}, 3});
    tg_buf_append(&bytes, TG_LITERAL("\xa1\x01\""));
    for (int level = 0; level < depth; level++)
        tg_buf_append(&bytes, TG_LITERAL("\x40"));
    const char *json = json_of(tg_value_decode(tg_buf_bytes(&bytes)));
    cr_assert_not_null(strstr(json, "{\\\"\\\\\\\"\\\":null}"));
    cr_assert_lt(strlen(json), 2 * bytes.len);
    tg_buf_fini(&bytes);
}
