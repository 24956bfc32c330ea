/* `tripgate run`: routes around built-in handlers, stopped and reloaded by signals. */
#include "cli.h"
#include "init.h"
#include "signals.h"
#include "systemd.h"

#include <signal.h>
#include <stdlib.h>
#include <string.h>

/* A handler's process could read them in /proc/PID/environ. */
static void wipe_secret_variables(void)
{
    tg_option_info option;
    for (size_t i = 0; tg_option_describe(i, &option); i++) {
        char *value = option.secret ? getenv(option.variable) : NULL;
        if (value)
            explicit_bzero(value, strlen(value));
    }
}

static tg_router *make_router(int argc, char **argv, bool *has_file, tg_error *error)
{
    tg_options *options = tg_options_new();
    const bool parsed =
        tg_options_parse(options, argc, argv, error) && cli_read_credentials(options, error);
    tg_options_wipe_arguments(argc, argv);
    wipe_secret_variables();
    *has_file = tg_options_given(options, "config");
    tg_router *router = NULL;
    if (parsed && (*has_file || tg_options_given(options, "handler")))
        router = cli_fork_if_init(error) ? tg_router_discover(options, error) : NULL;
    else if (parsed)
        *error = (tg_error){TG_ERROR_INVALID, "--handler is required; see tripgate run --help"};
    tg_options_free(options);
    return router;
}

int cli_run(int argc, char **argv)
{
    (void)signal(SIGPIPE, SIG_IGN);
    (void)signal(SIGCHLD, SIG_DFL); /* if our parent ignored it, exit statuses would be lost */
    tg_error error;
    bool has_file = false;
    tg_router *router = make_router(argc, argv, &has_file, &error);
    if (!router)
        return cli_report(&error);

    cli_stop_router_on_signal(router, has_file);
    cli_reporter reporter;
    const bool ran = cli_reporter_start(&reporter, router, &error) && tg_router_run(router, &error);
    cli_reporter_stop(&reporter);
    cli_stop_nothing_on_signal();
    tg_router_free(router);
    return ran ? EXIT_SUCCESS : cli_report(&error);
}
