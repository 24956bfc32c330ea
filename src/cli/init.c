#include "init.h"

#include "signals.h"
#include "text.h"

#include <errno.h>
#include <signal.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static _Noreturn void serve_as_init(pid_t child, const sigset_t *signals)
{
    for (;;) {
        int status = 0;
        for (pid_t ended; (ended = waitpid(-1, &status, WNOHANG)) > 0;)
            if (ended == child)
                _exit(WIFEXITED(status) ? WEXITSTATUS(status)
                                        : CLI_EXIT_SIGNALLED + WTERMSIG(status));
        siginfo_t info;
        const int number = sigwaitinfo(signals, &info);
        /* The terminal has sent its Ctrl-C to the child too, and a second would end it at once. */
        if (number > 0 && number != SIGCHLD && !(number == SIGINT && info.si_code == SI_KERNEL))
            kill(child, number);
    }
}

bool cli_fork_if_init(tg_error *error)
{
    if (getpid() != 1)
        return true;
    sigset_t all, before;
    sigfillset(&all);
    sigprocmask(SIG_SETMASK, &all, &before);
    const pid_t child = fork();
    if (child > 0)
        serve_as_init(child, &all);
    sigprocmask(SIG_SETMASK, &before, NULL);
    return child == 0 ||
           cli_fail(error, TG_ERROR_SYSTEM, "cannot start a process: %s", strerror(errno));
}
