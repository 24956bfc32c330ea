/* One core's handler slots: it tells the team's ledger what it needs and how its calls went, and
 * sets the gate by what it is granted. Owner core only. */
#ifndef TG_DELIVERY_SLOTS_H
#define TG_DELIVERY_SLOTS_H

#include "delivery/context.h"

void tg_slots_init(tg_context *context);
void tg_slots_fini(tg_context *context);

/* Where calls are to be counted; NULL with a fixed concurrency. */
tg_load *tg_slots_load(const tg_context *context);

/* The team may have changed. */
void tg_slots_read_news(tg_context *context, uint32_t in_use);

/* In every turn, once the slots have been filled. `usable` is less than the slots while they come
 * back after a pause. */
void tg_slots_review(tg_context *context, uint32_t in_use, uint32_t usable);

#endif
