#include "brokers/copy.h"

#include "base/inlining.h"
#include "brokers/broker.h"
#include "brokers/marks.h"
#include "policy/judgement.h"
#include "servicebus/wire.h"

#include <ctype.h>
#include <inttypes.h>
#include <openssl/sha.h>
#include <stdio.h>

#define RETRY_PREFIX "tripgate-retry-"
#define REPLAY_PREFIX "tripgate-replay-"
#define DEAD_PREFIX "tripgate-dead-"
#define ENTITY_PROPERTY "tripgate-original-entity"
#define TTL_PROPERTY "tripgate-original-ttl-ms"
#define DEADLINE_PROPERTY "tripgate-deadline"
#define USER_PROPERTY "tripgate-original-user-id"
#define DEAD_USER_PROPERTY "tripgate-user-id" /* unlike the other, handlers are shown this one */

enum {
    ID_SIZE = 64,
    ENTITY_LENGTH_MAX = 400, /* over the longest topic, subscription and dead-letter suffix */
    OWN_EDITS_MAX = TG_HISTORY_EDITS + 12,
};

/* A copy is known by its id, since whoever handles one may pass its properties on to a new message.
 */
static inline bool is_copy(tg_value id)
{
    return TG_UNLIKELY(tg_bytes_starts_with(id.bytes, "tripgate")) &&
           (tg_bytes_starts_with(id.bytes, RETRY_PREFIX) ||
            tg_bytes_starts_with(id.bytes, REPLAY_PREFIX) ||
            tg_bytes_starts_with(id.bytes, DEAD_PREFIX));
}

TG_HOT bool tg_is_copy(const tg_message *message)
{
    return is_copy(tg_message_field(message, TG_FIELD_MESSAGE_ID));
}

tg_value tg_copy_original_id(const tg_message *message)
{
    const tg_value id = tg_message_field(message, TG_FIELD_MESSAGE_ID);
    if (TG_LIKELY(!is_copy(id)))
        return id;
    const tg_value first = tg_message_property(message, TG_ORIGINAL_ID_PROPERTY);
    return first.type != TG_TYPE_NULL ? first : id;
}

tg_bytes tg_copy_original_entity(const tg_message *message, const char *entity)
{
    if (TG_LIKELY(!is_copy(tg_message_field(message, TG_FIELD_MESSAGE_ID))))
        return tg_bytes_of(entity);
    const tg_value first = tg_message_property(message, ENTITY_PROPERTY);
    const bool is_valid =
        first.type == TG_TYPE_STRING && first.bytes.len > 0 && first.bytes.len <= ENTITY_LENGTH_MAX;
    return is_valid ? first.bytes : tg_bytes_of(entity);
}

bool tg_copy_history(const tg_message *message, tg_history *history)
{
    return TG_UNLIKELY(tg_bytes_starts_with(tg_message_field(message, TG_FIELD_MESSAGE_ID).bytes,
                                            RETRY_PREFIX)) &&
           tg_history_read(message, history);
}

/* A copy in the making. What no edit names stays as the sender wrote it. */
typedef struct draft {
    const tg_message *message;
    const tg_broker *broker;
    const char *entity;
    tg_sb_stamps stamps;
    char id[ID_SIZE];
    tg_rewrite rewrite;
    tg_field_edit fields[TG_FIELD_COUNT];
    tg_map_edit entries[2 * TG_MARKS_MAX + OWN_EDITS_MAX];
    tg_mark_edits marks;
} draft;

static const tg_value none;

static void set_field(draft *copy, tg_field field, tg_value value)
{
    copy->fields[copy->rewrite.field_count++] = (tg_field_edit){field, value};
}

static void set_entry(draft *copy, tg_map_section section, const char *name, tg_value value)
{
    TG_ASSERT(copy->rewrite.entry_count < TG_COUNT_OF(copy->entries));
    copy->entries[copy->rewrite.entry_count++] = (tg_map_edit){section, name, value};
}

static void set_property(draft *copy, const char *name, tg_value value)
{
    set_entry(copy, TG_APPLICATION_PROPERTIES, name, value);
}

static tg_value text_or_none(tg_bytes text)
{
    return text.data ? tg_string_value(text) : none;
}

static tg_value either(tg_value first, tg_value second)
{
    return first.type != TG_TYPE_NULL ? first : second;
}

static void begin(draft *copy, const tg_broker *broker, const tg_message *message,
                  const char *entity, tg_mark_fate death)
{
    /* Elsewhere the stamps are those of a broker that the message has left behind. */
    *copy = (draft){message, broker, entity,
                    .stamps = broker->has_locks ? tg_sb_stamps_of(message) : (tg_sb_stamps){0}};
    const tg_mark_fates fates = {broker->ignores_marks ? TG_MARK_KEPT : TG_MARK_MOVED, death};
    tg_marks_edit(message, fates, copy->entries, &copy->marks);
    copy->rewrite = (tg_rewrite){copy->fields, 0, copy->entries, copy->marks.count, {0}};
    set_field(copy, TG_FIELD_FIRST_ACQUIRER, none);
    set_field(copy, TG_FIELD_DELIVERY_COUNT, none);
}

static void finish(draft *copy, tg_buf *out)
{
    tg_message_rewrite(copy->message, &copy->rewrite, out);
    tg_mark_edits_fini(&copy->marks);
}

/* The sequence number holds the partition. The enqueued time tells apart the messages of an entity
 * that was deleted and made again, whose numbers start over. Where there are no numbers, the
 * history's key tells apart messages that are alike. */
static void give_new_id(draft *copy, const char *prefix, const tg_history *history)
{
    const tg_message *message = copy->message;
    const tg_sb_stamps *stamps = &copy->stamps;
    tg_buf identity = {0};
    tg_buf_printf(&identity, "%s\n%" PRId64 "\n", copy->entity + (copy->entity[0] == '/'),
                  stamps->enqueued_ms);
    for (size_t i = 0; i < identity.len; i++)
        identity.data[i] = (char)tolower((unsigned char)identity.data[i]);
    if (stamps->sequence_number == 0 && history)
        tg_buf_printf(&identity, "%" PRIu64 "\n%" PRIu64, history->key,
                      tg_bytes_hash(tg_message_field(message, TG_FIELD_MESSAGE_ID).bytes, 0));
    else if (stamps->sequence_number == 0)
        tg_buf_append(&identity, message->encoded);
    unsigned char digest[SHA256_DIGEST_LENGTH];
    SHA256((const unsigned char *)identity.data, identity.len, digest);
    tg_buf_fini(&identity);

    (void)snprintf(copy->id, ID_SIZE, "%s%" PRId64 "-%08" PRIx32 "%08" PRIx32 "%08" PRIx32, prefix,
                   stamps->sequence_number, tg_amqp_load32(digest), tg_amqp_load32(digest + 4),
                   tg_amqp_load32(digest + 8));
    set_field(copy, TG_FIELD_MESSAGE_ID, tg_string_value(tg_bytes_of(copy->id)));
    set_property(copy, TG_ORIGINAL_ID_PROPERTY,
                 either(tg_copy_original_id(message), tg_string_value(TG_LITERAL(""))));
}

/* A retry copy's first id comes back, with the type that a message id must have. */
static void give_first_id(draft *copy)
{
    if (!is_copy(tg_message_field(copy->message, TG_FIELD_MESSAGE_ID)))
        return;
    tg_value id = tg_copy_original_id(copy->message);
    if (id.type == TG_TYPE_UINT || id.type == TG_TYPE_INT)
        id = (tg_value){.type = TG_TYPE_UINT, .as.u64 = id.as.u64};
    else if (id.bytes.len == 0 ||
             (id.type != TG_TYPE_STRING && id.type != TG_TYPE_BINARY && id.type != TG_TYPE_UUID))
        id = none;
    set_field(copy, TG_FIELD_MESSAGE_ID, id);
    set_property(copy, TG_ORIGINAL_ID_PROPERTY, none);
}

static void set_history(draft *copy, const tg_history *history)
{
    tg_history_write(history, copy->entries + copy->rewrite.entry_count);
    copy->rewrite.entry_count += TG_HISTORY_EDITS;
}

/* Removes what retries have added. The first id comes back too, unless the broker would drop it as
 * a duplicate. */
static void start_afresh(draft *copy, const char *prefix)
{
    if (copy->broker->detects_duplicates)
        give_new_id(copy, prefix, NULL);
    else
        give_first_id(copy);
    set_history(copy, NULL);
    set_property(copy, ENTITY_PROPERTY, none);
    set_field(copy, TG_FIELD_ABSOLUTE_EXPIRY_TIME, none);
}

tg_value tg_copy_original_user(const tg_message *message)
{
    return either(tg_message_field(message, TG_FIELD_USER_ID),
                  tg_message_property(message, USER_PROPERTY));
}

/* RabbitMQ refuses another sender's user id. */
static void set_user(draft *copy, tg_value user)
{
    const bool stays = copy->broker->ignores_marks && user.type == TG_TYPE_BINARY;
    set_field(copy, TG_FIELD_USER_ID, stays ? user : none);
    set_property(copy, USER_PROPERTY, stays ? none : user);
}

/* By a clock that is behind, every retry would be due at once. */
int64_t tg_copy_due_ms(const tg_message *message, tg_copy_timing timing)
{
    const int64_t enqueued_ms = tg_sb_stamps_of(message).enqueued_ms;
    return TG_MAX(timing.now_ms, enqueued_ms) + (int64_t)(timing.delay_ns / TG_MILLISECOND);
}

uint64_t tg_copy_early_ns(const tg_message *copy, int64_t now_ms)
{
    const tg_value due = tg_message_annotation(copy, TG_SB_DUE_ANNOTATION);
    now_ms = tg_copy_due_ms(copy, (tg_copy_timing){.now_ms = now_ms});
    if (due.type != TG_TYPE_TIMESTAMP || now_ms < 0 || due.as.i64 <= now_ms)
        return 0;
    return TG_MIN((uint64_t)(due.as.i64 - now_ms), TG_DEFERRAL_MAX_NS / TG_MILLISECOND) *
           TG_MILLISECOND;
}

/* The time to live that the message came with; 0 if there is none, or it is over the 49 days that a
 * ttl holds. */
static int64_t lifetime_ms(const draft *copy)
{
    const tg_value expiry = tg_message_field(copy->message, TG_FIELD_ABSOLUTE_EXPIRY_TIME);
    const tg_value created = tg_message_field(copy->message, TG_FIELD_CREATION_TIME);
    const int64_t start_ms =
        created.type == TG_TYPE_TIMESTAMP ? created.as.i64 : copy->stamps.enqueued_ms;
    const bool spans = expiry.type == TG_TYPE_TIMESTAMP && start_ms > 0 && expiry.as.i64 > start_ms;
    if (spans && expiry.as.i64 - start_ms > UINT32_MAX)
        return 0;
    const tg_value ttl = tg_message_field(copy->message, TG_FIELD_TTL);
    return ttl.type == TG_TYPE_UINT ? (int64_t)ttl.as.u64 : spans ? expiry.as.i64 - start_ms : 0;
}

/* A number that we wrote into this message as we copied it. 0 if the message is no copy, and merely
 * had a copy's properties passed on to it. */
static int64_t noted(const draft *copy, const char *name, int64_t most)
{
    const bool is_ours =
        is_copy(tg_message_field(copy->message, TG_FIELD_MESSAGE_ID)) ||
        tg_message_property(copy->message, TG_SB_SOURCE_PROPERTY).type != TG_TYPE_NULL;
    int64_t number;
    return is_ours && tg_copy_read_number(copy->message, name, 1, most, &number) ? number : 0;
}

/* The time to live that the sender gave. A retry copy's own ttl is only what was left of it. */
static int64_t first_lifetime_ms(const draft *copy)
{
    const int64_t noted_ms = noted(copy, TTL_PROPERTY, UINT32_MAX);
    return noted_ms ? noted_ms : lifetime_ms(copy);
}

static void note_first_lifetime(draft *copy)
{
    const int64_t whole_ms = first_lifetime_ms(copy);
    set_property(copy, TTL_PROPERTY, whole_ms ? tg_long_value(whole_ms) : none);
}

static void set_ttl(draft *copy, int64_t ttl_ms)
{
    const tg_value ttl = {.type = TG_TYPE_UINT, .code = TG_CODE_UINT, .as.u64 = (uint64_t)ttl_ms};
    set_field(copy, TG_FIELD_TTL, ttl_ms > 0 ? ttl : none);
}

/* Makes the copy expire when the original would have. A broker counts a ttl from when the copy is
 * due, so `due_ms` may be brought forward. Without an enqueued time, the deadline is counted from
 * the message's first arrival here. */
static void keep_deadline(draft *copy, tg_copy_timing timing, int64_t *due_ms)
{
    const int64_t life_ms = lifetime_ms(copy);
    const int64_t enqueued_ms = copy->stamps.enqueued_ms;
    const bool is_stamped = enqueued_ms > 0 && enqueued_ms < TG_YEAR_10000_MS;
    if (life_ms == 0 ||
        (!is_stamped && tg_message_field(copy->message, TG_FIELD_TTL).type == TG_TYPE_NULL))
        return;
    int64_t deadline_ms =
        is_stamped ? enqueued_ms + life_ms : noted(copy, DEADLINE_PROPERTY, TG_YEAR_10000_MS);
    if (deadline_ms == 0)
        deadline_ms = timing.now_ms - (int64_t)(timing.held_ns / TG_MILLISECOND) + life_ms;
    if (is_stamped) /* Service Bus's clients read a ttl from this and the creation time */
        set_field(copy, TG_FIELD_ABSOLUTE_EXPIRY_TIME, none);
    else
        set_property(copy, DEADLINE_PROPERTY, tg_timestamp_value(deadline_ms));
    *due_ms = TG_MIN(*due_ms, deadline_ms - 1);
    set_ttl(copy, TG_MIN(deadline_ms - *due_ms, life_ms));
    note_first_lifetime(copy);
}

void tg_copy_for_retry(const tg_broker *broker, const tg_message *message, const char *entity,
                       const tg_history *history, tg_copy_timing timing, tg_buf *out)
{
    draft copy;
    begin(&copy, broker, message, entity, TG_MARK_MOVED);
    set_history(&copy, history);
    give_new_id(&copy, RETRY_PREFIX, history);
    set_property(&copy, ENTITY_PROPERTY, tg_string_value(tg_copy_original_entity(message, entity)));
    set_user(&copy, tg_copy_original_user(message));
    int64_t due_ms = broker->schedules ? tg_copy_due_ms(message, timing) : timing.now_ms;
    keep_deadline(&copy, timing, &due_ms);
    if (timing.delay_ns > 0)
        set_entry(&copy, TG_MESSAGE_ANNOTATIONS, TG_SB_DUE_ANNOTATION, tg_timestamp_value(due_ms));
    finish(&copy, out);
}

void tg_copy_for_dead_letter(const tg_broker *broker, const tg_message *message, const char *entity,
                             tg_bytes reason, tg_bytes description, tg_buf *out)
{
    draft copy;
    begin(&copy, broker, message, entity, TG_MARK_DROPPED);
    start_afresh(&copy, DEAD_PREFIX);
    set_field(&copy, TG_FIELD_DURABLE, (tg_value){.type = TG_TYPE_BOOL, .as.boolean = true});
    set_ttl(&copy, 0);
    note_first_lifetime(&copy);
    set_property(&copy, DEADLINE_PROPERTY,
                 tg_message_field(message, TG_FIELD_ABSOLUTE_EXPIRY_TIME));
    set_user(&copy, none);
    set_property(
        &copy, DEAD_USER_PROPERTY,
        either(tg_copy_original_user(message), tg_message_property(message, DEAD_USER_PROPERTY)));
    set_property(&copy, TG_SB_REASON_PROPERTY, tg_string_value(reason));
    set_property(&copy, TG_SB_DESCRIPTION_PROPERTY, tg_string_value(description));
    set_property(&copy, TG_SB_SOURCE_PROPERTY,
                 tg_string_value(tg_copy_original_entity(message, entity)));
    finish(&copy, out);
}

void tg_copy_for_replay(const tg_broker *broker, const tg_message *message, const char *entity,
                        const char *run, tg_buf *out)
{
    draft copy;
    begin(&copy, broker, message, entity, TG_MARK_DROPPED);
    start_afresh(&copy, REPLAY_PREFIX);
    set_ttl(&copy, first_lifetime_ms(&copy));
    set_property(&copy, TTL_PROPERTY, none);
    set_property(&copy, DEADLINE_PROPERTY, none);
    set_user(&copy, either(tg_copy_original_user(message),
                           tg_message_property(message, DEAD_USER_PROPERTY)));
    set_property(&copy, DEAD_USER_PROPERTY, none);
    set_property(&copy, TG_SB_REASON_PROPERTY, none);
    set_property(&copy, TG_SB_DESCRIPTION_PROPERTY, none);
    set_property(&copy, TG_SB_SOURCE_PROPERTY, none);
    set_property(&copy, TG_RUN_PROPERTY, text_or_none(tg_bytes_of(run)));
    finish(&copy, out);
}

void tg_copy_for_requeue(const tg_broker *broker, const tg_message *message, const char *run,
                         tg_buf *out)
{
    draft copy;
    begin(&copy, broker, message, NULL, TG_MARK_KEPT);
    set_user(&copy, tg_copy_original_user(message));
    set_property(&copy, TG_RUN_PROPERTY, text_or_none(tg_bytes_of(run)));
    finish(&copy, out);
}
