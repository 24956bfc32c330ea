#include "io/private_socket.h"

#include "io/address.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#define OWNER_ONLY (S_IRUSR | S_IWUSR)

/* Closes `fd` if it is open, and returns -1. */
static int fail_with_errno(int fd, tg_error *error)
{
    (void)tg_fail(error, TG_ERROR_SYSTEM, "%s",
                  errno == EWOULDBLOCK || errno == EADDRINUSE ? "another process is using it"
                                                              : tg_errno_text(errno));
    if (fd >= 0)
        close(fd);
    return -1;
}

/* Without the lock, two processes that start together could each remove the other's socket as
 * stale. */
static int take_lock(const char *path, tg_error *error)
{
    char *name = tg_format("%s.lock", path);
    int fd = open(name, O_RDWR | O_CREAT | O_NOFOLLOW | O_CLOEXEC, OWNER_ONLY);
    if (fd < 0 || flock(fd, LOCK_EX | LOCK_NB) != 0)
        fd = fail_with_errno(fd, error);
    free(name);
    return fd;
}

static bool is_stale(const tg_address *address)
{
    const int fd = tg_address_socket(address);
    if (fd < 0)
        return false;
    const bool refused = connect(fd, &address->any, address->size) != 0 && errno == ECONNREFUSED;
    close(fd);
    return refused;
}

int tg_private_socket_listen(tg_private_socket *self, const char *path, tg_error *error)
{
    tg_addresses addresses;
    if (!tg_addresses_of_path(&addresses, path, error))
        return -1;
    const tg_address *address = &addresses.items[0];
    struct stat there;
    if (lstat(path, &there) == 0 && !S_ISSOCK(there.st_mode)) {
        (void)tg_fail(error, TG_ERROR_INVALID, "it exists, and is no socket");
        return -1;
    }
    const int lock_fd = take_lock(path, error);
    if (lock_fd < 0)
        return -1;
    if (is_stale(address))
        unlink(path);

    /* bind() creates the file with the socket's mode, so it is never open to others, whatever the
     * umask. */
    int fd = tg_address_socket(address);
    if (fd >= 0 && fchmod(fd, OWNER_ONLY) == 0 && bind(fd, &address->any, address->size) == 0 &&
        listen(fd, SOMAXCONN) == 0) {
        *self = (tg_private_socket){.path = path, .lock_fd = lock_fd};
    } else {
        fd = fail_with_errno(fd, error);
        close(lock_fd);
    }
    return fd;
}

void tg_private_socket_remove(tg_private_socket *self)
{
    if (!self->path)
        return;
    unlink(self->path);
    close(self->lock_fd);
    *self = (tg_private_socket){0};
}
