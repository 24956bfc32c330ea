#include "port.h"

#include <stdlib.h>
#include <sys/socket.h>

/* A peer is cut off with this much waiting in either direction. */
#define MAX_WAITING (512 * TG_MIB)

struct lg_port {
    tg_loop *loop;
    lg_port_config config;
    tg_listener *listener;
    tg_list peers;
};

typedef struct parcel {
    tg_list node;
    uint64_t due_ns;
    size_t len; /* 0 is the end of the stream */
    char data[];
} parcel;

struct lg_peer {
    lg_port *port;
    tg_list node;
    tg_stream *stream; /* NULL once it has ended, though its input may still be held back */
    int fd;            /* the stream's */
    void *context;
    tg_list held;
    size_t held_bytes;
    tg_timer release;
    tg_buf discarded;
};

static void peer_free(lg_peer *peer)
{
    tg_timer_cancel(tg_loop_sched(peer->port->loop), &peer->release);
    for (tg_list *node; (node = tg_list_pop(&peer->held));)
        free(TG_CONTAINER_OF(node, parcel, node));
    tg_list_remove(&peer->node);
    tg_buf_fini(&peer->discarded);
    free(peer);
}

void lg_peer_close(lg_peer *peer)
{
    if (peer->stream)
        tg_stream_close(peer->stream);
    peer_free(peer);
}

void lg_peer_reset(lg_peer *peer)
{
    if (peer->stream) {
        /* Connecting to AF_UNSPEC sends a TCP reset, where closing would send an orderly end. */
        (void)connect(peer->fd, &(struct sockaddr){.sa_family = AF_UNSPEC},
                      sizeof(struct sockaddr));
        tg_stream_abort(peer->stream);
    }
    peer_free(peer);
}

static void peer_lost(lg_peer *peer)
{
    peer->port->config.events->closed(peer->context);
    lg_peer_reset(peer);
}

tg_buf *lg_peer_output(lg_peer *peer)
{
    peer->discarded.len = 0;
    return peer->stream ? tg_stream_output(peer->stream) : &peer->discarded;
}

size_t lg_peer_backlog(const lg_peer *peer)
{
    return peer->stream ? tg_stream_backlog(peer->stream) : 0;
}

static void hold_back(lg_peer *peer, tg_bytes bytes)
{
    tg_sched *sched = tg_loop_sched(peer->port->loop);
    parcel *held = tg_calloc(1, sizeof *held + bytes.len);
    held->due_ns = sched->now_ns + peer->port->config.delay_ns;
    held->len = bytes.len;
    memcpy(held->data, bytes.data, bytes.len);
    if (tg_list_empty(&peer->held))
        tg_timer_at(sched, &peer->release, held->due_ns);
    tg_list_append(&peer->held, &held->node);
    peer->held_bytes += bytes.len;
}

/* One parcel at a time, as its event may free the peer. */
static void on_release(tg_timer *timer)
{
    lg_peer *peer = TG_CONTAINER_OF(timer, lg_peer, release);
    parcel *due = TG_CONTAINER_OF(tg_list_pop(&peer->held), parcel, node);
    peer->held_bytes -= due->len;
    if (!tg_list_empty(&peer->held))
        tg_timer_at(tg_loop_sched(peer->port->loop), timer,
                    TG_CONTAINER_OF(peer->held.next, parcel, node)->due_ns);
    if (due->len > 0)
        peer->port->config.events->data(peer->context, (tg_bytes){due->data, due->len});
    else
        peer_lost(peer);
    free(due);
}

static void on_data(void *context, tg_bytes bytes)
{
    lg_peer *peer = context;
    const lg_port_config *config = &peer->port->config;
    if (peer->held_bytes > MAX_WAITING || lg_peer_backlog(peer) > MAX_WAITING) {
        tg_log_write(config->log, TG_LOG_WARNING, "peer_cut_off",
                     "Cut off a client with over %zu MiB waiting", MAX_WAITING / TG_MIB);
        peer_lost(peer);
    } else if (config->delay_ns == 0) {
        config->events->data(peer->context, bytes);
    } else if (bytes.len > 0) {
        hold_back(peer, bytes);
    }
}

static void on_drained(void *context)
{
    const lg_peer *peer = context;
    if (peer->port->config.events->drained)
        peer->port->config.events->drained(peer->context);
}

static void on_closed(void *context, const tg_error *error)
{
    lg_peer *peer = context;
    peer->stream = NULL;
    /* Clients come and go, but whoever tests a handshake wants to know why it failed. */
    if (error && error->code != TG_ERROR_NETWORK)
        tg_log_write(peer->port->config.log, TG_LOG_WARNING, "peer_refused", "%s", error->text);
    if (peer->port->config.delay_ns == 0)
        peer_lost(peer);
    else
        hold_back(peer, TG_LITERAL(""));
}

static void on_accepted(void *context, int fd)
{
    static const tg_stream_events events = {
        .data = on_data, .drained = on_drained, .closed = on_closed};
    lg_port *port = context;
    lg_peer *peer = TG_NEW(lg_peer);
    peer->port = port;
    peer->fd = fd;
    peer->release.fire = on_release;
    tg_list_init(&peer->held);
    tg_list_append(&port->peers, &peer->node);
    peer->stream = tg_stream_adopt(port->loop, fd, &port->config.greeting, &events, peer);
    peer->context = port->config.events->accepted(port->config.context, peer);
}

lg_port *lg_port_new(tg_loop *loop, const lg_port_config *config, tg_error *error)
{
    lg_port *port = TG_NEW(lg_port);
    port->loop = loop;
    port->config = *config;
    tg_list_init(&port->peers);
    const tg_endpoint where = {.host = port->config.address.host, .port = config->address.port};
    port->listener = tg_listener_new(loop, &where, on_accepted, port, error);
    if (!port->listener) {
        free(port);
        return NULL;
    }
    return port;
}

void lg_port_free(lg_port *port)
{
    if (!port)
        return;
    tg_listener_free(port->listener);
    for (tg_list *node; (node = tg_list_pop(&port->peers));)
        peer_lost(TG_CONTAINER_OF(node, lg_peer, node));
    free(port);
}

uint16_t lg_port_number(const lg_port *port)
{
    return tg_listener_port(port->listener);
}

void lg_port_print(const lg_port *port, const char *host, tg_buf *out)
{
    if (!host)
        host = port->config.address.host;
    tg_buf_printf(out, strchr(host, ':') ? "[%s]:%u" : "%s:%u", host, lg_port_number(port));
}
