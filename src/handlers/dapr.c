#include "handlers/dapr.h"

#include "brokers/dialect.h"
#include "handlers/batch_json.h"
#include "handlers/cloudevents.h"
#include "handlers/metadata_json.h"

tg_bytes tg_dapr_topic_of(const char *source)
{
    tg_bytes name = tg_bytes_of(source);
    (void)(tg_rabbitmq_strip_path(&name) || tg_strip_prefix(&name, "/"));
    const char *end = strcasestr(name.data, "/subscriptions/");
    return (tg_bytes){name.data, end ? (size_t)(end - name.data) : name.len};
}

/* Requests */

/* Dapr's publishers do not all give the message a content type. */
static bool write_event(tg_buf *out, tg_delivery *call, const tg_http_target *target,
                        tg_random *random)
{
    return tg_cloudevent_append_json(
        out, call, call, target->has_raw_payload ? TG_WRAP_AS_BYTES : TG_WRAP_UNLESS_EVENT, random);
}

static bool append_metadata(tg_buf *out, const tg_metadata *metadata)
{
    const size_t start = out->len, limit = start + TG_METADATA_JSON_MAX;
    tg_fact_sheet facts;
    tg_facts_read(&facts, metadata);
    tg_properties properties = tg_properties_of(metadata, &facts);
    for (tg_value key, value; tg_properties_next(&properties, &key, &value);) {
        if (out->len > start)
            tg_buf_append(out, TG_LITERAL(","));
        if (!tg_append_as_json_string(out, &key, limit))
            return false;
        tg_buf_append(out, TG_LITERAL(":"));
        if (!tg_append_as_json_string(out, &value, limit))
            return false;
    }
    return true;
}

static bool write_entry(tg_buf *out, tg_delivery *call, size_t index, const tg_http_target *target,
                        tg_random *random)
{
    const tg_delivery *item = tg_batch_item(call, index);
    const tg_metadata metadata = tg_metadata_of(item, target->shown);
    tg_buf_append(out, TG_LITERAL("{\"entryId\":\""));
    tg_buf_append_number(out, index);
    tg_buf_append(out, TG_LITERAL("\",\"metadata\":{"));
    if (!append_metadata(out, &metadata)) {
        (void)tg_metadata_refuse(call, TG_METADATA_JSON_MAX);
        return false;
    }
    if (target->has_raw_payload) {
        tg_buf_append(out, TG_LITERAL("},\"contentType\":\"application/octet-stream\",\"event\":"));
        tg_append_json_base64(out, tg_message_body(metadata.message));
    } else {
        tg_buf_append(out,
                      TG_LITERAL("},\"contentType\":\"" TG_CLOUDEVENT_JSON_TYPE "\",\"event\":"));
        if (!tg_cloudevent_append_json(out, call, item, TG_WRAP_UNLESS_EVENT, random))
            return false;
    }
    tg_buf_append(out, TG_LITERAL("}"));
    return true;
}

static bool write_bulk(tg_buf *out, tg_delivery *call, const tg_http_target *target,
                       tg_random *random)
{
    tg_buf_append(out, TG_LITERAL("{\"type\":\"com.dapr.event.sent.bulk\",\"id\":\""));
    tg_buf_append_number(out, tg_random_next(random));
    tg_buf_append(out, TG_LITERAL("\",\"metadata\":{},\"topic\":"));
    const tg_value topic = tg_string_value(tg_dapr_topic_of(tg_delivery_source(call)));
    TG_ASSERT(tg_append_as_json_string(out, &topic, SIZE_MAX));
    tg_buf_append(out, TG_LITERAL(",\"entries\":"));
    for (size_t i = 0; i < tg_batch_size(call); i++) {
        tg_buf_append(out, (tg_bytes){i ? "," : "[", 1});
        if (!write_entry(out, call, i, target, random))
            return false;
    }
    tg_buf_append(out, TG_LITERAL("]}"));
    return true;
}

/* Replies */

/* DROP dead-letters the message. Dapr does that only if a dead-letter topic is set, and otherwise
 * loses the message. */
static bool parse_status(tg_bytes name, tg_verdict *verdict)
{
    *verdict = tg_bytes_is_nocase(name, "SUCCESS") ? TG_COMPLETE
               : tg_bytes_is_nocase(name, "DROP")  ? TG_DEAD_LETTER
                                                   : TG_RETRY;
    return *verdict != TG_RETRY || tg_bytes_is_nocase(name, "RETRY");
}

static tg_verdict explain_status(tg_delivery *item, tg_verdict verdict, tg_bytes result)
{
    (void)result;
    if (verdict == TG_COMPLETE)
        return verdict;
    return verdict == TG_RETRY
               ? tg_delivery_fail(item, verdict, "DaprRetry", "the app answered RETRY")
               : tg_delivery_fail(item, verdict, "DaprDrop", "the app answered DROP");
}

/* As in Dapr, a reply that has no status in a string is a success, even if it is not JSON. */
static tg_verdict read_status(tg_delivery *call, tg_bytes body)
{
    tg_json json = tg_json_of(body);
    tg_bytes status = {0};
    if (!tg_json_enter(&json))
        return TG_COMPLETE;
    for (tg_bytes name; tg_json_next_member(&json, &name);) {
        /* A bulk reply to a single event: the app found no entries, so it has not handled the
         * message. */
        if (tg_json_name_is(name, "statuses"))
            return tg_delivery_fail(call, TG_UNAVAILABLE, "BadReply",
                                    "the app's subscription is a bulk one: set --batch");
        const bool is_status = tg_json_name_is(name, "status") && tg_json_is_next(&json, '"');
        const tg_bytes value = tg_json_skip(&json);
        status = is_status ? tg_json_unquoted(value) : status;
    }
    tg_verdict verdict = TG_COMPLETE;
    if (status.len > 0 && !parse_status(status, &verdict))
        return tg_delivery_fail(call, TG_RETRY, "BadVerdict",
                                "the app's status is not SUCCESS, RETRY or DROP");
    return explain_status(call, verdict, body);
}

static tg_verdict read_statuses(tg_delivery *call, tg_bytes body)
{
    static const tg_results_form form = {"statuses",   "entryId",      "status",
                                         parse_status, explain_status, .names_all = true};
    return tg_batch_read_results_as(&form, call, body.len ? body : TG_LITERAL("{}"));
}

const tg_http_format tg_dapr_format = {.has_message_headers = true,
                                       .content_type = TG_CLOUDEVENT_JSON_TYPE,
                                       .write_body = write_event,
                                       .read_reply = read_status,
                                       .retries_refusals = true};

const tg_http_format tg_dapr_bulk_format = {.content_type = "application/json",
                                            .write_body = write_bulk,
                                            .read_reply = read_statuses,
                                            .retries_refusals = true};
