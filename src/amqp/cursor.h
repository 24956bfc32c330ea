/* The one bounds-checked reader of AMQP types on the per-message path. It copies nothing: values
 * point into the bytes being read. Any thread. */
#ifndef TG_AMQP_CURSOR_H
#define TG_AMQP_CURSOR_H

#include "amqp/formats.h"

#include <tripgate/message.h>

enum {
    TG_AMQP_MAX_DEPTH = 64, /* of nested containers and descriptors */
    /* Array items that take no bytes, such as nulls, in one checked value or message. Ten bytes can
     * claim four billion of them. */
    TG_AMQP_MAX_EMPTY_ITEMS = 65536,
};

typedef struct tg_cursor {
    const uint8_t *at, *end;
} tg_cursor;

static inline tg_cursor tg_cursor_of(tg_bytes bytes)
{
    const uint8_t *start = (const uint8_t *)(bytes.data ? bytes.data : "");
    return (tg_cursor){start, start + bytes.len};
}

static inline size_t tg_cursor_left(const tg_cursor *cursor)
{
    return (size_t)(cursor->end - cursor->at);
}

/* The general cases of the two functions below. They return the end of the value, or NULL. */
const uint8_t *tg_cursor_read_any(tg_cursor cursor, tg_value *value);
const uint8_t *tg_cursor_skip_any(tg_cursor cursor);

/* Reads one value; a container's items are left for tg_value_items(). False if the value is cut
 * short or its format code is unknown, and the cursor is then of no further use. */
TG_MUST_USE static inline bool tg_cursor_read(tg_cursor *cursor, tg_value *value)
{
    const uint8_t *at = cursor->at;
    const size_t left = tg_cursor_left(cursor);
    if (left >= 2 && at[0] == TG_CODE_STRING8 && at[1] <= left - 2) {
        *value = (tg_value){
            .type = TG_TYPE_STRING, .code = at[0], .bytes = {(const char *)at + 2, at[1]}};
        cursor->at += 2 + at[1];
        return true;
    }
    const uint8_t *next = tg_cursor_read_any(*cursor, value);
    cursor->at = next ? next : cursor->end;
    return next != NULL;
}

/* Steps over one value, failing likewise. */
TG_MUST_USE static inline bool tg_cursor_skip(tg_cursor *cursor)
{
    const uint8_t *at = cursor->at;
    const size_t left = tg_cursor_left(cursor);
    if (TG_LIKELY(left >= 2)) {
        const int8_t step = tg_amqp_steps[at[0]];
        const size_t size = step == TG_STEP_SHORT ? 2 + (size_t)at[1] : (size_t)step;
        if (TG_LIKELY(size - 1 < left)) { /* steps of 0 and TG_STEP_OTHER wrap round */
            cursor->at += size;
            return true;
        }
    }
    const uint8_t *next = tg_cursor_skip_any(*cursor);
    cursor->at = next ? next : cursor->end;
    return next != NULL;
}

/* Steps over one value, checking everything inside it too. */
TG_MUST_USE bool tg_cursor_check(tg_cursor *cursor);

/* A check of several values under one allowance of empty items. Start from all zeroes. */
typedef struct tg_check {
    uint32_t empty_items;
    const char *limit_passed; /* after a failure: which, or NULL if the bytes are malformed */
} tg_check;

/* Checks one value that lies inside `depth` others. Returns its end, or NULL. */
const uint8_t *tg_check_value(tg_check *check, tg_cursor cursor, unsigned depth);

static inline bool tg_value_is_text(tg_value value)
{
    return value.type == TG_TYPE_STRING || value.type == TG_TYPE_SYMBOL;
}

/* The first value in `encoded`; NULL-typed if there is none or it is malformed. */
tg_value tg_value_decode(tg_bytes encoded);

#endif
