/* Which ready messages share a call, for a handler that takes batches. Owner core only. */
#ifndef TG_DELIVERY_BATCHES_H
#define TG_DELIVERY_BATCHES_H

#include "delivery/held.h"

void tg_batches_init(tg_context *context);
void tg_batches_fini(tg_context *context);

/* The running messages that take no slot, as they share another's. */
uint32_t tg_batches_passengers(const tg_context *context);

/* Whether the first ready message should wait for more. The processor is woken in time. */
bool tg_batches_are_filling(tg_context *context, const tg_held *first);

/* As the try of a message that has been in trouble ends. */
void tg_batches_note_end(const tg_held *held);

/* Calls the fresh messages at the front of the ready line together. False if the breaker refuses.
 */
bool tg_batches_start(tg_context *context);

#endif
