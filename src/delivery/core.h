/* The inside of a processor, shared by the files of this folder. Owner core only.
 *
 * Events only record what happened and ask for a review. The reviews run once, at the end of the
 * turn, and are the only place where lanes open, close or get credit. */
#ifndef TG_DELIVERY_CORE_H
#define TG_DELIVERY_CORE_H

#include "breaker/shard.h"
#include "delivery/broker.h"
#include "delivery/processor.h"

/* What the breaker, a pause and a stop add up to. */
typedef enum tg_gate {
    TG_GATE_FLOWING,
    TG_GATE_PROBING,
    TG_GATE_SHUT,
} tg_gate;

typedef struct tg_recovery {
    bool active;         /* from the first probe until the ramp is over and no suspect waits */
    uint32_t ramp;       /* the slots in use grow by one with each call that does not fail */
    uint32_t look_ahead; /* waiting messages that a probe passes over */
    uint32_t trust;      /* earned by successes, and spent on letting suspects run */
    uint64_t search_began_ns, last_activity_ns;
    tg_timer timer;
} tg_recovery;

/* For `prefetch auto`. */
typedef struct tg_pace {
    uint64_t round_trip_ns;
    uint64_t lock_ns; /* how long a lock lasts; 0 where there are none */
    uint64_t since_ns;
    uint64_t calls;
} tg_pace;

/* When the next sample of each kind is due; never, if nobody reads them. */
typedef struct tg_measure {
    uint64_t next_call_ns, next_settlement_ns;
    uint64_t untimed_calls; /* inline ones */
    uint64_t received;      /* by the end of the last turn */
} tg_measure;

/* This core's part of `max-buffer`. */
typedef struct tg_budget {
    size_t share;
    size_t planned;   /* what credit may fill; the rest is for a message of unforeseen size */
    size_t overdraft; /* the size of the latest message to cross `planned` */
    tg_lane *turn;    /* while it is crowded, the last lane to be given credit */
    uint64_t turn_until_ns;
    uint64_t crowded_until_ns; /* a message did not fit */
} tg_budget;

/* A period in which failing messages may be all that fills the buffer. */
typedef struct tg_shedding {
    bool watching;
    uint32_t batch; /* how many go back after the next good period */
    uint64_t since_ns;
    tg_timer timer; /* on the policy's time */
} tg_shedding;

struct tg_processor {
    tg_processor_config config;
    const tg_policy *policy;
    const tg_pipeline *pipeline;
    const tg_broker *broker;
    tg_sched *sched, *policy_time;
    tg_log *log;
    tg_stats *stats;
    tg_shard *shard; /* NULL with `breaker off` */

    tg_gate gate;
    bool throttled; /* by a handler or the inbox: no credit and no dispatch, but no hand-back */
    bool stopping, stopped;
    bool news; /* the team or the breaker may have changed */
    uint64_t epoch;
    uint32_t slots, prefetch;
    uint32_t hungry_lanes, prefetch_taken; /* those that share the prefetch, and their shares */
    tg_recovery recovery;
    tg_pace pace;
    tg_measure measure;

    tg_list by_phase[TG_PHASE_COUNT];
    uint32_t counts[TG_PHASE_COUNT];
    size_t buffered_bytes;
    tg_budget budget;
    tg_shedding shedding;
    uint64_t credit; /* of all lanes */
    tg_list spares;
    uint32_t spare_count;
    tg_delivery *borrower; /* the delivery whose message is still in the receive buffer */
    tg_buf *lender;        /* that buffer, if it has nothing else; or NULL */

    /* Inline handlers run between two readings of the clock. */
    uint32_t calls_until_clock, clock_stride;
    uint64_t inline_spent_ns; /* in this turn */

    tg_list sources;
    uint32_t source_count;
    tg_list lanes_to_review, sources_to_review;
    tg_list lanes_short_of_memory; /* reviewed again when there is room */
    bool sources_short_of_memory;
    tg_amqp_sender *dead_letter_sender;
    tg_task turn;
    tg_timer next_turn, news_timer, stop_timer;
};

static inline void tg_processor_wake(tg_processor *processor)
{
    tg_task_defer(processor->sched, &processor->turn);
}

/* The oldest delivery in a phase, or NULL. */
static inline tg_delivery *tg_processor_first(const tg_processor *processor, tg_phase phase)
{
    const tg_list *list = &processor->by_phase[phase];
    return tg_list_empty(list) ? NULL : TG_CONTAINER_OF(list->next, tg_delivery, phase_node);
}

/* The handler slots that may be used now. */
static inline uint32_t tg_processor_limit(const tg_processor *processor)
{
    return TG_MIN(processor->slots, processor->recovery.ramp);
}

static inline uint32_t tg_processor_slots_taken(const tg_processor *processor)
{
    return processor->counts[TG_PHASE_RUNNING] + processor->counts[TG_PHASE_PAUSING];
}

/* dispatch.c: who runs next. */

/* Runs a new delivery now if nothing stands in its way, and queues it otherwise. */
void tg_dispatch_offer(tg_delivery *delivery);
/* Queues a delivery that could run, as its turn or its next try has come. */
void tg_dispatch_enqueue(tg_delivery *delivery);
/* Likewise, ahead of the others. */
void tg_dispatch_enqueue_first(tg_delivery *delivery);
/* Queues a delivery again if it was blocked. NULL is allowed. */
void tg_dispatch_unblock(tg_delivery *delivery);
/* Its lock is good and its lane is fit to deliver. */
bool tg_dispatch_is_usable(const tg_delivery *delivery);
/* Fills the free slots. */
void tg_dispatch_run(tg_processor *processor);

/* call.c: one try of a handler. */

/* False, with the delivery as it was, if the breaker refuses. */
TG_MUST_USE bool tg_call_start(tg_delivery *delivery);
void tg_call_cancel(tg_delivery *delivery, tg_cancel reason);
/* Cancels running handlers, and ends in-place retries. */
void tg_call_cancel_all(tg_processor *processor, tg_cancel reason);

/* verdict.c: what a verdict does to the message. */

/* Acts on `delivery->verdict`. The delivery holds no slot any more. */
void tg_verdict_apply(tg_delivery *delivery);
/* Holds the delivery, and then runs `due` with its timer. */
void tg_verdict_hold(tg_delivery *delivery, uint64_t delay_ns, void (*due)(tg_timer *timer));
/* Holds it, and then tries it again. */
void tg_verdict_back_off(tg_delivery *delivery, uint64_t delay_ns);
/* What tells this failing message from others, across its retry copies too. */
uint64_t tg_verdict_key(tg_delivery *delivery);

/* The parts of acting on a failure, for a stage that retries in a way of its own. */
typedef enum tg_ruling {
    TG_RULING_FREE,
    TG_RULING_SPENT,     /* an attempt; also past the last one, in what looks like an outage */
    TG_RULING_EXHAUSTED, /* there is no further try */
} tg_ruling;
/* True, with a cause on the delivery, once `--give-up-after` is over. */
bool tg_verdict_gives_up(tg_delivery *delivery);
bool tg_verdict_spends_attempt(const tg_delivery *delivery);
/* A try that meets an outage at any point is not the last, even if that is over when it ends. */
void tg_verdict_note_outage(tg_delivery *delivery);
tg_ruling tg_verdict_rule(tg_delivery *delivery, uint32_t max_attempts);
/* What `--retry-delay` gives for the failure at hand. */
uint64_t tg_verdict_backoff_ns(const tg_delivery *delivery);
/* Enters the failure in the delivery's history and the log. Returns the wait for the next try. */
uint64_t tg_verdict_plan_retry(tg_delivery *delivery, tg_ruling ruling, uint64_t backoff_ns);

/* Gives a try's verdict to the stage, or else acts on it. */
static inline void tg_verdict_conclude(tg_delivery *delivery)
{
    tg_stage *stage = delivery->processor->config.stage;
    if (TG_UNLIKELY(stage))
        stage->conclude(stage, delivery);
    else
        tg_verdict_apply(delivery);
}

/* stage.c */

void tg_stage_screen_waiting(tg_processor *processor);
void tg_stage_forget(tg_delivery *delivery, tg_fate fate);

/* dead_letter.c */

/* With the delivery's causes as the reason. It is held for as long as that cannot be done safely.
 */
void tg_dead_letter(tg_delivery *delivery);

/* recovery.c: the way from an open circuit back to full speed. */

void tg_recovery_init(tg_processor *processor);
void tg_recovery_enter(tg_processor *processor, tg_gate gate, uint32_t failed_probes);
/* The delivery to probe with, or NULL while a better one may be on its way. */
tg_delivery *tg_recovery_pick_probe(tg_processor *processor);
/* A call has ended, while the ramp or the suspects were still waiting on such news. */
void tg_recovery_note(tg_delivery *delivery, tg_outcome outcome);

/* measure.c */

/* Publishes the gauges. */
void tg_measure_turn(tg_processor *processor);
/* As its handler is called, once `next_call_ns` has come. */
void tg_measure_age(const tg_delivery *delivery);
void tg_measure_settlement(tg_processor *processor, uint64_t took_ns);
/* Publishes a verdict that is a failure as the last error. Call it before the breaker hears of the
 * verdict, so that whoever is told of an opening can read why. */
void tg_measure_failure(const tg_processor *processor, tg_verdict verdict, const tg_cause *cause);

/* budget.c: the memory for messages. */

void tg_budget_init(tg_processor *processor);
/* Without what is left of shed messages, which is bounded by their number instead. */
size_t tg_budget_held_bytes(const tg_processor *processor);
bool tg_budget_has_room(const tg_processor *processor);
/* The most credit that a lane which wants some may have. */
uint64_t tg_budget_afford(tg_lane *lane);
/* The lane that had the turn has no credit left. */
void tg_budget_end_turn(tg_lane *lane);
/* Whether a message fits, while `others` bytes of unfinished ones are in memory too. */
bool tg_budget_admits(const tg_lane *lane, size_t size, size_t others);
/* Hands back a message that did not fit. */
void tg_budget_turn_away(tg_lane *lane, uint32_t id, size_t size);

/* shed.c: room for healthy messages, when failing ones fill the buffer. */

void tg_shed_init(tg_processor *processor);
/* After the lanes' reviews, in each turn in which one waits for memory or `watching` is set. */
void tg_shed_review(tg_processor *processor);
/* A message has failed, or is held, for the first time: the search has not run out of them. */
void tg_shed_note_advance(const tg_processor *processor);

/* credit.c */

/* Sets the credit of an open lane. */
void tg_credit_review(tg_lane *lane);
/* Counts the link's credit, or none if it has no link, into the processor's. */
void tg_credit_recount(tg_lane *lane);
/* How many sessions a source that takes any should be working on. */
uint32_t tg_credit_sessions(const tg_processor *processor);
/* `arrivals` have come since the lane was last heard: lets more gather, if that costs no speed. */
void tg_credit_coalesce(tg_lane *lane, uint64_t arrivals);
/* For `prefetch auto`. */
void tg_credit_note_round_trip(tg_processor *processor, uint64_t sample_ns);
void tg_credit_tune_prefetch(tg_processor *processor);

#endif
