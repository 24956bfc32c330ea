/* Reads a message that tg_message_parse() has checked. */
#include "amqp/message.h"

#include "amqp/sections.h"

/* This function and tg_message_map() read the usual encodings directly: the parser has checked
 * their bounds. */
tg_value tg_message_field(const tg_message *message, tg_field field)
{
    const size_t offset = (unsigned)field < TG_FIELD_COUNT ? message->fields[field] : 0;
    if (offset == 0)
        return (tg_value){0};
    const uint8_t *at = (const uint8_t *)message->encoded.data + offset;
    if (at[0] == TG_CODE_STRING8)
        return (tg_value){
            .type = TG_TYPE_STRING, .code = at[0], .bytes = {(const char *)at + 2, at[1]}};
    return tg_value_decode((tg_bytes){(const char *)at, message->encoded.len - offset});
}

tg_value tg_message_map(const tg_message *message, tg_map_section section)
{
    const size_t offset = (unsigned)section < TG_MAP_SECTION_COUNT ? message->maps[section] : 0;
    if (offset == 0)
        return (tg_value){0};
    const uint8_t *at = (const uint8_t *)message->encoded.data + offset;
    if (at[0] == TG_CODE_MAP8)
        return (tg_value){.type = TG_TYPE_MAP,
                          .code = at[0],
                          .as.u64 = at[2],
                          .bytes = {(const char *)at + 3, at[1] - 1U}};
    if (at[0] == TG_CODE_MAP32)
        return (tg_value){.type = TG_TYPE_MAP,
                          .code = at[0],
                          .as.u64 = tg_amqp_load32(at + 5),
                          .bytes = {(const char *)at + 9, tg_amqp_load32(at + 1) - 4}};
    return (tg_value){.code = TG_CODE_NULL};
}

static __attribute__((noinline)) tg_value find_as_sent(const tg_message *message,
                                                       tg_map_section section, const char *prefix,
                                                       const char *name)
{
    tg_items items = tg_value_items(tg_message_map(message, TG_APPLICATION_PROPERTIES));
    const size_t skip = strlen(prefix);
    for (tg_value key, value; tg_items_next(&items, &key) && tg_items_next(&items, &value);) {
        if (tg_bytes_starts_with(key.bytes, prefix) &&
            tg_bytes_is((tg_bytes){key.bytes.data + skip, key.bytes.len - skip}, name))
            return value;
    }
    return tg_value_find(tg_message_map(message, section), name);
}

tg_value tg_message_property(const tg_message *message, const char *name)
{
    if (TG_UNLIKELY(message->shows_moved))
        return find_as_sent(message, TG_APPLICATION_PROPERTIES, TG_MOVED_PROPERTY_PREFIX, name);
    return tg_value_find(tg_message_map(message, TG_APPLICATION_PROPERTIES), name);
}

tg_value tg_message_property_any_case(const tg_message *message, const char *name)
{
    const tg_value exact = tg_message_property(message, name);
    if (exact.type != TG_TYPE_NULL)
        return exact;
    tg_items items = tg_value_items(tg_message_map(message, TG_APPLICATION_PROPERTIES));
    for (tg_value key, value; tg_items_next(&items, &key) && tg_items_next(&items, &value);) {
        if (tg_bytes_is_nocase(key.bytes, name))
            return value;
    }
    return exact;
}

tg_value tg_message_annotation(const tg_message *message, const char *name)
{
    if (TG_UNLIKELY(message->shows_moved))
        return find_as_sent(message, TG_MESSAGE_ANNOTATIONS, TG_MOVED_ANNOTATION_PREFIX, name);
    return tg_value_find(tg_message_map(message, TG_MESSAGE_ANNOTATIONS), name);
}

tg_body_kind tg_message_body_kind(const tg_message *message)
{
    return (tg_body_kind)message->body_kind;
}

bool tg_message_body_section(const tg_message *message, size_t *position, tg_value *section)
{
    const size_t size = message->body_end - message->body_start;
    if (*position >= size)
        return false;
    tg_cursor cursor = tg_cursor_of(
        (tg_bytes){message->encoded.data + message->body_start + *position, size - *position});
    if (tg_section_open(&cursor) == TG_SECTION_COUNT || !tg_cursor_read(&cursor, section))
        return false;
    *position = size - tg_cursor_left(&cursor);
    return true;
}

static void append_json(tg_buf *out, tg_value value)
{
    const size_t size = tg_value_json(value, NULL, 0);
    out->len += tg_value_json(value, tg_buf_reserve(out, size + 1), size + 1);
}

/* The items of all the sections, as one array. */
static void append_sequences(tg_buf *out, const tg_message *message)
{
    tg_buf_append(out, TG_LITERAL("["));
    tg_value section, item;
    for (size_t position = 0; tg_message_body_section(message, &position, &section);) {
        for (tg_items items = tg_value_items(section); tg_items_next(&items, &item);) {
            if (out->len > 1)
                tg_buf_append(out, TG_LITERAL(","));
            append_json(out, item);
        }
    }
    tg_buf_append(out, TG_LITERAL("]"));
}

__attribute__((noinline)) static tg_bytes built_body(const tg_message *message)
{
    /* A cache, which changes nothing that a reader can see. */
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wcast-qual"
    tg_buf *out = (tg_buf *)&message->built_body;
#pragma GCC diagnostic pop
    if (out->data)
        return tg_buf_bytes(out);
    if (message->body_kind == TG_BODY_SEQUENCE) {
        append_sequences(out, message);
        return tg_buf_bytes(out);
    }
    tg_value section;
    for (size_t position = 0; tg_message_body_section(message, &position, &section);) {
        if (section.type == TG_TYPE_BINARY)
            tg_buf_append(out, section.bytes);
        else if (section.type != TG_TYPE_NULL)
            append_json(out, section);
    }
    return tg_buf_bytes(out);
}

tg_bytes tg_message_body(const tg_message *message)
{
    if (TG_UNLIKELY(message->plain_body == 0))
        return built_body(message);
    return (tg_bytes){message->encoded.data + message->plain_body,
                      message->body_end - message->plain_body};
}

tg_bytes tg_message_encoded(const tg_message *message)
{
    return message->encoded;
}
