/* A process's register of the messages that have failed or stepped aside, whether they wait in
 * memory or on the broker. It is what the operator sees and gives orders to, and what the log sums
 * up. Any thread; every call takes a lock. Times are the policy's. */
#ifndef TG_DELIVERY_REGISTER_H
#define TG_DELIVERY_REGISTER_H

#include "base/log.h"
#include "policy/history.h"

#include <tripgate/status.h>

enum {
    TG_REGISTER_MAX = 50000, /* further messages are not listed */
    TG_ORDERS_MAX = 256,     /* a further order replaces the oldest */
};

typedef struct tg_register tg_register;

tg_register *tg_register_new(void);
void tg_register_free(tg_register *self);

/* Adds or replaces the entry with the history's key; `message` is copied. One that is running is
 * kept only for the next tg_register_list(). */
void tg_register_enter(tg_register *self, const tg_held_message *message, const tg_history *history,
                       bool blocks_session, uint64_t now_ns);
/* True if it was the last that had failed, and others that only stepped aside remain. */
bool tg_register_remove(tg_register *self, uint64_t key);

/* The message is on the broker until `due_ns`. If it has not come back some minutes after that,
 * while receiving was going on, another process has had it and it is forgotten. */
void tg_register_note_away(tg_register *self, uint64_t key, uint64_t due_ns);
/* TG_NEVER while it is not. */
void tg_register_note_receiving_since(tg_register *self, uint64_t since_ns);

/* Completes a copy's history with what only this process knows. False if its last failure was not
 * here. */
bool tg_register_recall(tg_register *self, tg_history *history);

/* Fills in the status's fields about kept messages. */
void tg_register_summarize(tg_register *self, tg_status *status, uint64_t now_ns);
void tg_register_list(tg_register *self, tg_held_fn visit, void *context, uint64_t now_ns);

/* Returns how many entries the order covers. */
uint64_t tg_register_give_up(tg_register *self, tg_selector selector, const char *text,
                             uint64_t now_ns);
/* Without the lock: false if every order is older than a message of this age. */
bool tg_register_may_have_order(const tg_register *self, uint64_t age_ns, uint64_t now_ns);
bool tg_register_has_order(tg_register *self, const tg_held_message *message, uint64_t key,
                           uint64_t now_ns);

/* Counts a failure by its cause. True if it is the first of late, and so deserves a line. */
bool tg_register_count_failure(tg_register *self, const char *cause, uint64_t now_ns);

/* Call it every second or so. It sums up the other failures and the kept messages, at growing
 * intervals. */
void tg_register_report(tg_register *self, tg_log *log, uint64_t now_ns);

#endif
