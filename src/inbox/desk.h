/* The desk serves the inbox requests of all cores. It decides who holds the claim on each id, calls
 * the store in batches, and retries while the store is down. Those calls block, so the desk has a
 * thread to itself.
 *
 * A claim keeps two messages with the same id from running at once. Say that A and B both have id
 * 7. A's check claims 7, the store does not have it, and A's handler runs. B's check waits on the
 * claim. If A succeeds, 7 is recorded and B is answered as a duplicate, with no further lookup. If
 * A fails, it releases the claim, and B's check takes the claim and goes to the store. */
#ifndef TG_INBOX_DESK_H
#define TG_INBOX_DESK_H

#include "base/log.h"
#include "delivery/team.h"
#include "inbox/inbox.h"
#include "inbox/store.h"

/* Everything pointed to must outlive the desk. */
typedef struct tg_inbox_desk_config {
    tg_team *team;
    tg_inbox_store *store;
    const char *scope; /* goes before every endpoint's name */
    uint64_t retention_ns;
    /* The desk's thread drains the mailbox and runs the scheduler. */
    tg_mailbox *mailbox;
    tg_sched *sched;
    tg_log *log;
} tg_inbox_desk_config;

tg_inbox_desk *tg_inbox_desk_new(const tg_inbox_desk_config *config);

/* Pauses receiving until the store works again, as the desk does itself when a call fails. */
void tg_inbox_desk_note_fault(tg_inbox_desk *desk, const tg_error *error);

/* After every core has closed its inbox, with no mail left to be opened. NULL is allowed. */
void tg_inbox_desk_free(tg_inbox_desk *desk);

#endif
