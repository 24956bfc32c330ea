/* Which message probes a half-open circuit: a fresh one if there is any, and now and then one from
 * far down the queue. Owner core only. */
#ifndef TG_DELIVERY_PROBE_H
#define TG_DELIVERY_PROBE_H

#include "delivery/held.h"

void tg_probe_init(tg_context *context);
void tg_probe_fini(tg_context *context);

/* After each look at the news. */
void tg_probe_review(tg_context *context, bool gate_has_changed, tg_circuit circuit);

/* How many messages, or sessions, the core should have in line or running while it is probing. */
uint32_t tg_probe_window(const tg_context *context);

/* A message has arrived, or has passed the stage. */
void tg_probe_note_arrival(tg_context *context);

/* NULL while a better one may be on its way; the processor is then woken in time. */
tg_held *tg_probe_pick(tg_context *context);

/* Before the breaker hears of it. */
void tg_probe_note_outcome(tg_held *held, tg_outcome outcome, tg_verdict verdict);

#endif
