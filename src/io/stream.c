#include "base/url.h"
#include "io/dial.h"
#include "io/layer.h"
#include "io/port.h"

#include <netinet/tcp.h>
#include <stdlib.h>

enum {
    LAYERS_MAX = TG_LOOP_SCRATCH_COUNT
};

/* An idle buffer larger than IDLE_BUFFER_MAX is freed after TRIM_DELAY_NS. One larger than
 * BUSY_BUFFER_MAX is freed after each use. */
#define IDLE_BUFFER_MAX (64 * TG_KIB)
#define BUSY_BUFFER_MAX (8 * TG_MIB)
#define TRIM_DELAY_NS TG_SECOND

/* Pongs and alerts that a peer has asked for and not read. */
#define UNREAD_REPLIES_MAX TG_MIB

typedef enum stream_state {
    STREAM_CONNECTING, /* until every handshake is done */
    STREAM_OPEN,
    STREAM_CLOSING, /* the user is gone */
} stream_state;

struct tg_stream {
    tg_port port;
    stream_state state;
    const tg_stream_events *events;
    void *context;

    /* Layer 0 is next to the socket. Layer i turns queued[i + 1] into queued[i], and the user
     * appends to queued[layer_count]. */
    size_t layer_count;
    tg_layer *layers[LAYERS_MAX];
    tg_buf queued[LAYERS_MAX + 1];
    tg_buf sending; /* lent to the kernel while it is not empty */
    size_t sent;    /* of `sending` */
    tg_task task;   /* starts the stream, and flushes it */

    bool receiving, input_ended;
    bool owes_drained;
    int send_failure; /* an errno value */
    tg_timer linger, trim;
    tg_dial *dial;
    tg_error *setup_error;
    char *peer; /* what errors start with; may be empty */
};

static tg_sched *sched_of(const tg_stream *stream)
{
    return tg_loop_sched(stream->port.loop);
}

static tg_buf *top_buffer(tg_stream *stream)
{
    return &stream->queued[stream->layer_count];
}

static bool handshakes_done(const tg_stream *stream)
{
    return stream->port.fd >= 0 && !stream->setup_error &&
           (stream->layer_count == 0 || stream->layers[stream->layer_count - 1]->open);
}

static size_t queued_size(const tg_stream *stream, size_t buffers)
{
    size_t size = 0;
    for (size_t i = 0; i < buffers; i++)
        size += stream->queued[i].len;
    return size;
}

size_t tg_stream_backlog(const tg_stream *stream)
{
    return stream->sending.len - stream->sent + queued_size(stream, stream->layer_count + 1);
}

tg_buf *tg_stream_output(tg_stream *stream)
{
    if (stream->state != STREAM_CLOSING)
        tg_task_defer(sched_of(stream), &stream->task);
    return top_buffer(stream);
}

tg_bytes tg_stream_protocol(const tg_stream *stream)
{
    return stream->layer_count ? stream->layers[stream->layer_count - 1]->protocol : (tg_bytes){0};
}

void tg_stream_hand_over(tg_stream *stream, const tg_stream_events *events, void *context)
{
    stream->events = events;
    stream->context = context;
}

/* Output */

static void trim_buffers(tg_timer *timer)
{
    tg_stream *stream = TG_CONTAINER_OF(timer, tg_stream, trim);
    if (tg_stream_backlog(stream) > 0) {
        tg_timer_after(sched_of(stream), timer, TRIM_DELAY_NS);
        return;
    }
    tg_buf_reset(&stream->sending, IDLE_BUFFER_MAX);
    for (size_t i = 0; i <= stream->layer_count; i++)
        tg_buf_reset(&stream->queued[i], IDLE_BUFFER_MAX);
}

static void recycle(tg_stream *stream, tg_buf *buf)
{
    if (buf->capacity > IDLE_BUFFER_MAX &&
        (buf->len > IDLE_BUFFER_MAX || !tg_timer_is_set(&stream->trim)))
        tg_timer_after(sched_of(stream), &stream->trim, TRIM_DELAY_NS);
    tg_buf_reset(buf, BUSY_BUFFER_MAX);
}

/* Passes output down through the open layers, with their closing messages if `closing`. */
static bool encode(tg_stream *stream, bool closing, tg_error *error)
{
    for (size_t i = stream->layer_count; i-- > 0;) {
        tg_layer *layer = stream->layers[i];
        tg_buf *payload = &stream->queued[i + 1];
        if (!layer->open)
            continue;
        if (payload->len > 0) {
            if (!layer->type->write(layer, payload, error))
                return false;
            recycle(stream, payload);
        }
        if (closing && layer->type->close)
            layer->type->close(layer);
    }
    return true;
}

static void send_queued(tg_stream *stream)
{
    tg_buf_move(&stream->sending, &stream->queued[0]);
    if (stream->sending.len > 0)
        tg_port_send(&stream->port, tg_buf_bytes(&stream->sending));
}

/* Closing */

static void release(tg_stream *stream)
{
    stream->state = STREAM_CLOSING;
    if (stream->dial)
        tg_dial_cancel(stream->dial);
    stream->dial = NULL;
    tg_task_cancel(&stream->task);
    tg_timer_cancel(sched_of(stream), &stream->linger);
    tg_timer_cancel(sched_of(stream), &stream->trim);
    tg_port_release(&stream->port);
}

static void on_linger_over(tg_timer *timer)
{
    release(TG_CONTAINER_OF(timer, tg_stream, linger));
}

/* Closing a socket that is still getting input resets the connection, and the peer may lose our
 * last bytes. So the input is read to its end first. */
static void continue_closing(tg_stream *stream)
{
    if (stream->sending.len > 0)
        return;
    if (stream->queued[0].len > 0 && !stream->send_failure)
        send_queued(stream);
    else if (stream->input_ended || stream->send_failure)
        release(stream);
    else
        shutdown(stream->port.fd, SHUT_WR);
}

static void start_receiving(tg_stream *stream)
{
    if (!stream->receiving)
        tg_port_receive(&stream->port);
    stream->receiving = true;
}

static void start_closing(tg_stream *stream, bool orderly)
{
    stream->state = STREAM_CLOSING;
    if (stream->port.fd < 0 || !encode(stream, orderly, NULL)) {
        release(stream);
        return;
    }
    tg_task_cancel(&stream->task);
    tg_timer_after(sched_of(stream), &stream->linger, TG_LINGER_NS);
    start_receiving(stream);
    continue_closing(stream);
}

void tg_stream_close(tg_stream *stream)
{
    if (stream->state == STREAM_CLOSING)
        return;
    if (handshakes_done(stream))
        start_closing(stream, true);
    else
        release(stream);
}

void tg_stream_abort(tg_stream *stream)
{
    if (stream->state != STREAM_CLOSING)
        release(stream);
}

/* Tells the user that the stream is over. `cause` is NULL for an orderly end. */
static void finish(tg_stream *stream, const tg_error *cause)
{
    tg_error error;
    if (cause) {
        tg_fail(&error, cause->code, "%s%s%s", stream->peer, *stream->peer ? ": " : "",
                cause->text);
        top_buffer(stream)->len = 0; /* but a layer's alert still goes out */
    }
    start_closing(stream, !cause);
    stream->events->closed(stream->context, cause ? &error : NULL);
}

/* The input of the layers from `first` up has ended, which is an error if one of them was in its
 * handshake, or expected a closing message. */
static void finish_input(tg_stream *stream, size_t first, int failure)
{
    tg_error error = {0};
    for (size_t i = first; i < stream->layer_count && !error.code; i++) {
        const tg_layer *layer = stream->layers[i];
        if (!layer->open)
            tg_fail(&error, TG_ERROR_NETWORK, "the connection ended during the %s handshake: %s",
                    layer->type->name, failure ? tg_errno_text(failure) : "the peer closed it");
        else if (layer->type->close && !failure)
            tg_fail(&error, TG_ERROR_NETWORK, "the peer closed the connection without ending %s",
                    layer->type->name);
    }
    if (failure && !error.code)
        tg_fail(&error, TG_ERROR_NETWORK, "the connection was lost: %s", tg_errno_text(failure));
    finish(stream, error.code ? &error : NULL);
}

/* Input */

static void announce_if_connected(tg_stream *stream)
{
    if (stream->state != STREAM_CONNECTING || !handshakes_done(stream))
        return;
    stream->state = STREAM_OPEN;
    tg_task_defer(sched_of(stream), &stream->task);
    if (stream->events->connected)
        stream->events->connected(stream->context);
}

/* Passes input up, from layer `depth`. */
static void decode(tg_stream *stream, size_t depth, tg_bytes input) // NOLINT(misc-no-recursion)
{
    if (depth == stream->layer_count) {
        stream->events->data(stream->context, input);
        return;
    }
    tg_layer *layer = stream->layers[depth];
    tg_buf *scratch = &tg_loop_scratch(stream->port.loop)[depth];
    tg_layer_status status;
    tg_error error;
    do {
        tg_bytes payload = {0};
        status = layer->type->read(layer, &input, scratch, &payload, &error);
        announce_if_connected(stream);
        if (payload.len > 0 && stream->state != STREAM_CLOSING)
            decode(stream, depth + 1, payload);
        if (stream->state == STREAM_CLOSING)
            return;
    } while (status == TG_LAYER_AGAIN);

    if (status == TG_LAYER_ENDED)
        finish_input(stream, depth + 1, 0);
    else if (status == TG_LAYER_FAILED)
        finish(stream, &error);
}

static void on_received(tg_port *port, tg_bytes bytes)
{
    tg_stream *stream = TG_CONTAINER_OF(port, tg_stream, port);
    if (stream->state == STREAM_CLOSING)
        return;
    decode(stream, 0, bytes);
    const size_t replies = queued_size(stream, stream->layer_count);
    if (replies == 0 || stream->state == STREAM_CLOSING)
        return;
    if (replies <= UNREAD_REPLIES_MAX) {
        tg_task_defer(sched_of(stream), &stream->task);
        return;
    }
    tg_error error;
    tg_fail(&error, TG_ERROR_PROTOCOL, "the peer asks for replies faster than it reads them");
    finish(stream, &error);
}

static void on_ended(tg_port *port, int failure)
{
    tg_stream *stream = TG_CONTAINER_OF(port, tg_stream, port);
    stream->input_ended = true;
    if (stream->state == STREAM_CLOSING)
        continue_closing(stream);
    else
        finish_input(stream, 0, failure ? failure : stream->send_failure);
}

static void on_sent(tg_port *port, int result)
{
    tg_stream *stream = TG_CONTAINER_OF(port, tg_stream, port);
    if (result < 0) {
        /* The peer's last bytes may explain the failure, so they are read first, and on_ended()
         * reports it. */
        stream->send_failure = -result;
        shutdown(port->fd, SHUT_RD);
    } else if ((stream->sent += (size_t)result) < stream->sending.len) {
        tg_port_send(port, (tg_bytes){stream->sending.data + stream->sent,
                                      stream->sending.len - stream->sent});
        return;
    }
    stream->sent = 0;
    recycle(stream, &stream->sending);

    if (stream->state == STREAM_CLOSING) {
        continue_closing(stream);
    } else if (tg_stream_backlog(stream) > 0) {
        tg_task_defer(sched_of(stream), &stream->task);
    } else if (stream->owes_drained && !stream->send_failure) {
        stream->owes_drained = false;
        if (stream->events->drained)
            stream->events->drained(stream->context);
    }
}

static void run_task(tg_task *task)
{
    tg_stream *stream = TG_CONTAINER_OF(task, tg_stream, task);
    if (stream->setup_error) {
        finish(stream, stream->setup_error);
        return;
    }
    if (stream->port.fd < 0)
        return;
    start_receiving(stream);
    announce_if_connected(stream);
    if (stream->state == STREAM_CLOSING || stream->sending.len > 0 || stream->send_failure)
        return;
    if (stream->state == STREAM_OPEN && top_buffer(stream)->len > 0)
        stream->owes_drained = true;
    tg_error error;
    if (encode(stream, false, &error))
        send_queued(stream);
    else
        finish(stream, &error);
}

/* Setting up */

static bool lingers(const tg_port *port)
{
    const tg_stream *stream = (const tg_stream *)port; /* its first member */
    return stream->state == STREAM_CLOSING && stream->sending.len > 0;
}

static void abandon(tg_port *port)
{
    release(TG_CONTAINER_OF(port, tg_stream, port));
}

static void free_stream(tg_port *port)
{
    tg_stream *stream = TG_CONTAINER_OF(port, tg_stream, port);
    for (size_t i = 0; i < stream->layer_count; i++)
        stream->layers[i]->type->free(stream->layers[i]);
    for (size_t i = 0; i < TG_COUNT_OF(stream->queued); i++)
        tg_buf_fini(&stream->queued[i]);
    tg_buf_fini(&stream->sending);
    free(stream->setup_error);
    free(stream->peer);
    free(stream);
}

static const tg_port_type stream_type = {
    .received = on_received,
    .ended = on_ended,
    .sent = on_sent,
    .lingers = lingers,
    .abandon = abandon,
    .free = free_stream,
};

tg_stream *tg_stream_new(tg_loop *loop, char *peer, const tg_stream_events *events, void *context)
{
    tg_stream *stream = TG_NEW(tg_stream);
    tg_port_init(&stream->port, &stream_type, loop, -1);
    stream->events = events;
    stream->context = context;
    stream->peer = peer;
    stream->task.run = run_task;
    stream->linger.fire = on_linger_over;
    stream->trim.fire = trim_buffers;
    return stream;
}

void tg_stream_push_layer(tg_stream *stream, tg_layer *layer, const tg_error *error)
{
    if (layer) {
        stream->layers[stream->layer_count++] = layer;
    } else if (!stream->setup_error) {
        stream->setup_error = TG_NEW(tg_error);
        *stream->setup_error = *error;
        tg_task_defer(sched_of(stream), &stream->task);
    }
}

void tg_stream_take_socket(tg_stream *stream, int fd)
{
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int)); /* a Unix socket refuses */
    stream->port.fd = fd;
    tg_task_defer(sched_of(stream), &stream->task);
}

static void on_dialled(void *context, int fd, const tg_error *error)
{
    tg_stream *stream = context;
    stream->dial = NULL;
    if (fd >= 0)
        tg_stream_take_socket(stream, fd);
    else
        finish(stream, error);
}

static char *describe(const tg_endpoint *endpoint)
{
    if (endpoint->unix_path)
        return tg_strdup(endpoint->unix_path);
    char *target =
        endpoint->named_by_user ? tg_strdup("") : tg_url_authority(endpoint->host, endpoint->port);
    if (!endpoint->proxy_host)
        return target;
    char *proxy = tg_url_authority(endpoint->proxy_host, endpoint->proxy_port);
    char *both = tg_format("%s%sthrough the proxy %s", target, *target ? " " : "", proxy);
    free(target);
    free(proxy);
    return both;
}

tg_stream *tg_stream_dial(tg_loop *loop, const tg_endpoint *endpoint,
                          const tg_stream_events *events, void *context)
{
    tg_stream *stream = tg_stream_new(loop, describe(endpoint), events, context);
    const bool proxied = endpoint->proxy_host && !endpoint->unix_path;
    const char *host = endpoint->host ? endpoint->host : "localhost";
    tg_error error = {0};
    if (proxied)
        tg_stream_push_layer(stream, tg_proxy_layer_new(top_buffer(stream), endpoint, &error),
                             &error);
    if (endpoint->tls)
        tg_stream_push_layer(stream,
                             tg_tls_layer_new(top_buffer(stream), endpoint->tls, host,
                                              endpoint->tls_protocols, &error),
                             &error);
    if (endpoint->websocket_path)
        tg_stream_push_layer(stream, tg_websocket_client_new(top_buffer(stream), endpoint, &error),
                             &error);

    if (stream->setup_error)
        return stream;
    if (endpoint->unix_path)
        stream->dial = tg_dial_path(loop, endpoint->unix_path, on_dialled, stream);
    else
        stream->dial =
            tg_dial_host(loop, proxied ? endpoint->proxy_host : host,
                         proxied ? endpoint->proxy_port : endpoint->port, on_dialled, stream);
    return stream;
}
