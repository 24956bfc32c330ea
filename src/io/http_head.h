/* The head of the HTTP message that turns a connection into a tunnel or a WebSocket.
 * Internal to io/. One thread at a time. */
#ifndef TG_IO_HTTP_HEAD_H
#define TG_IO_HTTP_HEAD_H

#include "io/layer.h"

#include <llhttp.h>

#define TG_HTTP_HEAD_MAX (64 * TG_KIB)

typedef struct tg_http_head {
    llhttp_t parser; /* has the status code or the method */
    llhttp_settings_t settings;
    tg_buf fields; /* name, value, name and so on, each terminated */
    size_t size;
} tg_http_head;

/* The head must not move after init. tg_http_head_fini() may be repeated. */
void tg_http_head_init(tg_http_head *head, llhttp_type_t type);
void tg_http_head_fini(tg_http_head *head);

/* Takes no input past the head, and skips interim replies. TG_LAYER_AGAIN once it is whole. */
tg_layer_status tg_http_head_read(tg_http_head *head, tg_bytes *input, tg_error *error);

/* The value of the first such field, or the absent view. */
tg_bytes tg_http_head_field(const tg_http_head *head, const char *name);

/* Whether `text` is safe in a request line or header: not empty, and with no space or control
 * character. */
bool tg_http_is_word(const char *text);

#endif
