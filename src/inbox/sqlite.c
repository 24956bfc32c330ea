/* The inbox in a SQLite file, which the processes of one host may share. */
#include "inbox/store.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <sqlite3.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    APPLICATION_ID = 0x74676962, /* "tgib" */
    BUSY_PAUSE_US = 500,
    BUSY_PAUSES_MAX = 10000,
    /* The write-ahead log grows to this before a checkpoint. The longer it is, the less often a
     * page that many commits touch is copied to the database. */
    CHECKPOINT_PAGES = 16384,
};

/* Version 1. A row carries its own expiry, so processes with different retentions can share. */
#define SCHEMA                                                                                     \
    "CREATE TABLE tripgate_inbox (endpoint TEXT NOT NULL, id_type INTEGER NOT NULL,"               \
    " id BLOB NOT NULL, expires_ms INTEGER NOT NULL, PRIMARY KEY (endpoint, id_type, id))"         \
    " WITHOUT ROWID;"                                                                              \
    "CREATE INDEX tripgate_inbox_expiry ON tripgate_inbox (expires_ms);"                           \
    "PRAGMA application_id = %d; PRAGMA user_version = %d"

#define SETTINGS                                                                                   \
    "PRAGMA synchronous = FULL; PRAGMA cache_size = -65536;"                                       \
    "PRAGMA journal_size_limit = 134217728; PRAGMA temp_store = MEMORY"

enum {
    FIND,
    RECORD,
    PURGE,
    STATEMENT_COUNT
};

static const char *const statement_texts[STATEMENT_COUNT] = {
    [FIND] = "SELECT 1 FROM tripgate_inbox"
             " WHERE endpoint = ?1 AND id_type = ?2 AND id = ?3 AND expires_ms > ?4",
    [RECORD] = "INSERT INTO tripgate_inbox VALUES (?1, ?2, ?3, ?4)"
               " ON CONFLICT (endpoint, id_type, id) DO UPDATE SET expires_ms = ?4"
               " WHERE expires_ms < ?4",
    [PURGE] = "DELETE FROM tripgate_inbox WHERE (endpoint, id_type, id) IN"
              " (SELECT endpoint, id_type, id FROM tripgate_inbox WHERE expires_ms <= ?1 LIMIT ?2)",
};

typedef struct sqlite_store {
    tg_store base;
    char *path, *name;
    sqlite3 *db; /* NULL after any failure, so that the next call starts afresh */
    sqlite3_stmt *statements[STATEMENT_COUNT];
    int log_pages; /* after our last commit */
} sqlite_store;

static sqlite_store *self_of(tg_inbox_store *store)
{
    return TG_CONTAINER_OF(store, sqlite_store, base.calls);
}

static void disconnect(sqlite_store *self)
{
    for (size_t i = 0; i < STATEMENT_COUNT; i++) {
        sqlite3_finalize(self->statements[i]);
        self->statements[i] = NULL;
    }
    sqlite3_close(self->db);
    self->db = NULL;
}

static bool is_lack_of_room(int system_error)
{
    return system_error == ENOSPC || system_error == EDQUOT;
}

static tg_error_code code_of(int system_error)
{
    return is_lack_of_room(system_error) ? TG_ERROR_SYSTEM : TG_ERROR_INVALID;
}

/* The errno behind SQLITE_CANTOPEN. When a full disk keeps SQLite from creating its write-ahead
 * log, it tries to open one read-only, and reports only that second error. Creating a temporary
 * file in the same folder shows whether the disk is full. */
static int why_not_opened(const sqlite_store *self)
{
    char *path = tg_strdup(self->path);
    const int fd = open(dirname(path), O_TMPFILE | O_WRONLY | O_CLOEXEC, S_IRUSR);
    const int refusal = fd < 0 ? errno : 0;
    if (fd >= 0)
        close(fd);
    free(path);
    return is_lack_of_room(refusal) ? refusal : sqlite3_system_errno(self->db);
}

static bool fail(sqlite_store *self, tg_error *error)
{
    const int code = sqlite3_errcode(self->db);
    const int cause = code == SQLITE_CANTOPEN ? why_not_opened(self)
                      : code == SQLITE_IOERR  ? sqlite3_system_errno(self->db)
                                              : 0;
    const bool passes = code == SQLITE_BUSY || code == SQLITE_FULL || code == SQLITE_IOERR ||
                        code == SQLITE_PROTOCOL;
    (void)tg_fail(error, passes ? TG_ERROR_SYSTEM : code_of(cause), "%s: %s%s%s", self->name,
                  sqlite3_errmsg(self->db), cause ? ": " : "", cause ? tg_errno_text(cause) : "");
    disconnect(self);
    return false;
}

static bool run(sqlite_store *self, const char *sql, tg_error *error)
{
    return sqlite3_exec(self->db, sql, NULL, NULL, NULL) == SQLITE_OK || fail(self, error);
}

/* Polls at a short, fixed interval. SQLite's own busy handler backs off so far that another process
 * that writes steadily would starve us. */
static int wait_for_lock(void *context, int pauses)
{
    const sqlite_store *self = context;
    usleep(BUSY_PAUSE_US);
    return pauses < BUSY_PAUSES_MAX && !tg_store_is_stopped(&self->base);
}

/* SQLite would make it readable by all. Its log and shared memory take the file's mode. */
static bool create_file(const sqlite_store *self, tg_error *error)
{
    struct stat status;
    if ((mknod(self->path, S_IFREG | S_IRUSR | S_IWUSR, 0) != 0 && errno != EEXIST) ||
        stat(self->path, &status) != 0)
        return tg_fail(error, code_of(errno), "%s: %s", self->name, tg_errno_text(errno));
    if (status.st_size == 1) /* which SQLite would take for an empty file, and overwrite */
        return tg_store_check_version(self->name, 0, error);
    return S_ISREG(status.st_mode) ||
           tg_fail(error, TG_ERROR_INVALID, "%s is not a regular file", self->name);
}

static int keep_first_value(void *context, int count, char **values, char **names)
{
    (void)count;
    (void)names;
    tg_buf_printf(context, "%s", values[0]);
    return 0;
}

/* Appends the one value that `sql` gives, and returns SQLite's result. */
static int query(sqlite_store *self, const char *sql, tg_buf *value)
{
    return sqlite3_exec(self->db, sql, keep_first_value, value, NULL);
}

/* 0 for an empty database, and -1 for somebody else's. */
static bool read_version(sqlite_store *self, long *version, tg_error *error)
{
    char *sql = tg_format("SELECT CASE WHEN application_id = %d AND user_version > 0"
                          " THEN user_version WHEN application_id = 0 AND user_version = 0"
                          " AND NOT EXISTS (SELECT 1 FROM sqlite_master) THEN 0 ELSE -1 END"
                          " FROM pragma_application_id, pragma_user_version",
                          APPLICATION_ID);
    tg_buf value = {0};
    const int result = query(self, sql, &value);
    *version = value.data ? strtol(value.data, NULL, 10) : -1;
    tg_buf_fini(&value);
    free(sql);
    return result == SQLITE_OK || result == SQLITE_NOTADB || fail(self, error);
}

/* Another process may be doing the same, so the version is read again under the lock. */
static bool create_schema(sqlite_store *self, long *version, tg_error *error)
{
    char *sql = tg_format(SCHEMA, APPLICATION_ID, TG_STORE_SCHEMA_VERSION);
    const bool done = run(self, "BEGIN IMMEDIATE", error) && read_version(self, version, error) &&
                      (*version != 0 || run(self, sql, error)) && run(self, "COMMIT", error);
    free(sql);
    return done && read_version(self, version, error);
}

/* Changing the journal mode can return SQLITE_BUSY without calling the busy handler, so the handler
 * is removed and this loop does all the waiting. */
static bool enter_wal(sqlite_store *self, tg_error *error)
{
    tg_buf mode = {0};
    int result;
    int pauses = 0;
    sqlite3_busy_handler(self->db, NULL, NULL);
    do {
        mode.len = 0;
        result = query(self, "PRAGMA journal_mode = WAL", &mode);
    } while (result == SQLITE_BUSY && wait_for_lock(self, pauses++));
    const bool entered = tg_bytes_is(tg_buf_bytes(&mode), "wal");
    tg_buf_fini(&mode);
    if (result != SQLITE_OK)
        return fail(self, error);
    sqlite3_busy_handler(self->db, wait_for_lock, self);
    return entered ||
           tg_fail(error, TG_ERROR_INVALID,
                   "%s is on a file system that cannot hold a write-ahead log", self->name);
}

static int note_commit(void *context, sqlite3 *db, const char *name, int log_pages)
{
    (void)db, (void)name;
    ((sqlite_store *)context)->log_pages = log_pages;
    return SQLITE_OK;
}

/* Before SQLite 3.51.3, a checkpoint can corrupt the file if another connection's commit starts the
 * log afresh meanwhile (the "WAL-reset bug"). So we hold the write lock, while a second connection
 * does the checkpoint. A failed checkpoint is tried again after the next commit. */
static bool checkpoint_if_due(sqlite_store *self, tg_error *error)
{
    if (self->log_pages < CHECKPOINT_PAGES ||
        sqlite3_exec(self->db, "BEGIN IMMEDIATE", NULL, NULL, NULL) != SQLITE_OK)
        return true;
    self->log_pages = 0;
    sqlite3 *second;
    if (sqlite3_open_v2(self->path, &second, SQLITE_OPEN_READWRITE, NULL) == SQLITE_OK)
        sqlite3_exec(second, "PRAGMA synchronous = FULL; PRAGMA wal_checkpoint(PASSIVE)", NULL,
                     NULL, NULL);
    sqlite3_close(second);
    return run(self, "ROLLBACK", error);
}

static bool connect_to_file(sqlite_store *self, tg_error *error)
{
    if (!create_file(self, error))
        return false;
    if (sqlite3_open_v2(self->path, &self->db, SQLITE_OPEN_READWRITE | SQLITE_OPEN_NOMUTEX, NULL) !=
        SQLITE_OK)
        return fail(self, error);
    if (sqlite3_db_readonly(self->db, "main"))
        return tg_fail(error, TG_ERROR_RIGHTS, "%s cannot be written to", self->name);
    sqlite3_busy_handler(self->db, wait_for_lock, self);

    sqlite3_wal_hook(self->db, note_commit, self); /* which ends automatic checkpoints */

    /* Until the file is known to be our inbox, closing it must not checkpoint into it. */
    sqlite3_db_config(self->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1, NULL);
    long version;
    if (!read_version(self, &version, error) ||
        (version == 0 && !create_schema(self, &version, error)) ||
        !tg_store_check_version(self->name, version, error))
        return false;
    sqlite3_db_config(self->db, SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 0, NULL);

    if (!enter_wal(self, error) || !run(self, SETTINGS, error))
        return false;
    for (size_t i = 0; i < STATEMENT_COUNT; i++) {
        if (sqlite3_prepare_v2(self->db, statement_texts[i], -1, &self->statements[i], NULL) !=
            SQLITE_OK)
            return fail(self, error);
    }
    return true;
}

static bool open_store(tg_inbox_store *store, tg_error *error)
{
    sqlite_store *self = self_of(store);
    if (self->db || connect_to_file(self, error))
        return true;
    disconnect(self);
    return false;
}

/* One transaction for all the keys. `found` is NULL for a statement that gives no row. */
static bool run_for_keys(sqlite_store *self, sqlite3_stmt *statement, const tg_inbox_key *keys,
                         size_t count, int64_t time_ms, bool *found, tg_error *error)
{
    if (!run(self, found ? "BEGIN" : "BEGIN IMMEDIATE", error))
        return false;
    sqlite3_bind_int64(statement, 4, time_ms);
    for (size_t i = 0; i < count; i++) {
        const tg_inbox_key *key = &keys[i];
        sqlite3_bind_text(statement, 1, key->endpoint.data, (int)key->endpoint.len, SQLITE_STATIC);
        sqlite3_bind_int(statement, 2, (int)key->type);
        sqlite3_bind_blob(statement, 3, key->id.data, (int)key->id.len, SQLITE_STATIC);
        const int result = sqlite3_step(statement);
        if (result != SQLITE_ROW && result != SQLITE_DONE)
            return fail(self, error);
        if (found)
            found[i] = result == SQLITE_ROW;
        sqlite3_reset(statement);
    }
    return run(self, "COMMIT", error);
}

static bool find(tg_inbox_store *store, const tg_inbox_key *keys, size_t count, bool *found,
                 tg_error *error)
{
    sqlite_store *self = self_of(store);
    return run_for_keys(self, self->statements[FIND], keys, count, tg_unix_ms(), found, error);
}

static bool record(tg_inbox_store *store, const tg_inbox_key *keys, size_t count,
                   uint64_t retention_ms, tg_error *error)
{
    sqlite_store *self = self_of(store);
    return run_for_keys(self, self->statements[RECORD], keys, count,
                        tg_unix_ms() + (int64_t)retention_ms, NULL, error) &&
           checkpoint_if_due(self, error);
}

static bool purge(tg_inbox_store *store, size_t limit, size_t *removed, tg_error *error)
{
    sqlite_store *self = self_of(store);
    sqlite3_stmt *statement = self->statements[PURGE];
    sqlite3_bind_int64(statement, 1, tg_unix_ms());
    sqlite3_bind_int64(statement, 2, (int64_t)limit);
    if (sqlite3_step(statement) != SQLITE_DONE)
        return fail(self, error);
    sqlite3_reset(statement);
    *removed = (size_t)sqlite3_changes(self->db);
    return checkpoint_if_due(self, error);
}

static void close_store(tg_store *store)
{
    disconnect(self_of(&store->calls));
}

static void free_store(tg_store *store)
{
    sqlite_store *self = self_of(&store->calls);
    disconnect(self);
    free(self->path);
    free(self->name);
    free(self);
}

tg_store *tg_sqlite_store_new(const char *path, tg_error *error)
{
    if (path[0] == '\0' || strcmp(path, ":memory:") == 0) {
        (void)tg_fail(error, TG_ERROR_INVALID, "--inbox sqlite:PATH needs the path of a file");
        return NULL;
    }
    sqlite_store *self = TG_NEW(sqlite_store);
    self->base.calls = (tg_inbox_store){open_store, find, record, purge};
    self->base.close = close_store;
    self->base.free = free_store;
    /* So that SQLite takes no name for a URI. */
    self->path = tg_format("%s%s", path[0] == '/' ? "" : "./", path);
    self->name = tg_format("the inbox file %s", path);
    return &self->base;
}
