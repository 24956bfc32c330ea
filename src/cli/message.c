/* A message as `peek` and `dlq list` show it. */
#include "text.h"

#include <stdlib.h>
#include <string.h>

enum {
    BODY_SHOWN_MAX = 1024
};

static size_t count_replacement_characters(tg_bytes text)
{
    size_t count = 0;
    for (size_t i = 0; i + 3 <= text.len; i++)
        count += memcmp(text.data + i, "\xef\xbf\xbd", 3) == 0;
    return count;
}

/* What is not UTF-8 shows in JSON as a replacement character that the bytes did not have. */
static bool is_text(tg_bytes bytes)
{
    char *json = cli_json_of((tg_value){TG_TYPE_STRING, .bytes = bytes});
    const bool intact =
        count_replacement_characters(cli_string(json).bytes) == count_replacement_characters(bytes);
    free(json);
    return intact;
}

static void print_item(const char *name, tg_value value, bool json)
{
    if (value.type == TG_TYPE_NULL)
        return;
    printf(json ? ",\"%s\":" : "\n  %-16s ", name);
    (json ? cli_print_json : cli_print_text)(stdout, value);
}

static void print_body(tg_bytes body, bool json)
{
    const bool text = is_text(body);
    print_item("body_size", (tg_value){TG_TYPE_UINT, .as.u64 = body.len}, json);
    const bool cut = !json && body.len > BODY_SHOWN_MAX;
    if (cut)
        body.len = BODY_SHOWN_MAX;
    while (cut && text && ((unsigned char)body.data[body.len] & 0xc0) == 0x80)
        body.len--;
    print_item(text ? "body" : "body_base64",
               (tg_value){text ? TG_TYPE_STRING : TG_TYPE_BINARY, .bytes = body}, json);
    if (cut)
        printf(" ... (--json shows it all)");
}

void cli_print_message(const tg_message *message, bool json)
{
    static const struct {
        const char *name;
        tg_field field;
    } fields[] = {
        {"id", TG_FIELD_MESSAGE_ID},
        {"session", TG_FIELD_GROUP_ID},
        {"subject", TG_FIELD_SUBJECT},
        {"content_type", TG_FIELD_CONTENT_TYPE},
        {"correlation_id", TG_FIELD_CORRELATION_ID},
        {"to", TG_FIELD_TO},
        {"reply_to", TG_FIELD_REPLY_TO},
        {"ttl_ms", TG_FIELD_TTL},
    };
    static const char *const states[] = {NULL, "deferred", "scheduled"};
    const tg_value number = tg_message_annotation(message, "x-opt-sequence-number");
    if (json || number.type != TG_TYPE_NULL) {
        printf(json ? "{\"sequence_number\":" : "Sequence number ");
        cli_print_json(stdout, number);
    } else { /* only Service Bus numbers its messages */
        printf("Message");
    }
    for (size_t i = 0; i < sizeof fields / sizeof *fields; i++)
        print_item(fields[i].name, tg_message_field(message, fields[i].field), json);
    print_item("enqueued", tg_message_annotation(message, "x-opt-enqueued-time"), json);
    print_item("scheduled", tg_message_annotation(message, "x-opt-scheduled-enqueue-time"), json);
    const uint64_t state = tg_message_annotation(message, "x-opt-message-state").as.u64;
    print_item("state", cli_string(state < 3 ? states[state] : NULL), json);
    const uint64_t count = tg_message_field(message, TG_FIELD_DELIVERY_COUNT).as.u64;
    print_item("delivery_count", (tg_value){TG_TYPE_UINT, .as.u64 = count}, json);

    const tg_value properties = tg_message_map(message, TG_APPLICATION_PROPERTIES);
    if (json)
        print_item("properties", properties, true);
    tg_items items = tg_value_items(properties);
    for (tg_value key, value;
         !json && tg_items_next(&items, &key) && tg_items_next(&items, &value);) {
        print_item("property", key, false);
        putchar('=');
        cli_print_text(stdout, value);
    }
    print_body(tg_message_body(message), json);
    puts(json ? "}" : "\n");
}
