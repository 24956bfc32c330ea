/* What a router offers its operators: the metrics server and the control socket. */
#ifndef TG_RUNTIME_OPERATIONS_H
#define TG_RUNTIME_OPERATIONS_H

#include "ops/control.h"
#include "ops/metrics_server.h"
#include "options/options.h"

/* The router's own thread only. All zeroes can be given to tg_operations_fini(). */
typedef struct tg_operations {
    const tg_options *options;
    tg_router *router;
    tg_roster *roster;
    tg_metrics_server *metrics;
    tg_control *control;
} tg_operations;

/* Checks the options, and opens nothing. The arguments must outlive it. */
TG_MUST_USE bool tg_operations_init(tg_operations *operations, const tg_options *options,
                                    tg_router *router, tg_roster *roster, tg_error *error);

/* Only once. Call tg_operations_stop() after a failure too, and before the log's writer ends. */
TG_MUST_USE bool tg_operations_start(tg_operations *operations, tg_log_writer *writer,
                                     tg_error *error);
void tg_operations_stop(tg_operations *operations);

void tg_operations_fini(tg_operations *operations);

#endif
