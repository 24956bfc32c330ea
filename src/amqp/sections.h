/* The sections of an encoded message (AMQP 1.0 part 3, section 3.2). Any thread. */
#ifndef TG_AMQP_SECTIONS_H
#define TG_AMQP_SECTIONS_H

#include "amqp/cursor.h"

/* In the standard's order, which is also that of their descriptors. */
typedef enum tg_section {
    TG_SECTION_HEADER,
    TG_SECTION_DELIVERY_ANNOTATIONS,
    TG_SECTION_MESSAGE_ANNOTATIONS,
    TG_SECTION_PROPERTIES,
    TG_SECTION_APPLICATION_PROPERTIES,
    TG_SECTION_DATA,
    TG_SECTION_SEQUENCE,
    TG_SECTION_VALUE,
    TG_SECTION_FOOTER,
    TG_SECTION_COUNT,
} tg_section;

enum {
    TG_FIRST_SECTION_DESCRIPTOR = 0x70,
    TG_HEADER_FIELDS = TG_FIELD_MESSAGE_ID,
    TG_PROPERTIES_FIELDS = TG_FIELD_COUNT - TG_HEADER_FIELDS,
};

static inline uint64_t tg_section_descriptor(tg_section section)
{
    return TG_FIRST_SECTION_DESCRIPTOR + (uint64_t)section;
}

/* As the standard spells it, such as "application-properties". */
const char *tg_section_name(tg_section section);

/* Reads a descriptor in any form, leaving the cursor at the section's value. TG_SECTION_COUNT if
 * what comes next is no section. */
tg_section tg_section_open(tg_cursor *cursor);

#endif
