#include "uplink/destination.h"

#include "base/secret.h"
#include "base/secret_file.h"
#include "io/proxy_environment.h"

#include <ctype.h>

enum {
    PORT_HTTP = 80,
    PORT_HTTPS = 443,
    PORT_AMQPS = 5671,
    PORT_AMQP = 5672,
    HOST_MAX = 253,
};

static bool has_scheme(const tg_url *url, const char *scheme)
{
    return strcmp(url->scheme, scheme) == 0;
}

static bool has_more_than_authority(const tg_url *url)
{
    return url->has_query || strcmp(url->path, "/") != 0;
}

/* The host is logged, so it must not be some secret that was pasted in its place. */
static bool check_host(const char *host, const char *label, tg_error *error)
{
    bool plausible = strlen(host) <= HOST_MAX;
    for (const char *at = host; plausible && *at; at++)
        plausible = isalnum((unsigned char)*at) || strchr("-._:%", *at);
    return plausible || tg_fail(error, TG_ERROR_INVALID, "%s has no valid host name", label);
}

static bool parse(tg_url *url, const char *text, const char *default_scheme, const char *label,
                  tg_error *error)
{
    return tg_url_parse(url, text, default_scheme, label, error) &&
           check_host(url->host, label, error);
}

static bool is_service_bus_host(const char *host)
{
    static const char *const domains[] = {
        ".servicebus.windows.net", ".servicebus.usgovcloudapi.net", ".servicebus.chinacloudapi.cn"};
    for (size_t i = 0; i < TG_COUNT_OF(domains); i++)
        if (strcasestr(host, domains[i]))
            return true;
    return false;
}

static const char use_service_bus[] =
    "--url is for brokers other than Service Bus, whose locks it would not renew; use "
    "--connection-string or --namespace";

static bool is_absent_or(const char *given, const char *first)
{
    return !given || (first && strcmp(given, first) == 0);
}

/* Hosts after the first take its scheme and its login. */
static bool add_host(tg_destination *destination, const char *text, tg_error *error)
{
    if (destination->host_count == TG_ROUTE_HOSTS_MAX)
        return tg_fail(error, TG_ERROR_INVALID, "--url may list %d hosts", TG_ROUTE_HOSTS_MAX);
    const tg_url *first = &destination->hosts[0].url;
    tg_url *url = &destination->hosts[destination->host_count++].url;
    if (url == first && !strstr(text, "://"))
        return tg_fail(error, TG_ERROR_INVALID, "--url must start with amqp:// or amqps://");
    if (!parse(url, text, first->scheme, "--url", error))
        return false;
    if (is_service_bus_host(url->host))
        return tg_fail(error, TG_ERROR_INVALID, "%s", use_service_bus);
    if (!has_scheme(url, "amqps") && !has_scheme(url, "amqp"))
        return tg_fail(error, TG_ERROR_INVALID,
                       "--url must start with amqp:// or amqps://; for WebSocket, add --websocket");
    if (has_more_than_authority(url))
        return tg_fail(error, TG_ERROR_INVALID,
                       "--url takes no path or query: give the queue with --source and a virtual "
                       "host with --virtual-host, and percent-encode any / ? # in a password");
    return (has_scheme(url, first->scheme) && is_absent_or(url->user, first->user) &&
            is_absent_or(url->password, first->password)) ||
           tg_fail(error, TG_ERROR_INVALID,
                   "the hosts of --url must share one scheme, user and password");
}

/* The comma that ends the list's first entry, or NULL. A comma before the entry's @ is part of a
 * password. */
static char *end_of_entry(char *list)
{
    char *scheme = strstr(list, "://");
    char *start = scheme && !memchr(list, ',', (size_t)(scheme - list)) ? scheme + 1 : list;
    const char *next_url = strstr(start, "://");
    char *at = memrchr(start, '@', next_url ? (size_t)(next_url - start) : strlen(start));
    return strchr(at ? at : start, ',');
}

static bool add_hosts(tg_destination *destination, const char *urls, tg_error *error)
{
    tg_buf list = {0};
    tg_buf_printf(&list, "%s", urls);
    bool added = true;
    for (char *entry = list.data; added && entry;) {
        char *comma = end_of_entry(entry);
        if (comma)
            *comma = '\0';
        added = add_host(destination, entry, error);
        entry = comma && comma[1] ? comma + 1 : NULL;
    }
    tg_secret_buf_fini(&list);
    return added;
}

static bool has_tls_files(const tg_dialer_config *config)
{
    return config->tls.ca_file || config->tls.cert_file || config->tls.key_file;
}

/* With a client certificate, only EXTERNAL is offered. Falling back on ANONYMOUS would silently
 * sign in to RabbitMQ as its user "guest". */
static bool choose_login(tg_destination *destination, const tg_dialer_config *config,
                         tg_error *error)
{
    static const char *const external[] = {"EXTERNAL", NULL};
    const tg_url *url = &destination->hosts[0].url;
    const char *user = config->user ? config->user : url->user;
    const char *password = config->password ? config->password : url->password;
    if (password && !user)
        return tg_fail(error, TG_ERROR_INVALID,
                       "a password needs a user name: give --user, or put one in --url");
    if (user && config->anonymous)
        return tg_fail(error, TG_ERROR_INVALID, "--anonymous and a user contradict each other");
    if (user) {
        destination->user = tg_strdup(user);
        destination->password = tg_strdup(password ? password : "");
    } else if (config->tls.cert_file && !config->anonymous) {
        destination->mechanisms = external;
    }
    return true;
}

static bool from_url(tg_destination *destination, const tg_dialer_config *config, tg_error *error)
{
    if (strcasestr(config->url, "sb://"))
        return tg_fail(error, TG_ERROR_INVALID, "%s", use_service_bus);
    if (!add_hosts(destination, config->url, error) || !choose_login(destination, config, error))
        return false;
    destination->secure = has_scheme(&destination->hosts[0].url, "amqps");
    if (has_tls_files(config) && !destination->secure)
        return tg_fail(error, TG_ERROR_INVALID,
                       "--ca-file, --cert-file and --key-file need TLS, but --url starts with "
                       "amqp://; use amqps://");
    return true;
}

static bool parse_namespace(tg_url *url, const char *text, const char *label, tg_error *error)
{
    if (!parse(url, text, "sb", label, error))
        return false;
    if (!has_scheme(url, "sb") && !has_scheme(url, "amqps") && !has_scheme(url, "https"))
        return tg_fail(error, TG_ERROR_INVALID, "%s must start with sb://", label);
    if (url->user || url->password || has_more_than_authority(url))
        return tg_fail(error, TG_ERROR_INVALID,
                       "%s must be just sb://HOST[:PORT]/; give the entity with --source", label);
    /* Azure's APIs print a namespace as https://HOST:443/. */
    if (has_scheme(url, "https") && url->port == PORT_HTTPS)
        url->port = 0;
    return true;
}

static bool from_service_bus(tg_destination *destination, const tg_dialer_config *config,
                             tg_error *error)
{
    /* Both mechanisms leave authentication to $cbs. Some emulators know only the second. */
    static const char *const mechanisms[] = {"ANONYMOUS", "MSSBCBS", NULL};
    destination->mechanisms = mechanisms;
    tg_url *url = &destination->hosts[destination->host_count++].url;
    if (config->user || config->password)
        return tg_fail(error, TG_ERROR_INVALID,
                       "--user and --password go with --url, not with Service Bus");
    if (config->connection_string) {
        if (!tg_sb_connection_string_parse(&destination->sas,
                                           tg_bytes_of(config->connection_string), error))
            return tg_fail(error, TG_ERROR_INVALID, "--connection-string: %s", error->text);
        if (!parse_namespace(url, destination->sas.endpoint, "--connection-string: Endpoint",
                             error))
            return false;
    } else if (strchr(config->namespace_host, '=')) {
        return tg_fail(error, TG_ERROR_INVALID,
                       "--namespace takes a host name; a connection string goes in "
                       "--connection-string");
    } else if (!parse_namespace(url, config->namespace_host, "--namespace", error)) {
        return false;
    } else if (!strpbrk(url->host, ".:") && url->port == 0 && !tg_host_is_loopback(url->host)) {
        char *name = url->host;
        url->host = tg_format("%s.servicebus.windows.net", name);
        free(name);
    }
    if (destination->sas.emulator && is_service_bus_host(url->host))
        return tg_fail(error, TG_ERROR_INVALID,
                       "--connection-string: UseDevelopmentEmulator turns off TLS, which Azure "
                       "demands; remove it");
    destination->service_bus = true;
    destination->authority = tg_url_authority(url->host, url->port);
    destination->secure = !destination->sas.emulator;
    return true;
}

/* HTTPS_PROXY is for HTTPS, which here means WebSocket: most proxies refuse AMQP's own port. */
static bool add_proxy(tg_destination *destination, tg_endpoint *endpoint, const char *option,
                      tg_error *error)
{
    const bool is_https = destination->secure && endpoint->websocket_path;
    const char *text = option ? option : is_https ? tg_https_proxy_for(endpoint->host) : NULL;
    if (!text)
        return true;
    tg_url *url = &destination->proxy;
    const char *label = option ? "--proxy" : "HTTPS_PROXY";
    if (!url->host &&
        (!tg_proxy_parse(url, text, label, error) || !check_host(url->host, label, error)))
        return false;
    if (url->user && !destination->proxy_credentials)
        destination->proxy_credentials =
            tg_format("%s:%s", url->user, url->password ? url->password : "");
    endpoint->proxy_host = url->host;
    endpoint->proxy_port = url->port;
    endpoint->proxy_credentials = destination->proxy_credentials;
    return true;
}

static bool check_one_broker(const tg_dialer_config *config, tg_error *error)
{
    if (!config->url && !config->connection_string && !config->namespace_host)
        return tg_fail(error, TG_ERROR_INVALID,
                       "no broker is given: use --url, or for Service Bus --connection-string "
                       "(TRIPGATE_CONNECTION_STRING) or --namespace");
    if (!!config->url + !!config->connection_string + !!config->namespace_host > 1)
        return tg_fail(error, TG_ERROR_INVALID,
                       "%s and %s both name a broker; keep one (mind TRIPGATE_* variables)",
                       config->url ? "--url" : "--connection-string",
                       config->namespace_host ? "--namespace" : "--connection-string");
    return true;
}

static bool add_endpoint(tg_destination *destination, tg_destination_host *host,
                         const tg_dialer_config *config, tg_error *error)
{
    tg_endpoint *endpoint = &host->endpoint;
    endpoint->host = host->url.host;
    endpoint->port = destination->secure ? PORT_AMQPS : PORT_AMQP;
    if (config->websocket || destination->sas.websocket) {
        endpoint->port = destination->secure ? PORT_HTTPS : PORT_HTTP;
        endpoint->websocket_path = destination->service_bus ? "/$servicebus/websocket" : "/";
        endpoint->websocket_protocol = "amqp";
    }
    if (host->url.port != 0)
        endpoint->port = host->url.port;
    endpoint->named_by_user = true;
    host->peer = tg_url_authority(endpoint->host, endpoint->port);
    char *earlier = destination->peer;
    destination->peer = earlier ? tg_format("%s,%s", earlier, host->peer) : tg_strdup(host->peer);
    free(earlier);
    return add_proxy(destination, endpoint, config->proxy, error);
}

/* `tls` is borrowed, or NULL to load the destination's own. */
static bool init(tg_destination *destination, const tg_dialer_config *config, tg_tls *tls,
                 tg_error *error)
{
    if (!check_one_broker(config, error) ||
        !(config->url ? from_url : from_service_bus)(destination, config, error))
        return false;
    for (size_t i = 0; i < destination->host_count; i++)
        if (!add_endpoint(destination, &destination->hosts[i], config, error))
            return false;
    if (!destination->secure)
        return true;
    if (!tls && !(tls = destination->own_tls = tg_tls_new_client(&config->tls, error)))
        return tg_fail(error, TG_ERROR_INVALID, "--ca-file, --cert-file or --key-file: %s",
                       error->text);
    for (size_t i = 0; i < destination->host_count; i++)
        destination->hosts[i].endpoint.tls = tls;
    return true;
}

bool tg_destination_init(tg_destination *destination, const tg_dialer_config *config,
                         tg_error *error)
{
    *destination = (tg_destination){0};
    return init(destination, config, NULL, error);
}

bool tg_destination_has_files(const tg_dialer_config *config)
{
    return config->url_file || config->password_file || config->connection_string_file ||
           config->proxy_file || has_tls_files(config);
}

static bool is_same_broker(const tg_destination *a, const tg_destination *b)
{
    return strcmp(a->peer, b->peer) == 0 && a->secure == b->secure && !a->user == !b->user &&
           (a->sas.key || a->sas.signature) == (b->sas.key || b->sas.signature) &&
           tg_bytes_equal(tg_bytes_of(a->sas.entity), tg_bytes_of(b->sas.entity));
}

bool tg_destination_init_again(tg_destination *destination, const tg_dialer_config *config,
                               const tg_destination *first, tg_error *error)
{
    *destination = (tg_destination){0};
    tg_dialer_config now = *config;
    const struct {
        const char *flag, *path;
        char **secret;
    } files[] = {
        {"--url-file", config->url_file, &now.url},
        {"--password-file", config->password_file, &now.password},
        {"--connection-string-file", config->connection_string_file, &now.connection_string},
        {"--proxy-file", config->proxy_file, &now.proxy},
    };
    bool ok = true;
    for (size_t i = 0; i < TG_COUNT_OF(files); i++) {
        if (files[i].path)
            *files[i].secret = NULL;
        ok = ok && (tg_secret_file_refresh(files[i].path, files[i].secret, error) ||
                    tg_fail(error, error->code, "%s: %s", files[i].flag, error->text));
    }
    ok = ok && init(destination, &now, has_tls_files(config) ? NULL : first->own_tls, error) &&
         (is_same_broker(destination, first) ||
          tg_fail(error, TG_ERROR_INVALID,
                  "the file now gives another address or kind of login, which takes a restart"));
    for (size_t i = 0; i < TG_COUNT_OF(files); i++)
        if (files[i].path)
            tg_secret_free(*files[i].secret);
    return ok;
}

void tg_destination_fini(tg_destination *destination)
{
    for (size_t i = 0; i < destination->host_count; i++) {
        tg_url_fini(&destination->hosts[i].url);
        free(destination->hosts[i].peer);
    }
    tg_tls_free(destination->own_tls);
    tg_sb_connection_string_fini(&destination->sas);
    tg_url_fini(&destination->proxy);
    tg_secret_free(destination->proxy_credentials);
    tg_secret_free(destination->password);
    free(destination->user);
    free(destination->authority);
    free(destination->peer);
}
