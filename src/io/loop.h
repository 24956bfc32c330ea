/* One core's event loop, on io_uring or epoll. Owner thread only, unless a function says otherwise.
 * A turn handles completed I/O, then mail, then the scheduler, and then submits once. */
#ifndef TG_IO_LOOP_H
#define TG_IO_LOOP_H

#include "base/log.h"
#include "base/mailbox.h"
#include "base/pool.h"

typedef struct tg_loop tg_loop;

typedef enum tg_io_backend {
    TG_IO_AUTO, /* io_uring, or epoll with a logged reason */
    TG_IO_URING,
    TG_IO_EPOLL,
} tg_io_backend;

/* Zero picks each default. */
typedef struct tg_loop_config {
    tg_io_backend backend;
    bool sqpoll;           /* a kernel thread on another CPU takes submissions; io_uring only */
    uint64_t busy_poll_ns; /* how long to spin for work before sleeping */
    uint32_t ring_entries;
    uint32_t buffer_count; /* receive buffers; only as many as the streams need are touched */
    uint64_t buffer_size;
    uint32_t batch; /* completions handled before a turn ends */
} tg_loop_config;

/* Any thread. The scheduler and the mailbox work from here on. `blocking` resolves names: free it
 * between tg_loop_close() and tg_loop_free(). NULL if a size is past its limit (32,768 entries or
 * buffers, of 64 MiB), or the host has no descriptor to spare. */
TG_MUST_USE tg_loop *tg_loop_new(const tg_loop_config *config, tg_pool *blocking, tg_error *error);

/* Makes the calling thread the owner, and sets up the backend. `log` may be NULL. */
TG_MUST_USE bool tg_loop_open(tg_loop *loop, tg_log *log, tg_error *error);

/* Turns until tg_loop_stop(), and may be called again afterwards. After a stop that came between
 * runs, it turns once without waiting. */
void tg_loop_run(tg_loop *loop);
void tg_loop_stop(tg_loop *loop);

/* Delays the next turn until `span_ns` after this turn began, unless mail or a timer is due, so
 * that input which trickles in is handled as one batch. The span is under a second, and 0 cancels
 * the delay. A loop that busy-polls or is shared ignores it.
 *
 * No input ends this sleep, which suits many sockets with one answer each. For one fast stream use
 * the scheduler's `coalesce_ns`: a backlog ends that wait, so the sender is never held up. */
void tg_loop_gather(tg_loop *loop, uint64_t span_ns);

/* Ends the streams, listeners and watches that are left, with no events, and waits until the kernel
 * holds none of our memory. A stream that was closed earlier gets its time to finish sending. */
void tg_loop_close(tg_loop *loop);

/* Any thread, once nobody can post mail. NULL is allowed. */
void tg_loop_free(tg_loop *loop);

tg_sched *tg_loop_sched(tg_loop *loop);

/* Any thread may post to it, a signal handler too. */
tg_mailbox *tg_loop_mailbox(tg_loop *loop);

/* TG_IO_URING or TG_IO_EPOLL, once open. */
tg_io_backend tg_loop_backend(const tg_loop *loop);

/* Waits for a descriptor that the caller owns, such as a pipe or a pidfd, to be ready. `ready` runs
 * once, with poll(2) bits, and ends the handle. Cancel before closing the descriptor. A descriptor
 * has one watch at a time. */
typedef struct tg_watch tg_watch;
tg_watch *tg_watch_start(tg_loop *loop, int fd, short events,
                         void (*ready)(void *context, short events), void *context);
void tg_watch_cancel(tg_watch *watch);

#endif
