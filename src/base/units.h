/* Durations, sizes and counts as people write them. Any thread. Letter case and spaces around a
 * number do not matter. A failure is TG_ERROR_INVALID, quotes the text and leaves the result
 * unchanged. */
#ifndef TG_BASE_UNITS_H
#define TG_BASE_UNITS_H

#include "base/bytes.h"

/* 500ms, 1.5s, 2m, 1h30m, or [DAYS.]HH:MM:SS[.FRACTION]. Only 0 may go without a unit. */
TG_MUST_USE bool tg_duration_parse(tg_bytes text, uint64_t *ns, tg_error *error);

/* Bytes: 4096, 64KiB or 1.5GiB. K, M and G count in 1024s too; kB, MB and GB in 1000s. */
TG_MUST_USE bool tg_size_parse(tg_bytes text, uint64_t *bytes, tg_error *error);

/* A whole number: 5000, 5_000, 5k or 1.5M. */
TG_MUST_USE bool tg_count_parse(tg_bytes text, uint64_t *count, tg_error *error);

/* A number with no sign or exponent, such as 0.25, whatever the locale. */
TG_MUST_USE bool tg_decimal_parse(tg_bytes text, double *number, tg_error *error);

/* On, true, yes or 1; off, false, no, 0, never or none. */
TG_MUST_USE bool tg_switch_parse(tg_bytes text, bool *on, tg_error *error);

/* `tg_duration_text(ns).text` lasts until the end of the statement. */
typedef struct tg_unit_text {
    char text[32];
} tg_unit_text;

/* Forms that the parsers read, rounded for people: 500ms, 1.25s, 1m30s; 512B, 1.5MiB. */
tg_unit_text tg_duration_text(uint64_t ns);
tg_unit_text tg_size_text(uint64_t bytes);

/* In whole milliseconds, for a span that was measured or has jitter in it. */
static inline tg_unit_text tg_wait_text(uint64_t ns)
{
    return tg_duration_text(ns - ns % TG_MILLISECOND);
}

#endif
