#include "amqp/rewrite.h"
#include "support/rig.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#define HOUR (60 * TG_MINUTE)

static const rig_shape shapes[] = {RIG_PLAIN, RIG_QUEUE, RIG_SUBSCRIPTION, RIG_SESSIONS};

static tg_value text(const char *id)
{
    return tg_string_value(tg_bytes_of(id));
}

static size_t publish(test_rig *rig, const char *id)
{
    return rig_publish_as(rig, rig->entity, rig->message_count % 8, text(id));
}

static uint64_t duplicates(const test_rig *rig)
{
    uint64_t count = 0;
    for (unsigned core = 0; core < rig->config.cores; core++)
        count += rig->team->seats[core].stats.duplicates;
    return count;
}

static uint64_t completed(const test_rig *rig)
{
    uint64_t count = 0;
    for (unsigned core = 0; core < rig->config.cores; core++)
        count += rig->team->seats[core].stats.fates[TG_FATE_COMPLETED];
    return count;
}

static void complete_all(test_rig *rig)
{
    RIG_RUN_UNTIL(rig, completed(rig) + rig->dead == rig->message_count, 10 * TG_MINUTE);
}

static void count_duplicates(tg_event event, const tg_delivery *delivery, void *count)
{
    if (event == TG_EVENT_DUPLICATE && tg_bytes_is(tg_delivery_id(delivery).bytes, "a"))
        ++*(unsigned *)count;
}

Test(inbox, a_repeat_is_completed_without_the_handler)
{
    for (size_t i = 0; i < TG_COUNT_OF(shapes); i++) {
        test_rig *rig = rig_new((rig_config){.shape = shapes[i], .inbox = true});
        unsigned observed = 0;
        tg_pipeline_observe(&rig->pipeline, (tg_observer){count_duplicates, &observed});
        publish(rig, "a");
        complete_all(rig);
        const size_t repeat = publish(rig, "a");
        publish(rig, "A");
        publish(rig, "a ");
        complete_all(rig);
        cr_assert_eq(rig->messages[repeat].calls, 0);
        cr_assert(rig->handled == 3 && duplicates(rig) == 1 && observed == 1);
        rig_free(rig);
    }
}

Test(inbox, types_are_kept_apart_and_unusable_ids_bypass)
{
    char longest[2 * 513 + 1] = {0};
    for (size_t i = 0; i < 513; i++)
        memcpy(longest + 2 * i, (char[]){'\xC3', '\xA9'}, 2);
    const tg_bytes digits = TG_LITERAL("1234567890123456");
    const tg_value kept[] = {
        tg_string_value(digits),
        {.type = TG_TYPE_BINARY, .bytes = digits},
        {.type = TG_TYPE_UUID, .bytes = digits},
        {.type = TG_TYPE_UINT, .as.u64 = 1234567890123456},
        tg_string_value(TG_LITERAL("x\0y")),
        tg_string_value(TG_LITERAL("x\0z")),
        text(longest + 2),
    };
    const tg_value bypassing[] = {{0}, text(""), text(" \t"), text(longest)};
    test_rig *rig = rig_new((rig_config){.inbox = true});
    for (int round = 0; round < 2; round++) {
        for (size_t i = 0; i < TG_COUNT_OF(kept); i++)
            rig_publish_as(rig, rig->entity, 0, kept[i]);
        for (size_t i = 0; i < TG_COUNT_OF(bypassing); i++)
            rig_publish_as(rig, rig->entity, 0, bypassing[i]);
        complete_all(rig);
    }
    cr_assert_eq(memory_inbox_size(rig->inbox), TG_COUNT_OF(kept));
    cr_assert_eq(duplicates(rig), TG_COUNT_OF(kept));
    cr_assert_eq(rig->handled, TG_COUNT_OF(kept) + 2 * TG_COUNT_OF(bypassing));
    rig_free(rig);
}

static tg_verdict anything_but_success(test_rig *rig, tg_delivery *delivery, size_t number)
{
    (void)rig;
    (void)delivery;
    return (const tg_verdict[]){TG_DISCARD, TG_HANDOFF, TG_DEAD_LETTER, TG_RETRY}[number];
}

Test(inbox, only_a_plain_success_is_recorded)
{
    test_rig *rig =
        rig_new((rig_config){.shape = RIG_QUEUE, .inbox = true, .answer = anything_but_success});
    rig_publish(rig, 4, 0);
    rig_run(rig, TG_MINUTE);
    cr_assert(rig->messages[3].calls > 1 && rig_give_up(rig, TG_SELECT_ALL, NULL) == 1);
    complete_all(rig);
    cr_assert(rig->dead == 2 && memory_inbox_size(rig->inbox) == 0);
    rig_free(rig);
}

Test(inbox, twins_in_flight_on_several_cores_run_once)
{
    for (size_t i = 0; i < TG_COUNT_OF(shapes); i++) {
        test_rig *rig = rig_new((rig_config){.shape = shapes[i],
                                             .options = "concurrency=16 prefetch=64",
                                             .cores = 4,
                                             .inbox = true});
        for (size_t number = 0; number < 600; number++) {
            char *id = tg_format("twin-%zu", number / 6);
            publish(rig, id);
            free(id);
        }
        complete_all(rig);
        cr_assert(rig->handled == 100 && duplicates(rig) == 500);
        cr_assert_gt(rig->most_running, 1);
        rig_free(rig);
    }
}

Test(inbox, a_twin_runs_when_the_first_fails_and_then_spares_its_retry)
{
    for (size_t i = 0; i < TG_COUNT_OF(shapes); i++) {
        test_rig *rig = rig_new((rig_config){.shape = shapes[i], .inbox = true});
        rig_message *first = &rig->messages[publish(rig, "a")];
        first->poison = true;
        first->service_ns = TG_SECOND;
        RIG_RUN_UNTIL(rig, first->calls == 1, TG_SECOND);
        const rig_message *twin = &rig->messages[publish(rig, "a")];
        complete_all(rig);
        cr_assert(first->calls == 1 && twin->handled == 1 && rig->dead == 0);
        cr_assert_eq(rig->most_running, 1);
        cr_assert_lt(twin->called_ns[0] - first->called_ns[0], TG_SECOND + 10 * TG_MILLISECOND);
        rig_free(rig);
    }
}

Test(inbox, a_success_is_recorded_even_when_its_lock_is_lost)
{
    test_rig *rig = rig_new((rig_config){.inbox = true, .service_ns = 20 * TG_SECOND});
    rig_publish(rig, 1, 0);
    RIG_RUN_UNTIL(rig, rig->running == 1, TG_SECOND);
    broker_detach_links(rig->entity, NULL);
    rig_drain(rig, TG_MINUTE);
    cr_assert_eq(rig->team->seats[0].stats.fates[TG_FATE_LOST], 1);
    cr_assert(rig->messages[0].calls == 1 && duplicates(rig) == 1);
    rig_free(rig);
}

Test(inbox, each_source_has_its_own_ids_even_through_a_shared_retry_queue)
{
    test_rig *rig = rig_new((rig_config){
        .shape = RIG_QUEUE,
        .options = "source=work source=Second source=retries retry-queue=retries",
        .inbox = true,
    });
    broker_entity *second = broker_add_queue(rig->broker, "Second", NULL, NULL);
    cr_assert(second && broker_add_queue(rig->broker, "retries", NULL, NULL));
    rig->outage = TG_RETRY;
    publish(rig, "a");
    rig_publish_as(rig, second, 0, text("a"));
    RIG_RUN_UNTIL(rig, rig->team->seats[0].stats.fates[TG_FATE_RESCHEDULED] == 4, TG_MINUTE);
    rig->outage = TG_COMPLETE;
    rig_drain(rig, TG_MINUTE);
    cr_assert(memory_inbox_has(rig->inbox, "work", "a"));
    cr_assert(memory_inbox_has(rig->inbox, "second", "a"));
    cr_assert_eq(memory_inbox_size(rig->inbox), 2);
    rig_free(rig);
}

Test(inbox, duplicates_are_nothing_to_the_breaker)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE, .inbox = true});
    memory_inbox_add(rig->inbox, "work", "known");
    rig->outage = TG_UNAVAILABLE;
    for (int i = 0; i < 10; i++) { /* as successes, they would hold the ratio down */
        for (int j = 0; j < 9; j++)
            publish(rig, "known");
        rig_publish(rig, 1, 0);
    }
    RIG_RUN_UNTIL(rig, rig->openings == 1, TG_SECOND);
    for (int i = 0; i < 20; i++)
        publish(rig, "known");
    RIG_RUN_UNTIL(rig, duplicates(rig) == 110, HOUR);
    cr_assert(!rig_logged(rig, tg_circuit_name(TG_CIRCUIT_CLOSED)));
    rig->outage = TG_COMPLETE;
    complete_all(rig);
    cr_assert(rig->handled == 10 && rig->dead == 0);
    rig_free(rig);
}

static void ride_out_store_fault(rig_shape shape, bool full)
{
    test_rig *rig = rig_new((rig_config){
        .shape = shape, .options = "concurrency=8 prefetch=20", .cores = 2, .inbox = true});
    rig_publish(rig, 400, 10);
    RIG_RUN_UNTIL(rig, rig->handled >= 100, TG_MINUTE);
    *(full ? &rig->inbox->full : &rig->inbox->down) = true;
    rig_run(rig, TG_SECOND);
    const size_t handled = rig->handled;
    rig_run(rig, 20 * TG_MINUTE);
    cr_assert(handled < 150 && rig->handled == handled);
    cr_assert_eq(completed(rig), memory_inbox_size(rig->inbox), "settled without a record");
    cr_assert(rig->team->inbox_down && rig->team->inbox_failures > 0);

    rig->inbox->full = rig->inbox->down = false;
    rig_drain(rig, TG_MINUTE);
    for (size_t number = 0; number < rig->message_count; number++)
        cr_assert_eq(rig->messages[number].calls, 1);
    cr_assert(rig->dead == 0 && rig->openings == 0 && rig_locks_lost(rig) == 0);
    cr_assert_eq(rig_highest_delivery_count(rig), 0);
    cr_assert(rig_logged(rig, "inbox_down") && rig_logged(rig, "inbox_up"));
    rig_free(rig);
}

Test(inbox, a_store_that_is_down_only_pauses_receiving)
{
    for (size_t i = 0; i < TG_COUNT_OF(shapes); i++)
        ride_out_store_fault(shapes[i], false);
}

Test(inbox, a_store_that_is_full_only_pauses_receiving)
{
    for (size_t i = 0; i < TG_COUNT_OF(shapes); i++)
        ride_out_store_fault(shapes[i], true);
}

Test(inbox, a_stop_waits_for_records_but_not_for_a_dead_store)
{
    for (int down = 0; down < 2; down++) {
        test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE, .inbox = true});
        rig->inbox->latency_ns = TG_SECOND;
        rig_publish(rig, 50, 0);
        RIG_RUN_UNTIL(rig, rig->handled > 0, TG_MINUTE);
        rig->inbox->down = down;
        rig_stop(rig);
        cr_assert_eq(completed(rig), down ? 0 : rig->handled);
        cr_assert_eq(completed(rig), memory_inbox_size(rig->inbox));
        rig_free(rig);
    }
}

Test(inbox, an_outage_of_the_dependency_loses_nothing)
{
    for (size_t i = 0; i < TG_COUNT_OF(shapes); i++) {
        test_rig *rig = rig_new(
            (rig_config){.shape = shapes[i], .options = "prefetch=50", .cores = 2, .inbox = true});
        rig_publish(rig, 500, 20);
        rig->messages[300].poison = true;
        RIG_RUN_UNTIL(rig, rig->handled >= 100, TG_MINUTE);
        rig->outage = TG_RETRY;
        rig_run(rig, 15 * TG_MINUTE);
        rig->outage = TG_COMPLETE;
        RIG_TRICKLE_UNTIL(rig, rig->messages[300].dead, HOUR);
        rig_drain(rig, HOUR);
        cr_assert(rig->openings > 1 && rig->handled == rig->message_count - 1 && rig->dead == 1);
        cr_assert_eq(memory_inbox_size(rig->inbox), rig->handled);
        rig_free(rig);
    }
}

Test(inbox, requests_are_batched_and_expired_ids_are_purged_in_steps)
{
    test_rig *rig =
        rig_new((rig_config){.options = "prefetch=500", .run_inline = true, .inbox = true});
    rig_publish(rig, 5000, 0);
    rig_drain(rig, TG_MINUTE);
    cr_assert(rig->inbox->find_calls < 50 && rig->inbox->record_calls < 50);
    rig_run(rig, 23 * HOUR + TG_MINUTE);
    cr_assert_eq(memory_inbox_size(rig->inbox), 5000);
    cr_assert_eq(rig->inbox->purge_calls, 24);
    RIG_RUN_UNTIL(rig, memory_inbox_size(rig->inbox) < 5000, 2 * HOUR);
    cr_assert_geq(memory_inbox_size(rig->inbox), 4000);
    rig_run(rig, TG_SECOND);
    cr_assert_eq(memory_inbox_size(rig->inbox), 0);
    rig_free(rig);
}

typedef struct asker {
    tg_inbox_ticket ticket;
    unsigned answers;
    bool duplicate;
} asker;

static void keep_answer(tg_inbox_ticket *ticket, bool duplicate)
{
    asker *asked = TG_CONTAINER_OF(ticket, asker, ticket);
    asked->answers++;
    asked->duplicate = duplicate;
}

Test(inbox, checks_of_two_ids_wait_in_turn_and_releases_end_their_claims)
{
    test_rig *rig = rig_new((rig_config){.inbox = true});
    rig_run(rig, 0);
    tg_inbox *inbox = rig->cores[0].assembly.inbox;
    const tg_value ids[] = {text("a"), text("b"), text("a"), text("a"), text("c")};
    asker askers[4] = {0};
    for (size_t i = 0; i < 4; i++) { /* a and b; b and a; a twice; a and c */
        askers[i].ticket.answered = keep_answer;
        cr_assert(tg_inbox_check(inbox, &askers[i].ticket, "e", &ids[i], 2));
    }
    tg_inbox_release(inbox, &askers[0].ticket);
    rig_run(rig, TG_SECOND);
    cr_assert(askers[0].answers == 0 && askers[1].answers + askers[2].answers == 1);
    cr_assert_eq(askers[3].answers, 0);

    asker *holder = &askers[askers[1].answers ? 1 : 2];
    cr_assert(!holder->duplicate);
    cr_assert(tg_inbox_record(inbox, &holder->ticket, "e", ids, 3));
    tg_inbox_release(inbox, &holder->ticket);
    rig_run(rig, TG_SECOND);
    cr_assert(holder->answers == 1 && memory_inbox_size(rig->inbox) == 2);
    for (size_t i = 1; i < 4; i++)
        cr_assert(&askers[i] == holder || (askers[i].answers == 1 && askers[i].duplicate));
    rig_free(rig);
}
