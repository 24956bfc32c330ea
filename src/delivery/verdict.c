/* What a verdict does to the message: attempts, backoff and giving up. */
#include "base/units.h"
#include "delivery/core.h"

#include <stdlib.h>

#define THROTTLE_DEFAULT_NS TG_SECOND
#define CLOCK_STEP_LEAST_NS ((int64_t)(50 * TG_MILLISECOND))

uint64_t tg_verdict_key(tg_delivery *delivery)
{
    tg_sb_history *history = &tg_delivery_trouble(delivery)->history;
    /* Small enough to survive a tool that resubmits properties as JSON numbers. */
    if (history->key == 0)
        history->key = tg_random_next(&delivery->processor->sched->random) >> 11;
    return history->key;
}

void tg_verdict_hold(tg_delivery *delivery, uint64_t delay_ns, void (*due)(tg_timer *timer))
{
    tg_delivery_move(delivery, TG_PHASE_BACKING_OFF);
    delivery->timer.fire = due;
    tg_timer_after(delivery->processor->policy_time, &delivery->timer, delay_ns);
}

/* How long until `--give-up-after`, which counts from the first verdict that was no success. */
static uint64_t patience_ns(tg_delivery *delivery)
{
    const uint64_t limit_ns = delivery->processor->policy->give_up_after_ns;
    const int64_t now_ms = tg_sched_unix_ms(delivery->processor->policy_time);
    tg_sb_history *history = &tg_delivery_trouble(delivery)->history;
    if (history->first_failed_ms == 0 || history->first_failed_ms > now_ms)
        history->first_failed_ms = now_ms;
    if (limit_ns == 0)
        return TG_NEVER;
    const uint64_t spent_ms = (uint64_t)(now_ms - history->first_failed_ms);
    return spent_ms >= limit_ns / TG_MILLISECOND ? 0 : limit_ns - spent_ms * TG_MILLISECOND;
}

/* When the wall clock was last seen to have been set. A history's times from before then mislead.
 */
static uint64_t note_clock_step(const tg_processor *processor)
{
    tg_team *team = processor->config.team;
    const int64_t offset_ns = processor->sched->unix_offset_ns;
    const int64_t before_ns = atomic_exchange(&team->wall_offset_ns, offset_ns);
    if (before_ns != 0 && llabs(before_ns - offset_ns) > CLOCK_STEP_LEAST_NS)
        atomic_store(&team->wall_stepped_ns, processor->policy_time->now_ns);
    return atomic_load(&team->wall_stepped_ns);
}

/* Its previous failure was timed by a clock that has been set since, or that is ahead of ours. */
static bool is_history_in_doubt(const tg_delivery *delivery, uint64_t previous_ns)
{
    const tg_processor *processor = delivery->processor;
    return note_clock_step(processor) > previous_ns ||
           delivery->trouble.history.last_failed_ms > tg_sched_unix_ms(processor->policy_time);
}

/* On the policy's clock; TG_NEVER if this is its first failure. */
static uint64_t previous_failure_ns(const tg_delivery *delivery)
{
    const tg_sched *time = delivery->processor->policy_time;
    const tg_sb_history *history = &delivery->trouble.history;
    if (history->failures == 0)
        return TG_NEVER;
    /* Rounded towards now, which errs on the side of keeping the message. */
    const int64_t ago_ms = tg_sched_unix_ms(time) - history->last_failed_ms - 1;
    const uint64_t now_ms = time->now_ns / TG_MILLISECOND;
    return time->now_ns - TG_MIN((uint64_t)TG_MAX(ago_ms, 0), now_ms) * TG_MILLISECOND;
}

bool tg_verdict_spends_attempt(const tg_delivery *delivery)
{
    const tg_processor *processor = delivery->processor;
    tg_breaker *breaker = processor->config.team->breaker;
    if (delivery->verdict != TG_RETRY)
        return false;
    if (delivery->trouble.failed_for_free)
        return false;
    if (processor->policy->breaker_mode == TG_BREAKER_OFF)
        return true;
    if (delivery->ticket.probe && processor->policy->breaker_mode == TG_BREAKER_ON)
        return false;
    if (tg_breaker_state(breaker, processor->policy_time->now_ns) == TG_CIRCUIT_CLOSED)
        return true;
    /* The circuit did not hold it back. Were that always free, poison that opens the circuit
     * each time it runs would stay for ever. */
    const uint64_t previous_ns = previous_failure_ns(delivery);
    return !is_history_in_doubt(delivery, previous_ns) &&
           tg_breaker_succeeded_since(breaker, previous_ns);
}

static bool looks_like_outage(tg_delivery *delivery)
{
    const tg_processor *processor = delivery->processor;
    if (processor->policy->breaker_mode == TG_BREAKER_OFF)
        return false;
    const uint64_t previous_ns = previous_failure_ns(delivery);
    return is_history_in_doubt(delivery, previous_ns) ||
           tg_breaker_suspects_outage(processor->config.team->breaker, tg_verdict_key(delivery),
                                      previous_ns);
}

void tg_verdict_note_outage(tg_delivery *delivery)
{
    tg_delivery_trouble(delivery)->met_outage |= looks_like_outage(delivery);
}

tg_ruling tg_verdict_rule(tg_delivery *delivery, uint32_t max_attempts)
{
    if (!tg_verdict_spends_attempt(delivery))
        return TG_RULING_FREE;
    if (tg_delivery_attempt(delivery) < max_attempts)
        return TG_RULING_SPENT;
    tg_verdict_note_outage(delivery);
    if (!delivery->trouble.met_outage)
        return TG_RULING_EXHAUSTED;
    tg_delivery_log(delivery, TG_LOG_WARNING, "retries_extended",
                    "has used its %u attempts, but is kept: other messages fail too and none "
                    "succeeds, which looks like an outage",
                    max_attempts);
    return TG_RULING_SPENT;
}

uint64_t tg_verdict_backoff_ns(const tg_delivery *delivery)
{
    const tg_policy *policy = delivery->processor->policy;
    return tg_backoff_ns(&delivery->processor->sched->random, policy->retry_delay_ns,
                         policy->retry_max_delay_ns, delivery->trouble.history.failures + 1);
}

/* While nothing succeeds, retries do not queue for a slot. They would keep every slot and all
 * credit from the healthy message that could show them to be poison. */
static bool would_crowd_out(tg_delivery *delivery)
{
    const tg_processor *processor = delivery->processor;
    const uint32_t ahead = tg_processor_slots_taken(processor) + processor->counts[TG_PHASE_READY];
    return processor->gate == TG_GATE_FLOWING && ahead >= processor->slots &&
           !tg_breaker_succeeded_since(processor->config.team->breaker, delivery->started_ns) &&
           looks_like_outage(delivery);
}

static void try_again(tg_timer *timer)
{
    tg_delivery *delivery = TG_CONTAINER_OF(timer, tg_delivery, timer);
    const uint64_t within_ns = would_crowd_out(delivery) ? patience_ns(delivery) : 0;
    if (within_ns > 0)
        tg_verdict_hold(delivery, TG_MIN(tg_verdict_backoff_ns(delivery), within_ns), try_again);
    else
        tg_dispatch_enqueue(delivery);
}

void tg_verdict_back_off(tg_delivery *delivery, uint64_t delay_ns)
{
    if (!delivery->trouble.failed_here)
        tg_shed_note_advance(delivery->processor);
    tg_delivery_trouble(delivery)->failed_here = true;
    tg_verdict_hold(delivery, delay_ns, try_again);
}

uint64_t tg_verdict_plan_retry(tg_delivery *delivery, tg_ruling ruling, uint64_t backoff_ns)
{
    const tg_processor *processor = delivery->processor;
    const uint32_t attempt = tg_delivery_attempt(delivery);
    const bool spends = ruling == TG_RULING_SPENT;
    tg_trouble *trouble = tg_delivery_trouble(delivery);
    tg_sb_history *history = &trouble->history;
    history->attempt = attempt + (spends && attempt < INT32_MAX);
    history->key = tg_verdict_key(delivery);
    if (history->failures == 0)
        tg_shed_note_advance(processor);
    history->failures += history->failures < INT32_MAX;
    (void)note_clock_step(processor);
    history->last_failed_ms = tg_sched_unix_ms(processor->policy_time);
    const uint64_t asked_ns = TG_MIN(trouble->retry_after_ns, processor->policy->throttle_max_ns);
    const uint64_t within_ns = patience_ns(delivery);
    const uint64_t delay_ns = TG_MIN(TG_MAX(backoff_ns, asked_ns), within_ns);
    tg_delivery_log(delivery, TG_LOG_WARNING, "message_failed",
                    "failed on attempt %u%s and is tried again in %s", attempt,
                    spends ? "" : ", which is not counted,", tg_wait_text(delay_ns).text);
    return delay_ns;
}

bool tg_verdict_gives_up(tg_delivery *delivery)
{
    if (patience_ns(delivery) > 0)
        return false;
    (void)tg_delivery_fail(delivery, TG_DEAD_LETTER, "GaveUp", "still failing after %s",
                           tg_duration_text(delivery->processor->policy->give_up_after_ns).text);
    return true;
}

static void retry_later(tg_delivery *delivery)
{
    const tg_processor *processor = delivery->processor;
    const uint32_t max_attempts = processor->policy->max_attempts;
    const tg_ruling ruling = tg_verdict_rule(delivery, max_attempts);
    if (ruling == TG_RULING_EXHAUSTED) {
        (void)tg_delivery_fail(delivery, TG_DEAD_LETTER, "MaxRetriesExceeded",
                               "attempt %u of %u failed", tg_delivery_attempt(delivery),
                               max_attempts);
        tg_dead_letter(delivery);
        return;
    }
    const uint64_t delay_ns =
        tg_verdict_plan_retry(delivery, ruling, tg_verdict_backoff_ns(delivery));
    if (!processor->broker->reschedule || !processor->broker->reschedule(delivery, delay_ns))
        tg_verdict_back_off(delivery, delay_ns);
}

static void throttle(tg_delivery *delivery, uint64_t within_ns)
{
    tg_processor *processor = delivery->processor;
    tg_team *team = processor->config.team;
    const uint64_t asked_ns = delivery->trouble.retry_after_ns;
    /* The floor keeps a handler that says "retry after 0" from being called in a tight loop. */
    const uint64_t wanted_ns =
        asked_ns ? TG_MAX(asked_ns, 10 * TG_MILLISECOND) : THROTTLE_DEFAULT_NS;
    const uint64_t pause_ns =
        TG_MIN(TG_MIN(wanted_ns, processor->policy->throttle_max_ns), within_ns);
    const uint64_t until_ns = processor->policy_time->now_ns + pause_ns;
    uint64_t seen_ns = atomic_load(&team->throttled_until_ns);
    while (seen_ns < until_ns &&
           !atomic_compare_exchange_weak(&team->throttled_until_ns, &seen_ns, until_ns)) {
    }
    tg_delivery_log(delivery, TG_LOG_WARNING, "handler_throttled",
                    "was throttled, so receiving pauses for %s", tg_duration_text(pause_ns).text);
    processor->throttled = true;
    tg_processor_review(processor);
    tg_team_announce(team);
    tg_dispatch_enqueue_first(delivery);
}

static void apply_failure(tg_delivery *delivery)
{
    if (tg_verdict_gives_up(delivery))
        tg_dead_letter(delivery);
    else if (delivery->verdict == TG_THROTTLED)
        throttle(delivery, patience_ns(delivery));
    else
        retry_later(delivery);
}

void tg_verdict_apply(tg_delivery *delivery)
{
    const tg_verdict verdict = delivery->verdict;
    if (TG_LIKELY(verdict == TG_COMPLETE || verdict == TG_HANDOFF || verdict == TG_DISCARD)) {
        delivery->processor->broker->settle(delivery, TG_FATE_COMPLETED);
    } else if (verdict == TG_DEAD_LETTER) {
        tg_dead_letter(delivery);
    } else if (verdict == TG_CANCELLED && tg_delivery_cancelled(delivery) != TG_CANCEL_NONE) {
        /* Back among the waiting, whom the lane hands back or holds. */
        tg_dispatch_enqueue_first(delivery);
    } else {
        /* That includes "cancelled" when nobody asked, which would otherwise spin. */
        apply_failure(delivery);
    }
}
