/* A Unix socket that only its owner can reach, and that only one process has at a time. One thread
 * at a time. */
#ifndef TG_IO_PRIVATE_SOCKET_H
#define TG_IO_PRIVATE_SOCKET_H

#include "base/base.h"

/* All zeroes is no socket. */
typedef struct tg_private_socket {
    const char *path;
    int lock_fd;
} tg_private_socket;

/* Returns the listening descriptor, which is the caller's to close, or -1. It replaces a socket
 * that nobody listens on, and nothing else. `path` must outlive `self`, and the error does not
 * quote it. The empty file PATH.lock is made beside the socket, and stays. */
TG_MUST_USE int tg_private_socket_listen(tg_private_socket *self, const char *path,
                                         tg_error *error);

/* Removes the file and gives up the lock. It may be repeated. */
void tg_private_socket_remove(tg_private_socket *self);

#endif
