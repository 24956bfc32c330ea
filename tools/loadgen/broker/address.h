/* Addresses and URIs, compared as Service Bus does: ignoring ASCII case. Any thread. */
#ifndef TG_BROKER_ADDRESS_H
#define TG_BROKER_ADDRESS_H

#include "base/bytes.h"

/* Without scheme, host, or a slash at either end. */
tg_bytes broker_path_of(tg_bytes address);

/* Without the port; empty if `address` is no URI. */
tg_bytes broker_host_of(tg_bytes address);

bool broker_same_name(tg_bytes a, tg_bytes b);

/* Whether `path` is `scope` or lies below it. The empty scope covers everything. */
bool broker_path_covers(tg_bytes scope, tg_bytes path);

/* Each takes the affix off `text` and returns true, if it is there. */
bool broker_strip_prefix(tg_bytes *text, const char *prefix);
bool broker_strip_suffix(tg_bytes *text, const char *suffix);

#endif
