/* HTTP/2's parts. http2.c places calls on connections and decides their fate; http2_connection.c
 * opens and ends a connection, and tracks its calls; http2_session.c moves their bytes through
 * nghttp2. Worker only. */
#ifndef TG_HANDLERS_HTTP2_H
#define TG_HANDLERS_HTTP2_H

#include "handlers/http2_fields.h"
#include "handlers/http_call.h"

struct tg_http2_pool {
    tg_http_client *client;
    tg_endpoint endpoint;
    tg_list connections; /* filled oldest first, so that surplus connections fall idle */
    tg_list spare_calls;
    uint32_t stream_limit; /* the last that the service gave, as a guess for new connections */
};

typedef struct tg_http2_connection {
    tg_http2_pool *pool;
    tg_list node;
    tg_stream *stream;
    nghttp2_session *session;
    tg_http2_fields fields;
    tg_task task; /* does all sending, and closes a retired connection */
    tg_timer idle;

    tg_list waiting, started; /* calls without a stream yet, and with one */
    uint32_t call_count, stream_limit;
    uint32_t streams_opened;

    bool greeted;  /* the service's settings are here, so streams can start */
    bool solitary; /* it was made for one call, and takes no other until that has ended */
    bool doubted;  /* nothing was heard since a call timed out, so it takes no calls for now */
    bool retired;  /* it takes no more calls */
    struct {
        int32_t last_stream; /* 0 until the service sends GOAWAY */
        uint32_t error;
    } goaway;
} tg_http2_connection;

typedef struct tg_http2_call {
    tg_http_call base;
    tg_list node;
    tg_http2_connection *connection;
    int32_t stream_id;    /* 0 unless its stream is open */
    unsigned head_status; /* of the head being read */
    unsigned refusals;
} tg_http2_call;

/* Why a connection can do no more for a call. */
typedef enum tg_http2_end {
    TG_HTTP2_TURNED_AWAY, /* unread, as the connection is full or ending in order */
    TG_HTTP2_REFUSED,     /* unread, and the service gave no such reason */
    TG_HTTP2_LOST,        /* cut off, perhaps through no fault of this call */
    TG_HTTP2_CUT_OFF,
    TG_HTTP2_UNREACHABLE,
    TG_HTTP2_NOT_SPOKEN,  /* the answer was in some other protocol */
    TG_HTTP2_WANTS_HTTP1, /* the service said so */
} tg_http2_end;

/* http2.c. Detaches the call, and finishes it or makes it again. */
void tg_http2_call_end(tg_http2_call *call, tg_http2_end end, const char *why);

/* http2_connection.c. Only tg_http2_connection_close() frees a connection or sends, so nghttp2's
 * callbacks may call the others. Detaching resets the call's stream if that is open. */
tg_http2_connection *tg_http2_connection_dial(tg_http2_pool *pool, bool solitary);
void tg_http2_connection_attach(tg_http2_connection *connection, tg_http2_call *call);
void tg_http2_connection_detach(tg_http2_call *call);
void tg_http2_connection_doubt(tg_http2_connection *connection);
void tg_http2_connection_note_reset(tg_http2_call *call, uint32_t error);
void tg_http2_connection_close(tg_http2_connection *connection);

static inline bool tg_http2_connection_has_room(const tg_http2_connection *connection)
{
    return connection->call_count < connection->stream_limit && !connection->solitary &&
           !connection->doubted && !connection->retired;
}

/* http2_session.c. Opening returns false if the connection has run out of stream ids. Sending
 * stops at a full backlog, and returns one of nghttp2's errors or 0. */
nghttp2_session *tg_http2_session_new(tg_http2_connection *connection);
TG_MUST_USE bool tg_http2_session_open_stream(tg_http2_call *call, tg_bytes head);
int tg_http2_session_send(tg_http2_connection *connection);

#endif
