/* What Service Bus adds to attaches, messages and outcomes. Any thread. */
#ifndef TG_SERVICEBUS_WIRE_H
#define TG_SERVICEBUS_WIRE_H

#include "amqp/encode.h"
#include "amqp/link.h"
#include "amqp/message.h"

/* The application properties that a dead letter gains. */
#define TG_SB_REASON_PROPERTY "DeadLetterReason"
#define TG_SB_DESCRIPTION_PROPERTY "DeadLetterErrorDescription"
/* In a dead-letter queue that is not Service Bus's own: the source that it came from. */
#define TG_SB_SOURCE_PROPERTY "tripgate-source"

/* The message annotation that schedules a message. */
#define TG_SB_DUE_ANNOTATION "x-opt-scheduled-enqueue-time"

/* Whether the address is TOPIC/subscriptions/NAME, in any letter case. */
bool tg_sb_is_subscription(const char *address);

/* Writes "Subscriptions" as the SDKs do, in place. Azure ignores case, but emulators do not. */
void tg_sb_spell_address(char *address);

/* Whether the address ends in /$DeadLetterQueue, in any letter case. */
bool tg_sb_is_dead_letter_queue(const char *address);

/* Fills in a peek-lock receiver's attach. With `sessions` it asks for `session_id` or, if that is
 * absent, for the next free session, waiting up to `wait_ns`. The views point into `scratch`. */
void tg_sb_receiver_attach(tg_amqp_attach *attach, tg_buf *scratch, const char *address,
                           bool sessions, tg_bytes session_id, uint64_t wait_ns);

/* Reads the session that an attach reply grants; false if it names none. The time is 0 if the reply
 * has none. */
TG_MUST_USE bool tg_sb_granted_session(const tg_amqp_attach *reply, tg_bytes *session_id,
                                       int64_t *locked_until_ms);

/* The broker's annotations, in its own Unix time; 0 where one is absent. */
typedef struct tg_sb_stamps {
    int64_t sequence_number, enqueued_ms, locked_until_ms;
} tg_sb_stamps;

tg_sb_stamps tg_sb_stamps_of(const tg_message *message);

/* 0 on an entity that is not partitioned. */
static inline int64_t tg_sb_partition(int64_t sequence_number)
{
    return sequence_number >> 48;
}

/* The outcome that dead-letters; texts are cut to the broker's limit. It points into `scratch`. */
tg_amqp_outcome tg_sb_dead_letter_outcome(tg_buf *scratch, tg_bytes reason, tg_bytes description);

enum {
    /* The broker counts UTF-16 units, and a text never has more of those than of UTF-8 bytes. */
    TG_SB_TEXT_MAX = 4096
};

/* A copy in `clean`, cut to that limit, with "?" for each byte that is not UTF-8. */
tg_bytes tg_sb_clean_text(tg_bytes text, char clean[static TG_SB_TEXT_MAX]);

/* Adds a dead letter's reason or description to `data`, as a string that the broker takes. */
void tg_sb_put_dead_letter_text(pn_data_t *data, tg_bytes text);

/* Whether the broker's answer confirms the state we proposed; if not, the error says why. */
TG_MUST_USE bool tg_sb_confirms(tg_amqp_state proposed, const tg_amqp_outcome *answer,
                                tg_error *error);

#endif
