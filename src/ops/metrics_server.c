#include "ops/metrics_server.h"

#include "base/url.h"
#include "io/http_server.h"
#include "io/listen.h"
#include "ops/metrics.h"

#include <stdlib.h>

struct tg_metrics_server {
    tg_roster *roster;
    char *host;
    uint16_t port;
    tg_http_server *http;
};

/* The broker's own words stay off a port that anyone may ask. */
static const char *why_not_ready(const tg_status *status)
{
    if (status->stopping)
        return "stopping";
    return status->cores_connected < status->cores ? "not connected to the broker"
                                                   : "a source is not attached";
}

static const char *fault_of(const tg_monitor *route, bool needs_readiness)
{
    const tg_status status = tg_receiver_status(route->receiver);
    if (needs_readiness)
        return status.ready ? NULL : why_not_ready(&status);
    return status.alive ? NULL : "a worker is stalled";
}

static void judge(tg_monitor *const *routes, size_t count, bool needs_readiness,
                  tg_http_answer *answer)
{
    for (size_t i = 0; i < count; i++) {
        const char *fault = fault_of(routes[i], needs_readiness), *name = routes[i]->name;
        if (fault)
            tg_buf_printf(&answer->body, "%s%s%s\n", name ? name : "", name ? ": " : "", fault);
    }
    if (answer->body.len > 0)
        answer->status = 503;
    else
        tg_buf_printf(&answer->body, "ok\n");
}

static void answer_for(const tg_roster *roster, const char *path, tg_http_answer *answer)
{
    static const char prefix[] = "/readyz/";
    tg_monitor *const *route = NULL;
    if (strcmp(path, "/metrics") == 0) {
        answer->content_type = "text/plain; version=0.0.4; charset=utf-8";
        tg_metrics_write(roster, &answer->body);
    } else if (strcmp(path, "/healthz") == 0 || strcmp(path, "/readyz") == 0) {
        judge(roster->routes, roster->count, strcmp(path, "/readyz") == 0, answer);
    } else if (tg_bytes_starts_with(tg_bytes_of(path), prefix) &&
               (route = tg_roster_find(roster, tg_bytes_of(path + strlen(prefix)), NULL))) {
        judge(route, 1, true, answer);
    } else {
        answer->status = 404;
        tg_buf_printf(&answer->body, "there are /metrics, /healthz, /readyz and /readyz/ROUTE\n");
    }
}

static void serve(void *context, const char *method, const char *path, tg_http_answer *answer)
{
    const tg_metrics_server *server = context;
    if (!tg_http_allows(method, "GET", answer))
        return;
    tg_roster_lock(server->roster);
    answer_for(server->roster, path, answer);
    tg_roster_unlock(server->roster);
}

tg_metrics_server *tg_metrics_server_new(const char *address, tg_roster *roster, tg_error *error)
{
    tg_bytes host;
    uint16_t port = 0;
    if (!tg_host_port_parse(tg_bytes_of(address), &host, &port)) {
        (void)tg_fail(error, TG_ERROR_INVALID,
                      "--metrics takes HOST:PORT, such as 127.0.0.1:9464, [::1]:9464, or :9464 for "
                      "every IPv4 interface");
        return NULL;
    }
    tg_metrics_server *server = TG_NEW(tg_metrics_server);
    server->roster = roster;
    server->host = tg_bytes_dup(host.len > 0 ? host : TG_LITERAL("0.0.0.0"));
    server->port = port;
    return server;
}

bool tg_metrics_server_start(tg_metrics_server *server, tg_log *log, tg_error *error)
{
    tg_error cause;
    const int fd = tg_socket_listen(&(tg_endpoint){.host = server->host, .port = server->port},
                                    &server->port, &cause);
    if (fd < 0 || !(server->http = tg_http_server_new(fd, serve, server, &cause)))
        return tg_fail(error, cause.code, "--metrics: %s", cause.text);
    char *authority = tg_url_authority(server->host, server->port);
    tg_log_write(log, TG_LOG_INFO, "metrics_listening", "Serving metrics on http://%s/metrics",
                 authority);
    free(authority);
    return true;
}

void tg_metrics_server_free(tg_metrics_server *server)
{
    if (!server)
        return;
    tg_http_server_free(server->http);
    free(server->host);
    free(server);
}
