/* What NimBus's message handler does with each type of message. Its service has no outages, so an
 * event fails here only by its own nature. */
#include "sim/dotnet.h"

#include <jansson.h>
#include <stdio.h>
#include <stdlib.h>

#define DRAIN_REQUEST_TIMEOUT_NS (2 * TG_MINUTE)

typedef struct handling {
    sim_dotnet *dotnet;
    tg_message message;
    sim_message *event;
    char event_id[16];
    json_t *state;
} handling;

static json_int_t number(const handling *self, const char *key, json_int_t otherwise)
{
    const json_t *value = json_object_get(self->state, key);
    return json_is_integer(value) ? json_integer_value(value) : otherwise;
}

static void set_number(handling *self, const char *key, json_int_t value)
{
    json_object_set_new(self->state, key, json_integer(value));
}

static const char *blocker(const handling *self)
{
    return json_string_value(json_object_get(self->state, "BlockedByEventId"));
}

static bool owns_block(const handling *self)
{
    return blocker(self) && strcmp(blocker(self), self->event_id) == 0;
}

static tg_map_edit integer(const char *name, int64_t value)
{
    return (tg_map_edit){TG_APPLICATION_PROPERTIES,
                         name,
                         {.type = TG_TYPE_INT, .code = TG_CODE_INT, .as.i64 = value}};
}

void dotnet_send(sim_dotnet *self, const tg_message *message, const tg_map_edit *edits,
                 size_t count)
{
    char id[32];
    (void)snprintf(id, sizeof id, "replay-%u", self->next_id++);
    const tg_field_edit fields[] = {{TG_FIELD_MESSAGE_ID, tg_string_value(tg_bytes_of(id))},
                                    {TG_FIELD_DELIVERY_COUNT, {0}}};
    tg_buf encoded = {0};
    tg_message_rewrite(message, &(tg_rewrite){fields, TG_COUNT_OF(fields), edits, count, {0}},
                       &encoded);
    TG_ASSERT(broker_publish(self->world->entrance, tg_buf_bytes(&encoded),
                             self->world->broker->config.tag_of(NULL, message), NULL));
    tg_buf_fini(&encoded);
}

/* It is built anew, so properties that NimBus does not know are lost. */
static void send(handling *self, const char *to, const char *type, const tg_map_edit more[static 2])
{
    const tg_message *message = &self->message;
    const tg_bytes id = tg_message_field(message, TG_FIELD_MESSAGE_ID).bytes;
    const tg_bytes originating = tg_message_property(message, "OriginatingMessageId").bytes;
    const tg_bytes inbox_id = tg_message_property(message, "InboxMessageId").bytes;
    const tg_field_edit session = {TG_FIELD_GROUP_ID, tg_message_field(message, TG_FIELD_GROUP_ID)};
    const tg_map_edit entries[] = {
        dotnet_text("To", tg_bytes_of(to)),
        dotnet_text("MessageType", tg_bytes_of(type)),
        dotnet_text("From", tg_message_property(message, "From").bytes),
        dotnet_text("EventId", tg_bytes_of(self->event_id)),
        dotnet_text("EventTypeId", tg_message_property(message, "EventTypeId").bytes),
        dotnet_text("ParentMessageId", id),
        dotnet_text("OriginatingMessageId", originating.data ? originating : id),
        dotnet_text("InboxMessageId", self->dotnet->version == 3 ? (tg_bytes){0}
                                      : inbox_id.data            ? inbox_id
                                                                 : id),
    };
    tg_buf encoded = {0};
    tg_message_rewrite(
        &(tg_message){0},
        &(tg_rewrite){&session, 1, entries, TG_COUNT_OF(entries), tg_message_body(message)},
        &encoded);
    tg_message built;
    TG_ASSERT(tg_message_parse(&built, tg_buf_bytes(&encoded), NULL));
    dotnet_send(self->dotnet, &built, more, more[0].key ? 2 : 0);
    tg_buf_fini(&encoded);
}

static void request_drain(handling *self)
{
    send(self, "DeferredProcessor", "ProcessDeferredRequest", (tg_map_edit[2]){0});
}

static void continue_with_parked(handling *self)
{
    if (number(self, "DeferredCount", 0) > 0)
        request_drain(self);
}

static void unblock(handling *self)
{
    json_object_del(self->state, "BlockedByEventId");
    json_object_del(self->state, "BlockedByMessageId");
}

static json_int_t park(handling *self)
{
    const json_int_t sequence = number(self, "NextDeferralSequence", 0);
    set_number(self, "NextDeferralSequence", sequence + 1);
    set_number(self, "DeferredCount", number(self, "DeferredCount", 0) + 1);
    self->event->numbered_as = ++self->dotnet->world->numberings;
    self->event->was_numbered_by_dotnet = true;
    send(self, "Deferred", "EventRequest",
         (tg_map_edit[]){integer("DeferralSequence", sequence),
                         dotnet_text("OriginalSessionId",
                                     tg_message_field(&self->message, TG_FIELD_GROUP_ID).bytes)});
    return sequence;
}

static void schedule_retry(handling *self, int64_t retry_count)
{
    const sim_world *world = self->dotnet->world;
    const uint64_t delay_ns = sim_between(&self->dotnet->random, TG_MILLISECOND, 10 * TG_SECOND);
    const int64_t due_ms = broker_now_ms(world->broker) + (int64_t)(delay_ns / TG_MILLISECOND) + 1;
    send(self, "Retry", "RetryRequest",
         (tg_map_edit[]){
             integer("RetryCount", retry_count + 1),
             {TG_MESSAGE_ANNOTATIONS, "x-opt-scheduled-enqueue-time", tg_timestamp_value(due_ms)}});
}

typedef enum outcome {
    RESOLVED,
    BLOCKS,
    DEAD_LETTERED,
} outcome;

static outcome call(handling *self, bool may_retry)
{
    sim_world *world = self->dotnet->world;
    sim_message *event = self->event;
    const sim_nature nature = event->label.nature;
    const bool is_first = event->calls++ == 0;
    sim_trace(world, ".NET call: %u (%s)", event->number, sim_nature_name(nature));
    sim_check_dotnet_call(world, event, self->dotnet->version == 4);
    if (sim_is_healthy(event) && !(is_first && nature >= SIM_FLAKY && nature <= SIM_DEAF)) {
        event->handled++;
        event->reported |= nature != SIM_HANDED_OFF;
        sim_note_resolved(world, event);
        return nature == SIM_HANDED_OFF ? BLOCKS : RESOLVED;
    }
    if (event->failures++ == 0) {
        event->first_failed_ns = world->time.now_ns;
        world->failing += event->resolved_ns == 0;
    }
    event->retries++;
    event->refused |= nature == SIM_INVALID;
    if (nature == SIM_INVALID)
        return DEAD_LETTERED;
    const int64_t retry_count = tg_message_property(&self->message, "RetryCount").as.i64;
    if (may_retry && (sim_is_healthy(event) || retry_count + 1 < world->settings->max_attempts))
        schedule_retry(self, retry_count);
    return BLOCKS;
}

static bool has_unreplayed(const handling *self)
{
    return number(self, "ReplayedThroughSequence", -1) <
           number(self, "NextDeferralSequence", 0) - 1;
}

/* v4 follows its replays, and lets the one that requested a drain request the next. */
static void note_replay(handling *self, json_int_t sequence)
{
    if (sequence < number(self, "NextDeferralSequence", 0))
        set_number(self, "ReplayedThroughSequence",
                   TG_MAX(number(self, "ReplayedThroughSequence", sequence), sequence));
    if (sequence < number(self, "DrainRequestedForSequence", INT64_MAX))
        return;
    json_object_del(self->state, "DrainRequestedForSequence");
    json_object_del(self->state, "DrainRequestedAtUtc");
    if (has_unreplayed(self) && !blocker(self))
        request_drain(self);
}

/* The time is a number here, where .NET writes a date. */
static void park_behind_replays(handling *self)
{
    const json_int_t now_ns = (json_int_t)self->dotnet->world->time.now_ns;
    const json_int_t sequence = park(self);
    if (number(self, "DrainRequestedForSequence", -1) >= 0 &&
        now_ns < number(self, "DrainRequestedAtUtc", 0) + (json_int_t)DRAIN_REQUEST_TIMEOUT_NS)
        return;
    request_drain(self);
    set_number(self, "DrainRequestedForSequence", sequence);
    set_number(self, "DrainRequestedAtUtc", now_ns);
}

static outcome handle_event(handling *self)
{
    const tg_value sequence = tg_message_property(&self->message, "DeferralSequence");
    const bool is_replay = sequence.type != TG_TYPE_NULL ||
                           tg_message_property(&self->message, "InboxMessageId").bytes.data;
    if (self->dotnet->version == 4 && sequence.type != TG_TYPE_NULL)
        note_replay(self, sequence.as.i64);
    if (owns_block(self))
        return RESOLVED;
    if (blocker(self))
        (void)park(self);
    else if (self->dotnet->version == 4 && !is_replay && has_unreplayed(self))
        park_behind_replays(self);
    else
        return call(self, true);
    return RESOLVED;
}

static outcome handle(handling *self, tg_bytes type)
{
    const bool is_resubmission = tg_bytes_is(type, "ResubmissionRequest");
    const bool owned = owns_block(self);
    if (tg_bytes_is(type, "EventRequest"))
        return handle_event(self);
    if (is_resubmission || (owned && tg_bytes_is(type, "RetryRequest"))) {
        const outcome result = call(self, !is_resubmission);
        if (result != RESOLVED)
            return result == BLOCKS && is_resubmission && !self->event->handled ? RESOLVED : result;
    }
    self->event->reported = true;
    if (owned)
        unblock(self);
    if (owned || is_resubmission)
        continue_with_parked(self);
    return RESOLVED;
}

/* .NET reads the state into a class and writes that back, so other keys are lost. */
static void save_state(const handling *self, const broker_session *session)
{
    static const char *const keys[] = {"BlockedByEventId",          "DeferredCount",
                                       "NextDeferralSequence",      "ReplayedThroughSequence",
                                       "DrainRequestedForSequence", "DrainRequestedAtUtc"};
    json_t *known = json_object();
    for (size_t i = 0; i < (self->dotnet->version == 3 ? 3 : TG_COUNT_OF(keys)); i++)
        json_object_set(known, keys[i], json_object_get(self->state, keys[i]));
    char *text = json_dumps(known, JSON_COMPACT);
    broker_plant_session_state(session->entity, tg_buf_bytes(&session->id), tg_bytes_of(text));
    free(text);
    json_decref(known);
}

void dotnet_handle(sim_dotnet *self, broker_message *stored)
{
    const broker_session *session = stored->session;
    handling current = {.dotnet = self};
    if (stored->info.tag == SIM_DRAIN_REQUEST) { /* a ContinuationRequest, which it ignores */
        broker_finish(stored, BROKER_COMPLETED);
        return;
    }
    tg_buf encoded = {0};
    broker_message_encode(&stored->info, &encoded);
    if (!tg_message_parse(&current.message, tg_buf_bytes(&encoded), NULL) ||
        !tg_message_property(&current.message, "EventId").bytes.data) {
        broker_dead_letter(stored, TG_LITERAL("Failed to handle message."), (tg_bytes){0});
        tg_buf_fini(&encoded);
        return;
    }
    current.event = sim_message_of(self->world, &current.message);
    (void)snprintf(current.event_id, sizeof current.event_id, "e-%u", current.event->number);
    json_t *before = session->state.len > 0
                         ? json_loadb(session->state.data, session->state.len, 0, NULL)
                         : json_object();
    SIM_REQUIRE(self->world, json_is_object(before), "session state", ".NET cannot read it");
    current.state = json_copy(before);

    const outcome result =
        handle(&current, tg_message_property(&current.message, "MessageType").bytes);
    if (result == BLOCKS && !blocker(&current))
        json_object_set_new(current.state, "BlockedByEventId", json_string(current.event_id));
    if (!json_equal(before, current.state))
        save_state(&current, session);
    if (result == DEAD_LETTERED)
        broker_dead_letter(stored, TG_LITERAL("Permanent failure"), (tg_bytes){0});
    else
        broker_finish(stored, BROKER_COMPLETED);
    json_decref(before);
    json_decref(current.state);
    tg_buf_fini(&encoded);
}
