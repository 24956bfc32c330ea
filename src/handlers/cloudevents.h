/* Any message as a CloudEvent. What an event needs and the message lacks is made from its metadata.
 * No I/O; one thread at a time. */
#ifndef TG_HANDLERS_CLOUDEVENTS_H
#define TG_HANDLERS_CLOUDEVENTS_H

#include "amqp/cloudevent.h"
#include "base/random.h"
#include "handlers/metadata.h"

/* A walk through the attributes of a message that is not in structured mode. The content type is
 * not yielded, but left in `content_type`. */
typedef struct tg_attributes {
    const tg_fact_sheet *facts;
    tg_random *random;
    tg_items own;
    unsigned given;        /* a bit for each attribute that has a default */
    tg_value content_type; /* complete after the last attribute */
    char made_up_id[33];
} tg_attributes;

tg_attributes tg_attributes_of(const tg_message *message, const tg_fact_sheet *facts,
                               tg_random *random);
TG_MUST_USE bool tg_attributes_next(tg_attributes *attributes, tg_bytes *name, tg_value *value);

typedef enum tg_event_wrapping {
    TG_WRAP_BY_CONTENT_TYPE, /* as the AMQP binding says */
    TG_WRAP_UNLESS_EVENT,    /* a body that looks like an event is one, whatever its type */
    TG_WRAP_AS_BYTES,        /* any body is binary data */
} tg_event_wrapping;

/* Appends the item's event in JSON. False, with a cause on `call`, if it cannot be written; the
 * verdict is then TG_DEAD_LETTER. */
TG_MUST_USE bool tg_cloudevent_append_json(tg_buf *out, tg_delivery *call, const tg_delivery *item,
                                           tg_event_wrapping wrapping, tg_random *random);

#endif
