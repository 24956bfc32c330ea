#include "servicebus/retry_copy.h"

#include "servicebus/wire.h"

#include <ctype.h>
#include <inttypes.h>
#include <openssl/sha.h>
#include <stdio.h>

#define RETRY_PREFIX "tripgate-retry-"
#define REPLAY_PREFIX "tripgate-replay-"
#define ATTEMPT_PROPERTY "tripgate-attempt"
#define FAILURES_PROPERTY "tripgate-failures"
#define FIRST_FAILED_PROPERTY "tripgate-first-failed"
#define ENTITY_PROPERTY "tripgate-original-entity"
#define KEY_PROPERTY "tripgate-key"
#define LAST_FAILED_PROPERTY "tripgate-last-failed"

#define YEAR_10000_MS INT64_C(253402300800000)

enum {
    ID_SIZE = 64,
    ENTITY_LENGTH_MAX = 400, /* over the longest topic, subscription and dead-letter suffix */
};

/* Tools that resubmit messages change number types at will, so any of them is taken. */
static bool read_number(const tg_message *message, const char *name, int64_t least, int64_t most,
                        int64_t *number)
{
    const tg_value value = tg_message_property(message, name);
    *number = value.as.i64;
    return (value.type == TG_TYPE_INT || value.type == TG_TYPE_UINT ||
            value.type == TG_TYPE_TIMESTAMP) &&
           *number >= least && *number <= most;
}

/* A copy is known by its id, since whoever handles one may pass its properties on to a new message.
 */
static inline bool is_copy(tg_value id)
{
    return tg_bytes_starts_with(id.bytes, RETRY_PREFIX) ||
           tg_bytes_starts_with(id.bytes, REPLAY_PREFIX);
}

tg_value tg_sb_original_id(const tg_message *message)
{
    const tg_value id = tg_message_field(message, TG_FIELD_MESSAGE_ID);
    if (TG_LIKELY(!is_copy(id)))
        return id;
    const tg_value first = tg_message_property(message, TG_SB_ORIGINAL_ID_PROPERTY);
    return first.type != TG_TYPE_NULL ? first : id;
}

tg_bytes tg_sb_original_entity(const tg_message *message, const char *entity)
{
    if (TG_LIKELY(!is_copy(tg_message_field(message, TG_FIELD_MESSAGE_ID))))
        return tg_bytes_of(entity);
    const tg_value first = tg_message_property(message, ENTITY_PROPERTY);
    const bool is_valid =
        first.type == TG_TYPE_STRING && first.bytes.len > 0 && first.bytes.len <= ENTITY_LENGTH_MAX;
    return is_valid ? first.bytes : tg_bytes_of(entity);
}

bool tg_sb_history_of(const tg_message *message, tg_sb_history *history)
{
    return TG_UNLIKELY(tg_bytes_starts_with(tg_message_field(message, TG_FIELD_MESSAGE_ID).bytes,
                                            RETRY_PREFIX)) &&
           tg_sb_history_read(message, history);
}

void tg_sb_history_write(const tg_sb_history *history,
                         tg_map_edit edits[static TG_SB_HISTORY_EDITS])
{
    const tg_sb_history values = history ? *history : (tg_sb_history){0};
    const tg_map_edit all[TG_SB_HISTORY_EDITS] = {
        {TG_APPLICATION_PROPERTIES, ATTEMPT_PROPERTY, tg_long_value(values.attempt)},
        {TG_APPLICATION_PROPERTIES, FAILURES_PROPERTY, tg_long_value(values.failures)},
        {TG_APPLICATION_PROPERTIES, FIRST_FAILED_PROPERTY,
         tg_timestamp_value(values.first_failed_ms)},
        {TG_APPLICATION_PROPERTIES, LAST_FAILED_PROPERTY,
         tg_timestamp_value(values.last_failed_ms)},
        {TG_APPLICATION_PROPERTIES, KEY_PROPERTY, tg_long_value((int64_t)values.key)},
    };
    for (size_t i = 0; i < TG_SB_HISTORY_EDITS; i++) {
        edits[i] = all[i];
        if (!history)
            edits[i].value = (tg_value){0};
    }
}

bool tg_sb_history_read(const tg_message *message, tg_sb_history *history)
{
    int64_t attempt, failures, first_ms, last_ms, key;
    if (!read_number(message, ATTEMPT_PROPERTY, 1, INT32_MAX, &attempt) ||
        !read_number(message, FAILURES_PROPERTY, 0, INT32_MAX, &failures) ||
        !read_number(message, FIRST_FAILED_PROPERTY, 0, YEAR_10000_MS, &first_ms) ||
        !read_number(message, LAST_FAILED_PROPERTY, 0, YEAR_10000_MS, &last_ms) ||
        !read_number(message, KEY_PROPERTY, 0, INT64_MAX, &key))
        return false;
    *history =
        (tg_sb_history){(uint32_t)attempt, (uint32_t)failures, first_ms, last_ms, (uint64_t)key};
    return true;
}

/* The sequence number holds the partition. The enqueued time tells apart the messages of an entity
 * that was deleted and made again, whose numbers start over. */
static void derive_id(const tg_message *message, const tg_sb_stamps *stamps, const char *entity,
                      const char *prefix, char id[ID_SIZE])
{
    tg_buf identity = {0};
    tg_buf_printf(&identity, "%s\n%" PRId64 "\n", entity + (entity[0] == '/'), stamps->enqueued_ms);
    for (size_t i = 0; i < identity.len; i++)
        identity.data[i] = (char)tolower((unsigned char)identity.data[i]);
    if (stamps->sequence_number == 0)
        tg_buf_append(&identity, message->encoded);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)identity.data, identity.len, digest);
    tg_buf_fini(&identity);

    (void)snprintf(id, ID_SIZE, "%s%" PRId64 "-%08" PRIx32 "%08" PRIx32 "%08" PRIx32, prefix,
                   stamps->sequence_number, tg_amqp_load32(digest), tg_amqp_load32(digest + 4),
                   tg_amqp_load32(digest + 8));
}

/* The broker counts a ttl from when the copy is due, but an absolute expiry may pass before that.
 * So the expiry gives way to the ttl, unless the lifetime is over the 49 days that a ttl holds. */
static void restart_lifetime(const tg_message *message, const tg_sb_stamps *stamps, tg_value *ttl,
                             tg_value *expiry)
{
    if (expiry->type != TG_TYPE_TIMESTAMP)
        return;
    const tg_value created = tg_message_field(message, TG_FIELD_CREATION_TIME);
    const int64_t start_ms =
        created.type == TG_TYPE_TIMESTAMP ? created.as.i64 : stamps->enqueued_ms;
    const bool spans = start_ms > 0 && expiry->as.i64 > start_ms;
    const uint64_t lifetime_ms = spans ? (uint64_t)(expiry->as.i64 - start_ms) : 0;
    if (lifetime_ms > UINT32_MAX)
        return;
    if (ttl->type == TG_TYPE_NULL && spans)
        *ttl = (tg_value){.type = TG_TYPE_UINT, .code = TG_CODE_UINT, .as.u64 = lifetime_ms};
    *expiry = (tg_value){0};
}

void tg_sb_copy(const tg_message *message, const char *entity, const tg_sb_history *history,
                int64_t due_ms, tg_buf *out)
{
    const tg_value none = {0};
    const tg_sb_stamps stamps = tg_sb_stamps_of(message);
    char id[ID_SIZE];
    derive_id(message, &stamps, entity, history ? RETRY_PREFIX : REPLAY_PREFIX, id);
    const tg_value first_id = tg_sb_original_id(message);
    const tg_bytes first_entity = tg_sb_original_entity(message, history ? entity : NULL);
    tg_value ttl = tg_message_field(message, TG_FIELD_TTL);
    tg_value expiry = tg_message_field(message, TG_FIELD_ABSOLUTE_EXPIRY_TIME);
    restart_lifetime(message, &stamps, &ttl, &expiry);

    const tg_field_edit fields[] = {
        {TG_FIELD_TTL, ttl},
        {TG_FIELD_FIRST_ACQUIRER, none},
        {TG_FIELD_DELIVERY_COUNT, none},
        {TG_FIELD_MESSAGE_ID, tg_string_value(tg_bytes_of(id))},
        {TG_FIELD_ABSOLUTE_EXPIRY_TIME, expiry},
    };
    tg_map_edit entries[] = {
        [TG_SB_HISTORY_EDITS] = {TG_MESSAGE_ANNOTATIONS, TG_SB_DUE_ANNOTATION,
                                 due_ms ? tg_timestamp_value(due_ms) : none},
        {TG_MESSAGE_ANNOTATIONS, "x-opt-sequence-number", none},
        {TG_MESSAGE_ANNOTATIONS, "x-opt-enqueue-sequence-number", none},
        {TG_MESSAGE_ANNOTATIONS, "x-opt-enqueued-time", none},
        {TG_MESSAGE_ANNOTATIONS, "x-opt-locked-until", none},
        {TG_MESSAGE_ANNOTATIONS, "x-opt-lock-token", none},
        {TG_MESSAGE_ANNOTATIONS, "x-opt-partition-id", none},
        {TG_MESSAGE_ANNOTATIONS, "x-opt-via-partition-key", none},
        {TG_MESSAGE_ANNOTATIONS, "x-opt-deadletter-source", none},
        {TG_MESSAGE_ANNOTATIONS, "x-opt-message-state", none},
        {TG_APPLICATION_PROPERTIES, TG_SB_REASON_PROPERTY, none},
        {TG_APPLICATION_PROPERTIES, TG_SB_DESCRIPTION_PROPERTY, none},
        {TG_APPLICATION_PROPERTIES, TG_SB_ORIGINAL_ID_PROPERTY,
         first_id.type != TG_TYPE_NULL ? first_id : tg_string_value(TG_LITERAL(""))},
        {TG_APPLICATION_PROPERTIES, ENTITY_PROPERTY,
         first_entity.data ? tg_string_value(first_entity) : none},
    };
    tg_sb_history_write(history, entries);
    const tg_rewrite rewrite = {.fields = fields,
                                .field_count = TG_COUNT_OF(fields),
                                .entries = entries,
                                .entry_count = TG_COUNT_OF(entries)};
    tg_message_rewrite(message, &rewrite, out);
}
