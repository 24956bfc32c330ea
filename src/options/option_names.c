/* An option's names: as a key, as flags and as a variable. */
#include "options/option_table.h"

#include <stdio.h>
#include <stdlib.h>

#define FILE_SUFFIX "-file"

const tg_option *tg_option_find(tg_bytes name, bool *from_file)
{
    const size_t stem = name.len - TG_MIN(name.len, strlen(FILE_SUFFIX));
    const bool has_suffix =
        stem > 0 && tg_flag_name_is((tg_bytes){name.data + stem, name.len - stem}, FILE_SUFFIX);
    for (size_t i = 0; i < tg_option_table_size; i++) {
        const tg_option *option = &tg_option_table[i];
        *from_file = has_suffix && option->secret &&
                     tg_flag_name_is((tg_bytes){name.data, stem}, option->name);
        if (*from_file ||
            (option->kind != TG_OPTION_HEADING && tg_flag_name_is(name, option->name)))
            return option;
    }
    return NULL;
}

static bool store_value(const tg_flag *flag, char *value, tg_error *error)
{
    return tg_option_store(flag->target, flag->row, tg_bytes_of(value), false, error);
}

static bool store_file(const tg_flag *flag, char *path, tg_error *error)
{
    return tg_option_store_file(flag->target, flag->row, tg_bytes_of(path), error);
}

tg_option_flags *tg_option_flags_new(tg_options *options, tg_flags own, tg_option_scope_fn scope,
                                     const void *context)
{
    tg_option_flags *self =
        tg_calloc(1, sizeof *self + (own.count + 2 * tg_option_table_size) * sizeof(tg_flag));
    tg_flag *next = self->items;
    for (size_t i = 0; i < own.count; i++)
        *next++ = own.items[i];
    for (size_t i = 0; i < tg_option_table_size; i++) {
        const tg_option *option = &tg_option_table[i];
        if (option->kind == TG_OPTION_HEADING)
            continue;
        tg_flag flag = {
            .name = option->name,
            .store = tg_option_is_within(option, false, scope, context) ? store_value : NULL,
            .target = options,
            .row = option,
            .advice = option->advice,
            .is_switch = option->kind == TG_OPTION_SWITCH,
            .repeats = option->kind == TG_OPTION_LIST,
            .secret = option->secret,
        };
        *next++ = flag;
        if (!option->secret)
            continue;
        (void)snprintf(self->file_names[i], TG_FLAG_NAME_SIZE, "%s" FILE_SUFFIX, option->name);
        flag.name = self->file_names[i];
        flag.store = flag.store ? store_file : NULL;
        flag.secret = false;
        *next++ = flag;
    }
    self->all = (tg_flags){self->items, (size_t)(next - self->items)};
    return self;
}

const tg_option *tg_option_find_near(tg_bytes name, bool *from_file)
{
    tg_option_flags *flags = tg_option_flags_new(NULL, (tg_flags){0}, NULL, NULL);
    const tg_flag *flag = tg_flags_find_near(flags->all, name);
    const tg_option *option = flag ? flag->row : NULL;
    *from_file = flag && flag->store == store_file;
    free(flags);
    return option;
}

bool tg_option_fail_unknown(tg_bytes name, const char *dashes, tg_error *error)
{
    tg_option_flags *flags = tg_option_flags_new(NULL, (tg_flags){0}, NULL, NULL);
    tg_flags_fail_unknown(flags->all, name, dashes, error);
    free(flags);
    return false;
}

void tg_option_variable(const tg_option *option, char *name, size_t size)
{
    (void)snprintf(name, size, "TRIPGATE_%s", option->name);
    for (char *c = name; *c; c++) {
        if (*c == '-')
            *c = '_';
        else if (*c >= 'a' && *c <= 'z')
            *c = (char)(*c - 'a' + 'A');
    }
}
