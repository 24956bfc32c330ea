/* The crew is the state that a router's workers and routes share. It outlives them all. */
#ifndef TG_RUNTIME_CREW_H
#define TG_RUNTIME_CREW_H

#include "options/options.h"

#include <semaphore.h>

typedef struct tg_crew {
    tg_options *options;                 /* only the process-wide ones are used */
    _Atomic(tg_log_writer *) log_writer; /* NULL before the run */
    tg_pool *resolver;
    tg_clock_fn clock; /* the user's, or NULL */
    void *clock_context;

    sem_t news; /* wakes the router's own thread */
    atomic_bool stopping, failed;
    tg_error failure;             /* written by whoever set `failed` */
    atomic_uint routes_unrefused; /* routes that may yet work; at 0 the run fails */
    atomic_bool has_reloaded;     /* then it does not: a bad reload must not end the process */
    _Atomic uint64_t descriptors; /* the most files that the routes' handlers may keep open */
} tg_crew;

/* Any thread. These two are also safe in a signal handler. */
void tg_crew_wake(tg_crew *crew);
void tg_crew_stop(tg_crew *crew);

/* Stops the run, which then fails with the first error that was given here. */
void tg_crew_give_up(tg_crew *crew, const tg_error *error);

/* Logs without a rate limit, for rare events that must not be missed, such as the circuit opening.
 * `options` give the lowest level to log, and `route` may be NULL. Frees `text`. */
void tg_crew_announce(const tg_crew *crew, const tg_options *options, const char *route,
                      tg_log_level level, const char *event, char *text);

#endif
