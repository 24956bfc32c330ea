/* Text in HTTP headers. Any thread. */
#ifndef TG_HANDLERS_HTTP_TEXT_H
#define TG_HANDLERS_HTTP_TEXT_H

#include "base/named.h"

/* True if `text` can be a header's name with no escaping. */
bool tg_http_is_token(tg_bytes text);

/* Both append `text`, writing as %XX each '%' and each byte that HTTP could refuse or alter there,
 * so that any percent-decoder gives the bytes back. */
void tg_http_append_name(tg_buf *out, tg_bytes text);
void tg_http_append_value(tg_buf *out, tg_bytes text);

/* As tg_http_append_value(), but escapes double quotes too, as a reader of CloudEvents would remove
 * them. */
void tg_http_append_attribute(tg_buf *out, tg_bytes text);

#endif
