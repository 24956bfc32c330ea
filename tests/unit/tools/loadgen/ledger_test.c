/* The ledger, told of fates by hand. The end-to-end tests give it real clients. */
#include "load/ledger.h"

#include "amqp/rewrite.h"
#include "brokers/copy.h"
#include "support/virtual_time.h"

#include <criterion/criterion.h>

static virtual_time timeline;
static broker *core;
static broker_entity *queue;
static lg_ledger *ledger;
static const lg_totals *totals;

static void tell_why(broker_fate fate, uint64_t number, int64_t sequence_number, const char *reason)
{
    const broker_message_info message = {.tag = lg_tag(number, TG_SECOND / TG_MICROSECOND),
                                         .sequence_number = sequence_number};
    lg_ledger_observe(ledger,
                      &(broker_event){fate, queue, &message, .reason = tg_bytes_of(reason)});
}

static void tell(broker_fate fate, uint64_t number, int64_t sequence_number)
{
    tell_why(fate, number, sequence_number, NULL);
}

/* Every message is sent, and has its number as its sequence number. */
static void open_ledger(lg_ledger_config config)
{
    virtual_time_init(&timeline, 1);
    core = broker_new(&timeline.sched, &(broker_config){0});
    queue = broker_add_queue(core, "q", NULL, NULL);
    ledger = lg_ledger_new(&timeline.sched, &config);
    totals = lg_ledger_totals(ledger);
    for (uint64_t number = 0; number < config.workload.count; number++) {
        lg_ledger_sent(ledger, number);
        tell(BROKER_ENQUEUED, number, (int64_t)number);
    }
}

static void close_ledger(void)
{
    broker_free(core);
    lg_ledger_free(ledger);
    tg_sched_fini(&timeline.sched);
}

TestSuite(ledger, .fini = close_ledger);

Test(ledger, a_message_is_done_only_when_its_last_copy_is)
{
    open_ledger((lg_ledger_config){.workload.count = 1});
    tell(BROKER_DELIVERED, 0, 0);
    tell(BROKER_SCHEDULED, 0, 10);
    tell(BROKER_COMPLETED, 0, 0);
    cr_assert_eq(totals->queued, 1);
    virtual_time_advance(&timeline, 3 * TG_SECOND);
    tell(BROKER_ENQUEUED, 0, 11);
    tell(BROKER_DELIVERED, 0, 11);
    tell(BROKER_RELEASED, 0, 11);
    tell(BROKER_DELIVERED, 0, 11);
    tell(BROKER_COMPLETED, 0, 11);
    cr_assert(totals->completed == 1 && totals->queued == 0 && lg_totals_balance(totals));
    cr_assert(totals->retry_copies == 1 && totals->redeliveries == 1);
    cr_assert_eq(totals->latency_us.max, 3000000);
}

Test(ledger, completing_after_the_copy_was_dropped_as_a_duplicate_is_a_loss)
{
    open_ledger((lg_ledger_config){.workload.count = 2});
    tell(BROKER_DUPLICATE, 0, 0);
    tell(BROKER_COMPLETED, 0, 0);

    tell(BROKER_ENQUEUED, 1, 10);
    tell(BROKER_COMPLETED, 1, 1);
    tell(BROKER_DUPLICATE, 1, 0);
    tell(BROKER_COMPLETED, 1, 10);
    cr_assert(totals->lost == 2 && !lg_totals_balance(totals));
}

Test(ledger, dropping_the_repeat_of_a_copy_is_no_loss)
{
    open_ledger((lg_ledger_config){.workload.count = 2});
    tell(BROKER_ENQUEUED, 0, 10);
    tell(BROKER_DUPLICATE, 0, 0);
    tell(BROKER_COMPLETED, 0, 0);
    tell(BROKER_COMPLETED, 0, 10);

    tell(BROKER_ENQUEUED, 1, 11);
    tell(BROKER_COMPLETED, 1, 11);
    tell(BROKER_DUPLICATE, 1, 0);
    tell(BROKER_COMPLETED, 1, 1);
    cr_assert(totals->completed == 2 && lg_totals_balance(totals));
}

Test(ledger, only_poison_may_be_dead_lettered)
{
    open_ledger((lg_ledger_config){.workload = {.count = 4, .poison_head = 1, .poison_every = 4}});
    tell_why(BROKER_DEAD_LETTERED, 0, 0, "Bad");
    tell_why(BROKER_DEAD_LETTERED, 3, 3, "Bad");
    cr_assert(lg_totals_balance(totals));
    tell(BROKER_DEAD_LETTERED, 1, 1);
    cr_assert(totals->healthy_dead_lettered == 1 && !lg_totals_balance(totals));
    cr_assert(totals->reason_count == 2 && totals->reasons[0].count == 2);
    cr_assert_str_eq(totals->reasons[1].text, "(none)");
}

Test(ledger, reasons_past_the_limit_share_a_row)
{
    open_ledger((lg_ledger_config){.workload.count = LG_MAX_REASONS + 9});
    for (uint64_t number = 0; totals->queued > 0; number++)
        tell_why(BROKER_DEAD_LETTERED, number, 0, (char[]){(char)('A' + number), '\0'});
    cr_assert_eq(totals->reason_count, LG_MAX_REASONS);
    cr_assert_str_eq(totals->reasons[LG_MAX_REASONS - 1].text, "(other)");
    cr_assert_eq(totals->reasons[LG_MAX_REASONS - 1].count, 10);
}

Test(ledger, what_is_dropped_or_vanishes_is_lost)
{
    open_ledger((lg_ledger_config){.workload.count = 3});
    tell(BROKER_DROPPED, 0, 0);
    tg_buf encoded = {0};
    tg_message_rewrite(&(tg_message){0}, &(tg_rewrite){.data_body = TG_LITERAL("x")}, &encoded);
    cr_assert(broker_publish(queue, tg_buf_bytes(&encoded), lg_tag(1, 0), NULL));
    tg_buf_fini(&encoded);
    lg_ledger_audit(ledger, core);
    cr_assert(totals->lost == 2 && totals->queued == 1);
}

Test(ledger, completion_needs_handling_first)
{
    open_ledger((lg_ledger_config){.workload.count = 2, .needs_handling = true});
    lg_ledger_handled(ledger, TG_LITERAL("m-0000000000"));
    lg_ledger_handled(ledger, TG_LITERAL("m-0000000000"));
    lg_ledger_handled(ledger, TG_LITERAL("m-0000000002"));
    lg_ledger_handled(ledger, TG_LITERAL("m-1"));
    tell(BROKER_COMPLETED, 0, 0);
    tell(BROKER_COMPLETED, 1, 1);
    cr_assert(totals->completed == 1 && totals->duplicates == 1);
    cr_assert(totals->unhandled == 1 && totals->lost == 1);
}

Test(ledger, order_is_kept_within_a_session_only)
{
    open_ledger((lg_ledger_config){.workload = {.count = 6, .sessions = 2}, .ordered = true});
    tell(BROKER_COMPLETED, 1, 1);
    tell(BROKER_COMPLETED, 3, 3);
    tell(BROKER_COMPLETED, 0, 0);
    cr_assert(lg_totals_balance(totals));
    tell(BROKER_COMPLETED, 4, 4);
    cr_assert(totals->order_violations == 1 && !lg_totals_balance(totals));
}

Test(ledger, handling_may_pass_poison_but_no_healthy_message)
{
    open_ledger((lg_ledger_config){.workload = {.count = 5, .sessions = 1, .poison_every = 2},
                                   .ordered = true});
    lg_ledger_handled(ledger, TG_LITERAL("m-0000000000"));
    lg_ledger_handled(ledger, TG_LITERAL("m-0000000004"));
    cr_assert_eq(totals->order_violations, 1);
    lg_ledger_handled(ledger, TG_LITERAL("m-0000000002"));
    cr_assert_eq(totals->order_violations, 1);
}

Test(ledger, a_copy_is_known_by_its_original_id_and_keeps_its_time)
{
    open_ledger((lg_ledger_config){.workload.count = 8});
    const tg_field_edit id = {TG_FIELD_MESSAGE_ID, tg_string_value(TG_LITERAL("copy"))};
    const tg_map_edit entries[] = {
        {TG_APPLICATION_PROPERTIES, LG_SENT_PROPERTY, tg_long_value(1234)},
        {TG_APPLICATION_PROPERTIES, TG_ORIGINAL_ID_PROPERTY,
         tg_string_value(TG_LITERAL("m-0000000007"))},
    };
    for (size_t count = 1; count <= 2; count++) {
        tg_buf encoded = {0};
        tg_message copy = {0};
        tg_message_rewrite(&copy, &(tg_rewrite){&id, 1, entries, count, TG_LITERAL("x")}, &encoded);
        cr_assert(tg_message_parse(&copy, tg_buf_bytes(&encoded), NULL));
        cr_assert_eq(lg_ledger_tag_of(ledger, &copy), count == 2 ? lg_tag(7, 1234) : 0);
        tg_buf_fini(&encoded);
    }
}

Test(tag, keeps_the_number_and_the_age_across_the_wrap_of_its_clock)
{
    const uint64_t sent_us = (UINT64_C(5) << (64 - LG_TAG_NUMBER_BITS)) - 10;
    const uint64_t tag = lg_tag(LG_MAX_COUNT - 1, sent_us);
    cr_assert_eq(lg_tag_number(tag), LG_MAX_COUNT - 1);
    cr_assert_eq(lg_tag_age_us(tag, sent_us + 25), 25);
}
