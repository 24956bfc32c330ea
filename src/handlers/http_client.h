/* One core's HTTP handler, as its two protocols see it. Worker only. */
#ifndef TG_HANDLERS_HTTP_CLIENT_H
#define TG_HANDLERS_HTTP_CLIENT_H

#include "handlers/http_request.h"

/* A large body is copied out a piece at a time, so that memory never holds it twice. */
#define TG_HTTP_BODY_PIECE (256 * TG_KIB)
/* Gateways forget idle connections without a word, and a call on one would hang until timed out. */
#define TG_HTTP_IDLE_MAX_NS TG_MINUTE

typedef struct tg_http2_pool tg_http2_pool;

typedef struct tg_http_client {
    const tg_http_target *target;
    tg_loop *loop;
    tg_sched *sched;
    tg_log *log;
    tg_http_writer writer;
    tg_list http1_idle;    /* the most recently used first, and those with no stream last */
    tg_http2_pool *http2;  /* NULL if the target is only ever called in HTTP/1.1 */
    bool chose_http1;      /* by the service; reset when it is unreachable */
    bool was_unauthorized; /* a call drew 401; whoever renews its token clears this */
    uint32_t running;
    uint64_t quickest_ns; /* of the calls that completed; TG_NEVER before the first */
} tg_http_client;

/* Each makes one call, and finishes the delivery when that ends, which may be at once. */
void tg_http1_start(tg_http_client *client, tg_delivery *delivery);
void tg_http2_start(tg_http_client *client, tg_delivery *delivery);

/* Takes over a connected stream, for the next call. */
void tg_http1_adopt(tg_http_client *client, tg_stream *stream);

tg_http2_pool *tg_http2_pool_new(tg_http_client *client);

/* When no call runs. */
void tg_http1_close(tg_http_client *client);
void tg_http2_pool_free(tg_http2_pool *pool);

#endif
