#include "io/listen.h"

#include "base/url.h"
#include "io/address.h"

#include <errno.h>
#include <stdlib.h>
#include <unistd.h>

/* Fills in the port that the kernel picked. Returns the socket, or -1. */
static int listen_on(tg_address *address, tg_error *error)
{
    const int fd = tg_address_socket(address);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, &address->any, address->size) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, &address->any, &address->size) == 0)
        return fd;
    /* A port can come free and an address can come up, but these need someone to act. */
    const bool is_lasting =
        errno == ENOENT || errno == ENOTDIR || errno == EACCES || errno == EROFS;
    tg_fail(error, is_lasting ? TG_ERROR_NOT_ALLOWED : TG_ERROR_SYSTEM, "%s", tg_errno_text(errno));
    if (fd >= 0)
        close(fd);
    return -1;
}

static int open_socket(const tg_endpoint *where, tg_address *bound, tg_error *error)
{
    tg_addresses addresses;
    if (where->unix_path ? !tg_addresses_of_path(&addresses, where->unix_path, error)
                         : !tg_addresses_resolve(&addresses, where->host, where->port, error))
        return -1;
    for (size_t i = 0; i < addresses.count; i++) {
        *bound = addresses.items[i];
        const int fd = listen_on(bound, error);
        if (fd >= 0)
            return fd;
    }
    return -1;
}

int tg_socket_listen(const tg_endpoint *where, uint16_t *port, tg_error *error)
{
    tg_address bound;
    tg_error cause = {0};
    const int fd = open_socket(where, &bound, &cause);
    if (fd < 0) {
        char *name = where->unix_path ? tg_strdup(where->unix_path)
                                      : tg_url_authority(where->host, where->port);
        tg_fail(error, cause.code, "cannot listen on %s: %s", name, cause.text);
        free(name);
    } else if (where->unix_path) {
        *port = 0;
    } else {
        *port = ntohs(bound.any.sa_family == AF_INET ? bound.ipv4.sin_port : bound.ipv6.sin6_port);
    }
    return fd;
}
