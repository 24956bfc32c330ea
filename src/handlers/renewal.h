/* An HTTP target that follows its files as they rotate, and carries a fresh token. Any thread.
 *
 * The files and the token are checked at most once a second, on a thread of its own, and only while
 * the renewal is polled. Each change makes a new target, so a call keeps the target that it began
 * with. */
#ifndef TG_HANDLERS_RENEWAL_H
#define TG_HANDLERS_RENEWAL_H

#include "handlers/http_target.h"

typedef struct tg_renewal tg_renewal;

/* Whether an HTTP handler with this configuration has anything that can change. */
bool tg_renewal_is_needed(const tg_builtin_config *config);

/* For the handler, and for a GET of the health URL, which has its TLS settings and its token but
 * not its headers. The arguments must outlive the renewal. NULL on failure, with an error that
 * names the option at fault. */
TG_MUST_USE tg_renewal *tg_renewal_new(const tg_builtin_config *config, tg_error *error);
TG_MUST_USE tg_renewal *tg_renewal_new_health(const tg_builtin_config *config, const char *url,
                                              tg_error *error);

/* After its targets are released. NULL is allowed. */
void tg_renewal_free(tg_renewal *renewal);

typedef enum tg_renewal_state {
    TG_RENEWAL_READY,
    TG_RENEWAL_PENDING, /* ask again in TG_RENEWAL_POLL_NS */
    TG_RENEWAL_FAILED,  /* there is no token, and the error says why */
} tg_renewal_state;

#define TG_RENEWAL_POLL_NS TG_MILLISECOND
/* How long an answer of "ready" stands. */
#define TG_RENEWAL_PERIOD_NS TG_SECOND

/* Whether the latest target is fit to use. It does not block, and logs any failure to reread since
 * the last poll. */
tg_renewal_state tg_renewal_poll(tg_renewal *renewal, tg_log *log, tg_error *error);

/* Takes a reference to the latest target, which tg_renewal_release() gives back. */
const tg_http_target *tg_renewal_take(tg_renewal *renewal);
void tg_renewal_release(const tg_http_target *target);

/* The service has answered 401 to a target that is still taken, so its token is replaced early. */
void tg_renewal_note_refusal(tg_renewal *renewal, const tg_http_target *target);

#endif
