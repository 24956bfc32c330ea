#include "handlers/http_verdict.h"

#include "base/units.h"
#include "base/utf8.h"
#include "call/builtin.h"
#include "call/call.h"
#include "handlers/batch_json.h"

#include <stdio.h>
#include <stdlib.h>

static const char *name_of(const tg_http_call *call)
{
    return call->client->target->name;
}

/* False if Tripgate-Verdict names no verdict. */
static bool stated_verdict(const tg_http_call *call, tg_verdict *verdict)
{
    const tg_bytes name = tg_http_reply_header(&call->reply, TG_REPLY_VERDICT);
    *verdict = tg_status_verdict(&call->client->target->statuses, call->reply.status);
    return name.len == 0 || tg_verdict_parse(name, verdict);
}

/* As one line of text. A body that is not UTF-8 is left out. */
static void quote_body(const tg_http_call *call)
{
    const tg_bytes body = tg_buf_bytes(&call->reply.body);
    const tg_bytes start = tg_bytes_trim(tg_bytes_cut(body, TG_REPLY_EXCERPT_MAX - 1));
    if (start.len == 0 || !tg_utf8_is_valid(start))
        return;
    char line[TG_REPLY_EXCERPT_MAX];
    for (size_t i = 0; i < start.len; i++)
        line[i] =
            (char)((uint8_t)start.data[i] < ' ' || start.data[i] == 0x7f ? ' ' : start.data[i]);
    tg_call_quote_reply(call->delivery, (tg_bytes){line, start.len});
}

static tg_verdict explain(const tg_http_call *call, tg_verdict verdict)
{
    const tg_http_reply *reply = &call->reply;
    uint64_t delay_ns = 0;
    if (tg_http_reply_delay(reply, tg_sched_unix_ms(call->client->sched), &delay_ns))
        tg_delivery_retry_after(call->delivery, delay_ns);

    char kind[sizeof "Http999"];
    (void)snprintf(kind, sizeof kind, "Http%u", reply->status);
    tg_delivery_fail(call->delivery, verdict, kind, "%s answered %u", name_of(call), reply->status);
    tg_verdict_give_reason(call->delivery, kind, tg_http_reply_header(reply, TG_REPLY_REASON),
                           tg_http_reply_header(reply, TG_REPLY_DESCRIPTION));
    if (tg_http_reply_header(reply, TG_REPLY_DESCRIPTION).len == 0)
        quote_body(call);
    return verdict;
}

/* The job has started, so a duration that cannot be read is no reason to start it again. */
static tg_verdict hand_off(const tg_http_call *call)
{
    uint64_t expected_ns = 0;
    if (!tg_duration_parse(tg_http_reply_header(&call->reply, TG_REPLY_EXPECTED_IN), &expected_ns,
                           NULL))
        expected_ns = 0;
    return tg_verdict_hand_off(call->delivery, tg_http_reply_header(&call->reply, TG_REPLY_REASON),
                               tg_http_reply_header(&call->reply, TG_REPLY_JOB_ID), expected_ns);
}

static void pass_body_on(const tg_http_call *call)
{
    const tg_bytes type = tg_http_reply_header(&call->reply, TG_REPLY_CONTENT_TYPE);
    char *text = tg_text_as_utf8(type);
    tg_delivery_reply(call->delivery, tg_buf_bytes(&call->reply.body), text);
    free(text);
    text = tg_text_as_utf8(tg_http_reply_header(&call->reply, TG_REPLY_CONTENT_ENCODING));
    tg_call_note_reply_encoding(call->delivery, text);
    free(text);
}

/* Reads the body of a 2xx whose verdict would complete the call. Returns TG_COMPLETE if that
 * verdict stands, or else the verdict that replaces it. */
static tg_verdict read_body(const tg_http_call *call, tg_verdict verdict)
{
    const tg_http_reply *reply = &call->reply;
    if (reply->status >= 300 || !tg_verdict_completes(verdict))
        return TG_COMPLETE;
    if (reply->is_body_cut && reply->body_max)
        return tg_delivery_fail(call->delivery, TG_RETRY, "BadReply", "the reply of %s is over %s",
                                name_of(call), tg_size_text(reply->body_max).text);
    const tg_http_format *format = call->client->target->format;
    const tg_verdict read = (format->read_reply ? format->read_reply : tg_batch_refuse_results)(
        call->delivery, tg_buf_bytes(&reply->body));
    if (read != TG_COMPLETE)
        quote_body(call);
    else if (!format->read_reply && reply->body_max && reply->status != 204)
        pass_body_on(call);
    return read;
}

static tg_verdict judge_reply(const tg_http_call *call)
{
    tg_verdict verdict = TG_RETRY;
    if (TG_UNLIKELY(!stated_verdict(call, &verdict))) {
        char *name = tg_text_as_utf8(tg_http_reply_header(&call->reply, TG_REPLY_VERDICT));
        verdict = tg_delivery_fail(
            call->delivery, TG_RETRY, "BadVerdict",
            "%s answered %u with Tripgate-Verdict '%.*s', which is no verdict", name_of(call),
            call->reply.status, TG_BYTES_ARGS(tg_bytes_cut(tg_bytes_of(name), 40)));
        free(name);
        return verdict;
    }
    const tg_verdict by_body = read_body(call, verdict);
    if (TG_UNLIKELY(by_body != TG_COMPLETE))
        return by_body;
    if (TG_LIKELY(verdict == TG_COMPLETE))
        return verdict;
    if (tg_http_reply_header(&call->reply, TG_REPLY_VERDICT).len == 0 &&
        tg_status_is_bare_refusal(&call->client->target->statuses, call->reply.status))
        tg_call_note_bare_refusal(call->delivery);
    return verdict == TG_HANDOFF ? hand_off(call) : explain(call, verdict);
}

/* A broken reply never completes or dead-letters a message. But a 503 or a 429 that breaks off
 * still costs no attempt. */
static tg_verdict judge_broken(const tg_http_call *call, const char *kind, const char *why)
{
    tg_verdict verdict = TG_RETRY;
    if (call->reply.status && stated_verdict(call, &verdict) &&
        (verdict == TG_UNAVAILABLE || verdict == TG_THROTTLED))
        return explain(call, verdict);
    return tg_delivery_fail(call->delivery, TG_RETRY, kind, "%s gave no complete reply: %s",
                            name_of(call), why);
}

/* Like a wrong path, a wrong port is no fault of the message. */
tg_verdict tg_http_judge_other_protocol(const tg_http_call *call, const char *expected)
{
    return tg_delivery_fail(
        call->delivery, TG_UNAVAILABLE, "NotHttp",
        "%s did not answer in %s; check the scheme, the port and --http-version", name_of(call),
        expected);
}

tg_verdict tg_http_judge(const tg_http_call *call, tg_reply_state state)
{
    if (TG_LIKELY(state == TG_REPLY_COMPLETE))
        return judge_reply(call);
    if (state == TG_REPLY_NOT_HTTP)
        return tg_http_judge_other_protocol(call, "HTTP/1");
    return judge_broken(call, "BadReply", call->reply.problem);
}

tg_verdict tg_http_judge_cut_off(const tg_http_call *call, const char *why)
{
    const tg_verdict verdict = judge_broken(call, "ReplyCutOff", why);
    if (verdict == TG_RETRY)
        tg_call_note_cut_off(call->delivery);
    return verdict;
}

tg_verdict tg_http_judge_unread(const tg_http_call *call, const char *why)
{
    return judge_broken(call, "ReplyCutOff", why);
}

tg_verdict tg_http_judge_unreachable(const tg_http_call *call, const char *why)
{
    /* A message that kills the service would otherwise count as `unavailable`, spend no attempt,
     * and kill it for ever. */
    if (call->was_cut_off) {
        tg_error gone;
        tg_fail(&gone, TG_ERROR_PROTOCOL, "it went away during the call (%s)", why);
        return tg_http_judge_cut_off(call, gone.text);
    }
    return tg_delivery_fail(call->delivery, TG_UNAVAILABLE, "ConnectionFailed", "%s: %s",
                            name_of(call), why);
}

tg_verdict tg_http_judge_cancel(const tg_http_call *call, tg_cancel reason, bool connected)
{
    return reason == TG_CANCEL_TIMEOUT && !connected
               ? tg_http_judge_unreachable(call, "timed out while connecting")
               : TG_CANCELLED;
}

tg_verdict tg_http_judge_oversized(const tg_http_call *call)
{
    return tg_delivery_fail(call->delivery, TG_DEAD_LETTER, "HeadersTooLarge",
                            "the message's properties need over %s of HTTP headers",
                            tg_size_text(TG_HTTP_REQUEST_HEAD_MAX).text);
}
