#include "ops/log_format.h"

#include "base/utf8.h"
#include "ops/json.h"

#include <time.h>
#include <tripgate/message.h>

#define DIM "\033[2m"
#define PLAIN "\033[0m"

static const struct {
    const char *name, *label, *colour;
} levels[] = {
    [TG_LOG_DEBUG] = {"debug", "DEBUG", DIM},
    [TG_LOG_INFO] = {"info", "INFO ", "\033[32m"},
    [TG_LOG_WARNING] = {"warning", "WARN ", "\033[33m"},
    [TG_LOG_ERROR] = {"error", "ERROR", "\033[1;31m"},
};

static void append_time(tg_buf *line, int64_t unix_ms, bool utc)
{
    const time_t seconds = (time_t)(unix_ms / 1000);
    struct tm parts = {0};
    (void)(utc ? gmtime_r : localtime_r)(&seconds, &parts);
    const size_t room = 64;
    char *end = tg_buf_reserve(line, room);
    line->len += utc ? strftime(end, room, "%FT%T", &parts) : strftime(end, room, "%T", &parts);
    tg_buf_printf(line, ".%03d%s", (int)(unix_ms % 1000), utc ? "Z" : "");
}

/* What could steer a terminal becomes \xNN, as does all beyond ASCII in text that is not UTF-8. */
static void append_escaped(tg_buf *line, const char *text)
{
    const size_t length = strlen(text);
    const bool valid = tg_utf8_is_valid((tg_bytes){text, length});
    for (size_t at = 0, control_end = 0; at < length; at++) {
        uint32_t point = 0;
        if (at >= control_end)
            control_end = at + tg_text_control((tg_bytes){text + at, length - at}, &point);
        if (at < control_end || (!valid && (uint8_t)text[at] >= 0x80))
            tg_buf_printf(line, "\\x%02x", (uint8_t)text[at]);
        else
            tg_buf_append(line, (tg_bytes){text + at, 1});
    }
}

void tg_log_format_text(tg_buf *line, const tg_log_record *record, bool colour)
{
    const char *dim = colour ? DIM : "";
    const char *plain = colour ? PLAIN : "";
    tg_buf_printf(line, "%s", dim);
    append_time(line, record->unix_ms, false);
    tg_buf_printf(line, "%s %s%s%s ", plain, colour ? levels[record->level].colour : "",
                  levels[record->level].label, plain);
    if (record->route)
        tg_buf_printf(line, "%s: ", record->route);
    append_escaped(line, record->text);
    tg_buf_printf(line, " %s[%s", dim, record->event);
    if (record->core >= 0)
        tg_buf_printf(line, ", core %d", record->core);
    if (record->suppressed > 0)
        tg_buf_printf(line, ", %u more suppressed", record->suppressed);
    tg_buf_printf(line, "]%s\n", plain);
}

char *tg_log_escaped(const char *text)
{
    tg_buf escaped = {0};
    append_escaped(&escaped, text);
    *tg_buf_reserve(&escaped, 1) = '\0';
    return escaped.data;
}

void tg_log_format_json(tg_buf *line, const tg_log_record *record)
{
    tg_buf stamp = {0};
    append_time(&stamp, record->unix_ms, true);
    json_t *object =
        json_pack("{s:s, s:s, s:s, s:o}", "time", stamp.data, "level", levels[record->level].name,
                  "event", record->event, "message", tg_json_text(record->text));
    TG_ASSERT(object);
    const char *const fields[][2] = {
        {"route", record->route},           {"source", record->source},
        {"message_id", record->message_id}, {"session_id", record->session_id},
        {"trace_id", record->trace_id},
    };
    for (size_t i = 0; i < TG_COUNT_OF(fields); i++) {
        if (fields[i][1])
            json_object_set_new(object, fields[i][0], tg_json_text(fields[i][1]));
    }
    if (record->core >= 0)
        json_object_set_new(object, "core", json_integer(record->core));
    if (record->suppressed > 0)
        json_object_set_new(object, "suppressed", json_integer(record->suppressed));
    tg_json_append_line(line, object);
    tg_buf_fini(&stamp);
}
