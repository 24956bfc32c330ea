#include "handlers/http2_fields.h"

#include "handlers/http_text.h"

#include <stdlib.h>

enum {
    BORROWED = NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_COPY_VALUE,
    AUTHORITY_AT = 3, /* after the other pseudo-headers */
    /* RFC 7541, 4.1. The rest of the table's usual 4 KiB is for the fixed fields. */
    KNOWN_SIZE_MAX = 3 * 1024,
    ENTRY_OVERHEAD = 32,
};

static nghttp2_nv field_of(tg_bytes name, tg_bytes value, uint8_t flags)
{
    /* nghttp2 writes to neither, but its type has no const. */
    union {
        const char *text;
        uint8_t *bytes;
    } views[] = {{name.data}, {value.data}};
    return (nghttp2_nv){views[0].bytes, views[1].bytes, name.len, value.len, flags};
}

static void add(tg_http2_fields *fields, tg_bytes name, tg_bytes value, uint8_t flags)
{
    if (TG_UNLIKELY(fields->count == fields->capacity)) {
        fields->capacity = 2 * fields->capacity + 32;
        fields->items = tg_realloc(fields->items, fields->capacity, sizeof *fields->items);
    }
    fields->items[fields->count++] = field_of(name, value, flags);
}

/* Takes the text before `mark`, which must be present, and drops `skip` bytes from the mark on. */
static tg_bytes take_until(tg_bytes *text, char mark, size_t skip)
{
    const char *end = memchr(text->data, mark, text->len);
    const tg_bytes taken = {text->data, (size_t)(end - text->data)};
    *text = (tg_bytes){end + skip, text->len - taken.len - skip};
    return taken;
}

/* HTTP/2 names must be in lower case, and nghttp2 converts only the names that it copies. */
static void lower(char *name, size_t length)
{
    for (size_t i = 0; i < length; i++)
        if (name[i] >= 'A' && name[i] <= 'Z')
            name[i] += 'a' - 'A';
}

/* RFC 9113, 8.2.2. --handler-header already refuses the other connection-specific headers. */
static bool is_about_connection(tg_bytes name)
{
    return TG_IS_NAMED(name, "Keep-Alive") || TG_IS_NAMED(name, "Proxy-Connection") ||
           TG_IS_NAMED(name, "TE");
}

void tg_http2_fields_init(tg_http2_fields *fields, const tg_http_target *target)
{
    *fields = (tg_http2_fields){0};
    tg_buf_append(&fields->fixed_text, tg_buf_bytes(&target->head));
    tg_bytes text = tg_buf_bytes(&fields->fixed_text);
    add(fields, TG_LITERAL(":method"), take_until(&text, ' ', 1), BORROWED);
    add(fields, TG_LITERAL(":path"), take_until(&text, ' ', sizeof " HTTP/1.1\r\n" - 1), BORROWED);
    add(fields, TG_LITERAL(":scheme"), tg_bytes_of(target->endpoint.tls ? "https" : "http"),
        BORROWED);
    add(fields, TG_LITERAL(":authority"), TG_LITERAL(""), BORROWED);
    while (text.len > 0) {
        char *letters = fields->fixed_text.data + (fields->fixed_text.len - text.len);
        const tg_bytes name = take_until(&text, ':', 2);
        const tg_bytes value = take_until(&text, '\r', 2);
        lower(letters, name.len);
        if (TG_IS_NAMED(name, "Host"))
            fields->items[AUTHORITY_AT] = field_of(TG_LITERAL(":authority"), value, BORROWED);
        else if (!is_about_connection(name))
            add(fields, name, value, BORROWED);
    }
    fields->fixed_count = fields->count;
}

void tg_http2_fields_fini(tg_http2_fields *fields)
{
    for (size_t i = 0; i < fields->known_count; i++)
        free(fields->known[i].line);
    tg_buf_fini(&fields->fixed_text);
    free(fields->items);
}

static bool begins_with(tg_bytes text, const char *start, size_t length)
{
    return text.len >= length && memcmp(text.data, start, length) == 0;
}

/* Looks up the name on the first line of `text`. Requests have their names in much the same order,
 * so the search begins at `next`, and leaves that just past what it finds. */
static const tg_http2_known *find_name(const tg_http2_fields *fields, tg_bytes text, size_t *next)
{
    for (size_t tried = 0, at = *next; tried < fields->known_count; tried++, at++) {
        if (at == fields->known_count)
            at = 0;
        const tg_http2_known *known = &fields->known[at];
        if (text.len > known->name_length && text.data[known->name_length] == ':' &&
            memcmp(text.data, known->line, known->name_length) == 0) {
            *next = at + 1;
            return known;
        }
    }
    return NULL;
}

/* Adds the first line of `text` to the known fields. NULL if there is no room. */
static const tg_http2_known *learn(tg_http2_fields *fields, tg_bytes text)
{
    tg_bytes rest = text;
    const tg_bytes name = take_until(&rest, ':', 2);
    const size_t size = name.len + take_until(&rest, '\r', 2).len + ENTRY_OVERHEAD;
    if (fields->known_count == TG_HTTP2_KNOWN_MAX || fields->known_size + size > KNOWN_SIZE_MAX)
        return NULL;
    const size_t length = text.len - rest.len;
    char *line = memcpy(tg_realloc(NULL, length + name.len, 1), text.data, length);
    lower(memcpy(line + length, name.data, name.len), name.len);
    fields->known_size += size;
    fields->known[fields->known_count] = (tg_http2_known){line, length, name.len};
    return &fields->known[fields->known_count++];
}

static void skip(tg_bytes *text, size_t length)
{
    *text = (tg_bytes){text->data + length, text->len - length};
}

static void take_known_line(tg_http2_fields *fields, const tg_http2_known *known, tg_bytes *text)
{
    const tg_bytes name = {known->line + known->line_length, known->name_length};
    const size_t value_at = name.len + 2;
    if (begins_with(*text, known->line, known->line_length)) {
        add(fields, name, (tg_bytes){known->line + value_at, known->line_length - value_at - 2},
            BORROWED);
        skip(text, known->line_length);
    } else {
        skip(text, value_at);
        add(fields, name, take_until(text, '\r', 2),
            NGHTTP2_NV_FLAG_NO_COPY_NAME | NGHTTP2_NV_FLAG_NO_INDEX);
    }
}

void tg_http2_fields_read(tg_http2_fields *fields, tg_bytes head)
{
    const size_t fixed = fields->fixed_text.len;
    tg_bytes text = {head.data + fixed, head.len - fixed - (sizeof "\r\n" - 1)};
    fields->count = fields->fixed_count;
    for (size_t next = 0; text.len > 0;) {
        const tg_http2_known *known = find_name(fields, text, &next);
        if (TG_UNLIKELY(!known))
            known = learn(fields, text);
        if (TG_LIKELY(known)) {
            take_known_line(fields, known, &text);
        } else {
            const tg_bytes name = take_until(&text, ':', 2);
            add(fields, name, take_until(&text, '\r', 2), NGHTTP2_NV_FLAG_NO_INDEX);
        }
    }
}
