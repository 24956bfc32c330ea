/* How a message is known to others: by its kind to the evidence, and by its id, session and cause
 * to the register and the log. Owner core only. */
#ifndef TG_DELIVERY_REPORT_H
#define TG_DELIVERY_REPORT_H

#include "delivery/held.h"

/* A hash of its source, its event type and its kind properties. */
uint64_t tg_held_kind(const tg_held *held);

/* Its history, which from now on has a key. */
tg_history *tg_held_history(tg_held *held);

/* Takes on the history that the message has brought. */
void tg_held_recall(tg_held *held, const tg_history *history);

/* Enters it in the register, as it now stands. */
void tg_report_held(const tg_held *held);

/* Likewise, and logs its failure, unless others of that cause have just been logged. */
void tg_report_failure(const tg_held *held, uint64_t delay_ns);

/* For the status. `cause` may be NULL. */
void tg_report_last_error(const tg_context *context, tg_verdict verdict, const tg_cause *cause);

void tg_report_batch_failure(const tg_context *context, const tg_delivery *call, size_t size);

/* It leaves this core, for good or until the broker delivers it again. */
void tg_report_end(const tg_held *held, tg_fate fate);

/* Whether the operator has given up on it. */
bool tg_report_has_order(const tg_held *held);

#endif
