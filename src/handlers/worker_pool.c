/* The worker handler: which process gets which call, and the pool's opening and closing. */
#include "handlers/worker_pool.h"

#include "base/units.h"
#include "call/builtin.h"
#include "handlers/kind.h"

#include <limits.h>
#include <stdlib.h>

enum {
    WORKERS_DEFAULT = 8,
};
#define FAREWELL_NS (2 * TG_SECOND)

static bool is_up(const tg_worker_process *process)
{
    return process->child.running && !process->child.killed;
}

static bool has_suspect(const tg_worker_process *process)
{
    return process->call_count == 1 && tg_worker_first_call(&process->calls)->is_suspect;
}

/* The process with the fewest calls, among those that can take one, have fewer than `limit`, and
 * are not `reserved`. NULL if there is none. */
static tg_worker_process *least_busy(const tg_worker_pool *pool, unsigned limit,
                                     const tg_worker_process *reserved)
{
    tg_worker_process *best = NULL;
    for (unsigned i = 0; i < pool->size && limit > 0; i++) {
        tg_worker_process *process = &pool->processes[i];
        if (process->call_count < limit && process != reserved && is_up(process) &&
            !has_suspect(process) && tg_worker_input_has_room(&process->input)) {
            best = process;
            limit = process->call_count;
        }
    }
    return best;
}

/* Suspects get up to half of the processes, so that other messages go on. Returns the process that
 * has to run dry for the next suspect, or NULL. */
static const tg_worker_process *send_suspects(tg_worker_pool *pool)
{
    unsigned room = (pool->size + 1) / 2;
    for (unsigned i = 0; i < pool->size && room > 0; i++)
        room -= has_suspect(&pool->processes[i]);
    while (room > 0 && !tg_list_empty(&pool->suspects)) {
        tg_worker_process *process = least_busy(pool, UINT_MAX, NULL);
        if (!process || process->call_count > 0)
            return process;
        tg_worker_process_send(process, tg_worker_first_call(&pool->suspects));
        room -= has_suspect(process);
    }
    return NULL;
}

/* No process takes more than an even share, so one that is slow or first to start cannot hoard
 * calls. */
static void send_calls(tg_worker_pool *pool)
{
    const unsigned share = (pool->call_count + pool->size - 1) / pool->size;
    const tg_worker_process *reserved = tg_list_empty(&pool->suspects) ? NULL : send_suspects(pool);
    for (tg_worker_call *call; (call = tg_worker_first_call(&pool->waiting));) {
        /* The retry of a call that killed a process queues in `waiting` first. If it went straight
         * to `suspects`, its retries could keep other calls from ever reaching a process. */
        if (TG_UNLIKELY(call->is_suspect)) {
            tg_list_remove(&call->node);
            tg_list_append(&pool->suspects, &call->node);
            reserved = send_suspects(pool);
            continue;
        }
        tg_worker_process *process = least_busy(pool, share, reserved);
        if (!process)
            return;
        tg_worker_process_send(process, call);
    }
}

static bool none_can_start(const tg_worker_pool *pool)
{
    for (unsigned i = 0; i < pool->size; i++)
        if (!pool->processes[i].false_start)
            return false;
    return true;
}

static void fail_unsent(const tg_worker_pool *pool, const tg_list *calls)
{
    for (tg_worker_call *call; (call = tg_worker_first_call(calls));)
        tg_worker_call_fail(call, TG_UNAVAILABLE, &pool->false_start);
}

static void review(tg_task *task)
{
    tg_worker_pool *pool = TG_CONTAINER_OF(task, tg_worker_pool, review);
    send_calls(pool);
    for (unsigned i = 0; i < pool->size; i++)
        if (is_up(&pool->processes[i]))
            tg_worker_input_flush(&pool->processes[i].input);
    if (TG_UNLIKELY(none_can_start(pool))) {
        fail_unsent(pool, &pool->suspects);
        fail_unsent(pool, &pool->waiting);
    }
}

static void add_process(tg_worker_pool *pool)
{
    tg_worker_process_init(&pool->processes[pool->size++], pool);
}

static void start_call(tg_delivery *delivery, void *context)
{
    tg_worker_pool *pool = context;
    tg_list *spare = tg_list_pop(&pool->spares);
    tg_worker_call *call =
        spare ? TG_CONTAINER_OF(spare, tg_worker_call, node) : TG_NEW(tg_worker_call);
    *call = (tg_worker_call){
        .pool = pool, .delivery = delivery, .is_suspect = tg_call_follows_cut_off(delivery)};
    tg_list_append(&pool->waiting, &call->node);
    pool->call_count++;
    if (TG_UNLIKELY(pool->size < pool->size_max) && pool->call_count > pool->size)
        add_process(pool);
    tg_call_suspend_timeout(delivery);
    tg_delivery_on_cancel(delivery, tg_worker_call_cancel, call);
    tg_worker_review_soon(pool);
}

static unsigned size_for(const tg_command *command, tg_builtin_share share)
{
    const unsigned total = command->workers ? command->workers : WORKERS_DEFAULT;
    const unsigned even = total / share.cores + (share.core < total % share.cores);
    return TG_MAX(TG_MIN(even, share.slots), 1);
}

static tg_handler open_pool(const void *shared, tg_loop *loop, tg_log *log, tg_builtin_share share)
{
    tg_worker_pool *pool = TG_NEW(tg_worker_pool);
    pool->parent = (tg_parent){.command = shared,
                               .events = &tg_worker_process_events,
                               .loop = loop,
                               .sched = tg_loop_sched(loop),
                               .log = log};
    pool->size_max = size_for(shared, (tg_builtin_share){share.core, share.cores, UINT_MAX});
    pool->processes = tg_calloc(pool->size_max, sizeof *pool->processes);
    pool->review.run = review;
    tg_list_init(&pool->waiting);
    tg_list_init(&pool->suspects);
    tg_list_init(&pool->spares);
    while (pool->size < size_for(shared, share))
        add_process(pool);
    return (tg_handler){.start_async = start_call, .context = pool, .takes_batches = true};
}

static void kill_stragglers(tg_timer *timer)
{
    const tg_worker_pool *pool = TG_CONTAINER_OF(timer, tg_worker_pool, farewell);
    for (unsigned i = 0; i < pool->size; i++)
        tg_child_kill(&pool->processes[i].child);
}

/* The end of its input tells a process to exit. */
static void dismiss_processes(tg_worker_pool *pool)
{
    tg_sched *sched = pool->parent.sched;
    for (unsigned i = 0; i < pool->size; i++) {
        tg_worker_process *process = &pool->processes[i];
        pool->leaving += !tg_timer_is_set(&process->restart);
        tg_timer_cancel(sched, &process->restart);
        tg_worker_input_end(&process->input);
    }
    pool->farewell.fire = kill_stragglers;
    tg_timer_after(sched, &pool->farewell, FAREWELL_NS);
    while (pool->leaving > 0)
        tg_loop_run(pool->parent.loop);
    tg_timer_cancel(sched, &pool->farewell);
}

static void close_pool(void *context)
{
    tg_worker_pool *pool = context;
    dismiss_processes(pool);
    tg_task_cancel(&pool->review);
    for (unsigned i = 0; i < pool->size; i++)
        tg_child_fini(&pool->processes[i].child);
    TG_LIST_EACH (node, &pool->spares)
        free(TG_CONTAINER_OF(node, tg_worker_call, node));
    free(pool->processes);
    free(pool);
}

static uint64_t count_descriptors(const void *shared, uint32_t calls)
{
    const unsigned processes = size_for(shared, (tg_builtin_share){.cores = 1, .slots = calls});
    return (uint64_t)processes * (TG_CHILD_DESCRIPTORS + 2); /* and both ends of its input */
}

const tg_handler_kind tg_worker_kind = {
    .prepare = tg_command_new,
    .release = tg_command_free,
    .open = open_pool,
    .close = close_pool,
    .descriptors = count_descriptors,
    .can_fail = true,
    .takes_batches = true,
};
