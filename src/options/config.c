/* From the routes file to each route's options. */
#include "options/layers.h"
#include "options/route_name.h"
#include "options/yaml_file.h"

#include <stdlib.h>
#include <tripgate/config.h>

typedef struct entry {
    tg_config_route route;
    char *name, *origin;
    size_t line;
} entry;

struct tg_config {
    tg_options *top;
    entry *entries;
    size_t count;
};

/* The top level, or one route, while it is read. */
typedef struct section {
    tg_yaml *yaml;
    tg_options *options;
    const tg_options *overrides; /* NULL in a route */
    const yaml_node_t *routes;
    size_t lines[TG_OPTIONS_MAX]; /* where each option has been met; 0 if it has not */
    bool cleared[TG_OPTIONS_MAX];
    bool only_checks; /* its route is not wanted, so its secrets' files need not be there */
} section;

static size_t line_of(const yaml_node_t *node)
{
    return node->start_mark.line + 1;
}

static bool fail_unknown(const section *self, const yaml_node_t *key, tg_error *error)
{
    if (tg_bytes_starts_with(tg_yaml_text(key), "\xc2\xa0"))
        return tg_yaml_fail(self->yaml, key, error, "indent with plain spaces, not no-break ones");
    tg_error cause;
    (void)tg_option_fail_unknown(tg_yaml_text(key), "", &cause);
    return tg_yaml_fail(self->yaml, key, error, "%s", cause.text);
}

static bool store_item(section *self, const tg_option *option, bool from_file,
                       const yaml_node_t *item, tg_error *cause)
{
    const tg_bytes text = tg_yaml_text(item);
    if (!text.data)
        return tg_fail(
            cause, TG_ERROR_INVALID, "expected %s; put quotes around one that has \": \"",
            option->kind == TG_OPTION_LIST ? "a value or a list of values" : "one value");
    if (text.len == 0 && item->data.scalar.style == YAML_PLAIN_SCALAR_STYLE)
        return tg_fail(cause, TG_ERROR_INVALID, "the value is missing");
    if (item->data.scalar.style == YAML_PLAIN_SCALAR_STYLE && tg_bytes_starts_with(text, "${"))
        return tg_fail(
            cause, TG_ERROR_INVALID,
            "variables are not expanded: fill it in, or put quotes around it to mean this");
    if (item->data.scalar.style == YAML_PLAIN_SCALAR_STYLE &&
        (tg_bytes_starts_with(text, "\u201c") || tg_bytes_starts_with(text, "\u2018")))
        return tg_fail(cause, TG_ERROR_INVALID, "it has typographic quotes: type straight ones");
    if (from_file)
        return self->only_checks || tg_option_store_file(self->options, option, text, cause);
    /* A block, after | or >, is like a file: it ends in a newline, and may list a value a line. */
    const bool is_block = item->data.scalar.style == YAML_LITERAL_SCALAR_STYLE ||
                          item->data.scalar.style == YAML_FOLDED_SCALAR_STYLE;
    return tg_option_store(self->options, option, text, is_block, cause);
}

static bool store(section *self, const tg_option *option, bool from_file, const yaml_node_t *key,
                  const yaml_node_t *value, tg_error *error)
{
    const bool repeats = option->kind == TG_OPTION_LIST;
    const yaml_node_t *item = repeats ? tg_yaml_item(self->yaml, value, 0) : value;
    if (!item && strstr(option->argument, "|none|")) /* whose default is all */
        return tg_option_store(self->options, option, TG_LITERAL("none"), false, error);
    if (!item || tg_yaml_is_null(value)) {
        self->cleared[option - tg_option_table] = true;
        return true;
    }
    for (size_t next = 1; item; item = repeats ? tg_yaml_item(self->yaml, value, next++) : NULL) {
        tg_error cause;
        if (!tg_yaml_spend(self->yaml, item, error))
            return false;
        if (!store_item(self, option, from_file, item, &cause))
            return tg_yaml_fail(self->yaml, item == value ? key : item, error, "%s%s: %s",
                                option->name, from_file ? "-file" : "", cause.text);
    }
    return true;
}

static bool read_pair(const yaml_node_t *key, const yaml_node_t *value, bool merged, void *context,
                      tg_error *error)
{
    section *self = context;
    const tg_bytes name = tg_yaml_text(key);
    if (self->overrides && tg_bytes_is_nocase(tg_bytes_cut(name, 2), "x-")) /* only holds anchors */
        return true;
    if (self->overrides && tg_bytes_is_nocase(name, "routes")) {
        if (self->routes)
            return merged || tg_yaml_fail(self->yaml, key, error, "routes is given twice");
        self->routes = value;
        return true;
    }
    bool from_file = false;
    const tg_option *option = tg_option_find(name, &from_file);
    if (!option)
        return fail_unknown(self, key, error);
    if (strcmp(option->name, "config") == 0 || strcmp(option->name, "route") == 0)
        return tg_yaml_fail(self->yaml, key, error,
                            "%s is only a flag; the file lists its routes under routes",
                            option->name);
    if (!self->overrides && tg_option_reach_of(option) == TG_REACH_PROCESS)
        return tg_yaml_fail(self->yaml, key, error,
                            "%s is for the whole process: move it to the top level", option->name);
    const size_t row = (size_t)(option - tg_option_table);
    if (self->lines[row])
        return merged ||
               tg_yaml_fail(self->yaml, key, error, "%s is given twice, first on line %zu",
                            option->name, self->lines[row]);
    self->lines[row] = line_of(key);
    return (from_file && self->overrides && self->overrides->given[row]) ||
           store(self, option, from_file, key, value, error);
}

/* Takes `origin` and `options`. */
static void add_entry(tg_config *config, const char *name, char *origin, size_t line,
                      tg_options *options)
{
    config->entries = tg_realloc(config->entries, config->count + 1, sizeof(entry));
    entry *added = &config->entries[config->count++];
    added->name = name ? tg_strdup(name) : NULL;
    added->origin = origin;
    added->line = line;
    added->route = (tg_config_route){added->name, origin, options};
}

static void free_entry(entry *self)
{
    free(self->name);
    free(self->origin);
    tg_options_free(self->route.options);
}

typedef struct route_reader {
    tg_yaml *yaml;
    tg_config *config;
} route_reader;

static bool read_route(const yaml_node_t *key, const yaml_node_t *value, bool merged, void *context,
                       tg_error *error)
{
    tg_yaml *yaml = ((route_reader *)context)->yaml;
    tg_config *config = ((route_reader *)context)->config;
    const char *name = (const char *)key->data.scalar.value;
    tg_error cause;
    if (!tg_route_name_check(name, &cause))
        return tg_yaml_fail(yaml, key, error, "%s", cause.text);
    for (size_t i = 0; i < config->count; i++) {
        const entry *other = &config->entries[i];
        if (tg_route_name_is(other->name, name))
            return merged ||
                   tg_yaml_fail(yaml, key, error, "route %s is given twice, first on line %zu",
                                name, other->line);
    }
    if (config->count == TG_ROUTES_MAX)
        return tg_yaml_fail(yaml, key, error, "there are more than %d routes", TG_ROUTES_MAX);
    if (value->type != YAML_MAPPING_NODE)
        return tg_yaml_fail(yaml, key, error,
                            "route %s: expected its settings, indented below its name", name);
    const char *wanted = config->top->route;
    section route = {.yaml = yaml,
                     .options = tg_options_new(),
                     .only_checks = wanted && !tg_route_name_is(name, wanted)};
    add_entry(config, name, tg_format("%s:%zu: route %s: ", yaml->path, line_of(key), name),
              line_of(key), route.options);
    if (!tg_yaml_each_pair(yaml, value, read_pair, &route, error))
        return false;
    tg_options_inherit(route.options, config->top, route.cleared);
    return true;
}

static bool read_routes(tg_config *config, tg_yaml *yaml, const yaml_node_t *routes,
                        tg_error *error)
{
    if (routes->type == YAML_MAPPING_NODE &&
        !tg_yaml_each_pair(yaml, routes, read_route, &(route_reader){yaml, config}, error))
        return false;
    return config->count > 0 ||
           tg_yaml_fail(yaml, routes, error,
                        "routes: expected each route as NAME:, with no dash, and its settings "
                        "indented below it");
}

static bool read_file(tg_config *config, const tg_options *overrides, tg_error *error)
{
    tg_yaml yaml;
    section top = {.yaml = &yaml, .options = config->top, .overrides = overrides};
    const yaml_node_t *root = tg_yaml_load(&yaml, overrides->config, error);
    bool valid = root && tg_yaml_each_pair(&yaml, root, read_pair, &top, error);
    tg_options_override(config->top, overrides);
    valid = valid && (!top.routes || read_routes(config, &yaml, top.routes, error));
    tg_yaml_fini(&yaml);
    return valid;
}

static bool keep_only(tg_config *config, const char *name, tg_error *error)
{
    const char *path = config->top->config;
    if (!path)
        return tg_fail(error, TG_ERROR_INVALID, "--route picks a route of a file: add --config");
    size_t kept = 0;
    for (size_t i = 0; i < config->count; i++) {
        if (tg_route_name_is(config->entries[i].name, name))
            config->entries[kept++] = config->entries[i];
        else
            free_entry(&config->entries[i]);
    }
    config->count = kept;
    return kept > 0 || tg_fail(error, TG_ERROR_INVALID, "%s has no route %.64s", path, name);
}

tg_config *tg_config_read(const tg_options *options, tg_error *error)
{
    const char *path = options->config;
    tg_config *config = TG_NEW(tg_config);
    config->top = path ? tg_options_new() : tg_options_copy(options);
    const bool valid = !path || read_file(config, options, error);
    if (valid && config->count == 0)
        add_entry(config, NULL, path ? tg_format("%s: ", path) : tg_strdup(""), 1,
                  tg_options_copy(config->top));
    if (valid && (!options->route || keep_only(config, options->route, error)))
        return config;
    tg_config_free(config);
    return NULL;
}

void tg_config_free(tg_config *config)
{
    if (!config)
        return;
    for (size_t i = 0; i < config->count; i++)
        free_entry(&config->entries[i]);
    free(config->entries);
    tg_options_free(config->top);
    free(config);
}

const tg_options *tg_config_top(const tg_config *config)
{
    return config->top;
}

const tg_config_route *tg_config_route_at(const tg_config *config, size_t index)
{
    return index < config->count ? &config->entries[index].route : NULL;
}
