/* A stored message's bytes. They are kept as they will be sent, but for the stamp: the header and
 * the broker's annotations, which each delivery writes afresh in front of them. */
#include "broker/store.h"

#include "amqp/sections.h"
#include "base/strings.h"

#include <endian.h>
#include <stdlib.h>

enum {
    SPARE_MESSAGES_MAX = 65536,
    SPARE_HEAD_MAX = 2048,
};

broker_message *broker_message_new(broker_entity *entity, uint64_t tag)
{
    broker *self = entity->broker;
    tg_list *spare = tg_list_pop(&self->spare_messages);
    broker_message *message;
    if (TG_LIKELY(spare)) {
        self->spare_message_count--;
        message = TG_CONTAINER_OF(spare, broker_message, in_entity);
    } else {
        message = TG_NEW(broker_message);
    }
    message->info = (broker_message_info){.tag = tag};
    message->entity = entity;
    message->tail = (tg_bytes){0};
    message->annotations_size = message->annotation_items = 0;
    message->ttl_ms = 0;
    message->priority = 4;
    message->durable = true;
    return message;
}

static void destroy(broker_message *message)
{
    tg_buf_fini(&message->head);
    tg_buf_fini(&message->session_id);
    free(message);
}

void broker_message_free(broker_message *message)
{
    broker *self = message->entity->broker;
    if (self->spare_message_count == SPARE_MESSAGES_MAX) {
        destroy(message);
        return;
    }
    tg_buf_reset(&message->head, SPARE_HEAD_MAX);
    tg_list_prepend(&self->spare_messages, &message->in_entity);
    self->spare_message_count++;
}

void broker_free_spare_messages(broker *self)
{
    TG_LIST_EACH (node, &self->spare_messages)
        destroy(TG_CONTAINER_OF(node, broker_message, in_entity));
}

void broker_message_set_session_id(broker_message *message, tg_bytes session_id)
{
    message->session_id.len = 0;
    tg_buf_append(&message->session_id, session_id);
    message->info.session_id = session_id.data ? tg_buf_bytes(&message->session_id) : session_id;
}

static tg_bytes bytes_between(const uint8_t *start, const uint8_t *end)
{
    return (tg_bytes){(const char *)start, (size_t)(end - start)};
}

static bool is_stamped_annotation(tg_value key, bool plain)
{
    if (plain)
        return tg_bytes_is(key.bytes, "x-delivery-count");
    static const char *const stamped[] = {"x-opt-enqueued-time", "x-opt-sequence-number",
                                          "x-opt-enqueue-sequence-number", "x-opt-locked-until",
                                          "x-opt-message-state"};
    for (size_t i = 0; i < TG_COUNT_OF(stamped); i++) {
        if (tg_bytes_is(key.bytes, stamped[i]))
            return true;
    }
    return false;
}

static void load_annotations(broker_message *message, tg_value map)
{
    bool plain = message->entity->broker->config.plain;
    tg_cursor cursor = tg_cursor_of(map.bytes);
    message->annotation_items = 0;
    for (uint64_t item = 0; item < map.as.u64; item += 2) {
        const uint8_t *start = cursor.at;
        tg_value key;
        TG_ASSERT(tg_cursor_read(&cursor, &key) && tg_cursor_skip(&cursor));
        if (!is_stamped_annotation(key, plain)) {
            tg_buf_append(&message->head, bytes_between(start, cursor.at));
            message->annotation_items += 2;
        }
    }
    message->annotations_size = (uint32_t)message->head.len;
}

/* The sections from the properties on. */
static tg_bytes bare_message(const tg_message *view)
{
    tg_cursor cursor = tg_cursor_of(view->encoded);
    const uint8_t *start = cursor.at;
    while (tg_section_open(&cursor) < TG_SECTION_PROPERTIES && tg_cursor_skip(&cursor))
        start = cursor.at;
    return bytes_between(start, cursor.end);
}

void broker_message_load(broker_message *message, const tg_message *view)
{
    tg_value priority = tg_message_field(view, TG_FIELD_PRIORITY);
    message->priority = priority.type == TG_TYPE_UINT ? (uint8_t)priority.as.u64 : 4;
    message->durable = tg_message_field(view, TG_FIELD_DURABLE).as.boolean;
    message->ttl_ms = (uint32_t)tg_message_field(view, TG_FIELD_TTL).as.u64;
    broker_message_set_session_id(message, tg_message_field(view, TG_FIELD_GROUP_ID).bytes);
    message->head.len = 0;
    message->tail = (tg_bytes){0};
    load_annotations(message, tg_message_map(view, TG_MESSAGE_ANNOTATIONS));
    tg_buf_append(&message->head, bare_message(view));
}

static char *put(char *at, const void *bytes, size_t size)
{
    memcpy(at, bytes, size);
    return at + size;
}

#define PUT(at, literal) put(at, literal, sizeof(literal) - 1)

static char *put32(char *at, uint32_t number)
{
    number = htobe32(number);
    return put(at, &number, sizeof(number));
}

static char *put64(char *at, int64_t number)
{
    uint64_t wire = htobe64((uint64_t)number);
    return put(at, &wire, sizeof(wire));
}

static char *put_header(char *at, const broker_message *message)
{
    char *size = PUT(at, "\x00\x53\x70\xc0");
    at = size + 1;
    *at++ = 5;
    *at++ = message->durable ? '\x41' : '\x42';
    *at++ = '\x50';
    *at++ = (char)message->priority;
    at = message->ttl_ms ? put32(PUT(at, "\x70"), message->ttl_ms) : PUT(at, "\x40");
    *at++ = message->info.returns == 0 ? '\x41' : '\x42'; /* first-acquirer */
    uint32_t count = message->info.delivery_count;
    at = count ? put32(PUT(at, "\x70"), count) : PUT(at, "\x43");
    *size = (char)(at - size - 1);
    return at;
}

static char *put_lock_token(char *at, const broker_lock *lock)
{
    at = PUT(at, "\x00\x53\x71\xc1\x24\x02\xa3\x10"
                 "x-opt-lock-token\x98");
    broker_lock_token(lock, at);
    return at + BROKER_TOKEN_SIZE;
}

/* Each literal is a symbol's code, length and text, then the code of its value. */
static char *put_service_bus_annotations(char *at, const broker_message *message, uint32_t *items)
{
    at = put64(PUT(at, "\xa3\x13x-opt-enqueued-time\x83"), message->enqueued_ms);
    at = put64(PUT(at, "\xa3\x15x-opt-sequence-number\x81"), message->info.sequence_number);
    *items += 4;

    const broker_lock *lock = message->lock;
    if (lock) {
        /* A message in a session has no expiry of its own. */
        int64_t until_ms = message->session
                               ? BROKER_LAST_MS
                               : broker_wall_ms(message->entity->broker, lock->expires_ns);
        at = put64(PUT(at, "\xa3\x12x-opt-locked-until\x83"), until_ms);
        *items += 2;
    }
    bool deferred = message->info.state == BROKER_STATE_DEFERRED || (lock && lock->was_deferred);
    if (deferred || message->info.state == BROKER_STATE_SCHEDULED) {
        at = put32(PUT(at, "\xa3\x13x-opt-message-state\x71"), deferred ? 1 : 2);
        *items += 2;
    }
    return at;
}

/* Unlike the header's count, x-delivery-count includes releases and detaches. */
static char *put_plain_annotations(char *at, const broker_message *message, uint32_t *items)
{
    if (message->info.returns == 0)
        return at;
    *items += 2;
    return put64(PUT(at, "\xa3\x10x-delivery-count\x81"), message->info.returns);
}

tg_bytes broker_message_stamp(const broker_message *message, char *space)
{
    const broker_config *config = &message->entity->broker->config;
    char *at = put_header(space, message);
    if (config->switches.lock_token_annotation && message->lock)
        at = put_lock_token(at, message->lock);
    if (!config->plain || message->annotation_items > 0 || message->info.returns > 0) {
        /* The map runs on into the sender's own annotations, at the start of `head`. */
        char *size = PUT(at, "\x00\x53\x72\xd1");
        uint32_t items = message->annotation_items;
        at = size + 8;
        at = config->plain ? put_plain_annotations(at, message, &items)
                           : put_service_bus_annotations(at, message, &items);
        put32(put32(size, (uint32_t)(at - size - 4) + message->annotations_size), items);
    }
    return (tg_bytes){space, (size_t)(at - space)};
}

void broker_message_encode(const broker_message_info *message, tg_buf *out)
{
    const broker_message *whole = (const broker_message *)message;
    char space[BROKER_STAMP_MAX];
    tg_buf_append(out, broker_message_stamp(whole, space));
    tg_buf_append(out, tg_buf_bytes(&whole->head));
    tg_buf_append(out, whole->tail);
}

static void apply(broker_message *message, const tg_rewrite *rewrite)
{
    tg_buf before = {0};
    tg_buf after = {0};
    tg_message view = {0};
    broker_message_encode(&message->info, &before);
    /* A trusted message may be malformed, and then stays as it is. */
    if (tg_message_parse(&view, tg_buf_bytes(&before), NULL)) {
        tg_message_rewrite(&view, rewrite, &after);
        if (tg_message_parse(&view, tg_buf_bytes(&after), NULL)) {
            broker_stats *stats = &message->entity->stats;
            stats->bytes -= broker_message_size(message);
            broker_message_load(message, &view);
            stats->bytes += broker_message_size(message);
        }
    }
    tg_buf_fini(&before);
    tg_buf_fini(&after);
}

void broker_message_amend(broker_message *message, tg_value properties, tg_bytes reason,
                          tg_bytes description)
{
    size_t entries = properties.type == TG_TYPE_MAP ? properties.as.u64 / 2 : 0;
    if (entries == 0 && !reason.data && !description.data)
        return;
    tg_map_edit *edits = tg_calloc(entries + 2, sizeof(*edits));
    size_t count = 0;
    tg_strings keys = {0};
    tg_items items = tg_value_items(properties);
    tg_value key;
    tg_value value;
    while (count < entries && tg_items_next(&items, &key) && tg_items_next(&items, &value)) {
        if (!tg_value_is_text(key))
            continue;
        tg_strings_add(&keys, key.bytes);
        edits[count] = (tg_map_edit){TG_APPLICATION_PROPERTIES, keys.items[count], value};
        count++;
    }
    if (reason.data)
        edits[count++] =
            (tg_map_edit){TG_APPLICATION_PROPERTIES, "DeadLetterReason", tg_string_value(reason)};
    if (description.data)
        edits[count++] = (tg_map_edit){TG_APPLICATION_PROPERTIES, "DeadLetterErrorDescription",
                                       tg_string_value(description)};
    apply(message, &(tg_rewrite){.entries = edits, .entry_count = count});
    tg_strings_fini(&keys);
    free(edits);
}
