/* What one processor has done, and how it stands. Its core writes, with no locked instruction; any
 * thread may read, and the writer never waits for it. */
#ifndef TG_DELIVERY_STATS_H
#define TG_DELIVERY_STATS_H

#include "base/bytes.h"

#include <stdatomic.h>
#include <tripgate/status.h>

/* How a received message leaves the processor. */
typedef enum tg_fate {
    TG_FATE_COMPLETED,
    TG_FATE_DEAD_LETTERED,
    TG_FATE_RESCHEDULED, /* completed, after a retry copy took its place */
    TG_FATE_HANDED_BACK,
    TG_FATE_LOST, /* its lock or link went away, so the broker will deliver it again */
    TG_FATE_COUNT,
} tg_fate;

typedef _Atomic uint64_t tg_counter;

/* Release and acquire: a reader that sees a message's fate then sees its arrival too. */
static inline void tg_counter_set(tg_counter *counter, uint64_t value)
{
    atomic_store_explicit(counter, value, memory_order_release);
}

static inline uint64_t tg_counter_read(const tg_counter *counter)
{
    return atomic_load_explicit(counter, memory_order_acquire);
}

static inline void tg_counter_add(tg_counter *counter, uint64_t amount)
{
    tg_counter_set(counter, atomic_load_explicit(counter, memory_order_relaxed) + amount);
}

enum {
    TG_BUCKETS = 20,
    TG_REASONS_MAX = 32,
    TG_REASON_TEXT_MAX = 64,
};

/* Each bucket's upper bound, rising. The last is TG_NEVER. */
extern const uint64_t tg_bucket_bounds_ns[TG_BUCKETS];

typedef struct tg_histogram {
    tg_counter buckets[TG_BUCKETS];
    _Atomic double sum_seconds;
} tg_histogram;

/* One sample that stands for `weight` observations. */
void tg_histogram_add(tg_histogram *histogram, uint64_t span_ns, uint64_t weight);

/* Counts by a text that handlers choose, so bounded: texts are cut, and those that come after the
 * table has filled count as `others`. A reader may use the first `used` rows. */
typedef struct tg_reasons {
    tg_counter used, others;
    struct tg_reason {
        tg_counter count;
        char text[TG_REASON_TEXT_MAX + 1];
    } rows[TG_REASONS_MAX];
} tg_reasons;

void tg_reasons_add(tg_reasons *reasons, tg_bytes text, uint64_t amount);

/* The latest of a kind of remark. One writer at a time; a reader that meets it tries again. */
typedef struct tg_bulletin {
    tg_counter version; /* odd during a write */
    tg_counter words[sizeof(tg_remark) / sizeof(uint64_t)];
} tg_bulletin;

void tg_bulletin_post(tg_bulletin *bulletin, int64_t unix_ms, const char *kind, const char *text);

/* Replaces `latest` if the bulletin has a later remark. */
void tg_bulletin_read(const tg_bulletin *bulletin, tg_remark *latest);

/* One source's part of the first counters below. */
typedef struct tg_source_stats {
    tg_counter received;
    tg_counter fates[TG_FATE_COUNT];
    tg_counter verdicts[TG_VERDICT_COUNT];
} tg_source_stats;

typedef struct tg_stats {
    tg_source_stats *sources; /* in the policy's order; a stage's own count as the first */
    tg_counter received;
    tg_counter fates[TG_FATE_COUNT];
    tg_counter verdicts[TG_VERDICT_COUNT];
    tg_counter locks_lost;
    tg_counter duplicates;      /* that the inbox knew */
    tg_counter stage_counts[4]; /* whose meanings the stage gives */

    /* As of the end of the last turn. */
    tg_counter in_flight, backing_off, credit, buffered_bytes;
    tg_counter last_received_ns; /* 0 before the first message */
    tg_counter sessions_awaited;
    tg_counter attached; /* 1 if every source is, or needs no link now */

    /* Written by whoever drives the processor. */
    tg_counter pulse_ns;  /* when its loop last showed life; 0 while there is no loop */
    tg_counter connected; /* 0 or 1 */
    tg_counter uses_uring;
    tg_counter reconnects, broker_throttles;
    tg_counter token_expiry_ms;

    tg_histogram message_age, handler_time, settle_time;
    tg_reasons dead_letter_reasons;
    tg_bulletin handler_error, broker_error;
} tg_stats;

#endif
