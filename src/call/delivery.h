/* A message as a handler is given it, and what the handler says of it. The caller embeds it.
 * Owner core only, except that a running handler has it until its verdict. */
#ifndef TG_CALL_DELIVERY_H
#define TG_CALL_DELIVERY_H

#include "amqp/link.h"
#include "amqp/message.h"
#include "base/log.h"
#include "base/mailbox.h"
#include "base/pool.h"
#include "brokers/reply.h"

#include <tripgate/handler.h>

/* Why no code of the user's may see the message. */
typedef enum tg_defect {
    TG_DEFECT_NONE,
    TG_DEFECT_MALFORMED,
    TG_DEFECT_OVERSIZED,
    TG_DEFECT_PAYLOAD, /* see tg_delivery_mark_unreadable() */
} tg_defect;

typedef struct tg_handoff {
    char *reason, *job_id; /* owned; NULL if not given */
    uint64_t expected_ns;
} tg_handoff;

/* What came with the last verdict. Most come with nothing, so it is cleared only if `is_given`. */
typedef struct tg_explanation {
    bool is_given, is_bare_refusal, is_cut_off;
    bool has_own_verdict; /* as an exception to that of its call */
    tg_verdict own_verdict;
    unsigned cause_count;
    struct tg_owned_cause *causes;
    tg_handoff handoff;
    char *reply_excerpt; /* owned, or NULL */
    tg_reply reply;
    uint64_t retry_after_ns; /* 0 if not given */
} tg_explanation;

struct tg_delivery {
    /* Set by the caller's owner. */
    tg_message message;
    const tg_message *presented; /* what the user's code sees in its place, or NULL */
    struct tg_caller *caller;
    const char *source;
    struct tg_session_state *session_state; /* NULL outside sessions */
    uint32_t attempts_spent;
    bool is_original; /* and no copy */
    bool last_try_was_cut_off;
    tg_defect defect;

    tg_verdict verdict;
    tg_explanation explanation;

    /* The try under way; call.c's own. */
    _Atomic tg_cancel cancel;
    bool timed_out, is_pausing, is_last_call;
    bool was_cut_off; /* in any of its calls */
    uint32_t calls_failed;
    size_t middleware_entered;
    uint64_t started_ns, called_ns; /* the try, and its latest call */
    struct tg_batch *batch;         /* that it is in or stands for, or NULL */
    const tg_handler *handler;
    tg_cancel_fn on_cancel;
    void *cancel_context;
    tg_timer timer;
    tg_mail finished;
    tg_job job;
};

/* Borrows the transfer's payload, and notes a defect. */
void tg_delivery_read(tg_delivery *delivery, const tg_amqp_transfer *transfer,
                      bool unwrap_data_contract);

/* For a payload that is not what its protocol calls for. A try then ends at once, as a dead letter
 * with this cause. */
void tg_delivery_mark_unreadable(tg_delivery *delivery, const char *why);

/* Removes the outermost cause, if it wraps another. */
void tg_delivery_unwrap_cause(tg_delivery *delivery);

/* Frees the explanation. */
void tg_delivery_clear_causes(tg_delivery *delivery);

/* The outermost kind, and the texts of the whole chain. */
tg_bytes tg_delivery_reason(const tg_delivery *delivery);
void tg_delivery_describe(const tg_delivery *delivery, tg_buf *out);

/* With the start of the handler's reply too, which nothing else may show. */
void tg_delivery_describe_dead_letter(const tg_delivery *delivery, tg_buf *out);

/* The application property of that name or, without it, the subject. */
tg_value tg_delivery_event_type(const tg_delivery *delivery, const char *property);

/* Logs "Message ID from SOURCE <what>", with its causes. */
TG_PRINTF(5)
void tg_delivery_log(const tg_delivery *delivery, tg_log *log, tg_log_level level,
                     const char *event, const char *what, ...);

#endif
