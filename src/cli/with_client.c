/* The life of a broker command's client. */
#include "cli.h"
#include "flags.h"
#include "signals.h"

#include <stdio.h>
#include <stdlib.h>

#define CHECK_TIMEOUT "10s"

typedef struct job {
    cli_scope scope;
    const cli_request *request;
    int (*work)(tg_client *client, const cli_request *request);
} job;

static int work_with(const job *self, tg_options *options)
{
    tg_error error;
    bool ok = true;
    if ((self->scope & CLI_DLQ) && tg_options_given(options, "url"))
        ok = tg_options_parse_within(options, 0, NULL, cli_takes_option,
                                     &(cli_scope){CLI_DLQ_BY_URL}, &error);
    if (ok && self->scope == CLI_CHECK && !tg_options_given(options, "broker-timeout"))
        ok = tg_options_set(options, "broker-timeout", CHECK_TIMEOUT, &error);
    tg_client *client = ok ? tg_client_new(options, &error) : NULL;
    if (!client)
        return cli_report(&error);
    const int status = self->work(client, self->request);
    cli_stop_nothing_on_signal();
    tg_client_free(client);
    return status;
}

/* The route's settings act as variables do: a flag, such as --source, overrides them. */
static int work_on_route(const job *self, const tg_config *config, tg_options *flags)
{
    if (tg_config_route_at(config, 1))
        return cli_report(
            &(tg_error){TG_ERROR_INVALID, "the file has several routes: name one with --route"});
    const tg_options *route = tg_config_route_at(config, 0)->options;
    cli_scope scope = self->scope;
    if ((scope & CLI_DLQ) && tg_options_given(route, "url"))
        scope |= CLI_DLQ_BY_URL;
    tg_options_adopt(flags, route, cli_takes_option, &scope);
    return work_with(self, flags);
}

static void print_valid(const char *route, bool json)
{
    printf(json ? "{\"status\":\"ok\",\"step\":\"route\",\"subject\":\"%s\",\"text\":\"%s\"}\n"
                : "ok       route        %s: %s\n",
           route, "its settings are valid");
    (void)fflush(stdout);
}

static void print_route(tg_receiver *route, void *json)
{
    const char *name = tg_receiver_name(route);
    print_valid(name ? name : "(the only one)", *(bool *)json);
}

static int check_routes(const job *self, const tg_config *config)
{
    int worst = EXIT_SUCCESS;
    const tg_config_route *route = NULL;
    for (size_t i = 0; worst <= CLI_EXIT_USAGE && (route = tg_config_route_at(config, i)); i++) {
        if (route->name)
            print_valid(route->name, self->request->json);
        const int status = work_with(self, route->options);
        worst = status > worst ? status : worst;
    }
    return worst;
}

static bool would_run(const cli_request *request, const tg_options *options, tg_error *error)
{
    tg_router *router = tg_router_load(options, NULL, NULL, error);
    if (!router)
        return false;
    if (request->offline)
        tg_router_each(router, print_route, &(bool){request->json});
    tg_router_free(router);
    return true;
}

static int work_on_routes(const job *self, tg_options *options, tg_options *flags)
{
    tg_error error;
    if (self->request->offline) /* reads the file once, so it may be a pipe */
        return would_run(self->request, options, &error) ? EXIT_SUCCESS : cli_report(&error);
    /* Without a handler or a file, check's options need name only a broker. */
    const bool is_for_run = self->scope == CLI_CHECK && (tg_options_given(options, "config") ||
                                                         tg_options_given(options, "handler"));
    tg_config *config = tg_config_read(options, &error);
    int status = 0;
    if (!config || (is_for_run && !would_run(self->request, options, &error)))
        status = cli_report(&error);
    else if (self->scope == CLI_CHECK)
        status = check_routes(self, config);
    else if (tg_options_given(options, "config"))
        status = work_on_route(self, config, flags);
    else
        status = work_with(self, options);
    tg_config_free(config);
    return status;
}

int cli_with_client(cli_scope scope, int argc, char **argv,
                    int (*work)(tg_client *client, const cli_request *request))
{
    cli_request request = {.selection.properties = request.properties};
    tg_options *options = tg_options_new(), *flags = tg_options_new();
    tg_error error;
    const int status = cli_parse(scope, argc, argv, &request, options, flags, &error)
                           ? work_on_routes(&(job){scope, &request, work}, options, flags)
                           : cli_report(&error);
    tg_options_free(flags);
    tg_options_free(options);
    return status == EXIT_SUCCESS ? cli_finish_output() : status;
}
