/* The messages that a receiver holds, as `tripgate held` reads them. Any thread but a worker. */
#ifndef TG_OPS_HELD_JSON_H
#define TG_OPS_HELD_JSON_H

#include "ops/monitor.h"

#include <tripgate/status.h>

/* Appends {"messages": [...], "more": N}, with `limit` messages: route by route, oldest first. */
void tg_held_write_json(tg_monitor *const *routes, size_t count, uint64_t limit, tg_buf *out);

/* `tripgate held` shows a tab in an id as \x09, and operators paste that into `give-up`. Returns,
 * for free(), the real id, session or kind that is shown as `typed`. Returns a copy of `typed` if a
 * held message has literally that text, or if none is shown that way. */
char *tg_held_unescaped(tg_receiver *receiver, tg_selector selector, const char *typed);

#endif
