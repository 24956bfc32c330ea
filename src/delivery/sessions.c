#include "delivery/sessions.h"

#include "delivery/buffer.h"
#include "delivery/credit.h"

/* A session's turn ends after this long too, however few messages it has had. */
#define TURN_MAX_NS TG_MINUTE
/* How long a new session gets to deliver its first message before it counts as empty. */
#define FIRST_MESSAGE_NS TG_SECOND
#define NEXT_BATCH_NS (5 * TG_MILLISECOND)
enum {
    ACCEPTS_MAX = 64, /* under way at once */
    /* Of the 5,000 links that a connection may have. Past BLOCKED_MANY, sessions are taken one at a
     * time, so that a healthy one can still show the others to be poison. */
    BLOCKED_MANY = 4000,
    BLOCKED_MAX = 4500,
};

/* Credit goes out ahead of settlements, but a broker may confirm those before it sends more. A
 * session that has filled a window before gets the time for that; a short one gives way at once. */
static bool may_have_more(tg_link *link)
{
    const uint64_t wait_ns = 4 * link->context->pace.round_trip_ns + NEXT_BATCH_NS;
    return link->credit > 1 && link->received >= link->credit &&
           !tg_link_is_past(link, link->busy_ns + wait_ns);
}

static uint64_t idle_ns(const tg_link *link)
{
    const tg_stage *stage = link->context->stage;
    const uint64_t most_ns = stage && stage->session_idle_ns
                                 ? stage->session_idle_ns(tg_buf_bytes(&link->broker.state.bytes))
                                 : TG_NEVER;
    return TG_MIN(link->context->policy->session_idle_ns, most_ns);
}

tg_role tg_session_role(tg_link *link)
{
    const tg_policy *policy = link->context->policy;
    const uint64_t now_ns = link->context->sched->now_ns;
    const tg_held *head = tg_link_head(link);
    if (!tg_link_is_empty(link))
        link->busy_ns = now_ns;
    /* A session counts as blocked while its retry runs too, or a row of retries would keep fresh
     * sessions out. */
    if (head && head->counted_as >= TG_OUT_OF_LINE)
        return TG_ROLE_BLOCKED;
    if (!link->source->takes_any_session)
        return TG_ROLE_BUSY;
    /* Another process would not know that the message before was dead-lettered. */
    const bool is_in_run = link->is_in_run;
    if (head) {
        /* A turn does not end on a message that may fail, or whose attempts would be forgotten. */
        const uint64_t handled =
            link->received - tg_count_in_window(link->counts) - (head->state == TG_STORING);
        const bool had_turn = handled >= policy->session_turn ||
                              (handled > 0 && now_ns >= link->opened_ns + TURN_MAX_NS);
        return had_turn && !is_in_run && !head->trouble.is_out_of_line ? TG_ROLE_SPARE
                                                                       : TG_ROLE_BUSY;
    }
    if (is_in_run && !tg_link_is_past(link, link->busy_ns + FIRST_MESSAGE_NS))
        return TG_ROLE_BUSY;
    if (link->received >= policy->session_turn)
        return TG_ROLE_SPARE;
    const uint64_t first_ns = link->opened_ns + TG_MIN(FIRST_MESSAGE_NS, policy->session_idle_ns);
    if (!tg_list_empty(&link->settling) || may_have_more(link) ||
        (link->received == 0 && !tg_link_is_past(link, first_ns)))
        return TG_ROLE_BUSY;
    return tg_link_is_past(link, link->heard_ns + idle_ns(link)) ? TG_ROLE_LEAVING : TG_ROLE_SPARE;
}

/* How many sessions memory and the limit on links leave room to work on. */
static uint32_t room_for_sessions(const tg_source *source)
{
    const tg_context *context = source->context;
    const uint32_t blocked = source->role_counts[TG_ROLE_BLOCKED];
    if (blocked >= BLOCKED_MAX || !tg_buffer_has_reserve(context))
        return 0;
    if (blocked >= BLOCKED_MANY || tg_buffer_room(context) == 0)
        return 1;
    return context->gate.flow == TG_PROBING ? BLOCKED_MANY - blocked : UINT32_MAX;
}

/* A spare session is given up only once another has been granted, so none is dropped for nothing
 * and the broker cannot answer with the same one. */
void tg_sessions_review(tg_source *source)
{
    const uint32_t *counts = source->role_counts;
    const uint32_t target = source->is_halted ? 0 : tg_credit_sessions(source->context);
    const bool is_free = source->context->broker->hands_back_free(&source->entity);
    while (
        counts[TG_ROLE_SPARE] > 0 && counts[TG_ROLE_BUSY] + counts[TG_ROLE_SPARE] > target &&
        ((target > 0 && is_free) || tg_list_empty(&tg_source_oldest(source, TG_ROLE_SPARE)->held)))
        tg_link_retire(tg_source_oldest(source, TG_ROLE_SPARE));
    while (counts[TG_ROLE_PENDING] > target)
        tg_link_retire(tg_source_oldest(source, TG_ROLE_PENDING));

    const bool may_open = !tg_timer_is_set(&source->retry) && tg_credit_may_grow(source->context);
    const uint32_t room = may_open ? room_for_sessions(source) : 0;
    const uint32_t accepts = source->is_proven && source->failures == 0 ? ACCEPTS_MAX : 1;
    while (counts[TG_ROLE_PENDING] < accepts &&
           counts[TG_ROLE_PENDING] + counts[TG_ROLE_BUSY] < TG_MIN(target, room))
        tg_link_open(source);
}
