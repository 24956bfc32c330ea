/* Borrowed byte views and an owned, growing buffer. One thread at a time. */
#ifndef TG_BASE_BYTES_H
#define TG_BASE_BYTES_H

#include "base/base.h"

#include <string.h>

#define TG_LITERAL(text) ((tg_bytes){"" text, sizeof(text) - 1})
/* The arguments for "%.*s". */
#define TG_BYTES_ARGS(bytes) (int)(bytes).len, (bytes).data ? (bytes).data : ""

/* NULL gives the absent view. */
static inline tg_bytes tg_bytes_of(const char *text)
{
    return (tg_bytes){text, text ? strlen(text) : 0};
}

static inline bool tg_bytes_equal(tg_bytes a, tg_bytes b)
{
    return a.len == b.len && (a.len == 0 || memcmp(a.data, b.data, a.len) == 0);
}

static inline bool tg_bytes_is(tg_bytes bytes, const char *text)
{
    return tg_bytes_equal(bytes, tg_bytes_of(text));
}

static inline bool tg_bytes_starts_with(tg_bytes bytes, const char *prefix)
{
    return bytes.len >= strlen(prefix) &&
           tg_bytes_is((tg_bytes){bytes.data, strlen(prefix)}, prefix);
}

/* Takes the prefix off `text` and returns true, if it is there. */
static inline bool tg_strip_prefix(tg_bytes *text, const char *prefix)
{
    if (!tg_bytes_starts_with(*text, prefix))
        return false;
    *text = (tg_bytes){text->data + strlen(prefix), text->len - strlen(prefix)};
    return true;
}

/* Ignores ASCII case. */
bool tg_bytes_is_nocase(tg_bytes bytes, const char *text);

/* Without the ASCII white space at either end. */
tg_bytes tg_bytes_trim(tg_bytes bytes);

/* Returns what precedes the first of `separators`, and leaves what follows it in `rest`. Without
 * one it returns everything, and `rest` becomes absent. */
tg_bytes tg_bytes_take_until(tg_bytes *rest, const char *separators);

/* At most `limit` bytes, never ending inside a UTF-8 character. */
tg_bytes tg_bytes_cut(tg_bytes bytes, size_t limit);

/* Likewise its last bytes, never beginning inside one. */
tg_bytes tg_bytes_tail(tg_bytes bytes, size_t limit);

/* Writes `text` and a terminator into `size` bytes, at least 16. If it is too long its middle is
 * left out, since a stack trace tells most at its end. */
void tg_text_abridge(char *out, size_t size, const char *text);

/* A terminated copy, for free(). */
TG_ALLOCATES char *tg_bytes_dup(tg_bytes bytes);

/* Likewise, but NULL for an absent view. */
static inline char *tg_bytes_dup_if_present(tg_bytes bytes)
{
    return bytes.data ? tg_bytes_dup(bytes) : NULL;
}

/* FNV-1a. Collisions are easy to construct, so use it only where they do no harm. */
uint64_t tg_bytes_hash(tg_bytes bytes, uint64_t seed);

/* All zeroes is an empty buffer. Set `len` to 0 to reuse its memory. */
typedef struct tg_buf {
    char *data;
    size_t len, capacity;
} tg_buf;

void tg_buf_fini(tg_buf *buf);
void tg_buf_grow(tg_buf *buf, size_t more);

/* Room for `more` bytes at the end; add to `len` what you write. Earlier views may dangle. */
static inline char *tg_buf_reserve(tg_buf *buf, size_t more)
{
    if (TG_UNLIKELY(!buf->data || buf->capacity - buf->len < more))
        tg_buf_grow(buf, more);
    return buf->data + buf->len;
}

static inline void tg_buf_append(tg_buf *buf, tg_bytes bytes)
{
    if (bytes.len == 0)
        return;
    memcpy(tg_buf_reserve(buf, bytes.len), bytes.data, bytes.len);
    buf->len += bytes.len;
}

void tg_buf_append_number(tg_buf *buf, uint64_t number);

/* Leaves a terminator just past `len`. */
TG_PRINTF(2) void tg_buf_printf(tg_buf *buf, const char *format, ...);

static inline tg_bytes tg_buf_bytes(const tg_buf *buf)
{
    return (tg_bytes){buf->data ? buf->data : "", buf->len};
}

/* Empties the buffer, and gives its memory back if it has grown past `keep`. */
static inline void tg_buf_reset(tg_buf *buf, size_t keep)
{
    buf->len = 0;
    if (TG_UNLIKELY(buf->capacity > keep))
        tg_buf_fini(buf);
}

/* Moves the contents of `from` to the end of `to`, without copying if `to` is empty. */
void tg_buf_move(tg_buf *to, tg_buf *from);

#endif
