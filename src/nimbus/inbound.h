/* A NimBus message as it was received, and the event that a handler is shown in its place. One
 * thread at a time. */
#ifndef TG_NIMBUS_INBOUND_H
#define TG_NIMBUS_INBOUND_H

#include "amqp/cloudevent.h"

typedef enum tg_nimbus_kind {
    TG_NIMBUS_EVENT,
    TG_NIMBUS_RETRY,
    TG_NIMBUS_RESUBMISSION,
    TG_NIMBUS_SKIP,
    TG_NIMBUS_HANDOFF_COMPLETED,
    TG_NIMBUS_HANDOFF_FAILED,
    TG_NIMBUS_CONTINUATION,
    TG_NIMBUS_HEARTBEAT,
} tg_nimbus_kind;

typedef enum tg_nimbus_property {
    TG_NIMBUS_MESSAGE_TYPE,
    TG_NIMBUS_EVENT_ID,
    TG_NIMBUS_FROM,
    TG_NIMBUS_TO, /* the last that is required */
    TG_NIMBUS_EVENT_TYPE,
    TG_NIMBUS_ORIGINATING_ID,
    TG_NIMBUS_PARENT_ID,
    TG_NIMBUS_INBOX_ID,
    TG_NIMBUS_FIRST_ID, /* on a copy of ours, where tg_nimbus_first_id() had to infer it */
    TG_NIMBUS_RETRY_COUNT,
    TG_NIMBUS_POSITION,
    TG_NIMBUS_OWN_POSITION, /* the same, under a name that NimBus v3 does not strip */
    TG_NIMBUS_BEHIND_BLOCK, /* on a copy that tripgate parked while its session was blocked */
    /* From here on, they go on every message that this one causes. */
    TG_NIMBUS_ROUTING_KEY,
    TG_NIMBUS_TRACE_PARENT,
    TG_NIMBUS_TRACE_STATE,
    TG_NIMBUS_DIAGNOSTIC_ID,
    TG_NIMBUS_CLOUDEVENT_ID,
    TG_NIMBUS_CLOUDEVENT_SOURCE,
    TG_NIMBUS_CLOUDEVENT_TYPE,
    TG_NIMBUS_CLOUDEVENT_SUBJECT,
    TG_NIMBUS_PROPERTY_COUNT,
} tg_nimbus_property;

/* Terminated, too. */
extern const tg_bytes tg_nimbus_property_names[TG_NIMBUS_PROPERTY_COUNT];

enum {
    TG_NIMBUS_SCALAR_TEXT_SIZE = 48,
    TG_NIMBUS_EVENT_ID_MAX = 512,
};

/* Starts as all zeroes. Views are absent where the message has nothing, and point into the message
 * or into this. */
typedef struct tg_nimbus_inbound {
    tg_bytes properties[TG_NIMBUS_PROPERTY_COUNT]; /* as text; some may come from the body */
    tg_bytes message_id, session_id;
    int64_t sequence_number, enqueued_ms;
    uint32_t retry_count;
    int32_t position;    /* among its session's parked events; -1 if it has none */
    bool is_republished; /* for a message in the endpoint's own subscription */

    /* Not set by tg_nimbus_inbound_skim(). */
    tg_nimbus_kind kind;
    tg_cloudevent_mode cloudevent_mode;
    bool has_known_version; /* of CloudEvents */
    tg_bytes body;
    tg_bytes content_type_id, event_json, error_text, error_type;
    struct json_t *document; /* the body */

    char scalars[TG_NIMBUS_PROPERTY_COUNT + 1][TG_NIMBUS_SCALAR_TEXT_SIZE];
} tg_nimbus_inbound;

/* Reads all that it can. False, with the reason, for a message that no endpoint may act on. */
TG_MUST_USE bool tg_nimbus_inbound_read(tg_nimbus_inbound *in, const tg_message *message,
                                        tg_error *error);

/* Reads the properties alone. */
void tg_nimbus_inbound_skim(tg_nimbus_inbound *in, const tg_message *message);

/* Leaves it ready for another message. */
void tg_nimbus_inbound_fini(tg_nimbus_inbound *in);

/* Why no handler can be given the event; NULL if one can. */
const char *tg_nimbus_inbound_flaw(const tg_nimbus_inbound *in);

/* The id that an event keeps over retries and parking. For a copy of NimBus v3's it is inferred,
 * and may be that of the event's ancestor. */
tg_bytes tg_nimbus_first_id(const tg_nimbus_inbound *in);

/* The earliest id that is certainly this event's. An inbox may record no other, or it would skip
 * the ancestor and its other descendants. */
static inline tg_bytes tg_nimbus_inbox_id(const tg_nimbus_inbound *in)
{
    const tg_bytes carried = in->properties[TG_NIMBUS_INBOX_ID];
    return carried.data ? carried : in->message_id;
}

/* Whether a parked event, or its republished copy, had been republished before it was parked. */
bool tg_nimbus_was_parked_again(const tg_nimbus_inbound *in);

/* The topic of the endpoint that awaits a reply to the message. Absent if none does. */
static inline tg_bytes tg_nimbus_reply_address(const tg_message *message)
{
    const tg_bytes topic = tg_message_field(message, TG_FIELD_REPLY_TO).bytes;
    return topic.len > 0 && tg_message_field(message, TG_FIELD_REPLY_TO_GROUP_ID).bytes.len > 0
               ? topic
               : (tg_bytes){0};
}

/* `text` without a byte order mark or the white space around it. Absent unless that is JSON. */
tg_bytes tg_nimbus_json_in(tg_bytes text);

/* The message that a handler sees. Starts as all zeroes, and keeps its memory. */
typedef struct tg_nimbus_event {
    tg_message message;
    tg_buf storage;
} tg_nimbus_event;

/* `in` is what `message` was read into, and has no flaw. */
void tg_nimbus_unwrap(tg_nimbus_event *event, const tg_nimbus_inbound *in,
                      const tg_message *message, const char *type_property);

#endif
