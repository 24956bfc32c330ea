/* An HTTP handler's checked configuration. Read-only once made, and shared by every core. */
#ifndef TG_HANDLERS_HTTP_TARGET_H
#define TG_HANDLERS_HTTP_TARGET_H

#include "handlers/handler.h"
#include "handlers/metadata.h"
#include "handlers/verdicts.h"

/* The limit on a request's line and headers. Service Bus allows a message 64 KiB of properties,
 * which escaping can triple. */
#define TG_HTTP_REQUEST_HEAD_MAX (256 * TG_KIB)

typedef struct tg_http_target {
    const char *option, *method;
    tg_endpoint endpoint;
    tg_http_version version; /* auto only over TLS */
    char *place;             /* the endpoint's host or path */
    char *name;              /* for logs: the URL without its credentials and query */
    tg_buf head;             /* the request line, and the headers that every request has */
    const struct tg_http_format *format;
    bool fixes_content_type, has_raw_payload, json_bodies;
    tg_status_map statuses;
    tg_metadata_choice shown;
} tg_http_target;

/* `spec` begins with http:, https: or unix:. NULL, with the option at fault named, on failure. */
TG_MUST_USE tg_http_target *tg_http_target_new(tg_bytes spec, const tg_builtin_config *config,
                                               tg_error *error);

/* For a GET of `--health-url`. It shares the handler's TLS settings, but not its headers. */
TG_MUST_USE tg_http_target *tg_http_target_new_health(const char *url, const tg_tls_config *tls,
                                                      tg_error *error);

/* For a GET of another of the handler's URLs, with its headers. */
TG_MUST_USE tg_http_target *tg_http_target_new_get(const char *url, const tg_builtin_config *config,
                                                   tg_error *error);

/* Sends either kind of GET on a connection of its own, in HTTP/1.1. */
tg_stream *tg_http_target_get(const tg_http_target *target, tg_loop *loop,
                              const tg_stream_events *events, void *context);

/* NULL is allowed. */
void tg_http_target_free(tg_http_target *target);

#endif
