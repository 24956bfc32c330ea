/* What the processors of one receiver share. Any thread; a healthy steady state only reads it. */
#ifndef TG_DELIVERY_TEAM_H
#define TG_DELIVERY_TEAM_H

#include "base/mailbox.h"
#include "base/pool.h"
#include "delivery/pipeline.h"
#include "delivery/policy.h"
#include "delivery/shed_history.h"
#include "delivery/stats.h"

#include <tripgate/breaker.h>

enum {
    TG_WATCHED_RELEASES = 4096,
    TG_SHED_MAX = 1023, /* on one core: as far as a probe looks ahead */
};

/* One core's place in the team. It outlives the processor, so others can always reach it. */
typedef struct tg_seat {
    _Alignas(TG_CACHE_LINE) tg_stats stats;
    _Alignas(TG_CACHE_LINE) tg_mail news;
    _Atomic(tg_mailbox *) mailbox;
    struct tg_processor *processor; /* its own core only */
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
    _Atomic uint32_t concurrency;
    _Atomic uint64_t throttled_until_ns;
    atomic_bool awaits_health;      /* the health URL has yet to pass for the first time */
    _Atomic uint64_t healthy_epoch; /* the half-open circuit in which it lets messages probe */
    atomic_bool inbox_down;

    tg_counter inbox_failures; /* written by the inbox's desk */

    /* See recovery.c and verdict.c. */
    _Atomic int64_t probe_rank;
    _Atomic uint64_t probe_claimed_until_ns;
    _Atomic int64_t wall_offset_ns; /* as of the last failure; 0 before the first */
    _Atomic uint64_t wall_stepped_ns;

    /* See shed.c. */
    _Atomic uint64_t advanced_ns;
    tg_shed_histories shed;

    /* See release_watch.c. */
    atomic_bool has_released, releases_count;
    _Atomic uint64_t releases[TG_WATCHED_RELEASES];
} tg_team;

/* Makes the breaker too. Everything given must outlive the team. NULL if the breaker's is bad. */
TG_MUST_USE tg_team *tg_team_new(const char *endpoint, const tg_policy *policy,
                                 const tg_breaker_config *breaker_config,
                                 const tg_pipeline *pipeline, unsigned cores, tg_error *error);
void tg_team_free(tg_team *team);

/* Has every processor look at the team and the breaker again. The news carries no content, so
 * merging two loses nothing. Lock-free, and safe in a signal handler. */
void tg_team_announce(tg_team *team);

/* A core's part of a total for the process. */
static inline uint64_t tg_team_share(const tg_team *team, unsigned core, uint64_t total)
{
    return total / team->cores + (core < total % team->cores);
}

#endif
