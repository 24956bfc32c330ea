#include "handlers/child.h"

#include "base/spawn.h"
#include "handlers/batch_json.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    READ_SIZE = 64 * 1024,
    LAST_READS_MAX = 16, /* enough for the largest pipe, which a grandchild may keep refilling */
    PRINTED_LINE_MAX = 64 * 1024, /* a longer line counts as several */
    LAST_WORDS_MAX = 512,
    LOGGED_LINES_PER_SECOND = 200,
};
#define FLOOD_BYTES (16 * TG_MIB)
#define FLOOD_PERIOD_NS (10 * TG_SECOND)

/* On the spawner's threads. */

static void close_if_open(int fd)
{
    if (fd >= 0)
        close(fd);
}

static bool fail_to(const char *what, tg_child *child)
{
    return tg_fail(&child->error, TG_ERROR_SYSTEM, "cannot %s: %s", what, tg_errno_text(errno));
}

static bool open_pipe(tg_child_pipe *pipe, int *far_end)
{
    int ends[2];
    if (pipe2(ends, O_CLOEXEC) != 0)
        return fail_to("make a pipe", pipe->child);
    pipe->fd = ends[0];
    *far_end = ends[1];
    return fcntl(pipe->fd, F_SETFL, O_NONBLOCK) == 0 || fail_to("set up a pipe", pipe->child);
}

/* Puts the body in a memory file. Unlike a pipe, that never blocks us, and the child may leave it
 * unread. */
static bool open_input(tg_child *child, int *fd)
{
    *fd = memfd_create("message", MFD_CLOEXEC);
    if (*fd < 0)
        return fail_to("make a file for the body", child);
    for (size_t at = 0; at < child->input.len;) {
        const ssize_t count = pwrite(*fd, child->input.data + at, child->input.len - at, (off_t)at);
        if (count < 0)
            return fail_to("store the body", child);
        at += (size_t)count;
    }
    return true;
}

/* If we are a container's process 1, the group's orphans have become our children, so wait for them
 * too. */
static void reap_group(pid_t pid)
{
    (void)waitpid(pid, NULL, 0);
    while (waitpid(-pid, NULL, 0) > 0) {
    }
}

static bool watch_exit(tg_child *child)
{
    child->pid_fd = (int)syscall(SYS_pidfd_open, child->pid, 0);
    if (child->pid_fd >= 0)
        return true;
    (void)fail_to("watch a process (pidfd_open)", child);
    kill(-child->pid, SIGKILL);
    reap_group(child->pid);
    return false;
}

static void spawn_process(tg_job *job)
{
    tg_child *child = TG_CONTAINER_OF(job, tg_child, spawn);
    int file = -1, output = -1, answers = -1;
    const bool ready = (child->input_fd >= 0 || open_input(child, &file)) &&
                       open_pipe(&child->output, &output) && open_pipe(&child->answers, &answers);
    const bool prints_result = child->parent->events->printed != NULL;
    const tg_spawn spawn = {
        .command = child->parent->command->text,
        .stdio = {TG_MAX(child->input_fd, file), prints_result ? answers : output, output},
        .third_fd = prints_result ? 0 : answers,
        .variables = child->variables,
    };
    if (!ready || !tg_spawn_start(&spawn, &child->pid, &child->error) || !watch_exit(child))
        child->pid = 0;
    close_if_open(file);
    close_if_open(output);
    close_if_open(answers);
    tg_mailbox_post(tg_loop_mailbox(child->parent->loop), &child->spawned);
}

typedef struct reaping {
    tg_job job;
    pid_t pid;
} reaping;

static void reap_later(tg_job *job)
{
    reaping *group = TG_CONTAINER_OF(job, reaping, job);
    reap_group(group->pid);
    free(group);
}

/* On the core. */

/* Bypasses tg_log_write(), whose limit of TG_LOG_BURST records is too low for a handler's own
 * log. */
static void log_line(tg_child *child, tg_bytes line)
{
    tg_parent *parent = child->parent;
    const tg_log *log = parent->log;
    if (!log || !log->sink || log->level > TG_LOG_INFO || line.len == 0)
        return;
    if (parent->sched->now_ns >= parent->log_period_end_ns) {
        parent->log_period_end_ns = parent->sched->now_ns + TG_SECOND;
        parent->lines_logged = 0;
    }
    if (parent->lines_logged == LOGGED_LINES_PER_SECOND) {
        parent->lines_dropped++;
        return;
    }
    char text[TG_LOG_TEXT_MAX];
    (void)snprintf(text, sizeof text, "[%d] %.*s", (int)child->pid, TG_BYTES_ARGS(line));
    const tg_log_record record = {
        .unix_ms = tg_sched_unix_ms(parent->sched),
        .level = TG_LOG_INFO,
        .core = log->core,
        .route = log->route,
        .event = "handler_output",
        .text = text,
        .suppressed = parent->lines_dropped,
    };
    parent->lines_logged++;
    parent->lines_dropped = 0;
    log->sink(&record, log->sink_context);
}

static void take_line(tg_child_pipe *pipe, tg_bytes line)
{
    tg_child *child = pipe->child;
    if (pipe == &child->output) {
        line.len -= line.len && line.data[line.len - 1] == '\r';
        log_line(child, line);
    } else if (line.len > TG_RESULTS_MAX) {
        tg_child_punish(child, "BadReply", "wrote a line of over 4MiB to descriptor 3");
    } else if (!child->offence && (line = tg_bytes_trim(line)).len) {
        child->parent->events->answered(child, line);
    }
}

static void split_lines(tg_child_pipe *pipe, tg_bytes bytes)
{
    const size_t limit = pipe == &pipe->child->output ? PRINTED_LINE_MAX : TG_RESULTS_MAX;
    for (tg_bytes line; tg_command_take_line(&pipe->line, &bytes, limit, &line);)
        take_line(pipe, line);
}

static void keep_last_words(tg_buf *words, tg_bytes bytes)
{
    const size_t taken = TG_MIN(bytes.len, LAST_WORDS_MAX);
    const size_t kept = TG_MIN(words->len, LAST_WORDS_MAX - taken);
    if (kept)
        memmove(words->data, words->data + words->len - kept, kept);
    words->len = kept;
    tg_buf_append(words, (tg_bytes){bytes.data + bytes.len - taken, taken});
}

static void guard_against_flood(tg_child *child, size_t count)
{
    const uint64_t now_ns = child->parent->sched->now_ns;
    if (child->recent_bytes == 0 || now_ns >= child->recent_until_ns) {
        child->recent_bytes = 0;
        child->recent_until_ns = now_ns + FLOOD_PERIOD_NS;
    }
    child->recent_bytes += count;
    if (child->recent_bytes > FLOOD_BYTES)
        tg_child_punish(child, "OutputFlood", "printed over 16MiB within 10s");
}

/* As read(2). */
static ssize_t read_pipe(tg_child_pipe *pipe)
{
    char bytes[READ_SIZE];
    const ssize_t count = read(pipe->fd, bytes, sizeof bytes);
    if (count <= 0)
        return count;
    const tg_bytes taken = {bytes, (size_t)count};
    const tg_child_events *events = pipe->child->parent->events;
    if (pipe == &pipe->child->answers && events->printed) {
        events->printed(pipe->child, taken);
        return count;
    }
    if (pipe == &pipe->child->output)
        keep_last_words(&pipe->child->last_words, taken);
    guard_against_flood(pipe->child, taken.len);
    split_lines(pipe, taken);
    return count;
}

static void on_readable(void *context, short events)
{
    (void)events;
    tg_child_pipe *pipe = context;
    pipe->watch = NULL;
    if (read_pipe(pipe) != 0)
        pipe->watch =
            tg_watch_start(pipe->child->parent->loop, pipe->fd, POLLIN, on_readable, pipe);
}

static void close_pipe(tg_child_pipe *pipe)
{
    if (pipe->fd < 0)
        return;
    if (pipe->watch)
        tg_watch_cancel(pipe->watch);
    pipe->watch = NULL;
    for (int reads = 0; reads < LAST_READS_MAX && read_pipe(pipe) > 0; reads++) {
    }
    split_lines(pipe, TG_LITERAL("\n"));
    close(pipe->fd);
}

static void on_exit_seen(void *context, short events)
{
    (void)events;
    tg_child *child = context;
    /* WNOWAIT leaves the child unreaped, so that its pid cannot be reused before we kill its
     * group. */
    (void)waitid(P_PID, (id_t)child->pid, &child->end, WEXITED | WNOHANG | WNOWAIT);
    close(child->pid_fd);
    close_pipe(&child->answers);
    close_pipe(&child->output);
    child->running = false;
    if (tg_child_succeeded(child)) {
        (void)waitpid(child->pid, NULL, WNOHANG);
    } else if (child->end.si_pid) {
        kill(-child->pid, SIGKILL);
        reaping *group = TG_NEW(reaping);
        *group = (reaping){.job.run = reap_later, .pid = child->pid};
        tg_pool_submit(child->parent->command->spawner, &group->job);
    }
    child->parent->events->ended(child);
}

static void on_spawned(tg_mail *mail)
{
    tg_child *child = TG_CONTAINER_OF(mail, tg_child, spawned);
    const tg_parent *parent = child->parent;
    if (!child->pid) {
        close_if_open(child->output.fd);
        close_if_open(child->answers.fd);
        parent->events->ended(child);
        return;
    }
    child->running = true;
    (void)tg_watch_start(parent->loop, child->pid_fd, POLLIN, on_exit_seen, child);
    child->output.watch =
        tg_watch_start(parent->loop, child->output.fd, POLLIN, on_readable, &child->output);
    child->answers.watch =
        tg_watch_start(parent->loop, child->answers.fd, POLLIN, on_readable, &child->answers);
    if (child->killed)
        tg_child_kill(child);
    if (parent->events->started)
        parent->events->started(child);
}

void tg_child_start(tg_child *child, tg_parent *parent, int input_fd, tg_bytes input,
                    const char *const *variables)
{
    tg_child_fini(child);
    *child = (tg_child){
        .parent = parent,
        .input_fd = input_fd,
        .input = input,
        .variables = variables,
        .spawn.run = spawn_process,
        .spawned.open = on_spawned,
        .output = {.child = child, .fd = -1},
        .answers = {.child = child, .fd = -1},
    };
    if (tg_pool_start(parent->command->spawner, &child->error))
        tg_pool_submit(parent->command->spawner, &child->spawn);
    else
        tg_mailbox_post(tg_loop_mailbox(parent->loop), &child->spawned);
}

void tg_child_kill(tg_child *child)
{
    child->killed = true;
    /* The second kill() reaches a child that has moved to another process group. */
    if (child->running) {
        kill(-child->pid, SIGKILL);
        kill(child->pid, SIGKILL);
    }
}

void tg_child_punish(tg_child *child, const char *kind, const char *text)
{
    if (child->killed)
        return;
    child->offence = kind;
    child->offence_text = text;
    tg_child_kill(child);
}

tg_child_ending tg_child_describe_end(const tg_child *child)
{
    tg_child_ending ending = {.verdict = TG_RETRY};
    const int status = child->end.si_status;
    const char *kind = NULL;
    tg_buf text = {0};
    if (!child->pid) {
        ending.verdict = TG_UNAVAILABLE;
        kind = "CannotStart";
        tg_buf_printf(&text, "did not start: %s", child->error.text);
    } else if (child->offence) {
        kind = child->offence;
        tg_buf_printf(&text, "%s, and was killed", child->offence_text);
    } else if (!child->end.si_pid) {
        kind = "ExitUnknown";
        tg_buf_printf(&text, "ended, but another part of this program took its exit status");
    } else {
        const bool exited = tg_child_exited(child);
        /* If there were more, they may begin inside a character. */
        const tg_bytes last_words =
            tg_bytes_tail(tg_buf_bytes(&child->last_words), LAST_WORDS_MAX - 1);
        char *words = tg_text_as_utf8(tg_bytes_trim(last_words));
        if (exited)
            ending.verdict = tg_exit_verdict(&child->parent->command->exits, (uint8_t)status);
        (void)snprintf(ending.kind, sizeof ending.kind, "%s%d", exited ? "Exit" : "Signal", status);
        tg_buf_printf(&text, "%s %d%s%s", exited ? "exited with status" : "was ended by signal",
                      status, *words ? ": " : "", words);
        free(words);
    }
    if (kind)
        (void)snprintf(ending.kind, sizeof ending.kind, "%s", kind);
    (void)snprintf(ending.text, sizeof ending.text, "%s", text.data);
    tg_buf_fini(&text);
    return ending;
}

void tg_child_fini(tg_child *child)
{
    tg_buf_fini(&child->output.line);
    tg_buf_fini(&child->answers.line);
    tg_buf_fini(&child->last_words);
}
