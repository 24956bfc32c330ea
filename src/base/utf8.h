/* Telling UTF-8 from other bytes. Any thread. */
#ifndef TG_BASE_UTF8_H
#define TG_BASE_UTF8_H

#include "base/bytes.h"

#define TG_BYTE_ORDER_MARK "\xef\xbb\xbf"

/* False for half of a surrogate pair, and past the last plane. */
static inline bool tg_is_unicode(uint64_t point)
{
    return point <= 0x10ffff && (point < 0xd800 || point > 0xdfff);
}

/* Reads the character that starts at `at`, and returns its length; 0 if it is not UTF-8. */
static inline size_t tg_utf8_read(tg_bytes text, size_t at, uint32_t *point)
{
    static const uint32_t least[] = {[2] = 0x80, 0x800, 0x10000};
    const uint8_t lead = (uint8_t)text.data[at];
    *point = lead;
    if (lead < 0x80)
        return 1;
    const size_t size = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    if (lead < 0xc0 || lead >= 0xf8 || size > text.len - at)
        return 0;
    *point &= 0x7fU >> size;
    for (size_t i = 1; i < size; i++) {
        const uint8_t next = (uint8_t)text.data[at + i];
        if ((next & 0xc0) != 0x80)
            return 0;
        *point = *point << 6 | (next & 0x3f);
    }
    return *point >= least[size] && tg_is_unicode(*point) ? size : 0;
}

/* How many of its first bytes are ASCII. */
size_t tg_ascii_length(tg_bytes text);

bool tg_utf8_is_valid(tg_bytes text);

#endif
