#include "brokers/slowdown.h"

#include <math.h>

#define DOUBLING_NS (30 * TG_SECOND)
#define LIMITED_NS (4 * TG_MINUTE)
enum {
    LEAST_RATE = 25,
    GRANTS_PER_SECOND = 4,
};

static double rate_at(const tg_slowdown *slowdown, uint64_t now_ns)
{
    return slowdown->rate * exp2((double)(now_ns - slowdown->refused_ns) / (double)DOUBLING_NS);
}

static void count_arrivals(tg_slowdown *slowdown, uint64_t count, uint64_t now_ns)
{
    if (now_ns >= slowdown->second_ends_ns) {
        const bool follows = now_ns < slowdown->second_ends_ns + TG_SECOND;
        slowdown->last_second = follows ? slowdown->this_second : 0;
        slowdown->this_second = 0;
        slowdown->second_ends_ns = now_ns + TG_SECOND;
    }
    slowdown->this_second += count;
    if (TG_UNLIKELY(slowdown->rate > 0) && count > 0)
        slowdown->credit_ns = TG_MAX(slowdown->credit_ns, now_ns) +
                              (uint64_t)((double)(count * TG_SECOND) / rate_at(slowdown, now_ns));
}

/* Refusals that follow each other closely have one cause, and halve the rate once. */
static void slow_down(tg_slowdown *slowdown, uint64_t at_ns)
{
    if (at_ns >= tg_slowdown_busy_until_ns(slowdown) + TG_BUSY_PAUSE_NS || slowdown->rate == 0) {
        const double recent = (double)TG_MAX(slowdown->this_second, slowdown->last_second);
        slowdown->rate = fmax(recent / 2, LEAST_RATE);
    }
    slowdown->refused_ns = at_ns;
    slowdown->credit_ns = TG_MAX(slowdown->credit_ns, at_ns + TG_BUSY_PAUSE_NS);
}

void tg_slowdown_note(tg_slowdown *slowdown, uint64_t refused_ns, uint64_t arrivals,
                      uint64_t now_ns)
{
    count_arrivals(slowdown, arrivals - slowdown->arrivals, now_ns);
    slowdown->arrivals = arrivals;
    if (TG_UNLIKELY(refused_ns != slowdown->refused_ns))
        slow_down(slowdown, refused_ns);
    if (TG_UNLIKELY(slowdown->rate > 0) && now_ns >= slowdown->refused_ns + LIMITED_NS)
        slowdown->rate = 0;
}

uint32_t tg_slowdown_credit_max(const tg_slowdown *slowdown, uint64_t now_ns)
{
    if (TG_LIKELY(slowdown->rate == 0))
        return UINT32_MAX;
    return (uint32_t)fmin(rate_at(slowdown, now_ns) / GRANTS_PER_SECOND, INT32_MAX);
}
