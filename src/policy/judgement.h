/* Whose fault is a failure? Poison is rare, and fails beside successes. Whatever is common, or
 * fails while nothing succeeds, is an outage. Any thread. */
#ifndef TG_POLICY_JUDGEMENT_H
#define TG_POLICY_JUDGEMENT_H

#include "base/random.h"
#include "policy/evidence.h"
#include "policy/policy.h"

/* The longest that a copy goes back for without having been called. */
#define TG_DEFERRAL_MAX_NS (15 * TG_MINUTE)

typedef enum tg_ruling {
    TG_RULING_RETRY, /* the history's `kept` says whether that is for free, and why */
    TG_RULING_DOUBT, /* it waits, uncalled, for tg_judge_doubt() */
    /* These end it. */
    TG_RULING_REFUSED,
    TG_RULING_EXHAUSTED,
    TG_RULING_KEPT_TOO_LONG, /* --partial-outage-limit */
    TG_RULING_GAVE_UP,       /* --give-up-after */
} tg_ruling;

typedef struct tg_failure {
    tg_failure_type type;
    tg_facts before;     /* as the try began; all zeroes for a first try, when nobody asks */
    tg_facts after;      /* with this failure noted */
    bool circuit_closed; /* throughout the call */
    bool isolated;       /* no other message that is suspected of killing the service was running */
    uint32_t max_attempts;
    uint64_t began_ns;                   /* of the call */
    uint64_t now_ns, receiving_since_ns; /* the latter after the last pause or open circuit */
    int64_t now_ms;
} tg_failure;

/* As a message that has failed is tried again: enters what has succeeded meanwhile. */
void tg_history_learn(tg_history *history, const tg_facts *facts);

/* Whether its next call must not run beside another message's for which this is true. */
bool tg_is_suspected_of_killing(const tg_history *history, const tg_facts *facts);

/* The `max_attempts` by which a failure of this type is judged. */
uint32_t tg_attempts_allowed(const tg_policy *policy, tg_failure_type type, uint32_t max_attempts);

/* Enters the failure in the history, and says what follows. */
tg_ruling tg_judge_failure(const tg_policy *policy, tg_history *history, const tg_failure *failure);

/* Takes the failure that was in doubt, with `after`, `circuit_closed` and the times brought up to
 * date. The doubt lasts until a message of its kind succeeds, or for one retry delay. */
tg_ruling tg_judge_doubt(const tg_policy *policy, tg_history *history, const tg_failure *failure);

/* The time left until --give-up-after; TG_NEVER without it. */
uint64_t tg_patience_ns(const tg_policy *policy, const tg_history *history, int64_t now_ms);

/* The wait after the history's last failure. */
uint64_t tg_retry_backoff_ns(const tg_policy *policy, const tg_history *history, tg_random *random);

/* The wait before the next try: `backoff_ns`, but longer for a suspected killer, and never past
 * --give-up-after. */
uint64_t tg_retry_delay_ns(const tg_policy *policy, const tg_history *history,
                           const tg_failure *failure, uint64_t backoff_ns, tg_random *random);

/* The wait after "throttled". `asked_ns` is 0 if the handler named none. */
uint64_t tg_throttle_ns(const tg_policy *policy, uint64_t asked_ns);

/* For how long a copy goes back uncalled: up to a quarter of its age. */
uint64_t tg_deferral_ns(const tg_policy *policy, const tg_history *history, int64_t now_ms,
                        tg_random *random);

#endif
