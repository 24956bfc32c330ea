/* A client's sender: single messages, and Service Bus's batches. */
#include "broker/links.h"

#include <inttypes.h>

#define BATCH_FORMAT UINT32_C(0x80013700)

/* Checks each of the messages in a batch's data sections, and with `commit` takes them in. */
static bool unpack(broker_entity *entity, const tg_message *batch, bool commit,
                   broker_refusal *refusal)
{
    size_t position = 0;
    for (tg_value section; tg_message_body_section(batch, &position, &section);) {
        tg_message view = {0};
        if (!broker_check_message(entity, section.bytes, &view, refusal))
            return false;
        if (commit)
            broker_ingest(entity, &view);
        tg_message_fini(&view);
    }
    return true;
}

/* Takes every message of the batch, or none. */
static bool take_batch(broker_entity *entity, tg_bytes payload, broker_refusal *refusal)
{
    tg_message batch = {0};
    if (!tg_message_parse(&batch, payload, NULL) || tg_message_body_kind(&batch) != TG_BODY_DATA)
        return broker_refuse(entity->broker, refusal, "amqp:decode-error",
                             "A batch must be a message with data sections.");
    return unpack(entity, &batch, false, refusal) && unpack(entity, &batch, true, refusal);
}

static bool take(broker_entity *entity, const tg_amqp_transfer *transfer, broker_refusal *refusal)
{
    broker *self = entity->broker;
    if (transfer->oversized)
        return broker_refuse(self, refusal, "amqp:link:message-size-exceeded",
                             "The received message (delivery-id:%" PRIu32 ") exceeds the limit "
                             "(%" PRIu64 " bytes) currently allowed on the link.",
                             transfer->id, broker_max_message_size(self));
    if (!broker_check_send(entity, transfer->payload.len, refusal))
        return false;
    if (transfer->format == BATCH_FORMAT && !self->config.plain)
        return take_batch(entity, transfer->payload, refusal);
    if (transfer->format != 0)
        return broker_refuse(self, refusal, "amqp:not-implemented",
                             "The message format %#" PRIx32 " is not supported.", transfer->format);
    tg_message view = {0};
    if (!broker_check_message(entity, transfer->payload, &view, refusal))
        return false;
    broker_ingest(entity, &view);
    tg_message_fini(&view);
    return true;
}

static void on_message(void *context, const tg_amqp_transfer *transfer)
{
    broker_link *link = context;
    broker_refusal refusal;
    bool taken = take(link->entity, transfer, &refusal);
    broker_link_answer(link, transfer, taken ? NULL : &refusal);
}

/* Aborted deliveries use credit too. */
static void on_flow(void *context)
{
    broker_link_offer_credit(context);
}

bool broker_producer_attach(const broker_link *draft, const tg_amqp_attach *request,
                            broker_refusal *refusal)
{
    static const tg_amqp_link_events events = {
        .message = on_message, .flow = on_flow, .closed = broker_link_closed};
    if (!broker_check_target(draft->entity, refusal))
        return false;
    broker_link *link = broker_link_adopt(draft, sizeof(*link), &events);
    broker_link_grant(link, request, (tg_bytes){0}, (tg_bytes){0});
    broker_link_offer_credit(link);
    return true;
}
