/* One route, which the public API calls a receiver: its options, its handlers, and the state
 * that its lanes share. A lane (lane.h) is the part of a route that runs on one worker. */
#ifndef TG_RUNTIME_ROUTE_H
#define TG_RUNTIME_ROUTE_H

#include "handlers/renewal.h"
#include "ops/circuit_log.h"
#include "runtime/cores.h"
#include "runtime/crew.h"
#include "runtime/dialers.h"

typedef struct tg_lane tg_lane;

typedef enum tg_route_phase {
    TG_ROUTE_WAITING, /* for the run, or for the route that it replaces to end */
    TG_ROUTE_RUNNING,
    TG_ROUTE_ENDED,
    TG_ROUTE_SWEEPING, /* retired; freed once its workers have opened all mail sent to it */
} tg_route_phase;

struct tg_receiver {
    tg_crew *crew;
    char *name;          /* NULL for a route that is alone */
    tg_options *asked;   /* as given, for a reload to compare */
    tg_options *options; /* with the defaults that depend on the broker filled in */
    tg_shared_dialer *dialer;
    tg_team *team;
    tg_pipeline pipeline;
    tg_builtin *builtin; /* these four may be NULL */
    tg_renewal *health_target;
    tg_inbox_service *inbox;
    tg_inbox_desk *desk;
    tg_monitor monitor;
    tg_circuit_log circuit_log;
    tg_notifier *notifier;
    _Atomic uint64_t descriptors; /* its share of tg_crew's `descriptors` */
    atomic_bool is_refused;       /* see tg_route_note_refusal() */
    bool has_warned_of_threads;   /* its first lane's */
    tg_error setup_error; /* from a set-up call, for the run to report; its code is 0 if none */

    /* Owned by the router, under its lock. */
    tg_list node;
    tg_route_phase phase;
    bool is_loaded;            /* from the file, so a reload may replace it */
    bool is_retired;           /* a reload has removed or replaced it */
    tg_lane *lanes;            /* one for each worker that it runs on; NULL if it has not run */
    atomic_uint lanes_awaited; /* those that have yet to call tg_lane_report() */
};

/* Checks the options, which it copies, and contacts nobody. `name` may be NULL. */
TG_MUST_USE tg_receiver *tg_route_new(tg_crew *crew, tg_list *dialers, const tg_core_plan *plan,
                                      const char *name, const tg_options *options, tg_error *error);

/* False if a set-up call was bad, or the handlers are missing, conflict, or cannot take batches
 * that the options ask for. */
TG_MUST_USE bool tg_route_check_handlers(const tg_receiver *route, tg_error *error);

/* Starts the threads that its lanes need. The inbox, which waits for a first try of its store, may
 * be started ahead of the rest. */
TG_MUST_USE bool tg_route_start_inbox(tg_receiver *route, tg_error *error);
TG_MUST_USE bool tg_route_start_helpers(tg_receiver *route, tg_error *error);

/* Once its lanes have closed: ends every thread of its own that could post them mail. */
void tg_route_end_helpers(tg_receiver *route);

/* Only once no running worker has unopened mail that points into the route. NULL is allowed. */
void tg_route_free(tg_receiver *route);

/* The rest is for any thread. */

void tg_route_stop(tg_receiver *route);

/* Raises the limit on open files for this many calls at once, beside those of the other routes. */
TG_MUST_USE bool tg_route_make_room(tg_receiver *route, uint32_t calls, tg_error *error);

/* Records that the route has never worked, for a reason that retrying is unlikely to cure, such as
 * bad credentials. If that is now true of every route, the run fails and this returns false. */
bool tg_route_note_refusal(tg_receiver *route, const tg_error *error);

/* Undoes that, when the route is connected and attached after all. */
void tg_route_note_acceptance(tg_receiver *route);

/* As tg_log_into(), with the route's name and level. */
tg_log tg_route_log(const tg_receiver *route);

/* As tg_crew_announce(). */
void tg_route_announce(const tg_receiver *route, tg_log_level level, const char *event, char *text);

#endif
