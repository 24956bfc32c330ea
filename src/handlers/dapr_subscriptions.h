/* What a Dapr app says at /dapr/subscribe. Any thread that may block. */
#ifndef TG_HANDLERS_DAPR_SUBSCRIPTIONS_H
#define TG_HANDLERS_DAPR_SUBSCRIPTIONS_H

#include "handlers/handler.h"

typedef struct tg_dapr_subscription {
    char *topic;
    char *handler; /* the app's address with the route's path; may hold a secret */
    bool has_rules, has_raw_payload, is_bulk;
    uint64_t bulk_count, bulk_wait_ms; /* 0 if not given */
} tg_dapr_subscription;

typedef struct tg_dapr_subscriptions {
    tg_dapr_subscription *items;
    size_t count;
} tg_dapr_subscriptions;

/* Whether the handler is a Dapr app's bare address, with no path to post to. */
bool tg_dapr_lacks_path(const tg_builtin_config *config);

/* Waits for as long as the app cannot be reached or answers 5xx, and logs that. */
TG_MUST_USE bool tg_dapr_subscriptions_fetch(tg_dapr_subscriptions *found,
                                             const tg_builtin_config *config, tg_log *log,
                                             tg_error *error);

/* Reads the reply of the app at `address`. */
TG_MUST_USE bool tg_dapr_subscriptions_read(tg_dapr_subscriptions *found, const char *address,
                                            tg_bytes json, tg_error *error);

/* `found` starts as all zeroes. Call this after a failure too. */
void tg_dapr_subscriptions_fini(tg_dapr_subscriptions *found);

#endif
