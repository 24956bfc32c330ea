/* Locks, and faults of the broker, none of which count against the dependency. */
#include "support/rig.h"

#include <criterion/criterion.h>

#define EACH_LOCKING_SHAPE(shape)                                                                  \
    for (rig_shape shape = RIG_QUEUE; (shape) <= RIG_SESSIONS; (shape) += RIG_SESSIONS - RIG_QUEUE)

Test(locks, running_and_buffered_ones_are_renewed_whichever_way_the_clock_is_wrong)
{
    static const int64_t skews_ms[] = {0, 10000, -10000, 45000, 240000, -240000};
    EACH_LOCKING_SHAPE (shape) {
        for (size_t i = 0; i < TG_COUNT_OF(skews_ms); i++) {
            test_rig *rig = rig_new((rig_config){.shape = shape,
                                                 .options = "prefetch=100",
                                                 .entity.lock_duration_ns = 15 * TG_SECOND,
                                                 .service_ns = 40 * TG_SECOND});
            broker_set_clock_skew(rig->broker, skews_ms[i]);
            rig_publish(rig, 120, 12);
            virtual_time_advance(&rig->time, 10 * TG_MINUTE); /* so their age is no clue */
            rig_drain(rig, 20 * TG_MINUTE);
            cr_assert_eq(rig_broker_stats(rig)->fates[BROKER_LOCK_EXPIRED], 0, "skew %zu", i);
            cr_assert_eq(rig_broker_stats(rig)->fates[BROKER_DELIVERED], 120);
            rig_free(rig);
        }
    }
}

Test(locks, are_still_renewed_after_a_clock_that_was_ahead_is_set_right)
{
    EACH_LOCKING_SHAPE (shape) {
        test_rig *rig = rig_new((rig_config){.shape = shape,
                                             .entity.lock_duration_ns = 6 * TG_SECOND,
                                             .service_ns = 40 * TG_SECOND});
        rig_publish(rig, 24, 8);
        virtual_time_advance(&rig->time, 10 * TG_MINUTE);
        broker_set_clock_skew(rig->broker, -240000);
        rig_run(rig, 20 * TG_SECOND);
        /* The two share a clock here, so the broker's stays where it was. */
        rig->time.sched.unix_offset_ns -= (int64_t)(240 * TG_SECOND);
        broker_set_clock_skew(rig->broker, 0);
        rig_drain(rig, 20 * TG_MINUTE);
        cr_assert_eq(rig_broker_stats(rig)->fates[BROKER_LOCK_EXPIRED], 0);
        rig_free(rig);
    }
}

Test(locks, are_renewed_singly_where_the_entity_refuses_batches)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE,
                                         .options = "prefetch=120",
                                         .entity.lock_duration_ns = 15 * TG_SECOND,
                                         .switches.partitioned = true,
                                         .service_ns = 40 * TG_SECOND});
    rig_publish(rig, 120, 1);
    rig_drain(rig, 20 * TG_MINUTE);
    cr_assert_eq(rig_broker_stats(rig)->fates[BROKER_LOCK_EXPIRED], 0);
    cr_assert_eq(rig_broker_stats(rig)->fates[BROKER_DELIVERED], 120);
    cr_assert(!rig_logged(rig, "renewal_failed"));
    rig_free(rig);
}

Test(locks, one_that_ran_out_while_the_process_was_stopped_is_never_dispatched)
{
    EACH_LOCKING_SHAPE (shape) {
        test_rig *rig = rig_new((rig_config){.shape = shape,
                                             .options = "concurrency=1 prefetch=20",
                                             .entity.lock_duration_ns = 10 * TG_SECOND,
                                             .service_ns = TG_SECOND});
        rig_publish(rig, 10, 1);
        rig_run(rig, 500 * TG_MILLISECOND);
        rig->time.now_ns += 20 * TG_SECOND;
        rig_drain(rig, TG_MINUTE);
        cr_assert_eq(rig->messages[0].calls, 2);
        for (size_t number = 1; number < 10; number++)
            cr_assert_eq(rig->messages[number].calls, 1);
        rig_free(rig);
    }
}

Test(locks, a_lost_one_is_reported_apart_from_the_handler)
{
    EACH_LOCKING_SHAPE (shape) {
        test_rig *rig = rig_new((rig_config){
            .shape = shape, .options = "breaker-min-throughput=1", .service_ns = TG_SECOND});
        rig_publish(rig, 8, 8);
        rig_run(rig, 500 * TG_MILLISECOND);
        broker_expire_locks(rig->entity);
        rig_drain(rig, TG_MINUTE);
        cr_assert(rig_locks_lost(rig) == 8 && rig_logged(rig, "lock_lost"));
        cr_assert(rig->openings == 0 && rig->messages[0].last_attempt == 1);
        rig_free(rig);
    }
}

Test(locks, renewal_lasts_as_long_as_the_handlers_timeout)
{
    EACH_LOCKING_SHAPE (shape) {
        test_rig *rig = rig_new((rig_config){
            .shape = shape, .options = "handler-timeout=15m", .service_ns = 10 * TG_MINUTE});
        rig_publish(rig, 1, 1);
        rig_drain(rig, 11 * TG_MINUTE);
        cr_assert_eq(rig->messages[0].calls, 1);
        cr_assert_eq(rig_broker_stats(rig)->fates[BROKER_LOCK_EXPIRED], 0);
        rig_free(rig);
    }
}

Test(locks, renewal_ends_for_a_handler_that_runs_too_long)
{
    EACH_LOCKING_SHAPE (shape) {
        test_rig *rig =
            rig_new((rig_config){.shape = shape,
                                 .options = "handler-timeout=1h lock-renewal-max=5m concurrency=1",
                                 .service_ns = 30 * TG_MINUTE});
        rig_publish(rig, 1, 1);
        rig_run(rig, 5 * TG_MINUTE);
        cr_assert_eq(rig_broker_stats(rig)->fates[BROKER_LOCK_EXPIRED], 0);
        rig_run(rig, 61 * TG_SECOND);
        cr_assert_eq(rig_broker_stats(rig)->fates[BROKER_LOCK_EXPIRED], 1);
        rig_free(rig);
    }
}

Test(locks, outlive_a_detached_link)
{
    test_rig *rig = rig_new(
        (rig_config){.shape = RIG_QUEUE, .options = "prefetch=50", .service_ns = 20 * TG_SECOND});
    rig_publish(rig, 80, 0);
    rig_run(rig, TG_SECOND);
    broker_detach_links(rig->entity, NULL);
    rig_drain(rig, 10 * TG_MINUTE);
    cr_assert_eq(rig_broker_stats(rig)->fates[BROKER_DELIVERED], 80);
    rig_free(rig);
}

typedef void fault_fn(test_rig *rig);

static void throttle(test_rig *rig)
{
    broker_throttle(rig->broker, 90 * TG_SECOND);
}

static void detach(test_rig *rig)
{
    broker_detach_links(rig->entity, NULL);
}

static void cut(test_rig *rig)
{
    broker_drop_connections(rig->broker, NULL);
}

static void silence(test_rig *rig)
{
    broker_silence_links(rig->entity);
}

static void disable_for_hours(test_rig *rig)
{
    broker_set_disabled(rig->entity, true);
    rig_run(rig, 120 * TG_MINUTE);
    cr_assert(rig_logged(rig, "entity_disabled"));
    broker_set_disabled(rig->entity, false);
}

static void vanish_for_hours(test_rig *rig)
{
    for (unsigned core = 0; core < rig->config.cores; core++)
        rig->cores[core].wire.refusing = true;
    cut(rig);
    rig_run(rig, 120 * TG_MINUTE);
    for (unsigned core = 0; core < rig->config.cores; core++)
        rig->cores[core].wire.refusing = false;
}

Test(faults, are_survived_unaided_whether_busy_or_idle)
{
    static fault_fn *const faults[] = {detach,   cut,     vanish_for_hours,
                                       throttle, silence, disable_for_hours};
    for (rig_shape shape = RIG_PLAIN; shape <= RIG_SESSIONS; shape++) {
        for (size_t i = 0; i < (shape == RIG_PLAIN ? 3 : TG_COUNT_OF(faults)); i++) {
            test_rig *rig =
                rig_new((rig_config){.shape = shape, .cores = 2, .options = "prefetch=20"});
            rig_publish(rig, 300, 30);
            RIG_RUN_UNTIL(rig, rig->handled >= 100, TG_MINUTE);
            faults[i](rig);
            rig_drain(rig, 15 * TG_MINUTE);
            rig_run(rig, 2 * TG_SECOND);
            faults[i](rig);
            rig_publish(rig, 50, 30);
            rig_drain(rig, 15 * TG_MINUTE);
            cr_assert(rig->dead == 0 && rig->openings == 0 && rig->refusal.code == 0,
                      "shape %d, fault %zu", shape, i);
            rig_free(rig);
        }
    }
}

Test(faults, a_silent_link_is_replaced_while_it_holds_failing_messages)
{
    static const char *const options[] = {"breaker=on", "breaker=observe"};
    for (size_t i = 0; i < TG_COUNT_OF(options); i++) {
        test_rig *rig = rig_new((rig_config){.shape = RIG_SUBSCRIPTION, .options = options[i]});
        rig_publish(rig, 4, 0);
        for (size_t number = 0; number < 4; number++)
            rig->messages[number].poison = true;
        RIG_RUN_UNTIL(rig, rig->openings == 1, TG_MINUTE);
        silence(rig);
        rig_publish(rig, 20, 0);
        RIG_RUN_UNTIL(rig, rig->handled == 20, 10 * TG_MINUTE);
        cr_assert_eq(rig_highest_delivery_count(rig), 0);
        rig_free(rig);
    }
}

Test(faults, a_message_on_a_link_that_is_being_replaced_is_handled_there)
{
    test_rig *rig = rig_new((rig_config){
        .shape = RIG_QUEUE, .options = "link-silence=30s", .switches.drain_unanswered = true});
    rig_run(rig, 30 * TG_SECOND + 500 * TG_MILLISECOND);
    rig_publish(rig, 4, 0);
    rig_drain(rig, 10 * TG_MILLISECOND);
    cr_assert_eq(rig_broker_stats(rig)->fates[BROKER_DELIVERED], 4);
    rig_free(rig);
}

Test(faults, a_message_whose_copy_is_unanswered_is_not_called_on_the_stalled_connection)
{
    test_rig *rig = rig_new(
        (rig_config){.shape = RIG_QUEUE, .options = "broker-timeout=10s", .service_ns = TG_SECOND});
    rig->outage = TG_RETRY;
    rig_publish(rig, 1, 0);
    RIG_RUN_UNTIL(rig, rig->running == 1, TG_SECOND);
    wire_stall(&rig->cores[0].wire, 30 * TG_SECOND, 30 * TG_SECOND);
    rig_run(rig, 29 * TG_SECOND);
    cr_assert(rig_logged(rig, "retry_copy_refused"));
    cr_assert_eq(rig->messages[0].calls, 1);
    rig->outage = TG_COMPLETE;
    rig_drain(rig, 5 * TG_MINUTE);
    rig_free(rig);
}

Test(faults, a_cut_while_a_copy_is_on_its_way_makes_at_most_one_duplicate)
{
    test_rig *rig =
        rig_new((rig_config){.shape = RIG_QUEUE, .switches.no_update_disposition = true});
    rig->outage = TG_RETRY;
    rig_publish(rig, 1, 0);
    RIG_RUN_UNTIL(rig, rig_broker_stats(rig)->scheduled == 1, TG_SECOND);
    wire_reset(&rig->cores[0].wire);
    rig->outage = TG_COMPLETE;
    rig_drain(rig, 5 * TG_MINUTE);
    cr_assert_eq(rig->messages[0].handled, 2);
    rig_free(rig);
}

Test(faults, every_link_and_token_works_again_after_a_break_of_hours)
{
    test_rig *rig =
        rig_new((rig_config){.shape = RIG_QUEUE, .options = "breaker-break=3h breaker-jitter=0"});
    rig_publish(rig, 50, 0);
    rig->outage = TG_RETRY;
    RIG_RUN_UNTIL(rig, rig->openings == 2, 200 * TG_MINUTE);
    rig_run(rig, TG_SECOND);
    cr_assert_eq(rig_broker_stats(rig)->fates[BROKER_SCHEDULED], rig->failed_calls);
    rig->outage = TG_COMPLETE;
    rig_drain(rig, 200 * TG_MINUTE);
    cr_assert_eq(rig_highest_delivery_count(rig), 0);
    rig_free(rig);
}

/* Accounts of Service Bus differ, so each disputed point is tried the other way too. */
Test(faults, no_reading_of_the_broker_loses_or_dead_letters_a_message)
{
    for (const broker_switch *option = broker_switch_table; option->name; option++) {
        broker_switches switches = {.drain_delay_ns = 3 * TG_SECOND,
                                    .echo_flow_period_ns = 7 * TG_SECOND};
        if (option->kind != BROKER_SWITCH_FLAG)
            continue;
        cr_assert(broker_switch_set(&switches, option->name, NULL));
        for (rig_shape shape = RIG_QUEUE; shape <= RIG_SESSIONS; shape++) {
            test_rig *rig = rig_new(
                (rig_config){.shape = shape, .options = "prefetch=50", .switches = switches});
            rig_publish(rig, 200, 20);
            RIG_RUN_UNTIL(rig, rig->handled >= 30, TG_MINUTE);
            broker_expire_locks(rig->entity);
            RIG_RUN_UNTIL(rig, rig->handled >= 60, TG_MINUTE);
            detach(rig);
            rig->outage = TG_RETRY;
            rig_run(rig, 15 * TG_MINUTE);
            cut(rig);
            rig->outage = TG_COMPLETE;
            rig_drain(rig, 10 * TG_MINUTE);
            cr_assert_eq(rig->dead, 0, "%s, shape %d", option->name, shape);
            rig_free(rig);
        }
    }
}

Test(faults, a_source_that_has_never_worked_is_refused_with_advice)
{
    static const struct {
        rig_shape shape;
        unsigned rights;
        const char *options, *advice;
    } cases[] = {
        {RIG_PLAIN, 0, "source=missing", "create the entity"},
        {RIG_QUEUE, 0, "source=missing", "create the entity"},
        {RIG_QUEUE, BROKER_SEND, "", "Listen"},
        {RIG_QUEUE, 0, "source=ordered", "add --sessions"},
        {RIG_SESSIONS, 0, "source=dead", "leave out --sessions"},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        test_rig *rig = rig_new((rig_config){
            .shape = cases[i].shape, .rights = cases[i].rights, .options = cases[i].options});
        if (cases[i].shape != RIG_PLAIN)
            cr_assert(broker_add_queue(rig->broker, "ordered",
                                       &(broker_entity_config){.sessions = true}, NULL));
        RIG_RUN_UNTIL(rig, rig->refusal.code != 0, 5 * TG_SECOND);
        cr_assert(strstr(rig->refusal.text, cases[i].advice), "%s", rig->refusal.text);
        rig_free(rig);
    }
}
