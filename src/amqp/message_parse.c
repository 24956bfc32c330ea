/* Checks a message and notes where its parts lie. This is the hottest code in the product, so the
 * usual encodings are stepped over here and everything else is left to the cursor.
 *
 * Real senders put sections out of order and send null for an empty one, and both are accepted.
 * What would make a message ambiguous, such as two headers, is not. */
#include "amqp/message.h"
#include "amqp/sections.h"

#define HOT __attribute__((always_inline)) static inline
#define COLD __attribute__((cold, noinline)) static

/* Positions are offsets into the message. Functions that return the end of a value return FAILED
 * if it is bad, which no value can end at. */
enum {
    FAILED = 0
};

typedef struct parser {
    tg_message *message;
    tg_check check;
    const char *problem; /* after a failure, unless the bytes are simply malformed */
} parser;

static tg_cursor cursor_at(const parser *parse, size_t at)
{
    tg_cursor cursor = tg_cursor_of(parse->message->encoded);
    cursor.at += at;
    return cursor;
}

static size_t offset_of(const parser *parse, const void *position)
{
    return position ? (size_t)((const char *)position - parse->message->encoded.data) : FAILED;
}

static size_t check_value(parser *parse, size_t at)
{
    return offset_of(parse, tg_check_value(&parse->check, cursor_at(parse, at), 0));
}

/* Checks a section that is a list or a map, whatever it holds and however it is encoded. */
__attribute__((noinline)) static size_t parse_any_container(parser *parse, size_t at, tg_type type,
                                                            uint32_t *starts, size_t max_starts)
{
    const size_t end = check_value(parse, at);
    tg_value value;
    if (end == FAILED || !tg_cursor_read_any(cursor_at(parse, at), &value))
        return FAILED;
    if (value.type != type && value.type != TG_TYPE_NULL) {
        parse->problem = type == TG_TYPE_MAP ? "is not a map" : "is not a list";
        return FAILED;
    }
    tg_cursor items = tg_cursor_of(value.bytes);
    for (size_t i = 0; i < TG_MIN(value.as.u64, max_starts); i++) {
        starts[i] = (uint32_t)offset_of(parse, items.at);
        if (!tg_cursor_skip(&items))
            return FAILED;
    }
    return end;
}

/* The end of the item at `at` if it has a fixed width or a one-byte length, else SIZE_MAX. Reads
 * two bytes. */
HOT size_t step_over(const uint8_t *bytes, size_t at)
{
    const int8_t step = tg_amqp_steps[bytes[at]];
    if (step > 0)
        return at + (size_t)step;
    return TG_LIKELY(step == TG_STEP_SHORT) ? at + 2 + bytes[at + 1] : SIZE_MAX;
}

/* Takes a container of simple items that is not the last thing in the message, and leaves any other
 * to parse_any_container(). A list's items are noted in `starts`. */
HOT size_t parse_container(parser *parse, const uint8_t *bytes, size_t last, size_t start,
                           tg_type type, uint32_t *starts, size_t max_starts)
{
    const uint8_t code = bytes[start];
    size_t count = 0, at = start + 1, end = at;
    if (code == (type == TG_TYPE_MAP ? TG_CODE_MAP8 : TG_CODE_LIST8) && start + 2 <= last) {
        end = start + 2 + bytes[start + 1];
        count = bytes[start + 2];
        at = start + 3;
    } else if (code == (type == TG_TYPE_MAP ? TG_CODE_MAP32 : TG_CODE_LIST32) &&
               start + 8 <= last) {
        end = start + 5 + tg_amqp_load32(bytes + start + 1);
        count = tg_amqp_load32(bytes + start + 5);
        at = start + 9;
    } else if (type != TG_TYPE_LIST || code != TG_CODE_LIST0) {
        end = SIZE_MAX;
    }

    if (TG_LIKELY(end <= last && (type == TG_TYPE_MAP ? count % 2 == 0 : count <= max_starts))) {
        if (type == TG_TYPE_MAP) {
            for (; at < end; count--)
                at = step_over(bytes, at);
        } else {
            for (uint32_t *next = starts; count > 0 && at < end; count--) {
                *next++ = (uint32_t)at;
                at = bytes[at] == TG_CODE_NULL ? at + 1 : step_over(bytes, at);
            }
        }
        if (TG_LIKELY(at == end && count == 0))
            return end;
    }
    return parse_any_container(parse, start, type, starts, max_starts);
}

HOT size_t parse_map(parser *parse, const uint8_t *bytes, size_t last, size_t at,
                     tg_map_section map)
{
    parse->message->maps[map] = (uint32_t)at;
    return parse_container(parse, bytes, last, at, TG_TYPE_MAP, NULL, 0);
}

/* Any body section but a first data section in the usual form. */
__attribute__((noinline)) static size_t parse_body(parser *parse, tg_body_kind kind, size_t start,
                                                   size_t at)
{
    tg_message *message = parse->message;
    const bool first = message->body_kind == TG_BODY_NONE;
    if (!first && (kind != message->body_kind || kind == TG_BODY_VALUE)) {
        parse->problem = "follows a body that it cannot be part of";
        return FAILED;
    }
    if (!first && start != message->body_end) {
        parse->problem = "is apart from the rest of the body";
        return FAILED;
    }
    const size_t end = check_value(parse, at);
    tg_value value;
    if (end == FAILED || !tg_cursor_read_any(cursor_at(parse, at), &value))
        return FAILED;
    if (kind != TG_BODY_VALUE && value.type != TG_TYPE_NULL &&
        value.type != (kind == TG_BODY_DATA ? TG_TYPE_BINARY : TG_TYPE_LIST)) {
        parse->problem = kind == TG_BODY_DATA ? "is not binary" : "is not a list";
        return FAILED;
    }
    if (first)
        message->body_start = (uint32_t)start;
    message->body_kind = (uint8_t)kind;
    message->body_end = (uint32_t)end;
    const bool plain = first && (value.type == TG_TYPE_BINARY || value.type == TG_TYPE_STRING);
    message->plain_body = plain ? (uint32_t)offset_of(parse, value.bytes.data) : 0;
    return end;
}

HOT size_t parse_data(parser *parse, const uint8_t *bytes, size_t last, size_t start, size_t at)
{
    tg_message *message = parse->message;
    size_t content, end;
    if (TG_UNLIKELY(message->body_kind != TG_BODY_NONE))
        return parse_body(parse, TG_BODY_DATA, start, at);
    if (bytes[at] == TG_CODE_BINARY32 && at + 4 <= last) {
        content = at + 5;
        end = content + tg_amqp_load32(bytes + at + 1);
    } else if (bytes[at] == TG_CODE_BINARY8 && at < last) {
        content = at + 2;
        end = content + bytes[at + 1];
    } else {
        return parse_body(parse, TG_BODY_DATA, start, at);
    }
    message->body_kind = TG_BODY_DATA;
    message->body_start = (uint32_t)start;
    message->plain_body = (uint32_t)content;
    message->body_end = (uint32_t)end;
    return end;
}

/* The section begins at `start`, and its value at `at`, which is inside the message. The caller
 * must check that the returned end is inside too. */
HOT size_t parse_section(parser *parse, const uint8_t *bytes, size_t last, tg_section section,
                         size_t start, size_t at)
{
    uint32_t *fields = parse->message->fields;
    switch (section) {
    case TG_SECTION_HEADER:
        return parse_container(parse, bytes, last, at, TG_TYPE_LIST, fields, TG_HEADER_FIELDS);
    case TG_SECTION_DELIVERY_ANNOTATIONS:
        return parse_map(parse, bytes, last, at, TG_DELIVERY_ANNOTATIONS);
    case TG_SECTION_MESSAGE_ANNOTATIONS:
        return parse_map(parse, bytes, last, at, TG_MESSAGE_ANNOTATIONS);
    case TG_SECTION_PROPERTIES:
        return parse_container(parse, bytes, last, at, TG_TYPE_LIST, fields + TG_HEADER_FIELDS,
                               TG_PROPERTIES_FIELDS);
    case TG_SECTION_APPLICATION_PROPERTIES:
        return parse_map(parse, bytes, last, at, TG_APPLICATION_PROPERTIES);
    case TG_SECTION_DATA:
        return parse_data(parse, bytes, last, start, at);
    case TG_SECTION_SEQUENCE:
        return parse_body(parse, TG_BODY_SEQUENCE, start, at);
    case TG_SECTION_VALUE:
        return parse_body(parse, TG_BODY_VALUE, start, at);
    default:
        return parse_map(parse, bytes, last, at, TG_FOOTER);
    }
}

COLD bool refuse(parser *parse, tg_section section, size_t start, tg_error *error)
{
    *parse->message = (tg_message){.encoded = parse->message->encoded, .refused = true};
    if (section == TG_SECTION_COUNT)
        return tg_fail(error, TG_ERROR_PROTOCOL, "no message section starts at byte %zu", start);
    if (parse->check.limit_passed)
        return tg_fail(error, TG_ERROR_PROTOCOL, "in the %s section at byte %zu, %s",
                       tg_section_name(section), start, parse->check.limit_passed);
    return tg_fail(error, TG_ERROR_PROTOCOL, "the %s section at byte %zu %s",
                   tg_section_name(section), start,
                   parse->problem ? parse->problem : "is cut short or badly encoded");
}

/* Takes sections in any order and form, from `at` on. `seen` has a bit for each met before. */
__attribute__((noinline)) static bool parse_rest(parser *parse, size_t at, unsigned seen,
                                                 tg_error *error)
{
    const unsigned body =
        1U << TG_SECTION_DATA | 1U << TG_SECTION_SEQUENCE | 1U << TG_SECTION_VALUE;
    const uint8_t *bytes = cursor_at(parse, 0).at;
    const size_t size = parse->message->encoded.len;
    while (at < size) {
        const size_t start = at;
        tg_cursor cursor = cursor_at(parse, at);
        const tg_section section = tg_section_open(&cursor);
        if (section == TG_SECTION_COUNT || cursor.at == cursor.end)
            return refuse(parse, section, start, error);
        if (seen & ~body & 1U << section) {
            parse->problem = "is the second of its kind";
            return refuse(parse, section, start, error);
        }
        seen |= 1U << section;
        at = parse_section(parse, bytes, size - 1, section, start, offset_of(parse, cursor.at));
        if (at == FAILED || at > size)
            return refuse(parse, section, start, error);
    }
    return true;
}

bool tg_message_parse(tg_message *message, tg_bytes encoded, tg_error *error)
{
    /* Field by field: for the whole struct, compilers emit a string instruction, slow to start. */
    message->encoded = encoded;
    memset(message->fields, 0, sizeof message->fields);
    memset(message->maps, 0, sizeof message->maps);
    message->body_start = message->body_end = message->plain_body = 0;
    message->body_kind = TG_BODY_NONE;
    message->shows_moved = false;
    message->refused = encoded.len > UINT32_MAX;
    message->built_body = (tg_buf){0};
    if (TG_UNLIKELY(message->refused))
        return tg_fail(error, TG_ERROR_PROTOCOL, "the message is 4 GiB or larger");

    /* First the sections that come in order and with one-byte descriptors, as nearly all do. */
    parser parse = {.message = message};
    const uint8_t *bytes = (const uint8_t *)encoded.data;
    const size_t last = encoded.len - 1;
    size_t at = 0;
    unsigned seen = 0;
#pragma GCC unroll 6
    for (tg_section section = TG_SECTION_HEADER; section <= TG_SECTION_DATA; section++) {
        const uint32_t opening = TG_CODE_SMALL_ULONG << 8 | (TG_FIRST_SECTION_DESCRIPTOR + section);
        if (at + 4 > encoded.len || tg_amqp_load32(bytes + at) >> 8 != opening)
            continue;
        const size_t end = parse_section(&parse, bytes, last, section, at, at + 3);
        if (TG_UNLIKELY(end == FAILED || end > encoded.len))
            return refuse(&parse, section, at, error);
        at = end;
        seen |= 1U << section;
    }
    return at == encoded.len || parse_rest(&parse, at, seen, error);
}
