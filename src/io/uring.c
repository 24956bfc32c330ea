/* The io_uring driver: multishot receives into provided buffers, and one system call a turn.
 *
 * Sockets are not registered files. Before Linux 6.13, a receive that waits on one registered file
 * keeps every file that is unregistered after it from being freed. */
#include "io/driver.h"
#include "io/uring_buffers.h"

#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    RING_ENTRIES_MIN = 16, /* a smaller ring takes no fewer pages */
    COMPLETIONS_PER_ENTRY = 4,
    SQPOLL_IDLE_MIN_MS = 50,
};

/* In the low bits of an operation's user data, under the address of its port. */
typedef enum operation {
    OPERATION_RECEIVE,
    OPERATION_SEND,
    OPERATION_POLL,
    OPERATION_CANCEL,
    OPERATION_MASK = 3,
} operation;

typedef struct uring_driver {
    tg_driver driver;
    struct io_uring ring;
    tg_uring_buffers buffers;
    uint32_t batch;
    size_t receivers;
    /* Ports whose receive must be armed, in turn. Those that had input before the buffers ran out
     * queue behind those that had none, so that a busy socket cannot starve the others. */
    tg_list unarmed, fed;
} uring_driver;

static uring_driver *uring_of(tg_driver *driver)
{
    return TG_CONTAINER_OF(driver, uring_driver, driver);
}

static bool has_sqpoll(const uring_driver *uring)
{
    return uring->ring.flags & IORING_SETUP_SQPOLL;
}

/* Whether completions are waiting that only a system call will post. */
static bool kernel_holds_completions(const uring_driver *uring)
{
    return IO_URING_READ_ONCE(*uring->ring.sq.kflags) & (IORING_SQ_TASKRUN | IORING_SQ_CQ_OVERFLOW);
}

static void check_entered(int result)
{
    /* After these, whatever was not submitted is still queued for the next call. */
    if (result < 0 && result != -ETIME && result != -EINTR && result != -EAGAIN &&
        result != -EBUSY && result != -ENOMEM)
        tg_panic(__FILE__, __LINE__, tg_errno_text(-result));
}

static struct io_uring_sqe *next_entry(uring_driver *uring)
{
    struct io_uring_sqe *entry;
    while (!(entry = io_uring_get_sqe(&uring->ring))) {
        check_entered(io_uring_submit(&uring->ring));
        check_entered(io_uring_sqring_wait(&uring->ring));
    }
    return entry;
}

static void assign(struct io_uring_sqe *entry, tg_port *port, operation kind)
{
    io_uring_sqe_set_data64(entry, (uintptr_t)port | kind);
    port->operations++;
}

static void arm_receive(uring_driver *uring, tg_port *port)
{
    struct io_uring_sqe *entry = next_entry(uring);
    io_uring_prep_recv_multishot(entry, port->fd, NULL, 0, 0);
    entry->flags |= IOSQE_BUFFER_SELECT;
    entry->buf_group = TG_URING_BUFFER_GROUP;
    assign(entry, port, OPERATION_RECEIVE);
    port->uring.fed = false;
}

static void start_receive(tg_driver *driver, tg_port *port)
{
    uring_driver *uring = uring_of(driver);
    port->uring.receiving = true;
    uring->receivers++;
    tg_list_append(&uring->unarmed, &port->queue);
}

static void start_send(tg_driver *driver, tg_port *port, tg_bytes bytes)
{
    struct io_uring_sqe *entry = next_entry(uring_of(driver));
    io_uring_prep_send(entry, port->fd, bytes.data, bytes.len, MSG_NOSIGNAL);
    assign(entry, port, OPERATION_SEND);
}

static void start_poll(tg_driver *driver, tg_port *port, short events)
{
    struct io_uring_sqe *entry = next_entry(uring_of(driver));
    io_uring_prep_poll_add(entry, port->fd, (uint16_t)events);
    assign(entry, port, OPERATION_POLL);
}

static void cancel_operation(uring_driver *uring, tg_port *port, operation kind)
{
    struct io_uring_sqe *entry = next_entry(uring);
    io_uring_prep_cancel64(entry, (uintptr_t)port | kind, 0);
    assign(entry, port, OPERATION_CANCEL);
}

static void cancel(tg_driver *driver, tg_port *port)
{
    uring_driver *uring = uring_of(driver);
    tg_list_remove(&port->queue);
    if (!port->uring.receiving) {
        if (port->operations > 0)
            cancel_operation(uring, port, OPERATION_POLL);
        return;
    }
    uring->receivers--;
    if (port->operations > 0) {
        cancel_operation(uring, port, OPERATION_RECEIVE);
        cancel_operation(uring, port, OPERATION_SEND);
    }
}

/* Arms no more receives than there are buffers, as the rest would only fail again. */
static void replenish(uring_driver *uring)
{
    for (tg_list *node; (node = tg_list_pop(&uring->fed));)
        tg_list_append(&uring->unarmed, node);
    uint32_t offered = tg_uring_buffers_offer(&uring->buffers, uring->receivers);
    for (tg_list *node; offered > 0 && (node = tg_list_pop(&uring->unarmed)); offered--)
        arm_receive(uring, TG_CONTAINER_OF(node, tg_port, queue));
}

/* Enters the kernel only if that does something, which lets a busy poll stay out of it. */
static void enter_without_waiting(uring_driver *uring)
{
    const bool has_entries = uring->ring.sq.sqe_head != uring->ring.sq.sqe_tail ||
                             (!has_sqpoll(uring) && io_uring_sq_ready(&uring->ring) > 0);
    if (kernel_holds_completions(uring) || (has_entries && !has_sqpoll(uring)))
        check_entered(io_uring_submit_and_get_events(&uring->ring));
    else if (has_entries)
        check_entered(io_uring_submit(&uring->ring));
}

static void submit(tg_driver *driver)
{
    enter_without_waiting(uring_of(driver));
}

static bool wait_for(uring_driver *uring, unsigned completions, uint64_t timeout_ns)
{
    replenish(uring);
    const bool has_unarmed = !tg_list_empty(&uring->unarmed);
    if (timeout_ns == 0 || has_unarmed || io_uring_cq_ready(&uring->ring) > 0) {
        enter_without_waiting(uring);
    } else if (timeout_ns == TG_NEVER) {
        check_entered(io_uring_submit_and_wait(&uring->ring, 1));
    } else {
        timeout_ns = TG_MIN(timeout_ns, 86400 * TG_SECOND); /* the kernel adds it to its clock */
        struct __kernel_timespec timeout = {.tv_sec = (int64_t)(timeout_ns / TG_SECOND),
                                            .tv_nsec = (int64_t)(timeout_ns % TG_SECOND)};
        struct io_uring_cqe *first;
        check_entered(
            io_uring_submit_and_wait_timeout(&uring->ring, &first, completions, &timeout, NULL));
    }
    return has_unarmed || io_uring_cq_ready(&uring->ring) > 0;
}

static bool wait_for_completions(tg_driver *driver, uint64_t timeout_ns)
{
    return wait_for(uring_of(driver), 1, timeout_ns);
}

/* Waits for several completions: with IORING_SETUP_DEFER_TASKRUN the kernel does not wake the
 * thread for fewer. A backlog of that many buffers ends the wait at once, since sleeping on a
 * backlog would stall the sender. */
static bool coalesce_completions(tg_driver *driver, uint64_t timeout_ns)
{
    const unsigned enough = 4;
    return wait_for(uring_of(driver), enough, timeout_ns);
}

static void complete_receive(uring_driver *uring, tg_port *port, const char *data, int result,
                             bool more)
{
    if (result <= 0 && result != -ENOBUFS) {
        port->type->ended(port, -result);
        return;
    }
    port->uring.fed |= result > 0;
    if (!more)
        tg_list_append(port->uring.fed ? &uring->fed : &uring->unarmed, &port->queue);
    if (result > 0)
        port->type->received(port, (tg_bytes){data, (size_t)result});
}

static void complete(uring_driver *uring, uint64_t user_data, int result, uint32_t flags)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the kernel hands our pointer back as a number
    tg_port *port = (tg_port *)(uintptr_t)(user_data & ~(uint64_t)OPERATION_MASK);
    const bool more = flags & IORING_CQE_F_MORE;
    const char *data = NULL;
    if (flags & IORING_CQE_F_BUFFER)
        data = tg_uring_buffers_take(&uring->buffers, (uint16_t)(flags >> IORING_CQE_BUFFER_SHIFT));
    if (!more)
        port->operations--;
    if (port->released)
        return;
    const operation kind = (operation)(user_data & OPERATION_MASK);
    if (kind == OPERATION_RECEIVE)
        complete_receive(uring, port, data, result, more);
    else if (kind == OPERATION_SEND)
        port->type->sent(port, result);
    else
        port->type->ready(port, (short)(result < 0 ? POLLERR : result));
}

static bool dispatch(tg_driver *driver)
{
    uring_driver *uring = uring_of(driver);
    struct io_uring *ring = &uring->ring;
    uint32_t budget = uring->batch;
    for (unsigned ready = io_uring_cq_ready(ring); ready > 0 && budget > 0; ready--) {
        const struct io_uring_cqe completion = ring->cq.cqes[*ring->cq.khead & ring->cq.ring_mask];
        io_uring_cq_advance(ring, 1);
        complete(uring, completion.user_data, completion.res, completion.flags);
        /* -ENOBUFS is not counted. Otherwise those could fill the batch, and delay the completions
         * that give buffers back. */
        if (completion.res != -ENOBUFS)
            budget--;
    }
    return io_uring_cq_ready(ring) > 0 || kernel_holds_completions(uring) ||
           !tg_list_empty(&uring->unarmed);
}

static void free_uring(tg_driver *driver)
{
    uring_driver *uring = uring_of(driver);
    io_uring_queue_exit(&uring->ring);
    tg_uring_buffers_fini(&uring->buffers);
    free(uring);
}

static const tg_driver_type uring_type = {
    .backend = TG_IO_URING,
    .receive = start_receive,
    .send = start_send,
    .poll = start_poll,
    .cancel = cancel,
    .submit = submit,
    .wait = wait_for_completions,
    .coalesce = coalesce_completions,
    .dispatch = dispatch,
    .free = free_uring,
};

static rlim_t soft_limit(int resource)
{
    struct rlimit limit = {0};
    getrlimit((__rlimit_resource_t)resource, &limit);
    return limit.rlim_cur;
}

/* The kernel's polling thread inherits the CPUs of the thread that makes the ring, and on a pinned
 * worker's own core the two would take turns by time slice. So the worker moves to the process's
 * other CPUs while it makes the ring. Returns whether it moved. */
static bool leave_own_cpus(cpu_set_t *own)
{
    cpu_set_t others;
    if (sched_getaffinity(0, sizeof *own, own) != 0 ||
        sched_getaffinity(getpid(), sizeof others, &others) != 0)
        return false;
    CPU_OR(&others, &others, own);
    CPU_XOR(&others, &others, own);
    return CPU_COUNT(&others) > 0 && sched_setaffinity(0, sizeof others, &others) == 0;
}

/* 0, or a negated errno value. */
static int create_ring(uring_driver *uring, const tg_loop_config *config, uint32_t entries)
{
    struct io_uring_params parameters = {
        .flags = IORING_SETUP_SINGLE_ISSUER | IORING_SETUP_SUBMIT_ALL | IORING_SETUP_CQSIZE |
                 IORING_SETUP_CLAMP,
        .cq_entries = entries * COMPLETIONS_PER_ENTRY,
    };
    if (config->sqpoll) {
        /* The kernel's thread stays awake for at least as long as ours does. */
        const uint64_t busy_poll_ms = TG_MIN(config->busy_poll_ns / TG_MILLISECOND, INT32_MAX);
        parameters.flags |= IORING_SETUP_SQPOLL;
        parameters.sq_thread_idle = (uint32_t)TG_MAX(busy_poll_ms, SQPOLL_IDLE_MIN_MS);
    } else {
        parameters.flags |= IORING_SETUP_DEFER_TASKRUN | IORING_SETUP_TASKRUN_FLAG;
    }
    cpu_set_t own;
    const bool left = config->sqpoll && leave_own_cpus(&own);
    const int result = io_uring_queue_init_params(entries, &uring->ring, &parameters);
    if (left)
        sched_setaffinity(0, sizeof own, &own);
    return result;
}

/* 0, or a negated errno value with nothing left to release. */
static int set_up(uring_driver *uring, const tg_loop_config *config)
{
    /* Newer kernels count rings as locked memory, of which managed hosts allow very little. */
    uint32_t entries = config->ring_entries;
    int result;
    while ((result = create_ring(uring, config, entries)) == -ENOMEM && entries > RING_ENTRIES_MIN)
        entries /= 2;
    if (result < 0)
        return result;

    result = tg_uring_buffers_init(&uring->buffers, &uring->ring, config->buffer_count,
                                   config->buffer_size);
    if (result < 0) {
        io_uring_queue_exit(&uring->ring);
        return result;
    }
    /* Registering the ring's descriptor only saves a lookup on each call, so a failure is
     * ignored. */
    io_uring_register_ring_fd(&uring->ring);
    return 0;
}

static void explain_refusal(int failure, tg_error *error)
{
    const rlim_t memlock = soft_limit(RLIMIT_MEMLOCK);
    if (failure == EPERM || failure == EACCES || failure == ENOSYS)
        tg_fail(error, TG_ERROR_NOT_ALLOWED,
                "io_uring is blocked, by a seccomp profile such as a container's default or by the "
                "kernel.io_uring_disabled setting, or is not in this kernel (%s)",
                tg_errno_text(failure));
    else if (failure == EINVAL)
        tg_fail(error, TG_ERROR_NOT_ALLOWED,
                "this kernel's io_uring is too old: Linux 6.1 is needed");
    else if (failure == ENOMEM && memlock != RLIM_INFINITY)
        tg_fail(error, TG_ERROR_SYSTEM,
                "io_uring cannot get its memory: the limit on this user's locked memory "
                "(RLIMIT_MEMLOCK, ulimit -l) is %llu KiB",
                (unsigned long long)(memlock / TG_KIB));
    else
        tg_fail(error, TG_ERROR_SYSTEM, "cannot set up io_uring: %s", tg_errno_text(failure));
}

tg_driver *tg_uring_new(const tg_loop_config *config, tg_error *error)
{
    uring_driver *uring = TG_NEW(uring_driver);
    const int result = set_up(uring, config);
    if (result < 0) {
        explain_refusal(-result, error);
        free(uring);
        return NULL;
    }
    uring->driver.type = &uring_type;
    uring->batch = config->batch;
    tg_list_init(&uring->unarmed);
    tg_list_init(&uring->fed);
    return &uring->driver;
}
