/* A receiver's status, for people. The receiver has escaped its texts. */
#include "control.h"

#include <stdlib.h>
#include <string.h>
#include <tripgate/kept.h>
#include <unistd.h>

#define RED "\033[1;31m"
#define GREEN "\033[1;32m"
#define YELLOW "\033[1;33m"
#define PLAIN "\033[0m"
#define LABEL "\n  %-14s"

const json_t *cli_status_at(const json_t *status, const char *path)
{
    for (size_t length; *path; path += length + (path[length] == '.')) {
        length = strcspn(path, ".");
        status = json_object_getn(status, path, length);
    }
    return json_is_null(status) ? NULL : status;
}

const char *cli_status_text(const json_t *status, const char *path)
{
    const char *text = json_string_value(cli_status_at(status, path));
    return text ? text : "";
}

long long cli_status_number(const json_t *status, const char *path)
{
    return json_integer_value(cli_status_at(status, path));
}

long long cli_status_total(const json_t *status, const char *path)
{
    const json_t *routes = cli_status_at(status, "routes");
    long long total = cli_status_number(status, path);
    for (size_t i = 0; i < json_array_size(routes); i++)
        total += cli_status_number(json_array_get(routes, i), path);
    return total;
}

bool cli_has_screen(void)
{
    const char *terminal = getenv("TERM");
    return isatty(STDOUT_FILENO) && !(terminal && strcmp(terminal, "dumb") == 0);
}

bool cli_has_colour(void)
{
    const char *no_colour = getenv("NO_COLOR");
    return cli_has_screen() && !(no_colour && *no_colour);
}

cli_span cli_span_of(long long ms)
{
    const long long seconds = ms / 1000;
    cli_span span;
    const size_t size = sizeof span.text;
    if (seconds < 10)
        (void)snprintf(span.text, size, "%.1fs", (double)ms / 1000);
    else if (seconds < 60)
        (void)snprintf(span.text, size, "%llds", seconds);
    else if (seconds < 3600)
        (void)snprintf(span.text, size, "%lldm%02llds", seconds / 60, seconds % 60);
    else if (seconds < 86400)
        (void)snprintf(span.text, size, "%lldh%02lldm", seconds / 3600, seconds / 60 % 60);
    else
        (void)snprintf(span.text, size, "%lldd%02lldh", seconds / 86400, seconds / 3600 % 24);
    return span;
}

/* Prints nothing if the status has no such span. */
static void print_span(FILE *out, const char *before, const json_t *status, const char *path,
                       const char *after)
{
    if (cli_status_at(status, path))
        (void)fprintf(out, "%s%s%s", before, cli_span_of(cli_status_number(status, path)).text,
                      after);
}

static void print_remark(FILE *out, const char *label, const json_t *status, const char *path)
{
    const json_t *remark = cli_status_at(status, path);
    if (!remark)
        return;
    (void)fprintf(out, LABEL, label);
    print_span(out, "", remark, "ago_ms", " ago: ");
    (void)fputs(cli_status_text(remark, "text"), out);
}

typedef struct look {
    const char *state, *colour, *meaning;
} look;

static const look *look_of(const json_t *route)
{
    static const look states[] = {
        {"receiving", GREEN, ""},
        {"idle", GREEN, ", waiting for messages"},
        {"throttled", YELLOW, " by the handler"},
        {"probing", YELLOW, " with one message at a time"},
        {"paused", YELLOW, " until it is resumed"},
        {"waiting", YELLOW, " for the handler's health URL"},
        {"inbox-down", RED, ", so not receiving"},
        {"stopping", YELLOW, ""},
        {"open", RED, ", so not receiving"},
        {"disconnected", RED, " from the broker or a source"},
        {"stalled", RED, ", as a worker's loop is not turning"},
        {NULL, "", ""},
    };
    const char *state = cli_status_text(route, "state");
    const look *found = states;
    while (found->state && strcmp(found->state, state) != 0)
        found++;
    return found;
}

static void print_state(FILE *out, const json_t *route, bool colour)
{
    (void)fprintf(out, "%s: %s%s%s%s",
                  cli_status_text(route, cli_status_at(route, "route") ? "route" : "endpoint"),
                  colour ? look_of(route)->colour : "", cli_status_text(route, "state"),
                  colour ? PLAIN : "", look_of(route)->meaning);
}

/* Such as "3 routes: 2 idle, 1 open". */
static void print_census(FILE *out, const json_t *routes, bool colour)
{
    const size_t count = json_array_size(routes);
    (void)fprintf(out, "%zu route%s", count, count == 1 ? "" : "s");
    for (size_t i = 0; i < count; i++) {
        const json_t *route = json_array_get(routes, i);
        size_t earlier = 0, alike = 0;
        for (size_t j = 0; j < count && earlier == 0; j++)
            *(j < i ? &earlier : &alike) += look_of(json_array_get(routes, j)) == look_of(route);
        if (earlier == 0)
            (void)fprintf(out, "%s %s%zu %s%s", i == 0 ? ":" : ",",
                          colour ? look_of(route)->colour : "", alike,
                          cli_status_text(route, "state"), colour ? PLAIN : "");
    }
}

void cli_print_headline(FILE *out, const json_t *status, bool colour)
{
    if (cli_status_at(status, "routes"))
        print_census(out, cli_status_at(status, "routes"), colour);
    else
        print_state(out, status, colour);
    const long long kept = cli_status_total(status, "kept.messages");
    const long long stuck = cli_status_total(status, "kept.stuck_sessions");
    if (kept > 0)
        (void)fprintf(out, "; %skeeping %lld message%s%s", colour ? YELLOW : "", kept,
                      kept == 1 ? "" : "s", colour ? PLAIN : "");
    if (stuck > 0)
        (void)fprintf(out, "; %s%lld session%s stuck%s", colour ? RED : "", stuck,
                      stuck == 1 ? " is" : "s are", colour ? PLAIN : "");
}

static void print_kept(FILE *out, const json_t *kept)
{
    if (cli_status_number(kept, "messages") == 0)
        return;
    const char *label = "Kept";
    for (tg_kept reason = TG_KEPT_NOT + 1; reason < TG_KEPT_COUNT; reason++) {
        const long long count =
            cli_status_number(cli_status_at(kept, "reasons"), tg_kept_name(reason));
        if (count == 0)
            continue;
        (void)fprintf(out, LABEL "%lld %s: %s", label, count, tg_kept_name(reason),
                      tg_kept_explanation(reason));
        label = "";
    }
    (void)fprintf(out, LABEL, "Oldest kept");
    print_span(out, "for ", kept, "oldest.age_ms", ": ");
    (void)fputs(cli_status_text(kept, "oldest.text"), out);
    (void)fprintf(out, LABEL "They are tried again by themselves; tripgate held lists them", "");
}

/* A count since the start, as only the broker knows which of them are still blocked. */
static void print_blocked(FILE *out, const json_t *status)
{
    const long long blocked = cli_status_total(status, "nimbus.sessions_blocked");
    if (blocked > 0)
        (void)fprintf(out,
                      LABEL "%lld session%s left to an operator since the start: see tripgate "
                            "nimbus blocked",
                      "NimBus", blocked, blocked == 1 ? "" : "s");
}

static void print_circuit(FILE *out, const json_t *circuit)
{
    const char *state = cli_status_text(circuit, "state");
    const char *mode = cli_status_text(circuit, "mode");
    const bool closed = strcmp(state, "Closed") == 0;
    (void)fprintf(out, LABEL "%s", "Circuit", state);
    if (strcmp(mode, "on") != 0)
        (void)fprintf(out, " (--breaker %s)", mode);
    print_span(out, "; next probe in ", circuit, "next_probe_ms", "");
    const long long failed_probes = cli_status_number(circuit, "failed_probes");
    if (closed)
        (void)fprintf(out, "; %lld of %lld recent calls failed",
                      cli_status_number(circuit, "window_failures"),
                      cli_status_number(circuit, "window_calls"));
    else if (failed_probes > 0)
        (void)fprintf(out, "; %lld failed probe%s", failed_probes, failed_probes == 1 ? "" : "s");
    print_remark(out, closed ? "Last opened" : "Opened", circuit, "opened");
}

static void print_messages(FILE *out, const json_t *messages)
{
    (void)fprintf(out, LABEL "%lld", "Received", cli_status_number(messages, "received"));
    print_span(out, ", the last ", messages, "last_received_ago_ms", " ago");
    (void)fprintf(out, LABEL "%lld completed, %lld dead-lettered, %lld rescheduled", "Settled",
                  cli_status_number(messages, "completed"),
                  cli_status_number(messages, "dead_lettered"),
                  cli_status_number(messages, "rescheduled"));
    (void)fprintf(out, LABEL "%lld handed back, %lld left to the broker", "Returned",
                  cli_status_number(messages, "handed_back"), cli_status_number(messages, "lost"));
    (void)fprintf(out, LABEL "%lld in memory, with %lld in flight and %lld backing off", "Held",
                  cli_status_number(messages, "held"), cli_status_number(messages, "in_flight"),
                  cli_status_number(messages, "backing_off"));
}

static void print_broker(FILE *out, const json_t *status)
{
    const json_t *broker = cli_status_at(status, "broker");
    (void)fprintf(out, LABEL "%lld of %lld connected, credit %lld, reconnects %lld", "Broker",
                  cli_status_number(broker, "connections"), cli_status_number(status, "cores"),
                  cli_status_number(broker, "credit"), cli_status_number(broker, "reconnects"));
    if (cli_status_number(broker, "token_expires_in_ms") < 0)
        (void)fputs(", token expired", out);
    else
        print_span(out, ", token good for ", broker, "token_expires_in_ms", "");
    print_remark(out, "Broker error", broker, "last_error");
}

static void print_sources(FILE *out, const json_t *sources)
{
    for (size_t i = 0; json_array_size(sources) > 1 && i < json_array_size(sources); i++) {
        const json_t *source = json_array_get(sources, i);
        (void)fprintf(out, LABEL "%s: %lld received, %lld completed, %lld dead-lettered",
                      i == 0 ? "Sources" : "", cli_status_text(source, "source"),
                      cli_status_number(source, "received"), cli_status_number(source, "completed"),
                      cli_status_number(source, "dead_lettered"));
    }
}

/* The last error of a route that is unwell, or NULL. It can be older than the present trouble. */
static const json_t *trouble_of(const json_t *route)
{
    if (strcmp(cli_status_text(route, "state"), "disconnected") == 0)
        return cli_status_at(route, "broker.last_error");
    const bool is_well = strcmp(cli_status_text(route, "circuit.state"), "Closed") == 0 &&
                         cli_status_number(route, "kept.messages") == 0;
    return is_well ? NULL : cli_status_at(route, "handler.last_error");
}

static void print_routes(FILE *out, const json_t *routes, bool colour)
{
    int width = (int)strlen("ROUTE");
    for (size_t i = 0; i < json_array_size(routes); i++) {
        const int own = (int)strlen(cli_status_text(json_array_get(routes, i), "route"));
        width = own > width ? own : width;
    }
    (void)fprintf(out, "\n  %-*s  %-12s %11s %11s %7s %7s %7s  %s", width, "ROUTE", "STATE",
                  "RECEIVED", "COMPLETED", "DEAD", "HELD", "KEPT", "LAST ERROR");
    for (size_t i = 0; i < json_array_size(routes); i++) {
        const json_t *route = json_array_get(routes, i);
        (void)fprintf(out, "\n  %-*s  %s%-12s%s %11lld %11lld %7lld %7lld %7lld", width,
                      cli_status_text(route, "route"), colour ? look_of(route)->colour : "",
                      cli_status_text(route, "state"), colour ? PLAIN : "",
                      cli_status_number(route, "messages.received"),
                      cli_status_number(route, "messages.completed"),
                      cli_status_number(route, "messages.dead_lettered"),
                      cli_status_number(route, "messages.held"),
                      cli_status_number(route, "kept.messages"));
        const json_t *trouble = trouble_of(route);
        print_span(out, "  ", trouble, "ago_ms", " ago: ");
        (void)fputs(cli_status_text(trouble, "text"), out);
    }
}

static void print_route(FILE *out, const json_t *status)
{
    print_circuit(out, cli_status_at(status, "circuit"));
    print_remark(out, "Last error", status, "handler.last_error");
    print_kept(out, cli_status_at(status, "kept"));
    print_blocked(out, status);
    print_messages(out, cli_status_at(status, "messages"));
    print_sources(out, cli_status_at(status, "sources"));
    print_broker(out, status);
    (void)fprintf(out, LABEL "pid %lld, ", "Process", cli_status_number(status, "pid"));
    cli_print_concurrency(out, status);
    (void)fprintf(out, ", %s, version %s", cli_status_text(status, "io"),
                  cli_status_text(status, "version"));
}

void cli_print_concurrency(FILE *out, const json_t *status)
{
    const long long slots = cli_status_number(status, "handler.concurrency");
    const long long most = cli_status_number(status, "handler.max_concurrency");
    (void)fprintf(out, "concurrency %lld", slots);
    if (most > slots)
        (void)fprintf(out, " of at most %lld", most);
}

void cli_print_status(FILE *out, const json_t *status, bool colour)
{
    const json_t *routes = cli_status_at(status, "routes");
    cli_print_headline(out, status, colour);
    if (routes) {
        print_routes(out, routes, colour);
        print_blocked(out, status);
        (void)fprintf(out, "\n  pid %lld, version %s", cli_status_number(status, "pid"),
                      cli_status_text(status, "version"));
    } else {
        print_route(out, status);
    }
    print_span(out, ", up ", status, "uptime_ms", "");
    if (cli_status_at(status, "reload_error"))
        (void)fprintf(out, "\n  The last reload was refused: %s",
                      cli_status_text(status, "reload_error"));
    (void)fputc('\n', out);
}

void cli_print_status_json(const json_t *status)
{
    (void)json_dumpf(status, stdout, JSON_COMPACT);
    putchar('\n');
}
