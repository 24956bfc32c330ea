/* Accounts for every message of a workload, in one byte each. The scheduler's thread. */
#ifndef LOADGEN_LEDGER_H
#define LOADGEN_LEDGER_H

#include "broker/broker.h"
#include "load/histogram.h"
#include "load/workload.h"

typedef struct lg_ledger lg_ledger;

typedef struct lg_ledger_config {
    lg_workload workload;
    bool ordered;        /* sessions must keep their order */
    bool needs_handling; /* a message may be completed only after lg_ledger_handled() */
    const broker_entity *dead_letter_address; /* or NULL */
    tg_task *finished; /* deferred once every message is accounted for; or NULL */
} lg_ledger_config;

enum {
    LG_MAX_REASONS = 32, /* the last entry counts all further reasons */
    LG_REASON_SIZE = 128,
};

typedef struct lg_reason {
    char text[LG_REASON_SIZE];
    uint64_t count;
} lg_reason;

typedef struct lg_totals {
    uint64_t completed, dead_lettered, queued, lost; /* each message is in one of these */
    uint64_t healthy_dead_lettered;
    uint64_t unhandled; /* lost by being completed without handling */
    uint64_t duplicates, redeliveries, retry_copies, order_violations;
    uint32_t max_delivery_count;
    uint64_t first_sent_ns, last_settled_ns; /* equal until a message is settled */
    lg_reason reasons[LG_MAX_REASONS];
    size_t reason_count;
    lg_histogram latency_us; /* of the completed */
} lg_totals;

lg_ledger *lg_ledger_new(tg_sched *sched, const lg_ledger_config *config);

/* NULL is allowed. */
void lg_ledger_free(lg_ledger *ledger);

/* The message is being put into the broker, tagged by lg_tag(). */
void lg_ledger_sent(lg_ledger *ledger, uint64_t number);

/* The broker's `observe` and `tag_of`. Messages that are not the workload's are ignored. */
void lg_ledger_observe(lg_ledger *ledger, const broker_event *event);
uint64_t lg_ledger_tag_of(const lg_ledger *ledger, const tg_message *message);

/* The dependency did the message's work. */
void lg_ledger_handled(lg_ledger *ledger, tg_bytes message_id);

/* At the end, once: counts as lost what should still be queued, but is not in the broker. */
void lg_ledger_audit(lg_ledger *ledger, const broker *holder);

const lg_totals *lg_ledger_totals(const lg_ledger *ledger);

static inline bool lg_totals_balance(const lg_totals *totals)
{
    return totals->lost == 0 && totals->healthy_dead_lettered == 0 && totals->order_violations == 0;
}

#endif
