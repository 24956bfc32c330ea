/* A handler's reply is stored by the broker before its message is completed. */
#include "amqp/rewrite.h"
#include "support/rig.h"

#include <criterion/criterion.h>
#include <stdio.h>

static tg_verdict reply(test_rig *rig, tg_delivery *delivery, size_t number)
{
    tg_delivery_reply(delivery, TG_LITERAL("done"), "text/plain");
    return rig->messages[number].poison ? TG_DEAD_LETTER : TG_COMPLETE;
}

static uint64_t stored_in(const broker_entity *entity)
{
    return broker_entity_stats(entity)->active;
}

/* The rig leaves entities with "other" in their names alone. */
static broker_entity *add_queue(test_rig *rig, const char *name)
{
    const broker_entity_config config = {.duplicate_window_ns = 10 * TG_MINUTE};
    return broker_add_queue(rig->broker, name, rig->config.shape == RIG_PLAIN ? NULL : &config,
                            NULL);
}

static void request(test_rig *rig, const char *reply_to)
{
    static const tg_message empty;
    const size_t number = rig->message_count++;
    const tg_field_edit fields[] = {
        {TG_FIELD_MESSAGE_ID, {TG_TYPE_UINT, .as.u64 = number}},
        {TG_FIELD_REPLY_TO, reply_to ? tg_string_value(tg_bytes_of(reply_to)) : (tg_value){0}}};
    const tg_map_edit entry = {TG_APPLICATION_PROPERTIES, "number", tg_long_value((int64_t)number)};
    tg_buf encoded = {0};
    tg_message_rewrite(&empty, &(tg_rewrite){fields, 2, &entry, 1, TG_LITERAL("x")}, &encoded);
    cr_assert(broker_publish(rig->entity, tg_buf_bytes(&encoded), number, NULL));
    tg_buf_fini(&encoded);
}

Test(reply, goes_where_the_message_asks_or_else_to_the_fixed_address)
{
    for (rig_shape shape = RIG_PLAIN; shape <= RIG_SUBSCRIPTION; shape++) {
        test_rig *rig = rig_new((rig_config){.shape = shape,
                                             .options = "reply=on publish-to=other-fixed",
                                             .run_inline = shape == RIG_QUEUE,
                                             .answer = reply});
        const broker_entity *fixed = add_queue(rig, "other-fixed"),
                            *asked = add_queue(rig, "other-asked");
        for (int i = 0; i < 10; i++)
            request(rig, i < 7 ? "other-asked" : NULL);
        rig->messages[0].poison = true;
        rig_drain(rig, TG_MINUTE);
        cr_assert(stored_in(asked) == 6 && stored_in(fixed) == 3);
        rig_free(rig);
    }
}

Test(reply, that_is_refused_keeps_its_message_without_another_call)
{
    for (rig_shape shape = RIG_PLAIN; shape <= RIG_SESSIONS; shape++) {
        test_rig *rig = rig_new((rig_config){.shape = shape,
                                             .options = "publish-to=other partial-outage-limit=1m",
                                             .inbox = shape == RIG_QUEUE,
                                             .answer = reply});
        broker_entity *replies = add_queue(rig, "other");
        broker_refuse_sends(replies, "amqp:internal-error");
        rig_publish(rig, 6, 2);
        rig_run(rig, 10 * TG_MINUTE);
        tg_status status = {0};
        tg_register_summarize(rig->team->kept, &status, rig->time.now_ns);
        cr_assert_eq(status.kept_by_reason[TG_KEPT_REPLY_FAILED], shape == RIG_SESSIONS ? 2 : 6);
        cr_assert(rig_broker_stats(rig)->fates[BROKER_COMPLETED] == 0 && rig->dead == 0);
        broker_refuse_sends(replies, NULL);
        rig_drain(rig, 2 * TG_MINUTE);
        cr_assert(stored_in(replies) == 6 && rig->messages[0].calls == 1);
        rig_free(rig);
    }
}

Test(reply, to_an_address_that_is_gone_holds_nothing_up_and_ends_as_a_dead_letter)
{
    test_rig *rig = rig_new((rig_config){
        .shape = RIG_QUEUE, .options = "reply=on partial-outage-limit=10m", .answer = reply});
    const broker_entity *replies = add_queue(rig, "other");
    for (int i = 0; i < 600; i++) {
        char address[32];
        (void)snprintf(address, sizeof address, "gone-%d", i);
        request(rig, i % 2 ? "other" : address);
    }
    rig_run(rig, 10 * TG_SECOND);
    cr_assert(stored_in(replies) == 300 && rig->dead == 0);
    rig_drain(rig, 12 * TG_MINUTE);
    cr_assert_eq(rig->dead, 300);
    cr_assert_str_eq(rig->messages[0].reason, "ReplyNotSent");
    rig_free(rig);
}

Test(reply, that_is_repeated_after_a_lost_lock_is_known_as_a_duplicate)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE,
                                         .options = "publish-to=other",
                                         .round_trip_ns = 20 * TG_MILLISECOND,
                                         .answer = reply});
    const broker_entity *replies = add_queue(rig, "other");
    rig_publish(rig, 1, 0);
    RIG_RUN_UNTIL(rig, stored_in(replies) == 1, TG_MINUTE);
    broker_expire_locks(rig->entity);
    rig_drain(rig, TG_MINUTE);
    cr_assert(rig->messages[0].calls == 2 && stored_in(replies) == 1);
    cr_assert_eq(broker_entity_stats(replies)->fates[BROKER_DUPLICATE], 1);
    rig_free(rig);
}

Test(reply, is_not_lost_to_the_inbox_when_the_lock_goes_during_the_call)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_PLAIN,
                                         .options = "publish-to=other",
                                         .inbox = true,
                                         .service_ns = TG_SECOND,
                                         .answer = reply});
    const broker_entity *replies = add_queue(rig, "other");
    rig_publish(rig, 1, 0);
    RIG_RUN_UNTIL(rig, rig->running == 1, TG_MINUTE);
    wire_reset(&rig->cores[0].wire);
    rig_drain(rig, TG_MINUTE);
    cr_assert_eq(stored_in(replies), 1);
    rig_free(rig);
}

Test(reply, that_is_refused_does_not_let_lost_connections_wear_its_message_out)
{
    for (rig_shape shape = RIG_PLAIN; shape <= RIG_QUEUE; shape++) {
        const char *options =
            shape == RIG_PLAIN ? "source=/queues/work publish-to=other" : "publish-to=other";
        test_rig *rig = rig_new((rig_config){
            .shape = shape, .options = options, .entity.max_delivery_count = 5, .answer = reply});
        broker_entity *replies = add_queue(rig, "other");
        broker_refuse_sends(replies, "amqp:internal-error");
        rig_publish(rig, 6, 0);
        for (int cut = 0; cut < 12; cut++) {
            rig_run(rig, TG_MINUTE);
            broker_drop_connections(rig->broker, NULL);
        }
        broker_refuse_sends(replies, NULL);
        rig_drain(rig, 2 * TG_MINUTE);
        cr_assert(rig->dead == 0 && stored_in(replies) == 6, "shape %d", shape);
        rig_free(rig);
    }
}

Test(reply, and_a_copy_that_are_both_refused_bring_no_further_call)
{
    test_rig *rig =
        rig_new((rig_config){.options = "source=/queues/work publish-to=other", .answer = reply});
    broker_entity *replies = add_queue(rig, "other");
    rig_publish(rig, 1, 0);
    broker_refuse_sends(replies, "amqp:internal-error");
    broker_refuse_sends(rig->entity, "amqp:internal-error");
    for (int cut = 0; cut < 2; cut++) {
        rig_run(rig, TG_MINUTE);
        broker_drop_connections(rig->broker, NULL);
    }
    rig_run(rig, 10 * TG_MINUTE);
    cr_assert(rig_logged(rig, "retry_copy_refused"));
    cr_assert_eq(rig->messages[0].calls, 3, "one for each delivery");
    broker_refuse_sends(replies, NULL);
    rig_drain(rig, 2 * TG_MINUTE);
    cr_assert(rig->messages[0].calls == 3 && stored_in(replies) == 1);
    rig_free(rig);
}
