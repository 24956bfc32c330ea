/* While probes fail as poison would, some of them look further down the queue for a healthy
 * message: four times as far each time. One core searches at a time, and the others let it have the
 * probe.
 *
 * Say 100 poison messages lie ahead of healthy ones. The first probe takes the head and fails. The
 * next fetches 5 messages and tries the last, then 17, 65 and 257. That probe succeeds, so the 256
 * before it step aside, and fresh messages behind them close the circuit. delivery/probe.c does the
 * fetching and choosing. Any thread. */
#ifndef TG_POLICY_SEARCH_H
#define TG_POLICY_SEARCH_H

#include "base/base.h"

#include <pthread.h>

enum {
    TG_SEARCH_PER_BREAK = 3000 /* messages passed over, on average */
};

/* What the next probe of a half-open circuit is to do. */
typedef struct tg_search_plan {
    uint32_t depth;    /* fresh messages to pass over; 0 if any core may probe with its first */
    unsigned core;     /* that searches */
    uint64_t until_ns; /* when it makes do with those that it has */
    uint64_t finds;    /* searches that have ended in a success, ever */
} tg_search_plan;

typedef struct tg_search {
    _Atomic uint64_t aside_success_ns; /* when a probe that had been passed over last succeeded */
    _Atomic uint64_t round_trip_ns;    /* the least that any core has had as probing began; or 0 */
    pthread_mutex_t lock;
    unsigned cores;
    uint64_t break_ns;
    bool is_wanted;
    uint32_t depth;
    uint64_t next_ns, epoch;
    tg_search_plan plan;
} tg_search;

void tg_search_init(tg_search *search, unsigned cores, uint64_t break_ns);
void tg_search_fini(tg_search *search);

/* `epoch` is the breaker's while it is half-open, and else 0. Each has at most one search. */
tg_search_plan tg_search_consult(tg_search *search, uint64_t epoch, uint64_t now_ns);

/* A probe has failed. A service that is merely unavailable is not searched. */
void tg_search_note_failure(tg_search *search, bool like_poison);

/* The searching core has come this far. If that is short of the depth, its queue or its buffer has
 * run out, and the next search is another core's. */
void tg_search_end(tg_search *search, uint32_t passed, uint64_t now_ns);

/* The probe at the end of the search has succeeded. */
void tg_search_note_find(tg_search *search);

/* The circuit has closed. */
void tg_search_reset(tg_search *search);

#endif
