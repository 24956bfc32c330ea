/* The life of a broker command's client. */
#include "cli.h"
#include "flags.h"
#include "signals.h"

#include <stdlib.h>

#define CHECK_TIMEOUT "10s"

static tg_client *make_client(cli_scope scope, int argc, char **argv, cli_request *request,
                              tg_error *error)
{
    tg_options *options = tg_options_new();
    bool ok = cli_parse(scope, argc, argv, request, options, error);
    if (ok && (scope & CLI_DLQ) && tg_options_given(options, "url"))
        ok = tg_options_parse_within(options, 0, NULL, cli_takes_option,
                                     &(cli_scope){CLI_DLQ_BY_URL}, error);
    if (ok && scope == CLI_CHECK && !tg_options_given(options, "broker-timeout"))
        ok = tg_options_set(options, "broker-timeout", CHECK_TIMEOUT, error);
    tg_client *client = ok ? tg_client_new(options, error) : NULL;
    tg_options_free(options);
    return client;
}

int cli_with_client(cli_scope scope, int argc, char **argv,
                    int (*work)(tg_client *client, const cli_request *request))
{
    cli_request request = {.selection.properties = request.properties};
    tg_error error;
    tg_client *client = make_client(scope, argc, argv, &request, &error);
    if (!client)
        return cli_report(&error);
    const int status = work(client, &request);
    cli_stop_nothing_on_signal();
    tg_client_free(client);
    return status == EXIT_SUCCESS ? cli_finish_output() : status;
}
