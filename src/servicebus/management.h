/* Operations on an entity's $management node. Its links attach on demand and again after a detach.
 * Calls are pipelined. Each has the client's timeout, and transient faults are retried up to three
 * times with backoff. No I/O; owner core only. Arguments are copied. */
#ifndef TG_SERVICEBUS_MANAGEMENT_H
#define TG_SERVICEBUS_MANAGEMENT_H

#include "amqp/client.h"

#include <tripgate/message.h>

/* The pause that Service Bus asks for when it throttles. */
#define TG_BUSY_PAUSE_NS (2 * TG_SECOND)

typedef struct tg_sb_management tg_sb_management;
typedef struct tg_sb_call tg_sb_call;

/* A lock token in the byte order of an AMQP uuid. */
typedef struct tg_sb_lock_token {
    uint8_t bytes[16];
} tg_sb_lock_token;

/* False if the delivery tag is not 16 bytes long. */
TG_MUST_USE bool tg_sb_lock_token_of(tg_bytes delivery_tag, tg_sb_lock_token *token);

/* Who asks, and for which link. `done` runs once, never within the call, and ends the handle.
 * `result` is borrowed, and NULL-typed after an error. */
typedef struct tg_sb_caller {
    tg_bytes link_name; /* the receiver this is for, or absent */
    void (*done)(void *context, tg_value result, const tg_error *error);
    void *context;
} tg_sb_caller;

tg_sb_management *tg_sb_management_new(tg_amqp_client *client, const char *entity);

/* Drops pending calls, with no callbacks. Not from one of its callbacks. NULL is allowed. */
void tg_sb_management_free(tg_sb_management *management);

/* Makes the call retry without limit while the broker throttles it. Returns the call. */
tg_sb_call *tg_sb_call_persist(tg_sb_call *call);

/* Ends the handle with no callback. The operation may still happen. */
void tg_sb_call_cancel(tg_sb_call *call);

enum {
    TG_SB_RENEW_MAX = 10000 /* tokens in one call: 160 KB, where Standard takes 256 KB */
};

/* Result: an array with one expiry timestamp for each token. One stale token may fail them all. */
tg_sb_call *tg_sb_renew_locks(tg_sb_management *management, const tg_sb_caller *caller,
                              const tg_sb_lock_token *tokens, size_t count);

/* Whether the entity has refused to renew several locks at once, as a partitioned one does. From
 * then on, each lock takes a request of its own. */
bool tg_sb_management_renews_singly(const tg_sb_management *management);

/* Result: the expiry timestamp. */
tg_sb_call *tg_sb_renew_session_lock(tg_sb_management *management, const tg_sb_caller *caller,
                                     tg_bytes session_id);

/* Result: a binary, or null. */
tg_sb_call *tg_sb_get_session_state(tg_sb_management *management, const tg_sb_caller *caller,
                                    tg_bytes session_id);

/* An absent `state` clears it. */
tg_sb_call *tg_sb_set_session_state(tg_sb_management *management, const tg_sb_caller *caller,
                                    tg_bytes session_id, tg_bytes state);

/* The sessions whose state has been set. Result: an array of their ids; null past the last. */
tg_sb_call *tg_sb_list_sessions(tg_sb_management *management, const tg_sb_caller *caller,
                                int32_t skip, int32_t count);

/* Result: a list of maps, each with an encoded "message"; null when there are none. */
tg_sb_call *tg_sb_peek(tg_sb_management *management, const tg_sb_caller *caller,
                       int64_t from_sequence_number, int32_t count, tg_bytes session_id);

/* On a queue or topic. `message` has the id given and says when it is due. Result: an array with
 * its sequence number. */
tg_sb_call *tg_sb_schedule(tg_sb_management *management, const tg_sb_caller *caller,
                           tg_bytes message, tg_bytes message_id, tg_bytes session_id);
tg_sb_call *tg_sb_cancel_scheduled(tg_sb_management *management, const tg_sb_caller *caller,
                                   int64_t sequence_number);

/* A subscription's first hundred. Result: a list of maps, each with a "rule-description". */
tg_sb_call *tg_sb_list_rules(tg_sb_management *management, const tg_sb_caller *caller);

/* Settles without the link that delivered: completes, or dead-letters if `reason` is present. */
tg_sb_call *tg_sb_update_disposition(tg_sb_management *management, const tg_sb_caller *caller,
                                     const tg_sb_lock_token *token, tg_bytes session_id,
                                     tg_bytes reason, tg_bytes description);

#endif
