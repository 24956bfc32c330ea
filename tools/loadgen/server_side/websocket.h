/* The server's end of a WebSocket, as a layer of a stream. One thread at a time. */
#ifndef LOADGEN_SERVER_SIDE_WEBSOCKET_H
#define LOADGEN_SERVER_SIDE_WEBSOCKET_H

#include "io/layer.h"

/* Agrees to any path and to the first subprotocol on offer. `output` must outlive the layer. */
tg_layer *tg_websocket_server_new(tg_buf *output);

#endif
