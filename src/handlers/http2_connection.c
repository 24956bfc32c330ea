/* The life of one HTTP/2 connection, and what its end means for the calls on it. */
#include "handlers/http2.h"

#include <stdlib.h>

/* How long a connection in doubt, and with no calls left, may take to answer its ping. */
#define PING_WAIT_NS (2 * TG_SECOND)

static tg_sched *sched_of(const tg_http2_connection *connection)
{
    return connection->pool->client->sched;
}

static tg_http2_call *first_of(tg_list *calls)
{
    return tg_list_empty(calls) ? NULL : TG_CONTAINER_OF(calls->next, tg_http2_call, node);
}

static void free_connection(tg_http2_connection *connection)
{
    TG_ASSERT(connection->call_count == 0);
    tg_list_remove(&connection->node);
    tg_task_cancel(&connection->task);
    tg_timer_cancel(sched_of(connection), &connection->idle);
    nghttp2_session_del(connection->session);
    tg_http2_fields_fini(&connection->fields);
    free(connection);
}

void tg_http2_connection_close(tg_http2_connection *connection)
{
    if (connection->greeted) {
        nghttp2_session_terminate_session(connection->session, NGHTTP2_NO_ERROR);
        (void)tg_http2_session_send(connection); /* it is only a courtesy */
    }
    tg_stream_close(connection->stream);
    free_connection(connection);
}

static void close_idle(tg_timer *idle)
{
    tg_http2_connection_close(TG_CONTAINER_OF(idle, tg_http2_connection, idle));
}

void tg_http2_connection_attach(tg_http2_connection *connection, tg_http2_call *call)
{
    call->connection = connection;
    tg_list_append(&connection->waiting, &call->node);
    if (connection->call_count++ == 0)
        tg_timer_cancel(sched_of(connection), &connection->idle);
    tg_task_defer(sched_of(connection), &connection->task);
}

void tg_http2_connection_detach(tg_http2_call *call)
{
    tg_http2_connection *connection = call->connection;
    if (call->stream_id) {
        nghttp2_session_set_stream_user_data(connection->session, call->stream_id, NULL);
        nghttp2_submit_rst_stream(connection->session, 0, call->stream_id, NGHTTP2_CANCEL);
    }
    call->stream_id = 0;
    call->connection = NULL;
    tg_list_remove(&call->node);
    connection->call_count--;
    tg_task_defer(sched_of(connection), &connection->task);
}

/* After a call's timeout: pings the service. The connection stays open, since a service that is too
 * busy to answer a ping may still answer the other calls. */
void tg_http2_connection_doubt(tg_http2_connection *connection)
{
    if (!connection->greeted)
        connection->retired = true;
    else if (!connection->doubted)
        nghttp2_submit_ping(connection->session, 0, NULL);
    connection->doubted = true;
}

/* Endings */

static bool is_crowded(const tg_http2_connection *connection)
{
    return connection->started.next != connection->started.prev;
}

/* A call is blamed for being cut off only if it was the connection's only request ever, or was
 * alone on it and had part of its reply. That goes for a reset too, since some services reset every
 * stream before they end a connection. */
static tg_http2_end blame(const tg_http2_connection *connection, const tg_http2_call *call,
                          bool crowded)
{
    if (connection->goaway.error == NGHTTP2_HTTP_1_1_REQUIRED)
        return TG_HTTP2_WANTS_HTTP1;
    const bool alone = connection->streams_opened == 1 || (call->base.reply.received && !crowded);
    return alone ? TG_HTTP2_CUT_OFF : TG_HTTP2_LOST;
}

void tg_http2_connection_note_reset(tg_http2_call *call, uint32_t error)
{
    const tg_http2_connection *connection = call->connection;
    const int32_t last_served = connection->goaway.last_stream;
    tg_http2_end end = TG_HTTP2_REFUSED;
    if (error == NGHTTP2_HTTP_1_1_REQUIRED) {
        end = TG_HTTP2_WANTS_HTTP1;
    } else if (error != NGHTTP2_REFUSED_STREAM) {
        call->base.was_cut_off = true;
        end = blame(connection, call, is_crowded(connection));
    } else if (connection->goaway.error) { /* which this very call may have caused */
        error = connection->goaway.error;
        end = blame(connection, call, true);
    } else if (last_served > 0 && last_served < call->stream_id) {
        end = TG_HTTP2_TURNED_AWAY;
    }
    tg_error why;
    tg_fail(&why, TG_ERROR_PROTOCOL, "its stream ended with %s", nghttp2_http2_strerror(error));
    call->stream_id = 0;
    tg_http2_call_end(call, end, why.text);
}

static void end_waiting_calls(tg_http2_connection *connection, tg_http2_end end, const char *why)
{
    for (tg_http2_call *call; (call = first_of(&connection->waiting));)
        tg_http2_call_end(call, end, why);
}

/* The error that the service gave in its GOAWAY, if any, says more than `otherwise`. */
static const char *explain_end(const tg_http2_connection *connection, const char *otherwise,
                               tg_error *storage)
{
    if (!connection->goaway.error)
        return otherwise;
    tg_fail(storage, TG_ERROR_PROTOCOL, "it ended the connection with %s",
            nghttp2_http2_strerror(connection->goaway.error));
    return storage->text;
}

static void turn_waiting_calls_away(tg_http2_connection *connection)
{
    tg_http2_end end = connection->streams_opened ? TG_HTTP2_TURNED_AWAY : TG_HTTP2_REFUSED;
    if (connection->goaway.error == NGHTTP2_HTTP_1_1_REQUIRED)
        end = TG_HTTP2_WANTS_HTTP1;
    tg_error goodbye;
    end_waiting_calls(connection, end, explain_end(connection, "it takes no requests", &goodbye));
}

/* The connection's tg_stream is gone: ends its calls, and frees it. */
static void lose(tg_http2_connection *connection, tg_http2_end if_ungreeted, const char *why)
{
    connection->retired = true;
    tg_error goodbye;
    why = explain_end(connection, why, &goodbye);
    const bool crowded = is_crowded(connection);
    for (tg_http2_call *call; (call = first_of(&connection->started));) {
        call->base.was_cut_off = true; /* a GOAWAY has already reset the streams past its last */
        tg_http2_call_end(call, blame(connection, call, crowded), why);
    }
    if (connection->greeted)
        turn_waiting_calls_away(connection);
    else
        end_waiting_calls(connection, if_ungreeted, why);
    free_connection(connection);
}

/* Sending */

static void start_waiting_calls(tg_http2_connection *connection)
{
    for (tg_http2_call *call; !connection->retired && (call = first_of(&connection->waiting));) {
        tg_bytes head;
        if (TG_UNLIKELY(!tg_http_call_write_head(&call->base, &head)))
            continue;
        if (tg_http2_session_open_stream(call, head)) {
            tg_list_remove(&call->node);
            tg_list_append(&connection->started, &call->node);
            connection->streams_opened++;
        } else {
            connection->retired = true;
        }
    }
}

/* The service's limit turned out lower than the guess, or it has lowered it. */
static void shed_surplus(tg_http2_connection *connection)
{
    while (connection->call_count > connection->stream_limit &&
           !tg_list_empty(&connection->waiting))
        tg_http2_call_end(TG_CONTAINER_OF(connection->waiting.prev, tg_http2_call, node),
                          TG_HTTP2_TURNED_AWAY, NULL);
}

static void rest(tg_http2_connection *connection)
{
    const tg_list *all = &connection->pool->connections;
    if (connection->retired || (connection->solitary && all->next != all->prev)) {
        tg_http2_connection_close(connection);
        return;
    }
    connection->solitary = false;
    tg_timer_after(sched_of(connection), &connection->idle,
                   connection->doubted ? PING_WAIT_NS : TG_HTTP_IDLE_MAX_NS);
}

static void run_task(tg_task *task)
{
    tg_http2_connection *connection = TG_CONTAINER_OF(task, tg_http2_connection, task);
    if (connection->greeted) {
        shed_surplus(connection);
        start_waiting_calls(connection);
        if (connection->retired)
            turn_waiting_calls_away(connection);
        const int failure = tg_http2_session_send(connection);
        if (TG_UNLIKELY(failure || !nghttp2_session_want_read(connection->session))) {
            tg_stream_close(connection->stream);
            lose(connection, TG_HTTP2_NOT_SPOKEN,
                 nghttp2_strerror(failure ? failure : NGHTTP2_ERR_PROTO));
            return;
        }
    }
    if (connection->call_count == 0)
        rest(connection);
}

/* The stream's events */

static void on_connected(void *context)
{
    tg_http2_connection *connection = context;
    tg_http_client *client = connection->pool->client;
    if (!client->target->endpoint.tls ||
        tg_bytes_is(tg_stream_protocol(connection->stream), "h2")) {
        (void)tg_http2_session_send(connection); /* the preface, which cannot fail */
        return;
    }
    if (client->target->version == TG_HTTP_AUTO)
        tg_http1_adopt(client, connection->stream);
    else
        tg_stream_close(connection->stream);
    lose(connection, TG_HTTP2_WANTS_HTTP1, NULL);
}

static void on_data(void *context, tg_bytes bytes)
{
    tg_http2_connection *connection = context;
    connection->doubted = false;
    const ssize_t result =
        nghttp2_session_mem_recv(connection->session, (const uint8_t *)bytes.data, bytes.len);
    /* nghttp2 gives up on another protocol only once it has written its goodbye. */
    if (TG_UNLIKELY(!connection->greeted && result >= 0))
        (void)tg_http2_session_send(connection);
    if (TG_UNLIKELY(result < 0 ||
                    (!connection->greeted && !nghttp2_session_want_read(connection->session)))) {
        tg_stream_abort(connection->stream);
        lose(connection, TG_HTTP2_NOT_SPOKEN, nghttp2_strerror((int)result));
        return;
    }
    tg_task_defer(sched_of(connection), &connection->task);
}

static void on_drained(void *context)
{
    tg_http2_connection *connection = context;
    if (nghttp2_session_want_write(connection->session))
        tg_task_defer(sched_of(connection), &connection->task);
}

static void on_closed(void *context, const tg_error *error)
{
    lose(context, TG_HTTP2_UNREACHABLE, error ? error->text : "it closed the connection");
}

tg_http2_connection *tg_http2_connection_dial(tg_http2_pool *pool, bool solitary)
{
    static const tg_stream_events events = {on_connected, on_data, on_drained, on_closed};
    tg_http2_connection *connection = TG_NEW(tg_http2_connection);
    connection->pool = pool;
    connection->solitary = solitary;
    connection->stream_limit = pool->stream_limit;
    connection->task.run = run_task;
    connection->idle.fire = close_idle;
    tg_list_init(&connection->waiting);
    tg_list_init(&connection->started);
    tg_list_append(&pool->connections, &connection->node);
    tg_http2_fields_init(&connection->fields, pool->client->target);
    connection->session = tg_http2_session_new(connection);
    connection->stream = tg_stream_dial(pool->client->loop, &pool->endpoint, &events, connection);
    return connection;
}
