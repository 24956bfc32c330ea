/* The databases that can hold an inbox. One thread at a time, unless a field says otherwise. */
#ifndef TG_INBOX_STORE_H
#define TG_INBOX_STORE_H

#include "base/bytes.h"
#include "base/sched.h"

#include <stdatomic.h>

/* These numbers are stored in users' databases, and must never change. */
typedef enum tg_inbox_id_type {
    TG_INBOX_STRING = 1,
    TG_INBOX_BINARY = 2,
    TG_INBOX_UUID = 3,  /* its 16 bytes */
    TG_INBOX_ULONG = 4, /* in decimal */
} tg_inbox_id_type;

typedef struct tg_inbox_key {
    tg_bytes endpoint; /* "SCOPE/NAME" */
    tg_inbox_id_type type;
    tg_bytes id;
} tg_inbox_key;

/* Embedded in the store's own state. Its calls may block. The desk repeats a call that fails. */
typedef struct tg_inbox_store tg_inbox_store;
struct tg_inbox_store {
    /* Called before each round of the other calls. It connects, unless it is connected already. */
    bool (*open)(tg_inbox_store *store, tg_error *error);
    /* Sets found[i] if keys[i] is stored and has not expired. */
    bool (*find)(tg_inbox_store *store, const tg_inbox_key *keys, size_t count, bool *found,
                 tg_error *error);
    /* Stores the keys durably. They may repeat, or be there already. */
    bool (*record)(tg_inbox_store *store, const tg_inbox_key *keys, size_t count,
                   uint64_t retention_ms, tg_error *error);
    /* Removes up to `limit` expired keys, whoever recorded them. */
    bool (*purge)(tg_inbox_store *store, size_t limit, size_t *removed, tg_error *error);
};

enum {
    TG_STORE_SCHEMA_VERSION = 1
};

typedef struct tg_store {
    tg_inbox_store calls;
    void (*close)(struct tg_store *store); /* it can be opened again */
    void (*free)(struct tg_store *store);
    const char *location_file; /* read again for each connection to a server; or NULL */
    _Atomic uint64_t stop_ns;  /* any thread; waits give up at this time, unless it is 0 */
} tg_store;

/* Reads `--inbox`, and touches nothing yet. No error of a store quotes a password. */
TG_MUST_USE tg_store *tg_store_new(const char *location, tg_error *error);
TG_MUST_USE tg_store *tg_sqlite_store_new(const char *path, tg_error *error);
TG_MUST_USE tg_store *tg_postgres_store_new(const char *url, tg_error *error);

/* The URL as libpq takes it, for tg_secret_free(); NULL if `location` is not PostgreSQL's. */
char *tg_store_postgres_url(const char *location);

/* Whether waiting may mend this failure to open, without anybody changing a setting. */
static inline bool tg_store_may_recover(const tg_error *error)
{
    return error->code != TG_ERROR_INVALID && error->code != TG_ERROR_RIGHTS;
}

static inline bool tg_store_is_stopped(const tg_store *store)
{
    const uint64_t stop_ns = atomic_load(&store->stop_ns);
    return stop_ns != 0 && tg_monotonic_ns(NULL) >= stop_ns;
}

/* Fails if the schema is a newer tripgate's, or not tripgate's (0 or less). `name` starts the
 * error. */
TG_MUST_USE bool tg_store_check_version(const char *name, long version, tg_error *error);

#endif
