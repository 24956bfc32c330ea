/* What `--nimbus-retry` says: a retry policy for each event type or error. Read-only once parsed.
 */
#ifndef TG_NIMBUS_RETRY_RULES_H
#define TG_NIMBUS_RETRY_RULES_H

#include "base/random.h"
#include "policy/policy.h"

#include <tripgate/handler.h>

typedef enum tg_nimbus_backoff {
    TG_NIMBUS_EXPONENTIAL,
    TG_NIMBUS_LINEAR,
    TG_NIMBUS_FIXED,
} tg_nimbus_backoff;

typedef enum tg_nimbus_jitter {
    TG_NIMBUS_NO_JITTER,
    TG_NIMBUS_BOUNDED_JITTER,
    TG_NIMBUS_FULL_JITTER,
} tg_nimbus_jitter;

typedef struct tg_nimbus_rule {
    char *type, *error; /* NULL matches any */
    uint32_t retries;
    uint64_t delay_ns, max_delay_ns;
    tg_nimbus_backoff backoff;
    tg_nimbus_jitter jitter;
} tg_nimbus_rule;

typedef struct tg_nimbus_rules {
    tg_nimbus_rule *items;
    size_t count;
} tg_nimbus_rules;

/* The rules need tg_nimbus_rules_fini() after a failure too. */
TG_MUST_USE bool tg_nimbus_rules_parse(tg_nimbus_rules *rules, const tg_policy *policy,
                                       tg_error *error);
void tg_nimbus_rules_fini(tg_nimbus_rules *rules);

/* The first that matches and names an error, else a type, else neither. NULL if none matches.
 * `reply` is the start of the handler's error reply, or NULL. */
const tg_nimbus_rule *tg_nimbus_rules_find(const tg_nimbus_rules *rules, tg_bytes type,
                                           const tg_cause *causes, const char *reply);

uint64_t tg_nimbus_rule_delay_ns(const tg_nimbus_rule *rule, uint32_t retry_count,
                                 tg_random *random);

#endif
