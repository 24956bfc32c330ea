/* The operations of ENTITY/$management. Each checks all of its request before it acts. */
#include "amqp/formats.h"
#include "broker/links.h"

#include <inttypes.h>

enum {
    PEEK_MAX = 250
};

static bool read_field(broker_request *request, const char *name, uint8_t code, tg_value *value)
{
    return broker_read_entry(request, request->body, name, code, true, value);
}

static bool read_option(broker_request *request, const char *name, uint8_t code, tg_value *value)
{
    return broker_read_entry(request, request->body, name, code, false, value);
}

static bool read_array(broker_request *request, const char *name, uint8_t item_code,
                       tg_value *array)
{
    if (!read_field(request, name, TG_CODE_ARRAY8, array))
        return false;
    tg_items items = tg_value_items(*array);
    tg_value first = {0};
    tg_items_next(&items, &first);
    return broker_expect(request->broker, name, first, item_code, true, &request->refusal);
}

static void put_key(pn_data_t *reply, const char *key)
{
    pn_data_put_string(reply, tg_pn_bytes(tg_bytes_of(key)));
}

/* Starts a map, and leaves the value of its first entry to the caller. */
static pn_data_t *start_map(pn_data_t *reply, const char *key)
{
    pn_data_put_map(reply);
    pn_data_enter(reply);
    put_key(reply, key);
    return reply;
}

static void start_array(broker_request *request, const char *key, pn_type_t type)
{
    pn_data_put_array(start_map(request->reply, key), false, type);
    pn_data_enter(request->reply);
}

static bool answer_empty(broker_request *request, const char *condition)
{
    request->status = 204;
    return !request->broker->config.switches.empty_is_not_found ||
           broker_refuse(request->broker, &request->refusal, condition, "There are no more.");
}

static void start_message_list(broker_request *request)
{
    pn_data_put_list(start_map(request->reply, "messages"));
    pn_data_enter(request->reply);
}

/* Returns the size of the message. */
static size_t put_message(pn_data_t *reply, const broker_message *message, bool with_token)
{
    tg_buf encoded = {0};
    broker_message_encode(&message->info, &encoded);
    pn_data_put_binary(start_map(reply, "message"), tg_pn_bytes(tg_buf_bytes(&encoded)));
    if (with_token) {
        pn_uuid_t token;
        broker_lock_token(message->lock, token.bytes);
        put_key(reply, "lock-token");
        pn_data_put_uuid(reply, token);
    }
    pn_data_exit(reply);
    size_t size = encoded.len;
    tg_buf_fini(&encoded);
    return size;
}

/* A request that names a receiver's link keeps that link from being found idle. */
static void touch_if_named(const broker_request *request, broker_consumer *consumer)
{
    tg_value name = tg_message_property(request->message, "associated-link-name");
    if (consumer && tg_bytes_equal(name.bytes, tg_amqp_link_name(consumer->link.amqp)))
        broker_link_touch(&consumer->link);
}

static bool refuse_lost_lock(broker_request *request)
{
    return broker_refuse_lost_lock(request->link->entity, &request->refusal);
}

/* The session that the request names, if a link of its connection holds it; else NULL. */
static broker_session *held_session(broker_request *request)
{
    tg_value id;
    if (!read_field(request, "session-id", TG_CODE_STRING8, &id))
        return NULL;
    broker_session *session = broker_session_find(request->link->entity, id.bytes);
    if (!session || !session->locked || !session->consumer ||
        session->consumer->link.conn != request->link->conn) {
        refuse_lost_lock(request);
        return NULL;
    }
    touch_if_named(request, session->consumer);
    return session;
}

static size_t count_live_locks(const broker_entity *entity, tg_value tokens)
{
    size_t live = 0;
    tg_items items = tg_value_items(tokens);
    for (tg_value token; tg_items_next(&items, &token);)
        live += broker_lock_find(entity, token.bytes) != NULL;
    return live;
}

static bool renew_lock(broker_request *request)
{
    const broker_entity *entity = request->link->entity;
    tg_value tokens;
    if (!read_array(request, "lock-tokens", TG_CODE_UUID, &tokens))
        return false;
    if (entity->config.sessions)
        return broker_refuse(request->broker, &request->refusal, "amqp:not-allowed",
                             "A message in a session has no lock of its own to renew.");
    if (request->broker->config.switches.partitioned && tokens.as.u64 > 1)
        return broker_refuse(request->broker, &request->refusal, "amqp:not-allowed",
                             "Batching lock tokens for different partitions is not supported for "
                             "an entity with partitioning enabled.");
    size_t needed = request->broker->config.switches.stale_token_spares_batch ? 1 : tokens.as.u64;
    if (count_live_locks(entity, tokens) < needed)
        return refuse_lost_lock(request);

    start_array(request, "expirations", PN_TIMESTAMP);
    tg_items items = tg_value_items(tokens);
    for (tg_value token; tg_items_next(&items, &token);) {
        broker_lock *lock = broker_lock_find(entity, token.bytes);
        if (lock) {
            broker_lock_renew(lock);
            request->link->entity->stats.renewals++;
            touch_if_named(request, lock->consumer);
        }
        pn_data_put_timestamp(request->reply,
                              lock ? broker_wall_ms(request->broker, lock->expires_ns) : 0);
    }
    return true;
}

static bool renew_session_lock(broker_request *request)
{
    broker_session *session = held_session(request);
    if (!session)
        return false;
    broker_session_lock(session);
    session->entity->stats.renewals++;
    pn_data_put_timestamp(start_map(request->reply, "expiration"),
                          broker_wall_ms(request->broker, session->expiry.due_ns));
    return true;
}

static bool get_session_state(broker_request *request)
{
    const broker_session *session = held_session(request);
    if (!session)
        return false;
    start_map(request->reply, "session-state");
    if (session->has_state)
        pn_data_put_binary(request->reply, tg_pn_bytes(tg_buf_bytes(&session->state)));
    else
        pn_data_put_null(request->reply);
    return true;
}

static bool set_session_state(broker_request *request)
{
    broker_session *session = held_session(request);
    tg_value state;
    if (!session || !read_option(request, "session-state", TG_CODE_BINARY8, &state))
        return false;
    session->has_state = state.type != TG_TYPE_NULL;
    tg_buf_reset(&session->state, 0);
    tg_buf_append(&session->state, state.bytes);
    return true;
}

static bool read_scheduled(broker_request *request, tg_value entry, tg_message *view)
{
    broker *self = request->broker;
    static const char *const texts[] = {"message-id", "session-id", "partition-key",
                                        "via-partition-key"};
    if (!broker_expect(self, "messages", entry, TG_CODE_MAP8, true, &request->refusal))
        return false;
    tg_value value;
    for (size_t i = 0; i < TG_COUNT_OF(texts); i++) {
        if (!broker_read_entry(request, entry, texts[i], TG_CODE_STRING8, false, &value))
            return false;
    }
    const char *when = "x-opt-scheduled-enqueue-time";
    return broker_read_entry(request, entry, "message", TG_CODE_BINARY8, true, &value) &&
           broker_check_message(request->link->entity, value.bytes, view, &request->refusal) &&
           broker_expect(self, when, tg_message_annotation(view, when), TG_CODE_TIMESTAMP, true,
                         &request->refusal);
}

/* Checks each of the messages, and with `commit` takes them in. */
static bool schedule_each(broker_request *request, tg_value messages, bool commit)
{
    tg_items items = tg_value_items(messages);
    for (tg_value entry; tg_items_next(&items, &entry);) {
        tg_message view = {0};
        if (!read_scheduled(request, entry, &view))
            return false;
        if (commit)
            pn_data_put_long(request->reply, broker_ingest(request->link->entity, &view));
        tg_message_fini(&view);
    }
    return true;
}

static bool schedule_message(broker_request *request)
{
    broker_entity *entity = request->link->entity;
    tg_value messages;
    if (!read_field(request, "messages", TG_CODE_LIST8, &messages) ||
        !broker_check_target(entity, &request->refusal) ||
        !broker_check_send(entity, messages.bytes.len, &request->refusal))
        return false;
    start_array(request, "sequence-numbers", PN_LONG);
    return schedule_each(request, messages, false) && schedule_each(request, messages, true);
}

static broker_message *find_message(broker_entity *entity, const broker_session *session,
                                    int64_t sequence_number, broker_message_state state)
{
    broker_message *message = broker_seek(entity, session, sequence_number);
    bool found =
        message && message->info.sequence_number == sequence_number && message->info.state == state;
    return found ? message : NULL;
}

/* Reads the request's sequence numbers, which must all be those of messages in this state. */
static bool read_sequence_numbers(broker_request *request, const broker_session *session,
                                  broker_message_state state, tg_items *numbers)
{
    tg_value array;
    if (!read_array(request, "sequence-numbers", TG_CODE_LONG, &array))
        return false;
    *numbers = tg_value_items(array);
    tg_items items = *numbers;
    for (tg_value number; tg_items_next(&items, &number);) {
        if (!find_message(request->link->entity, session, number.as.i64, state))
            return broker_refuse(
                request->broker, &request->refusal, "com.microsoft:message-not-found",
                "There is no %s message with the sequence number %" PRId64 ".",
                state == BROKER_STATE_DEFERRED ? "deferred" : "scheduled", number.as.i64);
    }
    return true;
}

static bool cancel_scheduled_message(broker_request *request)
{
    tg_items numbers;
    if (!read_sequence_numbers(request, NULL, BROKER_STATE_SCHEDULED, &numbers))
        return false;
    for (tg_value number; tg_items_next(&numbers, &number);) {
        broker_message *message =
            find_message(request->link->entity, NULL, number.as.i64, BROKER_STATE_SCHEDULED);
        if (message) { /* unless its number was given twice */
            tg_timer_cancel(request->broker->sched, &message->due);
            broker_finish(message, BROKER_CANCELLED);
        }
    }
    return true;
}

/* The broker keeps no update times, so it ignores `last-updated-time` and lists every session that
 * has state. */
static bool get_message_sessions(broker_request *request)
{
    tg_value since;
    tg_value skip;
    tg_value top;
    if (!read_field(request, "last-updated-time", TG_CODE_TIMESTAMP, &since) ||
        !read_field(request, "skip", TG_CODE_INT, &skip) ||
        !read_field(request, "top", TG_CODE_INT, &top))
        return false;
    if (skip.as.i64 < 0)
        return broker_refuse(request->broker, &request->refusal,
                             "com.microsoft:argument-out-of-range", "'skip' must not be negative.");
    int64_t position = -skip.as.i64;
    for (const broker_session *session = request->link->entity->sessions;
         session && position < top.as.i64; session = session->hh.next) {
        if (session->has_state && position == 0)
            start_array(request, "sessions-ids", PN_STRING);
        if (session->has_state && position++ >= 0)
            pn_data_put_string(request->reply, tg_pn_bytes(tg_buf_bytes(&session->id)));
    }
    return position > 0 || answer_empty(request, "com.microsoft:session-not-found");
}

/* Picks a partition at random, as if it had answered first, and returns its oldest message from
 * sequence number `from` on. */
static const broker_message *seek_any_partition(broker_entity *entity, int64_t from)
{
    const broker_message *chosen = NULL;
    uint64_t rivals = 0;
    for (const broker_message *first; (first = broker_seek(entity, NULL, from));) {
        if (tg_random_next(&entity->broker->sched->random) % ++rivals == 0)
            chosen = first;
        from = ((first->info.sequence_number >> 48) + 1) << 48;
    }
    return chosen;
}

static bool peek_message(broker_request *request)
{
    broker_entity *entity = request->link->entity;
    tg_value from;
    tg_value count;
    tg_value session_id;
    if (!read_field(request, "from-sequence-number", TG_CODE_LONG, &from) ||
        !read_field(request, "message-count", TG_CODE_INT, &count) ||
        !read_option(request, "session-id", TG_CODE_STRING8, &session_id))
        return false;
    if (count.as.i64 < 1)
        return broker_refuse(request->broker, &request->refusal,
                             "com.microsoft:argument-out-of-range",
                             "'message-count' must be at least 1.");
    const broker_session *session = broker_session_find(entity, session_id.bytes);
    bool unknown_session = session_id.type != TG_TYPE_NULL && !session;
    const broker_message *message =
        unknown_session ? NULL : broker_seek(entity, session, from.as.i64);
    if (!message)
        return answer_empty(request, "com.microsoft:message-not-found");
    if (request->broker->config.switches.partitioned && !session) {
        message = seek_any_partition(entity, from.as.i64);
        count.as.i64 = 1;
    }
    start_message_list(request);
    size_t size = 0;
    for (int64_t left = TG_MIN(count.as.i64, PEEK_MAX);
         message && left > 0 && size < broker_max_message_size(request->broker); left--) {
        size += put_message(request->reply, message, false);
        message = broker_seek(entity, session, message->info.sequence_number + 1);
    }
    return true;
}

static void enter_described_list(pn_data_t *reply, uint64_t descriptor)
{
    pn_data_put_described(reply);
    pn_data_enter(reply);
    pn_data_put_ulong(reply, descriptor);
    pn_data_put_list(reply);
    pn_data_enter(reply);
}

static void exit_described_list(pn_data_t *reply)
{
    pn_data_exit(reply);
    pn_data_exit(reply);
}

static bool enumerate_rules(broker_request *request)
{
    static const uint64_t rule = 0x13700000004, empty_action = 0x13700000005,
                          sql_filter = 0x1370000006;
    const char *addressee = request->link->entity->addressee;
    tg_value skip;
    tg_value top;
    if (!read_field(request, "skip", TG_CODE_INT, &skip) ||
        !read_field(request, "top", TG_CODE_INT, &top))
        return false;
    pn_data_t *reply = start_map(request->reply, "rules");
    pn_data_put_list(reply);
    if (!addressee || skip.as.i64 > 0 || top.as.i64 < 1)
        return true;
    char *filter = tg_format("user.To = '%s'", addressee), *name = tg_format("to-%s", addressee);
    pn_data_enter(reply);
    enter_described_list(start_map(reply, "rule-description"), rule);
    enter_described_list(reply, sql_filter);
    pn_data_put_string(reply, tg_pn_bytes(tg_bytes_of(filter)));
    exit_described_list(reply);
    enter_described_list(reply, empty_action);
    exit_described_list(reply);
    pn_data_put_string(reply, tg_pn_bytes(tg_bytes_of(name)));
    free(filter);
    free(name);
    return true;
}

static bool read_settle_mode(broker_request *request, bool *peek_lock)
{
    /* The documentation has a ubyte, and the official clients send a uint. */
    tg_value mode = tg_value_find(request->body, "receiver-settle-mode");
    if (mode.code != TG_CODE_UBYTE &&
        !read_field(request, "receiver-settle-mode", TG_CODE_UINT, &mode))
        return false;
    *peek_lock = mode.as.u64 != 0;
    return true;
}

static bool receive_by_sequence_number(broker_request *request)
{
    broker_entity *entity = request->link->entity;
    const broker_session *session = entity->config.sessions ? held_session(request) : NULL;
    bool peek_lock;
    tg_items numbers;
    if ((entity->config.sessions && !session) || !read_settle_mode(request, &peek_lock) ||
        !read_sequence_numbers(request, session, BROKER_STATE_DEFERRED, &numbers))
        return false;
    start_message_list(request);
    for (tg_value number; tg_items_next(&numbers, &number);) {
        broker_message *message =
            find_message(entity, session, number.as.i64, BROKER_STATE_DEFERRED);
        if (!message) /* its number was given twice */
            continue;
        if (peek_lock)
            broker_lock_new(message);
        put_message(request->reply, message, peek_lock);
        broker_tell(message, BROKER_DELIVERED);
        if (!peek_lock)
            broker_finish(message, BROKER_COMPLETED);
    }
    return true;
}

static bool read_settlement(broker_request *request, broker_settlement *settlement)
{
    static const struct {
        const char *status;
        broker_fate fate;
    } fates[] = {{"completed", BROKER_COMPLETED},
                 {"abandoned", BROKER_ABANDONED},
                 {"defered", BROKER_DEFERRED}, /* as Service Bus spells it */
                 {"suspended", BROKER_DEAD_LETTERED}};
    tg_value status;
    tg_value reason;
    tg_value description;
    tg_value properties;
    if (!read_field(request, "disposition-status", TG_CODE_STRING8, &status) ||
        !read_option(request, "deadletter-reason", TG_CODE_STRING8, &reason) ||
        !read_option(request, "deadletter-description", TG_CODE_STRING8, &description) ||
        !read_option(request, "properties-to-modify", TG_CODE_MAP8, &properties))
        return false;
    for (size_t i = 0; i < TG_COUNT_OF(fates); i++) {
        *settlement =
            (broker_settlement){fates[i].fate, properties, reason.bytes, description.bytes};
        if (tg_bytes_is(status.bytes, fates[i].status))
            return true;
    }
    return broker_refuse(request->broker, &request->refusal, "com.microsoft:argument-error",
                         "'%.*s' is no disposition-status.", TG_BYTES_ARGS(status.bytes));
}

static bool update_disposition(broker_request *request)
{
    const broker_entity *entity = request->link->entity;
    tg_value tokens;
    broker_settlement settlement;
    if (request->broker->config.switches.no_update_disposition)
        return broker_refuse(request->broker, &request->refusal, "amqp:not-allowed",
                             "A message can only be settled on its link.");
    if (!read_array(request, "lock-tokens", TG_CODE_UUID, &tokens) ||
        !read_settlement(request, &settlement))
        return false;
    if (count_live_locks(entity, tokens) < tokens.as.u64)
        return refuse_lost_lock(request);
    tg_items items = tg_value_items(tokens);
    for (tg_value token; tg_items_next(&items, &token);) {
        broker_lock *lock = broker_lock_find(entity, token.bytes);
        if (lock && !broker_settle(lock, &settlement, &request->refusal))
            return false;
    }
    return true;
}

typedef struct operation {
    const char *name;
    bool (*serve)(broker_request *request);
    unsigned rights;
} operation;

static const operation *find_operation(tg_bytes name)
{
    static const operation operations[] = {
        {"com.microsoft:renew-lock", renew_lock, BROKER_LISTEN},
        {"com.microsoft:renew-session-lock", renew_session_lock, BROKER_LISTEN},
        {"com.microsoft:get-session-state", get_session_state, BROKER_LISTEN},
        {"com.microsoft:set-session-state", set_session_state, BROKER_LISTEN},
        {"com.microsoft:get-message-sessions", get_message_sessions, BROKER_LISTEN},
        {"com.microsoft:schedule-message", schedule_message, BROKER_SEND},
        {"com.microsoft:cancel-scheduled-message", cancel_scheduled_message, BROKER_SEND},
        {"com.microsoft:peek-message", peek_message, BROKER_LISTEN},
        {"com.microsoft:enumerate-rules", enumerate_rules, BROKER_LISTEN},
        {"com.microsoft:receive-by-sequence-number", receive_by_sequence_number, BROKER_LISTEN},
        {"com.microsoft:update-disposition", update_disposition, BROKER_LISTEN},
    };
    for (size_t i = 0; i < TG_COUNT_OF(operations); i++) {
        if (tg_bytes_is(name, operations[i].name))
            return &operations[i];
    }
    return NULL;
}

bool broker_management_serve(broker_request *request)
{
    broker *self = request->broker;
    broker_refusal *refusal = &request->refusal;
    tg_value properties = tg_message_map(request->message, TG_APPLICATION_PROPERTIES);
    tg_value name;
    tg_value unused;
    if (!broker_read_entry(request, properties, "operation", TG_CODE_STRING8, true, &name) ||
        !broker_read_entry(request, properties, "com.microsoft:server-timeout", TG_CODE_UINT, false,
                           &unused) ||
        !broker_read_entry(request, properties, "associated-link-name", TG_CODE_STRING8, false,
                           &unused))
        return false;
    const operation *wanted = find_operation(name.bytes);
    if (!wanted)
        return broker_refuse(self, refusal, "amqp:not-implemented",
                             "The operation '%.*s' is not supported.", TG_BYTES_ARGS(name.bytes));
    if (!broker_access_check(request->link, wanted->rights, refusal) ||
        !broker_entity_admits(request->link->entity, refusal) ||
        !broker_expect(self, "body", request->body, TG_CODE_MAP8, true, refusal))
        return false;
    bool served = wanted->serve(request);
    broker_spend_operation(self);
    return served;
}
