#include "client/filter.h"

#include "brokers/address.h"
#include "brokers/copy.h"
#include "brokers/marks.h"
#include "servicebus/wire.h"

#include <stdlib.h>

typedef enum origin {
    ORIGIN_SOURCE,
    ORIGIN_OTHER,
    ORIGIN_UNKNOWN,
} origin;

/* Whether the dead letter came from the source. Our own property is trusted before the broker's
 * record, which may name a queue that the message only passed through. A retry copy belongs both to
 * the queue that it died in and to the one where it first failed. */
static origin origin_of(const tg_filter *self, const tg_message *message)
{
    tg_value last = tg_message_property(message, TG_SB_SOURCE_PROPERTY);
    if (!tg_value_is_text(last))
        last = tg_marks_died_in(message);
    const tg_bytes first = tg_copy_original_entity(message, NULL);
    if ((last.bytes.len > 0 && tg_is_same_queue(self->broker, last.bytes, self->source)) ||
        (first.len > 0 && tg_is_same_queue(self->broker, first, self->source)))
        return ORIGIN_SOURCE;
    /* A subscription's name without its topic could be any topic's. */
    const bool is_vague = tg_sb_is_subscription(self->source) &&
                          tg_bytes_is_nocase(last.bytes, strrchr(self->source, '/') + 1);
    return is_vague || (last.bytes.len == 0 && first.len == 0) ? ORIGIN_UNKNOWN : ORIGIN_OTHER;
}

tg_bytes tg_dead_letter_reason(const tg_message *message)
{
    const tg_value given = tg_message_property(message, TG_SB_REASON_PROPERTY);
    return tg_value_is_text(given) ? given.bytes : tg_marks_died_of(message).bytes;
}

static bool is_same_reason(tg_bytes given, const char *typed)
{
    const tg_bytes one = tg_bytes_trim(given), other = tg_bytes_trim(tg_bytes_of(typed));
    return one.len == other.len &&
           (one.len == 0 || strncasecmp(one.data, other.data, one.len) == 0);
}

static bool reads_as(tg_filter *self, tg_value value, const char *wanted)
{
    const size_t length = strlen(wanted);
    char *text = tg_buf_reserve(&self->scratch, length + 1);
    return value.type != TG_TYPE_NULL && tg_value_text(value, text, length + 1) == length &&
           memcmp(text, wanted, length) == 0;
}

static bool is_in_time(tg_filter *self, int64_t enqueued_ms)
{
    const int64_t older_ms = (int64_t)(self->wanted->older_than_ns / TG_MILLISECOND);
    const int64_t newer_ms = (int64_t)(self->wanted->newer_than_ns / TG_MILLISECOND);
    if (self->now_ms == 0)
        self->now_ms = tg_unix_ms();
    return (self->wanted->older_than_ns == 0 ||
            (enqueued_ms > 0 && enqueued_ms <= self->now_ms - older_ms)) &&
           (self->wanted->newer_than_ns == 0 || enqueued_ms >= self->now_ms - newer_ms);
}

static bool meets_conditions(tg_filter *self, const tg_message *message)
{
    const tg_selection *wanted = self->wanted;
    const tg_sb_stamps stamps = tg_sb_stamps_of(message);
    if (stamps.sequence_number < wanted->from_sequence || !is_in_time(self, stamps.enqueued_ms))
        return false;
    if (wanted->reason && !is_same_reason(tg_dead_letter_reason(message), wanted->reason))
        return false;
    if (wanted->session_id &&
        !reads_as(self, tg_message_field(message, TG_FIELD_GROUP_ID), wanted->session_id))
        return false;
    if (wanted->id && !reads_as(self, tg_message_field(message, TG_FIELD_MESSAGE_ID), wanted->id) &&
        !reads_as(self, tg_message_property(message, TG_ORIGINAL_ID_PROPERTY), wanted->id))
        return false;
    tg_message as_sent = *message;
    as_sent.shows_moved = true;
    for (size_t i = 0; i < wanted->property_count; i++) {
        const tg_property *property = &wanted->properties[i];
        if (!reads_as(self, tg_message_property_any_case(&as_sent, property->name),
                      property->value))
            return false;
    }
    return true;
}

bool tg_filter_takes(tg_filter *self, const tg_message *message)
{
    if (!meets_conditions(self, message))
        return false;
    origin from = self->source ? origin_of(self, message) : ORIGIN_SOURCE;
    if (from == ORIGIN_UNKNOWN && self->wanted->assume_source)
        from = ORIGIN_SOURCE;
    self->foreign += from == ORIGIN_OTHER;
    self->unattributed += from == ORIGIN_UNKNOWN;
    return from == ORIGIN_SOURCE;
}

void tg_filter_fini(tg_filter *self)
{
    tg_buf_fini(&self->scratch);
}
