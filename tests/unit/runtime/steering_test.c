/* Steering a receiver from the program that hosts it. */
#include "fixture.h"

#include <pthread.h>
#include <string.h>
#include <unistd.h>

enum {
    WIDER = 6
};

typedef struct steered {
    fixture fixture;
    atomic_uint calls;
    pthread_barrier_t together;
    tg_status while_together;
} steered;

/* No call returns until six run at once, which the starting pool of one thread cannot do. */
static tg_verdict widen_and_meet(tg_delivery *delivery, void *context)
{
    (void)delivery;
    steered *self = context;
    const bool is_first = atomic_fetch_add(&self->calls, 1) == 0;
    if (is_first && !tg_receiver_set_concurrency(self->fixture.receiver, WIDER, NULL))
        return TG_DEAD_LETTER;
    pthread_barrier_wait(&self->together);
    if (is_first)
        self->while_together = tg_receiver_status(self->fixture.receiver);
    pthread_barrier_wait(&self->together);
    return TG_COMPLETE;
}

Test(steering, more_concurrency_widens_the_blocking_pool)
{
    steered self = {0};
    pthread_barrier_init(&self.together, NULL, WIDER);
    fixture_open(&self.fixture, WIDER, "", (const char *const[]){"concurrency", "1", NULL});
    tg_receiver_handle(self.fixture.receiver, NULL,
                       (tg_handler){.run_blocking = widen_and_meet, .context = &self});
    const tg_status before = tg_receiver_status(self.fixture.receiver);
    cr_assert(before.alive && !before.ready && before.concurrency == 1);

    cr_assert_eq(fixture_run(&self.fixture), 0);
    const tg_status *during = &self.while_together;
    cr_assert(during->ready && !during->idle && during->concurrency == WIDER);
    cr_assert(during->held == WIDER && during->completed == 0);
    pthread_barrier_destroy(&self.together);
}

typedef struct operator_view {
    fixture fixture;
    atomic_uint calls;
    atomic_bool may_return;
    unsigned running, waiting;
    char waiting_id[64];
    uint64_t given_up[3];
} operator_view;

/* The first call is still running when the operator looks. All others find the service down. */
static tg_verdict hang_or_fail(tg_delivery *delivery, void *context)
{
    operator_view *self = context;
    if (atomic_fetch_add(&self->calls, 1) > 0)
        return tg_delivery_fail(delivery, TG_UNAVAILABLE, "Db", "is down");
    while (!self->may_return)
        usleep(1000);
    return TG_COMPLETE;
}

static void note_held(const tg_held_message *message, void *context)
{
    operator_view *self = context;
    self->running += message->place == TG_PLACE_RUNNING && message->failures == 0;
    if (message->place != TG_PLACE_MEMORY || message->kept != TG_KEPT_UNAVAILABLE ||
        strcmp(message->cause, "Db: is down") != 0 || strcmp(message->source, "load") != 0)
        return;
    self->waiting++;
    (void)snprintf(self->waiting_id, sizeof self->waiting_id, "%s", message->id);
}

static void *operate(void *context)
{
    operator_view *self = context;
    tg_receiver *receiver = self->fixture.receiver;
    while (tg_receiver_status(receiver).kept < 3)
        usleep(1000);
    while (self->running == 0) { /* a busy machine may keep the worker from answering in time */
        self->waiting = 0;
        tg_receiver_held(receiver, note_held, self);
    }
    self->given_up[0] = tg_receiver_give_up(receiver, TG_SELECT_ID, "no such id");
    self->given_up[1] = tg_receiver_give_up(receiver, TG_SELECT_ID, self->waiting_id);
    while (tg_receiver_status(receiver).kept > 2)
        usleep(1000);
    self->given_up[2] = tg_receiver_give_up(receiver, TG_SELECT_ALL, NULL);
    self->may_return = true;
    return NULL;
}

Test(steering, held_messages_are_listed_and_can_be_given_up_on)
{
    operator_view self = {0};
    fixture *f = &self.fixture;
    fixture_open(f, 4, "--plain",
                 (const char *const[]){"retry-delay", "1h", "retry-max-delay", "1h", NULL});
    tg_receiver_handle(f->receiver, NULL,
                       (tg_handler){.run_blocking = hang_or_fail, .context = &self});
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, operate, &self), 0);
    (void)fixture_run(f); /* its ledger expects no dead letter */
    pthread_join(thread, NULL);
    cr_assert(self.running == 1 && self.waiting == 3 && self.calls == 4);
    cr_assert(self.given_up[0] == 0 && self.given_up[1] == 1 && self.given_up[2] == 2);
    cr_assert(f->events[TG_EVENT_DEAD_LETTERED] == 3 && f->events[TG_EVENT_COMPLETED] == 1);
}
