/* Accepts connections on a loop, and makes streams of them. The loop's thread only. */
#ifndef LOADGEN_SERVER_SIDE_LISTENER_H
#define LOADGEN_SERVER_SIDE_LISTENER_H

#include "io/stream.h"

typedef struct tg_listener tg_listener;

/* Listens as tg_socket_listen() does. `accepted` owns each descriptor. NULL if it cannot listen. */
TG_MUST_USE tg_listener *tg_listener_new(tg_loop *loop, const tg_endpoint *where,
                                         void (*accepted)(void *context, int fd), void *context,
                                         tg_error *error);
uint16_t tg_listener_port(const tg_listener *listener);

/* Removes the file of a Unix socket. NULL is allowed. */
void tg_listener_free(tg_listener *listener);

/* Demands a client certificate if there is a `ca_file`. NULL if a file is unusable. */
TG_MUST_USE tg_tls *tg_tls_new_server(const tg_tls_config *config, tg_error *error);

/* How a server greets the connections it accepts. */
typedef struct tg_stream_server {
    tg_tls *tls;    /* or NULL */
    bool websocket; /* expect an HTTP upgrade */
} tg_stream_server;

/* Takes over a connected socket. `server` is NULL for plain bytes. */
tg_stream *tg_stream_adopt(tg_loop *loop, int fd, const tg_stream_server *server,
                           const tg_stream_events *events, void *context);

#endif
