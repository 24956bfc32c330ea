#include "delivery/team.h"

#include "delivery/processor.h"

#include <stdlib.h>

static void read_news(tg_mail *mail)
{
    const tg_seat *seat = TG_CONTAINER_OF(mail, tg_seat, news);
    if (seat->processor)
        tg_processor_review(seat->processor);
}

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
    team->concurrency = policy->concurrency;
    team->seats = tg_calloc_aligned(cores, sizeof(tg_seat));
    for (unsigned core = 0; core < cores; core++)
        team->seats[core].news.open = read_news;
    tg_shed_histories_init(&team->shed, cores * TG_SHED_MAX);
    tg_breaker_observe(breaker, announce_transition, team);
    return team;
}

void tg_team_free(tg_team *team)
{
    if (!team)
        return;
    tg_breaker_free(team->breaker);
    tg_shed_histories_fini(&team->shed);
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
