#include "base/pool.h"

#include <signal.h>
#include <stdlib.h>

#define QUICK_NS (3 * TG_MICROSECOND)      /* about what it costs to wake a thread */
#define PATIENCE_NS (250 * TG_MICROSECOND) /* how long quick jobs are left to one thread */
enum {
    JOBS_PER_SAMPLE = 7, /* one job in so many is timed */
    QUICK_SAMPLES = 4,   /* after so many quick samples in a row, jobs are expected to be quick */
};

struct tg_pool_client {
    tg_pool *pool;
    tg_sched *sched;
    tg_mailbox *mailbox;
    tg_list fresh; /* jobs submitted in this turn of the loop */
    unsigned fresh_count;
    tg_task hand_over;
    tg_timer patience;
    tg_mail mail;

    /* Under the pool's lock. */
    unsigned waiting;
    bool is_patient; /* until `patience` fires, one thread runs all its jobs */
    bool is_mailed;
    tg_list ended;
};

struct tg_pool {
    pthread_mutex_t lock;
    pthread_cond_t changed;
    tg_list jobs;
    unsigned waiting_jobs, idle_threads, started_threads, max_threads;
    bool waking; /* a thread is about to look for a job */
    unsigned jobs_begun, quick_samples;
    bool closing;
    atomic_bool was_refused;
    const char *name;
    cpu_set_t cpus; /* without this, threads that a pinned worker starts would share its core */
    pthread_t *threads;
};

bool tg_thread_start(pthread_t *thread, const char *name, const cpu_set_t *cpus,
                     void *(*main)(void *), void *argument, tg_error *error)
{
    sigset_t signals;
    sigfillset(&signals);
    /* If one of these were blocked, the kernel would kill the process without running its handler.
     */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGTRAP, SIGSYS};
    for (size_t i = 0; i < TG_COUNT_OF(faults); i++)
        sigdelset(&signals, faults[i]);
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setsigmask_np(&attributes, &signals);
    if (cpus)
        pthread_attr_setaffinity_np(&attributes, sizeof *cpus, cpus);
    const int result = pthread_create(thread, &attributes, main, argument);
    pthread_attr_destroy(&attributes);
    if (result != 0)
        return tg_fail(error, TG_ERROR_SYSTEM, "cannot start thread %s: %s", name,
                       tg_errno_text(result));
    pthread_setname_np(*thread, name);
    return true;
}

static void *serve(void *argument);

/* Under the lock. */
static bool add_thread(tg_pool *pool, tg_error *error)
{
    pool->waking =
        tg_thread_start(&pool->threads[pool->started_threads], pool->name,
                        CPU_COUNT(&pool->cpus) > 0 ? &pool->cpus : NULL, serve, pool, error);
    pool->started_threads += pool->waking;
    return pool->waking;
}

/* Wakes or starts one thread if a job waits, and that thread wakes the next when it takes a job. So
 * the first thread does a run of short jobs alone, without a wake-up for each, and long jobs still
 * fan out. The signal comes after the unlock, so that the woken thread does not wait for the lock.
 */
static void unlock_and_wake(tg_pool *pool)
{
    TG_ASSERT(pool->started_threads > 0);
    const bool is_needed = !pool->waking && pool->waiting_jobs > 0;
    const bool signals = is_needed && pool->idle_threads > 0;
    pool->waking |= signals;
    if (is_needed && !signals && pool->started_threads < pool->max_threads && !pool->closing &&
        !add_thread(pool, NULL))
        pool->was_refused = true; /* the job waits for a running thread */
    pthread_mutex_unlock(&pool->lock);
    if (signals)
        pthread_cond_signal(&pool->changed);
}

static bool is_next_patient(const tg_pool *pool)
{
    const tg_pool_client *client =
        pool->waiting_jobs > 0 ? TG_CONTAINER_OF(pool->jobs.next, tg_job, node)->client : NULL;
    return client && client->is_patient;
}

/* True if the caller must post the client's mail. The client cannot be freed before the worker has
 * opened that mail, so it is safe to post after unlocking. */
static bool claim_mail(tg_pool_client *client)
{
    const bool claims = !client->is_mailed && !tg_list_empty(&client->ended);
    client->is_mailed |= claims;
    return claims;
}

/* With the lock held before and after. */
static void run_job(tg_pool *pool, tg_job *job)
{
    tg_pool_client *client = job->client;
    const bool is_timed = client && pool->jobs_begun++ % JOBS_PER_SAMPLE == 0;
    pool->waiting_jobs--;
    if (client)
        client->waiting--;
    if (is_next_patient(pool))
        pthread_mutex_unlock(&pool->lock);
    else
        unlock_and_wake(pool);
    const uint64_t began_ns = is_timed ? tg_monotonic_ns(NULL) : 0;
    job->run(job);
    const bool was_quick = is_timed && tg_monotonic_ns(NULL) - began_ns < QUICK_NS;
    pthread_mutex_lock(&pool->lock);
    if (!client)
        return;
    if (is_timed)
        pool->quick_samples = was_quick ? TG_MIN(pool->quick_samples + 1, QUICK_SAMPLES) : 0;
    tg_list_append(&client->ended, &job->node);
    if ((client->is_patient && client->waiting > 0) || !claim_mail(client))
        return;
    /* The worker may answer the mail with more jobs before this thread is idle. Setting `waking`
     * tells the worker that this thread will take them, so that no other thread is woken. */
    const bool stands_by = !pool->waking;
    pool->waking = true;
    pthread_mutex_unlock(&pool->lock);
    tg_mailbox_post(client->mailbox, &client->mail);
    pthread_mutex_lock(&pool->lock);
    pool->waking &= !stands_by;
}

static void *serve(void *argument)
{
    tg_pool *pool = argument;
    pthread_mutex_lock(&pool->lock);
    pool->waking = false;
    while (pool->waiting_jobs > 0 || !pool->closing) {
        tg_list *node = tg_list_pop(&pool->jobs);
        if (node) {
            run_job(pool, TG_CONTAINER_OF(node, tg_job, node));
            continue;
        }
        pool->idle_threads++;
        pthread_cond_wait(&pool->changed, &pool->lock);
        pool->idle_threads--;
        pool->waking = false;
    }
    pthread_mutex_unlock(&pool->lock);
    return NULL;
}

tg_pool *tg_pool_new(const char *name, unsigned max_threads)
{
    tg_pool *pool = TG_NEW(tg_pool);
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->changed, NULL);
    tg_list_init(&pool->jobs);
    pool->name = name;
    pool->max_threads = max_threads;
    pool->threads = tg_calloc(max_threads, sizeof(pthread_t));
    (void)sched_getaffinity(0, sizeof pool->cpus, &pool->cpus); /* a failure leaves it empty */
    return pool;
}

bool tg_pool_start(tg_pool *pool, tg_error *error)
{
    pthread_mutex_lock(&pool->lock);
    const bool has_thread = pool->started_threads > 0 || add_thread(pool, error);
    pthread_mutex_unlock(&pool->lock);
    return has_thread;
}

void tg_pool_free(tg_pool *pool)
{
    if (!pool)
        return;
    pthread_mutex_lock(&pool->lock);
    pool->closing = true;
    pthread_cond_broadcast(&pool->changed);
    pthread_mutex_unlock(&pool->lock);
    for (unsigned i = 0; i < pool->started_threads; i++)
        pthread_join(pool->threads[i], NULL);
    pthread_cond_destroy(&pool->changed);
    pthread_mutex_destroy(&pool->lock);
    free(pool->threads);
    free(pool);
}

void tg_pool_widen(tg_pool *pool, unsigned max_threads)
{
    pthread_mutex_lock(&pool->lock);
    if (max_threads > pool->max_threads) {
        pool->max_threads = max_threads;
        pool->threads = tg_realloc(pool->threads, max_threads, sizeof(pthread_t));
    }
    pthread_mutex_unlock(&pool->lock);
}

bool tg_pool_was_refused(const tg_pool *pool)
{
    return pool->was_refused;
}

bool tg_pool_is_idle(tg_pool *pool)
{
    pthread_mutex_lock(&pool->lock);
    const bool is_idle = pool->waiting_jobs == 0 && pool->idle_threads == pool->started_threads;
    pthread_mutex_unlock(&pool->lock);
    return is_idle;
}

void tg_pool_submit(tg_pool *pool, tg_job *job)
{
    job->client = NULL;
    pthread_mutex_lock(&pool->lock);
    tg_list_append(&pool->jobs, &job->node);
    pool->waiting_jobs++;
    unlock_and_wake(pool);
}

static void hand_over(tg_task *task)
{
    tg_pool_client *client = TG_CONTAINER_OF(task, tg_pool_client, hand_over);
    tg_pool *pool = client->pool;
    pthread_mutex_lock(&pool->lock);
    tg_list_move_all(&pool->jobs, &client->fresh);
    pool->waiting_jobs += client->fresh_count;
    client->waiting += client->fresh_count;
    client->fresh_count = 0;
    client->is_patient = pool->quick_samples == QUICK_SAMPLES && client->waiting > 1;
    if (client->is_patient && !tg_timer_is_set(&client->patience))
        tg_timer_after(client->sched, &client->patience, PATIENCE_NS);
    unlock_and_wake(pool);
}

static void lose_patience(tg_timer *timer)
{
    tg_pool_client *client = TG_CONTAINER_OF(timer, tg_pool_client, patience);
    pthread_mutex_lock(&client->pool->lock);
    client->is_patient = false;
    const bool mails = claim_mail(client);
    unlock_and_wake(client->pool);
    if (mails)
        tg_mailbox_post(client->mailbox, &client->mail);
}

static void take_back(tg_mail *mail)
{
    tg_pool_client *client = TG_CONTAINER_OF(mail, tg_pool_client, mail);
    tg_list ended;
    tg_list_init(&ended);
    pthread_mutex_lock(&client->pool->lock);
    tg_list_move_all(&ended, &client->ended);
    client->is_mailed = false;
    if (client->waiting == 0)
        tg_timer_cancel(client->sched, &client->patience);
    pthread_mutex_unlock(&client->pool->lock);
    for (tg_list *node; (node = tg_list_pop(&ended));) {
        tg_job *job = TG_CONTAINER_OF(node, tg_job, node);
        job->ended(job);
    }
}

tg_pool_client *tg_pool_client_new(tg_pool *pool, tg_sched *sched, tg_mailbox *mailbox)
{
    tg_pool_client *client = TG_NEW(tg_pool_client);
    *client = (tg_pool_client){pool,
                               sched,
                               mailbox,
                               .hand_over.run = hand_over,
                               .patience.fire = lose_patience,
                               .mail.open = take_back};
    tg_list_init(&client->fresh);
    tg_list_init(&client->ended);
    return client;
}

void tg_pool_client_free(tg_pool_client *client)
{
    TG_ASSERT(!client || !(tg_timer_is_set(&client->patience) || client->fresh_count > 0));
    free(client);
}

void tg_pool_client_submit(tg_pool_client *client, tg_job *job)
{
    job->client = client;
    tg_list_append(&client->fresh, &job->node);
    client->fresh_count++;
    tg_task_defer(client->sched, &client->hand_over);
}
