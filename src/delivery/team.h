/* What the processors of one receiver share. Any thread; a healthy steady state only reads it. */
#ifndef TG_DELIVERY_TEAM_H
#define TG_DELIVERY_TEAM_H

#include "base/mailbox.h"
#include "base/pool.h"
#include "brokers/release_watch.h"
#include "call/pipeline.h"
#include "delivery/register.h"
#include "delivery/stats.h"
#include "policy/evidence.h"
#include "policy/policy.h"
#include "policy/rate.h"
#include "policy/retry_budget.h"
#include "policy/search.h"
#include "policy/session_run.h"
#include "policy/slots.h"

#include <tripgate/breaker.h>

/* One core's place in the team. It outlives the processor, so others can always reach it. */
typedef struct tg_seat {
    _Alignas(TG_CACHE_LINE) tg_stats stats;
    _Alignas(TG_CACHE_LINE) tg_mail news;
    _Atomic(tg_mailbox *) mailbox;
    _Atomic uint64_t inquiries_answered;
    struct tg_processor *processor; /* its own core only */
    _Alignas(TG_CACHE_LINE) tg_retry_budget retry_budget;
} tg_seat;

typedef struct tg_team {
    const tg_policy *policy;
    const tg_breaker_config *breaker_config;
    const tg_pipeline *pipeline;
    tg_breaker *breaker;
    tg_pool *blocking; /* for blocking handlers; set it before any processor starts */
    bool measures;     /* ages and latencies are sampled; set it before any processor starts */
    unsigned cores;
    tg_seat *seats;

    /* Call tg_team_announce() after changing one of these. */
    atomic_bool stopping;
    atomic_bool paused;
    _Atomic uint32_t concurrency; /* if it is tuned, the most */
    _Atomic uint64_t throttled_until_ns;
    atomic_bool awaits_health;      /* the health URL has yet to pass for the first time */
    _Atomic uint64_t healthy_epoch; /* the half-open circuit in which it lets messages probe */
    atomic_bool inbox_down;
    /* These only rise. */
    _Atomic uint64_t all_clears; /* times that the last failing message has left */
    _Atomic uint64_t comebacks;  /* kinds that were down, and have had a success */
    _Atomic uint64_t orders;     /* to give up */
    _Atomic uint64_t inquiries;  /* into the running calls */

    tg_counter inbox_failures; /* written by the inbox's desk */

    tg_evidence *evidence;
    tg_session_runs *runs;
    tg_register *kept;
    tg_slot_ledger *slots;
    tg_search search;
    atomic_bool runs_suspect; /* a message that may have killed the service is being called */
    tg_release_watch releases;
    tg_rate rate; /* if the policy has one */
} tg_team;

/* Makes the breaker too. Everything given must outlive the team. NULL if the breaker's is bad. */
TG_MUST_USE tg_team *tg_team_new(const char *endpoint, const tg_policy *policy,
                                 const tg_breaker_config *breaker_config,
                                 const tg_pipeline *pipeline, unsigned cores, tg_error *error);
void tg_team_free(tg_team *team);

/* Has every processor look at the team and the breaker again. The news carries no content, so
 * merging two loses nothing. Lock-free, and safe in a signal handler. */
void tg_team_announce(tg_team *team);

static inline void tg_team_announce_rise(tg_team *team, _Atomic uint64_t *count)
{
    atomic_fetch_add(count, 1);
    tg_team_announce(team);
}

/* Whether the circuit has not changed since it admitted the ticket. */
bool tg_team_circuit_is_as_admitted(const tg_team *team, const tg_ticket *ticket);

/* Stops credit and new calls for at least so long. True if they were not stopped already. */
bool tg_team_throttle(tg_team *team, uint64_t now_ns, uint64_t pause_ns);

/* As tg_receiver_give_up(), with the policy's time. */
uint64_t tg_team_give_up(tg_team *team, tg_selector selector, const char *text, uint64_t now_ns);

/* A core's part of a total for the process. */
static inline uint64_t tg_team_share(const tg_team *team, unsigned core, uint64_t total)
{
    return total / team->cores + (core < total % team->cores);
}

#endif
