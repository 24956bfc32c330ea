/* Base64, by OpenSSL. Any thread. */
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

/* False, with nothing appended, unless `text` is padded base64 with no line breaks. */
TG_MUST_USE static inline bool tg_buf_append_decoded_base64(tg_buf *buf, tg_bytes text)
{
    const char *padding = text.len ? memchr(text.data, '=', text.len) : NULL;
    const size_t padded = padding ? (size_t)(text.data + text.len - padding) : 0;
    const int size = EVP_DecodeBlock((uint8_t *)tg_buf_reserve(buf, text.len + 1),
                                     (const uint8_t *)text.data, (int)text.len);
    if (size < 0 || (size_t)size * 4 != text.len * 3 || padded > 2 ||
        (padded > 0 && text.data[text.len - 1] != '='))
        return false;
    buf->len += (size_t)size - padded;
    return true;
}

#endif
