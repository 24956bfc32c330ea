#include "base/units.h"
#include "delivery/core.h"

#include <stdlib.h>

/* A session's turn ends after this long too, however few messages it has had. */
#define TURN_MAX_NS TG_MINUTE
/* How long a new session gets to deliver its first message before it counts as empty. */
#define FIRST_MESSAGE_NS TG_SECOND
#define NEXT_BATCH_NS (5 * TG_MILLISECOND)
#define SOUGHT_IDLE_NS TG_SECOND
enum {
    ACCEPTS_MAX = 64, /* under way at once */
    /* With the look-ahead of a probe, this stays under the 5,000 links a connection may have. */
    HELD_SESSIONS_MAX = 2048,
};

void tg_source_touch(tg_source *source)
{
    if (tg_list_linked(&source->review_node))
        return;
    tg_list_append(&source->processor->sources_to_review, &source->review_node);
    tg_processor_wake(source->processor);
}

static void retry_is_due(tg_timer *timer)
{
    tg_source_touch(TG_CONTAINER_OF(timer, tg_source, retry));
}

tg_source *tg_source_new(tg_processor *processor, const char *address, const char *session_id,
                         tg_side *side)
{
    tg_source *source = TG_NEW(tg_source);
    source->processor = processor;
    source->address = address;
    source->session_id = session_id;
    source->any_session = processor->policy->sessions && !session_id && !side;
    source->side = side;
    source->retry.fire = retry_is_due;
    tg_list_init(&source->lanes);
    for (size_t role = 0; role < TG_ROLE_COUNT; role++)
        tg_list_init(&source->by_role[role]);
    if (processor->broker->source_init)
        processor->broker->source_init(source);
    tg_list_append(&processor->sources, &source->node);
    processor->source_count += !side;
    tg_source_touch(source);
    return source;
}

void tg_source_free(tg_source *source)
{
    tg_processor *processor = source->processor;
    TG_LIST_EACH (node, &source->lanes)
        tg_lane_free(TG_CONTAINER_OF(node, tg_lane, source_node));
    if (processor->broker->source_fini)
        processor->broker->source_fini(source);
    tg_timer_cancel(processor->sched, &source->retry);
    tg_list_remove(&source->node);
    tg_list_remove(&source->review_node);
    free(source);
}

void tg_source_set_role(tg_lane *lane, tg_role role)
{
    tg_source *source = lane->source;
    if (tg_list_linked(&lane->role_node)) {
        if (lane->role == role)
            return;
        source->role_counts[lane->role]--;
        tg_list_remove(&lane->role_node);
    }
    lane->role = role;
    source->role_counts[role]++;
    tg_list_append(&source->by_role[role], &lane->role_node);
    tg_source_touch(source);
}

/* Credit goes out ahead of settlements, but a broker may confirm those before it sends more. A
 * session that has filled a window before gets the time for that; a short one gives way at once. */
static bool may_have_more(tg_lane *lane)
{
    const uint64_t wait_ns = 4 * lane->processor->pace.round_trip_ns + NEXT_BATCH_NS;
    return lane->credit > 1 && lane->received >= lane->credit &&
           !tg_lane_is_past(lane, lane->busy_ns + wait_ns);
}

static bool waits_for_next_try(const tg_delivery *delivery)
{
    return delivery->phase == TG_PHASE_BACKING_OFF || delivery->phase == TG_PHASE_ASIDE ||
           delivery->phase == TG_PHASE_SHED;
}

static tg_role role_of_session(tg_lane *lane)
{
    const tg_policy *policy = lane->processor->policy;
    const tg_delivery *head = tg_lane_head(lane);
    if (head || !tg_list_empty(&lane->settling))
        lane->busy_ns = lane->processor->sched->now_ns;
    if (lane->stalled || (head && waits_for_next_try(head)))
        return TG_ROLE_HELD;
    if (!lane->source->any_session)
        return TG_ROLE_BUSY;
    if (head) {
        /* A turn does not end on a message that may fail, or whose attempts would be forgotten. */
        const uint64_t handled =
            lane->received - tg_count_in_window(lane->counts) - lane->counts[TG_PHASE_WRITING];
        const bool had_turn =
            handled >= policy->session_turn ||
            (handled > 0 && lane->processor->sched->now_ns >= lane->opened_ns + TURN_MAX_NS);
        return had_turn && !head->trouble.failed_here ? TG_ROLE_SPARE : TG_ROLE_BUSY;
    }
    if (lane->received >= policy->session_turn)
        return TG_ROLE_SPARE;
    const uint64_t first_ns = lane->opened_ns + TG_MIN(FIRST_MESSAGE_NS, policy->session_idle_ns);
    if (!tg_list_empty(&lane->settling) || may_have_more(lane) ||
        (lane->received == 0 && !tg_lane_is_past(lane, first_ns)))
        return TG_ROLE_BUSY;
    const uint64_t idle_ns =
        TG_MIN(policy->session_idle_ns, lane->sought ? SOUGHT_IDLE_NS : TG_NEVER);
    return tg_lane_is_past(lane, lane->heard_ns + idle_ns) ? TG_ROLE_LEAVING : TG_ROLE_SPARE;
}

void tg_source_assess(tg_lane *lane)
{
    if (lane->retiring || lane->replaced)
        return;
    const tg_role role = lane->ordered ? role_of_session(lane) : TG_ROLE_BUSY;
    if (role == TG_ROLE_LEAVING)
        tg_lane_retire(lane);
    else
        tg_source_set_role(lane, role);
}

static tg_lane *oldest(const tg_source *source, tg_role role)
{
    return TG_CONTAINER_OF(source->by_role[role].next, tg_lane, role_node);
}

/* A spare session is given up only once another has been granted, so none is dropped for nothing
 * and the broker cannot answer with the same one. */
static void review_sessions(tg_source *source)
{
    tg_processor *processor = source->processor;
    const uint32_t *counts = source->role_counts;
    const uint32_t target = source->halted ? 0 : tg_credit_sessions(processor);
    while (counts[TG_ROLE_SPARE] > 0 && counts[TG_ROLE_BUSY] + counts[TG_ROLE_SPARE] > target &&
           (target > 0 || tg_list_empty(&oldest(source, TG_ROLE_SPARE)->held)))
        tg_lane_retire(oldest(source, TG_ROLE_SPARE));
    while (counts[TG_ROLE_PENDING] > target)
        tg_lane_retire(oldest(source, TG_ROLE_PENDING));

    const bool is_probing = processor->gate == TG_GATE_PROBING;
    if (tg_timer_is_set(&source->retry) ||
        counts[TG_ROLE_HELD] >= HELD_SESSIONS_MAX + (is_probing ? HELD_SESSIONS_MAX / 4 : 0))
        return;
    if (!tg_budget_has_room(processor)) {
        processor->sources_short_of_memory = true;
        return;
    }
    const uint32_t accepts = source->proven && source->failures == 0 ? ACCEPTS_MAX : 1;
    while (counts[TG_ROLE_PENDING] < accepts &&
           counts[TG_ROLE_PENDING] + counts[TG_ROLE_BUSY] < target)
        tg_lane_open(source);
}

static void review_single(tg_source *source)
{
    const uint32_t *counts = source->role_counts;
    if (source->session_id && source->processor->gate == TG_GATE_SHUT) {
        if (counts[TG_ROLE_PENDING] > 0)
            tg_lane_retire(oldest(source, TG_ROLE_PENDING));
        return;
    }
    /* A session is not locked again while a handler still runs under its last lock. */
    const bool has_lane = source->session_id ? !tg_list_empty(&source->lanes)
                                             : counts[TG_ROLE_PENDING] + counts[TG_ROLE_BUSY] > 0;
    if (!has_lane && !source->halted && !tg_timer_is_set(&source->retry))
        tg_lane_open(source);
}

void tg_source_review(tg_source *source)
{
    if (source->side && !source->side->review(source->side))
        return;
    if (source->processor->stopping)
        return;
    if (source->any_session)
        review_sessions(source);
    else
        review_single(source);
}

void tg_source_works(tg_source *source)
{
    if (source->proven && source->failures == 0)
        return;
    if (source->any_session)
        tg_log_write(source->processor->log, TG_LOG_INFO, "attached", "Receiving sessions from %s",
                     source->address);
    source->proven = true;
    source->failures = 0;
    tg_source_touch(source);
}

/* What to do about a refusal that waiting will not mend; NULL for any other error. */
static const char *advice_for(const tg_source *source, tg_error_code code)
{
    const tg_policy *policy = source->processor->policy;
    switch (code) {
    case TG_ERROR_NOT_FOUND:
        return source->side ? "create the entity" : "check --source, or create the entity";
    case TG_ERROR_CREDENTIALS:
        return "check the credentials";
    case TG_ERROR_RIGHTS:
        return policy->service_bus ? "grant the Listen right, or the Data Receiver role"
                                   : "grant the user the right to read from it";
    case TG_ERROR_NOT_ALLOWED:
        if (source->side)
            return "check whether the entity should require sessions";
        if (!policy->service_bus)
            return "check --source";
        return policy->sessions ? "if the entity has no sessions, leave out --sessions"
                                : "if the entity requires sessions, add --sessions";
    default:
        return NULL;
    }
}

void tg_source_failed(tg_source *source, const tg_error *error)
{
    tg_processor *processor = source->processor;
    tg_amqp_client_note_refusal(processor->config.client, error);
    /* One session's lock says nothing about the others; and lanes that fail together count once. */
    if (source->any_session && error->code == TG_ERROR_LOCK_LOST) {
        tg_counter_add(&processor->stats->locks_lost, 1);
        tg_log_write(processor->log, TG_LOG_WARNING, "lock_lost",
                     "A session of %s lost its lock and will be delivered again: %s",
                     source->address, error->text);
        return;
    }
    if (tg_timer_is_set(&source->retry))
        return;
    const uint64_t wait_ns = tg_backoff_ns(&processor->sched->random, TG_BROKER_RETRY_FIRST_NS,
                                           TG_BROKER_RETRY_CAP_NS, ++source->failures);
    tg_timer_after(processor->sched, &source->retry, wait_ns);

    const char *advice = advice_for(source, error->code);
    tg_error report;
    (void)tg_fail(&report, error->code, "cannot receive from %s%s%s%s: %s", source->address,
                  advice ? " (" : "", advice ? advice : "", advice ? ")" : "", error->text);
    tg_bulletin_post(&processor->stats->broker_error, tg_sched_unix_ms(processor->sched), NULL,
                     report.text);
    if (advice && !source->proven)
        processor->config.refused(processor->config.context, &report);
    else
        tg_log_write(processor->log, advice ? TG_LOG_ERROR : TG_LOG_WARNING,
                     error->code == TG_ERROR_DISABLED ? "entity_disabled" : "link_lost",
                     "Attaching again in %s; %s", tg_wait_text(wait_ns).text, report.text);
}
