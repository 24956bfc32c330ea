#include "endpoint.h"

#include <stdlib.h>

virtual_time world;

void world_start(void)
{
    virtual_time_init(&world, 1);
}

void world_stop(void)
{
    cr_expect_eq(tg_sched_deadline_ns(&world.sched), TG_NEVER, "a timer or task was left behind");
    tg_sched_fini(&world.sched);
}

void end_turn(void)
{
    virtual_time_advance(&world, 0);
}

static void keep(char **slot, tg_bytes *view)
{
    free(*slot);
    *slot = view->data ? tg_bytes_dup(*view) : NULL;
    view->data = *slot;
}

static void keep_attach(probe *link, const tg_amqp_attach *attach)
{
    link->remote = *attach;
    keep(&link->kept[0], &link->remote.name);
    keep(&link->kept[1], &link->remote.source);
    keep(&link->kept[2], &link->remote.target);
    keep(&link->kept[3], &link->remote.filter);
    keep(&link->kept[4], &link->remote.properties);
    keep(&link->kept[9], &link->remote.source_capabilities);
    keep(&link->kept[10], &link->remote.target_capabilities);
    keep(&link->kept[11], &link->remote.distribution_mode);
}

static void on_attached(void *context, const tg_amqp_attach *reply)
{
    probe *link = context;
    cr_assert(!link->attached && !link->closed);
    link->attached = true;
    keep_attach(link, reply);
}

static void on_message(void *context, const tg_amqp_transfer *transfer)
{
    probe *link = context;
    seen_message seen = {
        .id = transfer->id,
        .settled = transfer->settled,
        .oversized = transfer->oversized,
        .size = transfer->payload.len,
        .hash = tg_bytes_hash(transfer->payload, 0),
        .where = transfer->payload.data,
    };
    if (transfer->tag.len > 0)
        memcpy(seen.tag, transfer->tag.data, transfer->tag.len);
    tg_buf_append(&link->messages, (tg_bytes){(const char *)&seen, sizeof seen});
    link->message_count++;
    if (link->on_message)
        link->on_message(link, transfer);
}

static void on_flow(void *context)
{
    ((probe *)context)->flows++;
}

static void on_outcome(void *context, void *token, uint32_t id, const tg_amqp_outcome *outcome,
                       bool settled)
{
    probe *link = context;
    const seen_outcome seen = {(uintptr_t)token, id, outcome->state, settled};
    tg_buf_append(&link->outcomes, (tg_bytes){(const char *)&seen, sizeof seen});
    link->outcome_count++;
    link->last_outcome = *outcome;
    keep(&link->kept[5], &link->last_outcome.fault.condition);
    keep(&link->kept[6], &link->last_outcome.fault.description);
    keep(&link->kept[7], &link->last_outcome.fault.info);
    keep(&link->kept[8], &link->last_outcome.annotations);
    if (!settled)
        probe_settle(link, id, outcome->state);
}

static void on_link_closed(void *context, const tg_error *error)
{
    probe *link = context;
    cr_assert(!link->closed && !link->owner->closed);
    link->closed = true;
    link->link = NULL;
    if (error)
        link->error = *error;
}

static tg_amqp_link_config new_probe(endpoint *end)
{
    static const tg_amqp_link_events events = {on_attached,    on_message, on_flow, on_outcome,
                                               on_link_closed, NULL,       NULL};
    probe *link = TG_NEW(probe);
    link->owner = end;
    link->older = end->newest;
    end->newest = link;
    return (tg_amqp_link_config){&events, link, end->link_timeout_ns, end->keep_limit, NULL, NULL};
}

probe *probe_open(endpoint *end, tg_amqp_attach attach, const probe *sibling)
{
    tg_amqp_link_config config = new_probe(end);
    config.sibling = sibling ? sibling->link : NULL;
    end->newest->link = tg_amqp_link_open(end->conn, &attach, &config);
    return end->newest;
}

static void on_link_requested(void *context, tg_amqp_link *link, const tg_amqp_attach *request)
{
    endpoint *end = context;
    const tg_amqp_link_config config = new_probe(end);
    end->newest->link = link;
    keep_attach(end->newest, request);
    tg_amqp_link_adopt(link, &config);
    if (!end->defer_grants)
        tg_amqp_link_grant(link, request);
}

static void on_output(void *context, tg_buf *bytes)
{
    endpoint *end = context;
    end->outputs++;
    tg_buf_move(&end->output, bytes);
}

static void on_opened(void *context)
{
    ((endpoint *)context)->opened = true;
}

static void on_closed(void *context, const tg_error *error)
{
    endpoint *end = context;
    end->closed = true;
    if (error)
        end->error = *error;
    tg_amqp_conn_free(end->conn);
    end->conn = NULL;
}

static bool on_authenticate(void *context, tg_bytes mechanism, tg_bytes user, tg_bytes password)
{
    const endpoint *end = context;
    if (end->password)
        return tg_bytes_is(user, "user") && tg_bytes_is(password, end->password);
    return mechanism.data || !end->needs_sasl;
}

void endpoint_trace(void *context, bool outgoing, tg_bytes frame)
{
    cr_assert(frame.len >= 8 && frame.data[5] == 0, "not an AMQP frame");
    ((endpoint *)context)->traced[outgoing]++;
}

static const tg_amqp_server_events endpoint_events = {
    {on_output, on_opened, on_closed, NULL}, on_authenticate, on_link_requested};

void endpoint_start(endpoint *end, tg_amqp_conn_config config)
{
    end->conn = tg_amqp_conn_new(&world.sched, &config, &endpoint_events.conn, end);
}

void endpoint_serve(endpoint *end, tg_amqp_conn_config config)
{
    end->conn = tg_amqp_server_new(&world.sched, &config, &endpoint_events, end);
}

void endpoint_stop(endpoint *end)
{
    tg_amqp_conn_free(end->conn);
    tg_buf_fini(&end->output);
    while (end->newest) {
        probe *link = end->newest;
        end->newest = link->older;
        for (size_t i = 0; i < TG_COUNT_OF(link->kept); i++)
            free(link->kept[i]);
        tg_buf_fini(&link->messages);
        tg_buf_fini(&link->outcomes);
        free(link);
    }
    *end = (endpoint){0};
}

void endpoint_feed(endpoint *end, tg_buf *bytes, size_t piece_max)
{
    for (size_t at = 0; end->conn && at < bytes->len;) {
        size_t size =
            piece_max > 0 ? 1 + tg_random_below(&world.sched.random, piece_max) : SIZE_MAX;
        size = TG_MIN(size, bytes->len - at);
        /* An exact copy, so that a sanitizer sees any read past it or after the call. */
        char *piece = memcpy(tg_calloc(size, 1), bytes->data + at, size);
        tg_amqp_conn_feed(end->conn, (tg_bytes){piece, size});
        free(piece);
        at += size;
    }
    bytes->len = 0;
}

void endpoints_talk(endpoint *a, endpoint *b, size_t piece_max)
{
    for (end_turn(); a->output.len + b->output.len > 0; end_turn()) {
        endpoint_feed(b, &a->output, piece_max);
        endpoint_feed(a, &b->output, piece_max);
    }
}

const seen_message *probe_message(const probe *link, size_t index)
{
    cr_assert_lt(index, link->message_count);
    return (const seen_message *)(const void *)link->messages.data + index;
}

const seen_outcome *probe_outcome(const probe *link, size_t index)
{
    cr_assert_lt(index, link->outcome_count);
    return (const seen_outcome *)(const void *)link->outcomes.data + index;
}

tg_buf pattern(size_t size, uint64_t seed)
{
    tg_buf bytes = {0};
    tg_random random = {seed};
    tg_buf_reserve(&bytes, size + sizeof(uint64_t));
    for (size_t at = 0; at < size; at += sizeof(uint64_t))
        memcpy(bytes.data + at, &(uint64_t){tg_random_next(&random)}, sizeof(uint64_t));
    bytes.len = size;
    return bytes;
}

uint64_t pattern_hash(size_t size, uint64_t seed)
{
    tg_buf bytes = pattern(size, seed);
    const uint64_t hash = tg_bytes_hash(tg_buf_bytes(&bytes), 0);
    tg_buf_fini(&bytes);
    return hash;
}

static void *token_of(uintptr_t number)
{
    return (void *)number;
}

void probe_send(const probe *link, size_t size, uintptr_t token)
{
    tg_buf bytes = pattern(size, token);
    const size_t cut = tg_random_below(&world.sched.random, size + 1);
    const tg_bytes parts[] = {{bytes.data, cut}, {0}, {bytes.data + cut, size - cut}};
    tg_amqp_link_send(link->link, (tg_bytes){0}, parts, TG_COUNT_OF(parts), token_of(token));
    tg_buf_fini(&bytes);
}

void probe_settle(const probe *link, uint32_t id, tg_amqp_state state)
{
    tg_amqp_link_settle(link->link, id, &(tg_amqp_outcome){.state = state});
}

void probe_propose(const probe *link, uint32_t id, tg_amqp_state state, uintptr_t token)
{
    tg_amqp_link_propose(link->link, id, &(tg_amqp_outcome){.state = state}, token_of(token));
}
