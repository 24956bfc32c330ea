#include "fixture.h"

static broker_entity *orders;
static broker_switches *switches;
static peer *client;

static void set_up(void)
{
    start_broker((broker_config){0});
    switches = broker_switches_of(bus);
    orders = queue("orders",
                   (broker_entity_config){.sessions = true, .lock_duration_ns = 30 * TG_SECOND});
    publish(orders, "a1", "a");
    publish(orders, "b1", "b");
    publish(orders, "a2", "a");
    client = connect_as("root");
}

TestSuite(sessions, .init = set_up, .fini = stop_broker);

static tg_value granted(const peer_link *link)
{
    cr_assert(link->attached, "%s", link->error.text);
    return tg_value_find(tg_value_decode(tg_buf_bytes(&link->filter)),
                         "com.microsoft:session-filter");
}

static void assert_resumes_with_count(uint64_t count)
{
    peer_link *link = session_receiver(connect_as("root"), "orders", "a", 5);
    assert_text(id_of(link, 0), "a1");
    assert_text(id_of(link, 1), "a2");
    cr_assert_eq(count_of(link, 1), count);
}

Test(sessions, the_next_free_one_is_granted_with_its_expiry_in_ticks)
{
    peer_link *link = session_receiver(client, "orders", NULL, 5);
    assert_text(granted(link).bytes, "a");
    assert_fates("delivered:1 delivered:3");
    tg_value ticks = tg_value_find(tg_value_decode(tg_buf_bytes(&link->properties)),
                                   "com.microsoft:locked-until-utc");
    cr_assert_eq((ticks.as.i64 - 621355968000000000) / 10000, now_ms() + 30000);

    switches->described_session_filter = true;
    tg_value described = granted(session_receiver(client, "orders", NULL, 5));
    cr_assert_eq(item_of(described, 0).as.u64, 0x137000000c);
    assert_text(item_of(described, 1).bytes, "b");
    cr_assert_eq(broker_entity_stats(orders)->locked_sessions, 2);
}

Test(sessions, acceptors_wait_in_order_and_then_time_out)
{
    session_receiver(client, "orders", NULL, 0);
    session_receiver(client, "orders", NULL, 0);
    peer_link *first = session_receiver(client, "orders", NULL, 1);
    peer_link *second = session_receiver(client, "orders", NULL, 1);
    pass(4 * TG_SECOND);
    publish(orders, "c1", "c");
    assert_text(id_of(first, 0), "c1");
    cr_assert(second->amqp && !second->attached);
    pass(TG_SECOND);
    assert_has(second->error.text, "com.microsoft:timeout");
    cr_assert(first->amqp);
}

Test(sessions, wrong_requests_are_refused)
{
    queue("bare", (broker_entity_config){0});
    session_receiver(client, "orders", "a", 0);
    cr_assert_eq(session_receiver(client, "orders", "a", 0)->error.code, TG_ERROR_LOCKED);
    assert_has(receiver(client, "orders", 1)->error.text, "requires sessions");
    assert_has(session_receiver(client, "bare", NULL, 0)->error.text, "does not require sessions");
    cr_assert_str_eq(send_bytes(sender(client, "orders"), message("x", NULL, 0)).condition,
                     "amqp:not-allowed");

    tg_buf filter = {0};
    tg_buf wide = {0};
    tg_amqp_fill(&filter, "{sn}", "com.microsoft:session-filter");
    tg_amqp_fill(&wide, "{sL}", "com.microsoft:timeout", UINT64_C(5000));
    peer_link *link = attach(client, (tg_amqp_attach){.receiver = true,
                                                      .source = TG_LITERAL("orders"),
                                                      .filter = tg_buf_bytes(&filter),
                                                      .properties = tg_buf_bytes(&wide)});
    assert_has(link->error.text, "must be a uint");
    tg_buf_fini(&filter);
    tg_buf_fini(&wide);
}

Test(sessions, an_empty_one_is_granted_by_name_or_held_as_switched)
{
    assert_text(granted(session_receiver(client, "orders", "x", 1)).bytes, "x");
    switches->hold_empty_session = true;
    peer_link *held = session_receiver(client, "orders", "y", 1);
    peer_link *forgotten = session_receiver(client, "orders", "z", 1);
    cr_assert(!held->attached);
    publish(orders, "y1", "y");
    assert_text(id_of(held, 0), "y1");
    pass(5 * TG_SECOND);
    assert_has(forgotten->error.text, "com.microsoft:timeout");
}

Test(sessions, closing_is_free_and_sends_the_session_to_the_back)
{
    detach(session_receiver(client, "orders", NULL, 5));
    assert_fates("delivered:1 delivered:3 returned:1 returned:3");
    assert_text(granted(session_receiver(client, "orders", NULL, 0)).bytes, "b");
    assert_resumes_with_count(0);
}

Test(sessions, switched_closing_counts)
{
    switches->session_close_counts = true;
    detach(session_receiver(client, "orders", "a", 5));
    assert_resumes_with_count(1);
}

Test(sessions, a_loss_frees_the_lock_uncounted)
{
    switches->session_close_counts = true;
    session_receiver(client, "orders", "a", 5);
    cut(client);
    assert_resumes_with_count(0);
}

Test(sessions, switched_a_loss_counts)
{
    switches->session_loss_counts = true;
    session_receiver(client, "orders", "a", 5);
    cut(client);
    assert_resumes_with_count(1);
}

Test(sessions, switched_a_loss_keeps_the_lock)
{
    switches->session_loss_keeps_lock = true;
    session_receiver(client, "orders", "a", 5);
    cut(client);
    cr_assert_eq(session_receiver(connect_as("root"), "orders", "a", 0)->error.code,
                 TG_ERROR_LOCKED);
    pass(30 * TG_SECOND);
    assert_resumes_with_count(1);
}

Test(sessions, the_lock_lasts_while_renewed_and_its_expiry_counts)
{
    peer_link *link = session_receiver(client, "orders", "a", 5);
    node management = open_node(client, "orders/$management");
    pass(20 * TG_SECOND);
    const tg_message *reply = manage(management, "renew-session-lock", "{SS}", "session-id", "a");
    cr_assert_eq(reply_entry(reply, "expiration").as.i64, now_ms() + 30000);
    pass(29 * TG_SECOND);
    cr_assert(link->amqp);
    pass(TG_SECOND);
    assert_has(link->error.text, "com.microsoft:session-lock-lost");
    cr_assert_eq(status_of(manage(management, "renew-session-lock", "{SS}", "session-id", "a")),
                 410);
    assert_resumes_with_count(1);
}

Test(sessions, switched_an_expiry_shows_only_in_settlements)
{
    switches->silent_session_expiry = true;
    peer_link *link = session_receiver(client, "orders", "a", 5);
    broker_expire_locks(orders);
    cr_assert_str_eq(propose_state(link, 0, TG_AMQP_ACCEPTED).condition,
                     "com.microsoft:session-lock-lost");
    give_credit(link, 5);
    cr_assert_eq(link->count, 2);
    assert_resumes_with_count(1);
}

Test(sessions, state_needs_the_lock_and_outlives_the_messages)
{
    node management = open_node(client, "orders/$management");
    peer_link *link = session_receiver(client, "orders", "b", 1);
    cr_assert_eq(status_of(manage(management, "set-session-state", "{SSSz}", "session-id", "b",
                                  "session-state", (size_t)2, "ok")),
                 200);
    node stranger = open_node(connect_as("root"), "orders/$management");
    cr_assert_eq(status_of(manage(stranger, "get-session-state", "{SS}", "session-id", "b")), 410);
    propose_state(link, 0, TG_AMQP_ACCEPTED);
    detach(link);

    session_receiver(client, "orders", "b", 1);
    const tg_message *reply = manage(management, "get-session-state", "{SS}", "session-id", "b");
    assert_text(reply_entry(reply, "session-state").bytes, "ok");
    manage(management, "set-session-state", "{SSSn}", "session-id", "b", "session-state");
    cr_assert_null(broker_session_state(orders, TG_LITERAL("b")).data);
}

Test(sessions, a_peek_can_keep_to_one)
{
    const tg_message *reply =
        manage(open_node(client, "orders/$management"), "peek-message", "{SlSiSS}",
               "from-sequence-number", INT64_C(2), "message-count", 9, "session-id", "a");
    tg_value messages = reply_entry(reply, "messages");
    cr_assert_eq(messages.as.u64, 1);
    tg_message peeked = {0};
    cr_assert(
        tg_message_parse(&peeked, tg_value_find(item_of(messages, 0), "message").bytes, NULL));
    assert_text(tg_message_body(&peeked), "a2");
}
