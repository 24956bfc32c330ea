/* One receiver link and the messages it has brought. Owner core only.
 * It never attaches twice, and outlives its detach for as long as it has messages. */
#ifndef TG_DELIVERY_LINK_H
#define TG_DELIVERY_LINK_H

#include "delivery/held.h"

typedef enum tg_link_state {
    TG_LINK_ATTACHING,
    TG_LINK_OPEN,
    TG_LINK_DETACHING,
    TG_LINK_GONE,
} tg_link_state;

/* What a link means to its source's count of links. */
typedef enum tg_role {
    TG_ROLE_PENDING,
    TG_ROLE_BUSY,
    TG_ROLE_SPARE,   /* a session that is empty or has had its turn, and gives way to another */
    TG_ROLE_BLOCKED, /* a session whose first message waits out of line */
    TG_ROLE_LEAVING,
    TG_ROLE_COUNT,
} tg_role;

typedef struct tg_link {
    tg_broker_link broker;
    tg_context *context;
    struct tg_source *source;
    tg_session_state *session_state; /* the broker link's, if it is a session */
    tg_list source_node, role_node, agenda_node, memory_node;
    tg_link_state state;
    tg_role role;
    bool is_retiring; /* it hands back what it can, and detaches once the rest has settled */
    bool is_proven;   /* it has shown that its source works */
    bool was_asked;   /* it has had credit since `heard_ns` */
    tg_amqp_waiter waiter;
    tg_timer timer; /* for the next review that time alone makes necessary */

    tg_list held, settling; /* both oldest first */
    uint32_t counts[TG_CLASS_COUNT];
    uint64_t received, received_at_review;
    uint64_t opened_ns; /* when it began to attach, then when it had */
    uint64_t heard_ns;  /* the last message, or the last time it had no credit to be sent one */

    /* credit.c's. */
    uint32_t credit;         /* as last counted into the processor's */
    uint64_t withdrawn_ns;   /* when credit was last revoked; 0 if never */
    uint64_t drain_until_ns; /* when to stop waiting for the answer to a drain */
    bool drain_was_ignored;  /* the latest; until there is new credit */
    uint64_t gap_ns;         /* between messages, of late */
    struct {
        bool is_hungry;    /* it has used all its credit, and has kept busy since */
        uint32_t share;    /* as last counted into the processor's */
        uint64_t until_ns; /* when it must have shown that again */
        uint64_t received; /* when it last did */
    } prefetch;

    /* Sessions. */
    bool is_in_run;   /* see policy/session_run.h */
    uint64_t busy_ns; /* when it was last seen with a message */
} tg_link;

extern const tg_entity_events tg_link_entity_events;

/* Starts attaching. */
void tg_link_open(struct tg_source *source);

/* Brings the link in line with what it holds and the processor wants. May free it. */
void tg_link_review(tg_link *link);

void tg_link_retire(tg_link *link);

/* Gives it up at once, without waiting for the broker. `error` is NULL if that is no fault. */
void tg_link_drop(tg_link *link, const tg_error *error);

/* Likewise, and gives up its messages too. */
void tg_link_abandon(tg_link *link);

/* None of its messages may be running. */
void tg_link_free(tg_link *link);

/* Asks for tg_link_review() at the end of the turn. */
static inline void tg_link_touch(tg_link *link)
{
    if (TG_LIKELY(tg_list_linked(&link->agenda_node)))
        return;
    tg_list_append(&link->context->agenda.links, &link->agenda_node);
    tg_wake(link->context);
}

/* Whether `due_ns` has come. If not, the link is reviewed again when it does. */
static inline bool tg_link_is_past(tg_link *link, uint64_t due_ns)
{
    tg_sched *sched = link->context->sched;
    if (due_ns > sched->now_ns && (!tg_timer_is_set(&link->timer) || due_ns < link->timer.due_ns))
        tg_timer_at(sched, &link->timer, due_ns);
    return due_ns <= sched->now_ns;
}

static inline int64_t tg_link_broker_time_ms(const tg_link *link)
{
    return tg_locks_broker_time_ms(&link->broker.entity->locks, link->context->sched);
}

/* Tells its session from every other. */
static inline uint64_t tg_link_session_hash(const tg_link *link)
{
    return tg_bytes_hash(tg_buf_bytes(&link->broker.session_id),
                         tg_bytes_hash(tg_bytes_of(link->broker.entity->address), 0));
}

/* The oldest message that is not being settled, or NULL. */
static inline tg_held *tg_link_head(const tg_link *link)
{
    return tg_list_empty(&link->held) ? NULL : TG_CONTAINER_OF(link->held.next, tg_held, link_node);
}

static inline bool tg_link_is_empty(const tg_link *link)
{
    return tg_list_empty(&link->held) && tg_list_empty(&link->settling);
}

#endif
