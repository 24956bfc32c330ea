/* One core's time: the clock, timers, and tasks put off to the end of the turn, which is one pass
 * of the event loop.
 *
 * Code that does no I/O reads the time and sets its deadlines here. The driver, which is an event
 * loop or a test, runs the timers and tasks. Owner thread only. Timers and tasks are embedded in
 * their owners, which must cancel them before they are freed; a timer or task that is all zeroes
 * but for its function is idle. */
#ifndef TG_BASE_SCHED_H
#define TG_BASE_SCHED_H

#include "base/list.h"
#include "base/random.h"

typedef struct tg_timer {
    void (*fire)(struct tg_timer *timer);
    uint64_t due_ns;
    size_t slot; /* in the heap, from 1; 0 when idle */
} tg_timer;

typedef struct tg_task {
    void (*run)(struct tg_task *task);
    tg_list node;
} tg_task;

typedef struct tg_sched {
    uint64_t now_ns;        /* as of the last tg_sched_refresh() */
    int64_t unix_offset_ns; /* wall time less now_ns; the driver keeps it current */
    /* A hint that the driver's next wait uses and clears: messages are streaming in, so unless many
     * have arrived already, sleep this long and read them together. */
    uint64_t coalesce_ns;
    bool is_shared; /* several routes receive on this loop, so none may delay it or hold it long */
    tg_random random;
    tg_clock_fn clock;
    void *clock_context;
    tg_list tasks;
    tg_timer **heap;
    size_t timers, heap_capacity;
} tg_sched;

/* The system's monotonic clock, as a tg_clock_fn, and its wall clock. */
uint64_t tg_monotonic_ns(void *unused);
int64_t tg_unix_ms(void);

void tg_sched_init(tg_sched *sched, tg_clock_fn clock, void *clock_context, uint64_t seed);
void tg_sched_fini(tg_sched *sched);

static inline uint64_t tg_sched_refresh(tg_sched *sched)
{
    return sched->now_ns = sched->clock(sched->clock_context);
}

/* Sets unix_offset_ns from the system's wall clock, taking now_ns to be the present. */
void tg_sched_sync_wall_clock(tg_sched *sched);

static inline int64_t tg_sched_unix_ms(const tg_sched *sched)
{
    return ((int64_t)sched->now_ns + sched->unix_offset_ns) / (int64_t)TG_MILLISECOND;
}

/* Ends a turn: fires the timers due at now_ns, then runs tasks until none is left. */
void tg_sched_run(tg_sched *sched);

/* When tg_sched_run() is next needed: 0 if a task waits, TG_NEVER if nothing does. */
uint64_t tg_sched_deadline_ns(const tg_sched *sched);

/* Both move a timer that is already set. It fires once, and never within the call. */
void tg_timer_at(tg_sched *sched, tg_timer *timer, uint64_t due_ns);
void tg_timer_after(tg_sched *sched, tg_timer *timer, uint64_t delay_ns);
void tg_timer_cancel(tg_sched *sched, tg_timer *timer);

static inline bool tg_timer_is_set(const tg_timer *timer)
{
    return timer->slot != 0;
}

/* Runs the task once at the end of this turn, however often it is asked for until then. */
static inline void tg_task_defer(tg_sched *sched, tg_task *task)
{
    if (!tg_list_linked(&task->node))
        tg_list_append(&sched->tasks, &task->node);
}

static inline void tg_task_cancel(tg_task *task)
{
    tg_list_remove(&task->node);
}

#endif
