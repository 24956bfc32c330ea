/* Our own writers of JSON strings and of times, judged by jansson and by the C library. */
#include "base/json_string.h"
#include "base/random.h"
#include "base/time_text.h"
#include "base/utf8.h"

#include <criterion/criterion.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

/* Returns whether it is UTF-8. The text is in memory of its exact size, for ASan. */
static bool expect_round_trip(tg_bytes given)
{
    char *exact = tg_calloc(TG_MAX(given.len, 1), 1);
    const tg_bytes text = {memcpy(exact, given.data, given.len), given.len};
    json_t *expected = json_stringn(text.data, text.len);
    tg_buf out = {0};
    tg_buf_append(&out, TG_LITERAL(" "));
    const bool is_text = tg_json_append_string(&out, text);
    cr_assert_eq(is_text, expected != NULL);
    cr_assert_eq(tg_utf8_is_valid(text), is_text);
    json_t *read = json_loadb(out.data, out.len, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
    cr_assert(is_text ? json_equal(read, expected) : out.len == 1, "%.*s", TG_BYTES_ARGS(out));
    json_decref(read);
    json_decref(expected);
    tg_buf_fini(&out);
    free(exact);
    return is_text;
}

Test(json_string, every_byte_in_every_place)
{
    for (size_t length = 1; length <= 33; length += 16)
        for (size_t place = 0; place < length; place++)
            for (int byte = 0; byte < 256; byte++) {
                char text[] = "0123456789abcdef0123456789abcdef0";
                text[place] = (char)byte;
                cr_assert_eq(expect_round_trip((tg_bytes){text, length}), byte < 0x80);
            }
}

Test(json_string, stray_characters_are_escaped_and_text_full_of_them_hardly_grows)
{
    tg_buf text = {0}, out = {0};
    tg_buf_printf(&text, "%100s", "ß€😀");
    cr_assert(tg_json_append_string(&out, tg_buf_bytes(&text)));
    cr_assert(tg_bytes_equal(tg_bytes_trim((tg_bytes){out.data + 1, out.len - 2}),
                             TG_LITERAL("\\u00df\\u20ac\\ud83d\\ude00")));
    text.len = out.len = 0;
    while (text.len < 10000)
        tg_buf_append(&text, TG_LITERAL("я€😀"));
    cr_assert(expect_round_trip(tg_buf_bytes(&text)));
    cr_assert(tg_json_append_string(&out, tg_buf_bytes(&text)));
    cr_assert_leq(out.len, text.len + text.len / 4);
    tg_buf_fini(&text);
    tg_buf_fini(&out);
}

Test(json_string, any_mixture_comes_back_or_is_refused_as_no_text)
{
    static const char *const valid[] = {"\"",
                                        "\\",
                                        "\n",
                                        "a",
                                        "\"a\":",
                                        "\t",
                                        "\x01",
                                        "\x1f",
                                        "\x7f",
                                        "\xc2\x80",
                                        "\xe2\x82\xac",
                                        "\xf0\x9f\x99\x82",
                                        "\xf4\x8f\xbf\xbf",
                                        "\xed\x9f\xbf",
                                        "plain words of some length"};
    static const char *const invalid[] = {
        "\x80",         "\xc0\xa2",         "\xc2\"",           "\xe0\x9f\xbf",         "\xe2\x82",
        "\xed\xa0\x80", "\xf0\x8f\xbf\xbf", "\xf4\x90\x80\x80", "\xf8\x88\x80\x80\x80", "\xff"};
    tg_random random = {7};
    tg_buf text = {0};
    for (int round = 0; round < 6000; round++) {
        const uint64_t parts = tg_random_below(&random, round % 50 ? 40 : 6000);
        const uint64_t kinds = 1 + tg_random_below(&random, TG_COUNT_OF(valid));
        const uint64_t spoiled = round % 3 ? parts : tg_random_below(&random, parts + 1);
        text.len = 0;
        for (uint64_t i = 0; i < parts; i++)
            tg_buf_append(&text,
                          tg_bytes_of(i == spoiled
                                          ? invalid[tg_random_below(&random, TG_COUNT_OF(invalid))]
                                          : valid[tg_random_below(&random, kinds)]));
        cr_assert_eq(expect_round_trip(tg_buf_bytes(&text)), spoiled == parts);
    }
    tg_buf_fini(&text);
}

Test(time_text, agrees_with_the_c_library)
{
    tg_random random = {3};
    for (int round = 0; round < 20000; round++) {
        const int64_t any = (int64_t)tg_random_next(&random);
        const int64_t ms = round < 2 ? (round ? INT64_MAX : INT64_MIN) : any >> round % 30;
        const time_t seconds = ms / 1000 - (ms % 1000 < 0);
        struct tm utc;
        cr_assert(gmtime_r(&seconds, &utc));
        const int year = utc.tm_year + 1900;
        char expected[64], written[TG_TIME_TEXT_MAX];
        const int at =
            snprintf(expected, sizeof expected, year >= 0 && year <= 9999 ? "%04d" : "%+07d", year);
        (void)snprintf(expected + at, sizeof expected - (size_t)at,
                       "-%02d-%02dT%02d:%02d:%02d.%03dZ", utc.tm_mon + 1, utc.tm_mday, utc.tm_hour,
                       utc.tm_min, utc.tm_sec, (int)((ms % 1000 + 1000) % 1000));
        cr_assert(tg_bytes_is((tg_bytes){written, tg_time_write(ms, written)}, expected), "%s",
                  expected);
    }
}

Test(text, is_abridged_in_the_middle_and_between_characters)
{
    char out[16];
    tg_text_abridge(out, sizeof out, "fifteen letters");
    cr_assert_str_eq(out, "fifteen letters");
    tg_text_abridge(out, sizeof out, "sixteen letters!");
    cr_assert_str_eq(out, "sixte ... ters!");
    tg_text_abridge(out, sizeof out, "ééééééééé");
    cr_assert_str_eq(out, "éé ... éé");
}
