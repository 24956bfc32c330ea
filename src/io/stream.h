/* A byte stream on a loop: TCP or a Unix socket, perhaps through a proxy, TLS and WebSocket.
 * Owner thread only. Events come from the loop, never from within a call, and may call anything. */
#ifndef TG_IO_STREAM_H
#define TG_IO_STREAM_H

#include "base/bytes.h"
#include "io/loop.h"
#include "io/tls.h"

typedef struct tg_stream tg_stream;

/* Where to connect. A stream keeps nothing of it but `websocket_protocol`. */
typedef struct tg_endpoint {
    const char *host; /* a name, or an IPv4 or IPv6 address without brackets */
    uint16_t port;
    const char *unix_path;     /* instead of host and port */
    tg_tls *tls;               /* or NULL */
    const char *tls_protocols; /* to offer by ALPN, each after its length in a byte; or NULL */
    const char *websocket_path, *websocket_protocol; /* or NULL */
    const char *proxy_host;                          /* an HTTP proxy to CONNECT through, or NULL */
    uint16_t proxy_port;
    const char *proxy_credentials; /* "user:password", or NULL */
    bool named_by_user;            /* errors leave out the host and port, which the user adds */
} tg_endpoint;

typedef struct tg_stream_events {
    /* Every handshake is done. May be NULL. */
    void (*connected)(void *context);
    /* `bytes` is borrowed for the call. */
    void (*data)(void *context, tg_bytes bytes);
    /* All that was sent has reached the kernel. May be NULL. */
    void (*drained)(void *context);
    /* The last event, after all data that arrived, also when a send fails first. The stream is
     * freed after it. `error` is NULL if the peer ended an established stream in order. */
    void (*closed)(void *context, const tg_error *error);
} tg_stream_events;

/* Resolves the name anew and tries each address. The caller times it out, by closing it.
 * `events` must outlive the stream. */
tg_stream *tg_stream_dial(tg_loop *loop, const tg_endpoint *endpoint,
                          const tg_stream_events *events, void *context);

/* Once connected. What the TLS server chose of `tls_protocols`; empty if nothing. */
tg_bytes tg_stream_protocol(const tg_stream *stream);

/* Gives the events from now on to another user. */
void tg_stream_hand_over(tg_stream *stream, const tg_stream_events *events, void *context);

/* The buffer to append output to, until the next call on the stream. What is appended goes out at
 * the end of the turn, or once the stream has connected. */
tg_buf *tg_stream_output(tg_stream *stream);

/* Bytes that have not reached the kernel yet. */
size_t tg_stream_backlog(const tg_stream *stream);

/* Both end the handle, with no further event. Close first sends what is left, for up to two
 * seconds, if the stream has connected; abort drops it. */
void tg_stream_close(tg_stream *stream);
void tg_stream_abort(tg_stream *stream);

#endif
