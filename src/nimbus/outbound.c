/* Everything that an endpoint sends, in NimBus's wire format. */
#include "brokers/copy.h"
#include "nimbus/job.h"
#include "servicebus/wire.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>
#include <tripgate/tripgate.h>

#define EMPTY_BODY "{\"EventContent\":null,\"ErrorContent\":null}"
enum {
    ENTRIES_MAX = 40,
    REPLY_LIFE_MS = 5 * 60 * 1000,
    HEAD_ROOM = 768, /* what the sections before the body usually take */
    TIME_TEXT_SIZE = 40,
};

/* A message in the making. */
typedef struct draft {
    tg_map_edit entries[ENTRIES_MAX];
    size_t count;
    tg_value correlation_id;
    bool keeps_reply_address;
    tg_bytes body;
    tg_buf built_body;
    char texts[2][TG_SB_TEXT_MAX];
    char time[TIME_TEXT_SIZE];
} draft;

static tg_value text_value(tg_bytes text)
{
    return text.data ? tg_string_value(text) : (tg_value){0};
}

static tg_value int_value(int64_t number)
{
    return (tg_value){.type = TG_TYPE_INT, .code = TG_CODE_INT, .as.i64 = number};
}

static void add(draft *out, const char *name, tg_value value)
{
    TG_ASSERT(out->count < ENTRIES_MAX);
    if (value.type != TG_TYPE_NULL)
        out->entries[out->count++] = (tg_map_edit){TG_APPLICATION_PROPERTIES, name, value};
}

static void add_text(draft *out, const char *name, const char *text)
{
    add(out, name, text_value(tg_bytes_of(text)));
}

static void add_clean(draft *out, const char *name, tg_bytes text, size_t slot)
{
    if (text.data)
        add(out, name, tg_string_value(tg_sb_clean_text(text, out->texts[slot])));
}

static void pass_on(draft *out, const tg_nimbus_inbound *in, tg_nimbus_property property)
{
    add(out, tg_nimbus_property_names[property].data, text_value(in->properties[property]));
}

static tg_value or_self(tg_bytes text)
{
    return tg_string_value(text.data ? text : TG_LITERAL("self"));
}

static void address(draft *out, const tg_nimbus_inbound *in, const char *to, tg_bytes type,
                    uint32_t retry_count)
{
    const tg_bytes originating = in->properties[TG_NIMBUS_ORIGINATING_ID];
    const bool is_origin = !originating.data || tg_bytes_is_nocase(originating, "self");
    add_text(out, "To", to);
    add(out, "MessageType", tg_string_value(type));
    add(out, "EventId", or_self(in->properties[TG_NIMBUS_EVENT_ID]));
    pass_on(out, in, TG_NIMBUS_EVENT_TYPE);
    add(out, "OriginatingMessageId", or_self(is_origin ? in->message_id : originating));
    add(out, "ParentMessageId", or_self(in->message_id));
    add(out, "OriginatingFrom", or_self(in->properties[TG_NIMBUS_FROM]));
    add(out, "RetryCount", int_value(retry_count));
    for (tg_nimbus_property each = TG_NIMBUS_ROUTING_KEY; each < TG_NIMBUS_PROPERTY_COUNT; each++)
        pass_on(out, in, each);
}

static void append_json(tg_buf *out, const char *before, tg_bytes text)
{
    const tg_value value = text_value(text);
    const size_t size = tg_value_json(value, NULL, 0) + 1;
    tg_buf_append(out, tg_bytes_of(before));
    out->len += tg_value_json(value, tg_buf_reserve(out, size), size);
}

static void append_event(tg_buf *body, const tg_nimbus_inbound *in, tg_bytes event_json)
{
    append_json(body, "{\"EventTypeId\":", in->properties[TG_NIMBUS_EVENT_TYPE]);
    append_json(body, ",\"EventJson\":", event_json);
    tg_buf_append(body, TG_LITERAL("}"));
}

static const char *time_text(draft *out, const tg_nimbus_job *job, uint64_t from_now_ns)
{
    const int64_t now_ms = tg_sched_unix_ms(job->nimbus->stage.host.sched);
    (void)tg_value_text(tg_timestamp_value(now_ms + (int64_t)(from_now_ns / TG_MILLISECOND)),
                        out->time, sizeof out->time);
    return out->time;
}

/* The time that .NET's DateTime has until it is set. A heartbeat is answered however it reads. */
static const char *time_sent(const json_t *heartbeat, const char *key)
{
    const char *time = json_string_value(json_object_get(heartbeat, key));
    return time ? time : "0001-01-01T00:00:00";
}

static const char *endpoint_name(const tg_nimbus *nimbus)
{
    return nimbus->proven_name ? nimbus->proven_name : nimbus->policy->nimbus_endpoint;
}

static void append_heartbeat(draft *out, const tg_nimbus_job *job)
{
    const tg_bytes received = job->in.event_json;
    const char *now = time_text(out, job, 0);
    json_t *asked = json_loadb(received.data, received.len, 0, NULL);
    json_t *answer = json_pack("{s:s,s:s,s:s,s:s,s:s,s:s+}", "ForwardSendTime",
                               time_sent(asked, "ForwardSendTime"), "ForwardReceivedTime", now,
                               "BackwardSendTime", now, "BackwardReceivedTime",
                               time_sent(asked, "BackwardReceivedTime"), "Endpoint",
                               endpoint_name(job->nimbus), "SdkVersion", "tripgate ", tg_version());
    char *text = json_dumps(answer, JSON_COMPACT);
    append_event(&out->built_body, &job->in, tg_bytes_of(text));
    free(text);
    json_decref(answer);
    json_decref(asked);
}

static void build_body(draft *out, const tg_nimbus_job *job, const tg_buf *error_text)
{
    const tg_nimbus_inbound *in = &job->in;
    tg_buf *body = &out->built_body;
    tg_buf_append(body, TG_LITERAL("{\"EventContent\":"));
    if (job->without_payload)
        append_event(body, in, (tg_bytes){0});
    else if (in->kind == TG_NIMBUS_HEARTBEAT)
        append_heartbeat(out, job);
    else if (in->event_json.data || in->content_type_id.data)
        append_event(body, in, in->event_json);
    else
        tg_buf_append(body, TG_LITERAL("null"));
    if (error_text) {
        append_json(body, ",\"ErrorContent\":{\"ErrorText\":", tg_buf_bytes(error_text));
        append_json(body, ",\"ErrorType\":", tg_delivery_reason(job->delivery));
        tg_buf_append(body, TG_LITERAL(",\"ExceptionStackTrace\":null,\"ExceptionSource\":null}}"));
    } else {
        tg_buf_append(body, TG_LITERAL(",\"ErrorContent\":null}"));
    }
    out->body = tg_buf_bytes(body);
}

/* A CloudEvent goes into NimBus's envelope, since .NET keeps no content type on a copy. */
static void carry_event(draft *out, const tg_nimbus_job *job)
{
    if (job->in.cloudevent_mode != TG_CLOUDEVENT_NONE)
        build_body(out, job, NULL);
    else if (job->in.body.len > 0)
        out->body = job->in.body;
}

static void add_error(draft *out, const tg_nimbus_job *job)
{
    tg_buf text = {0};
    tg_delivery_describe_dead_letter(job->delivery, &text);
    build_body(out, job, &text);
    if (job->dead_letter_reason) {
        add_clean(out, TG_SB_REASON_PROPERTY, tg_bytes_of(job->dead_letter_reason), 0);
        /* The Resolver knows a dead letter by its description, so that is never empty. */
        add_clean(out, TG_SB_DESCRIPTION_PROPERTY,
                  text.len > 0 ? tg_buf_bytes(&text) : tg_bytes_of(job->dead_letter_reason), 1);
    }
    tg_buf_fini(&text);
}

static void add_handoff(draft *out, const tg_nimbus_job *job)
{
    const tg_handoff *handoff = &job->delivery->explanation.handoff;
    add_clean(out, "HandoffReason", tg_bytes_of(handoff->reason), 0);
    add_clean(out, "ExternalJobId", tg_bytes_of(handoff->job_id), 1);
    if (handoff->expected_ns > 0)
        add_text(out, "ExpectedBy", time_text(out, job, handoff->expected_ns));
}

static void draft_response(draft *out, const tg_nimbus_job *job)
{
    static const char *const types[] = {
        [TG_RESPONSE_RESOLUTION] = "ResolutionResponse",
        [TG_RESPONSE_UNSUPPORTED] = "UnsupportedResponse",
        [TG_RESPONSE_PENDING_HANDOFF] = "PendingHandoffResponse",
        [TG_RESPONSE_SKIP] = "SkipResponse",
        [TG_RESPONSE_DISCARD] = "SkipResponse",
        [TG_RESPONSE_DEFERRAL] = "DeferralResponse",
        [TG_RESPONSE_ERROR] = "ErrorResponse",
    };
    const tg_nimbus_inbound *in = &job->in;
    const uint64_t spent_ns = job->nimbus->stage.host.sched->now_ns - job->began_ns;
    address(out, in, "Resolver", tg_bytes_of(types[job->response]), in->retry_count);
    add(out, "QueueTimeMs", tg_long_value(TG_MAX(job->queued_ms, 0)));
    add(out, "ProcessingTimeMs", tg_long_value((int64_t)(spent_ns / TG_MILLISECOND)));
    if (in->kind == TG_NIMBUS_HEARTBEAT)
        add_text(out, "From", endpoint_name(job->nimbus));
    if (job->response == TG_RESPONSE_PENDING_HANDOFF)
        add_handoff(out, job);

    if (job->response >= TG_RESPONSE_DISCARD)
        add_error(out, job);
    else if (job->without_payload || in->kind == TG_NIMBUS_HEARTBEAT)
        build_body(out, job, NULL);
    else if (job->response != TG_RESPONSE_SKIP)
        carry_event(out, job);
}

/* A request keeps its reply address and its correlation id, so that it can still be answered. */
static void make_copy(draft *out, const tg_nimbus_job *job)
{
    const tg_message *message = &job->delivery->message;
    const tg_bytes inbox_id = tg_nimbus_inbox_id(&job->in), first_id = tg_nimbus_first_id(&job->in);
    add(out, "InboxMessageId", text_value(inbox_id));
    if (!tg_bytes_equal(first_id, inbox_id))
        add(out, tg_nimbus_property_names[TG_NIMBUS_FIRST_ID].data, text_value(first_id));
    carry_event(out, job);
    out->keeps_reply_address = tg_nimbus_reply_address(message).data != NULL;
    if (out->keeps_reply_address)
        out->correlation_id = tg_message_field(message, TG_FIELD_CORRELATION_ID);
}

static void draft_retry(draft *out, const tg_nimbus_job *job)
{
    const tg_history *history = &job->retry_history;
    address(out, &job->in, "Retry", TG_LITERAL("RetryRequest"), history->spent);
    make_copy(out, job);
    tg_history_write(history, out->entries + out->count);
    out->count += TG_HISTORY_EDITS;
    out->entries[out->count++] = (tg_map_edit){TG_MESSAGE_ANNOTATIONS, TG_SB_DUE_ANNOTATION,
                                               tg_timestamp_value(job->retry_due_ms)};
}

static void draft_parked(draft *out, const tg_nimbus_job *job)
{
    const tg_nimbus_inbound *in = &job->in;
    address(out, in, "Deferred", in->properties[TG_NIMBUS_MESSAGE_TYPE], in->retry_count);
    pass_on(out, in, TG_NIMBUS_FROM);
    add(out, "OriginalSessionId", tg_string_value(in->session_id));
    add(out, tg_nimbus_property_names[TG_NIMBUS_POSITION].data, int_value(job->position));
    add(out, tg_nimbus_property_names[TG_NIMBUS_OWN_POSITION].data, int_value(job->position));
    if (tg_nimbus_is_blocked(job))
        add_text(out, tg_nimbus_property_names[TG_NIMBUS_BEHIND_BLOCK].data, "true");
    make_copy(out, job);
    out->correlation_id = tg_message_field(&job->delivery->message, TG_FIELD_CORRELATION_ID);
}

/* Without a From, the topic's forwarding rules would take it for a new event of its type. */
static void draft_request(draft *out, const tg_nimbus_job *job, const char *to, tg_bytes type)
{
    address(out, &job->in, to, type, 0);
    add_text(out, "From", endpoint_name(job->nimbus));
    if (job->backstop != 0)
        add(out, TG_NIMBUS_BACKSTOP_PROPERTY, tg_long_value(job->backstop));
}

/* Of the Manager's requests, these two lift a block without another call. */
static void draft_release(draft *out, const tg_nimbus_job *job)
{
    const bool is_resolved = job->response == TG_RESPONSE_RESOLUTION;
    address(out, &job->in, endpoint_name(job->nimbus),
            tg_bytes_of(is_resolved ? "HandoffCompletedRequest" : "SkipRequest"), 0);
    add_text(out, "From", "Manager");
    carry_event(out, job);
}

static void write_draft(const tg_nimbus_job *job, unsigned step, tg_buf *out)
{
    static const tg_message empty;
    const tg_message *received = &job->delivery->message;
    draft message; /* too large to clear for each event */
    message.count = 0;
    message.correlation_id = text_value(job->in.message_id);
    message.keeps_reply_address = false;
    message.body = TG_LITERAL(EMPTY_BODY);
    message.built_body = (tg_buf){0};
    if (step == TG_DO_RESPOND)
        draft_response(&message, job);
    else if (step == TG_DO_SCHEDULE)
        draft_retry(&message, job);
    else if (step == TG_DO_PARK)
        draft_parked(&message, job);
    else if (step == TG_DO_ASK_TO_RELEASE)
        draft_release(&message, job);
    else if (step == TG_DO_WAKE) /* the Resolver is not told, and .NET completes it unread */
        draft_request(&message, job, "Continuation", TG_LITERAL("ContinuationRequest"));
    else
        draft_request(&message, job, "DeferredProcessor", TG_LITERAL("ProcessDeferredRequest"));

    tg_field_edit fields[4] = {{TG_FIELD_CORRELATION_ID, message.correlation_id},
                               {TG_FIELD_GROUP_ID, tg_string_value(job->in.session_id)}};
    size_t field_count = 2;
    if (message.keeps_reply_address) {
        fields[field_count++] =
            (tg_field_edit){TG_FIELD_REPLY_TO, tg_message_field(received, TG_FIELD_REPLY_TO)};
        fields[field_count++] = (tg_field_edit){
            TG_FIELD_REPLY_TO_GROUP_ID, tg_message_field(received, TG_FIELD_REPLY_TO_GROUP_ID)};
    }
    const tg_rewrite rewrite = {fields, field_count, message.entries, message.count, message.body};
    (void)tg_buf_reserve(out, HEAD_ROOM + message.body.len);
    tg_message_rewrite(&empty, &rewrite, out);
    tg_buf_fini(&message.built_body);
}

static void make_id(const tg_nimbus_job *job, char id[static TG_NIMBUS_ID_SIZE])
{
    tg_random *random = &job->nimbus->stage.host.sched->random;
    const uint64_t high = tg_random_next(random);
    (void)snprintf(id, TG_NIMBUS_ID_SIZE, "%016" PRIx64 "%016" PRIx64, high,
                   tg_random_next(random));
}

void tg_nimbus_write_backstop(const tg_nimbus_job *job, int64_t due_ms,
                              char id[static TG_NIMBUS_ID_SIZE], tg_buf *out)
{
    tg_buf plain = {0};
    write_draft(job, TG_DO_REQUEST_DRAIN, &plain);
    tg_message request;
    TG_ASSERT(tg_message_parse(&request, tg_buf_bytes(&plain), NULL));
    make_id(job, id);
    const tg_field_edit field = {TG_FIELD_MESSAGE_ID, tg_string_value(tg_bytes_of(id))};
    const tg_map_edit entries[] = {
        {TG_MESSAGE_ANNOTATIONS, TG_SB_DUE_ANNOTATION, tg_timestamp_value(due_ms)},
        {TG_APPLICATION_PROPERTIES, TG_NIMBUS_DUE_PROPERTY, tg_long_value(due_ms)},
        {TG_APPLICATION_PROPERTIES, TG_NIMBUS_BACKSTOP_PROPERTY, {0}},
    };
    tg_message_rewrite(&request, &(tg_rewrite){&field, 1, entries, TG_COUNT_OF(entries), {0}}, out);
    tg_buf_fini(&plain);
}

/* The parked event once more, with a new id and without the broker's stamps.
 *
 * A rule compares To with the endpoint's name in its exact letter case, and the topic drops what no
 * rule takes. So until a message has shown that spelling, the event goes by the rule for retries,
 * which fills in the name itself. */
static void write_parked_event(const tg_nimbus_job *job, unsigned step, tg_buf *out)
{
    const tg_nimbus *nimbus = job->nimbus;
    char id[TG_NIMBUS_ID_SIZE];
    make_id(job, id);
    const tg_field_edit fields[] = {
        {TG_FIELD_MESSAGE_ID, tg_string_value(tg_bytes_of(id))},
        {TG_FIELD_DELIVERY_COUNT, {0}},
        {TG_FIELD_TTL, {0}},
        {TG_FIELD_ABSOLUTE_EXPIRY_TIME, {0}},
    };
    const tg_map_edit entries[] = {
        {TG_MESSAGE_ANNOTATIONS, "x-opt-sequence-number", {0}},
        {TG_MESSAGE_ANNOTATIONS, "x-opt-enqueue-sequence-number", {0}},
        {TG_MESSAGE_ANNOTATIONS, "x-opt-enqueued-time", {0}},
        {TG_MESSAGE_ANNOTATIONS, "x-opt-locked-until", {0}},
        {TG_MESSAGE_ANNOTATIONS, "x-opt-message-state", {0}},
        {TG_MESSAGE_ANNOTATIONS, TG_SB_DUE_ANNOTATION, {0}},
        {TG_APPLICATION_PROPERTIES, tg_nimbus_property_names[TG_NIMBUS_BEHIND_BLOCK].data, {0}},
        /* These last two readdress it. */
        {TG_APPLICATION_PROPERTIES, "To",
         tg_string_value(tg_bytes_of(nimbus->proven_name ? nimbus->proven_name : "Retry"))},
        {TG_APPLICATION_PROPERTIES, "OriginalSessionId", {0}},
    };
    const tg_rewrite rewrite = {fields,
                                TG_COUNT_OF(fields),
                                entries,
                                TG_COUNT_OF(entries) - (step == TG_DO_REPUBLISH ? 0 : 2),
                                {0}};
    tg_message_rewrite(&job->delivery->message, &rewrite, out);
}

/* It has no property that a rule of the requester's topic could match, but for To. */
static void write_reply(const tg_nimbus_job *job, tg_buf *out)
{
    const tg_delivery *delivery = job->delivery;
    const tg_reply *given = &delivery->explanation.reply;
    const bool has_failed = job->response != TG_RESPONSE_RESOLUTION;
    char empty_object[] = "{}";
    tg_reply reply = {0};
    if (!has_failed && given->body.len > 0)
        reply = *given;
    else if (!has_failed) /* which .NET reads as an answer with nothing in it */
        reply.body = (tg_buf){.data = empty_object, .len = strlen(empty_object)};
    tg_buf plain = {0}, error_text = {0};
    tg_reply_write(delivery->presented ? delivery->presented : &delivery->message, delivery->source,
                   &reply, &plain);
    tg_message message;
    TG_ASSERT(tg_message_parse(&message, tg_buf_bytes(&plain), NULL));

    char *to = tg_format("%.*s-reply", TG_BYTES_ARGS(tg_nimbus_reply_address(&delivery->message)));
    draft properties = {0};
    add_text(&properties, "To", to);
    add_text(&properties, "ReplyStatus", has_failed ? "Error" : "Success");
    if (has_failed) {
        tg_delivery_describe(delivery, &error_text);
        add_clean(&properties, "ErrorType", tg_delivery_reason(delivery), 0);
        add_clean(&properties, "ErrorText", tg_buf_bytes(&error_text), 1);
    }
    const tg_field_edit life = {TG_FIELD_TTL, {.type = TG_TYPE_UINT, .as.u64 = REPLY_LIFE_MS}};
    tg_message_rewrite(&message, &(tg_rewrite){&life, 1, properties.entries, properties.count, {0}},
                       out);
    tg_message_fini(&message);
    tg_buf_fini(&plain);
    tg_buf_fini(&error_text);
    free(to);
}

void tg_nimbus_write(const tg_nimbus_job *job, unsigned step, tg_buf *out)
{
    if (step == TG_DO_REPLY)
        write_reply(job, out);
    else if (step == TG_DO_REPUBLISH || step == TG_DO_MOVE_BACK)
        write_parked_event(job, step, out);
    else
        write_draft(job, step, out);
}
