/* Runs a handler on messages that the caller brings, with the receiver's slots, timeouts, in-place
 * retries and throttling. Each gets one try, and its fate on the broker is the caller's business.
 * A NimBus event is unwrapped, and completed only once its Resolver has been told.
 * No I/O; owner core only. */
#ifndef TG_CLIENT_FEED_H
#define TG_CLIENT_FEED_H

#include "amqp/client.h"
#include "base/mailbox.h"
#include "policy/policy.h"

#include <tripgate/handler.h>

typedef struct tg_feed tg_feed;

/* Everything pointed to must outlive the feed. */
typedef struct tg_feed_config {
    const tg_policy *policy;
    const char *source; /* as the handler is told */
    tg_amqp_client *client;
    tg_mailbox *mailbox;
    tg_handler handler; /* inline or asynchronous */
    /* Once for each message. `why` is NULL if it was completed; TG_CANCELLED if it was recalled. */
    void (*ended)(void *context, uint32_t id, tg_verdict verdict, const char *why);
    void *context;
} tg_feed_config;

tg_feed *tg_feed_new(const tg_feed_config *config);

/* Once every message has ended. NULL is allowed. */
void tg_feed_free(tg_feed *feed);

/* Copies the encoded message. It does not end within this call. */
void tg_feed_offer(tg_feed *feed, uint32_t id, tg_bytes message);

/* Starts no more calls, ends the messages that wait, and cancels running calls for `reason`. A call
 * may put its message back among the waiting, so repeat this until all have ended. */
void tg_feed_recall(tg_feed *feed, tg_cancel reason);

#endif
