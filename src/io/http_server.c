#include "io/http_server.h"

#include "base/list.h"

#include <microhttpd.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/socket.h>

enum {
    CLIENTS_MAX = 64,
    SILENCE_MAX_S = 10,
    REQUEST_MEMORY_MAX = 32 * 1024,
};

struct tg_http_server {
    struct MHD_Daemon *daemon;
    tg_http_serve_fn serve;
    void *context;
    tg_list clients; /* oldest first */
    unsigned client_count;
};

typedef struct http_client {
    tg_list node;
    int fd;
} http_client;

static void forget(tg_http_server *server, http_client *client)
{
    server->client_count -= tg_list_linked(&client->node);
    tg_list_remove(&client->node);
}

/* A newcomer displaces the oldest client, so that slow ones cannot lock out a liveness probe. */
static void on_connection(void *context, struct MHD_Connection *connection, void **own,
                          enum MHD_ConnectionNotificationCode code)
{
    tg_http_server *server = context;
    if (code == MHD_CONNECTION_NOTIFY_CLOSED) {
        forget(server, *own);
        free(*own);
        return;
    }
    if (server->client_count == CLIENTS_MAX) {
        http_client *oldest = TG_CONTAINER_OF(server->clients.next, http_client, node);
        shutdown(oldest->fd, SHUT_RDWR);
        forget(server, oldest);
    }
    http_client *client = TG_NEW(http_client);
    client->fd = MHD_get_connection_info(connection, MHD_CONNECTION_INFO_CONNECTION_FD)->connect_fd;
    tg_list_append(&server->clients, &client->node);
    server->client_count++;
    *own = client;
}

/* Answers as soon as the headers are in, so libmicrohttpd reads no body and closes the
 * connection. */
static enum MHD_Result on_request(void *context, struct MHD_Connection *connection,
                                  const char *path, const char *method, const char *version,
                                  const char *body,
                                  size_t *body_size, // NOLINT(readability-non-const-parameter)
                                  void **request)
{
    (void)version, (void)body, (void)body_size, (void)request;
    const tg_http_server *server = context;
    tg_http_answer answer = {.status = MHD_HTTP_OK, .content_type = "text/plain; charset=utf-8"};
    server->serve(server->context, strcmp(method, "HEAD") == 0 ? "GET" : method, path, &answer);

    struct MHD_Response *response =
        MHD_create_response_from_buffer(answer.body.len, answer.body.data, MHD_RESPMEM_MUST_COPY);
    tg_buf_fini(&answer.body);
    TG_ASSERT(response);
    MHD_add_response_header(response, MHD_HTTP_HEADER_CONTENT_TYPE, answer.content_type);
    if (answer.allow)
        MHD_add_response_header(response, MHD_HTTP_HEADER_ALLOW, answer.allow);
    const enum MHD_Result result = MHD_queue_response(connection, answer.status, response);
    MHD_destroy_response(response);
    return result;
}

tg_http_server *tg_http_server_new(int fd, tg_http_serve_fn serve, void *context, tg_error *error)
{
    tg_http_server *server = TG_NEW(tg_http_server);
    server->serve = serve;
    server->context = context;
    tg_list_init(&server->clients);

    /* Its thread inherits this mask, which leaves signals to the host program. */
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    // clang-format off
    server->daemon = MHD_start_daemon(
        MHD_USE_POLL_INTERNAL_THREAD | MHD_USE_ITC, 0, NULL, NULL, on_request, server,
        MHD_OPTION_LISTEN_SOCKET, fd,
        MHD_OPTION_CONNECTION_LIMIT, 2U * CLIENTS_MAX, /* displaced clients close late */
        MHD_OPTION_CONNECTION_TIMEOUT, (unsigned)SILENCE_MAX_S,
        MHD_OPTION_CONNECTION_MEMORY_LIMIT, (size_t)REQUEST_MEMORY_MAX,
        MHD_OPTION_NOTIFY_CONNECTION, on_connection, server,
        MHD_OPTION_END);
    // clang-format on
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (server->daemon)
        return server;
    free(server);
    (void)tg_fail(error, TG_ERROR_SYSTEM, "the host has no thread or descriptor for the server");
    return NULL;
}

void tg_http_server_free(tg_http_server *server)
{
    if (!server)
        return;
    MHD_stop_daemon(server->daemon);
    free(server);
}

bool tg_http_allows(const char *method, const char *allowed, tg_http_answer *answer)
{
    if (strcmp(method, allowed) == 0)
        return true;
    answer->status = MHD_HTTP_METHOD_NOT_ALLOWED;
    answer->allow = allowed;
    tg_buf_printf(&answer->body, "use %s\n", allowed);
    return false;
}
