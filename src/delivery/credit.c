#include "delivery/credit.h"

#include "brokers/slowdown.h"
#include "delivery/buffer.h"
#include "delivery/dispatch.h"
#include "delivery/probe.h"
#include "delivery/rate_limit.h"
#include "delivery/source.h"

#include <stdlib.h>

#define HUNGER_PERIOD_NS TG_SECOND
/* Under throttling a drain can go unanswered for minutes. */
#define DRAIN_WAIT_NS TG_SECOND

enum {
    SESSIONS_PER_BATCH = 8 /* so that short sessions share a call too */
};

struct tg_credit {
    tg_slowdown slowdown;
    tg_alarm may_grow;
    uint64_t total;
    uint32_t source_count;
    uint32_t hungry_links, prefetch_taken; /* those that share the prefetch, and their shares */
};

void tg_credit_init(tg_context *context)
{
    const tg_policy *policy = context->policy;
    const size_t named =
        (policy->session_ids.count + context->team->cores - 1) / context->team->cores;
    context->credit = TG_NEW(struct tg_credit);
    context->credit->may_grow = tg_alarm_for(context, tg_note_news);
    context->credit->source_count = (uint32_t)(policy->sources.count * TG_MAX(named, 1));
}

void tg_credit_fini(tg_context *context)
{
    tg_timer_cancel(context->sched, &context->credit->may_grow.timer);
    free(context->credit);
}

uint64_t tg_credit_total(const tg_context *context)
{
    return context->credit->total;
}

bool tg_credit_may_grow(tg_context *context)
{
    struct tg_credit *all = context->credit;
    tg_slowdown_note(&all->slowdown, tg_amqp_client_throttled_ns(context->client),
                     tg_counter_read(&context->stats->received), context->sched->now_ns);
    if (TG_LIKELY(all->slowdown.credit_ns <= context->sched->now_ns))
        return true;
    tg_timer_at(context->sched, &all->may_grow.timer, all->slowdown.credit_ns);
    return false;
}

uint64_t tg_credit_busy_until_ns(const tg_context *context)
{
    return tg_slowdown_busy_until_ns(&context->credit->slowdown);
}

static uint32_t less(uint32_t amount, uint32_t taken)
{
    return amount - TG_MIN(taken, amount);
}

uint32_t tg_credit_sessions(const tg_context *context)
{
    if (context->gate.flow != TG_FLOWING)
        return context->gate.flow == TG_PROBING ? tg_probe_window(context) : 0;
    /* With prefetch, the next sessions are fetched while the slots work on these. */
    const uint32_t limit =
        tg_dispatch_limit(context) * TG_MIN(context->gate.batch, SESSIONS_PER_BATCH);
    const uint32_t sessions = limit + TG_MIN(limit, context->gate.prefetch);
    return context->rate_limit ? TG_MIN(sessions, tg_rate_limit_sessions(context)) : sessions;
}

static uint32_t wanted_by_session(const tg_link *link)
{
    const tg_context *context = link->context;
    if (link->role == TG_ROLE_BLOCKED || link->counts[TG_CALLED_OUT_OF_LINE] > 0)
        return 0;
    /* Where closing it would cost its messages a delivery, a session that is to give way runs dry.
     */
    const uint32_t *roles = link->source->role_counts;
    if (link->role == TG_ROLE_SPARE && !tg_list_empty(&link->held) &&
        roles[TG_ROLE_BUSY] + roles[TG_ROLE_SPARE] > tg_credit_sessions(context) &&
        !context->broker->hands_back_free(link->broker.entity))
        return 0;
    uint32_t window = 1;
    if (context->gate.flow == TG_FLOWING) {
        const uint32_t per_source = link->source->takes_any_session ? 2 * context->gate.slots : 1;
        window = context->gate.batch +
                 context->gate.prefetch / (per_source * context->credit->source_count);
    }
    return less(window, tg_count_in_window(link->counts));
}

/* A lone source has all of the prefetch from the start. Among several, one gets a part by running
 * out of credit, and keeps it while it brings more than its slots' worth in each period. */
static bool is_hungry(tg_link *link)
{
    const tg_context *context = link->context;
    if (link->broker.is_session || link->source->side || link->role == TG_ROLE_LEAVING)
        return false;
    if (context->credit->source_count == 1)
        return true;
    const uint64_t arrivals = link->received - link->prefetch.received;
    const bool was_hungry = link->prefetch.is_hungry;
    if (was_hungry && !tg_link_is_past(link, link->prefetch.until_ns))
        return true;
    link->prefetch.received = link->received;
    link->prefetch.until_ns = context->sched->now_ns + HUNGER_PERIOD_NS;
    const bool is_still = arrivals > context->gate.slots || tg_count_in_window(link->counts) > 0;
    const bool hungry = was_hungry ? is_still : arrivals > 0 && link->credit == 0;
    if (hungry) /* for a review when the period is over */
        (void)tg_link_is_past(link, link->prefetch.until_ns);
    return hungry;
}

/* Each hungry link gets an equal part of the prefetch, as soon as the other links have given it up.
 */
static void share_prefetch(tg_link *link, bool hungry)
{
    struct tg_credit *all = link->context->credit;
    const uint32_t prefetch = link->context->gate.prefetch;
    all->hungry_links = all->hungry_links - link->prefetch.is_hungry + hungry;
    all->prefetch_taken -= link->prefetch.share;
    link->prefetch.is_hungry = hungry;
    link->prefetch.share =
        hungry ? TG_MIN(prefetch / all->hungry_links, less(prefetch, all->prefetch_taken)) : 0;
    all->prefetch_taken += link->prefetch.share;
}

/* Each link may fill every free slot, or an idle source would strand its part of them. */
static uint32_t wanted(const tg_link *link)
{
    const tg_context *context = link->context;
    const uint32_t held = tg_count_in_window(link->counts);
    if (link->source->side)
        return tg_list_empty(&link->held);
    if (link->broker.is_session)
        return wanted_by_session(link);
    if (link->broker.may_be_dead) /* or the broker would detach it as idle */
        return tg_list_empty(&link->held) ? 0 : less(1, held);
    if (context->rate_limit && tg_rate_limit_is_resting(context))
        return link->credit;
    const bool is_flowing = context->gate.flow == TG_FLOWING;
    const uint32_t slots =
        is_flowing ? tg_dispatch_limit(context) * context->gate.batch : tg_probe_window(context);
    const uint32_t total = slots + (is_flowing ? context->gate.prefetch : 0);
    const uint32_t own = slots + (is_flowing ? link->prefetch.share : 0);
    uint32_t room =
        TG_MIN(less(own, held), less(total, tg_count_in_window(tg_holdings_counts(context))));
    if (context->rate_limit && is_flowing)
        room = TG_MIN(room, tg_rate_limit_room(context));
    return TG_MAX(room, less(slots > 0, held));
}

/* Credit is not taken back when slots fill, as they free up again within one call. More goes out
 * a third of the prefetch at a time: fewer sends for us, and larger batches from the broker. */
static bool is_worth_a_flow(const tg_link *link, uint32_t credit)
{
    const bool has_work = link->credit > 0 || tg_count_in_window(link->counts) > 0;
    return credit > link->credit + (has_work ? link->prefetch.share / 3 : 0);
}

void tg_credit_recount(tg_link *link)
{
    const uint32_t credit = link->broker.is_open ? tg_amqp_link_credit(link->broker.amqp) : 0;
    link->context->credit->total += (uint64_t)credit - link->credit;
    link->credit = credit;
    if (credit == 0)
        tg_buffer_note_no_credit(link);
    if (TG_UNLIKELY(!link->broker.is_open))
        share_prefetch(link, false);
}

/* As the broker allows: in the steps that its entity needs, and no faster than it can bear. */
static uint32_t raised(const tg_link *link, uint32_t credit)
{
    const tg_context *context = link->context;
    const uint32_t most =
        tg_slowdown_credit_max(&context->credit->slowdown, context->sched->now_ns);
    if (link->credit >= most)
        return link->credit;
    return TG_MAX(TG_MIN(credit, most), link->credit + link->broker.entity->least_grant);
}

/* A drain takes back all the credit, and the next review gives what is still wanted. */
static void lower(tg_link *link, uint32_t credit)
{
    const tg_context *context = link->context;
    if (context->broker->needs_drain ||
        (credit == 0 && context->broker->hands_back_free(link->broker.entity))) {
        link->drain_until_ns = context->sched->now_ns + DRAIN_WAIT_NS;
        tg_amqp_link_drain(link->broker.amqp);
    } else {
        tg_amqp_link_set_credit(link->broker.amqp, credit);
    }
}

void tg_credit_revoke(tg_link *link)
{
    if (tg_amqp_link_credit(link->broker.amqp) == 0)
        return;
    link->withdrawn_ns = link->context->sched->now_ns;
    tg_amqp_link_drain_at_once(link->broker.amqp);
    tg_link_touch(link);
}

/* A drain is never cancelled. If the broker does not answer it, it is sent again with zero credit.
 */
static void follow_drain(tg_link *link)
{
    if (!tg_link_is_past(link, link->drain_until_ns))
        return;
    link->drain_was_ignored = true;
    tg_credit_revoke(link);
}

void tg_credit_review(tg_link *link)
{
    tg_context *context = link->context;
    const tg_gate *gate = &context->gate;
    tg_credit_recount(link);
    const uint32_t former_share = link->prefetch.share;
    share_prefetch(link, is_hungry(link));
    const bool gives_way =
        (link->broker.may_be_dead && tg_list_empty(&link->held)) ||
        (link->prefetch.share < former_share && context->credit->source_count > 1);
    const bool may_grow = tg_credit_may_grow(context);
    uint32_t credit = 0;
    if (gate->flow != TG_SHUT && !gate->is_throttled && !link->is_retiring &&
        !link->source->is_halted) {
        credit = wanted(link);
        if (gate->flow == TG_FLOWING && !gives_way && !is_worth_a_flow(link, credit))
            credit = link->credit;
        if (credit > link->credit)
            credit = may_grow ? raised(link, credit) : link->credit;
        else if (credit > 0 && link->credit - credit < link->broker.entity->least_grant)
            credit = link->credit;
        /* What fills the buffer may be waiting for the one message of a stage's own source. */
        if (credit > 0 && !link->source->side) {
            const uint64_t most = tg_buffer_afford(link, context->credit->total - link->credit);
            credit = (uint32_t)TG_MIN(credit, most);
        }
    }
    tg_amqp_link *amqp = link->broker.amqp;
    if (TG_LIKELY(!tg_amqp_link_draining(amqp))) {
        if (credit < link->credit) {
            lower(link, credit);
        } else if (credit > link->credit) {
            link->drain_was_ignored = false;
            tg_amqp_link_set_credit(amqp, credit);
        }
    }
    if (TG_UNLIKELY(tg_amqp_link_draining(amqp)))
        follow_drain(link);
    tg_credit_recount(link);
}

void tg_credit_coalesce(tg_link *link, uint64_t arrivals)
{
    const tg_context *context = link->context;
    const uint64_t limit_ns = context->policy->coalesce_ns;
    const uint64_t gap_ns = TG_MIN((context->sched->now_ns - link->heard_ns) / arrivals, limit_ns);
    link->gap_ns = link->gap_ns - link->gap_ns / 4 + gap_ns / 4;
    const uint64_t gather_ns =
        tg_gather_ns(link->gap_ns, tg_amqp_link_credit(link->broker.amqp), limit_ns);
    const bool awaits_nothing = tg_list_empty(&link->held) && tg_holdings_running(context) == 0;
    if (gather_ns > 0 && !link->broker.is_session && (awaits_nothing || context->gate.batch > 1))
        context->sched->coalesce_ns = gather_ns;
}
