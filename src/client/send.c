/* Sending the user's own messages. */
#include "amqp/rewrite.h"
#include "base/abi.h"
#include "base/utf8.h"
#include "client/core.h"
#include "servicebus/wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

typedef struct batch {
    tg_list under_way;
    size_t count, bytes; /* of those */
    uint64_t accepted;
    tg_error failure; /* the first; its code is 0 until then */
} batch;

typedef struct item {
    tg_parcel parcel;
    batch *batch;
    tg_list node;
    size_t size;
} item;

static bool check_text(const char *text, const char *what, tg_error *error)
{
    return tg_utf8_is_valid(tg_bytes_of(text)) ||
           tg_fail(error, TG_ERROR_INVALID, "%s is not UTF-8", what);
}

static bool check_message(const tg_client *client, const tg_outgoing *message, tg_error *error)
{
    if (message->delay_ns > 0 && !client->service_bus)
        return tg_fail(error, TG_ERROR_INVALID,
                       "--delay needs Service Bus: other brokers would deliver at once");
    if (message->ttl_ns / TG_MILLISECOND > UINT32_MAX ||
        (message->ttl_ns > 0 && message->ttl_ns < TG_MILLISECOND))
        return tg_fail(error, TG_ERROR_INVALID, "--ttl must be from 1ms to 49d");
    for (const char *c = message->content_type; c && *c; c++) {
        if (*c < ' ' || *c > '~')
            return tg_fail(error, TG_ERROR_INVALID, "the content type is not printable ASCII");
    }
    for (size_t i = 0; i < message->property_count; i++) {
        if (!check_text(message->properties[i].name, "a property's name", error) ||
            !check_text(message->properties[i].value, "a property's value", error))
            return false;
    }
    return check_text(message->id, "the id", error) &&
           check_text(message->session_id, "the session id", error) &&
           check_text(message->correlation_id, "the correlation id", error) &&
           check_text(message->to, "the addressee", error) &&
           check_text(message->reply_to, "the reply address", error) &&
           check_text(message->reply_session_id, "the reply session id", error) &&
           check_text(message->partition_key, "the partition key", error) &&
           check_text(message->type, "the type", error) &&
           check_text(message->subject, "the subject", error);
}

static tg_value text_value(tg_type type, const char *text)
{
    return (tg_value){.type = text ? type : TG_TYPE_NULL, .bytes = tg_bytes_of(text)};
}

static void encode(tg_client *client, const tg_outgoing *message, tg_buf *out)
{
    static const tg_message empty;
    tg_random *random = &client->sched->random;
    char made_up[33];
    (void)snprintf(made_up, sizeof made_up, "%016" PRIx64 "%016" PRIx64, tg_random_next(random),
                   tg_random_next(random));
    const tg_field_edit fields[] = {
        {TG_FIELD_DURABLE, {.type = TG_TYPE_BOOL, .as.boolean = true}},
        {TG_FIELD_MESSAGE_ID, text_value(TG_TYPE_STRING, message->id ? message->id : made_up)},
        {TG_FIELD_GROUP_ID, text_value(TG_TYPE_STRING, message->session_id)},
        {TG_FIELD_SUBJECT, text_value(TG_TYPE_STRING, message->subject)},
        {TG_FIELD_CONTENT_TYPE, text_value(TG_TYPE_SYMBOL, message->content_type)},
        {TG_FIELD_CORRELATION_ID, text_value(TG_TYPE_STRING, message->correlation_id)},
        {TG_FIELD_TO, text_value(TG_TYPE_STRING, message->to)},
        {TG_FIELD_REPLY_TO, text_value(TG_TYPE_STRING, message->reply_to)},
        {TG_FIELD_REPLY_TO_GROUP_ID, text_value(TG_TYPE_STRING, message->reply_session_id)},
        {TG_FIELD_TTL,
         {.type = message->ttl_ns ? TG_TYPE_UINT : TG_TYPE_NULL,
          .code = TG_CODE_UINT,
          .as.u64 = message->ttl_ns / TG_MILLISECOND}},
    };
    tg_map_edit *entries = tg_calloc(message->property_count + 3, sizeof *entries);
    size_t count = 0;
    for (; count < message->property_count; count++)
        entries[count] =
            (tg_map_edit){TG_APPLICATION_PROPERTIES, message->properties[count].name,
                          text_value(TG_TYPE_STRING, message->properties[count].value)};
    if (message->partition_key)
        entries[count++] = (tg_map_edit){TG_MESSAGE_ANNOTATIONS, "x-opt-partition-key",
                                         text_value(TG_TYPE_STRING, message->partition_key)};
    if (message->type)
        entries[count++] = (tg_map_edit){TG_MESSAGE_ANNOTATIONS, "x-basic-type",
                                         text_value(TG_TYPE_STRING, message->type)};
    if (message->delay_ns > 0)
        entries[count++] =
            (tg_map_edit){TG_MESSAGE_ANNOTATIONS, TG_SB_DUE_ANNOTATION,
                          tg_timestamp_value(tg_sched_unix_ms(client->sched) +
                                             (int64_t)(message->delay_ns / TG_MILLISECOND))};
    const tg_rewrite rewrite = {fields, TG_COUNT_OF(fields), entries, count,
                                message->body.data ? message->body : TG_LITERAL("")};
    tg_message_rewrite(&empty, &rewrite, out);
    free(entries);
}

static void on_sent(tg_parcel *parcel, const tg_error *error)
{
    item *self = TG_CONTAINER_OF(parcel, item, parcel);
    batch *all = self->batch;
    all->count--;
    all->bytes -= self->size;
    all->accepted += !error;
    if (error && all->failure.code == 0)
        all->failure = *error;
    tg_list_remove(&self->node);
    free(self);
}

static void start(tg_client *client, tg_amqp_sender *sender, const tg_outgoing *message, batch *all)
{
    item *self = TG_NEW(item);
    self->parcel.sent = on_sent;
    self->batch = all;
    encode(client, message, &self->parcel.message);
    self->size = self->parcel.message.len;
    all->count++;
    all->bytes += self->size;
    tg_list_append(&all->under_way, &self->node);
    tg_parcel_send(&self->parcel, client, sender, !message->session_id);
}

static bool check_address(const tg_client *client, const char *address, tg_error *error)
{
    return !client->service_bus || !tg_sb_is_subscription(address) ||
           tg_fail(error, TG_ERROR_INVALID,
                   "%s is a subscription, which cannot be sent to; --to TOPIC reaches all of the "
                   "topic's subscriptions",
                   address);
}

static const tg_outgoing *read_message(tg_outgoing *copy, const tg_outgoing *messages,
                                       size_t message_size, size_t index)
{
    tg_abi_copy(copy, sizeof *copy, (const char *)messages + index * message_size, message_size);
    return copy;
}

bool tg_client_send_sized(tg_client *client, const char *address, const tg_outgoing *messages,
                          size_t message_size, size_t count, uint64_t *accepted, tg_error *error)
{
    if (!TG_ABI_CHECK(tg_outgoing, message_size, error))
        return false;
    if (!address && !(address = tg_client_source(client, NULL)))
        return tg_fail(error, TG_ERROR_INVALID, "--to is required: the address to send to");
    tg_outgoing copy;
    for (size_t i = 0; i < count; i++) {
        if (!check_message(client, read_message(&copy, messages, message_size, i), error))
            return false;
    }
    if (!check_address(client, address, error) || !tg_client_connect(client, error))
        return false;

    tg_amqp_sender *sender = tg_client_sender(client, address);
    batch all = {0};
    tg_list_init(&all.under_way);
    for (size_t next = 0; client->lost.code == 0; tg_client_run(client, TG_NEVER)) {
        while (next < count && all.failure.code == 0 && all.count < TG_CLIENT_WINDOW &&
               all.bytes < TG_CLIENT_WINDOW_BYTES)
            start(client, sender, read_message(&copy, messages, message_size, next++), &all);
        if (all.count == 0)
            break;
    }
    for (tg_list *node; (node = tg_list_pop(&all.under_way));) {
        item *left = TG_CONTAINER_OF(node, item, node);
        tg_parcel_cancel(&left->parcel);
        free(left);
    }
    *accepted += all.accepted;
    return all.accepted == count ||
           (tg_client_is_up(client, error) &&
            tg_fail(error, all.failure.code, "cannot send to %s: %s", address, all.failure.text));
}
