/* Several routes in a program. */
#include "fixture.h"

#include <semaphore.h>
#include <string.h>

enum {
    MESSAGES = 200,
    SLOTS = 2,
};

TestSuite(router, .timeout = 90);

typedef struct pair {
    tg_router *router;
    sem_t stuck, freed;
    atomic_uint handled_by_well;
} pair;

static tg_verdict block(tg_delivery *delivery, void *context)
{
    (void)delivery;
    pair *self = context;
    sem_post(&self->stuck);
    sem_wait(&self->freed);
    return TG_COMPLETE;
}

/* It goes on only once every thread of the other route is stuck, and frees those at the end. */
static tg_verdict work(tg_delivery *delivery, void *context)
{
    (void)delivery;
    pair *self = context;
    const unsigned count = ++self->handled_by_well;
    if (count <= SLOTS)
        sem_wait(&self->stuck);
    for (int i = 0; count == MESSAGES - SLOTS && i < SLOTS; i++)
        sem_post(&self->freed);
    if (count == MESSAGES - SLOTS)
        tg_router_stop(self->router);
    return TG_COMPLETE;
}

static void count_starts(const tg_log_record *record, void *routes)
{
    if (strcmp(record->event, "started") == 0)
        *(unsigned *)routes |= strcmp(record->route, "well") == 0 ? 1 : 2;
}

Test(router, one_routes_blocked_threads_hold_up_no_other)
{
    fixture f;
    tg_options *options = fixture_start_broker(
        &f, MESSAGES, "", (const char *const[]){"concurrency", "2", "cores", "1", NULL});
    tg_error error;
    pair both = {.router = tg_router_new(options, &error)};
    sem_init(&both.stuck, 0, 0);
    sem_init(&both.freed, 0, 0);
    tg_receiver *stuck = tg_router_add(both.router, "stuck", options, &error);
    f.receiver = tg_router_add(both.router, "well", options, &error);
    cr_assert(stuck && f.receiver, "%s", error.text);
    cr_assert(!tg_router_add(both.router, "WELL", options, &error) && strstr(error.text, "twice"));
    cr_assert(!tg_router_add(both.router, "a b", options, &error) && strstr(error.text, "name"));
    cr_assert(!tg_router_reload(both.router, NULL, &error) && strstr(error.text, "--config"));
    tg_options_free(options);

    unsigned started = 0;
    tg_router_set_log(both.router, count_starts, &started);
    tg_receiver_handle(stuck, NULL, (tg_handler){.run_blocking = block, .context = &both});
    tg_receiver_handle(f.receiver, NULL, (tg_handler){.run_blocking = work, .context = &both});
    cr_assert_eq(fixture_run(&f), 0);
    cr_assert(both.handled_by_well == MESSAGES - SLOTS && started == 3);
}
