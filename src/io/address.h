/* Socket addresses and their names. Any thread. */
#ifndef TG_IO_ADDRESS_H
#define TG_IO_ADDRESS_H

#include "base/base.h"

#include <netinet/in.h>
#include <sys/un.h>

enum {
    TG_ADDRESSES_MAX = 16 /* of one name; any more are ignored */
};

typedef struct tg_address {
    socklen_t size;
    union {
        struct sockaddr any;
        struct sockaddr_in ipv4;
        struct sockaddr_in6 ipv6;
        struct sockaddr_un local;
    };
} tg_address;

typedef struct tg_addresses {
    size_t count;
    tg_address items[TG_ADDRESSES_MAX];
} tg_addresses;

/* False if `host` is not an IPv4 or IPv6 address. Never blocks. */
TG_MUST_USE bool tg_addresses_parse(tg_addresses *addresses, const char *host, uint16_t port);

/* Blocks. The error does not repeat the name. */
TG_MUST_USE bool tg_addresses_resolve(tg_addresses *addresses, const char *host, uint16_t port,
                                      tg_error *error);

/* Of a Unix socket. The error does not repeat the path. */
TG_MUST_USE bool tg_addresses_of_path(tg_addresses *addresses, const char *path, tg_error *error);

/* A stream socket that neither blocks nor reaches a child process; -1 with errno set. */
int tg_address_socket(const tg_address *address);

#endif
