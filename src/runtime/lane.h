/* One route on one worker: a processor with its stages and its handler. That worker's thread only,
 * from tg_lane_open() to tg_lane_report(). */
#ifndef TG_RUNTIME_LANE_H
#define TG_RUNTIME_LANE_H

#include "handlers/health.h"
#include "runtime/assembly.h"
#include "runtime/route.h"

typedef struct tg_worker tg_worker;

/* What a lane needs of its worker. */
typedef struct tg_lane_host {
    tg_loop *loop;
    tg_sched *policy_time; /* the loop's, or that of the user's clock */
    unsigned core;
    unsigned lanes_receiving;
    void (*stopped)(tg_lane *lane); /* close the lane, but only after this call returns */
} tg_lane_host;

/* Part of its route. Set the first three fields and zero the rest. */
struct tg_lane {
    _Alignas(TG_CACHE_LINE) tg_receiver *route;
    unsigned seat; /* its index among the route's lanes */
    unsigned core; /* its worker's index among the router's workers */

    /* Used by worker.c. */
    tg_worker *worker;
    struct tg_line *line;
    tg_mail mail;
    tg_list node, stopped_node;

    tg_lane_host *host;
    tg_uplink *uplink;
    tg_assembly assembly;
    tg_handler handler;
    bool is_receiving;
    tg_health *health; /* or NULL */
    tg_log log;        /* its own, so that one route's flood cannot silence another route */
};

/* The arguments must last until it is closed. */
void tg_lane_open(tg_lane *lane, tg_lane_host *host, tg_uplink *uplink);

/* The connection has opened, if `error` is NULL, or has failed. */
void tg_lane_note_connection(tg_lane *lane, const tg_error *error, bool had_connected);

/* Once a second. Publishes a heartbeat for liveness checks, and the figures that change too seldom
 * to be published on every turn of the loop. */
void tg_lane_pulse(tg_lane *lane);

/* Call both, in this order, and outside tg_loop_run(). After the first, the lane no longer uses its
 * connection. The second may run the loop itself. */
void tg_lane_close(tg_lane *lane);
void tg_lane_close_handler(tg_lane *lane);

/* Tells the router that the worker is done with the lane, which may then be freed at once. */
void tg_lane_report(tg_lane *lane);

#endif
