#include "amqp/cloudevent.h"

#include "base/json_reader.h"
#include "base/media_type.h"
#include "base/utf8.h"

static bool take_prefix(tg_bytes property, tg_bytes *name)
{
    static const char *const prefixes[] = {"cloudEvents_", "cloudEvents:", "ce-", "ce_"};
    for (size_t i = 0; i < TG_COUNT_OF(prefixes); i++) {
        const size_t length = strlen(prefixes[i]);
        if (property.len > length &&
            tg_bytes_is_nocase((tg_bytes){property.data, length}, prefixes[i])) {
            *name = (tg_bytes){property.data + length, property.len - length};
            return true;
        }
    }
    return false;
}

bool tg_cloudevent_attribute_name(tg_bytes property, tg_bytes *name)
{
    if (!take_prefix(property, name))
        return false;
    for (size_t i = 0; i < name->len; i++)
        if ((name->data[i] < 'a' || name->data[i] > 'z') &&
            (name->data[i] < '0' || name->data[i] > '9'))
            return false;
    return !tg_bytes_is(*name, "data"); /* in JSON it would stand for the body */
}

bool tg_cloudevent_next_attribute(tg_items *properties, tg_bytes *name, tg_value *value)
{
    for (tg_value key; tg_items_next(properties, &key) && tg_items_next(properties, value);)
        if (value->type != TG_TYPE_NULL && tg_cloudevent_attribute_name(key.bytes, name))
            return true;
    return false;
}

tg_cloudevent_mode tg_cloudevent_mode_of(const tg_message *message)
{
    static const char family[] = "application/cloudevents";
    const tg_bytes type = tg_media_type(tg_message_field(message, TG_FIELD_CONTENT_TYPE).bytes);
    if (tg_bytes_is_nocase(type, TG_CLOUDEVENT_JSON_TYPE))
        return TG_CLOUDEVENT_STRUCTURED;
    if (tg_bytes_is_nocase(tg_bytes_cut(type, sizeof family - 1), family))
        return TG_CLOUDEVENT_OTHER_FORMAT;
    tg_items properties = tg_value_items(tg_message_map(message, TG_APPLICATION_PROPERTIES));
    tg_bytes name;
    for (tg_value value; tg_cloudevent_next_attribute(&properties, &name, &value);)
        if (tg_bytes_is(name, "specversion"))
            return TG_CLOUDEVENT_BINARY;
    return TG_CLOUDEVENT_NONE;
}

tg_bytes tg_cloudevent_in_json(tg_bytes text)
{
    tg_json json = tg_json_of(text);
    if (!tg_json_is_next(&json, '{'))
        return (tg_bytes){0};
    const char *start = json.at;
    bool has_version = false;
    (void)tg_json_enter(&json);
    for (tg_bytes name; tg_json_next_member(&json, &name); (void)tg_json_skip(&json))
        has_version |= tg_bytes_is(name, "specversion");
    const tg_bytes event = {start, (size_t)(json.at - start)};
    return has_version && tg_json_finish(&json) == TG_JSON_FINE && tg_utf8_is_valid(event)
               ? event
               : (tg_bytes){0};
}

tg_bytes tg_cloudevent_data_in_json(tg_bytes event)
{
    tg_json json = tg_json_of(event);
    tg_bytes data = {0};
    const bool is_object = tg_json_enter(&json);
    for (tg_bytes name; is_object && tg_json_next_member(&json, &name);) {
        const tg_bytes value = tg_json_skip(&json);
        data = tg_bytes_is(name, "data") ? value : data;
    }
    return tg_json_finish(&json) == TG_JSON_FINE ? data : (tg_bytes){0};
}
