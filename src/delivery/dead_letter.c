/* Dead-lettering that never destroys: the original stays until the broker has it somewhere else. */
#include "amqp/rewrite.h"
#include "delivery/core.h"
#include "servicebus/wire.h"

static void build_copy(const tg_delivery *delivery, tg_buf *copy)
{
    static const tg_message empty;
    const tg_message *message = &delivery->message;
    tg_buf description = {0};
    tg_delivery_describe(delivery, &description);
    /* It must not expire or be lost in a restart; and brokers refuse another sender's user id. */
    const tg_field_edit fields[] = {
        {TG_FIELD_DURABLE, {.type = TG_TYPE_BOOL, .as.boolean = true}},
        {.field = TG_FIELD_TTL},
        {.field = TG_FIELD_DELIVERY_COUNT},
        {.field = TG_FIELD_ABSOLUTE_EXPIRY_TIME},
        {.field = TG_FIELD_USER_ID},
    };
    const tg_map_edit entries[] = {
        {TG_APPLICATION_PROPERTIES, "DeadLetterReason",
         tg_string_value(tg_delivery_reason(delivery))},
        {TG_APPLICATION_PROPERTIES, "DeadLetterErrorDescription",
         tg_string_value(tg_buf_bytes(&description))},
        {TG_APPLICATION_PROPERTIES, TG_SB_SOURCE_PROPERTY,
         tg_string_value(tg_bytes_of(tg_delivery_source(delivery)))},
        {TG_APPLICATION_PROPERTIES, "tripgate-user-id",
         tg_message_field(message, TG_FIELD_USER_ID)},
    };
    tg_rewrite rewrite = {fields, TG_COUNT_OF(fields), entries, TG_COUNT_OF(entries), {0}};
    if (delivery->trouble.defect == TG_DEFECT_MALFORMED) {
        rewrite.data_body = message->encoded;
        message = &empty;
    }
    tg_message_rewrite(message, &rewrite, copy);
    tg_buf_fini(&description);
}

static void try_again(tg_timer *timer)
{
    tg_dead_letter(TG_CONTAINER_OF(timer, tg_delivery, timer));
}

static void hold(tg_delivery *delivery, const char *why)
{
    tg_trouble *trouble = tg_delivery_trouble(delivery);
    tg_delivery_log(delivery, TG_LOG_ERROR, "dead_letter_failed",
                    "cannot be dead-lettered and is kept: %s", why);
    trouble->failed_here = true;
    tg_verdict_hold(delivery,
                    tg_backoff_ns(&delivery->processor->sched->random, TG_BROKER_RETRY_FIRST_NS,
                                  TG_BROKER_RETRY_CAP_NS, ++trouble->dead_letter_failures),
                    try_again);
}

static void settle(tg_delivery *delivery)
{
    tg_delivery_log(delivery, TG_LOG_ERROR, "dead_lettered", "is dead-lettered");
    delivery->processor->broker->settle(delivery, TG_FATE_DEAD_LETTERED);
}

static void copy_sent(void *context, const tg_error *error)
{
    tg_delivery *delivery = context;
    delivery->trouble.send = NULL;
    if (error) {
        hold(delivery, error->text);
        return;
    }
    delivery->trouble.forwarded = true;
    settle(delivery);
}

void tg_dead_letter(tg_delivery *delivery)
{
    const tg_processor *processor = delivery->processor;
    const bool oversized = delivery->trouble.defect == TG_DEFECT_OVERSIZED;
    if (processor->dead_letter_sender && !oversized) {
        tg_buf copy = {0};
        build_copy(delivery, &copy);
        tg_delivery_move(delivery, TG_PHASE_WRITING);
        tg_delivery_trouble(delivery)->send =
            tg_amqp_sender_send(processor->dead_letter_sender, &copy, copy_sent, delivery);
        tg_buf_fini(&copy);
    } else if (processor->broker->keeps_rejected(delivery->lane->source)) {
        settle(delivery);
    } else if (oversized) {
        /* Left attached, as each detach would cost the message one of its deliveries. */
        delivery->lane->source->halted = true;
        hold(delivery, "its source takes no more messages until --max-message-size is raised");
    } else {
        hold(delivery, "there is nowhere to put it; set --dead-letter-address");
    }
}
