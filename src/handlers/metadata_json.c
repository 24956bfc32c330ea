#include "handlers/metadata_json.h"

#include "base/base64.h"
#include "base/json_string.h"
#include "base/units.h"

bool tg_append_as_json_string(tg_buf *out, const tg_value *value, size_t limit)
{
    if (TG_LIKELY(tg_value_is_text(*value) && out->len + value->bytes.len <= limit &&
                  tg_json_append_string(out, value->bytes)))
        return out->len <= limit;
    if (tg_value_is_bytes(*value))
        return tg_append_value(out, tg_value_json, *value, limit);
    tg_buf_append(out, TG_LITERAL("\""));
    if (tg_append_plain_value(out, value)) {
        tg_buf_append(out, TG_LITERAL("\""));
        return true;
    }
    out->len--;
    if (value->type == TG_TYPE_UUID)
        return tg_append_value(out, tg_value_json, *value, limit);
    tg_buf text = {0};
    const bool fits =
        tg_append_value(&text, tg_value_text, *value, TG_METADATA_JSON_MAX) &&
        tg_append_value(out, tg_value_json, tg_string_value(tg_buf_bytes(&text)), limit);
    tg_buf_fini(&text);
    return fits;
}

static bool append_typed(tg_buf *out, const tg_value *value, size_t limit)
{
    if (tg_value_is_text(*value) || value->type == TG_TYPE_TIMESTAMP)
        return tg_append_as_json_string(out, value, limit);
    return tg_append_plain_value(out, value) || tg_append_value(out, tg_value_json, *value, limit);
}

/* Every other fact is written as a string, whatever type the sender gave it. That includes the
 * sequence number, which on a partitioned entity has more digits than a JavaScript number keeps. */
static bool is_number(tg_fact fact)
{
    return fact == TG_FACT_ATTEMPT || fact == TG_FACT_DELIVERY_COUNT || fact == TG_FACT_TTL_MS;
}

static bool append_properties(tg_buf *out, tg_properties *properties, size_t limit)
{
    tg_buf_append(out, TG_LITERAL(",\"properties\":{"));
    const size_t start = out->len;
    for (tg_value key, value; tg_properties_next(properties, &key, &value);) {
        if (out->len > start)
            tg_buf_append(out, TG_LITERAL(","));
        if (!tg_append_as_json_string(out, &key, limit))
            return false;
        tg_buf_append(out, TG_LITERAL(":"));
        if (!append_typed(out, &value, limit))
            return false;
    }
    tg_buf_append(out, TG_LITERAL("}"));
    return true;
}

static void append_trace_member(tg_buf *out, tg_bytes name, tg_bytes ascii)
{
    tg_buf_append(out, name);
    TG_ASSERT(tg_json_append_string(out, ascii));
}

/* Each member comes after a comma. */
static bool append_members(tg_buf *out, const tg_metadata *metadata, size_t limit)
{
    tg_fact_sheet facts;
    tg_facts_read(&facts, metadata);
    for (uint32_t left = facts.shown; left;) {
        const tg_fact fact = tg_facts_take(&left);
        tg_buf_append(out, tg_fact_names[fact].member);
        if (!(is_number(fact) ? append_typed(out, &facts.values[fact], limit)
                              : tg_append_as_json_string(out, &facts.values[fact], limit)))
            return false;
    }
    tg_properties properties = tg_properties_of(metadata, &facts);
    const size_t before_properties = out->len;
    if (!append_properties(out, &properties, limit))
        return false;
    if (metadata->shown.limits_properties && !metadata->shown.properties)
        out->len = before_properties; /* they were read only for the trace */
    const tg_bytes parent = tg_trace_parent(&properties.trace);
    if (parent.len)
        append_trace_member(out, TG_LITERAL(",\"traceparent\":"), parent);
    if (parent.len && properties.trace.state.len)
        append_trace_member(out, TG_LITERAL(",\"tracestate\":"), properties.trace.state);
    return out->len <= limit;
}

/* False, with all from `start` on removed, if they do not fit. */
static bool fill_object(tg_buf *out, size_t start, const tg_metadata *metadata)
{
    if (TG_UNLIKELY(!append_members(out, metadata, start + TG_METADATA_JSON_MAX))) {
        out->len = start;
        return false;
    }
    return true;
}

/* Each member has come after a comma, and the first of those becomes the brace. */
static void close_object(tg_buf *out, size_t start)
{
    out->data[start] = '{';
    tg_buf_append(out, TG_LITERAL("}"));
}

bool tg_metadata_append_json(tg_buf *out, const tg_metadata *metadata, uint64_t call)
{
    const size_t start = out->len;
    if (call) {
        tg_buf_append(out, TG_LITERAL(",\"call\":"));
        tg_buf_append_number(out, call);
    }
    tg_buf_append(out, TG_LITERAL(",\"size\":"));
    tg_buf_append_number(out, tg_message_body(metadata->message).len);
    if (!fill_object(out, start, metadata))
        return false;
    close_object(out, start);
    return true;
}

void tg_append_json_base64(tg_buf *out, tg_bytes bytes)
{
    tg_buf_append(out, TG_LITERAL("\""));
    tg_buf_append_base64(out, bytes);
    tg_buf_append(out, TG_LITERAL("\""));
}

/* False, with nothing appended, if `write` cannot write the body. */
static bool append_body(tg_buf *out, tg_bytes member, bool (*write)(tg_buf *out, tg_bytes body),
                        tg_bytes body)
{
    const size_t start = out->len;
    tg_buf_append(out, member);
    if (write(out, body))
        return true;
    out->len = start;
    return false;
}

bool tg_metadata_append_with_body(tg_buf *out, const tg_metadata *metadata, bool as_json)
{
    const size_t start = out->len;
    if (!fill_object(out, start, metadata))
        return false;
    const tg_bytes body = tg_message_body(metadata->message);
    if (!(as_json && append_body(out, TG_LITERAL(",\"body_json\":"), tg_json_append_value, body)) &&
        !append_body(out, TG_LITERAL(",\"body\":"), tg_json_append_string, body)) {
        tg_buf_append(out, TG_LITERAL(",\"body_base64\":"));
        tg_append_json_base64(out, body);
    }
    close_object(out, start);
    return true;
}

tg_verdict tg_metadata_refuse(tg_delivery *delivery, size_t limit)
{
    return tg_delivery_fail(delivery, TG_DEAD_LETTER, "MetadataTooLarge",
                            "the message's properties need over %s as JSON",
                            tg_size_text(limit).text);
}
