#include "nimbus/inbound.h"

#include "base/json_reader.h"
#include "base/units.h"
#include "base/utf8.h"
#include "servicebus/wire.h"

#include <jansson.h>

#define NAME(text)                                                                                 \
    {                                                                                              \
        text, sizeof(text) - 1                                                                     \
    }

/* Numbers are never used, so none is too large for an integer. */
#define JSON_FLAGS (JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL)
enum {
    QUOTED_MAX = 100
};

const tg_bytes tg_nimbus_property_names[TG_NIMBUS_PROPERTY_COUNT] = {
    [TG_NIMBUS_MESSAGE_TYPE] = NAME("MessageType"),
    [TG_NIMBUS_EVENT_ID] = NAME("EventId"),
    [TG_NIMBUS_FROM] = NAME("From"),
    [TG_NIMBUS_TO] = NAME("To"),
    [TG_NIMBUS_EVENT_TYPE] = NAME("EventTypeId"),
    [TG_NIMBUS_ORIGINATING_ID] = NAME("OriginatingMessageId"),
    [TG_NIMBUS_PARENT_ID] = NAME("ParentMessageId"),
    [TG_NIMBUS_INBOX_ID] = NAME("InboxMessageId"),
    [TG_NIMBUS_FIRST_ID] = NAME("tripgate-first-id"),
    [TG_NIMBUS_RETRY_COUNT] = NAME("RetryCount"),
    [TG_NIMBUS_POSITION] = NAME("DeferralSequence"),
    [TG_NIMBUS_OWN_POSITION] = NAME("tripgate-deferral-sequence"),
    [TG_NIMBUS_BEHIND_BLOCK] = NAME("tripgate-behind-block"),
    [TG_NIMBUS_ROUTING_KEY] = NAME("RoutingKey"),
    [TG_NIMBUS_TRACE_PARENT] = NAME("traceparent"),
    [TG_NIMBUS_TRACE_STATE] = NAME("tracestate"),
    [TG_NIMBUS_DIAGNOSTIC_ID] = NAME("Diagnostic-Id"),
    [TG_NIMBUS_CLOUDEVENT_ID] = NAME("CloudEventId"),
    [TG_NIMBUS_CLOUDEVENT_SOURCE] = NAME("CloudEventSource"),
    [TG_NIMBUS_CLOUDEVENT_TYPE] = NAME("CloudEventType"),
    [TG_NIMBUS_CLOUDEVENT_SUBJECT] = NAME("CloudEventSubject"),
};

static const struct message_type {
    const char *name;
    tg_nimbus_kind kind;
    bool is_managers;
} message_types[] = {
    {"EventRequest", TG_NIMBUS_EVENT, false},
    {"RetryRequest", TG_NIMBUS_RETRY, false},
    {"ContinuationRequest", TG_NIMBUS_CONTINUATION, false},
    {"UnsupportedResponse", TG_NIMBUS_EVENT, false},
    {"ResubmissionRequest", TG_NIMBUS_RESUBMISSION, true},
    {"SkipRequest", TG_NIMBUS_SKIP, true},
    {"HandoffCompletedRequest", TG_NIMBUS_HANDOFF_COMPLETED, true},
    {"HandoffFailedRequest", TG_NIMBUS_HANDOFF_FAILED, true},
};

/* Absent unless it is a scalar with something in it. */
static tg_bytes text_of(tg_value value, char scalar[static TG_NIMBUS_SCALAR_TEXT_SIZE])
{
    tg_bytes text = value.bytes;
    if (value.type == TG_TYPE_NULL || value.type >= TG_TYPE_LIST)
        return (tg_bytes){0};
    if (value.type < TG_TYPE_BINARY) {
        const size_t length = tg_value_text(value, scalar, TG_NIMBUS_SCALAR_TEXT_SIZE);
        text = (tg_bytes){scalar, TG_MIN(length, TG_NIMBUS_SCALAR_TEXT_SIZE - 1)};
    }
    return text.len > 0 ? text : (tg_bytes){0};
}

/* -1 unless it is a number that .NET's int can still add to. */
static int32_t count_in(tg_bytes text)
{
    uint64_t count = 0;
    if (!text.data || (!tg_bytes_is(text, "0") && !tg_count_parse(text, &count, NULL)))
        return -1;
    return (int32_t)TG_MIN(count, INT32_MAX - 1);
}

static bool names_a_message(tg_bytes id)
{
    return id.data && !tg_bytes_is_nocase(id, "self");
}

/* NimBus v3 leaves no mark on a republished event but its parent. An event that a handler has
 * published has a parent too, but also the uuid that a forwarding rule gives it for an EventId,
 * which parking turns into a string. */
static bool is_republished(const tg_nimbus_inbound *in, tg_type event_id_type)
{
    const tg_bytes type = in->properties[TG_NIMBUS_MESSAGE_TYPE];
    const bool has_mark =
        in->position >= 0 || in->properties[TG_NIMBUS_INBOX_ID].data ||
        (names_a_message(in->properties[TG_NIMBUS_PARENT_ID]) && event_id_type != TG_TYPE_UUID);
    return has_mark && tg_bytes_is_nocase(type, "EventRequest");
}

void tg_nimbus_inbound_skim(tg_nimbus_inbound *in, const tg_message *message)
{
    tg_type event_id_type = TG_TYPE_NULL;
    tg_nimbus_inbound_fini(in);
    tg_cursor cursor = tg_cursor_of(tg_message_map(message, TG_APPLICATION_PROPERTIES).bytes);
    for (tg_value key, value; tg_cursor_read(&cursor, &key) && tg_cursor_read(&cursor, &value);) {
        for (size_t i = 0; i < TG_NIMBUS_PROPERTY_COUNT; i++) {
            if (!tg_bytes_equal(key.bytes, tg_nimbus_property_names[i]))
                continue;
            in->properties[i] = text_of(value, in->scalars[i]);
            if (i == TG_NIMBUS_EVENT_ID)
                event_id_type = value.type;
            break;
        }
    }
    in->message_id = text_of(tg_message_field(message, TG_FIELD_MESSAGE_ID),
                             in->scalars[TG_NIMBUS_PROPERTY_COUNT]);
    in->session_id = tg_message_field(message, TG_FIELD_GROUP_ID).bytes;
    const tg_sb_stamps stamps = tg_sb_stamps_of(message);
    in->sequence_number = stamps.sequence_number;
    in->enqueued_ms = stamps.enqueued_ms;
    const int32_t retry_count = count_in(in->properties[TG_NIMBUS_RETRY_COUNT]);
    in->retry_count = (uint32_t)TG_MAX(retry_count, 0);
    in->position = count_in(in->properties[TG_NIMBUS_POSITION]);
    if (in->position < 0)
        in->position = count_in(in->properties[TG_NIMBUS_OWN_POSITION]);
    in->is_republished = is_republished(in, event_id_type);
}

static tg_bytes carried_id(const tg_nimbus_inbound *in)
{
    const tg_bytes inferred = in->properties[TG_NIMBUS_FIRST_ID];
    return inferred.data ? inferred : in->properties[TG_NIMBUS_INBOX_ID];
}

/* NimBus v3 has no InboxMessageId. There the parent of a republished event or a first retry is the
 * message that was parked or failed, while a later retry's parent is the retry before it. */
tg_bytes tg_nimbus_first_id(const tg_nimbus_inbound *in)
{
    const tg_bytes *properties = in->properties;
    const bool is_retry = in->kind == TG_NIMBUS_RETRY;
    if (carried_id(in).data)
        return carried_id(in);
    if ((in->is_republished || (is_retry && in->retry_count == 1)) &&
        names_a_message(properties[TG_NIMBUS_PARENT_ID]))
        return properties[TG_NIMBUS_PARENT_ID];
    if (is_retry && names_a_message(properties[TG_NIMBUS_ORIGINATING_ID]))
        return properties[TG_NIMBUS_ORIGINATING_ID];
    return in->message_id;
}

bool tg_nimbus_was_parked_again(const tg_nimbus_inbound *in)
{
    const tg_bytes first = carried_id(in);
    return !tg_bytes_equal(in->properties[TG_NIMBUS_PARENT_ID],
                           first.data ? first : in->properties[TG_NIMBUS_ORIGINATING_ID]);
}

static tg_bytes bare(tg_bytes text)
{
    (void)tg_strip_prefix(&text, TG_BYTE_ORDER_MARK);
    return tg_bytes_trim(text);
}

/* Jansson goes deeper than the reader. */
static bool is_deep_json(tg_bytes text)
{
    json_t *tree = json_loadb(text.data, text.len, JSON_FLAGS, NULL);
    const bool is_json = tree != NULL;
    json_decref(tree);
    return is_json;
}

tg_bytes tg_nimbus_json_in(tg_bytes text)
{
    text = bare(text);
    tg_json json = tg_json_of(text);
    const bool is_whole = tg_json_skip(&json).len == text.len; /* so it has no second mark */
    const tg_json_fault fault = tg_json_finish(&json);
    const bool is_json = fault == TG_JSON_TOO_DEEP
                             ? is_deep_json(text)
                             : fault == TG_JSON_FINE && is_whole && tg_utf8_is_valid(text);
    return is_json ? text : (tg_bytes){0};
}

static tg_bytes string_in(const json_t *value)
{
    return (tg_bytes){json_string_value(value), json_string_length(value)};
}

/* .NET ignores the case of names. Clears `is_well_formed` for a value that is neither null nor of
 * the type. */
static json_t *member(json_t *object, const char *name, json_type type, bool *is_well_formed)
{
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value)
    {
        if (!tg_bytes_is_nocase(tg_bytes_of(key), name))
            continue;
        *is_well_formed &= json_typeof(value) == type || json_is_null(value);
        return value;
    }
    return NULL;
}

/* NULL, or what is wrong with the body. */
static const char *read_envelope(tg_nimbus_inbound *in)
{
    if (in->body.len == 0)
        return NULL;
    const tg_bytes text = bare(in->body);
    in->document = json_loadb(text.data, text.len, JSON_FLAGS, NULL);
    if (!in->document)
        return "is not JSON";
    bool is_good = json_is_object(in->document) || json_is_null(in->document);
    json_t *event = member(in->document, "EventContent", JSON_OBJECT, &is_good);
    json_t *failure = member(in->document, "ErrorContent", JSON_OBJECT, &is_good);
    in->content_type_id = string_in(member(event, "EventTypeId", JSON_STRING, &is_good));
    in->event_json = string_in(member(event, "EventJson", JSON_STRING, &is_good));
    in->error_text = string_in(member(failure, "ErrorText", JSON_STRING, &is_good));
    in->error_type = string_in(member(failure, "ErrorType", JSON_STRING, &is_good));
    return is_good ? NULL : "is JSON, but not in the shape of a NimBus message";
}

static void note_attribute(tg_nimbus_inbound *in, tg_bytes name, tg_value value)
{
    static const char *const names[] = {"id", "source", "type", "subject"};
    if (tg_bytes_is(name, "specversion"))
        in->has_known_version = tg_bytes_is(value.bytes, "1.0");
    for (size_t i = 0; i < TG_COUNT_OF(names); i++) {
        const size_t property = TG_NIMBUS_CLOUDEVENT_ID + i;
        if (tg_bytes_is(name, names[i]))
            in->properties[property] = text_of(value, in->scalars[property]);
    }
}

static void read_structured(tg_nimbus_inbound *in)
{
    const tg_bytes text = bare(in->body);
    in->document = json_loadb(text.data, text.len, JSON_FLAGS, NULL);
    const char *name;
    json_t *value;
    json_object_foreach(in->document, name, value)
    {
        note_attribute(in, tg_bytes_of(name),
                       (tg_value){.type = TG_TYPE_STRING, .bytes = string_in(value)});
    }
    /* As in .NET, data that is a string holds the event's JSON. */
    const json_t *data = json_object_get(in->document, "data");
    if (data && !json_is_null(data))
        in->event_json = json_is_string(data) ? string_in(data) : tg_cloudevent_data_in_json(text);
}

static void default_to(tg_nimbus_inbound *in, tg_nimbus_property property, tg_bytes text)
{
    if (!in->properties[property].data)
        in->properties[property] = text;
}

/* A producer outside NimBus sets none of its properties, so the attributes stand in for them. */
static void read_cloudevent(tg_nimbus_inbound *in, const tg_message *message)
{
    if (in->cloudevent_mode == TG_CLOUDEVENT_STRUCTURED) {
        read_structured(in);
    } else if (in->cloudevent_mode == TG_CLOUDEVENT_BINARY) {
        tg_items properties = tg_value_items(tg_message_map(message, TG_APPLICATION_PROPERTIES));
        tg_bytes name;
        for (tg_value value; tg_cloudevent_next_attribute(&properties, &name, &value);)
            note_attribute(in, name, value);
        in->event_json = in->body;
    }
    tg_bytes type = in->properties[TG_NIMBUS_CLOUDEVENT_TYPE];
    const char *dot = type.data ? memrchr(type.data, '.', type.len) : NULL;
    if (dot)
        type = (tg_bytes){dot + 1, (size_t)(type.data + type.len - dot - 1)};
    default_to(in, TG_NIMBUS_EVENT_TYPE, type);
    default_to(in, TG_NIMBUS_MESSAGE_TYPE, TG_LITERAL("EventRequest"));
    default_to(in, TG_NIMBUS_EVENT_ID, in->properties[TG_NIMBUS_CLOUDEVENT_ID]);
    default_to(in, TG_NIMBUS_EVENT_ID, in->message_id);
    default_to(in, TG_NIMBUS_FROM, in->properties[TG_NIMBUS_CLOUDEVENT_SOURCE]);
    default_to(in, TG_NIMBUS_FROM, TG_LITERAL("external"));
    default_to(in, TG_NIMBUS_TO, type);
    in->content_type_id = in->properties[TG_NIMBUS_EVENT_TYPE];
    if (!in->message_id.data)
        in->message_id = in->properties[TG_NIMBUS_CLOUDEVENT_ID];
}

/* It has to come back out of session state, which is JSON, just as it went in. */
static bool can_block(tg_bytes event_id)
{
    char clean[TG_SB_TEXT_MAX];
    return event_id.len <= TG_NIMBUS_EVENT_ID_MAX &&
           tg_bytes_equal(tg_sb_clean_text(event_id, clean), event_id);
}

static bool classify(tg_nimbus_inbound *in, tg_error *error)
{
    const tg_bytes name = in->properties[TG_NIMBUS_MESSAGE_TYPE];
    const tg_bytes from = in->properties[TG_NIMBUS_FROM];
    for (size_t i = 0; i < TG_COUNT_OF(message_types); i++) {
        const struct message_type *type = &message_types[i];
        if (!tg_bytes_is_nocase(name, type->name))
            continue;
        const bool is_heartbeat =
            type->kind == TG_NIMBUS_EVENT &&
            tg_bytes_is_nocase(in->properties[TG_NIMBUS_EVENT_TYPE], "NimBus.Platform.Heartbeat");
        in->kind = is_heartbeat ? TG_NIMBUS_HEARTBEAT : type->kind;
        return !type->is_managers || tg_bytes_is_nocase(from, "Manager") ||
               tg_fail(error, TG_ERROR_INVALID, "a %s must come from Manager, not from \"%.*s\"",
                       type->name, TG_BYTES_ARGS(tg_bytes_cut(from, QUOTED_MAX)));
    }
    return tg_fail(error, TG_ERROR_INVALID, "an endpoint takes no MessageType \"%.*s\"",
                   TG_BYTES_ARGS(tg_bytes_cut(name, QUOTED_MAX)));
}

bool tg_nimbus_inbound_read(tg_nimbus_inbound *in, const tg_message *message, tg_error *error)
{
    tg_nimbus_inbound_skim(in, message);
    in->body = tg_message_body(message);
    in->cloudevent_mode = tg_cloudevent_mode_of(message);
    const char *fault = NULL;
    if (in->cloudevent_mode == TG_CLOUDEVENT_NONE)
        fault = read_envelope(in);
    else
        read_cloudevent(in, message);
    default_to(in, TG_NIMBUS_EVENT_TYPE, in->content_type_id);

    for (size_t i = 0; i <= TG_NIMBUS_TO; i++) {
        if (!in->properties[i].data)
            return tg_fail(error, TG_ERROR_INVALID, "the property %s is missing",
                           tg_nimbus_property_names[i].data);
    }
    if (!can_block(in->properties[TG_NIMBUS_EVENT_ID]))
        return tg_fail(error, TG_ERROR_INVALID, "the EventId is not UTF-8 of at most %d bytes",
                       TG_NIMBUS_EVENT_ID_MAX);
    return classify(in, error) && (!fault || in->kind == TG_NIMBUS_HEARTBEAT ||
                                   tg_fail(error, TG_ERROR_INVALID, "the body %s", fault));
}

static const char *cloudevent_flaw(const tg_nimbus_inbound *in)
{
    if (in->cloudevent_mode == TG_CLOUDEVENT_STRUCTURED && !in->document)
        return "the structured CloudEvent is not JSON, or has a number or an escape out of range";
    if (!in->has_known_version)
        return "it is no CloudEvent of specversion 1.0, in JSON or in binary mode";
    for (size_t i = TG_NIMBUS_CLOUDEVENT_ID; i <= TG_NIMBUS_CLOUDEVENT_TYPE; i++) {
        if (!in->properties[i].data)
            return "the CloudEvent lacks its id, source or type";
    }
    return tg_nimbus_json_in(in->event_json).data ? NULL : "the CloudEvent's data is not JSON";
}

const char *tg_nimbus_inbound_flaw(const tg_nimbus_inbound *in)
{
    if (in->cloudevent_mode != TG_CLOUDEVENT_NONE)
        return cloudevent_flaw(in);
    if (!in->event_json.data)
        return "the body has no EventJson";
    if (in->content_type_id.len > 0 &&
        !tg_bytes_equal(in->content_type_id, in->properties[TG_NIMBUS_EVENT_TYPE]))
        return "the EventTypeId in the body differs from the property";
    return tg_nimbus_json_in(in->event_json).data ? NULL : "EventJson is not JSON";
}

void tg_nimbus_inbound_fini(tg_nimbus_inbound *in)
{
    json_decref(in->document);
    memset(in, 0, offsetof(tg_nimbus_inbound, scalars));
}
