#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>

static json_t *json_of(tg_value value)
{
    const size_t size = tg_value_json(value, NULL, 0) + 1;
    char *text = tg_calloc(size, 1);
    (void)tg_value_json(value, text, size);
    json_t *parsed = json_loads(text, JSON_DECODE_ANY, NULL);
    free(text);
    return parsed;
}

static const char *member(const json_t *object, const char *name)
{
    return json_string_value(json_object_get(object, name));
}

static bool resolve(void *context, const tg_message *message, tg_buf *changed)
{
    (void)changed;
    fixture *self = context;
    if (!tg_bytes_is(tg_message_property(message, "To").bytes, "Resolver"))
        return false;
    json_t *response = json_of(tg_message_map(message, TG_APPLICATION_PROPERTIES));
    const tg_bytes body = tg_message_body(message);
    cr_assert(json_object_set_new(response, "body", json_loadb(body.data, body.len, 0, NULL)) == 0,
              "not JSON: %.*s", TG_BYTES_ARGS(body));
    json_object_set_new(response, "correlation",
                        json_of(tg_message_field(message, TG_FIELD_CORRELATION_ID)));
    json_array_append_new(self->responses, response);
    const char *type = member(response, "MessageType");
    tg_buf_printf(&self->journal, "%s%.*s:%s", self->journal.len ? " " : "",
                  (int)(strlen(type) - strlen("Response")), type, member(response, "EventId"));
    return false;
}

static tg_verdict verdict_for(fixture *self, tg_delivery *delivery, const char *event)
{
    static const char letters[] = "crutdxh";
    const char *verdicts = member(self->scripts, event);
    tg_verdict verdict = self->rig->outage;
    if (verdict == TG_COMPLETE && verdicts && *verdicts) {
        verdict = (tg_verdict)(strchr(letters, *verdicts) - letters);
        script(self, event, verdicts + 1);
    }
    if (verdict == TG_HANDOFF)
        return tg_delivery_hand_off(delivery, "Importing \xff", "job-7", 90 * TG_SECOND);
    if (verdict != TG_COMPLETE)
        return tg_delivery_fail(delivery, verdict, "Db", "no \"luck\" with %s", event);
    tg_buf_printf(&self->handled, "%s ", event);
    return verdict;
}

static tg_verdict handle(tg_delivery *delivery, void *context)
{
    fixture *self = context;
    const tg_message *message = tg_delivery_message(delivery);
    const tg_bytes body = tg_message_body(message);
    json_t *call = json_pack(
        "{s:o,s:i,s:o,s:o,s:s%,s:I}", "event", json_of(tg_message_property(message, "EventId")),
        "attempt", (int)tg_delivery_attempt(delivery), "id", json_of(tg_delivery_id(delivery)),
        "type", json_of(tg_message_field(message, TG_FIELD_CONTENT_TYPE)), "body", body.data,
        body.len, "ms", (json_int_t)(self->rig->time.now_ns / TG_MILLISECOND));
    json_array_append_new(self->calls, call);
    cr_assert_not(tg_delivery_set_session_state(delivery, TG_LITERAL("mine")));
    return verdict_for(self, delivery, member(call, "event"));
}

typedef struct late_call {
    fixture *self;
    tg_delivery *delivery;
    tg_timer timer;
} late_call;

static void finish_late(tg_timer *timer)
{
    late_call *call = TG_CONTAINER_OF(timer, late_call, timer);
    tg_delivery_finish(call->delivery, handle(call->delivery, call->self));
    free(call);
}

static void start_late(tg_delivery *delivery, void *context)
{
    late_call *call = TG_NEW(late_call);
    *call = (late_call){context, delivery, {.fire = finish_late}};
    tg_timer_after(&call->self->rig->time.sched, &call->timer, call->self->rig->config.service_ns);
}

fixture *fixture_new(rig_config config)
{
    fixture *self = TG_NEW(fixture);
    config.shape = RIG_NIMBUS;
    self->rig = rig_new(config);
    self->scripts = json_object();
    self->calls = json_array();
    self->responses = json_array();
    tg_buf_printf(&self->handled, "%s", "");
    tg_pipeline_route(&self->rig->pipeline, NULL,
                      (tg_handler){.run_inline = config.run_inline ? handle : NULL,
                                   .start_async = config.run_inline ? NULL : start_late,
                                   .context = self});
    broker_set_rule(broker_find(self->rig->broker, TG_LITERAL("Resolver/subscriptions/Resolver")),
                    resolve, self);
    return self;
}

void fixture_free(fixture *self)
{
    rig_free(self->rig);
    json_decref(self->scripts);
    json_decref(self->calls);
    json_decref(self->responses);
    tg_buf_fini(&self->journal);
    tg_buf_fini(&self->handled);
    free(self);
}

void script(fixture *self, const char *event, const char *verdicts)
{
    json_object_set_new(self->scripts, event, json_string(verdicts));
}

void send_as(fixture *self, const char *type, const char *event, const char *body,
             const tg_map_edit *edits, size_t edit_count)
{
    const bool is_event = strcmp(type, "EventRequest") == 0;
    char *id = is_event ? tg_format("m-%s", event) : tg_format("request-%u", ++self->sent);
    char *envelope = tg_format("{\"EventContent\":{\"EventTypeId\":\"Filed\",\"EventJson\":"
                               "\"{\\\"Name\\\":\\\"%s\\\"}\"},\"ErrorContent\":null}",
                               event);
    const tg_field_edit fields[] = {{TG_FIELD_MESSAGE_ID, tg_string_value(tg_bytes_of(id))},
                                    {TG_FIELD_GROUP_ID, tg_string_value((tg_bytes){event, 1})}};
    tg_map_edit entries[16] = {
        property("To", "billing"),        property("From", is_event ? "permits" : "Manager"),
        property("MessageType", type),    property("EventId", event),
        property("EventTypeId", "Filed"), property("OriginatingMessageId", "self"),
    };
    for (size_t i = 0; i < edit_count; i++)
        entries[6 + i] = edits[i];
    tg_buf encoded = {0};
    tg_message_rewrite(
        &(tg_message){0},
        &(tg_rewrite){fields, 2, entries, 6 + edit_count, tg_bytes_of(body ? body : envelope)},
        &encoded);
    cr_assert(broker_publish(broker_find(self->rig->broker, TG_LITERAL("billing")),
                             tg_buf_bytes(&encoded), 0, NULL));
    tg_buf_fini(&encoded);
    free(envelope);
    free(id);
}

void send_all(fixture *self, const char *words)
{
    char *copy = tg_strdup(words);
    char *rest = NULL;
    for (char *word = strtok_r(copy, " ", &rest); word; word = strtok_r(NULL, " ", &rest)) {
        const char *colon = strchr(word, ':');
        char *type = colon ? tg_format("%.*sRequest", (int)(colon - word), word) : NULL;
        send_as(self, type ? type : "EventRequest", colon ? colon + 1 : word, NULL, NULL, 0);
        free(type);
    }
    free(copy);
}

broker_entity *entity(const fixture *self, const char *subscription)
{
    char address[100];
    (void)snprintf(address, sizeof address, "billing%s%s", subscription ? "/subscriptions/" : "",
                   subscription ? subscription : "");
    return broker_find(self->rig->broker, tg_bytes_of(address));
}

uint64_t stored(const fixture *self, const char *subscription)
{
    const broker_stats *stats = broker_entity_stats(entity(self, subscription));
    return stats->active + stats->locked + stats->scheduled;
}

void settle(fixture *self)
{
    RIG_RUN_UNTIL(
        self->rig,
        stored(self, NULL) + stored(self, "billing") + stored(self, "DeferredProcessor") == 0,
        60 * TG_MINUTE);
}

const char *take_journal(fixture *self)
{
    tg_buf_printf(&self->journal, "%s", "");
    self->journal.len = 0;
    return self->journal.data;
}

const char *responded(const fixture *self, const char *path)
{
    const json_t *value = json_array_get(self->responses, json_array_size(self->responses) - 1);
    for (const char *at = path; *at; at += *at == '.') {
        value = json_object_getn(value, at, strcspn(at, "."));
        at += strcspn(at, ".");
    }
    return json_is_string(value) ? json_string_value(value) : "(none)";
}

bool state_is(const fixture *self, const char *session, const char *json)
{
    const tg_bytes state = broker_session_state(self->rig->entity, tg_bytes_of(session));
    json_t *actual = json_loadb(state.data, state.len, 0, NULL);
    json_t *expected = json_loads(json, 0, NULL);
    const bool same = expected ? json_equal(actual, expected) : tg_bytes_is(state, json);
    if (!same)
        cr_log_warn("the state is %.*s", TG_BYTES_ARGS(state));
    json_decref(actual);
    json_decref(expected);
    return same;
}

const char *text_in(const json_t *list, size_t index, const char *name)
{
    return json_string_value(json_object_get(json_array_get(list, index), name));
}

void plant_state(fixture *self, const char *session, const char *state)
{
    broker_plant_session_state(self->rig->entity, tg_bytes_of(session), tg_bytes_of(state));
}
