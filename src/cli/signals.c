#include "signals.h"

#include "cli.h"

#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

/* The library's threads block signals, so all arrive on the main thread. */
static _Atomic(tg_router *) router_to_stop;
static _Atomic(tg_client *) client_to_stop;
static atomic_int caught;

static void on_signal(int number)
{
    /* Terminals and systemd send SIGHUP along with another signal. */
    if (atomic_exchange(&caught, number) != 0 && number != SIGHUP)
        _exit(CLI_EXIT_SIGNALLED + number);
    tg_router *router = atomic_exchange(&router_to_stop, NULL);
    tg_client *client = atomic_exchange(&client_to_stop, NULL);
    if (router)
        tg_router_stop(router);
    if (client)
        tg_client_stop(client);
}

static void on_hang_up(int number)
{
    (void)number;
    tg_router *router = atomic_load(&router_to_stop);
    if (router)
        tg_router_request_reload(router);
}

static void catch_signals(int flags)
{
    const struct sigaction action = {.sa_handler = on_signal, .sa_flags = flags};
    sigaction(SIGTERM, &action, NULL);
    sigaction(SIGINT, &action, NULL);
    struct sigaction inherited;
    if (sigaction(SIGHUP, NULL, &inherited) == 0 && inherited.sa_handler != SIG_IGN) /* nohup */
        sigaction(SIGHUP, &action, NULL);
}

void cli_stop_router_on_signal(tg_router *router, bool reloads)
{
    atomic_store(&router_to_stop, router);
    catch_signals(SA_RESTART);
    if (reloads)
        sigaction(SIGHUP, &(struct sigaction){.sa_handler = on_hang_up, .sa_flags = SA_RESTART},
                  NULL);
}

void cli_stop_client_on_signal(tg_client *client)
{
    atomic_store(&client_to_stop, client);
    (void)signal(SIGPIPE, SIG_IGN); /* a closed pipe must not kill us with messages locked */
    catch_signals(0);
    if (caught) /* while the one before it was at work, or being freed */
        tg_client_stop(client);
}

void cli_stop_nothing_on_signal(void)
{
    atomic_store(&router_to_stop, NULL);
    atomic_store(&client_to_stop, NULL);
}

int cli_report_stopped(const tg_error *error)
{
    const int status = cli_report(error);
    return caught ? CLI_EXIT_SIGNALLED + caught : status;
}
