#include "delivery/report.h"

#include "base/units.h"
#include "brokers/copy.h"
#include "delivery/source.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    /* Of an id, a session, a cause or one part of a kind. Service Bus's 128 characters fit. */
    TEXT_MAX = 512
};

static tg_bytes text_of(tg_value value, char scratch[static TEXT_MAX + 2])
{
    if (value.type == TG_TYPE_NULL || value.type == TG_TYPE_STRING || value.type == TG_TYPE_SYMBOL)
        return value.bytes;
    (void)tg_value_text(value, scratch, TEXT_MAX + 2);
    return tg_bytes_of(scratch);
}

/* Also appends the kind's name to `name`, if that is not NULL. */
static uint64_t read_kind(const tg_held *held, tg_buf *name)
{
    const tg_policy *policy = held->context->policy;
    const tg_delivery *delivery = &held->delivery;
    const tg_bytes origin = tg_copy_original_entity(&delivery->message, delivery->source);
    char scratch[TEXT_MAX + 2];
    const tg_bytes type =
        text_of(tg_delivery_event_type(delivery, policy->event_type_property), scratch);
    uint64_t hash = tg_bytes_hash(type, tg_bytes_hash(origin, 0));
    if (name)
        tg_buf_printf(name, "%.*s%s%.*s", TG_BYTES_ARGS(origin), type.len ? ":" : "",
                      TG_BYTES_ARGS(tg_bytes_cut(type, TEXT_MAX)));
    for (size_t i = 0; i < policy->kind_properties.count; i++) {
        const char *property = policy->kind_properties.items[i];
        const tg_bytes value =
            text_of(tg_message_property_any_case(tg_delivery_message(delivery), property), scratch);
        hash = tg_bytes_hash(value, hash);
        if (name && value.len > 0)
            tg_buf_printf(name, ":%s=%.*s", property, TG_BYTES_ARGS(tg_bytes_cut(value, TEXT_MAX)));
    }
    return hash;
}

uint64_t tg_held_kind(const tg_held *held)
{
    return read_kind(held, NULL);
}

tg_history *tg_held_history(tg_held *held)
{
    tg_history *history = &tg_held_trouble(held)->history;
    if (history->key != 0)
        return history;
    const uint64_t key = tg_receipt_key(&held->receipt);
    /* Small enough to survive a tool that resubmits properties as JSON numbers. */
    history->key = (key != 0 ? key : tg_random_next(&held->context->sched->random)) >> 11 | 1;
    return history;
}

void tg_held_recall(tg_held *held, const tg_history *history)
{
    const tg_context *context = held->context;
    tg_trouble *trouble = tg_held_trouble(held);
    trouble->is_copy = true;
    trouble->history = *history;
    held->delivery.attempts_spent = history->spent;
    if (tg_register_recall(context->team->kept, &trouble->history))
        return;
    /* It failed no longer ago than both the copy's delay and our clock say, since a broker may
     * deliver early and a clock may be wrong. */
    const int64_t ago_ms = tg_sched_unix_ms(context->policy_time) - history->last_failed_ms - 1;
    const uint64_t ago_ns =
        TG_MIN(history->waited_ns / TG_MILLISECOND, (uint64_t)TG_MAX(ago_ms, 0)) * TG_MILLISECOND;
    trouble->history.failed_ns = tg_moment(context) - TG_MIN(ago_ns, tg_moment(context));
}

/* Appends a text and its terminator. Returns where it starts. */
static size_t add_text(tg_buf *texts, tg_bytes text)
{
    const size_t start = texts->len;
    tg_buf_printf(texts, "%.*s", TG_BYTES_ARGS(tg_bytes_cut(text, TEXT_MAX)));
    texts->len++;
    return start;
}

static uint64_t age_ns(const tg_held *held)
{
    const tg_sched *time = held->context->policy_time;
    const tg_history *history = &held->trouble.history;
    return history->first_failed_ms == 0 ? time->now_ns - held->delivery.started_ns
                                         : tg_history_age_ns(history, tg_sched_unix_ms(time));
}

/* The result points into `texts`. */
static tg_held_message describe(const tg_held *held, tg_buf *texts)
{
    const tg_delivery *delivery = &held->delivery;
    const tg_history *history = &held->trouble.history;
    const bool is_running = held->state == TG_RUNNING;
    /* A running handler may be writing its causes on another thread. */
    const tg_cause *cause = is_running ? NULL : tg_delivery_cause(delivery);
    char scratch[TEXT_MAX + 2];
    const size_t id = add_text(texts, text_of(tg_delivery_id(delivery), scratch));
    const size_t session =
        add_text(texts, text_of(tg_message_field(&delivery->message, TG_FIELD_GROUP_ID), scratch));
    char *whole = cause ? tg_format("%s: %s", cause->kind, cause->text) : NULL;
    tg_text_abridge(scratch, TEXT_MAX + 1, whole ? whole : "");
    free(whole);
    const size_t why = add_text(texts, tg_bytes_of(scratch));
    const size_t kind = texts->len;
    (void)read_kind(held, texts);

    return (tg_held_message){
        .id = texts->data + id,
        .session = texts->data + session,
        .source = delivery->source,
        .kind = texts->data + kind,
        .cause = texts->data + why,
        .place = is_running ? TG_PLACE_RUNNING : TG_PLACE_MEMORY,
        .kept = history->kept,
        .attempt = history->spent + 1,
        .failures = history->failures,
        .age_ns = age_ns(held),
    };
}

void tg_report_held(const tg_held *held)
{
    const tg_context *context = held->context;
    tg_buf texts = {0};
    const tg_held_message message = describe(held, &texts);
    tg_register_enter(context->team->kept, &message, &held->trouble.history,
                      held->link->broker.is_session, context->policy_time->now_ns);
    tg_buf_fini(&texts);
}

/* Only the first failure of a cause gets a line of its own at the usual level. */
static tg_log_level count_failure(const tg_context *context, const tg_delivery *delivery)
{
    const tg_cause *cause = tg_delivery_cause(delivery);
    const bool is_first = tg_register_count_failure(
        context->team->kept, cause ? cause->kind : tg_verdict_name(delivery->verdict),
        context->policy_time->now_ns);
    return is_first ? TG_LOG_WARNING : TG_LOG_DEBUG;
}

void tg_report_last_error(const tg_context *context, tg_verdict verdict, const tg_cause *cause)
{
    tg_bulletin_post(&context->stats->handler_error, tg_sched_unix_ms(context->sched),
                     cause ? cause->kind : tg_verdict_name(verdict),
                     cause ? cause->text : "the handler gave no reason");
}

void tg_report_batch_failure(const tg_context *context, const tg_delivery *call, size_t size)
{
    const tg_cause *cause = tg_delivery_cause(call);
    tg_report_last_error(context, call->verdict, cause);
    tg_log_write(context->log, count_failure(context, call), "batch_failed",
                 "A batch of %zu messages from %s failed, and is tried in halves. %s: %s", size,
                 call->source, cause ? cause->kind : tg_verdict_name(call->verdict),
                 cause ? cause->text : "the handler gave no reason");
}

void tg_report_failure(const tg_held *held, uint64_t delay_ns)
{
    const tg_context *context = held->context;
    const tg_delivery *delivery = &held->delivery;
    const tg_kept kept = held->trouble.history.kept;
    tg_report_held(held);
    tg_delivery_log(delivery, context->log, count_failure(context, delivery), "message_failed",
                    "failed on attempt %u and is tried again in %s%s%s",
                    tg_delivery_attempt(delivery), tg_wait_text(delay_ns).text,
                    kept ? "; no attempt is spent, because " : "",
                    kept ? tg_kept_explanation(kept) : "");
}

void tg_report_end(const tg_held *held, tg_fate fate)
{
    const tg_trouble *trouble = &held->trouble;
    tg_register *kept = held->context->team->kept;
    const uint64_t now_ns = tg_moment(held->context);
    const bool is_replaced =
        fate == TG_FATE_RESCHEDULED || (fate == TG_FATE_COMPLETED && trouble->has_successor);
    if (is_replaced || (trouble->is_copy && (fate == TG_FATE_HANDED_BACK || fate == TG_FATE_LOST)))
        tg_register_note_away(kept, trouble->history.key, TG_MAX(trouble->due_ns, now_ns));
    else if (trouble->history.key != 0 && tg_register_remove(kept, trouble->history.key))
        tg_team_announce_rise(held->context->team, &held->context->team->all_clears);
}

bool tg_report_has_order(const tg_held *held)
{
    tg_register *kept = held->context->team->kept;
    const uint64_t now_ns = held->context->policy_time->now_ns;
    if (TG_LIKELY(held->trouble.history.first_failed_ms == 0 ||
                  !tg_register_may_have_order(kept, age_ns(held), now_ns)))
        return false;
    tg_buf texts = {0};
    const tg_held_message message = describe(held, &texts);
    const bool has_order = tg_register_has_order(kept, &message, held->trouble.history.key, now_ns);
    tg_buf_fini(&texts);
    return has_order;
}
