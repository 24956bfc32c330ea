#include "base/bytes.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

bool tg_bytes_is_nocase(tg_bytes bytes, const char *text)
{
    return bytes.len == strlen(text) &&
           (bytes.len == 0 || strncasecmp(bytes.data, text, bytes.len) == 0);
}

static bool is_space(char c)
{
    return c == ' ' || (c >= '\t' && c <= '\r');
}

tg_bytes tg_bytes_trim(tg_bytes bytes)
{
    while (bytes.len > 0 && is_space(bytes.data[0])) {
        bytes.data++;
        bytes.len--;
    }
    while (bytes.len > 0 && is_space(bytes.data[bytes.len - 1]))
        bytes.len--;
    return bytes;
}

tg_bytes tg_bytes_take_until(tg_bytes *rest, const char *separators)
{
    const tg_bytes set = tg_bytes_of(separators);
    tg_bytes taken = {rest->data, 0};
    while (taken.len < rest->len && !memchr(set.data, taken.data[taken.len], set.len))
        taken.len++;
    *rest = taken.len < rest->len
                ? (tg_bytes){taken.data + taken.len + 1, rest->len - taken.len - 1}
                : (tg_bytes){0};
    return taken;
}

tg_bytes tg_bytes_cut(tg_bytes bytes, size_t limit)
{
    if (bytes.len <= limit)
        return bytes;
    while (limit > 0 && ((uint8_t)bytes.data[limit] & 0xc0) == 0x80)
        limit--;
    return (tg_bytes){bytes.data, limit};
}

tg_bytes tg_bytes_tail(tg_bytes bytes, size_t limit)
{
    if (bytes.len <= limit)
        return bytes;
    while (limit > 0 && ((uint8_t)bytes.data[bytes.len - limit] & 0xc0) == 0x80)
        limit--;
    return (tg_bytes){bytes.data + bytes.len - limit, limit};
}

void tg_text_abridge(char *out, size_t size, const char *text)
{
    static const char gap[] = " ... ";
    const tg_bytes whole = tg_bytes_of(text);
    if (whole.len < size) {
        memcpy(out, text, whole.len + 1);
        return;
    }
    const size_t half = (size - sizeof gap) / 2;
    (void)snprintf(out, size, "%.*s%s%s", TG_BYTES_ARGS(tg_bytes_cut(whole, half)), gap,
                   tg_bytes_tail(whole, half).data);
}

char *tg_bytes_dup(tg_bytes bytes)
{
    char *copy = tg_calloc(bytes.len + 1, 1);
    if (bytes.len > 0)
        memcpy(copy, bytes.data, bytes.len);
    return copy;
}

uint64_t tg_bytes_hash(tg_bytes bytes, uint64_t seed)
{
    uint64_t hash = seed ^ UINT64_C(0xcbf29ce484222325); /* FNV-1a */
    for (size_t i = 0; i < bytes.len; i++)
        hash = (hash ^ (uint8_t)bytes.data[i]) * UINT64_C(0x100000001b3);
    return hash;
}

void tg_buf_fini(tg_buf *buf)
{
    free(buf->data);
    *buf = (tg_buf){0};
}

void tg_buf_grow(tg_buf *buf, size_t more)
{
    TG_ASSERT(more <= SIZE_MAX / 2 - buf->len);
    const size_t grown = TG_MAX(buf->capacity + buf->capacity / 2, 64);
    buf->capacity = TG_MAX(buf->len + more, grown);
    buf->data = tg_realloc(buf->data, buf->capacity, 1);
}

void tg_buf_append_number(tg_buf *buf, uint64_t number)
{
    size_t length = 1;
    for (uint64_t rest = number; rest >= 10; rest /= 10)
        length++;
    char *digits = tg_buf_reserve(buf, length);
    buf->len += length;
    for (; length > 0; number /= 10)
        digits[--length] = (char)('0' + number % 10);
}

void tg_buf_printf(tg_buf *buf, const char *format, ...)
{
    for (size_t needed = 1;;) {
        char *end = tg_buf_reserve(buf, needed);
        const size_t room = buf->capacity - buf->len;
        va_list arguments;
        va_start(arguments, format);
        const int length = vsnprintf(end, room, format, arguments);
        va_end(arguments);
        TG_ASSERT(length >= 0);
        if ((size_t)length < room) {
            buf->len += (size_t)length;
            return;
        }
        needed = (size_t)length + 1;
    }
}

void tg_buf_move(tg_buf *to, tg_buf *from)
{
    if (to->len == 0) {
        const tg_buf spare = *to;
        *to = *from;
        *from = spare;
    } else {
        tg_buf_append(to, tg_buf_bytes(from));
        from->len = 0;
    }
}
