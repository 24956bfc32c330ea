/* From the text of a value to an option's field, and back. */
#include "base/secret.h"
#include "base/secret_file.h"
#include "base/units.h"
#include "options/option_table.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    QUOTE_MAX = 40
};

/* Takes what comes before the next separator, and that too. `rest` is absent after the last. */
static bool means(tg_bytes text, tg_bytes word)
{
    static const char *const synonyms[][2] = {{"warn", "warning"}, {"io_uring", "uring"}};
    bool on = false;
    if (tg_switch_parse(text, &on, NULL))
        return tg_bytes_is(word, on ? "on" : "off");
    for (size_t i = 0; i < TG_COUNT_OF(synonyms); i++)
        if (tg_bytes_is_nocase(text, synonyms[i][0]))
            return tg_bytes_is(word, synonyms[i][1]);
    return text.len == word.len && strncasecmp(text.data, word.data, word.len) == 0;
}

static void put_integer(void *field, size_t size, uint64_t value)
{
    if (size == sizeof(bool))
        *(bool *)field = value;
    else if (size == sizeof(uint32_t))
        *(uint32_t *)field = (uint32_t)value;
    else
        *(uint64_t *)field = value;
}

static uint64_t get_integer(const void *field, size_t size)
{
    if (size == sizeof(bool))
        return *(const bool *)field;
    return size == sizeof(uint32_t) ? *(const uint32_t *)field : *(const uint64_t *)field;
}

static const char *words_of(const tg_option *option)
{
    return option->kind == TG_OPTION_SWITCH ? "off|on" : option->argument;
}

static bool store_word(void *field, const tg_option *option, tg_bytes text, tg_error *error)
{
    const char *words = words_of(option);
    uint64_t position = 0;
    for (tg_bytes rest = tg_bytes_of(words); rest.data; position++) {
        if (means(text, tg_bytes_take_until(&rest, "|"))) {
            put_integer(field, option->size, position);
            return true;
        }
    }
    text = tg_bytes_cut(text, QUOTE_MAX);
    return tg_fail(error, TG_ERROR_INVALID, "\"%.*s\" is not a choice: give %s",
                   TG_BYTES_ARGS(text), words + (words[0] == '|'));
}

/* A double holds every value in range exactly, but for durations of over 100 days. */
static bool read_number(const tg_option *option, tg_bytes text, double *number, tg_error *error)
{
    if (option->kind == TG_OPTION_DECIMAL) {
        if (strstr(option->name, "percent") && text.len > 1 && text.data[text.len - 1] == '%')
            text.len--;
        return tg_decimal_parse(text, number, error);
    }
    uint64_t whole = 0;
    const bool read = option->kind == TG_OPTION_COUNT  ? tg_count_parse(text, &whole, error)
                      : option->kind == TG_OPTION_SIZE ? tg_size_parse(text, &whole, error)
                                                       : tg_duration_parse(text, &whole, error);
    *number = (double)whole;
    return read;
}

static bool store_number(void *field, const tg_option *option, tg_bytes text, tg_error *error)
{
    if (option->word && !tg_bytes_is(text, "0") && means(text, tg_bytes_of(option->word))) {
        put_integer(field, option->size, option->word_value);
        return true;
    }
    const char *otherwise = option->word ? ", or " : "";
    const char *word = option->word ? option->word : "";
    double number = 0;
    tg_error cause;
    if (!read_number(option, text, &number, &cause))
        return tg_fail(error, TG_ERROR_INVALID, "%s%s%s", cause.text, otherwise, word);

    double least = 0;
    double most = 0;
    TG_ASSERT(read_number(option, tg_bytes_of(option->least), &least, NULL) &&
              read_number(option, tg_bytes_of(option->most), &most, NULL));
    if ((number < least || number > most) && !(number == 0 && option->zero_is_off)) {
        text = tg_bytes_cut(text, QUOTE_MAX);
        return tg_fail(error, TG_ERROR_INVALID, "%.*s is out of range: give %s to %s%s%s",
                       TG_BYTES_ARGS(text), option->least, option->most, otherwise, word);
    }
    if (option->kind == TG_OPTION_DECIMAL)
        *(double *)field = number;
    else
        put_integer(field, option->size, (uint64_t)number);
    return true;
}

static bool store_cpus(cpu_set_t *field, tg_bytes text, tg_error *error)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    for (tg_bytes rest = text; rest.data;) {
        tg_bytes range = tg_bytes_take_until(&rest, ",");
        const tg_bytes from = tg_bytes_take_until(&range, "-");
        uint64_t first = 0;
        uint64_t last = 0;
        if (!tg_count_parse(from, &first, NULL) ||
            !tg_count_parse(range.data ? range : from, &last, NULL) || first > last ||
            last >= CPU_SETSIZE) {
            text = tg_bytes_cut(text, QUOTE_MAX);
            return tg_fail(error, TG_ERROR_INVALID,
                           "\"%.*s\" is not a list of CPUs: give numbers from 0 to %d, as in 0-3,8",
                           TG_BYTES_ARGS(text), CPU_SETSIZE - 1);
        }
        for (uint64_t cpu = first; cpu <= last; cpu++)
            CPU_SET(cpu, &cpus);
    }
    *field = cpus;
    return true;
}

static bool holds(const tg_strings *list, tg_bytes item)
{
    for (size_t i = 0; i < list->count; i++)
        if (tg_bytes_is(item, list->items[i]))
            return true;
    return false;
}

static bool store_list(tg_strings *list, const tg_option *option, tg_bytes text, bool saved,
                       tg_error *error)
{
    const bool commas = option->commas || (saved && option->variable_commas);
    const char *separators = commas ? ",\r\n" : saved ? "\r\n" : "";
    const size_t before = list->count;
    bool empty = true;
    for (tg_bytes rest = text; rest.data && list->count <= TG_OPTION_REPEATS_MAX;) {
        tg_bytes item = tg_bytes_take_until(&rest, separators);
        if (*separators)
            item = tg_setting_unwrap(item);
        if (*separators && item.len == 0)
            continue;
        empty = false;
        if (!holds(list, item))
            tg_strings_add(list, item);
    }
    if (list->count <= TG_OPTION_REPEATS_MAX)
        return !empty || tg_fail(error, TG_ERROR_INVALID, "the value is empty");
    while (list->count > before)
        tg_secret_free(list->items[--list->count]);
    return tg_fail(error, TG_ERROR_INVALID, "more than %d values", TG_OPTION_REPEATS_MAX);
}

static bool store_text(char **field, tg_bytes text, tg_error *error)
{
    if (memchr(text.data, '\n', text.len) || memchr(text.data, '\r', text.len))
        return tg_fail(error, TG_ERROR_INVALID, "the value has more than one line");
    char *copy = tg_bytes_dup(text);
    tg_secret_free(*field);
    *field = copy;
    return true;
}

static bool store(void *field, const tg_option *option, tg_bytes text, bool saved, tg_error *error)
{
    switch (option->kind) {
    case TG_OPTION_SWITCH:
    case TG_OPTION_CHOICE:
        return store_word(field, option, text, error);
    case TG_OPTION_TEXT:
        return store_text(field, text, error);
    case TG_OPTION_LIST:
        return store_list(field, option, text, saved, error);
    case TG_OPTION_CPUS:
        return store_cpus(field, text, error);
    default:
        return store_number(field, option, text, error);
    }
}

/* Records where what was just stored came from. `path` is NULL unless it can be read again. */
static void note_origin(tg_options *options, const tg_option *option, const char *path)
{
    void *field = (char *)options + option->file_offset;
    if (option->file_offset && option->kind == TG_OPTION_LIST) {
        tg_strings *paths = field;
        while (paths->count < ((tg_strings *)tg_option_field(options, option))->count)
            tg_strings_add(paths, tg_bytes_of(path ? path : ""));
    } else if (option->file_offset) {
        free(*(char **)field);
        *(char **)field = path ? tg_strdup(path) : NULL;
    }
}

static bool store_from(tg_options *options, const tg_option *option, tg_bytes value, bool saved,
                       const char *path, tg_error *error)
{
    if (value.len > TG_OPTION_VALUE_MAX)
        return tg_fail(error, TG_ERROR_INVALID, "the value is longer than %s",
                       tg_size_text(TG_OPTION_VALUE_MAX).text);
    if (saved || !option->exact)
        value = tg_setting_unwrap(value);
    if (!option->exact)
        value = tg_bytes_trim(value);
    if (value.len == 0 && (saved || !option->exact || !value.data))
        return tg_fail(error, TG_ERROR_INVALID, "the value is empty");
    if (!store(tg_option_field(options, option), option, value, saved, error))
        return false;
    note_origin(options, option, path);
    options->given[option - tg_option_table] = true;
    return true;
}

bool tg_option_store(tg_options *options, const tg_option *option, tg_bytes value, bool saved,
                     tg_error *error)
{
    return store_from(options, option, value, saved, NULL, error);
}

/* Where to read a secret again; NULL for a pipe, which would not give it twice. Symbolic links are
 * left unresolved, since rotating a secret often means repointing a link. */
static char *lasting_path(const char *path)
{
    struct stat file;
    if (stat(path, &file) != 0 || !S_ISREG(file.st_mode))
        return NULL;
    char *folder = path[0] == '/' ? NULL : getcwd(NULL, 0);
    char *whole = tg_format("%s%s%s", folder ? folder : "", folder ? "/" : "", path);
    free(folder);
    return whole;
}

bool tg_option_store_file(tg_options *options, const tg_option *option, tg_bytes path,
                          tg_error *error)
{
    char *name = tg_bytes_dup(tg_setting_unwrap(path));
    char *text = tg_secret_file_read(name, error);
    char *lasting = lasting_path(name);
    const bool stored =
        text && store_from(options, option, tg_bytes_of(text), true, lasting, error);
    free(lasting);
    tg_secret_free(text);
    tg_secret_free(name);
    return stored;
}

void tg_option_show(const tg_options *options, const tg_option *option, char *text, size_t size)
{
    const void *field = (const char *)options + option->offset;
    tg_bytes shown = {0};
    tg_unit_text number = {""};
    if (option->word && get_integer(field, option->size) == option->word_value) {
        shown = tg_bytes_of(option->word);
    } else if (option->kind == TG_OPTION_SWITCH || option->kind == TG_OPTION_CHOICE) {
        tg_bytes rest = tg_bytes_of(words_of(option));
        for (uint64_t i = 0; i <= get_integer(field, option->size); i++)
            shown = tg_bytes_take_until(&rest, "|");
    } else if (option->kind == TG_OPTION_TEXT) {
        shown = tg_bytes_of(*(char *const *)field);
    } else if (option->kind == TG_OPTION_COUNT) {
        (void)snprintf(number.text, sizeof number.text, "%" PRIu64,
                       get_integer(field, option->size));
    } else if (option->kind == TG_OPTION_DECIMAL) {
        (void)snprintf(number.text, sizeof number.text, "%.10g", *(const double *)field);
    } else if (option->kind == TG_OPTION_SIZE) {
        number = tg_size_text(get_integer(field, option->size));
    } else if (option->kind == TG_OPTION_DURATION) {
        number = tg_duration_text(get_integer(field, option->size));
    }
    (void)snprintf(text, size, "%.*s%s", TG_BYTES_ARGS(shown), number.text);
}

static void release(void *field, tg_option_kind kind)
{
    if (kind == TG_OPTION_TEXT) {
        tg_secret_free(*(char **)field);
    } else if (kind == TG_OPTION_LIST) {
        tg_strings *list = field;
        while (list->count > 0)
            tg_secret_free(list->items[--list->count]);
        tg_strings_fini(list);
    }
}

void tg_option_release(tg_options *options, const tg_option *option)
{
    release(tg_option_field(options, option), option->kind);
    if (option->file_offset)
        release((char *)options + option->file_offset, option->kind);
}
