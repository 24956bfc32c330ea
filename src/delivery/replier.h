/* Sends a handler's reply on, and has the broker accept it before its message is completed.
 * Owner core only. */
#ifndef TG_DELIVERY_REPLIER_H
#define TG_DELIVERY_REPLIER_H

#include "delivery/held.h"

/* `done` gets each message whose reply has been sent, with TG_ACTION_COMPLETE, or never can be. */
void tg_replier_init(tg_context *context, void (*done)(tg_held *held, tg_action action));
void tg_replier_fini(tg_context *context);

/* Whether its handler has completed it with a reply that has somewhere to go. */
bool tg_replier_is_needed(const tg_held *held);

/* For one send, now. NULL for what is no address, and while too many senders are busy. */
tg_amqp_sender *tg_replier_sender(const tg_context *context, tg_bytes address, tg_error *error);

/* A reply that the broker does not take is kept and sent again, with no further call. */
void tg_replier_send(tg_held *held);

#endif
