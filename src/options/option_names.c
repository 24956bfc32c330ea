/* Finding an option by its name, or the one that a mistyped name was meant to be. */
#include "options/option_table.h"

#include <ctype.h>
#include <stdio.h>

#define FILE_SUFFIX "-file"

enum {
    NAME_SIZE = 48,
    SLIP_MAX = 2, /* edits that still look like a slip of the hand */
};

/* In the table's spelling. Returns how many bytes that took: it ends at what no name contains. */
static size_t normalise(tg_bytes typed, char name[NAME_SIZE])
{
    size_t length = 0;
    for (; length < TG_MIN(typed.len, NAME_SIZE - 1); length++) {
        const int c = typed.data[length] == '_' ? '-' : (unsigned char)typed.data[length];
        if (c != '-' && (c > 'z' || !isalnum(c)))
            break;
        name[length] = (char)(c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
    }
    name[length] = '\0';
    return length;
}

const tg_option *tg_option_find(tg_bytes name, bool *from_file)
{
    char wanted[NAME_SIZE];
    if (normalise(name, wanted) != name.len)
        return NULL;
    for (size_t i = 0; i < tg_option_table_size; i++) {
        const tg_option *option = &tg_option_table[i];
        if (option->kind == TG_OPTION_HEADING ||
            !tg_bytes_starts_with(tg_bytes_of(wanted), option->name))
            continue;
        const char *suffix = wanted + strlen(option->name);
        *from_file = option->secret && strcmp(suffix, FILE_SUFFIX) == 0;
        if (*from_file || !*suffix)
            return option;
    }
    return NULL;
}

/* Levenshtein's, between names shorter than NAME_SIZE. */
static size_t edit_distance(const char *from, const char *to)
{
    const size_t length = strlen(to);
    size_t row[NAME_SIZE] = {0};
    for (size_t j = 0; j <= length; j++)
        row[j] = j;
    for (; *from; from++) {
        size_t diagonal = row[0]++;
        for (size_t j = 1; j <= length; j++) {
            const size_t replaced = diagonal + (*from != to[j - 1]);
            diagonal = row[j];
            row[j] = TG_MIN(row[j], row[j - 1]) + 1;
            row[j] = TG_MIN(row[j], replaced);
        }
    }
    return row[length];
}

typedef struct suggestion {
    char name[NAME_SIZE];
    size_t distance;
} suggestion;

static void consider(suggestion *best, const char *typed, const char *name, const char *suffix)
{
    suggestion candidate;
    (void)snprintf(candidate.name, sizeof candidate.name, "%s%s", name, suffix);
    candidate.distance = edit_distance(typed, candidate.name);
    if (strlen(typed) > 3 && strstr(candidate.name, typed))
        candidate.distance = TG_MIN(candidate.distance, SLIP_MAX + 1);
    else if (candidate.distance > TG_MIN(strlen(typed) / 3 + 1, SLIP_MAX + 1))
        return;
    if (candidate.distance < best->distance)
        *best = candidate;
}

bool tg_option_fail_unknown(tg_bytes name, tg_error *error)
{
    char typed[NAME_SIZE];
    bool shortened = normalise(name, typed) != name.len;
    suggestion best = {.distance = SIZE_MAX};
    const tg_option *secret = NULL;
    for (size_t i = 0; i < tg_option_table_size; i++) {
        const tg_option *option = &tg_option_table[i];
        if (option->kind != TG_OPTION_HEADING)
            consider(&best, typed, option->name, "");
        if (option->secret)
            consider(&best, typed, option->name, FILE_SUFFIX);
        if (option->secret && tg_bytes_starts_with(tg_bytes_of(typed), option->name))
            secret = option;
    }
    /* A secret may have been run together with its option's name. */
    if (secret && best.distance > SLIP_MAX && typed[strlen(secret->name)] != '-') {
        typed[strlen(secret->name)] = '\0';
        consider(&best, typed, secret->name, "");
        shortened = true;
    }
    const bool found = best.name[0];
    return tg_fail(error, TG_ERROR_INVALID, "unknown option --%s%s%s%s%s", typed,
                   shortened ? "..." : "", found ? "; did you mean --" : "", best.name,
                   found ? "?" : "");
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
