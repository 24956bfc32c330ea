/* Everything that differs between kinds of broker. Owner core only. */
#ifndef TG_DELIVERY_BROKER_H
#define TG_DELIVERY_BROKER_H

#include "delivery/source.h"

/* Those after the gap may be NULL. */
typedef struct tg_broker {
    /* The attach for a new lane. Its views may point into `scratch`. */
    void (*describe_link)(const tg_lane *lane, tg_amqp_attach *attach, tg_buf *scratch);
    /* Decides what becomes of the deliveries of a lane whose link is gone. */
    void (*link_lost)(tg_lane *lane);
    /* Sees the delivery through to tg_delivery_end(): completed, rejected or handed back. */
    void (*settle)(tg_delivery *delivery, tg_fate fate);
    /* Whether a message that is rejected is kept somewhere. */
    bool (*keeps_rejected)(const tg_source *source);
    /* Whether handing a message back costs it no delivery attempt. */
    bool (*hands_back_free)(const tg_source *source);

    /* Has the broker deliver the message again after a delay. False if we must hold it instead. */
    bool (*reschedule)(tg_delivery *delivery, uint64_t delay_ns);
    void (*source_init)(tg_source *source);
    void (*source_fini)(tg_source *source);
    /* False, with an error, if the reply does not grant what was asked. */
    bool (*link_granted)(tg_lane *lane, const tg_amqp_attach *reply, tg_error *error);
    void (*arrived)(tg_delivery *delivery, const tg_amqp_transfer *transfer);
    /* The broker's answer to a settlement that was proposed. */
    void (*answered)(tg_delivery *delivery, const tg_amqp_outcome *answer);
} tg_broker;

extern const tg_broker tg_plain_broker, tg_service_bus_broker;

/* The state that settles a delivery with this fate. */
static inline tg_amqp_state tg_state_for(const tg_delivery *delivery, tg_fate fate)
{
    if (fate == TG_FATE_HANDED_BACK)
        return TG_AMQP_RELEASED;
    const bool rejects = fate == TG_FATE_DEAD_LETTERED && !delivery->trouble.forwarded;
    return rejects ? TG_AMQP_REJECTED : TG_AMQP_ACCEPTED;
}

/* Service Bus: the same for every delivery of a message, but not for its copies. */
static inline uint64_t tg_stored_message_key(const tg_delivery *delivery)
{
    tg_random mixer = {delivery->lane->source->address_hash + (uint64_t)delivery->sequence_number};
    return tg_random_next(&mixer);
}

/* release_watch.c: notices if a hand-back raises the delivery count after all. */
uint32_t tg_release_watch_count(const tg_delivery *delivery);
void tg_release_watch_note(const tg_delivery *delivery);
void tg_release_watch_check(const tg_delivery *delivery);

/* session_state.c */

/* Blocks the lane's messages until its session's state has been read. */
void tg_session_state_read(tg_lane *lane);

/* Stores what the handler set, then acts on `delivery->verdict`. */
void tg_session_state_write(tg_delivery *delivery);

#endif
