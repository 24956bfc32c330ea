/* One receiver link and the messages it has brought. Owner core only.
 * A lane never attaches twice, and outlives its link for as long as it has deliveries. */
#ifndef TG_DELIVERY_LANE_H
#define TG_DELIVERY_LANE_H

#include "base/hash.h"
#include "delivery/delivery.h"

typedef enum tg_lane_state {
    TG_LANE_ATTACHING,
    TG_LANE_OPEN,
    TG_LANE_DETACHING,
    TG_LANE_GONE,
} tg_lane_state;

/* What a lane means to its source's count of links. */
typedef enum tg_role {
    TG_ROLE_PENDING,
    TG_ROLE_BUSY,
    TG_ROLE_SPARE, /* a session that is empty or has had its turn, and gives way to another */
    TG_ROLE_HELD,  /* a session that waits for its first message's next try */
    TG_ROLE_LEAVING,
    TG_ROLE_COUNT,
} tg_role;

typedef struct tg_lane {
    struct tg_processor *processor;
    struct tg_source *source;
    tg_list source_node, role_node, review_node, memory_node;
    tg_lane_state state;
    tg_role role;
    bool ordered;   /* a session: one message at a time */
    bool retiring;  /* it hands back what it can, and detaches once the rest has settled */
    bool replaced;  /* another does its work, and it retires once it holds nothing */
    bool was_asked; /* it has had credit since `heard_ns` */
    bool stalled;   /* its stage waits for a message that is backing off on another lane */
    bool sought;    /* others want to look at its session, so it is let go soon after it is idle */
    bool proven;    /* it has shown that its source works */
    tg_amqp_waiter waiter;
    tg_amqp_link *link;
    tg_timer timer; /* for the next review that time alone makes necessary */

    tg_list held, settling; /* both oldest first */
    uint32_t counts[TG_PHASE_COUNT];
    uint32_t credit; /* as last counted into the processor's */
    uint64_t received, received_at_review;
    struct {
        bool is_hungry;    /* it has used all its credit, and has kept busy since */
        uint32_t share;    /* as last counted into the processor's */
        uint64_t until_ns; /* when it must have shown that again */
        uint64_t received; /* when it last did */
    } prefetch;
    uint64_t opened_ns; /* when it began to attach, then when it had */
    uint64_t heard_ns;  /* the last message, or the last time it had no credit to be sent one */
    uint64_t gap_ns;    /* between messages, of late */
    uint64_t drain_until_ns;
    uint64_t withdrawn_ns; /* when credit was last taken back; 0 if never */
    /* While it hands back: all that can go has gone, but for the first `unswept` of `held`. */
    bool swept;
    uint32_t unswept;

    /* Sessions. */
    tg_buf session_id;
    UT_hash_handle by_session; /* all zeroes unless it is open */
    uint64_t busy_ns;          /* when it was last seen with a message */
    tg_lock lock;
    tg_buf session_state;
    tg_sb_call *state_read;
    bool state_changed;
} tg_lane;

/* Starts attaching. */
void tg_lane_open(struct tg_source *source);

/* Asks for tg_lane_review() at the end of the turn. */
void tg_lane_touch(tg_lane *lane);

/* Brings the link in line with what the lane holds and the processor wants. May free the lane. */
void tg_lane_review(tg_lane *lane);

/* Whether `due_ns` has come. If not, the lane is reviewed again when it does. */
bool tg_lane_is_past(tg_lane *lane, uint64_t due_ns);

void tg_lane_retire(tg_lane *lane);

/* Gives the link up at once, without waiting for the broker. `error` is NULL if that is no fault.
 */
void tg_lane_drop(tg_lane *lane, const tg_error *error);

/* Ends its deliveries as lost; none may be running. */
void tg_lane_free(tg_lane *lane);

/* The oldest message that is not being settled, or NULL. */
static inline tg_delivery *tg_lane_head(const tg_lane *lane)
{
    return tg_list_empty(&lane->held) ? NULL
                                      : TG_CONTAINER_OF(lane->held.next, tg_delivery, lane_node);
}

/* Absent once the link is gone. */
static inline tg_bytes tg_lane_link_name(const tg_lane *lane)
{
    return lane->link ? tg_amqp_link_name(lane->link) : (tg_bytes){0};
}

/* Takes the delivery out of `held`, which lets the next one of a session go. */
void tg_lane_let_go(tg_delivery *delivery);

/* The delivery has changed phase, so a lane that has been swept must look at it again. */
void tg_lane_resweep(tg_delivery *delivery);

/* Of a lane's or the processor's counts: the messages that use up credit's window. */
static inline uint32_t tg_count_in_window(const uint32_t counts[static TG_PHASE_COUNT])
{
    return counts[TG_PHASE_QUEUED] + counts[TG_PHASE_BLOCKED] + counts[TG_PHASE_UNSCREENED] +
           counts[TG_PHASE_SCREENING] + counts[TG_PHASE_READY] + counts[TG_PHASE_RUNNING] +
           counts[TG_PHASE_PAUSING];
}

#endif
