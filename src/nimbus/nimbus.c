/* The stage's life, and that of its jobs. */
#include "brokers/broker.h"
#include "nimbus/job.h"

#include <stdlib.h>

/* A spare job keeps buffers up to this size. */
#define SPARE_STORAGE_MAX (16 * TG_KIB)
#define BLOCKED_IDLE_NS TG_SECOND
enum {
    ENDPOINT_NAME_MAX = 50 /* it is a subscription's too */
};

char *tg_nimbus_subscription(const tg_policy *policy, const char *name)
{
    return tg_format("%s/subscriptions/%s", policy->nimbus_endpoint, name);
}

static const char *conflict_in(const tg_policy *policy, const char *source)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-";
    const size_t length = strlen(policy->nimbus_endpoint);
    if (length == 0 || length > ENDPOINT_NAME_MAX ||
        strspn(policy->nimbus_endpoint, allowed) != length)
        return "is a name of up to 50 letters, digits, dots, hyphens and underscores";
    if (!tg_broker_for(policy)->schedules || !tg_broker_for(policy)->save_state)
        return "needs Service Bus";
    if (policy->sources.count > 1 ||
        (policy->sources.count == 1 &&
         !tg_bytes_is_nocase(tg_bytes_of(policy->sources.items[0]), source)))
        return "receives from the endpoint's own subscription, so leave out --source";
    if (tg_policy_sends_replies(policy))
        return "answers requests in NimBus's own way, so leave out --reply and --publish-to";
    if (policy->batch > 1)
        return "answers for each event before the next, so leave out --batch";
    return policy->retry_hold ? "schedules its retries, so leave out --retry-hold" : NULL;
}

bool tg_nimbus_resolve(tg_policy *policy, tg_error *error)
{
    if (!policy->nimbus_endpoint)
        return policy->nimbus_retries.count + policy->nimbus_event_types.count == 0 ||
               tg_fail(error, TG_ERROR_INVALID,
                       "--nimbus-retry and --nimbus-event-type need --nimbus-endpoint");
    char *source = tg_nimbus_subscription(policy, policy->nimbus_endpoint);
    const char *conflict = conflict_in(policy, source);
    if (policy->sources.count == 0)
        tg_strings_add(&policy->sources, tg_bytes_of(source));
    free(source);
    if (conflict)
        return tg_fail(error, TG_ERROR_INVALID, "--nimbus-endpoint %s", conflict);
    policy->sessions = true;
    tg_nimbus_rules rules;
    const bool are_good = tg_nimbus_rules_parse(&rules, policy, error);
    tg_nimbus_rules_fini(&rules);
    return are_good;
}

static tg_nimbus_job *take_job(tg_nimbus *nimbus, tg_delivery *delivery)
{
    tg_list *spare = tg_list_pop(&nimbus->spare_jobs);
    nimbus->spare_count -= spare != NULL;
    tg_nimbus_job *job =
        spare ? TG_CONTAINER_OF(spare, tg_nimbus_job, node) : TG_NEW(tg_nimbus_job);
    job->nimbus = nimbus;
    job->delivery = delivery;
    return job;
}

static void free_job(tg_nimbus_job *job)
{
    tg_buf_fini(&job->event.storage);
    free(job);
}

static void screen(tg_stage *stage, tg_delivery *delivery)
{
    void **job = tg_stage_data(delivery);
    if (!*job)
        *job = take_job(TG_CONTAINER_OF(stage, tg_nimbus, stage), delivery);
    tg_nimbus_screen(*job);
}

static void adjust_rule(tg_stage *stage, tg_delivery *delivery, tg_retry_rule *rule)
{
    (void)stage;
    tg_nimbus_adjust_rule(*tg_stage_data(delivery), rule);
}

static void conclude(tg_stage *stage, tg_delivery *delivery, tg_action action)
{
    (void)stage;
    tg_nimbus_conclude(*tg_stage_data(delivery), action);
}

/* The broker will deliver it again, which is just what the record is for. A request must be
 * handled again, or it would go unanswered. */
static void orphaned(tg_stage *stage, tg_delivery *delivery)
{
    if (TG_CONTAINER_OF(stage, tg_nimbus, stage)->inbox && delivery->verdict == TG_COMPLETE &&
        !tg_nimbus_reply_address(&delivery->message).data)
        (void)tg_nimbus_record(*tg_stage_data(delivery));
}

static void ended(tg_stage *stage, tg_delivery *delivery, tg_fate fate)
{
    tg_nimbus *nimbus = TG_CONTAINER_OF(stage, tg_nimbus, stage);
    tg_nimbus_job *job = *tg_stage_data(delivery);
    if (fate == TG_FATE_LOST)
        tg_nimbus_drain_make_up_for_loss(job);
    tg_timer_cancel(stage->host.policy_time, &job->timer);
    if (job->send)
        tg_amqp_send_cancel(job->send);
    if (job->call)
        tg_sb_call_cancel(job->call);
    if (job->drain)
        tg_nimbus_drain_leave(job);
    if (nimbus->inbox)
        tg_inbox_release(nimbus->inbox, &job->ticket);
    tg_nimbus_state_fini(&job->state);
    tg_nimbus_inbound_fini(&job->in);
    free(job->dead_letter_reason);
    memset(job, 0, offsetof(tg_nimbus_job, nimbus));

    /* Each session in use has one job at work, and one awaiting confirmation. */
    if (nimbus->spare_count > 4 * (size_t)nimbus->policy->concurrency) {
        free_job(job);
        return;
    }
    tg_buf_reset(&job->event.storage, SPARE_STORAGE_MAX);
    tg_list_prepend(&nimbus->spare_jobs, &job->node);
    nimbus->spare_count++;
}

/* An operator needs the lock of a blocked session to see why it is blocked. */
static uint64_t session_idle_ns(tg_bytes stored)
{
    tg_nimbus_state state = {0};
    const bool is_blocked = tg_nimbus_state_read(&state, stored, NULL) && state.blocked_event.data;
    tg_nimbus_state_fini(&state);
    return is_blocked ? BLOCKED_IDLE_NS : TG_NEVER;
}

static bool always_receive(tg_side *side)
{
    (void)side;
    return true;
}

static void start(tg_stage *stage)
{
    tg_nimbus *nimbus = TG_CONTAINER_OF(stage, tg_nimbus, stage);
    tg_stage_require(stage, nimbus->policy->nimbus_endpoint, false);
    tg_stage_require(stage, nimbus->parked_address, true);
    tg_stage_require(stage, nimbus->requests_address, true);
    if (stage->host.core == 0)
        tg_side_open(stage, &nimbus->requests, nimbus->requests_address, NULL);
}

tg_stage *tg_nimbus_new(const tg_policy *policy, tg_amqp_client *client, tg_inbox *inbox)
{
    tg_nimbus *nimbus = tg_calloc_aligned(1, sizeof *nimbus);
    *nimbus = (tg_nimbus){
        .stage = {.owns_session_state = true,
                  .answers_requests = true,
                  .start = start,
                  .screen = screen,
                  .adjust_rule = adjust_rule,
                  .conclude = conclude,
                  .orphaned = orphaned,
                  .ended = ended,
                  .session_idle_ns = session_idle_ns},
        .policy = policy,
        .client = tg_amqp_client_settings(client),
        .inbox = inbox,
        .topic = tg_amqp_sender_new(client, policy->nimbus_endpoint),
        .topic_management = tg_sb_management_new(client, policy->nimbus_endpoint),
        .parked_address = tg_nimbus_subscription(policy, TG_NIMBUS_PARKED),
        .requests_address = tg_nimbus_subscription(policy, TG_NIMBUS_DRAIN_REQUESTS),
    };
    nimbus->parked_management = tg_sb_management_new(client, nimbus->parked_address);
    nimbus->requests =
        (tg_side){tg_sb_management_new(client, nimbus->requests_address), always_receive, NULL};
    tg_list_init(&nimbus->drains);
    tg_list_init(&nimbus->spare_jobs);
    TG_ASSERT(tg_nimbus_rules_parse(&nimbus->rules, policy, NULL));
    return &nimbus->stage;
}

void tg_nimbus_free(tg_stage *stage)
{
    if (!stage)
        return;
    tg_nimbus *nimbus = TG_CONTAINER_OF(stage, tg_nimbus, stage);
    tg_nimbus_drains_free(nimbus);
    TG_LIST_EACH (node, &nimbus->spare_jobs)
        free_job(TG_CONTAINER_OF(node, tg_nimbus_job, node));
    tg_amqp_sender_free(nimbus->topic);
    tg_sb_management_free(nimbus->topic_management);
    tg_sb_management_free(nimbus->parked_management);
    tg_sb_management_free(nimbus->requests.management);
    tg_nimbus_rules_fini(&nimbus->rules);
    free(nimbus->proven_name);
    free(nimbus->parked_address);
    free(nimbus->requests_address);
    free(nimbus);
}
