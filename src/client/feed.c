#include "client/feed.h"

#include "amqp/sender.h"
#include "call/call.h"
#include "nimbus/dead_letter.h"
#include "policy/judgement.h"

#include <stdlib.h>

struct tg_feed {
    tg_caller caller;
    tg_feed_config config;
    tg_pipeline pipeline;
    tg_list waiting, running;
    tg_list reporting;       /* NimBus events that have been handled */
    tg_amqp_sender *reports; /* NULL until the first of those */
    uint32_t running_count;
    bool is_recalled;
    tg_task fill;
    tg_timer throttle;
};

typedef struct portion {
    tg_delivery delivery;
    tg_list node;
    uint32_t id;
    uint64_t throttled_since_ns; /* 0 if it has not been */
    tg_buf storage;
    tg_nimbus_letter *letter; /* or NULL */
} portion;

static tg_feed *feed_of(const tg_delivery *delivery)
{
    return TG_CONTAINER_OF(delivery->caller, tg_feed, caller);
}

static void end(portion *gone, tg_verdict verdict, const char *why)
{
    const tg_feed *feed = feed_of(&gone->delivery);
    const uint32_t id = gone->id;
    tg_list_remove(&gone->node);
    tg_delivery_clear_causes(&gone->delivery);
    tg_nimbus_letter_free(gone->letter);
    tg_message_fini(&gone->delivery.message);
    tg_buf_fini(&gone->storage);
    free(gone);
    feed->config.ended(feed->config.context, id, verdict, why);
}

static void fail(portion *failed)
{
    tg_buf why = {0};
    tg_buf_printf(&why, "%.*s: ", TG_BYTES_ARGS(tg_delivery_reason(&failed->delivery)));
    tg_delivery_describe(&failed->delivery, &why);
    why.data[why.len] = '\0';
    end(failed, failed->delivery.verdict, why.data);
    tg_buf_fini(&why);
}

/* Pauses all calls. False once the message has been throttled for as long as a try may take. */
static bool wait_out_throttling(tg_feed *feed, portion *throttled)
{
    const tg_policy *policy = feed->config.policy;
    tg_sched *sched = feed->caller.sched;
    if (throttled->throttled_since_ns == 0)
        throttled->throttled_since_ns = sched->now_ns;
    const uint64_t limit_ns = throttled->throttled_since_ns + policy->handler_total_timeout_ns;
    if (sched->now_ns >= limit_ns)
        return false;
    const uint64_t until_ns =
        sched->now_ns + tg_throttle_ns(policy, throttled->delivery.explanation.retry_after_ns);
    if (!tg_timer_is_set(&feed->throttle) || feed->throttle.due_ns < until_ns)
        tg_timer_at(sched, &feed->throttle, TG_MIN(until_ns, limit_ns));
    return true;
}

static void reported(void *context, const tg_error *error)
{
    portion *handled = context;
    tg_error why;
    if (error)
        tg_fail(&why, error->code, "it was handled, but the Resolver cannot be told: %s",
                error->text);
    end(handled, error ? TG_UNAVAILABLE : handled->delivery.verdict, error ? why.text : NULL);
}

static void report(tg_feed *feed, portion *handled)
{
    if (!feed->reports)
        feed->reports =
            tg_amqp_sender_new(feed->config.client, tg_nimbus_letter_topic(handled->letter));
    tg_list_remove(&handled->node);
    tg_list_append(&feed->reporting, &handled->node);
    tg_buf message = {0};
    tg_nimbus_letter_report(handled->letter, &message);
    (void)tg_amqp_sender_send(feed->reports, &message, reported, handled);
    tg_buf_fini(&message);
}

static void ended(tg_delivery *delivery)
{
    tg_feed *feed = feed_of(delivery);
    portion *called = TG_CONTAINER_OF(delivery, portion, delivery);
    feed->running_count--;
    tg_task_defer(feed->caller.sched, &feed->fill);
    if (tg_verdict_completes(delivery->verdict) && called->letter) {
        report(feed, called);
    } else if (tg_verdict_completes(delivery->verdict)) {
        end(called, delivery->verdict, NULL);
    } else if (tg_call_has_yielded(delivery) ||
               (delivery->verdict == TG_THROTTLED && wait_out_throttling(feed, called))) {
        tg_list_remove(&called->node);
        tg_list_prepend(&feed->waiting, &called->node);
    } else {
        fail(called);
    }
}

static bool may_call(const tg_feed *feed)
{
    return !feed->is_recalled && !tg_timer_is_set(&feed->throttle);
}

static bool may_repeat(tg_delivery *delivery)
{
    return may_call(feed_of(delivery));
}

static void fill_slots(tg_task *task)
{
    tg_feed *feed = TG_CONTAINER_OF(task, tg_feed, fill);
    for (tg_list *node; may_call(feed) && feed->running_count < feed->config.policy->concurrency &&
                        (node = tg_list_pop(&feed->waiting));) {
        tg_list_append(&feed->running, node);
        feed->running_count++;
        tg_call_start(&TG_CONTAINER_OF(node, portion, node)->delivery);
    }
}

static void throttle_is_over(tg_timer *timer)
{
    fill_slots(&TG_CONTAINER_OF(timer, tg_feed, throttle)->fill);
}

tg_feed *tg_feed_new(const tg_feed_config *config)
{
    tg_sched *sched = tg_amqp_client_settings(config->client)->sched;
    tg_feed *feed = TG_NEW(tg_feed);
    *feed = (tg_feed){
        .caller = {.events = {.may_repeat = may_repeat, .ended = ended},
                   .policy = config->policy,
                   .pipeline = &feed->pipeline,
                   .fallback = config->handler,
                   .sched = sched,
                   .policy_time = sched,
                   .mailbox = config->mailbox},
        .config = *config,
        .fill.run = fill_slots,
        .throttle.fire = throttle_is_over,
    };
    tg_list_init(&feed->waiting);
    tg_list_init(&feed->running);
    tg_list_init(&feed->reporting);
    return feed;
}

void tg_feed_free(tg_feed *feed)
{
    if (!feed)
        return;
    TG_ASSERT(tg_list_empty(&feed->waiting) && tg_list_empty(&feed->running) &&
              tg_list_empty(&feed->reporting));
    tg_amqp_sender_free(feed->reports);
    tg_task_cancel(&feed->fill);
    tg_timer_cancel(feed->caller.sched, &feed->throttle);
    free(feed);
}

void tg_feed_offer(tg_feed *feed, uint32_t id, tg_bytes message)
{
    portion *offered = TG_NEW(portion);
    offered->id = id;
    offered->delivery.caller = &feed->caller;
    offered->delivery.source = feed->config.source;
    tg_buf_append(&offered->storage, message);
    tg_delivery_read(&offered->delivery,
                     &(tg_amqp_transfer){.payload = tg_buf_bytes(&offered->storage)},
                     feed->config.policy->unwrap_data_contract);
    offered->letter =
        tg_nimbus_letter_open(feed->config.policy, feed->caller.sched, &offered->delivery);
    tg_list_append(&feed->waiting, &offered->node);
    tg_task_defer(feed->caller.sched, &feed->fill);
}

void tg_feed_recall(tg_feed *feed, tg_cancel reason)
{
    feed->is_recalled = true;
    TG_LIST_EACH (node, &feed->running)
        tg_call_cancel(&TG_CONTAINER_OF(node, portion, node)->delivery, reason);
    for (tg_list *node; (node = tg_list_pop(&feed->waiting));)
        end(TG_CONTAINER_OF(node, portion, node), TG_CANCELLED, "recalled");
}
