#include "servicebus/connection_string.h"

#include "base/secret.h"

#include <ctype.h>
#include <stdlib.h>

typedef enum part {
    ENDPOINT,
    KEY_NAME,
    KEY,
    SIGNATURE,
    ENTITY,
    EMULATOR,
    TRANSPORT,
    PART_COUNT,
} part;

static const char *const part_names[PART_COUNT] = {
    [ENDPOINT] = "Endpoint",       [KEY_NAME] = "SharedAccessKeyName",
    [KEY] = "SharedAccessKey",     [SIGNATURE] = "SharedAccessSignature",
    [ENTITY] = "EntityPath",       [EMULATOR] = "UseDevelopmentEmulator",
    [TRANSPORT] = "TransportType",
};

/* The last two pairs are what chat programs and word processors make of the first two. */
static const struct {
    const char *open, *close;
} quotes[] = {{"\"", "\""}, {"'", "'"}, {"`", "`"}, {"\u201c", "\u201d"}, {"\u2018", "\u2019"}};

static tg_bytes after(tg_bytes text, size_t count)
{
    return (tg_bytes){text.data + count, text.len - count};
}

static tg_bytes before(tg_bytes text, const char *mark)
{
    const char *found = memmem(text.data, text.len, mark, strlen(mark));
    return (tg_bytes){text.data, found ? (size_t)(found - text.data) : text.len};
}

static bool starts_with_nocase(tg_bytes text, const char *prefix)
{
    return tg_bytes_is_nocase((tg_bytes){text.data, TG_MIN(text.len, strlen(prefix))}, prefix);
}

static bool ends_with_nocase(tg_bytes text, const char *suffix)
{
    return text.len >= strlen(suffix) &&
           tg_bytes_is(after(text, text.len - strlen(suffix)), suffix);
}

static tg_bytes unquote(tg_bytes text)
{
    text = tg_bytes_trim(text);
    for (size_t i = 0; i < TG_COUNT_OF(quotes); i++) {
        if (!starts_with_nocase(text, quotes[i].open))
            continue;
        const tg_bytes rest = after(text, strlen(quotes[i].open));
        if (ends_with_nocase(rest, quotes[i].close))
            return tg_bytes_trim((tg_bytes){rest.data, rest.len - strlen(quotes[i].close)});
    }
    return text;
}

/* The part whose "Name=" starts `text`, and what follows that; PART_COUNT if there is none. */
static part part_at(tg_bytes text, tg_bytes *value)
{
    for (part each = 0; each < PART_COUNT; each++) {
        if (!starts_with_nocase(text, part_names[each]))
            continue;
        const tg_bytes rest = tg_bytes_trim(after(text, strlen(part_names[each])));
        if (starts_with_nocase(rest, "=")) {
            *value = after(rest, 1);
            return each;
        }
    }
    return PART_COUNT;
}

/* The mark that would close the quotation in which `text` ends, or NULL. */
static const char *quote_left_open(tg_bytes text)
{
    const char *close = NULL;
    for (; text.len > 0; text = after(text, 1)) {
        if (close) {
            close = starts_with_nocase(text, close) ? NULL : close;
            continue;
        }
        for (size_t i = 0; i < TG_COUNT_OF(quotes); i++)
            if (starts_with_nocase(text, quotes[i].open))
                close = quotes[i].close;
    }
    return close;
}

/* Takes the string out of the line that it was copied with, such as `export NAME="..."` or
 * `"name": "...",`. It starts at the first name that we know, and ends before any comment. */
static tg_bytes unwrap(tg_bytes text)
{
    for (size_t start = 0; start < text.len; start++) {
        const unsigned char previous = start > 0 ? (unsigned char)text.data[start - 1] : ' ';
        tg_bytes value, inner;
        if (isalnum(previous) || previous == '_' ||
            part_at(after(text, start), &value) == PART_COUNT)
            continue;
        if (part_at(unquote(value), &inner) != PART_COUNT)
            continue; /* a variable called ENDPOINT */
        const char *close = quote_left_open((tg_bytes){text.data, start});
        const tg_bytes rest = after(text, start);
        return close ? before(rest, close) : before(before(rest, " #"), "\n#");
    }
    return text;
}

/* Catches a missing semicolon, which would make the next part, perhaps the key, a piece of this
 * value, to be sent or logged with it. */
static bool check_value(part which, tg_bytes value, tg_error *error)
{
    for (size_t i = 0; i < value.len; i++) {
        tg_bytes unused;
        const part inner = part_at(after(value, i), &unused);
        if (inner != PART_COUNT)
            return tg_fail(error, TG_ERROR_INVALID, "a ';' is missing between %s and %s",
                           part_names[which], part_names[inner]);
    }
    const bool secret = which == KEY || which == SIGNATURE;
    for (size_t i = 0; i < value.len; i++) {
        const unsigned char letter = (unsigned char)value.data[i];
        if (iscntrl(letter) || (letter == ' ' && which == KEY))
            return tg_fail(error, TG_ERROR_INVALID, "%s has a space or a line break inside it",
                           part_names[which]);
        const char *stray = strchr("\"'`", letter)       ? "quote"
                            : secret && !isascii(letter) ? "character that is not ASCII"
                            : !secret && letter == '='   ? "'='"
                                                         : NULL;
        if (stray)
            return tg_fail(error, TG_ERROR_INVALID, "%s has a stray %s in it", part_names[which],
                           stray);
    }
    return true;
}

static bool split(tg_bytes text, tg_bytes values[PART_COUNT], tg_error *error)
{
    part last = PART_COUNT;
    while (text.len > 0) {
        tg_bytes piece = before(text, ";");
        text = after(text, TG_MIN(piece.len + 1, text.len));
        piece = tg_bytes_trim(piece);
        tg_bytes value;
        const part which = part_at(piece, &value);
        if (which == PART_COUNT) {
            if (last != PART_COUNT && piece.len > 0 && before(piece, "=").len == piece.len)
                return tg_fail(error, TG_ERROR_INVALID, "the part after %s is not NAME=VALUE",
                               part_names[last]);
            continue;
        }
        value = unquote(value);
        if (!check_value(which, value, error))
            return false;
        if (values[which].data && !tg_bytes_equal(values[which], value))
            return tg_fail(error, TG_ERROR_INVALID, "%s is given twice, with different values",
                           part_names[which]);
        if (value.len == 0 && which != ENTITY)
            return tg_fail(error, TG_ERROR_INVALID, "%s is empty", part_names[which]);
        values[which] = value;
        last = which;
    }
    return true;
}

static bool check_parts(const tg_bytes values[PART_COUNT], tg_error *error)
{
    if (!values[ENDPOINT].data)
        return tg_fail(error, TG_ERROR_INVALID,
                       "Endpoint is missing; expected Endpoint=sb://NAME.servicebus.windows.net/;"
                       "SharedAccessKeyName=...;SharedAccessKey=...");
    if (values[SIGNATURE].data && (values[KEY].data || values[KEY_NAME].data))
        return tg_fail(error, TG_ERROR_INVALID,
                       "SharedAccessSignature cannot go with SharedAccessKeyName or "
                       "SharedAccessKey; keep one or the other");
    if (!values[KEY].data != !values[KEY_NAME].data)
        return tg_fail(error, TG_ERROR_INVALID, "%s is missing, though %s is there",
                       part_names[values[KEY].data ? KEY_NAME : KEY],
                       part_names[values[KEY].data ? KEY : KEY_NAME]);
    if (values[SIGNATURE].data &&
        (!starts_with_nocase(values[SIGNATURE], "SharedAccessSignature ") ||
         before(values[SIGNATURE], "sig=").len == values[SIGNATURE].len))
        return tg_fail(error, TG_ERROR_INVALID,
                       "SharedAccessSignature must be a whole token: SharedAccessSignature="
                       "SharedAccessSignature sr=...&sig=...&se=...&skn=...");
    if (values[EMULATOR].data && !tg_bytes_is_nocase(values[EMULATOR], "true") &&
        !tg_bytes_is_nocase(values[EMULATOR], "false"))
        return tg_fail(error, TG_ERROR_INVALID, "UseDevelopmentEmulator must be true or false");
    return true;
}

static char *copy(tg_bytes value)
{
    return value.len > 0 ? tg_bytes_dup(value) : NULL;
}

bool tg_sb_connection_string_parse(tg_sb_connection_string *parsed, tg_bytes text, tg_error *error)
{
    *parsed = (tg_sb_connection_string){0};
    if (text.len > TG_SB_CONNECTION_STRING_MAX)
        return tg_fail(error, TG_ERROR_INVALID, "it is longer than %zu bytes",
                       TG_SB_CONNECTION_STRING_MAX);
    tg_bytes values[PART_COUNT] = {0};
    if (!split(unwrap(text), values, error) || !check_parts(values, error))
        return false;
    *parsed = (tg_sb_connection_string){
        .endpoint = copy(values[ENDPOINT]),
        .key_name = copy(values[KEY_NAME]),
        .key = copy(values[KEY]),
        .signature = copy(values[SIGNATURE]),
        .entity = copy(values[ENTITY]),
        .emulator = tg_bytes_is_nocase(values[EMULATOR], "true"),
        .websocket = tg_bytes_is_nocase(values[TRANSPORT], "AmqpWebSockets"),
    };
    return true;
}

void tg_sb_connection_string_fini(tg_sb_connection_string *parsed)
{
    tg_secret_free(parsed->key);
    tg_secret_free(parsed->signature);
    free(parsed->endpoint);
    free(parsed->key_name);
    free(parsed->entity);
    *parsed = (tg_sb_connection_string){0};
}
