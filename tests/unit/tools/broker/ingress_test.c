/* Sending: schedules, duplicates, limits, expiry, topics and forwarding. */
#include "fixture.h"

#include <stdlib.h>

static peer *client;

static void set_up(void)
{
    start_broker((broker_config){0});
    client = connect_as("root");
}

TestSuite(ingress, .init = set_up, .fini = stop_broker);

Test(ingress, a_scheduled_message_joins_the_tail_under_a_new_number)
{
    queue("q", (broker_entity_config){0});
    peer_link *out = sender(client, "q");
    send_bytes(out, message("late", NULL, now_ms() + 1000));
    send_bytes(out, message("never", NULL, INT64_MAX));
    send_bytes(out, message("past", NULL, 1));
    pass(TG_SECOND);
    assert_fates("scheduled:1 scheduled:2 enqueued:3 enqueued:4");
    peer_link *in = receiver(client, "q", 5);
    assert_text(id_of(in, 1), "late");
    cr_assert_eq(tg_message_annotation(&in->got[1].view, "x-opt-scheduled-enqueue-time").as.i64,
                 now_ms());
}

Test(ingress, a_duplicate_is_accepted_and_dropped_within_the_window)
{
    queue("q", (broker_entity_config){.duplicate_window_ns = TG_MINUTE});
    peer_link *out = sender(client, "q");
    send_bytes(out, message("a", NULL, 0));
    pass(59 * TG_SECOND);
    cr_assert_eq(send_bytes(out, message("a", NULL, now_ms() + 5000)).state, TG_AMQP_ACCEPTED);
    send_bytes(out, message("b", NULL, 0));
    pass(TG_SECOND);
    send_bytes(out, message("a", NULL, 0));
    send_bytes(out, message("b", NULL, 0));
    assert_fates("enqueued:1 duplicate:2 enqueued:3 enqueued:4 duplicate:5");
}

Test(ingress, a_sent_copy_loses_the_old_stamp_and_gains_a_missing_id)
{
    queue("q", (broker_entity_config){0});
    tg_buf encoded = {0};
    tg_amqp_fill(&encoded, "DL[nnnnI]DL{slsS}DLS", UINT64_C(0x70), 7, UINT64_C(0x72),
                 "x-opt-sequence-number", INT64_C(99), "x-opt-partition-key", "p", UINT64_C(0x77),
                 "text");
    send_bytes(sender(client, "q"), tg_buf_bytes(&encoded));
    tg_buf_fini(&encoded);
    peer_link *in = receiver(client, "q", 1);
    cr_assert_eq(count_of(in, 0), 0);
    cr_assert_eq(id_of(in, 0).len, 32);
    cr_assert_eq(tg_message_map(&in->got[0].view, TG_MESSAGE_ANNOTATIONS).as.u64, 2 * 4);
    assert_text(tg_message_annotation(&in->got[0].view, "x-opt-partition-key").bytes, "p");
    assert_text(tg_message_body(&in->got[0].view), "text");
}

Test(ingress, bad_messages_are_rejected_and_the_link_goes_on)
{
    broker_entity *entity = queue("q", (broker_entity_config){.max_bytes = 50});
    peer_link *out = sender(client, "q");
    char *text = tg_calloc(300 * TG_KIB, 1);
    cr_assert_str_eq(send_bytes(out, (tg_bytes){text, 300 * TG_KIB}).condition,
                     "amqp:link:message-size-exceeded");
    cr_assert_str_eq(send_bytes(out, TG_LITERAL("\x00\x53\x75\xa0\x09x")).condition,
                     "amqp:decode-error");
    broker_refuse_sends(entity, "amqp:internal-error");
    cr_assert_str_eq(send_bytes(out, message("a", NULL, 0)).condition, "amqp:internal-error");
    broker_refuse_sends(entity, NULL);
    cr_assert_eq(send_bytes(out, message("0123456789", NULL, 0)).state, TG_AMQP_ACCEPTED);
    cr_assert_str_eq(send_bytes(out, message("0123456789", NULL, 0)).condition,
                     "amqp:resource-limit-exceeded");

    memset(text, 'x', 129);
    tg_error error;
    cr_assert(!broker_publish(entity, message(text, NULL, 0), 0, &error));
    assert_has(error.text, "'MessageId' exceeds");
    free(text);
    assert_fates("enqueued:1");
}

Test(ingress, the_quota_throttles_the_rest_of_the_second)
{
    queue("q", (broker_entity_config){0});
    peer_link *out = sender(client, "q");
    broker_switches_of(bus)->operations_per_second = 2;
    send_bytes(out, message("a", NULL, 0));
    send_bytes(out, message("b", NULL, 0));
    cr_assert_str_eq(send_bytes(out, message("c", NULL, 0)).condition, "com.microsoft:server-busy");
    pass(TG_SECOND);
    cr_assert_eq(send_bytes(out, message("c", NULL, 0)).state, TG_AMQP_ACCEPTED);
}

Test(ingress, an_expired_message_is_never_delivered)
{
    publish(queue("drops", (broker_entity_config){.ttl_ns = TG_SECOND}), "a", NULL);
    publish(
        queue("keeps", (broker_entity_config){.ttl_ns = TG_SECOND, .dead_letter_expired = true}),
        "a", NULL);
    pass(TG_SECOND);
    receiver(client, "drops", 1);
    receiver(client, "keeps", 1);
    receiver(client, "keeps/$DeadLetterQueue", 1);
    assert_fates("dropped:1(TTLExpiredException) dead_lettered:1(TTLExpiredException) delivered:1");
}

static bool rename_b(void *context, const tg_message *incoming, tg_buf *changed)
{
    (void)context;
    tg_field_edit edit = {TG_FIELD_MESSAGE_ID, tg_string_value(TG_LITERAL("renamed"))};
    tg_message_rewrite(incoming, &(tg_rewrite){.fields = &edit, .field_count = 1}, changed);
    return tg_bytes_is(tg_message_body(incoming), "b");
}

Test(ingress, a_topic_copies_to_each_subscription_that_wants_it)
{
    broker_entity *all = broker_add_subscription(bus, "t", "all", NULL, NULL);
    broker_entity *picky = broker_add_subscription(bus, "t", "picky", NULL, NULL);
    broker_entity *ordered =
        broker_add_subscription(bus, "t", "s", &(broker_entity_config){.sessions = true}, NULL);
    broker_set_rule(picky, rename_b, NULL);
    broker_set_forward(picky, queue("q", (broker_entity_config){0}));
    peer_link *out = sender(client, "t");
    send_bytes(out, message("a", "x", 0));
    send_bytes(out, message("b", NULL, now_ms() + 1000));
    pass(TG_SECOND);

    cr_assert_eq(receiver(client, "t/subscriptions/ALL", 5)->count, 2);
    cr_assert_eq(broker_entity_stats(all)->locked, 2);
    peer_link *forwarded = receiver(client, "q", 5);
    cr_assert_eq(forwarded->count, 1);
    assert_text(id_of(forwarded, 0), "renamed");
    cr_assert_eq(broker_entity_stats(ordered)->active, 1);
    cr_assert_eq(broker_entity_stats(broker_dead_letters(ordered))->active, 1);

    cr_assert_eq(receiver(client, "t", 1)->error.code, TG_ERROR_NOT_ALLOWED);
    cr_assert_eq(sender(client, "t/Subscriptions/all")->error.code, TG_ERROR_NOT_ALLOWED);
    cr_assert_eq(sender(client, "missing")->error.code, TG_ERROR_NOT_FOUND);
}

Test(ingress, a_forwarding_loop_ends_in_a_dead_letter)
{
    broker_entity *loop = queue("loop", (broker_entity_config){0});
    broker_set_forward(loop, loop);
    send_bytes(sender(client, "loop"), message("a", NULL, 0));
    assert_fates("enqueued:1 dead_lettered:1(MaxTransferHopCountExceeded)");
}

Test(ingress, names_are_checked)
{
    tg_error error;
    queue("q", (broker_entity_config){0});
    cr_assert_null(broker_add_queue(bus, "/Q", NULL, &error));
    assert_has(error.text, "declared twice");
    cr_assert_null(broker_add_subscription(bus, "q", "s", NULL, &error));
    cr_assert_null(broker_add_queue(bus, "a b", NULL, &error));
    assert_has(error.text, "no entity name");
}
