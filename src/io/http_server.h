/* A small HTTP server on a thread of its own, for requests without a body. One thread makes and
 * frees it. */
#ifndef TG_IO_HTTP_SERVER_H
#define TG_IO_HTTP_SERVER_H

#include "base/bytes.h"

typedef struct tg_http_server tg_http_server;

typedef struct tg_http_answer {
    unsigned status;
    const char *content_type;
    const char *allow; /* with status 405 */
    tg_buf body;
} tg_http_answer;

/* Runs on the server's thread, one request at a time. HEAD arrives as GET. The answer starts out as
 * an empty 200 in plain text. */
typedef void (*tg_http_serve_fn)(void *context, const char *method, const char *path,
                                 tg_http_answer *answer);

/* Takes over a listening socket, also when it fails and returns NULL. */
TG_MUST_USE tg_http_server *tg_http_server_new(int fd, tg_http_serve_fn serve, void *context,
                                               tg_error *error);

/* Cuts its connections and waits for its thread. NULL is allowed. */
void tg_http_server_free(tg_http_server *server);

/* True if `method` is the `allowed` one. Otherwise the answer becomes a 405. */
bool tg_http_allows(const char *method, const char *allowed, tg_http_answer *answer);

#endif
