/* From a name to a connected socket. Internal to io/. Owner thread only.
 *
 * Addresses are tried in order. If one does not answer in 250 ms, the next is tried beside it, and
 * the first to connect wins (RFC 8305). */
#ifndef TG_IO_DIAL_H
#define TG_IO_DIAL_H

#include "io/address.h"
#include "io/loop.h"

typedef struct tg_dial tg_dial;

/* Called once, from the loop, after the dial has been freed. It gets a descriptor to own, or -1 and
 * the error. */
typedef void (*tg_dial_done)(void *context, int fd, const tg_error *error);

tg_dial *tg_dial_host(tg_loop *loop, const char *host, uint16_t port, tg_dial_done done,
                      void *context);
tg_dial *tg_dial_path(tg_loop *loop, const char *path, tg_dial_done done, void *context);
tg_dial *tg_dial_addresses(tg_loop *loop, const tg_addresses *addresses, tg_dial_done done,
                           void *context);

/* Ends the handle, without `done`. */
void tg_dial_cancel(tg_dial *dial);

#endif
