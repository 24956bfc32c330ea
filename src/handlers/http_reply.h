/* Reads one HTTP reply, keeping only what bears on a verdict. No I/O; one thread at a time. */
#ifndef TG_HANDLERS_HTTP_REPLY_H
#define TG_HANDLERS_HTTP_REPLY_H

#include "base/bytes.h"

#include <llhttp.h>

enum {
    TG_REPLY_HEAD_MAX = 64 * 1024, /* with the 1xx replies before it */
    TG_REPLY_MAX = 1024 * 1024,    /* or twice `body_max`: past that, the rest is not read */
    TG_REPLY_INTERIM_MAX = 100,
    TG_REPLY_VALUE_MAX = 4096,  /* what is kept of a header */
    TG_REPLY_EXCERPT_MAX = 512, /* the least that is kept of a body */
};

typedef enum tg_reply_header {
    TG_REPLY_RETRY_AFTER,
    TG_REPLY_VERDICT,
    TG_REPLY_REASON,
    TG_REPLY_DESCRIPTION,
    TG_REPLY_JOB_ID,
    TG_REPLY_EXPECTED_IN,
    TG_REPLY_CONTENT_TYPE,
    TG_REPLY_CONTENT_ENCODING,
    TG_REPLY_HEADER_COUNT,
} tg_reply_header;

typedef enum tg_reply_state {
    TG_REPLY_PARTIAL,
    TG_REPLY_COMPLETE,
    TG_REPLY_MALFORMED,
    TG_REPLY_NOT_HTTP,
} tg_reply_state;

/* Starts as all zeroes, and keeps its memory from one reply to the next. */
typedef struct tg_http_reply {
    size_t received;
    unsigned status;     /* 0 until the final head is complete */
    bool ends_at_close;  /* it has no length, so the end of the connection completes it */
    bool reusable;       /* it is complete, and the connection can take another request */
    const char *problem; /* static text, if it is malformed or not HTTP */
    tg_buf body;
    bool is_body_cut;
    size_t body_max; /* its user may set this, to keep more than an excerpt */

    llhttp_t parser;
    unsigned interim;
    char name[24];
    size_t name_len;
    tg_buf *value; /* where the current header goes, or NULL */
    tg_buf values[TG_REPLY_HEADER_COUNT];
} tg_http_reply;

void tg_http_reply_begin(tg_http_reply *reply);
void tg_http_reply_fini(tg_http_reply *reply);

/* HTTP/1. Takes any split of the bytes. Call it again only after TG_REPLY_PARTIAL. */
TG_MUST_USE tg_reply_state tg_http_reply_feed(tg_http_reply *reply, tg_bytes bytes);

/* HTTP/2, whose parts come parsed. Counting their bytes gives TG_REPLY_PARTIAL up to the limits.
 * Ending a head, which may be an interim one, returns false if the reply is malformed. */
void tg_http_reply_add_header(tg_http_reply *reply, tg_bytes name, tg_bytes value);
void tg_http_reply_add_body(tg_http_reply *reply, tg_bytes piece);
TG_MUST_USE bool tg_http_reply_end_head(tg_http_reply *reply, unsigned status);
TG_MUST_USE tg_reply_state tg_http_reply_count(tg_http_reply *reply, size_t length);

/* Of the final head; empty if it has none. The values of a repeated header are joined by commas. */
static inline tg_bytes tg_http_reply_header(const tg_http_reply *reply, tg_reply_header header)
{
    const tg_buf *value = &reply->values[header];
    return value->len ? tg_bytes_trim(tg_buf_bytes(value)) : tg_buf_bytes(value);
}

/* Retry-After, in seconds or as a date. False if there is none that can be read. */
TG_MUST_USE bool tg_http_reply_delay(const tg_http_reply *reply, int64_t unix_ms,
                                     uint64_t *delay_ns);

#endif
