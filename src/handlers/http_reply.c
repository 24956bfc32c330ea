#include "handlers/http_reply.h"

#include "base/units.h"
#include "handlers/http_text.h"

#include <curl/curl.h>
#include <stdlib.h>

/* What on_headers_complete returns to llhttp. */
enum {
    HEAD_WITH_BODY = 0,
    HEAD_WITHOUT_BODY = 1,
    HEAD_REFUSED = -1
};

static tg_http_reply *reply_of(llhttp_t *parser)
{
    return TG_CONTAINER_OF(parser, tg_http_reply, parser);
}

static void forget_headers(tg_http_reply *reply)
{
    reply->name_len = 0;
    for (size_t i = 0; i < TG_REPLY_HEADER_COUNT; i++)
        reply->values[i].len = 0;
}

static int on_name(llhttp_t *parser, const char *at, size_t length)
{
    tg_http_reply *reply = reply_of(parser);
    if (reply->name_len + length <= sizeof reply->name)
        memcpy(reply->name + reply->name_len, at, length);
    reply->name_len += length;
    return 0;
}

static void keep_value(tg_http_reply *reply, tg_bytes text)
{
    tg_buf *value = reply->value;
    if (value)
        tg_buf_append(value,
                      (tg_bytes){text.data, TG_MIN(text.len, TG_REPLY_VALUE_MAX - value->len)});
}

static int on_value(llhttp_t *parser, const char *at, size_t length)
{
    keep_value(reply_of(parser), (tg_bytes){at, length});
    return 0;
}

static void begin_header(tg_http_reply *reply, tg_bytes name)
{
    reply->value = NULL;
    if (reply->status) /* a trailer */
        return;
    if (TG_IS_NAMED(name, "Retry-After"))
        reply->value = &reply->values[TG_REPLY_RETRY_AFTER];
    else if (TG_IS_NAMED(name, "Tripgate-Verdict"))
        reply->value = &reply->values[TG_REPLY_VERDICT];
    else if (TG_IS_NAMED(name, "Tripgate-Reason"))
        reply->value = &reply->values[TG_REPLY_REASON];
    else if (TG_IS_NAMED(name, "Tripgate-Description"))
        reply->value = &reply->values[TG_REPLY_DESCRIPTION];
    else if (TG_IS_NAMED(name, "Tripgate-Job-Id"))
        reply->value = &reply->values[TG_REPLY_JOB_ID];
    else if (TG_IS_NAMED(name, "Tripgate-Expected-In"))
        reply->value = &reply->values[TG_REPLY_EXPECTED_IN];
    else if (reply->body_max && TG_IS_NAMED(name, "Content-Type"))
        reply->value = &reply->values[TG_REPLY_CONTENT_TYPE];
    else if (reply->body_max && TG_IS_NAMED(name, "Content-Encoding"))
        reply->value = &reply->values[TG_REPLY_CONTENT_ENCODING];
    if (reply->value && reply->value->len)
        keep_value(reply, TG_LITERAL(", "));
}

static int on_name_complete(llhttp_t *parser)
{
    tg_http_reply *reply = reply_of(parser);
    begin_header(reply, (tg_bytes){reply->name, reply->name_len});
    reply->name_len = 0;
    return 0;
}

void tg_http_reply_add_header(tg_http_reply *reply, tg_bytes name, tg_bytes value)
{
    begin_header(reply, name);
    keep_value(reply, value);
}

bool tg_http_reply_end_head(tg_http_reply *reply, unsigned status)
{
    if (status >= 200) {
        reply->status = status;
        return true;
    }
    forget_headers(reply);
    if (status < 100)
        reply->problem = "a status below 100";
    else if (status == 101)
        reply->problem = "a switch of protocols";
    else if (++reply->interim > TG_REPLY_INTERIM_MAX)
        reply->problem = "over 100 interim replies";
    return !reply->problem;
}

static int on_head_complete(llhttp_t *parser)
{
    tg_http_reply *reply = reply_of(parser);
    const unsigned status = parser->status_code;
    parser->upgrade = 0; /* Apache advertises HTTP/2 with Upgrade on ordinary replies */
    if (!tg_http_reply_end_head(reply, status))
        return HEAD_REFUSED;
    if (!reply->status)
        return HEAD_WITHOUT_BODY;
    reply->ends_at_close = llhttp_message_needs_eof(parser);
    if (status != 204 && status != 304)
        return HEAD_WITH_BODY;
    /* These have no body. If one is announced anyway, the connection is not reused, or that body
     * would pass for the next reply. */
    if (parser->content_length || (parser->flags & F_CHUNKED))
        parser->flags |= F_CONNECTION_CLOSE;
    return HEAD_WITHOUT_BODY;
}

void tg_http_reply_add_body(tg_http_reply *reply, tg_bytes piece)
{
    const size_t room = TG_MAX(reply->body_max, TG_REPLY_EXCERPT_MAX) - reply->body.len;
    reply->is_body_cut |= piece.len > room;
    tg_buf_append(&reply->body, (tg_bytes){piece.data, TG_MIN(piece.len, room)});
}

static int on_body(llhttp_t *parser, const char *at, size_t length)
{
    tg_http_reply_add_body(reply_of(parser), (tg_bytes){at, length});
    return 0;
}

static int on_complete(llhttp_t *parser)
{
    tg_http_reply *reply = reply_of(parser);
    if (!reply->status)
        return 0;
    reply->reusable = llhttp_should_keep_alive(parser);
    return HPE_PAUSED;
}

void tg_http_reply_begin(tg_http_reply *reply)
{
    static const llhttp_settings_t settings = {
        .on_header_field = on_name,
        .on_header_field_complete = on_name_complete,
        .on_header_value = on_value,
        .on_headers_complete = on_head_complete,
        .on_body = on_body,
        .on_message_complete = on_complete,
    };
    llhttp_init(&reply->parser, HTTP_RESPONSE, &settings);
    reply->received = reply->status = reply->interim = 0;
    reply->ends_at_close = reply->reusable = reply->is_body_cut = false;
    tg_buf_reset(&reply->body, TG_REPLY_HEAD_MAX);
    reply->problem = NULL;
    forget_headers(reply);
}

void tg_http_reply_fini(tg_http_reply *reply)
{
    for (size_t i = 0; i < TG_REPLY_HEADER_COUNT; i++)
        tg_buf_fini(&reply->values[i]);
    tg_buf_fini(&reply->body);
}

static size_t room_left(const tg_http_reply *reply)
{
    const size_t whole_max = TG_MAX(2 * reply->body_max, TG_REPLY_MAX);
    return (reply->status ? whole_max : TG_REPLY_HEAD_MAX) - reply->received;
}

tg_reply_state tg_http_reply_count(tg_http_reply *reply, size_t length)
{
    reply->received += TG_MIN(length, room_left(reply));
    if (room_left(reply) > 0)
        return TG_REPLY_PARTIAL;
    reply->is_body_cut = true;
    if (reply->status)
        return TG_REPLY_COMPLETE;
    reply->problem = "over 64KiB of headers";
    return TG_REPLY_MALFORMED;
}

static tg_reply_state refuse(tg_http_reply *reply, const char *problem)
{
    if (!reply->problem)
        reply->problem = problem;
    return reply->parser.http_major || reply->interim ? TG_REPLY_MALFORMED : TG_REPLY_NOT_HTTP;
}

tg_reply_state tg_http_reply_feed(tg_http_reply *reply, tg_bytes bytes)
{
    for (size_t at = 0; at < bytes.len;) {
        const size_t room = room_left(reply);
        const size_t length = TG_MIN(bytes.len - at, room);
        const llhttp_errno_t result = llhttp_execute(&reply->parser, bytes.data + at, length);
        const tg_reply_state state = tg_http_reply_count(reply, length);
        at += length;
        if (result == HPE_PAUSED) {
            reply->reusable &= llhttp_get_error_pos(&reply->parser) == bytes.data + bytes.len;
            return TG_REPLY_COMPLETE;
        }
        if (result != HPE_OK)
            return refuse(reply, llhttp_get_error_reason(&reply->parser));
        if (state != TG_REPLY_PARTIAL)
            return state == TG_REPLY_COMPLETE ? state : refuse(reply, reply->problem);
    }
    return TG_REPLY_PARTIAL;
}

bool tg_http_reply_delay(const tg_http_reply *reply, int64_t unix_ms, uint64_t *delay_ns)
{
    const tg_bytes text = tg_http_reply_header(reply, TG_REPLY_RETRY_AFTER);
    if (text.len == 0)
        return false;
    const double longest_seconds = 365.0 * 24 * 60 * 60;
    double seconds = longest_seconds; /* stands for a number with too many digits to read */
    char *date = tg_bytes_dup(text);
    bool valid = tg_decimal_parse(text, &seconds, NULL) || strspn(date, "0123456789") == text.len;
    if (!valid) {
        const time_t due = curl_getdate(date, NULL);
        valid = due != -1;
        seconds = TG_MAX((double)due - (double)unix_ms / 1000, 0);
    }
    free(date);
    *delay_ns = (uint64_t)(TG_MIN(seconds, longest_seconds) * (double)TG_SECOND);
    return valid;
}
