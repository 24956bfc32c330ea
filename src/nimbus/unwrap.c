/* The event as a handler sees it: its payload for a body, under the id that it first had. */
#include "amqp/rewrite.h"
#include "nimbus/inbound.h"

#include <jansson.h>
#include <stdlib.h>

#define ATTRIBUTE_PREFIX "cloudEvents:"
enum {
    EDITS_MAX = 64
};

typedef struct edits {
    tg_map_edit items[EDITS_MAX];
    size_t count;
    char *owned_keys[EDITS_MAX];
    size_t owned_count;
} edits;

static void add(edits *self, const char *key, tg_value value)
{
    if (self->count < EDITS_MAX)
        self->items[self->count++] = (tg_map_edit){TG_APPLICATION_PROPERTIES, key, value};
}

/* NULL-typed for what no attribute may be. */
static tg_value attribute_value(const json_t *value)
{
    const double number = json_number_value(value);
    if (json_is_string(value))
        return tg_string_value((tg_bytes){json_string_value(value), json_string_length(value)});
    if (json_is_boolean(value))
        return (tg_value){.type = TG_TYPE_BOOL, .as.boolean = json_is_true(value)};
    if (json_is_number(value) && number >= INT32_MIN && number <= INT32_MAX)
        return tg_long_value((int64_t)number);
    return (tg_value){0};
}

/* A structured CloudEvent is shown in binary mode, so that the body is its data either way. */
static void add_structured_attributes(edits *self, json_t *event)
{
    const char *name;
    json_t *value;
    json_object_foreach(event, name, value)
    {
        if (strcmp(name, "data") == 0 || strcmp(name, "datacontenttype") == 0 ||
            self->count == EDITS_MAX)
            continue;
        char *key = self->owned_keys[self->owned_count++] = tg_format(ATTRIBUTE_PREFIX "%s", name);
        add(self, key, attribute_value(value));
    }
}

/* A retry or a parked copy is in NimBus's own envelope, with these four attributes beside it. */
static void add_carried_attributes(edits *self, const tg_nimbus_inbound *in)
{
    static const char *const keys[] = {ATTRIBUTE_PREFIX "id", ATTRIBUTE_PREFIX "source",
                                       ATTRIBUTE_PREFIX "type", ATTRIBUTE_PREFIX "subject"};
    add(self, ATTRIBUTE_PREFIX "specversion", tg_string_value(TG_LITERAL("1.0")));
    for (size_t i = 0; i < TG_COUNT_OF(keys); i++) {
        const tg_bytes text = in->properties[TG_NIMBUS_CLOUDEVENT_ID + i];
        if (text.data)
            add(self, keys[i], tg_string_value(text));
    }
}

static void add_if_missing(edits *self, const tg_message *message, const char *key, tg_bytes text)
{
    if (text.data && tg_message_property(message, key).type == TG_TYPE_NULL)
        add(self, key, tg_string_value(text));
}

void tg_nimbus_unwrap(tg_nimbus_event *event, const tg_nimbus_inbound *in,
                      const tg_message *message, const char *type_property)
{
    const tg_bytes id = tg_nimbus_first_id(in), type = in->properties[TG_NIMBUS_EVENT_TYPE];
    const tg_field_edit fields[] = {
        {TG_FIELD_MESSAGE_ID, id.data ? tg_string_value(id) : (tg_value){0}},
        {TG_FIELD_CONTENT_TYPE, {.type = TG_TYPE_SYMBOL, .bytes = TG_LITERAL("application/json")}},
    };
    edits properties; /* too large to clear for each event */
    properties.count = properties.owned_count = 0;
    if (type.data && !tg_bytes_equal(tg_message_property(message, type_property).bytes, type))
        add(&properties, type_property, tg_string_value(type));
    if (in->cloudevent_mode != TG_CLOUDEVENT_NONE)
        add_if_missing(&properties, message, "EventId", in->properties[TG_NIMBUS_EVENT_ID]);
    if (in->cloudevent_mode == TG_CLOUDEVENT_STRUCTURED)
        add_structured_attributes(&properties, in->document);
    else if (in->cloudevent_mode == TG_CLOUDEVENT_NONE &&
             in->properties[TG_NIMBUS_CLOUDEVENT_ID].data)
        add_carried_attributes(&properties, in);

    const tg_rewrite rewrite = {fields, TG_COUNT_OF(fields), properties.items, properties.count,
                                in->event_json};
    event->storage.len = 0;
    tg_message_rewrite(message, &rewrite, &event->storage);
    TG_ASSERT(tg_message_parse(&event->message, tg_buf_bytes(&event->storage), NULL));
    for (size_t i = 0; i < properties.owned_count; i++)
        free(properties.owned_keys[i]);
}
