/* Poison is rare, so two messages in a row that fail in one session are more likely an outage of
 * whatever the session stands for, such as a tenant. The kind's evidence cannot show that: a
 * blocked session makes no fresh calls, so each of its messages in turn would fail alone among
 * successes.
 *
 * Say a tenant's database is down, and its session holds 1, 2 and 3. Message 1 looks like poison,
 * and runs out of attempts. That begins a run. Message 2 fails too, and is spared for an hour, as 3
 * would be after it. The run ends at the first message that leaves in another way. Once it has
 * lasted for
 * --partial-outage-limit, or an operator has given up on one of its messages, it spares no more.
 *
 * One for each session, and its thread only. Messages are numbered by their place in the session.
 */
#ifndef TG_POLICY_SESSION_RUN_H
#define TG_POLICY_SESSION_RUN_H

#include "policy/judgement.h"

#define TG_SPARED_NS (60 * TG_MINUTE)

/* All zeroes at first. */
typedef struct tg_session_run {
    uint64_t next_place; /* of the message that would continue it; 0 before the first run */
    uint64_t spares_until_ns;
} tg_session_run;

static inline bool tg_session_run_reaches(const tg_session_run *run, uint64_t place)
{
    return place != 0 && place == run->next_place;
}

/* The message at `place` is dead-lettered by this ruling. */
static inline void tg_session_run_note(tg_session_run *run, const tg_policy *policy, uint64_t place,
                                       tg_ruling ruling, uint64_t now_ns)
{
    const uint64_t limit_ns = policy->partial_outage_limit_ns;
    if (ruling < TG_RULING_EXHAUSTED)
        return;
    if (ruling != TG_RULING_EXHAUSTED)
        run->spares_until_ns = now_ns;
    else if (!tg_session_run_reaches(run, place))
        run->spares_until_ns = limit_ns == 0 ? TG_NEVER : now_ns + limit_ns;
    run->next_place = place + 1;
}

/* For the history of the message at `place`, at its first failure; 0 if it is in no run. */
static inline uint64_t tg_session_run_spares_until_ns(const tg_session_run *run, uint64_t place,
                                                      uint64_t now_ns)
{
    return tg_session_run_reaches(run, place) ? TG_MIN(now_ns + TG_SPARED_NS, run->spares_until_ns)
                                              : 0;
}

#endif
