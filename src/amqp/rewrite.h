/* Makes a changed copy of a message. What is not changed is copied byte for byte. Any thread. */
#ifndef TG_AMQP_REWRITE_H
#define TG_AMQP_REWRITE_H

#include "amqp/message.h"

/* A NULL-typed value removes the field or key. Otherwise `code` picks the wire type, or is 0 for
 * the widest of `type`. A value read from any message may be used as it is. Of two edits to one
 * field or key, the later wins. */
typedef struct tg_field_edit {
    tg_field field;
    tg_value value;
} tg_field_edit;

typedef struct tg_map_edit {
    tg_map_section section;
    const char *key; /* written as a string in application properties, else as a symbol */
    tg_value value;
} tg_map_edit;

typedef struct tg_rewrite {
    const tg_field_edit *fields;
    size_t field_count;
    const tg_map_edit *entries;
    size_t entry_count;
    tg_bytes data_body; /* if present, one data section that replaces the body */
} tg_rewrite;

/* Appends the copy to `out`, without delivery annotations, which are for one hop only. Rewriting an
 * empty message builds a new one. A message that tg_message_parse() refused becomes the copy's data
 * section, so nothing of it is lost. `out` must not hold the message or a value of the edits. */
void tg_message_rewrite(const tg_message *message, const tg_rewrite *rewrite, tg_buf *out);

/* Appends a copy of a message that has a body, with `value` for that body and no other change. */
void tg_message_replace_value(const tg_message *message, tg_value value, tg_buf *out);

static inline tg_value tg_string_value(tg_bytes text)
{
    return (tg_value){.type = TG_TYPE_STRING, .bytes = text};
}

static inline tg_value tg_long_value(int64_t number)
{
    return (tg_value){.type = TG_TYPE_INT, .as.i64 = number};
}

static inline tg_value tg_timestamp_value(int64_t unix_ms)
{
    return (tg_value){.type = TG_TYPE_TIMESTAMP, .as.i64 = unix_ms};
}

#endif
