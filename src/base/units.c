#include "base/units.h"

#include <inttypes.h>
#include <stdio.h>

#define HOUR (60 * TG_MINUTE)
#define DAY (24 * HOUR)
#define GIB (UINT64_C(1) << 30)
#define BILLION UINT64_C(1000000000)

enum {
    QUOTE_MAX = 40
};

/* Wide enough that no sum or product of two 64-bit numbers overflows. */
__extension__ typedef unsigned __int128 wide;

typedef struct unit {
    const char *names; /* separated by commas; an empty name lets the unit be left out */
    uint64_t scale;
} unit;

typedef struct measure {
    const char *what, *advice;
    unit units[8];
} measure;

static const measure durations = {
    "a duration",
    "give a number and a unit (ms, s, m, h or d), as in 500ms or 1h30m, or HH:MM:SS",
    {{"d,day,days", DAY},
     {"h,hr,hour,hours", HOUR},
     {"m,min,mins,minute,minutes", TG_MINUTE},
     {"s,sec,secs,second,seconds", TG_SECOND},
     {"ms,msec,millisecond,milliseconds", TG_MILLISECOND},
     {"us,\u00b5s,usec", TG_MICROSECOND},
     {"ns", 1}},
};

static const measure sizes = {
    "a size",
    "give bytes, or a number and a unit (KiB, MiB or GiB), as in 256MiB",
    {{",b,byte,bytes", 1},
     {"k,ki,kib", TG_KIB},
     {"m,mi,mib", TG_MIB},
     {"g,gi,gib", GIB},
     {"kb", 1000},
     {"mb", 1000000},
     {"gb", BILLION}},
};

static const measure counts = {
    "a whole number",
    "give digits, as in 5000",
    {{"", 1}, {"k", 1000}, {"m", 1000000}},
};

static const measure decimals = {"a number", "give digits, as in 50 or 0.25", {{"", BILLION}}};

static bool is_digit(char c)
{
    return c >= '0' && c <= '9';
}

static tg_bytes take(tg_bytes *text, size_t length)
{
    const tg_bytes taken = {text->data, length};
    *text = (tg_bytes){text->data + length, text->len - length};
    return taken;
}

static bool take_char(tg_bytes *text, char c)
{
    return text->len > 0 && text->data[0] == c && take(text, 1).len;
}

static wide take_digit(tg_bytes *text)
{
    return (unsigned)take(text, 1).data[0] - '0';
}

/* False if there is no digit. A number that is too large comes out as 2^64. */
static bool take_whole(tg_bytes *text, wide *whole)
{
    const size_t before = text->len;
    *whole = 0;
    while (text->len > 0 && is_digit(text->data[0])) {
        *whole = *whole * 10 + take_digit(text);
        *whole = TG_MIN(*whole, (wide)UINT64_MAX + 1);
        if (text->len > 1 && is_digit(text->data[1]))
            take_char(text, '_');
    }
    return text->len < before;
}

/* In billionths; finer digits are dropped. */
static bool take_number(tg_bytes *text, wide *billionths)
{
    bool found = take_whole(text, billionths);
    *billionths *= BILLION;
    if (!take_char(text, '.'))
        return found;
    found = false;
    for (uint64_t place = BILLION / 10; text->len > 0 && is_digit(text->data[0]); place /= 10) {
        *billionths += (wide)place * take_digit(text);
        found = true;
    }
    return found;
}

/* 0 if what comes before the next digit is none of the units. */
static uint64_t take_scale(tg_bytes *text, const measure *of)
{
    size_t length = 0;
    while (length < text->len && !is_digit(text->data[length]))
        length++;
    const tg_bytes word = tg_bytes_trim(take(text, length));
    for (const unit *each = of->units; each->names; each++) {
        tg_bytes names = tg_bytes_of(each->names);
        do {
            const tg_bytes name = take(&names, strcspn(names.data, ","));
            if (name.len == word.len && strncasecmp(name.data, word.data, word.len) == 0)
                return each->scale;
        } while (take_char(&names, ','));
    }
    return 0;
}

/* A number and its unit, in billionths of the base unit. Returns the unit's scale, or 0. */
static uint64_t take_quantity(tg_bytes *text, const measure *of, wide *billionths)
{
    if (!take_number(text, billionths))
        return 0;
    const uint64_t scale = take_scale(text, of);
    if (scale > 0)
        *billionths = TG_MIN(*billionths, ((wide)UINT64_MAX + 1) * BILLION / scale + 1) * scale;
    return scale;
}

static bool conclude(bool well_formed, wide billionths, tg_bytes text, const measure *of,
                     uint64_t *result, tg_error *error)
{
    text = tg_bytes_cut(text, QUOTE_MAX);
    if (!well_formed)
        return tg_fail(error, TG_ERROR_INVALID, "\"%.*s\" is not %s: %s", TG_BYTES_ARGS(text),
                       of->what, of->advice);
    if (billionths / BILLION > UINT64_MAX)
        return tg_fail(error, TG_ERROR_INVALID, "\"%.*s\" is too large", TG_BYTES_ARGS(text));
    *result = (uint64_t)(billionths / BILLION);
    return true;
}

/* The form of a .NET TimeSpan, which Azure's settings use. */
static bool read_clock(tg_bytes text, wide *ns)
{
    wide days = 0;
    wide hours = 0;
    wide minutes = 0;
    if (!take_whole(&text, &hours))
        return false;
    if (take_char(&text, '.')) {
        days = hours;
        if (!take_whole(&text, &hours) || hours >= 24)
            return false;
    }
    if (!take_char(&text, ':') || !take_whole(&text, &minutes) || minutes >= 60 ||
        !take_char(&text, ':') || !take_number(&text, ns) || *ns >= TG_MINUTE || text.len > 0)
        return false;
    *ns += days * DAY + hours * HOUR + minutes * TG_MINUTE;
    *ns = TG_MIN(*ns, (wide)UINT64_MAX + 1);
    return true;
}

/* Larger units come first, and each only once. */
static bool read_duration(tg_bytes text, wide *billionths)
{
    uint64_t previous = UINT64_MAX;
    do {
        wide part = 0;
        const uint64_t scale = take_quantity(&text, &durations, &part);
        if (scale == 0 || scale >= previous)
            return false;
        previous = scale;
        *billionths += part;
    } while (text.len > 0);
    return true;
}

bool tg_duration_parse(tg_bytes text, uint64_t *ns, tg_error *error)
{
    text = tg_bytes_trim(text);
    wide clock_ns = 0;
    if (tg_bytes_is(text, "0") || read_clock(text, &clock_ns))
        return conclude(true, clock_ns * BILLION, text, &durations, ns, error);
    wide billionths = 0;
    const bool well_formed = read_duration(text, &billionths);
    return conclude(well_formed, billionths, text, &durations, ns, error);
}

static bool parse_quantity(tg_bytes text, const measure *of, uint64_t *result, tg_error *error)
{
    text = tg_bytes_trim(text);
    tg_bytes rest = text;
    wide billionths = 0;
    const uint64_t scale = take_quantity(&rest, of, &billionths);
    /* Bytes and counts have no fractions, and 1.000 may be meant as a thousand: refuse it. */
    const bool split = scale == 1 && memchr(text.data, '.', text.len);
    return conclude(scale > 0 && rest.len == 0 && !split, billionths, text, of, result, error);
}

bool tg_size_parse(tg_bytes text, uint64_t *bytes, tg_error *error)
{
    return parse_quantity(text, &sizes, bytes, error);
}

bool tg_count_parse(tg_bytes text, uint64_t *count, tg_error *error)
{
    return parse_quantity(text, &counts, count, error);
}

bool tg_decimal_parse(tg_bytes text, double *number, tg_error *error)
{
    uint64_t billionths = 0;
    if (!parse_quantity(text, &decimals, &billionths, error))
        return false;
    *number = (double)billionths / (double)BILLION;
    return true;
}

/* With up to two decimals. */
static tg_unit_text scaled_text(uint64_t amount, uint64_t scale, const char *name)
{
    const wide hundredths = ((wide)amount * 100 + scale / 2) / scale;
    const unsigned fraction = (unsigned)(hundredths % 100);
    char point[4] = "";
    if (fraction > 0)
        (void)snprintf(point, fraction % 10 ? 4 : 3, ".%02u", fraction);
    tg_unit_text result;
    (void)snprintf(result.text, sizeof result.text, "%" PRIu64 "%s%s", (uint64_t)(hundredths / 100),
                   point, name);
    return result;
}

tg_unit_text tg_duration_text(uint64_t ns)
{
    if (ns < TG_MICROSECOND)
        return scaled_text(ns, 1, ns ? "ns" : "s");
    if (ns < TG_MILLISECOND)
        return scaled_text(ns, TG_MICROSECOND, "us");
    if (ns < TG_SECOND)
        return scaled_text(ns, TG_MILLISECOND, "ms");
    if (ns < TG_MINUTE)
        return scaled_text(ns, TG_SECOND, "s");

    tg_unit_text result = {""};
    size_t length = 0;
    uint64_t seconds = ns / TG_SECOND + (ns % TG_SECOND >= TG_SECOND / 2);
    for (const unit *each = durations.units; seconds > 0; each++) {
        const uint64_t scale = each->scale / TG_SECOND;
        if (seconds >= scale)
            length += (size_t)snprintf(result.text + length, sizeof result.text - length,
                                       "%" PRIu64 "%c", seconds / scale, each->names[0]);
        seconds %= scale;
    }
    return result;
}

tg_unit_text tg_size_text(uint64_t bytes)
{
    if (bytes < TG_KIB)
        return scaled_text(bytes, 1, "B");
    if (bytes < TG_MIB)
        return scaled_text(bytes, TG_KIB, "KiB");
    if (bytes < GIB)
        return scaled_text(bytes, TG_MIB, "MiB");
    return scaled_text(bytes, GIB, "GiB");
}

bool tg_switch_parse(tg_bytes text, bool *on, tg_error *error)
{
    static const struct {
        const char *word;
        bool on;
    } words[] = {{"on", true},     {"true", true},   {"yes", true}, {"1", true},
                 {"off", false},   {"false", false}, {"no", false}, {"0", false},
                 {"never", false}, {"none", false}};
    for (size_t i = 0; i < TG_COUNT_OF(words); i++) {
        if (tg_bytes_is_nocase(tg_bytes_trim(text), words[i].word)) {
            *on = words[i].on;
            return true;
        }
    }
    text = tg_bytes_cut(text, QUOTE_MAX);
    return tg_fail(error, TG_ERROR_INVALID, "\"%.*s\" is neither on nor off", TG_BYTES_ARGS(text));
}
