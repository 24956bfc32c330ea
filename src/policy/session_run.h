/* Poison is rare, so two messages in a row that fail in one session are more likely an outage of
 * whatever the session stands for, such as a tenant. The kind's evidence cannot show that: a
 * blocked session makes no fresh calls, so each of its messages in turn would fail alone among
 * successes.
 *
 * Say a tenant's database is down, and its session gets 1, 2 and 3. Message 1 looks like poison,
 * and runs out of attempts. That begins a run. Message 2 fails too, and is spared for an hour, as 3
 * would be after it. The run ends at the first message that leaves in another way. Once it has
 * lasted for --partial-outage-limit, it spares no more.
 *
 * A process remembers its runs, since a session changes links and cores whenever it runs empty or
 * loses its lock. A session is known by a hash. Any thread; calls take a lock while there is a run.
 */
#ifndef TG_POLICY_SESSION_RUN_H
#define TG_POLICY_SESSION_RUN_H

#include "base/base.h"

#define TG_SPARED_NS (60 * TG_MINUTE)
#define TG_RUN_MEMORY_NS (24 * TG_SPARED_NS) /* after its session was last seen */
enum {
    TG_RUNS_MAX = 50000 /* a further one replaces the one that has been quiet for longest */
};

typedef struct tg_session_runs tg_session_runs;

/* `limit_ns` is --partial-outage-limit; 0 for none. */
tg_session_runs *tg_session_runs_new(uint64_t limit_ns);
void tg_session_runs_free(tg_session_runs *runs);

/* A message of the session has been dead-lettered because it kept failing. */
void tg_session_run_extend(tg_session_runs *runs, uint64_t session, uint64_t now_ns);
void tg_session_run_end(tg_session_runs *runs, uint64_t session);
bool tg_session_is_in_run(tg_session_runs *runs, uint64_t session, uint64_t now_ns);

/* The session's first message has failed. Until when it spends no attempt; 0 if there is no run. */
uint64_t tg_session_run_spare(tg_session_runs *runs, uint64_t session, uint64_t now_ns);

#endif
