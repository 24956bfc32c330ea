/* The broker's entities, and the messages that are put into them. */
#include "amqp/rewrite.h"
#include "sim/world.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    FRESH_SESSIONS = 4
};

static uint64_t number_of(void *context, const tg_message *message)
{
    (void)context;
    const tg_value number = tg_message_property(message, "number");
    if (number.type != TG_TYPE_NULL)
        return number.as.u64;
    if (tg_bytes_is(tg_message_property(message, "To").bytes, "DeferredProcessor") ||
        tg_bytes_is(tg_message_property(message, "MessageType").bytes, "ContinuationRequest"))
        return SIM_DRAIN_REQUEST;
    const tg_value event_id = tg_message_property(message, "EventId");
    char digits[16];
    if (event_id.type != TG_TYPE_NULL) {
        (void)tg_value_text(event_id, digits, sizeof digits);
        return strtoull(digits + strlen("e-"), NULL, 10);
    }
    /* A reply, or the forwarded copy of a malformed message, ends in its number. */
    uint32_t tail;
    const tg_bytes body = tg_message_body(message);
    memcpy(&tail, body.data + body.len - sizeof tail, sizeof tail);
    return tail;
}

sim_message *sim_message_of(const sim_world *world, const tg_message *message)
{
    const uint64_t number = number_of(NULL, message);
    TG_ASSERT(number < world->message_count);
    return world->messages[number];
}

static broker_entity *add_source(sim_world *world, const char *address)
{
    const broker_entity_config *config = &world->plan.entity;
    broker_entity *entity =
        strstr(address, "/Subscriptions/")
            ? broker_add_subscription(world->broker, "topic", "mine", config, NULL)
            : broker_add_queue(world->broker, address, config, NULL);
    return world->sources[world->source_count++] = entity;
}

void sim_broker_start(sim_world *world)
{
    const sim_plan *plan = &world->plan;
    world->last_of_session = tg_calloc(plan->sessions + FRESH_SESSIONS, sizeof(sim_message *));
    world->key = (broker_key){"rule", "secret", plan->rights};
    world->broker = broker_new(&world->time.sched, &(broker_config){
                                                       .plain = plan->shape == SIM_PLAIN,
                                                       .keys = &world->key,
                                                       .key_count = 1,
                                                       .anonymous = true,
                                                       .switches = plan->switches,
                                                       .observe = sim_check_event,
                                                       .tag_of = number_of,
                                                       .context = world,
                                                   });
    broker_set_clock_skew(world->broker, plan->skew_ms);
    world->dead_letters = broker_add_queue(world->broker, "dead", NULL, NULL);
    world->replies = broker_add_queue(world->broker, "replies", NULL, NULL);
    if (plan->shape == SIM_NIMBUS) {
        sim_nimbus_start(world);
        return;
    }
    const tg_strings *sources = &world->settings->sources;
    for (size_t i = 0; i < sources->count; i++)
        TG_ASSERT(add_source(world, sources->items[i]));
    world->entrance = world->sources[0];
    if (plan->shape == SIM_SUBSCRIPTION) {
        world->bystander = broker_add_subscription(world->broker, "topic", "other", NULL, NULL);
        world->entrance = broker_find(world->broker, TG_LITERAL("topic"));
    }
}

static void send_malformed(broker_entity *entity, uint32_t number, const char *session)
{
    char bytes[8] = "junk";
    memcpy(bytes + 4, &number, sizeof number);
    broker_publish_trusted(entity, &(broker_supplied){.head = {bytes, sizeof bytes},
                                                      .session_id = tg_bytes_of(session),
                                                      .tag = number});
}

const char *sim_event_type(const sim_world *world, const sim_message *message)
{
    return message->label.is_victim && world->plan.trait == SIM_EVENT_TYPE ? "Paid" : "Filed";
}

const char *sim_tenant(const sim_message *message)
{
    return message->label.is_victim ? "unlucky" : "lucky";
}

static void send_message(const sim_world *world, broker_entity *entity, const sim_message *message,
                         const char *session)
{
    static const tg_message empty;
    static const char body[4096];
    const sim_plan *plan = &world->plan;
    char id[16];
    (void)snprintf(id, sizeof id, "m-%u", message->number);
    const int64_t ttl_ms = (int64_t)(plan->ttl_ns / TG_MILLISECOND);
    const int64_t now_ms = tg_sched_unix_ms(&world->time.sched);
    const tg_field_edit fields[] = {
        {TG_FIELD_MESSAGE_ID, tg_string_value(tg_bytes_of(id))},
        {TG_FIELD_GROUP_ID, tg_string_value(tg_bytes_of(session))},
        {TG_FIELD_TTL, {.type = TG_TYPE_UINT, .as.u64 = (uint64_t)ttl_ms}},
        {TG_FIELD_CREATION_TIME, tg_timestamp_value(now_ms)},
        {TG_FIELD_ABSOLUTE_EXPIRY_TIME, tg_timestamp_value(now_ms + ttl_ms)},
    };
    const tg_map_edit entries[] = {
        {TG_APPLICATION_PROPERTIES, "number", tg_long_value(message->number)},
        {TG_APPLICATION_PROPERTIES, "EventTypeId",
         tg_string_value(tg_bytes_of(sim_event_type(world, message)))},
        {TG_APPLICATION_PROPERTIES, "tenant", tg_string_value(tg_bytes_of(sim_tenant(message)))},
    };
    const tg_rewrite content = {fields,
                                ttl_ms > 0 ? TG_COUNT_OF(fields) : 2,
                                entries,
                                TG_COUNT_OF(entries),
                                {body, plan->body_size}};
    tg_buf encoded = {0};
    tg_message_rewrite(&empty, &content, &encoded);
    TG_ASSERT(broker_publish(entity, tg_buf_bytes(&encoded), message->number, NULL));
    tg_buf_fini(&encoded);
}

static sim_message *add_message(sim_world *world, sim_label label)
{
    const sim_plan *plan = &world->plan;
    const unsigned number = world->message_count++;
    if ((number & (number + 1)) == 0)
        world->messages =
            tg_realloc(world->messages, 2 * ((size_t)number + 1), sizeof(sim_message *));
    sim_message *message = world->messages[number] = TG_NEW(sim_message);
    message->number = number;
    message->label = label;
    const bool is_declared = plan->trait == SIM_DECLARED_TENANT || plan->trait == SIM_EVENT_TYPE;
    message->kind = 2 * label.source + (is_declared && label.is_victim);
    message->published_ns = world->time.now_ns;
    tg_list_init(&message->leases);
    if (plan->sessions > 0) {
        message->previous = world->last_of_session[label.session];
        world->last_of_session[label.session] = message;
    }
    world->report->outcome.poison_left += !sim_is_healthy(message);
    sim_allow_for(world, message);
    return message;
}

void sim_publish(sim_world *world, sim_label label)
{
    const sim_message *message = add_message(world, label);
    char session[16];
    (void)snprintf(session, sizeof session, "s-%u", label.session);
    if (label.nature == SIM_MALFORMED)
        send_malformed(world->sources[label.source], message->number, session);
    else if (world->plan.shape == SIM_NIMBUS)
        sim_nimbus_send(world, message, "EventRequest");
    else
        send_message(world, label.source > 0 ? world->sources[1] : world->entrance, message,
                     session);
}

void sim_note_resolved(sim_world *world, sim_message *message)
{
    if (message->resolved_ns != 0)
        return;
    message->resolved_ns = world->time.now_ns;
    world->failing -= message->failures > 0;
    world->report->outcome.poison_left -= !sim_is_healthy(message);
    world->report->outcome.healthy_dead += sim_is_healthy(message) && message->handled == 0;
}

static sim_nature draw_nature(sim_world *world)
{
    const sim_plan *plan = &world->plan;
    if (!sim_chance(&world->random, plan->odd_percent))
        return SIM_HEALTHY;
    const sim_nature nature = (sim_nature)tg_random_below(&world->random, SIM_NATURE_COUNT + 3);
    const sim_nature drawn = nature < SIM_NATURE_COUNT ? nature : SIM_POISON;
    return plan->natures >> drawn & 1 ? drawn : SIM_HEALTHY;
}

/* A session has one source and one tenant. */
void sim_publish_drawn(sim_world *world, unsigned count)
{
    const sim_plan *plan = &world->plan;
    const unsigned places = plan->sessions > 0 ? plan->sessions : 1000;
    for (unsigned i = 0; i < count; i++) {
        sim_label label = {.nature = draw_nature(world)};
        label.session = (unsigned)tg_random_below(&world->random, places);
        label.is_victim = label.session * 1000 < plan->victim_permille * places;
        if (plan->second_source)
            label.source = plan->trait == SIM_SOURCE ? label.is_victim : label.session % 2;
        sim_publish(world, label);
    }
}

void sim_publish_fresh(sim_world *world, unsigned kind, sim_nature nature)
{
    const sim_plan *plan = &world->plan;
    const unsigned source = kind / 2;
    const unsigned spare = plan->named_sessions ? 0 : 2 * source + world->message_count % 2;
    sim_publish(world, (sim_label){nature, plan->sessions + spare, source, kind % 2 == 1});
}
