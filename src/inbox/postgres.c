/* The inbox in a PostgreSQL table, which a fleet may share. Expiry goes by the server's clock. */
#include "base/secret.h"
#include "base/secret_file.h"
#include "base/spawn.h"
#include "base/url.h"
#include "inbox/store.h"

#include <arpa/inet.h>
#include <inttypes.h>
#include <libpq-fe.h>
#include <openssl/x509.h>
#include <poll.h>
#include <stdio.h>
#include <unistd.h>

#define NAME "the inbox database"
#define CONNECT_TIMEOUT "5"                /* seconds, for each address */
#define ANSWER_TIMEOUT_NS (10 * TG_SECOND) /* the server gives up a little sooner */
enum {
    STOP_POLL_MS = 100,
    BYTEA_OID = 17,
    INT4_OID = 23,
    PARAMETERS_MAX = 4,
};

/* The advisory lock keeps processes that start together from each creating the tables. */
#define LOOK_FOR_SCHEMA                                                                            \
    "SET statement_timeout = '8s'; BEGIN ISOLATION LEVEL READ COMMITTED;"                          \
    "SELECT pg_advisory_xact_lock(1952934242);"                                                    \
    "SELECT count(*) FROM pg_class WHERE pg_table_is_visible(oid)"                                 \
    " AND relname IN ('tripgate_inbox', 'tripgate_inbox_version')"

/* Version 1. The endpoint is bytea like the id: as text, a name that the database's encoding cannot
 * hold would fail every retry. */
#define SCHEMA                                                                                     \
    "CREATE TABLE tripgate_inbox (endpoint bytea NOT NULL, id_type integer NOT NULL,"              \
    " id bytea NOT NULL, expires_at timestamptz NOT NULL, PRIMARY KEY (endpoint, id_type, id));"   \
    "CREATE INDEX tripgate_inbox_expiry ON tripgate_inbox (expires_at);"                           \
    "CREATE TABLE tripgate_inbox_version (version integer NOT NULL);"                              \
    "INSERT INTO tripgate_inbox_version VALUES (1) RETURNING version"

#define KEYS "unnest($1::bytea[], $2::integer[], $3::bytea[])"

/* The LIMIT forces one index lookup for each key. Without it, stale statistics could make the
 * planner scan the table. */
#define FIND                                                                                       \
    "SELECT k.place FROM " KEYS " WITH ORDINALITY k (endpoint, id_type, id, place),"               \
    " LATERAL (SELECT expires_at FROM tripgate_inbox i WHERE (i.endpoint, i.id_type, i.id)"        \
    " = (k.endpoint, k.id_type, k.id) LIMIT 1) hit WHERE hit.expires_at > now()"

/* In key order, so that two processes cannot deadlock. */
#define RECORD                                                                                     \
    "INSERT INTO tripgate_inbox AS i SELECT DISTINCT k.*, now() + $4::interval FROM " KEYS " k"    \
    " ORDER BY 1, 2, 3 ON CONFLICT (endpoint, id_type, id)"                                        \
    " DO UPDATE SET expires_at = greatest(i.expires_at, excluded.expires_at)"

#define PURGE                                                                                      \
    "DELETE FROM tripgate_inbox WHERE ctid = ANY (ARRAY(SELECT ctid FROM tripgate_inbox"           \
    " WHERE expires_at <= now() ORDER BY expires_at LIMIT $1::integer FOR UPDATE SKIP LOCKED))"

typedef struct postgres_store {
    tg_store base;
    char *url;
    PGconn *conn;     /* NULL after any failure, so that the next call starts afresh */
    PGresult *result; /* of the last statement */
    tg_buf parameters[PARAMETERS_MAX];
} postgres_store;

static postgres_store *self_of(tg_inbox_store *store)
{
    return TG_CONTAINER_OF(store, postgres_store, base.calls);
}

static void disconnect(postgres_store *self)
{
    PQclear(self->result);
    PQfinish(self->conn);
    self->result = NULL;
    self->conn = NULL;
}

/* Reports only the first line of libpq's text. The rest holds hints, and quotes the statement. */
static bool fail(postgres_store *self, tg_error_code code, const char *text, tg_error *error)
{
    (void)tg_fail(error, code, NAME ": %.*s", (int)strcspn(text, "\n"), text);
    disconnect(self);
    return false;
}

static bool fail_connection(postgres_store *self, tg_error *error)
{
    return fail(self, TG_ERROR_NETWORK, PQerrorMessage(self->conn), error);
}

/* libpq's own waits have no time limit. */
static bool await_result(postgres_store *self, uint64_t deadline_ns, tg_error *error)
{
    for (int unsent; (unsent = PQflush(self->conn)) != 0 || PQisBusy(self->conn);) {
        if (unsent < 0)
            return fail_connection(self, error);
        if (tg_monotonic_ns(NULL) >= deadline_ns || tg_store_is_stopped(&self->base))
            return fail(self, TG_ERROR_TIMEOUT, "no answer in time", error);
        struct pollfd socket = {.fd = PQsocket(self->conn),
                                .events = unsent ? POLLIN | POLLOUT : POLLIN};
        if (poll(&socket, 1, STOP_POLL_MS) > 0 && !PQconsumeInput(self->conn))
            return fail_connection(self, error);
    }
    return true;
}

/* Leaves the last result in `self->result`. With parameters, `sql` is one statement. */
static bool run(postgres_store *self, const char *sql, int array_count, const char *text,
                tg_error *error)
{
    const char *values[PARAMETERS_MAX];
    int lengths[PARAMETERS_MAX] = {0};
    int binary[PARAMETERS_MAX] = {0};
    for (int i = 0; i < array_count; i++) {
        values[i] = self->parameters[i].data;
        lengths[i] = (int)self->parameters[i].len;
        binary[i] = true;
    }
    values[array_count] = text;
    const int count = array_count + (text != NULL);
    if (!(count > 0 ? PQsendQueryParams(self->conn, sql, count, NULL, values, lengths, binary, 0)
                    : PQsendQuery(self->conn, sql)))
        return fail_connection(self, error);

    const uint64_t deadline_ns = tg_monotonic_ns(NULL) + ANSWER_TIMEOUT_NS;
    while (await_result(self, deadline_ns, error)) {
        PGresult *result = PQgetResult(self->conn);
        if (!result)
            return true;
        PQclear(self->result);
        self->result = result;
        if (PQresultStatus(result) != PGRES_COMMAND_OK &&
            PQresultStatus(result) != PGRES_TUPLES_OK) {
            /* Class 42 is a missing right or a table of another shape, and 3F a missing schema. */
            const char *state = PQresultErrorField(result, PG_DIAG_SQLSTATE);
            const bool lasts = state && (!strncmp(state, "42", 2) || !strncmp(state, "3F", 2));
            return fail(self, lasts ? TG_ERROR_RIGHTS : TG_ERROR_SYSTEM,
                        PQresultErrorMessage(result), error);
        }
    }
    return false;
}

static long number_in_row(const postgres_store *self, int row)
{
    return strtol(PQgetvalue(self->result, row, 0), NULL, 10);
}

static bool settle_schema(postgres_store *self, tg_error *error)
{
    if (!run(self, LOOK_FOR_SCHEMA, 0, NULL, error))
        return false;
    const long tables = number_in_row(self, 0);
    if (tables == 1)
        return tg_store_check_version("a table named tripgate_inbox or tripgate_inbox_version", 0,
                                      error);
    return run(self, tables == 0 ? SCHEMA : "SELECT max(version) FROM tripgate_inbox_version", 0,
               NULL, error) &&
           tg_store_check_version(NAME, number_in_row(self, 0), error) &&
           run(self, "COMMIT", 0, NULL, error);
}

static void ignore_notice(void *context, const char *message)
{
    (void)context;
    (void)message;
}

/* libpq would take the rest of a password with a bare "@" or "/" for the host, the port or the
 * database, and quote it in its errors. */
static bool is_well_formed(const char *url)
{
    const char *rest = strstr(url, "//") + 2;
    if (rest[strcspn(rest, "@/")] == '@')
        rest = strchr(rest, '@') + 1;
    PQconninfoOption *options = PQconninfoParse(url, NULL);
    bool valid = options && rest[strcspn(rest, "@?")] != '@';
    for (const PQconninfoOption *option = options; option && option->keyword; option++) {
        if (option->val && strcmp(option->keyword, "port") == 0)
            valid = valid && option->val[strspn(option->val, "0123456789,")] == '\0';
    }
    PQconninfoFree(options);
    return valid;
}

/* libpq signs in with PGPASSWORD unless the URL has a password. */
static void set_url(postgres_store *self, const char *url)
{
    tg_secret_free(self->url);
    self->url = tg_strdup(url);
    PQconninfoOption *options = PQconninfoParse(url, NULL);
    for (const PQconninfoOption *option = options; option && option->keyword; option++) {
        if (!option->val && strcmp(option->keyword, "password") == 0)
            tg_spawn_withhold_pgpassword();
    }
    PQconninfoFree(options);
}

/* A password or token may have been rotated. Where the file is unusable, the last URL stands. */
static void refresh_url(postgres_store *self)
{
    char *location = NULL;
    tg_secret_file_refresh(self->base.location_file, &location, NULL);
    char *url = location ? tg_store_postgres_url(location) : NULL;
    if (url && is_well_formed(url))
        set_url(self, url);
    tg_secret_free(url);
    tg_secret_free(location);
}

/* Empty if neither the URL nor libpq's variables give it. */
static const char *parameter(const PQconninfoOption *options, const char *keyword)
{
    while (options->keyword && strcmp(options->keyword, keyword) != 0)
        options++;
    const char *value = options->val || !options->envvar ? options->val : getenv(options->envvar);
    return value ? value : "";
}

static bool are_local(const char *hosts)
{
    char *list = tg_strdup(hosts);
    bool local = true;
    for (char *rest = list; rest && local;) {
        const char *host = strsep(&rest, ",");
        local = !*host || *host == '/' || *host == '@' || tg_host_is_loopback(host);
    }
    free(list);
    return local;
}

static bool has_own_authorities(const PQconninfoOption *options)
{
    const char *home = getenv("HOME");
    char *usual_file = tg_format("%s/.postgresql/root.crt", home ? home : "");
    const bool has = *parameter(options, "sslrootcert") || access(usual_file, F_OK) == 0;
    free(usual_file);
    return has;
}

/* What we add to the URL's parameters; NULL adds nothing. */
typedef struct trust {
    const char *mode, *authorities;
} trust;

/* libpq's default, "prefer", verifies nothing and falls back on plain text. */
static trust default_trust(const char *url)
{
    PQconninfoOption *options = PQconninfoParse(url, NULL);
    TG_ASSERT(options != NULL);
    trust chosen = {0};
    if (!*parameter(options, "sslmode") && !*parameter(options, "service") &&
        !(are_local(parameter(options, "host")) && are_local(parameter(options, "hostaddr")))) {
        const char *system_file = getenv(X509_get_default_cert_file_env());
        chosen.mode = "verify-full";
        if (!has_own_authorities(options))
            chosen.authorities = system_file ? system_file : X509_get_default_cert_file();
    }
    PQconninfoFree(options);
    return chosen;
}

/* Of two values for one parameter, libpq takes the later. The URL is expanded in the place of
 * "dbname", so it overrides our defaults before it. The last entry overrides the URL, and is set
 * only for refuses_login(). */
static const char *const parameter_names[] = {"connect_timeout",      "fallback_application_name",
                                              "target_session_attrs", "sslmode",
                                              "sslrootcert",          "dbname",
                                              "target_session_attrs", NULL};

/* libpq gives no error code for a failure to connect, so this tells a refused login from a server
 * that is down or read-only, as in a failover. `values` no longer ask for a writable server. If the
 * server answers a ping and still turns us away, the login is at fault. */
static bool refuses_login(const char *const *values)
{
    if (PQpingParams(parameter_names, values, true) != PQPING_OK)
        return false;
    PGconn *conn = PQconnectdbParams(parameter_names, values, true);
    const bool refused = PQstatus(conn) != CONNECTION_OK;
    PQfinish(conn);
    return refused;
}

static bool fail_trust(postgres_store *self, tg_error *error)
{
    fail(self, TG_ERROR_RIGHTS, PQerrorMessage(self->conn), error);
    return tg_fail(error, error->code,
                   "%s. A server on another host is verified: name its authority with "
                   "?sslrootcert=FILE in --inbox, or choose another ?sslmode=",
                   error->text);
}

static bool connect_to_server(postgres_store *self, tg_error *error)
{
    if (tg_store_is_stopped(&self->base))
        return tg_fail(error, TG_ERROR_TIMEOUT, NAME ": the time for stopping is over");
    refresh_url(self);
    const trust ours = default_trust(self->url);
    const char *values[] = {CONNECT_TIMEOUT,  "tripgate", "read-write", ours.mode,
                            ours.authorities, self->url,  NULL,         NULL};
    const uint64_t began_ns = tg_monotonic_ns(NULL);
    self->conn = PQconnectdbParams(parameter_names, values, true);
    if (PQstatus(self->conn) != CONNECTION_OK) {
        const char *cause = PQerrorMessage(self->conn);
        if (ours.mode && (strstr(cause, "certificate") || strstr(cause, "does not support SSL")))
            return fail_trust(self, error);
        const bool is_full = strstr(cause, "too many") || strstr(cause, "connection slots");
        const bool was_quick = tg_monotonic_ns(NULL) - began_ns < TG_SECOND;
        values[TG_COUNT_OF(values) - 2] = "any";
        return fail(self,
                    was_quick && !is_full && refuses_login(values) ? TG_ERROR_RIGHTS
                                                                   : TG_ERROR_NETWORK,
                    cause, error);
    }
    PQsetNoticeProcessor(self->conn, ignore_notice, NULL);
    return PQsetnonblocking(self->conn, true) == 0 || fail_connection(self, error);
}

static bool open_store(tg_inbox_store *store, tg_error *error)
{
    postgres_store *self = self_of(store);
    if (self->conn || (connect_to_server(self, error) && settle_schema(self, error)))
        return true;
    disconnect(self);
    return false;
}

static void put_word(tg_buf *out, size_t value)
{
    const uint32_t word = htonl((uint32_t)value);
    tg_buf_append(out, (tg_bytes){(const char *)&word, sizeof word});
}

/* The binary form of an array: dimensions, flags, type, length, first index, then sized items. */
static void put_keys(postgres_store *self, const tg_inbox_key *keys, size_t count)
{
    static const size_t types[] = {BYTEA_OID, INT4_OID, BYTEA_OID};
    tg_buf *arrays = self->parameters;
    for (size_t column = 0; column < TG_COUNT_OF(types); column++) {
        const size_t header[] = {1, 0, types[column], count, 1};
        arrays[column].len = 0;
        for (size_t i = 0; i < TG_COUNT_OF(header); i++)
            put_word(&arrays[column], header[i]);
    }
    for (size_t i = 0; i < count; i++) {
        put_word(&arrays[0], keys[i].endpoint.len);
        tg_buf_append(&arrays[0], keys[i].endpoint);
        put_word(&arrays[1], sizeof(uint32_t));
        put_word(&arrays[1], keys[i].type);
        put_word(&arrays[2], keys[i].id.len);
        tg_buf_append(&arrays[2], keys[i].id);
    }
}

static bool find(tg_inbox_store *store, const tg_inbox_key *keys, size_t count, bool *found,
                 tg_error *error)
{
    postgres_store *self = self_of(store);
    put_keys(self, keys, count);
    if (!run(self, FIND, 3, NULL, error))
        return false;
    for (int row = 0; row < PQntuples(self->result); row++) {
        const size_t index = (size_t)number_in_row(self, row) - 1;
        if (index < count)
            found[index] = true;
    }
    return true;
}

static bool record(tg_inbox_store *store, const tg_inbox_key *keys, size_t count,
                   uint64_t retention_ms, tg_error *error)
{
    postgres_store *self = self_of(store);
    char interval[48];
    (void)snprintf(interval, sizeof interval, "%" PRIu64 ".%03" PRIu64 " seconds",
                   retention_ms / 1000, retention_ms % 1000);
    put_keys(self, keys, count);
    return run(self, RECORD, 3, interval, error);
}

static bool purge(tg_inbox_store *store, size_t limit, size_t *removed, tg_error *error)
{
    postgres_store *self = self_of(store);
    char text[24];
    (void)snprintf(text, sizeof text, "%zu", limit);
    if (!run(self, PURGE, 0, text, error))
        return false;
    *removed = strtoul(PQcmdTuples(self->result), NULL, 10);
    return true;
}

static void close_store(tg_store *store)
{
    disconnect(self_of(&store->calls));
}

static void free_store(tg_store *store)
{
    postgres_store *self = self_of(&store->calls);
    disconnect(self);
    for (size_t i = 0; i < PARAMETERS_MAX; i++)
        tg_buf_fini(&self->parameters[i]);
    tg_secret_free(self->url);
    free(self);
}

tg_store *tg_postgres_store_new(const char *url, tg_error *error)
{
    if (!is_well_formed(url)) {
        (void)tg_fail(error, TG_ERROR_INVALID,
                      "--inbox is not a valid PostgreSQL URL: check its port and parameter names, "
                      "and percent-encode any @, /, %% or space in the user name and password");
        return NULL;
    }
    postgres_store *self = TG_NEW(postgres_store);
    self->base.calls = (tg_inbox_store){open_store, find, record, purge};
    self->base.close = close_store;
    self->base.free = free_store;
    set_url(self, url);
    return &self->base;
}
