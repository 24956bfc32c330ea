#include "base/spawn.h"

#include <fcntl.h>
#include <signal.h>
#include <spawn.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* For the whole process, as the environment is. */
static atomic_bool withholds_pgpassword;

void tg_spawn_withhold_pgpassword(void)
{
    withholds_pgpassword = true;
}

static bool is_withheld(const char *variable)
{
    static const char *const prefixes[] = {
        "TRIPGATE_", "AZURE_CLIENT_SECRET=", "IDENTITY_HEADER=", "NOTIFY_SOCKET=", "WATCHDOG_"};
    for (size_t i = 0; i < TG_COUNT_OF(prefixes); i++)
        if (strncmp(variable, prefixes[i], strlen(prefixes[i])) == 0)
            return true;
    return withholds_pgpassword && strncmp(variable, "PGPASSWORD=", strlen("PGPASSWORD=")) == 0;
}

/* The strings are borrowed. A shell takes the last of two variables with one name. */
static char **environment_with(const char *const *variables)
{
    size_t inherited = 0, added = 0, count = 0;
    while (environ && environ[inherited])
        inherited++;
    while (variables && variables[added])
        added++;
    char **environment = (char **)tg_calloc(inherited + added + 1, sizeof *environment);
    for (size_t i = 0; i < inherited; i++)
        if (!is_withheld(environ[i]))
            environment[count++] = environ[i];
    if (added > 0)
        memcpy((void *)(environment + count), (const void *)variables, added * sizeof *variables);
    return environment;
}

bool tg_spawn_start(const tg_spawn *spawn, pid_t *pid, tg_error *error)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    for (int fd = 0; fd <= STDERR_FILENO; fd++) {
        if (spawn->stdio[fd] < 0)
            posix_spawn_file_actions_addopen(&actions, fd, "/dev/null", O_RDWR, 0);
        else
            posix_spawn_file_actions_adddup2(&actions, spawn->stdio[fd], fd);
    }
    int first_closed = STDERR_FILENO + 1;
    if (spawn->third_fd > 0)
        posix_spawn_file_actions_adddup2(&actions, spawn->third_fd, first_closed++);
    posix_spawn_file_actions_addclosefrom_np(&actions, first_closed);

    sigset_t none, all;
    sigemptyset(&none);
    sigfillset(&all);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setsigdefault(&attributes, &all);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETSIGDEF |
                                              POSIX_SPAWN_SETPGROUP);

    char shell[] = "/bin/sh", option[] = "-c";
    char *arguments[] = {shell, option, tg_strdup(spawn->command), NULL};
    char **environment = environment_with(spawn->variables);
    const int result = posix_spawn(pid, shell, &actions, &attributes, arguments, environment);
    /* Under qemu-user posix_spawn() may return before the child has made its group, and a kill of
     * the group would miss it. Elsewhere this fails, as the child has already run the shell. */
    if (result == 0)
        (void)setpgid(*pid, *pid);

    free((void *)environment);
    free(arguments[2]);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return result == 0 ||
           tg_fail(error, TG_ERROR_SYSTEM, "cannot start %s: %s", shell, tg_errno_text(result));
}
