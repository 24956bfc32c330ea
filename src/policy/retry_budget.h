/* Retries run beside fresh messages, never instead of them. One that fails costs a token; successes
 * and time earn tokens. One that succeeds costs nothing, so recovery runs at full speed.
 * One for each core, and its thread only, except as `idle` below. */
#ifndef TG_POLICY_RETRY_BUDGET_H
#define TG_POLICY_RETRY_BUDGET_H

#include "policy/judgement.h"

typedef struct tg_retry_budget {
    double tokens;
    _Atomic uint64_t earned_ns; /* time until then has been turned into tokens */
    uint32_t good_retries;      /* since the last that failed */
    uint64_t fresh_first_ns;    /* until then, no retry goes ahead of a fresh message */
} tg_retry_budget;

typedef struct tg_retry_load {
    uint32_t slots, retries_running;
    bool fresh_waiting;
    uint64_t token_ns; /* the time that earns one token */
    uint64_t now_ns;
} tg_retry_load;

/* In each retry delay, the cores earn between them a token for each of their `slots`; but while
 * nothing succeeds, only one. */
uint64_t tg_retry_token_ns(uint64_t retry_delay_ns, uint32_t slots, unsigned cores,
                           bool others_succeed);

/* When a retry may start: `now_ns` or later, or TG_NEVER if one must end first. */
uint64_t tg_retry_budget_next_ns(tg_retry_budget *budget, const tg_retry_load *load);

/* For a core that has waited for a token. Failures may all be on one core, so it takes what time
 * has lately earned another core beyond the `share` of tokens which that one can save. */
void tg_retry_budget_collect(tg_retry_budget *budget, const tg_retry_load *load,
                             tg_retry_budget *idle, uint32_t share);

/* Of any call. */
void tg_retry_budget_note_success(tg_retry_budget *budget);
void tg_retry_budget_note_good_retry(tg_retry_budget *budget);
void tg_retry_budget_note_failed_retry(tg_retry_budget *budget, uint32_t slots, uint64_t took_ns,
                                       uint64_t now_ns);

/* Retries may take all the slots, until the next that fails. */
void tg_retry_budget_forgive(tg_retry_budget *budget, uint32_t slots);

/* Two retries need no budget, since a message has at most one of each: its first, if few others
 * failed with it, and the last before a time limit ends it. */
bool tg_retry_needs_budget(const tg_policy *policy, const tg_history *history, uint64_t now_ns,
                           int64_t now_ms);

#endif
