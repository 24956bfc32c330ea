/* One route on one worker: a processor with its stages and its handler. That worker's thread only,
 * from its opening to its report. */
#ifndef TG_RUNTIME_LANE_H
#define TG_RUNTIME_LANE_H

#include "handlers/health.h"
#include "runtime/assembly.h"
#include "runtime/route.h"

typedef struct tg_worker tg_worker;

/* What a lane needs of its worker. */
typedef struct tg_lane_host {
    tg_loop *loop;
    tg_sched *policy_time;
    unsigned core;
    unsigned lanes_receiving;
    void (*stopped)(tg_lane *lane); /* the lane is ready to be closed, but not within this call */
} tg_lane_host;

/* Part of its route. Set the first three fields and zero the rest. */
struct tg_lane {
    _Alignas(TG_CACHE_LINE) tg_receiver *route;
    unsigned seat; /* its place in the team */
    unsigned core; /* its worker's among the workers */

    /* The worker's. */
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
    tg_log log;        /* its own, so that one route's flood uses up no other's rate limits */
};

/* The arguments must last until it is closed. */
void tg_lane_open(tg_lane *lane, tg_lane_host *host, tg_uplink *uplink);

/* The connection has opened, if `error` is NULL, or has failed. */
void tg_lane_note_connection(tg_lane *lane, const tg_error *error, bool had_connected);

/* Shows that the loop turns, and publishes what changes too seldom to be worth a look each turn. */
void tg_lane_pulse(tg_lane *lane);

/* In this order, and not from the loop. After the first it has no use for its connection; the
 * second may turn the loop. */
void tg_lane_close(tg_lane *lane);
void tg_lane_close_handler(tg_lane *lane);

/* Tells the router that the worker is done with the lane, which may then be freed at once. */
void tg_lane_report(tg_lane *lane);

#endif
