/* A protocol between a socket and its user: a proxy tunnel, TLS or WebSocket. Layers do no I/O,
 * and a stream stacks them. Internal to io/. One thread at a time. */
#ifndef TG_IO_LAYER_H
#define TG_IO_LAYER_H

#include "io/stream.h"

/* Payload is decoded in runs of up to this size, so that few of the user's frames straddle two. */
#define TG_LAYER_RUN_SIZE (96 * TG_KIB)

typedef struct tg_layer tg_layer;

typedef enum tg_layer_status {
    TG_LAYER_STARVED, /* all the input is used */
    TG_LAYER_AGAIN,   /* there may be more payload, even if the input is now empty */
    TG_LAYER_ENDED,   /* the peer closed this layer in order */
    TG_LAYER_FAILED,
} tg_layer_status;

typedef struct tg_layer_type {
    const char *name;
    /* Takes bytes from the front of `input`. Whatever the status, it may set `payload`, to a part
     * of the input or of `scratch`. */
    tg_layer_status (*read)(tg_layer *layer, tg_bytes *input, tg_buf *scratch, tg_bytes *payload,
                            tg_error *error);
    /* Once open. Encodes all of `payload`, and may take it. */
    bool (*write)(tg_layer *layer, tg_buf *payload, tg_error *error);
    /* Once open. Writes the protocol's closing message, which the peer must send too; NULL if the
     * protocol has none. */
    void (*close)(tg_layer *layer);
    void (*free)(tg_layer *layer);
} tg_layer_type;

struct tg_layer {
    const tg_layer_type *type;
    tg_buf *output;    /* towards the socket */
    bool open;         /* its handshake is done */
    tg_bytes protocol; /* that the handshake chose for the payload, if any */
};

/* A client's greeting is written at once. `output` and `endpoint` must outlive the layer.
 * NULL if the endpoint cannot be put into the protocol. */
tg_layer *tg_proxy_layer_new(tg_buf *output, const tg_endpoint *endpoint, tg_error *error);
tg_layer *tg_websocket_client_new(tg_buf *output, const tg_endpoint *endpoint, tg_error *error);

/* `host` is the name that a client expects, and NULL for a server. `protocols` may be NULL. */
tg_layer *tg_tls_layer_new(tg_buf *output, const tg_tls *tls, const char *host,
                           const char *protocols, tg_error *error);

/* For a stream whose socket is not dialled: make it, push its layers from the socket's side up, and
 * give it the socket. tg_stream_new() takes ownership of `peer`, the text that its errors start
 * with. A layer writes to what tg_stream_output() was before its push. Pushing NULL closes the
 * stream with `error`. */
tg_stream *tg_stream_new(tg_loop *loop, char *peer, const tg_stream_events *events, void *context);
void tg_stream_push_layer(tg_stream *stream, tg_layer *layer, const tg_error *error);
void tg_stream_take_socket(tg_stream *stream, int fd);

/* Removes up to `limit` bytes from the front of `input`, and returns them. */
static inline tg_bytes tg_layer_take(tg_bytes *input, size_t limit)
{
    const tg_bytes taken = {input->data, TG_MIN(input->len, limit)};
    input->data += taken.len;
    input->len -= taken.len;
    return taken;
}

#endif
