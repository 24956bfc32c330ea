/* A listening socket. Any thread. */
#ifndef TG_IO_LISTEN_H
#define TG_IO_LISTEN_H

#include "io/stream.h"

/* Listens on the Unix path, or the host and port, of `where`; it may block to resolve the host.
 * `port` gets the port, which the kernel picks if it was 0. Returns the socket, or -1. */
TG_MUST_USE int tg_socket_listen(const tg_endpoint *where, uint16_t *port, tg_error *error);

#endif
