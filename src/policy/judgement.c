#include "policy/judgement.h"

#define THROTTLE_DEFAULT_NS TG_SECOND
/* Keeps a handler that says "retry after 0" from being called in a tight loop. */
#define THROTTLE_LEAST_NS (10 * TG_MILLISECOND)
/* The calls that one death of the service cuts off end within this time of each other. */
#define ONE_DEATH_NS TG_SECOND
enum {
    CALLS_BETWEEN_DEATHS = 10,
    /* A first cut-off is as likely a neighbour's doing, and a second may be chance. */
    CUT_OFFS_EXCUSED = 2,
    /* Isolation holds only within a process, so another's message may still be the killer. */
    CUT_OFFS_TO_CONVICT = CUT_OFFS_EXCUSED + 3,
};

static const struct {
    const char *name, *explanation;
} reasons[TG_KEPT_COUNT] = {
    [TG_KEPT_NOT] = {"none", "it is using up its attempts"},
    [TG_KEPT_OUTAGE] = {"outage", "the service is failing as a whole"},
    [TG_KEPT_PARTIAL_OUTAGE] = {"partial_outage",
                                "too many of its kind are failing for it to be poison"},
    [TG_KEPT_NO_WITNESS] = {"no_witness",
                            "nothing of its kind has succeeded since, to show that it is at fault"},
    [TG_KEPT_UNAVAILABLE] = {"unavailable", "its handler is unavailable"},
    [TG_KEPT_THROTTLED] = {"throttled", "its handler throttles it"},
    [TG_KEPT_DEAD_LETTER_FAILED] = {"dead_letter_failed", "it cannot be dead-lettered"},
    [TG_KEPT_REPLY_FAILED] = {"reply_failed", "its reply cannot be sent"},
    [TG_KEPT_SESSION_RUN] = {"session_run", "the message before it in its session failed too, so "
                                            "it is given an hour in case its tenant is down"},
};

const char *tg_kept_name(tg_kept reason)
{
    return (unsigned)reason < TG_KEPT_COUNT ? reasons[reason].name : "invalid";
}

const char *tg_kept_explanation(tg_kept reason)
{
    return (unsigned)reason < TG_KEPT_COUNT ? reasons[reason].explanation : "invalid";
}

void tg_history_learn(tg_history *history, const tg_facts *facts)
{
    if (history->failures == 0)
        return;
    history->witnessed |= facts->kind_succeeded_since || facts->kind_succeeded_earlier;
    history->aside |= facts->any_succeeded_since;
}

bool tg_is_suspected_of_killing(const tg_history *history, const tg_facts *facts)
{
    return history->cut_offs >= CUT_OFFS_EXCUSED && facts->kind_is_well;
}

uint32_t tg_attempts_allowed(const tg_policy *policy, tg_failure_type type, uint32_t max_attempts)
{
    const bool is_cut_off = type == TG_FAILURE_CUT_OFF || type == TG_FAILURE_BYSTANDER;
    return is_cut_off && policy->breaker_mode != TG_BREAKER_OFF
               ? TG_MAX(max_attempts, CUT_OFFS_TO_CONVICT)
               : max_attempts;
}

uint64_t tg_patience_ns(const tg_policy *policy, const tg_history *history, int64_t now_ms)
{
    const uint64_t limit_ns = policy->give_up_after_ns;
    const uint64_t spent_ns = tg_history_age_ns(history, now_ms);
    return limit_ns == 0 ? TG_NEVER : limit_ns - TG_MIN(spent_ns, limit_ns);
}

static tg_kept outage_of(const tg_failure *failure)
{
    return failure->circuit_closed && failure->after.others_succeed ? TG_KEPT_PARTIAL_OUTAGE
                                                                    : TG_KEPT_OUTAGE;
}

/* A service that has also died without this message, of another process's or of its own accord,
 * would cut off any call that is long beside the time since. */
static bool may_be_chance(const tg_history *history, const tg_failure *failure)
{
    const uint64_t died_ns = failure->before.cut_off_ns, began_ns = failure->began_ns;
    return died_ns > history->failed_ns + ONE_DEATH_NS &&
           died_ns + CALLS_BETWEEN_DEATHS * (failure->now_ns - began_ns) > began_ns;
}

/* Why a retry verdict spends no attempt; TG_KEPT_NOT if it does. */
static tg_kept excuse_for(const tg_history *history, const tg_failure *failure)
{
    const tg_facts *before = &failure->before, *after = &failure->after;
    const bool is_first = history->failures == 0;
    const bool was_well =
        is_first ? after->recovered_ns <= failure->began_ns : before->kind_is_well;
    /* Once a few sessions are spared, no further one has to lose a message to show the outage. */
    const bool shares_outage = history->spared_until_ns == 0 && after->many_are_spared;
    if (!failure->circuit_closed || !was_well || !after->kind_is_well || shares_outage)
        return outage_of(failure);
    if (failure->now_ns < history->spared_until_ns)
        return TG_KEPT_SESSION_RUN;
    if (failure->type != TG_FAILURE_RETRY &&
        (!failure->isolated || may_be_chance(history, failure)))
        return TG_KEPT_NO_WITNESS;
    if (is_first || before->kind_succeeded_since)
        return TG_KEPT_NOT;
    if (after->many_fail)
        return outage_of(failure);
    return history->witnessed ? TG_KEPT_NOT : TG_KEPT_NO_WITNESS;
}

static tg_ruling judge_retry(const tg_policy *policy, tg_history *history,
                             const tg_failure *failure)
{
    const bool is_strict = policy->breaker_mode == TG_BREAKER_OFF;
    history->kept = is_strict ? TG_KEPT_NOT : excuse_for(history, failure);
    history->in_outage = !failure->after.kind_is_well;
    if (history->kept != TG_KEPT_NOT)
        return TG_RULING_RETRY;
    if (!is_strict && failure->type != TG_FAILURE_RETRY) /* the excused cut-offs were its doing */
        history->spent = TG_MAX(history->spent, CUT_OFFS_EXCUSED);
    if (history->spent + 1 < failure->max_attempts) {
        history->spent += history->spent < INT32_MAX - 1;
        return TG_RULING_RETRY;
    }
    history->spent = failure->max_attempts - 1;
    return is_strict || history->witnessed ? TG_RULING_EXHAUSTED : TG_RULING_DOUBT;
}

static tg_ruling judge_refusal(const tg_policy *policy, tg_history *history,
                               const tg_failure *failure)
{
    if (policy->breaker_mode == TG_BREAKER_OFF)
        return TG_RULING_REFUSED;
    history->in_outage =
        failure->after.is_in_crowd || (history->in_outage && !failure->before.kind_succeeded_since);
    history->kept =
        history->in_outage || !failure->circuit_closed ? outage_of(failure) : TG_KEPT_NOT;
    return history->kept == TG_KEPT_NOT ? TG_RULING_DOUBT : TG_RULING_RETRY;
}

/* What becomes of a message that would otherwise be tried again. */
static tg_ruling apply_limits(const tg_policy *policy, const tg_history *history,
                              const tg_failure *failure)
{
    if (tg_patience_ns(policy, history, failure->now_ms) == 0)
        return TG_RULING_GAVE_UP;
    const uint64_t limit_ns = policy->partial_outage_limit_ns;
    const bool is_over = limit_ns != 0 && history->partial_ns >= limit_ns &&
                         failure->type < TG_FAILURE_UNAVAILABLE && history->kept != TG_KEPT_NOT &&
                         failure->before.any_succeeded_since;
    return is_over ? TG_RULING_KEPT_TOO_LONG : TG_RULING_RETRY;
}

tg_ruling tg_judge_failure(const tg_policy *policy, tg_history *history, const tg_failure *failure)
{
    const tg_failure_type type = failure->type;
    tg_ruling ruling = TG_RULING_RETRY;
    if (type < TG_FAILURE_REFUSAL)
        ruling = judge_retry(policy, history, failure);
    else if (type == TG_FAILURE_REFUSAL)
        ruling = judge_refusal(policy, history, failure);
    else
        history->kept = type == TG_FAILURE_THROTTLED ? TG_KEPT_THROTTLED : TG_KEPT_UNAVAILABLE;

    const uint64_t partial_since_ns =
        TG_MAX(failure->receiving_since_ns, failure->after.succeeding_since_ns);
    const uint64_t since_ns = TG_MAX(history->failed_ns, partial_since_ns);
    if (history->aside && history->failures > 0 && type < TG_FAILURE_UNAVAILABLE &&
        failure->after.others_succeed)
        history->partial_ns += failure->now_ns - TG_MIN(since_ns, failure->now_ns);
    if (type == TG_FAILURE_CUT_OFF || type == TG_FAILURE_BYSTANDER)
        history->cut_offs += history->cut_offs < CUT_OFFS_EXCUSED;
    else if (type != TG_FAILURE_UNAVAILABLE) /* as a service is while it restarts */
        history->cut_offs = 0;
    history->failed_ns = failure->now_ns;
    history->last_failed_ms = failure->now_ms;
    if (history->failures == 0 || history->first_failed_ms == 0 ||
        history->first_failed_ms > failure->now_ms)
        history->first_failed_ms = failure->now_ms;
    /* A success during this try is a witness for later failures only: this try may have begun
     * before an outage ended. */
    history->witnessed |= history->failures > 0 && failure->after.kind_succeeded_since;
    history->failures += history->failures < INT32_MAX;
    return ruling == TG_RULING_RETRY ? apply_limits(policy, history, failure) : ruling;
}

tg_ruling tg_judge_doubt(const tg_policy *policy, tg_history *history, const tg_failure *failure)
{
    const tg_facts *facts = &failure->after;
    const bool is_refusal = failure->type == TG_FAILURE_REFUSAL;
    history->in_outage = facts->failed_in_crowd ||
                         (facts->many_fail && !facts->kind_succeeded_since) ||
                         (!is_refusal && !facts->kind_is_well);
    /* A process that was frozen cannot tell whether the success came in time. */
    const bool is_late = failure->now_ns > history->failed_ns + policy->retry_delay_ns / 4 * 5;
    if (history->in_outage || !failure->circuit_closed)
        history->kept = outage_of(failure);
    else if (facts->kind_succeeded_since && !is_late)
        return is_refusal ? TG_RULING_REFUSED : TG_RULING_EXHAUSTED;
    else if (failure->now_ns < history->failed_ns + policy->retry_delay_ns)
        return TG_RULING_DOUBT;
    else if (is_refusal)
        return TG_RULING_REFUSED;
    else
        history->kept = TG_KEPT_NO_WITNESS;
    return apply_limits(policy, history, failure);
}

uint64_t tg_retry_backoff_ns(const tg_policy *policy, const tg_history *history, tg_random *random)
{
    return tg_backoff_ns(random, policy->retry_delay_ns, policy->retry_max_delay_ns,
                         TG_MAX(history->failures, 1));
}

/* A suspect rests for longer than its call ran, so that a service that dies of its own accord is
 * seen to do so. One that is not proved to be the killer is called ever more rarely. Otherwise it
 * would cut off every long call, and none could succeed as its witness. */
static uint64_t rest_of_suspect_ns(const tg_policy *policy, const tg_history *history,
                                   const tg_failure *failure, tg_random *random)
{
    if (history->cut_offs < CUT_OFFS_EXCUSED || failure->type == TG_FAILURE_UNAVAILABLE)
        return 0;
    const bool is_unproven = history->failures > CUT_OFFS_EXCUSED && history->kept != TG_KEPT_NOT;
    const uint64_t call_ns = failure->now_ns - TG_MIN(failure->began_ns, failure->now_ns);
    const uint64_t deferral_ns =
        is_unproven ? tg_deferral_ns(policy, history, failure->now_ms, random) : 0;
    return TG_MAX(failure->isolated ? TG_MIN(2 * call_ns, TG_DEFERRAL_MAX_NS) : 0, deferral_ns);
}

uint64_t tg_retry_delay_ns(const tg_policy *policy, const tg_history *history,
                           const tg_failure *failure, uint64_t backoff_ns, tg_random *random)
{
    const uint64_t least_ns = rest_of_suspect_ns(policy, history, failure, random);
    const uint64_t patience_ns = tg_patience_ns(policy, history, failure->now_ms);
    return TG_MIN(TG_MAX(backoff_ns, least_ns), patience_ns);
}

uint64_t tg_throttle_ns(const tg_policy *policy, uint64_t asked_ns)
{
    return TG_MIN(asked_ns ? TG_MAX(asked_ns, THROTTLE_LEAST_NS) : THROTTLE_DEFAULT_NS,
                  policy->throttle_max_ns);
}

uint64_t tg_deferral_ns(const tg_policy *policy, const tg_history *history, int64_t now_ms,
                        tg_random *random)
{
    const uint64_t quarter_ns =
        TG_MAX(tg_history_age_ns(history, now_ms) / 4, policy->retry_delay_ns);
    const uint64_t most_ns = TG_MIN(quarter_ns, TG_DEFERRAL_MAX_NS);
    const uint64_t delay_ns = most_ns - tg_random_below(random, most_ns / 2);
    return TG_MIN(delay_ns, tg_patience_ns(policy, history, now_ms));
}
