#include "options/policy_check.h"

#include "brokers/address.h"
#include "brokers/broker.h"
#include "nimbus/nimbus.h"

/* Among the first `count` sources. */
static bool is_source(const tg_policy *policy, size_t count, const char *address)
{
    const tg_broker *broker = policy->service_bus ? &tg_service_bus_broker : &tg_plain_broker;
    for (size_t i = 0; i < count; i++) {
        if (tg_is_same_queue(broker, tg_bytes_of(policy->sources.items[i]), address))
            return true;
    }
    return false;
}

static bool lies_within(const char *address, const char *entity)
{
    const size_t length = strlen(entity);
    return tg_bytes_is_nocase((tg_bytes){address, strnlen(address, length)}, entity) &&
           (address[length] == '\0' || address[length] == '/');
}

static bool resolve_sources(tg_policy *policy, const char *entity, tg_error *error)
{
    tg_strings *sources = &policy->sources;
    if (sources->count == 0 && entity)
        tg_strings_add(sources, tg_bytes_of(entity));
    if (sources->count == 0)
        return tg_fail(error, TG_ERROR_INVALID,
                       "--source is required: the address to receive from");
    for (size_t i = 0; i < sources->count; i++) {
        if (is_source(policy, i, sources->items[i]))
            return tg_fail(error, TG_ERROR_INVALID, "--source %s is given twice",
                           sources->items[i]);
        if (entity && !lies_within(sources->items[i], entity))
            return tg_fail(error, TG_ERROR_INVALID,
                           "--source %s conflicts with the connection string's EntityPath %s",
                           sources->items[i], entity);
    }
    /* The retry queue is always a source too, or its retry copies would never be handled. */
    if (policy->retry_queue && !is_source(policy, sources->count, policy->retry_queue))
        tg_strings_add(sources, tg_bytes_of(policy->retry_queue));
    return true;
}

static const char *conflict_in(const tg_policy *policy)
{
    if (!policy->service_bus && policy->sessions)
        return "--sessions needs Service Bus: other brokers do not lock sessions";
    if (policy->retry_queue && policy->sessions)
        return "--retry-queue cannot be used with --sessions: a copy would lose its place";
    if (policy->retry_queue && policy->retry_hold)
        return "--retry-queue and --retry-hold contradict each other";
    if (policy->dead_letter_address && policy->dead_letter_reject)
        return "--dead-letter-address and --dead-letter reject contradict each other";
    if (policy->dead_letter_address &&
        is_source(policy, policy->sources.count, policy->dead_letter_address))
        return "--dead-letter-address is also a source, so dead letters would go round for ever";
    if (policy->publish_to && is_source(policy, policy->sources.count, policy->publish_to))
        return "--publish-to is also a source, so replies would go round for ever";
    return NULL;
}

bool tg_policy_resolve(tg_policy *policy, const tg_dialer *dialer, tg_error *error)
{
    policy->service_bus = tg_dialer_is_service_bus(dialer);
    policy->sessions |= policy->session_ids.count > 0;
    /* A --retry-delay above --retry-max-delay raises that cap. */
    policy->retry_max_delay_ns = TG_MAX(policy->retry_max_delay_ns, policy->retry_delay_ns);
    if (!tg_nimbus_resolve(policy, error) ||
        !resolve_sources(policy, tg_dialer_entity(dialer), error))
        return false;
    const char *conflict = conflict_in(policy);
    return !conflict || tg_fail(error, TG_ERROR_INVALID, "%s", conflict);
}

bool tg_policy_check_dead_letters(const tg_policy *policy, tg_error *error)
{
    return policy->service_bus || policy->dead_letter_address || policy->dead_letter_reject ||
           tg_fail(error, TG_ERROR_INVALID,
                   "this broker may drop a rejected message, so choose --dead-letter-address "
                   "ADDRESS, or --dead-letter reject if the queue keeps rejected messages");
}
