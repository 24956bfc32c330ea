#include "io/listener.h"

#include "base/url.h"
#include "io/address.h"
#include "io/port.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    ACCEPTS_PER_TURN = 64
};
#define PAUSE_NS (50 * TG_MILLISECOND)

struct tg_listener {
    tg_port port;
    tg_address address;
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
    free(TG_CONTAINER_OF(port, tg_listener, port));
}

static const tg_port_type listener_type = {
    .ready = on_ready, .abandon = abandon, .free = free_listener};

/* Fills in the port that the kernel picked. Returns the socket, or -1. */
static int listen_on(tg_address *address, tg_error *error)
{
    const int fd = tg_address_socket(address);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, &address->any, address->size) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, &address->any, &address->size) == 0)
        return fd;
    tg_fail(error, TG_ERROR_SYSTEM, "%s", tg_errno_text(errno));
    if (fd >= 0)
        close(fd);
    return -1;
}

static int open_socket(const tg_endpoint *where, tg_address *bound, tg_error *error)
{
    tg_addresses addresses;
    if (where->unix_path ? !tg_addresses_of_path(&addresses, where->unix_path, error)
                         : !tg_addresses_resolve(&addresses, where->host, where->port, error))
        return -1;
    for (size_t i = 0; i < addresses.count; i++) {
        *bound = addresses.items[i];
        const int fd = listen_on(bound, error);
        if (fd >= 0)
            return fd;
    }
    return -1;
}

static int open_or_explain(const tg_endpoint *where, tg_address *bound, tg_error *error)
{
    tg_error cause = {0};
    const int fd = open_socket(where, bound, &cause);
    if (fd < 0) {
        char *name = where->unix_path ? tg_strdup(where->unix_path)
                                      : tg_url_authority(where->host, where->port);
        tg_fail(error, cause.code, "cannot listen on %s: %s", name, cause.text);
        free(name);
    }
    return fd;
}

static uint16_t port_of(const tg_address *address)
{
    if (address->any.sa_family == AF_UNIX)
        return 0;
    return ntohs(address->any.sa_family == AF_INET ? address->ipv4.sin_port
                                                   : address->ipv6.sin6_port);
}

int tg_socket_listen(const tg_endpoint *where, uint16_t *port, tg_error *error)
{
    tg_address address;
    const int fd = open_or_explain(where, &address, error);
    if (fd >= 0)
        *port = port_of(&address);
    return fd;
}

tg_listener *tg_listener_new(tg_loop *loop, const tg_endpoint *where,
                             void (*accepted)(void *context, int fd), void *context,
                             tg_error *error)
{
    tg_address address;
    const int fd = open_or_explain(where, &address, error);
    if (fd < 0)
        return NULL;
    tg_listener *listener = TG_NEW(tg_listener);
    listener->address = address;
    listener->pause.fire = resume;
    listener->accepted = accepted;
    listener->context = context;
    tg_port_init(&listener->port, &listener_type, loop, fd);
    tg_port_poll(&listener->port, POLLIN);
    return listener;
}

uint16_t tg_listener_port(const tg_listener *listener)
{
    return port_of(&listener->address);
}

void tg_listener_free(tg_listener *listener)
{
    if (!listener)
        return;
    if (listener->address.any.sa_family == AF_UNIX)
        unlink(listener->address.local.sun_path);
    tg_timer_cancel(tg_loop_sched(listener->port.loop), &listener->pause);
    tg_port_release(&listener->port);
}
