/* A listening socket and the peers it has accepted. The loop's thread.
 *
 * To imitate latency, a port can delay all its input by a fixed time. To a client that looks like a
 * delay in both directions, and it saves copying the output, which is far larger. */
#ifndef LOADGEN_PORT_H
#define LOADGEN_PORT_H

#include "server_side/listener.h"
#include "settings.h"

typedef struct lg_port lg_port;
typedef struct lg_peer lg_peer;

/* Events may close or reset their own peer. */
typedef struct lg_port_events {
    /* Returns the context of the peer's other events. */
    void *(*accepted)(void *port_context, lg_peer *peer);
    void (*data)(void *context, tg_bytes bytes);
    void (*drained)(void *context); /* may be NULL */
    /* The last event, after which the peer is freed. */
    void (*closed)(void *context);
} lg_port_events;

typedef struct lg_port_config {
    lg_address address;
    tg_stream_server greeting;
    uint64_t delay_ns;
    const lg_port_events *events;
    void *context;
    tg_log *log;
} lg_port_config;

TG_MUST_USE lg_port *lg_port_new(tg_loop *loop, const lg_port_config *config, tg_error *error);

/* Resets its peers, each with a `closed` event. NULL is allowed. */
void lg_port_free(lg_port *port);

uint16_t lg_port_number(const lg_port *port);

/* Appends HOST:PORT, as in a URL. `host` may be NULL for the one listened on. */
void lg_port_print(const lg_port *port, const char *host, tg_buf *out);

/* As tg_stream_output() and tg_stream_backlog(). */
tg_buf *lg_peer_output(lg_peer *peer);
size_t lg_peer_backlog(const lg_peer *peer);

/* Both end the handle, with no further event. Close first sends what is left. */
void lg_peer_close(lg_peer *peer);
void lg_peer_reset(lg_peer *peer);

#endif
