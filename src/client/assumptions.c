/* What a receiver takes for granted of Service Bus, each put to the test on a scratch queue. */
#include "brokers/copy.h"
#include "client/trial.h"
#include "servicebus/wire.h"

#include <stdlib.h>

#define DRAIN_WAIT_NS (5 * TG_SECOND)
#define LINGER_NS TG_SECOND
#define DELAY_NS (3 * TG_SECOND)
enum {
    SEVERAL = 4,
    DELAY_MS = DELAY_NS / TG_MILLISECOND,
    EARLY_MS = 1000, /* the broker's machines differ in their clocks */
    LATE_MS = 5000,
};

typedef struct tester {
    tg_trial *trial;
    bool settles_by_request;
    tg_buf text; /* what was seen */
} tester;

/* The result does not count if the trial has a fault. */
static tg_check_status saw(tester *self, tg_check_status status, const char *text)
{
    tg_buf_printf(&self->text, "%s", text);
    return status;
}

static tg_check_status refused(tester *self, const char *what)
{
    tg_buf_printf(&self->text, "%s was refused: %s", what, self->trial->reply.error.text);
    return TG_CHECK_WARNING;
}

static bool send_several(tg_trial *trial)
{
    for (uint32_t number = 0; number < SEVERAL; number++) {
        if (!tg_trial_send(trial, number))
            return false;
    }
    return true;
}

static bool pass_one_through(tg_trial *trial)
{
    return tg_trial_send(trial, 0) && tg_trial_receive(trial, 1);
}

static uint64_t count_of(const tg_arrival *arrival)
{
    return tg_message_field(&arrival->message, TG_FIELD_DELIVERY_COUNT).as.u64;
}

static tg_check_status test_release(tester *self)
{
    tg_trial *trial = self->trial;
    if (!pass_one_through(trial) || !tg_trial_settle(trial, trial->arrivals, TG_AMQP_RELEASED) ||
        !tg_trial_receive(trial, 2))
        return TG_CHECK_FAILED;
    return count_of(&trial->arrivals[1]) > count_of(&trial->arrivals[0])
               ? saw(self, TG_CHECK_WARNING, "a release raised the delivery count")
               : saw(self, TG_CHECK_OK, "a release did not raise the delivery count");
}

static tg_check_status test_drain(tester *self)
{
    tg_trial *trial = self->trial;
    tg_trial_ask(trial, SEVERAL);
    tg_trial_wait(trial, 1, LINGER_NS / 4); /* so that the credit reaches the queue first */
    if (!tg_trial_drain(trial, DRAIN_WAIT_NS))
        return saw(self, TG_CHECK_WARNING, "a drain was not answered within 5 seconds");
    if (!tg_trial_send(trial, 0))
        return TG_CHECK_FAILED;
    if (tg_trial_wait(trial, 1, LINGER_NS))
        return saw(self, TG_CHECK_WARNING, "a message was delivered after the drain");
    /* If the broker had locked the message for the drained link, a new link would not get it. */
    tg_trial_detach(trial);
    if (!tg_trial_attach(trial))
        return TG_CHECK_FAILED;
    tg_trial_ask(trial, 1);
    const bool is_free = tg_trial_wait(trial, 1, DRAIN_WAIT_NS) && count_of(trial->arrivals) == 0;
    return is_free ? saw(self, TG_CHECK_OK, "after a drain, nothing was delivered or locked")
                   : saw(self, TG_CHECK_WARNING, "a message was locked after the drain");
}

static tg_check_status test_management(tester *self)
{
    tg_trial *trial = self->trial;
    if (!pass_one_through(trial))
        return TG_CHECK_FAILED;
    if (!tg_trial_complete_by_request(trial, trial->arrivals))
        return refused(self, "update-disposition");
    self->settles_by_request = true;
    return saw(self, TG_CHECK_OK, "$management completed a message that a link had delivered");
}

static tg_check_status test_locks(tester *self)
{
    tg_trial *trial = self->trial;
    if (!self->settles_by_request)
        return saw(self, TG_CHECK_SKIPPED, "only $management could remove the message afterwards");
    if (!pass_one_through(trial))
        return TG_CHECK_FAILED;
    tg_trial_detach(trial);
    return tg_trial_renew(trial, 1)
               ? saw(self, TG_CHECK_OK, "a lock was renewed after its link had closed")
               : refused(self, "renewing a lock after its link had closed");
}

static tg_check_status test_renewals(tester *self)
{
    tg_trial *trial = self->trial;
    if (!send_several(trial) || !tg_trial_receive(trial, SEVERAL))
        return TG_CHECK_FAILED;
    if (!tg_trial_renew(trial, SEVERAL))
        return refused(self, "a renewal");
    if (tg_sb_management_renews_singly(tg_client_management(trial->client, trial->queue)))
        return saw(self, TG_CHECK_WARNING, "a renewal of several locks was refused");
    return tg_value_items(trial->reply.result).left == SEVERAL
               ? saw(self, TG_CHECK_OK, "one request renewed several locks")
               : saw(self, TG_CHECK_WARNING, "a renewal of several locks did not date each");
}

static tg_check_status test_peek(tester *self)
{
    tg_trial *trial = self->trial;
    if (!send_several(trial))
        return TG_CHECK_FAILED;
    if (!tg_trial_peek(trial, SEVERAL))
        return refused(self, "a peek");
    tg_items items = tg_value_items(trial->reply.result);
    size_t rising = 0;
    int64_t last = 0;
    for (tg_value item; tg_items_next(&items, &item);) {
        tg_message message = {0};
        const bool is_valid =
            tg_message_parse(&message, tg_value_find(item, "message").bytes, NULL);
        const int64_t number = is_valid ? tg_sb_stamps_of(&message).sequence_number : 0;
        rising += number > last;
        last = number;
    }
    tg_buf_printf(&self->text, "one peek showed %zu of %d messages in order%s", rising, SEVERAL,
                  tg_sb_partition(last) != 0 ? ", and the queue is partitioned" : "");
    return rising == SEVERAL ? TG_CHECK_OK : TG_CHECK_WARNING;
}

static size_t count_copies(const tg_trial *trial)
{
    size_t copies = 0;
    for (size_t i = 0; i < trial->count; i++)
        copies += tg_copy_history(&trial->arrivals[i].message, &(tg_history){0});
    return copies;
}

static tg_check_status test_duplicates(tester *self)
{
    tg_trial *trial = self->trial;
    if (!pass_one_through(trial) || !tg_trial_send_copy(trial, trial->arrivals, 0) ||
        !tg_trial_send_copy(trial, trial->arrivals, 0) || !tg_trial_clear(trial))
        return TG_CHECK_FAILED;
    switch (count_copies(trial)) {
    case 0:
        return saw(self, TG_CHECK_WARNING, "a copy with a new id was accepted and dropped");
    case 1:
        return saw(self, TG_CHECK_OK, "a copy with a new id was kept, and its repeat was dropped");
    default:
        return saw(self, TG_CHECK_SKIPPED,
                   "a repeated id was kept: turn on the queue's duplicate detection to test it");
    }
}

/* NULL if the copy never comes. */
static const tg_arrival *schedule_copy(tg_trial *trial)
{
    const bool ok = pass_one_through(trial) &&
                    tg_trial_send_copy(trial, trial->arrivals, DELAY_NS) && tg_trial_clear(trial);
    return ok && count_copies(trial) > 0 ? &trial->arrivals[trial->count - 1] : NULL;
}

static tg_check_status test_schedule(tester *self)
{
    const uint64_t start_ns = self->trial->client->sched->now_ns;
    const tg_arrival *copy = schedule_copy(self->trial);
    if (!copy)
        return saw(self, TG_CHECK_WARNING, "a scheduled copy was accepted, and never came");
    const int64_t took_ms = (int64_t)((copy->at_ns - start_ns) / TG_MILLISECOND);
    tg_buf_printf(&self->text, "a copy that was due in %d ms came after %lld ms", DELAY_MS,
                  (long long)took_ms);
    return took_ms < DELAY_MS - EARLY_MS || took_ms > DELAY_MS + LATE_MS ? TG_CHECK_WARNING
                                                                         : TG_CHECK_OK;
}

static int64_t ttl_of(const tg_arrival *arrival)
{
    return (int64_t)tg_message_field(&arrival->message, TG_FIELD_TTL).as.u64;
}

static int64_t deadline_of(const tg_arrival *arrival)
{
    return tg_sb_stamps_of(&arrival->message).enqueued_ms + ttl_of(arrival);
}

static tg_check_status test_deadline(tester *self)
{
    const tg_arrival *first = self->trial->arrivals, *copy = schedule_copy(self->trial);
    if (!copy || ttl_of(first) <= 2 * DELAY_MS)
        return saw(self, TG_CHECK_SKIPPED,
                   "no copy came, or the queue's time to live is too short");
    const int64_t shift_ms = deadline_of(copy) - deadline_of(first);
    tg_buf_printf(&self->text,
                  "by the broker's stamps, a scheduled copy expires %lld ms %s its original",
                  llabs(shift_ms), shift_ms < 0 ? "before" : "after");
    return shift_ms < -EARLY_MS || shift_ms > LATE_MS ? TG_CHECK_WARNING : TG_CHECK_OK;
}

static const struct {
    const char *name;
    tg_check_status (*test)(tester *self);
    const char *otherwise;
} assumptions[] = {
    {"release", test_release,
     "if a release counts, a receiver notices, and holds its messages from then on; until it has, "
     "a hand-back costs one delivery, so leave room in MaxDeliveryCount"},
    {"drain", test_drain,
     "if a drain fails, a receiver stops waiting for it, and hands back what still comes; what is "
     "locked and never sent costs one delivery when its lock runs out"},
    {"management", test_management,
     "if $management cannot settle, a message whose link is lost is delivered again, which costs "
     "it one delivery and may repeat its call"},
    {"locks", test_locks,
     "if locks end with their link, a receiver drops that link's messages when their renewal "
     "fails; they are delivered again, and calls that were running may be repeated"},
    {"renewals", test_renewals,
     "if a batch of renewals is refused, each lock is renewed by a request of its own, which on "
     "the Standard tier may call for a lower --prefetch"},
    {"peek", test_peek,
     "if pages are short, peek and dlq ask until one is empty, in each partition, which is slower; "
     "replay and purge then look again before they report success"},
    {"duplicates", test_duplicates,
     "if repeats are kept, a crash can repeat a retry or a replay; if copies are dropped, messages "
     "are lost, so run with --retry-hold, and replay with --handler"},
    {"schedule", test_schedule,
     "if copies come early or late, so do retries; --retry-hold keeps them in memory instead"},
    {"deadline", test_deadline,
     "if the deadline moves, a message with a time to live can expire early or late while it is "
     "retried; --retry-hold makes no copies"},
};

bool tg_client_test_assumptions(tg_client *client, const char *queue, tg_finding_fn report,
                                void *context, tg_error *error)
{
    tester self = {0};
    bool ok = true;
    for (size_t i = 0; ok && i < TG_COUNT_OF(assumptions); i++) {
        tg_trial trial = {.client = client, .queue = queue};
        self.trial = &trial;
        self.text.len = 0;
        const tg_check_status status =
            tg_trial_begin(&trial) ? assumptions[i].test(&self) : TG_CHECK_FAILED;
        ok = tg_trial_end(&trial) || tg_fail(error, trial.fault.code, "%s", trial.fault.text);
        if (ok)
            report(&(tg_finding){assumptions[i].name, status, queue, self.text.data,
                                 assumptions[i].otherwise},
                   context);
    }
    tg_buf_fini(&self.text);
    return ok;
}
