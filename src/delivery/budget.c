/* Keeps the messages in memory within `max-buffer`.
 *
 * Credit counts messages, not bytes, and what a broker has begun to send cannot be called back. So
 * credit goes by an estimate, and what arrives against it and does not fit is dropped as it comes
 * and handed back. Ceasing to read instead would also hold up the replies that keep locks alive. */
#include "base/units.h"
#include "delivery/core.h"

/* How long a core stays wary after a message did not fit. */
#define CROWDED_NS TG_MINUTE
/* A lane that gets nothing for this long keeps its credit, but holds up no other. */
#define TURN_SILENCE_NS TG_SECOND

void tg_budget_init(tg_processor *processor)
{
    const tg_policy *policy = processor->policy;
    const uint64_t share =
        tg_team_share(processor->config.team, processor->config.core, policy->max_buffer);
    processor->budget = (tg_budget){
        .share = (size_t)share,
        .planned = (size_t)(share - TG_MIN(policy->max_message_size, share / 2)),
    };
}

size_t tg_budget_held_bytes(const tg_processor *processor)
{
    return processor->buffered_bytes - processor->counts[TG_PHASE_SHED] * sizeof(tg_delivery);
}

/* The last eighth is for probes, so that held messages cannot crowd out fresh ones. */
static size_t free_bytes(const tg_processor *processor)
{
    size_t budget = processor->budget.planned;
    if (processor->gate != TG_GATE_PROBING)
        budget -= budget / 8;
    return budget - TG_MIN(tg_budget_held_bytes(processor), budget);
}

bool tg_budget_has_room(const tg_processor *processor)
{
    return free_bytes(processor) > 0;
}

/* One large message must not hold the credit down for ever. */
static void forget_old_sizes(tg_source *source)
{
    const uint64_t now_ns = source->processor->sched->now_ns;
    if (now_ns - source->sizes_since_ns < TG_SECOND || source->largest_lately == 0)
        return;
    source->sizes_since_ns = now_ns;
    source->largest_before = TG_MAX(source->largest_lately, source->largest_before / 2);
    source->largest_lately = 0;
}

static void wait_for_memory(tg_lane *lane)
{
    if (!tg_list_linked(&lane->memory_node))
        tg_list_append(&lane->processor->lanes_short_of_memory, &lane->memory_node);
}

/* Every lane may have one credit, though only one message is sure to fit. Once one has not, they
 * all take turns, or the slowest lane's message would be handed back again and again. */
static bool may_fetch_one(tg_lane *lane)
{
    tg_budget *budget = &lane->processor->budget;
    const uint64_t now_ns = lane->processor->sched->now_ns;
    if (lane->credit > 0 || now_ns >= budget->crowded_until_ns)
        return true;
    if (budget->turn && !tg_lane_is_past(lane, budget->turn_until_ns)) {
        wait_for_memory(lane);
        return false;
    }
    budget->turn = lane;
    budget->turn_until_ns = now_ns + TURN_SILENCE_NS;
    return true;
}

void tg_budget_end_turn(tg_lane *lane)
{
    lane->processor->budget.turn = NULL;
    tg_processor_wake(lane->processor);
}

/* Sizes are not known in advance, so this goes by the largest of late, or at first by the limit. */
uint64_t tg_budget_afford(tg_lane *lane)
{
    const tg_processor *processor = lane->processor;
    forget_old_sizes(lane->source);
    const size_t bytes = free_bytes(processor);
    if (bytes == 0)
        return 0;
    const size_t largest = TG_MAX(lane->source->largest_lately, lane->source->largest_before);
    const uint64_t size = largest ? largest : processor->policy->max_message_size;
    const uint64_t count = bytes / (size + sizeof(tg_delivery));
    const uint64_t promised = processor->credit - lane->credit;
    if (count > promised)
        return count - promised;
    return tg_count_in_window(lane->counts) == 0 && may_fetch_one(lane);
}

/* The message that crosses the plan always fits, however large, and so do those that were planned
 * for: a single surprise costs no message a delivery. */
bool tg_budget_admits(const tg_lane *lane, size_t size, size_t others)
{
    tg_processor *processor = lane->processor;
    tg_budget *budget = &processor->budget;
    if (lane->source->side) /* what fills the buffer may be waiting for it */
        return true;
    if (budget->turn == lane)
        budget->turn_until_ns = processor->sched->now_ns + TURN_SILENCE_NS;
    const size_t before = tg_budget_held_bytes(processor) + others;
    if (before > budget->planned)
        return before + size <= TG_MAX(budget->share, budget->planned + budget->overdraft);
    if (before + size > budget->planned)
        budget->overdraft = size;
    return true;
}

void tg_budget_turn_away(tg_lane *lane, uint32_t id, size_t size)
{
    static const tg_amqp_outcome released = {.state = TG_AMQP_RELEASED};
    tg_processor *processor = lane->processor;
    tg_source *source = lane->source;
    source->largest_lately = TG_MAX(source->largest_lately, size);
    processor->budget.crowded_until_ns = processor->sched->now_ns + CROWDED_NS;
    tg_counter_add(&processor->stats->received, 1);
    tg_counter_add(&processor->stats->fates[TG_FATE_HANDED_BACK], 1);
    tg_log_write(
        processor->log, TG_LOG_WARNING, "buffer_overflow",
        "A message of %s goes back to %s: it was fetched in the hope of a smaller one, and "
        "does not fit --max-buffer now",
        tg_size_text(size).text, source->address);
    if (lane->ordered) /* a session goes back whole, or later messages would overtake */
        tg_lane_retire(lane);
    else
        tg_amqp_link_settle(lane->link, id, &released);
}
