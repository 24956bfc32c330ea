#include "base/json_reader.h"

#include "base/inlining.h"
#include "base/simd.h"
#include "base/utf8.h"

#include <openssl/asn1.h>

enum {
    HIGH_SURROGATE = 0xd800,
    LOW_SURROGATE = 0xdc00,
    SURROGATE_MASK = 0xfc00,
    REPLACEMENT_CHARACTER = 0xfffd,
    UNIT_LENGTH = sizeof "\\u0000" - 1,
    WINDOW = 64, /* the bits of tg_json.stops */
};

static const char escapes[256] = {['"'] = '"',  ['\\'] = '\\', ['/'] = '/',  ['b'] = '\b',
                                  ['f'] = '\f', ['n'] = '\n',  ['r'] = '\r', ['t'] = '\t'};

/* Every step that takes the reader is TG_HOT, so that tg_json_skip() can keep it in registers. */
static TG_HOT void fail(tg_json *json, tg_json_fault fault)
{
    if (json->fault == TG_JSON_FINE)
        json->fault = fault;
    json->at = json->end;
}

/* The next character that is no white space; 0 at the end. */
static TG_HOT char peek(tg_json *json)
{
    for (; json->at < json->end; json->at++) {
        const char next = *json->at;
        if (TG_LIKELY(next > ' ') || (next != ' ' && next != '\n' && next != '\r' && next != '\t'))
            return next;
    }
    return 0;
}

static TG_HOT bool take(tg_json *json, char wanted)
{
    if (!TG_LIKELY(json->at < json->end && *json->at == wanted) && peek(json) != wanted)
        return false;
    json->at++;
    return true;
}

static TG_HOT bool take_word(tg_json *json, tg_bytes word)
{
    const bool found =
        (size_t)(json->end - json->at) >= word.len && memcmp(json->at, word.data, word.len) == 0;
    json->at += found ? word.len : 0;
    return found;
}

/* A bit for each quote, backslash and control character among the WINDOW bytes at `at`. The end of
 * the text counts as one. */
static uint64_t stops_from(const char *at, const char *end)
{
    char padded[WINDOW];
    if (TG_UNLIKELY(end - at < WINDOW))
        at = memcpy(memset(padded, 0, WINDOW), at, (size_t)(end - at));
    uint64_t stops = 0;
#pragma GCC unroll 4
    for (unsigned i = 0; i < WINDOW; i += TG_BLOCK) {
        const tg_block bytes = tg_block_at(at + i);
        const tg_block is_control = (bytes & -' ') == 0;
        stops |= (uint64_t)tg_block_top_bits(is_control | (bytes == '"') | (bytes == '\\')) << i;
    }
    return stops;
}

tg_json tg_json_of(tg_bytes text)
{
    const char *start = text.data ? text.data : "";
    tg_json json = {.at = start, .end = start + text.len, .window = start};
    json.stops = stops_from(start, json.end);
    (void)take_word(&json, TG_LITERAL(TG_BYTE_ORDER_MARK));
    return json;
}

bool tg_json_is_next(tg_json *json, char first)
{
    return peek(json) == first;
}

/* Strings are mostly short, so one look at a window of the text serves several. The stops are taken
 * in turn, not looked up by the position, so that the processor can run ahead. */
static TG_HOT const char *take_stop(tg_json *json)
{
    while (TG_UNLIKELY(json->stops == 0)) {
        json->window += WINDOW;
        json->stops = stops_from(json->window, json->end);
    }
    const char *stop = json->window + __builtin_ctzll(json->stops);
    json->stops &= json->stops - 1;
    return stop;
}

static TG_HOT void pass_plain_text(tg_json *json)
{
    const char *stop = take_stop(json);
    while (TG_UNLIKELY(stop < json->at))
        stop = take_stop(json);
    json->at = stop;
}

/* The value of the \uXXXX at `at`; -1 if that is not what is there. */
static int32_t unit_at(const char *at, const char *end)
{
    if (end - at < UNIT_LENGTH || at[0] != '\\' || at[1] != 'u')
        return -1;
    int32_t unit = 0;
    for (size_t i = 2; i < UNIT_LENGTH; i++) {
        const int letter = at[i] | 0x20;
        if (at[i] >= '0' && at[i] <= '9')
            unit = unit * 16 + at[i] - '0';
        else if (letter >= 'a' && letter <= 'f')
            unit = unit * 16 + letter - 'a' + 10;
        else
            return -1;
    }
    return unit;
}

/* From just past the opening quote. */
static TG_HOT void skip_string(tg_json *json)
{
    (void)take_stop(json); /* that quote, or white space before it */
    for (pass_plain_text(json); json->at < json->end; pass_plain_text(json)) {
        const char *stop = json->at;
        if (TG_LIKELY(*stop == '"')) {
            json->at++;
            return;
        }
        if (*stop == '\\' && json->end - stop > 1 && escapes[(uint8_t)stop[1]])
            json->at += 2;
        else if (unit_at(stop, json->end) >= 0)
            json->at += UNIT_LENGTH;
        else
            break;
    }
    fail(json, TG_JSON_MALFORMED);
}

static TG_HOT bool take_digits(tg_json *json)
{
    const char *start = json->at;
    while (json->at < json->end && *json->at >= '0' && *json->at <= '9')
        json->at++;
    return json->at > start;
}

static TG_HOT bool take_either(tg_json *json, char one, char other)
{
    if (json->at == json->end || (*json->at != one && *json->at != other))
        return false;
    json->at++;
    return true;
}

static TG_HOT bool take_number(tg_json *json)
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

static TG_HOT bool descend(tg_json *json)
{
    if (++json->depth > TG_JSON_DEPTH_MAX)
        fail(json, TG_JSON_TOO_DEEP);
    return json->fault == TG_JSON_FINE;
}

/* After an item or a member. False at the container's end, which it leaves, or at a fault. */
static TG_HOT bool take_comma(tg_json *json, char closer)
{
    if (take(json, ','))
        return true;
    if (!take(json, closer))
        fail(json, TG_JSON_MALFORMED);
    json->depth--;
    return false;
}

/* And the colon after it. */
static TG_HOT bool take_name(tg_json *json, tg_bytes *name)
{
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

static bool has_more(tg_json *json, char closer)
{
    const bool is_first = json->just_entered;
    json->just_entered = false;
    return json->fault == TG_JSON_FINE &&
           ((is_first && peek(json) != closer) || take_comma(json, closer));
}

bool tg_json_next_member(tg_json *json, tg_bytes *name)
{
    return has_more(json, '}') && take_name(json, name);
}

/* Any value but an object or an array. */
static TG_HOT void skip_scalar(tg_json *json, char first)
{
    if (first == '"') {
        json->at++;
        skip_string(json);
    } else if (!(first == 'n'   ? take_word(json, TG_LITERAL("null"))
                 : first == 't' ? take_word(json, TG_LITERAL("true"))
                 : first == 'f' ? take_word(json, TG_LITERAL("false"))
                                : take_number(json))) {
        fail(json, TG_JSON_MALFORMED);
    }
}

tg_bytes tg_json_skip(tg_json *json)
{
    tg_json local = *json;
    (void)peek(&local);
    const char *start = local.at;
    char closer = 0;                   /* of the innermost container that it has entered */
    char outer[TG_JSON_DEPTH_MAX + 1]; /* by depth, the closer of the one around that */
    do {
        tg_bytes name;
        if (closer == '}')
            (void)take_name(&local, &name);
        const char first = peek(&local);
        if (first == '{' || first == '[') {
            local.at++;
            if (!descend(&local))
                break;
            outer[local.depth] = closer;
            closer = first == '{' ? '}' : ']';
            if (peek(&local) != closer)
                continue;
        } else {
            skip_scalar(&local, first);
        }
        while (closer && !take_comma(&local, closer))
            closer = outer[local.depth + 1];
    } while (closer);
    *json = local;
    return (tg_bytes){start, (size_t)(local.at - start)};
}

static bool enter(tg_json *json, char opener)
{
    const bool is_there = take(json, opener);
    if (is_there)
        json->just_entered = descend(json);
    else if (!tg_bytes_equal(tg_json_skip(json), TG_LITERAL("null")))
        fail(json, TG_JSON_WRONG_TYPE);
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

/* Reads the escape or the surrogate pair at `*at`. Half a pair becomes U+FFFD, as in .NET. */
static int32_t take_code_point(const char **at, const char *end)
{
    const int32_t unit = unit_at(*at, end);
    if (unit < 0) {
        *at += 2;
        return escapes[(uint8_t)(*at)[-1]];
    }
    *at += UNIT_LENGTH;
    if (unit < HIGH_SURROGATE || unit > 0xdfff)
        return unit;
    const int32_t low = unit_at(*at, end);
    if (unit >= LOW_SURROGATE || (low & SURROGATE_MASK) != LOW_SURROGATE)
        return REPLACEMENT_CHARACTER;
    *at += UNIT_LENGTH;
    return 0x10000 + ((unit - HIGH_SURROGATE) << 10) + (low - LOW_SURROGATE);
}

/* `written` is the inside of a string that has been checked. Its text is never longer. */
static tg_bytes unescape(tg_bytes written, tg_buf *out)
{
    char *text = tg_buf_reserve(out, written.len + 1);
    for (const char *at = written.data, *end = at + written.len; at < end;) {
        if (*at == '\\')
            text += UTF8_putc((uint8_t *)text, 4, (unsigned long)take_code_point(&at, end));
        else
            *text++ = *at++;
    }
    out->len = (size_t)(text - out->data);
    return tg_buf_bytes(out);
}

bool tg_json_name_is(tg_bytes written, const char *wanted)
{
    if (TG_LIKELY(written.len <= strlen(wanted) || !memchr(written.data, '\\', written.len)))
        return tg_bytes_is_nocase(written, wanted);
    tg_buf name = {0};
    const bool matches = tg_bytes_is_nocase(unescape(written, &name), wanted);
    tg_buf_fini(&name);
    return matches;
}

tg_json_fault tg_json_finish(tg_json *json)
{
    (void)peek(json);
    if (json->at != json->end)
        fail(json, TG_JSON_MALFORMED);
    return json->fault;
}
