#include "handlers/http_request.h"

#include "base/base64.h"
#include "handlers/cloudevents.h"
#include "handlers/http_text.h"

#define LENGTH_NAME TG_LITERAL("Content-Length: ")
#define CRLF TG_LITERAL("\r\n")

static bool has_room(tg_http_writer *writer, size_t length)
{
    writer->overflowed |= writer->head.len + length > TG_HTTP_REQUEST_HEAD_MAX;
    return !writer->overflowed;
}

/* Valid until the next call. Empty if there is no room for it. */
static tg_bytes text_of(tg_http_writer *writer, tg_value value)
{
    if (tg_value_is_bytes(value))
        return has_room(writer, value.bytes.len) ? value.bytes : (tg_bytes){0};
    writer->text.len = 0;
    writer->overflowed |=
        !tg_append_value(&writer->text, tg_value_text, value, TG_HTTP_REQUEST_HEAD_MAX);
    return tg_buf_bytes(&writer->text);
}

static void append_value(tg_http_writer *writer, const tg_value *value)
{
    if (!tg_append_plain_value(&writer->head, value))
        tg_http_append_value(&writer->head, text_of(writer, *value));
    tg_buf_append(&writer->head, CRLF);
}

static inline void append_as_is(tg_buf *head, tg_bytes name, tg_bytes value)
{
    tg_buf_append(head, name);
    tg_buf_append(head, value);
    tg_buf_append(head, CRLF);
}

/* Copies the message id, which runs from `start` to the current end of `head`, into
 * Idempotency-Key. */
static void append_idempotency_key(tg_buf *head, size_t start)
{
    const tg_bytes name = TG_LITERAL("Idempotency-Key: ");
    const size_t length = head->len - start;
    (void)tg_buf_reserve(head, name.len + length); /* so that the copy's source stays put */
    tg_buf_append(head, name);
    tg_buf_append(head, (tg_bytes){head->data + start, length});
}

static bool is_http_coding(tg_bytes name)
{
    static const char *const codings[] = {"gzip", "deflate", "br", "zstd", "compress", "x-gzip"};
    for (size_t i = 0; i < TG_COUNT_OF(codings); i++)
        if (tg_bytes_is_nocase(name, codings[i]))
            return true;
    return false;
}

static void append_facts(tg_http_writer *writer, const tg_fact_sheet *facts, uint32_t wanted)
{
    while (wanted) {
        const tg_fact fact = tg_facts_take(&wanted);
        const tg_value *value = &facts->values[fact];
        /* Many senders put a character set here, and web frameworks answer that with 415. */
        const bool is_coding = fact == TG_FACT_CONTENT_ENCODING && is_http_coding(value->bytes);
        tg_buf_append(&writer->head,
                      is_coding ? TG_LITERAL("Content-Encoding: ") : tg_fact_names[fact].header);
        const size_t start = writer->head.len;
        append_value(writer, value);
        if (fact == TG_FACT_ID)
            append_idempotency_key(&writer->head, start);
    }
}

static void append_properties(tg_http_writer *writer, tg_properties *properties, bool is_event)
{
    tg_buf *head = &writer->head;
    for (tg_value key, value;
         !writer->overflowed && tg_properties_next(properties, &key, &value);) {
        tg_bytes attribute;
        if (is_event && tg_cloudevent_attribute_name(key.bytes, &attribute))
            continue;
        tg_buf_append(head, TG_LITERAL("Tripgate-Property-"));
        tg_http_append_name(head, text_of(writer, key));
        tg_buf_append(head, TG_LITERAL(": "));
        append_value(writer, &value);
    }
    const tg_bytes parent = tg_trace_parent(&properties->trace);
    if (parent.len)
        append_as_is(head, TG_LITERAL("traceparent: "), parent);
    if (parent.len && properties->trace.state.len)
        append_as_is(head, TG_LITERAL("tracestate: "), properties->trace.state);
}

/* The binary mode of CloudEvents' HTTP binding. It may give the facts a content type. */
static void append_attributes(tg_http_writer *writer, const tg_message *message,
                              tg_fact_sheet *facts)
{
    tg_buf *head = &writer->head;
    tg_attributes attributes = tg_attributes_of(message, facts, writer->random);
    tg_bytes name;
    for (tg_value value; has_room(writer, 0) && tg_attributes_next(&attributes, &name, &value);) {
        tg_buf_append(head, TG_LITERAL("ce-"));
        tg_buf_append(head, name);
        tg_buf_append(head, TG_LITERAL(": "));
        if (value.type == TG_TYPE_BINARY)
            tg_buf_append_base64(head, text_of(writer, value));
        else
            tg_http_append_attribute(head, text_of(writer, value));
        tg_buf_append(head, CRLF);
    }
    tg_facts_set(facts, TG_FACT_CONTENT_TYPE, attributes.content_type);
}

static void append_message_headers(tg_http_writer *writer, const tg_http_target *target,
                                   const tg_metadata *request)
{
    tg_fact_sheet facts;
    tg_facts_read(&facts, request);
    const bool has_attributes = target->format->has_event_headers &&
                                tg_cloudevent_mode_of(request->message) <= TG_CLOUDEVENT_BINARY;
    if (has_attributes)
        append_attributes(writer, request->message, &facts);
    /* These two say how to read the body: --fields cannot hide them, and a format may have its own.
     */
    const uint32_t of_body = 1U << TG_FACT_CONTENT_TYPE | 1U << TG_FACT_CONTENT_ENCODING;
    const uint32_t replaced = target->format->write_body
                                  ? of_body
                                  : (uint32_t)target->fixes_content_type << TG_FACT_CONTENT_TYPE;
    append_facts(writer, &facts, facts.present & (facts.shown | of_body) & ~replaced);
    tg_properties properties = tg_properties_of(request, &facts);
    append_properties(writer, &properties, has_attributes);
}

bool tg_http_write_head(tg_http_writer *writer, const tg_http_target *target,
                        const tg_metadata *request, uint64_t length)
{
    tg_buf *head = &writer->head;
    head->len = 0;
    writer->overflowed = false;

    tg_buf_append(head, tg_buf_bytes(&target->head));
    tg_buf_append(head, LENGTH_NAME);
    tg_buf_append_number(head, length);
    tg_buf_append(head, CRLF);
    if (target->format->has_message_headers)
        append_message_headers(writer, target, request);
    tg_buf_append(head, CRLF);
    return has_room(writer, 0);
}

/* The spare room becomes white space before the value, which HTTP/1.1 allows. */
void tg_http_fill_in_length(char *head, const tg_http_target *target, uint64_t length)
{
    char *digits = head + target->head.len + LENGTH_NAME.len;
    size_t at = 0;
    while (digits[at] != '\r')
        digits[at++] = ' ';
    do
        digits[--at] = (char)('0' + length % 10);
    while (length /= 10);
}

void tg_http_writer_fini(tg_http_writer *writer)
{
    tg_buf_fini(&writer->head);
    tg_buf_fini(&writer->text);
}
