#include "handlers/cloudevents.h"

#include "base/json_string.h"
#include "base/media_type.h"
#include "base/utf8.h"
#include "handlers/metadata_json.h"

#include <inttypes.h>
#include <stdio.h>

typedef enum defaulted {
    SPECVERSION,
    ID,
    SOURCE,
    TYPE,
    SUBJECT, /* this and the next are only for a message that is no event */
    TIME,
    DEFAULTED_COUNT,
} defaulted;

static const char *const defaulted_names[DEFAULTED_COUNT] = {"specversion", "id",      "source",
                                                             "type",        "subject", "time"};

tg_attributes tg_attributes_of(const tg_message *message, const tg_fact_sheet *facts,
                               tg_random *random)
{
    return (tg_attributes){
        .facts = facts,
        .random = random,
        .own = tg_value_items(tg_message_map(message, TG_APPLICATION_PROPERTIES)),
        .content_type = tg_facts_get(facts, TG_FACT_CONTENT_TYPE),
    };
}

static bool is_blank(tg_value value)
{
    return value.type == TG_TYPE_NULL || (tg_value_is_bytes(value) && value.bytes.len == 0);
}

static tg_value either(const tg_attributes *attributes, tg_fact first, tg_fact second)
{
    const tg_value value = tg_facts_get(attributes->facts, first);
    return is_blank(value) ? tg_facts_get(attributes->facts, second) : value;
}

/* A random id, not a hash of the body: a service may drop an event whose id it has seen, and two
 * messages may have the same body. */
static tg_value make_up_id(tg_attributes *attributes)
{
    (void)snprintf(attributes->made_up_id, sizeof attributes->made_up_id,
                   "%016" PRIx64 "%016" PRIx64, tg_random_next(attributes->random),
                   tg_random_next(attributes->random));
    return tg_string_value(tg_bytes_of(attributes->made_up_id));
}

static tg_value default_of(tg_attributes *attributes, defaulted which)
{
    tg_value value;
    switch (which) {
    case SPECVERSION:
        return tg_string_value(TG_LITERAL("1.0"));
    case ID:
        value = either(attributes, TG_FACT_ID, TG_FACT_SEQUENCE_NUMBER);
        return is_blank(value) ? make_up_id(attributes) : value;
    case SOURCE:
        return tg_facts_get(attributes->facts, TG_FACT_SOURCE);
    case TYPE:
        value = either(attributes, TG_FACT_TYPE, TG_FACT_SUBJECT);
        return is_blank(value) ? tg_string_value(TG_LITERAL("tripgate.message")) : value;
    case SUBJECT:
        return tg_facts_get(attributes->facts, TG_FACT_SUBJECT);
    default:
        value = either(attributes, TG_FACT_CREATED_AT, TG_FACT_ENQUEUED_AT);
        return value.type == TG_TYPE_TIMESTAMP ? value : (tg_value){0};
    }
}

/* False if an earlier property, under another prefix, has already given this attribute. */
static bool note_given(tg_attributes *attributes, tg_bytes name)
{
    for (defaulted which = 0; which < DEFAULTED_COUNT; which++) {
        if (!tg_bytes_is(name, defaulted_names[which]))
            continue;
        const bool is_new = !(attributes->given >> which & 1);
        attributes->given |= 1U << which;
        return is_new;
    }
    return true;
}

bool tg_attributes_next(tg_attributes *attributes, tg_bytes *name, tg_value *value)
{
    while (tg_cloudevent_next_attribute(&attributes->own, name, value)) {
        if (!tg_bytes_is(*name, "datacontenttype")) {
            if (!is_blank(*value) && note_given(attributes, *name))
                return true;
        } else if (attributes->content_type.type == TG_TYPE_NULL && !is_blank(*value)) {
            attributes->content_type = *value;
        }
    }
    if ((attributes->given & (1U << SPECVERSION | 1U << DEFAULTED_COUNT)) == 1U << SPECVERSION)
        attributes->given |= 1U << SUBJECT | 1U << TIME;
    attributes->given |= 1U << DEFAULTED_COUNT; /* the message's own are done */
    for (defaulted which = 0; which < DEFAULTED_COUNT; which++) {
        if (attributes->given >> which & 1)
            continue;
        attributes->given |= 1U << which;
        *name = tg_bytes_of(defaulted_names[which]);
        *value = default_of(attributes, which);
        if (!is_blank(*value))
            return true;
    }
    return false;
}

/* An extension may be a boolean or an integer of 32 bits. All else is a string. */
static bool keeps_type(tg_bytes name, tg_value value)
{
    for (defaulted which = 0; which < DEFAULTED_COUNT; which++)
        if (tg_bytes_is(name, defaulted_names[which]))
            return false;
    return value.type == TG_TYPE_BOOL ||
           (value.type == TG_TYPE_UINT && value.as.u64 <= INT32_MAX) ||
           (value.type == TG_TYPE_INT && value.as.i64 >= INT32_MIN && value.as.i64 <= INT32_MAX);
}

/* `name` needs no escaping. */
static bool append_attribute(tg_buf *out, tg_bytes name, tg_value value, size_t limit)
{
    tg_buf_append(out, TG_LITERAL(",\""));
    tg_buf_append(out, name);
    tg_buf_append(out, TG_LITERAL("\":"));
    return !tg_value_is_text(value) && keeps_type(name, value)
               ? tg_append_value(out, tg_value_json, value, limit)
               : tg_append_as_json_string(out, &value, limit);
}

static bool append_trace(tg_buf *out, const tg_metadata *metadata, const tg_fact_sheet *facts,
                         size_t limit)
{
    tg_properties properties = tg_properties_of(metadata, facts);
    for (tg_value key, value; tg_properties_next(&properties, &key, &value);)
        continue;
    const tg_bytes parent = tg_trace_parent(&properties.trace), state = properties.trace.state;
    return parent.len == 0 ||
           (append_attribute(out, TG_LITERAL("traceparent"), tg_string_value(parent), limit) &&
            (state.len == 0 ||
             append_attribute(out, TG_LITERAL("tracestate"), tg_string_value(state), limit)));
}

static bool is_text_type(tg_bytes type)
{
    return tg_bytes_is_nocase(tg_bytes_cut(type, sizeof "text/" - 1), "text/") ||
           tg_media_type_has_syntax(type, "xml");
}

/* Appends the body as `data` or `data_base64`. Returns the content type that fits that form, for a
 * message that has none. */
static tg_bytes append_data(tg_buf *out, tg_bytes body, tg_bytes type)
{
    const size_t start = out->len;
    tg_buf_append(out, TG_LITERAL(",\"data\":"));
    if ((type.len == 0 || tg_media_type_has_syntax(type, "json")) &&
        tg_json_append_value(out, body))
        return TG_LITERAL("application/json");
    if ((type.len == 0 || is_text_type(type)) && tg_json_append_string(out, body))
        return TG_LITERAL("text/plain");
    out->len = start;
    tg_buf_append(out, TG_LITERAL(",\"data_base64\":"));
    tg_append_json_base64(out, body);
    return TG_LITERAL("application/octet-stream");
}

static bool append_wrapped(tg_buf *out, const tg_metadata *metadata, bool as_bytes,
                           tg_random *random)
{
    const size_t start = out->len, limit = start + TG_METADATA_JSON_MAX;
    tg_fact_sheet facts;
    tg_facts_read(&facts, metadata);
    tg_attributes attributes = tg_attributes_of(metadata->message, &facts, random);
    bool has_trace = false;
    tg_bytes name;
    for (tg_value value; tg_attributes_next(&attributes, &name, &value);) {
        has_trace |= tg_bytes_is(name, "traceparent") || tg_bytes_is(name, "tracestate");
        if (!append_attribute(out, name, value, limit))
            return false;
    }
    if (!has_trace && !append_trace(out, metadata, &facts, limit))
        return false;
    const tg_value encoding = tg_message_field(metadata->message, TG_FIELD_CONTENT_ENCODING);
    if (encoding.bytes.len > 0 &&
        !append_attribute(out, TG_LITERAL("contentencoding"), encoding, limit))
        return false;

    tg_value type = as_bytes ? tg_string_value(TG_LITERAL("application/octet-stream"))
                             : attributes.content_type;
    const tg_bytes body = tg_message_body(metadata->message);
    if (body.len > 0) {
        const tg_bytes fitting = append_data(out, body, tg_media_type(type.bytes));
        type = is_blank(type) ? tg_string_value(fitting) : type;
    }
    if (!is_blank(type) && !append_attribute(out, TG_LITERAL("datacontenttype"), type,
                                             out->len + TG_METADATA_JSON_MAX))
        return false;
    out->data[start] = '{';
    tg_buf_append(out, TG_LITERAL("}"));
    return true;
}

bool tg_cloudevent_append_json(tg_buf *out, tg_delivery *call, const tg_delivery *item,
                               tg_event_wrapping wrapping, tg_random *random)
{
    const tg_metadata metadata = tg_metadata_of(item, (tg_metadata_choice){0});
    const tg_cloudevent_mode mode = wrapping == TG_WRAP_AS_BYTES
                                        ? TG_CLOUDEVENT_BINARY
                                        : tg_cloudevent_mode_of(metadata.message);
    if (mode == TG_CLOUDEVENT_STRUCTURED ||
        (mode == TG_CLOUDEVENT_NONE && wrapping == TG_WRAP_UNLESS_EVENT)) {
        const tg_bytes event = tg_cloudevent_in_json(tg_message_body(metadata.message));
        tg_buf_append(out, event);
        if (event.data)
            return true;
    }
    if (mode == TG_CLOUDEVENT_STRUCTURED)
        (void)tg_delivery_fail(call, TG_DEAD_LETTER, "BadCloudEvent",
                               "its content type is " TG_CLOUDEVENT_JSON_TYPE
                               ", but its body is no JSON object with a specversion");
    else if (append_wrapped(out, &metadata, wrapping == TG_WRAP_AS_BYTES, random))
        return true;
    else
        (void)tg_metadata_refuse(call, TG_METADATA_JSON_MAX);
    return false;
}
