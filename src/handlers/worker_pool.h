/* The inside of the worker handler: one core's long-lived processes, each with several calls that
 * it answers in any order. worker_pool.c hands out the calls, and worker_process.c sees them
 * through. Owner core only.
 *
 * When a process dies with several calls in it, nothing says which was at fault. So none fails:
 * they become suspects, and each is sent again to a process that has no other call. If that process
 * dies too, the call is blamed, and the other suspects of the first death are cleared. */
#ifndef TG_HANDLERS_WORKER_POOL_H
#define TG_HANDLERS_WORKER_POOL_H

#include "handlers/child.h"
#include "handlers/worker_input.h"

typedef struct tg_worker_pool tg_worker_pool;
typedef struct tg_worker_process tg_worker_process;

typedef struct tg_worker_call {
    tg_list node; /* in the pool's `waiting`, `suspects` or `spares`, or its process's `calls` */
    tg_worker_pool *pool;
    tg_delivery *delivery;
    bool is_suspect;
    uint64_t death; /* which of the pool's `deaths` made it a suspect; 0 if an earlier try did */

    tg_worker_process *process; /* NULL until it is sent, which sets the rest */
    uint64_t number;
    uint64_t offset;   /* of its first byte in the process's input */
    uint64_t begun_ns; /* since when it is timed; TG_NEVER while it may be waiting for its turn */
} tg_worker_call;

struct tg_worker_process {
    tg_child child;
    tg_worker_input input;
    tg_worker_pool *pool;
    tg_list calls; /* unanswered, oldest first */
    unsigned call_count;
    uint64_t sent, answered; /* calls, since it started */
    uint64_t answered_ns;    /* the latest */

    tg_timer restart; /* set while there is no process */
    uint32_t failures;
    bool false_start; /* it ended without reading anything */
};

struct tg_worker_pool {
    tg_parent parent;
    tg_worker_process *processes;
    unsigned size, size_max; /* it grows when the concurrency is raised past its size */
    tg_list waiting, suspects, spares;
    unsigned call_count;
    uint64_t deaths;
    tg_task review;
    tg_child_ending false_start; /* the latest */
    tg_timer farewell;           /* set while the processes get their time to end */
    unsigned leaving;
};

static inline tg_worker_call *tg_worker_first_call(const tg_list *calls)
{
    return tg_list_empty(calls) ? NULL : TG_CONTAINER_OF(calls->next, tg_worker_call, node);
}

static inline void tg_worker_review_soon(tg_worker_pool *pool)
{
    tg_task_defer(pool->parent.sched, &pool->review);
}

/* worker_process.c */

extern const tg_child_events tg_worker_process_events;

/* It starts from the loop, and again whenever it ends. */
void tg_worker_process_init(tg_worker_process *process, tg_worker_pool *pool);

/* Takes a waiting call. The process must be up, with room in its input. */
void tg_worker_process_send(tg_worker_process *process, tg_worker_call *call);

/* These end a call, wherever it is. */
void tg_worker_call_finish(tg_worker_call *call, tg_verdict verdict);
void tg_worker_call_fail(tg_worker_call *call, tg_verdict verdict, const tg_child_ending *ending);

/* The call ends now or, if that takes the death of its process, soon. */
void tg_worker_call_cancel(tg_delivery *delivery, tg_cancel reason, void *worker_call);

#endif
