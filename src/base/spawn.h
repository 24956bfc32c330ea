/* Starts a user's shell command, without our secrets, descriptors or signal settings. Any thread.
 */
#ifndef TG_BASE_SPAWN_H
#define TG_BASE_SPAWN_H

#include "base/base.h"

#include <sys/types.h>

typedef struct tg_spawn {
    const char *command;          /* for /bin/sh -c */
    int stdio[3];                 /* its input, output and errors; -1 is /dev/null */
    int third_fd;                 /* its descriptor 3; 0 for none */
    const char *const *variables; /* more "NAME=value", ending in NULL; or NULL */
} tg_spawn;

/* The child leads a new process group, so kill(-pid) reaches what it starts. It has default signal
 * handling, no other descriptor, and our environment without TRIPGATE_* and Azure's secrets. It
 * runs on the calling thread's CPUs, so a pinned worker calls this from a pool. The caller must
 * reap the child. */
TG_MUST_USE bool tg_spawn_start(const tg_spawn *spawn, pid_t *pid, tg_error *error);

/* Declares that PGPASSWORD is our own secret, so that no later child inherits it. Until then it is
 * taken to be meant for the user's command, which may well be psql. */
void tg_spawn_withhold_pgpassword(void);

#endif
