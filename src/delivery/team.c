#include "delivery/team.h"

#include "breaker/shard.h"
#include "policy/judgement.h"

#include <stdlib.h>

static void announce_transition(const tg_transition *transition, void *team)
{
    (void)transition;
    tg_team_announce(team);
}

tg_team *tg_team_new(const char *endpoint, const tg_policy *policy,
                     const tg_breaker_config *breaker_config, const tg_pipeline *pipeline,
                     unsigned cores, tg_error *error)
{
    tg_breaker *breaker = tg_breaker_new(endpoint, breaker_config, cores, error);
    if (!breaker)
        return NULL;
    tg_team *team = tg_calloc_aligned(1, sizeof *team);
    team->policy = policy;
    team->breaker_config = breaker_config;
    team->pipeline = pipeline;
    team->breaker = breaker;
    team->cores = cores;
    team->concurrency = tg_policy_most_slots(policy);
    team->slots =
        tg_slot_ledger_new(cores, &team->concurrency,
                           policy->tunes_concurrency ? TG_MAX(policy->concurrency, cores) : 0);
    team->seats = tg_calloc_aligned(cores, sizeof(tg_seat));
    for (unsigned core = 0; core < cores; core++)
        team->seats[core].stats.sources =
            tg_calloc_aligned(TG_MAX(policy->sources.count, 1), sizeof(tg_source_stats));
    /* A message that is being kept is tried, and so renews the evidence, more often than this. */
    const uint64_t quiet_ns = TG_MAX(TG_MAX(policy->retry_max_delay_ns, TG_DEFERRAL_MAX_NS),
                                     TG_MAX(breaker_config->window_ns, breaker_config->break_ns));
    team->evidence = tg_evidence_new(&(tg_evidence_config){cores, breaker_config->window_ns,
                                                           policy->poison_percent, 2 * quiet_ns,
                                                           policy->retry_delay_ns});
    team->runs = tg_session_runs_new(policy->partial_outage_limit_ns);
    team->kept = tg_register_new();
    tg_search_init(&team->search, cores, breaker_config->break_ns);
    if (policy->rate > 0)
        tg_rate_init(&team->rate, policy->rate, cores);
    tg_breaker_observe(breaker, announce_transition, team);
    return team;
}

void tg_team_free(tg_team *team)
{
    if (!team)
        return;
    tg_breaker_free(team->breaker);
    tg_evidence_free(team->evidence);
    tg_session_runs_free(team->runs);
    tg_register_free(team->kept);
    tg_slot_ledger_free(team->slots);
    tg_search_fini(&team->search);
    for (unsigned core = 0; core < team->cores; core++)
        free(team->seats[core].stats.sources);
    free(team->seats);
    free(team);
}

void tg_team_announce(tg_team *team)
{
    /* A processor that has not taken its seat yet looks for itself when it does. */
    for (unsigned core = 0; core < team->cores; core++) {
        tg_mailbox *mailbox = atomic_load(&team->seats[core].mailbox);
        if (mailbox)
            tg_mailbox_post(mailbox, &team->seats[core].news);
    }
}

bool tg_team_circuit_is_as_admitted(const tg_team *team, const tg_ticket *ticket)
{
    return ticket->epoch == tg_signal_phase(tg_breaker_shard(team->breaker, 0)->signal);
}

bool tg_team_throttle(tg_team *team, uint64_t now_ns, uint64_t pause_ns)
{
    uint64_t until_ns = team->throttled_until_ns;
    while (until_ns < now_ns + pause_ns &&
           !atomic_compare_exchange_weak(&team->throttled_until_ns, &until_ns, now_ns + pause_ns)) {
    }
    tg_team_announce(team);
    return until_ns <= now_ns;
}

uint64_t tg_team_give_up(tg_team *team, tg_selector selector, const char *text, uint64_t now_ns)
{
    const uint64_t count = tg_register_give_up(team->kept, selector, text, now_ns);
    tg_team_announce_rise(team, &team->orders);
    return count;
}
