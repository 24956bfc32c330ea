/* Whether a kind's failures are rare enough to be poison: over every recent stretch of its fresh
 * calls, at most TG_FEW plus `poison_percent` of them drew retry. Recent is one window back from
 * the latest fresh call, and at least 50 calls. One thread at a time. */
#ifndef TG_POLICY_WELLNESS_H
#define TG_POLICY_WELLNESS_H

#include "policy/history.h"

enum {
    TG_WELLNESS_CALLS = 50,
    TG_WELLNESS_BUCKETS = 16, /* in a window */
};

/* The caller counts successes, since they happen on every core and take no lock. */
typedef struct tg_fresh_successes {
    uint64_t count, latest_ns;
} tg_fresh_successes;

/* The worst stretch always begins at a failure, so only failures are recorded: for each bucket of
 * time that has any, the one from which the stretch to the present is worst. */
typedef struct tg_wellness {
    uint64_t window_ns, since_ns, successes_at_start;
    double share;
    uint64_t failures, failed_ns;
    size_t count;
    struct tg_stretch {
        uint64_t calls_before, failures_before;
        uint64_t last_ns, last_call; /* the bucket's last failure, by which it expires */
    } stretches[TG_WELLNESS_CALLS + TG_WELLNESS_BUCKETS + 2];
} tg_wellness;

void tg_wellness_init(tg_wellness *wellness, uint64_t window_ns, double poison_percent,
                      tg_fresh_successes successes, uint64_t now_ns);

/* Returns the failure's number, from 1. */
uint64_t tg_wellness_note_failure(tg_wellness *wellness, tg_fresh_successes successes,
                                  uint64_t now_ns);

/* Leaves out the failure numbered `own`, if that is not 0. As only one stretch of its bucket is
 * recorded, the others may then be undercounted, by less than one failure. */
bool tg_wellness_holds(const tg_wellness *wellness, tg_fresh_successes successes, uint64_t own);

/* Whether it has seen all that it would look back on. */
bool tg_wellness_is_known(const tg_wellness *wellness, tg_fresh_successes successes);

#endif
