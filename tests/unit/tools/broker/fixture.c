#include "fixture.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdlib.h>

virtual_time world;
broker *bus;
tg_buf fates;

static bool plain;
static tg_list peers, links;
static tg_buf last_message;

static void observe(void *context, const broker_event *event)
{
    (void)context;
    tg_buf_printf(&fates, "%s%s:%" PRId64, fates.len ? " " : "", broker_fate_name(event->fate),
                  event->message->sequence_number);
    if (event->reason.data)
        tg_buf_printf(&fates, "(%.*s)", TG_BYTES_ARGS(event->reason));
}

void assert_fates(const char *expected)
{
    cr_assert(tg_bytes_is(tg_buf_bytes(&fates), expected), "got '%.*s', not '%s'",
              TG_BYTES_ARGS(tg_buf_bytes(&fates)), expected);
    fates.len = 0;
}

void start_broker(broker_config config)
{
    static const broker_key keys[] = {{"root", "c2VjcmV0", BROKER_MANAGE},
                                      {"listen", "c2VjcmV0", BROKER_LISTEN},
                                      {"send", "c2VjcmV0", BROKER_SEND}};
    virtual_time_init(&world, 1);
    tg_list_init(&peers);
    tg_list_init(&links);
    config.keys = keys;
    config.key_count = TG_COUNT_OF(keys);
    if (!config.observe)
        config.observe = observe;
    plain = config.plain;
    bus = broker_new(&world.sched, &config);
}

void stop_broker(void)
{
    TG_LIST_EACH (each, &peers) {
        peer *client = TG_CONTAINER_OF(each, peer, node);
        tg_amqp_conn_free(client->amqp);
        tg_buf_fini(&client->to_broker);
        tg_buf_fini(&client->from_broker);
        free(client);
    }
    TG_LIST_EACH (each, &links) {
        peer_link *link = TG_CONTAINER_OF(each, peer_link, node);
        for (size_t i = 0; i < KEPT_MAX; i++)
            tg_buf_fini(&link->got[i].encoded);
        tg_buf_fini(&link->filter);
        tg_buf_fini(&link->properties);
        free(link);
    }
    broker_free(bus);
    TG_ASSERT(tg_sched_deadline_ns(&world.sched) == TG_NEVER);
    tg_sched_fini(&world.sched);
    tg_buf_fini(&fates);
    tg_buf_fini(&last_message);
}

static bool exchange(peer *client)
{
    bool moved = client->to_broker.len > 0 || client->from_broker.len > 0;
    if (client->conn && client->to_broker.len > 0)
        broker_conn_feed(client->conn, tg_buf_bytes(&client->to_broker));
    if (client->amqp && client->from_broker.len > 0)
        tg_amqp_conn_feed(client->amqp, tg_buf_bytes(&client->from_broker));
    client->to_broker.len = client->from_broker.len = 0;
    if (client->amqp && !client->conn) {
        tg_amqp_conn_lost(client->amqp, NULL);
        moved = true;
    }
    return moved;
}

void pass(uint64_t span_ns)
{
    for (uint64_t end_ns = world.now_ns + span_ns;;) {
        for (bool moved = true; moved;) {
            virtual_time_advance(&world, 0);
            moved = false;
            TG_LIST_EACH (each, &peers)
                moved |= exchange(TG_CONTAINER_OF(each, peer, node));
        }
        if (world.now_ns == end_ns)
            return;
        uint64_t next_ns = TG_MAX(tg_sched_deadline_ns(&world.sched), world.now_ns);
        virtual_time_advance(&world, TG_MIN(next_ns, end_ns) - world.now_ns);
    }
}

int64_t now_ms(void)
{
    return tg_sched_unix_ms(&world.sched);
}

broker_entity *queue(const char *name, broker_entity_config config)
{
    broker_entity *entity = broker_add_queue(bus, name, &config, NULL);
    cr_assert_not_null(entity);
    return entity;
}

static void on_broker_output(void *context, tg_buf *bytes)
{
    peer *client = context;
    client->largest_output = TG_MAX(client->largest_output, bytes->len);
    tg_buf_move(&client->from_broker, bytes);
    if (client->hold_on_output)
        broker_conn_hold(client->conn, true);
}

static void on_broker_closed(void *context, bool abrupt)
{
    peer *client = context;
    client->conn = NULL;
    client->abrupt = abrupt;
}

static void on_output(void *context, tg_buf *bytes)
{
    tg_buf_move(&((peer *)context)->to_broker, bytes);
}

static void on_opened(void *context)
{
    ((peer *)context)->opened = true;
}

static void on_closed(void *context, const tg_error *error)
{
    peer *client = context;
    if (error)
        client->error = *error;
    tg_amqp_conn_free(client->amqp);
    client->amqp = NULL;
}

peer *connect_with(const char *user, const char *password)
{
    static const broker_conn_events broker_events = {on_broker_output, on_broker_closed};
    static const tg_amqp_conn_events events = {
        .output = on_output, .opened = on_opened, .closed = on_closed};
    peer *client = TG_NEW(peer);
    tg_list_append(&peers, &client->node);
    client->conn = broker_accept(bus, &broker_events, client);
    client->amqp = tg_amqp_conn_new(
        &world.sched, &(tg_amqp_conn_config){.user = user, .password = password}, &events, client);
    pass(0);
    return client;
}

peer *connect_as(const char *user)
{
    peer *client = connect_with(user, user ? "c2VjcmV0" : NULL);
    cr_assert(client->opened, "%s", client->error.text);
    return client;
}

void cut(peer *client)
{
    broker_conn_lost(client->conn);
    client->conn = NULL;
    pass(0);
}

static void on_attached(void *context, const tg_amqp_attach *reply)
{
    peer_link *link = context;
    link->attached = true;
    tg_buf_append(&link->filter, reply->filter);
    tg_buf_append(&link->properties, reply->properties);
}

static void on_message(void *context, const tg_amqp_transfer *transfer)
{
    static const uint8_t order[] = {3, 2, 1, 0, 5, 4, 7, 6, 8, 9, 10, 11, 12, 13, 14, 15};
    peer_link *link = context;
    received *slot = &link->got[link->count++ % KEPT_MAX];
    slot->id = transfer->id;
    slot->settled = transfer->settled;
    for (size_t i = 0; transfer->tag.len == sizeof(order) && i < sizeof(order); i++)
        slot->token.bytes[i] = transfer->tag.data[order[i]];
    slot->encoded.len = 0;
    tg_buf_append(&slot->encoded, transfer->payload);
    tg_error error;
    if (!tg_message_parse(&slot->view, tg_buf_bytes(&slot->encoded), &error))
        link->error = error;
}

static void on_outcome(void *context, void *token, uint32_t id, const tg_amqp_outcome *outcome,
                       bool settled)
{
    (void)token;
    (void)id;
    TG_ASSERT(settled);
    peer_link *link = context;
    link->answers++;
    link->answer.state = outcome->state;
    (void)snprintf(link->answer.condition, sizeof(link->answer.condition), "%.*s",
                   TG_BYTES_ARGS(outcome->fault.condition));
}

static void on_link_closed(void *context, const tg_error *error)
{
    peer_link *link = context;
    link->amqp = NULL;
    if (error)
        link->error = *error;
}

peer_link *attach(peer *client, tg_amqp_attach terms)
{
    static const tg_amqp_link_events events = {.attached = on_attached,
                                               .message = on_message,
                                               .outcome = on_outcome,
                                               .closed = on_link_closed};
    peer_link *link = TG_NEW(peer_link);
    tg_list_append(&links, &link->node);
    link->amqp = tg_amqp_link_open(client->amqp, &terms,
                                   &(tg_amqp_link_config){.events = &events, .context = link});
    pass(0);
    return link;
}

void give_credit(peer_link *link, uint32_t credit)
{
    if (link->amqp)
        tg_amqp_link_set_credit(link->amqp, credit);
    pass(0);
}

peer_link *sender(peer *client, const char *address)
{
    return attach(client, (tg_amqp_attach){.target = tg_bytes_of(address)});
}

peer_link *receiver(peer *client, const char *address, uint32_t credit)
{
    peer_link *link = attach(client, (tg_amqp_attach){.receiver = true,
                                                      .source = tg_bytes_of(address),
                                                      .settle_second = !plain});
    give_credit(link, credit);
    return link;
}

peer_link *session_receiver(peer *client, const char *address, const char *id, uint32_t credit)
{
    tg_buf filter = {0};
    tg_buf properties = {0};
    tg_amqp_fill(&filter, "{sS}", "com.microsoft:session-filter", id);
    tg_amqp_fill(&properties, "{sI}", "com.microsoft:timeout", 5000);
    peer_link *link = attach(client, (tg_amqp_attach){.receiver = true,
                                                      .source = tg_bytes_of(address),
                                                      .settle_second = true,
                                                      .filter = tg_buf_bytes(&filter),
                                                      .properties = tg_buf_bytes(&properties)});
    tg_buf_fini(&filter);
    tg_buf_fini(&properties);
    give_credit(link, credit);
    return link;
}

void detach(peer_link *link)
{
    tg_amqp_link_close(link->amqp, NULL);
    pass(0);
}

answer propose(peer_link *link, size_t index, tg_amqp_outcome outcome)
{
    cr_assert_lt(index, link->count);
    link->answer = (answer){0};
    tg_amqp_link_propose(link->amqp, link->got[index % KEPT_MAX].id, &outcome, link);
    pass(0);
    return link->answer;
}

answer propose_state(peer_link *link, size_t index, tg_amqp_state state)
{
    return propose(link, index, (tg_amqp_outcome){.state = state});
}

answer send_bytes(peer_link *link, tg_bytes encoded)
{
    cr_assert(link->amqp, "%s", link->error.text);
    link->answer = (answer){0};
    tg_amqp_link_send(link->amqp, (tg_bytes){0}, &encoded, 1, link);
    pass(0);
    return link->answer;
}

tg_bytes message(const char *id, const char *session_id, int64_t due_ms)
{
    const tg_field_edit fields[] = {{TG_FIELD_MESSAGE_ID, tg_string_value(tg_bytes_of(id))},
                                    {TG_FIELD_GROUP_ID, tg_string_value(tg_bytes_of(session_id))}};
    const tg_map_edit due = {TG_MESSAGE_ANNOTATIONS, "x-opt-scheduled-enqueue-time",
                             tg_timestamp_value(due_ms)};
    last_message.len = 0;
    tg_message_rewrite(
        &(tg_message){0},
        &(tg_rewrite){fields, session_id ? 2 : 1, &due, due_ms != 0, tg_bytes_of(id)},
        &last_message);
    return tg_buf_bytes(&last_message);
}

void publish(broker_entity *entity, const char *id, const char *session_id)
{
    tg_error error;
    cr_assert(broker_publish(entity, message(id, session_id, 0), 7, &error), "%s", error.text);
    pass(0);
    fates.len = 0;
}

tg_bytes id_of(const peer_link *link, size_t index)
{
    cr_assert_lt(index, link->count);
    return tg_message_field(&link->got[index % KEPT_MAX].view, TG_FIELD_MESSAGE_ID).bytes;
}

uint64_t count_of(const peer_link *link, size_t index)
{
    cr_assert_lt(index, link->count);
    return tg_message_field(&link->got[index % KEPT_MAX].view, TG_FIELD_DELIVERY_COUNT).as.u64;
}

node open_node(peer *client, const char *address)
{
    node pair = {sender(client, address),
                 attach(client, (tg_amqp_attach){.receiver = true,
                                                 .source = tg_bytes_of(address),
                                                 .target = TG_LITERAL("replies")})};
    give_credit(pair.replies, 1000);
    return pair;
}

const tg_message *request(node pair, const tg_map_edit *properties, size_t count, tg_buf *body)
{
    size_t index = pair.replies->count;
    const tg_field_edit fields[] = {{TG_FIELD_MESSAGE_ID, {.type = TG_TYPE_UINT, .as.u64 = index}},
                                    {TG_FIELD_REPLY_TO, tg_string_value(TG_LITERAL("replies"))}};
    tg_buf encoded = {0};
    tg_message_rewrite(&(tg_message){0}, &(tg_rewrite){fields, 2, properties, count, {0}},
                       &encoded);
    tg_buf_append(&encoded, TG_LITERAL("\x00\x53\x77"));
    tg_buf_append(&encoded, tg_buf_bytes(body));
    cr_assert_eq(send_bytes(pair.requests, tg_buf_bytes(&encoded)).state, TG_AMQP_ACCEPTED);
    tg_buf_fini(&encoded);
    tg_buf_fini(body);

    cr_assert_eq(pair.replies->count, index + 1);
    const tg_message *reply = &pair.replies->got[index % KEPT_MAX].view;
    tg_value correlation = tg_message_field(reply, TG_FIELD_CORRELATION_ID);
    cr_assert(correlation.type == TG_TYPE_UINT && correlation.as.u64 == index);
    return reply;
}

const tg_message *manage(node pair, const char *operation, const char *format, ...)
{
    pn_data_t *data = tg_amqp_data_new();
    va_list arguments;
    va_start(arguments, format);
    cr_assert_eq(pn_data_vfill(data, format, arguments), 0);
    va_end(arguments);
    tg_buf body = {0};
    tg_amqp_encode(&body, data);
    pn_data_free(data);

    char name[64];
    (void)snprintf(name, sizeof(name), "com.microsoft:%s", operation);
    tg_map_edit property = {TG_APPLICATION_PROPERTIES, "operation",
                            tg_string_value(tg_bytes_of(name))};
    return request(pair, &property, 1, &body);
}

int64_t status_of(const tg_message *reply)
{
    tg_value status = tg_message_property(reply, "statusCode");
    return (status.type == TG_TYPE_INT ? status : tg_message_property(reply, "status-code")).as.i64;
}

tg_value reply_entry(const tg_message *reply, const char *key)
{
    size_t position = 0;
    tg_value body;
    cr_assert(tg_message_body_section(reply, &position, &body));
    return tg_value_find(body, key);
}

tg_value item_of(tg_value container, size_t index)
{
    tg_items items = tg_value_items(container);
    tg_value item;
    do
        cr_assert(tg_items_next(&items, &item));
    while (index-- > 0);
    return item;
}
