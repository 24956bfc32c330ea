/* nghttp2's callbacks, which send request bodies and read replies, SETTINGS and GOAWAY. */
#include "handlers/http2.h"

enum {
    FRAME_HEAD_SIZE = 9,
    FIELD_OVERHEAD = sizeof ": \r\n" - 1, /* so that the limits are HTTP/1.1's */
};

/* NULL once the call has left the stream. */
static tg_http2_call *call_on(nghttp2_session *session, int32_t stream_id)
{
    return nghttp2_session_get_stream_user_data(session, stream_id);
}

static bool is_backed_up(const tg_http2_connection *connection)
{
    return tg_stream_backlog(connection->stream) >= TG_HTTP_BODY_PIECE;
}

/* Requests */

static ssize_t measure_piece(nghttp2_session *session, int32_t stream_id,
                             uint8_t *unused, // NOLINT(readability-non-const-parameter)
                             size_t room, uint32_t *flags, nghttp2_data_source *source,
                             void *context)
{
    (void)unused, (void)source;
    const tg_http2_call *call = call_on(session, stream_id);
    if (!call)
        return NGHTTP2_ERR_DEFERRED;
    if (is_backed_up(context))
        return NGHTTP2_ERR_PAUSE;
    *flags |=
        NGHTTP2_DATA_FLAG_NO_COPY | (call->base.unsent.len <= room ? NGHTTP2_DATA_FLAG_EOF : 0);
    return (ssize_t)TG_MIN(call->base.unsent.len, room);
}

static int write_piece(nghttp2_session *session, nghttp2_frame *frame, const uint8_t *frame_head,
                       size_t length, nghttp2_data_source *source, void *context)
{
    (void)session, (void)frame;
    const tg_http2_connection *connection = context;
    tg_http2_call *call = source->ptr;
    tg_buf *output = tg_stream_output(connection->stream);
    tg_buf_append(output, (tg_bytes){(const char *)frame_head, FRAME_HEAD_SIZE});
    tg_http_call_write_body(&call->base, output, length);
    return 0;
}

bool tg_http2_session_open_stream(tg_http2_call *call, tg_bytes head)
{
    tg_http2_fields *fields = &call->connection->fields;
    tg_http2_fields_read(fields, head);
    const nghttp2_data_provider body = {.source.ptr = call, .read_callback = measure_piece};
    const int32_t id =
        nghttp2_submit_request(call->connection->session, NULL, fields->items, fields->count,
                               call->base.unsent.len ? &body : NULL, call);
    call->stream_id = TG_MAX(id, 0);
    return id > 0;
}

int tg_http2_session_send(tg_http2_connection *connection)
{
    while (!is_backed_up(connection)) {
        const uint8_t *bytes;
        const ssize_t length = nghttp2_session_mem_send(connection->session, &bytes);
        if (length <= 0)
            return (int)length;
        tg_buf_append(tg_stream_output(connection->stream),
                      (tg_bytes){(const char *)bytes, (size_t)length});
    }
    return 0;
}

/* Replies */

static void pass_on(tg_http2_call *call, tg_reply_state state)
{
    if (state != TG_REPLY_PARTIAL)
        tg_http_call_answer(&call->base, state, call->base.unsent.len > 0);
}

static int on_header(nghttp2_session *session, const nghttp2_frame *frame, const uint8_t *name,
                     size_t name_length, const uint8_t *value, size_t value_length, uint8_t flags,
                     void *context)
{
    (void)flags, (void)context;
    tg_http2_call *call = call_on(session, frame->hd.stream_id);
    if (!call)
        return 0;
    if (name[0] == ':') /* nghttp2 lets through only :status, of three digits */
        call->head_status =
            (unsigned)((value[0] - '0') * 100 + (value[1] - '0') * 10 + value[2] - '0');
    else
        tg_http_reply_add_header(&call->base.reply, (tg_bytes){(const char *)name, name_length},
                                 (tg_bytes){(const char *)value, value_length});
    pass_on(call,
            tg_http_reply_count(&call->base.reply, name_length + value_length + FIELD_OVERHEAD));
    return 0;
}

static int on_body(nghttp2_session *session, uint8_t flags, int32_t stream_id, const uint8_t *data,
                   size_t length, void *context)
{
    (void)flags, (void)context;
    tg_http2_call *call = call_on(session, stream_id);
    if (!call)
        return 0;
    tg_http_reply_add_body(&call->base.reply, (tg_bytes){(const char *)data, length});
    pass_on(call, tg_http_reply_count(&call->base.reply, length));
    return 0;
}

static void read_reply_frame(nghttp2_session *session, const nghttp2_frame_hd *frame)
{
    tg_http2_call *call = call_on(session, frame->stream_id);
    if (!call)
        return;
    if (!call->base.reply.status && !tg_http_reply_end_head(&call->base.reply, call->head_status)) {
        pass_on(call, TG_REPLY_MALFORMED);
    } else if (frame->flags & NGHTTP2_FLAG_END_STREAM) {
        if (TG_LIKELY(call->base.unsent.len == 0)) { /* the stream is over, and needs no reset */
            nghttp2_session_set_stream_user_data(session, call->stream_id, NULL);
            call->stream_id = 0;
        }
        pass_on(call, TG_REPLY_COMPLETE);
    }
}

static void read_settings(tg_http2_connection *connection)
{
    const uint32_t limit = nghttp2_session_get_remote_settings(
        connection->session, NGHTTP2_SETTINGS_MAX_CONCURRENT_STREAMS);
    connection->greeted = true;
    if (limit == 0)
        connection->retired = true;
    else
        connection->stream_limit = connection->pool->stream_limit = limit;
}

static int on_frame(nghttp2_session *session, const nghttp2_frame *frame, void *context)
{
    tg_http2_connection *connection = context;
    if (frame->hd.type == NGHTTP2_HEADERS || frame->hd.type == NGHTTP2_DATA) {
        read_reply_frame(session, &frame->hd);
    } else if (frame->hd.type == NGHTTP2_SETTINGS) {
        read_settings(connection);
    } else if (frame->hd.type == NGHTTP2_GOAWAY) {
        connection->retired = true;
        connection->goaway.last_stream = frame->goaway.last_stream_id;
        connection->goaway.error = frame->goaway.error_code;
    }
    return 0;
}

static int on_invalid_frame(nghttp2_session *session, const nghttp2_frame *frame, int error,
                            void *context)
{
    (void)context;
    tg_http2_call *call = call_on(session, frame->hd.stream_id);
    if (call) {
        call->base.reply.problem = nghttp2_strerror(error);
        pass_on(call, TG_REPLY_MALFORMED);
    }
    return 0;
}

static int on_stream_closed(nghttp2_session *session, int32_t stream_id, uint32_t error,
                            void *context)
{
    (void)context;
    tg_http2_call *call = call_on(session, stream_id);
    if (TG_UNLIKELY(call))
        tg_http2_connection_note_reset(call, error);
    return 0;
}

nghttp2_session *tg_http2_session_new(tg_http2_connection *connection)
{
    nghttp2_session_callbacks *callbacks;
    nghttp2_option *option;
    TG_ASSERT(nghttp2_session_callbacks_new(&callbacks) == 0 && nghttp2_option_new(&option) == 0);
    nghttp2_session_callbacks_set_send_data_callback(callbacks, write_piece);
    nghttp2_session_callbacks_set_on_header_callback(callbacks, on_header);
    nghttp2_session_callbacks_set_on_data_chunk_recv_callback(callbacks, on_body);
    nghttp2_session_callbacks_set_on_frame_recv_callback(callbacks, on_frame);
    nghttp2_session_callbacks_set_on_invalid_frame_recv_callback(callbacks, on_invalid_frame);
    nghttp2_session_callbacks_set_on_stream_close_callback(callbacks, on_stream_closed);
    /* nghttp2 compares this with a generous estimate; the real limit was checked before. */
    nghttp2_option_set_max_send_header_block_length(option, 2 * TG_HTTP_REQUEST_HEAD_MAX);
    nghttp2_option_set_no_rfc9113_leading_and_trailing_ws_validation(option, 1);

    static const nghttp2_settings_entry settings[] = {
        {NGHTTP2_SETTINGS_ENABLE_PUSH, 0},
        {NGHTTP2_SETTINGS_NO_RFC7540_PRIORITIES, 1},
    };
    nghttp2_session *session;
    TG_ASSERT(nghttp2_session_client_new2(&session, callbacks, connection, option) == 0 &&
              nghttp2_submit_settings(session, 0, settings, TG_COUNT_OF(settings)) == 0);
    nghttp2_option_del(option);
    nghttp2_session_callbacks_del(callbacks);
    return session;
}
