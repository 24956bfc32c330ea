/* The NimBus endpoint protocol, as one processor's stage. No I/O; owner core only. */
#ifndef TG_NIMBUS_NIMBUS_H
#define TG_NIMBUS_NIMBUS_H

#include "inbox/inbox.h"
#include "policy/policy.h"

/* Subscriptions of the endpoint's topic. Only the first has sessions. */
#define TG_NIMBUS_PARKED "Deferred"
#define TG_NIMBUS_DRAIN_REQUESTS "DeferredProcessor"

/* The address of one, for free(). */
char *tg_nimbus_subscription(const tg_policy *policy, const char *name);

/* What it counts in each core's `stage_counts`. */
enum {
    TG_NIMBUS_COUNT_PARKED,
    TG_NIMBUS_COUNT_REPLAYED,
    TG_NIMBUS_COUNT_BLOCKED, /* sessions left to an operator */
};

/* Checks the policy's NimBus options and, if it names an endpoint, makes that its source. */
TG_MUST_USE bool tg_nimbus_resolve(tg_policy *policy, tg_error *error);

/* For a policy that has been resolved. The arguments must outlive the stage; `inbox` may be NULL.
 */
tg_stage *tg_nimbus_new(const tg_policy *policy, tg_amqp_client *client, tg_inbox *inbox);

/* After its processor. NULL is allowed. */
void tg_nimbus_free(tg_stage *stage);

#endif
