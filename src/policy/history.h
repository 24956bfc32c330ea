/* What is known of one message that has failed or stepped aside. A copy carries it along. */
#ifndef TG_POLICY_HISTORY_H
#define TG_POLICY_HISTORY_H

#include "base/base.h"

#include <tripgate/kept.h>

enum {
    TG_FEW = 2 /* other messages that may fail beside poison */
};

/* All zeroes is a fresh message. */
typedef struct tg_history {
    uint64_t key;      /* under 2^53; tells it from other messages, whose ids may be the same */
    uint32_t spent;    /* attempts */
    uint32_t failures; /* free ones too */
    uint32_t cut_offs; /* calls in a row during which the service went away */
    int64_t first_failed_ms, last_failed_ms; /* Unix time, which may have been set since */
    uint64_t waited_ns;  /* in a copy: at least this long lies between failure and delivery */
    uint64_t partial_ns; /* for how long it has been kept while others succeeded */
    bool witnessed;      /* a message of its kind has succeeded after it failed */
    bool aside;          /* its failures say nothing about the service, as others succeed */
    bool in_outage;      /* at its last failure, too many of its kind were failing */

    /* These hold only within one process. */
    tg_kept kept;
    uint64_t failed_ns; /* its last failure, or when it stepped aside, on the monotonic clock */
    uint64_t earlier_failed_ns; /* its last failure here, if it has failed elsewhere since; or 0 */
    uint64_t counted_as;        /* which of its kind's fresh failures it was, from 1; else 0 */
    uint64_t spared_until_ns;   /* it spends no attempt before then: see policy/session_run.h */
} tg_history;

static inline bool tg_history_is_fresh(const tg_history *history)
{
    return history->failures == 0 && !history->aside;
}

/* Since it first failed or stepped aside. */
static inline uint64_t tg_history_age_ns(const tg_history *history, int64_t now_ms)
{
    const int64_t since_ms = history->first_failed_ms;
    const uint64_t age_ms = since_ms > 0 && since_ms < now_ms ? (uint64_t)(now_ms - since_ms) : 0;
    return TG_MIN(age_ms, (uint64_t)INT64_MAX / 2 / TG_MILLISECOND) * TG_MILLISECOND;
}

#endif
