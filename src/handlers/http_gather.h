/* How long to leave replies to gather. A quick service answers one call at a time, and a turn of
 * the loop for each reply would cost more than the call. Any thread. */
#ifndef TG_HANDLERS_HTTP_GATHER_H
#define TG_HANDLERS_HTTP_GATHER_H

#include "base/base.h"

/* After a call of `call_ns`, with `running` others under way. 0 unless several replies are about to
 * come. */
static inline uint64_t tg_http_gather_ns(uint32_t running, uint64_t call_ns, uint64_t quickest_ns)
{
    enum {
        REPLIES_MIN = 3
    };
    /* A wait here may make every call longer, so it is limited to a small part of a call's time. */
    const uint64_t brief_ns = TG_MIN(call_ns / 8, 100 * TG_MICROSECOND);
    if (running * brief_ns < REPLIES_MIN * call_ns)
        return 0;
    /* But while calls queue at the service, a wait here only shortens their wait in that queue.
     * Half of the queue is left to keep the service busy. */
    const uint64_t queued_ns = call_ns - TG_MIN(quickest_ns, call_ns);
    const uint64_t spare_ns = TG_MIN(queued_ns / 2, 400 * TG_MICROSECOND);
    return TG_MAX(brief_ns, spare_ns);
}

#endif
