#include "io/dial.h"

#include "io/port.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#define HEAD_START_NS (250 * TG_MILLISECOND)
#define FULL_BACKLOG_RETRY_NS (5 * TG_MILLISECOND)

/* A lookup outlives a dial that is cancelled, because getaddrinfo() cannot be interrupted. */
typedef struct lookup {
    tg_errand errand;
    _Atomic(tg_dial *) dial; /* NULL once cancelled; the pool only tests for that */
    tg_mailbox *mailbox;
    tg_addresses addresses; /* none if it failed */
    tg_error error;
    uint16_t port;
    char host[];
} lookup;

typedef struct attempt {
    tg_port port;
    tg_dial *dial;
    tg_list node;
} attempt;

struct tg_dial {
    tg_loop *loop;
    tg_dial_done done;
    void *context;
    lookup *lookup;
    tg_addresses addresses;
    size_t next_address;
    tg_list attempts;
    tg_timer timer; /* for the next attempt */
    tg_error error; /* the most telling so far */
};

void tg_dial_cancel(tg_dial *dial)
{
    if (dial->lookup)
        atomic_store(&dial->lookup->dial, NULL);
    for (tg_list *node; (node = tg_list_pop(&dial->attempts));)
        tg_port_release(&TG_CONTAINER_OF(node, attempt, node)->port);
    tg_timer_cancel(tg_loop_sched(dial->loop), &dial->timer);
    free(dial);
}

static void finish(tg_dial *dial, int fd)
{
    const tg_dial_done done = dial->done;
    void *context = dial->context;
    const tg_error error = dial->error;
    tg_dial_cancel(dial);
    done(context, fd, fd < 0 ? &error : NULL);
}

static void note_failure(tg_dial *dial, int failure)
{
    /* A missing route, as on a host without IPv6, must not hide another address's error. */
    const bool no_route =
        failure == ENETUNREACH || failure == EAFNOSUPPORT || failure == EADDRNOTAVAIL;
    if (no_route && dial->error.code)
        return;
    const bool our_fault = failure == EMFILE || failure == ENFILE || failure == ENOMEM;
    tg_fail(&dial->error, our_fault ? TG_ERROR_SYSTEM : TG_ERROR_NETWORK, "%s",
            tg_errno_text(failure));
}

static void try_next_address(tg_dial *dial);

static void on_attempt_ready(tg_port *port, short events)
{
    attempt *self = TG_CONTAINER_OF(port, attempt, port);
    int failure = 0;
    getsockopt(port->fd, SOL_SOCKET, SO_ERROR, &failure, &(socklen_t){sizeof failure});
    if (!failure && (events & POLLERR))
        failure = EIO;
    port->borrowed = !failure;
    tg_list_remove(&self->node);
    tg_port_release(port);
    if (failure) {
        note_failure(self->dial, failure);
        try_next_address(self->dial);
    } else {
        finish(self->dial, port->fd);
    }
}

static void abandon_attempt(tg_port *port)
{
    tg_list_remove(&TG_CONTAINER_OF(port, attempt, port)->node);
    tg_port_release(port);
}

static void free_attempt(tg_port *port)
{
    free(TG_CONTAINER_OF(port, attempt, port));
}

static const tg_port_type attempt_type = {
    .ready = on_attempt_ready, .abandon = abandon_attempt, .free = free_attempt};

static void await_connection(tg_dial *dial, int fd)
{
    attempt *self = TG_NEW(attempt);
    self->dial = dial;
    tg_list_append(&dial->attempts, &self->node);
    tg_port_init(&self->port, &attempt_type, dial->loop, fd);
    tg_port_poll(&self->port, POLLOUT);
}

static void try_next_address(tg_dial *dial)
{
    tg_sched *sched = tg_loop_sched(dial->loop);
    for (; dial->next_address < dial->addresses.count; dial->next_address++) {
        const tg_address *address = &dial->addresses.items[dial->next_address];
        const int fd = tg_address_socket(address);
        if (fd >= 0 && connect(fd, &address->any, address->size) == 0) {
            finish(dial, fd);
            return;
        }
        const int failure = errno;
        if (failure == EINPROGRESS) {
            await_connection(dial, fd);
            if (++dial->next_address < dial->addresses.count)
                tg_timer_after(sched, &dial->timer, HEAD_START_NS);
            return;
        }
        if (fd >= 0)
            close(fd);
        /* A Unix listener's backlog is full, and no event tells when it has room. */
        if (failure == EAGAIN && address->any.sa_family == AF_UNIX) {
            tg_timer_after(sched, &dial->timer, FULL_BACKLOG_RETRY_NS);
            return;
        }
        note_failure(dial, failure);
    }
    if (tg_list_empty(&dial->attempts))
        finish(dial, -1);
}

static void on_timer(tg_timer *timer)
{
    try_next_address(TG_CONTAINER_OF(timer, tg_dial, timer));
}

static void resolve(tg_job *job)
{
    lookup *self = TG_CONTAINER_OF(job, lookup, errand.job);
    if (!atomic_load(&self->dial) ||
        !tg_addresses_resolve(&self->addresses, self->host, self->port, &self->error))
        self->addresses.count = 0;
    tg_mailbox_post(self->mailbox, &self->errand.mail);
}

static void on_resolved(tg_mail *mail)
{
    lookup *self = TG_CONTAINER_OF(mail, lookup, errand.mail);
    tg_dial *dial = atomic_load(&self->dial);
    if (dial) {
        dial->lookup = NULL;
        dial->addresses = self->addresses;
        dial->error = self->error;
        try_next_address(dial);
    }
    tg_list_remove(&self->errand.node);
    free(self);
}

static void start_lookup(tg_dial *dial, const char *host, uint16_t port)
{
    const size_t host_size = strlen(host) + 1;
    lookup *self = tg_calloc(1, sizeof *self + host_size);
    self->errand.job.run = resolve;
    self->errand.mail.open = on_resolved;
    atomic_init(&self->dial, dial);
    self->mailbox = tg_loop_mailbox(dial->loop);
    self->port = port;
    memcpy(self->host, host, host_size);
    dial->lookup = self;
    tg_errand_start(dial->loop, &self->errand);
}

static tg_dial *new_dial(tg_loop *loop, tg_dial_done done, void *context)
{
    tg_dial *dial = TG_NEW(tg_dial);
    dial->loop = loop;
    dial->done = done;
    dial->context = context;
    dial->timer.fire = on_timer;
    tg_list_init(&dial->attempts);
    return dial;
}

tg_dial *tg_dial_addresses(tg_loop *loop, const tg_addresses *addresses, tg_dial_done done,
                           void *context)
{
    tg_dial *dial = new_dial(loop, done, context);
    dial->addresses = *addresses;
    tg_timer_after(tg_loop_sched(loop), &dial->timer, 0);
    return dial;
}

tg_dial *tg_dial_host(tg_loop *loop, const char *host, uint16_t port, tg_dial_done done,
                      void *context)
{
    tg_addresses addresses;
    if (tg_addresses_parse(&addresses, host, port))
        return tg_dial_addresses(loop, &addresses, done, context);
    tg_dial *dial = new_dial(loop, done, context);
    start_lookup(dial, host, port);
    return dial;
}

tg_dial *tg_dial_path(tg_loop *loop, const char *path, tg_dial_done done, void *context)
{
    tg_dial *dial = new_dial(loop, done, context);
    if (!tg_addresses_of_path(&dial->addresses, path, &dial->error))
        dial->addresses.count = 0;
    tg_timer_after(tg_loop_sched(loop), &dial->timer, 0);
    return dial;
}
