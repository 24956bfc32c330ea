/* The dead letters that a sweep receives only to get past them. Service Bus offers a released
 * message again at once, and counts a lock that runs out. So these stay locked, under renewal,
 * until the sweep is over; 20 bytes are kept of each. The client's thread only. */
#ifndef TG_CLIENT_BYSTANDERS_H
#define TG_CLIENT_BYSTANDERS_H

#include "client/core.h"

typedef struct tg_held {
    uint32_t id;
    tg_sb_lock_token token;
} tg_held;

/* It is the token of the releases that it proposes: count `unconfirmed` down for each outcome. */
typedef struct tg_bystanders {
    tg_client_link *link;
    tg_sb_management *management;
    tg_list groups;
    uint64_t period_ns;     /* between renewals */
    uint64_t period_max_ns; /* lowered when locks are lost, as our clock may be behind */
    uint64_t unconfirmed;
} tg_bystanders;

void tg_bystanders_init(tg_bystanders *self, tg_client_link *link, tg_sb_management *management);

/* Forgets those that are left, whose locks then run out. */
void tg_bystanders_fini(tg_bystanders *self);

/* Sets the period by a lock that was just granted. */
void tg_bystanders_learn(tg_bystanders *self, int64_t locked_until_ms);

void tg_bystanders_add(tg_bystanders *self, tg_held held);

/* These need the link. The first renews what is due. The second releases the oldest, a few thousand
 * at a time, and is true once the broker has confirmed them all. */
void tg_bystanders_renew(tg_bystanders *self);
bool tg_bystanders_release(tg_bystanders *self);

#endif
