/* What the parts of one processor work with, and how they reach each other. Owner core only.
 *
 * Events only record what happened, and put a link or a source on the agenda. That is worked
 * through once, at the end of the turn, which is the only time that links open, close or get
 * credit. */
#ifndef TG_DELIVERY_CONTEXT_H
#define TG_DELIVERY_CONTEXT_H

#include "brokers/broker.h"
#include "delivery/team.h"
#include "policy/credit.h"

typedef enum tg_flow {
    TG_FLOWING,
    TG_PROBING,
    TG_SHUT,
} tg_flow;

/* What the breaker, the options, a pause and a stop add up to. processor.c writes it, and
 * has slots.c and rate_limit.c set their parts. */
typedef struct tg_gate {
    tg_flow flow;
    bool is_throttled; /* by a handler or the inbox: no credit and no call, but no hand-back */
    bool has_no_slot;  /* other cores have them all; `slots` is then 1, so that work can show up */
    bool is_stopping;
    uint32_t slots, prefetch; /* this core's */
    uint32_t batch;           /* the most messages in a call */
    uint64_t epoch;           /* the breaker's */
    uint64_t since_ns;        /* of this flow, on the policy's time */
} tg_gate;

typedef struct tg_agenda {
    tg_task turn;
    bool has_news; /* the team or the breaker may have changed */
    tg_list links, sources;
} tg_agenda;

typedef struct tg_context {
    tg_team *team;
    unsigned core;
    const tg_policy *policy;
    const tg_pipeline *pipeline;
    const tg_broker *broker;
    tg_amqp_client *client;
    tg_sched *sched, *policy_time;
    tg_log *log;
    tg_stats *stats;
    struct tg_stage *stage; /* or NULL */

    tg_gate gate;
    tg_agenda agenda;
    tg_pace pace;
    size_t joining_size;       /* of its messages that are arriving in pieces */
    uint64_t after_failure_ns; /* see tg_moment() */

    /* Each is private to the file of its name, and freed by it. */
    struct tg_holdings *held;
    struct tg_queue *queue;
    struct tg_buffer *buffer;
    struct tg_copier *copier;
    struct tg_replier *replier;
    struct tg_retries *retries;
    struct tg_probe *probe;
    struct tg_slots *slots;
    struct tg_tries *tries;
    struct tg_batches *batches;
    struct tg_dispatch *dispatch;
    struct tg_rate_limit *rate_limit; /* NULL without a rate */
    struct tg_credit *credit;
    struct tg_sources *sources;
} tg_context;

static inline void tg_wake(tg_context *context)
{
    tg_task_defer(context->sched, &context->agenda.turn);
}

/* Nothing more is dispatched before the gate has been worked out anew. */
static inline void tg_note_news(tg_context *context)
{
    context->agenda.has_news = true;
    tg_wake(context);
}

/* A timer whose function needs only the context, as those two do. */
typedef struct tg_alarm {
    tg_timer timer;
    tg_context *context;
    void (*ring)(tg_context *context);
} tg_alarm;

static inline void tg_alarm_fire(tg_timer *timer)
{
    const tg_alarm *alarm = TG_CONTAINER_OF(timer, tg_alarm, timer);
    alarm->ring(alarm->context);
}

static inline tg_alarm tg_alarm_for(tg_context *context, void (*ring)(tg_context *context))
{
    return (tg_alarm){{.fire = tg_alarm_fire}, context, ring};
}

/* The policy's time, as evidence needs it. Many calls can fall within one reading of the clock, so
 * each failure nudges the time on, which keeps the calls before it apart from those after. */
static inline uint64_t tg_moment(const tg_context *context)
{
    return TG_MAX(context->policy_time->now_ns, context->after_failure_ns);
}

static inline uint64_t tg_moment_of_failure(tg_context *context)
{
    context->after_failure_ns = tg_moment(context) + 2;
    return context->after_failure_ns - 1;
}

#endif
