/* What a try's verdict does to the message: it gathers the evidence, has the policy judge a
 * failure, and carries that out. Owner core only. */
#ifndef TG_DELIVERY_VERDICT_H
#define TG_DELIVERY_VERDICT_H

#include "delivery/held.h"

/* The try is over, and the delivery has its verdict. */
void tg_verdict_reach(tg_held *held);

/* Gives the action to the stage, or else carries it out. */
void tg_verdict_conclude(tg_held *held, tg_action action);

/* What the receiver does where there is no stage, or the stage leaves it to the receiver. */
void tg_verdict_carry_out(tg_held *held, tg_action action);

/* On every core, for as long as the handler has asked; `asked_ns` is 0 if it named no time. */
void tg_verdict_pause_receiving(const tg_held *throttled, uint64_t asked_ns);

/* For a message that is waiting or ready. True if the operator has given up on it, and it is on its
 * way out. */
bool tg_verdict_obey_order(tg_held *held);

#endif
