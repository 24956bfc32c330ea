/* One try of a handler: middleware, the call, its timeout and its in-place retries. It knows
 * nothing of brokers, so the receiver and `dlq replay` both use it. No I/O; owner core only. */
#ifndef TG_CALL_CALL_H
#define TG_CALL_CALL_H

#include "call/delivery.h"
#include "call/pipeline.h"
#include "policy/concurrency.h"
#include "policy/policy.h"

#include <tripgate/breaker.h>

/* Any but `ended` may be NULL. */
typedef struct tg_call_events {
    /* The try may go on after tg_call_start() has returned, so the message must stay in memory. */
    void (*outlives)(tg_delivery *delivery);
    /* Once for each call: what its handler's own verdict says about the dependency. A timeout is
     * reported when its time is up, since a handler that hangs may never say so itself. */
    void (*answered)(tg_delivery *delivery, tg_outcome outcome, tg_verdict verdict,
                     const tg_cause *cause);
    /* Whether an in-place retry may start now. If not, the try ends. */
    bool (*may_repeat)(tg_delivery *delivery);
    /* With the verdict on the delivery. */
    void (*ended)(tg_delivery *delivery);
    /* A call took this long, and stands for `weight` calls. */
    void (*timed)(tg_delivery *delivery, uint64_t took_ns, uint64_t weight);
    /* How much longer an in-place retry that is due has to wait. */
    uint64_t (*repeat_wait_ns)(tg_delivery *delivery);
} tg_call_events;

/* Embedded in its owner, who fills in the first group and zeroes the rest. */
typedef struct tg_caller {
    tg_call_events events;
    const tg_policy *policy;
    const tg_pipeline *pipeline;
    tg_handler fallback; /* for every type without a route; may be unset */
    tg_sched *sched, *policy_time;
    tg_mailbox *mailbox;
    tg_pool_client *blocking; /* if any handler blocks */
    tg_load *load;            /* counts the calls that are not inline; may be NULL */
    unsigned core;
    bool may_reply;        /* to some messages, at least */
    bool times_every_call; /* else the clock is read only after a stride of quick inline calls */

    uint64_t inline_spent_ns; /* the owner may reset it */
    uint32_t calls_until_clock, stride;
    uint64_t next_sample_ns, untimed_calls;
} tg_caller;

/* The parts of a try; events may run within each. tg_call_enter() takes a delivery, whose `caller`
 * is set, through the middleware, and is false if the try has ended there. Then tg_call_run() calls
 * the handler; or, for a message of a batch, tg_call_answer() gives it its verdict, and is true if
 * that completes it. */
TG_MUST_USE bool tg_call_enter(tg_delivery *delivery);
void tg_call_run(tg_delivery *delivery);
bool tg_call_answer(tg_delivery *delivery, tg_verdict verdict);

static inline void tg_call_start(tg_delivery *delivery)
{
    if (tg_call_enter(delivery))
        tg_call_run(delivery);
}

/* Tells the handler, and rules out a further in-place retry. No event runs within this call. */
void tg_call_cancel(tg_delivery *delivery, tg_cancel reason);

static inline bool tg_verdict_completes(tg_verdict verdict)
{
    return verdict == TG_COMPLETE || verdict == TG_HANDOFF || verdict == TG_DISCARD;
}

/* The handler gave way to a cancellation, which is no failure. Unasked, "cancelled" is one. */
static inline bool tg_call_has_yielded(const tg_delivery *delivery)
{
    return delivery->verdict == TG_CANCELLED && delivery->cancel != TG_CANCEL_NONE;
}

#endif
