/* Shows how far a load has come, on standard error. The scheduler's thread. */
#ifndef LOADGEN_PROGRESS_H
#define LOADGEN_PROGRESS_H

#include "report.h"

/* All zeroes is stopped. */
typedef struct lg_progress {
    tg_sched *sched;
    const lg_parts *parts;
    tg_timer timer;
    bool in_place;
    uint64_t period_ns, start_ns, last_ns, last_settled;
} lg_progress;

/* A period of 0 redraws one line on a terminal, and elsewhere prints every 5 s. TG_NEVER shows
 * nothing. */
void lg_progress_start(lg_progress *progress, tg_sched *sched, const lg_parts *parts,
                       uint64_t period_ns);
void lg_progress_stop(lg_progress *progress);

#endif
