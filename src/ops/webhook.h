/* One webhook and the thread that calls it, so that a dead one delays nothing but itself. */
#ifndef TG_OPS_WEBHOOK_H
#define TG_OPS_WEBHOOK_H

#include "base/log.h"
#include "base/url.h"
#include "ops/notice.h"

#include <time.h>

typedef struct tg_webhook tg_webhook;

/* Everything pointed to must outlive the webhook. */
typedef struct tg_webhook_config {
    const char *url;
    const char *flag; /* names the webhook in messages, since its URL is a secret */
    tg_notice_form form;
    const tg_url *proxy; /* or NULL */
    const char *ca_file; /* or NULL */
    uint64_t repeat_ns;  /* the same notice is not sent again within this */
} tg_webhook_config;

/* Checks the URL, and contacts nobody. */
TG_MUST_USE tg_webhook *tg_webhook_new(const tg_webhook_config *config, tg_error *error);

/* `log` is copied for the thread. */
TG_MUST_USE bool tg_webhook_start(tg_webhook *webhook, const tg_log *log, tg_error *error);

/* Sends what is waiting until `deadline`, on the real-time clock, and ends the thread. */
void tg_webhook_stop(tg_webhook *webhook, const struct timespec *deadline);

/* Once it has stopped, and nobody can post. NULL is allowed. */
void tg_webhook_free(tg_webhook *webhook);

/* A condition that has two states: amiss, after a critical notice, and well. */
typedef enum tg_topic {
    TG_TOPIC_CIRCUIT,
    TG_TOPIC_KEPT,
    TG_TOPICS,
} tg_topic;

/* Any thread. Both copy the notice and never wait for the webhook.
 *
 * tg_webhook_post_state() keeps only the latest notice of each of the topic's two states, and makes
 * sure that the last one sent is that of the present state. tg_webhook_post() queues its notice for
 * up to ten tries, or drops it if 16 are waiting. */
void tg_webhook_post_state(tg_webhook *webhook, tg_topic topic, const tg_notice *notice);
void tg_webhook_post(tg_webhook *webhook, const tg_notice *notice);

#endif
