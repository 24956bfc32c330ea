/* The HTTP exchange that opens a WebSocket (RFC 6455, section 4). Internal to io/. Any thread. */
#ifndef TG_IO_WEBSOCKET_UPGRADE_H
#define TG_IO_WEBSOCKET_UPGRADE_H

#include "io/http_head.h"

/* What a client needs to check the reply. */
typedef struct tg_upgrade {
    char accept_key[32];
    const char *protocol; /* or NULL */
} tg_upgrade;

/* False, with nothing written, if the endpoint cannot be put into a request. */
TG_MUST_USE bool tg_upgrade_request(tg_upgrade *upgrade, const tg_endpoint *endpoint,
                                    tg_buf *output, tg_error *error);
TG_MUST_USE bool tg_upgrade_check_reply(const tg_upgrade *upgrade, const tg_http_head *reply,
                                        tg_error *error);

/* The rest is shared with the load generator's server. */

#define TG_UPGRADE_FIELDS "Upgrade: websocket\r\nConnection: Upgrade\r\n"

enum {
    TG_UPGRADE_KEY_LENGTH = 24 /* of Sec-WebSocket-Key */
};

/* Sets `accept_key` to the answer that a request with this key must get. */
void tg_upgrade_derive_key(tg_upgrade *upgrade, const char *key);
bool tg_upgrade_is_named(const tg_http_head *head);
/* Appends the subprotocol, unless it is empty, and the blank line. */
void tg_upgrade_end_head(tg_buf *output, tg_bytes protocol);

/* A server's layer, whose `answer` writes the reply to the request and says if it agreed. */
typedef bool tg_upgrade_answer_fn(const tg_http_head *request, tg_buf *output, tg_error *error);
tg_layer *tg_websocket_new(tg_buf *output, tg_upgrade_answer_fn *answer);

#endif
