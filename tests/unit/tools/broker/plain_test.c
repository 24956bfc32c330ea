/* Plain mode, and the supply of generated messages. */
#include "fixture.h"

#include <stdlib.h>

static void set_up(void)
{
    start_broker((broker_config){.plain = true, .auto_create = true});
}

TestSuite(plain, .init = set_up, .fini = stop_broker);
TestSuite(supply, .fini = stop_broker);

Test(plain, needs_a_password_and_settles_first)
{
    cr_assert(!connect_with(NULL, NULL)->opened);
    peer *client = connect_as("root");
    send_bytes(sender(client, "/queues/new"), message("a", "ignored", now_ms() + 1000));
    peer_link *link = receiver(client, "new", 1);
    cr_assert_eq(tg_message_annotation(&link->got[0].view, "x-opt-sequence-number").type,
                 TG_TYPE_NULL);
    pass(60 * TG_MINUTE);
    tg_amqp_link_settle(link->amqp, link->got[0].id, &(tg_amqp_outcome){.state = TG_AMQP_ACCEPTED});
    pass(0);
    assert_fates("enqueued:1 delivered:1 completed:1");

    tg_amqp_attach second = {.receiver = true, .source = TG_LITERAL("new"), .settle_second = true};
    assert_has(attach(client, second)->error.text, "amqp:not-implemented");
}

Test(plain, every_return_uses_up_the_limit_but_only_failures_count)
{
    publish(queue("q", (broker_entity_config){.max_delivery_count = 3}), "a", NULL);
    peer *client = connect_as("root");
    peer_link *link = receiver(client, "q", 2);
    cr_assert(tg_message_field(&link->got[0].view, TG_FIELD_FIRST_ACQUIRER).as.boolean);
    propose_state(link, 0, TG_AMQP_RELEASED);
    cr_assert(!tg_message_field(&link->got[1].view, TG_FIELD_FIRST_ACQUIRER).as.boolean);
    detach(link);
    cr_assert_eq(count_of(receiver(client, "q", 1), 0), 0);
    cut(client);
    link = receiver(connect_as("root"), "q", 1);
    cr_assert_eq(count_of(link, 0), 1);
    propose(link, 0, (tg_amqp_outcome){.state = TG_AMQP_MODIFIED, .delivery_failed = true});
    assert_fates("delivered:1 released:1 delivered:1 returned:1 delivered:1 returned:1 "
                 "delivered:1 abandoned:1 dead_lettered:1(delivery_limit)");
}

Test(plain, an_annotation_counts_every_return_and_a_copy_starts_afresh)
{
    publish(queue("q", (broker_entity_config){.max_delivery_count = 2, .drop_dead_letters = true}),
            "a", NULL);
    peer *client = connect_as("root");
    peer_link *link = receiver(client, "/amq/queue/q", 4);
    cr_assert_eq(tg_message_annotation(&link->got[0].view, "x-delivery-count").type, TG_TYPE_NULL);
    propose_state(link, 0, TG_AMQP_RELEASED);
    propose_state(link, 1, TG_AMQP_RELEASED);
    cr_assert_eq(tg_message_annotation(&link->got[2].view, "x-delivery-count").as.i64, 2);
    cr_assert_eq(count_of(link, 2), 0);

    send_bytes(sender(client, "/queues/q"), tg_buf_bytes(&link->got[2].encoded));
    cr_assert_eq(tg_message_annotation(&link->got[3].view, "x-delivery-count").type, TG_TYPE_NULL);
    propose_state(link, 2, TG_AMQP_RELEASED);
    assert_fates("delivered:1 released:1 delivered:1 released:1 delivered:1 enqueued:2 delivered:2 "
                 "released:1 dropped:1(delivery_limit)");
}

Test(plain, a_rejection_can_destroy)
{
    publish(queue("q", (broker_entity_config){.drop_dead_letters = true}), "a", NULL);
    propose_state(receiver(connect_as("root"), "q", 1), 0, TG_AMQP_REJECTED);
    assert_fates("delivered:1 dropped:1(rejected)");
}

Test(plain, waiting_receivers_take_turns)
{
    broker_entity *entity = queue("q", (broker_entity_config){0});
    peer_link *links[3];
    for (size_t i = 0; i < 3; i++)
        links[i] = receiver(connect_as("root"), "q", 100);
    for (size_t i = 0; i < 30; i++)
        publish(entity, "a", NULL);
    for (size_t i = 0; i < 3; i++)
        cr_assert_geq(links[i]->count, 5, "link %zu got %zu", i, links[i]->count);
}

Test(plain, a_malformed_message_can_be_planted_and_dead_lettered)
{
    broker_entity *entity = queue("q", (broker_entity_config){0});
    broker_publish_trusted(entity, &(broker_supplied){.head = TG_LITERAL("\x00\x53\x75\xa0\x09x")});
    peer_link *link = receiver(connect_as("root"), "q", 1);
    cr_assert(link->error.code);
    propose_state(link, 0, TG_AMQP_REJECTED);
    cr_assert_eq(broker_entity_stats(broker_dead_letters(entity))->bytes, 6);
}

typedef struct generator {
    uint64_t made, limit, sessions;
    char session_id[24];
} generator;

static bool generate(void *context, tg_bytes wanted_session, broker_supplied *next)
{
    static const char body[8 + 1024] = "\x00\x53\x75\xb0\x00\x00\x04\x00";
    (void)wanted_session;
    generator *self = context;
    if (self->made == self->limit)
        return false;
    *next = (broker_supplied){.tail = {body, sizeof(body)}, .tag = self->made};
    if (self->sessions > 0) {
        (void)snprintf(self->session_id, sizeof(self->session_id), "%u",
                       (unsigned)(self->made % self->sessions));
        next->session_id = tg_bytes_of(self->session_id);
    }
    self->made++;
    return true;
}

Test(supply, is_asked_only_for_what_can_be_sent)
{
    start_broker((broker_config){.plain = true});
    broker_entity *entity = queue("q", (broker_entity_config){0});
    generator source = {.limit = 15};
    broker_set_supply(entity, generate, &source);
    peer_link *link = receiver(connect_as("root"), "q", 10);
    cr_assert_eq(source.made, 10);
    give_credit(link, 10);
    cr_assert_eq(link->count, 15);
    source.limit = 100;
    broker_supply_ready(entity);
    pass(0);
    cr_assert(link->count == 20 && source.made == 20);
    cr_assert_eq(tg_message_body(&link->got[19].view).len, 1024);
}

Test(supply, a_held_connection_gets_one_batch_at_a_time_for_each_link_in_turn)
{
    start_broker((broker_config){.plain = true});
    broker_entity *entity = queue("q", (broker_entity_config){0});
    peer *client = connect_as("root");
    peer_link *first = receiver(client, "q", 2000);
    peer_link *second = receiver(client, "q", 2000);
    client->hold_on_output = true;
    generator source = {.limit = UINT64_MAX};
    broker_set_supply(entity, generate, &source);
    pass(0);
    cr_assert_lt(source.made, 256);
    broker_conn_hold(client->conn, false);
    pass(0);
    cr_assert(first->count > 200 && second->count > 200 && source.made < 512);

    client->hold_on_output = false;
    broker_conn_hold(client->conn, false);
    pass(0);
    cr_assert_eq(source.made, 4000);
    cr_assert_lt(client->largest_output, BROKER_OUTPUT_BATCH + 2048);
}

static bool check_order(void *context, const broker_message_info *stored)
{
    uint64_t *next_tag = context;
    cr_assert_eq(stored->tag, (*next_tag)++);
    return true;
}

Test(supply, runs_ahead_to_find_a_session_but_not_for_ever)
{
    start_broker((broker_config){0});
    broker_entity *entity = queue("q", (broker_entity_config){.sessions = true});
    generator source = {.limit = UINT64_MAX, .sessions = 10};
    broker_set_supply(entity, generate, &source);
    peer *client = connect_as("root");
    cr_assert_eq(session_receiver(client, "q", NULL, 3)->count, 3);
    uint64_t next_tag = 0;
    broker_entity_walk(entity, check_order, &next_tag);
    cr_assert_eq(next_tag, 21);

    session_receiver(client, "q", "no such session", 1);
    cr_assert_eq(broker_entity_stats(entity)->active, BROKER_SUPPLY_AHEAD);
}
