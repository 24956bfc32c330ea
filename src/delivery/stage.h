/* A layer around the handler, for a protocol or a store that has a say before and after each try.
 * One for each processor; owner core only.
 *
 * A stage only decides and waits. Credit, slots, the breaker, the judging of failures and
 * settlement stay with the processor, of which a stage knows this header alone. */
#ifndef TG_DELIVERY_STAGE_H
#define TG_DELIVERY_STAGE_H

#include "amqp/sender.h"
#include "call/delivery.h"
#include "call/pipeline.h"
#include "delivery/stats.h"
#include "policy/history.h"
#include "servicebus/management.h"

/* What follows from a try. */
typedef enum tg_action {
    TG_ACTION_COMPLETE,
    TG_ACTION_DEAD_LETTER, /* the handler says that it can never succeed */
    TG_ACTION_GIVE_UP,     /* it has run out of attempts or time, or an operator says so */
    TG_ACTION_RETRY,
    TG_ACTION_RESUME, /* the handler gave way to a cancellation */
} tg_action;

typedef struct tg_retry_rule {
    uint32_t max_attempts;
    uint64_t delay_ns;     /* TG_NEVER for the usual backoff */
    uint64_t asked_max_ns; /* the cap on a handler's Retry-After */
} tg_retry_rule;

/* Embed it in the stage's own state. A delivery's message outlives every one of these calls. */
typedef struct tg_stage tg_stage;
struct tg_stage {
    bool owns_session_state; /* it is read with each session's lock, and handlers cannot set it */
    bool answers_requests;   /* so handlers' replies to messages with a reply-to are kept for it */

    /* As the processor starts, so that the stage can open sources of its own. May be NULL. */
    void (*start)(tg_stage *stage);

    /* Before a delivery takes a slot: when its lock is good, it is first in its session and the
     * gate is not shut. A defective one comes too. It uses up credit meanwhile, and may be handed
     * back at any time. Now or later, call tg_stage_pass(), or tg_stage_carry_out(), of which the
     * breaker hears nothing. */
    void (*screen)(tg_stage *stage, tg_delivery *delivery);

    /* Before a failure is judged. May be NULL. */
    void (*adjust_rule)(tg_stage *stage, tg_delivery *delivery, tg_retry_rule *rule);

    /* After each try, and when an operator gives up. Call tg_stage_carry_out(), now or after
     * tg_stage_begin_storing(). */
    void (*conclude)(tg_stage *stage, tg_delivery *delivery, tg_action action);

    /* In place of `conclude`, for a try that ends after the broker has taken its message back. It
     * ends right after. Not if its session's state or its reply is left unsaved. May be NULL. */
    void (*orphaned)(tg_stage *stage, tg_delivery *delivery);

    /* A delivery that has the stage's data is leaving. Cancel what is under way for it. Its message
     * may be gone already. */
    void (*ended)(tg_stage *stage, tg_delivery *delivery, tg_fate fate);

    /* The longest that an idle session with this state is kept, or TG_NEVER. May be NULL. */
    uint64_t (*session_idle_ns)(tg_bytes state);

    /* Filled in by the processor. */
    struct tg_stage_host {
        struct tg_context *context;
        tg_sched *sched, *policy_time;
        tg_log *log;
        tg_stats *stats;
        const tg_pipeline *pipeline;
        bool has_fallback; /* handler */
        unsigned core;
    } host;
};

/* The stage's data for a delivery; NULL at first. */
void **tg_stage_data(tg_delivery *delivery);

/* Lets a screened delivery go on to its handler. */
void tg_stage_pass(tg_delivery *delivery);

/* While it is being screened: it will be for long, so it steps out of line and uses up no credit.
 */
void tg_stage_hold_back(tg_delivery *delivery);

/* Has it screened again before its next try. */
void tg_stage_unscreen(tg_delivery *delivery);

/* From here on neither an open circuit nor a stop hands it back, and its session waits for it. Only
 * a lost lock or the end of the stop timeout takes it away. It no longer uses up credit. */
void tg_stage_begin_storing(tg_delivery *delivery);

void tg_stage_carry_out(tg_delivery *delivery, tg_action action);

const tg_history *tg_stage_history(const tg_delivery *delivery);

/* For a protocol whose retries are messages of its own making. The first takes on the history that
 * one has brought. The second gives that for the next, and when it is due in the broker's time. */
void tg_stage_recall(tg_delivery *delivery, const tg_history *history);
int64_t tg_stage_plan_successor(tg_delivery *delivery, tg_history *history);

/* After a failure: whether another message has succeeded since the failure before it. */
bool tg_stage_others_have_succeeded(const tg_delivery *delivery);

bool tg_stage_is_stopping(const tg_stage *stage);

int64_t tg_stage_broker_time_ms(const tg_delivery *delivery);

/* That of the entity which the delivery came from. */
tg_sb_management *tg_stage_management(const tg_delivery *delivery);

/* From `start`: no link opens before the broker has answered for `address`, which must outlive the
 * processor. The processor gives up if it is missing, or not open to us. */
void tg_stage_require(tg_stage *stage, const char *address, bool is_source);

/* For one send, now. NULL, with the reason, if there can be none. */
tg_amqp_sender *tg_stage_reply_sender(tg_stage *stage, tg_bytes address, tg_error *error);

/* These concern the delivery's session. */

tg_buf *tg_stage_session_state(const tg_delivery *delivery);
tg_sb_call *tg_stage_save_session_state(const tg_delivery *delivery,
                                        void (*done)(void *context, tg_value result,
                                                     const tg_error *error),
                                        void *context);
/* With an error, at once; else once it has handed back its messages. */
void tg_stage_let_session_go(const tg_delivery *delivery, const tg_error *error);

/* A source of the stage's own, embedded in its owner. It brings one message at a time, and takes no
 * share of the prefetch. */
typedef struct tg_side {
    tg_sb_management *management; /* of its entity; borrowed */
    /* At the end of a turn in which anything happened to it. Returns whether it should have a link.
     * It may close the side, and then returns false. */
    bool (*review)(struct tg_side *side);
    struct tg_source *source;
} tg_side;

/* The strings must outlive it. With a `session_id`, a refusal is waited out and not fatal. The
 * processor closes the sides that are left. */
void tg_side_open(tg_stage *stage, tg_side *side, const char *address, const char *session_id);
void tg_side_close(tg_side *side);
bool tg_side_has_link(const tg_side *side);
/* Whether its last link was refused or lost, rather than let go. */
bool tg_side_has_failed(const tg_side *side);
/* False while the circuit is open, and during a pause or a stop. */
bool tg_side_may_receive(const tg_side *side);
/* Lets its link go, once what it has brought is settled or handed back. */
void tg_side_retire(tg_side *side);

/* The side that brought the delivery, or NULL. */
tg_side *tg_stage_side_of(const tg_delivery *delivery);

#endif
