/* The one way to move a message: for a retry, against wear, and for room. */
#include "brokers/broker.h"
#include "brokers/copy.h"
#include "policy/judgement.h"
#include "support/rig.h"

#include <criterion/criterion.h>

#define HOUR (60 * TG_MINUTE)

/* Where a message's queue takes its copy, and where nothing does. */
typedef struct place {
    rig_shape shape;
    const char *options;
} place;
static const place copyable[] = {
    {RIG_PLAIN, "source=/queues/work"},
    {RIG_QUEUE, ""},
    {RIG_SUBSCRIPTION, "source=topic/subscriptions/mine source=retries retry-queue=retries"},
};
static const place uncopyable[] = {
    {RIG_PLAIN, "source=work"}, /* which could be an exchange */
    {RIG_PLAIN, "source=/queues/work retry-hold=true"},
    {RIG_QUEUE, "retry-hold=true"},
    {RIG_SUBSCRIPTION, ""},
    {RIG_SESSIONS, ""},
};
#define EACH_PLACE(at, places)                                                                     \
    for (const place *(at) = places; (at) < (places) + TG_COUNT_OF(places); (at)++)

static test_rig *rig_at(const place *at, const char *options)
{
    tg_buf all = {0};
    tg_buf_printf(&all, "%s %s", at->options, options);
    test_rig *rig = rig_new(
        (rig_config){.shape = at->shape, .options = all.data, .switches.max_message_size = TG_MIB});
    cr_assert(broker_add_queue(rig->broker, "retries", NULL, NULL));
    tg_buf_fini(&all);
    return rig;
}

static tg_verdict expect_first_id(test_rig *rig, tg_delivery *delivery, size_t number)
{
    cr_assert(number != 0 || tg_bytes_is(tg_delivery_id(delivery).bytes, "m-0"));
    return rig->messages[number].poison ? TG_RETRY : TG_COMPLETE;
}

/* Commit 6d2b878 made it for message 0, after two attempts. It names no witness, so its first
 * failure here is free. */
Test(copies, one_of_the_first_release_keeps_its_id_its_attempts_and_its_age)
{
    static const struct {
        const char *options, *reason;
        unsigned calls;
    } cases[] = {{"", "MaxRetriesExceeded", 4}, {"give-up-after=1h", "GaveUp", 1}};
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        test_rig *rig = rig_new((rig_config){
            .shape = RIG_QUEUE, .options = cases[i].options, .answer = expect_first_id});
        rig_run(rig, 2 * HOUR);
        rig->messages[rig->message_count++].poison = true;
        rig_publish_file(rig->entity, TG_TEST_DATA "/copies/retry-copy.amqp");
        RIG_RUN_UNTIL(rig, rig->messages[0].calls == 1, TG_SECOND);
        cr_assert_eq(rig->messages[0].last_attempt, 3);
        RIG_TRICKLE_UNTIL(rig, rig->dead == 1, 5 * TG_MINUTE);
        cr_assert_str_eq(rig->messages[0].reason, cases[i].reason);
        cr_assert_eq(rig->messages[0].calls, cases[i].calls);
        rig_free(rig);
    }
}

Test(copies, one_finds_its_witness_in_a_process_where_nothing_has_failed)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE, .options = "retry-delay=30s"});
    rig_publish(rig, 1, 0);
    rig->messages[0].poison = true;
    rig_run(rig, TG_SECOND);
    rig_restart(rig);
    rig_publish(rig, 1, 0);
    rig_run(rig, HOUR);
    cr_assert_eq(rig->dead, 1);
    cr_assert_eq(rig->messages[0].calls, 5);
    rig_free(rig);
}

/* A process fails a message, and may then have a success. The copy that comes back to it says that
 * another process has failed it too, a minute later. */
static bool is_witnessed_on_return(bool has_success, int64_t first_failed_ms)
{
    static const tg_held_message message = {"m", "", "work", "work", "", .place = TG_PLACE_MEMORY};
    tg_register *kept = tg_register_new();
    tg_evidence *evidence = tg_evidence_new(&(tg_evidence_config){1, TG_MINUTE, 1, HOUR, HOUR});
    tg_history here = {.key = 1, .first_failed_ms = 1000, .failed_ns = TG_SECOND};
    (void)tg_evidence_note_failure(evidence, 1, &here, TG_FAILURE_RETRY, TG_SECOND);
    here.failures = 1;
    tg_register_enter(kept, &message, &here, false, TG_SECOND);
    if (has_success)
        (void)tg_evidence_note_success(evidence, 0,
                                       (tg_success){1, 2 * TG_SECOND, 3 * TG_SECOND, true});

    tg_history copy = {.key = 1, .failures = 2, .first_failed_ms = first_failed_ms};
    cr_assert_not(tg_register_recall(kept, &copy));
    copy.failed_ns = TG_MINUTE;
    const tg_facts facts = tg_evidence_about(evidence, 1, &copy, 2 * TG_MINUTE);
    tg_history_learn(&copy, &facts);
    tg_evidence_free(evidence);
    tg_register_free(kept);
    return copy.witnessed;
}

Test(copies, one_that_has_since_failed_elsewhere_still_finds_its_witness_here)
{
    cr_assert(is_witnessed_on_return(true, 1000));
    cr_assert_not(is_witnessed_on_return(false, 1000));
    cr_assert_not(is_witnessed_on_return(true, 50000), "it has only the same key");
}

/* The process restarts with its messages in hand; on Service Bus, after their locks have run out.
 */
static void charge(test_rig *rig, unsigned deliveries)
{
    for (; deliveries > 0; deliveries--) {
        rig_run(rig, TG_SECOND);
        if (rig->config.shape != RIG_PLAIN)
            broker_expire_locks(rig->entity);
        rig_restart(rig);
    }
}

/* The first message runs for an hour, and four are in line behind it. */
static test_rig *rig_with_charges(const place *at, unsigned deliveries)
{
    test_rig *rig = rig_at(at, "concurrency=1 prefetch=10 handler-timeout=2h stop-timeout=1s");
    rig->config.service_ns = HOUR;
    rig_publish(rig, 5, 1);
    charge(rig, deliveries);
    rig_run(rig, TG_SECOND);
    cr_assert(rig_highest_delivery_count(rig) == deliveries && rig_broker_stats(rig)->locked == 5);
    return rig;
}

static void handle_each_once(test_rig *rig)
{
    rig->config.service_ns = TG_MILLISECOND;
    rig->outage = TG_COMPLETE;
    rig_drain(rig, 2 * HOUR);
    for (size_t number = 0; number < rig->message_count; number++)
        cr_assert(rig->messages[number].handled == 1 && !rig->messages[number].dead);
    rig_free(rig);
}

Test(wear, a_message_in_line_is_left_alone_while_the_circuit_is_closed)
{
    EACH_PLACE (at, copyable) {
        test_rig *rig = rig_with_charges(at, 2);
        rig_run(rig, 30 * TG_MINUTE);
        cr_assert_eq(rig_copies(rig), 0);
        handle_each_once(rig);
    }
}

Test(wear, a_message_charged_twice_is_copied_when_the_circuit_opens)
{
    EACH_PLACE (at, copyable) {
        for (unsigned deliveries = 1; deliveries <= 2; deliveries++) {
            test_rig *rig = rig_with_charges(at, deliveries);
            tg_breaker_isolate(rig->team->breaker, rig->time.now_ns);
            rig_run(rig, TG_MINUTE);
            cr_assert_eq(rig_copies(rig), deliveries == 2 ? 4 : 0, "shape %d", at->shape);
            tg_breaker_reset(rig->team->breaker, rig->time.now_ns);
            handle_each_once(rig);
        }
    }
}

Test(wear, a_message_charged_twice_is_copied_once_when_it_is_held)
{
    for (unsigned deliveries = 1; deliveries <= 2; deliveries++) {
        test_rig *rig = rig_at(&copyable[0], "stop-timeout=1s");
        rig->messages[rig_publish(rig, 1, 1)].service_ns = HOUR;
        charge(rig, deliveries);
        rig->messages[0].service_ns = 0;
        rig->outage = TG_RETRY;
        rig_run(rig, 10 * TG_MINUTE);
        cr_assert(rig_circuit(rig) == TG_CIRCUIT_CLOSED && rig_copies(rig) == deliveries - 1);
        handle_each_once(rig);
    }
}

Test(wear, a_stop_copies_what_it_would_charge_a_third_time)
{
    test_rig *rig = rig_with_charges(&copyable[0], 2);
    rig_stop(rig);
    cr_assert_eq(rig_copies(rig), 5);
    rig_restart(rig);
    charge(rig, 20);
    cr_assert_eq(rig_highest_delivery_count(rig), 2);
    handle_each_once(rig);

    rig = rig_with_charges(&copyable[1], 2);
    rig_stop(rig);
    cr_assert_eq(rig_copies(rig), 0, "Service Bus takes them back for free");
    rig_restart(rig);
    handle_each_once(rig);
}

Test(wear, nothing_is_copied_where_that_could_fan_out_or_reorder)
{
    EACH_PLACE (at, uncopyable) {
        test_rig *rig = rig_with_charges(at, 2);
        rig->outage = TG_RETRY;
        rig->config.service_ns = TG_MILLISECOND;
        rig_run(rig, 2 * HOUR);
        tg_breaker_isolate(rig->team->breaker, rig->time.now_ns);
        rig_run(rig, TG_MINUTE);
        rig_stop(rig);
        cr_assert(rig->failed_calls > 5 && rig_copies(rig) == 0, "shape %d", at->shape);
        cr_assert_eq(rig_broker_stats(rig)->fates[BROKER_ENQUEUED], 5);
        rig_restart(rig);
        handle_each_once(rig);
    }
}

static void note_ttl(tg_event event, const tg_delivery *delivery, void *ttl_ms)
{
    if (event == TG_EVENT_RECEIVED)
        *(uint64_t *)ttl_ms = tg_message_field(tg_delivery_message(delivery), TG_FIELD_TTL).as.u64;
}

static tg_field_edit ttl_of(uint64_t ttl_ms)
{
    return (tg_field_edit){TG_FIELD_TTL, {TG_TYPE_UINT, TG_CODE_UINT, {.u64 = ttl_ms}, {0}}};
}

Test(copies, scheduled_ones_expire_when_the_first_message_would_have)
{
    test_rig *rig = rig_new((rig_config){.shape = RIG_QUEUE});
    rig->outage = TG_RETRY;
    (void)rig_publish_with(rig, 0, ttl_of(300000));
    const broker_stats *stats = rig_broker_stats(rig);
    rig_run(rig, 299 * TG_SECOND);
    cr_assert(rig_copies(rig) > 5 && stats->fates[BROKER_DROPPED] == 0);
    rig_run(rig, 2 * TG_SECOND);
    const unsigned calls = rig->messages[0].calls;
    rig_run(rig, HOUR);
    cr_assert(stats->fates[BROKER_DROPPED] == 1 && rig->messages[0].calls == calls);
    rig_free(rig);
}

Test(copies, on_a_plain_broker_live_as_much_less_as_the_message_was_held)
{
    uint64_t ttl_ms = 0;
    test_rig *rig = rig_at(&copyable[0], "stop-timeout=1s");
    tg_pipeline_observe(&rig->pipeline, (tg_observer){note_ttl, &ttl_ms});
    rig->messages[rig_publish_with(rig, 0, ttl_of(300000))].service_ns = HOUR;
    charge(rig, 2);
    rig->messages[0].service_ns = 40 * TG_SECOND;
    rig->outage = TG_RETRY;
    rig_run(rig, TG_SECOND);
    const uint64_t before_ms = ttl_ms;
    rig_run(rig, 40 * TG_SECOND);
    cr_assert(rig_copies(rig) == 1 && before_ms - ttl_ms == 40000);
    rig_free(rig);
}

#define BUFFER TG_MIB
#define SMALL_BUFFER "max-buffer=1MiB max-message-size=512KiB"

static size_t buffered(const test_rig *rig)
{
    return rig->team->seats[0].stats.buffered_bytes;
}

Test(copies, count_against_the_buffer_and_one_that_does_not_fit_is_not_made)
{
    static const size_t sizes[] = {200 * TG_KIB, 300 * TG_KIB};
    for (size_t i = 0; i < TG_COUNT_OF(sizes); i++) {
        test_rig *rig = rig_at(&copyable[1], SMALL_BUFFER);
        rig->messages[rig_publish_to(rig, rig->entity, 0, sizes[i])].poison = true;
        size_t most = 0;
        for (const uint64_t end_ns = rig->time.now_ns + TG_MINUTE; rig->failed_calls < 3;) {
            rig_step(rig, end_ns, "three calls");
            most = TG_MAX(most, buffered(rig));
        }
        const bool fits = i == 0;
        cr_assert(most <= BUFFER && (most >= 2 * sizes[i]) == fits &&
                  (rig_copies(rig) > 0) == fits);
        RIG_TRICKLE_UNTIL(rig, rig->dead == 1, 5 * TG_MINUTE);
        rig_free(rig);
    }
}

enum {
    POISON = 100 /* three buffers' worth */
};

static test_rig *rig_behind_poison(const place *at, const char *options)
{
    test_rig *rig = rig_at(at, options);
    for (size_t i = 0; i < POISON; i++)
        rig->messages[rig_publish_to(rig, rig->entity, i, 32 * TG_KIB)].poison = true;
    for (size_t i = 0; i < 8; i++)
        (void)rig_publish_to(rig, rig->entity, POISON + i, 32 * TG_KIB);
    return rig;
}

Test(room, failures_that_fill_the_buffer_go_back_so_that_healthy_messages_get_in)
{
    static const char *const options[] = {SMALL_BUFFER, SMALL_BUFFER " breaker=observe"};
    EACH_PLACE (at, copyable) {
        for (size_t i = 0; i < TG_COUNT_OF(options); i++) {
            test_rig *rig = rig_behind_poison(at, options[i]);
            /* A search reaches no further than the buffer, so each may cost a break. */
            for (const uint64_t end_ns = rig->time.now_ns + POISON * TG_MINUTE; rig->handled < 8;) {
                rig_step(rig, end_ns, "the healthy messages");
                cr_assert_leq(buffered(rig), BUFFER);
            }
            RIG_TRICKLE_UNTIL(rig, rig->dead == POISON, 4 * HOUR);
            rig_drain(rig, TG_MINUTE);
            cr_assert(rig->dead == POISON && rig_highest_delivery_count(rig) == 0);
            cr_assert_not(rig_logged(rig, "buffer_full"), "shape %d, %s", at->shape, options[i]);
            rig_free(rig);
        }
    }
}

Test(room, without_copies_receiving_stops_and_says_what_would_help)
{
    EACH_PLACE (at, uncopyable) {
        test_rig *rig = rig_behind_poison(at, SMALL_BUFFER);
        rig_run(rig, 2 * HOUR);
        cr_assert(rig->dead == 0 && rig_copies(rig) == 0 && buffered(rig) <= BUFFER);
        cr_assert_gt(rig_story_count(rig, "tripgate give-up"), 0, "shape %d", at->shape);
        for (int orders = 0; rig->handled < 8; orders++) {
            cr_assert_lt(orders, 20, "shape %d", at->shape);
            (void)rig_give_up(rig, TG_SELECT_ALL, NULL);
            rig_run(rig, HOUR);
        }
        cr_assert_eq(rig_highest_delivery_count(rig), 0);
        rig_free(rig);
    }
}

static tg_verdict want_routing_key(test_rig *rig, tg_delivery *delivery, size_t number)
{
    (void)rig;
    (void)number;
    const tg_value key = tg_message_annotation(tg_delivery_message(delivery), "x-routing-key");
    cr_assert(tg_bytes_is(key.bytes, "eu"));
    return TG_COMPLETE;
}

Test(copies, show_a_program_what_was_moved_under_its_own_name)
{
    static const tg_message empty;
    const tg_map_edit entries[] = {
        {TG_MESSAGE_ANNOTATIONS, "x-routing-key", tg_string_value(TG_LITERAL("eu"))},
        {TG_APPLICATION_PROPERTIES, "number", tg_long_value(0)},
    };
    tg_buf first = {0}, copy = {0};
    tg_message message;
    tg_message_rewrite(&empty, &(tg_rewrite){NULL, 0, entries, 2, TG_LITERAL("x")}, &first);
    cr_assert(tg_message_parse(&message, tg_buf_bytes(&first), NULL));
    tg_copy_for_retry(&tg_plain_broker, &message, "work", &(tg_history){.key = 1, .failures = 1},
                      (tg_copy_timing){0}, &copy);
    test_rig *rig = rig_new((rig_config){.answer = want_routing_key});
    rig->message_count = 1;
    cr_assert(broker_publish(rig->entity, tg_buf_bytes(&copy), 0, NULL));
    RIG_RUN_UNTIL(rig, rig->handled == 1, TG_MINUTE);
    rig_free(rig);
    tg_buf_fini(&first);
    tg_buf_fini(&copy);
}
