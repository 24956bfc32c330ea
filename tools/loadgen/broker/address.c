#include "broker/address.h"

#include <ctype.h>

bool broker_same_name(tg_bytes a, tg_bytes b)
{
    if (a.len != b.len)
        return false;
    for (size_t i = 0; i < a.len; i++) {
        if (tolower((unsigned char)a.data[i]) != tolower((unsigned char)b.data[i]))
            return false;
    }
    return true;
}

bool broker_strip_prefix(tg_bytes *text, const char *prefix)
{
    size_t len = strlen(prefix);
    if (text->len < len || !tg_bytes_is_nocase((tg_bytes){text->data, len}, prefix))
        return false;
    *text = (tg_bytes){text->data + len, text->len - len};
    return true;
}

bool broker_strip_suffix(tg_bytes *text, const char *suffix)
{
    size_t len = strlen(suffix);
    if (text->len < len ||
        !tg_bytes_is_nocase((tg_bytes){text->data + text->len - len, len}, suffix))
        return false;
    text->len -= len;
    return true;
}

/* Takes the scheme and authority off `address`, and returns the authority. */
static tg_bytes strip_authority(tg_bytes *address)
{
    tg_bytes rest = *address;
    tg_bytes_take_until(&rest, ":");
    if (!broker_strip_prefix(&rest, "//"))
        return TG_LITERAL("");
    *address = rest;
    return tg_bytes_take_until(address, "/");
}

tg_bytes broker_path_of(tg_bytes address)
{
    strip_authority(&address);
    broker_strip_prefix(&address, "/");
    broker_strip_suffix(&address, "/");
    return address;
}

tg_bytes broker_host_of(tg_bytes address)
{
    tg_bytes authority = strip_authority(&address);
    return tg_bytes_take_until(&authority, broker_strip_prefix(&authority, "[") ? "]" : ":");
}

bool broker_path_covers(tg_bytes scope, tg_bytes path)
{
    if (scope.len == 0)
        return true;
    return path.len >= scope.len && broker_same_name(scope, (tg_bytes){path.data, scope.len}) &&
           (path.len == scope.len || path.data[scope.len] == '/');
}
