#include "handlers/renewal.h"

#include "base/pool.h"
#include "base/secret.h"
#include "base/secret_file.h"
#include "uplink/credential.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <time.h>

/* If the files were last checked longer ago than this, calls wait for a new check. */
#define FRESH_NS (3 * TG_SECOND)
#define TOKEN_POLL_NS (5 * TG_MILLISECOND)
/* The token and the fixed headers must leave a message its share of TG_HTTP_REQUEST_HEAD_MAX. */
#define BEARER_MAX (16 * TG_KIB)

/* A target as read from the files, without a token. Editions share it. */
typedef struct base {
    tg_http_target *target;
    atomic_uint users;
} base;

/* A base with a token: a shallow copy of its target, with a head of its own. */
typedef struct edition {
    tg_http_target target;
    base *base;
    uint64_t token_serial;
    atomic_uint users;
} edition;

struct tg_renewal {
    const tg_builtin_config *config;
    const char *health_url; /* NULL for the handler */
    tg_credential_config credential_config;
    tg_credential *credential; /* or NULL */
    tg_pool *pool;
    tg_job job;
    atomic_bool is_closing;

    /* Only the job touches these. */
    uint64_t fingerprint;
    tg_token_order order;
    tg_token token;

    pthread_mutex_t lock; /* guards the rest, and is never held during I/O */
    edition *latest;      /* only the job replaces it */
    bool is_looking;
    uint64_t looked_ns; /* 0 before the first look */
    uint64_t refused_serial;
    int64_t good_until_ms; /* when the token in `latest` expires */
    tg_error token_error;
    tg_error warning; /* its code is 0 once it is logged */
};

bool tg_renewal_is_needed(const tg_builtin_config *config)
{
    bool has_header_file = false;
    for (size_t i = 0; i < config->header_files.count; i++)
        has_header_file |= *config->header_files.items[i] != '\0';
    return has_header_file || tg_builtin_wants_token(config) || config->spec_file ||
           config->tls.ca_file || config->tls.cert_file;
}

/* stat() follows symbolic links, since rotating a secret often means repointing a link. */
static uint64_t add_file(uint64_t hash, const char *path)
{
    struct stat file = {0};
    if (path && *path)
        (void)stat(path, &file);
    const uint64_t facts[] = {file.st_ino, (uint64_t)file.st_size, (uint64_t)file.st_ctim.tv_sec,
                              (uint64_t)file.st_ctim.tv_nsec};
    return tg_bytes_hash((tg_bytes){(const char *)facts, sizeof facts}, hash);
}

static uint64_t fingerprint_of(const tg_renewal *self)
{
    const tg_builtin_config *config = self->config;
    uint64_t hash = add_file(add_file(0, config->tls.ca_file), config->tls.cert_file);
    hash = add_file(hash, config->tls.key_file);
    if (self->health_url)
        return hash;
    for (size_t i = 0; i < config->header_files.count; i++)
        hash = add_file(hash, config->header_files.items[i]);
    return add_file(hash, config->spec_file);
}

static bool read_header_file(const char *path, tg_strings *headers, tg_error *error)
{
    tg_error cause = {TG_ERROR_INVALID, "the file is empty"};
    char *text = tg_secret_file_read(path, &cause);
    const size_t before = headers->count;
    for (const char *rest = text; rest && *rest; rest += strspn(rest, "\r\n")) {
        const size_t length = strcspn(rest, "\r\n");
        const tg_bytes line = tg_setting_unwrap((tg_bytes){rest, length});
        if (line.len > 0)
            tg_strings_add(headers, line);
        rest += length;
    }
    tg_secret_free(text);
    return headers->count > before ||
           tg_fail(error, cause.code, "--handler-header-file: %s", cause.text);
}

static bool read_headers(const tg_builtin_config *config, tg_strings *headers, tg_error *error)
{
    char *const *files = config->header_files.items;
    for (size_t i = 0; i < config->headers.count; i++) {
        if (i >= config->header_files.count || !*files[i])
            tg_strings_add(headers, tg_bytes_of(config->headers.items[i]));
        else if ((i == 0 || strcmp(files[i], files[i - 1]) != 0) &&
                 !read_header_file(files[i], headers, error))
            return false;
    }
    return true;
}

static tg_http_target *read_target(const tg_renewal *self, tg_error *error)
{
    const tg_builtin_config *config = self->config;
    if (self->health_url)
        return tg_http_target_new_health(self->health_url, &config->tls, error);
    tg_builtin_config present = *config;
    present.headers = (tg_strings){0};
    present.spec = tg_strdup(config->spec);
    tg_http_target *target = NULL;
    tg_error cause;
    if (!tg_secret_file_refresh(config->spec_file, &present.spec, &cause))
        tg_fail(error, cause.code, "--handler-file: %s", cause.text);
    else if (read_headers(config, &present.headers, error))
        target = tg_http_target_new(tg_bytes_of(present.spec), &present, error);
    if (target && target->shown.properties)
        target->shown.properties = &config->properties; /* not into `present`, a local */
    while (present.headers.count > 0)
        tg_secret_free(present.headers.items[--present.headers.count]);
    tg_strings_fini(&present.headers);
    tg_secret_free(present.spec);
    return target;
}

static bool is_authorized(const tg_http_target *target)
{
    char *head = tg_bytes_dup(tg_buf_bytes(&target->head));
    const bool has_header = strcasestr(head, "\r\nAuthorization:") != NULL;
    tg_secret_free(head);
    return has_header;
}

/* The result has a `users` count of 0. NULL on failure. */
static base *read_base(const tg_renewal *self, tg_error *error)
{
    tg_http_target *target = read_target(self, error);
    if (!target)
        return NULL;
    if (tg_builtin_wants_token(self->config) && is_authorized(target)) {
        tg_fail(error, TG_ERROR_INVALID,
                "%s has a token, and also a user name or an Authorization header: give only one",
                target->option);
        tg_http_target_free(target);
        return NULL;
    }
    base *made = TG_NEW(base);
    made->target = target;
    return made;
}

static edition *new_edition(base *from, const char *token, uint64_t token_serial)
{
    edition *made = TG_NEW(edition);
    *made = (edition){*from->target, from, token_serial, 1};
    from->users++;
    made->target.head = (tg_buf){0};
    (void)tg_buf_reserve(&made->target.head, from->target->head.len + tg_bytes_of(token).len + 32);
    tg_buf_append(&made->target.head, tg_buf_bytes(&from->target->head));
    if (token)
        tg_buf_printf(&made->target.head, "Authorization: Bearer %s\r\n", token);
    return made;
}

static edition *edition_of(const tg_http_target *target)
{
    return (edition *)(uintptr_t)target; // NOLINT(performance-no-int-to-ptr): only to shed const
}

void tg_renewal_release(const tg_http_target *target)
{
    edition *self = edition_of(target);
    if (--self->users > 0)
        return;
    if (--self->base->users == 0) {
        tg_http_target_free(self->base->target);
        free(self->base);
    }
    tg_secret_buf_fini(&self->target.head);
    free(self);
}

/* With a margin for the time until the next poll. */
static bool is_good(int64_t expiry_ms)
{
    return tg_unix_ms() + (int64_t)(TG_RENEWAL_PERIOD_NS / TG_MILLISECOND) < expiry_ms;
}

/* Waits for a fetch only if there is no good token to go on with. Returns the token's serial. */
static uint64_t renew_token(tg_renewal *self, uint64_t refused, tg_error *error)
{
    tg_token_order *order = &self->order;
    uint64_t serial = self->latest->token_serial;
    order->refused = is_good(self->token.expiry_ms) ? refused : serial;
    while (!tg_credential_poll(self->credential, order)) {
        if (is_good(self->token.expiry_ms) || self->is_closing)
            return serial;
        nanosleep(&(struct timespec){.tv_nsec = TOKEN_POLL_NS}, NULL);
    }
    *error = order->error;
    if (tg_bytes_of(order->token.text).len > BEARER_MAX) {
        tg_fail(error, TG_ERROR_CREDENTIALS, "the token is longer than 16KiB");
        tg_secret_free(order->token.text);
    } else if (order->token.text) {
        tg_secret_free(self->token.text);
        self->token = order->token;
        serial = order->serial;
    }
    *order = (tg_token_order){0};
    return serial;
}

static void look(tg_job *job)
{
    tg_renewal *self = TG_CONTAINER_OF(job, tg_renewal, job);
    pthread_mutex_lock(&self->lock);
    const uint64_t refused = self->refused_serial;
    pthread_mutex_unlock(&self->lock);

    tg_error file_error = {0}, token_error = {0};
    const uint64_t serial = self->credential ? renew_token(self, refused, &token_error) : 0;
    const uint64_t fingerprint = fingerprint_of(self);
    base *fresh = fingerprint != self->fingerprint ? read_base(self, &file_error) : NULL;
    self->fingerprint = fingerprint;
    edition *old = self->latest, *latest = old;
    if (fresh || serial != old->token_serial)
        latest = new_edition(fresh ? fresh : old->base, self->token.text, serial);

    pthread_mutex_lock(&self->lock);
    self->latest = latest;
    self->good_until_ms = self->token.expiry_ms;
    self->token_error = token_error;
    if (file_error.code != 0 || (token_error.code != 0 && is_good(self->token.expiry_ms)))
        self->warning = file_error.code != 0 ? file_error : token_error;
    self->looked_ns = tg_monotonic_ns(NULL);
    self->is_looking = false;
    pthread_mutex_unlock(&self->lock);
    if (latest != old)
        tg_renewal_release(&old->target);
}

tg_renewal_state tg_renewal_poll(tg_renewal *renewal, tg_log *log, tg_error *error)
{
    pthread_mutex_lock(&renewal->lock);
    const uint64_t age_ns = tg_monotonic_ns(NULL) - renewal->looked_ns;
    if (!renewal->is_looking && age_ns >= TG_RENEWAL_PERIOD_NS) {
        if (!tg_pool_start(renewal->pool, error)) {
            pthread_mutex_unlock(&renewal->lock);
            return TG_RENEWAL_FAILED;
        }
        renewal->is_looking = true;
        tg_pool_submit(renewal->pool, &renewal->job);
    }
    tg_renewal_state state = age_ns < FRESH_NS ? TG_RENEWAL_READY : TG_RENEWAL_PENDING;
    if (renewal->credential && !is_good(renewal->good_until_ms)) {
        const bool has_failed = !renewal->is_looking && renewal->token_error.code != 0;
        state = has_failed ? TG_RENEWAL_FAILED : TG_RENEWAL_PENDING;
        *error = renewal->token_error;
    }
    const tg_error warning = renewal->warning;
    renewal->warning.code = 0;
    pthread_mutex_unlock(&renewal->lock);
    if (warning.code != 0)
        tg_log_write(log, TG_LOG_WARNING, "reread_failed", "Keeping the handler's credentials: %s",
                     warning.text);
    return state;
}

const tg_http_target *tg_renewal_take(tg_renewal *renewal)
{
    pthread_mutex_lock(&renewal->lock);
    edition *latest = renewal->latest;
    latest->users++;
    pthread_mutex_unlock(&renewal->lock);
    return &latest->target;
}

void tg_renewal_note_refusal(tg_renewal *renewal, const tg_http_target *target)
{
    pthread_mutex_lock(&renewal->lock);
    renewal->refused_serial = TG_MAX(renewal->refused_serial, edition_of(target)->token_serial);
    pthread_mutex_unlock(&renewal->lock);
}

static bool choose_credential(tg_renewal *self, tg_error *error)
{
    const tg_builtin_config *config = self->config;
    tg_credential_config *chosen = &self->credential_config;
    if (config->token_command && config->scope)
        return tg_fail(error, TG_ERROR_INVALID,
                       "--handler-token-command and --handler-scope each get a token: choose one");
    if (config->token_command) {
        *chosen = (tg_credential_config){.token_command = config->token_command,
                                         .token_command_file = config->token_command_file,
                                         .command_flag = "--handler-token-command",
                                         .timeout_ns = config->entra->timeout_ns};
    } else {
        *chosen = *config->entra;
        chosen->scope = config->scope;
        if (chosen->token_command) /* it would hand the service the broker's token */
            return tg_fail(error, TG_ERROR_INVALID,
                           "--handler-scope cannot use --token-command, whose token is the "
                           "broker's: use --handler-token-command");
    }
    tg_error cause;
    self->credential = tg_credential_new(chosen, &(tg_token_path){0}, &cause);
    return self->credential || tg_fail(error, cause.code, "--handler-scope: %s", cause.text);
}

static tg_renewal *new_renewal(const tg_builtin_config *config, const char *url, tg_error *error)
{
    tg_renewal *self = TG_NEW(tg_renewal);
    *self = (tg_renewal){.config = config, .health_url = url, .job.run = look};
    pthread_mutex_init(&self->lock, NULL);
    self->pool = tg_pool_new("tripgate-renew", 1);
    self->fingerprint = fingerprint_of(self);
    base *first = read_base(self, error);
    if (first)
        self->latest = new_edition(first, NULL, 0);
    if (first && (!tg_builtin_wants_token(config) || choose_credential(self, error)))
        return self;
    tg_renewal_free(self);
    return NULL;
}

tg_renewal *tg_renewal_new(const tg_builtin_config *config, tg_error *error)
{
    return new_renewal(config, NULL, error);
}

tg_renewal *tg_renewal_new_health(const tg_builtin_config *config, const char *url, tg_error *error)
{
    return new_renewal(config, url, error);
}

void tg_renewal_free(tg_renewal *renewal)
{
    if (!renewal)
        return;
    renewal->is_closing = true;
    tg_pool_free(renewal->pool);
    tg_credential_free(renewal->credential);
    if (renewal->latest)
        tg_renewal_release(&renewal->latest->target);
    tg_secret_free(renewal->token.text);
    pthread_mutex_destroy(&renewal->lock);
    free(renewal);
}
