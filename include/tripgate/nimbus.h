/* An operator's tasks on the NimBus endpoint that a client's "nimbus-endpoint" option names.
 * The rules of client.h apply. */
#ifndef TRIPGATE_NIMBUS_H
#define TRIPGATE_NIMBUS_H

#include <tripgate/client.h>

typedef struct tg_nimbus_session {
    const char *id;
    const char *event_id;   /* of the event that blocks it; NULL if it is not blocked, or unknown */
    const char *message_id; /* of the message that carried that event, or NULL */
    uint32_t parked;        /* events parked behind it; a crash can leave this too high */
    const char *problem;    /* why its state is unknown, or NULL; may quote a peer */
} tg_nimbus_session;

typedef void (*tg_nimbus_session_fn)(const tg_nimbus_session *session, void *context);

/* Shows each session that has state, or only `session_id` if that is not NULL. Reading a session
 * locks it for a moment, and touches no message. Sessions that a receiver has locked are waited
 * for, a few seconds in all; any that is still locked then is shown with a `problem`. */
TG_API TG_MUST_USE bool tg_client_nimbus_sessions(tg_client *client, const char *session_id,
                                                  tg_nimbus_session_fn visit, void *context,
                                                  tg_error *error);

typedef enum tg_nimbus_action {
    TG_NIMBUS_RESUBMIT,
    TG_NIMBUS_SKIP_EVENT,
    TG_NIMBUS_COMPLETE_HANDOFF,
    TG_NIMBUS_FAIL_HANDOFF,
} tg_nimbus_action;

/* Strings are UTF-8. */
typedef struct tg_nimbus_request {
    tg_nimbus_action action;
    const char *session_id;
    const char *event_id;   /* NULL for the event that blocks the session */
    const char *event_type; /* may be NULL if tripgate blocked the session */
    tg_bytes event_json;    /* a resubmission's payload; optional details of a completed handoff */
    const char *error_text; /* a failed handoff needs it */
} tg_nimbus_request;

/* Sends the request as NimBus's Manager would. True once the broker has accepted it; the endpoint
 * acts on it after the session's earlier messages. */
TG_API TG_MUST_USE bool tg_client_nimbus_request_sized(tg_client *client,
                                                       const tg_nimbus_request *request,
                                                       size_t request_size, tg_error *error);
TG_INLINE TG_MUST_USE bool
tg_client_nimbus_request(tg_client *client, const tg_nimbus_request *request, tg_error *error)
{
    return tg_client_nimbus_request_sized(client, request, sizeof *request, error);
}

#endif
