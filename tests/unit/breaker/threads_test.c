#include "base/random.h"

#include <criterion/criterion.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <tripgate/breaker.h>

enum {
    THREADS = 4,
    CALLS = 50000
};

/* The counters are relaxed, so that they hide no race from ThreadSanitizer. */
typedef struct race {
    tg_breaker *breaker;
    uint64_t failure_percent;
    _Atomic uint64_t clock_ns;
    atomic_uint next_shard, probing, probes, overlaps;
    /* The observer's, which only the breaker's own ordering protects. */
    tg_transition last;
    uint64_t transitions, out_of_order;
} race;

static unsigned bump(atomic_uint *counter)
{
    return atomic_fetch_add_explicit(counter, 1, memory_order_relaxed);
}

static void follow(const tg_transition *transition, void *context)
{
    race *r = context;
    r->out_of_order += transition->from != r->last.to || transition->at_ns < r->last.at_ns;
    r->last = *transition;
    r->transitions++;
}

static void *make_calls(void *context)
{
    race *r = context;
    const unsigned shard = bump(&r->next_shard);
    tg_random random = {shard};
    for (uint64_t key = 0; key < CALLS; key++) {
        const uint64_t now_ns = atomic_fetch_add_explicit(&r->clock_ns, 1, memory_order_relaxed);
        tg_ticket ticket;
        if (tg_breaker_admit(r->breaker, now_ns, &ticket) && ticket.probe) {
            if (bump(&r->probing) > 0)
                bump(&r->overlaps);
            if (bump(&r->probes) % 64 == 0)
                sched_yield();
            atomic_fetch_sub_explicit(&r->probing, 1, memory_order_relaxed);
        }
        const bool failed = tg_random_below(&random, 100) < r->failure_percent;
        tg_breaker_record(r->breaker, shard, &ticket,
                          failed ? TG_OUTCOME_FAILURE : TG_OUTCOME_SUCCESS, key, now_ns);
        if (key % 100 == 0)
            (void)tg_breaker_inspect(r->breaker, now_ns);
    }
    return NULL;
}

static tg_breaker_status run(race *r, const tg_breaker_config *config)
{
    r->breaker = tg_breaker_new("race", config, THREADS, NULL);
    tg_breaker_observe(r->breaker, follow, r);
    pthread_t threads[THREADS];
    for (size_t i = 0; i < THREADS; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, make_calls, r), 0);
    for (size_t i = 0; i < THREADS; i++)
        pthread_join(threads[i], NULL);
    const tg_breaker_status status = tg_breaker_inspect(r->breaker, r->clock_ns);
    tg_breaker_free(r->breaker);
    return status;
}

Test(threads, no_outcome_is_lost)
{
    tg_breaker_config config = tg_breaker_defaults();
    config.window_ns = (uint64_t)2 * THREADS * CALLS;
    race r = {.failure_percent = 1};
    const tg_breaker_status status = run(&r, &config);
    cr_assert_eq(status.epoch, 0);
    cr_assert_eq(status.calls, (uint64_t)THREADS * CALLS);
    cr_assert_gt(status.failures, 0);
}

Test(threads, probes_never_overlap_and_transitions_come_in_order)
{
    tg_breaker_config config = tg_breaker_defaults();
    config.window_ns = 200;
    config.break_ns = 10;
    config.trip_on_success = true;
    race r = {.failure_percent = 40};
    const tg_breaker_status status = run(&r, &config);
    cr_assert_gt(r.probes, 0);
    cr_assert_eq(r.overlaps, 0);
    cr_assert_eq(r.out_of_order, 0);
    cr_assert_eq(r.transitions, status.epoch);
}
