/* The life of a tg_options, and the table's public description. */
#include "base/abi.h"
#include "options/option_table.h"

#include <stdio.h>
#include <stdlib.h>

enum {
    TUNED_FIRST_SLOTS = 8
};

void tg_options_derive_defaults(tg_options *options)
{
    tg_policy *policy = &options->policy;
    options->handler.entra = &options->broker.entra;
    options->broker.lends_entra = options->handler.scope != NULL;
    options->handler.batches = policy->batch > 1;
    policy->tunes_concurrency = options->concurrency == 0;
    policy->concurrency = policy->tunes_concurrency
                              ? TG_MIN(TUNED_FIRST_SLOTS, policy->max_concurrency)
                              : options->concurrency;
    if (!tg_options_given(options, "prefetch"))
        policy->prefetch = policy->tunes_concurrency ? TG_PREFETCH_AUTO : 0;
    if (!tg_options_given(options, "broker-retry-max-delay"))
        options->broker.retry_max_delay_ns = TG_MAX(TG_MINUTE, options->broker.retry_delay_ns);
    if (!tg_options_given(options, "call-retry-max-delay"))
        policy->call_retry_max_delay_ns = TG_MAX(30 * TG_SECOND, policy->call_retry_delay_ns);
    /* These defaults must not cut short a call that --handler-timeout allows. */
    if (!tg_options_given(options, "handler-total-timeout"))
        policy->handler_total_timeout_ns = TG_MAX(3 * TG_MINUTE, policy->handler_timeout_ns);
    if (!tg_options_given(options, "lock-renewal-max"))
        policy->lock_renewal_max_ns = TG_MAX(5 * TG_MINUTE, policy->handler_total_timeout_ns);
}

tg_options *tg_options_new(void)
{
    tg_options *options = TG_NEW(tg_options);
    options->breaker = tg_breaker_defaults();
    for (size_t i = 0; i < tg_option_table_size; i++) {
        const tg_option *option = &tg_option_table[i];
        if (option->initial)
            TG_ASSERT(tg_option_store(options, option, tg_bytes_of(option->initial), false, NULL));
        options->given[i] = false;
    }
    tg_options_derive_defaults(options);
    return options;
}

void tg_options_free(tg_options *options)
{
    if (!options)
        return;
    for (size_t i = 0; i < tg_option_table_size; i++)
        tg_option_release(options, &tg_option_table[i]);
    free(options);
}

/* After a field was copied byte for byte, replaces its strings with copies of its own. */
static void unshare_field(void *field, tg_option_kind kind)
{
    if (kind == TG_OPTION_TEXT) {
        char **text = field;
        *text = *text ? tg_strdup(*text) : NULL;
    } else if (kind == TG_OPTION_LIST) {
        tg_strings *list = field;
        const tg_strings original = *list;
        *list = (tg_strings){0};
        for (size_t i = 0; i < original.count; i++)
            tg_strings_add(list, tg_bytes_of(original.items[i]));
    }
}

void tg_option_copy(tg_options *options, const tg_options *from, const tg_option *option)
{
    const size_t offsets[] = {option->offset, option->file_offset};
    for (size_t i = 0; i < (option->file_offset ? 2 : 1); i++)
        unshare_field(
            memcpy((char *)options + offsets[i], (const char *)from + offsets[i], option->size),
            option->kind);
}

tg_options *tg_options_copy(const tg_options *options)
{
    tg_options *copy = TG_NEW(tg_options);
    *copy = *options;
    for (size_t i = 0; i < tg_option_table_size; i++)
        tg_option_copy(copy, options, &tg_option_table[i]);
    copy->handler.entra = &copy->broker.entra;
    return copy;
}

bool tg_options_given(const tg_options *options, const char *name)
{
    bool from_file = false;
    const tg_option *option = tg_option_find(tg_bytes_of(name), &from_file);
    return option && options->given[option - tg_option_table];
}

const char *tg_options_text(const tg_options *options, const char *name)
{
    bool from_file = false;
    const tg_option *option = tg_option_find(tg_bytes_of(name), &from_file);
    if (!option || option->kind != TG_OPTION_TEXT || option->secret)
        return NULL;
    return *(char *const *)(const void *)((const char *)options + option->offset);
}

static void describe(const tg_option *option, const char *group, tg_option_info *info)
{
    *info = (tg_option_info){
        .name = option->name,
        .group = group,
        .help = option->help,
        .repeats = option->kind == TG_OPTION_LIST,
        .secret = option->secret,
    };
    (void)snprintf(info->argument, sizeof info->argument, "%s%s%s",
                   option->argument + (option->argument[0] == '|'), option->word ? "|" : "",
                   option->word ? option->word : "");
    tg_option_variable(option, info->variable, sizeof info->variable);
    if (option->least)
        (void)snprintf(info->range, sizeof info->range, "%s to %s", option->least, option->most);
    tg_options *defaults = tg_options_new();
    tg_option_show(defaults, option, info->initial, sizeof info->initial);
    tg_options_free(defaults);
}

bool tg_option_describe_sized(size_t index, tg_option_info *info, size_t info_size)
{
    const char *group = NULL;
    for (size_t i = 0; i < tg_option_table_size; i++) {
        const tg_option *option = &tg_option_table[i];
        if (option->kind == TG_OPTION_HEADING) {
            group = option->name;
        } else if (index-- == 0) {
            tg_option_info described;
            describe(option, group, &described);
            tg_abi_copy(info, info_size, &described, sizeof described);
            return true;
        }
    }
    return false;
}
