/* The one way to move a message: send its copy, await the broker's acceptance, and only then
 * complete the original. It serves retries and dead letters, and relieves messages that are worn or
 * fill the buffer. Owner core only. */
#ifndef TG_DELIVERY_COPIER_H
#define TG_DELIVERY_COPIER_H

#include "brokers/copy.h"
#include "delivery/held.h"

void tg_copier_init(tg_context *context);
void tg_copier_fini(tg_context *context);

/* Has the broker deliver it again at its `due_ns`. False, with nothing done, if it must wait here.
 * A message whose copy is refused joins the queue. */
TG_MUST_USE bool tg_copier_schedule(tg_held *held);

/* Likewise for a message that goes back uncalled. The delay grows with its age. */
TG_MUST_USE bool tg_copier_defer(tg_held *held);

/* Dead-letters the message, with the delivery's causes as the reason. It is kept for as long as
 * that cannot be done safely.
 */
void tg_copier_dead_letter(tg_held *held);

/* Once a turn, before links hand anything back. What stays in the line of the worn is yet to be
 * copied. */
void tg_copier_relieve(tg_context *context);

/* Fills in the history, and returns the times, that a copy made now must carry. */
tg_copy_timing tg_copier_prepare(tg_held *held, tg_history *history);

#endif
