/* One process of the worker handler: its answers, its timeouts, and who is blamed for its death. */
#include "base/units.h"
#include "call/builtin.h"
#include "handlers/worker_pool.h"

#define RESTART_FIRST_NS (50 * TG_MILLISECOND)
#define RESTART_MAX_NS (5 * TG_SECOND)

static tg_worker_process *process_of(tg_child *child)
{
    return TG_CONTAINER_OF(child, tg_worker_process, child);
}

static tg_worker_call *call_of(tg_list *node)
{
    return TG_CONTAINER_OF(node, tg_worker_call, node);
}

static void move(tg_worker_call *call, tg_list *front_of)
{
    if (call->process)
        call->process->call_count--;
    call->process = NULL;
    tg_list_remove(&call->node);
    tg_list_prepend(front_of, &call->node);
}

void tg_worker_call_finish(tg_worker_call *call, tg_verdict verdict)
{
    move(call, &call->pool->spares);
    call->pool->call_count--;
    tg_delivery_finish(call->delivery, verdict);
}

void tg_worker_call_fail(tg_worker_call *call, tg_verdict verdict, const tg_child_ending *ending)
{
    tg_worker_call_finish(call, tg_delivery_fail(call->delivery, verdict, ending->kind,
                                                 "a worker process %s", ending->text));
}

/* Calls and answers. */

/* A process may take its calls one at a time. So a call is timed only once it must have begun: when
 * it is the oldest, or a later one has been answered. This times those up to `last`. */
static void time_calls(tg_worker_process *process, tg_list *last)
{
    for (; last != &process->calls && call_of(last)->begun_ns == TG_NEVER; last = last->prev) {
        call_of(last)->begun_ns = process->pool->parent.sched->now_ns;
        tg_call_restart_timeout(call_of(last)->delivery);
    }
}

void tg_worker_process_send(tg_worker_process *process, tg_worker_call *call)
{
    call->offset = tg_worker_input_length(&process->input);
    if (TG_UNLIKELY(!tg_worker_input_add(&process->input, process->pool->parent.command,
                                         call->delivery, process->sent + 1))) {
        tg_worker_call_finish(call, TG_DEAD_LETTER);
        return;
    }
    call->process = process;
    call->number = ++process->sent;
    call->begun_ns = TG_NEVER;
    tg_list_remove(&call->node);
    tg_list_append(&process->calls, &call->node);
    if (process->call_count++ == 0) {
        tg_child_forget_output(&process->child);
        time_calls(process, &call->node);
    }
}

/* Ends a call while its process lives on. */
static void conclude(tg_worker_call *call, tg_verdict verdict)
{
    tg_worker_process *process = call->process;
    /* The process may have answered before reading the body. Its input must still carry the whole
     * body, so copy the rest before the message goes. */
    if (call->number == process->sent)
        tg_worker_input_keep_body(&process->input);
    tg_worker_call_finish(call, verdict);
    time_calls(process, process->calls.next);
    tg_worker_review_soon(process->pool);
}

static tg_worker_call *find_call(tg_worker_process *process, uint64_t number)
{
    TG_LIST_EACH (node, &process->calls)
        if (call_of(node)->number == number)
            return call_of(node);
    return NULL;
}

static void on_answered(tg_child *child, tg_bytes line)
{
    tg_worker_process *process = process_of(child);
    const uint64_t number = tg_command_take_call_number(&line);
    if (TG_UNLIKELY(number == 0 || number > process->sent)) {
        tg_child_punish(child, "BadReply",
                        "wrote a line to descriptor 3 that does not begin with a call's number");
        return;
    }
    tg_worker_call *call = find_call(process, number);
    if (TG_UNLIKELY(!call)) {
        tg_log_write(child->parent->log, TG_LOG_WARNING, "worker_answered_twice",
                     "Worker process %d answered a call twice, or after its timeout; that answer "
                     "is ignored",
                     (int)child->pid);
        return;
    }
    process->failures = 0;
    process->answered++;
    process->answered_ns = child->parent->sched->now_ns;
    tg_child_forget_output(child);
    time_calls(process, call->node.prev);
    conclude(call, child->parent->command->batches
                       ? tg_command_judge_batch_answer(call->delivery, line)
                       : tg_command_judge_answer(call->delivery, line, TG_VERDICT_COUNT));
}

/* Whether its process has answered another call in the second half of the time that this call has
 * run. */
static bool hangs_alone(const tg_worker_call *call)
{
    const uint64_t now_ns = call->pool->parent.sched->now_ns;
    return call->process->answered_ns > call->begun_ns + (now_ns - call->begun_ns) / 2;
}

void tg_worker_call_cancel(tg_delivery *delivery, tg_cancel reason, void *worker_call)
{
    (void)delivery;
    tg_worker_call *call = worker_call;
    if (!call->process) {
        tg_worker_review_soon(call->pool); /* a process may have been kept free for it */
        tg_worker_call_finish(call, TG_CANCELLED);
    } else if (reason == TG_CANCEL_TIMEOUT && hangs_alone(call)) {
        conclude(call, TG_CANCELLED);
    } else if (reason >= TG_CANCEL_TIMEOUT) {
        tg_child_kill(&call->process->child);
    }
}

/* Starts and ends. */

static void rest(tg_worker_process *process, const tg_child_ending *ending, bool retired)
{
    tg_worker_pool *pool = process->pool;
    const uint64_t delay_ns = retired ? 0
                                      : tg_backoff_ns(&pool->parent.sched->random, RESTART_FIRST_NS,
                                                      RESTART_MAX_NS, ++process->failures);
    tg_log_write(pool->parent.log, retired ? TG_LOG_DEBUG : TG_LOG_WARNING, "worker_ended",
                 "A worker process is replaced in %s. It %s", tg_wait_text(delay_ns).text,
                 ending->text);
    if (process->false_start)
        pool->false_start = *ending;
    tg_timer_after(pool->parent.sched, &process->restart, delay_ns);
    tg_worker_review_soon(pool);
}

static void start_process(tg_timer *timer)
{
    tg_worker_process *process = TG_CONTAINER_OF(timer, tg_worker_process, restart);
    tg_child never = {0};
    process->sent = process->answered = process->answered_ns = 0;
    process->false_start = !tg_worker_input_open(&process->input, &never.error);
    if (process->false_start) {
        const tg_child_ending ending = tg_child_describe_end(&never);
        rest(process, &ending, false);
        return;
    }
    tg_child_start(&process->child, &process->pool->parent, process->input.ends[0], (tg_bytes){0},
                   NULL);
}

void tg_worker_process_init(tg_worker_process *process, tg_worker_pool *pool)
{
    *process = (tg_worker_process){.input = {pool->parent.loop, &pool->review, {-1, -1}},
                                   .pool = pool,
                                   .restart.fire = start_process};
    tg_list_init(&process->calls);
    tg_timer_after(pool->parent.sched, &process->restart, 0);
}

static void on_started(tg_child *child)
{
    tg_worker_review_soon(process_of(child)->pool);
}

static unsigned count_calls_read(tg_worker_process *process, uint64_t bytes_read)
{
    unsigned count = 0;
    TG_LIST_EACH (node, &process->calls)
        count += call_of(node)->offset < bytes_read;
    return count;
}

static void clear_suspects(tg_worker_pool *pool, uint64_t death)
{
    for (tg_list *node = pool->suspects.prev; node != &pool->suspects;) {
        tg_worker_call *call = call_of(node);
        node = node->prev;
        if (call->death == death) {
            call->is_suspect = false;
            move(call, &pool->waiting);
        }
    }
}

/* For the only call that the process had read. `ending` is NULL if it was killed for a timeout. */
static void blame(tg_worker_call *call, const tg_child_ending *ending)
{
    /* A process that exits without answering has not completed the message, even with exit code
     * 0. */
    const bool is_retry =
        !ending || (ending->verdict != TG_UNAVAILABLE && ending->verdict != TG_THROTTLED &&
                    ending->verdict != TG_DEAD_LETTER);
    if (call->is_suspect && call->death)
        clear_suspects(call->pool, call->death);
    if (call->is_suspect && is_retry) /* so that its next try is alone from the start */
        tg_call_note_cut_off(call->delivery);
    if (ending)
        tg_worker_call_fail(call, is_retry ? TG_RETRY : ending->verdict, ending);
    else
        tg_worker_call_finish(call, TG_CANCELLED);
}

/* Returns a dead process's calls to the front of the pool's queues, in their order. The oldest
 * `suspect_count` become suspects. */
static void take_calls_back(tg_worker_process *process, unsigned suspect_count)
{
    tg_worker_pool *pool = process->pool;
    pool->deaths++;
    while (process->call_count > 0) {
        tg_worker_call *call = call_of(process->calls.prev);
        const tg_cancel cancel = tg_delivery_cancelled(call->delivery);
        if (process->call_count <= suspect_count) {
            call->is_suspect = true;
            call->death = pool->deaths;
        }
        /* The call has timed out, but another call may have blocked the process, so its next try
         * runs alone. */
        if (call->is_suspect && cancel == TG_CANCEL_TIMEOUT)
            tg_call_note_cut_off(call->delivery);
        if (cancel != TG_CANCEL_NONE) {
            tg_worker_call_finish(call, TG_CANCELLED);
        } else {
            tg_call_suspend_timeout(call->delivery);
            move(call, call->is_suspect ? &pool->suspects : &pool->waiting);
        }
    }
}

static void on_ended(tg_child *child)
{
    tg_worker_process *process = process_of(child);
    tg_worker_pool *pool = process->pool;
    const uint64_t bytes_read = tg_worker_input_bytes_read(&process->input);
    tg_worker_input_close(&process->input);
    if (pool->leaving) {
        if (--pool->leaving == 0)
            tg_loop_stop(pool->parent.loop);
        return;
    }

    const bool cut_short = child->killed && !child->offence;
    const bool retired = process->answered > 0 && tg_child_succeeded(child);
    const tg_child_ending ending =
        cut_short ? (tg_child_ending){.text = "was killed for not answering in time"}
                  : tg_child_describe_end(child);
    process->false_start = bytes_read == 0 && !child->killed;
    const unsigned involved = retired ? 0 : count_calls_read(process, bytes_read);
    const bool offended_at_once = involved == 0 && child->offence && process->answered == 0;
    tg_worker_call *oldest = tg_worker_first_call(&process->calls);
    if (oldest && process->false_start)
        tg_worker_call_fail(oldest, TG_UNAVAILABLE, &ending);
    else if (oldest && !cut_short && (involved == 1 || offended_at_once))
        blame(oldest, &ending);
    else if (involved == 1 && tg_delivery_cancelled(oldest->delivery) == TG_CANCEL_TIMEOUT)
        blame(oldest, NULL);
    take_calls_back(process, involved > 1 ? involved : 0);
    rest(process, &ending, retired && !process->false_start);
}

const tg_child_events tg_worker_process_events = {
    .started = on_started, .answered = on_answered, .ended = on_ended};
