/* Turns one connection's request heads, as http_request.h writes them, into HTTP/2 fields. No I/O;
 * one thread at a time.
 *
 * Only the first value under each name goes into the compression table. Ids and times would
 * otherwise fill it with entries of one name, which nghttp2 searches one by one for each request,
 * and push out what does repeat. */
#ifndef TG_HANDLERS_HTTP2_FIELDS_H
#define TG_HANDLERS_HTTP2_FIELDS_H

#include "handlers/http_target.h"

#include <nghttp2/nghttp2.h>

enum {
    TG_HTTP2_KNOWN_MAX = 48 /* names; any others are spelled out each time */
};

typedef struct tg_http2_known {
    char *line; /* as first seen, with its CRLF, and then its name in lower case */
    size_t line_length, name_length;
} tg_http2_known;

typedef struct tg_http2_fields {
    nghttp2_nv *items;
    size_t count, capacity;
    size_t fixed_count; /* the leading items, which every request has */
    tg_buf fixed_text;
    tg_http2_known known[TG_HTTP2_KNOWN_MAX];
    size_t known_count, known_size; /* the size is as the compression table counts it */
} tg_http2_fields;

/* nghttp2 borrows from the fields, so they must outlive their session. */
void tg_http2_fields_init(tg_http2_fields *fields, const tg_http_target *target);
void tg_http2_fields_fini(tg_http2_fields *fields);

/* Replaces the items after the fixed ones. Those not marked NO_COPY are views of `head`, which must
 * have been written for the same target. */
void tg_http2_fields_read(tg_http2_fields *fields, tg_bytes head);

#endif
