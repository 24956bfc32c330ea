/* Takes log records from any thread and writes them on its own, so a blocked log stalls nobody. */
#ifndef TG_OPS_LOG_WRITER_H
#define TG_OPS_LOG_WRITER_H

#include "base/log.h"

typedef struct tg_log_writer tg_log_writer;

typedef enum tg_log_format {
    TG_LOG_FORMAT_AUTO, /* text on a terminal, else JSON */
    TG_LOG_FORMAT_TEXT,
    TG_LOG_FORMAT_JSON,
} tg_log_format;

/* Records go to `sink` or, if that is NULL, to standard error in `format`. */
TG_MUST_USE tg_log_writer *tg_log_writer_new(tg_log_format format, tg_log_fn sink, void *context,
                                             tg_error *error);

/* Writes what is queued, giving up on a blocked standard error after a second. NULL is allowed. */
void tg_log_writer_free(tg_log_writer *writer);

/* A tg_log_fn whose context is the writer. Any thread; it copies and never blocks. When the queue
 * is full the record is dropped, and the count of those is logged later. */
void tg_log_writer_post(const tg_log_record *record, void *writer);

/* A tg_log for one thread that posts to this writer, with no core number. The thread must set its
 * `sched` before logging. */
static inline tg_log tg_log_into(tg_log_writer *writer, tg_log_level level)
{
    return (tg_log){.sink = tg_log_writer_post, .sink_context = writer, .level = level, .core = -1};
}

#endif
