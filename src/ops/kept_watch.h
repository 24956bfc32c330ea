/* Decides when the webhooks hear that messages are being kept, and when that is over. It does no
 * I/O: statuses go in, and a decision comes out. */
#ifndef TG_OPS_KEPT_WATCH_H
#define TG_OPS_KEPT_WATCH_H

#include <tripgate/status.h>

typedef enum tg_kept_news {
    TG_KEPT_NO_NEWS,
    TG_KEPT_GOES_ON, /* for the first time, or as a reminder */
    TG_KEPT_IS_OVER,
} tg_kept_news;

/* Starts as zeroes, but for `after_ns`. */
typedef struct tg_kept_watch {
    uint64_t after_ns;       /* the age of a kept message that is worth a notice */
    uint64_t told_ns;        /* the uptime at the last notice */
    uint64_t reminder_ns;    /* from `told_ns` to the next reminder; 0 while all is well */
    uint64_t troubled_at_ns; /* the uptime when it last kept old messages or was not receiving */
} tg_kept_watch;

/* How often to call tg_kept_watch_review(). */
uint64_t tg_kept_watch_period_ns(const tg_kept_watch *watch);

tg_kept_news tg_kept_watch_review(tg_kept_watch *watch, const tg_status *status,
                                  bool obeys_circuit);

#endif
