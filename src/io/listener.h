/* Accepts connections on a loop. Owner thread only, unless a function says otherwise. */
#ifndef TG_IO_LISTENER_H
#define TG_IO_LISTENER_H

#include "io/stream.h"

typedef struct tg_listener tg_listener;

/* Listens on the host and port (0 picks one) or the Unix path of `where`; it may block to resolve
 * the host. `accepted` owns each descriptor. NULL if it cannot listen. */
TG_MUST_USE tg_listener *tg_listener_new(tg_loop *loop, const tg_endpoint *where,
                                         void (*accepted)(void *context, int fd), void *context,
                                         tg_error *error);
uint16_t tg_listener_port(const tg_listener *listener);

/* Removes the file of a Unix socket. NULL is allowed. */
void tg_listener_free(tg_listener *listener);

/* Any thread. The listening socket alone, for a server that is not on a loop; or -1. */
TG_MUST_USE int tg_socket_listen(const tg_endpoint *where, uint16_t *port, tg_error *error);

#endif
