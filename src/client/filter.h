/* Which messages a command is about, on any broker. The client's thread only. */
#ifndef TG_CLIENT_FILTER_H
#define TG_CLIENT_FILTER_H

#include "brokers/broker.h"

#include <tripgate/client.h>

/* Set the first two and, for dead letters in a queue that sources may share, `source`. */
typedef struct tg_filter {
    const tg_selection *wanted;
    const tg_broker *broker;
    const char *source;
    /* Those that were not taken only because they are another source's, or do not say whose. */
    uint64_t foreign, unattributed;
    int64_t now_ms;
    tg_buf scratch;
} tg_filter;

/* Whether the message is selected. The selection's `limit` is left to the caller to apply. */
bool tg_filter_takes(tg_filter *self, const tg_message *message);
void tg_filter_fini(tg_filter *self);

#endif
