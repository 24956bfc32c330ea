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

/* Agrees to any path and to the first subprotocol on offer, or writes a refusal. */
TG_MUST_USE bool tg_upgrade_answer(const tg_http_head *request, tg_buf *output, tg_error *error);

#endif
