#include "server_side/websocket.h"

#include "io/websocket_upgrade.h"

static bool answer(const tg_http_head *request, tg_buf *output, tg_error *error)
{
    const tg_bytes key = tg_http_head_field(request, "Sec-WebSocket-Key");
    if (request->parser.method != HTTP_GET || !tg_upgrade_is_named(request) ||
        key.len != TG_UPGRADE_KEY_LENGTH ||
        !tg_bytes_is(tg_http_head_field(request, "Sec-WebSocket-Version"), "13")) {
        tg_buf_append(output, TG_LITERAL("HTTP/1.1 400 Bad Request\r\nSec-WebSocket-Version: 13\r\n"
                                         "Content-Length: 0\r\nConnection: close\r\n\r\n"));
        return tg_fail(error, TG_ERROR_PROTOCOL, "the request is not a WebSocket upgrade");
    }
    tg_upgrade upgrade;
    tg_upgrade_derive_key(&upgrade, key.data);
    tg_buf_printf(output,
                  "HTTP/1.1 101 Switching Protocols\r\n" TG_UPGRADE_FIELDS
                  "Sec-WebSocket-Accept: %s\r\n",
                  upgrade.accept_key);
    tg_bytes offered = tg_http_head_field(request, "Sec-WebSocket-Protocol");
    const char *comma = offered.len > 0 ? memchr(offered.data, ',', offered.len) : NULL;
    if (comma)
        offered.len = (size_t)(comma - offered.data);
    tg_upgrade_end_head(output, tg_bytes_trim(offered));
    return true;
}

tg_layer *tg_websocket_server_new(tg_buf *output)
{
    return tg_websocket_new(output, answer);
}
