/* The real inbox desk on virtual time, over a store in memory whose faults the test chooses. */
#ifndef TG_TEST_MEMORY_INBOX_H
#define TG_TEST_MEMORY_INBOX_H

#include "inbox/desk.h"

typedef struct memory_inbox {
    tg_mailbox mailbox;
    tg_inbox_store store;
    tg_inbox_desk *desk;
    tg_sched *sched;
    tg_log log;
    tg_timer read_mail;
    struct memory_row *rows;

    uint64_t latency_ns; /* until the desk reads its mail; 100 us */
    bool down;           /* every call fails */
    bool full;           /* records fail */

    size_t find_calls, record_calls, purge_calls;
} memory_inbox;

/* `log` is copied. */
memory_inbox *memory_inbox_new(tg_team *team, tg_sched *sched, const tg_log *log,
                               uint64_t retention_ns);
/* After every core has closed its side of the inbox. NULL is allowed. */
void memory_inbox_free(memory_inbox *inbox);

size_t memory_inbox_size(const memory_inbox *inbox);

/* For string ids. */
bool memory_inbox_has(memory_inbox *inbox, const char *endpoint, const char *id);
void memory_inbox_add(memory_inbox *inbox, const char *endpoint, const char *id);

#endif
