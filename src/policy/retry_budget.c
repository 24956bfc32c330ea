#include "policy/retry_budget.h"

#include <math.h>
#include <stdatomic.h>

#define EARNED_BY_SUCCESS 0.2
#define TOKENS_MAX 100.0

uint64_t tg_retry_token_ns(uint64_t retry_delay_ns, uint32_t slots, unsigned cores,
                           bool others_succeed)
{
    return others_succeed ? retry_delay_ns * cores / slots + 1 : retry_delay_ns * cores;
}

/* Takes the time until `until_ns` that nobody has taken, and returns how much that is. */
static uint64_t take_time(tg_retry_budget *from, uint64_t until_ns)
{
    uint64_t since_ns = from->earned_ns;
    while (since_ns < until_ns &&
           !atomic_compare_exchange_weak(&from->earned_ns, &since_ns, until_ns)) {
    }
    return until_ns - TG_MIN(since_ns, until_ns);
}

static void earn(tg_retry_budget *budget, const tg_retry_load *load, uint64_t span_ns)
{
    const double earned = (double)span_ns / (double)load->token_ns;
    budget->tokens = fmax(budget->tokens, fmin(budget->tokens + earned, load->slots));
}

void tg_retry_budget_collect(tg_retry_budget *budget, const tg_retry_load *load,
                             tg_retry_budget *idle, uint32_t share)
{
    if (load->now_ns / load->token_ns <= share)
        return;
    const uint64_t unused_ns = take_time(idle, load->now_ns - share * load->token_ns);
    earn(budget, load, TG_MIN(unused_ns, load->token_ns));
}

uint64_t tg_retry_budget_next_ns(tg_retry_budget *budget, const tg_retry_load *load)
{
    earn(budget, load, take_time(budget, load->now_ns));

    /* Tokens count calls. Calls that fail slowly could keep every slot on very few, so retries get
     * half of the slots, and one more for each that succeeds. */
    if (load->retries_running >= TG_MAX(load->slots / 2, 1) + budget->good_retries)
        return TG_NEVER;
    /* Each running retry may yet fail and cost a token. */
    const double needed = 1 + fmax((double)load->retries_running - budget->good_retries, 0);
    const double short_ns = ceil(fmax(needed - budget->tokens, 0) * (double)load->token_ns);
    const uint64_t next_ns = load->now_ns + (uint64_t)short_ns;
    return load->fresh_waiting ? TG_MAX(next_ns, budget->fresh_first_ns) : next_ns;
}

void tg_retry_budget_note_success(tg_retry_budget *budget)
{
    if (budget->tokens < TOKENS_MAX)
        budget->tokens += EARNED_BY_SUCCESS;
}

void tg_retry_budget_note_good_retry(tg_retry_budget *budget)
{
    budget->good_retries += budget->good_retries < INT32_MAX;
}

void tg_retry_budget_note_failed_retry(tg_retry_budget *budget, uint32_t slots, uint64_t took_ns,
                                       uint64_t now_ns)
{
    budget->tokens = fmax(budget->tokens - 1, -1);
    budget->good_retries = 0;
    if (slots == 1) /* a single slot can only be shared by taking turns */
        budget->fresh_first_ns = now_ns + took_ns;
}

void tg_retry_budget_forgive(tg_retry_budget *budget, uint32_t slots)
{
    budget->tokens = fmax(budget->tokens, 1);
    budget->good_retries = TG_MAX(budget->good_retries, slots);
    budget->fresh_first_ns = 0;
}

bool tg_retry_needs_budget(const tg_policy *policy, const tg_history *history, uint64_t now_ns,
                           int64_t now_ms)
{
    if (history->failures == 0)
        return true;
    const bool was_rare = history->failures == 1 && history->counted_as != 0 && !history->in_outage;
    const uint64_t kept_ns = history->partial_ns + now_ns - TG_MIN(history->failed_ns, now_ns);
    const bool is_overdue = history->kept == TG_KEPT_PARTIAL_OUTAGE &&
                            policy->partial_outage_limit_ns != 0 &&
                            kept_ns >= policy->partial_outage_limit_ns;
    return policy->breaker_mode != TG_BREAKER_OFF && !was_rare && !is_overdue &&
           tg_patience_ns(policy, history, now_ms) > 0;
}
