/* The dead letters that a sweep has selected by peeking, before it locks any. Whatever arrives
 * later is not among them, so a sweep ends however many of its messages come back. The client's
 * thread only. */
#ifndef TG_CLIENT_PLAN_H
#define TG_CLIENT_PLAN_H

#include "client/sweep.h"

enum {
    TG_PLAN_REACH = 10 * 1000 * 1000 /* how far into the queue one sweep can go */
};

typedef enum tg_plan_state {
    TG_PLAN_EXPECTED,
    TG_PLAN_IN_HAND,
    TG_PLAN_UNDELETED, /* dealt with, and expected again since its lock was lost */
    TG_PLAN_OVER,
} tg_plan_state;

/* The state of the previous selected message of the same session, which must be dealt with
 * first. */
typedef enum tg_plan_turn {
    TG_TURN_NOW,    /* dealt with, or there is none */
    TG_TURN_SOON,   /* in hand */
    TG_TURN_UNSEEN, /* yet to arrive */
} tg_plan_turn;

typedef struct tg_plan_entry {
    int64_t sequence_number;
    uint32_t next; /* the index of its session's next entry, or 0 */
    uint16_t slot; /* while in hand */
    uint8_t state; /* a tg_plan_state */
    uint8_t turn;  /* a tg_plan_turn */
} tg_plan_entry;

/* All zeroes is an empty plan. */
typedef struct tg_plan {
    tg_plan_entry *entries; /* by rising sequence number */
    size_t count;
    uint64_t span; /* messages up to the last selected one, selected or not */
    size_t largest_message;
    bool is_partitioned; /* then `span` is all that were seen */
    int64_t made_ms;
} tg_plan;

/* Counts into the job's tally. Call tg_plan_fini() after a failure too. */
TG_MUST_USE bool tg_plan_make(tg_plan *plan, tg_sweep_job *job, tg_error *error);
void tg_plan_fini(tg_plan *plan);

/* After the sweep of a partitioned entity, whose peeks can miss a partition (see peek.c): peeks
 * again, and counts as unreached the selected messages that the plan lacked. */
TG_MUST_USE bool tg_plan_count_missed(const tg_plan *plan, tg_sweep_job *job, tg_error *error);

/* NULL for a message that is not selected. */
tg_plan_entry *tg_plan_find(const tg_plan *plan, int64_t sequence_number);

static inline tg_plan_entry *tg_plan_next(const tg_plan *plan, const tg_plan_entry *entry)
{
    return entry->next ? &plan->entries[entry->next] : NULL;
}

#endif
