/* One core's client of the inbox, which remembers the ids that were handled. No I/O; owner core
 * only.
 *
 * Requests go to the desk (desk.h) together at the end of the loop's turn, and are answered in a
 * later turn. A request never fails: while the store is down it waits, and the route stops
 * dispatching and giving credit. */
#ifndef TG_INBOX_INBOX_H
#define TG_INBOX_INBOX_H

#include "delivery/stage.h"

enum {
    TG_INBOX_CHECK_MAX = 2,
    TG_INBOX_RECORD_MAX = 3,
    TG_INBOX_ID_CHARACTERS_MAX = 512,
};

typedef struct tg_inbox tg_inbox;
typedef struct tg_inbox_desk tg_inbox_desk;

/* One message's dealings with the inbox. Embed it, all zeroes but for `answered`. */
typedef struct tg_inbox_ticket {
    /* `duplicate` is false after a record. It may use or free the ticket. */
    void (*answered)(struct tg_inbox_ticket *ticket, bool duplicate);
    struct tg_inbox_request *request;
} tg_inbox_ticket;

/* The desk owns the result. `mailbox` is the core's, and must outlive the desk's work. */
tg_inbox *tg_inbox_open(tg_inbox_desk *desk, unsigned core, tg_sched *sched, tg_mailbox *mailbox);

/* Once every ticket is released. Records that have not left yet are sent. NULL is allowed. */
void tg_inbox_close(tg_inbox *inbox);

/* The key is (endpoint, id), byte for byte, and ids of different AMQP types differ. Both calls copy
 * their arguments and skip an id that is absent, blank or too long. If that leaves none they return
 * false, and no answer comes. A ticket awaits one answer at a time. */

/* Asks whether any of the ids was recorded. If none was, the ticket claims them until it records or
 * is released. This process's other checks of those ids wait meanwhile, so a second message with
 * the id neither runs alongside the first, nor is dropped as a duplicate of one that then fails.
 * Release the ticket before a long wait, such as a backoff. */
TG_MUST_USE bool tg_inbox_check(tg_inbox *inbox, tg_inbox_ticket *ticket, const char *endpoint,
                                const tg_value *ids, size_t count);

/* Answers once the ids are stored durably. It needs no earlier check. Any claim of the ticket ends,
 * even if this returns false. */
TG_MUST_USE bool tg_inbox_record(tg_inbox *inbox, tg_inbox_ticket *ticket, const char *endpoint,
                                 const tg_value *ids, size_t count);

/* Gives up the claim and any answer to come; a record is still stored. An idle ticket is allowed.
 */
void tg_inbox_release(tg_inbox *inbox, tg_inbox_ticket *ticket);

/* Counts a delivery as a duplicate, and tells the observers. */
void tg_inbox_note_duplicate(const tg_stage *stage, const tg_delivery *delivery);

#endif
