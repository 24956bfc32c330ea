/* Telling poison from an outage, where the evidence is thin. */
#include "brokers/broker.h"
#include "brokers/copy.h"
#include "support/rig.h"

#include <criterion/criterion.h>

#define EACH_SHAPE(shape) for (rig_shape shape = RIG_PLAIN; (shape) <= RIG_SESSIONS; (shape)++)

/* Each in a session of its own. */
static size_t publish_one(test_rig *rig)
{
    return rig_publish_to(rig, rig->entity, rig->message_count, 16);
}

static void open_with_poison(test_rig *rig, size_t count)
{
    for (size_t i = 0; i < count; i++)
        rig->messages[publish_one(rig)].poison = true;
    RIG_RUN_UNTIL(rig, rig->openings == 8, 20 * TG_MINUTE);
}

Test(poison, on_one_core_does_not_come_between_the_probes_of_another)
{
    EACH_SHAPE (shape) {
        test_rig *rig = rig_new((rig_config){
            .shape = shape, .cores = 4, .options = "breaker-probes=5 max-attempts=100"});
        open_with_poison(rig, 12);
        for (int i = 0; i < 6; i++)
            (void)publish_one(rig);
        RIG_RUN_UNTIL(rig, rig_circuit(rig) == TG_CIRCUIT_CLOSED, 90 * TG_SECOND);
        rig_free(rig);
    }
}

Test(poison, hides_no_healthy_message_where_a_hand_back_goes_to_the_tail)
{
    test_rig *rig = rig_new(
        (rig_config){.shape = RIG_SUBSCRIPTION, .cores = 4, .switches.release_to_back = true});
    rig_publish(rig, 203, 0);
    for (size_t number = 0; number < 200; number++)
        rig->messages[number].poison = true;
    RIG_RUN_UNTIL(rig, rig->handled == 3, 2 * TG_MINUTE);
    rig_free(rig);
}

Test(poison, leaves_even_if_healthy_messages_come_one_at_a_time)
{
    static const char *const options[] = {
        "", "breaker-consecutive=1", "breaker=observe",
        "breaker=observe breaker-consecutive=1 breaker-break=1ms call-retries=1"};
    for (size_t i = 0; i < TG_COUNT_OF(options); i++) {
        test_rig *rig = rig_new((rig_config){.shape = RIG_SUBSCRIPTION, .options = options[i]});
        open_with_poison(rig, 3);
        for (int round = 0; round < 100 && rig->dead < 3; round++) {
            (void)publish_one(rig);
            rig_run(rig, 5 * TG_MINUTE);
        }
        cr_assert_eq(rig->dead, 3, "with \"%s\"", options[i]);
        rig_free(rig);
    }
}

Test(poison, as_a_retry_copy_takes_turns_with_a_message_that_is_held)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE, .options = "breaker-consecutive=1"});
    rig->outage = TG_RETRY;
    broker_refuse_sends(rig->entity, "amqp:internal-error");
    const size_t held = publish_one(rig);
    rig_run(rig, 10 * TG_SECOND);
    broker_refuse_sends(rig->entity, NULL);
    rig->outage = TG_COMPLETE;
    rig->messages[publish_one(rig)].poison = true;
    RIG_RUN_UNTIL(rig, rig->messages[held].handled, 5 * TG_MINUTE);
    rig_free(rig);
}

Test(poison, is_not_suspected_because_the_wall_clock_was_set_forward)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_PLAIN, .options = "max-attempts=2"});
    rig_run(rig, TG_MINUTE);
    rig_publish(rig, 10, 0);
    rig_drain(rig, TG_SECOND);
    rig->outage = TG_RETRY;
    rig_publish(rig, 3, 0);
    rig_run(rig, TG_SECOND);
    rig->time.sched.unix_offset_ns += (int64_t)(30 * TG_SECOND);
    rig_run(rig, TG_MINUTE);
    cr_assert_eq(rig->dead, 0);
    rig_free(rig);
}

Test(poison, is_not_suspected_by_a_receiver_that_starts_in_an_outage)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE});
    static const tg_message empty;
    const int64_t earlier_ms = tg_sched_unix_ms(&rig->time.sched) - 500;
    for (; rig->message_count < 3; rig->message_count++) {
        const size_t number = rig->message_count;
        const tg_map_edit entry = {TG_APPLICATION_PROPERTIES, "number",
                                   tg_long_value((int64_t)number)};
        tg_buf first = {0};
        tg_buf copy = {0};
        tg_message message;
        tg_message_rewrite(&empty, &(tg_rewrite){.entries = &entry, .entry_count = 1}, &first);
        cr_assert(tg_message_parse(&message, tg_buf_bytes(&first), NULL));
        const tg_history history = {.key = number + 1,
                                    .spent = 4,
                                    .failures = 4,
                                    .first_failed_ms = earlier_ms,
                                    .last_failed_ms = earlier_ms};
        tg_copy_for_retry(&tg_service_bus_broker, &message, "work", &history, (tg_copy_timing){0},
                          &copy);
        cr_assert(broker_publish(rig->entity, tg_buf_bytes(&copy), number, NULL));
        tg_message_fini(&message);
        tg_buf_fini(&first);
        tg_buf_fini(&copy);
    }
    rig->outage = TG_RETRY;
    rig_run(rig, 10 * TG_MINUTE);
    cr_assert(rig->dead == 0 && rig->messages[0].calls > 5 && rig->messages[0].last_attempt == 5);
    rig_free(rig);
}

Test(poison, is_not_suspected_of_a_call_that_times_out_after_the_outage)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_PLAIN, .options = "max-attempts=2"});
    rig->outage = TG_RETRY;
    rig_publish(rig, 3, 0);
    rig_run(rig, TG_SECOND);
    rig->messages[0].service_ns = 10 * TG_MINUTE;
    RIG_RUN_UNTIL(rig, rig->messages[0].calls == 2, TG_MINUTE);
    rig->messages[0].service_ns = 0;
    rig->outage = TG_COMPLETE;
    rig_drain(rig, 2 * TG_MINUTE);
    cr_assert_eq(rig->dead, 0);
    rig_free(rig);
}

Test(poison, does_not_beat_a_fresh_session_to_the_probe_when_the_broker_is_far_away)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_SESSIONS,
                                         .options = "breaker-break=200ms breaker-probes=1",
                                         .round_trip_ns = 80 * TG_MILLISECOND});
    (void)publish_one(rig);
    rig_drain(rig, TG_MINUTE);
    open_with_poison(rig, 12);
    const size_t fresh = publish_one(rig);
    RIG_RUN_UNTIL(rig, rig->messages[fresh].handled, TG_MINUTE);
    rig_free(rig);
}

Test(poison, is_retried_among_a_backlog_after_the_clock_has_been_set)
{
    test_rig *rig = rig_new((rig_config){.options = "prefetch=50", .service_ns = TG_SECOND});
    rig_publish(rig, 2000, 0);
    rig->messages[0].poison = true;
    rig_run(rig, 2 * TG_SECOND);
    rig->time.sched.unix_offset_ns += (int64_t)TG_SECOND;
    RIG_RUN_UNTIL(rig, rig->messages[0].calls == 2, 30 * TG_SECOND);
    rig_free(rig);
}

Test(poison, that_could_fill_every_slot_leaves_room_for_healthy_messages)
{
    for (rig_shape shape = RIG_PLAIN; shape <= RIG_SESSIONS; shape++) {
        test_rig *rig = rig_new((rig_config){
            .shape = shape,
            .options = "breaker=observe concurrency=1 retry-delay=1s retry-max-delay=2s",
            .service_ns = 1500 * TG_MILLISECOND});
        for (size_t session = 0; session < 6; session++) {
            const size_t number = rig_publish_to(rig, rig->entity, session, 10);
            rig->messages[number].poison = true;
        }
        rig_run(rig, 5 * TG_MINUTE);
        (void)rig_publish_to(rig, rig->entity, 6, 10);
        RIG_RUN_UNTIL(rig, rig->handled == 1, 5 * TG_MINUTE);
        rig_free(rig);
    }
}

Test(poison, that_keeps_coming_back_as_copies_leaves_those_passed_over_their_turns)
{
    test_rig *rig = rig_new(
        (rig_config){.shape = RIG_QUEUE,
                     .options = "concurrency=1 prefetch=2 retry-delay=300ms retry-max-delay=2s",
                     .service_ns = TG_SECOND});
    for (size_t i = 0; i < 200; i++)
        rig->messages[publish_one(rig)].poison = i < 190 && i != 180;
    RIG_RUN_UNTIL(rig, rig->messages[180].handled > 0, 30 * TG_MINUTE);
    rig_free(rig);
}
