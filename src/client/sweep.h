/* A sweep is one run of `dlq replay` or `dlq purge`. The client's thread only.
 *
 * AMQP cannot receive a chosen message, so a sweep receives the queue from its head. A selected
 * message gets a slot (slots.c), where it is copied or handled, and then deleted. Any other is
 * "passed": it stays locked until the end, and is then released (intake.h).
 *
 * For example, the queue holds 1 to 5, and 2 and 4 are selected. On Service Bus a peek finds that
 * out first (plan.h), so the sweep receives 1 to 4, deletes 2 and 4, and releases 1 and 3. Other
 * brokers cannot peek, so there the sweep is "blind": it receives all five, and ends when no more
 * come. */
#ifndef TG_CLIENT_SWEEP_H
#define TG_CLIENT_SWEEP_H

#include "client/repair.h"

#define TG_SWEEP_TICK_NS (100 * TG_MILLISECOND)

/* A replay or a purge. With neither `to` nor `handler`, messages are only deleted. */
typedef struct tg_sweep_job {
    tg_client *client;
    const tg_sweep *sweep;
    tg_sweep_tally *tally;
    char *address; /* of the dead letters */
    char *origin;  /* the source that they came from, or NULL if none is given */
    tg_filter filter;
    tg_visit_fn visit; /* of a dry run that is a listing, with the sweep's context */
    const char *to;
    tg_builtin *handler;
    tg_repairer *repairer; /* or NULL */
    uint64_t reported_ns;
} tg_sweep_job;

/* Both are false if a fault or the user stopped the sweep. True does not mean that every message is
 * done: the tally says that. */
TG_MUST_USE bool tg_sweep_planned(tg_sweep_job *job, tg_error *error);
TG_MUST_USE bool tg_sweep_blind(tg_sweep_job *job, tg_error *error);

/* Asks the user to confirm, and then reconnects if the answer took long. */
TG_MUST_USE bool tg_sweep_confirm(const tg_sweep_job *job, tg_error *error);

/* Tells the user the tally, if a tick has passed. */
void tg_sweep_report(tg_sweep_job *job);

/* False if the user wants no more. */
bool tg_sweep_count_selected(const tg_sweep_job *job, const tg_message *message);
void tg_sweep_count_failure(const tg_sweep_job *job, int64_t sequence_number, const char *why);

static inline uint32_t tg_sweep_window(size_t largest_message)
{
    const size_t fitting = TG_CLIENT_WINDOW_BYTES / TG_MAX(largest_message, 1);
    return (uint32_t)TG_MIN(TG_MAX(fitting, 1), TG_CLIENT_WINDOW);
}

#endif
