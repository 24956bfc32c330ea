#include "servicebus/management.h"

#include "servicebus/node.h"
#include "servicebus/wire.h"

#include <stdlib.h>

enum {
    RETRIES = 3
};
/* Premium allows a message, or a session's state, of 100 MB. */
#define REPLY_LIMIT (256 * TG_MIB)

struct tg_sb_management {
    const tg_amqp_client_config *settings;
    tg_sb_node *node;
    tg_list calls; /* oldest first */
    bool refuses_batches;
};

/* One lock of a batch, and its own call where the batch has been split. */
typedef struct batch_part {
    tg_sb_lock_token token;
    tg_sb_call *whole, *call;
    int64_t expiry_ms;
} batch_part;

struct tg_sb_call {
    tg_sb_management *management;
    void (*done)(void *context, tg_value result, const tg_error *error);
    void *context;
    const char *result_key; /* or NULL */
    bool lists;
    tg_buf sections;
    tg_sb_request *request; /* NULL between tries */
    bool persists;
    uint32_t failures, refusals_as_busy;
    tg_timer retry;
    tg_list place;
    /* For a renewal of several locks */
    batch_part *parts;
    size_t part_count, parts_renewed;
    char *link_name;
};

bool tg_sb_lock_token_of(tg_bytes delivery_tag, tg_sb_lock_token *token)
{
    /* The tag is a .NET GUID, whose first three fields are little-endian. */
    static const uint8_t order[] = {3, 2, 1, 0, 5, 4, 7, 6};
    if (delivery_tag.len != sizeof token->bytes)
        return false;
    memcpy(token->bytes, delivery_tag.data, sizeof token->bytes);
    for (size_t i = 0; i < sizeof order; i++)
        token->bytes[i] = (uint8_t)delivery_tag.data[order[i]];
    return true;
}

tg_sb_management *tg_sb_management_new(tg_amqp_client *client, const char *entity)
{
    tg_sb_management *management = TG_NEW(tg_sb_management);
    char *address = tg_format("%s/$management", entity);
    management->settings = tg_amqp_client_settings(client);
    management->node = tg_sb_node_new(client, address, REPLY_LIMIT);
    tg_list_init(&management->calls);
    free(address);
    return management;
}

void tg_sb_management_free(tg_sb_management *management)
{
    if (!management)
        return;
    for (tg_list *place; (place = tg_list_pop(&management->calls));)
        tg_sb_call_cancel(TG_CONTAINER_OF(place, tg_sb_call, place));
    tg_sb_node_free(management->node);
    free(management);
}

static void free_call(tg_sb_call *call)
{
    tg_sb_request_cancel(call->request);
    tg_timer_cancel(call->management->settings->sched, &call->retry);
    tg_list_remove(&call->place);
    tg_buf_fini(&call->sections);
    free(call->parts);
    free(call->link_name);
    free(call);
}

tg_sb_call *tg_sb_call_persist(tg_sb_call *call)
{
    call->persists = true;
    return call;
}

void tg_sb_call_cancel(tg_sb_call *call)
{
    for (size_t i = 0; i < call->part_count; i++)
        if (call->parts[i].call)
            free_call(call->parts[i].call);
    free_call(call);
}

static void finish(tg_sb_call *call, tg_value result, const tg_error *error)
{
    const tg_sb_caller caller = {.done = call->done, .context = call->context};
    tg_sb_call_cancel(call);
    caller.done(caller.context, result, error);
}

static void on_part_renewed(void *context, tg_value result, const tg_error *error)
{
    batch_part *part = context;
    tg_sb_call *whole = part->whole;
    part->call = NULL;
    if (error) {
        finish(whole, (tg_value){0}, error);
        return;
    }
    tg_items expiries = tg_value_items(result);
    tg_value expiry;
    if (tg_items_next(&expiries, &expiry) && expiry.type == TG_TYPE_TIMESTAMP)
        part->expiry_ms = expiry.as.i64;
    if (++whole->parts_renewed < whole->part_count)
        return;
    pn_data_t *all = tg_amqp_data_new();
    pn_data_put_array(all, false, PN_TIMESTAMP);
    pn_data_enter(all);
    for (size_t i = 0; i < whole->part_count; i++)
        pn_data_put_timestamp(all, whole->parts[i].expiry_ms);
    tg_buf encoded = {0};
    tg_amqp_encode(&encoded, all);
    pn_data_free(all);
    finish(whole, tg_value_decode(tg_buf_bytes(&encoded)), NULL);
    tg_buf_fini(&encoded);
}

static void split(tg_sb_call *whole);

static bool may_pass(tg_error_code code)
{
    return code == TG_ERROR_NETWORK || code == TG_ERROR_TIMEOUT || code == TG_ERROR_THROTTLED ||
           code == TG_ERROR_BROKER;
}

/* Service Bus sometimes answers 404 to a peek or a list of sessions that has simply run out. */
static bool is_empty_answer(const tg_sb_reply *reply)
{
    const tg_bytes text = tg_bytes_of(reply->status == 404 ? reply->error->text : NULL);
    return tg_bytes_starts_with(text, "com.microsoft:message-not-found") ||
           tg_bytes_starts_with(text, "com.microsoft:session-not-found");
}

static void on_reply(void *context, const tg_sb_reply *reply)
{
    tg_sb_call *call = context;
    call->request = NULL;
    if (call->lists && is_empty_answer(reply)) {
        finish(call, (tg_value){0}, NULL);
        return;
    }
    if (reply->error && call->part_count > 0 &&
        (reply->error->code == TG_ERROR_NOT_ALLOWED ||
         strstr(reply->error->text, "different partitions"))) {
        call->management->refuses_batches = true;
        split(call);
        return;
    }
    tg_sched *sched = call->management->settings->sched;
    if (reply->error && reply->error->code == TG_ERROR_THROTTLED && call->persists) {
        tg_timer_after(sched, &call->retry,
                       tg_backoff_ns(&sched->random, TG_BUSY_PAUSE_NS, 2 * TG_BUSY_PAUSE_NS,
                                     ++call->refusals_as_busy));
        return;
    }
    if (reply->error && may_pass(reply->error->code) && ++call->failures <= RETRIES) {
        tg_timer_after(sched, &call->retry,
                       tg_amqp_backoff_ns(call->management->settings, call->failures));
        return;
    }
    const tg_value result =
        call->result_key ? tg_value_find(reply->body, call->result_key) : (tg_value){0};
    finish(call, result, reply->error);
}

static void ask(tg_timer *retry)
{
    tg_sb_call *call = TG_CONTAINER_OF(retry, tg_sb_call, retry);
    call->request =
        tg_sb_node_ask(call->management->node, tg_buf_bytes(&call->sections), on_reply, call);
}

static void put_key(pn_data_t *data, const char *key)
{
    pn_data_put_string(data, tg_pn_bytes(tg_bytes_of(key)));
}

/* Leaves out an absent text. */
static void put_text(pn_data_t *data, const char *key, tg_bytes text)
{
    if (!text.data)
        return;
    put_key(data, key);
    pn_data_put_string(data, tg_pn_bytes(text));
}

static void put_lock_tokens(pn_data_t *data, const tg_sb_lock_token *tokens, size_t count)
{
    put_key(data, "lock-tokens");
    pn_data_put_array(data, false, PN_UUID);
    pn_data_enter(data);
    for (size_t i = 0; i < count; i++) {
        pn_uuid_t uuid;
        memcpy(uuid.bytes, tokens[i].bytes, sizeof uuid.bytes);
        pn_data_put_uuid(data, uuid);
    }
    pn_data_exit(data);
}

static void enter_map_section(pn_data_t *data, tg_section section)
{
    pn_data_put_described(data);
    pn_data_enter(data);
    pn_data_put_ulong(data, tg_section_descriptor(section));
    pn_data_put_map(data);
    pn_data_enter(data);
}

/* Starts a request. The caller adds the operation's arguments to the body's map, which is left
 * open. */
static pn_data_t *begin(const tg_sb_management *management, const tg_sb_caller *caller,
                        const char *operation)
{
    pn_data_t *data = tg_amqp_data_new();
    enter_map_section(data, TG_SECTION_APPLICATION_PROPERTIES);
    put_text(data, "operation", tg_bytes_of(operation));
    put_text(data, "associated-link-name", caller->link_name);
    put_key(data, "com.microsoft:server-timeout");
    pn_data_put_uint(
        data, (uint32_t)TG_MIN(management->settings->timeout_ns / TG_MILLISECOND, INT32_MAX));
    pn_data_exit(data);
    pn_data_exit(data);
    enter_map_section(data, TG_SECTION_VALUE);
    return data;
}

/* Frees `request`. */
static tg_sb_call *new_call(tg_sb_management *management, const tg_sb_caller *caller,
                            pn_data_t *request, const char *result_key)
{
    tg_sb_call *call = TG_NEW(tg_sb_call);
    *call = (tg_sb_call){.management = management,
                         .done = caller->done,
                         .context = caller->context,
                         .result_key = result_key,
                         .retry.fire = ask};
    tg_amqp_encode(&call->sections, request);
    pn_data_free(request);
    tg_list_append(&management->calls, &call->place);
    return call;
}

static tg_sb_call *submit(tg_sb_management *management, const tg_sb_caller *caller,
                          pn_data_t *request, const char *result_key)
{
    tg_sb_call *call = new_call(management, caller, request, result_key);
    ask(&call->retry);
    return call;
}

static tg_sb_call *submit_listing(tg_sb_management *management, const tg_sb_caller *caller,
                                  pn_data_t *request, const char *result_key)
{
    tg_sb_call *call = submit(management, caller, request, result_key);
    call->lists = true;
    return call;
}

static tg_sb_call *new_renewal(tg_sb_management *management, const tg_sb_caller *caller,
                               const tg_sb_lock_token *tokens, size_t count)
{
    pn_data_t *request = begin(management, caller, "com.microsoft:renew-lock");
    put_lock_tokens(request, tokens, count);
    return new_call(management, caller, request, "expirations");
}

/* A partitioned entity refuses a batch that spans partitions. The SDKs renew one at a time. */
static void split(tg_sb_call *whole)
{
    for (batch_part *part = whole->parts; part < whole->parts + whole->part_count; part++) {
        const tg_sb_caller caller = {tg_bytes_of(whole->link_name), on_part_renewed, part};
        part->call = new_renewal(whole->management, &caller, &part->token, 1);
        ask(&part->call->retry);
    }
}

tg_sb_call *tg_sb_renew_locks(tg_sb_management *management, const tg_sb_caller *caller,
                              const tg_sb_lock_token *tokens, size_t count)
{
    TG_ASSERT(count <= TG_SB_RENEW_MAX);
    tg_sb_call *call = new_renewal(management, caller, tokens, count);
    if (count > 1) {
        call->parts = tg_calloc(count, sizeof *call->parts);
        call->part_count = count;
        call->link_name = tg_bytes_dup_if_present(caller->link_name);
        for (size_t i = 0; i < count; i++)
            call->parts[i] = (batch_part){.token = tokens[i], .whole = call};
    }
    if (count > 1 && management->refuses_batches)
        split(call);
    else
        ask(&call->retry);
    return call;
}

bool tg_sb_management_renews_singly(const tg_sb_management *management)
{
    return management->refuses_batches;
}

tg_sb_call *tg_sb_renew_session_lock(tg_sb_management *management, const tg_sb_caller *caller,
                                     tg_bytes session_id)
{
    pn_data_t *request = begin(management, caller, "com.microsoft:renew-session-lock");
    put_text(request, "session-id", session_id);
    return submit(management, caller, request, "expiration");
}

tg_sb_call *tg_sb_get_session_state(tg_sb_management *management, const tg_sb_caller *caller,
                                    tg_bytes session_id)
{
    pn_data_t *request = begin(management, caller, "com.microsoft:get-session-state");
    put_text(request, "session-id", session_id);
    return submit(management, caller, request, "session-state");
}

tg_sb_call *tg_sb_set_session_state(tg_sb_management *management, const tg_sb_caller *caller,
                                    tg_bytes session_id, tg_bytes state)
{
    pn_data_t *request = begin(management, caller, "com.microsoft:set-session-state");
    put_text(request, "session-id", session_id);
    put_key(request, "session-state");
    if (state.data)
        pn_data_put_binary(request, tg_pn_bytes(state));
    else
        pn_data_put_null(request);
    return submit(management, caller, request, NULL);
}

tg_sb_call *tg_sb_list_sessions(tg_sb_management *management, const tg_sb_caller *caller,
                                int32_t skip, int32_t count)
{
    pn_data_t *request = begin(management, caller, "com.microsoft:get-message-sessions");
    put_key(request, "last-updated-time");
    pn_data_put_timestamp(request, 0);
    put_key(request, "skip");
    pn_data_put_int(request, skip);
    put_key(request, "top");
    pn_data_put_int(request, count);
    return submit_listing(management, caller, request, "sessions-ids");
}

tg_sb_call *tg_sb_peek(tg_sb_management *management, const tg_sb_caller *caller,
                       int64_t from_sequence_number, int32_t count, tg_bytes session_id)
{
    pn_data_t *request = begin(management, caller, "com.microsoft:peek-message");
    put_key(request, "from-sequence-number");
    pn_data_put_long(request, from_sequence_number);
    put_key(request, "message-count");
    pn_data_put_int(request, count);
    put_text(request, "session-id", session_id);
    return submit_listing(management, caller, request, "messages");
}

tg_sb_call *tg_sb_schedule(tg_sb_management *management, const tg_sb_caller *caller,
                           tg_bytes message, tg_bytes message_id, tg_bytes session_id)
{
    pn_data_t *request = begin(management, caller, "com.microsoft:schedule-message");
    put_key(request, "messages");
    pn_data_put_list(request);
    pn_data_enter(request);
    pn_data_put_map(request);
    pn_data_enter(request);
    put_key(request, "message");
    pn_data_put_binary(request, tg_pn_bytes(message));
    put_text(request, "message-id", message_id);
    put_text(request, "session-id", session_id);
    pn_data_exit(request);
    pn_data_exit(request);
    return submit(management, caller, request, "sequence-numbers");
}

tg_sb_call *tg_sb_cancel_scheduled(tg_sb_management *management, const tg_sb_caller *caller,
                                   int64_t sequence_number)
{
    pn_data_t *request = begin(management, caller, "com.microsoft:cancel-scheduled-message");
    put_key(request, "sequence-numbers");
    pn_data_put_array(request, false, PN_LONG);
    pn_data_enter(request);
    pn_data_put_long(request, sequence_number);
    pn_data_exit(request);
    return submit(management, caller, request, NULL);
}

tg_sb_call *tg_sb_list_rules(tg_sb_management *management, const tg_sb_caller *caller)
{
    pn_data_t *request = begin(management, caller, "com.microsoft:enumerate-rules");
    put_key(request, "skip");
    pn_data_put_int(request, 0);
    put_key(request, "top");
    pn_data_put_int(request, 100);
    return submit_listing(management, caller, request, "rules");
}

tg_sb_call *tg_sb_update_disposition(tg_sb_management *management, const tg_sb_caller *caller,
                                     const tg_sb_lock_token *token, tg_bytes session_id,
                                     tg_bytes reason, tg_bytes description)
{
    pn_data_t *request = begin(management, caller, "com.microsoft:update-disposition");
    put_lock_tokens(request, token, 1);
    put_text(request, "disposition-status", tg_bytes_of(reason.data ? "suspended" : "completed"));
    put_text(request, "session-id", session_id);
    if (reason.data) {
        put_key(request, "deadletter-reason");
        tg_sb_put_dead_letter_text(request, reason);
    }
    if (reason.data && description.data) {
        put_key(request, "deadletter-description");
        tg_sb_put_dead_letter_text(request, description);
    }
    return submit(management, caller, request, NULL);
}
