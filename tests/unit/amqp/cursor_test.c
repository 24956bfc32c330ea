#include "samples.h"

#include <criterion/criterion.h>

static bool passes_check(tg_bytes encoded)
{
    tg_cursor cursor = tg_cursor_of(encoded);
    return tg_cursor_check(&cursor) && cursor.at == cursor.end;
}

Test(cursor, refuses_sizes_and_counts_that_lie)
{
    const char *const lies[] = {
        "",
        "a1 03 'ab'",
        "b0 ffffffff 00",
        "c0 00",              /* no room for the count */
        "c0 02 02 40",        /* too few items */
        "c0 03 01 40 40",     /* too many */
        "c0 03 01 a1 01 'a'", /* an item that leaves its list */
        "c1 02 01 40",        /* a key with no value */
        "d0 00000005 ffffffff 40",
        "e0 04 03 50 01 02",
        "e0 05 02 50 01 02 03",
        "e0 03 02 40 40",
        "e0 01 01",       /* no constructor */
        "e0 03 00 00 40", /* a descriptor and no constructor */
        "e0 02 00 ff",
        "f0 00000005 ffffffff a1",
        "00 53 01",
    };
    for (size_t i = 0; i < TG_COUNT_OF(lies); i++)
        cr_expect_not(passes_check(hex(lies[i])), "%s", lies[i]);
}

Test(cursor, knows_just_the_formats_of_the_standard)
{
    size_t known = 0;
    for (int code = 1; code < 256; code++) {
        const char bytes[20] = {(char)code};
        tg_cursor cursor = tg_cursor_of((tg_bytes){bytes, sizeof bytes});
        known += tg_cursor_skip(&cursor);
    }
    cr_assert_eq(known, 39);
}

Test(cursor, takes_an_empty_array_with_no_constructor)
{
    cr_assert(passes_check(hex("e0 01 00")));
    cr_assert_str_eq(json_of(tg_value_decode(hex("e0 01 00"))), "[]");
}

Test(cursor, limits_items_of_no_size_over_the_whole_value)
{
    cr_assert(passes_check(hex("f0 00000005 00010000 40")));
    cr_assert_not(passes_check(hex("f0 00000005 00010001 40")));
    cr_assert_not(passes_check(hex("c0 0f 02  f0 00000005 00010000 41  e0 02 01 45")));
    cr_assert_eq(tg_value_decode(hex("f0 00000005 ffffffff 40")).type, TG_TYPE_NULL);
}

static tg_bytes nested_descriptors(size_t depth)
{
    tg_buf bytes = {0};
    for (size_t i = 0; i < depth; i++)
        tg_buf_append(&bytes, TG_LITERAL("\x00\x44"));
    tg_buf_append(&bytes, TG_LITERAL("\x41"));
    const tg_bytes result = fenced(tg_buf_bytes(&bytes));
    tg_buf_fini(&bytes);
    return result;
}

Test(cursor, limits_depth)
{
    tg_bytes deep = nested_descriptors(TG_AMQP_MAX_DEPTH);
    cr_assert(passes_check(deep));
    cr_assert_not_null(strstr(json_of(tg_value_decode(deep)), "true"));
    cr_assert_not(passes_check(nested_descriptors(TG_AMQP_MAX_DEPTH + 1)));

    deep = nested_descriptors(100000);
    cr_assert_not(passes_check(deep));
    tg_cursor cursor = tg_cursor_of(deep);
    cr_assert(tg_cursor_skip(&cursor) && cursor.at == cursor.end);
    cr_assert_lt(strlen(json_of(tg_value_decode(deep))), 2000);
}

Test(cursor, finds_string_and_symbol_keys_only)
{
    const tg_value map = tg_value_decode(hex("c1 1b 0a  a0 01 'a' 50 01  a1 01 'x' a1 01 'a'"
                                             "a3 01 'a' 50 02  b1 00000001 'b' 41  a1 00 42"));
    cr_assert_eq(tg_value_find(map, "a").as.u64, 2);
    cr_assert_eq(tg_value_find(map, "b").code, TG_CODE_TRUE);
    cr_assert_eq(tg_value_find(map, "").code, TG_CODE_FALSE);
    cr_assert_eq(tg_value_find(map, "ab").type, TG_TYPE_NULL);
    cr_assert_eq(tg_value_find(tg_value_decode(hex("c0 05 02 a1 01 'a' 41")), "a").type,
                 TG_TYPE_NULL);
}

Test(cursor, refuses_every_truncation)
{
    tg_buf bytes = {0};
    for (uint64_t seed = 0; seed < 500; seed++) {
        bytes.len = 0;
        random_value(&(tg_random){seed}, &bytes, 2);
        for (size_t size = 0; size < bytes.len; size++) {
            const tg_cursor start = tg_cursor_of(fenced((tg_bytes){bytes.data, size}));
            tg_cursor reader = start, skipper = start, checker = start;
            if (tg_cursor_read(&reader, &(tg_value){0}) || tg_cursor_skip(&skipper) ||
                tg_cursor_check(&checker))
                cr_assert_fail("seed %zu, cut to %zu", (size_t)seed, size);
        }
    }
    tg_buf_fini(&bytes);
}

Test(cursor, gives_valid_json_for_damaged_values_that_were_never_checked)
{
    tg_buf bytes = {0};
    for (uint64_t seed = 0; seed < 10000; seed++) {
        tg_random random = {seed};
        bytes.len = 0;
        random_value(&random, &bytes, 4);
        mutate(&random, &bytes);
        const tg_value value = tg_value_decode(fenced(tg_buf_bytes(&bytes)));
        json_of(value);
        (void)tg_value_find(value, "x");
    }
    tg_buf_fini(&bytes);
}
