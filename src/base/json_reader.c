#include "base/json_reader.h"

#include <endian.h>
#include <openssl/asn1.h>

enum {
    HIGH_SURROGATE = 0xd800,
    LOW_SURROGATE = 0xdc00,
    SURROGATE_MASK = 0xfc00,
    REPLACEMENT_CHARACTER = 0xfffd,
};

static void fail(tg_json *json, tg_json_fault fault)
{
    if (json->fault == TG_JSON_FINE)
        json->fault = fault;
    json->at = json->end;
}

/* The next character that is no white space; 0 at the end. */
static inline char peek(tg_json *json)
{
    for (; json->at < json->end; json->at++) {
        const char next = *json->at;
        if (TG_LIKELY(next > ' ') || (next != ' ' && next != '\n' && next != '\r' && next != '\t'))
            return next;
    }
    return 0;
}

static inline bool take(tg_json *json, char wanted)
{
    const bool found = peek(json) == wanted;
    json->at += found;
    return found;
}

static bool take_word(tg_json *json, tg_bytes word)
{
    const bool found =
        (size_t)(json->end - json->at) >= word.len && memcmp(json->at, word.data, word.len) == 0;
    json->at += found ? word.len : 0;
    return found;
}

tg_json tg_json_of(tg_bytes text)
{
    const char *start = text.data ? text.data : "";
    tg_json json = {.at = start, .end = start + text.len};
    (void)take_word(&json, TG_LITERAL("\xef\xbb\xbf"));
    return json;
}

bool tg_json_is_next(tg_json *json, char first)
{
    return peek(json) == first;
}

/* How many of the eight bytes at `at` come before a quote, a backslash or a control character. */
static inline size_t count_plain(const char *at)
{
    const uint64_t ones = UINT64_C(0x0101010101010101);
    uint64_t word;
    memcpy(&word, at, sizeof word);
    word = le64toh(word);
    /* A byte that is smaller than what is subtracted from it borrows, which sets its top bit. */
    const uint64_t borrows =
        (word - ones * ' ') | ((word ^ ones * '"') - ones) | ((word ^ ones * '\\') - ones);
    const uint64_t stops = borrows & ~word & ones * 0x80;
    return stops ? (size_t)__builtin_ctzll(stops) / 8 : sizeof word;
}

/* Reads \uXXXX; -1 if that is not what comes next. */
static int32_t take_unit(tg_json *json)
{
    if (json->end - json->at < 6 || json->at[0] != '\\' || json->at[1] != 'u')
        return -1;
    int32_t unit = 0;
    for (size_t i = 2; i < 6; i++) {
        const char digit = json->at[i];
        const int letter = digit | 0x20;
        if (digit >= '0' && digit <= '9')
            unit = unit * 16 + digit - '0';
        else if (letter >= 'a' && letter <= 'f')
            unit = unit * 16 + letter - 'a' + 10;
        else
            return -1;
    }
    json->at += 6;
    return unit;
}

/* Half a surrogate pair becomes U+FFFD, as in .NET. */
static int32_t take_code_point(tg_json *json)
{
    const int32_t unit = take_unit(json);
    if (unit < HIGH_SURROGATE || unit > 0xdfff)
        return unit;
    tg_json ahead = *json;
    const int32_t low = take_unit(&ahead);
    if (unit >= LOW_SURROGATE || (low & SURROGATE_MASK) != LOW_SURROGATE)
        return REPLACEMENT_CHARACTER;
    *json = ahead;
    return 0x10000 + ((unit - HIGH_SURROGATE) << 10) + (low - LOW_SURROGATE);
}

/* Reads a string from just past its opening quote. With `decodes`, the text is written to `out`,
 * which has room for all the remaining input, and its end is returned. */
static inline __attribute__((always_inline)) char *scan_string(tg_json *json, bool decodes,
                                                               char *out)
{
    static const char escapes[256] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                      ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};
    const char *at = json->at;
    const char *const end = json->end;
    while (at < end) {
        if (TG_LIKELY(end - at > 8)) {
            const size_t plain = count_plain(at);
            if (decodes)
                out = (char *)memcpy(out, at, 8) + plain;
            at += plain;
            if (plain == 8)
                continue;
        }
        char next = *at++;
        if (next == '"') {
            json->at = at;
            return out;
        }
        if (next == '\\' && at < end && escapes[(uint8_t)*at]) {
            next = escapes[(uint8_t)*at++];
        } else if (next == '\\') {
            json->at = at - 1;
            const int32_t point = take_code_point(json);
            if (point < 0)
                break;
            if (decodes)
                out += UTF8_putc((uint8_t *)out, 4, (unsigned long)point);
            at = json->at;
            continue;
        } else if ((uint8_t)next < ' ') {
            break;
        }
        if (decodes)
            *out++ = next;
    }
    fail(json, TG_JSON_MALFORMED);
    return out;
}

static void skip_string(tg_json *json)
{
    (void)scan_string(json, false, NULL);
}

static bool take_digits(tg_json *json)
{
    const char *start = json->at;
    while (json->at < json->end && *json->at >= '0' && *json->at <= '9')
        json->at++;
    return json->at > start;
}

static bool take_either(tg_json *json, char one, char other)
{
    const bool found = json->at < json->end && (*json->at == one || *json->at == other);
    json->at += found;
    return found;
}

static bool take_number(tg_json *json)
{
    (void)take_either(json, '-', '-');
    if (!take_either(json, '0', '0') && !take_digits(json))
        return false;
    if (take_either(json, '.', '.') && !take_digits(json))
        return false;
    if (!take_either(json, 'e', 'E'))
        return true;
    (void)take_either(json, '+', '-');
    return take_digits(json);
}

static void descend(tg_json *json)
{
    json->just_entered = true;
    if (++json->depth > TG_JSON_DEPTH_MAX)
        fail(json, TG_JSON_TOO_DEEP);
}

/* False at the container's end, which it leaves. */
static inline bool has_more(tg_json *json, char closer)
{
    const bool is_first = json->just_entered;
    json->just_entered = false;
    if (take(json, closer)) {
        json->depth--;
        return false;
    }
    if (!is_first && !take(json, ','))
        fail(json, TG_JSON_MALFORMED);
    return json->fault == TG_JSON_FINE;
}

bool tg_json_next_member(tg_json *json, tg_bytes *name)
{
    if (!has_more(json, '}'))
        return false;
    if (take(json, '"')) {
        const char *start = json->at;
        skip_string(json);
        const char *after = json->at;
        if (take(json, ':')) {
            *name = (tg_bytes){start, (size_t)(after - 1 - start)};
            return true;
        }
    }
    fail(json, TG_JSON_MALFORMED);
    return false;
}

/* Recursion ends with the limit on depth. NOLINTNEXTLINE(misc-no-recursion) */
static void skip_value(tg_json *json)
{
    bool is_whole = true;
    switch (peek(json)) {
    case '"':
        json->at++;
        skip_string(json);
        break;
    case '{':
        json->at++;
        descend(json);
        for (tg_bytes name; tg_json_next_member(json, &name);)
            skip_value(json);
        break;
    case '[':
        json->at++;
        descend(json);
        while (has_more(json, ']'))
            skip_value(json);
        break;
    case 'n':
        is_whole = take_word(json, TG_LITERAL("null"));
        break;
    case 't':
        is_whole = take_word(json, TG_LITERAL("true"));
        break;
    case 'f':
        is_whole = take_word(json, TG_LITERAL("false"));
        break;
    default:
        is_whole = take_number(json);
    }
    if (!is_whole)
        fail(json, TG_JSON_MALFORMED);
}

tg_bytes tg_json_skip(tg_json *json)
{
    (void)peek(json);
    const char *start = json->at;
    skip_value(json);
    return (tg_bytes){start, (size_t)(json->at - start)};
}

static void expect_null(tg_json *json)
{
    if (!tg_bytes_equal(tg_json_skip(json), TG_LITERAL("null")))
        fail(json, TG_JSON_WRONG_TYPE);
}

static bool enter(tg_json *json, char opener)
{
    const bool is_there = take(json, opener);
    if (is_there)
        descend(json);
    else
        expect_null(json);
    return is_there;
}

bool tg_json_enter(tg_json *json)
{
    return enter(json, '{');
}

bool tg_json_enter_array(tg_json *json)
{
    return enter(json, '[');
}

bool tg_json_next_item(tg_json *json)
{
    return has_more(json, ']');
}

bool tg_json_name_is(tg_bytes written, const char *wanted)
{
    if (TG_LIKELY(written.len <= strlen(wanted) || !memchr(written.data, '\\', written.len)))
        return tg_bytes_is_nocase(written, wanted);
    tg_json quoted = tg_json_of((tg_bytes){written.data - 1, written.len + 2});
    tg_buf name = {0};
    const bool matches = tg_bytes_is_nocase(tg_json_read_string(&quoted, &name), wanted);
    tg_buf_fini(&name);
    return matches;
}

tg_bytes tg_json_read_string(tg_json *json, tg_buf *out)
{
    out->len = 0;
    if (!take(json, '"')) {
        expect_null(json);
        return (tg_bytes){0};
    }
    char *start = tg_buf_reserve(out, (size_t)(json->end - json->at) + 1);
    out->len = (size_t)(scan_string(json, true, start) - start);
    return tg_buf_bytes(out);
}

tg_json_fault tg_json_finish(tg_json *json)
{
    (void)peek(json);
    if (json->at != json->end)
        fail(json, TG_JSON_MALFORMED);
    return json->fault;
}
