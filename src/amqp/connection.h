/* An AMQP 1.0 connection with no I/O: bytes in, bytes and events out.
 *
 * Owner core only. Events come from tg_amqp_conn_feed(), tg_amqp_conn_lost() and the scheduler,
 * never from within another call. An event may call anything but feed, lost and free. Output is
 * gathered and handed over once, at the end of the turn. */
#ifndef TG_AMQP_CONNECTION_H
#define TG_AMQP_CONNECTION_H

#include "base/bytes.h"
#include "base/sched.h"

typedef struct tg_amqp_conn tg_amqp_conn;
typedef struct tg_amqp_link tg_amqp_link;
typedef struct tg_amqp_attach tg_amqp_attach;

/* An AMQP error as it is on the wire. It is absent if `condition` is. */
typedef struct tg_amqp_fault {
    tg_bytes condition, description;
    tg_bytes info; /* an encoded map, or absent */
} tg_amqp_fault;

/* Classifies a standard or Service Bus condition, and quotes it with its description. */
tg_error tg_amqp_fault_error(const tg_amqp_fault *fault);

typedef struct tg_amqp_conn_events {
    /* Take all of `bytes`, for example with tg_buf_move(). */
    void (*output)(void *context, tg_buf *bytes);
    /* Both ends have sent their open. */
    void (*opened)(void *context);
    /* The last event, after every link's `closed` and the last output: close the transport, and
     * free the connection, which this event alone may do. `error` is NULL if we asked to close. */
    void (*closed)(void *context, const tg_error *error);

    /* The peer ends a link or a session with this error; the links' `closed` follow. May be NULL.
     */
    void (*link_failed)(void *context, const tg_amqp_fault *fault);
} tg_amqp_conn_events;

/* Strings are copied. */
typedef struct tg_amqp_conn_config {
    const char *container_id;
    const char *hostname;
    const char *product, *version; /* to announce among the open's properties, or NULL */
    const char *user, *password;
    /* Static, ending in NULL: the SASL mechanisms to use, the best first. By
     * default, PLAIN with a user, else ANONYMOUS. */
    const char *const *mechanisms;
    /* `opened` waits until the peer has answered a begin, since even a broker that refuses or
     * redirects the connection sends its open first. */
    bool confirm_open;
    uint32_t max_frame_size;  /* the largest we accept; 0 is 64 KiB */
    uint32_t session_window;  /* incoming frames, renewed as they are used; 0 is the most */
    uint64_t idle_timeout_ns; /* silence after which the peer is given up; 0 is never */
    /* Acceptances alone cause no output until this long after the last output; they go out with any
     * other frame. On a busy link that saves most of the sends, and on a quiet one it delays
     * nothing. */
    uint64_t accept_linger_ns;
    /* Sees each whole AMQP frame after SASL, if set. */
    void (*trace)(void *context, bool outgoing, tg_bytes frame);
} tg_amqp_conn_config;

/* A client, which starts its handshake at once. `events` must outlive the connection. */
tg_amqp_conn *tg_amqp_conn_new(tg_sched *sched, const tg_amqp_conn_config *config,
                               const tg_amqp_conn_events *events, void *context);

/* Frees its links too, with no events. */
void tg_amqp_conn_free(tg_amqp_conn *conn);

/* Borrows `bytes`, which may be split anywhere. Bad ones close the connection with an AMQP error.
 */
void tg_amqp_conn_feed(tg_amqp_conn *conn, tg_bytes bytes);

/* The transport is gone. Every link, then the connection, gets `closed` by the end of the turn. */
void tg_amqp_conn_lost(tg_amqp_conn *conn, const tg_error *error);

/* Sends what is pending, then close, and waits up to two seconds for the peer's. `fault` may be
 * NULL. Links that are still open get `closed`. */
void tg_amqp_conn_close(tg_amqp_conn *conn, const tg_amqp_fault *fault);

/* From `opened` until the connection starts to close, for any reason. */
bool tg_amqp_conn_is_open(const tg_amqp_conn *conn);

/* Where amqp:connection:redirect or amqp:link:redirect points. What it omits is empty or 0. */
typedef struct tg_amqp_redirect {
    char host[256];
    uint16_t port;
    char hostname[256]; /* for the open */
} tg_amqp_redirect;

tg_amqp_redirect tg_amqp_fault_redirect(const tg_amqp_fault *fault);

/* What the peer has said of itself: mostly, in its open. */
typedef struct tg_amqp_peer {
    bool took_login, has_opened;
    char product[64], version[32]; /* from its open, cut to fit; empty if absent */
    tg_bytes capabilities;         /* those offered, for tg_amqp_symbols_have() */
    tg_amqp_redirect redirect;     /* from its close */
} tg_amqp_peer;

/* It lasts as long as the connection. */
const tg_amqp_peer *tg_amqp_conn_peer(const tg_amqp_conn *conn);

/* Whether an encoded symbol, or array of them, has `name`. */
bool tg_amqp_symbols_have(tg_bytes encoded, const char *name);

#endif
