#include "base/utf8.h"

#include <tripgate/message.h>

size_t tg_text_control(tg_bytes text, uint32_t *point)
{
    const size_t size = text.len > 0 ? tg_utf8_read(text, 0, point) : 0;
    const bool steers = size > 0 && (*point < ' ' || (*point >= 0x7f && *point < 0xa0) ||
                                     (*point >= 0x2028 && *point <= 0x202e) ||
                                     (*point >= 0x2066 && *point <= 0x2069));
    return steers ? size : 0;
}

bool tg_utf8_is_valid(tg_bytes text)
{
    uint32_t point;
    for (size_t at = 0; at < text.len;) {
        uint64_t word;
        if (text.len - at >= sizeof word) {
            memcpy(&word, text.data + at, sizeof word);
            if (!(word & UINT64_C(0x8080808080808080))) { /* all ASCII */
                at += sizeof word;
                continue;
            }
        }
        const size_t size = tg_utf8_read(text, at, &point);
        if (size == 0)
            return false;
        at += size;
    }
    return true;
}
