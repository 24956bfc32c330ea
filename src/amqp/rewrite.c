#include "amqp/rewrite.h"

#include "amqp/encode.h"
#include "amqp/sections.h"

enum {
    ITEMS_ROOM = 1024 /* enough for most sections, which then need no growing */
};

typedef struct rewriter {
    const tg_message *message;
    const tg_rewrite *rewrite;
    tg_buf *out;
    tg_bytes sections[TG_SECTION_COUNT]; /* as they were sent; not for the body */
    tg_buf items;                        /* of the section being built */
} rewriter;

/* Steps over a value of a checked message and gives its encoding. */
static tg_bytes take(tg_cursor *cursor)
{
    const uint8_t *start = cursor->at;
    const bool whole = tg_cursor_skip(cursor);
    TG_ASSERT(whole);
    return (tg_bytes){(const char *)start, (size_t)(cursor->at - start)};
}

static void find_sections(rewriter *copy)
{
    tg_cursor cursor = tg_cursor_of(copy->message->encoded);
    while (cursor.at < cursor.end) {
        const tg_bytes whole = take(&cursor);
        tg_cursor opening = tg_cursor_of(whole);
        copy->sections[tg_section_open(&opening)] = whole;
    }
}

static void put_section(tg_buf *out, tg_section section, tg_value value)
{
    const uint8_t descriptor[] = {TG_CODE_DESCRIBED, TG_CODE_SMALL_ULONG,
                                  (uint8_t)tg_section_descriptor(section)};
    tg_buf_append(out, (tg_bytes){(const char *)descriptor, sizeof descriptor});
    tg_amqp_put_value(out, value);
}

/* Writes `items` as a section, unless there are none. */
static void put_items(rewriter *copy, tg_section section, tg_type type, size_t count)
{
    if (count > 0)
        put_section(copy->out, section,
                    (tg_value){.type = type, .as.u64 = count, .bytes = tg_buf_bytes(&copy->items)});
    copy->items.len = 0;
}

static const tg_value *field_edit(const tg_rewrite *rewrite, size_t field)
{
    for (size_t i = rewrite->field_count; i > 0; i--) {
        if (rewrite->fields[i - 1].field == field)
            return &rewrite->fields[i - 1].value;
    }
    return NULL;
}

static void rewrite_fields(rewriter *copy, tg_section section, size_t first, size_t field_count)
{
    size_t edited_count = 0; /* the fields up to the last that is edited */
    for (size_t i = 0; i < copy->rewrite->field_count; i++) {
        const size_t position =
            copy->rewrite->fields[i].field - first; /* earlier ones wrap round */
        if (position < field_count)
            edited_count = TG_MAX(edited_count, position + 1);
    }
    if (edited_count == 0) {
        tg_buf_append(copy->out, copy->sections[section]);
        return;
    }
    tg_cursor cursor = tg_cursor_of(copy->sections[section]);
    tg_value list = {0};
    if (tg_section_open(&cursor) == section && !tg_cursor_read(&cursor, &list))
        list = (tg_value){0};
    cursor = tg_cursor_of(list.bytes);
    for (size_t i = 0; i < edited_count; i++) {
        const tg_bytes old = i < list.as.u64 ? take(&cursor) : TG_LITERAL("\x40");
        const tg_value *edit = field_edit(copy->rewrite, first + i);
        if (edit)
            tg_amqp_put_value(&copy->items, *edit);
        else
            tg_buf_append(&copy->items, old);
    }
    tg_buf_append(&copy->items, (tg_bytes){(const char *)cursor.at, tg_cursor_left(&cursor)});
    put_items(copy, section, TG_TYPE_LIST, TG_MAX(edited_count, list.as.u64));
}

/* The first byte tells most keys apart, which saves a strlen(). */
static bool is_key(tg_bytes key, const char *name)
{
    return (key.len == 0 || key.data[0] == name[0]) && tg_bytes_is(key, name);
}

/* The last edit of `key`. With an absent `key`, the last edit of any key in the map. */
static const tg_map_edit *map_edit(const tg_rewrite *rewrite, tg_map_section map, tg_bytes key)
{
    for (size_t i = rewrite->entry_count; i > 0; i--) {
        const tg_map_edit *edit = &rewrite->entries[i - 1];
        if (edit->section == map && (!key.data || is_key(key, edit->key)))
            return edit;
    }
    return NULL;
}

static void rewrite_map(rewriter *copy, tg_section section, tg_map_section map)
{
    const tg_rewrite *rewrite = copy->rewrite;
    if (!map_edit(rewrite, map, (tg_bytes){0})) {
        tg_buf_append(copy->out, copy->sections[section]);
        return;
    }
    size_t count = 0;
    tg_cursor cursor = tg_cursor_of(tg_message_map(copy->message, map).bytes);
    while (cursor.at < cursor.end) {
        const tg_bytes encoded_key = take(&cursor);
        const tg_bytes encoded_value = take(&cursor);
        const tg_value key = tg_value_decode(encoded_key);
        if (tg_value_is_text(key) && map_edit(rewrite, map, key.bytes))
            continue;
        tg_buf_append(&copy->items, encoded_key);
        tg_buf_append(&copy->items, encoded_value);
        count += 2;
    }
    const tg_type key_type = map == TG_APPLICATION_PROPERTIES ? TG_TYPE_STRING : TG_TYPE_SYMBOL;
    for (size_t i = 0; i < rewrite->entry_count; i++) {
        const tg_map_edit *edit = &rewrite->entries[i];
        const tg_bytes key = tg_bytes_of(edit->key);
        if (edit->value.type == TG_TYPE_NULL || map_edit(rewrite, map, key) != edit)
            continue;
        tg_amqp_put_value(&copy->items, (tg_value){.type = key_type, .bytes = key});
        tg_amqp_put_value(&copy->items, edit->value);
        count += 2;
    }
    put_items(copy, section, TG_TYPE_MAP, count);
}

static void rewrite_body(const rewriter *copy)
{
    const tg_message *message = copy->message;
    if (copy->rewrite->data_body.data)
        put_section(copy->out, TG_SECTION_DATA,
                    (tg_value){.type = TG_TYPE_BINARY, .bytes = copy->rewrite->data_body});
    else if (message->refused)
        put_section(copy->out, TG_SECTION_DATA,
                    (tg_value){.type = TG_TYPE_BINARY, .bytes = message->encoded});
    else if (message->body_kind != TG_BODY_NONE)
        tg_buf_append(copy->out, (tg_bytes){message->encoded.data + message->body_start,
                                            message->body_end - message->body_start});
}

void tg_message_rewrite(const tg_message *message, const tg_rewrite *rewrite, tg_buf *out)
{
    rewriter copy = {.message = message, .rewrite = rewrite, .out = out};
    (void)tg_buf_reserve(&copy.items, ITEMS_ROOM);
    if (!message->refused)
        find_sections(&copy);
    rewrite_fields(&copy, TG_SECTION_HEADER, 0, TG_HEADER_FIELDS);
    rewrite_map(&copy, TG_SECTION_MESSAGE_ANNOTATIONS, TG_MESSAGE_ANNOTATIONS);
    rewrite_fields(&copy, TG_SECTION_PROPERTIES, TG_HEADER_FIELDS, TG_PROPERTIES_FIELDS);
    rewrite_map(&copy, TG_SECTION_APPLICATION_PROPERTIES, TG_APPLICATION_PROPERTIES);
    rewrite_body(&copy);
    rewrite_map(&copy, TG_SECTION_FOOTER, TG_FOOTER);
    tg_buf_fini(&copy.items);
}

void tg_message_replace_value(const tg_message *message, tg_value value, tg_buf *out)
{
    const tg_bytes all = message->encoded;
    TG_ASSERT(message->body_kind != TG_BODY_NONE);
    tg_buf_append(out, (tg_bytes){all.data, message->body_start});
    put_section(out, TG_SECTION_VALUE, value);
    tg_buf_append(out, (tg_bytes){all.data + message->body_end, all.len - message->body_end});
}
