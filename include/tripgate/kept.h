/* For status reports: messages that have failed, and why they are kept rather than dead-lettered.
 */
#ifndef TRIPGATE_KEPT_H
#define TRIPGATE_KEPT_H

#include <tripgate/types.h>

typedef enum tg_kept {
    TG_KEPT_NOT,            /* it has not failed, or its last failure spent an attempt */
    TG_KEPT_OUTAGE,         /* the circuit is not closed, or messages fail and none succeeds */
    TG_KEPT_PARTIAL_OUTAGE, /* other kinds succeed, but many messages of its kind fail */
    TG_KEPT_NO_WITNESS,     /* too few other messages have succeeded to blame this one */
    TG_KEPT_UNAVAILABLE,    /* its handler answered TG_UNAVAILABLE */
    TG_KEPT_THROTTLED,      /* its handler answered TG_THROTTLED */
    TG_KEPT_DEAD_LETTER_FAILED,
    TG_KEPT_REPLY_FAILED,
    TG_KEPT_SESSION_RUN, /* the message before it in its session was dead-lettered for failing */
    TG_KEPT_COUNT,
} tg_kept;

/* "none", "outage", "partial_outage", "no_witness", "unavailable", "throttled",
 * "dead_letter_failed", "reply_failed" or "session_run". Any thread. */
TG_API const char *tg_kept_name(tg_kept reason);

/* The reason as a clause, such as "its handler is unavailable". Any thread. */
TG_API const char *tg_kept_explanation(tg_kept reason);

typedef enum tg_place {
    TG_PLACE_RUNNING,
    TG_PLACE_MEMORY, /* it waits in this process, unsettled */
    TG_PLACE_BROKER, /* it waits on the broker, as a retry copy */
} tg_place;

/* One message that is running or waits for another try. A message has "stepped aside" when it no
 * longer holds up fresh ones while it waits. The texts are never NULL, may be cut, and come from
 * the sender or the handler, so escape them before display. */
typedef struct tg_held_message {
    const char *id, *session, *source; /* the first two may be empty */
    const char *kind;                  /* SOURCE[:EVENT_TYPE][:PROPERTY=VALUE]... */
    const char *cause;                 /* of its last failure; empty if it has had none */
    tg_place place;
    tg_kept kept;
    uint32_t attempt, failures;
    uint64_t age_ns; /* since it first failed or stepped aside; else since its call began */
} tg_held_message;

typedef void (*tg_held_fn)(const tg_held_message *message, void *context);

/* Which messages to give up on. */
typedef enum tg_selector {
    TG_SELECT_ALL,
    TG_SELECT_ID,
    TG_SELECT_SESSION,
    TG_SELECT_KIND,
} tg_selector;

#endif
