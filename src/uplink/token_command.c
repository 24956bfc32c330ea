/* Tokens from a user's command, such as `az account get-access-token`. */
#include "base/secret.h"
#include "base/spawn.h"
#include "base/units.h"
#include "uplink/identity.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    OUTPUT,
    ERRORS,
    PIPES,
    READ_SIZE = 4096,
    /* The command's exit is polled for. The end of its output proves nothing: it may close its
     * pipes early, or leave children that hold them open. */
    EXIT_POLL_MS = 10,
};

typedef struct child {
    pid_t pid;
    struct pollfd waits[PIPES + 1]; /* the last is the fetch's stop_fd */
    tg_buf texts[PIPES];
    siginfo_t end; /* si_pid is 0 while it runs */
} child;

static bool start(child *command, const char *text, tg_error *error)
{
    /* tg_spawn_start() withholds IDENTITY_HEADER, but on Service Fabric a token command needs
     * it. */
    const char *header = getenv("IDENTITY_HEADER");
    char *variable = header ? tg_format("IDENTITY_HEADER=%s", header) : NULL;
    const char *const variables[] = {variable, NULL};
    tg_spawn spawn = {.command = text, .stdio = {-1, -1, -1}, .variables = variables};
    bool started = true;
    for (int i = 0; started && i < PIPES; i++) {
        int ends[2];
        started = pipe2(ends, O_CLOEXEC) == 0 ||
                  tg_fail(error, TG_ERROR_SYSTEM, "cannot make a pipe: %s", tg_errno_text(errno));
        if (started) {
            command->waits[i] = (struct pollfd){.fd = ends[0], .events = POLLIN};
            spawn.stdio[STDOUT_FILENO + i] = ends[1];
        }
    }
    started = started && tg_spawn_start(&spawn, &command->pid, error);
    tg_secret_free(variable);
    for (int fd = STDOUT_FILENO; fd <= STDERR_FILENO; fd++)
        if (spawn.stdio[fd] >= 0)
            close(spawn.stdio[fd]);
    return started;
}

static void read_pipe(child *command, int which)
{
    tg_buf *text = &command->texts[which];
    const ssize_t count =
        read(command->waits[which].fd, tg_buf_reserve(text, READ_SIZE), READ_SIZE);
    if (count <= 0) {
        close(command->waits[which].fd);
        command->waits[which].fd = -1;
    } else if (which == OUTPUT || text->len < READ_SIZE) {
        text->len += (size_t)count;
    }
}

/* Leaves the child unreaped, so that its process group is still ours to kill. */
static bool await_end(child *command, const tg_identity *identity, tg_fetch *fetch)
{
    for (;;) {
        if (waitid(P_PID, (id_t)command->pid, &command->end, WEXITED | WNOHANG | WNOWAIT) != 0) {
            /* A host program that ignores SIGCHLD leaves us only the output to judge by. */
            command->end = (siginfo_t){.si_code = CLD_EXITED};
            command->end.si_pid = command->pid;
        }
        const bool ended = command->end.si_pid != 0;
        const int ready = poll(command->waits, PIPES + 1, ended ? 0 : EXIT_POLL_MS);
        if (ended && ready == 0)
            return true;
        if (command->waits[PIPES].revents || tg_fetch_left_ms(fetch) == 0)
            return tg_fail(&fetch->error, TG_ERROR_TIMEOUT,
                           "%s did not finish within %s (--token-timeout)", identity->command_flag,
                           tg_duration_text(identity->timeout_ns).text);
        for (int i = 0; ready > 0 && i < PIPES; i++)
            if (command->waits[i].revents)
                read_pipe(command, i);
        if (command->texts[OUTPUT].len > TG_TOKEN_MAX)
            return tg_fail(&fetch->error, TG_ERROR_CREDENTIALS, "%s printed more than %s",
                           identity->command_flag, tg_size_text(TG_TOKEN_MAX).text);
    }
}

static bool judge(const child *command, const char *flag, tg_fetch *fetch)
{
    const bool exited = command->end.si_code == CLD_EXITED;
    if (exited && command->end.si_status == 0)
        return tg_token_read(&fetch->token, tg_buf_bytes(&command->texts[OUTPUT]), tg_unix_ms()) ||
               tg_fail(&fetch->error, TG_ERROR_CREDENTIALS,
                       "%s must print one token, or JSON with an accessToken, and "
                       "nothing else",
                       flag);
    tg_buf quote = {0};
    tg_token_quote_safely(&quote, tg_buf_bytes(&command->texts[ERRORS]), getenv("IDENTITY_HEADER"));
    tg_fail(&fetch->error, TG_ERROR_CREDENTIALS, "%s %s %d%s%s", flag,
            exited ? "exited with status" : "was ended by signal", command->end.si_status,
            quote.len > 0 ? ": " : "", quote.data);
    tg_buf_fini(&quote);
    return false;
}

bool tg_token_from_command(const tg_identity *identity, tg_fetch *fetch)
{
    child command = {.waits = {{.fd = -1}, {.fd = -1}, {.fd = fetch->stop_fd, .events = POLLIN}}};
    bool fetched = start(&command, identity->command, &fetch->error);
    if (fetched) {
        fetched = await_end(&command, identity, fetch);
        if (!fetched)
            kill(-command.pid, SIGKILL);
        waitpid(command.pid, NULL, 0);
        fetched = fetched && judge(&command, identity->command_flag, fetch);
    }
    for (int i = 0; i < PIPES; i++) {
        if (command.waits[i].fd >= 0)
            close(command.waits[i].fd);
        tg_secret_buf_fini(&command.texts[i]);
    }
    return fetched;
}
