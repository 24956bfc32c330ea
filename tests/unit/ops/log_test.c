#include "ops/log_format.h"
#include "ops/log_writer.h"

#include <criterion/criterion.h>
#include <fcntl.h>
#include <semaphore.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static tg_log_record record_of(const char *text)
{
    return (tg_log_record){.unix_ms = 86400007,
                           .level = TG_LOG_WARNING,
                           .core = 1,
                           .event = "test",
                           .text = text,
                           .suppressed = 2};
}

Test(log, lines_are_harmless)
{
    setenv("TZ", "UTC", 1);
    tzset();
    tg_buf line = {0};
    tg_log_record record = record_of("caf\xc3\xa9 \"\n\033[2J\xc2\x9b\xe2\x80\xa8");
    tg_log_format_text(&line, &record, false);
    cr_assert_str_eq(line.data, "00:00:00.007 WARN  caf\xc3\xa9 \"\\x0a\\x1b[2J\\xc2\\x9b"
                                "\\xe2\\x80\\xa8 [test, core 1, 2 more suppressed]\n");
    line.len = 0;
    record = record_of("\"cut\" \xe2\x80");
    tg_log_format_json(&line, &record);
    cr_assert(tg_bytes_is(tg_buf_bytes(&line),
                          "{\"time\":\"1970-01-02T00:00:00.007Z\",\"level\":\"warning\","
                          "\"event\":\"test\",\"message\":\"\\\"cut\\\" \\\\xe2\\\\x80\","
                          "\"core\":1,\"suppressed\":2}\n"));
    tg_buf_fini(&line);
}

typedef struct slow_sink {
    sem_t gate;
    unsigned long written, dropped;
} slow_sink;

static void take_slowly(const tg_log_record *record, void *context)
{
    slow_sink *sink = context;
    sem_wait(&sink->gate);
    sem_post(&sink->gate);
    if (strcmp(record->event, "log_dropped") == 0)
        sink->dropped += strtoul(record->text + strlen("Dropped "), NULL, 10);
    else
        sink->written++;
}

static void post_many(tg_log_writer *writer)
{
    const tg_log_record record = record_of("text");
    for (int i = 0; i < 5000; i++)
        tg_log_writer_post(&record, writer);
}

Test(log, a_blocked_sink_stalls_nobody_and_the_loss_is_counted)
{
    slow_sink sink = {0};
    sem_init(&sink.gate, 0, 0);
    tg_log_writer *writer = tg_log_writer_new(TG_LOG_FORMAT_AUTO, take_slowly, &sink, NULL);
    post_many(writer);
    sem_post(&sink.gate);
    tg_log_writer_free(writer);
    cr_assert_gt(sink.dropped, 0);
    cr_assert_eq(sink.written + sink.dropped, 5000);
}

Test(log, a_blocked_standard_error_is_given_up_on)
{
    int ends[2];
    cr_assert_eq(pipe(ends), 0);
    cr_assert_gt(fcntl(ends[1], F_SETPIPE_SZ, 4096), 0);
    cr_assert_geq(dup2(ends[1], STDERR_FILENO), 0);
    tg_log_writer *writer = tg_log_writer_new(TG_LOG_FORMAT_AUTO, NULL, NULL, NULL);
    post_many(writer);
    tg_log_writer_free(writer);
    char start[9] = "";
    cr_assert_eq(read(ends[0], start, 8), 8);
    cr_assert_str_eq(start, "{\"time\":");
}
