/* The input is read as any JSON, where Jansson judges our reader; as a NimBus envelope and a
 * structured CloudEvent; as session state; and as a rule of --nimbus-retry. */
#include "amqp/rewrite.h"
#include "base/json_reader.h"
#include "fuzz.h"
#include "nimbus/inbound.h"
#include "nimbus/retry_rules.h"
#include "nimbus/state.h"

#include <jansson.h>

/* We take a byte order mark, bytes that are not UTF-8 and half a surrogate pair. */
static bool is_beyond_jansson(tg_bytes text, const json_error_t *error)
{
    const enum json_error_code code = json_error_code(error);
    return code == json_error_invalid_utf8 || code == json_error_numeric_overflow ||
           code == json_error_null_byte_in_key || strstr(error->text, "invalid Unicode") ||
           text.data[0] == '\xef';
}

/* Jansson's tree, if both take the text. */
static json_t *check_syntax(tg_bytes text)
{
    tg_json ours = tg_json_of(text);
    (void)tg_json_skip(&ours);
    const tg_json_fault fault = tg_json_finish(&ours);
    json_error_t error;
    json_t *theirs = json_loadb(text.data, text.len,
                                JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL | JSON_ALLOW_NUL, &error);
    if (fault == TG_JSON_FINE) {
        TG_ASSERT(theirs || is_beyond_jansson(text, &error));
        return theirs;
    }
    /* Jansson overlooks a zero byte after a number or a word. */
    TG_ASSERT(!theirs || fault == TG_JSON_TOO_DEEP || memchr(text.data, '\0', text.len));
    json_decref(theirs);
    return NULL;
}

static void check_string(tg_bytes text, const json_t *theirs)
{
    tg_json json = tg_json_of(text);
    const char *meaning = json_string_value(theirs);
    if (meaning && strlen(meaning) == json_string_length(theirs))
        TG_ASSERT(tg_json_name_is(tg_json_unquoted(tg_json_skip(&json)), meaning));
}

static void check_message(tg_bytes body, const char *content_type)
{
    static const char *const properties[][2] = {
        {"MessageType", "EventRequest"}, {"EventId", "e"}, {"From", "a"}, {"To", "b"}};
    tg_map_edit entries[TG_COUNT_OF(properties)];
    for (size_t i = 0; i < TG_COUNT_OF(properties); i++)
        entries[i] = (tg_map_edit){TG_APPLICATION_PROPERTIES, properties[i][0],
                                   tg_string_value(tg_bytes_of(properties[i][1]))};
    const tg_field_edit type = {TG_FIELD_CONTENT_TYPE,
                                {.type = TG_TYPE_SYMBOL, .bytes = tg_bytes_of(content_type)}};
    tg_buf encoded = {0};
    tg_message_rewrite(&(tg_message){0},
                       &(tg_rewrite){&type, 1, entries, TG_COUNT_OF(entries), body}, &encoded);
    char *fenced = fuzz_fence(tg_buf_bytes(&encoded));
    tg_message message;
    TG_ASSERT(tg_message_parse(&message, (tg_bytes){fenced, encoded.len}, NULL));
    tg_nimbus_inbound in = {0};
    if (tg_nimbus_inbound_read(&in, &message, NULL) && !tg_nimbus_inbound_flaw(&in)) {
        tg_nimbus_event event = {0};
        tg_nimbus_unwrap(&event, &in, &message, "EventTypeId");
        TG_ASSERT(tg_bytes_equal(tg_message_body(&event.message), in.event_json));
        tg_buf_fini(&event.storage);
    }
    tg_nimbus_inbound_fini(&in);
    tg_message_fini(&message);
    free(fenced);
    tg_buf_fini(&encoded);
}

static void check_state(tg_bytes stored)
{
    tg_nimbus_state state = {0}, again = {0};
    if (!tg_nimbus_state_read(&state, stored, NULL))
        return;
    tg_buf written = {0};
    tg_nimbus_state_write(&state, &written);
    TG_ASSERT(tg_nimbus_state_read(&again, tg_buf_bytes(&written), NULL));
    TG_ASSERT(state.parked == again.parked && state.next_position == again.next_position);
    TG_ASSERT(tg_bytes_equal(state.blocked_event, again.blocked_event));
    TG_ASSERT(!state.blocked_event.data ||
              tg_bytes_equal(state.blocked_message, again.blocked_message));
    const json_t *foreign = json_object_get(state.document, "Other");
    TG_ASSERT(!foreign || json_equal(foreign, json_object_get(again.document, "Other")));
    tg_nimbus_state_fini(&state);
    tg_nimbus_state_fini(&again);
    tg_buf_fini(&written);
}

static void check_rule(tg_bytes text)
{
    tg_policy policy = {.max_attempts = 5, .retry_delay_ns = TG_SECOND};
    tg_strings_add(&policy.nimbus_retries, text);
    tg_nimbus_rules rules;
    tg_error error;
    if (tg_nimbus_rules_parse(&rules, &policy, &error)) {
        const tg_nimbus_rule *rule = rules.items;
        const uint32_t counts[] = {0, 1, 63, 64, rule->retries};
        for (size_t i = 0; i < TG_COUNT_OF(counts); i++)
            TG_ASSERT(tg_nimbus_rule_delay_ns(rule, counts[i], &(tg_random){i}) <=
                      rule->max_delay_ns);
    }
    tg_nimbus_rules_fini(&rules);
    tg_strings_fini(&policy.nimbus_retries);
}

void fuzz(tg_bytes input)
{
    json_t *tree = check_syntax(input);
    check_string(input, tree);
    check_message(input, "application/json");
    check_message(input, TG_CLOUDEVENT_JSON_TYPE);
    check_state(input);
    check_rule(input);
    json_decref(tree);
}
