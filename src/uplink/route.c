#include "uplink/route.h"

#include "base/secret.h"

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

static bool from_url(tg_route *route, const tg_dialer_config *config, bool *secure, tg_error *error)
{
    static const char use_service_bus[] =
        "--url is for brokers other than Service Bus, whose locks it would not renew; use "
        "--connection-string or --namespace";
    tg_url *url = &route->broker;
    if (strcasestr(config->url, "sb://"))
        return tg_fail(error, TG_ERROR_INVALID, "%s", use_service_bus);
    if (!strstr(config->url, "://"))
        return tg_fail(error, TG_ERROR_INVALID, "--url must start with amqp:// or amqps://");
    if (!parse(url, config->url, NULL, "--url", error))
        return false;
    if (is_service_bus_host(url->host))
        return tg_fail(error, TG_ERROR_INVALID, "%s", use_service_bus);
    *secure = has_scheme(url, "amqps");
    if (!*secure && !has_scheme(url, "amqp"))
        return tg_fail(error, TG_ERROR_INVALID,
                       "--url must start with amqp:// or amqps://; for WebSocket, add --websocket");
    if (has_more_than_authority(url))
        return tg_fail(error, TG_ERROR_INVALID,
                       "--url takes no path or query: give the queue with --source and a virtual "
                       "host with --virtual-host, and percent-encode any / ? # in a password");
    route->user = config->user ? config->user : url->user;
    route->password = config->password ? config->password : url->password;
    if (route->password && !route->user)
        return tg_fail(error, TG_ERROR_INVALID,
                       "a password needs a user name: give --user, or put one in --url");
    if (route->user && !route->password)
        route->password = "";
    const bool has_tls_file = config->tls.ca_file || config->tls.cert_file || config->tls.key_file;
    if (has_tls_file && !*secure)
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

static bool from_service_bus(tg_route *route, const tg_dialer_config *config, bool *secure,
                             tg_error *error)
{
    tg_url *url = &route->broker;
    if (config->user || config->password)
        return tg_fail(error, TG_ERROR_INVALID,
                       "--user and --password go with --url, not with Service Bus");
    if (config->connection_string) {
        if (!tg_sb_connection_string_parse(&route->sas, tg_bytes_of(config->connection_string),
                                           error))
            return tg_fail(error, TG_ERROR_INVALID, "--connection-string: %s", error->text);
        if (!parse_namespace(url, route->sas.endpoint, "--connection-string: Endpoint", error))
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
    if (route->sas.emulator && is_service_bus_host(url->host))
        return tg_fail(error, TG_ERROR_INVALID,
                       "--connection-string: UseDevelopmentEmulator turns off TLS, which Azure "
                       "demands; remove it");
    route->service_bus = true;
    route->authority = tg_url_authority(url->host, url->port);
    *secure = !route->sas.emulator;
    return true;
}

static bool add_proxy(tg_route *route, const char *text, tg_error *error)
{
    tg_url *url = &route->proxy;
    if (!tg_proxy_parse(url, text, "--proxy", error) || !check_host(url->host, "--proxy", error))
        return false;
    if (url->user)
        route->proxy_credentials =
            tg_format("%s:%s", url->user, url->password ? url->password : "");
    route->endpoint.proxy_host = url->host;
    route->endpoint.proxy_port = url->port;
    route->endpoint.proxy_credentials = route->proxy_credentials;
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

bool tg_route_init(tg_route *route, const tg_dialer_config *config, tg_error *error)
{
    *route = (tg_route){0};
    bool secure = true;
    if (!check_one_broker(config, error) ||
        !(config->url ? from_url : from_service_bus)(route, config, &secure, error) ||
        (config->proxy && !add_proxy(route, config->proxy, error)))
        return false;

    tg_endpoint *endpoint = &route->endpoint;
    endpoint->host = route->broker.host;
    endpoint->port = secure ? PORT_AMQPS : PORT_AMQP;
    if (config->websocket || route->sas.websocket) {
        endpoint->port = secure ? PORT_HTTPS : PORT_HTTP;
        endpoint->websocket_path = route->service_bus ? "/$servicebus/websocket" : "/";
        endpoint->websocket_protocol = "amqp";
    }
    if (route->broker.port != 0)
        endpoint->port = route->broker.port;
    endpoint->named_by_user = true;
    route->peer = tg_url_authority(endpoint->host, endpoint->port);
    if (secure && !(endpoint->tls = tg_tls_new_client(&config->tls, error)))
        return tg_fail(error, TG_ERROR_INVALID, "--ca-file, --cert-file or --key-file: %s",
                       error->text);
    return true;
}

void tg_route_fini(tg_route *route)
{
    tg_tls_free(route->endpoint.tls);
    tg_sb_connection_string_fini(&route->sas);
    tg_url_fini(&route->broker);
    tg_url_fini(&route->proxy);
    tg_secret_free(route->proxy_credentials);
    free(route->authority);
    free(route->peer);
}
