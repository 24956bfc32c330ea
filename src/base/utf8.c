#include "base/utf8.h"

#include "base/simd.h"

#include <tripgate/message.h>

size_t tg_text_control(tg_bytes text, uint32_t *point)
{
    const size_t size = text.len > 0 ? tg_utf8_read(text, 0, point) : 0;
    const bool steers = size > 0 && (*point < ' ' || (*point >= 0x7f && *point < 0xa0) ||
                                     (*point >= 0x2028 && *point <= 0x202e) ||
                                     (*point >= 0x2066 && *point <= 0x2069));
    return steers ? size : 0;
}

size_t tg_ascii_length(tg_bytes text)
{
    size_t at = 0;
    while (text.len - at >= TG_BLOCK && tg_block_top_bits(tg_block_at(text.data + at)) == 0)
        at += TG_BLOCK;
    while (at < text.len && (uint8_t)text.data[at] < 0x80)
        at++;
    return at;
}

bool tg_utf8_is_valid(tg_bytes text)
{
    uint32_t point;
    for (size_t at = 0, size; at < text.len; at += size) {
        size = (uint8_t)text.data[at] < 0x80
                   ? tg_ascii_length((tg_bytes){text.data + at, text.len - at})
                   : tg_utf8_read(text, at, &point);
        if (size == 0)
            return false;
    }
    return true;
}
