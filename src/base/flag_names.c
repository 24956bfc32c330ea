/* Finding a flag by its name, or the flag that a mistyped name was meant to be. */
#include "base/flags.h"

enum {
    NAME_SIZE = TG_FLAG_NAME_SIZE,
    TYPO_MAX = 2,   /* edits that still look like a typo */
    SHORT_NAME = 8, /* in a shorter name, only one edit looks like a typo */
    FAMILY_MIN = 6, /* once so many flags share a first word, users may leave it out */
};

static char fold(char c)
{
    return (char)(c == '_' ? '-' : c >= 'A' && c <= 'Z' ? c - 'A' + 'a' : c);
}

bool tg_flag_name_is(tg_bytes typed, const char *name)
{
    size_t i = 0;
    while (i < typed.len && name[i] && fold(name[i]) == fold(typed.data[i]))
        i++;
    return i == typed.len && !name[i];
}

const tg_flag *tg_flags_find(tg_flags flags, tg_bytes typed)
{
    const tg_flag *refused = NULL;
    for (const tg_flag *flag = flags.items; flag < flags.items + flags.count; flag++) {
        if (!tg_flag_name_is(typed, flag->name))
            continue;
        if (flag->store)
            return flag;
        refused = flag;
    }
    return refused;
}

/* Copies `typed` up to the first character that no name contains. False if that cut it short. */
static bool normalise(tg_bytes typed, char name[NAME_SIZE])
{
    size_t length = 0;
    for (; length < TG_MIN(typed.len, NAME_SIZE - 1); length++) {
        const char c = fold(typed.data[length]);
        if (c != '-' && (c < 'a' || c > 'z') && (c < '0' || c > '9'))
            break;
        name[length] = c;
    }
    name[length] = '\0';
    return length == typed.len;
}

/* Damerau-Levenshtein distance: swapping two neighbours is one edit. */
static size_t edit_distance(const char *from, const char *to)
{
    const size_t rows = strlen(from), columns = strnlen(to, NAME_SIZE - 1);
    uint8_t edits[NAME_SIZE][NAME_SIZE] = {0};
    for (size_t i = 0; i <= rows; i++) {
        for (size_t j = 0; j <= columns; j++) {
            size_t best = i + j;
            if (i > 0 && j > 0) {
                best = (size_t)TG_MIN(edits[i - 1][j], edits[i][j - 1]) + 1;
                best = TG_MIN(best, (size_t)edits[i - 1][j - 1] + (from[i - 1] != to[j - 1]));
            }
            if (i > 1 && j > 1 && from[i - 1] == to[j - 2] && from[i - 2] == to[j - 1])
                best = TG_MIN(best, (size_t)edits[i - 2][j - 2] + 1);
            edits[i][j] = (uint8_t)best;
        }
    }
    return edits[rows][columns];
}

/* Whether `typed` is most of the name, or the name without its family's first word: "window" for
 * "breaker-window". */
static bool abbreviates(tg_flags flags, const char *typed, const char *name)
{
    if (tg_bytes_starts_with(tg_bytes_of(name), typed))
        return 2 * strlen(typed) > strlen(name);
    const char *dash = strchr(name, '-');
    if (!dash || strcmp(dash + 1, typed) != 0)
        return false;
    size_t family = 0;
    for (size_t i = 0; i < flags.count; i++)
        family += strncmp(flags.items[i].name, name, (size_t)(dash + 1 - name)) == 0;
    return family >= FAMILY_MIN;
}

typedef struct suggestion {
    const tg_flag *flag; /* NULL if none is close */
    bool is_typo;        /* rather than an abbreviation */
} suggestion;

static suggestion nearest(tg_flags flags, const char *typed)
{
    const tg_flag *best = NULL;
    size_t least = SIZE_MAX;
    for (const tg_flag *flag = flags.items; flag < flags.items + flags.count; flag++) {
        size_t distance = edit_distance(typed, flag->name);
        if (distance > (strlen(typed) < SHORT_NAME ? 1 : TYPO_MAX))
            distance = abbreviates(flags, typed, flag->name) ? TYPO_MAX + 1 : SIZE_MAX;
        if (flag->store && distance < least) {
            best = flag;
            least = distance;
        }
    }
    return (suggestion){best, least <= TYPO_MAX};
}

const tg_flag *tg_flags_find_near(tg_flags flags, tg_bytes typed)
{
    char name[NAME_SIZE];
    if (!normalise(typed, name))
        return NULL;
    const suggestion best = nearest(flags, name);
    return best.is_typo ? best.flag : NULL;
}

bool tg_flags_fail_unknown(tg_flags flags, tg_bytes typed, const char *dashes, tg_error *error)
{
    char name[NAME_SIZE];
    bool is_whole = normalise(typed, name);
    suggestion best = nearest(flags, name);
    const tg_flag *secret = NULL;
    for (size_t i = 0; i < flags.count; i++) {
        if (flags.items[i].secret && tg_bytes_starts_with(tg_bytes_of(name), flags.items[i].name))
            secret = &flags.items[i];
    }
    /* "--passwordhunter2": the secret has been run together with the name, so cut it off. */
    if (secret && !best.is_typo && name[strlen(secret->name)] != '-') {
        name[strlen(secret->name)] = '\0';
        best.flag = secret;
        is_whole = false;
    }
    const char *cut = is_whole ? "" : "...";
    if (!best.flag)
        return tg_fail(error, TG_ERROR_INVALID, "unknown option %s%s%s", dashes, name, cut);
    return tg_fail(error, TG_ERROR_INVALID, "unknown option %s%s%s; did you mean %s%s?", dashes,
                   name, cut, dashes, best.flag->name);
}
