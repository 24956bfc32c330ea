/* Where options come from: calls, arguments and the environment. An error names the option as it
 * was given, and quotes no argument that could be a secret. */
#include "base/units.h"
#include "handlers/metadata.h"
#include "options/option_table.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <unistd.h>

#define PREFIX "TRIPGATE_"

bool tg_options_set(tg_options *options, const char *name, const char *value, tg_error *error)
{
    bool from_file = false;
    const tg_option *option = tg_option_find(tg_bytes_of(name), &from_file);
    if (!option)
        return tg_option_fail_unknown(tg_bytes_of(name), "--", error);
    tg_error cause;
    if (from_file ? !tg_option_store_file(options, option, tg_bytes_of(value), &cause)
                  : !tg_option_store(options, option, tg_bytes_of(value), false, &cause))
        return tg_fail(error, cause.code, "--%s%s: %s", option->name, from_file ? "-file" : "",
                       cause.text);
    tg_options_derive_defaults(options);
    return true;
}

bool tg_option_is_within(const tg_option *option, bool variable, tg_option_scope_fn scope,
                         const void *context)
{
    const tg_option *heading = option;
    while (heading->kind != TG_OPTION_HEADING)
        heading--;
    return !scope || scope(option->name, heading->name, variable, context);
}

bool tg_options_parse_flags(tg_options *options, int argc, char *const *argv, const tg_flag *own,
                            size_t own_count, tg_option_scope_fn scope, const void *context,
                            tg_error *error)
{
    tg_option_flags *flags =
        tg_option_flags_new(options, (tg_flags){own, own_count}, scope, context);
    const bool valid = tg_flags_read(flags->all, argc, argv, error);
    free(flags);
    tg_options_derive_defaults(options);
    return valid;
}

/* Templates leave a variable blank, or as a pair of quotes, to mean that it is unset. */
static tg_bytes read_variable(const char *name)
{
    const tg_bytes value = tg_bytes_trim(tg_bytes_of(getenv(name)));
    return tg_bytes_is(value, "\"\"") || tg_bytes_is(value, "''") ? (tg_bytes){0} : value;
}

static bool parse_variable(tg_options *options, const tg_option *option, tg_error *error)
{
    char name[64];
    char file_name[sizeof name + sizeof "_FILE"];
    tg_option_variable(option, name, sizeof name);
    (void)snprintf(file_name, sizeof file_name, "%s_FILE", name);
    const tg_bytes value = read_variable(name);
    const tg_bytes path = option->secret ? read_variable(file_name) : (tg_bytes){0};
    if (value.len > 0 && path.len > 0)
        return tg_fail(error, TG_ERROR_INVALID, "%s and %s are both set: choose one", name,
                       file_name);
    tg_error cause;
    if (value.len > 0 && !tg_option_store(options, option, value, true, &cause))
        return tg_fail(error, cause.code, "%s: %s", name, cause.text);
    if (path.len > 0 && !tg_option_store_file(options, option, path, &cause))
        return tg_fail(error, cause.code, "%s: %s", file_name, cause.text);
    return true;
}

/* Only near misses are refused, since the prefix is not ours alone: Kubernetes sets TRIPGATE_PORT
 * and more for a service named tripgate. `name` starts with the prefix, in any letter case. */
static bool check_spelling(const char *name, tg_option_scope_fn scope, const void *context,
                           tg_error *error)
{
    /* An exec: handler is given these, and may itself start a receiver. */
    for (tg_fact fact = 0; fact < TG_FACT_COUNT; fact++)
        if (strcmp(name, tg_fact_names[fact].variable) == 0)
            return true;
    if (read_variable(name).len == 0)
        return true;
    tg_bytes typed = tg_bytes_of(name + strlen(PREFIX));
    bool from_file = false;
    const tg_option *option = tg_option_find_near(typed, &from_file);
    const size_t suffix_len = strlen("_FILE");
    if (!option && typed.len > suffix_len &&
        strcmp(typed.data + typed.len - suffix_len, "_FILE") == 0)
        option = tg_option_find((tg_bytes){typed.data, typed.len - suffix_len}, &from_file);
    if (!option || !tg_option_is_within(option, true, scope, context))
        return true;
    char variable[64], meant[sizeof variable + sizeof "_FILE"];
    tg_option_variable(option, variable, sizeof variable);
    (void)snprintf(meant, sizeof meant, "%s%s", variable, from_file ? "_FILE" : "");
    return strcmp(name, meant) == 0 ||
           tg_fail(error, TG_ERROR_INVALID, "unknown variable %s; did you mean %s?", name, meant);
}

static bool check_variables(tg_option_scope_fn scope, const void *context, tg_error *error)
{
    bool valid = true;
    for (char **entry = environ; valid && entry && *entry; entry++) {
        if (strncasecmp(*entry, PREFIX, strlen(PREFIX)) != 0)
            continue;
        char *name = tg_bytes_dup((tg_bytes){*entry, strcspn(*entry, "=")});
        valid = check_spelling(name, scope, context, error);
        free(name);
    }
    return valid;
}

bool tg_options_parse_within(tg_options *options, int argc, char *const *argv,
                             tg_option_scope_fn scope, const void *context, tg_error *error)
{
    bool valid = tg_options_parse_flags(options, argc, argv, NULL, 0, scope, context, error) &&
                 check_variables(scope, context, error);
    for (size_t i = 0; valid && i < tg_option_table_size; i++) {
        const tg_option *option = &tg_option_table[i];
        if (option->kind != TG_OPTION_HEADING && !options->given[i] &&
            tg_option_is_within(option, true, scope, context))
            valid = parse_variable(options, option, error);
    }
    tg_options_derive_defaults(options);
    return valid;
}

bool tg_options_parse(tg_options *options, int argc, char *const *argv, tg_error *error)
{
    return tg_options_parse_within(options, argc, argv, NULL, NULL, error);
}

bool tg_read_duration(const char *text, uint64_t *ns, tg_error *error)
{
    return tg_duration_parse(tg_bytes_of(text), ns, error);
}

bool tg_read_count(const char *text, uint64_t *count, tg_error *error)
{
    return tg_count_parse(tg_bytes_of(text), count, error);
}

void tg_options_wipe_arguments(int argc, char **argv)
{
    tg_option_flags *flags = tg_option_flags_new(NULL, (tg_flags){0}, NULL, NULL);
    tg_flags_wipe(flags->all, argc, argv);
    free(flags);
}
