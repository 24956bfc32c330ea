#include "io/websocket_upgrade.h"

#include "base/base64.h"
#include "base/url.h"

#include <openssl/rand.h>
#include <openssl/sha.h>
#include <stdlib.h>

enum {
    NONCE_SIZE = 16,
    KEY_LENGTH = 24, /* the nonce in base64 */
};
#define KEY_SUFFIX "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
#define UPGRADE_FIELDS "Upgrade: websocket\r\nConnection: Upgrade\r\n"

static void derive_accept_key(tg_upgrade *upgrade, const char *key)
{
    uint8_t text[KEY_LENGTH + sizeof KEY_SUFFIX];
    memcpy(text, key, KEY_LENGTH);
    memcpy(text + KEY_LENGTH, KEY_SUFFIX, sizeof KEY_SUFFIX);
    uint8_t digest[SHA_DIGEST_LENGTH];
    TG_ASSERT(SHA1(text, sizeof text - 1, digest));
    EVP_EncodeBlock((uint8_t *)upgrade->accept_key, digest, sizeof digest);
}

/* Ends the head too. */
static void append_protocol(tg_buf *output, tg_bytes protocol)
{
    if (protocol.len > 0)
        tg_buf_printf(output, "Sec-WebSocket-Protocol: %.*s\r\n", TG_BYTES_ARGS(protocol));
    tg_buf_append(output, TG_LITERAL("\r\n"));
}

static bool names_websocket(const tg_http_head *head)
{
    return tg_bytes_is_nocase(tg_http_head_field(head, "Upgrade"), "websocket") &&
           (head->parser.flags & F_CONNECTION_UPGRADE);
}

bool tg_upgrade_request(tg_upgrade *upgrade, const tg_endpoint *endpoint, tg_buf *output,
                        tg_error *error)
{
    const char *host = endpoint->host ? endpoint->host : "localhost";
    const char *path = *endpoint->websocket_path ? endpoint->websocket_path : "/";
    upgrade->protocol = endpoint->websocket_protocol;
    if (!tg_http_is_word(host) || !tg_http_is_word(path) ||
        (upgrade->protocol && !tg_http_is_word(upgrade->protocol)))
        return tg_fail(error, TG_ERROR_INVALID,
                       "the WebSocket host, path or subprotocol has a space or control character");

    const bool port_implied = endpoint->unix_path || endpoint->port == (endpoint->tls ? 443 : 80);
    char *authority = tg_url_authority(host, port_implied ? 0 : endpoint->port);
    tg_buf_printf(output,
                  "GET %s HTTP/1.1\r\nHost: %s\r\n" UPGRADE_FIELDS
                  "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: ",
                  path, authority);
    free(authority);

    uint8_t nonce[NONCE_SIZE];
    TG_ASSERT(RAND_bytes(nonce, sizeof nonce) == 1);
    tg_buf_append_base64(output, (tg_bytes){(const char *)nonce, sizeof nonce});
    derive_accept_key(upgrade, output->data + output->len - KEY_LENGTH);
    tg_buf_append(output, TG_LITERAL("\r\n"));
    append_protocol(output, tg_bytes_of(upgrade->protocol));
    return true;
}

bool tg_upgrade_check_reply(const tg_upgrade *upgrade, const tg_http_head *reply, tg_error *error)
{
    const unsigned status = reply->parser.status_code;
    if (status != HTTP_STATUS_SWITCHING_PROTOCOLS)
        return tg_fail(error, status >= 500 ? TG_ERROR_NETWORK : TG_ERROR_PROTOCOL,
                       "the peer refused the WebSocket upgrade (HTTP %u)", status);
    const tg_bytes protocol = tg_http_head_field(reply, "Sec-WebSocket-Protocol");
    const char *fault = NULL;
    if (!names_websocket(reply))
        fault = "names another protocol";
    else if (!tg_bytes_is(tg_http_head_field(reply, "Sec-WebSocket-Accept"), upgrade->accept_key))
        fault = "has the wrong Sec-WebSocket-Accept";
    else if (tg_http_head_field(reply, "Sec-WebSocket-Extensions").len > 0)
        fault = "names an extension that was not offered";
    else if (protocol.len > 0 &&
             !(upgrade->protocol && tg_bytes_is_nocase(protocol, upgrade->protocol)))
        fault = "names a subprotocol that was not offered";
    return !fault ||
           tg_fail(error, TG_ERROR_PROTOCOL, "the reply to the WebSocket upgrade %s", fault);
}

bool tg_upgrade_answer(const tg_http_head *request, tg_buf *output, tg_error *error)
{
    const tg_bytes key = tg_http_head_field(request, "Sec-WebSocket-Key");
    if (request->parser.method != HTTP_GET || !names_websocket(request) || key.len != KEY_LENGTH ||
        !tg_bytes_is(tg_http_head_field(request, "Sec-WebSocket-Version"), "13")) {
        tg_buf_append(output, TG_LITERAL("HTTP/1.1 400 Bad Request\r\nSec-WebSocket-Version: 13\r\n"
                                         "Content-Length: 0\r\nConnection: close\r\n\r\n"));
        return tg_fail(error, TG_ERROR_PROTOCOL, "the request is not a WebSocket upgrade");
    }
    tg_upgrade upgrade;
    derive_accept_key(&upgrade, key.data);
    tg_buf_printf(output,
                  "HTTP/1.1 101 Switching Protocols\r\n" UPGRADE_FIELDS
                  "Sec-WebSocket-Accept: %s\r\n",
                  upgrade.accept_key);
    tg_bytes offered = tg_http_head_field(request, "Sec-WebSocket-Protocol");
    const char *comma = offered.len > 0 ? memchr(offered.data, ',', offered.len) : NULL;
    if (comma)
        offered.len = (size_t)(comma - offered.data);
    append_protocol(output, tg_bytes_trim(offered));
    return true;
}
