#include "handlers/metadata.h"

#include "base/flags.h"
#include "brokers/copy.h"
#include "servicebus/wire.h"

#define NAMES(header, member, variable)                                                            \
    {                                                                                              \
        {header ": ", sizeof(header) + 1}, {",\"" member "\":", sizeof(member) + 3},               \
            "TRIPGATE_" variable                                                                   \
    }

const tg_fact_name tg_fact_names[TG_FACT_COUNT] = {
    [TG_FACT_ATTEMPT] = NAMES("Tripgate-Attempt", "attempt", "ATTEMPT"),
    [TG_FACT_SOURCE] = NAMES("Tripgate-Source", "source", "SOURCE"),
    [TG_FACT_ID] = NAMES("Tripgate-Message-Id", "id", "MESSAGE_ID"),
    [TG_FACT_CONTENT_TYPE] = NAMES("Content-Type", "content_type", "CONTENT_TYPE"),
    [TG_FACT_CONTENT_ENCODING] =
        NAMES("Tripgate-Content-Encoding", "content_encoding", "CONTENT_ENCODING"),
    [TG_FACT_SESSION_ID] = NAMES("Tripgate-Session-Id", "session_id", "SESSION_ID"),
    [TG_FACT_CORRELATION_ID] = NAMES("Tripgate-Correlation-Id", "correlation_id", "CORRELATION_ID"),
    [TG_FACT_SUBJECT] = NAMES("Tripgate-Subject", "subject", "SUBJECT"),
    [TG_FACT_TO] = NAMES("Tripgate-To", "to", "TO"),
    [TG_FACT_REPLY_TO] = NAMES("Tripgate-Reply-To", "reply_to", "REPLY_TO"),
    [TG_FACT_REPLY_SESSION_ID] =
        NAMES("Tripgate-Reply-Session-Id", "reply_session_id", "REPLY_SESSION_ID"),
    [TG_FACT_USER_ID] = NAMES("Tripgate-User-Id", "user_id", "USER_ID"),
    [TG_FACT_PARTITION_KEY] = NAMES("Tripgate-Partition-Key", "partition_key", "PARTITION_KEY"),
    [TG_FACT_SEQUENCE_NUMBER] =
        NAMES("Tripgate-Sequence-Number", "sequence_number", "SEQUENCE_NUMBER"),
    [TG_FACT_DELIVERY_COUNT] = NAMES("Tripgate-Delivery-Count", "delivery_count", "DELIVERY_COUNT"),
    [TG_FACT_CREATED_AT] = NAMES("Tripgate-Created-At", "created_at", "CREATED_AT"),
    [TG_FACT_ENQUEUED_AT] = NAMES("Tripgate-Enqueued-At", "enqueued_at", "ENQUEUED_AT"),
    [TG_FACT_EXPIRES_AT] = NAMES("Tripgate-Expires-At", "expires_at", "EXPIRES_AT"),
    [TG_FACT_TTL_MS] = NAMES("Tripgate-Ttl-Ms", "ttl_ms", "TTL_MS"),
    [TG_FACT_EXCHANGE] = NAMES("Tripgate-Exchange", "exchange", "EXCHANGE"),
    [TG_FACT_ROUTING_KEY] = NAMES("Tripgate-Routing-Key", "routing_key", "ROUTING_KEY"),
    [TG_FACT_TYPE] = NAMES("Tripgate-Type", "type", "TYPE"),
    [TG_FACT_APP_ID] = NAMES("Tripgate-App-Id", "app_id", "APP_ID"),
};

/* Facts */

static inline bool has(const tg_fact_sheet *facts, tg_fact fact)
{
    return facts->present >> fact & 1;
}

static inline void forget(tg_fact_sheet *facts, tg_fact fact)
{
    facts->present &= ~(1U << fact);
}

static inline void forget_if_empty(tg_fact_sheet *facts, tg_fact fact)
{
    if (has(facts, fact) && tg_value_is_bytes(facts->values[fact]) &&
        facts->values[fact].bytes.len == 0)
        forget(facts, fact);
}

static bool body_is_json(const tg_message *message)
{
    const tg_body_kind kind = tg_message_body_kind(message);
    size_t position = 0;
    tg_value value;
    return kind == TG_BODY_SEQUENCE ||
           (kind == TG_BODY_VALUE && tg_message_body_section(message, &position, &value) &&
            value.type != TG_TYPE_NULL && value.type != TG_TYPE_STRING &&
            value.type != TG_TYPE_BINARY);
}

static void read_fields(tg_fact_sheet *facts, const tg_message *message)
{
    static const struct {
        tg_field field;
        tg_fact fact;
    } fields[] = {
        {TG_FIELD_TTL, TG_FACT_TTL_MS},
        {TG_FIELD_DELIVERY_COUNT, TG_FACT_DELIVERY_COUNT},
        {TG_FIELD_USER_ID, TG_FACT_USER_ID},
        {TG_FIELD_TO, TG_FACT_TO},
        {TG_FIELD_SUBJECT, TG_FACT_SUBJECT},
        {TG_FIELD_REPLY_TO, TG_FACT_REPLY_TO},
        {TG_FIELD_CORRELATION_ID, TG_FACT_CORRELATION_ID},
        {TG_FIELD_CONTENT_TYPE, TG_FACT_CONTENT_TYPE},
        {TG_FIELD_CONTENT_ENCODING, TG_FACT_CONTENT_ENCODING},
        {TG_FIELD_ABSOLUTE_EXPIRY_TIME, TG_FACT_EXPIRES_AT},
        {TG_FIELD_CREATION_TIME, TG_FACT_CREATED_AT},
        {TG_FIELD_GROUP_ID, TG_FACT_SESSION_ID},
        {TG_FIELD_REPLY_TO_GROUP_ID, TG_FACT_REPLY_SESSION_ID},
    };
#pragma GCC unroll 13
    for (size_t i = 0; i < TG_COUNT_OF(fields); i++)
        if (tg_message_has_field(message, fields[i].field))
            tg_facts_set(facts, fields[i].fact, tg_message_field(message, fields[i].field));
    forget_if_empty(facts, TG_FACT_CONTENT_ENCODING);
    forget_if_empty(facts, TG_FACT_CONTENT_TYPE);
    if (!has(facts, TG_FACT_CONTENT_TYPE) && body_is_json(message))
        tg_facts_set(facts, TG_FACT_CONTENT_TYPE, tg_string_value(TG_LITERAL("application/json")));
}

#define IS(key, literal) tg_bytes_equal(key, TG_LITERAL(literal))

/* What an annotation is, if it is no fact. */
enum {
    BROKERS_OWN = TG_FACT_COUNT,
    X_HEADER,
};

static inline unsigned meaning_of(tg_bytes key)
{
    if (tg_bytes_starts_with(key, "x-opt-"))
        return IS(key, "x-opt-sequence-number") ? TG_FACT_SEQUENCE_NUMBER
               : IS(key, "x-opt-enqueued-time") ? TG_FACT_ENQUEUED_AT
               : IS(key, "x-opt-partition-key") ? TG_FACT_PARTITION_KEY
                                                : BROKERS_OWN;
    if (IS(key, "x-exchange"))
        return TG_FACT_EXCHANGE;
    if (IS(key, "x-routing-key"))
        return TG_FACT_ROUTING_KEY;
    if (IS(key, "x-basic-type"))
        return TG_FACT_TYPE;
    if (IS(key, "x-delivery-count"))
        return TG_FACT_DELIVERY_COUNT;
    return tg_bytes_starts_with(key, "x-") && !IS(key, "x-acquired-count") ? X_HEADER : BROKERS_OWN;
}

static inline bool read_key(tg_cursor *map, tg_value *key)
{
    if (map->at == map->end)
        return false;
    if (map->at[0] != TG_CODE_SYMBOL8)
        return tg_cursor_read(map, key);
    *key = (tg_value){.type = TG_TYPE_SYMBOL, .bytes = {(const char *)map->at + 2, map->at[1]}};
    map->at += 2 + key->bytes.len; /* the message has been checked */
    return true;
}

static void read_annotations(tg_fact_sheet *facts, const tg_message *message)
{
    tg_cursor map = tg_cursor_of(tg_message_map(message, TG_MESSAGE_ANNOTATIONS).bytes);
    for (tg_value key; read_key(&map, &key);) {
        const unsigned meaning = meaning_of(key.bytes);
        facts->has_x_headers |= meaning == X_HEADER;
        if (meaning >= TG_FACT_COUNT ? !tg_cursor_skip(&map)
                                     : !tg_cursor_read(&map, &facts->values[meaning]))
            return;
        if (meaning < TG_FACT_COUNT && facts->values[meaning].type != TG_TYPE_NULL)
            facts->present |= 1U << meaning;
    }
}

/* A sender may put any type in these fields. The sum is unsigned, so at worst it is nonsense, never
 * undefined. */
static void settle_expiry(tg_fact_sheet *facts)
{
    if (has(facts, TG_FACT_TTL_MS) && has(facts, TG_FACT_ENQUEUED_AT) &&
        !has(facts, TG_FACT_EXPIRES_AT))
        tg_facts_set(facts, TG_FACT_EXPIRES_AT,
                     tg_timestamp_value((int64_t)(facts->values[TG_FACT_ENQUEUED_AT].as.u64 +
                                                  facts->values[TG_FACT_TTL_MS].as.u64)));
    if (has(facts, TG_FACT_EXPIRES_AT))
        forget(facts, TG_FACT_TTL_MS);
}

/* RabbitMQ has no sessions, and puts AMQP 0-9-1's app id where the session id would be. */
static void settle_rabbitmq_facts(tg_fact_sheet *facts, const tg_message *message)
{
    /* A retry copy's annotations give the copy's own routing, so use the original's, which the copy
     * has saved. */
    const tg_value key = tg_message_property(message, TG_MOVED_ANNOTATION_PREFIX "x-routing-key");
    if (TG_UNLIKELY(key.type != TG_TYPE_NULL)) {
        tg_facts_set(facts, TG_FACT_ROUTING_KEY, key);
        tg_facts_set(facts, TG_FACT_EXCHANGE,
                     tg_message_property(message, TG_MOVED_ANNOTATION_PREFIX "x-exchange"));
        tg_facts_set(facts, TG_FACT_USER_ID, tg_copy_original_user(message));
    }
    if (!has(facts, TG_FACT_SEQUENCE_NUMBER)) {
        tg_facts_set(facts, TG_FACT_APP_ID, tg_facts_get(facts, TG_FACT_SESSION_ID));
        forget(facts, TG_FACT_SESSION_ID);
    }
}

/* A copy that has been dead-lettered is no longer a retry. */
static void settle_copy_facts(tg_fact_sheet *facts, const tg_metadata *metadata)
{
    const tg_message *message = metadata->message;
    if (tg_message_property(message, TG_SB_REASON_PROPERTY).type == TG_TYPE_NULL)
        facts->values[TG_FACT_SOURCE].bytes = tg_copy_original_entity(message, metadata->source);
    tg_facts_set(facts, TG_FACT_USER_ID, tg_copy_original_user(message));
}

static inline tg_value count_value(uint64_t count)
{
    return (tg_value){.type = TG_TYPE_UINT, .as.u64 = count};
}

void tg_facts_read(tg_fact_sheet *facts, const tg_metadata *metadata)
{
    const tg_message *message = metadata->message;
    facts->present = 0;
    facts->has_x_headers = false;
    tg_facts_set(facts, TG_FACT_ATTEMPT, count_value(metadata->attempt));
    tg_facts_set(facts, TG_FACT_SOURCE, tg_string_value(tg_bytes_of(metadata->source)));
    tg_facts_set(facts, TG_FACT_ID, metadata->id);
    forget_if_empty(facts, TG_FACT_ID);
    read_fields(facts, message);
    read_annotations(facts, message);
    tg_facts_set(facts, TG_FACT_DELIVERY_COUNT,
                 count_value(tg_facts_get(facts, TG_FACT_DELIVERY_COUNT).as.u64 + 1));
    settle_expiry(facts);
    if (has(facts, TG_FACT_EXCHANGE) && has(facts, TG_FACT_ROUTING_KEY))
        settle_rabbitmq_facts(facts, message);
    if (TG_UNLIKELY(tg_is_copy(message)))
        settle_copy_facts(facts, metadata);
    if (tg_facts_get(facts, TG_FACT_USER_ID).type == TG_TYPE_BINARY)
        facts->values[TG_FACT_USER_ID].type =
            TG_TYPE_STRING; /* a name, though AMQP has it binary */
    facts->shown = facts->present & ~metadata->shown.hidden_facts;
}

/* Choices */

typedef enum extent {
    ALL,
    NONE,
    NAMED,
} extent;

static bool read_extent(const char *flag, const tg_strings *words, extent *found, tg_error *error)
{
    *found = words->count > 0 ? NAMED : ALL;
    for (size_t i = 0; i < words->count; i++) {
        const tg_bytes word = tg_bytes_of(words->items[i]);
        if (!tg_bytes_is_nocase(word, "all") && !tg_bytes_is_nocase(word, "none"))
            continue;
        if (words->count > 1)
            return tg_fail(error, TG_ERROR_INVALID, "%s: %s cannot go with other values", flag,
                           words->items[i]);
        *found = tg_bytes_is_nocase(word, "all") ? ALL : NONE;
    }
    return true;
}

static tg_bytes bare_member(tg_fact fact)
{
    const tg_bytes member = tg_fact_names[fact].member;
    return (tg_bytes){member.data + strlen(",\""), member.len - strlen(",\"\":")};
}

/* A field goes by the name of its member, or by that of its header. */
static bool show_field(tg_metadata_choice *choice, const char *typed, tg_error *error)
{
    for (tg_fact fact = 0; fact < TG_FACT_COUNT; fact++) {
        tg_bytes header = tg_fact_names[fact].header;
        header.len -= strlen(": ");
        if (tg_flag_name_is(bare_member(fact), typed) || tg_flag_name_is(header, typed) ||
            (tg_strip_prefix(&header, "Tripgate-") && tg_flag_name_is(header, typed))) {
            choice->hidden_facts &= ~(1U << fact);
            return true;
        }
    }
    tg_buf names = {0};
    for (tg_fact fact = 0; fact < TG_FACT_COUNT; fact++)
        tg_buf_printf(&names, " %.*s", TG_BYTES_ARGS(bare_member(fact)));
    (void)tg_fail(
        error, TG_ERROR_INVALID,
        "--fields: there is no field '%.64s'. The body always comes, --properties chooses among "
        "application properties, and the fields are:%s",
        typed, names.data);
    tg_buf_fini(&names);
    return false;
}

bool tg_metadata_choice_init(tg_metadata_choice *choice, const tg_strings *fields,
                             const tg_strings *properties, tg_error *error)
{
    extent of_fields, of_properties;
    if (!read_extent("--fields", fields, &of_fields, error) ||
        !read_extent("--properties", properties, &of_properties, error))
        return false;
    *choice = (tg_metadata_choice){.hidden_facts = of_fields == ALL ? 0 : UINT32_MAX,
                                   .limits_properties = of_properties != ALL,
                                   .properties = of_properties == NAMED ? properties : NULL};
    for (size_t i = 0; of_fields == NAMED && i < fields->count; i++)
        if (!show_field(choice, fields->items[i], error))
            return false;
    return true;
}

/* Properties */

static bool is_chosen(const tg_strings *names, tg_value key)
{
    for (size_t i = 0; names && i < names->count; i++)
        if (tg_bytes_is_nocase(key.bytes, names->items[i]))
            return true;
    return false;
}

/* Whether a handler sees this "tripgate-" property. It sees a dead letter's source and user id, and
 * whatever a copy has moved, whose key gets its original name back. */
static bool reveal(tg_bytes *key)
{
    if (tg_strip_prefix(key, TG_MOVED_ANNOTATION_PREFIX))
        return meaning_of(*key) == X_HEADER;
    return tg_strip_prefix(key, TG_MOVED_PROPERTY_PREFIX) || IS(*key, TG_SB_SOURCE_PROPERTY) ||
           IS(*key, "tripgate-user-id");
}

static inline bool next_of_all(tg_properties *properties, tg_value *key, tg_value *value)
{
    while (read_key(&properties->x_headers, key) && tg_cursor_read(&properties->x_headers, value))
        if (meaning_of(key->bytes) == X_HEADER)
            return true;
    while (read_key(&properties->rest, key) && tg_cursor_read(&properties->rest, value)) {
        tg_trace_notice(&properties->trace, key->bytes, *value);
        if (TG_LIKELY(!tg_bytes_starts_with(key->bytes, "tripgate-")) || reveal(&key->bytes))
            return true;
    }
    return false;
}

bool tg_properties_next(tg_properties *properties, tg_value *key, tg_value *value)
{
    while (next_of_all(properties, key, value))
        if (TG_LIKELY(!properties->shown.limits_properties) ||
            is_chosen(properties->shown.properties, *key))
            return true;
    return false;
}

bool tg_append_value(tg_buf *out, size_t (*write)(tg_value, char *, size_t), tg_value value,
                     size_t limit)
{
    char *end = tg_buf_reserve(out, 1);
    const size_t room = out->capacity - out->len;
    const size_t length = write(value, end, room);
    if (out->len + length > limit)
        return false;
    if (length >= room)
        (void)write(value, tg_buf_reserve(out, length + 1), length + 1);
    out->len += length;
    return true;
}
