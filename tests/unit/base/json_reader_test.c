#include "base/json_reader.h"
#include "base/random.h"

#include <criterion/criterion.h>
#include <jansson.h>
#include <stdlib.h>

/* Jansson is the judge. It alone refuses half a surrogate pair and a number out of range. */
Test(json, agrees_with_jansson_on_mutated_documents)
{
    static const char *const seeds[] = {
        "{\"a\":[1,-2.5e+3,0,true,false,null,{}], \"b\" : {\"c\":\"x\"},\"d\":[[]]}",
        "\"plain text that is long, \\\"quoted\\\" \\\\ \\/ \\b\\f\\n\\r\\t \\u00e9\\u20AC "
        "\\ud83d\\ude00\"",
        "[{\"text that fills more than the sixty-four bytes which are looked at together, and "
        "then as many again, so that one such look finds nothing at all in it\":\"\\\\\"},"
        "{\"a\":{\"b\":[\"\\\"\",\"\",\"c\\u0064\"]},\"e\":\"f\"},[\"g\",{\"h\":[]}],\"the end\"]",
    };
    static const char alphabet[] = "{}[]\",:\\u0189eE+-. \n\x01tfnd";
    tg_random random = {1};
    size_t accepted = 0;
    for (size_t round = 0; round < 60000; round++) {
        const char *seed = seeds[round / 3 % TG_COUNT_OF(seeds)];
        const size_t length = strlen(seed) - (round % 16 == 15 ? tg_random_below(&random, 20) : 0);
        char *text = memcpy(tg_calloc(length, 1), seed, length); /* with no terminator to lean on */
        for (size_t edits = round % 3; edits > 0; edits--)
            text[tg_random_below(&random, length)] =
                alphabet[tg_random_below(&random, sizeof alphabet - 1)];
        json_error_t problem;
        json_t *judged = json_loadb(text, length, JSON_DECODE_ANY | JSON_ALLOW_NUL, &problem);
        tg_json json = tg_json_of((tg_bytes){text, length});
        const tg_bytes written = tg_json_unquoted(tg_json_skip(&json));
        const char *meaning = json_string_value(judged);
        if (meaning && strlen(meaning) == json_string_length(judged))
            cr_assert(tg_json_name_is(written, meaning), "%.*s", (int)length, text);
        const bool is_fine = tg_json_finish(&json) == TG_JSON_FINE;
        if (judged ||
            (!strstr(problem.text, "invalid Unicode") && !strstr(problem.text, "overflow")))
            cr_assert_eq(is_fine, judged != NULL, "%.*s", (int)length, text);
        accepted += is_fine;
        json_decref(judged);
        free(text);
    }
    cr_assert(accepted > 15000 && accepted < 52500);
}

Test(json, finds_each_kind_of_byte_at_every_place_in_a_string)
{
    enum {
        LONGEST = 140
    };
    static const struct {
        const char *inserted;
        bool is_fine;
    } rows[] = {{"\\\"", true},     {"\\\\", true},    {"\\u00e9", true},
                {"\xc3\xa9", true}, {"\x7f", true},    {"\"", false},
                {"\\", false},      {"\\u00e", false}, {"\x1f", false}};
    char filler[LONGEST + 1] = {0};
    memset(filler, 'x', LONGEST);
    tg_buf text = {0};
    for (size_t row = 0; row < TG_COUNT_OF(rows); row++) {
        for (int i = 0; i < LONGEST * LONGEST; i++) {
            text.len = 0;
            tg_buf_printf(&text, "\"%.*s%s%.*s\"", i / LONGEST, filler, rows[row].inserted,
                          i % LONGEST, filler);
            tg_json json = tg_json_of(tg_buf_bytes(&text));
            (void)tg_json_skip(&json);
            if ((tg_json_finish(&json) == TG_JSON_FINE) != rows[row].is_fine)
                cr_assert_fail("%s", text.data);
        }
    }
    tg_buf_fini(&text);
}

Test(json, takes_256_levels_a_byte_order_mark_and_half_a_pair)
{
    char text[2 * 257];
    for (size_t depth = 256; depth <= 257; depth++) {
        memset(text, '[', depth);
        memset(text + depth, ']', depth);
        tg_json json = tg_json_of((tg_bytes){text, 2 * depth});
        (void)tg_json_skip(&json);
        cr_expect_eq(tg_json_finish(&json), depth == 256 ? TG_JSON_FINE : TG_JSON_TOO_DEEP);
    }
    tg_json json = tg_json_of(TG_LITERAL("\xef\xbb\xbf\"\\ud83d\\u0041\"\r\n"));
    const tg_bytes written = tg_json_unquoted(tg_json_skip(&json));
    cr_expect(tg_json_name_is(written, "\uFFFDA") && !tg_json_name_is(written, "\uFFFDB"));
    cr_expect_eq(tg_json_finish(&json), TG_JSON_FINE);
}
