#include "brokers/reply.h"

#include "brokers/copy.h"

#include <inttypes.h>
#include <openssl/sha.h>
#include <stdio.h>

enum {
    ID_SIZE = 48
};

static bool is_present(tg_value value)
{
    return value.type != TG_TYPE_NULL && (value.type != TG_TYPE_STRING || value.bytes.len > 0);
}

static tg_value first_present(tg_value first, tg_value second)
{
    return is_present(first) ? first : is_present(second) ? second : (tg_value){0};
}

/* Two subscriptions of one topic get the same ids, and each replies. */
static tg_value derive_id(tg_bytes origin, tg_value id, char text[ID_SIZE])
{
    tg_buf identity = {0};
    tg_buf_printf(&identity, "%.*s\n%d\n%" PRIu64 "\n", TG_BYTES_ARGS(origin), (int)id.type,
                  id.type == TG_TYPE_UINT ? id.as.u64 : 0);
    tg_buf_append(&identity, id.bytes);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)identity.data, identity.len, digest);
    tg_buf_fini(&identity);
    (void)snprintf(text, ID_SIZE, "reply-%08" PRIx32 "%08" PRIx32 "%08" PRIx32 "%08" PRIx32,
                   tg_amqp_load32(digest), tg_amqp_load32(digest + 4), tg_amqp_load32(digest + 8),
                   tg_amqp_load32(digest + 12));
    return tg_string_value(tg_bytes_of(text));
}

static tg_value symbol_or_none(const char *text)
{
    return text ? (tg_value){TG_TYPE_SYMBOL, .bytes = tg_bytes_of(text)} : (tg_value){0};
}

void tg_reply_write(const tg_message *request, const char *entity, const tg_reply *reply,
                    tg_buf *out)
{
    static const tg_message empty;
    const tg_value none = {0};
    const tg_value id = tg_copy_original_id(request);
    char text[ID_SIZE];
    const tg_field_edit fields[] = {
        {TG_FIELD_DURABLE, {.type = TG_TYPE_BOOL, .as.boolean = true}},
        {TG_FIELD_MESSAGE_ID,
         is_present(id) ? derive_id(tg_copy_original_entity(request, entity), id, text) : none},
        {TG_FIELD_CORRELATION_ID,
         first_present(tg_message_field(request, TG_FIELD_CORRELATION_ID), id)},
        {TG_FIELD_CONTENT_TYPE, symbol_or_none(reply->content_type)},
        {TG_FIELD_CONTENT_ENCODING, symbol_or_none(reply->content_encoding)},
        {TG_FIELD_GROUP_ID, first_present(tg_message_field(request, TG_FIELD_REPLY_TO_GROUP_ID),
                                          tg_message_field(request, TG_FIELD_GROUP_ID))},
    };
    const tg_map_edit trace[] = {
        {TG_APPLICATION_PROPERTIES, "traceparent", tg_message_property(request, "traceparent")},
        {TG_APPLICATION_PROPERTIES, "Diagnostic-Id", tg_message_property(request, "Diagnostic-Id")},
    };
    const tg_rewrite rewrite = {fields, TG_COUNT_OF(fields), trace, TG_COUNT_OF(trace),
                                tg_buf_bytes(&reply->body)};
    tg_message_rewrite(&empty, &rewrite, out);
}
