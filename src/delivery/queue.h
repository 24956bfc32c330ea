/* The lines in which messages wait, and what each message waits for. Owner core only. */
#ifndef TG_DELIVERY_QUEUE_H
#define TG_DELIVERY_QUEUE_H

#include "delivery/held.h"

/* Each is oldest first. */
typedef enum tg_line {
    TG_LINE_READY,
    TG_LINE_UNSCREENED, /* the stage has yet to see them */
    TG_LINE_DUE,        /* retries that need only the budget */
    TG_LINE_ASIDE,      /* likewise, but passed over by a search, or of a kind that is down */
    TG_LINE_RUNNING,    /* in a call that has outlived their arrival */
    /* A message can be in one of these as well, by its `relief_node`. */
    TG_LINE_WORN,    /* the broker has charged them too many deliveries */
    TG_LINE_MOVABLE, /* out of line, and so fit to make room */
    TG_LINE_COUNT,
} tg_line;

void tg_queue_init(tg_context *context);
void tg_queue_fini(tg_context *context);

tg_list *tg_queue_line(const tg_context *context, tg_line line);
bool tg_queue_has_more_than(const tg_context *context, tg_line line, size_t count);

/* Of the first five lines; NULL if it is empty. */
static inline tg_held *tg_queue_first(const tg_context *context, tg_line line)
{
    const tg_list *list = tg_queue_line(context, line);
    return tg_list_empty(list) ? NULL : TG_CONTAINER_OF(list->next, tg_held, queue_node);
}

/* Works out what the message waits for, if anything, and puts it last in its line. */
void tg_queue_enter(tg_held *held);

/* Likewise, but first; a retry then goes ahead of all others. */
void tg_queue_enter_first(tg_held *held);

/* It waits out of line and uncalled, until `fire` runs with its timer. */
void tg_queue_await_verdict(tg_held *held, uint64_t delay_ns, void (*fire)(tg_timer *timer));

/* Likewise after a write that the broker did not take, with backoff; it shows as kept. */
void tg_queue_await_broker(tg_held *held, tg_kept reason, void (*fire)(tg_timer *timer));

/* Its lock is good, and its link is not on the way out. */
bool tg_held_is_usable(const tg_held *held);

bool tg_held_needs_budget(const tg_held *held);

#endif
