#include "ops/notice.h"

#include "ops/json.h"
#include "ops/log_format.h"

#include <stdlib.h>

static json_t *as_json(const tg_notice *notice)
{
    // clang-format off
    return json_pack(
        "{s:i, s:o, s:o, s:o, s:o, s:o, s:o, s:o}",
        "Severity", (int)notice->severity,
        "Title", tg_json_text(notice->title),
        "Message", tg_json_text(notice->message),
        "EventId", tg_json_text(notice->event_id),
        "EventTypeId", tg_json_text_or_null(notice->event_type),
        "MessageId", tg_json_text_or_null(notice->message_id),
        "CorrelationId", tg_json_text_or_null(notice->correlation_id),
        "ErrorDetails", tg_json_text_or_null(notice->error));
    // clang-format on
}

/* Slack reads <...> as a link or a mention even where markup is off. */
static void append_for_slack(tg_buf *out, const char *before, const char *text)
{
    if (!*text)
        return;
    char *escaped = tg_log_escaped(text);
    tg_buf_printf(out, "%s", before);
    for (const char *c = escaped; *c; c++) {
        if (*c == '&' || *c == '<' || *c == '>')
            tg_buf_printf(out, "&%s;", *c == '&' ? "amp" : *c == '<' ? "lt" : "gt");
        else
            tg_buf_printf(out, "%c", *c);
    }
    free(escaped);
}

static json_t *as_slack(const tg_notice *notice)
{
    static const char *const labels[] = {[TG_SEVERITY_INFORMATION] = "[Information] ",
                                         [TG_SEVERITY_ERROR] = "[Error] ",
                                         [TG_SEVERITY_CRITICAL] = "[Critical] "};
    tg_buf text = {0};
    append_for_slack(&text, labels[notice->severity], notice->title);
    append_for_slack(&text, "\n", notice->message);
    append_for_slack(&text, "\n", notice->error);
    json_t *body = json_pack("{s:s, s:b, s:b, s:b}", "text", text.data, "mrkdwn", false,
                             "unfurl_links", false, "unfurl_media", false);
    tg_buf_fini(&text);
    return body;
}

/* A TextRun is not read as Markdown, as a TextBlock would be. */
static void add_paragraph(json_t *card_body, const char *text, const char *weight,
                          const char *colour)
{
    if (*text)
        json_array_append_new(card_body,
                              json_pack("{s:s, s:[{s:s, s:o, s:s, s:s}]}", "type", "RichTextBlock",
                                        "inlines", "type", "TextRun", "text", tg_json_text(text),
                                        "weight", weight, "color", colour));
}

static json_t *as_teams(const tg_notice *notice)
{
    json_t *body = json_array();
    add_paragraph(body, notice->title, "bolder",
                  notice->severity == TG_SEVERITY_INFORMATION ? "good" : "attention");
    add_paragraph(body, notice->message, "default", "default");
    add_paragraph(body, notice->error, "lighter", "default");
    json_t *card = json_pack("{s:s, s:s, s:s, s:o}", "$schema",
                             "http://adaptivecards.io/schemas/adaptive-card.json", "type",
                             "AdaptiveCard", "version", "1.2", "body", body);
    return json_pack("{s:s, s:[{s:s, s:o}]}", "type", "message", "attachments", "contentType",
                     "application/vnd.microsoft.card.adaptive", "content", card);
}

void tg_notice_write(const tg_notice *notice, tg_notice_form form, tg_buf *out)
{
    static json_t *(*const forms[TG_NOTICE_FORMS])(const tg_notice *) = {
        [TG_NOTICE_JSON] = as_json, [TG_NOTICE_SLACK] = as_slack, [TG_NOTICE_TEAMS] = as_teams};
    tg_json_append_line(out, forms[form](notice));
}
