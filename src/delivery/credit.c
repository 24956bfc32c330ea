/* Credit follows capacity: free slots plus the prefetch, within the memory allowed. */
#include "delivery/core.h"

/* `prefetch auto` covers two round trips and this much more, which makes for cheap batches. */
#define AUTO_SLACK_NS (10 * TG_MILLISECOND)
#define AUTO_PERIOD_NS (100 * TG_MILLISECOND)
#define HUNGER_PERIOD_NS TG_SECOND
enum {
    GATHER_LEAST_MESSAGES = 8,
    GATHER_LEAST_CREDIT =
        256, /* any less may be on its way already, with the broker left waiting */
    AUTO_PREFETCH_MAX = 2000,
};

static uint32_t less(uint32_t amount, uint32_t taken)
{
    return amount - TG_MIN(taken, amount);
}

uint32_t tg_credit_sessions(const tg_processor *processor)
{
    if (processor->gate == TG_GATE_PROBING) /* any core can get any session, so one core looks */
        return processor->config.core == 0 ? processor->recovery.look_ahead + 1 : 0;
    if (processor->gate == TG_GATE_SHUT)
        return 0;
    /* With prefetch, the next sessions are fetched while the slots work on these. */
    const uint32_t limit = tg_processor_limit(processor);
    return limit + TG_MIN(limit, processor->prefetch);
}

static uint32_t wanted_by_session(const tg_lane *lane)
{
    const tg_processor *processor = lane->processor;
    if (lane->role == TG_ROLE_HELD)
        return 0;
    uint32_t window = 1;
    if (processor->gate == TG_GATE_FLOWING) {
        const uint32_t per_source = lane->source->any_session ? 2 * processor->slots : 1;
        window += processor->prefetch / (per_source * processor->source_count);
    }
    return less(window, tg_count_in_window(lane->counts));
}

/* A lone source has all of the prefetch from the start. Among several, one gets a part by running
 * out of credit, and keeps it while it brings more than its slots' worth in each period. */
static bool is_hungry(tg_lane *lane)
{
    const tg_processor *processor = lane->processor;
    if (lane->ordered || lane->source->side || lane->retiring || lane->replaced)
        return false;
    if (processor->source_count == 1)
        return true;
    const uint64_t arrivals = lane->received - lane->prefetch.received;
    const bool was_hungry = lane->prefetch.is_hungry;
    if (was_hungry && !tg_lane_is_past(lane, lane->prefetch.until_ns))
        return true;
    lane->prefetch.received = lane->received;
    lane->prefetch.until_ns = processor->sched->now_ns + HUNGER_PERIOD_NS;
    const bool is_still = arrivals > processor->slots || tg_count_in_window(lane->counts) > 0;
    const bool hungry = was_hungry ? is_still : arrivals > 0 && lane->credit == 0;
    if (hungry) /* for a review when the period is over */
        (void)tg_lane_is_past(lane, lane->prefetch.until_ns);
    return hungry;
}

/* An equal part among the hungry, as soon as the others have let go of it. */
static void share_prefetch(tg_lane *lane, bool hungry)
{
    tg_processor *processor = lane->processor;
    processor->hungry_lanes = processor->hungry_lanes - lane->prefetch.is_hungry + hungry;
    processor->prefetch_taken -= lane->prefetch.share;
    lane->prefetch.is_hungry = hungry;
    lane->prefetch.share = hungry ? TG_MIN(processor->prefetch / processor->hungry_lanes,
                                           less(processor->prefetch, processor->prefetch_taken))
                                  : 0;
    processor->prefetch_taken += lane->prefetch.share;
}

/* Each link may fill every free slot, or an idle source would strand its part of them. */
static uint32_t wanted(const tg_lane *lane)
{
    const tg_processor *processor = lane->processor;
    if (lane->source->side)
        return tg_list_empty(&lane->held);
    if (lane->ordered)
        return wanted_by_session(lane);
    if (lane->replaced) /* or the broker would detach it as idle */
        return less(1, tg_count_in_window(lane->counts));
    uint32_t total = processor->recovery.look_ahead + 1;
    uint32_t own = total;
    if (processor->gate == TG_GATE_FLOWING) {
        total = tg_processor_limit(processor) + processor->prefetch;
        own = tg_processor_limit(processor) + lane->prefetch.share;
    }
    const uint32_t held = tg_count_in_window(lane->counts);
    const uint32_t room =
        TG_MIN(less(own, held), less(total, tg_count_in_window(processor->counts)));
    return TG_MAX(room, less(1, held));
}

/* Credit that is out stays out, since capacity that shrinks comes back within a call. More goes out
 * a third of the prefetch at a time: fewer sends for us, and larger batches from the broker. */
static bool is_worth_a_flow(const tg_lane *lane, uint32_t credit)
{
    const bool has_work = lane->credit > 0 || tg_count_in_window(lane->counts) > 0;
    return credit > lane->credit + (has_work ? lane->prefetch.share / 3 : 0);
}

void tg_credit_recount(tg_lane *lane)
{
    const uint32_t credit = lane->state == TG_LANE_OPEN ? tg_amqp_link_credit(lane->link) : 0;
    lane->processor->credit = lane->processor->credit - lane->credit + credit;
    lane->credit = credit;
    if (TG_UNLIKELY(lane->processor->budget.turn == lane) && credit == 0)
        tg_budget_end_turn(lane);
    if (TG_UNLIKELY(lane->state != TG_LANE_OPEN))
        share_prefetch(lane, false);
}

void tg_credit_review(tg_lane *lane)
{
    tg_processor *processor = lane->processor;
    tg_credit_recount(lane);
    const uint32_t former_share = lane->prefetch.share;
    share_prefetch(lane, is_hungry(lane));
    const bool gives_way = lane->prefetch.share < former_share && processor->source_count > 1;
    uint32_t credit = 0;
    if (processor->gate != TG_GATE_SHUT && !processor->throttled && !lane->retiring &&
        !lane->source->halted) {
        credit = wanted(lane);
        if (processor->gate == TG_GATE_FLOWING && !gives_way && !is_worth_a_flow(lane, credit))
            credit = lane->credit;
        /* What fills the buffer may be waiting for the one message of a stage's own source. */
        const uint64_t limit = credit > 0 && !lane->source->side ? tg_budget_afford(lane) : credit;
        if (limit < credit)
            credit = (uint32_t)limit;
        if (credit == 0 && !tg_budget_has_room(processor) && !tg_list_linked(&lane->memory_node)) {
            tg_list_append(&processor->lanes_short_of_memory, &lane->memory_node);
            tg_log_write(processor->log, TG_LOG_WARNING, "buffer_full",
                         "Receiving from %s waits: held messages fill --max-buffer",
                         lane->source->address);
        }
    }
    if (credit != lane->credit || tg_amqp_link_draining(lane->link)) {
        if (credit < lane->credit)
            lane->withdrawn_ns = processor->sched->now_ns;
        tg_amqp_link_set_credit(lane->link, credit);
        tg_credit_recount(lane);
    }
}

/* Waking costs as much as dozens of messages. So a worker with nothing else to wait for sleeps
 * while the broker uses half of the credit that it has left, if a fair batch comes in that time. */
void tg_credit_coalesce(tg_lane *lane, uint64_t arrivals)
{
    tg_processor *processor = lane->processor;
    const uint64_t limit_ns = processor->policy->coalesce_ns;
    const uint64_t gap_ns =
        TG_MIN((processor->sched->now_ns - lane->heard_ns) / arrivals, limit_ns);
    lane->gap_ns = lane->gap_ns - lane->gap_ns / 4 + gap_ns / 4;
    const uint32_t credit = tg_amqp_link_credit(lane->link);
    const uint64_t gather_ns = TG_MIN(lane->gap_ns * credit / 2, limit_ns);
    if (credit >= GATHER_LEAST_CREDIT && gather_ns >= GATHER_LEAST_MESSAGES * lane->gap_ns &&
        !lane->ordered && tg_list_empty(&lane->held) && processor->counts[TG_PHASE_RUNNING] == 0)
        processor->sched->coalesce_ns = gather_ns;
}

void tg_credit_note_round_trip(tg_processor *processor, uint64_t sample_ns)
{
    uint64_t *average_ns = &processor->pace.round_trip_ns;
    *average_ns = *average_ns ? *average_ns - *average_ns / 8 + sample_ns / 8 : sample_ns;
}

/* While the round trip is what limits the rate, this at least doubles the window each time. */
void tg_credit_tune_prefetch(tg_processor *processor)
{
    tg_pace *pace = &processor->pace;
    const uint64_t elapsed_ns = processor->sched->now_ns - pace->since_ns;
    const uint64_t window = (uint64_t)processor->slots + processor->prefetch;
    if (elapsed_ns == 0 || (elapsed_ns < AUTO_PERIOD_NS && pace->calls < 4 * window))
        return;
    uint64_t horizon_ns = 2 * pace->round_trip_ns + AUTO_SLACK_NS;
    if (pace->lock_ns != 0) /* a message should be done before its lock needs renewing */
        horizon_ns = TG_MIN(horizon_ns, pace->lock_ns / 4);
    const uint64_t needed = (pace->calls * horizon_ns + elapsed_ns - 1) / elapsed_ns;
    processor->prefetch =
        (uint32_t)TG_MIN(TG_MAX(needed, processor->prefetch / 2), AUTO_PREFETCH_MAX);
    pace->since_ns = processor->sched->now_ns;
    pace->calls = 0;
}
