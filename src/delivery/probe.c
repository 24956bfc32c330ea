#include "delivery/probe.h"

#include "delivery/queue.h"
#include "delivery/report.h"
#include "delivery/retries.h"

#include <stdlib.h>

#define PATIENCE_NS (250 * TG_MILLISECOND)
#define PATIENCE_MAX_NS (5 * TG_SECOND)
enum {
    CHOICE_MAX = 256 /* messages among which a probe looks for a kind that works */
};

/* Times are the policy's. */
struct tg_probe {
    tg_search_plan plan;
    uint64_t finds;    /* that this core has acted on */
    uint64_t since_ns; /* when probing began, plus jitter so that no core always wins */
    uint64_t arrival_ns;
    tg_held *far;    /* the probe that ends this core's search; once picked, only compared */
    uint32_t passed; /* fresh messages before that one */
    bool
        has_tried_end; /* the last search came to the end of the queue, and took the last message */
    bool was_fresh;    /* the last probe on this core */
    tg_alarm alarm;
};

void tg_probe_init(tg_context *context)
{
    context->probe = TG_NEW(struct tg_probe);
    context->probe->alarm = tg_alarm_for(context, tg_note_news);
}

void tg_probe_fini(tg_context *context)
{
    tg_timer_cancel(context->policy_time, &context->probe->alarm.timer);
    free(context->probe);
}

/* How long a probe waits for a better message. That may take several round trips: to lock a
 * session, read its state, and receive from it. */
static uint64_t patience_ns(const tg_context *context)
{
    const uint64_t part_of_break_ns = context->team->breaker_config->break_ns / 4 + 1;
    const uint64_t round_trips_ns = 4 * context->team->search.round_trip_ns;
    return TG_MAX(TG_MIN(part_of_break_ns, PATIENCE_NS), TG_MIN(round_trips_ns, PATIENCE_MAX_NS));
}

/* All cores use the shortest round trip. Otherwise a core that last measured a stall would wait
 * longest, and never get to probe. */
static void share_round_trip(const tg_context *context)
{
    _Atomic uint64_t *least_ns = &context->team->search.round_trip_ns;
    const uint64_t own_ns = context->pace.round_trip_ns;
    if (own_ns != 0 && (*least_ns == 0 || own_ns < *least_ns))
        *least_ns = own_ns;
}

static bool is_past(struct tg_probe *probe, uint64_t due_ns)
{
    tg_sched *time = probe->alarm.context->policy_time;
    if (due_ns > time->now_ns)
        tg_timer_at(time, &probe->alarm.timer, due_ns);
    return due_ns <= time->now_ns;
}

typedef struct place {
    tg_held *held;
    size_t arrival;
} place;

/* In the order of sending, since poison comes in runs and a broker may reorder what is handed back.
 */
static int compare_places(const void *one, const void *other)
{
    const place *first = one, *second = other;
    const int64_t a = first->held->receipt.sequence_number,
                  b = second->held->receipt.sequence_number;
    return a != b ? (a < b ? -1 : 1) : (first->arrival < second->arrival ? -1 : 1);
}

/* The fresh messages that are ready, in that order. The caller frees `*places`. */
static size_t list_fresh(const tg_context *context, place **places)
{
    tg_buf list = {0};
    TG_LIST_EACH (node, tg_queue_line(context, TG_LINE_READY)) {
        const place entry = {TG_CONTAINER_OF(node, tg_held, queue_node), list.len};
        if (tg_history_is_fresh(&entry.held->trouble.history))
            tg_buf_append(&list, (tg_bytes){(const char *)&entry, sizeof entry});
    }
    *places = (place *)(void *)list.data;
    if (list.len > 0)
        qsort(*places, list.len / sizeof(place), sizeof(place), compare_places);
    return list.len / sizeof(place);
}

static void pass_over(const tg_context *context, size_t most)
{
    place *places;
    const size_t count = list_fresh(context, &places);
    for (size_t i = 0; i < TG_MIN(count, most); i++)
        tg_retries_pass_over(places[i].held);
    free(places);
}

/* Reads the team's plan. If another core's search has found a healthy message, all that waits here
 * came before that one, and is passed over. */
static void consult(tg_context *context)
{
    struct tg_probe *probe = context->probe;
    const uint64_t now_ns = context->policy_time->now_ns;
    tg_search *search = &context->team->search;
    const bool is_probing = context->gate.flow == TG_PROBING;
    probe->plan = tg_search_consult(search, is_probing ? context->gate.epoch : 0, now_ns);
    if (probe->plan.finds != probe->finds)
        pass_over(context, SIZE_MAX);
    probe->finds = probe->plan.finds;
    /* The core whose search it is may be frozen. */
    if (!is_probing || (probe->plan.depth > 0 && probe->plan.core != context->core &&
                        is_past(probe, probe->plan.until_ns + patience_ns(context))))
        probe->plan.depth = 0;
}

void tg_probe_review(tg_context *context, bool gate_has_changed, tg_circuit circuit)
{
    if (gate_has_changed) {
        share_round_trip(context);
        context->probe->arrival_ns = context->policy_time->now_ns;
        context->probe->since_ns = context->probe->arrival_ns +
                                   tg_random_below(&context->sched->random, patience_ns(context));
        if (circuit == TG_CIRCUIT_CLOSED)
            tg_search_reset(&context->team->search);
    }
    consult(context);
}

/* Messages whose calls began before the break. They use up credit, and may never return. */
static uint32_t count_left_over(const tg_context *context)
{
    uint32_t count = 0;
    TG_LIST_EACH (node, tg_queue_line(context, TG_LINE_RUNNING)) {
        const tg_held *held = TG_CONTAINER_OF(node, tg_held, queue_node);
        count += held->counted_as == TG_CALLED &&
                 !tg_team_circuit_is_as_admitted(context->team, &held->ticket);
    }
    return count;
}

uint32_t tg_probe_window(const tg_context *context)
{
    const tg_search_plan *plan = &context->probe->plan;
    if (plan->depth > 0 && plan->core != context->core)
        return 0;
    return plan->depth + 1 + count_left_over(context);
}

void tg_probe_note_arrival(tg_context *context)
{
    context->probe->arrival_ns = context->policy_time->now_ns;
}

static bool is_failing(const tg_held *held)
{
    return tg_evidence_is_failing(held->context->team->evidence, tg_held_kind(held));
}

/* The first fresh message; or one near it whose kind is not failing, if the first one's is. */
static tg_held *first_fresh(const tg_context *context)
{
    tg_held *first = NULL;
    uint32_t looked_at = 0;
    TG_LIST_EACH (node, tg_queue_line(context, TG_LINE_READY)) {
        tg_held *held = TG_CONTAINER_OF(node, tg_held, queue_node);
        if (!tg_history_is_fresh(&held->trouble.history))
            continue;
        if (!is_failing(held))
            return held;
        first = first ? first : held;
        if (++looked_at == CHOICE_MAX)
            break;
    }
    return first;
}

static bool has_long_streak(const tg_held *held)
{
    return tg_evidence_has_long_streak(held->context->team->evidence, tg_held_kind(held));
}

static tg_held *first_retry_without_long_streak(const tg_context *context, tg_line line)
{
    uint32_t looked_at = 0;
    TG_LIST_EACH (node, tg_queue_line(context, line)) {
        tg_held *held = TG_CONTAINER_OF(node, tg_held, queue_node);
        if (held->trouble.history.failures == 0)
            continue;
        if (!has_long_streak(held))
            return held;
        if (++looked_at == CHOICE_MAX)
            break;
    }
    return NULL;
}

/* Once ten of a kind have failed in a row, its fresh messages promise no more than another kind's
 * retries, and take turns with those. Or a healthy retry would wait a break for each poison. */
static tg_held *retry_in_turn(const tg_context *context)
{
    const tg_held *fresh = context->probe->was_fresh ? first_fresh(context) : NULL;
    if (!fresh || !has_long_streak(fresh))
        return NULL;
    tg_held *retry = first_retry_without_long_streak(context, TG_LINE_READY);
    return retry ? retry : first_retry_without_long_streak(context, TG_LINE_DUE);
}

/* False while more messages are to come. */
static bool finish_search(tg_context *context)
{
    struct tg_probe *probe = context->probe;
    const uint32_t depth = probe->plan.depth;
    const bool is_over =
        is_past(probe, TG_MIN(probe->arrival_ns + patience_ns(context), probe->plan.until_ns));
    if (!is_over && (tg_holdings_counts(context)[TG_QUEUED] <= depth ||
                     !tg_queue_has_more_than(context, TG_LINE_READY, depth)))
        return false;
    place *places;
    const size_t count = list_fresh(context, &places);
    const bool is_short = !tg_queue_has_more_than(context, TG_LINE_READY, depth);
    const uint32_t reach = (uint32_t)TG_MIN(count - (count > 0), depth);
    /* At the end of the queue, a healthy message may have come last or lie anywhere before. */
    probe->passed = is_short && probe->has_tried_end
                        ? (uint32_t)tg_random_below(&context->sched->random, reach + 1)
                        : reach;
    probe->has_tried_end = is_short && !probe->has_tried_end;
    probe->far = count > 0 ? places[probe->passed].held : NULL;
    free(places);
    probe->plan.depth = 0;
    tg_search_end(&context->team->search, is_short ? reach : depth, context->policy_time->now_ns);
    tg_team_announce(context->team);
    return true;
}

tg_held *tg_probe_pick(tg_context *context)
{
    struct tg_probe *probe = context->probe;
    consult(context);
    /* A passed-over message goes first, within the retry budget: it is untried, and its neighbour
     * may just have succeeded. */
    tg_held *held = tg_queue_first(context, TG_LINE_ASIDE) ? tg_retries_next(context, true) : NULL;
    held = held ? held : retry_in_turn(context);
    const uint64_t aside_success_ns = context->team->search.aside_success_ns;
    if (held || (aside_success_ns != 0 && !is_past(probe, aside_success_ns + patience_ns(context))))
        return held;
    const bool searches = probe->plan.depth > 0;
    if (searches && (probe->plan.core != context->core || !finish_search(context)))
        return NULL;
    held = first_fresh(context);
    if (held)
        return searches && is_failing(held) ? probe->far : held;

    /* Only known failures are left. Wait a moment: a fresh message may be on its way, here or to
     * the core that had the last success. */
    held = tg_queue_first(context, TG_LINE_READY);
    if (!held && tg_holdings_counts(context)[TG_OUT_OF_LINE] == 0)
        return NULL;
    const uint64_t success_ns = tg_evidence_last_success_ns(context->team->evidence);
    if (!is_past(probe, TG_MAX(probe->since_ns, success_ns) + patience_ns(context)))
        return NULL;
    tg_held *retry = tg_retries_next(context, held != NULL);
    return retry ? retry : held;
}

void tg_probe_note_outcome(tg_held *held, tg_outcome outcome, tg_verdict verdict)
{
    tg_context *context = held->context;
    struct tg_probe *probe = context->probe;
    tg_search *search = &context->team->search;
    if (outcome == TG_OUTCOME_SUCCESS && held->trouble.aside_end != TG_END_NONE)
        search->aside_success_ns = context->policy_time->now_ns;
    if (outcome == TG_OUTCOME_SUCCESS && held == probe->far && probe->passed > 0) {
        pass_over(context, probe->passed);
        probe->finds++;
        tg_search_note_find(search);
    } else if (outcome == TG_OUTCOME_FAILURE || outcome == TG_OUTCOME_REFUSED) {
        tg_search_note_failure(search, verdict != TG_UNAVAILABLE);
    }
    probe->far = NULL;
    probe->was_fresh = held->trouble.history.failures == 0;
}
