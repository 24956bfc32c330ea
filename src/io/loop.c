#include "io/driver.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <unistd.h>

enum {
    DEFAULT_RING_ENTRIES = 256,
    DEFAULT_BUFFER_COUNT = 64,
    DEFAULT_BATCH = 256,
    COUNT_MAX = 32768,             /* the kernel's limit on both rings */
    COMPLETIONS_PER_PORT = 4,      /* enough for a port's input, even after -ENOBUFS */
    COMPLETIONS_PER_POLL_MIN = 16, /* the kernel may post no more at once */
};
#define DEFAULT_BUFFER_SIZE (64 * TG_KIB)
#define BUFFER_SIZE_MAX (64 * TG_MIB)
#define TIMER_SLACK_NS TG_MICROSECOND /* the default of 50 us would stretch each gather() */
#define WALL_CLOCK_PERIOD_NS (10 * TG_MILLISECOND)

struct tg_loop {
    /* What other threads touch. */
    tg_mailbox mailbox;
    _Alignas(TG_CACHE_LINE) atomic_bool asleep;
    int wake_fd;

    _Alignas(TG_CACHE_LINE) tg_sched sched;
    tg_driver *driver; /* NULL unless open */
    tg_loop_config config;
    tg_pool *blocking;
    bool stopping, has_gathered;
    uint64_t wall_clock_due_ns, gather_until_ns;
    tg_port wake_port;
    tg_list ports, released_ports, errands;
    size_t port_count;
    tg_buf scratch[TG_LOOP_SCRATCH_COUNT];
};

void tg_port_init(tg_port *port, const tg_port_type *type, tg_loop *loop, int fd)
{
    TG_ASSERT(loop->driver);
    port->type = type;
    port->loop = loop;
    port->fd = fd;
    tg_list_append(&loop->ports, &port->node);
    loop->port_count++;
}

void tg_port_receive(tg_port *port)
{
    tg_driver *driver = port->loop->driver;
    driver->type->receive(driver, port);
}

void tg_port_send(tg_port *port, tg_bytes bytes)
{
    tg_driver *driver = port->loop->driver;
    bytes.len = TG_MIN(bytes.len, 1024 * TG_MIB); /* the result is an int */
    driver->type->send(driver, port, bytes);
}

void tg_port_poll(tg_port *port, short events)
{
    tg_driver *driver = port->loop->driver;
    driver->type->poll(driver, port, events);
}

void tg_port_release(tg_port *port)
{
    if (port->released)
        return;
    tg_loop *loop = port->loop;
    port->released = true;
    tg_list_remove(&port->node);
    tg_list_append(&loop->released_ports, &port->node);
    loop->port_count--;
    if (port->fd < 0)
        return;
    /* A ring keeps a socket open for a while after close(), and the peer should not wait. */
    if (!port->borrowed)
        shutdown(port->fd, SHUT_RDWR);
    loop->driver->type->cancel(loop->driver, port);
}

static void free_released_ports(tg_loop *loop)
{
    TG_LIST_EACH (node, &loop->released_ports) {
        tg_port *port = TG_CONTAINER_OF(node, tg_port, node);
        if (port->operations > 0)
            continue;
        tg_list_remove(node);
        if (port->fd >= 0 && !port->borrowed)
            close(port->fd);
        port->type->free(port);
    }
}

tg_buf *tg_loop_scratch(tg_loop *loop)
{
    return loop->scratch;
}

void tg_errand_start(tg_loop *loop, tg_errand *errand)
{
    TG_ASSERT(loop->blocking);
    tg_list_append(&loop->errands, &errand->node);
    tg_pool_submit(loop->blocking, &errand->job);
}

static void wake(tg_mailbox *mailbox)
{
    tg_loop *loop = TG_CONTAINER_OF(mailbox, tg_loop, mailbox);
    if (!atomic_load(&loop->asleep))
        return;
    const int interrupted_errno = errno; /* this may be a signal handler */
    eventfd_write(loop->wake_fd, 1);
    errno = interrupted_errno;
}

static void on_woken(tg_port *port, short events)
{
    (void)events;
    eventfd_t count;
    eventfd_read(port->fd, &count);
    tg_port_poll(port, POLLIN);
}

static void clear_wake_port(tg_port *port)
{
    memset(port, 0, sizeof *port);
}

static const tg_port_type wake_port_type = {.ready = on_woken, .free = clear_wake_port};

static uint64_t refresh_time(tg_loop *loop)
{
    const uint64_t now_ns = tg_sched_refresh(&loop->sched);
    if (now_ns >= loop->wall_clock_due_ns) {
        tg_sched_sync_wall_clock(&loop->sched);
        loop->wall_clock_due_ns = now_ns + WALL_CLOCK_PERIOD_NS;
    }
    return now_ns;
}

static tg_loop_config with_defaults(tg_loop_config config)
{
    if (config.ring_entries == 0)
        config.ring_entries = DEFAULT_RING_ENTRIES;
    if (config.buffer_count == 0)
        config.buffer_count = DEFAULT_BUFFER_COUNT;
    if (config.buffer_size == 0)
        config.buffer_size = DEFAULT_BUFFER_SIZE;
    if (config.batch == 0)
        config.batch = DEFAULT_BATCH;
    config.batch = TG_MIN(config.batch, COUNT_MAX);
    return config;
}

tg_loop *tg_loop_new(const tg_loop_config *config, tg_pool *blocking, tg_error *error)
{
    if (config->ring_entries > COUNT_MAX || config->buffer_count > COUNT_MAX ||
        config->buffer_size > BUFFER_SIZE_MAX) {
        tg_fail(error, TG_ERROR_INVALID,
                "a loop takes at most %d ring entries, and %d receive buffers of %zu MiB",
                COUNT_MAX, COUNT_MAX, BUFFER_SIZE_MAX / TG_MIB);
        return NULL;
    }
    if (blocking && !tg_pool_start(blocking, error))
        return NULL;
    const int wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    if (wake_fd < 0) {
        tg_fail(error, TG_ERROR_SYSTEM, "cannot create an event loop: %s", tg_errno_text(errno));
        return NULL;
    }
    tg_loop *loop = tg_calloc_aligned(1, sizeof *loop);
    loop->mailbox.wake = wake;
    loop->wake_fd = wake_fd;
    loop->config = with_defaults(*config);
    loop->blocking = blocking;
    tg_list_init(&loop->ports);
    tg_list_init(&loop->released_ports);
    tg_list_init(&loop->errands);
    tg_sched_init(&loop->sched, tg_monotonic_ns, NULL, tg_random_seed());
    refresh_time(loop);
    return loop;
}

static tg_driver *new_driver(const tg_loop_config *config, tg_log *log, tg_error *error)
{
    if (config->backend == TG_IO_URING)
        return tg_uring_new(config, error);
    if (config->backend == TG_IO_AUTO) {
        tg_error refusal;
        tg_driver *driver = tg_uring_new(config, &refusal);
        if (driver)
            return driver;
        tg_log_write(log, TG_LOG_WARNING, "io_fallback", "Using epoll: %s", refusal.text);
    }
    return tg_epoll_new(config, error);
}

bool tg_loop_open(tg_loop *loop, tg_log *log, tg_error *error)
{
    TG_ASSERT(!loop->driver);
    refresh_time(loop);
    loop->driver = new_driver(&loop->config, log, error);
    if (!loop->driver)
        return false;
    tg_port_init(&loop->wake_port, &wake_port_type, loop, loop->wake_fd);
    loop->wake_port.borrowed = true;
    tg_port_poll(&loop->wake_port, POLLIN);
    return true;
}

void tg_loop_gather(tg_loop *loop, uint64_t span_ns)
{
    loop->gather_until_ns = span_ns ? loop->sched.now_ns + span_ns : 0;
}

/* Submits the queued output, and then sleeps until mail comes or the time is up, whatever input
 * arrives. */
static void gather(tg_loop *loop, uint64_t deadline_ns)
{
    loop->driver->type->submit(loop->driver);
    const uint64_t until_ns = TG_MIN(loop->gather_until_ns, deadline_ns);
    const uint64_t now_ns = tg_sched_refresh(&loop->sched);
    loop->gather_until_ns = 0;
    if (now_ns >= until_ns)
        return;
    if (!loop->has_gathered)
        prctl(PR_SET_TIMERSLACK, TIMER_SLACK_NS);
    loop->has_gathered = true;
    atomic_store(&loop->asleep, true);
    if (!tg_mailbox_has_mail(&loop->mailbox))
        ppoll(&(struct pollfd){.fd = loop->wake_fd, .events = POLLIN}, 1,
              &(struct timespec){.tv_nsec = (long)(until_ns - now_ns)}, NULL);
    atomic_store_explicit(&loop->asleep, false, memory_order_relaxed);
}

/* Returns whether the driver has work. */
static bool wait_for_work(tg_loop *loop)
{
    tg_driver *driver = loop->driver;
    const uint64_t deadline_ns = tg_sched_deadline_ns(&loop->sched);
    const bool may_dawdle = !loop->config.busy_poll_ns && !loop->sched.is_shared;
    if (TG_UNLIKELY(loop->gather_until_ns) && may_dawdle)
        gather(loop, deadline_ns);
    const uint64_t coalesce_ns = may_dawdle ? loop->sched.coalesce_ns : 0;
    loop->sched.coalesce_ns = 0;
    if (loop->stopping || deadline_ns <= loop->sched.now_ns || tg_mailbox_has_mail(&loop->mailbox))
        return driver->type->wait(driver, 0);

    uint64_t now_ns = tg_sched_refresh(&loop->sched);
    const uint64_t start_ns = now_ns;
    while (now_ns - start_ns < loop->config.busy_poll_ns && now_ns < deadline_ns) {
        if (driver->type->wait(driver, 0))
            return true;
        if (tg_mailbox_has_mail(&loop->mailbox))
            return false;
        now_ns = tg_sched_refresh(&loop->sched);
    }

    uint64_t timeout_ns = TG_NEVER;
    if (deadline_ns != TG_NEVER)
        timeout_ns = deadline_ns - TG_MIN(now_ns, deadline_ns);
    if (coalesce_ns > 0 && driver->type->coalesce) /* so brief that mail can wait too */
        return driver->type->coalesce(driver, TG_MIN(coalesce_ns, timeout_ns));
    /* A poster adds its mail and then looks at `asleep`, so one of us sees the other. */
    atomic_store(&loop->asleep, true);
    if (tg_mailbox_has_mail(&loop->mailbox))
        timeout_ns = 0;
    const bool has_work = driver->type->wait(driver, timeout_ns);
    atomic_store_explicit(&loop->asleep, false, memory_order_relaxed);
    return has_work;
}

/* Reads pending input before timers fire. A peer's answer may be waiting unread, after a full
 * batch, a slow callback or a paused process, and must not be timed out. Bounded, so that a flood
 * of input cannot hold timers up. */
static void catch_up_with_input(tg_loop *loop)
{
    tg_driver *driver = loop->driver;
    const uint32_t tightest = TG_MIN(loop->config.batch, loop->config.buffer_count);
    size_t polls =
        1 + loop->port_count * COMPLETIONS_PER_PORT / TG_MIN(tightest, COMPLETIONS_PER_POLL_MIN);
    while (polls > 0 && driver->type->wait(driver, 0) && driver->type->dispatch(driver))
        polls--;
}

static void turn(tg_loop *loop)
{
    tg_sched *sched = &loop->sched;
    const bool has_work = wait_for_work(loop);
    refresh_time(loop);
    if (has_work)
        loop->driver->type->dispatch(loop->driver);
    tg_mailbox_drain(&loop->mailbox);
    if (sched->timers > 0 && sched->heap[1]->due_ns <= sched->now_ns)
        catch_up_with_input(loop);
    tg_sched_run(sched);
    free_released_ports(loop);
}

void tg_loop_run(tg_loop *loop)
{
    free_released_ports(loop);
    do
        turn(loop);
    while (!loop->stopping);
    loop->stopping = false;
    loop->driver->type->submit(loop->driver);
}

void tg_loop_stop(tg_loop *loop)
{
    loop->stopping = true;
}

/* Releases every port but those that may still linger. */
static void abandon_ports(tg_loop *loop, bool may_linger)
{
    tg_list lingering;
    tg_list_init(&lingering);
    for (tg_list *node; (node = tg_list_pop(&loop->ports));) {
        tg_port *port = TG_CONTAINER_OF(node, tg_port, node);
        if (may_linger && port->type->lingers && port->type->lingers(port))
            tg_list_append(&lingering, node);
        else if (port->type->abandon)
            port->type->abandon(port);
        else
            tg_port_release(port);
    }
    for (tg_list *node; (node = tg_list_pop(&lingering));)
        tg_list_append(&loop->ports, node);
}

void tg_loop_close(tg_loop *loop)
{
    tg_driver *driver = loop->driver;
    if (!driver)
        return;
    const uint64_t deadline_ns = refresh_time(loop) + TG_LINGER_NS;
    for (;;) {
        const uint64_t now_ns = refresh_time(loop);
        abandon_ports(loop, now_ns < deadline_ns);
        free_released_ports(loop);
        if (tg_list_empty(&loop->ports) && tg_list_empty(&loop->released_ports))
            break;
        if (driver->type->wait(driver, now_ns < deadline_ns ? deadline_ns - now_ns : TG_NEVER))
            driver->type->dispatch(driver);
    }
    driver->type->free(driver);
    loop->driver = NULL;
}

void tg_loop_free(tg_loop *loop)
{
    if (!loop)
        return;
    TG_ASSERT(!loop->driver);
    tg_mailbox_await_posters(&loop->mailbox);
    TG_LIST_EACH (node, &loop->errands) {
        tg_errand *errand = TG_CONTAINER_OF(node, tg_errand, node);
        if (errand->discard)
            errand->discard(errand);
        free(errand);
    }
    for (size_t i = 0; i < TG_COUNT_OF(loop->scratch); i++)
        tg_buf_fini(&loop->scratch[i]);
    tg_sched_fini(&loop->sched);
    close(loop->wake_fd);
    free(loop);
}

tg_sched *tg_loop_sched(tg_loop *loop)
{
    return &loop->sched;
}

tg_mailbox *tg_loop_mailbox(tg_loop *loop)
{
    return &loop->mailbox;
}

tg_io_backend tg_loop_backend(const tg_loop *loop)
{
    return loop->driver ? loop->driver->type->backend : loop->config.backend;
}
