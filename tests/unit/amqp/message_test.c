#include "amqp/sections.h"
#include "samples.h"

#include <criterion/criterion.h>

Test(message, gives_every_kind_of_body_as_bytes)
{
    const struct {
        const char *encoded, *body;
        tg_body_kind kind;
        size_t sections;
    } cases[] = {
        {"", "", TG_BODY_NONE, 0},
        {"005370 45", "", TG_BODY_NONE, 0},
        {"005375 a0 00", "", TG_BODY_DATA, 1},
        {"005375 40", "", TG_BODY_DATA, 1},
        {"005375 b0 00000002 'ab' 005378 c1 01 00", "ab", TG_BODY_DATA, 1},
        {"005375 a0 01 'a' 005375 a0 00 005375 a0 01 'b'", "ab", TG_BODY_DATA, 3},
        {"00 a3 10 'amqp:data:binary' a0 01 'a'", "a", TG_BODY_DATA, 1},
        {"00 80 0000000000000075 a0 01 'a'", "a", TG_BODY_DATA, 1},
        {"005377 a1 02 'a' ff", "a\xff", TG_BODY_VALUE, 1},
        {"005377 a0 01 'a'", "a", TG_BODY_VALUE, 1},
        {"005377 40", "", TG_BODY_VALUE, 1},
        {"005377 c1 05 02 a1 01 'k' 41", "{\"k\":true}", TG_BODY_VALUE, 1},
        {"005376 45", "[]", TG_BODY_SEQUENCE, 1},
        {"005376 45 005376 c0 03 02 41 45 005376 c0 02 01 43", "[true,[],0]", TG_BODY_SEQUENCE, 3},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        tg_message message;
        cr_assert(tg_message_parse(&message, hex(cases[i].encoded), NULL), "%s", cases[i].encoded);
        cr_expect_eq(tg_message_body_kind(&message), cases[i].kind, "%s", cases[i].encoded);
        const tg_bytes body = tg_message_body(&message);
        cr_expect(body.data && tg_bytes_is(body, cases[i].body), "%s", cases[i].encoded);
        cr_expect(tg_bytes_equal(tg_message_body(&message), body), "%s", cases[i].encoded);
        size_t sections = 0;
        for (size_t position = 0; tg_message_body_section(&message, &position, &(tg_value){0});)
            sections++;
        cr_expect_eq(sections, cases[i].sections, "%s", cases[i].encoded);
        tg_message_fini(&message);
    }
}

Test(message, is_lenient_where_senders_are)
{
    const tg_bytes encoded = hex("005370 40  005372 40  005378 c1 01 00  005375 a0 01 'x'"
                                 "005374 c1 05 02 a3 01 'k' 41"
                                 "00 a3 14 'amqp:properties:list' c0 04 01 a1 01 'i'");
    tg_message message;
    cr_assert(tg_message_parse(&message, encoded, NULL));
    cr_assert_eq(tg_message_field(&message, TG_FIELD_DURABLE).type, TG_TYPE_NULL);
    cr_assert_eq(tg_message_annotation(&message, "k").type, TG_TYPE_NULL);
    cr_assert(tg_message_property(&message, "k").as.boolean);
    cr_assert_eq(tg_message_property(&message, "K").type, TG_TYPE_NULL);
    cr_assert(tg_message_property_any_case(&message, "K").as.boolean);
    cr_assert(tg_bytes_is(tg_message_field(&message, TG_FIELD_MESSAGE_ID).bytes, "i"));
    cr_assert_eq(tg_message_body(&message).data, encoded.data + 19);
    cr_assert_eq(tg_message_field(&message, TG_FIELD_COUNT).type, TG_TYPE_NULL);
}

Test(message, says_what_is_malformed_and_shows_no_part_of_it)
{
    const char *const cases[][2] = {
        {"'plain text'", "no message section starts at byte 0"},
        {"005370 45 005379 45", "no message section starts at byte 4"},
        {"005310 45", "no message section starts"},
        {"005370 c0 02 01 41 005370 45", "header section at byte 7 is the second"},
        {"005373 c1 01 00", "properties section at byte 0 is not a list"},
        {"005374 45", "application-properties section at byte 0 is not a map"},
        {"005374 c1 02 01 40", "badly encoded"},
        {"005373 d0 00000005 ffffffff 40", "badly encoded"},
        {"005375 a1 01 'a'", "is not binary"},
        {"005376 41", "is not a list"},
        {"005375 b0 ffffffff 'a'", "data section at byte 0 is cut short"},
        {"005375 a0 00 005377 40", "follows a body"},
        {"005377 40 005377 40", "follows a body"},
        {"005375 a0 00 005378 40 005375 a0 00", "is apart"},
        {"005372 c1 06 02 40 e0 02 01 40 005377 f0 00000005 00010000 40", "more than 65536 items"},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        const tg_bytes encoded = hex(cases[i][0]);
        tg_message message;
        tg_error error;
        cr_assert_not(tg_message_parse(&message, encoded, &error), "%s", cases[i][0]);
        cr_expect_not_null(strstr(error.text, cases[i][1]), "%s: %s", cases[i][0], error.text);
        cr_expect_eq(tg_message_field(&message, TG_FIELD_DURABLE).type, TG_TYPE_NULL);
        cr_expect_eq(tg_message_body(&message).len, 0);
        cr_expect(tg_bytes_equal(tg_message_encoded(&message), encoded));
    }
}

Test(message, stays_valid_over_a_copy_of_its_bytes)
{
    tg_message message;
    cr_assert(tg_message_parse(&message, hex("005373 c0 04 01 a1 01 'i' 005375 a0 01 'x'"), NULL));
    message.encoded = fenced(message.encoded);
    cr_assert(tg_bytes_is(tg_message_field(&message, TG_FIELD_MESSAGE_ID).bytes, "i"));
    cr_assert(tg_bytes_is(tg_message_body(&message), "x"));
}

static bool same(tg_value a, tg_value b)
{
    return a.type == b.type && a.as.u64 == b.as.u64 && a.bytes.data == b.bytes.data;
}

static bool has_fields(const tg_message *message, tg_value list, tg_field first, tg_field end)
{
    tg_items items = tg_value_items(list);
    for (tg_field field = first; field < end; field++) {
        tg_value item;
        if (!same(tg_message_field(message, field),
                  tg_items_next(&items, &item) ? item : (tg_value){0}))
            return false;
    }
    return true;
}

/* Holds the parser's short cuts to what the cursor alone makes of the same bytes. */
static bool matches_cursor(const tg_message *message)
{
    tg_value values[TG_SECTION_COUNT] = {0};
    size_t position = 0;
    for (tg_cursor cursor = tg_cursor_of(message->encoded); cursor.at < cursor.end;) {
        const tg_section section = tg_section_open(&cursor);
        tg_cursor checker = cursor;
        if (section == TG_SECTION_COUNT || !tg_cursor_check(&checker) ||
            !tg_cursor_read(&cursor, &values[section]))
            return false;
        tg_value body;
        if (section >= TG_SECTION_DATA && section <= TG_SECTION_VALUE &&
            !(tg_message_body_section(message, &position, &body) && same(body, values[section])))
            return false;
    }
    return has_fields(message, values[TG_SECTION_HEADER], 0, TG_FIELD_MESSAGE_ID) &&
           has_fields(message, values[TG_SECTION_PROPERTIES], TG_FIELD_MESSAGE_ID,
                      TG_FIELD_COUNT) &&
           same(tg_message_map(message, TG_DELIVERY_ANNOTATIONS),
                values[TG_SECTION_DELIVERY_ANNOTATIONS]) &&
           same(tg_message_map(message, TG_MESSAGE_ANNOTATIONS),
                values[TG_SECTION_MESSAGE_ANNOTATIONS]) &&
           same(tg_message_map(message, TG_APPLICATION_PROPERTIES),
                values[TG_SECTION_APPLICATION_PROPERTIES]) &&
           same(tg_message_map(message, TG_FOOTER), values[TG_SECTION_FOOTER]);
}

static bool accepts(tg_bytes bytes, uint64_t seed)
{
    tg_message message;
    if (!tg_message_parse(&message, fenced(bytes), NULL))
        return false;
    if (!matches_cursor(&message) || !tg_message_body(&message).data)
        cr_assert_fail("seed %zu, %zu bytes", (size_t)seed, bytes.len);
    tg_message_fini(&message);
    return true;
}

Test(message, accepts_random_messages_and_only_sound_mutations_of_them)
{
    tg_buf bytes = {0};
    size_t refused = 0;
    for (uint64_t seed = 0; seed < 10000; seed++) {
        tg_random random = {seed};
        bytes.len = 0;
        random_message(&random, &bytes);
        if (!accepts(tg_buf_bytes(&bytes), seed))
            cr_assert_fail("seed %zu", (size_t)seed);
        mutate(&random, &bytes);
        refused += !accepts(tg_buf_bytes(&bytes), seed);
    }
    cr_assert(refused > 1000 && refused < 9000);
    tg_buf_fini(&bytes);
}

Test(message, accepts_a_truncation_only_between_sections)
{
    tg_buf bytes = {0};
    for (uint64_t seed = 0; seed < 200; seed++) {
        bytes.len = 0;
        random_message(&(tg_random){seed}, &bytes);
        tg_cursor cursor = tg_cursor_of(tg_buf_bytes(&bytes));
        for (size_t size = 0; size < bytes.len; size++) {
            const bool between =
                size == bytes.len - tg_cursor_left(&cursor) && tg_cursor_skip(&cursor);
            if (accepts((tg_bytes){bytes.data, size}, seed) != between)
                cr_assert_fail("seed %zu, cut to %zu", (size_t)seed, size);
        }
    }
    tg_buf_fini(&bytes);
}
