#include "policy/session_run.h"

#include "base/hash.h"

#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef struct run {
    uint64_t session;
    uint64_t ends_ns;         /* it spares nothing after this */
    uint64_t spared_until_ns; /* of the session's first message; 0 until that fails */
    uint64_t touched_ns;
    UT_hash_handle hh; /* in the order of `touched_ns` */
} run;

struct tg_session_runs {
    uint64_t limit_ns;
    atomic_bool has_any;
    pthread_mutex_t lock;
    run *all;
};

tg_session_runs *tg_session_runs_new(uint64_t limit_ns)
{
    tg_session_runs *runs = TG_NEW(tg_session_runs);
    runs->limit_ns = limit_ns;
    pthread_mutex_init(&runs->lock, NULL);
    return runs;
}

void tg_session_runs_free(tg_session_runs *runs)
{
    TG_HASH_FREE_ALL(runs->all);
    pthread_mutex_destroy(&runs->lock);
    free(runs);
}

/* Takes the lock, and the session's run out of the table. NULL if it has none. */
static run *take(tg_session_runs *runs, uint64_t session)
{
    pthread_mutex_lock(&runs->lock);
    run *found = NULL;
    HASH_FIND(hh, runs->all, &session, sizeof session, found);
    if (found)
        HASH_DEL(runs->all, found);
    return found;
}

/* Puts the run, which may be NULL, back as the newest, and gives the lock up. */
static void put(tg_session_runs *runs, run *taken, uint64_t now_ns)
{
    if (taken) {
        taken->touched_ns = now_ns;
        HASH_ADD(hh, runs->all, session, sizeof taken->session, taken);
    }
    run *oldest = runs->all;
    if (oldest &&
        (HASH_COUNT(runs->all) > TG_RUNS_MAX || oldest->touched_ns + TG_RUN_MEMORY_NS < now_ns)) {
        HASH_DEL(runs->all, oldest);
        free(oldest);
    }
    runs->has_any = runs->all != NULL;
    pthread_mutex_unlock(&runs->lock);
}

void tg_session_run_extend(tg_session_runs *runs, uint64_t session, uint64_t now_ns)
{
    run *own = take(runs, session);
    if (!own) {
        own = TG_NEW(run);
        own->session = session;
        own->ends_ns = runs->limit_ns == 0 ? TG_NEVER : now_ns + runs->limit_ns;
    }
    own->spared_until_ns = 0;
    put(runs, own, now_ns);
}

void tg_session_run_end(tg_session_runs *runs, uint64_t session)
{
    if (!runs->has_any)
        return;
    free(take(runs, session));
    put(runs, NULL, 0);
}

bool tg_session_is_in_run(tg_session_runs *runs, uint64_t session, uint64_t now_ns)
{
    if (!runs->has_any)
        return false;
    run *own = take(runs, session);
    const bool is_in_run = own != NULL;
    put(runs, own, now_ns);
    return is_in_run;
}

uint64_t tg_session_run_spare(tg_session_runs *runs, uint64_t session, uint64_t now_ns)
{
    run *own = take(runs, session);
    if (own && own->spared_until_ns == 0)
        own->spared_until_ns = TG_MIN(now_ns + TG_SPARED_NS, own->ends_ns);
    const uint64_t until_ns = own ? own->spared_until_ns : 0;
    put(runs, own, now_ns);
    return until_ns;
}
