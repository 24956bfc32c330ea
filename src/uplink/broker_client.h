/* An AMQP client set up from the user's options, with the tokens that Service Bus asks for. No I/O:
 * the transport is the caller's, a socket or the simulator's wire. Owner core only. */
#ifndef TG_UPLINK_BROKER_CLIENT_H
#define TG_UPLINK_BROKER_CLIENT_H

#include "servicebus/cbs.h"
#include "uplink/dialer.h"

typedef struct tg_broker_client {
    tg_amqp_client *amqp;
    tg_sb_cbs *cbs; /* NULL unless the broker is Service Bus */
} tg_broker_client;

/* Dials at the end of this turn. `options` gives the timeouts, the frame size and the lifetime of
 * tokens; `client` and `tokens` give the rest. `tokens` is NULL for any broker but Service Bus. */
void tg_broker_client_init(tg_broker_client *self, const tg_dialer_config *options,
                           tg_amqp_client_config client, const tg_sb_cbs_config *tokens);

/* After everything that was built on the client. */
void tg_broker_client_fini(tg_broker_client *self);

#endif
