/* Calls in HTTP/1.1: keep-alive connections, each making one call at a time. */
#include "handlers/http_call.h"
#include "handlers/http_verdict.h"

#include <stdlib.h>

/* Outlives its stream, so that a call can be sent again on a new stream when a kept one turns out
 * to be closed. */
typedef struct http_connection {
    tg_http_call call; /* its client is set even while it is idle */
    tg_list node;
    tg_stream *stream; /* or NULL */
    bool connected;
    bool reused;
    uint64_t idle_since_ns;
} http_connection;

static void hang_up(http_connection *connection)
{
    if (connection->stream)
        tg_stream_abort(connection->stream);
    connection->stream = NULL;
}

static void park(http_connection *connection)
{
    tg_http_client *client = connection->call.client;
    tg_list_remove(&connection->node);
    connection->idle_since_ns = client->sched->now_ns;
    if (connection->stream)
        tg_list_prepend(&client->http1_idle, &connection->node);
    else
        tg_list_append(&client->http1_idle, &connection->node);
}

static bool is_sending(const http_connection *connection)
{
    return connection->stream &&
           (connection->call.unsent.len || tg_stream_backlog(connection->stream));
}

static bool give_up(tg_http_call *call)
{
    http_connection *connection = TG_CONTAINER_OF(call, http_connection, call);
    hang_up(connection);
    return connection->connected;
}

static void release(tg_http_call *call)
{
    http_connection *connection = TG_CONTAINER_OF(call, http_connection, call);
    if (!call->reply.reusable || is_sending(connection))
        hang_up(connection);
    connection->reused = true;
    park(connection);
}

static void send_body_piece(http_connection *connection)
{
    tg_http_call *call = &connection->call;
    tg_http_call_write_body(call, tg_stream_output(connection->stream),
                            TG_MIN(call->unsent.len, TG_HTTP_BODY_PIECE));
}

static void on_connected(void *context)
{
    ((http_connection *)context)->connected = true;
}

static void on_drained(void *context)
{
    http_connection *connection = context;
    tg_http_call *call = &connection->call;
    if (call->unsent.len)
        send_body_piece(connection);
    else if (tg_http_call_is_answered(call))
        tg_http_call_finish(call, call->early_verdict);
}

static void on_data(void *context, tg_bytes bytes)
{
    http_connection *connection = context;
    tg_http_call *call = &connection->call;
    if (TG_UNLIKELY(!call->delivery)) {
        hang_up(connection);
        park(connection);
        return;
    }
    if (TG_UNLIKELY(tg_http_call_is_answered(call))) {
        call->reply.reusable = false;
        return;
    }
    const tg_reply_state state = tg_http_reply_feed(&call->reply, bytes);
    if (state != TG_REPLY_PARTIAL)
        tg_http_call_answer(call, state, is_sending(connection));
}

static void send_request(http_connection *connection);

static tg_verdict judge_close(const http_connection *connection, const tg_error *error)
{
    const tg_http_call *call = &connection->call;
    if (tg_http_call_is_answered(call))
        return call->early_verdict;
    /* Unless the body is used, it does not matter how the connection ended. */
    if (call->reply.ends_at_close && (!error || !call->reply.body_max))
        return tg_http_judge(call, TG_REPLY_COMPLETE);
    /* In TLS 1.3 a refusal of our certificate comes after the handshake seems done. */
    if (error && (!connection->connected || (error->code == TG_ERROR_TLS && !call->reply.received)))
        return tg_http_judge_unreachable(call, error->text);
    return tg_http_judge_cut_off(call, error ? error->text : "it closed the connection");
}

static void on_closed(void *context, const tg_error *error)
{
    http_connection *connection = context;
    tg_http_call *call = &connection->call;
    connection->stream = NULL;
    if (!call->delivery) {
        park(connection);
    } else if (connection->reused && !call->reply.received) {
        tg_log_write(call->client->log, TG_LOG_DEBUG, "handler_connection_stale",
                     "%s closed a kept connection; calling again on a new one",
                     call->client->target->name);
        call->was_cut_off = true;
        send_request(connection);
    } else {
        call->client->chose_http1 &= connection->connected;
        tg_http_call_finish(call, judge_close(connection, error));
    }
}

static const tg_stream_events events = {on_connected, on_data, on_drained, on_closed};

static void send_request(http_connection *connection)
{
    const tg_http_client *client = connection->call.client;
    if (TG_UNLIKELY(!connection->stream)) {
        connection->connected = connection->reused = connection->call.reply.reusable = false;
        connection->stream =
            tg_stream_dial(client->loop, &client->target->endpoint, &events, connection);
    }
    if (TG_LIKELY(
            tg_http_call_write_request(&connection->call, tg_stream_output(connection->stream))))
        send_body_piece(connection);
}

static http_connection *take_connection(tg_http_client *client)
{
    tg_list *node = tg_list_pop(&client->http1_idle);
    if (TG_UNLIKELY(!node))
        return TG_NEW(http_connection);
    http_connection *connection = TG_CONTAINER_OF(node, http_connection, node);
    if (TG_UNLIKELY(client->sched->now_ns - connection->idle_since_ns > TG_HTTP_IDLE_MAX_NS))
        hang_up(connection);
    return connection;
}

void tg_http1_start(tg_http_client *client, tg_delivery *delivery)
{
    static const tg_http_protocol protocol = {give_up, release};
    http_connection *connection = take_connection(client);
    tg_http_call_begin(&connection->call, &protocol, client, delivery);
    send_request(connection);
}

void tg_http1_adopt(tg_http_client *client, tg_stream *stream)
{
    http_connection *connection = TG_NEW(http_connection);
    connection->call.client = client;
    connection->stream = stream;
    connection->connected = true;
    tg_stream_hand_over(stream, &events, connection);
    park(connection);
}

void tg_http1_close(tg_http_client *client)
{
    TG_LIST_EACH (node, &client->http1_idle) {
        http_connection *connection = TG_CONTAINER_OF(node, http_connection, node);
        if (connection->stream)
            tg_stream_close(connection->stream);
        tg_http_call_fini(&connection->call);
        free(connection);
    }
}
