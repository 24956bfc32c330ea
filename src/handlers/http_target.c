/* URLs and header values can hold secrets, so no error here quotes them. */
#include "handlers/http_target.h"
#include "base/base64.h"

#include "base/secret.h"
#include "base/url.h"
#include "handlers/http_format.h"
#include "handlers/http_text.h"

#include <stdlib.h>
#include <strings.h>
#include <sys/un.h>
#include <tripgate/version.h>

/* Servers answer 400 to bytes beyond ASCII in a URL. */
static void append_url_text(tg_buf *out, const char *text, size_t length)
{
    for (size_t i = 0; i < length; i++)
        tg_buf_printf(out, text[i] & 0x80 ? "%%%02X" : "%c", (unsigned char)text[i]);
}

static bool read_url(tg_http_target *target, const char *text, tg_url *url, tg_error *error)
{
    if (!tg_url_parse(url, text, NULL, target->option, error))
        return false;
    const char *query = text + strcspn(text, "?#");
    tg_buf_printf(&target->head, "%s ", target->method);
    append_url_text(&target->head, url->path, strlen(url->path));
    append_url_text(&target->head, query, strcspn(query, "#"));
    tg_buf_append(&target->head, TG_LITERAL(" HTTP/1.1\r\n"));
    return true;
}

static bool locate_socket(tg_http_target *target, const char *spec, tg_url *url, tg_error *error)
{
    const char *url_path = strstr(spec, ":/");
    const size_t length = url_path ? (size_t)(url_path - spec) : strlen(spec);
    const size_t longest = sizeof((struct sockaddr_un *)NULL)->sun_path - 1;
    char *text = tg_format("http://localhost%s", url_path ? url_path + 1 : "/");
    const bool valid = read_url(target, text, url, error);
    tg_secret_free(text);
    if (!valid)
        return false;
    if (length == 0 || length > longest)
        return tg_fail(error, TG_ERROR_INVALID,
                       "%s: a socket's path must have 1 to %zu bytes, not %zu", target->option,
                       longest, length);
    target->endpoint.unix_path = target->place = tg_bytes_dup((tg_bytes){spec, length});
    target->name = tg_format("unix:%s:%s", target->place, url->path);
    return true;
}

static bool locate_host(tg_http_target *target, const char *spec, const tg_tls_config *tls,
                        tg_url *url, tg_error *error)
{
    if (!read_url(target, spec, url, error))
        return false;
    const bool secure = strcmp(url->scheme, "https") == 0;
    if (!secure && strcmp(url->scheme, "http") != 0)
        return tg_fail(error, TG_ERROR_INVALID,
                       "%s must be http://..., https://... or unix:PATH[:/URL]", target->option);
    const uint16_t usual_port = secure ? 443 : 80;
    target->endpoint.port = url->port ? url->port : usual_port;
    target->endpoint.host = target->place = tg_strdup(url->host);
    char *authority = tg_url_authority(url->host, url->port);
    target->name = tg_format("%s://%s%s", url->scheme, authority, url->path);
    free(authority);
    if (!secure)
        return true;
    tg_error cause;
    target->endpoint.tls = tg_tls_new_client(tls, &cause);
    return target->endpoint.tls ||
           tg_fail(error, cause.code, "TLS for %s: %s", target->option, cause.text);
}

static tg_bytes name_of(const char *header)
{
    return tg_bytes_trim((tg_bytes){header, strcspn(header, ":")});
}

static bool has_header(const tg_strings *headers, const char *name)
{
    for (size_t i = 0; i < headers->count; i++)
        if (tg_bytes_is_nocase(name_of(headers->items[i]), name))
            return true;
    return false;
}

static bool is_reserved(tg_bytes name)
{
    static const char *const names[] = {
        "Content-Length", "Transfer-Encoding", "Content-Encoding", "Connection",
        "Upgrade",        "Idempotency-Key",   "traceparent",      "tracestate",
    };
    for (size_t i = 0; i < TG_COUNT_OF(names); i++)
        if (tg_bytes_is_nocase(name, names[i]))
            return true;
    return tg_bytes_is_nocase(tg_bytes_cut(name, sizeof "Tripgate-" - 1), "Tripgate-");
}

static bool append_header(tg_buf *head, const char *header, size_t position, tg_error *error)
{
    const tg_bytes name = name_of(header);
    const char *colon = strchr(header, ':');
    if (!colon || !tg_http_is_token(name))
        return tg_fail(error, TG_ERROR_INVALID,
                       "--handler-header number %zu is not of the form 'Name: value'", position);
    if (is_reserved(name))
        return tg_fail(error, TG_ERROR_INVALID, "--handler-header: tripgate sets %.*s itself",
                       TG_BYTES_ARGS(name));
    const tg_bytes value = tg_bytes_trim(tg_bytes_of(colon + 1));
    for (size_t i = 0; i < value.len; i++)
        if (((unsigned char)value.data[i] < ' ' && value.data[i] != '\t') || value.data[i] == 0x7F)
            return tg_fail(error, TG_ERROR_INVALID,
                           "--handler-header: %.*s has a line break or a control character",
                           TG_BYTES_ARGS(name));
    tg_buf_printf(head, "%.*s: %.*s\r\n", TG_BYTES_ARGS(name), TG_BYTES_ARGS(value));
    return true;
}

static void append_basic_credentials(tg_buf *head, const tg_url *url)
{
    char *plain =
        tg_format("%s:%s", url->user ? url->user : "", url->password ? url->password : "");
    tg_buf_append(head, TG_LITERAL("Authorization: Basic "));
    tg_buf_append_base64(head, tg_bytes_of(plain));
    tg_buf_append(head, TG_LITERAL("\r\n"));
    tg_secret_free(plain);
}

static void append_host(tg_buf *head, const tg_url *url)
{
    /* An IPv6 zone means nothing to the server. */
    char *host = tg_bytes_dup((tg_bytes){url->host, strcspn(url->host, "%")});
    char *authority = tg_url_authority(host, url->port);
    tg_buf_printf(head, "Host: %s\r\n", authority);
    free(authority);
    free(host);
}

static bool append_headers(tg_http_target *target, const tg_url *url, const tg_strings *headers,
                           tg_error *error)
{
    tg_buf *head = &target->head;
    if (!has_header(headers, "Host"))
        append_host(head, url);
    if (!has_header(headers, "User-Agent"))
        tg_buf_append(head, TG_LITERAL("User-Agent: tripgate/" TG_VERSION "\r\n"));
    if (url->user || url->password) {
        if (has_header(headers, "Authorization"))
            return tg_fail(error, TG_ERROR_INVALID,
                           "--handler has a user name and --handler-header has Authorization: "
                           "give only one");
        append_basic_credentials(head, url);
    }
    for (size_t i = 0; i < headers->count; i++)
        if (!append_header(head, headers->items[i], i + 1, error))
            return false;
    target->fixes_content_type = has_header(headers, "Content-Type");
    if (target->format->content_type && !target->fixes_content_type)
        tg_buf_printf(head, "Content-Type: %s\r\n", target->format->content_type);
    /* Most of the head's limit is kept for the message's headers. Otherwise long fixed headers
     * would get healthy messages dead-lettered as too large. */
    const size_t share = TG_HTTP_REQUEST_HEAD_MAX / 8;
    return head->len <= share ||
           tg_fail(error, TG_ERROR_INVALID, "%s and --handler-header come to more than %zu bytes",
                   target->option, share);
}

static tg_http_target *new_target(const char *option, const char *method, tg_bytes spec,
                                  const tg_builtin_config *config, tg_error *error)
{
    static const char unix_scheme[] = "unix:";
    tg_http_target *target = TG_NEW(tg_http_target);
    target->option = option;
    target->method = method;
    target->format = tg_http_format_for(config);
    target->has_raw_payload = config->dapr_raw_payload;
    char *text = tg_bytes_dup(spec);
    tg_url url = {0};
    const bool located = strncasecmp(text, unix_scheme, sizeof unix_scheme - 1) == 0
                             ? locate_socket(target, text + sizeof unix_scheme - 1, &url, error)
                             : locate_host(target, text, &config->tls, &url, error);
    const bool has_no_choice = config->http_version == TG_HTTP_AUTO && !target->endpoint.tls;
    target->version = has_no_choice ? TG_HTTP_1_1 : config->http_version;
    target->json_bodies = config->json_bodies;
    if (!located || !append_headers(target, &url, &config->headers, error) ||
        !tg_metadata_choice_init(&target->shown, &config->fields, &config->properties, error) ||
        !tg_status_map_init(&target->statuses, &config->verdicts, error)) {
        tg_http_target_free(target);
        target = NULL;
    }
    if (target && target->format->retries_refusals)
        tg_status_map_retry_refusals(&target->statuses);
    tg_url_fini(&url);
    tg_secret_free(text);
    return target;
}

tg_http_target *tg_http_target_new(tg_bytes spec, const tg_builtin_config *config, tg_error *error)
{
    return new_target("--handler", "POST", spec, config, error);
}

tg_http_target *tg_http_target_new_health(const char *url, const tg_tls_config *tls,
                                          tg_error *error)
{
    return new_target("--health-url", "GET", tg_bytes_trim(tg_bytes_of(url)),
                      &(tg_builtin_config){.tls = *tls}, error);
}

tg_http_target *tg_http_target_new_get(const char *url, const tg_builtin_config *config,
                                       tg_error *error)
{
    return new_target("--handler", "GET", tg_bytes_of(url),
                      &(tg_builtin_config){.tls = config->tls, .headers = config->headers}, error);
}

tg_stream *tg_http_target_get(const tg_http_target *target, tg_loop *loop,
                              const tg_stream_events *events, void *context)
{
    tg_stream *stream = tg_stream_dial(loop, &target->endpoint, events, context);
    tg_buf *output = tg_stream_output(stream);
    tg_buf_append(output, tg_buf_bytes(&target->head));
    tg_buf_append(output, TG_LITERAL("Connection: close\r\n\r\n"));
    return stream;
}

void tg_http_target_free(tg_http_target *target)
{
    if (!target)
        return;
    tg_tls_free(target->endpoint.tls);
    tg_buf_fini(&target->head);
    free(target->place);
    free(target->name);
    free(target);
}
