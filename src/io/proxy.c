/* A tunnel through an HTTP proxy (RFC 9110, section 9.3.6). */
#include "base/base64.h"
#include "base/url.h"
#include "io/http_head.h"

#include <stdlib.h>

typedef struct proxy_layer {
    tg_layer layer;
    tg_http_head reply;
    bool has_credentials;
} proxy_layer;

static bool check_reply(const proxy_layer *self, tg_error *error)
{
    const unsigned status = self->reply.parser.status_code;
    /* Tinyproxy answers a wrong password with 401. */
    if (status == HTTP_STATUS_PROXY_AUTHENTICATION_REQUIRED || status == HTTP_STATUS_UNAUTHORIZED)
        return tg_fail(error, TG_ERROR_CREDENTIALS, "the proxy %s (HTTP %u)",
                       self->has_credentials ? "refused the user name and password"
                                             : "wants a user name and password",
                       status);
    return status / 100 == 2 ||
           tg_fail(error, TG_ERROR_NETWORK, "the proxy refused to connect (HTTP %u)", status);
}

static tg_layer_status read_proxy(tg_layer *layer, tg_bytes *input, tg_buf *scratch,
                                  tg_bytes *payload, tg_error *error)
{
    (void)scratch;
    proxy_layer *self = TG_CONTAINER_OF(layer, proxy_layer, layer);
    if (!layer->open) {
        const tg_layer_status status = tg_http_head_read(&self->reply, input, error);
        if (status != TG_LAYER_AGAIN)
            return status;
        if (!check_reply(self, error))
            return TG_LAYER_FAILED;
        layer->open = true;
    }
    *payload = tg_layer_take(input, input->len);
    return TG_LAYER_STARVED;
}

static bool write_proxy(tg_layer *layer, tg_buf *payload, tg_error *error)
{
    (void)error;
    tg_buf_move(layer->output, payload);
    return true;
}

static void free_proxy(tg_layer *layer)
{
    proxy_layer *self = TG_CONTAINER_OF(layer, proxy_layer, layer);
    tg_http_head_fini(&self->reply);
    free(self);
}

static const tg_layer_type proxy_type = {
    .name = "proxy", .read = read_proxy, .write = write_proxy, .free = free_proxy};

tg_layer *tg_proxy_layer_new(tg_buf *output, const tg_endpoint *endpoint, tg_error *error)
{
    if (!tg_http_is_word(endpoint->host)) {
        tg_fail(error, TG_ERROR_INVALID, "the host is empty, or has a space or control character");
        return NULL;
    }
    char *target = tg_url_authority(endpoint->host, endpoint->port);
    tg_buf_printf(output, "CONNECT %s HTTP/1.1\r\nHost: %s\r\n", target, target);
    free(target);
    if (endpoint->proxy_credentials) {
        tg_buf_append(output, TG_LITERAL("Proxy-Authorization: Basic "));
        tg_buf_append_base64(output, tg_bytes_of(endpoint->proxy_credentials));
        tg_buf_append(output, TG_LITERAL("\r\n"));
    }
    tg_buf_append(output, TG_LITERAL("\r\n"));

    proxy_layer *self = TG_NEW(proxy_layer);
    self->layer = (tg_layer){.type = &proxy_type, .output = output};
    self->has_credentials = endpoint->proxy_credentials != NULL;
    tg_http_head_init(&self->reply, HTTP_RESPONSE);
    return &self->layer;
}
