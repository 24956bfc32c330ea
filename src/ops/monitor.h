/* The view of one route: the cores' stats added up, and the breaker's history. */
#ifndef TG_OPS_MONITOR_H
#define TG_OPS_MONITOR_H

#include "delivery/team.h"

/* How often each worker stamps the time, from which /healthz tells that its loop is not stalled. */
#define TG_PULSE_NS TG_SECOND

typedef struct tg_monitor {
    const tg_team *team;
    const char *endpoint;
    /* The route sets these two. `name` is NULL for a route that has none. */
    const char *name;
    tg_receiver *receiver;
    uint64_t started_ns;
    /* Written by the breaker's observer, so by one thread at a time. Isolated counts as open. */
    tg_counter transitions[TG_CIRCUIT_ISOLATED][TG_CIRCUIT_ISOLATED];
    tg_bulletin opened;
    /* The dead-letter reasons that have been given a label. Only the metrics server uses it. */
    tg_reasons labels;
} tg_monitor;

/* Before the team's breaker is shared. The arguments must outlive the monitor. */
void tg_monitor_init(tg_monitor *monitor, const tg_team *team, const char *endpoint);

/* Any thread. `policy_now_ns` is the time on the breaker's clock. */
tg_status tg_monitor_read(const tg_monitor *monitor, uint64_t policy_now_ns);

typedef struct tg_source_counts {
    uint64_t received, fates[TG_FATE_COUNT], verdicts[TG_VERDICT_COUNT];
} tg_source_counts;

/* Any thread. `index` is among the policy's sources. */
tg_source_counts tg_monitor_read_source(const tg_monitor *monitor, size_t index);

/* Any thread. One of the stage's own counters, such as TG_NIMBUS_COUNT_BLOCKED, over all cores. */
uint64_t tg_monitor_stage_count(const tg_monitor *monitor, size_t which);

/* Metrics and notices know only closed, open and half-open, and report isolated as open. */
static inline tg_circuit tg_circuit_outward(tg_circuit state)
{
    return state == TG_CIRCUIT_ISOLATED ? TG_CIRCUIT_OPEN : state;
}

#endif
