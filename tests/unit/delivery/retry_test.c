/* What each verdict does to a message. */
#include "support/rig.h"

#include <criterion/criterion.h>

static test_rig *new_with_poison(rig_config config)
{
    test_rig *rig = rig_new(config);
    rig->messages[rig_publish(rig, 1, 1)].poison = true;
    return rig;
}

Test(retry, poison_is_dead_lettered_after_exactly_its_attempts_with_growing_delays)
{
    for (rig_shape shape = RIG_PLAIN; shape <= RIG_SESSIONS; shape++) {
        test_rig *rig = new_with_poison(
            (rig_config){.shape = shape,
                         .cores = 2,
                         .entity = {.duplicate_window_ns = shape == RIG_QUEUE ? 10 * TG_MINUTE : 0,
                                    .lock_duration_ns = 5 * TG_SECOND}});
        (void)rig_publish_to(rig, rig->entity, 0, 16);
        RIG_TRICKLE_UNTIL(rig, rig->dead == 1, 10 * TG_MINUTE);
        rig_drain(rig, TG_MINUTE);
        const rig_message *poison = &rig->messages[0];
        cr_assert(poison->calls == 5 && poison->last_attempt == 5 && rig->dead == 1);
        for (unsigned i = 1; i < 5; i++) {
            const uint64_t delay_ns = poison->called_ns[i] - poison->called_ns[i - 1];
            cr_assert(delay_ns >= TG_SECOND << i && delay_ns < (1300 * TG_MILLISECOND) << i);
        }
        if (shape != RIG_PLAIN)
            cr_assert_str_eq(poison->reason, "MaxRetriesExceeded");
        cr_assert_eq(rig_broker_stats(rig)->fates[BROKER_SCHEDULED], shape == RIG_QUEUE ? 4 : 0);
        cr_assert_eq(rig_highest_delivery_count(rig), 0);
        rig_free(rig);
    }
}

Test(retry, a_lone_failing_message_is_kept_until_other_traffic_tells)
{
    for (rig_shape shape = RIG_PLAIN; shape <= RIG_SESSIONS; shape++) {
        test_rig *rig = new_with_poison((rig_config){.shape = shape});
        rig_run(rig, 60 * TG_MINUTE);
        cr_assert(rig->dead == 0 && rig->messages[0].calls > 5);
        cr_assert(rig->messages[0].last_attempt == 2 && rig_kept(rig).kept == 1);
        RIG_TRICKLE_UNTIL(rig, rig->dead == 1, 10 * TG_MINUTE);
        cr_assert_eq(rig->messages[0].last_attempt, 5);
        rig_free(rig);
    }
}

Test(retry, with_the_breaker_off_attempts_are_counted_strictly)
{
    test_rig *rig = rig_new((rig_config){.options = "breaker=off max-attempts=3"});
    rig_publish(rig, 40, 0);
    rig->outage = TG_RETRY;
    rig_drain(rig, TG_MINUTE);
    cr_assert(rig->dead == 40 && rig->failed_calls == 120);
    rig_free(rig);
}

Test(retry, free_retries_survive_duplicate_detection)
{
    test_rig *rig =
        rig_new((rig_config){.shape = RIG_QUEUE, .entity.duplicate_window_ns = 60 * TG_MINUTE});
    rig_publish(rig, 1, 0);
    rig->outage = TG_UNAVAILABLE;
    RIG_RUN_UNTIL(rig, rig->failed_calls == 12, 30 * TG_MINUTE);
    rig->outage = TG_COMPLETE;
    rig_drain(rig, 5 * TG_MINUTE);
    cr_assert_eq(rig->messages[0].last_attempt, 1);
    cr_assert_eq(rig_broker_stats(rig)->fates[BROKER_DUPLICATE], 0);
    rig_free(rig);
}

Test(retry, giving_up_bounds_free_verdicts_too)
{
    for (tg_verdict verdict = TG_UNAVAILABLE; verdict <= TG_THROTTLED; verdict++) {
        test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE, .options = "give-up-after=20s"});
        rig_publish(rig, 1, 0);
        rig->outage = verdict;
        rig_run(rig, 19 * TG_SECOND);
        cr_assert_eq(rig->dead, 0);
        rig_drain(rig, 2 * TG_SECOND);
        cr_assert_str_eq(rig->messages[0].reason, "GaveUp");
        rig_free(rig);
    }
}

Test(retry, a_subscription_never_retries_through_its_topic)
{
    static const char *const settings[] = {
        "", "source=topic/subscriptions/mine source=retries retry-queue=retries"};
    for (size_t i = 0; i < TG_COUNT_OF(settings); i++) {
        test_rig *rig =
            new_with_poison((rig_config){.shape = RIG_SUBSCRIPTION, .options = settings[i]});
        const broker_entity *retries = broker_add_queue(rig->broker, "retries", NULL, NULL);
        RIG_TRICKLE_UNTIL(rig, rig->dead == 1, 2 * TG_MINUTE);
        const broker_entity *other =
            broker_find(rig->broker, TG_LITERAL("topic/subscriptions/other"));
        cr_assert_eq(broker_entity_stats(other)->fates[BROKER_ENQUEUED], 0);
        cr_assert_eq(broker_entity_stats(retries)->fates[BROKER_SCHEDULED], 4 * i);
        cr_assert_eq(rig->messages[0].calls, 5);
        rig_free(rig);
    }
}

Test(retry, the_original_is_kept_when_its_copy_is_refused)
{
    for (int lacks_right = 0; lacks_right < 2; lacks_right++) {
        test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE,
                                             .rights = lacks_right ? BROKER_LISTEN : 0,
                                             .switches.max_message_size = 2 * TG_MIB});
        if (!lacks_right)
            broker_refuse_sends(rig->entity, "com.microsoft:timeout");
        rig->messages[rig_publish_to(rig, rig->entity, 0, 1500 * TG_KIB)].poison = true;
        RIG_RUN_UNTIL(rig, rig->failed_calls == 3, TG_MINUTE);
        cr_assert(rig_logged(rig, "retry_copy_refused") && rig_broker_stats(rig)->locked == 1);
        rig->messages[0].poison = false;
        rig_drain(rig, TG_MINUTE);
        cr_assert(rig->handled == 1 && rig->messages[0].calls == 4);
        cr_assert_eq(rig->messages[0].last_attempt, 2, "only its first failure counted");
        rig_free(rig);
    }
}

Test(retry, the_original_is_completed_only_after_its_copy_is_stored)
{
    test_rig *rig =
        new_with_poison((rig_config){.shape = RIG_QUEUE, .round_trip_ns = 20 * TG_MILLISECOND});
    const broker_stats *stats = rig_broker_stats(rig);
    RIG_RUN_UNTIL(rig, stats->fates[BROKER_SCHEDULED] + stats->fates[BROKER_COMPLETED] > 0,
                  TG_MINUTE);
    rig_run(rig, 19 * TG_MILLISECOND);
    cr_assert(stats->scheduled == 1 && stats->locked == 1);
    rig_free(rig);
}

static tg_verdict reject_at_length(test_rig *rig, tg_delivery *delivery, size_t number)
{
    (void)rig;
    (void)number;
    tg_buf text = {0};
    for (int i = 0; i < 3000; i++)
        tg_buf_printf(&text, "\xe2\x82\xac");
    (void)tg_delivery_fail(delivery, TG_DEAD_LETTER, "BadOrder", "%s", text.data);
    tg_buf_fini(&text);
    return TG_DEAD_LETTER;
}

Test(retry, a_dead_letter_has_the_handlers_reason_cut_on_a_character)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE, .answer = reject_at_length});
    rig_publish(rig, 30, 0);
    rig_drain(rig, TG_SECOND);
    cr_assert_str_eq(rig->messages[0].reason, "BadOrder");
    cr_assert_eq(rig->messages[0].description_length, 4095);
    cr_assert(rig->dead == 30 && rig->openings == 0);
    rig_free(rig);
}

Test(retry, a_dead_letter_address_that_refuses_destroys_nothing)
{
    test_rig *rig = rig_new((rig_config){.options = "dead-letter-address=dead",
                                         .entity.drop_dead_letters = true,
                                         .answer = reject_at_length});
    broker_entity *dead = broker_find(rig->broker, TG_LITERAL("dead"));
    broker_refuse_sends(dead, "amqp:resource-limit-exceeded");
    rig_publish(rig, 3, 0);
    rig_run(rig, 5 * TG_MINUTE);
    cr_assert(rig_broker_stats(rig)->locked == 3 && rig_logged(rig, "dead_letter_failed"));
    broker_refuse_sends(dead, NULL);
    rig_drain(rig, 2 * TG_MINUTE);
    cr_assert(broker_entity_stats(dead)->active == 3 && rig->failed_calls == 3);
    rig_free(rig);
}

Test(retry, an_oversized_message_is_rejected_only_where_that_is_safe)
{
    static const char *const settings[] = {"max-message-size=64KiB",
                                           "max-message-size=64KiB dead-letter-address=dead"};
    for (size_t i = 0; i < TG_COUNT_OF(settings); i++) {
        test_rig *rig = rig_new((rig_config){.options = settings[i]});
        (void)rig_publish_to(rig, rig->entity, 0, TG_MIB);
        rig_publish(rig, 50, 0);
        rig_run(rig, 10 * TG_MINUTE);
        cr_assert_eq(rig->messages[0].calls, 0);
        cr_assert_eq(rig->messages[0].dead, i == 0);
        cr_assert_eq(rig->handled == 50, i == 0);
        cr_assert_eq(rig_broker_stats(rig)->locked, i);
        rig_free(rig);
    }
}

static tg_verdict throttle_once(test_rig *rig, tg_delivery *delivery, size_t number)
{
    if (!rig->messages[number].poison || rig->messages[number].calls > 1)
        return TG_COMPLETE;
    tg_delivery_retry_after(delivery, 5 * TG_SECOND);
    return TG_THROTTLED;
}

Test(retry, one_throttled_message_delays_only_itself)
{
    test_rig *rig = rig_new((rig_config){.cores = 2, .answer = throttle_once});
    rig_publish(rig, 200, 0);
    rig->messages[20].poison = true;
    rig_run(rig, 4900 * TG_MILLISECOND);
    cr_assert(rig->handled == 199 && !rig_logged(rig, "handler_throttled"));
    rig_drain(rig, 200 * TG_MILLISECOND);
    cr_assert(rig->messages[20].last_attempt == 1 && rig->openings == 0);
    rig_free(rig);
}

Test(retry, throttling_of_many_pauses_every_core_for_free)
{
    test_rig *rig = rig_new((rig_config){.cores = 2, .answer = throttle_once});
    rig_publish(rig, 200, 0);
    for (size_t number = 16; number < 24; number++)
        rig->messages[number].poison = true;
    rig_run(rig, 4900 * TG_MILLISECOND);
    cr_assert(rig->handled < 40 && broker_entity_credit(rig->entity) == 0);
    rig_drain(rig, 200 * TG_MILLISECOND);
    cr_assert(rig->messages[20].last_attempt == 1 && rig->openings == 0);
    rig_free(rig);
}

Test(retry, in_place_retries_share_one_attempt_and_a_total_timeout)
{
    test_rig *rig = new_with_poison((rig_config){.options = "call-retries=2 max-attempts=2"});
    RIG_TRICKLE_UNTIL(rig, rig->dead == 1, TG_MINUTE);
    cr_assert(rig->messages[0].calls == 6 && rig->messages[0].last_attempt == 2);
    rig_free(rig);

    rig = rig_new((rig_config){.options = "breaker=off call-retries=9 max-attempts=1 "
                                          "handler-timeout=10s handler-total-timeout=15s",
                               .service_ns = TG_MINUTE});
    rig_publish(rig, 1, 0);
    rig_drain(rig, 15100 * TG_MILLISECOND);
    cr_assert(rig->messages[0].calls == 2 && rig->dead == 1);
    rig_free(rig);
}

Test(retry, in_place_retries_wait_no_longer_than_their_longest_delay)
{
    test_rig *rig = rig_new((rig_config){
        .options = "breaker=off max-attempts=1 call-retries=6 call-retry-max-delay=3s"});
    rig->outage = TG_RETRY;
    rig_publish(rig, 1, 0);
    rig_drain(rig, TG_MINUTE);
    const uint64_t *called_ns = rig->messages[0].called_ns;
    cr_assert_lt(called_ns[1] - called_ns[0], 1300 * TG_MILLISECOND);
    cr_assert_gt(called_ns[6] - called_ns[5], 2 * TG_SECOND);
    cr_assert_lt(called_ns[6] - called_ns[5], 3010 * TG_MILLISECOND);
    rig_free(rig);
}

Test(retry, a_lost_connection_is_dialled_again_after_the_broker_retry_delay)
{
    static const struct {
        const char *options;
        uint64_t least_ms, most_ms;
    } cases[] = {{"", 800, 1100},
                 {"broker-retry-delay=20s", 20000, 25100},
                 {"broker-retry-max-delay=50ms", 50, 150}};
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE, .options = cases[i].options});
        rig_run(rig, TG_SECOND);
        broker_drop_connections(rig->broker, NULL);
        const uint64_t lost_ns = rig->time.now_ns;
        rig_publish(rig, 1, 0);
        rig_drain(rig, TG_MINUTE);
        const uint64_t waited_ms = (rig->messages[0].called_ns[0] - lost_ns) / TG_MILLISECOND;
        cr_expect(waited_ms >= cases[i].least_ms && waited_ms <= cases[i].most_ms, "case %zu: %d",
                  i, (int)waited_ms);
        rig_free(rig);
    }
}

static tg_verdict fail_with_inner_cause(test_rig *rig, tg_delivery *delivery, size_t number)
{
    (void)rig;
    (void)number;
    (void)tg_delivery_fail(delivery, TG_RETRY, "Conflict", "the row has changed");
    return tg_delivery_fail(delivery, TG_RETRY, "SaveFailed", "cannot save the order");
}

Test(retry, an_excluded_cause_anywhere_in_the_chain_is_not_counted)
{
    test_rig *rig = rig_new(
        (rig_config){.options = "breaker-exclude=conflict", .answer = fail_with_inner_cause});
    rig_publish(rig, 100, 0);
    rig_run(rig, 2 * TG_MINUTE);
    cr_assert(rig->openings == 0 && rig->messages[99].calls > 0);
    cr_assert(rig->dead == 0 && rig_kept(rig).kept == 100, "nothing has succeeded beside them");
    rig_free(rig);
}

Test(retry, copies_back_off_though_our_clock_is_behind_the_brokers)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE});
    broker_set_clock_skew(rig->broker, 60000);
    rig->outage = TG_UNAVAILABLE;
    rig_publish(rig, 1, 0);
    rig_run(rig, 5 * TG_SECOND);
    cr_assert_eq(rig->messages[0].calls, 2);
    rig_free(rig);
}

Test(retry, a_failure_while_the_circuit_is_open_stays_free_if_it_closes_before_the_next_call)
{
    test_rig *rig = rig_new((rig_config){.options = "breaker=observe call-retries=1"});
    rig->messages[rig_publish(rig, 1, 0)].poison = true;
    tg_breaker_isolate(rig->team->breaker, rig->time.now_ns);
    RIG_RUN_UNTIL(rig, rig->failed_calls == 1, TG_SECOND);
    rig_run(rig, TG_MILLISECOND);
    tg_breaker_reset(rig->team->breaker, rig->time.now_ns);
    atomic_store(&rig->team->throttled_until_ns, rig->time.now_ns + 5 * TG_SECOND);
    tg_team_announce(rig->team);
    RIG_RUN_UNTIL(rig, rig->failed_calls == 2, TG_MINUTE);
    cr_assert_eq(rig->messages[0].last_attempt, 1);
    rig_free(rig);
}
