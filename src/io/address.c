#include "io/address.h"

#include <errno.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>

/* Returns getaddrinfo()'s result. */
static int look_up(tg_addresses *addresses, const char *host, uint16_t port, int flags)
{
    char service[sizeof "65535"];
    (void)snprintf(service, sizeof service, "%u", port);
    const struct addrinfo hints = {.ai_socktype = SOCK_STREAM, .ai_flags = flags | AI_NUMERICSERV};
    struct addrinfo *found;
    const int result = getaddrinfo(host, service, &hints, &found);
    if (result != 0)
        return result;
    addresses->count = 0;
    for (const struct addrinfo *each = found; each && addresses->count < TG_ADDRESSES_MAX;
         each = each->ai_next) {
        tg_address *address = &addresses->items[addresses->count++];
        address->size = each->ai_addrlen;
        memcpy(&address->local, each->ai_addr, each->ai_addrlen); /* the largest member */
    }
    freeaddrinfo(found);
    return 0;
}

bool tg_addresses_parse(tg_addresses *addresses, const char *host, uint16_t port)
{
    return look_up(addresses, host, port, AI_NUMERICHOST) == 0;
}

bool tg_addresses_resolve(tg_addresses *addresses, const char *host, uint16_t port, tg_error *error)
{
    const int result = look_up(addresses, host, port, 0);
    return result == 0 ||
           tg_fail(error, TG_ERROR_DNS, "cannot resolve the name: %s",
                   result == EAI_SYSTEM ? tg_errno_text(errno) : gai_strerror(result));
}

bool tg_addresses_of_path(tg_addresses *addresses, const char *path, tg_error *error)
{
    tg_address *address = &addresses->items[0];
    *address = (tg_address){.size = sizeof address->local, .local.sun_family = AF_UNIX};
    const size_t length = strlen(path);
    if (length == 0 || length >= sizeof address->local.sun_path)
        return tg_fail(error, TG_ERROR_INVALID, "the path of a Unix socket takes 1 to %zu bytes",
                       sizeof address->local.sun_path - 1);
    memcpy(address->local.sun_path, path, length + 1);
    addresses->count = 1;
    return true;
}

int tg_address_socket(const tg_address *address)
{
    return socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}
