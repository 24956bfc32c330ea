#include "io/websocket_upgrade.h"

#include "base/base64.h"
#include "base/url.h"

#include <openssl/rand.h>
#include <openssl/sha.h>
#include <stdlib.h>

enum {
    NONCE_SIZE = 16
};
#define KEY_SUFFIX "258EAFA5-E914-47DA-95CA-C5AB0DC85B11"

void tg_upgrade_derive_key(tg_upgrade *upgrade, const char *key)
{
    uint8_t text[TG_UPGRADE_KEY_LENGTH + sizeof KEY_SUFFIX];
    memcpy(text, key, TG_UPGRADE_KEY_LENGTH);
    memcpy(text + TG_UPGRADE_KEY_LENGTH, KEY_SUFFIX, sizeof KEY_SUFFIX);
    uint8_t digest[SHA_DIGEST_LENGTH];
    TG_ASSERT(SHA1(text, sizeof text - 1, digest));
    EVP_EncodeBlock((uint8_t *)upgrade->accept_key, digest, sizeof digest);
}

void tg_upgrade_end_head(tg_buf *output, tg_bytes protocol)
{
    if (protocol.len > 0)
        tg_buf_printf(output, "Sec-WebSocket-Protocol: %.*s\r\n", TG_BYTES_ARGS(protocol));
    tg_buf_append(output, TG_LITERAL("\r\n"));
}

bool tg_upgrade_is_named(const tg_http_head *head)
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
                  "GET %s HTTP/1.1\r\nHost: %s\r\n" TG_UPGRADE_FIELDS
                  "Sec-WebSocket-Version: 13\r\nSec-WebSocket-Key: ",
                  path, authority);
    free(authority);

    uint8_t nonce[NONCE_SIZE];
    TG_ASSERT(RAND_bytes(nonce, sizeof nonce) == 1);
    tg_buf_append_base64(output, (tg_bytes){(const char *)nonce, sizeof nonce});
    tg_upgrade_derive_key(upgrade, output->data + output->len - TG_UPGRADE_KEY_LENGTH);
    tg_buf_append(output, TG_LITERAL("\r\n"));
    tg_upgrade_end_head(output, tg_bytes_of(upgrade->protocol));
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
    if (!tg_upgrade_is_named(reply))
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
