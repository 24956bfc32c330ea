/* One received message, from its arrival to its fate. Owner core only. */
#ifndef TG_DELIVERY_HELD_H
#define TG_DELIVERY_HELD_H

#include "amqp/sender.h"
#include "delivery/context.h"
#include "delivery/stage.h"
#include "policy/judgement.h"

typedef enum tg_state {
    TG_WAITING,  /* for what `waits` says */
    TG_READY,    /* needs only a slot */
    TG_RUNNING,  /* in a handler, in-place retries included */
    TG_STORING,  /* one write is under way: a copy, a dead letter, session state, a stage's work */
    TG_SETTLING, /* the broker has yet to confirm */
    TG_STATE_COUNT,
} tg_state;

enum {
    TG_FOR_TURN = 1 << 0, /* in its session */
    TG_FOR_LOCK = 1 << 1, /* to be renewed, or its session's state to be read */
    TG_FOR_STAGE = 1 << 2,
    TG_FOR_TIME = 1 << 3, /* of its next try */
    TG_FOR_BUDGET = 1 << 4,
    TG_FOR_VERDICT = 1 << 5, /* it has had its call, but is in doubt, or a write has failed */
};

/* How messages are counted, for credit and for slots. A message that has stepped out of line,
 * because it failed or was set aside, takes up memory but no credit. */
typedef enum tg_tally_class {
    TG_UNCOUNTED,
    TG_QUEUED,
    TG_CALLED,
    TG_OUT_OF_LINE,
    TG_CALLED_OUT_OF_LINE,
    TG_CLASS_COUNT,
} tg_tally_class;

typedef enum tg_end {
    TG_END_NONE,
    TG_END_NEAR,
    TG_END_FAR,
} tg_end;

/* What only a failing message needs. Most never fail, so it is cleared only if `is_set`. */
typedef struct tg_trouble {
    bool is_set;
    bool is_copy;        /* it arrived with its history */
    bool was_undelayed;  /* a copy that the broker sent straight back */
    bool is_out_of_line; /* it stays here when the circuit opens */
    bool is_budgeted;    /* the try under way is paid from the retry budget */
    bool is_uncopyable;  /* the broker has refused its copy */
    bool may_have_copy;  /* the broker never said whether it took its copy */
    bool has_successor;  /* a stage sends its retry, and then completes it */
    bool is_forwarded;   /* its copy has reached the dead-letter address */
    bool has_kind_down;  /* which is why it waits among those set aside */
    tg_end aside_end;    /* the end of TG_LINE_ASIDE from which this try took it */
    tg_history history;
    tg_ruling ruling;        /* the latest, or an operator's */
    tg_failure failure;      /* the latest; `before` is filled in as its try begins */
    uint64_t due_ns;         /* of the next try, on the policy's time */
    uint32_t batch_max;      /* half of the last batch in which it failed; else 0 */
    uint32_t inquiry;        /* into that failure: see batches.c */
    uint32_t write_failures; /* of its dead letter or its reply */
    size_t copy_bytes, reply_bytes;
    tg_amqp_send *send;
    tg_sb_call *state_write;
} tg_trouble;

typedef struct tg_held {
    tg_delivery delivery;
    tg_receipt receipt;
    tg_context *context;
    struct tg_link *link;
    tg_buf storage;      /* the message, once it has to outlive the receive buffer */
    bool is_stored;      /* only then is it counted, listed or timed */
    tg_list link_node;   /* in its link's `held` or `settling` */
    tg_list queue_node;  /* in a line of queue.h, or spare */
    tg_list relief_node; /* among those that a copy may replace */
    tg_timer timer;      /* on the policy's time; any move cancels it */
    tg_state state;
    unsigned waits;
    tg_tally_class counted_as;
    uint64_t since_ns; /* of its arrival; then of its settlement */
    tg_fate fate;      /* the one being confirmed */

    tg_ticket ticket; /* the breaker's, for its latest call */
    bool is_lost;     /* the broker took it back while its handler ran */
    bool is_worn;     /* read only while it has a `relief_node` */
    bool is_screened;
    void *staged;
    tg_trouble trouble;
} tg_held;

static inline tg_held *tg_held_of(const tg_delivery *delivery)
{
    return TG_CONTAINER_OF((uintptr_t)delivery, tg_held, delivery);
}

static inline tg_trouble *tg_held_trouble(tg_held *held)
{
    held->trouble.is_set = true;
    return &held->trouble;
}

/* Of a link's or the processor's counts: the messages that use up credit. */
static inline uint32_t tg_count_in_window(const uint32_t counts[static TG_CLASS_COUNT])
{
    return counts[TG_QUEUED] + counts[TG_CALLED];
}

void tg_holdings_init(tg_context *context);
void tg_holdings_fini(tg_context *context);
const uint32_t *tg_holdings_counts(const tg_context *context);
uint32_t tg_holdings_running(const tg_context *context);
size_t tg_holdings_bytes(const tg_context *context);
size_t tg_holdings_copy_bytes(const tg_context *context);

/* The new message is ready, and borrows the transfer's payload: call tg_holdings_end_transfer()
 * before the payload is freed. */
tg_held *tg_held_new(struct tg_link *link, const tg_amqp_transfer *transfer);
void tg_holdings_end_transfer(tg_context *context);

/* Copies the message out of the receive buffer, if it is still there, and keeps its lock. */
void tg_held_store(tg_held *held);

enum {
    TG_BUFFERS_PER_SEND = 3 /* the message, its frames, and what TLS makes of those */
};

/* Sends its copy or reply, of about `size` bytes, and frees `message`. It is TG_STORING until
 * `sent` runs, which gets it back from tg_held_sent(). */
void tg_held_send(tg_held *held, tg_amqp_sender *sender, tg_buf *message, size_t size,
                  tg_amqp_sent_fn sent);
tg_held *tg_held_sent(void *context);

/* Counts its handler's reply among the bytes held, until it ends. */
void tg_held_count_reply(tg_held *held);

/* Asserts that the move is allowed, and takes it out of any line. */
void tg_held_move(tg_held *held, tg_state state);

/* Sees it through to its end on the broker: completed, rejected or handed back. */
void tg_held_settle(tg_held *held, tg_fate fate);
void tg_held_complete(tg_held *held);

/* Counts it, tells the observers and frees it. Never while its handler runs. */
void tg_held_end(tg_held *held, tg_fate fate);

/* The broker has taken it back. It ends now or, if its handler runs, when that returns. */
void tg_held_lose(tg_held *held);

/* Cancels whatever the stage has under way for it, and has it screened anew. */
void tg_held_leave_stage(tg_held *held, tg_fate fate);

#endif
