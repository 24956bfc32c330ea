/* That a hand-back is free on Service Bus rests on its maintainers' word, so we check.
 *
 * A message may come back on any core, so the team keeps a small table of those handed back. Each
 * entry is one word: a fingerprint, and the delivery count it left with. A newer entry overwrites
 * an older one, since a sample is enough. Relaxed throughout, as no entry publishes other memory.
 */
#include "delivery/core.h"

#define COUNT_MASK UINT64_C(0xffff)

static uint64_t fingerprint(const tg_delivery *delivery)
{
    return tg_stored_message_key(delivery) & ~COUNT_MASK;
}

static _Atomic uint64_t *entry_for(tg_team *team, uint64_t print)
{
    return &team->releases[(print >> 32) % TG_WATCHED_RELEASES];
}

uint32_t tg_release_watch_count(const tg_delivery *delivery)
{
    if (delivery->phase == TG_PHASE_SHED)
        return delivery->trouble.shed_delivery_count;
    const tg_value count = tg_message_field(&delivery->message, TG_FIELD_DELIVERY_COUNT);
    return count.type == TG_TYPE_UINT ? (uint32_t)TG_MIN(count.as.u64, COUNT_MASK) : 0;
}

void tg_release_watch_note(const tg_delivery *delivery)
{
    tg_team *team = delivery->processor->config.team;
    if (delivery->sequence_number == 0 || delivery->lane->state != TG_LANE_OPEN ||
        !tg_locks_are_good(delivery))
        return;
    const uint64_t print = fingerprint(delivery);
    atomic_store_explicit(entry_for(team, print), print | tg_release_watch_count(delivery),
                          memory_order_relaxed);
    atomic_store_explicit(&team->has_released, true, memory_order_relaxed);
}

void tg_release_watch_check(const tg_delivery *delivery)
{
    tg_team *team = delivery->processor->config.team;
    if (TG_LIKELY(!atomic_load_explicit(&team->has_released, memory_order_relaxed)))
        return;
    const uint64_t print = fingerprint(delivery);
    const uint64_t entry = atomic_load_explicit(entry_for(team, print), memory_order_relaxed);
    if (TG_LIKELY((entry & ~COUNT_MASK) != print))
        return;
    atomic_store_explicit(entry_for(team, print), 0, memory_order_relaxed);
    if (tg_release_watch_count(delivery) > (entry & COUNT_MASK) &&
        !atomic_exchange(&team->releases_count, true))
        tg_delivery_log(delivery, TG_LOG_ERROR, "hand_back_counts",
                        "was handed back and has returned with a higher delivery count. Handing "
                        "back is not free on this broker, so from now on messages are held while "
                        "the circuit is open");
}
