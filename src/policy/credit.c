#include "policy/credit.h"

/* `prefetch auto` covers two round trips and this much more, which makes for cheap batches. */
#define AUTO_SLACK_NS (10 * TG_MILLISECOND)
#define AUTO_PERIOD_NS (100 * TG_MILLISECOND)
enum {
    AUTO_PREFETCH_MAX = 2000,
    GATHER_LEAST_MESSAGES = 8,
    /* With less credit, the broker may have used it all already, and would sit idle while we sleep.
     */
    GATHER_LEAST_CREDIT = 256,
};

/* While the round trip is what limits the rate, this at least doubles the window each time. */
uint32_t tg_pace_tune_prefetch(tg_pace *pace, uint32_t slots, uint32_t prefetch, uint64_t now_ns)
{
    const uint64_t elapsed_ns = now_ns - pace->since_ns;
    const uint64_t window = (uint64_t)slots + prefetch;
    if (elapsed_ns == 0 || (elapsed_ns < AUTO_PERIOD_NS && pace->calls < 4 * window))
        return prefetch;
    uint64_t horizon_ns = 2 * pace->round_trip_ns + AUTO_SLACK_NS;
    if (pace->lock_ns != 0) /* a message should be done before its lock needs renewing */
        horizon_ns = TG_MIN(horizon_ns, pace->lock_ns / 4);
    const uint64_t needed = (pace->calls * horizon_ns + elapsed_ns - 1) / elapsed_ns;
    pace->since_ns = now_ns;
    pace->calls = 0;
    return (uint32_t)TG_MIN(TG_MAX(needed, prefetch / 2), AUTO_PREFETCH_MAX);
}

/* Waking costs as much as dozens of messages. So the worker sleeps while the broker uses half of
 * the credit that it has left, if a fair batch comes in that time. */
uint64_t tg_gather_ns(uint64_t gap_ns, uint32_t credit, uint64_t limit_ns)
{
    const uint64_t gather_ns = TG_MIN(gap_ns * credit / 2, limit_ns);
    const bool pays = credit >= GATHER_LEAST_CREDIT && gather_ns >= GATHER_LEAST_MESSAGES * gap_ns;
    return pays ? gather_ns : 0;
}
