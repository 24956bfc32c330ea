/* Does its own calendar arithmetic: each message has a timestamp or two to write, and gmtime_r()
 * takes a lock that all cores share. */
#include "base/time_text.h"

#include <inttypes.h>
#include <stdio.h>
#include <string.h>

enum {
    DAY_MS = 24 * 60 * 60 * 1000,
    ERA_DAYS = 146097,   /* 400 years, after which the calendar repeats */
    EPOCH_DAYS = 719468, /* from 1 March of the year 0 */
};

/* Rounds down, so that the remainder is never negative. */
static inline int64_t divide(int64_t number, int64_t divisor, uint32_t *remainder)
{
    const int64_t rest = number % divisor;
    *remainder = (uint32_t)(rest < 0 ? rest + divisor : rest);
    return number / divisor - (rest < 0);
}

static inline void put_two_digits(char *out, uint32_t number)
{
    out[0] = (char)('0' + number / 10);
    out[1] = (char)('0' + number % 10);
}

size_t tg_time_write(int64_t unix_ms, char out[static TG_TIME_TEXT_MAX])
{
    /* Years begin in March here, which puts the leap day last. */
    uint32_t ms, day;
    const int64_t era = divide(divide(unix_ms, DAY_MS, &ms) + EPOCH_DAYS, ERA_DAYS, &day);
    const uint32_t years = (day - day / 1460 + day / 36524 - day / (ERA_DAYS - 1)) / 365;
    day -= 365 * years + years / 4 - years / 100;
    const uint32_t months = (5 * day + 2) / 153;
    const int64_t year = era * 400 + years + (months >= 10);

    size_t length = 4;
    if (TG_LIKELY(year >= 0 && year <= 9999)) {
        put_two_digits(out, (uint32_t)year / 100);
        put_two_digits(out + 2, (uint32_t)year % 100);
    } else {
        length = (size_t)snprintf(out, TG_TIME_TEXT_MAX, "%+07" PRId64, year);
    }
    static const char form[20] = "-MM-DDThh:mm:ss.fffZ";
    char *rest = memcpy(out + length, form, sizeof form);
    put_two_digits(rest + 1, (months + 2) % 12 + 1);
    put_two_digits(rest + 4, day - (153 * months + 2) / 5 + 1);
    put_two_digits(rest + 7, ms / 3600000);
    put_two_digits(rest + 10, ms / 60000 % 60);
    put_two_digits(rest + 13, ms / 1000 % 60);
    put_two_digits(rest + 16, ms / 10 % 100);
    rest[18] = (char)('0' + ms % 10);
    return length + sizeof form;
}
