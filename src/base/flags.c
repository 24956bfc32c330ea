#include "base/flags.h"

#include "base/secret_file.h"
#include "base/units.h"

#include <stdlib.h>

/* One flag and its value, which may be the next argument. */
typedef struct argument {
    tg_bytes name;       /* absent if the argument is no flag */
    const tg_flag *flag; /* NULL if the name is unknown */
    char *value;         /* NULL if there is none */
} argument;

static bool is_flag(const char *text)
{
    return strncmp(text, "--", 2) == 0;
}

static argument take(tg_flags flags, int argc, char *const *argv, int *next)
{
    char *text = argv[(*next)++];
    if (!is_flag(text))
        return (argument){0};
    /* A list of arguments in YAML often has "--name value" as one item, hence the space. */
    argument taken = {.name = {text + 2, strcspn(text + 2, "= ")}};
    taken.flag = tg_flags_find(flags, taken.name);
    bool on = false;
    if (text[2 + taken.name.len])
        taken.value = &text[2 + taken.name.len + 1];
    else if (taken.flag && *next < argc && !is_flag(argv[*next]) &&
             (!taken.flag->is_switch || tg_switch_parse(tg_bytes_of(argv[*next]), &on, NULL)))
        taken.value = argv[(*next)++];
    return taken;
}

static bool fail_stray(tg_flags flags, const char *text, const tg_flag *previous, tg_error *error)
{
    const char *name = text + (text[0] == '-');
    const tg_flag *meant = tg_flags_find(flags, (tg_bytes){name, strcspn(name, "=")});
    const bool may_be_secret = previous && previous->secret && name == text;
    if (meant && !may_be_secret)
        return tg_fail(error, TG_ERROR_INVALID, "an option starts with two dashes: write --%s",
                       meant->name);
    if (text[0] == '-' && strlen(text) == 2)
        return tg_fail(error, TG_ERROR_INVALID, "unknown option %s", text);
    return tg_fail(error, TG_ERROR_INVALID,
                   "unexpected argument %s%s: options are written --name value, with quotes "
                   "around a value that has spaces",
                   previous ? "after --" : "before the first option",
                   previous ? previous->name : "");
}

/* If the last value simply won, the first would be dropped silently. `values` holds what each flag
 * has been given so far. */
static bool check_once(tg_flags flags, char *const *values, const tg_flag *flag, const char *value,
                       tg_error *error)
{
    for (size_t i = 0; i < flags.count; i++) {
        const tg_flag *earlier = &flags.items[i];
        if (values[i] && (earlier == flag ? strcmp(values[i], value) != 0
                                          : flag->row && earlier->row == flag->row))
            return tg_fail(error, TG_ERROR_INVALID, "--%s is given twice: %s", earlier->name,
                           flag->advice ? flag->advice : "it takes one value, so keep one");
    }
    return true;
}

static bool store(tg_flags flags, char **values, argument taken, tg_error *error)
{
    static char on_text[] = "on", off_text[] = "off";
    const tg_flag *flag = taken.flag;
    if (!flag->store)
        return tg_fail(error, TG_ERROR_INVALID, "--%s does not apply to this command", flag->name);
    tg_error cause = {.code = TG_ERROR_INVALID};
    if (flag->is_switch) {
        bool on = true;
        if (taken.value &&
            !tg_switch_parse(tg_setting_unwrap(tg_bytes_of(taken.value)), &on, &cause))
            return tg_fail(error, cause.code, "--%s: %s", flag->name, cause.text);
        taken.value = on ? on_text : off_text;
    }
    if (!taken.value)
        return tg_fail(error, TG_ERROR_INVALID, "--%s needs a value", flag->name);
    if (!flag->repeats && !check_once(flags, values, flag, taken.value, error))
        return false;
    values[flag - flags.items] = taken.value;
    return flag->store(flag, taken.value, &cause) ||
           tg_fail(error, cause.code, "--%s: %s", flag->name, cause.text);
}

bool tg_flags_read(tg_flags flags, int argc, char *const *argv, tg_error *error)
{
    char **values = tg_calloc(flags.count, sizeof *values);
    const tg_flag *previous = NULL;
    bool valid = true;
    for (int next = 0; valid && next < argc;) {
        const argument taken = take(flags, argc, argv, &next);
        if (!taken.name.data)
            valid = fail_stray(flags, argv[next - 1], previous, error);
        else if (!taken.flag)
            valid = tg_flags_fail_unknown(flags, taken.name, "--", error);
        else
            valid = store(flags, values, taken, error);
        previous = taken.flag;
    }
    free(values);
    return valid;
}

void tg_flags_wipe(tg_flags flags, int argc, char **argv)
{
    for (int next = 0; next < argc;) {
        const argument taken = take(flags, argc, argv, &next);
        if (taken.flag && taken.flag->secret && taken.value) {
            const size_t length = strlen(taken.value);
            memset(taken.value, '\0', length);
            memset(taken.value, '*', TG_MIN(length, 3));
        }
    }
}
