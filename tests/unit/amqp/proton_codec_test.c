/* Our reader and writer against Qpid Proton's. */
#include "amqp/encode.h"
#include "amqp/rewrite.h"
#include "samples.h"
#include "support/proton_oracle.h"

#include <criterion/criterion.h>
#include <proton/message.h>

static bool reads_as(tg_bytes encoded, pn_data_t *theirs)
{
    tg_cursor checker = tg_cursor_of(fenced(encoded));
    tg_cursor reader = checker, skipper = checker;
    tg_value ours;
    return tg_cursor_check(&checker) && checker.at == checker.end && tg_cursor_skip(&skipper) &&
           skipper.at == skipper.end && tg_cursor_read(&reader, &ours) && reader.at == reader.end &&
           proton_agrees(ours, theirs) && json_of(ours);
}

Test(proton, decodes_random_trees_as_we_do_and_takes_our_copies_of_them)
{
    pn_data_t *theirs = tg_amqp_data_new();
    tg_buf bytes = {0}, copy = {0};
    for (uint64_t seed = 0; seed < 10000; seed++) {
        bytes.len = copy.len = 0;
        random_value(&(tg_random){seed}, &bytes, 4);
        if (!proton_decodes(theirs, tg_buf_bytes(&bytes)) ||
            !reads_as(tg_buf_bytes(&bytes), theirs))
            cr_assert_fail("seed %zu", (size_t)seed);

        const pn_type_t type = pn_data_type(theirs);
        const tg_value ours = tg_value_decode(tg_buf_bytes(&bytes));
        tg_amqp_put_value(&copy, ours);
        if (!proton_decodes(theirs, tg_buf_bytes(&copy)) || pn_data_type(theirs) != type ||
            !proton_agrees(ours, theirs))
            cr_assert_fail("copy of seed %zu", (size_t)seed);
    }
    tg_buf_fini(&bytes);
    tg_buf_fini(&copy);
    pn_data_free(theirs);
}

/* Proton's encoder drops a described list's trailing nulls, so both read its output afresh. */
Test(proton, encodes_trees_that_we_read_as_it_does)
{
    pn_data_t *theirs = tg_amqp_data_new();
    tg_buf bytes = {0};
    for (uint64_t seed = 0; seed < 10000; seed++) {
        bytes.len = 0;
        random_value(&(tg_random){seed}, &bytes, 4);
        if (!proton_decodes(theirs, tg_buf_bytes(&bytes)))
            cr_assert_fail("seed %zu", (size_t)seed);
        bytes.len = 0;
        tg_amqp_encode(&bytes, theirs);
        if (!proton_decodes(theirs, tg_buf_bytes(&bytes)) ||
            !reads_as(tg_buf_bytes(&bytes), theirs))
            cr_assert_fail("seed %zu", (size_t)seed);
    }
    tg_buf_fini(&bytes);
    pn_data_free(theirs);
}

/* Proton ignores the size of a container, so it takes some that we refuse. */
Test(proton, agrees_on_the_damaged_values_that_we_accept)
{
    pn_data_t *theirs = tg_amqp_data_new();
    tg_buf bytes = {0};
    size_t compared = 0;
    for (uint64_t seed = 0; seed < 20000; seed++) {
        tg_random random = {seed};
        bytes.len = 0;
        random_value(&random, &bytes, 3);
        mutate(&random, &bytes);
        tg_cursor cursor = tg_cursor_of(fenced(tg_buf_bytes(&bytes)));
        if (!tg_cursor_check(&cursor))
            continue;
        bytes.len -= tg_cursor_left(&cursor);
        if (memmem(bytes.data, bytes.len, "\xe0\x01\0", 3) ||
            memmem(bytes.data, bytes.len, "\xf0\0\0\0\x04\0\0\0\0", 9))
            continue; /* an empty array with no constructor, which only we take */
        if (!proton_decodes(theirs, tg_buf_bytes(&bytes)) ||
            !reads_as(tg_buf_bytes(&bytes), theirs))
            cr_assert_fail("seed %zu", (size_t)seed);
        compared++;
    }
    cr_assert_gt(compared, 2000);
    tg_buf_fini(&bytes);
    pn_data_free(theirs);
}

static bool is_text(tg_value value, const char *text)
{
    return tg_value_is_text(value) && tg_bytes_is(value.bytes, text);
}

Test(proton, builds_a_message_that_we_read_and_reads_our_rewrite_of_it)
{
    pn_message_t *theirs = pn_message();
    pn_message_set_durable(theirs, true);
    pn_message_set_delivery_count(theirs, 3);
    pn_message_set_id(theirs, (pn_atom_t){.type = PN_ULONG, .u.as_ulong = 77});
    pn_message_set_content_type(theirs, "text/plain");
    pn_message_set_creation_time(theirs, 1700000000000);
    pn_message_set_group_id(theirs, "group");
    pn_message_set_reply_to_group_id(theirs, "replies");
    pn_data_fill(pn_message_instructions(theirs), "{sS}", "hop", "one");
    pn_data_fill(pn_message_annotations(theirs), "{sl}", "x-opt-sequence-number", (int64_t)9);
    pn_data_fill(pn_message_properties(theirs), "{SSSi}", "kind", "order", "size", -4);
    pn_data_fill(pn_message_body(theirs), "S", "hello");
    char encoded[512];
    size_t size = sizeof encoded;
    cr_assert_eq(pn_message_encode(theirs, encoded, &size), 0);

    tg_message ours;
    cr_assert(tg_message_parse(&ours, (tg_bytes){encoded, size}, NULL));
    cr_assert(tg_message_field(&ours, TG_FIELD_DURABLE).as.boolean);
    cr_assert_eq(tg_message_field(&ours, TG_FIELD_DELIVERY_COUNT).as.u64, 3);
    cr_assert_eq(tg_message_field(&ours, TG_FIELD_MESSAGE_ID).as.u64, 77);
    cr_assert_eq(tg_message_field(&ours, TG_FIELD_CREATION_TIME).as.i64, 1700000000000);
    cr_assert(is_text(tg_message_field(&ours, TG_FIELD_CONTENT_TYPE), "text/plain"));
    cr_assert(is_text(tg_message_field(&ours, TG_FIELD_GROUP_ID), "group"));
    cr_assert(is_text(tg_message_field(&ours, TG_FIELD_REPLY_TO_GROUP_ID), "replies"));
    cr_assert(is_text(tg_value_find(tg_message_map(&ours, TG_DELIVERY_ANNOTATIONS), "hop"), "one"));
    cr_assert_eq(tg_message_annotation(&ours, "x-opt-sequence-number").as.i64, 9);
    cr_assert_eq(tg_message_property(&ours, "size").as.i64, -4);
    cr_assert(tg_bytes_is(tg_message_body(&ours), "hello"));

    const tg_field_edit field = {TG_FIELD_SUBJECT, tg_string_value(TG_LITERAL("again"))};
    const tg_map_edit entry = {TG_APPLICATION_PROPERTIES, "kind", tg_long_value(2)};
    tg_buf copy = {0};
    tg_message_rewrite(
        &ours,
        &(tg_rewrite){.fields = &field, .field_count = 1, .entries = &entry, .entry_count = 1},
        &copy);
    pn_message_clear(theirs);
    cr_assert_eq(pn_message_decode(theirs, copy.data, copy.len), 0);
    cr_assert_str_eq(pn_message_get_subject(theirs), "again");
    cr_assert_str_eq(pn_message_get_group_id(theirs), "group");
    cr_assert_eq(pn_data_size(pn_message_instructions(theirs)), 0);
    size = sizeof encoded;
    cr_assert_eq(pn_data_format(pn_message_properties(theirs), encoded, &size), 0);
    cr_assert_str_eq(encoded, "{\"size\"=-4, \"kind\"=2}");
    tg_buf_fini(&copy);
    pn_message_free(theirs);
}
