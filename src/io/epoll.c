/* The driver for hosts without io_uring: level-triggered readiness, and one receive buffer. */
#include "io/driver.h"

#include <errno.h>
#include <limits.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    READS_PER_TURN = 4 /* of one socket */
};

typedef struct epoll_driver {
    tg_driver driver;
    int fd;
    tg_list unsent;   /* ports with a send to try */
    tg_list finished; /* ports with a send's result, or an epoll_ctl() error, to report */
    struct epoll_event *events;
    int event_count, batch;
    char *buffer;
    size_t buffer_size;
} epoll_driver;

static epoll_driver *epoll_of(tg_driver *driver)
{
    return TG_CONTAINER_OF(driver, epoll_driver, driver);
}

static void enqueue(tg_list *queue, tg_port *port)
{
    tg_list_remove(&port->queue);
    tg_list_append(queue, &port->queue);
}

static void set_interest(epoll_driver *epoll, tg_port *port, uint32_t interest)
{
    const uint32_t before = port->epoll.interest;
    if (interest == before)
        return;
    int operation = EPOLL_CTL_MOD;
    if (before == 0)
        operation = EPOLL_CTL_ADD;
    else if (interest == 0)
        operation = EPOLL_CTL_DEL;
    struct epoll_event event = {.events = interest, .data.ptr = port};
    if (epoll_ctl(epoll->fd, operation, port->fd, &event) == 0 || interest == 0) {
        port->epoll.interest = interest;
    } else {
        port->epoll.refusal = errno;
        enqueue(&epoll->finished, port);
    }
}

static void start_receive(tg_driver *driver, tg_port *port)
{
    set_interest(epoll_of(driver), port, EPOLLIN);
}

static void start_send(tg_driver *driver, tg_port *port, tg_bytes bytes)
{
    port->epoll.unsent = bytes;
    enqueue(&epoll_of(driver)->unsent, port);
}

static void start_poll(tg_driver *driver, tg_port *port, short events)
{
    port->epoll.polling = true;
    /* The bits of poll(2) and epoll(7) are the same. */
    set_interest(epoll_of(driver), port, (uint16_t)events | EPOLLERR);
}

static void cancel(tg_driver *driver, tg_port *port)
{
    tg_list_remove(&port->queue);
    set_interest(epoll_of(driver), port, 0);
}

static void try_send(epoll_driver *epoll, tg_port *port)
{
    const ssize_t sent =
        send(port->fd, port->epoll.unsent.data, port->epoll.unsent.len, MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN) {
        set_interest(epoll, port, port->epoll.interest | EPOLLOUT);
        return;
    }
    port->epoll.sent = sent < 0 ? -errno : (int)sent;
    enqueue(&epoll->finished, port);
    set_interest(epoll, port, port->epoll.interest & ~(uint32_t)EPOLLOUT);
}

static void submit(tg_driver *driver)
{
    epoll_driver *epoll = epoll_of(driver);
    for (tg_list *node; (node = tg_list_pop(&epoll->unsent));)
        try_send(epoll, TG_CONTAINER_OF(node, tg_port, queue));
}

static bool wait_for_events(tg_driver *driver, uint64_t timeout_ns)
{
    epoll_driver *epoll = epoll_of(driver);
    submit(driver);
    const bool has_results = !tg_list_empty(&epoll->finished);
    int timeout_ms = -1;
    if (has_results || timeout_ns == 0)
        timeout_ms = 0;
    else if (timeout_ns != TG_NEVER)
        timeout_ms = (int)TG_MIN((timeout_ns - 1) / TG_MILLISECOND + 1, INT_MAX);
    const int count = epoll_wait(epoll->fd, epoll->events, epoll->batch, timeout_ms);
    TG_ASSERT(count >= 0 || errno == EINTR);
    epoll->event_count = TG_MAX(count, 0);
    return count > 0 || has_results;
}

static void read_input(epoll_driver *epoll, tg_port *port)
{
    for (int reads = 0; reads < READS_PER_TURN && !port->released; reads++) {
        const ssize_t length = recv(port->fd, epoll->buffer, epoll->buffer_size, 0);
        if (length <= 0) {
            const int failure = length < 0 ? errno : 0;
            if (failure == EAGAIN)
                return;
            set_interest(epoll, port, port->epoll.interest & ~(uint32_t)EPOLLIN);
            port->type->ended(port, failure);
            return;
        }
        port->type->received(port, (tg_bytes){epoll->buffer, (size_t)length});
        if ((size_t)length < epoll->buffer_size)
            return;
    }
}

static void handle_event(epoll_driver *epoll, tg_port *port, uint32_t events)
{
    if (port->epoll.polling) {
        set_interest(epoll, port, 0);
        port->type->ready(port, (short)events);
        return;
    }
    if (events & (EPOLLERR | EPOLLHUP))
        events |= EPOLLIN | EPOLLOUT;
    events &= port->epoll.interest;
    if (events & EPOLLOUT)
        try_send(epoll, port);
    if (events & EPOLLIN)
        read_input(epoll, port);
}

static void report_results(epoll_driver *epoll)
{
    for (tg_list *node; (node = tg_list_pop(&epoll->finished));) {
        tg_port *port = TG_CONTAINER_OF(node, tg_port, queue);
        const int refusal = port->epoll.refusal;
        if (!refusal)
            port->type->sent(port, port->epoll.sent);
        else if (!port->epoll.polling)
            port->type->ended(port, refusal);
        else /* epoll will not take a regular file, which is always ready */
            port->type->ready(port, refusal == EPERM ? POLLIN | POLLOUT : POLLERR);
    }
}

static bool dispatch(tg_driver *driver)
{
    epoll_driver *epoll = epoll_of(driver);
    report_results(epoll); /* `sent` must come before the peer's answer to it */
    for (int i = 0; i < epoll->event_count; i++) {
        tg_port *port = epoll->events[i].data.ptr;
        if (!port->released)
            handle_event(epoll, port, epoll->events[i].events);
    }
    report_results(epoll);
    return epoll->event_count == epoll->batch;
}

static void free_epoll(tg_driver *driver)
{
    epoll_driver *epoll = epoll_of(driver);
    close(epoll->fd);
    free(epoll->events);
    free(epoll->buffer);
    free(epoll);
}

static const tg_driver_type epoll_type = {
    .backend = TG_IO_EPOLL,
    .receive = start_receive,
    .send = start_send,
    .poll = start_poll,
    .cancel = cancel,
    .submit = submit,
    .wait = wait_for_events,
    .dispatch = dispatch,
    .free = free_epoll,
};

tg_driver *tg_epoll_new(const tg_loop_config *config, tg_error *error)
{
    const int fd = epoll_create1(EPOLL_CLOEXEC);
    if (fd < 0) {
        tg_fail(error, TG_ERROR_SYSTEM, "cannot set up epoll: %s", tg_errno_text(errno));
        return NULL;
    }
    epoll_driver *epoll = TG_NEW(epoll_driver);
    epoll->driver.type = &epoll_type;
    epoll->fd = fd;
    tg_list_init(&epoll->unsent);
    tg_list_init(&epoll->finished);
    epoll->batch = (int)config->batch;
    epoll->events = tg_calloc(config->batch, sizeof *epoll->events);
    /* Reads of whole pages would keep the kernel's copy at the same page offset from its source on
     * every read, which measures at twice the CPU per message on AMD EPYC. */
    const bool is_whole_pages = config->buffer_size % (4 * TG_KIB) == 0;
    epoll->buffer_size = config->buffer_size - (is_whole_pages ? TG_CACHE_LINE : 0);
    epoll->buffer = tg_calloc_aligned(1, config->buffer_size);
    return &epoll->driver;
}
