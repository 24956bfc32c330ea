#include "broker/nimbus.h"

#include "amqp/rewrite.h"

#include <stdio.h>
#include <stdlib.h>

#define REPLY_SUFFIX "-reply"
#define LOCK_DURATION_NS (30 * TG_SECOND)
enum {
    REPLY_NAME_SIZE = 300
};

/* Each rule's context is the endpoint's name. */

static bool is_to(const tg_message *message, const char *name)
{
    return tg_bytes_is(tg_message_property(message, "To").bytes, name);
}

static bool has(const tg_message *message, const char *property)
{
    return tg_message_property(message, property).type != TG_TYPE_NULL;
}

static void readdress(const tg_message *message, const char *from, const char *to,
                      tg_bytes event_id, tg_buf *changed)
{
    const tg_map_edit entries[] = {
        {TG_APPLICATION_PROPERTIES, "From", tg_string_value(tg_bytes_of(from))},
        {TG_APPLICATION_PROPERTIES, "To", tg_string_value(tg_bytes_of(to))},
        {TG_APPLICATION_PROPERTIES, "EventId", {.type = TG_TYPE_UUID, .bytes = event_id}},
    };
    tg_message_rewrite(
        message, &(tg_rewrite){.entries = entries, .entry_count = event_id.data ? 3 : 2}, changed);
}

static bool to_endpoint(void *context, const tg_message *message, tg_buf *changed)
{
    static const char *const aliases[] = {"Retry", "Continuation"};
    const tg_bytes to = tg_message_property(message, "To").bytes;
    for (size_t i = 0; i < TG_COUNT_OF(aliases); i++) {
        if (tg_bytes_is(to, aliases[i]))
            readdress(message, aliases[i], context, (tg_bytes){0}, changed);
    }
    return changed->len > 0 || tg_bytes_is(to, context);
}

static bool to_resolver(void *context, const tg_message *message, tg_buf *changed)
{
    if (is_to(message, "Resolver"))
        readdress(message, context, "Resolver", (tg_bytes){0}, changed);
    return changed->len > 0 || is_to(message, context);
}

static bool to_deferred(void *context, const tg_message *message, tg_buf *changed)
{
    (void)context;
    (void)changed;
    return is_to(message, "Deferred") && has(message, "OriginalSessionId");
}

static bool to_deferred_processor(void *context, const tg_message *message, tg_buf *changed)
{
    (void)context;
    (void)changed;
    return is_to(message, "DeferredProcessor");
}

static bool to_requester(void *context, const tg_message *message, tg_buf *changed)
{
    (void)changed;
    const tg_bytes to = tg_message_property(message, "To").bytes;
    const size_t length = strlen(context);
    return to.len > length && memcmp(to.data, context, length) == 0 &&
           tg_bytes_is((tg_bytes){to.data + length, to.len - length}, REPLY_SUFFIX);
}

static bool from_publisher(void *context, const tg_message *message, tg_buf *changed)
{
    if (!has(message, "EventTypeId") || has(message, "From"))
        return false;
    const uint64_t event_id[] = {tg_random_seed(), tg_random_seed()};
    readdress(message, "Publisher", context, (tg_bytes){(const char *)event_id, sizeof event_id},
              changed);
    return true;
}

static bool to_nobody(void *context, const tg_message *message, tg_buf *changed)
{
    (void)context;
    (void)message;
    (void)changed;
    return false;
}

broker_entity *broker_add_nimbus_endpoint(broker *self, char *name,
                                          const broker_entity_config *config, tg_error *error)
{
    char replies[REPLY_NAME_SIZE];
    (void)snprintf(replies, sizeof replies, "%s" REPLY_SUFFIX, name);
    const struct {
        const char *topic, *name, *forward;
        bool sessions;
        broker_rule_fn rule;
    } plan[] = {
        {name, name, NULL, true, to_endpoint},
        {"Resolver", "Resolver", NULL, true, NULL},
        {name, "Resolver", "Resolver", false, to_resolver},
        {name, "Deferred", NULL, true, to_deferred},
        {name, "DeferredProcessor", NULL, false, to_deferred_processor},
        {"Publisher", name, name, false, from_publisher},
        {name, replies, NULL, true, to_requester},
    };
    broker_entity *own = NULL;
    for (size_t i = 0; i < TG_COUNT_OF(plan); i++) {
        if (!plan[i].rule && broker_find(self, TG_LITERAL("Resolver/subscriptions/Resolver")))
            continue;
        broker_entity_config each = config ? *config : (broker_entity_config){0};
        each.sessions = plan[i].sessions;
        each.lock_duration_ns = each.lock_duration_ns ? each.lock_duration_ns : LOCK_DURATION_NS;
        each.ttl_ns = plan[i].rule == to_deferred ? 0 : each.ttl_ns;
        broker_entity *added =
            broker_add_subscription(self, plan[i].topic, plan[i].name, &each, error);
        if (!added)
            return NULL;
        broker_set_rule(added, plan[i].rule, name);
        if (plan[i].forward)
            broker_set_forward(added, broker_find(self, tg_bytes_of(plan[i].forward)));
        own = own ? own : added;
    }
    broker_list_address_rule(own, name);
    return own;
}

void broker_drop_nimbus_responses(broker *self, const char *endpoint)
{
    char *address = tg_format("%s/subscriptions/Resolver", endpoint);
    broker_set_rule(broker_find(self, tg_bytes_of(address)), to_nobody, NULL);
    free(address);
}
