/* From a command's arguments to its request and its options. */
#include "flags.h"

#include "text.h"

#include <stdlib.h>
#include <string.h>

static bool store_property(cli_request *request, char *value, tg_error *error)
{
    tg_selection *selection = &request->selection;
    char *equals = strchr(value, '=');
    if (!equals || equals == value)
        return cli_fail(error, TG_ERROR_INVALID, "write it as NAME=VALUE");
    if (selection->property_count == CLI_PROPERTIES_MAX)
        return cli_fail(error, TG_ERROR_INVALID, "more than %d values", CLI_PROPERTIES_MAX);
    *equals = '\0';
    request->properties[selection->property_count++] = (tg_property){value, equals + 1};
    return true;
}

static bool store_number(void *field, const cli_flag *flag, const char *value, tg_error *error)
{
    uint64_t number = 0;
    if (!(flag->kind == CLI_FLAG_DURATION ? tg_read_duration : tg_read_count)(value, &number,
                                                                              error))
        return false;
    if (number == 0 && !flag->takes_zero)
        return cli_fail(error, TG_ERROR_INVALID, "it must be more than 0");
    if (number > INT64_MAX)
        return cli_fail(error, TG_ERROR_INVALID, "it is too large");
    memcpy(field, &number, sizeof number);
    return true;
}

static bool store(const tg_flag *given, char *value, tg_error *error)
{
    const cli_flag *flag = given->row;
    void *field = (char *)given->target + flag->offset;
    if (!*value && flag->kind != CLI_FLAG_TEXT)
        return cli_fail(error, TG_ERROR_INVALID, "the value is empty");
    switch (flag->kind) {
    case CLI_FLAG_SWITCH:
        *(bool *)field = strcmp(value, "on") == 0;
        return true;
    case CLI_FLAG_NAME:
    case CLI_FLAG_TEXT:
        *(const char **)field = value;
        return true;
    case CLI_FLAG_PROPERTY:
        return store_property(given->target, value, error);
    default:
        return store_number(field, flag, value, error);
    }
}

static bool read_arguments(cli_scope scope, int argc, char **argv, cli_request *request,
                           tg_options *options, tg_error *error)
{
    tg_flag *own = cli_resize(NULL, cli_flag_count * sizeof *own);
    bool valid = true;
    for (size_t i = 0; i < cli_flag_count; i++) {
        const cli_flag *flag = &cli_flags[i];
        const bool applies = flag->scopes & scope;
        own[i] = (tg_flag){.name = flag->name,
                           .store = applies ? store : NULL,
                           .target = request,
                           .row = flag,
                           .is_switch = flag->kind == CLI_FLAG_SWITCH,
                           .repeats = flag->kind == CLI_FLAG_PROPERTY};
        if (applies && flag->initial)
            valid &= store_number((char *)request + flag->offset, flag, flag->initial, error);
    }
    valid = valid && tg_options_parse_flags(options, argc, argv, own, cli_flag_count,
                                            cli_takes_option, &scope, error);
    free(own);
    tg_options_wipe_arguments(argc, argv);
    return valid;
}

bool cli_parse(cli_scope scope, int argc, char **argv, cli_request *request, tg_options *options,
               tg_options *flags, tg_error *error)
{
    if (!read_arguments(scope, argc, argv, request, options, error))
        return false;
    if (flags)
        tg_options_adopt(flags, options, NULL, NULL);
    return tg_options_parse_within(options, 0, NULL, cli_takes_option, &scope, error);
}
