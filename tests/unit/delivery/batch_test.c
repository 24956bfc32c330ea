/* Several messages in one call. */
#include "support/rig.h"

#include <criterion/criterion.h>
#include <stdlib.h>

#define EACH_SHAPE(shape) for (rig_shape shape = RIG_PLAIN; (shape) <= RIG_SESSIONS; (shape)++)

/* A service that applies a batch in one transaction, or else skips the poison and names it. */
typedef struct service {
    test_rig *rig;
    bool names_exceptions, runs_inline, throttles_poison;
    size_t calls, failed_calls, largest, repeats;
    unsigned running, most_running;
} service;

typedef struct running_call {
    service *service;
    tg_delivery *call;
    tg_timer timer;
} running_call;

static rig_message *message_of(const service *self, tg_delivery *call, size_t index)
{
    const tg_message *message = tg_delivery_message(tg_batch_item(call, index));
    return &self->rig->messages[tg_message_property(message, "number").as.u64];
}

static bool follows_unfinished(const service *self, const rig_message *message)
{
    const rig_message *previous =
        message->previous ? &self->rig->messages[message->previous - 1] : NULL;
    return previous && previous->handled == 0 && !previous->dead && !previous->poison;
}

static tg_verdict serve(service *self, tg_delivery *call)
{
    const size_t size = tg_batch_size(call);
    bool has_poison = false;
    self->calls++;
    self->largest = TG_MAX(self->largest, size);
    cr_assert_null(tg_batch_item(call, size));
    for (size_t i = 0; i < size; i++) {
        rig_message *message = message_of(self, call, i);
        has_poison |= message->poison;
        message->calls++;
        message->last_attempt = tg_delivery_attempt(tg_batch_item(call, i));
    }
    if (self->rig->outage != TG_COMPLETE || (has_poison && !self->names_exceptions)) {
        self->failed_calls++;
        const tg_verdict for_poison = self->throttles_poison ? TG_THROTTLED : TG_RETRY;
        return self->rig->outage != TG_COMPLETE ? self->rig->outage : for_poison;
    }
    for (size_t i = 0; i < size; i++) {
        rig_message *message = message_of(self, call, i);
        if (message->poison) {
            tg_batch_set_verdict(tg_batch_item(call, i), TG_RETRY);
            continue;
        }
        self->rig->order_violations += follows_unfinished(self, message);
        self->repeats += message->handled > 0;
        self->rig->handled += message->handled++ == 0;
    }
    return TG_COMPLETE;
}

static tg_verdict run_inline(tg_delivery *call, void *context)
{
    return serve(context, call);
}

static void finish(tg_timer *timer)
{
    running_call *done = TG_CONTAINER_OF(timer, running_call, timer);
    done->service->running--;
    tg_delivery_finish(done->call, serve(done->service, done->call));
    free(done);
}

static void start(tg_delivery *call, void *context)
{
    service *self = context;
    running_call *started = TG_NEW(running_call);
    *started = (running_call){self, call, .timer.fire = finish};
    self->running++;
    self->most_running = TG_MAX(self->most_running, self->running);
    tg_timer_after(&self->rig->time.sched, &started->timer, self->rig->config.service_ns);
}

static test_rig *new_rig(service *self, rig_config config)
{
    self->rig = rig_new(config);
    tg_pipeline_route(&self->rig->pipeline, NULL,
                      (tg_handler){.run_inline = self->runs_inline ? run_inline : NULL,
                                   .start_async = self->runs_inline ? NULL : start,
                                   .context = self,
                                   .takes_batches = true});
    return self->rig;
}

static void trickle_until_dead(test_rig *rig, size_t count)
{
    for (int second = 0; rig->dead < count; second++) {
        cr_assert_lt(second, 3600);
        (void)rig_publish_to(rig, rig->entity, 1000, 16);
        rig_run(rig, TG_SECOND);
    }
}

Test(batch, a_backlog_goes_in_full_batches_and_slots_count_calls)
{
    EACH_SHAPE (shape) {
        service self = {0};
        test_rig *rig = new_rig(&self, (rig_config){.shape = shape,
                                                    .options = "batch=100 concurrency=4",
                                                    .service_ns = 10 * TG_MILLISECOND});
        rig_publish(rig, 10000, 10);
        rig_drain(rig, TG_SECOND);
        cr_assert(self.largest == 100 && self.most_running == 4 && self.repeats == 0);
        cr_assert_leq(self.calls, 130, "shape %d: %zu", shape, self.calls);
        rig_free(rig);
    }
}

Test(batch, is_one_call_to_the_rate)
{
    service self = {0};
    test_rig *rig = new_rig(&self, (rig_config){.options = "batch=100 rate=5"});
    rig_publish(rig, 5000, 0);
    rig_run(rig, 3900 * TG_MILLISECOND);
    cr_assert(self.calls == 20 && rig->handled == 2000, "%zu %zu", self.calls, rig->handled);
    cr_assert_leq(rig_broker_stats(rig)->locked, 100);
    rig_free(rig);
}

Test(batch, waits_for_more_only_so_long_and_keeps_to_its_bytes)
{
    service self = {.runs_inline = true};
    test_rig *rig =
        new_rig(&self, (rig_config){.options = "batch=100 batch-wait=1s batch-bytes=50KiB"});
    rig_run(rig, TG_SECOND);
    for (int i = 0; i < 3; i++) {
        rig_publish(rig, 1, 0);
        rig_run(rig, 300 * TG_MILLISECOND);
    }
    cr_assert_eq(self.calls, 0);
    rig_run(rig, 110 * TG_MILLISECOND);
    cr_assert(self.calls == 1 && self.largest == 3);

    for (int i = 0; i < 20; i++)
        (void)rig_publish_to(rig, rig->entity, 0, 10 * TG_KIB);
    (void)rig_publish_to(rig, rig->entity, 0, 100 * TG_KIB);
    rig_drain(rig, 100 * TG_MILLISECOND);
    cr_assert_eq(self.largest, 4);
    rig_free(rig);
}

Test(batch, is_halved_until_the_message_at_fault_is_alone)
{
    EACH_SHAPE (shape) {
        for (int runs_inline = 0; runs_inline < 2; runs_inline++) {
            service self = {.runs_inline = runs_inline};
            test_rig *rig = new_rig(&self, (rig_config){.shape = shape, .options = "batch=200"});
            rig_publish(rig, 2000, 20);
            rig->messages[777].poison = true;
            trickle_until_dead(rig, 1);
            rig_drain(rig, TG_MINUTE);
            cr_assert(rig->dead == 1 && rig->messages[777].dead && rig->openings == 0);
            cr_assert(rig->messages[777].last_attempt == 5 && self.failed_calls <= 8 + 5);
            for (size_t number = 0; number < 2000; number++)
                cr_assert(number == 777 || rig->messages[number].last_attempt == 1);
            cr_assert(self.repeats == 0 && rig_highest_delivery_count(rig) == 0);
            rig_free(rig);
        }
    }
}

Test(batch, an_outage_sets_off_no_storm_of_halves)
{
    static const tg_verdict verdicts[] = {TG_RETRY, TG_UNAVAILABLE, TG_THROTTLED};
    EACH_SHAPE (shape) {
        for (size_t i = 0; i < TG_COUNT_OF(verdicts); i++) {
            service self = {0};
            test_rig *rig = new_rig(&self, (rig_config){.shape = shape, .options = "batch=200"});
            rig_publish(rig, 20000, 100);
            RIG_RUN_UNTIL(rig, rig->handled >= 5000, TG_MINUTE);
            rig->outage = verdicts[i];
            rig_run(rig, verdicts[i] == TG_THROTTLED ? 5 * TG_SECOND : TG_MINUTE);
            cr_assert_leq(self.failed_calls, 100, "shape %d, verdict %zu", shape, i);
            rig->outage = TG_COMPLETE;
            self.largest = 0;
            rig_drain(rig, 5 * TG_MINUTE);
            cr_assert(rig->dead == 0 && self.repeats == 0 && self.largest == 200);
            rig_free(rig);
        }
    }
}

Test(batch, that_fails_as_a_whole_is_the_last_error)
{
    service self = {0};
    test_rig *rig = new_rig(&self, (rig_config){.options = "batch=20 concurrency=1"});
    rig->outage = TG_THROTTLED;
    rig_publish(rig, 20, 0);
    RIG_RUN_UNTIL(rig, rig_logged(rig, "batch_failed"), TG_SECOND);
    tg_remark latest = {0};
    tg_bulletin_read(&rig->team->seats[0].stats.handler_error, &latest);
    cr_assert(self.calls == 1 && strstr(latest.text, "throttled"));
    rig_free(rig);
}

Test(batch, one_throttled_tenant_does_not_pause_the_others)
{
    service self = {.throttles_poison = true};
    test_rig *rig = new_rig(&self, (rig_config){.shape = RIG_QUEUE,
                                                .options = "batch=20 prefetch=50",
                                                .service_ns = 30 * TG_MILLISECOND});
    rig_publish(rig, 3000, 0);
    for (size_t number = 0; number < 3000; number += 10)
        rig->messages[number].poison = true;
    RIG_RUN_UNTIL(rig, rig->handled == 2700, TG_MINUTE);
    cr_assert_leq(rig_story_count(rig, "handler_throttled"), 5);
    rig_free(rig);
}

Test(batch, an_exception_is_judged_alone)
{
    service self = {.names_exceptions = true};
    test_rig *rig = new_rig(&self, (rig_config){.shape = RIG_QUEUE, .options = "batch=50"});
    rig_publish(rig, 1000, 0);
    rig->messages[30].poison = true;
    trickle_until_dead(rig, 1);
    rig_drain(rig, TG_MINUTE);
    cr_assert(rig->messages[30].calls == 5 && rig->messages[31].calls == 1);
    cr_assert_str_eq(rig->messages[30].reason, "MaxRetriesExceeded");
    rig_free(rig);
}

Test(batch, nothing_of_a_session_is_completed_past_a_failure)
{
    service self = {.names_exceptions = true};
    test_rig *rig = new_rig(&self, (rig_config){.shape = RIG_SESSIONS, .options = "batch=50"});
    rig_publish(rig, 40, 2);
    rig->messages[10].poison = true;
    rig_run(rig, TG_SECOND);
    cr_assert_eq(rig_broker_stats(rig)->fates[BROKER_COMPLETED], 20 + 5);
    rig->messages[10].poison = false;
    rig_drain(rig, TG_MINUTE);
    cr_assert(rig->messages[12].calls == 2 && rig->messages[11].calls == 1);
    rig_free(rig);
}

static bool count_entry(tg_delivery *delivery, tg_verdict *verdict, void *depth)
{
    *verdict = TG_DISCARD;
    const bool passes = tg_message_property(tg_delivery_message(delivery), "number").as.u64 != 3;
    *(int *)depth += passes;
    return passes;
}

static tg_verdict count_exit(tg_delivery *delivery, tg_verdict verdict, void *depth)
{
    cr_assert_eq(tg_batch_size(delivery), 1);
    --*(int *)depth;
    return verdict;
}

Test(batch, middleware_wraps_each_message)
{
    int depth = 0;
    service self = {0};
    test_rig *rig = new_rig(&self, (rig_config){.options = "batch=20"});
    tg_pipeline_use(&rig->pipeline, (tg_middleware){count_entry, count_exit, &depth});
    rig_publish(rig, 20, 0);
    rig->messages[9].poison = true;
    rig_run(rig, TG_SECOND);
    cr_assert(depth == 0 && rig->handled == 18 && rig->messages[3].calls == 0);
    rig_free(rig);
}

Test(batch, the_inbox_keeps_twins_and_repeats_out_of_it)
{
    service self = {0};
    test_rig *rig =
        new_rig(&self, (rig_config){.shape = RIG_QUEUE, .options = "batch=100", .inbox = true});
    for (uint64_t i = 0; i < 1000; i++)
        (void)rig_publish_as(rig, rig->entity, 0, (tg_value){TG_TYPE_UINT, .as.u64 = i % 500});
    RIG_RUN_UNTIL(rig, rig_broker_stats(rig)->fates[BROKER_COMPLETED] == 1000, TG_MINUTE);
    cr_assert(rig->handled == 500 && self.largest == 100);
    rig_free(rig);
}

/* Outages, poison, lost locks and cut connections at random. */
Test(batch, loses_nothing_and_dead_letters_only_poison)
{
    for (uint64_t seed = 1; seed <= 60; seed++) {
        tg_random random = {seed};
        char *options =
            tg_format("batch=%u concurrency=%u", (unsigned)tg_random_below(&random, 60) + 2,
                      (unsigned)tg_random_below(&random, 6) + 2);
        service self = {.names_exceptions = seed / 4 % 2, .runs_inline = seed % 5 == 0};
        test_rig *rig = new_rig(&self, (rig_config){.shape = (rig_shape)(seed % 4),
                                                    .options = options,
                                                    .cores = 1 + seed / 8 % 2,
                                                    .inbox = seed % 3 == 0,
                                                    .entity.max_delivery_count = 100,
                                                    .service_ns = 20 * TG_MILLISECOND});
        for (int round = 0; round < 12; round++) {
            const size_t first = rig_publish(rig, 200, 7);
            rig->messages[first + tg_random_below(&random, 200)].poison = round % 6 == 0;
            rig->outage = tg_random_below(&random, 3) ? TG_COMPLETE : TG_UNAVAILABLE;
            rig_run(rig, tg_random_below(&random, 60 * TG_MILLISECOND));
            if (round % 5 == 1)
                wire_reset(&rig->cores[0].wire);
            if (round % 5 == 3 && rig->config.shape != RIG_PLAIN)
                broker_expire_locks(rig->entity);
            rig_run(rig, tg_random_below(&random, 3 * TG_SECOND));
        }
        rig->outage = TG_COMPLETE;
        trickle_until_dead(rig, 2);
        rig_drain(rig, 10 * TG_MINUTE);
        for (size_t number = 0; number < rig->message_count; number++)
            cr_assert_eq(rig->messages[number].dead, rig->messages[number].poison, "seed %zu",
                         (size_t)seed);
        rig_free(rig);
        free(options);
    }
}
