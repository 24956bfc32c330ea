/* Turns the circuit's changes, kept messages, dead letters and blocked NimBus sessions into
 * notices for every webhook. */
#ifndef TG_OPS_NOTIFIER_H
#define TG_OPS_NOTIFIER_H

#include "base/log.h"
#include "ops/monitor.h"
#include "ops/notice.h"

#include <time.h>

/* As the options give it. */
typedef struct tg_notifier_config {
    tg_strings urls[TG_NOTICE_FORMS];
    char *proxy, *ca_file; /* or NULL */
    bool circuit, dead_letters;
    uint64_t repeat_ns;
    uint64_t kept_after_ns; /* 0 for no notices of kept messages */
} tg_notifier_config;

typedef struct tg_notifier tg_notifier;

/* Checks the configuration and starts observing the receiver, which must not be running yet. The
 * arguments must outlive it. With no URL it does nothing. After a failure, `receiver` is unchanged.
 */
TG_MUST_USE tg_notifier *tg_notifier_new(const tg_notifier_config *config, tg_receiver *receiver,
                                         const tg_monitor *monitor, tg_error *error);

TG_MUST_USE bool tg_notifier_start(tg_notifier *notifier, const tg_log *log, tg_error *error);

/* Sends any notice of kept messages that is due. It has to be polled, as no event fires when a
 * message reaches --notify-kept-after. Returns when to call again, on the monotonic clock, or
 * TG_NEVER. Not from a worker. */
uint64_t tg_notifier_review(tg_notifier *notifier);

/* Stopping sends the waiting notices until the deadline. Routes that stop together share one
 * deadline, so that their waits do not add up. */
struct timespec tg_notifier_deadline(void);
void tg_notifier_stop(tg_notifier *notifier, const struct timespec *deadline);

/* Once the breaker is no longer used. NULL is allowed. */
void tg_notifier_free(tg_notifier *notifier);

#endif
