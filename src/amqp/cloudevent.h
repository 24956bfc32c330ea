/* A CloudEvent in a message, by the AMQP binding of CloudEvents 1.0. Any thread. */
#ifndef TG_AMQP_CLOUDEVENT_H
#define TG_AMQP_CLOUDEVENT_H

#include "amqp/message.h"

#define TG_CLOUDEVENT_JSON_TYPE "application/cloudevents+json"

typedef enum tg_cloudevent_mode {
    TG_CLOUDEVENT_NONE,
    TG_CLOUDEVENT_BINARY,       /* the attributes are properties, and the body is the data */
    TG_CLOUDEVENT_STRUCTURED,   /* the body is the whole event, in JSON */
    TG_CLOUDEVENT_OTHER_FORMAT, /* likewise, but in Avro or the like; or a batch of events */
} tg_cloudevent_mode;

/* By the content type and the properties. The body is not read. */
tg_cloudevent_mode tg_cloudevent_mode_of(const tg_message *message);

/* Whether a property of this name is an attribute in binary mode, and which. It takes the binding's
 * two prefixes, and HTTP's and Kafka's, which bridges leave in place. */
TG_MUST_USE bool tg_cloudevent_attribute_name(tg_bytes property, tg_bytes *name);

/* Steps through the attributes among a message's application properties, but for null ones. */
TG_MUST_USE bool tg_cloudevent_next_attribute(tg_items *properties, tg_bytes *name,
                                              tg_value *value);

/* The event that `text` is, without what surrounds it. Absent unless it is a JSON object in UTF-8
 * that has a specversion. */
tg_bytes tg_cloudevent_in_json(tg_bytes text);

/* The `data` of an event in JSON, as it is written there. Absent if it has none. */
tg_bytes tg_cloudevent_data_in_json(tg_bytes event);

#endif
