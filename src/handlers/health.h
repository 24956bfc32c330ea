/* `--health-url`: the gate before the first credit, the early end of a break, and the probe of a
 * half-open circuit. One core checks for the whole team. Owner core only. */
#ifndef TG_HANDLERS_HEALTH_H
#define TG_HANDLERS_HEALTH_H

#include "delivery/team.h"
#include "handlers/renewal.h"

typedef struct tg_health tg_health;

/* Starts the first check. Every argument must outlive the result. */
tg_health *tg_health_new(tg_renewal *renewal, tg_team *team, tg_loop *loop, tg_sched *policy_time,
                         tg_log *log);

/* Call this whenever the circuit may have changed state, to start or end a check. */
void tg_health_review(tg_health *health);

/* NULL is allowed. */
void tg_health_free(tg_health *health);

#endif
