#include "delivery/rate_limit.h"

#include "delivery/link.h"

#include <stdlib.h>

#define FETCH_LEAD_NS TG_SECOND /* before its turn, a message is asked for */
#define BUSIEST_PERIOD_NS (10 * TG_SECOND)

/* Times are the policy's. */
struct tg_rate_limit {
    uint32_t calls_left; /* of the last turn */
    uint64_t last_turn_ns;
    uint32_t calls_ahead;
    bool is_resting;
    uint32_t busiest; /* the most messages running at once, lately */
    uint64_t busiest_until_ns;
    tg_alarm turn, more_credit;
};

void tg_rate_limit_init(tg_context *context)
{
    if (context->policy->rate == 0)
        return;
    context->rate_limit = TG_NEW(struct tg_rate_limit);
    *context->rate_limit =
        (struct tg_rate_limit){.last_turn_ns = context->policy_time->now_ns,
                               .turn = tg_alarm_for(context, tg_wake),
                               .more_credit = tg_alarm_for(context, tg_note_news)};
}

void tg_rate_limit_fini(tg_context *context)
{
    if (!context->rate_limit)
        return;
    tg_timer_cancel(context->policy_time, &context->rate_limit->turn.timer);
    tg_timer_cancel(context->policy_time, &context->rate_limit->more_credit.timer);
    free(context->rate_limit);
}

bool tg_rate_limit_allows(tg_context *context)
{
    struct tg_rate_limit *limit = context->rate_limit;
    if (limit->calls_left > 0)
        return true;
    const tg_team *team = context->team;
    const uint64_t now_ns = context->policy_time->now_ns;
    const uint64_t due_ns =
        tg_rate_due_ns(&team->rate, team->cores == 1 ? TG_NEVER : now_ns - limit->last_turn_ns);
    if (due_ns > now_ns)
        tg_timer_at(context->policy_time, &limit->turn.timer, due_ns);
    return due_ns <= now_ns;
}

bool tg_rate_limit_take(tg_held *held)
{
    tg_context *context = held->context;
    struct tg_rate_limit *limit = context->rate_limit;
    const uint64_t now_ns = context->policy_time->now_ns;
    while (limit->calls_left == 0) { /* another core may take the turn first */
        if (held->state == TG_RUNNING ? tg_rate_limit_wait_ns(context) > 0
                                      : !tg_rate_limit_allows(context))
            return false;
        limit->calls_left = tg_rate_take_turn(&context->team->rate, now_ns);
        if (limit->calls_left > 0)
            limit->last_turn_ns = now_ns;
    }
    limit->calls_left--;
    tg_link_touch(held->link); /* there is room for another to wait */
    return true;
}

uint64_t tg_rate_limit_wait_ns(const tg_context *context)
{
    const uint64_t due_ns = tg_rate_due_ns(&context->team->rate, TG_NEVER);
    const uint64_t now_ns = context->policy_time->now_ns;
    return context->rate_limit->calls_left > 0 ? 0 : due_ns - TG_MIN(now_ns, due_ns);
}

/* `busiest` falls only now and then, or sessions would be asked for and given up with every call.
 */
static void note_busiest(tg_context *context)
{
    struct tg_rate_limit *limit = context->rate_limit;
    const uint64_t now_ns = context->policy_time->now_ns;
    const uint32_t running = tg_holdings_running(context);
    if (now_ns >= limit->busiest_until_ns) {
        limit->busiest = TG_MAX(running, limit->busiest / 2);
        limit->busiest_until_ns = now_ns + BUSIEST_PERIOD_NS;
    }
    if (running > limit->busiest) {
        limit->busiest = running;
        tg_timer_after(context->policy_time, &limit->more_credit.timer, 0);
    }
}

void tg_rate_limit_review(tg_context *context)
{
    struct tg_rate_limit *limit = context->rate_limit;
    const tg_team *team = context->team;
    tg_gate *gate = &context->gate;
    const uint64_t round_trip_ns = context->pace.round_trip_ns;
    limit->calls_ahead = tg_rate_calls_ahead(&team->rate, round_trip_ns);
    const uint64_t prefetch = context->policy->prefetch == TG_PREFETCH_AUTO
                                  ? gate->prefetch
                                  : tg_team_share(team, context->core, context->policy->prefetch);
    gate->prefetch = (uint32_t)TG_MIN(prefetch, limit->calls_ahead * gate->batch);

    const uint64_t lead_ns = FETCH_LEAD_NS + 2 * round_trip_ns;
    const uint64_t wait_ns = tg_rate_limit_wait_ns(context);
    limit->is_resting = wait_ns > lead_ns;
    if (limit->is_resting)
        tg_timer_after(context->policy_time, &limit->more_credit.timer, wait_ns - lead_ns);
    if (context->policy->sessions)
        note_busiest(context);
}

uint32_t tg_rate_limit_room(const tg_context *context)
{
    const uint32_t ahead = context->rate_limit->calls_ahead * context->gate.batch;
    return ahead - TG_MIN(tg_holdings_counts(context)[TG_QUEUED], ahead);
}

uint32_t tg_rate_limit_sessions(const tg_context *context)
{
    const struct tg_rate_limit *limit = context->rate_limit;
    return limit->busiest + limit->calls_ahead * context->gate.batch;
}

bool tg_rate_limit_is_resting(const tg_context *context)
{
    return context->rate_limit->is_resting;
}
