#include "support/rig.h"

#include <criterion/criterion.h>

Test(sessions, a_failing_message_holds_up_its_own_session_and_no_other)
{
    test_rig *rig =
        rig_new((rig_config){.shape = RIG_SESSIONS, .options = "concurrency=1 prefetch=10"});
    rig_publish(rig, 60, 3);
    rig->messages[3].poison = true;
    rig_run(rig, TG_SECOND);
    cr_assert(rig->handled == 41 && rig->messages[6].calls == 0);
    rig->messages[3].poison = false;
    rig_drain(rig, 5 * TG_SECOND);
    cr_assert_eq(rig_broker_stats(rig)->fates[BROKER_ABANDONED], 0);
    rig_free(rig);
}

/* Until the first of them has run out of attempts. */
static test_rig *rig_with_failures_in_a_row(const char *options)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_SESSIONS, .options = options});
    rig_publish(rig, 5, 1);
    for (size_t number = 0; number < 4; number++)
        rig->messages[number].poison = true;
    RIG_TRICKLE_UNTIL(rig, rig->dead == 1, 5 * TG_MINUTE);
    return rig;
}

static void trickle_for(test_rig *rig, unsigned minutes)
{
    for (unsigned second = 0; second < 60 * minutes; second++)
        rig_trickle(rig);
}

Test(sessions, one_that_keeps_failing_loses_a_message_an_hour)
{
    test_rig *rig = rig_with_failures_in_a_row("session-turn=1");
    trickle_for(rig, 59);
    cr_assert_eq(rig->dead, 1);
    cr_assert_eq(rig_kept(rig).kept_by_reason[TG_KEPT_SESSION_RUN], 1);
    RIG_TRICKLE_UNTIL(rig, rig->dead == 2, 10 * TG_MINUTE);
    trickle_for(rig, 20);
    rig->messages[2].poison = rig->messages[3].poison = false;
    rig_drain(rig, 2 * TG_MINUTE);
    cr_assert_eq(rig->dead, 2);
    rig_free(rig);
}

Test(sessions, its_hour_outlasts_lost_locks_and_connections_and_does_not_begin_again)
{
    test_rig *rig = rig_with_failures_in_a_row("");
    trickle_for(rig, 15);
    broker_expire_locks(rig->entity);
    trickle_for(rig, 15);
    broker_drop_connections(rig->broker, NULL);
    trickle_for(rig, 29);
    cr_assert_eq(rig->dead, 1);
    RIG_TRICKLE_UNTIL(rig, rig->dead == 2, 10 * TG_MINUTE);
    rig_free(rig);
}

Test(sessions, a_run_outlasts_an_empty_session_and_ends_at_a_success)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_SESSIONS, .cores = 2});
    static const struct {
        bool is_poison;
        size_t dead;
    } messages[] = {{true, 1}, {true, 1}, {false, 1}, {true, 2}};
    for (size_t i = 0; i < TG_COUNT_OF(messages); i++) {
        const size_t number = rig_publish(rig, 1, 1);
        rig->messages[number].poison = messages[i].is_poison;
        trickle_for(rig, 5);
        cr_assert_eq(rig->dead, messages[i].dead, "message %zu", i);
        rig->messages[number].poison = false;
        trickle_for(rig, 5);
    }
    rig_free(rig);
}

Test(sessions, giving_up_ends_one_message_of_a_run_and_spares_the_next)
{
    test_rig *rig = rig_with_failures_in_a_row("");
    for (size_t dead = 2; dead <= 4; dead++) {
        trickle_for(rig, 5);
        cr_assert_eq(rig->dead, dead - 1);
        cr_assert_eq(rig_give_up(rig, TG_SELECT_SESSION, "s-0"), 1);
    }
    RIG_TRICKLE_UNTIL(rig, rig->messages[4].handled, TG_MINUTE);
    rig_free(rig);
}

Test(sessions, a_run_of_poison_leaves_after_the_partial_outage_limit)
{
    test_rig *rig = rig_with_failures_in_a_row("partial-outage-limit=10m");
    trickle_for(rig, 9);
    cr_assert_eq(rig->dead, 1);
    RIG_TRICKLE_UNTIL(rig, rig->messages[4].handled, 10 * TG_MINUTE);
    rig_free(rig);
}

Test(sessions, an_empty_one_gives_way_at_once_and_accepts_are_pipelined)
{
    test_rig *rig = rig_new((rig_config){
        .shape = RIG_SESSIONS, .round_trip_ns = 2 * TG_MILLISECOND, .run_inline = true});
    rig_publish(rig, 800, 800);
    /* A session takes three round trips: to accept, to receive and to confirm. */
    rig_drain(rig, (800 / 8 * 3 + 20) * 2 * TG_MILLISECOND);
    rig_free(rig);
}

Test(sessions, an_empty_one_is_kept_until_it_has_been_idle)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_SESSIONS});
    rig_publish(rig, 1, 1);
    rig_run(rig, 29 * TG_SECOND);
    cr_assert_eq(rig_broker_stats(rig)->locked_sessions, 1);
    rig_run(rig, 2 * TG_SECOND);
    cr_assert_eq(rig_broker_stats(rig)->locked_sessions, 0);
    rig_run(rig, 20 * TG_MINUTE);
    cr_assert(!rig_logged(rig, "link_lost"), "waiting in vain for a session is no fault");
    rig_publish(rig, 1, 1);
    rig_drain(rig, 10 * TG_MILLISECOND);
    rig_free(rig);
}

Test(sessions, a_busy_one_gives_way_after_its_turn)
{
    test_rig *rig =
        rig_new((rig_config){.shape = RIG_SESSIONS, .options = "concurrency=1 session-turn=50"});
    rig_publish(rig, 2000, 1);
    const size_t waiting = rig_publish_to(rig, rig->entity, 1, 16);
    RIG_RUN_UNTIL(rig, rig->messages[waiting].handled, TG_SECOND);
    cr_assert(rig->handled >= 50 && rig->handled <= 55, "%zu", rig->handled);
    rig_drain(rig, 10 * TG_SECOND);
    cr_assert_eq(rig_highest_delivery_count(rig), 0);
    rig_free(rig);
}

Test(sessions, named_ones_are_the_only_ones_taken_also_through_an_outage)
{
    for (int holds = 0; holds < 2; holds++) {
        test_rig *rig = rig_new((rig_config){.shape = RIG_SESSIONS,
                                             .cores = 2,
                                             .options = "session=s-0 session=s-2 session=s-3",
                                             .switches.hold_empty_session = holds});
        rig_run(rig, 10 * TG_MINUTE);
        rig_publish(rig, 100, 5);
        rig->outage = TG_RETRY;
        RIG_RUN_UNTIL(rig, rig->openings == 3, 10 * TG_MINUTE);
        rig->outage = TG_COMPLETE;
        rig_run(rig, 5 * TG_MINUTE);
        for (size_t number = 0; number < 100; number++)
            cr_assert_eq(rig->messages[number].handled, number % 5 != 1 && number % 5 != 4);
        cr_assert_eq(rig->order_violations, 0);
        rig_free(rig);
    }
}

static tg_verdict append_to_state(test_rig *rig, tg_delivery *delivery, size_t number)
{
    (void)rig;
    tg_buf state = {0};
    tg_buf_printf(&state, "%.*s%zu,", TG_BYTES_ARGS(tg_delivery_session_state(delivery)), number);
    cr_assert(tg_delivery_set_session_state(delivery, tg_buf_bytes(&state)));
    tg_buf_fini(&state);
    return TG_COMPLETE;
}

Test(sessions, state_is_stored_before_settling_and_read_with_the_next_lock)
{
    test_rig *rig = rig_new(
        (rig_config){.shape = RIG_SESSIONS, .options = "prefetch=100", .answer = append_to_state});
    rig->pipeline.uses_session_state = true;
    rig_publish(rig, 4, 2);
    rig_drain(rig, TG_SECOND);
    cr_assert(tg_bytes_is(broker_session_state(rig->entity, TG_LITERAL("s-1")), "1,3,"));
    RIG_RUN_UNTIL(rig, rig_broker_stats(rig)->locked_sessions == 0, TG_MINUTE);
    rig_publish(rig, 2, 2);
    rig_drain(rig, TG_SECOND);
    cr_assert(tg_bytes_is(broker_session_state(rig->entity, TG_LITERAL("s-0")), "0,2,4,"));
    rig_free(rig);
}

Test(sessions, one_that_is_granted_again_is_taken_from_the_lane_that_lost_it_unawares)
{
    test_rig *rig =
        rig_new((rig_config){.shape = RIG_SESSIONS, .switches.silent_session_expiry = true});
    rig->heeds_cancel = true;
    rig->messages[rig_publish(rig, 1, 1)].service_ns = 30 * TG_SECOND;
    rig_run(rig, TG_SECOND);
    broker_expire_locks(rig->entity);
    rig_run(rig, TG_SECOND);
    cr_assert(rig->messages[0].calls == 2 && rig->running == 1);
    rig_drain(rig, TG_MINUTE);
    rig_free(rig);
}

Test(sessions, a_busy_one_is_not_taken_for_empty_when_confirmations_come_ahead_of_its_messages)
{
    test_rig *rig = rig_new((rig_config){
        .shape = RIG_SESSIONS, .options = "concurrency=4 prefetch=200", .run_inline = true});
    rig_run(rig, 0);
    rig->cores[0].wire.config.jitter_ns = 100 * TG_MICROSECOND;
    for (size_t i = 0; i < 4000; i++)
        (void)rig_publish_to(rig, rig->entity, i % 16, 8 * TG_KIB);
    rig_drain(rig, TG_MINUTE);
    const uint64_t deliveries = rig_broker_stats(rig)->fates[BROKER_DELIVERED];
    cr_assert_eq(deliveries, 4000);
    rig_free(rig);
}

Test(sessions, a_core_with_nothing_to_do_in_an_outage_stays_connected_without_complaint)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_SESSIONS, .cores = 2});
    tg_breaker_isolate(rig->team->breaker, rig->time.now_ns);
    rig_run(rig, 30 * TG_MINUTE);
    cr_assert(!rig_logged(rig, "connection_lost"));
    rig_publish(rig, 8, 8);
    tg_breaker_reset(rig->team->breaker, rig->time.now_ns);
    RIG_RUN_UNTIL(rig, rig->handled == 8, TG_SECOND);
    rig_free(rig);
}
