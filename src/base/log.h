/* One thread's handle on the log, with a rate limit per event. Never log a body or a secret. */
#ifndef TG_BASE_LOG_H
#define TG_BASE_LOG_H

#include "base/sched.h"

enum {
    TG_LOG_BURST = 10,  /* the most records of one event in each TG_LOG_PERIOD_NS */
    TG_LOG_EVENTS = 64, /* different events that get a limit of their own */
    TG_LOG_TEXT_MAX = 1024,
};
#define TG_LOG_PERIOD_NS (10 * TG_SECOND)

/* Owner thread only. Fill in the first six fields and zero the rest. */
typedef struct tg_log {
    const tg_sched *sched;
    tg_log_fn sink; /* must not block; NULL drops everything */
    void *sink_context;
    tg_log_level level;
    int core;
    const char *route; /* or NULL */
    struct tg_log_limit {
        const char *event;
        uint64_t period_end_ns;
        uint32_t written, suppressed;
    } limits[TG_LOG_EVENTS];
} tg_log;

/* `event` is a string literal in snake_case. `log` may be NULL. */
TG_PRINTF(4)
void tg_log_write(tg_log *log, tg_log_level level, const char *event, const char *format, ...);

/* What a record is about. Any may be NULL. */
typedef struct tg_log_subject {
    const char *source, *message_id, *session_id, *trace_id;
} tg_log_subject;

TG_PRINTF(5)
void tg_log_write_about(tg_log *log, const tg_log_subject *subject, tg_log_level level,
                        const char *event, const char *format, ...);

#endif
