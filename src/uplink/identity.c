#include "uplink/identity.h"

#include "base/secret.h"
#include "base/secret_file.h"

#include <arpa/inet.h>
#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <unistd.h>

/* With two slashes, as in Azure's SDKs. */
#define SERVICE_BUS_SCOPE "https://servicebus.azure.net/" TG_SCOPE_SUFFIX
#define DEFAULT_AUTHORITY "https://login.microsoftonline.com"
#define METADATA_HOST "http://169.254.169.254"
#define METADATA_PATH "/metadata/identity/oauth2/token"

enum {
    LINK_LOCAL_NETWORK = 169 << 8 | 254
};

/* The option, else the variable, without the white space around it. Absent if that is empty. */
static tg_bytes setting(const char *option, const char *variable)
{
    const tg_bytes text = tg_bytes_trim(tg_bytes_of(option ? option : getenv(variable)));
    return text.len > 0 ? text : (tg_bytes){0};
}

static char *copy_setting(const char *option, const char *variable)
{
    const tg_bytes text = setting(option, variable);
    return tg_bytes_dup_if_present(text);
}

static bool demand(char **value, const char *option, const char *flag, const char *variable,
                   tg_error *error)
{
    *value = copy_setting(option, variable);
    return *value ||
           tg_fail(error, TG_ERROR_INVALID, "this Entra credential needs %s or %s", flag, variable);
}

/* What selects each kind, in the order in which Azure's SDKs try them. */
typedef struct selector {
    tg_credential_kind kind;
    const char *flag, *variable;
    size_t offset;
} selector;

static const selector selectors[] = {
    {TG_CREDENTIAL_SECRET, "--client-secret", "AZURE_CLIENT_SECRET",
     offsetof(tg_credential_config, client_secret)},
    {TG_CREDENTIAL_WORKLOAD, "--federated-token-file", "AZURE_FEDERATED_TOKEN_FILE",
     offsetof(tg_credential_config, federated_token_file)},
    {TG_CREDENTIAL_MANAGED, "--identity-endpoint", "IDENTITY_ENDPOINT",
     offsetof(tg_credential_config, identity_endpoint)},
    {TG_CREDENTIAL_COMMAND, "--token-command", NULL, offsetof(tg_credential_config, token_command)},
};

/* The first selector from `start` on whose option is set, or NULL. */
static const selector *next_given(const tg_credential_config *config, const selector *start)
{
    for (const selector *each = start; each < selectors + TG_COUNT_OF(selectors); each++)
        if (*(char *const *)(const void *)((const char *)config + each->offset))
            return each;
    return NULL;
}

const char *tg_credential_flag_given(const tg_credential_config *config)
{
    if (config->kind != TG_CREDENTIAL_AUTO)
        return "--credential";
    const selector *given = next_given(config, selectors);
    return given ? given->flag : NULL;
}

/* Options outrank variables, which a platform may set for every process. */
static bool choose(tg_credential_kind *kind, const tg_credential_config *config, tg_error *error)
{
    *kind = config->kind;
    if (*kind != TG_CREDENTIAL_AUTO)
        return true;
    const selector *given = next_given(config, selectors);
    if (given) {
        const selector *other = next_given(config, given + 1);
        *kind = given->kind;
        return !other || tg_fail(error, TG_ERROR_INVALID,
                                 "%s and %s are different credentials; choose with --credential",
                                 given->flag, other->flag);
    }
    for (size_t i = 0; i < TG_COUNT_OF(selectors); i++) {
        *kind = selectors[i].kind;
        if (selectors[i].variable && setting(NULL, selectors[i].variable).data)
            return true;
    }
    return tg_fail(error, TG_ERROR_INVALID,
                   "no Entra credential is configured: set AZURE_CLIENT_SECRET or "
                   "AZURE_FEDERATED_TOKEN_FILE, or give --token-command, or on an Azure virtual "
                   "machine --credential managed");
}

static bool is_link_local(const char *host)
{
    struct in_addr address;
    return inet_pton(AF_INET, host, &address) == 1 &&
           ntohl(address.s_addr) >> 16 == LINK_LOCAL_NETWORK;
}

/* Secrets go to this URL and tokens come back, so plain HTTP is allowed only on loopback. The
 * exception is a managed identity, which the virtual machine's host serves at a link-local
 * address. */
static bool set_url(tg_identity *identity, const char *base, const char *path, const char *label,
                    tg_error *error)
{
    tg_url url;
    if (!tg_url_parse(&url, base, "https", label, error))
        return false;
    const bool managed = identity->kind == TG_CREDENTIAL_MANAGED;
    const bool plain = strcmp(url.scheme, "http") == 0;
    const bool nearby = tg_host_is_loopback(url.host) || (managed && is_link_local(url.host));
    if (plain ? !nearby : strcmp(url.scheme, "https") != 0) {
        tg_fail(error, TG_ERROR_INVALID, "%s must be https://, or http:// on %s", label,
                managed ? "a loopback or link-local address" : "loopback");
    } else if (url.user || url.password || url.has_query) {
        tg_fail(error, TG_ERROR_INVALID, "%s takes no user, password or query", label);
    } else {
        char *authority = tg_url_authority(url.host, url.port);
        const size_t len = strlen(url.path);
        identity->url = tg_format("%s://%s%.*s%s", url.scheme, authority,
                                  (int)(len - (*path && url.path[len - 1] == '/')), url.path, path);
        free(authority);
    }
    /* No proxy: it could read the secrets in a plain HTTP request, and at a managed identity's
     * address it would reach its own host rather than ours. */
    identity->direct = plain || managed;
    if (identity->direct)
        identity->path.proxy = NULL;
    tg_url_fini(&url);
    return identity->url != NULL;
}

static bool is_made_of(const char *text, const char *marks)
{
    for (; *text; text++)
        if (marks ? !isalnum((unsigned char)*text) && !strchr(marks, *text)
                  : !isgraph((unsigned char)*text))
            return false;
    return true;
}

static bool init_application(tg_identity *identity, const tg_credential_config *config,
                             tg_error *error)
{
    char *tenant = NULL;
    if (!demand(&identity->client_id, config->client_id, "--client-id", "AZURE_CLIENT_ID", error) ||
        !demand(&tenant, config->tenant_id, "--tenant-id", "AZURE_TENANT_ID", error))
        return false;
    char *authority = copy_setting(config->authority_host, "AZURE_AUTHORITY_HOST");
    char *path = tg_format("/%s/oauth2/v2.0/token", tenant);
    const bool done =
        isalnum((unsigned char)tenant[0]) && is_made_of(tenant, "-.")
            ? set_url(identity, authority ? authority : DEFAULT_AUTHORITY, path,
                      "--authority-host (AZURE_AUTHORITY_HOST)", error)
            : tg_fail(error, TG_ERROR_INVALID,
                      "--tenant-id (AZURE_TENANT_ID) must be a GUID or a domain name");
    free(path);
    free(authority);
    free(tenant);
    return done;
}

static bool init_managed(tg_identity *identity, const tg_credential_config *config, tg_error *error)
{
    identity->client_id = copy_setting(config->client_id, "AZURE_CLIENT_ID");
    char *endpoint = copy_setting(config->identity_endpoint, "IDENTITY_ENDPOINT");
    bool done;
    if (endpoint) {
        identity->secret = copy_setting(config->identity_header, "IDENTITY_HEADER");
        identity->secret_file = config->identity_header_file;
        done = set_url(identity, endpoint, "", "--identity-endpoint (IDENTITY_ENDPOINT)", error);
    } else {
        endpoint = copy_setting(NULL, "AZURE_POD_IDENTITY_AUTHORITY_HOST");
        done = set_url(identity, endpoint ? endpoint : METADATA_HOST, METADATA_PATH,
                       "AZURE_POD_IDENTITY_AUTHORITY_HOST", error);
    }
    free(endpoint);
    if (identity->secret && !is_made_of(identity->secret, NULL))
        return tg_fail(
            error, TG_ERROR_INVALID,
            "--identity-header (IDENTITY_HEADER) has a character that HTTP cannot carry");
    return done;
}

static bool init_workload(tg_identity *identity, const tg_credential_config *config,
                          tg_error *error)
{
    if (!demand(&identity->federated_token_file, config->federated_token_file,
                "--federated-token-file", "AZURE_FEDERATED_TOKEN_FILE", error) ||
        !init_application(identity, config, error))
        return false;
    char *assertion = tg_identity_read_assertion(identity, error);
    if (!assertion)
        return tg_fail(error, TG_ERROR_INVALID, "%s", error->text);
    tg_secret_free(assertion);
    return true;
}

/* A managed identity takes a resource, "api://orders", where Entra takes a scope,
 * "api://orders/.default". Users write either form. */
static char *resource_of(const char *scope)
{
    const size_t length = strlen(scope), suffix = strlen(TG_SCOPE_SUFFIX);
    const bool has_suffix =
        length > suffix && strcmp(scope + length - suffix, TG_SCOPE_SUFFIX) == 0;
    return tg_bytes_dup((tg_bytes){scope, has_suffix ? length - suffix : length});
}

bool tg_identity_init(tg_identity *identity, const tg_credential_config *config,
                      const tg_token_path *path, tg_error *error)
{
    *identity = (tg_identity){
        .path = *path, .timeout_ns = config->timeout_ns ? config->timeout_ns : 30 * TG_SECOND};
    identity->resource = resource_of(config->scope ? config->scope : SERVICE_BUS_SCOPE);
    identity->command_flag = config->command_flag ? config->command_flag : "--token-command";
    if (!choose(&identity->kind, config, error))
        return false;
    switch (identity->kind) {
    case TG_CREDENTIAL_SECRET:
        identity->secret_file = config->client_secret_file;
        return demand(&identity->secret, config->client_secret, "--client-secret",
                      "AZURE_CLIENT_SECRET", error) &&
               init_application(identity, config, error);
    case TG_CREDENTIAL_WORKLOAD:
        return init_workload(identity, config, error);
    case TG_CREDENTIAL_MANAGED:
        return init_managed(identity, config, error);
    default:
        if (!config->token_command)
            return tg_fail(error, TG_ERROR_INVALID, "--credential command needs --token-command");
        identity->command = tg_strdup(config->token_command);
        identity->command_file = config->token_command_file;
        return true;
    }
}

void tg_identity_fini(tg_identity *identity)
{
    tg_secret_free(identity->secret);
    tg_secret_free(identity->command);
    free(identity->resource);
    free(identity->url);
    free(identity->client_id);
    free(identity->federated_token_file);
    tg_url_fini(&identity->reread_proxy);
}

void tg_identity_refresh(tg_identity *identity)
{
    tg_secret_file_refresh(identity->secret_file, &identity->secret, NULL);
    tg_secret_file_refresh(identity->command_file, &identity->command, NULL);
    char *text = NULL;
    tg_url proxy = {0};
    tg_secret_file_refresh(identity->path.proxy_file, &text, NULL);
    if (text && identity->path.proxy && tg_proxy_parse(&proxy, text, "--proxy", NULL)) {
        tg_url_fini(&identity->reread_proxy);
        identity->reread_proxy = proxy;
        identity->path.proxy = &identity->reread_proxy;
    } else {
        tg_url_fini(&proxy);
    }
    tg_secret_free(text);
}

char *tg_identity_read_assertion(const tg_identity *identity, tg_error *error)
{
    tg_buf text = {0};
    /* Without blocking, should the path be a pipe that nobody writes to. */
    const int fd = open(identity->federated_token_file, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    const ssize_t count =
        fd < 0 ? -1 : read(fd, tg_buf_reserve(&text, TG_TOKEN_MAX + 1), TG_TOKEN_MAX + 1);
    const char *fault = count < 0 ? tg_errno_text(errno) : NULL;
    if (fd >= 0)
        close(fd);
    text.len = count < 0 ? 0 : (size_t)count;
    const tg_bytes token = tg_bytes_trim(tg_buf_bytes(&text));
    if (!fault && (text.len > TG_TOKEN_MAX || !tg_token_is_plausible(token)))
        fault = "it does not hold one token";
    char *assertion = fault ? NULL : tg_bytes_dup(token);
    tg_secret_buf_fini(&text);
    if (fault)
        tg_fail(error, TG_ERROR_CREDENTIALS,
                "cannot use --federated-token-file (AZURE_FEDERATED_TOKEN_FILE) %.200s: %s",
                strncmp(identity->federated_token_file, "eyJ", 3) == 0
                    ? "[a token, not a path]"
                    : identity->federated_token_file,
                fault);
    return assertion;
}
