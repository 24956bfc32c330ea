#include "nimbus/retry_rules.h"

#include "base/units.h"

#include <stdlib.h>
#include <strings.h>

#define DELAY_MAX_NS (TG_MINUTE * 60 * 24 * 7)
enum {
    RETRIES_MAX = 1000000,
    CHOICES = 3,
};

static bool read_choice(tg_bytes text, const char *const words[static CHOICES], unsigned *choice,
                        tg_error *error)
{
    for (*choice = 0; *choice < CHOICES; ++*choice) {
        if (tg_bytes_is_nocase(text, words[*choice]))
            return true;
    }
    return tg_fail(error, TG_ERROR_INVALID, "\"%.*s\" is none of %s, %s and %s",
                   TG_BYTES_ARGS(text), words[0], words[1], words[2]);
}

static bool read_delay(tg_bytes text, uint64_t *delay_ns, tg_error *error)
{
    return tg_duration_parse(text, delay_ns, error) &&
           ((*delay_ns >= TG_MILLISECOND && *delay_ns <= DELAY_MAX_NS) ||
            tg_fail(error, TG_ERROR_INVALID, "a delay goes from 1ms to 7d"));
}

static bool read_pattern(tg_bytes text, char **pattern, tg_error *error)
{
    if (*pattern)
        return tg_fail(error, TG_ERROR_INVALID, "a rule takes one type and one error");
    *pattern = tg_bytes_dup(text);
    return true;
}

static bool read_setting(tg_nimbus_rule *rule, tg_bytes setting, tg_error *error)
{
    static const char *const backoffs[] = {"exponential", "linear", "fixed"};
    static const char *const jitters[] = {"none", "bounded", "full"};
    const char *equals = memchr(setting.data, '=', setting.len);
    const size_t split = equals ? (size_t)(equals - setting.data) : setting.len;
    const tg_bytes key = tg_bytes_trim((tg_bytes){setting.data, split});
    const tg_bytes value =
        equals ? tg_bytes_trim((tg_bytes){equals + 1, setting.len - split - 1}) : (tg_bytes){0};
    if (value.len == 0)
        return tg_fail(error, TG_ERROR_INVALID, "\"%.*s\" is not KEY=VALUE",
                       TG_BYTES_ARGS(setting));
    if (tg_bytes_is_nocase(key, "type"))
        return read_pattern(value, &rule->type, error);
    if (tg_bytes_is_nocase(key, "error"))
        return read_pattern(value, &rule->error, error);
    if (tg_bytes_is_nocase(key, "delay"))
        return read_delay(value, &rule->delay_ns, error);
    if (tg_bytes_is_nocase(key, "max-delay"))
        return read_delay(value, &rule->max_delay_ns, error);
    if (tg_bytes_is_nocase(key, "backoff"))
        return read_choice(value, backoffs, &rule->backoff, error);
    if (tg_bytes_is_nocase(key, "jitter"))
        return read_choice(value, jitters, &rule->jitter, error);
    if (!tg_bytes_is_nocase(key, "retries"))
        return tg_fail(
            error, TG_ERROR_INVALID,
            "\"%.*s\" is none of type, error, retries, delay, max-delay, backoff and jitter",
            TG_BYTES_ARGS(key));
    uint64_t retries = 0;
    if (!tg_count_parse(value, &retries, error))
        return false;
    rule->retries = (uint32_t)retries;
    return retries <= RETRIES_MAX ||
           tg_fail(error, TG_ERROR_INVALID, "there can be at most %d retries", RETRIES_MAX);
}

bool tg_nimbus_rules_parse(tg_nimbus_rules *rules, const tg_policy *policy, tg_error *error)
{
    const tg_strings *texts = &policy->nimbus_retries;
    *rules = (tg_nimbus_rules){tg_calloc(texts->count + 1, sizeof(tg_nimbus_rule)), texts->count};
    for (size_t i = 0; i < texts->count; i++) {
        tg_nimbus_rule *rule = &rules->items[i];
        *rule = (tg_nimbus_rule){.retries = policy->max_attempts - 1,
                                 .delay_ns = policy->retry_delay_ns,
                                 .max_delay_ns = DELAY_MAX_NS};
        for (const char *at = texts->items[i]; *at; at += *at == ',') {
            const tg_bytes setting = {at, strcspn(at, ",")};
            tg_error why;
            if (!read_setting(rule, setting, &why))
                return tg_fail(error, TG_ERROR_INVALID, "--nimbus-retry %.100s: %s",
                               texts->items[i], why.text);
            at += setting.len;
        }
    }
    return true;
}

void tg_nimbus_rules_fini(tg_nimbus_rules *rules)
{
    for (size_t i = 0; i < rules->count; i++) {
        free(rules->items[i].type);
        free(rules->items[i].error);
    }
    free(rules->items);
}

static bool mentions(const tg_cause *causes, const char *reply, const char *error)
{
    for (const tg_cause *cause = causes; cause; cause = cause->cause) {
        if (strcasecmp(cause->kind, error) == 0 || strcasestr(cause->text, error))
            return true;
    }
    return reply && strcasestr(reply, error);
}

static int rank(const tg_nimbus_rule *rule)
{
    return rule->error ? 2 : rule->type != NULL;
}

const tg_nimbus_rule *tg_nimbus_rules_find(const tg_nimbus_rules *rules, tg_bytes type,
                                           const tg_cause *causes, const char *reply)
{
    const tg_nimbus_rule *best = NULL;
    for (size_t i = 0; i < rules->count; i++) {
        const tg_nimbus_rule *rule = &rules->items[i];
        if ((!best || rank(rule) > rank(best)) &&
            (!rule->type || tg_bytes_is_nocase(type, rule->type)) &&
            (!rule->error || mentions(causes, reply, rule->error)))
            best = rule;
    }
    return best;
}

uint64_t tg_nimbus_rule_delay_ns(const tg_nimbus_rule *rule, uint32_t retry_count,
                                 tg_random *random)
{
    uint64_t factor = 1;
    if (rule->backoff == TG_NIMBUS_LINEAR)
        factor += retry_count;
    else if (rule->backoff == TG_NIMBUS_EXPONENTIAL)
        factor <<= TG_MIN(retry_count, 63);
    if (factor > rule->max_delay_ns / rule->delay_ns)
        return rule->max_delay_ns;
    uint64_t delay_ns = rule->delay_ns * factor;
    if (rule->jitter != TG_NIMBUS_NO_JITTER)
        delay_ns +=
            tg_random_below(random, delay_ns / (rule->jitter == TG_NIMBUS_FULL_JITTER ? 1 : 4));
    return TG_MIN(delay_ns, rule->max_delay_ns);
}
