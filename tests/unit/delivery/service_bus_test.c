/* Service Bus as its own sources describe it: credit, throttling, partitions and locks. */
#include "broker/store.h"
#include "support/rig.h"

#include <criterion/criterion.h>

static uint64_t fate_count(const test_rig *rig, broker_fate fate)
{
    return rig_broker_stats(rig)->fates[fate];
}

static void assert_each_was_delivered_once(const test_rig *rig)
{
    cr_assert_eq(fate_count(rig, BROKER_DELIVERED), rig->message_count);
    cr_assert_eq(fate_count(rig, BROKER_LOCK_EXPIRED), 0);
}

Test(service_bus, nothing_is_locked_for_credit_that_was_taken_back)
{
    for (int is_unanswered = 0; is_unanswered <= 1; is_unanswered++) {
        test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE,
                                             .options = "prefetch=100",
                                             .switches.drain_unanswered = is_unanswered});
        rig_publish(rig, 1, 0);
        rig_drain(rig, TG_SECOND);
        cr_assert_gt(broker_entity_credit(rig->entity), 50);
        atomic_store(&rig->team->throttled_until_ns, rig->time.now_ns + 2 * TG_MINUTE);
        tg_team_announce(rig->team);
        rig_run(rig, 2 * TG_SECOND);
        rig_publish(rig, 100, 0);
        rig_run(rig, TG_SECOND);
        cr_assert_eq(rig_broker_stats(rig)->locked, 0);
        rig_drain(rig, 3 * TG_MINUTE);
        assert_each_was_delivered_once(rig);
        rig_free(rig);
    }
}

Test(service_bus, a_throttled_settlement_is_tried_again_under_a_renewed_lock)
{
    test_rig *rig = rig_new((rig_config){
        .shape = RIG_QUEUE, .entity.lock_duration_ns = 15 * TG_SECOND, .run_inline = true});
    broker_throttle_settlements(rig->broker, 2 * TG_MINUTE);
    rig_publish(rig, 200, 0);
    rig_drain(rig, 3 * TG_MINUTE);
    assert_each_was_delivered_once(rig);
    rig_free(rig);
}

Test(service_bus, a_refusal_as_busy_stops_credit_for_two_seconds)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE});
    rig_publish(rig, 5000, 0);
    rig_run(rig, 20 * TG_MILLISECOND);
    broker_throttle_settlements(rig->broker, 2 * TG_MILLISECOND);
    rig_run(rig, 100 * TG_MILLISECOND);
    const uint64_t delivered = fate_count(rig, BROKER_DELIVERED);
    rig_run(rig, 1800 * TG_MILLISECOND);
    cr_assert_eq(fate_count(rig, BROKER_DELIVERED), delivered);
    rig_drain(rig, 2 * TG_MINUTE);
    rig_free(rig);
}

Test(service_bus, a_session_goes_no_further_than_a_refused_settlement)
{
    test_rig *rig = rig_new((rig_config){
        .shape = RIG_SESSIONS, .options = "prefetch=100", .service_ns = 10 * TG_MILLISECOND});
    broker_throttle_settlements(rig->broker, 30 * TG_SECOND);
    rig_publish(rig, 20, 1);
    rig_run(rig, 29 * TG_SECOND);
    cr_assert_eq(rig->handled, 2, "the second had begun before the first was refused");
    rig_drain(rig, TG_MINUTE);
    assert_each_was_delivered_once(rig);
    rig_free(rig);
}

Test(service_bus, a_malformed_message_keeps_its_place_among_refused_settlements)
{
    test_rig *rig =
        rig_new((rig_config){.shape = RIG_SESSIONS, .options = "prefetch=100", .run_inline = true});
    broker_throttle_settlements(rig->broker, 70 * TG_SECOND);
    rig_publish(rig, 3, 1);
    broker_publish_trusted(rig->entity, &(broker_supplied){.head = TG_LITERAL("junk"),
                                                           .session_id = TG_LITERAL("s-0"),
                                                           .tag = rig->message_count++});
    rig_drain(rig, 3 * TG_MINUTE);
    assert_each_was_delivered_once(rig);
    rig_free(rig);
}

Test(service_bus, no_settlement_of_a_session_overtakes_a_refused_one)
{
    test_rig *rig = rig_new((rig_config){
        .shape = RIG_SESSIONS, .options = "prefetch=100", .service_ns = 100 * TG_MILLISECOND});
    broker_throttle_settlements(rig->broker, 150 * TG_MILLISECOND);
    rig_publish(rig, 5, 1);
    rig_run(rig, TG_SECOND);
    cr_assert(rig->handled == 2 && fate_count(rig, BROKER_COMPLETED) == 0);
    rig_drain(rig, 10 * TG_SECOND);
    assert_each_was_delivered_once(rig);
    rig_free(rig);
}

Test(service_bus, a_refused_release_is_no_evidence_that_releases_count)
{
    test_rig *rig = rig_new(
        (rig_config){.shape = RIG_QUEUE, .options = "prefetch=20", .service_ns = 10 * TG_SECOND});
    rig_publish(rig, 100, 0);
    rig_run(rig, TG_SECOND);
    broker_throttle(rig->broker, TG_SECOND);
    atomic_store(&rig->team->paused, true);
    tg_team_announce(rig->team);
    rig_run(rig, 2 * TG_MINUTE);
    cr_assert_gt(fate_count(rig, BROKER_LOCK_EXPIRED), 0);
    atomic_store(&rig->team->paused, false);
    tg_team_announce(rig->team);
    rig_drain(rig, 10 * TG_MINUTE);
    cr_assert(!rig_logged(rig, "hand_back_counts"));
    rig_free(rig);
}

/* Another client of the namespace is refused whenever the broker is throttled. */
Test(service_bus, a_backlog_leaves_a_standard_namespace_usable)
{
    for (rig_shape shape = RIG_QUEUE; shape <= RIG_SESSIONS; shape += RIG_SESSIONS - RIG_QUEUE) {
        test_rig *rig = rig_new((rig_config){.shape = shape,
                                             .cores = 2,
                                             .options = "concurrency=32 prefetch=auto",
                                             .switches.operations_per_second = 1000});
        rig_publish(rig, 60000, 50);
        unsigned looks = 0, refusals = 0;
        for (; rig->handled < rig->message_count; looks++) {
            cr_assert_lt(looks, 1500, "under 400 messages a second");
            rig_run(rig, 100 * TG_MILLISECOND);
            refusals += broker_is_throttled(rig->broker);
        }
        cr_assert_lt(refusals, looks / 20, "%u of %u", refusals, looks);
        rig_drain(rig, TG_MINUTE);
        for (size_t number = 0; number < rig->message_count; number++)
            cr_assert_eq(rig->messages[number].calls, 1);
        rig_free(rig);
    }
}

Test(service_bus, a_long_outage_on_a_partitioned_entity_wears_no_message_out)
{
    for (rig_shape shape = RIG_QUEUE; shape <= RIG_SUBSCRIPTION; shape++) {
        test_rig *rig = rig_new((rig_config){.shape = shape,
                                             .cores = 2,
                                             .entity.lock_duration_ns = 30 * TG_SECOND,
                                             .switches.partitioned = true});
        rig_publish(rig, 500, 0);
        rig->outage = TG_UNAVAILABLE;
        rig_run(rig, 180 * TG_MINUTE);
        rig->outage = TG_COMPLETE;
        rig_drain(rig, 30 * TG_MINUTE);
        cr_assert_eq(rig->dead, 0);
        cr_assert_leq(rig_highest_delivery_count(rig), 2);
        rig_free(rig);
    }
}

Test(service_bus, a_lock_that_only_its_link_calls_lost_is_settled_by_request)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE,
                                         .options = "handler-timeout=1h lock-renewal-max=1h",
                                         .service_ns = 20 * TG_MINUTE});
    rig_publish(rig, 4, 0);
    rig_drain(rig, 21 * TG_MINUTE);
    assert_each_was_delivered_once(rig);
    rig_free(rig);
}

static uint64_t renewals_within(test_rig *rig, uint64_t span_ns)
{
    const uint64_t before = rig_broker_stats(rig)->renewals;
    rig_run(rig, span_ns);
    return rig_broker_stats(rig)->renewals - before;
}

static test_rig *rig_with_a_long_call(rig_shape shape, uint64_t lock_ns)
{
    test_rig *rig = rig_new((rig_config){.shape = shape,
                                         .options = "handler-timeout=2h lock-renewal-max=2h",
                                         .entity.lock_duration_ns = lock_ns,
                                         .service_ns = 60 * TG_MINUTE});
    rig_publish(rig, 1, 1);
    rig_run(rig, TG_MINUTE);
    return rig;
}

Test(service_bus, a_lock_is_renewed_by_its_length)
{
    for (rig_shape shape = RIG_QUEUE; shape <= RIG_SESSIONS; shape += RIG_SESSIONS - RIG_QUEUE) {
        for (uint64_t minutes = 1; minutes <= 5; minutes += 4) {
            test_rig *rig = rig_with_a_long_call(shape, minutes * TG_MINUTE);
            cr_assert_leq(renewals_within(rig, 10 * minutes * TG_MINUTE), 21);
            assert_each_was_delivered_once(rig);
            rig_free(rig);
        }
    }
}

Test(service_bus, good_renewals_restore_the_belief_in_a_locks_length)
{
    for (uint64_t seconds = 20; seconds <= 60; seconds += 40) {
        test_rig *rig = rig_with_a_long_call(RIG_QUEUE, seconds * TG_SECOND);
        const uint64_t usual = renewals_within(rig, 5 * TG_MINUTE);
        for (int update = 0; update < 2; update++) {
            broker_expire_locks(rig->entity);
            rig_run(rig, 30 * TG_SECOND);
        }
        rig_run(rig, 5 * TG_MINUTE);
        cr_assert_leq(renewals_within(rig, 5 * TG_MINUTE), usual + 1);
        rig_free(rig);
    }
}
