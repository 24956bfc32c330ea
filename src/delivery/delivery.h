/* One received message, from its arrival to its fate. Owner core only, unless a field says so. */
#ifndef TG_DELIVERY_DELIVERY_H
#define TG_DELIVERY_DELIVERY_H

#include "amqp/sender.h"
#include "base/mailbox.h"
#include "base/pool.h"
#include "delivery/locks.h"
#include "delivery/stats.h"
#include "servicebus/retry_copy.h"

#include <tripgate/breaker.h>

typedef enum tg_phase {
    TG_PHASE_NEW,         /* just arrived, or between two other phases */
    TG_PHASE_QUEUED,      /* behind an earlier message of its session */
    TG_PHASE_BLOCKED,     /* its lock is in doubt, or its session's state is not read yet */
    TG_PHASE_UNSCREENED,  /* the stage has yet to see it */
    TG_PHASE_SCREENING,   /* the stage is deciding whether a handler gets it */
    TG_PHASE_READY,       /* needs only a slot */
    TG_PHASE_RUNNING,     /* in a handler */
    TG_PHASE_PAUSING,     /* between in-place retries; keeps its slot */
    TG_PHASE_BACKING_OFF, /* held until its next try */
    TG_PHASE_ASIDE,       /* a suspect, kept back while the circuit recovers */
    TG_PHASE_SHED,        /* only its lock is kept, until it is handed back */
    TG_PHASE_WRITING,     /* its copy, its session's state or a stage's work is being stored */
    TG_PHASE_SETTLING,    /* the broker has yet to confirm */
    TG_PHASE_COUNT,
} tg_phase;

typedef enum tg_defect {
    TG_DEFECT_NONE,
    TG_DEFECT_MALFORMED,
    TG_DEFECT_OVERSIZED,
    TG_DEFECT_PAYLOAD, /* found by the stage, which says what in `flaw` */
} tg_defect;

typedef struct tg_handoff {
    char *reason, *job_id; /* owned; NULL if not given */
    uint64_t expected_ns;
} tg_handoff;

/* Most messages never fail, so this is cleared only after one that did. */
typedef struct tg_trouble {
    tg_sb_history history;
    uint64_t retry_after_ns;
    uint64_t copy_due_ns;
    uint32_t calls_failed; /* in place, within this try */
    uint32_t dead_letter_failures;
    uint32_t shed_delivery_count; /* from the header that was shed */
    tg_defect defect;
    const char *flaw; /* static text */
    bool failed_here; /* so handing it back would forget its attempts */
    bool was_shed;    /* now or on an earlier delivery, so the team minds its history */
    bool suspect;
    bool failed_for_free; /* its last call did, whatever has happened in the pause since */
    bool met_outage;      /* in this try */
    bool forwarded;       /* a copy has reached the dead-letter address */
    struct tg_owned_cause *causes;
    unsigned cause_count;
    tg_handoff handoff;
    tg_amqp_send *send;
    tg_sb_call *call;
} tg_trouble;

struct tg_delivery {
    tg_message message;
    tg_buf storage; /* the message, once it has to outlive the receive buffer */
    struct tg_processor *processor;
    struct tg_lane *lane;
    tg_list lane_node;  /* in the lane's `held` or `settling` */
    tg_list phase_node; /* in the processor's list for its phase, or its spares */
    tg_phase phase;
    uint32_t id;
    bool troubled; /* `trouble` is not all zeroes */

    /* The handler call. */
    bool ticket_open;
    bool timed_out;
    bool lost;                /* while its handler ran */
    _Atomic tg_cancel cancel; /* any thread reads it */
    tg_verdict verdict;
    tg_ticket ticket;
    size_t middleware_entered;
    uint64_t started_ns; /* of this try, or of the settlement */
    uint64_t called_ns;
    const tg_handler *handler;
    tg_cancel_fn on_cancel;
    void *cancel_context;
    tg_timer timer; /* on the policy's time */
    tg_mail finished;
    tg_job job;

    /* Service Bus. */
    tg_fate fate; /* the one being confirmed */
    tg_lock lock;
    tg_sb_lock_token token;
    int64_t sequence_number;

    /* With a stage. */
    bool screened;
    void *staged;
    const tg_message *presented; /* what the user's code sees in place of `message`, or NULL */

    tg_trouble trouble;
};

/* Borrows the transfer's payload: call tg_delivery_keep() before the transfer ends, if the delivery
 * has not ended by then. */
tg_delivery *tg_delivery_new(struct tg_lane *lane, const tg_amqp_transfer *transfer);

/* Copies the message out of the receive buffer, if it is still there. */
void tg_delivery_keep(tg_delivery *delivery);

/* Lets go of the message's bytes early. */
void tg_delivery_drop_message(tg_delivery *delivery);

/* Puts it last among those in `phase`, and cancels its timer. */
void tg_delivery_move(tg_delivery *delivery, tg_phase phase);

/* Counts it, tells the observers and frees it. Never while its handler runs. */
void tg_delivery_end(tg_delivery *delivery, tg_fate fate);

/* The broker has taken it back. It ends now or, if its handler runs, when that returns. */
void tg_delivery_lose(tg_delivery *delivery);

void tg_delivery_free_spares(struct tg_processor *processor);

static inline tg_trouble *tg_delivery_trouble(tg_delivery *delivery)
{
    delivery->troubled = true;
    return &delivery->trouble;
}

/* cause.c */

/* And the details of a handoff. */
void tg_delivery_clear_causes(tg_delivery *delivery);

/* The outermost kind, and the texts of the whole chain. */
tg_bytes tg_delivery_reason(const tg_delivery *delivery);
void tg_delivery_describe(const tg_delivery *delivery, tg_buf *out);

/* Logs "Message ID from SOURCE <what>", with its causes. */
TG_PRINTF(4)
void tg_delivery_log(const tg_delivery *delivery, tg_log_level level, const char *event,
                     const char *what, ...);

#endif
