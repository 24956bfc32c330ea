/* A cursor over the fields of a described list, for the performatives on the per-message path.
 *
 * A field that is null or left out reads as absent. A malformed one does too, and spoils the
 * reader, so one tg_fields_ok() after the last field checks them all. Any thread. */
#ifndef TG_AMQP_FIELDS_H
#define TG_AMQP_FIELDS_H

#include "amqp/cursor.h"

/* The readers stay in registers only if every use is inlined. */
#define TG_FIELDS_INLINE static inline __attribute__((always_inline))

typedef enum tg_descriptor {
    TG_DESCRIPTOR_UNKNOWN,
    TG_DESCRIPTOR_OPEN = 0x10,
    TG_DESCRIPTOR_BEGIN,
    TG_DESCRIPTOR_ATTACH,
    TG_DESCRIPTOR_FLOW,
    TG_DESCRIPTOR_TRANSFER,
    TG_DESCRIPTOR_DISPOSITION,
    TG_DESCRIPTOR_DETACH,
    TG_DESCRIPTOR_END,
    TG_DESCRIPTOR_CLOSE,
    TG_DESCRIPTOR_ERROR = 0x1d,
    TG_DESCRIPTOR_ACCEPTED = 0x24,
    TG_DESCRIPTOR_REJECTED,
    TG_DESCRIPTOR_RELEASED,
    TG_DESCRIPTOR_MODIFIED,
    TG_DESCRIPTOR_SOURCE,
    TG_DESCRIPTOR_TARGET,
    TG_DESCRIPTOR_SASL_MECHANISMS = 0x40,
    TG_DESCRIPTOR_SASL_INIT,
    TG_DESCRIPTOR_SASL_OUTCOME = 0x44,
} tg_descriptor;

typedef struct tg_fields {
    const uint8_t *at, *end; /* `end` is also where whatever follows the list starts */
    int64_t left;            /* by the list's count; negative once spoilt */
    tg_descriptor descriptor;
} tg_fields;

/* Reads the described list at the start of `encoded`, in any of its encodings. */
tg_fields tg_fields_of(tg_bytes encoded);

/* The same, quicker for the encodings that peers choose for performatives. */
TG_FIELDS_INLINE tg_fields tg_fields_of_performative(const uint8_t *at, size_t size)
{
    if (TG_LIKELY(size >= 6 && at[0] == TG_CODE_DESCRIBED && at[1] == TG_CODE_SMALL_ULONG)) {
        if (TG_LIKELY(at[3] == TG_CODE_LIST8 && at[4] - (size_t)1 <= size - 6))
            return (tg_fields){at + 6, at + 5 + at[4], at[5], at[2]};
        if (at[3] == TG_CODE_LIST32 && size >= 12 &&
            tg_amqp_load32(at + 4) - (size_t)4 <= size - 12)
            return (tg_fields){at + 12, at + 8 + tg_amqp_load32(at + 4), tg_amqp_load32(at + 8),
                               at[2]};
    }
    const tg_fields other = tg_fields_of((tg_bytes){(const char *)at, size});
    return (tg_fields){other.at, other.end, other.left, other.descriptor};
}

TG_FIELDS_INLINE bool tg_fields_more(const tg_fields *fields)
{
    return fields->at != fields->end;
}

/* Whether the fields so far were well formed, and agree with the list's count. */
TG_FIELDS_INLINE bool tg_fields_ok(const tg_fields *fields)
{
    return tg_fields_more(fields) ? fields->left > 0 : fields->left == 0;
}

TG_FIELDS_INLINE void tg_fields_spoil(tg_fields *fields)
{
    fields->at = fields->end;
    fields->left = -1;
}

/* Steps over the next field's format code. */
TG_FIELDS_INLINE uint8_t tg_fields_code(tg_fields *fields)
{
    if (!tg_fields_more(fields))
        return TG_CODE_NULL;
    fields->left--;
    return *fields->at++;
}

/* False if it is absent, which leaves `number` alone. */
TG_FIELDS_INLINE bool tg_fields_uint(tg_fields *fields, uint32_t *number)
{
    const uint8_t code = tg_fields_code(fields);
    if (code == TG_CODE_UINT0) {
        *number = 0;
    } else if (code == TG_CODE_UINT && fields->end - fields->at >= 4) {
        *number = tg_amqp_load32(fields->at);
        fields->at += 4;
    } else if (code == TG_CODE_SMALL_UINT && tg_fields_more(fields)) {
        *number = *fields->at++;
    } else {
        if (code != TG_CODE_NULL)
            tg_fields_spoil(fields);
        return false;
    }
    return true;
}

/* An absent field reads as false. */
TG_FIELDS_INLINE bool tg_fields_bool(tg_fields *fields)
{
    const uint8_t code = tg_fields_code(fields);
    if (TG_LIKELY(code >= TG_CODE_NULL && code <= TG_CODE_FALSE))
        return code == TG_CODE_TRUE;
    if (code == TG_CODE_BOOLEAN && tg_fields_more(fields))
        return *fields->at++ != 0;
    tg_fields_spoil(fields);
    return false;
}

TG_FIELDS_INLINE tg_bytes tg_fields_binary(tg_fields *fields)
{
    const uint8_t code = tg_fields_code(fields);
    const size_t room = (size_t)(fields->end - fields->at);
    tg_bytes bytes = {0};
    if (TG_LIKELY(code == TG_CODE_BINARY8 && room > 0 && *fields->at < room)) {
        bytes = (tg_bytes){(const char *)fields->at + 1, *fields->at};
    } else if (code == TG_CODE_BINARY32 && room >= 4 && tg_amqp_load32(fields->at) <= room - 4) {
        bytes = (tg_bytes){(const char *)fields->at + 4, tg_amqp_load32(fields->at)};
    } else {
        if (code != TG_CODE_NULL)
            tg_fields_spoil(fields);
        return bytes;
    }
    fields->at = (const uint8_t *)bytes.data + bytes.len;
    return bytes;
}

/* A field of any type, still encoded, and checked all the way down. */
TG_FIELDS_INLINE tg_bytes tg_fields_encoded(tg_fields *fields)
{
    const uint8_t *start = fields->at;
    if (TG_LIKELY(tg_fields_code(fields) == TG_CODE_NULL))
        return (tg_bytes){0};
    tg_cursor cursor = {start, fields->end};
    if (!tg_cursor_check(&cursor)) {
        tg_fields_spoil(fields);
        return (tg_bytes){0};
    }
    fields->at = cursor.at;
    return (tg_bytes){(const char *)start, (size_t)(cursor.at - start)};
}

/* The field that lies `skipped` further on, still encoded. */
tg_bytes tg_fields_encoded_after(tg_fields *fields, unsigned skipped);

#endif
