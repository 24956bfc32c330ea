/* A session's state in NimBus's form. It outlives the process, and .NET code reads and writes it
 * too. One thread at a time. */
#ifndef TG_NIMBUS_STATE_H
#define TG_NIMBUS_STATE_H

#include "base/bytes.h"

/* All zeroes is that of a session which has none. */
typedef struct tg_nimbus_state {
    tg_bytes blocked_event, blocked_message; /* absent unless it is blocked */
    tg_bytes blocked_type; /* the blocking event's, if tripgate has blocked the session */
    int32_t parked;        /* never fewer than there are */
    int32_t next_position;
    int32_t replayed; /* events with a position below this have had their turn; others may have */
    /* NimBus v4 has parked events without requesting a drain, and relies on whoever comes next to
     * do so. Writing the state drops this. */
    bool owes_drain;
    struct json_t *document; /* as read, for the keys that we do not know */
} tg_nimbus_state;

static inline bool tg_nimbus_state_may_have_parked(const tg_nimbus_state *state)
{
    return state->parked > 0 || state->next_position > 0;
}

/* Replaces `state`. After a failure that is all zeroes, and must not be written. */
TG_MUST_USE bool tg_nimbus_state_read(tg_nimbus_state *state, tg_bytes stored, tg_error *error);

/* Replaces what `out` holds: with nothing, if there is nothing to remember. */
void tg_nimbus_state_write(const tg_nimbus_state *state, tg_buf *out);

void tg_nimbus_state_fini(tg_nimbus_state *state);

#endif
