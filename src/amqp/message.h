/* The inside of a message view: where each part of an encoded message lies. One thread at a time.
 */
#ifndef TG_AMQP_MESSAGE_H
#define TG_AMQP_MESSAGE_H

#include "amqp/cursor.h"

/* Positions are offsets into `encoded`, so the view stays valid when `encoded.data` is pointed at a
 * copy. Only `encoded` and `shows_moved` are for other modules. All zeroes is an empty message. */
struct tg_message {
    tg_bytes encoded;
    uint32_t fields[TG_FIELD_COUNT];     /* 0 when absent */
    uint32_t maps[TG_MAP_SECTION_COUNT]; /* 0 when absent */
    uint32_t body_start, body_end;       /* around all its sections */
    uint32_t plain_body;                 /* where a body that needs no building starts, else 0 */
    uint8_t body_kind;                   /* a tg_body_kind */
    bool refused;                        /* by tg_message_parse() */
    bool shows_moved;                    /* lookups by name try the TG_MOVED_* names first */
    tg_buf built_body;                   /* a body that had to be joined or turned into JSON */
};

/* In a copy of a message, a property or annotation that a broker would act on is moved to an
 * application property, named by one of these prefixes and the original name. */
#define TG_MOVED_PROPERTY_PREFIX "tripgate-property-"
#define TG_MOVED_ANNOTATION_PREFIX "tripgate-annotation-"

/* Checks all of `encoded`, which it borrows, and overwrites the view. On failure the error says
 * what is malformed, and the view has `encoded` and no fields. */
TG_MUST_USE bool tg_message_parse(tg_message *message, tg_bytes encoded, tg_error *error);

/* For a name that a user has typed: the exact one if it is there, or else in any letter case. */
tg_value tg_message_property_any_case(const tg_message *message, const char *name);

/* Whether tg_message_field() would give a value, at less cost. */
static inline bool tg_message_has_field(const tg_message *message, tg_field field)
{
    const uint32_t offset = message->fields[field];
    return offset != 0 && (uint8_t)message->encoded.data[offset] != TG_CODE_NULL;
}

/* Frees what tg_message_body() built; call it before the view is parsed into again or dropped. */
static inline void tg_message_fini(tg_message *message)
{
    if (TG_UNLIKELY(message->built_body.data))
        tg_buf_fini(&message->built_body);
}

#endif
