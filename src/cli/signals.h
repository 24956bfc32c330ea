/* SIGINT, SIGTERM and SIGHUP. The first signal stops the router or client given here. A later
 * SIGINT or SIGTERM ends the process at once, which loses nothing: the broker keeps what was not
 * settled. The main thread only. */
#ifndef TG_CLI_SIGNALS_H
#define TG_CLI_SIGNALS_H

#include <tripgate/tripgate.h>

enum {
    CLI_EXIT_SIGNALLED = 128 /* plus the signal's number, as shells have it */
};

/* With `reloads`, SIGHUP reloads the router instead of stopping it. */
void cli_stop_router_on_signal(tg_router *router, bool reloads);

/* The signal interrupts a question on the terminal, too. */
void cli_stop_client_on_signal(tg_client *client);

/* Before the router or the client is freed. A first signal after this lets the exit go on. */
void cli_stop_nothing_on_signal(void);

/* Reports the error, and returns the exit code: after a signal, 128 plus its number. */
int cli_report_stopped(const tg_error *error);

#endif
