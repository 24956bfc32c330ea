#include "ops/log_writer.h"

#include "base/mailbox.h"
#include "base/pool.h"
#include "ops/log_format.h"

#include <errno.h>
#include <poll.h>
#include <semaphore.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum {
    QUEUE_MAX = 4096
};

struct tg_log_writer {
    tg_mailbox mailbox;
    sem_t wakeups;
    atomic_uint queued;
    atomic_ulong dropped;
    atomic_bool closing;
    /* Set by the thread when it ends, and by tg_log_writer_free(), which may have stopped waiting
     * for the thread. Whichever comes second frees the writer. */
    atomic_bool let_go;
    pthread_t thread;
    tg_log_fn sink;
    void *context;
    bool text, colour;
    tg_buf line;
};

typedef struct entry {
    tg_mail mail;
    tg_log_writer *writer;
    tg_log_record record;
    char text[];
} entry;

/* Not through stdio: a thread that is stuck there would hold a lock that exit() needs. */
static void write_line(tg_bytes line)
{
    while (line.len > 0) {
        const ssize_t written = write(STDERR_FILENO, line.data, line.len);
        if (written > 0)
            line = (tg_bytes){line.data + written, line.len - (size_t)written};
        else if (written < 0 && errno == EAGAIN)
            (void)poll(&(struct pollfd){.fd = STDERR_FILENO, .events = POLLOUT}, 1, -1);
        else if (written == 0 || errno != EINTR)
            return;
    }
}

static void emit(tg_log_writer *writer, const tg_log_record *record)
{
    if (writer->sink) {
        writer->sink(record, writer->context);
        return;
    }
    if (atomic_load(&writer->let_go))
        return;
    writer->line.len = 0;
    if (writer->text)
        tg_log_format_text(&writer->line, record, writer->colour);
    else
        tg_log_format_json(&writer->line, record);
    write_line(tg_buf_bytes(&writer->line));
}

static void open_entry(tg_mail *mail)
{
    entry *opened = TG_CONTAINER_OF(mail, entry, mail);
    emit(opened->writer, &opened->record);
    atomic_fetch_sub(&opened->writer->queued, 1);
    free(opened);
}

static void report_dropped(tg_log_writer *writer)
{
    const unsigned long dropped = atomic_exchange(&writer->dropped, 0);
    if (dropped == 0)
        return;
    char text[96];
    (void)snprintf(text, sizeof text, "Dropped %lu log records while the log was blocked", dropped);
    emit(writer, &(tg_log_record){
                     .unix_ms = tg_unix_ms(),
                     .level = TG_LOG_WARNING,
                     .core = -1,
                     .event = "log_dropped",
                     .text = text,
                 });
}

static void destroy(tg_log_writer *writer)
{
    sem_destroy(&writer->wakeups);
    tg_buf_fini(&writer->line);
    free(writer);
}

static void *serve(void *argument)
{
    tg_log_writer *writer = argument;
    for (bool closing = false; !closing;) {
        sem_wait(&writer->wakeups);
        closing = atomic_load(&writer->closing);
        tg_mailbox_drain(&writer->mailbox);
        report_dropped(writer);
    }
    if (atomic_exchange(&writer->let_go, true))
        destroy(writer);
    return NULL;
}

static void wake(tg_mailbox *mailbox)
{
    sem_post(&TG_CONTAINER_OF(mailbox, tg_log_writer, mailbox)->wakeups);
}

tg_log_writer *tg_log_writer_new(tg_log_format format, tg_log_fn sink, void *context,
                                 tg_error *error)
{
    const bool terminal = isatty(STDERR_FILENO);
    tg_log_writer *writer = tg_calloc_aligned(1, sizeof *writer);
    writer->mailbox.wake = wake;
    writer->sink = sink;
    writer->context = context;
    writer->text = format == TG_LOG_FORMAT_AUTO ? terminal : format == TG_LOG_FORMAT_TEXT;
    writer->colour = terminal && tg_bytes_of(getenv("NO_COLOR")).len == 0 &&
                     !tg_bytes_is(tg_bytes_of(getenv("TERM")), "dumb");
    sem_init(&writer->wakeups, 0, 0);
    if (tg_thread_start(&writer->thread, "tripgate-log", NULL, serve, writer, error))
        return writer;
    destroy(writer);
    return NULL;
}

void tg_log_writer_free(tg_log_writer *writer)
{
    if (!writer)
        return;
    atomic_store(&writer->closing, true);
    sem_post(&writer->wakeups);
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec++;
    /* A sink is always waited for, since its context may not outlive this call. */
    const int late = writer->sink ? pthread_join(writer->thread, NULL)
                                  : pthread_timedjoin_np(writer->thread, NULL, &deadline);
    if (late)
        pthread_detach(writer->thread);
    if (atomic_exchange(&writer->let_go, true))
        destroy(writer);
}

void tg_log_writer_post(const tg_log_record *record, void *writer)
{
    tg_log_writer *self = writer;
    if (atomic_fetch_add(&self->queued, 1) >= QUEUE_MAX) {
        atomic_fetch_sub(&self->queued, 1);
        atomic_fetch_add(&self->dropped, 1);
        return;
    }
    tg_log_record copy = *record;
    const char **const texts[] = {&copy.text,       &copy.route,      &copy.source,
                                  &copy.message_id, &copy.session_id, &copy.trace_id};
    size_t size = 0;
    for (size_t i = 0; i < TG_COUNT_OF(texts); i++)
        size += tg_bytes_of(*texts[i]).len + 1;
    entry *posted = tg_calloc(1, sizeof *posted + size);
    char *next = posted->text;
    for (size_t i = 0; i < TG_COUNT_OF(texts); i++) {
        const size_t length = tg_bytes_of(*texts[i]).len;
        if (*texts[i])
            *texts[i] = memcpy(next, *texts[i], length);
        next += length + 1;
    }
    posted->mail.open = open_entry;
    posted->writer = self;
    posted->record = copy;
    tg_mailbox_post(&self->mailbox, &posted->mail);
}
