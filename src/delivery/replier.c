#include "delivery/replier.h"

#include "brokers/address.h"
#include "delivery/queue.h"
#include "delivery/report.h"

#include <stdlib.h>

enum {
    TARGETS_MAX = 256,
    ADDRESS_MAX = 1024,
};

/* One address that replies go to. */
typedef struct target {
    char *address;
    tg_amqp_sender *sender;
    UT_hash_handle hh; /* the oldest comes first */
} target;

struct tg_replier {
    void (*done)(tg_held *held, tg_action action);
    target *targets;
};

void tg_replier_init(tg_context *context, void (*done)(tg_held *held, tg_action action))
{
    context->replier = TG_NEW(struct tg_replier);
    context->replier->done = done;
}

static void target_free(target *gone)
{
    tg_amqp_sender_free(gone->sender);
    free(gone->address);
    free(gone);
}

void tg_replier_fini(tg_context *context)
{
    target *each = context->replier->targets;
    HASH_CLEAR(hh, context->replier->targets);
    for (target *next; each; each = next) {
        next = each->hh.next;
        target_free(each);
    }
    free(context->replier);
}

/* Absent if the reply has nowhere to go. */
static tg_bytes address_for(const tg_held *held)
{
    const tg_policy *policy = held->context->policy;
    const tg_bytes asked = tg_message_field(&held->delivery.message, TG_FIELD_REPLY_TO).bytes;
    return policy->replies && asked.len > 0 ? asked : tg_bytes_of(policy->publish_to);
}

bool tg_replier_is_needed(const tg_held *held)
{
    return held->delivery.explanation.reply.is_given && held->delivery.verdict == TG_COMPLETE &&
           address_for(held).data;
}

tg_amqp_sender *tg_replier_sender(const tg_context *context, tg_bytes address, tg_error *error)
{
    if (address.len > ADDRESS_MAX || memchr(address.data, '\0', address.len)) {
        (void)tg_fail(error, TG_ERROR_INVALID, "that is no address");
        return NULL;
    }
    struct tg_replier *replier = context->replier;
    target *found = NULL;
    HASH_FIND(hh, replier->targets, address.data, (unsigned)address.len, found);
    if (found)
        return found->sender;
    target *unused = NULL;
    if (HASH_COUNT(replier->targets) == TARGETS_MAX) {
        for (unused = replier->targets; !tg_amqp_sender_is_idle(unused->sender);) {
            if ((unused = unused->hh.next))
                continue;
            (void)tg_fail(error, TG_ERROR_BROKER,
                          "too many other addresses have replies under way");
            return NULL;
        }
    }
    target *added = TG_NEW(target);
    added->address = tg_bytes_dup(address);
    added->sender = tg_address_sender_new(context->client, added->address);
    HASH_ADD_KEYPTR(hh, replier->targets, added->address, (unsigned)address.len, added);
    if (unused) {
        HASH_DEL(replier->targets, unused);
        target_free(unused);
    }
    return added->sender;
}

static void give_up(tg_held *held, const char *why)
{
    (void)tg_delivery_fail(&held->delivery, TG_DEAD_LETTER, "ReplyNotSent",
                           "it was handled, but its reply cannot go to %.*s: %s",
                           TG_BYTES_ARGS(tg_bytes_cut(address_for(held), ADDRESS_MAX)), why);
    held->context->replier->done(held, TG_ACTION_DEAD_LETTER);
}

static void send_again(tg_timer *timer)
{
    tg_replier_send(TG_CONTAINER_OF(timer, tg_held, timer));
}

/* A reply that may never go is given up after --partial-outage-limit: the reply-to address may be
 * gone for good, or the reply too large. */
static bool has_waited_enough(const tg_held *held, tg_error_code code)
{
    const tg_policy *policy = held->context->policy;
    const tg_history *history = &held->trouble.history;
    const int64_t now_ms = tg_sched_unix_ms(held->context->policy_time);
    const bool may_be_its_fault =
        address_for(held).data != policy->publish_to || code == TG_ERROR_NOT_ALLOWED;
    return tg_patience_ns(policy, history, now_ms) == 0 ||
           (may_be_its_fault && policy->partial_outage_limit_ns != 0 &&
            tg_history_age_ns(history, now_ms) >= policy->partial_outage_limit_ns);
}

static void keep(tg_held *held, const tg_error *error)
{
    const char *why = error->text;
    if (has_waited_enough(held, error->code)) {
        give_up(held, why);
        return;
    }
    tg_delivery_log(&held->delivery, held->context->log, TG_LOG_ERROR, "reply_failed",
                    "is kept, as its reply cannot go to %.*s: %s",
                    TG_BYTES_ARGS(tg_bytes_cut(address_for(held), ADDRESS_MAX)), why);
    tg_bulletin_post(&held->context->stats->broker_error, tg_sched_unix_ms(held->context->sched),
                     "A reply was refused", why);
    tg_queue_await_broker(held, TG_KEPT_REPLY_FAILED, send_again);
}

static void sent(void *context, const tg_error *error)
{
    tg_held *held = tg_held_sent(context);
    if (error)
        keep(held, error);
    else
        held->context->replier->done(held, TG_ACTION_COMPLETE);
}

void tg_replier_send(tg_held *held)
{
    const tg_reply *reply = &held->delivery.explanation.reply;
    tg_held_store(held);
    tg_held_move(held, TG_STORING);
    tg_held_count_reply(held);
    tg_error why;
    tg_amqp_sender *sender = tg_replier_sender(held->context, address_for(held), &why);
    if (!sender) {
        if (why.code == TG_ERROR_INVALID)
            give_up(held, why.text);
        else
            keep(held, &why);
        return;
    }
    tg_buf message = {0};
    tg_reply_write(&held->delivery.message, held->delivery.source, reply, &message);
    tg_held_send(held, sender, &message, reply->body.len, sent);
}
