/* The routes that operators see: one for each name, in the order of the names. Any thread but a
 * worker. */
#ifndef TG_OPS_ROSTER_H
#define TG_OPS_ROSTER_H

#include "ops/monitor.h"

typedef struct tg_roster {
    pthread_rwlock_t lock;
    uint64_t started_ns;

    /* Read these, and use a route, only between tg_roster_lock() and tg_roster_unlock(). */
    tg_monitor **routes;
    size_t count;
    uint64_t reloads, failed_reloads;
    tg_error reload_error; /* its code is 0 unless the last reload failed */
} tg_roster;

void tg_roster_init(tg_roster *roster);
void tg_roster_fini(tg_roster *roster);

/* Readers do not wait for each other. */
void tg_roster_lock(tg_roster *roster);
void tg_roster_unlock(tg_roster *roster);

/* Under the lock. NULL, with an error that lists the names, if there is no such route. */
tg_monitor *const *tg_roster_find(const tg_roster *roster, tg_bytes name, tg_error *error);

/* The functions below take the write lock, so the caller must not hold the lock. */

/* Lists the route. Returns the route of the same name that it replaces, or NULL. */
const tg_monitor *tg_roster_enter(tg_roster *roster, tg_monitor *route);

/* Does nothing if it is not listed. */
void tg_roster_leave(tg_roster *roster, const tg_monitor *route);

/* `error` is NULL for a success. */
void tg_roster_note_reload(tg_roster *roster, const tg_error *error);

#endif
