/* RabbitMQ declares a transient queue for NAME and /queue/NAME, so a queue is always asked for in a
 * form that does not. From 4.3 on, only /queues/NAME is taken. */
#include "brokers/dialect.h"

#include "base/url.h"

#include <stdlib.h>

static const char *after(const char *address, const char *prefix)
{
    return tg_bytes_starts_with(tg_bytes_of(address), prefix) ? address + strlen(prefix) : NULL;
}

bool tg_rabbitmq_strip_path(tg_bytes *address)
{
    return tg_strip_prefix(address, "/queues/") || tg_strip_prefix(address, "/amq/queue/") ||
           tg_strip_prefix(address, "/queue/");
}

bool tg_rabbitmq_names_queue(const char *address)
{
    tg_bytes name = tg_bytes_of(address);
    return !after(address, "/queue/") && tg_rabbitmq_strip_path(&name);
}

/* The queue's name in any of the forms from before 4.0; NULL for another address. */
static const char *old_queue_name(const char *address)
{
    tg_bytes name = tg_bytes_of(address);
    const bool is_old =
        address[0] != '/' || (!after(address, "/queues/") && tg_rabbitmq_strip_path(&name));
    return is_old ? name.data : NULL;
}

static tg_bytes spell_for_3(const char *address, tg_buf *scratch)
{
    const char *name = old_queue_name(address);
    if (!name)
        return tg_bytes_of(address);
    tg_buf_printf(scratch, "/amq/queue/%s", name);
    return tg_buf_bytes(scratch);
}

/* The old forms escape a slash and nothing else. */
static tg_bytes spell_for_4(const char *address, tg_buf *scratch)
{
    const char *name = old_queue_name(address);
    if (!name)
        return tg_bytes_of(address);
    char *plain = tg_strdup(name);
    for (char *slash = plain; (slash = strstr(slash, "%2F"));) {
        *slash++ = '/';
        memmove(slash, slash + 2, strlen(slash + 2) + 1);
    }
    tg_buf_printf(scratch, "/queues/");
    tg_url_escape(scratch, plain);
    free(plain);
    return tg_buf_bytes(scratch);
}

static tg_node node_by_name(const char *address)
{
    if (old_queue_name(address) || tg_rabbitmq_names_queue(address))
        return TG_NODE_QUEUE;
    return after(address, "/exchange") || after(address, "/topic/") ? TG_NODE_EXCHANGE
                                                                    : TG_NODE_UNKNOWN;
}

/* Only a stream offers to filter its messages. */
static tg_node node_by_reply(const tg_amqp_attach *reply)
{
    return tg_amqp_symbols_have(reply->offered_capabilities, "AMQP_FILTEX_PROP_V1_0")
               ? TG_NODE_STREAM
               : TG_NODE_UNKNOWN;
}

#define EVERY_VERSION                                                                              \
    node_by_name, node_by_reply, .drains_in_full = true, .counts_in_annotation = true

const tg_dialect *tg_rabbitmq_dialect(const char *version)
{
    static const tg_dialect from_3 = {spell_for_3, EVERY_VERSION};
    static const tg_dialect from_4 = {spell_for_4, EVERY_VERSION};
    static const tg_dialect from_4_3 = {spell_for_4, EVERY_VERSION, .releases_are_free = true,
                                        .wants_recall_accepted = true};
    char *rest;
    const unsigned long major = strtoul(version, &rest, 10);
    const unsigned long minor = *rest == '.' ? strtoul(rest + 1, NULL, 10) : 0;
    if (major == 3)
        return &from_3;
    return major > 4 || (major == 4 && minor >= 3) ? &from_4_3 : &from_4;
}
