/* `tripgate nimbus`: seeing and clearing blocked sessions. */
#include "body.h"
#include "cli.h"
#include "signals.h"
#include "text.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct listing {
    bool json;
    uint64_t blocked, unknown;
} listing;

static void print_member(const char *before, const char *text)
{
    (void)fputs(before, stdout);
    cli_print_json(stdout, cli_string(text));
}

static void print_session(const tg_nimbus_session *session, void *context)
{
    listing *self = context;
    if (!session->event_id && !session->problem)
        return;
    ++*(session->problem ? &self->unknown : &self->blocked);
    if (self->json) {
        print_member("{\"session\":", session->id);
        print_member(",\"event_id\":", session->event_id);
        print_member(",\"message_id\":", session->message_id);
        print_member(",\"problem\":", session->problem);
        printf(",\"parked\":%" PRIu32 "}\n", session->parked);
        return;
    }
    cli_print_text(stdout, cli_string(session->id));
    (void)fputs(session->problem ? ": unknown, as " : ": blocked by event ", stdout);
    cli_print_text(stdout, cli_string(session->problem ? session->problem : session->event_id));
    if (!session->problem)
        printf(", with %" PRIu32 " parked", session->parked);
    (void)putchar('\n');
}

static int list_blocked(tg_client *client, const cli_request *request)
{
    listing self = {.json = request->json};
    tg_error error;
    cli_stop_client_on_signal(client);
    if (!tg_client_nimbus_sessions(client, request->selection.session_id, print_session, &self,
                                   &error))
        return cli_report_stopped(&error);
    if (!self.json && self.blocked + self.unknown == 0)
        puts(request->selection.session_id ? "The session is not blocked."
                                           : "No session is blocked.");
    return EXIT_SUCCESS;
}

typedef struct asking {
    tg_client *client;
    tg_nimbus_request request;
    tg_error error;
} asking;

static bool ask_with_body(void *context, tg_bytes *input, size_t seen, bool ended)
{
    (void)seen;
    asking *self = context;
    self->request.event_json = *input;
    return !ended || tg_client_nimbus_request(self->client, &self->request, &self->error);
}

static int send_request(tg_client *client, const cli_request *flags, tg_nimbus_action action)
{
    asking self = {client, .request = {.action = action,
                                       .session_id = flags->selection.session_id,
                                       .event_id = flags->event_id,
                                       .event_type = flags->event_type,
                                       .error_text = flags->error_text}};
    const bool ok = flags->body || flags->file
                        ? cli_read_body(flags, ask_with_body, &self, &self.error)
                        : tg_client_nimbus_request(client, &self.request, &self.error);
    if (!ok)
        return cli_report(&self.error);
    puts(flags->json ? "{\"accepted\":1}" : "The broker accepted the request.");
    return EXIT_SUCCESS;
}

static int resubmit(tg_client *client, const cli_request *flags)
{
    return send_request(client, flags, TG_NIMBUS_RESUBMIT);
}

static int skip(tg_client *client, const cli_request *flags)
{
    return send_request(client, flags, TG_NIMBUS_SKIP_EVENT);
}

static int complete_handoff(tg_client *client, const cli_request *flags)
{
    return send_request(client, flags, TG_NIMBUS_COMPLETE_HANDOFF);
}

static int fail_handoff(tg_client *client, const cli_request *flags)
{
    return send_request(client, flags, TG_NIMBUS_FAIL_HANDOFF);
}

int cli_nimbus_blocked(int argc, char **argv)
{
    return cli_with_client(CLI_BLOCKED, argc, argv, list_blocked);
}

int cli_nimbus_resubmit(int argc, char **argv)
{
    return cli_with_client(CLI_RESUBMIT, argc, argv, resubmit);
}

int cli_nimbus_skip(int argc, char **argv)
{
    return cli_with_client(CLI_SKIP, argc, argv, skip);
}

int cli_nimbus_handoff_complete(int argc, char **argv)
{
    return cli_with_client(CLI_HANDOFF_COMPLETE, argc, argv, complete_handoff);
}

int cli_nimbus_handoff_fail(int argc, char **argv)
{
    return cli_with_client(CLI_HANDOFF_FAIL, argc, argv, fail_handoff);
}
