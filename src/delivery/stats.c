#include "delivery/stats.h"

#include <sched.h>
#include <stdio.h>
#include <stdlib.h>

#define US TG_MICROSECOND
#define MS TG_MILLISECOND

const uint64_t tg_bucket_bounds_ns[TG_BUCKETS] = {
    10 * US,          100 * US,  500 * US,       MS,        2500 * US,      5 * MS,
    10 * MS,          25 * MS,   50 * MS,        100 * MS,  250 * MS,       500 * MS,
    TG_SECOND,        2500 * MS, 10 * TG_SECOND, TG_MINUTE, 10 * TG_MINUTE, 60 * TG_MINUTE,
    1440 * TG_MINUTE, TG_NEVER,
};

void tg_histogram_add(tg_histogram *histogram, uint64_t span_ns, uint64_t weight)
{
    size_t bucket = 0;
    while (span_ns > tg_bucket_bounds_ns[bucket])
        bucket++;
    tg_counter_add(&histogram->buckets[bucket], weight);
    const double sum = atomic_load_explicit(&histogram->sum_seconds, memory_order_relaxed);
    atomic_store_explicit(&histogram->sum_seconds,
                          sum + (double)span_ns * (double)weight / (double)TG_SECOND,
                          memory_order_relaxed);
}

void tg_reasons_add(tg_reasons *reasons, tg_bytes text, uint64_t amount)
{
    text = tg_bytes_cut(text, TG_REASON_TEXT_MAX);
    const uint64_t used = tg_counter_read(&reasons->used);
    size_t row = 0;
    while (row < used && !tg_bytes_is(text, reasons->rows[row].text))
        row++;
    if (row == TG_REASONS_MAX) {
        tg_counter_add(&reasons->others, amount);
        return;
    }
    tg_counter_add(&reasons->rows[row].count, amount);
    if (row == used) {
        (void)snprintf(reasons->rows[row].text, sizeof reasons->rows[row].text, "%.*s",
                       TG_BYTES_ARGS(text));
        tg_counter_add(&reasons->used, 1);
    }
}

typedef union remark_words {
    tg_remark remark;
    uint64_t words[sizeof(tg_remark) / sizeof(uint64_t)];
} remark_words;

void tg_bulletin_post(tg_bulletin *bulletin, int64_t unix_ms, const char *kind, const char *text)
{
    char *whole = tg_format("%s%s%s", kind ? kind : "", kind ? ": " : "", text);
    remark_words copy = {.remark.unix_ms = unix_ms};
    tg_text_abridge(copy.remark.text, sizeof copy.remark.text, whole);
    free(whole);

    /* Each word is released, so a reader that sees one sees the odd version before it. */
    tg_counter_add(&bulletin->version, 1);
    for (size_t i = 0; i < TG_COUNT_OF(copy.words); i++)
        tg_counter_set(&bulletin->words[i], copy.words[i]);
    tg_counter_add(&bulletin->version, 1);
}

void tg_bulletin_read(const tg_bulletin *bulletin, tg_remark *latest)
{
    remark_words copy;
    for (;; sched_yield()) {
        const uint64_t version = tg_counter_read(&bulletin->version);
        for (size_t i = 0; i < TG_COUNT_OF(copy.words); i++)
            copy.words[i] = tg_counter_read(&bulletin->words[i]);
        if (version % 2 == 0 && version == tg_counter_read(&bulletin->version))
            break;
    }
    if (copy.remark.unix_ms > latest->unix_ms)
        *latest = copy.remark;
}
