#include "brokers/address.h"

#include "brokers/broker.h"

#include <curl/curl.h>
#include <stdlib.h>

#define TOPIC_AS_SOURCE                                                                            \
    "each core would get every message, and none would be kept while tripgate is stopped"
#define TOPIC_AS_TARGET "it drops a message that no subscriber is waiting for"

/* As a broker writes it in a dead letter: without RabbitMQ's path and escapes, ActiveMQ's scheme or
 * Artemis's "ADDRESS::". For free(). */
static char *queue_name(const tg_broker *broker, tg_bytes address)
{
    if (broker->ignores_case) {
        tg_strip_prefix(&address, "/");
        return tg_bytes_dup(address);
    }
    const bool is_escaped = tg_rabbitmq_strip_path(&address);
    const char *fully =
        is_escaped || address.len == 0 ? NULL : memmem(address.data, address.len, "::", 2);
    if (fully)
        address = (tg_bytes){fully + 2, address.len - (size_t)(fully + 2 - address.data)};
    tg_strip_prefix(&address, "queue://");
    char *name = tg_bytes_dup(address);
    char *unescaped = is_escaped ? curl_easy_unescape(NULL, name, 0, NULL) : NULL;
    if (unescaped) /* it is never the longer */
        memcpy(name, unescaped, strlen(unescaped) + 1);
    curl_free(unescaped);
    return name;
}

bool tg_is_same_queue(const tg_broker *broker, tg_bytes one, const char *other)
{
    if (tg_bytes_is(one, other))
        return true;
    char *first = queue_name(broker, one), *second = queue_name(broker, tg_bytes_of(other));
    const bool is_same = broker->ignores_case ? tg_bytes_is_nocase(tg_bytes_of(first), second)
                                              : strcmp(first, second) == 0;
    free(first);
    free(second);
    return is_same;
}

void tg_address_describe(const tg_amqp_client *client, const char *address, tg_amqp_attach *attach,
                         tg_buf *scratch)
{
    const tg_dialect *dialect = tg_dialect_of(client);
    *(attach->receiver ? &attach->source : &attach->target) = dialect->spell(address, scratch);
    if (dialect->needs_queue_capability && dialect->node_by_name(address) == TG_NODE_QUEUE)
        *(attach->receiver ? &attach->source_capabilities : &attach->target_capabilities) =
            TG_AMQP_QUEUE_CAPABILITY;
}

tg_node tg_address_node(const tg_amqp_client *client, const char *address,
                        const tg_amqp_attach *reply)
{
    const tg_dialect *dialect = tg_dialect_of(client);
    const tg_node named = dialect->node_by_name(address);
    const tg_node shown = dialect->node_by_reply(reply);
    return shown == TG_NODE_UNKNOWN || named == TG_NODE_SUBSCRIPTION ? named : shown;
}

bool tg_address_approve(const tg_amqp_client *client, const char *address,
                        const tg_amqp_attach *reply, tg_error *error)
{
    const bool is_source = !reply->receiver;
    switch (tg_address_node(client, address, reply)) {
    case TG_NODE_TOPIC:
        return tg_fail(error, TG_ERROR_NOT_ALLOWED, "it is a topic, not a queue: %s",
                       is_source ? TOPIC_AS_SOURCE : TOPIC_AS_TARGET);
    case TG_NODE_EXCHANGE:
        return !is_source || tg_fail(error, TG_ERROR_NOT_ALLOWED,
                                     "it is an exchange, not a queue: " TOPIC_AS_SOURCE);
    case TG_NODE_STREAM:
        return !is_source || tg_fail(error, TG_ERROR_NOT_ALLOWED,
                                     "it is a stream, not a queue: each core would get every "
                                     "message, and a restart would skip those not yet handled");
    default:
        return true;
    }
}

/* Artemis calls it an illegal state, as if it could pass. */
tg_error tg_address_refusal(const tg_error *error)
{
    tg_error refusal = *error;
    if (error->code == TG_ERROR_BROKER && strstr(error->text, "not configured for queue support"))
        (void)tg_fail(&refusal, TG_ERROR_NOT_ALLOWED,
                      "it is a topic, not a queue; name one of its queues as ADDRESS::QUEUE (%s)",
                      error->text);
    return refusal;
}

tg_amqp_sender *tg_address_sender_new(tg_amqp_client *client, const char *address)
{
    static const tg_amqp_sender_terms terms = {tg_address_describe, tg_address_approve,
                                               tg_address_refusal};
    tg_amqp_sender *sender = tg_amqp_sender_new(client, address);
    tg_amqp_sender_set_terms(sender, &terms);
    return sender;
}

/* Some brokers grant an attach only to detach at once, with the refusal. */
static void on_attached(void *context, const tg_amqp_attach *reply)
{
    tg_proof *proof = context;
    tg_error refusal;
    if (!tg_address_approve(proof->client, proof->address, reply, &refusal))
        proof->refusal = refusal;
    tg_amqp_link_close(proof->link, NULL);
}

static void on_closed(void *context, const tg_error *error)
{
    tg_proof *proof = context;
    proof->link = NULL;
    if (error && proof->refusal.code == 0)
        proof->refusal = tg_address_refusal(error);
    proof->done(proof, proof->refusal.code != 0 ? &proof->refusal : NULL);
}

static void on_ready(tg_amqp_waiter *waiter, tg_amqp_conn *conn, const tg_error *error)
{
    static const tg_amqp_link_events events = {.attached = on_attached, .closed = on_closed};
    tg_proof *proof = TG_CONTAINER_OF(waiter, tg_proof, waiter);
    if (!conn) {
        on_closed(proof, error);
        return;
    }
    const tg_amqp_link_config config = {
        &events, proof, .timeout_ns = tg_amqp_client_settings(proof->client)->timeout_ns};
    tg_amqp_attach attach = {.receiver = proof->is_source};
    tg_buf scratch = {0};
    tg_address_describe(proof->client, proof->address, &attach, &scratch);
    proof->link = tg_amqp_link_open(conn, &attach, &config);
    tg_buf_fini(&scratch);
}

void tg_proof_start(tg_proof *proof)
{
    proof->refusal.code = 0;
    proof->waiter = (tg_amqp_waiter){.address = proof->address, .ready = on_ready};
    tg_amqp_client_await(proof->client, &proof->waiter);
}

void tg_proof_cancel(tg_proof *proof)
{
    tg_amqp_waiter_cancel(&proof->waiter);
    if (proof->link)
        tg_amqp_link_abandon(proof->link, NULL);
    proof->link = NULL;
}
