#include "fixture.h"

static broker_entity *orders;
static peer *client;
static peer_link *link;
static node management;
static pn_data_t *tokens;

/* The link holds "a" and "b", locked for a minute. */
static void set_up(void)
{
    start_broker((broker_config){0});
    orders = queue("orders", (broker_entity_config){0});
    client = connect_as("root");
    link = receiver(client, "orders", 2);
    publish(orders, "a", NULL);
    publish(orders, "b", NULL);
    management = open_node(client, "orders/$management");
    tokens = tg_amqp_data_new();
}

static void tear_down(void)
{
    pn_data_free(tokens);
    stop_broker();
}

TestSuite(management, .init = set_up, .fini = tear_down);

static pn_data_t *token_array(pn_uuid_t first, const pn_uuid_t *second)
{
    pn_data_clear(tokens);
    pn_data_put_array(tokens, false, PN_UUID);
    pn_data_enter(tokens);
    pn_data_put_uuid(tokens, first);
    if (second)
        pn_data_put_uuid(tokens, *second);
    pn_data_exit(tokens);
    return tokens;
}

static const tg_message *renew_both(void)
{
    return manage(management, "renew-lock", "{SC}", "lock-tokens",
                  token_array(link->got[0].token, &link->got[1].token));
}

static void assert_refused(const tg_message *reply, int64_t status, const char *part)
{
    cr_assert_eq(status_of(reply), status);
    tg_bytes text = tg_message_property(reply, "statusDescription").bytes;
    cr_assert(memmem(text.data, text.len, part, strlen(part)), "got '%.*s'", TG_BYTES_ARGS(text));
}

Test(management, renewal_moves_the_expiry)
{
    pass(50 * TG_SECOND);
    tg_value expirations = reply_entry(renew_both(), "expirations");
    cr_assert_eq(expirations.type, TG_TYPE_ARRAY);
    cr_assert_eq(item_of(expirations, 1).as.i64, now_ms() + 60000);
    pass(59 * TG_SECOND);
    assert_fates("");
    pass(TG_SECOND);
    assert_fates("lock_expired:1 lock_expired:2");
}

Test(management, one_stale_token_fails_the_batch_unless_switched)
{
    propose_state(link, 0, TG_AMQP_RELEASED);
    give_credit(link, 1); /* the same message, under a new token */
    const tg_message *reply = renew_both();
    cr_assert_eq(status_of(reply), 410);
    assert_text(tg_message_property(reply, "errorCondition").bytes,
                "com.microsoft:message-lock-lost");

    broker_switches_of(bus)->stale_token_spares_batch = true;
    tg_value expirations = reply_entry(renew_both(), "expirations");
    cr_assert_eq(item_of(expirations, 0).as.i64, 0);
    cr_assert_eq(item_of(expirations, 1).as.i64, now_ms() + 60000);
}

Test(management, a_token_in_the_order_of_the_tag_is_unknown)
{
    pn_uuid_t unswapped = link->got[0].token;
    unswapped.bytes[4] = link->got[0].token.bytes[5];
    unswapped.bytes[5] = link->got[0].token.bytes[4];
    assert_refused(
        manage(management, "renew-lock", "{SC}", "lock-tokens", token_array(unswapped, NULL)), 410,
        "lock supplied is invalid");
}

Test(management, wire_types_are_exact)
{
    assert_refused(manage(management, "renew-lock", "{S[]}", "lock-tokens"), 400, "an array");
    assert_refused(manage(management, "renew-lock", "{S@T[S]}", "lock-tokens", PN_STRING, "x"), 400,
                   "a uuid");
    assert_refused(manage(management, "renew-lock", "{sC}", "lock-tokens",
                          token_array(link->got[0].token, NULL)),
                   400, "key 'lock-tokens' must be a string");
    assert_refused(manage(management, "peek-message", "{SlSI}", "from-sequence-number", INT64_C(1),
                          "message-count", 1),
                   400, "'message-count' must be an int");
    assert_refused(manage(management, "peek-message", "{Si}", "message-count", 1), 400, "missing");
    assert_refused(manage(management, "peek-message", "n"), 400, "'body'");
    assert_refused(manage(management, "purge", "{}"), 501, "not supported");
}

Test(management, replies_are_spelled_and_settled_as_switched)
{
    cr_assert_eq(tg_message_property(renew_both(), "statusCode").as.i64, 200);
    cr_assert(management.replies->got[0].settled);
    broker_switches_of(bus)->swap_status_keys = broker_switches_of(bus)->replies_unsettled = true;
    cr_assert_eq(tg_message_property(renew_both(), "status-code").as.i64, 200);
    cr_assert(!management.replies->got[1].settled);
}

Test(management, throttling_and_rights_apply)
{
    management = open_node(connect_as("send"), "orders/$management");
    assert_refused(renew_both(), 401, "'Listen' claim(s)");
    management = open_node(connect_as("listen"), "orders/$management");
    broker_throttle(bus, TG_SECOND);
    assert_refused(renew_both(), 503, "throttled");
}

static int64_t schedule(const char *id, int64_t due_ms)
{
    tg_bytes encoded = message(id, NULL, due_ms);
    const tg_message *reply = manage(management, "schedule-message", "{S[{SzSS}]}", "messages",
                                     "message", encoded.len, encoded.data, "message-id", id);
    return item_of(reply_entry(reply, "sequence-numbers"), 0).as.i64;
}

static const tg_message *cancel(int64_t number)
{
    return manage(management, "cancel-scheduled-message", "{S@T[l]}", "sequence-numbers", PN_LONG,
                  number);
}

Test(management, a_scheduled_message_can_be_cancelled_until_it_is_due)
{
    int64_t kept = schedule("kept", now_ms() + 2000);
    cr_assert_eq(status_of(cancel(schedule("cancelled", now_ms() + 1000))), 200);
    pass(2 * TG_SECOND);
    assert_fates("scheduled:3 scheduled:4 cancelled:4 enqueued:5");
    assert_refused(cancel(kept), 404, "no scheduled message");
}

static const tg_message *peek(int64_t from, int32_t count)
{
    return manage(management, "peek-message", "{SlSi}", "from-sequence-number", from,
                  "message-count", count);
}

Test(management, a_peek_shows_every_state_and_locks_nothing)
{
    schedule("c", now_ms() + 1000);
    cr_assert_eq(reply_entry(peek(0, 2), "messages").as.u64, 2);
    propose_state(link, 1, TG_AMQP_ACCEPTED);
    tg_message peeked = {0};
    tg_value entry = item_of(reply_entry(peek(2, 5), "messages"), 0);
    cr_assert(tg_message_parse(&peeked, tg_value_find(entry, "message").bytes, NULL));
    assert_text(tg_message_body(&peeked), "c");
    cr_assert_eq(tg_message_annotation(&peeked, "x-opt-message-state").as.i64, 2);
    cr_assert_eq(status_of(peek(4, 5)), 204);
    assert_fates("scheduled:3 completed:2");
}

static pn_uuid_t fetch_deferred(void)
{
    const tg_message *reply =
        manage(management, "receive-by-sequence-number", "{S@T[l]SI}", "sequence-numbers", PN_LONG,
               INT64_C(1), "receiver-settle-mode", 1);
    pn_uuid_t token;
    tg_value entry = item_of(reply_entry(reply, "messages"), 0);
    memcpy(token.bytes, tg_value_find(entry, "lock-token").bytes.data, sizeof(token.bytes));
    return token;
}

static int64_t update(pn_uuid_t token, const char *status)
{
    return status_of(manage(management, "update-disposition", "{SCSSSS}", "lock-tokens",
                            token_array(token, NULL), "disposition-status", status,
                            "deadletter-reason", "Why"));
}

Test(management, a_deferred_message_comes_only_by_its_number)
{
    propose(link, 0, (tg_amqp_outcome){.state = TG_AMQP_MODIFIED, .undeliverable_here = true});
    give_credit(link, 5);
    cr_assert_eq(update(fetch_deferred(), "abandoned"), 200);
    cr_assert_eq(broker_entity_stats(orders)->deferred, 1);
    pn_uuid_t token = fetch_deferred();
    cr_assert_eq(update(token, "released"), 400);
    cr_assert_eq(update(token, "suspended"), 200);
    cr_assert_eq(update(token, "completed"), 410);
    assert_fates("deferred:1 delivered:1 abandoned:1 delivered:1 dead_lettered:1(Why)");
    cr_assert_eq(count_of(receiver(client, "orders/$DeadLetterQueue", 1), 0), 2);
}
