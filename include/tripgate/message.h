/* A read-only view of one AMQP 1.0 message.
 *
 * A message has been checked in full before a handler sees it, so nothing here fails. Values and
 * bytes point into the message. They are valid until the handler's call ends; in an observer or a
 * client's callback, until that returns; and in middleware, from `before` until `after` returns.
 * Copy what you need for longer. Any thread may read a message during that time. */
#ifndef TRIPGATE_MESSAGE_H
#define TRIPGATE_MESSAGE_H

#include <tripgate/types.h>

typedef struct tg_message tg_message;

typedef enum tg_type {
    TG_TYPE_NULL, /* also stands for "absent" */
    TG_TYPE_BOOL,
    TG_TYPE_UINT, /* ubyte to ulong */
    TG_TYPE_INT,  /* byte to long */
    TG_TYPE_FLOAT,
    TG_TYPE_DECIMAL,
    TG_TYPE_CHAR,
    TG_TYPE_TIMESTAMP,
    TG_TYPE_UUID,
    TG_TYPE_BINARY,
    TG_TYPE_STRING,
    TG_TYPE_SYMBOL,
    TG_TYPE_LIST,
    TG_TYPE_MAP,
    TG_TYPE_ARRAY,
    TG_TYPE_DESCRIBED, /* two items: the descriptor and the value */
} tg_type;

/* Fixed. */
typedef struct tg_value {
    tg_type type;
    uint8_t code; /* the AMQP format code, which gives the exact wire type */
    union {
        bool boolean;
        uint64_t u64; /* UINT and CHAR; the item count of a LIST, MAP, ARRAY or DESCRIBED */
        int64_t i64;  /* INT; Unix milliseconds for a TIMESTAMP */
        double f64;
    } as;
    tg_bytes bytes; /* DECIMAL, UUID, BINARY, STRING, SYMBOL; the encoded items of the others */
} tg_value;

/* A position among the items of a value. Its fields are private. Fixed. */
typedef struct tg_items {
    const uint8_t *at, *end;
    uint64_t left;
    uint8_t array_code;
} tg_items;

/* A map yields key, value, key, value. An array of described values yields them without the
 * descriptor that they share. A value that is not a container yields nothing. */
TG_API tg_items tg_value_items(tg_value container);
TG_API bool tg_items_next(tg_items *items, tg_value *item);

/* The value under a string or symbol key of a map; NULL-typed if there is none. */
TG_API tg_value tg_value_find(tg_value map, const char *key);

/* Both write as snprintf does and return the full length. Text is a string, symbol, char or binary
 * as it is, a uuid in its usual form, a timestamp in ISO 8601, null as nothing, and the rest as
 * JSON.
 *
 * The JSON is always valid. Binary is base64, bytes that are not UTF-8 become U+FFFD, NaN and
 * infinities are null, a map key that is not a string is quoted, and a described value is
 * {"descriptor":D,"value":V}. Service Bus's described DateTimeOffset, TimeSpan and Uri are strings
 * in both: 2024-03-05T10:20:30.000Z, 1.02:03:04.5000000 and the URI. */
TG_API size_t tg_value_text(tg_value value, char *out, size_t capacity);
TG_API size_t tg_value_json(tg_value value, char *out, size_t capacity);

/* For printing a peer's text. If `text` starts with a UTF-8 character that can steer a terminal or
 * forge a line (a control, a line separator or a change of writing direction), returns its length
 * and sets `point`. Otherwise 0. The JSON above escapes only the ASCII controls. */
TG_API size_t tg_text_control(tg_bytes text, uint32_t *point);

/* The fields of the header and properties sections, in wire order. */
typedef enum tg_field {
    TG_FIELD_DURABLE,
    TG_FIELD_PRIORITY,
    TG_FIELD_TTL,
    TG_FIELD_FIRST_ACQUIRER,
    TG_FIELD_DELIVERY_COUNT,
    TG_FIELD_MESSAGE_ID,
    TG_FIELD_USER_ID,
    TG_FIELD_TO,
    TG_FIELD_SUBJECT,
    TG_FIELD_REPLY_TO,
    TG_FIELD_CORRELATION_ID,
    TG_FIELD_CONTENT_TYPE,
    TG_FIELD_CONTENT_ENCODING,
    TG_FIELD_ABSOLUTE_EXPIRY_TIME,
    TG_FIELD_CREATION_TIME,
    TG_FIELD_GROUP_ID, /* the session id on Service Bus */
    TG_FIELD_GROUP_SEQUENCE,
    TG_FIELD_REPLY_TO_GROUP_ID,
    TG_FIELD_COUNT,
} tg_field;

TG_API tg_value tg_message_field(const tg_message *message, tg_field field);

typedef enum tg_map_section {
    TG_DELIVERY_ANNOTATIONS,
    TG_MESSAGE_ANNOTATIONS,
    TG_APPLICATION_PROPERTIES,
    TG_FOOTER,
    TG_MAP_SECTION_COUNT,
} tg_map_section;

/* A whole section as a map; NULL-typed if the message has none. */
TG_API tg_value tg_message_map(const tg_message *message, tg_map_section section);

/* One application property, or one message annotation. A retry copy stores some entries under other
 * names, such as RabbitMQ's x-routing-key. These two find them by the original name, while
 * tg_message_map() shows the copy as it is. */
TG_API tg_value tg_message_property(const tg_message *message, const char *name);
TG_API tg_value tg_message_annotation(const tg_message *message, const char *name);

typedef enum tg_body_kind {
    TG_BODY_NONE,
    TG_BODY_DATA,
    TG_BODY_SEQUENCE,
    TG_BODY_VALUE,
} tg_body_kind;

TG_API tg_body_kind tg_message_body_kind(const tg_message *message);

/* The body as bytes: data sections joined, a string or binary value as it is, any other value as
 * JSON, sequences as one JSON array, and no body or a null value as zero bytes. A single data
 * section, string or binary is not copied. The other forms are built on first use, so two threads
 * must not make the first call at once. */
TG_API tg_bytes tg_message_body(const tg_message *message);

/* The body's sections as they were sent. Start with *position = 0; false after the last. */
TG_API bool tg_message_body_section(const tg_message *message, size_t *position, tg_value *section);

/* The whole message as it came off the wire. */
TG_API tg_bytes tg_message_encoded(const tg_message *message);

#endif
