#include "server_side/listener.h"

#include "io/layer.h"
#include "io/listen.h"
#include "io/port.h"
#include "io/tls_internal.h"
#include "server_side/websocket.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    ACCEPTS_PER_TURN = 64
};
#define PAUSE_NS (50 * TG_MILLISECOND)

struct tg_listener {
    tg_port port;
    uint16_t number;
    char *unix_path; /* or NULL */
    tg_timer pause;
    void (*accepted)(void *context, int fd);
    void *context;
};

static void on_ready(tg_port *port, short events)
{
    (void)events;
    tg_listener *listener = TG_CONTAINER_OF(port, tg_listener, port);
    for (int count = 0; count < ACCEPTS_PER_TURN; count++) {
        const int fd = accept4(port->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            listener->accepted(listener->context, fd);
            if (port->released)
                return;
        } else if (errno == EAGAIN) {
            break;
        } else if (errno != ECONNABORTED) {
            /* Out of descriptors or memory. The socket stays ready, so polling it would spin. */
            tg_timer_after(tg_loop_sched(port->loop), &listener->pause, PAUSE_NS);
            return;
        }
    }
    tg_port_poll(port, POLLIN);
}

static void resume(tg_timer *timer)
{
    tg_port_poll(&TG_CONTAINER_OF(timer, tg_listener, pause)->port, POLLIN);
}

static void abandon(tg_port *port)
{
    tg_listener_free(TG_CONTAINER_OF(port, tg_listener, port));
}

static void free_listener(tg_port *port)
{
    tg_listener *listener = TG_CONTAINER_OF(port, tg_listener, port);
    free(listener->unix_path);
    free(listener);
}

static const tg_port_type listener_type = {
    .ready = on_ready, .abandon = abandon, .free = free_listener};

tg_listener *tg_listener_new(tg_loop *loop, const tg_endpoint *where,
                             void (*accepted)(void *context, int fd), void *context,
                             tg_error *error)
{
    uint16_t number = 0;
    const int fd = tg_socket_listen(where, &number, error);
    if (fd < 0)
        return NULL;
    tg_listener *listener = TG_NEW(tg_listener);
    listener->number = number;
    listener->unix_path = where->unix_path ? tg_strdup(where->unix_path) : NULL;
    listener->pause.fire = resume;
    listener->accepted = accepted;
    listener->context = context;
    tg_port_init(&listener->port, &listener_type, loop, fd);
    tg_port_poll(&listener->port, POLLIN);
    return listener;
}

uint16_t tg_listener_port(const tg_listener *listener)
{
    return listener->number;
}

void tg_listener_free(tg_listener *listener)
{
    if (!listener)
        return;
    if (listener->unix_path)
        unlink(listener->unix_path);
    tg_timer_cancel(tg_loop_sched(listener->port.loop), &listener->pause);
    tg_port_release(&listener->port);
}

tg_tls *tg_tls_new_server(const tg_tls_config *config, tg_error *error)
{
    if (!config->cert_file) {
        tg_fail(error, TG_ERROR_TLS, "a TLS server needs a certificate file");
        return NULL;
    }
    tg_tls *tls = tg_tls_new(TLS_server_method(), config, error);
    if (!tls)
        return NULL;
    SSL_CTX_set_options(tls->context, SSL_OP_CIPHER_SERVER_PREFERENCE);
    SSL_CTX_set_num_tickets(tls->context, 0);
    if (config->ca_file)
        SSL_CTX_set_verify(tls->context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    return tls;
}

tg_stream *tg_stream_adopt(tg_loop *loop, int fd, const tg_stream_server *server,
                           const tg_stream_events *events, void *context)
{
    tg_stream *stream = tg_stream_new(loop, tg_strdup("accepted connection"), events, context);
    tg_error error = {0};
    if (server && server->tls)
        tg_stream_push_layer(
            stream, tg_tls_layer_new(tg_stream_output(stream), server->tls, NULL, NULL, &error),
            &error);
    if (server && server->websocket)
        tg_stream_push_layer(stream, tg_websocket_server_new(tg_stream_output(stream)), &error);
    fcntl(fd, F_SETFL, O_NONBLOCK);
    fcntl(fd, F_SETFD, FD_CLOEXEC);
    tg_stream_take_socket(stream, fd);
    return stream;
}
