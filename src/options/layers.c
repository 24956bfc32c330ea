#include "options/layers.h"

#define IS_WITHIN(option, member)                                                                  \
    ((option)->offset - offsetof(tg_options, member) < sizeof(((tg_options *)0)->member))

tg_option_reach tg_option_reach_of(const tg_option *option)
{
    if (IS_WITHIN(option, broker))
        return TG_REACH_BROKER;
    const bool is_shared =
        IS_WITHIN(option, loop) || IS_WITHIN(option, cores) || IS_WITHIN(option, cpus) ||
        IS_WITHIN(option, metrics) || IS_WITHIN(option, control) || IS_WITHIN(option, log_format) ||
        IS_WITHIN(option, dapr_listen) || IS_WITHIN(option, config) || IS_WITHIN(option, route);
    return is_shared ? TG_REACH_PROCESS : TG_REACH_ROUTE;
}

static bool is_broker_name(const tg_option *option)
{
    return IS_WITHIN(option, broker.url) || IS_WITHIN(option, broker.connection_string) ||
           IS_WITHIN(option, broker.namespace_host);
}

static bool names_broker(const tg_options *options)
{
    const tg_dialer_config *broker = &options->broker;
    return broker->url || broker->connection_string || broker->namespace_host;
}

/* Numeric options, which have a `least`, are timeouts and sizes, and suit any broker. */
static bool is_for_one_broker(const tg_option *option)
{
    return tg_option_reach_of(option) == TG_REACH_BROKER && !option->least;
}

static void take(tg_options *options, const tg_options *from, size_t row)
{
    tg_option_release(options, &tg_option_table[row]);
    tg_option_copy(options, from, &tg_option_table[row]);
    options->given[row] = from->given[row];
}

void tg_options_inherit(tg_options *options, const tg_options *below,
                        const bool withheld[static TG_OPTIONS_MAX])
{
    const bool has_other_broker = names_broker(options) && names_broker(below);
    for (size_t row = 0; row < tg_option_table_size; row++) {
        if (below->given[row] && !options->given[row] && !withheld[row] &&
            !(has_other_broker && is_for_one_broker(&tg_option_table[row])))
            take(options, below, row);
    }
    tg_options_derive_defaults(options);
}

void tg_options_adopt(tg_options *options, const tg_options *defaults, tg_option_scope_fn scope,
                      const void *context)
{
    bool withheld[TG_OPTIONS_MAX] = {0};
    for (size_t row = 0; row < tg_option_table_size; row++)
        withheld[row] = defaults->given[row] &&
                        !tg_option_is_within(&tg_option_table[row], true, scope, context);
    tg_options_inherit(options, defaults, withheld);
}

/* A broker named in `above` replaces the one in `options`, even if one is a URL and the other a
 * connection string or namespace. */
void tg_options_override(tg_options *options, const tg_options *above)
{
    for (size_t row = 0; row < tg_option_table_size; row++) {
        const tg_option *option = &tg_option_table[row];
        if (above->given[row] || (is_broker_name(option) && names_broker(above)))
            take(options, above, row);
    }
    tg_options_derive_defaults(options);
}

static const void *field_at(const tg_options *options, size_t offset)
{
    return (const char *)options + offset;
}

static bool is_same_text(const char *const *a, const char *const *b)
{
    return *a && *b ? strcmp(*a, *b) == 0 : *a == *b;
}

/* Steps over one value, or all that one file gave. Returns the value, or that file's path. */
static const char *next_entry(const tg_strings *values, const tg_strings *paths, size_t *at)
{
    const char *path = paths ? paths->items[*at] : "";
    if (!*path)
        return values->items[(*at)++];
    while (*at < values->count && strcmp(paths->items[*at], path) == 0)
        ++*at;
    return path;
}

static bool is_same_list(const tg_options *a, const tg_options *b, const tg_option *option)
{
    const tg_strings *first = field_at(a, option->offset), *second = field_at(b, option->offset);
    const size_t paths = option->file_offset;
    size_t i = 0, j = 0;
    while (i < first->count && j < second->count) {
        if (strcmp(next_entry(first, paths ? field_at(a, paths) : NULL, &i),
                   next_entry(second, paths ? field_at(b, paths) : NULL, &j)) != 0)
            return false;
    }
    return i == first->count && j == second->count;
}

/* A secret that is reread from its file is compared by path, so that rotating it is no change. If
 * the secret also says where to connect, its value is compared too. */
static bool is_same(const tg_options *a, const tg_options *b, const tg_option *option)
{
    const void *first = field_at(a, option->offset), *second = field_at(b, option->offset);
    if (option->kind == TG_OPTION_LIST)
        return is_same_list(a, b, option);
    if (option->kind != TG_OPTION_TEXT)
        return memcmp(first, second, option->size) == 0;
    if (!option->file_offset)
        return is_same_text(first, second);
    const char *const *path = field_at(a, option->file_offset);
    const bool names_place =
        is_broker_name(option) || IS_WITHIN(option, handler.spec) || IS_WITHIN(option, inbox);
    return is_same_text(path, field_at(b, option->file_offset)) &&
           ((*path && !names_place) || is_same_text(first, second));
}

const tg_option *tg_options_difference(const tg_options *a, const tg_options *b, unsigned reaches)
{
    for (size_t row = 0; row < tg_option_table_size; row++) {
        const tg_option *option = &tg_option_table[row];
        if ((tg_option_reach_of(option) & reaches) && !is_same(a, b, option))
            return option;
    }
    return NULL;
}
