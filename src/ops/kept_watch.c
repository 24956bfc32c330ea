#include "ops/kept_watch.h"

#include "base/bytes.h"

#define PERIOD_MIN_NS (50 * TG_MILLISECOND)
#define PERIOD_MAX_NS (5 * TG_SECOND)
#define REMINDER_MAX_NS (360 * TG_MINUTE)
enum {
    CALM_PERIODS = 3 /* a kept message drops out of sight while the broker delivers it again */
};

uint64_t tg_kept_watch_period_ns(const tg_kept_watch *watch)
{
    return TG_MIN(TG_MAX(watch->after_ns / 10, PERIOD_MIN_NS), PERIOD_MAX_NS);
}

tg_kept_news tg_kept_watch_review(tg_kept_watch *watch, const tg_status *status, bool obeys_circuit)
{
    const uint64_t now_ns = status->uptime_ns;
    const bool is_keeping = status->kept > 0 && status->oldest_kept_ns >= watch->after_ns;
    /* A route that is paused, open or disconnected may have handed its kept messages back. They
     * will fail again when it resumes, so a count of 0 does not yet mean that the trouble is
     * over. */
    const bool is_receiving = status->ready && !status->paused &&
                              (!obeys_circuit || status->circuit == TG_CIRCUIT_CLOSED);
    if (is_keeping || !is_receiving)
        watch->troubled_at_ns = now_ns;

    if (is_keeping && now_ns >= watch->told_ns + watch->reminder_ns) {
        watch->told_ns = now_ns;
        watch->reminder_ns =
            TG_MIN(TG_MAX(2 * watch->reminder_ns, watch->after_ns), REMINDER_MAX_NS);
        return TG_KEPT_GOES_ON;
    }
    if (watch->reminder_ns == 0 ||
        now_ns < watch->troubled_at_ns + CALM_PERIODS * tg_kept_watch_period_ns(watch))
        return TG_KEPT_NO_NEWS;
    watch->reminder_ns = 0;
    return TG_KEPT_IS_OVER;
}
