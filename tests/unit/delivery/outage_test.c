/* The promise: an outage loses no message and dead-letters no healthy one. */
#include "support/rig.h"

#include <criterion/criterion.h>

#define HOUR (60 * TG_MINUTE)
#define FULL_BREAKS "breaker-first-break=off" /* to look at a circuit that stays open */
#define EACH_SHAPE(shape) for (rig_shape shape = RIG_PLAIN; (shape) <= RIG_SESSIONS; (shape)++)

static void await_circuit(test_rig *rig, tg_circuit state)
{
    RIG_RUN_UNTIL(rig, rig_circuit(rig) == state, 10 * TG_MINUTE);
}

Test(outage, of_hours_costs_one_call_a_break_and_no_delivery)
{
    EACH_SHAPE (shape) {
        test_rig *rig = rig_new((rig_config){.shape = shape,
                                             .cores = 2,
                                             .options = "concurrency=16 prefetch=200",
                                             .entity.max_delivery_count = 10});
        rig_publish(rig, 3000, 100);
        rig->outage = TG_RETRY;
        rig_run(rig, 3 * HOUR);
        cr_assert_leq(rig->failed_calls, 10 + 16 + 180);
        cr_assert_geq(rig->openings, 150);
        rig->outage = TG_COMPLETE;
        rig_drain(rig, 3 * TG_MINUTE);
        cr_assert_eq(rig->dead, 0);
        cr_assert_eq(rig_highest_delivery_count(rig), 0, "shape %d", shape);
        cr_assert_eq(rig_locks_lost(rig), 0);
        rig_free(rig);
    }
}

static uint32_t highest_count_after_cycles(rig_shape shape, broker_switches switches)
{
    test_rig *rig = rig_new(
        (rig_config){.shape = shape,
                     .cores = 2,
                     .options = "concurrency=16 prefetch=500 breaker-break=20s " FULL_BREAKS,
                     .entity.max_delivery_count = 10,
                     .switches = switches});
    rig_publish(rig, 8000, 1000);
    for (int cycle = 0; cycle < 50; cycle++) {
        rig->outage = TG_RETRY;
        await_circuit(rig, TG_CIRCUIT_OPEN);
        rig_run(rig, 5 * TG_SECOND);
        rig->outage = TG_COMPLETE;
        await_circuit(rig, TG_CIRCUIT_CLOSED);
        const size_t goal = rig->handled + 100;
        RIG_RUN_UNTIL(rig, rig->handled >= goal, TG_MINUTE);
    }
    rig_drain(rig, 5 * TG_MINUTE);
    cr_assert_geq(rig->openings, 50);
    cr_assert_eq(rig->dead, 0);
    const uint32_t highest = rig_highest_delivery_count(rig);
    cr_assert_eq(rig_logged(rig, "hand_back_counts"), highest > 0);
    rig_free(rig);
    return highest;
}

/* Pausing has been seen to strand prefetched messages until they dead-letter. */
Test(outage, fifty_cycles_with_prefetch_raise_no_delivery_count)
{
    for (rig_shape shape = RIG_QUEUE; shape <= RIG_SESSIONS; shape++)
        cr_assert_eq(highest_count_after_cycles(shape, (broker_switches){0}), 0, "shape %d", shape);
}

Test(outage, where_a_release_counts_it_is_done_once)
{
    const broker_switches counting = {.release_counts = true};
    cr_assert_eq(highest_count_after_cycles(RIG_QUEUE, counting), 1);
    cr_assert_eq(highest_count_after_cycles(RIG_SUBSCRIPTION, counting), 1);
    cr_assert_eq(highest_count_after_cycles(RIG_SESSIONS, counting), 0);
    const broker_switches to_back = {.release_counts = true, .release_to_back = true};
    cr_assert_eq(highest_count_after_cycles(RIG_QUEUE, to_back), 1);
}

/* Messages still on their way at the detach are charged unseen, so it can take a second time. */
Test(outage, where_closing_a_session_counts_that_is_noticed)
{
    const broker_switches counting = {.session_close_counts = true};
    cr_assert_leq(highest_count_after_cycles(RIG_SESSIONS, counting), 2);
}

Test(outage, opening_returns_untried_messages_to_service_bus_and_holds_them_elsewhere)
{
    EACH_SHAPE (shape) {
        test_rig *rig = rig_new((rig_config){.shape = shape, .options = "prefetch=100"});
        rig_publish(rig, 500, 500);
        rig->outage = TG_UNAVAILABLE;
        await_circuit(rig, TG_CIRCUIT_OPEN);
        rig_run(rig, 30 * TG_SECOND);
        const broker_stats *stats = rig_broker_stats(rig);
        cr_assert_eq(broker_entity_credit(rig->entity), 0);
        if (shape == RIG_PLAIN)
            cr_assert(stats->locked > 100 && stats->fates[BROKER_RELEASED] == 0);
        else
            cr_assert_eq(stats->locked, shape == RIG_QUEUE ? 0 : rig->failed_calls);
        rig_free(rig);
    }
}

Test(outage, a_broker_too_busy_to_answer_a_drain_is_left_no_credit_and_sent_no_release)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE,
                                         .options = "prefetch=500 " FULL_BREAKS,
                                         .switches.drain_unanswered = true});
    rig_publish(rig, 100, 0);
    rig->outage = TG_RETRY;
    await_circuit(rig, TG_CIRCUIT_OPEN);
    rig_run(rig, 1500 * TG_MILLISECOND);
    cr_assert_eq(broker_entity_credit(rig->entity), 0);
    cr_assert_eq(rig_broker_stats(rig)->fates[BROKER_RELEASED], 0);
    rig_stop(rig);
    cr_assert_eq(rig_broker_stats(rig)->locked, 0);
    rig_free(rig);
}

Test(outage, trips_quickly_after_a_long_run_of_successes)
{
    test_rig *rig =
        rig_new((rig_config){.cores = 2, .options = "prefetch=1000", .run_inline = true});
    rig_publish(rig, 50000, 0);
    RIG_RUN_UNTIL(rig, rig->handled >= 40000, TG_MINUTE);
    rig->outage = TG_RETRY;
    await_circuit(rig, TG_CIRCUIT_OPEN);
    cr_assert_eq(rig->failed_calls, 25);
    rig_free(rig);
}

Test(outage, too_small_to_open_the_circuit_dead_letters_nothing)
{
    EACH_SHAPE (shape) {
        test_rig *rig =
            rig_new((rig_config){.shape = shape, .options = "breaker-min-throughput=1000"});
        rig_publish(rig, 2, 2);
        rig->outage = TG_RETRY;
        rig_run(rig, 20 * TG_MINUTE);
        cr_assert_eq(rig->openings, 0);
        cr_assert(rig->messages[0].calls > 10 && rig->messages[0].last_attempt == 2);
        cr_assert_eq(rig_kept(rig).kept_by_reason[TG_KEPT_NO_WITNESS], 2);
        rig->outage = TG_COMPLETE;
        rig_drain(rig, 2 * TG_MINUTE);
        cr_assert_eq(rig->dead, 0);
        rig_free(rig);
    }
}

Test(outage, probes_run_one_at_a_time_and_concurrency_comes_back_gradually)
{
    EACH_SHAPE (shape) {
        test_rig *rig = rig_new((rig_config){.shape = shape,
                                             .cores = 4,
                                             .options = "concurrency=64 " FULL_BREAKS,
                                             .service_ns = TG_SECOND});
        rig_publish(rig, 3000, 300);
        rig->outage = TG_RETRY;
        await_circuit(rig, TG_CIRCUIT_OPEN);
        await_circuit(rig, TG_CIRCUIT_HALF_OPEN);
        rig->outage = TG_COMPLETE;
        rig->most_running = 0;
        rig_run(rig, 2500 * TG_MILLISECOND);
        cr_assert_eq(rig->most_running, 1);
        if (shape == RIG_SESSIONS) /* one for each core, beside those held for having failed */
            cr_assert_eq(rig_broker_stats(rig)->locked_sessions, rig->failed_calls + 4);
        await_circuit(rig, TG_CIRCUIT_CLOSED);
        rig_run(rig, 500 * TG_MILLISECOND);
        cr_assert_eq(rig->most_running, 4);
        rig_run(rig, 10 * TG_SECOND);
        cr_assert_eq(rig->most_running, 64);
        rig_drain(rig, 5 * TG_MINUTE);
        rig_free(rig);
    }
}

Test(outage, an_empty_queue_does_not_wedge_the_probe)
{
    EACH_SHAPE (shape) {
        test_rig *rig = rig_new(
            (rig_config){.shape = shape, .cores = 2, .options = "breaker-min-throughput=1"});
        rig_publish(rig, 1, 1);
        rig->outage = TG_RETRY;
        await_circuit(rig, TG_CIRCUIT_OPEN);
        rig->outage = TG_COMPLETE;
        rig_run(rig, HOUR);
        cr_assert(rig->handled == 1 && rig_circuit(rig) == TG_CIRCUIT_HALF_OPEN);
        rig_publish(rig, 100, 10);
        rig_drain(rig, 5 * TG_SECOND);
        cr_assert_eq(rig_circuit(rig), TG_CIRCUIT_CLOSED);
        rig_free(rig);
    }
}

Test(outage, handlers_that_hang_open_the_circuit_and_fail_their_probes)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE, .service_ns = HOUR});
    rig_publish(rig, 100, 0);
    RIG_RUN_UNTIL(rig, rig->openings == 3, 10 * TG_MINUTE);
    rig->config.service_ns = TG_MILLISECOND;
    rig_drain(rig, 10 * TG_MINUTE);
    cr_assert_eq(rig->dead, 0);
    rig_free(rig);
}

Test(outage, a_handler_that_yields_to_the_opening_spends_nothing)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE, .options = FULL_BREAKS});
    rig_publish(rig, 50, 0);
    rig->messages[0].service_ns = 10 * TG_SECOND;
    rig->heeds_cancel = true;
    rig->outage = TG_RETRY;
    await_circuit(rig, TG_CIRCUIT_OPEN);
    rig_run(rig, 2 * TG_SECOND);
    cr_assert(rig->running == 0 && rig_broker_stats(rig)->locked == 0);
    rig->outage = TG_COMPLETE;
    rig->heeds_cancel = false;
    rig_drain(rig, 5 * TG_MINUTE);
    cr_assert(rig->messages[0].calls == 2 && rig->messages[0].last_attempt == 1);
    rig_free(rig);
}

Test(outage, twenty_poison_messages_at_the_head_cost_at_most_five_breaks)
{
    static const char *const settings[] = {"prefetch=0", "prefetch=500", "concurrency=1",
                                           "concurrency=16 prefetch=auto"};
    EACH_SHAPE (shape) {
        for (size_t i = 0; i < 2 * TG_COUNT_OF(settings); i++) {
            test_rig *rig = rig_new(
                (rig_config){.shape = shape, .cores = 1 + i % 2, .options = settings[i / 2]});
            rig_publish(rig, 500, 500);
            for (size_t number = 0; number < 20; number++)
                rig->messages[number].poison = true;
            RIG_RUN_UNTIL(rig, rig->handled == 480, HOUR);
            cr_assert_leq(rig->openings, 5, "shape %d, case %zu: %u", shape, i, rig->openings);
            rig_free(rig);
        }
    }
}

Test(outage, observing_reports_and_stops_nothing)
{
    test_rig *rig = rig_new((rig_config){.options = "breaker=observe"});
    rig_publish(rig, 200, 0);
    rig->outage = TG_UNAVAILABLE;
    rig_run(rig, TG_SECOND);
    cr_assert(rig_circuit(rig) == TG_CIRCUIT_OPEN && rig->failed_calls == 200);
    rig_free(rig);
}

Test(outage, several_sources_share_the_breaker_and_the_slots)
{
    test_rig *rig =
        rig_new((rig_config){.options = "source=work source=second source=idle " FULL_BREAKS});
    broker_entity *second = broker_add_queue(rig->broker, "second", NULL, NULL);
    cr_assert(second && broker_add_queue(rig->broker, "idle", NULL, NULL));
    rig_publish(rig, 200, 0);
    rig_drain(rig, TG_SECOND);
    cr_assert_eq(rig->most_running, 8);

    rig->outage = TG_RETRY;
    rig_publish(rig, 100, 0);
    await_circuit(rig, TG_CIRCUIT_OPEN);
    const size_t late = rig_publish_to(rig, second, 0, 16);
    rig_run(rig, 30 * TG_SECOND);
    cr_assert_eq(rig->messages[late].calls, 0);
    rig->outage = TG_COMPLETE;
    rig_drain(rig, 2 * TG_MINUTE);
    rig_free(rig);
}

static tg_verdict refuse_poison(test_rig *rig, tg_delivery *delivery, size_t number)
{
    (void)delivery;
    return rig->messages[number].poison ? TG_DEAD_LETTER : TG_COMPLETE;
}

Test(outage, one_bad_kind_of_message_is_not_taken_for_one)
{
    /* Three in four are refused as bad; then one in four fails as a bug would make it. */
    for (int refused = 1; refused >= 0; refused--) {
        test_rig *rig =
            rig_new((rig_config){.shape = RIG_QUEUE, .answer = refused ? refuse_poison : NULL});
        (void)rig_publish(rig, 400, 1);
        for (size_t i = 0; i < 400; i++)
            rig->messages[i].poison = (i % 4 == 3) != refused;
        RIG_RUN_UNTIL(rig, rig->handled == (refused ? 100U : 300U), TG_SECOND);
        cr_assert_eq(rig->openings, 0);
        if (refused)
            RIG_RUN_UNTIL(rig, rig->dead == 300, TG_SECOND);
        rig_free(rig);
    }
}

Test(outage, a_message_that_is_being_handed_back_ignores_the_answer_of_the_inbox)
{
    test_rig *rig = rig_new((rig_config){
        .shape = RIG_QUEUE, .options = "concurrency=1", .inbox = true, .round_trip_ns = TG_SECOND});
    rig->inbox->latency_ns = 100 * TG_MILLISECOND;
    rig_publish(rig, 1, 0);
    RIG_RUN_UNTIL(rig, rig->team->seats[0].stats.received == 1, TG_MINUTE);
    tg_breaker_isolate(rig->team->breaker, rig->time.now_ns);
    rig_run(rig, 200 * TG_MILLISECOND);
    tg_breaker_reset(rig->team->breaker, rig->time.now_ns);
    rig_drain(rig, TG_MINUTE);
    cr_assert_eq(rig->messages[0].calls, 1);
    rig_free(rig);
}

Test(outage, a_handler_that_ignores_its_timeout_does_not_hold_up_the_probes)
{
    EACH_SHAPE (shape) {
        test_rig *rig = rig_new((rig_config){.shape = shape, .options = "lock-renewal-max=1d"});
        rig_publish(rig, 100, 100);
        rig->outage = TG_RETRY;
        await_circuit(rig, TG_CIRCUIT_OPEN);
        rig_run(rig, 100 * TG_MILLISECOND);
        for (size_t number = 0; number < 100; number++)
            rig->messages[number].ignores_cancel = true;
        rig->config.service_ns = HOUR;
        RIG_RUN_UNTIL(rig, rig->running == 1, TG_MINUTE);
        rig->config.service_ns = TG_MILLISECOND;
        rig->outage = TG_COMPLETE;
        RIG_RUN_UNTIL(rig, rig->handled == 99, 2 * TG_MINUTE);
        cr_assert(rig->running == 1 && rig_circuit(rig) == TG_CIRCUIT_CLOSED);
        rig_drain(rig, 2 * HOUR);
        cr_assert_eq(rig->dead, 0);
        rig_free(rig);
    }
}

/* Failures wait on the broker, so the probe has to be fetched. */
Test(outage, a_call_that_hangs_from_before_the_break_holds_up_no_probe)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE});
    rig_publish(rig, 1, 0);
    rig->messages[0].ignores_cancel = true;
    rig->messages[0].service_ns = HOUR;
    rig_run(rig, TG_SECOND);
    rig->messages[0].service_ns = TG_MILLISECOND;
    rig->outage = TG_UNAVAILABLE;
    rig_publish(rig, 99, 0);
    await_circuit(rig, TG_CIRCUIT_OPEN);
    rig_run(rig, 100 * TG_MILLISECOND);
    rig->outage = TG_COMPLETE;
    RIG_RUN_UNTIL(rig, rig->handled == 99, 20 * TG_SECOND);
    cr_assert_eq(rig->running, 1);
    rig_run(rig, HOUR);
    rig_drain(rig, TG_MINUTE);
    cr_assert_eq(rig->dead, 0);
    rig_free(rig);
}

Test(outage, a_retry_gets_to_probe_though_fresh_poison_of_another_kind_waits)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_PLAIN, .options = "prefetch=200"});
    rig->outage = TG_UNAVAILABLE;
    rig_publish_with(rig, 0, (tg_field_edit){TG_FIELD_SUBJECT, tg_string_value(TG_LITERAL("a"))});
    rig_run(rig, TG_SECOND);
    rig->outage = TG_COMPLETE;
    rig_publish(rig, 200, 0);
    for (size_t number = 1; number <= 200; number++)
        rig->messages[number].poison = true;
    await_circuit(rig, TG_CIRCUIT_OPEN);
    cr_assert_eq(rig->handled, 0);
    RIG_RUN_UNTIL(rig, rig->handled == 1, 10 * TG_MINUTE);
    rig_free(rig);
}

/* Nothing succeeds for long, so tokens are scarce, while the copies keep asking for trials. */
Test(outage, trials_of_a_kind_that_is_down_starve_no_other_retry)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE, .options = "prefetch=100"});
    const tg_field_edit other = {TG_FIELD_SUBJECT, tg_string_value(TG_LITERAL("other"))};
    for (unsigned i = 0; i < 2000; i++) {
        const size_t number = rig_publish(rig, 1, 0);
        rig->messages[number].poison = true;
        rig_publish_with(rig, 0, other);
        rig_run(rig, TG_SECOND / 2);
    }
    for (size_t number = rig_publish(rig, 4000, 0); number < rig->message_count; number++)
        rig->messages[number].poison = true; /* these step aside, and take every other token */
    rig_run(rig, 10 * TG_MINUTE);
    const size_t late = rig_publish_with(rig, 0, other);
    rig->messages[late].poison = true;
    RIG_RUN_UNTIL(rig, rig->messages[late].calls == 2, 10 * TG_MINUTE);
    rig_run(rig, TG_SECOND);
    rig->messages[late].poison = false;
    RIG_RUN_UNTIL(rig, rig->messages[late].handled == 1, 10 * TG_MINUTE);
    rig_free(rig);
}

Test(outage, without_a_breaker_a_resume_brings_back_every_slot)
{
    EACH_SHAPE (shape) {
        test_rig *rig = rig_new((rig_config){.shape = shape,
                                             .cores = 2,
                                             .options = "breaker=off concurrency=16",
                                             .service_ns = 10 * TG_SECOND});
        rig_publish(rig, 200, 50);
        rig_run(rig, TG_SECOND);
        rig_set_paused(rig, true);
        rig_run(rig, TG_MINUTE);
        cr_assert(rig->running == 0 && rig->handled == 16);
        rig_set_paused(rig, false);
        RIG_RUN_UNTIL(rig, rig->running == 16, 2 * TG_SECOND);
        rig_free(rig);
    }
}

static tg_verdict fail_four_in_five(test_rig *rig, tg_delivery *delivery, size_t number)
{
    (void)rig;
    (void)delivery;
    return number % 5 == 4 ? TG_COMPLETE : TG_UNAVAILABLE;
}

Test(outage, of_the_commonest_kind_lets_probes_take_another)
{
    test_rig *rig =
        rig_new((rig_config){.options = "prefetch=100 concurrency=1", .answer = fail_four_in_five});
    for (size_t number = 0; number < 100; number++) {
        const tg_value type = tg_string_value(tg_bytes_of(number % 5 == 4 ? "Works" : "Down"));
        (void)rig_publish_with(rig, 0, (tg_field_edit){TG_FIELD_SUBJECT, type});
    }
    RIG_RUN_UNTIL(rig, rig->handled == 20, 10 * TG_SECOND);
    cr_assert(rig->openings > 0 && rig->dead == 0);
    rig_free(rig);
}
