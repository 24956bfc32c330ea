#include "handlers/verdicts.h"

#include "base/base64.h"
#include "base/utf8.h"
#include "call/builtin.h"

#include <jansson.h>
#include <stdlib.h>

#define DELAY_MAX_SECONDS (365.0 * 24 * 60 * 60)

enum {
    WORDS_MAX = 4092, /* short of where a header is cut, which may be inside a character */
    NO_STATUS = TG_STATUS_END,
};

/* HTTP statuses or exit codes. */
typedef struct numbering {
    unsigned first, last;
    size_t fewest_digits;
    const char *default_rules, *description, *example;
} numbering;

static const numbering statuses = {
    TG_STATUS_FIRST,
    TG_STATUS_END - 1,
    3,
    "2xx=complete, 404,405,408,415,5xx=retry, 3xx,401,403,407,421,426,502-504=unavailable, "
    "429=throttled, 4xx=dead-letter",
    "a status from 200 to 599, or a range such as 500-504 or 5xx",
    "404=dead-letter",
};

static const numbering exit_codes = {
    0,
    UINT8_MAX,
    1,
    "0=complete, 1-255=retry, 65=dead-letter, 69,75,126,127=unavailable",
    "an exit code from 0 to 255, or a range such as 64-78",
    "2=dead-letter",
};

typedef struct map_builder {
    tg_status_map *map;
    const numbering *numbers;
    bool overrides;
    unsigned widths[TG_STATUS_END]; /* of the range that set each status; 0 if none has */
} map_builder;

bool tg_verdict_parse(tg_bytes name, tg_verdict *verdict)
{
    name = tg_bytes_trim(name);
    for (*verdict = TG_COMPLETE; *verdict < TG_VERDICT_COUNT; ++*verdict)
        if (tg_bytes_is_nocase(name, tg_verdict_name(*verdict)))
            return true;
    *verdict = TG_DEAD_LETTER;
    return tg_bytes_is_nocase(name, "deadletter") || tg_bytes_is_nocase(name, "dead_letter") ||
           tg_bytes_is_nocase(name, "dead letter");
}

char *tg_text_as_utf8(tg_bytes text)
{
    char *copy = tg_bytes_dup(tg_bytes_cut(text, WORDS_MAX));
    const bool valid = tg_utf8_is_valid(tg_bytes_of(copy));
    for (char *at = copy; !valid && *at; at++)
        if (*at & 0x80)
            *at = '?';
    return copy;
}

void tg_verdict_give_reason(tg_delivery *delivery, const char *kind, tg_bytes reason,
                            tg_bytes description)
{
    if (reason.len + description.len == 0)
        return;
    char *name = tg_text_as_utf8(reason.len ? reason : tg_bytes_of(kind));
    char *text = tg_text_as_utf8(description.len ? description : reason);
    (void)tg_delivery_fail(delivery, TG_RETRY, name, "%s", text);
    free(name);
    free(text);
}

tg_verdict tg_verdict_hand_off(tg_delivery *delivery, tg_bytes reason, tg_bytes job_id,
                               uint64_t expected_ns)
{
    char *why = tg_text_as_utf8(reason);
    char *job = tg_text_as_utf8(job_id);
    const tg_verdict verdict = tg_delivery_hand_off(delivery, why, job, expected_ns);
    free(why);
    free(job);
    return verdict;
}

/* These two treat a member of the wrong JSON type as absent. */
static tg_bytes text_of(const json_t *string)
{
    return tg_bytes_of(json_is_string(string) ? json_string_value(string) : "");
}

static uint64_t duration_ns_of(const json_t *seconds)
{
    const double bounded = TG_MIN(TG_MAX(json_number_value(seconds), 0), DELAY_MAX_SECONDS);
    return (uint64_t)(bounded * (double)TG_SECOND);
}

static bool is_absent(const json_t *member)
{
    return !member || json_is_null(member);
}

static bool is_optional_string(const json_t *member)
{
    return is_absent(member) || json_is_string(member);
}

static tg_bytes bytes_of(const json_t *string)
{
    return (tg_bytes){json_string_value(string), json_string_length(string)};
}

/* NULL, or what is wrong with the reply. */
static const char *apply_reply(tg_delivery *delivery, const json_t *details)
{
    const json_t *text = json_object_get(details, "reply");
    const json_t *encoded = json_object_get(details, "reply_base64");
    const json_t *type = json_object_get(details, "content_type");
    if (!is_optional_string(text) || !is_optional_string(encoded) || !is_optional_string(type))
        return "reply, reply_base64 and content_type must be strings";
    if (!is_absent(text))
        tg_delivery_reply(delivery, bytes_of(text), json_string_value(type));
    if (!is_absent(text) || is_absent(encoded))
        return NULL;
    tg_buf body = {0};
    const bool is_valid = tg_buf_append_decoded_base64(&body, bytes_of(encoded));
    if (is_valid)
        tg_delivery_reply(delivery, tg_buf_bytes(&body), json_string_value(type));
    tg_buf_fini(&body);
    return is_valid ? NULL : "reply_base64 is not base64 with padding";
}

/* NULL, or what is wrong with the details. */
static const char *apply_details(tg_delivery *delivery, const json_t *details, tg_verdict verdict)
{
    const json_t *reason = json_object_get(details, "reason");
    const json_t *description = json_object_get(details, "description");
    const json_t *delay = json_object_get(details, "retry_after");
    /* The work is done or under way, so a slip in its details is no reason to do it again. */
    if (verdict == TG_HANDOFF)
        (void)tg_verdict_hand_off(delivery, text_of(reason),
                                  text_of(json_object_get(details, "job_id")),
                                  duration_ns_of(json_object_get(details, "expected_in")));
    if (verdict == TG_COMPLETE && tg_call_wants_reply(delivery))
        return apply_reply(delivery, details);
    if (verdict == TG_COMPLETE || verdict == TG_HANDOFF)
        return NULL;
    if (!is_optional_string(reason) || !is_optional_string(description))
        return "reason and description must be strings";
    if (!is_absent(delay) && !(json_is_number(delay) && json_number_value(delay) >= 0))
        return "retry_after must be a number of seconds";
    if (!is_absent(delay))
        tg_delivery_retry_after(delivery, duration_ns_of(delay));
    tg_verdict_give_reason(delivery, "HandlerVerdict", text_of(reason), text_of(description));
    return NULL;
}

static tg_verdict judge_details(tg_delivery *delivery, tg_bytes text, tg_verdict verdict)
{
    json_error_t syntax;
    json_t *details = json_loadb(text.data, text.len, JSON_ALLOW_NUL, &syntax);
    const char *problem = details ? apply_details(delivery, details, verdict) : NULL;
    if (!details)
        verdict = tg_delivery_fail(delivery, TG_RETRY, "BadReply",
                                   "the JSON after the verdict is malformed at its byte %d",
                                   syntax.position);
    else if (problem)
        verdict = tg_delivery_fail(delivery, TG_RETRY, "BadReply", "%s", problem);
    json_decref(details);
    return verdict;
}

tg_verdict tg_verdict_explain(tg_delivery *delivery, tg_verdict verdict, tg_bytes details)
{
    if (details.len)
        verdict = judge_details(delivery, details, verdict);
    if (verdict != TG_COMPLETE && verdict != TG_HANDOFF && !tg_delivery_cause(delivery))
        (void)tg_delivery_fail(delivery, verdict, "HandlerVerdict", "the handler answered %s",
                               tg_verdict_name(verdict));
    return verdict;
}

/* Takes what comes before `separator`, or everything, which leaves `rest` absent. */
/* Up to three digits, of which the last ones may be x, read as `wildcard`. */
static unsigned read_status(const numbering *numbers, tg_bytes text, unsigned wildcard)
{
    unsigned status = 0;
    bool wild = false;
    if (text.len < numbers->fewest_digits || text.len > 3)
        return NO_STATUS;
    for (size_t i = 0; i < text.len; i++) {
        const char digit = text.data[i];
        if (i > 0 && (digit == 'x' || digit == 'X'))
            wild = true;
        else if (wild || digit < '0' || digit > '9')
            return NO_STATUS;
        status = status * 10 + (wild ? wildcard : (unsigned)(digit - '0'));
    }
    return status >= numbers->first && status <= numbers->last ? status : NO_STATUS;
}

static bool apply_range(map_builder *builder, tg_bytes range, tg_verdict verdict, tg_error *error)
{
    tg_bytes rest = range;
    const tg_bytes from = tg_bytes_trim(tg_bytes_take_until(&rest, "-"));
    const unsigned first = read_status(builder->numbers, from, 0);
    const unsigned last = read_status(builder->numbers, rest.data ? tg_bytes_trim(rest) : from, 9);
    if (last == NO_STATUS || last < first)
        return tg_fail(error, TG_ERROR_INVALID, "'%.*s' is not %s",
                       TG_BYTES_ARGS(tg_bytes_cut(range, 40)), builder->numbers->description);
    const unsigned width = last - first + 1;
    for (unsigned status = first; status <= last; status++) {
        if (builder->widths[status] && builder->widths[status] < width)
            continue;
        builder->widths[status] = width;
        builder->map->verdicts[status] = (uint8_t)verdict;
        builder->map->overridden[status] = builder->overrides;
    }
    return true;
}

static bool apply_rules(map_builder *builder, tg_bytes rules, tg_error *error)
{
    while (tg_bytes_trim(rules).len) {
        tg_bytes ranges = tg_bytes_trim(tg_bytes_take_until(&rules, "="));
        if (!rules.data)
            return tg_fail(error, TG_ERROR_INVALID, "'%.*s' is not STATUS=VERDICT, such as %s",
                           TG_BYTES_ARGS(tg_bytes_cut(ranges, 40)), builder->numbers->example);
        const tg_bytes name = tg_bytes_trim(tg_bytes_take_until(&rules, ","));
        tg_verdict verdict = TG_RETRY;
        if (!tg_verdict_parse(name, &verdict))
            return tg_fail(error, TG_ERROR_INVALID,
                           "'%.*s' is not a verdict: use complete, retry, unavailable, throttled, "
                           "dead-letter, discard, handoff or cancelled",
                           TG_BYTES_ARGS(tg_bytes_cut(name, 40)));
        while (ranges.data)
            if (!apply_range(builder, tg_bytes_trim(tg_bytes_take_until(&ranges, ",")), verdict,
                             error))
                return false;
    }
    return true;
}

static bool init_map(tg_status_map *map, const numbering *numbers, const tg_strings *overrides,
                     tg_error *error)
{
    TG_ASSERT(apply_rules(&(map_builder){.map = map, .numbers = numbers},
                          tg_bytes_of(numbers->default_rules), NULL));
    /* The list may have been split at the commas within a rule. */
    tg_buf rules = {0};
    for (size_t i = 0; i < overrides->count; i++)
        tg_buf_printf(&rules, "%s%s", i ? "," : "", overrides->items[i]);
    tg_error cause;
    const bool valid =
        apply_rules(&(map_builder){.map = map, .numbers = numbers, .overrides = true},
                    tg_buf_bytes(&rules), &cause);
    tg_buf_fini(&rules);
    return valid || tg_fail(error, cause.code, "--verdict: %s", cause.text);
}

bool tg_status_map_init(tg_status_map *map, const tg_strings *overrides, tg_error *error)
{
    return init_map(map, &statuses, overrides, error);
}

void tg_status_map_retry_refusals(tg_status_map *map)
{
    for (unsigned status = TG_STATUS_FIRST; status < TG_STATUS_END; status++)
        if (tg_status_is_bare_refusal(map, status))
            map->verdicts[status] = TG_RETRY;
}

bool tg_exit_map_init(tg_status_map *map, const tg_strings *overrides, tg_error *error)
{
    return init_map(map, &exit_codes, overrides, error);
}
