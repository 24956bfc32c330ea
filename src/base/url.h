/* A URL taken apart by libcurl. Any thread. */
#ifndef TG_BASE_URL_H
#define TG_BASE_URL_H

#include "base/bytes.h"

/* Owns its strings. */
typedef struct tg_url {
    char *scheme;          /* in lower case */
    char *user, *password; /* decoded, or NULL */
    char *host;            /* an IPv6 address has no brackets */
    uint16_t port;         /* 0 if none is given */
    char *path;            /* as given; at least "/" */
    bool has_query;        /* or a fragment */
} tg_url;

/* `default_scheme` is for text that has no scheme; with NULL, such text is an error. An error
 * starts with `label` and quotes nothing, since a URL may hold a password anywhere if it is
 * malformed. */
TG_MUST_USE bool tg_url_parse(tg_url *url, const char *text, const char *default_scheme,
                              const char *label, tg_error *error);
void tg_url_fini(tg_url *url);

/* Parses an HTTP proxy's URL: http://[USER:PASSWORD@]HOST[:PORT]. Call tg_url_fini() after a
 * failure too. */
TG_MUST_USE bool tg_proxy_parse(tg_url *url, const char *text, const char *label, tg_error *error);

/* Where to listen: HOST:PORT or [IPV6]:PORT. The host, which may be empty, points into `text`. */
TG_MUST_USE bool tg_host_port_parse(tg_bytes text, tg_bytes *host, uint16_t *port);

/* "HOST[:PORT]" with any brackets, for free(). A port of 0 is left out. */
TG_ALLOCATES char *tg_url_authority(const char *host, uint16_t port);

/* Judged without a lookup: "localhost", 127.0.0.0/8 or ::1. */
bool tg_host_is_loopback(const char *host);

/* Appends `text` with all but the unreserved characters percent-encoded, and a terminator. */
void tg_url_escape(tg_buf *out, const char *text);

#endif
