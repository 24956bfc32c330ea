/* Reading a Content-Type. Any thread. */
#ifndef TG_BASE_MEDIA_TYPE_H
#define TG_BASE_MEDIA_TYPE_H

#include "base/bytes.h"

/* A content type without its parameters. */
static inline tg_bytes tg_media_type(tg_bytes content_type)
{
    const char *end = content_type.len ? memchr(content_type.data, ';', content_type.len) : NULL;
    if (end)
        content_type.len = (size_t)(end - content_type.data);
    return tg_bytes_trim(content_type);
}

/* Whether `type` is written in `syntax`, as application/json and application/ld+json are in "json".
 */
static inline bool tg_media_type_has_syntax(tg_bytes type, const char *syntax)
{
    const size_t length = strlen(syntax);
    if (type.len <= length)
        return false;
    const char *tail = type.data + type.len - length;
    return (tail[-1] == '/' || tail[-1] == '+') &&
           tg_bytes_is_nocase((tg_bytes){tail, length}, syntax);
}

#endif
