#include "base/pool.h"

#include <criterion/criterion.h>
#include <semaphore.h>

enum {
    THREADS = 8
};

typedef struct meeting {
    tg_job job;
    pthread_barrier_t *barrier;
} meeting;

static void meet(tg_job *job)
{
    pthread_barrier_wait(TG_CONTAINER_OF(job, meeting, job)->barrier);
}

/* A lost wake-up leaves a job behind, and the rest then wait for it until the timeout. */
Test(pool, jobs_that_block_each_get_a_thread, .timeout = 60)
{
    tg_pool *pool = tg_pool_new("test", THREADS);
    cr_assert(tg_pool_start(pool, NULL));
    pthread_barrier_t barrier;
    cr_assert_eq(pthread_barrier_init(&barrier, NULL, THREADS + 1), 0);
    static meeting rounds[100][THREADS];
    for (size_t round = 0; round < TG_COUNT_OF(rounds); round++) {
        for (size_t i = 0; i < THREADS; i++) {
            rounds[round][i] = (meeting){.job.run = meet, .barrier = &barrier};
            tg_pool_submit(pool, &rounds[round][i].job);
        }
        pthread_barrier_wait(&barrier);
        for (size_t i = 0; i < THREADS; i++)
            cr_assert_not(tg_list_linked(&rounds[round][i].job.node));
    }
    tg_pool_free(pool);
    pthread_barrier_destroy(&barrier);
}

/* A worker whose clock stands still unless the test moves it. */
typedef struct worker {
    tg_mailbox mailbox;
    tg_sched sched;
    uint64_t now_ns;
    sem_t has_mail, may_go_on;
    unsigned ended;
} worker;

typedef struct chore {
    tg_job job;
    worker *worker;
} chore;

static uint64_t read_clock(void *context)
{
    return ((const worker *)context)->now_ns;
}

static void wake(tg_mailbox *mailbox)
{
    sem_post(&TG_CONTAINER_OF(mailbox, worker, mailbox)->has_mail);
}

static void do_nothing(tg_job *job)
{
    (void)job;
}

static void block(tg_job *job)
{
    sem_wait(&TG_CONTAINER_OF(job, chore, job)->worker->may_go_on);
}

static void count_end(tg_job *job)
{
    TG_CONTAINER_OF(job, chore, job)->worker->ended++;
}

static void await_ends(worker *self, unsigned count)
{
    for (self->ended = 0; self->ended < count; tg_mailbox_drain(&self->mailbox))
        sem_wait(&self->has_mail);
}

/* Quick rounds need no timer. The slow job is then first, last, and everywhere between. */
Test(pool, a_slow_job_among_quick_ones_holds_up_no_other, .timeout = 60)
{
    worker self = {.mailbox.wake = wake, .now_ns = TG_SECOND};
    tg_sched_init(&self.sched, read_clock, &self, 1);
    cr_assert(sem_init(&self.has_mail, 0, 0) == 0 && sem_init(&self.may_go_on, 0, 0) == 0);
    tg_pool *pool = tg_pool_new("test", THREADS);
    cr_assert(tg_pool_start(pool, NULL));
    tg_pool_client *client = tg_pool_client_new(pool, &self.sched, &self.mailbox);
    chore chores[THREADS];
    for (unsigned round = 1; round <= 200 * THREADS; round++) {
        const size_t slow = round % 20 == 0 ? round / 20 % THREADS : THREADS;
        for (size_t i = 0; i < THREADS; i++) {
            chores[i] = (chore){{i == slow ? block : do_nothing, .ended = count_end}, &self};
            tg_pool_client_submit(client, &chores[i].job);
        }
        tg_sched_run(&self.sched);
        if (slow == THREADS) {
            await_ends(&self, THREADS);
            continue;
        }
        self.now_ns += 250 * TG_MICROSECOND;
        tg_sched_refresh(&self.sched);
        tg_sched_run(&self.sched);
        await_ends(&self, THREADS - 1);
        sem_post(&self.may_go_on);
        await_ends(&self, 1);
    }
    tg_pool_client_free(client);
    tg_pool_free(pool);
    tg_sched_fini(&self.sched);
}
