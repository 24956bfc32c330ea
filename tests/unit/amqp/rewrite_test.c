#include "amqp/rewrite.h"
#include "samples.h"

#include <criterion/criterion.h>
#include <stdlib.h>

static void expect_rewrite(const char *before, tg_rewrite rewrite, const char *after)
{
    tg_message message;
    tg_buf out = {0};
    cr_assert(tg_message_parse(&message, hex(before), NULL));
    tg_message_rewrite(&message, &rewrite, &out);
    cr_expect(tg_bytes_equal(tg_buf_bytes(&out), hex(after)), "%s is not as expected", after);
    tg_buf_fini(&out);
}

Test(rewrite, copies_all_but_delivery_annotations_byte_for_byte_in_standard_order)
{
    expect_rewrite("005371 c1 03 02 44 41  005378 c1 01 00  005375 a0 00  005375 b0 00000001 'x'"
                   "00 a3 10 'amqp:header:list' c0 03 01 56 01",
                   (tg_rewrite){0},
                   "00 a3 10 'amqp:header:list' c0 03 01 56 01"
                   "005375 a0 00  005375 b0 00000001 'x'  005378 c1 01 00");
}

Test(rewrite, sets_and_removes_fields_and_keeps_those_it_does_not_know)
{
    const tg_field_edit edits[] = {
        {TG_FIELD_PRIORITY, {.type = TG_TYPE_UINT, .as.u64 = 1}},
        {TG_FIELD_PRIORITY, {.type = TG_TYPE_UINT, .code = TG_CODE_UBYTE, .as.u64 = 9}},
        {TG_FIELD_DELIVERY_COUNT, {0}},
        {TG_FIELD_TO, tg_string_value(TG_LITERAL("q"))},
    };
    expect_rewrite("005370 c0 09 06 56 01 40 40 40 52 03 41",
                   (tg_rewrite){.fields = edits, .field_count = TG_COUNT_OF(edits)},
                   "005370 d0 0000000c 00000006 56 01 50 09 40 40 40 41"
                   "005373 d0 00000009 00000003 40 40 a1 01 'q'");
}

Test(rewrite, replaces_every_copy_of_a_key_and_drops_a_map_left_empty)
{
    const tg_map_edit edits[] = {
        {TG_APPLICATION_PROPERTIES, "a", tg_long_value(1)},
        {TG_APPLICATION_PROPERTIES, "a", tg_timestamp_value(2)},
        {TG_MESSAGE_ANNOTATIONS, "a", tg_string_value((tg_bytes){0})},
        {TG_FOOTER, "f", {0}},
    };
    expect_rewrite("005372 c1 03 02 44 41"
                   "005374 c1 0d 06 a1 01 'a' 41 a1 01 'f' 42 a3 01 'a' 40"
                   "005377 43  005378 c1 05 02 a3 01 'f' 41",
                   (tg_rewrite){.entries = edits,
                                .entry_count = TG_COUNT_OF(edits),
                                .data_body = TG_LITERAL("new")},
                   "005372 d1 0000000b 00000004 44 41 a3 01 'a' a1 00"
                   "005374 d1 00000014 00000004 a1 01 'f' 42 a1 01 'a' 83 0000000000000002"
                   "005375 a0 03 'new'");
}

Test(rewrite, builds_a_message_from_nothing)
{
    tg_buf out = {0};
    tg_message_rewrite(&(tg_message){0}, &(tg_rewrite){.data_body = TG_LITERAL("")}, &out);
    cr_assert(tg_bytes_equal(tg_buf_bytes(&out), hex("005375 a0 00")));
    tg_buf_fini(&out);
}

Test(rewrite, keeps_a_malformed_message_whole_as_the_body)
{
    tg_message message;
    tg_buf out = {0};
    cr_assert_not(tg_message_parse(&message, hex("005370 45 'junk'"), NULL));
    tg_message_rewrite(&message, &(tg_rewrite){0}, &out);
    cr_assert(tg_bytes_equal(tg_buf_bytes(&out), hex("005375 a0 08 005370 45 'junk'")));
    tg_buf_fini(&out);
}

static bool alike(tg_value a, tg_value b)
{
    char *first = tg_strdup(json_of(a));
    const bool same = a.type == b.type && strcmp(first, json_of(b)) == 0;
    free(first);
    return same;
}

Test(rewrite, changes_random_messages_only_where_asked)
{
    tg_buf bytes = {0}, value_bytes = {0}, out = {0};
    for (uint64_t seed = 0; seed < 1000; seed++) {
        tg_random random = {seed};
        bytes.len = value_bytes.len = out.len = 0;
        random_message(&random, &bytes);
        random_value(&random, &value_bytes, 2);
        const tg_value value = tg_value_decode(tg_buf_bytes(&value_bytes));
        const tg_field_edit edit = {(tg_field)tg_random_below(&random, TG_FIELD_COUNT), value};
        const tg_map_edit entry = {TG_APPLICATION_PROPERTIES, "added", value};
        const tg_rewrite rewrite = {
            .fields = &edit, .field_count = 1, .entries = &entry, .entry_count = 1};

        tg_message before, after;
        cr_assert(tg_message_parse(&before, tg_buf_bytes(&bytes), NULL));
        tg_message_rewrite(&before, &rewrite, &out);
        bool right = tg_message_parse(&after, tg_buf_bytes(&out), NULL) &&
                     alike(tg_message_property(&after, "added"), value) &&
                     alike(tg_message_map(&after, TG_FOOTER), tg_message_map(&before, TG_FOOTER)) &&
                     tg_bytes_equal(tg_message_body(&after), tg_message_body(&before));
        for (tg_field field = 0; field < TG_FIELD_COUNT; field++)
            right = right && alike(tg_message_field(&after, field),
                                   field == edit.field ? value : tg_message_field(&before, field));
        cr_assert(right, "seed %zu", (size_t)seed);
        tg_message_fini(&before);
        tg_message_fini(&after);
    }
    tg_buf_fini(&bytes);
    tg_buf_fini(&value_bytes);
    tg_buf_fini(&out);
}
