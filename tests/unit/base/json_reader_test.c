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
    };
    static const char alphabet[] = "{}[]\",:\\u0189eE+-. \n\x01tfnd";
    tg_random random = {1};
    tg_buf decoded = {0};
    size_t accepted = 0;
    for (int round = 0; round < 40000; round++) {
        const char *seed = seeds[round % 2];
        const size_t length = strlen(seed) - (round % 16 == 15 ? tg_random_below(&random, 20) : 0);
        char *text = memcpy(tg_calloc(length, 1), seed, length); /* with no terminator to lean on */
        for (int edits = round % 3; edits > 0; edits--)
            text[tg_random_below(&random, length)] =
                alphabet[tg_random_below(&random, sizeof alphabet - 1)];
        json_error_t problem;
        json_t *judged = json_loadb(text, length, JSON_DECODE_ANY | JSON_ALLOW_NUL, &problem);
        tg_json json = tg_json_of((tg_bytes){text, length});
        if (json_is_string(judged))
            cr_assert(
                tg_bytes_equal(tg_json_read_string(&json, &decoded),
                               (tg_bytes){json_string_value(judged), json_string_length(judged)}));
        else
            (void)tg_json_skip(&json);
        const bool is_fine = tg_json_finish(&json) == TG_JSON_FINE;
        if (judged ||
            (!strstr(problem.text, "invalid Unicode") && !strstr(problem.text, "overflow")))
            cr_assert_eq(is_fine, judged != NULL, "%.*s", (int)length, text);
        accepted += is_fine;
        json_decref(judged);
        free(text);
    }
    cr_assert(accepted > 10000 && accepted < 35000);
    tg_buf_fini(&decoded);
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
    tg_buf decoded = {0};
    tg_json json = tg_json_of(TG_LITERAL("\xef\xbb\xbf\"\\ud83d\\u0041\"\r\n"));
    cr_expect(tg_bytes_is(tg_json_read_string(&json, &decoded), "\xef\xbf\xbd"
                                                                "A"));
    cr_expect_eq(tg_json_finish(&json), TG_JSON_FINE);
    tg_buf_fini(&decoded);
}
