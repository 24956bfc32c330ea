/* Peek-lock on a queue: what each outcome, expiry and loss does to a message and its count. */
#include "fixture.h"

static broker_entity *orders;
static broker_switches *switches;
static peer *client;
static peer_link *link;

/* The link holds "a", locked for 30 s, and has no credit left. "b" waits. */
static void set_up(void)
{
    start_broker((broker_config){0});
    switches = broker_switches_of(bus);
    orders = queue("orders", (broker_entity_config){.lock_duration_ns = 30 * TG_SECOND,
                                                    .max_delivery_count = 3});
    publish(orders, "a", NULL);
    publish(orders, "b", NULL);
    client = connect_as("root");
    link = receiver(client, "orders", 1);
    assert_fates("delivered:1");
}

TestSuite(settlement, .init = set_up, .fini = stop_broker);

static void assert_next(const char *id, uint64_t count)
{
    peer_link *next = receiver(connect_as("root"), "orders", 1);
    assert_text(id_of(next, 0), id);
    cr_assert_eq(count_of(next, 0), count);
}

Test(settlement, a_delivery_is_stamped_and_completion_is_confirmed)
{
    const tg_message *got = &link->got[0].view;
    cr_assert_eq(count_of(link, 0), 0);
    cr_assert_eq(tg_message_annotation(got, "x-opt-sequence-number").as.i64, 1);
    cr_assert_eq(tg_message_annotation(got, "x-opt-enqueued-time").as.i64, now_ms());
    cr_assert_eq(tg_message_annotation(got, "x-opt-locked-until").as.i64, now_ms() + 30000);
    assert_text(tg_message_body(got), "a");
    cr_assert_eq(broker_entity_stats(orders)->locked, 1);

    cr_assert_eq(propose_state(link, 0, TG_AMQP_ACCEPTED).state, TG_AMQP_ACCEPTED);
    assert_fates("completed:1");
    cr_assert_eq(broker_entity_stats(orders)->locked, 0);
    cr_assert_eq(broker_entity_stats(orders)->active, 1);
}

Test(settlement, a_release_is_free_however_often)
{
    for (size_t i = 0; i < 20; i++) {
        cr_assert_eq(propose_state(link, i, TG_AMQP_RELEASED).state, TG_AMQP_RELEASED);
        give_credit(link, 1);
    }
    assert_text(id_of(link, 20), "a");
    cr_assert_eq(count_of(link, 20), 0);
}

Test(settlement, released_messages_return_in_their_first_order)
{
    publish(orders, "c", NULL);
    give_credit(link, 2);
    propose_state(link, 1, TG_AMQP_RELEASED);
    propose_state(link, 0, TG_AMQP_RELEASED);
    propose_state(link, 2, TG_AMQP_RELEASED);
    fates.len = 0;
    give_credit(link, 3);
    assert_fates("delivered:1 delivered:2 delivered:3");
}

Test(settlement, switched_a_release_counts_and_goes_to_the_back)
{
    switches->release_counts = switches->release_to_back = true;
    propose_state(link, 0, TG_AMQP_RELEASED);
    assert_next("b", 0);
    assert_next("a", 1);
}

Test(settlement, the_last_abandon_dead_letters)
{
    for (size_t i = 0; i < 3; i++) {
        cr_assert_eq(count_of(link, i), i);
        fates.len = 0;
        cr_assert_eq(propose_state(link, i, TG_AMQP_MODIFIED).state, TG_AMQP_MODIFIED);
        give_credit(link, 1);
    }
    assert_fates("abandoned:1 dead_lettered:1(MaxDeliveryCountExceeded) delivered:2");

    peer_link *dead = receiver(client, "/ORDERS/$deadletterqueue", 1);
    assert_text(tg_message_property(&dead->got[0].view, "DeadLetterReason").bytes,
                "MaxDeliveryCountExceeded");
    cr_assert_str_eq(propose_state(dead, 0, TG_AMQP_REJECTED).condition, "amqp:not-allowed");
    for (size_t i = 0; i < 12; i++) {
        give_credit(dead, 1);
        pass(30 * TG_SECOND);
    }
    cr_assert_gt(count_of(dead, 12), 10, "a dead letter has no last attempt");
}

static answer dead_letter(const char *description)
{
    tg_buf info = {0};
    tg_amqp_fill(&info, "{sSsSsi}", "DeadLetterReason", "Bad", "DeadLetterErrorDescription",
                 description, "attempt", 4);
    tg_amqp_fault fault = {TG_LITERAL("com.microsoft:dead-letter"), {0}, tg_buf_bytes(&info)};
    answer got = propose(link, 0, (tg_amqp_outcome){.state = TG_AMQP_REJECTED, .fault = fault});
    tg_buf_fini(&info);
    return got;
}

Test(settlement, dead_lettering_keeps_the_reason_and_is_confirmed_with_no_error)
{
    answer got = dead_letter("no such customer");
    cr_assert(got.state == TG_AMQP_REJECTED && !*got.condition);
    assert_fates("dead_lettered:1(Bad)");
    const tg_message *dead = &receiver(client, "orders/$DeadLetterQueue", 1)->got[0].view;
    assert_text(tg_message_property(dead, "DeadLetterErrorDescription").bytes, "no such customer");
    cr_assert_eq(tg_message_property(dead, "attempt").as.i64, 4);
    assert_text(tg_message_body(dead), "a");
}

Test(settlement, an_overlong_description_is_refused)
{
    char text[4098] = {0};
    memset(text, 'x', 4097);
    cr_assert_str_eq(dead_letter(text).condition, "com.microsoft:argument-out-of-range");
    assert_fates("");
}

Test(settlement, an_expired_lock_counts_and_cannot_settle)
{
    pass((30 * TG_SECOND) - 1);
    assert_fates("");
    pass(1);
    assert_fates("lock_expired:1");
    assert_next("a", 1);
    cr_assert_str_eq(propose_state(link, 0, TG_AMQP_ACCEPTED).condition,
                     "com.microsoft:message-lock-lost");
    assert_fates("delivered:1");
}

Test(settlement, a_detach_leaves_the_lock_to_expire)
{
    detach(link);
    assert_fates("");
    pass(30 * TG_SECOND);
    assert_next("a", 1);
}

Test(settlement, switched_a_detach_frees_the_lock)
{
    switches->detach_frees_locks = true;
    detach(link);
    assert_next("a", 0);
}

Test(settlement, a_lost_connection_leaves_the_lock_to_expire)
{
    switches->detach_frees_locks = true;
    cut(client);
    assert_fates("");
    pass(30 * TG_SECOND);
    assert_next("a", 1);
}

Test(settlement, switched_a_loss_frees_the_lock)
{
    switches->loss_frees_locks = true;
    broker_drop_connections(bus, "amqp:connection:forced");
    pass(0);
    assert_has(client->error.text, "amqp:connection:forced");
    assert_next("a", 1);
}

Test(settlement, switched_a_loss_is_free)
{
    switches->loss_is_free = true;
    broker_drop_connections(bus, NULL);
    pass(30 * TG_SECOND);
    cr_assert(client->abrupt && broker_connection_count(bus) == 0);
    assert_next("a", 0);
}

Test(settlement, receive_and_delete_settles_at_once)
{
    peer_link *taker = attach(
        client,
        (tg_amqp_attach){.receiver = true, .source = TG_LITERAL("orders"), .presettled = true});
    give_credit(taker, 5);
    cr_assert(taker->got[0].settled);
    assert_fates("delivered:2 completed:2");
}

static void drain(void)
{
    tg_amqp_link_set_credit(link->amqp, 5);
    tg_amqp_link_drain(link->amqp);
    pass(0);
}

Test(settlement, a_drain_delivers_what_there_is_and_is_answered_as_switched)
{
    drain();
    cr_assert(link->count == 2 && !tg_amqp_link_draining(link->amqp));

    switches->drain_delay_ns = TG_SECOND;
    drain();
    cr_assert(tg_amqp_link_draining(link->amqp));
    pass(TG_SECOND);
    cr_assert(!tg_amqp_link_draining(link->amqp));

    switches->drain_unanswered = true;
    drain();
    pass(10 * TG_SECOND);
    cr_assert_eq(broker_entity_credit(orders), 5);
}

Test(settlement, throttling_holds_deliveries_and_refuses_attaches_and_settlements)
{
    broker_throttle(bus, 2 * TG_SECOND);
    drain();
    cr_assert_eq(receiver(client, "orders", 1)->error.code, TG_ERROR_THROTTLED);
    cr_assert_eq(propose_state(link, 0, TG_AMQP_ACCEPTED).state, TG_AMQP_REJECTED);
    pass(2 * TG_SECOND);
    assert_fates("delivered:2");
    cr_assert(!tg_amqp_link_draining(link->amqp));

    switches->settle_when_throttled = true;
    broker_throttle(bus, 2 * TG_SECOND);
    propose_state(link, 1, TG_AMQP_ACCEPTED);
    assert_fates("completed:2");
}

Test(settlement, less_credit_does_not_stop_messages_from_being_locked)
{
    tg_amqp_link_set_credit(link->amqp, 5);
    pass(TG_SECOND);
    tg_amqp_link_set_credit(link->amqp, 0);
    pass(TG_SECOND);
    const tg_bytes empty_value = TG_LITERAL("\0\x53\x77\x40");
    for (int i = 0; i < 10; i++)
        cr_assert(broker_publish(orders, empty_value, 0, NULL));
    pass(TG_SECOND);
    cr_assert(link->count == 2 && broker_entity_stats(orders)->locked == 6);
}

Test(settlement, a_link_forgets_a_lock_that_is_17_minutes_old)
{
    broker_entity *slow = broker_add_queue(
        bus, "slow", &(broker_entity_config){.lock_duration_ns = 60 * TG_MINUTE}, NULL);
    cr_assert(broker_publish(slow, TG_LITERAL("\0\x53\x77\x40"), 0, NULL));
    link = receiver(client, "slow", 2);
    pass(17 * TG_MINUTE);
    cr_assert_eq(propose_state(link, 0, TG_AMQP_ACCEPTED).state, TG_AMQP_REJECTED);
    cr_assert_eq(broker_entity_stats(slow)->locked, 1);
}

Test(settlement, a_silent_link_answers_nothing)
{
    broker_silence_links(orders);
    drain();
    cr_assert_eq(propose_state(link, 0, TG_AMQP_ACCEPTED).state, TG_AMQP_NO_OUTCOME);
    cr_assert(tg_amqp_link_draining(link->amqp));
    assert_next("b", 0);
    broker_expire_locks(orders);
    assert_fates("delivered:2 lock_expired:1 lock_expired:2");
}

Test(settlement, a_disabled_entity_detaches_and_refuses_until_enabled)
{
    broker_set_disabled(orders, true);
    pass(0);
    cr_assert_eq(link->error.code, TG_ERROR_DISABLED);
    assert_has(link->error.text, "TrackingId:");
    cr_assert_eq(sender(client, "orders")->error.code, TG_ERROR_DISABLED);
    broker_set_disabled(orders, false);
    assert_next("b", 0);
}

Test(settlement, idle_links_and_then_their_connection_are_closed)
{
    queue("empty", (broker_entity_config){0});
    peer_link *waiting = receiver(connect_as("root"), "empty", 1);
    pass((10 * TG_MINUTE) - 1);
    cr_assert(link->amqp);
    pass(1);
    assert_has(link->error.text, "amqp:link:detach-forced");
    pass(5 * TG_MINUTE);
    assert_has(client->error.text, "amqp:connection:forced");

    cr_assert(waiting->amqp);
    switches->idle_despite_credit = true;
    pass(10 * TG_MINUTE);
    cr_assert(!waiting->amqp);
}

Test(settlement, skew_moves_the_stamps_but_not_the_lock)
{
    broker_set_clock_skew(bus, -10000);
    give_credit(link, 1);
    cr_assert_eq(tg_message_annotation(&link->got[1].view, "x-opt-locked-until").as.i64,
                 now_ms() + 20000);
    pass(29 * TG_SECOND);
    assert_fates("delivered:2");
}

Test(settlement, switched_the_lock_token_is_also_an_annotation)
{
    switches->lock_token_annotation = true;
    give_credit(link, 1);
    tg_value token = tg_value_find(tg_message_map(&link->got[1].view, TG_DELIVERY_ANNOTATIONS),
                                   "x-opt-lock-token");
    cr_assert_eq(token.type, TG_TYPE_UUID);
    cr_assert_arr_eq(token.bytes.data, link->got[1].token.bytes, 16);
}
