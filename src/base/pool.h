/* Threads for work that blocks, so that no worker ever does. */
#ifndef TG_BASE_POOL_H
#define TG_BASE_POOL_H

#include "base/mailbox.h"
#include "base/sched.h"

#include <pthread.h>
#include <sched.h>

typedef struct tg_pool tg_pool;
typedef struct tg_pool_client tg_pool_client;

/* Embedded in its owner. `run` may free it, and usually ends by posting mail to a worker. */
typedef struct tg_job {
    void (*run)(struct tg_job *job);
    tg_list node;
    void (*ended)(
        struct tg_job *job); /* only for a tg_pool_client's job, which `run` must not free */
    tg_pool_client *client;
} tg_job;

/* Starts no thread yet. Its threads will run on the CPUs that the calling thread has now.
 * `name` is static and at most 15 characters. */
tg_pool *tg_pool_new(const char *name, unsigned max_threads);

/* Any thread. Must succeed before any job is submitted. Starts the first thread, unless that has
 * been done. More start as jobs need them; if the host refuses those, jobs wait their turn. */
TG_MUST_USE bool tg_pool_start(tg_pool *pool, tg_error *error);

/* Runs the jobs that are left, then joins the threads. NULL is allowed. */
void tg_pool_free(tg_pool *pool);

/* Any thread. Raises the limit on its threads; never lowers it. */
void tg_pool_widen(tg_pool *pool, unsigned max_threads);

/* Any thread; takes no lock. Whether the host has ever refused a thread that a job was waiting for.
 */
bool tg_pool_was_refused(const tg_pool *pool);

/* Any thread. Whether no job waits or runs just now. */
bool tg_pool_is_idle(tg_pool *pool);

/* Any thread. Jobs start in order. */
void tg_pool_submit(tg_pool *pool, tg_job *job);

/* One worker's handle on the pool, for many small jobs. Worker only; free it once all its jobs have
 * ended.
 *
 * Jobs are handed over together at the end of the turn, and `ended` runs on the worker. While jobs
 * take less time than waking a thread does, one thread runs them all and they come back together.
 * If a job is then slow after all, the others get their threads within a quarter of a
 * millisecond. */
tg_pool_client *tg_pool_client_new(tg_pool *pool, tg_sched *sched, tg_mailbox *mailbox);
void tg_pool_client_free(tg_pool_client *client);
void tg_pool_client_submit(tg_pool_client *client, tg_job *job);

/* Starts a thread that blocks every signal but faults, which leaves signals to the host program.
 * `cpus` may be NULL to inherit the caller's. */
TG_MUST_USE bool tg_thread_start(pthread_t *thread, const char *name, const cpu_set_t *cpus,
                                 void *(*main)(void *), void *argument, tg_error *error);

#endif
