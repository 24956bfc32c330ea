/* What the processor shows of itself beyond plain counts: its gauges and its sampled times. */
#include "delivery/core.h"
#include "servicebus/wire.h"

#define SAMPLE_PERIOD_NS TG_MILLISECOND
/* A broker refuses at once, so a wait for a session that has lasted this long is a real one. */
#define UNREFUSED_NS TG_SECOND

void tg_measure_turn(tg_processor *processor)
{
    tg_stats *stats = processor->stats;
    const uint32_t *counts = processor->counts;
    tg_counter_set(&stats->in_flight, tg_processor_slots_taken(processor));
    tg_counter_set(&stats->backing_off,
                   counts[TG_PHASE_BACKING_OFF] + counts[TG_PHASE_ASIDE] + counts[TG_PHASE_SHED]);
    tg_counter_set(&stats->credit, processor->credit);
    tg_counter_set(&stats->buffered_bytes, processor->buffered_bytes);
    const uint64_t received = tg_counter_read(&stats->received);
    if (received != processor->measure.received) {
        processor->measure.received = received;
        tg_counter_set(&stats->last_received_ns, processor->sched->now_ns);
    }
}

static bool is_attached(const tg_source *source)
{
    const uint32_t *counts = source->role_counts;
    if (source->halted)
        return false;
    if (counts[TG_ROLE_BUSY] + counts[TG_ROLE_SPARE] + counts[TG_ROLE_HELD] > 0)
        return true;
    if (tg_timer_is_set(&source->retry))
        return false;
    /* It wants no session just now, or it is replacing a link that worked. */
    if (counts[TG_ROLE_PENDING] == 0 || (source->proven && source->failures == 0))
        return true;
    const tg_lane *lane =
        TG_CONTAINER_OF(source->by_role[TG_ROLE_PENDING].next, tg_lane, role_node);
    return source->any_session && lane->link &&
           source->processor->sched->now_ns - lane->opened_ns >= UNREFUSED_NS;
}

void tg_processor_measure_sources(tg_processor *processor)
{
    bool attached = true;
    uint64_t sessions_awaited = 0;
    TG_LIST_EACH (node, &processor->sources) {
        const tg_source *source = TG_CONTAINER_OF(node, tg_source, node);
        if (source->side)
            continue;
        attached = attached && is_attached(source);
        if (source->any_session)
            sessions_awaited += source->role_counts[TG_ROLE_PENDING];
    }
    tg_counter_set(&processor->stats->attached, attached);
    tg_counter_set(&processor->stats->sessions_awaited, sessions_awaited);
}

void tg_measure_age(const tg_delivery *delivery)
{
    tg_processor *processor = delivery->processor;
    processor->measure.next_call_ns = processor->sched->now_ns + SAMPLE_PERIOD_NS;

    int64_t born_ms = tg_sb_stamps_of(&delivery->message).enqueued_ms;
    if (born_ms == 0)
        born_ms = tg_message_field(&delivery->message, TG_FIELD_CREATION_TIME).as.i64;
    if (born_ms <= 0)
        return;
    const int64_t age_ms = tg_locks_broker_time_ms(delivery->lane->source) - born_ms;
    tg_histogram_add(&processor->stats->message_age, (uint64_t)TG_MAX(age_ms, 0) * TG_MILLISECOND,
                     1);
}

void tg_measure_settlement(tg_processor *processor, uint64_t took_ns)
{
    processor->measure.next_settlement_ns = processor->sched->now_ns + SAMPLE_PERIOD_NS;
    tg_histogram_add(&processor->stats->settle_time, took_ns, 1);
}

void tg_measure_failure(const tg_processor *processor, tg_verdict verdict, const tg_cause *cause)
{
    if (verdict != TG_RETRY && verdict != TG_UNAVAILABLE && verdict != TG_DEAD_LETTER)
        return;
    tg_bulletin_post(&processor->stats->handler_error, tg_sched_unix_ms(processor->sched),
                     cause ? cause->kind : tg_verdict_name(verdict),
                     cause ? cause->text : "the handler gave no reason");
}
