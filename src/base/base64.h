/* Any thread. */
#ifndef TG_BASE_BASE64_H
#define TG_BASE_BASE64_H

#include "base/bytes.h"

#include <openssl/evp.h>

/* Padded, with no line breaks. `bytes` is under 1 GiB. */
static inline void tg_buf_append_base64(tg_buf *buf, tg_bytes bytes)
{
    char *end = tg_buf_reserve(buf, (bytes.len + 2) / 3 * 4 + 1);
    buf->len +=
        (size_t)EVP_EncodeBlock((uint8_t *)end, (const uint8_t *)bytes.data, (int)bytes.len);
}

#endif
