/* Declaring, finding and inspecting queues, topics and subscriptions. */
#include "broker/address.h"
#include "broker/store.h"

#include <ctype.h>
#include <stdlib.h>

#define DEAD_LETTER_SUFFIX "/$DeadLetterQueue"
#define SUBSCRIPTIONS "/Subscriptions/"

enum {
    ADDRESS_MAX = (2 * BROKER_NAME_MAX) + sizeof(SUBSCRIPTIONS DEAD_LETTER_SUFFIX),
    AUTO_CREATE_MAX = 10000, /* entities, past which clients create no more */
};

static tg_bytes name_of(const broker *self, tg_bytes address)
{
    if (self->config.plain && !broker_strip_prefix(&address, "/queues/"))
        broker_strip_prefix(&address, "/amq/queue/");
    return broker_path_of(address);
}

static void fold_case(char *to, tg_bytes from)
{
    for (size_t i = 0; i < from.len; i++)
        to[i] = (char)tolower((unsigned char)from.data[i]);
}

broker_entity *broker_find(const broker *self, tg_bytes address)
{
    tg_bytes name = name_of(self, address);
    if (name.len == 0 || name.len > ADDRESS_MAX)
        return NULL;
    char key[ADDRESS_MAX] = "";
    fold_case(key, name);
    broker_entity *entity;
    HASH_FIND(hh, self->entities, key, (unsigned)name.len, entity);
    return entity;
}

static bool check_name(tg_bytes name, tg_error *error)
{
    bool valid = name.len > 0 && name.len <= BROKER_NAME_MAX;
    for (size_t i = 0; valid && i < name.len; i++) {
        char letter = name.data[i];
        valid = isalnum((unsigned char)letter) || (letter && strchr("._-/", letter));
    }
    return valid || tg_fail(error, TG_ERROR_INVALID,
                            "'%.*s' is no entity name: use 1 to %d letters, digits and . _ - /",
                            TG_BYTES_ARGS(name), BROKER_NAME_MAX);
}

/* Takes `address`. */
static broker_entity *entity_new(broker *self, broker_entity_kind kind, char *address,
                                 const broker_entity_config *config)
{
    broker_entity *entity = TG_NEW(broker_entity);
    entity->broker = self;
    entity->kind = kind;
    entity->address = address;
    if (config)
        entity->config = *config;
    entity->config.lock_duration_ns = broker_or_default(entity->config.lock_duration_ns, TG_MINUTE);
    if (entity->config.max_delivery_count == 0 && !self->config.plain)
        entity->config.max_delivery_count = 10;
    if (kind == BROKER_TOPIC)
        entity->config.sessions = false;

    broker_line_init(&entity->line);
    broker_locks_init(entity);
    broker_sessions_init(entity);
    tg_list_init(&entity->messages);
    tg_list_init(&entity->links);
    tg_list_init(&entity->starved);
    tg_list_init(&entity->subscriptions);

    entity->key = tg_strdup(address);
    fold_case(entity->key, tg_bytes_of(address));
    HASH_ADD_KEYPTR(hh, self->entities, entity->key, (unsigned)strlen(address), entity);
    return entity;
}

/* Takes `address`. */
static broker_entity *declare(broker *self, broker_entity_kind kind, char *address,
                              const broker_entity_config *config, tg_error *error)
{
    const char *obstacle = NULL;
    if (broker_find(self, tg_bytes_of(address)))
        obstacle = "is declared twice";
    else if (config && config->sessions && self->config.plain)
        obstacle = "cannot have sessions on a plain broker";
    if (obstacle) {
        tg_fail(error, TG_ERROR_INVALID, "'%s' %s", address, obstacle);
        free(address);
        return NULL;
    }
    broker_entity *entity = entity_new(self, kind, address, config);
    if (kind != BROKER_TOPIC) {
        broker_entity_config inherited = {.lock_duration_ns = entity->config.lock_duration_ns};
        entity->dead_letters = entity_new(self, BROKER_DEAD_LETTER_QUEUE,
                                          tg_format("%s" DEAD_LETTER_SUFFIX, address), &inherited);
    }
    return entity;
}

static broker_entity *declare_named(broker *self, broker_entity_kind kind, tg_bytes address,
                                    const broker_entity_config *config, tg_error *error)
{
    tg_bytes name = name_of(self, address);
    return check_name(name, error) ? declare(self, kind, tg_bytes_dup(name), config, error) : NULL;
}

broker_entity *broker_add_queue(broker *self, const char *name, const broker_entity_config *config,
                                tg_error *error)
{
    return declare_named(self, BROKER_QUEUE, tg_bytes_of(name), config, error);
}

broker_entity *broker_add_topic(broker *self, const char *name, const broker_entity_config *config,
                                tg_error *error)
{
    return declare_named(self, BROKER_TOPIC, tg_bytes_of(name), config, error);
}

broker_entity *broker_add_subscription(broker *self, const char *topic, const char *name,
                                       const broker_entity_config *config, tg_error *error)
{
    if (!check_name(tg_bytes_of(name), error))
        return NULL;
    broker_entity *parent = broker_find(self, tg_bytes_of(topic));
    if (!parent || parent->kind != BROKER_TOPIC)
        parent = broker_add_topic(self, topic, NULL, error);
    if (!parent)
        return NULL;
    char *address = tg_format("%s" SUBSCRIPTIONS "%s", parent->address, name);
    broker_entity *subscription = declare(self, BROKER_SUBSCRIPTION, address, config, error);
    if (subscription)
        tg_list_append(&parent->subscriptions, &subscription->in_topic);
    return subscription;
}

void broker_entity_free(broker_entity *entity)
{
    tg_sched *sched = entity->broker->sched;
    TG_LIST_EACH (node, &entity->messages) {
        broker_message *message = TG_CONTAINER_OF(node, broker_message, in_entity);
        tg_timer_cancel(sched, &message->due);
        broker_message_free(message);
    }
    broker_sessions_fini(entity);
    broker_forget_ids(entity, TG_NEVER);
    tg_timer_cancel(sched, &entity->lock_expiry);
    free(entity->address);
    free(entity->key);
    free(entity);
}

broker_entity *broker_resolve(broker *self, tg_bytes address, broker_refusal *refusal)
{
    broker_entity *entity = broker_find(self, address);
    if (!entity && self->config.auto_create && HASH_COUNT(self->entities) < AUTO_CREATE_MAX)
        entity = declare_named(self, BROKER_QUEUE, address, NULL, NULL);
    if (!entity)
        broker_refuse(self, refusal, "amqp:not-found",
                      "The messaging entity '%.*s' could not be found.", TG_BYTES_ARGS(address));
    return entity;
}

bool broker_refuse_as_busy(broker *self, broker_refusal *refusal)
{
    return broker_refuse(self, refusal, "com.microsoft:server-busy",
                         "The request was terminated because the entity is being throttled. "
                         "Error code: 50009. Please wait 2 seconds and try again.");
}

bool broker_entity_admits(broker_entity *entity, broker_refusal *refusal)
{
    if (entity->disabled)
        return broker_refuse(entity->broker, refusal, "com.microsoft:entity-disabled",
                             "Messaging entity '%s' is currently disabled.", entity->address);
    return !broker_is_throttled(entity->broker) || broker_refuse_as_busy(entity->broker, refusal);
}

broker_entity *broker_next_entity(const broker *self, const broker_entity *previous)
{
    return previous ? previous->hh.next : self->entities;
}

const char *broker_entity_address(const broker_entity *entity)
{
    return entity->address;
}

broker_entity_kind broker_entity_kind_of(const broker_entity *entity)
{
    return entity->kind;
}

broker_entity *broker_dead_letters(const broker_entity *entity)
{
    return entity->dead_letters;
}

void broker_list_address_rule(broker_entity *subscription, const char *name)
{
    subscription->addressee = name;
}

void broker_set_rule(broker_entity *subscription, broker_rule_fn rule, void *context)
{
    subscription->rule = rule;
    subscription->rule_context = context;
}

void broker_set_forward(broker_entity *entity, broker_entity *target)
{
    entity->forward = target;
}

const broker_stats *broker_entity_stats(const broker_entity *entity)
{
    return &entity->stats;
}

void broker_entity_walk(const broker_entity *entity,
                        bool (*visit)(void *context, const broker_message_info *message),
                        void *context)
{
    TG_LIST_EACH (node, &entity->messages) {
        if (!visit(context, &TG_CONTAINER_OF(node, broker_message, in_entity)->info))
            return;
    }
}
