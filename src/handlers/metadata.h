/* What every kind of handler is told about a message, besides its body. Any thread. */
#ifndef TG_HANDLERS_METADATA_H
#define TG_HANDLERS_METADATA_H

#include "amqp/rewrite.h"
#include "base/strings.h"
#include "base/time_text.h"
#include "call/trace.h"

#include <tripgate/handler.h>

/* --fields and --properties, checked. All zeroes shows everything. */
typedef struct tg_metadata_choice {
    uint32_t hidden_facts; /* a bit for each tg_fact */
    bool limits_properties;
    const tg_strings *properties; /* those shown if they are limited; NULL for none */
} tg_metadata_choice;

/* Borrows `properties`. */
TG_MUST_USE bool tg_metadata_choice_init(tg_metadata_choice *choice, const tg_strings *fields,
                                         const tg_strings *properties, tg_error *error);

typedef struct tg_metadata {
    const tg_message *message;
    tg_value id;
    uint32_t attempt;
    const char *source;
    tg_metadata_choice shown;
} tg_metadata;

static inline tg_metadata tg_metadata_of(const tg_delivery *delivery, tg_metadata_choice shown)
{
    return (tg_metadata){tg_delivery_message(delivery), tg_delivery_id(delivery),
                         tg_delivery_attempt(delivery), tg_delivery_source(delivery), shown};
}

/* The single values that a message may have. */
typedef enum tg_fact {
    TG_FACT_ATTEMPT,
    TG_FACT_SOURCE, /* for a copy in a retry queue, where its original failed */
    TG_FACT_ID,
    TG_FACT_CONTENT_TYPE, /* the message's, or JSON's if the body was turned into that */
    TG_FACT_CONTENT_ENCODING,
    TG_FACT_SESSION_ID,
    TG_FACT_CORRELATION_ID,
    TG_FACT_SUBJECT,
    TG_FACT_TO,
    TG_FACT_REPLY_TO,
    TG_FACT_REPLY_SESSION_ID,
    TG_FACT_USER_ID,
    TG_FACT_PARTITION_KEY,
    TG_FACT_SEQUENCE_NUMBER,
    TG_FACT_DELIVERY_COUNT, /* from 1 */
    TG_FACT_CREATED_AT,
    TG_FACT_ENQUEUED_AT,
    TG_FACT_EXPIRES_AT,
    TG_FACT_TTL_MS, /* only where the broker gives no time to count it from */
    TG_FACT_EXCHANGE,
    TG_FACT_ROUTING_KEY,
    TG_FACT_TYPE,
    TG_FACT_APP_ID,
    TG_FACT_COUNT,
} tg_fact;

/* A fact's name in each format. `header` ends in a colon and a space; `member` is quoted, with a
 * comma before and a colon after. */
typedef struct tg_fact_name {
    tg_bytes header, member;
    const char *variable;
} tg_fact_name;

extern const tg_fact_name tg_fact_names[TG_FACT_COUNT];

/* A message's facts, read in one pass. The facts that it lacks cost nothing to write out. */
typedef struct tg_fact_sheet {
    uint32_t present; /* a bit for each; the other values are not set */
    uint32_t shown;   /* those of them that --fields lets through */
    tg_value values[TG_FACT_COUNT];
    bool has_x_headers;
} tg_fact_sheet;

void tg_facts_read(tg_fact_sheet *facts, const tg_metadata *metadata);

/* NULL-typed if the message lacks it. */
static inline tg_value tg_facts_get(const tg_fact_sheet *facts, tg_fact fact)
{
    return facts->present >> fact & 1 ? facts->values[fact] : (tg_value){0};
}

static inline void tg_facts_set(tg_fact_sheet *facts, tg_fact fact, tg_value value)
{
    facts->values[fact] = value;
    facts->present = (facts->present & ~(1U << fact)) | (uint32_t)(value.type != TG_TYPE_NULL)
                                                            << fact;
}

/* Removes and returns the first fact of a set of bits that is not empty. */
static inline tg_fact tg_facts_take(uint32_t *set)
{
    const tg_fact fact = (tg_fact)__builtin_ctz(*set);
    *set &= *set - 1;
    return fact;
}

/* A walk through the properties that a handler is shown: RabbitMQ's `x-` headers, and then the
 * application properties. Those that record retries are left out, so that a retry is the same
 * request. After the last property, `trace` is complete, even if --properties hides the trace's
 * own. */
typedef struct tg_properties {
    tg_cursor x_headers, rest;
    tg_metadata_choice shown;
    tg_trace trace;
} tg_properties;

static inline tg_properties tg_properties_of(const tg_metadata *metadata,
                                             const tg_fact_sheet *facts)
{
    const tg_message *message = metadata->message;
    return (tg_properties){
        .x_headers = tg_cursor_of(facts->has_x_headers
                                      ? tg_message_map(message, TG_MESSAGE_ANNOTATIONS).bytes
                                      : (tg_bytes){0}),
        .rest = tg_cursor_of(tg_message_map(message, TG_APPLICATION_PROPERTIES).bytes),
        .shown = metadata->shown,
    };
}

TG_MUST_USE bool tg_properties_next(tg_properties *properties, tg_value *key, tg_value *value);

static inline bool tg_value_is_bytes(tg_value value)
{
    return value.type == TG_TYPE_STRING || value.type == TG_TYPE_SYMBOL ||
           value.type == TG_TYPE_BINARY;
}

/* Appends what `write`, which is tg_value_text() or tg_value_json(), makes of the value. False,
 * with nothing appended, if `out` would then be longer than `limit`. */
TG_MUST_USE bool tg_append_value(tg_buf *out, size_t (*write)(tg_value, char *, size_t),
                                 tg_value value, size_t limit);

/* Appends a count or a time as text, which needs no escaping anywhere. False for any other value.
 */
TG_MUST_USE static inline bool tg_append_plain_value(tg_buf *out, const tg_value *value)
{
    if (value->type == TG_TYPE_UINT || (value->type == TG_TYPE_INT && value->as.i64 >= 0))
        tg_buf_append_number(out, value->as.u64);
    else if (value->type == TG_TYPE_TIMESTAMP)
        out->len += tg_time_write(value->as.i64, tg_buf_reserve(out, TG_TIME_TEXT_MAX));
    else
        return false;
    return true;
}

#endif
