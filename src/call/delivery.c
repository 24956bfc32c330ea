#include "call/delivery.h"

#include "amqp/data_contract.h"
#include "base/inlining.h"
#include "brokers/broker.h"
#include "brokers/copy.h"
#include "call/builtin.h"
#include "call/call.h"
#include "call/trace.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    CAUSES_MAX = 16,
    CAUSE_TEXT_MAX = 4096,
    LOGGED_ID_MAX = 160,
};

/* One allocation, with the two strings after it. */
struct tg_owned_cause {
    tg_cause cause;
    struct tg_owned_cause *inner;
    char strings[];
};

TG_HOT void tg_delivery_read(tg_delivery *delivery, const tg_amqp_transfer *transfer,
                             bool unwrap_data_contract)
{
    delivery->defect = TG_DEFECT_NONE;
    if (TG_UNLIKELY(transfer->oversized)) {
        delivery->message = (tg_message){0};
        delivery->defect = TG_DEFECT_OVERSIZED;
    } else if (TG_UNLIKELY(!tg_message_parse(&delivery->message, transfer->payload, NULL))) {
        delivery->defect = TG_DEFECT_MALFORMED;
    } else if (TG_UNLIKELY(unwrap_data_contract)) {
        tg_message_unwrap_data_contract(&delivery->message);
    }
    delivery->is_original = !tg_is_copy(&delivery->message);
}

const tg_message *tg_delivery_message(const tg_delivery *delivery)
{
    return TG_UNLIKELY(delivery->presented) ? delivery->presented : &delivery->message;
}

tg_value tg_delivery_id(const tg_delivery *delivery)
{
    if (TG_LIKELY(delivery->is_original && !delivery->presented))
        return tg_message_field(&delivery->message, TG_FIELD_MESSAGE_ID);
    return tg_copy_original_id(tg_delivery_message(delivery));
}

uint32_t tg_delivery_attempt(const tg_delivery *delivery)
{
    return delivery->attempts_spent + 1;
}

const char *tg_delivery_source(const tg_delivery *delivery)
{
    return delivery->source;
}

tg_value tg_delivery_event_type(const tg_delivery *delivery, const char *property)
{
    const tg_message *message = tg_delivery_message(delivery);
    const tg_value type = tg_message_property(message, property);
    return type.type != TG_TYPE_NULL ? type : tg_message_field(message, TG_FIELD_SUBJECT);
}

tg_bytes tg_delivery_session_state(const tg_delivery *delivery)
{
    return delivery->session_state ? tg_buf_bytes(&delivery->session_state->bytes) : TG_LITERAL("");
}

bool tg_delivery_set_session_state(tg_delivery *delivery, tg_bytes state)
{
    tg_session_state *stored = delivery->session_state;
    if (!stored || stored->is_reserved)
        return false;
    tg_buf copy = {0}; /* `state` may be a view of the old one */
    tg_buf_append(&copy, state);
    tg_buf_fini(&stored->bytes);
    stored->bytes = copy;
    stored->is_changed = true;
    return true;
}

static tg_explanation *explain(tg_delivery *delivery)
{
    delivery->explanation.is_given = true;
    return &delivery->explanation;
}

void tg_delivery_retry_after(tg_delivery *delivery, uint64_t delay_ns)
{
    explain(delivery)->retry_after_ns = TG_MAX(delay_ns, 1);
}

void tg_call_note_bare_refusal(tg_delivery *delivery)
{
    explain(delivery)->is_bare_refusal = true;
}

void tg_call_note_cut_off(tg_delivery *delivery)
{
    explain(delivery)->is_cut_off = delivery->was_cut_off = true;
}

bool tg_call_follows_cut_off(const tg_delivery *delivery)
{
    return delivery->last_try_was_cut_off || delivery->was_cut_off;
}

void tg_call_quote_reply(tg_delivery *delivery, tg_bytes excerpt)
{
    free(explain(delivery)->reply_excerpt);
    delivery->explanation.reply_excerpt = tg_bytes_dup(excerpt);
}

const char *tg_verdict_name(tg_verdict verdict)
{
    static const char *const names[TG_VERDICT_COUNT] = {
        [TG_COMPLETE] = "complete",       [TG_RETRY] = "retry",
        [TG_UNAVAILABLE] = "unavailable", [TG_THROTTLED] = "throttled",
        [TG_DEAD_LETTER] = "dead-letter", [TG_DISCARD] = "discard",
        [TG_HANDOFF] = "handoff",         [TG_CANCELLED] = "cancelled",
    };
    return (unsigned)verdict < TG_VERDICT_COUNT ? names[verdict] : "invalid";
}

static void pop_cause(tg_explanation *explanation)
{
    struct tg_owned_cause *outermost = explanation->causes;
    explanation->causes = outermost->inner;
    explanation->cause_count--;
    free(outermost);
}

tg_verdict tg_delivery_fail(tg_delivery *delivery, tg_verdict verdict, const char *kind,
                            const char *format, ...)
{
    char formatted[CAUSE_TEXT_MAX + 2]; /* one byte too many shows where a character is cut */
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(formatted, sizeof formatted, format, arguments);
    va_end(arguments);
    const tg_bytes text = tg_bytes_cut(tg_bytes_of(formatted), CAUSE_TEXT_MAX);
    const tg_bytes name = tg_bytes_cut(tg_bytes_of(kind ? kind : "Failed"), CAUSE_TEXT_MAX);

    struct tg_owned_cause *owned = tg_calloc(1, sizeof *owned + name.len + text.len + 2);
    owned->cause.kind = memcpy(owned->strings, name.data, name.len);
    owned->cause.text = memcpy(owned->strings + name.len + 1, text.data, text.len);
    tg_explanation *explanation = explain(delivery);
    if (explanation->cause_count == CAUSES_MAX)
        pop_cause(explanation);
    owned->cause.cause = tg_delivery_cause(delivery);
    owned->inner = explanation->causes;
    explanation->causes = owned;
    explanation->cause_count++;
    return verdict;
}

const tg_cause *tg_delivery_cause(const tg_delivery *delivery)
{
    return delivery->explanation.causes ? &delivery->explanation.causes->cause : NULL;
}

static char *copy_detail(const char *text)
{
    return text && *text ? tg_bytes_dup(tg_bytes_cut(tg_bytes_of(text), CAUSE_TEXT_MAX)) : NULL;
}

static void replace_handoff(tg_explanation *explanation, tg_handoff handoff)
{
    free(explanation->handoff.reason);
    free(explanation->handoff.job_id);
    explanation->handoff = handoff;
}

tg_verdict tg_delivery_hand_off(tg_delivery *delivery, const char *reason, const char *job_id,
                                uint64_t expected_ns)
{
    replace_handoff(explain(delivery),
                    (tg_handoff){copy_detail(reason), copy_detail(job_id), expected_ns});
    return TG_HANDOFF;
}

void tg_delivery_mark_unreadable(tg_delivery *delivery, const char *why)
{
    delivery->defect = TG_DEFECT_PAYLOAD;
    tg_delivery_clear_causes(delivery);
    (void)tg_delivery_fail(delivery, TG_DEAD_LETTER, "UnreadablePayload", "%s", why);
}

void tg_delivery_unwrap_cause(tg_delivery *delivery)
{
    if (delivery->explanation.cause_count > 1)
        pop_cause(&delivery->explanation);
}

static void clear_reply(tg_reply *reply)
{
    tg_buf_fini(&reply->body);
    free(reply->content_type);
    free(reply->content_encoding);
    *reply = (tg_reply){0};
}

void tg_delivery_reply(tg_delivery *delivery, tg_bytes body, const char *content_type)
{
    tg_reply *reply = &explain(delivery)->reply;
    clear_reply(reply);
    reply->is_given = true;
    tg_buf_append(&reply->body, body);
    reply->content_type = copy_detail(content_type);
}

void tg_call_note_reply_encoding(tg_delivery *delivery, const char *encoding)
{
    delivery->explanation.reply.content_encoding = copy_detail(encoding);
}

bool tg_call_wants_reply(const tg_delivery *delivery)
{
    const tg_caller *caller = delivery->caller;
    return caller && caller->may_reply &&
           (tg_policy_sends_replies(caller->policy) ||
            tg_message_field(&delivery->message, TG_FIELD_REPLY_TO).bytes.len > 0);
}

void tg_delivery_clear_causes(tg_delivery *delivery)
{
    clear_reply(&delivery->explanation.reply);
    replace_handoff(&delivery->explanation, (tg_handoff){0});
    while (delivery->explanation.causes)
        pop_cause(&delivery->explanation);
    free(delivery->explanation.reply_excerpt);
    delivery->explanation = (tg_explanation){0};
}

tg_bytes tg_delivery_reason(const tg_delivery *delivery)
{
    const tg_cause *cause = tg_delivery_cause(delivery);
    return tg_bytes_of(cause ? cause->kind : "HandlerRejected");
}

void tg_delivery_describe(const tg_delivery *delivery, tg_buf *out)
{
    const tg_cause *outermost = tg_delivery_cause(delivery);
    tg_buf_printf(out, "%s", outermost ? outermost->text : "the handler gave no reason");
    for (const tg_cause *cause = outermost; cause && (cause = cause->cause);)
        tg_buf_printf(out, "; caused by %s: %s", cause->kind, cause->text);
    out->len = tg_bytes_cut(tg_buf_bytes(out), CAUSE_TEXT_MAX).len;
}

void tg_delivery_describe_dead_letter(const tg_delivery *delivery, tg_buf *out)
{
    tg_delivery_describe(delivery, out);
    if (delivery->explanation.reply_excerpt)
        tg_buf_printf(out, "; the reply began: %s", delivery->explanation.reply_excerpt);
    out->len = tg_bytes_cut(tg_buf_bytes(out), CAUSE_TEXT_MAX).len;
}

void tg_delivery_log(const tg_delivery *delivery, tg_log *log, tg_log_level level,
                     const char *event, const char *what, ...)
{
    if (!log->sink || level < log->level)
        return;
    char id[LOGGED_ID_MAX] = "", session[LOGGED_ID_MAX] = "", trace[LOGGED_ID_MAX] = "";
    if (delivery->message.encoded.data) {
        const tg_message *message = tg_delivery_message(delivery);
        (void)tg_value_text(tg_delivery_id(delivery), id, sizeof id);
        (void)tg_value_text(tg_message_field(message, TG_FIELD_GROUP_ID), session, sizeof session);
        const tg_bytes trace_id = tg_trace_id_of(message);
        (void)snprintf(trace, sizeof trace, "%.*s", TG_BYTES_ARGS(trace_id));
    }
    const tg_log_subject subject = {tg_delivery_source(delivery), *id ? id : NULL,
                                    *session ? session : NULL, *trace ? trace : NULL};

    char happened[TG_LOG_TEXT_MAX];
    va_list arguments;
    va_start(arguments, what);
    (void)vsnprintf(happened, sizeof happened, what, arguments);
    va_end(arguments);

    tg_buf causes = {0};
    if (tg_delivery_cause(delivery)) {
        tg_buf_printf(&causes, ". %s: ", tg_delivery_cause(delivery)->kind);
        tg_delivery_describe(delivery, &causes);
    }
    tg_log_write_about(log, &subject, level, event, "Message %s from %s %s%.*s",
                       *id ? id : "(no id)", subject.source, happened, TG_BYTES_ARGS(causes));
    tg_buf_fini(&causes);
}
