/* A NimBus event that is taken from the dead-letter queue straight to a handler. No I/O; one
 * thread at a time. */
#ifndef TG_NIMBUS_DEAD_LETTER_H
#define TG_NIMBUS_DEAD_LETTER_H

#include "base/sched.h"
#include "call/delivery.h"
#include "policy/policy.h"

typedef struct tg_nimbus_letter tg_nimbus_letter;

/* Has the delivery present its event, or marks it defective. NULL, with nothing changed, unless its
 * source is on the topic of the policy's endpoint or, without one, of the endpoint that the message
 * is addressed to. The arguments must outlive the result. */
tg_nimbus_letter *tg_nimbus_letter_open(const tg_policy *policy, tg_sched *sched,
                                        tg_delivery *delivery);

const char *tg_nimbus_letter_topic(const tg_nimbus_letter *letter);

/* After a verdict that completes it: appends the message for that topic by which the Resolver
 * hears of it, and any block that it has left is lifted. */
void tg_nimbus_letter_report(tg_nimbus_letter *letter, tg_buf *out);

/* NULL is allowed. */
void tg_nimbus_letter_free(tg_nimbus_letter *letter);

#endif
