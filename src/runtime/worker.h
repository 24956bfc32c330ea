/* One pinned thread with its loop. It hosts lanes, and a connection to each of their brokers. */
#ifndef TG_RUNTIME_WORKER_H
#define TG_RUNTIME_WORKER_H

#include "runtime/lane.h"

/* Only the thread in tg_router_run() calls these. */

/* Returns once the loop is open. NULL if the host refuses the thread or the loop. */
TG_MUST_USE tg_worker *tg_worker_start(tg_crew *crew, unsigned core, int cpu, tg_error *error);

/* Has the worker open the lane. When the route has stopped, the worker closes the lane and calls
 * tg_lane_report(). */
void tg_worker_host(tg_worker *worker, tg_lane *lane);

/* Has the worker call tg_lane_report() again for a closed lane, after opening all the mail that
 * waits now. That mail may point into the route, which can then be freed. */
void tg_worker_sweep(tg_lane *lane);

/* Waits for the lanes and connections to close, and for the thread to end. NULL is allowed. */
void tg_worker_end(tg_worker *worker);

/* After tg_worker_end(), and once nothing can post mail to the worker. NULL is allowed. */
void tg_worker_free(tg_worker *worker);

#endif
