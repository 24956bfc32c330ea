/* What runs leave behind. It lives in memory shared with the parent, so it survives a failure. */
#ifndef TG_SIM_REPORT_H
#define TG_SIM_REPORT_H

#include "base/base.h"

/* Each way in which a checker lets something pass. */
typedef enum sim_excuse {
    SIM_NO_EXCUSE,
    /* For a healthy message that is dead-lettered, dropped, or left to a NimBus operator. */
    SIM_LIKE_POISON,
    SIM_LONE_4XX,
    SIM_4XX_BESIDE_SUCCESS,
    SIM_PARTIAL_OUTAGE_LIMIT,
    SIM_GIVE_UP_AFTER,
    SIM_BREAKER_OFF,
    SIM_TIME_TO_LIVE,
    SIM_WORN_WITHOUT_COPY,
    SIM_WORN_WITHOUT_CHANCE,
    /* For a charged delivery. */
    SIM_CHARGED_BY_FAULT,
    SIM_CHARGED_BY_STOP,
    SIM_CHARGED_BY_OVERFLOW,
    SIM_CHARGED_TO_LEARN,
    /* For the rest. */
    SIM_DUPLICATE_BY_FAULT,
    SIM_DUPLICATE_UNREPLIED,
    SIM_OVERLAP_BY_FAULT,
    SIM_BUFFER_FULL,
    SIM_PASSED_BY_DOTNET,
    SIM_RENUMBERED_BY_DOTNET,
    SIM_DRAIN_REPEATED,
    SIM_EXCUSE_COUNT,
} sim_excuse;

const char *sim_excuse_name(sim_excuse excuse);

typedef struct sim_totals {
    uint64_t left_out; /* seeds, for their shape */
    uint64_t steps, seconds, messages, calls, openings, crashes, reloads, digest;
    uint64_t excuses[SIM_EXCUSE_COUNT];
} sim_totals;

/* Of one run, kept up to date as it goes. */
typedef struct sim_outcome {
    char broken[32]; /* the first checker that failed, or empty */
    unsigned healthy_dead, poison_left, openings, kills;
    unsigned failed_calls, failed_in_first_minute;
    unsigned most_poison_calls; /* for one message */
    uint64_t longest_wait_ns;   /* of a message whose first call succeeded */
} sim_outcome;

typedef struct sim_report {
    sim_totals totals;
    sim_outcome outcome;
} sim_report;

typedef struct sim_request {
    uint64_t seed;
    bool trace;
    const char *shape; /* a seed that draws another is not run; or NULL */
} sim_request;

/* seed.c: one run, drawn from the seed. A broken rule prints itself and ends the process. */
void sim_run_seed(const sim_request *request, sim_report *report);

#endif
