/* Seeing and clearing a NimBus endpoint's blocked sessions. */
#include "nimbus/nimbus.h"
#include "amqp/rewrite.h"
#include "base/abi.h"
#include "client/core.h"
#include "nimbus/inbound.h"
#include "nimbus/state.h"

#include <jansson.h>
#include <stdlib.h>
#include <tripgate/nimbus.h>

/* An endpoint of ours lets a blocked session go after a second of quiet. */
#define LOCK_PATIENCE_NS (3 * TG_SECOND)
#define LOCK_POLL_NS (200 * TG_MILLISECOND)
enum {
    PAGE_SESSIONS = 100,
    SESSIONS_MAX = 10000000,
};

/* The endpoint's subscription. */
static const char *resolve(tg_client *client, tg_error *error)
{
    tg_policy *policy = &client->options->policy;
    if (!policy->nimbus_endpoint)
        tg_fail(error, TG_ERROR_INVALID, "--nimbus-endpoint is required");
    return policy->nimbus_endpoint && tg_nimbus_resolve(policy, error) ? policy->sources.items[0]
                                                                       : NULL;
}

static bool fetch_state(tg_client_reply *state, const char *source, const char *session_id,
                        uint64_t patience_ends_ns, tg_error *error)
{
    tg_client *client = state->client;
    tg_client_link link = {.session_id = session_id};
    while (!tg_client_attach(client, &link, source, true, error)) {
        if (error->code != TG_ERROR_LOCKED || client->sched->now_ns >= patience_ends_ns ||
            !tg_client_may_go_on(client, error))
            return false;
        tg_client_sleep(client, client->sched->now_ns + LOCK_POLL_NS);
    }
    const tg_sb_caller caller = {tg_amqp_link_name(link.amqp), tg_client_reply_take, state};
    const bool fetched =
        tg_client_await_call(state,
                             tg_sb_get_session_state(tg_client_management(client, source), &caller,
                                                     tg_bytes_of(session_id)),
                             error);
    tg_client_detach(&link);
    return fetched;
}

static void show(const char *id, tg_bytes stored, tg_nimbus_session_fn visit, void *context)
{
    tg_nimbus_state state = {0};
    tg_error why;
    const bool is_readable = tg_nimbus_state_read(&state, stored, &why) ||
                             tg_fail(&why, why.code, "its state cannot be read: %s", why.text);
    /* Jansson terminates the strings that these point to. */
    visit(&(tg_nimbus_session){id, state.blocked_event.data, state.blocked_message.data,
                               (uint32_t)state.parked, is_readable ? NULL : why.text},
          context);
    tg_nimbus_state_fini(&state);
}

static bool list_sessions(tg_client_reply *page, const char *source, tg_strings *ids,
                          tg_error *error)
{
    tg_client *client = page->client;
    const tg_sb_caller caller = {.done = tg_client_reply_take, .context = page};
    while (ids->count < SESSIONS_MAX) {
        if (!tg_client_may_go_on(client, error) ||
            !tg_client_await_call(page,
                                  tg_sb_list_sessions(tg_client_management(client, source), &caller,
                                                      (int32_t)ids->count, PAGE_SESSIONS),
                                  error))
            return false;
        const size_t before = ids->count;
        tg_items items = tg_value_items(page->result);
        for (tg_value id; tg_items_next(&items, &id);)
            tg_strings_add(ids, id.bytes);
        if (ids->count == before)
            return true;
    }
    return tg_fail(error, TG_ERROR_BROKER, "over %d of them have state", SESSIONS_MAX);
}

bool tg_client_nimbus_sessions(tg_client *client, const char *session_id,
                               tg_nimbus_session_fn visit, void *context, tg_error *error)
{
    const char *source = resolve(client, error);
    if (!source || !tg_client_connect(client, error))
        return false;
    tg_client_reply answer = {.client = client};
    tg_strings ids = {0};
    tg_error why;
    if (session_id)
        tg_strings_add(&ids, tg_bytes_of(session_id));
    bool ok = session_id || list_sessions(&answer, source, &ids, &why);
    const uint64_t patience_ends_ns = client->sched->now_ns + LOCK_PATIENCE_NS;
    for (size_t i = 0; ok && i < ids.count; i++) {
        if (tg_client_may_go_on(client, &why) &&
            fetch_state(&answer, source, ids.items[i], patience_ends_ns, &why))
            show(ids.items[i], answer.result.bytes, visit, context);
        else if (why.code == TG_ERROR_LOCKED)
            visit(&(tg_nimbus_session){ids.items[i], .problem = "a receiver holds it"}, context);
        else
            ok = false;
    }
    tg_strings_fini(&ids);
    tg_buf_fini(&answer.storage);
    return ok || tg_fail(error, why.code, "cannot read the sessions of %s: %s", source, why.text);
}

/* The event that a request is about. */
typedef struct subject {
    char *event_id, *message_id, *event_type;
} subject;

/* Fills in what the request leaves out, from the state of the session that the event blocks. */
static bool complete_subject(tg_client *client, const char *session_id, subject *about,
                             tg_error *error)
{
    const char *source = client->options->policy.sources.items[0];
    tg_client_reply stored = {.client = client};
    tg_nimbus_state state = {0};
    tg_error why = {0};
    const bool is_known =
        fetch_state(&stored, source, session_id, client->sched->now_ns + LOCK_PATIENCE_NS, &why) &&
        tg_nimbus_state_read(&state, stored.result.bytes, &why);
    if (!about->event_id)
        about->event_id = tg_bytes_dup_if_present(state.blocked_event);
    if (about->event_id && tg_bytes_is_nocase(state.blocked_event, about->event_id)) {
        about->message_id = tg_bytes_dup_if_present(state.blocked_message);
        about->event_type =
            about->event_type ? about->event_type : tg_bytes_dup_if_present(state.blocked_type);
    }
    tg_nimbus_state_fini(&state);
    tg_buf_fini(&stored.storage);
    const bool flags_would_help =
        why.code == TG_ERROR_LOCKED || why.code == TG_ERROR_INVALID || why.code == TG_ERROR_RIGHTS;
    if (!is_known && !flags_would_help)
        return tg_fail(error, why.code, "cannot read the sessions of %s: %s", source, why.text);
    if (!is_known)
        return tg_fail(error, why.code == TG_ERROR_INVALID ? TG_ERROR_LOCKED : why.code,
                       "give --event-id and --event-type, as the state of session %s cannot be "
                       "read: %s",
                       session_id, why.text);
    if (!about->event_id)
        return tg_fail(error, TG_ERROR_NOT_FOUND, "session %s is not blocked", session_id);
    return about->event_type ||
           tg_fail(error, TG_ERROR_INVALID,
                   "give --event-type: session %s does not record that of event %s, and the "
                   "Resolver would lose it",
                   session_id, about->event_id);
}

static tg_value item_at(tg_value container, size_t index)
{
    tg_items items = tg_value_items(container);
    for (tg_value item; tg_items_next(&items, &item);) {
        if (index-- == 0)
            return item;
    }
    return (tg_value){0};
}

/* For free(). Entities ignore letter case, but the topic drops a request unless its To is spelt as
 * in the subscription's rule, which NimBus names "to-ENDPOINT". Without that, the option stands. */
static char *spell_endpoint(tg_client *client)
{
    const tg_policy *policy = &client->options->policy;
    char *rule_name = tg_format("to-%s", policy->nimbus_endpoint);
    tg_client_reply rules = {.client = client};
    const tg_sb_caller caller = {.done = tg_client_reply_take, .context = &rules};
    tg_sb_management *management = tg_client_management(client, policy->sources.items[0]);
    tg_bytes spelling = tg_bytes_of(policy->nimbus_endpoint);
    tg_error ignored;
    if (tg_client_await_call(&rules, tg_sb_list_rules(management, &caller), &ignored)) {
        tg_items items = tg_value_items(rules.result);
        for (tg_value rule; tg_items_next(&items, &rule);) {
            /* A described list of the filter, the action and the name. */
            const tg_value name = item_at(item_at(tg_value_find(rule, "rule-description"), 1), 2);
            if (tg_bytes_is_nocase(name.bytes, rule_name))
                spelling.data = name.bytes.data + strlen("to-");
        }
    }
    char *spelt = tg_bytes_dup(spelling);
    tg_buf_fini(&rules.storage);
    free(rule_name);
    return spelt;
}

static bool check_request(const tg_nimbus_request *request, tg_error *error)
{
    const char *missing = NULL;
    if (!request->session_id)
        missing = "--session";
    else if (request->action == TG_NIMBUS_RESUBMIT && !request->event_json.data)
        missing = "--body or --file";
    else if (request->action == TG_NIMBUS_FAIL_HANDOFF && !request->error_text)
        missing = "--error";
    if (missing)
        return tg_fail(error, TG_ERROR_INVALID, "%s is required", missing);
    if ((unsigned)request->action > TG_NIMBUS_FAIL_HANDOFF)
        return tg_fail(error, TG_ERROR_INVALID, "%d is no action", (int)request->action);
    return !request->event_json.data || tg_nimbus_json_in(request->event_json).data ||
           tg_fail(error, TG_ERROR_INVALID, "the body is not JSON in UTF-8");
}

/* For free(). NULL if a text is not UTF-8. */
static char *write_body(const tg_nimbus_request *request, const char *event_type)
{
    json_t *event = json_null();
    if (request->event_json.data) {
        const tg_bytes payload = tg_nimbus_json_in(request->event_json);
        event = json_pack("{s:s?,s:s%}", "EventTypeId", event_type, "EventJson", payload.data,
                          payload.len);
    }
    json_t *failure =
        request->error_text ? json_pack("{s:s}", "ErrorText", request->error_text) : json_null();
    json_t *body = json_pack("{s:o,s:o}", "EventContent", event, "ErrorContent", failure);
    char *text = json_dumps(body, JSON_COMPACT);
    json_decref(body);
    return text;
}

static tg_value text_or(const char *text, const char *otherwise)
{
    return text || otherwise ? tg_string_value(tg_bytes_of(text ? text : otherwise))
                             : (tg_value){0};
}

static void on_sent(void *context, const tg_error *error)
{
    tg_client_reply_take(context, (tg_value){0}, error);
}

static bool send_request(tg_client *client, const tg_nimbus_request *request, const subject *about,
                         const char *body, tg_error *error)
{
    static const char *const types[] = {
        [TG_NIMBUS_RESUBMIT] = "ResubmissionRequest",
        [TG_NIMBUS_SKIP_EVENT] = "SkipRequest",
        [TG_NIMBUS_COMPLETE_HANDOFF] = "HandoffCompletedRequest",
        [TG_NIMBUS_FAIL_HANDOFF] = "HandoffFailedRequest",
    };
    const char *endpoint = client->options->policy.nimbus_endpoint;
    char *to = spell_endpoint(client);
    const tg_field_edit fields[] = {
        {TG_FIELD_CORRELATION_ID, text_or(about->message_id, about->event_id)},
        {TG_FIELD_GROUP_ID, text_or(request->session_id, NULL)},
    };
    const tg_map_edit entries[] = {
        {TG_APPLICATION_PROPERTIES, "To", text_or(to, NULL)},
        {TG_APPLICATION_PROPERTIES, "From", text_or("Manager", NULL)},
        {TG_APPLICATION_PROPERTIES, "MessageType", text_or(types[request->action], NULL)},
        {TG_APPLICATION_PROPERTIES, "EventId", text_or(about->event_id, NULL)},
        {TG_APPLICATION_PROPERTIES, "EventTypeId", text_or(about->event_type, NULL)},
        {TG_APPLICATION_PROPERTIES, "OriginatingMessageId", text_or(about->message_id, "self")},
        {TG_APPLICATION_PROPERTIES, "ParentMessageId", text_or(about->message_id, "self")},
        {TG_APPLICATION_PROPERTIES, "OriginatingFrom", text_or("self", NULL)},
        {TG_APPLICATION_PROPERTIES, "RetryCount", {.type = TG_TYPE_INT, .code = TG_CODE_INT}},
    };
    tg_buf message = {0};
    tg_message_rewrite(&(tg_message){0},
                       &(tg_rewrite){fields, TG_COUNT_OF(fields), entries, TG_COUNT_OF(entries),
                                     tg_bytes_of(body)},
                       &message);
    free(to);
    tg_client_reply answer = {.client = client};
    tg_amqp_send *send =
        tg_amqp_sender_send(tg_client_sender(client, endpoint), &message, on_sent, &answer);
    tg_buf_fini(&message);
    tg_error why;
    const bool accepted = tg_client_await_reply(&answer, &why);
    if (!answer.arrived)
        tg_amqp_send_cancel(send);
    return accepted || tg_fail(error, why.code, "cannot send to %s: %s", endpoint, why.text);
}

static bool make_request(tg_client *client, const tg_nimbus_request *request, tg_error *error)
{
    if (!resolve(client, error) || !check_request(request, error))
        return false;
    subject about = {.event_id = tg_bytes_dup_if_present(tg_bytes_of(request->event_id)),
                     .event_type = tg_bytes_dup_if_present(tg_bytes_of(request->event_type))};
    const bool is_complete = tg_client_connect(client, error) &&
                             ((about.event_id && about.event_type) ||
                              complete_subject(client, request->session_id, &about, error));
    char *body = is_complete ? write_body(request, about.event_type) : NULL;
    const bool sent =
        is_complete &&
        (body || tg_fail(error, TG_ERROR_INVALID, "the body and the texts must be UTF-8")) &&
        send_request(client, request, &about, body, error);
    free(about.event_type);
    free(about.event_id);
    free(about.message_id);
    free(body);
    return sent;
}

bool tg_client_nimbus_request_sized(tg_client *client, const tg_nimbus_request *request,
                                    size_t request_size, tg_error *error)
{
    tg_nimbus_request copy;
    return TG_ABI_READ(tg_nimbus_request, &copy, request, request_size, error) &&
           make_request(client, &copy, error);
}
