#include "delivery/core.h"
#include "servicebus/wire.h"

#include <stdlib.h>

#define RENEW_INTERVAL_MAX_NS (10 * TG_SECOND)
#define RENEW_RETRY_NS TG_SECOND
#define RELEARN_NS (60 * TG_MINUTE)
enum {
    LOCK_MAX_MS = 5 * 60 * 1000, /* the longest that Service Bus grants */
    LOCK_ASSUMED_MS = 5000,      /* where the broker's time tells us nothing */
    LOCK_LEAST_MS = 200,         /* a fresh lock that seems shorter shows that our clock is ahead */
    LOCK_DISTRUST_MS = 2000, /* losses alone do not make us believe in shorter locks than this */
    BATCH_MAX = 100,
};

/* One request. An entry is NULL once its lock's owner has gone. */
typedef struct renewal {
    tg_source *source;
    tg_list node;
    tg_sb_call *call;
    uint64_t sent_ns;
    size_t count;
    tg_lock *locks[BATCH_MAX];
} renewal;

static bool locks_sessions(const tg_source *source)
{
    return source->any_session || source->session_id;
}

static void renew_at(tg_source *source, tg_lock *lock, uint64_t due_ns)
{
    tg_timer *timer = &source->locks.timer;
    lock->renew_ns = due_ns;
    if (TG_UNLIKELY(!tg_timer_is_set(timer) || due_ns < timer->due_ns))
        tg_timer_at(source->processor->sched, timer, due_ns);
}

int64_t tg_locks_broker_time_ms(const tg_source *source)
{
    const tg_sched *sched = source->processor->sched;
    const int64_t offset_ms = source->locks.broker_offset_ms;
    return TG_LIKELY(offset_ms == 0) ? tg_sched_unix_ms(sched)
                                     : (int64_t)(sched->now_ns / TG_MILLISECOND) + offset_ms;
}

/* By a clock that is behind, every retry would be due at once. */
int64_t tg_locks_due_ms(const tg_delivery *delivery, uint64_t delay_ns)
{
    const int64_t now_ms = tg_locks_broker_time_ms(delivery->lane->source);
    const int64_t enqueued_ms = tg_sb_stamps_of(&delivery->message).enqueued_ms;
    return TG_MAX(now_ms, enqueued_ms) + (int64_t)(delay_ns / TG_MILLISECOND);
}

static void believe(tg_source *source, tg_lock *lock, int64_t until_ms)
{
    tg_processor *processor = source->processor;
    const int64_t now_ms = tg_locks_broker_time_ms(source);
    int64_t left_ms = LOCK_ASSUMED_MS;
    if (TG_LIKELY(until_ms > 0))
        left_ms = until_ms > now_ms ? until_ms - now_ms : 0;
    const uint64_t left_ns = (uint64_t)TG_MIN(left_ms, source->locks.longest_ms) * TG_MILLISECOND;
    processor->pace.lock_ns = left_ns;
    lock->expires_ns = processor->sched->now_ns + left_ns - left_ns / 16;
    lock->renew_alone = false;
    renew_at(source, lock, processor->sched->now_ns + TG_MIN(left_ns / 4, RENEW_INTERVAL_MAX_NS));
}

void tg_locks_track(tg_source *source, tg_lock *lock, int64_t until_ms, int64_t enqueued_ms)
{
    /* The lock began after the message was enqueued, whatever our clock says. */
    tg_lock_keeper *keeper = &source->locks;
    if (enqueued_ms > 0 && until_ms > enqueued_ms && until_ms - enqueued_ms < keeper->longest_ms)
        keeper->longest_ms = TG_MAX(until_ms - enqueued_ms, LOCK_LEAST_MS);
    believe(source, lock, until_ms);
}

void tg_locks_doubt(tg_source *source, tg_lock *lock)
{
    tg_lock_forget(lock); /* an answer from before proves nothing */
    lock->expires_ns = TG_MIN(lock->expires_ns, source->processor->sched->now_ns);
    renew_at(source, lock, source->processor->sched->now_ns);
}

bool tg_locks_are_good(const tg_delivery *delivery)
{
    const tg_lock *lock = delivery->lane->ordered ? &delivery->lane->lock : &delivery->lock;
    return lock->expires_ns > delivery->processor->sched->now_ns;
}

static void renewed(const renewal *request, tg_lock *lock, tg_value expiry)
{
    tg_source *source = request->source;
    tg_lock_keeper *keeper = &source->locks;
    const int64_t until_ms = expiry.type == TG_TYPE_TIMESTAMP ? expiry.as.i64 : 0;
    /* An answer that took long, as when the process was stopped, says nothing about the clocks. */
    const int64_t took_ms =
        (int64_t)((source->processor->sched->now_ns - request->sent_ns) / TG_MILLISECOND);
    const int64_t sent_ms = tg_locks_broker_time_ms(source) - took_ms;
    if (until_ms > 0 && until_ms < sent_ms + LOCK_LEAST_MS)
        keeper->broker_offset_ms = until_ms - TG_MIN(LOCK_ASSUMED_MS, keeper->longest_ms) -
                                   (int64_t)(request->sent_ns / TG_MILLISECOND);
    believe(source, lock, until_ms);
    tg_dispatch_unblock(locks_sessions(source) ? tg_lane_head(TG_CONTAINER_OF(lock, tg_lane, lock))
                                               : TG_CONTAINER_OF(lock, tg_delivery, lock));
}

static void lost(tg_source *source, tg_lock *lock, const tg_error *error)
{
    static const tg_amqp_outcome released = {.state = TG_AMQP_RELEASED};
    tg_processor *processor = source->processor;
    tg_lock_keeper *keeper = &source->locks;
    /* It went sooner than we believed, perhaps because our clock is behind. */
    if (lock->expires_ns > processor->sched->now_ns) {
        const int64_t shorter_ms = (int64_t)(processor->pace.lock_ns / TG_MILLISECOND / 2);
        keeper->longest_ms = TG_MIN(keeper->longest_ms, TG_MAX(shorter_ms, LOCK_DISTRUST_MS));
    }
    lock->renew_ns = TG_NEVER;
    if (locks_sessions(source)) {
        tg_error lock_lost = *error;
        lock_lost.code = TG_ERROR_LOCK_LOST;
        tg_lane_drop(TG_CONTAINER_OF(lock, tg_lane, lock), &lock_lost);
        return;
    }
    tg_delivery *delivery = TG_CONTAINER_OF(lock, tg_delivery, lock);
    tg_counter_add(&processor->stats->locks_lost, 1);
    tg_log_write(processor->log, TG_LOG_WARNING, "lock_lost",
                 "Message number %lld of %s lost its lock and will be delivered again: %s",
                 (long long)delivery->sequence_number, source->address, error->text);
    if (delivery->lane->state == TG_LANE_OPEN) /* so that the link forgets it too */
        tg_amqp_link_settle(delivery->lane->link, delivery->id, &released);
    tg_delivery_lose(delivery);
}

static void refused(const renewal *request, tg_lock *lock, const tg_error *error)
{
    tg_source *source = request->source;
    const uint64_t now_ns = source->processor->sched->now_ns;
    const bool is_stale = error->code == TG_ERROR_LOCK_LOST;
    if (is_stale && request->count > 1) {
        lock->renew_alone = true;
        renew_at(source, lock, now_ns);
    } else if (is_stale || now_ns > lock->expires_ns + LOCK_MAX_MS * TG_MILLISECOND) {
        lost(source, lock, error);
    } else {
        renew_at(source, lock, now_ns + RENEW_RETRY_NS);
    }
}

static void answered(void *context, tg_value result, const tg_error *error)
{
    renewal *request = context;
    tg_source *source = request->source;
    if (error && error->code != TG_ERROR_LOCK_LOST)
        tg_log_write(source->processor->log, TG_LOG_WARNING, "renewal_failed",
                     "Cannot renew locks on %s: %s", source->address, error->text);
    tg_items expiries = tg_value_items(result);
    for (size_t i = 0; i < request->count; i++) {
        tg_value expiry;
        if (!tg_items_next(&expiries, &expiry))
            expiry = result;
        tg_lock *lock = request->locks[i];
        if (!lock)
            continue;
        tg_lock_forget(lock);
        if (error)
            refused(request, lock, error);
        else
            renewed(request, lock, expiry);
    }
    tg_list_remove(&request->node);
    free(request);
}

static void send_renewal(const tg_lane *lane, tg_lock *const *locks, size_t count)
{
    tg_source *source = lane->source;
    renewal *request = TG_NEW(renewal);
    request->source = source;
    request->sent_ns = source->processor->sched->now_ns;
    request->count = count;
    tg_list_append(&source->locks.renewals, &request->node);
    tg_sb_lock_token tokens[BATCH_MAX];
    for (size_t i = 0; i < count; i++) {
        request->locks[i] = locks[i];
        locks[i]->renewal = &request->locks[i];
        if (!lane->ordered)
            tokens[i] = TG_CONTAINER_OF(locks[i], tg_delivery, lock)->token;
    }
    const tg_sb_caller caller = {tg_lane_link_name(lane), answered, request};
    request->call = lane->ordered ? tg_sb_renew_session_lock(source->management, &caller,
                                                             tg_buf_bytes(&lane->session_id))
                                  : tg_sb_renew_locks(source->management, &caller, tokens, count);
}

/* Renewing all that are nearly due together keeps the requests, and these scans, few.
 * `delivery` is the one that the lock is held for, or NULL. */
static bool is_due(tg_source *source, tg_lock *lock, const tg_delivery *delivery)
{
    const tg_processor *processor = source->processor;
    if (lock->renewal || lock->renew_ns == TG_NEVER)
        return false;
    const uint64_t early_ns = TG_MIN(processor->pace.lock_ns / 8, RENEW_INTERVAL_MAX_NS / 2);
    if (lock->renew_ns > processor->sched->now_ns + early_ns) {
        renew_at(source, lock, lock->renew_ns);
        return false;
    }
    /* A handler that hangs must not keep its message from everybody else. Should it return after
     * all, the lock is looked after again. */
    if (delivery && delivery->phase == TG_PHASE_RUNNING &&
        processor->policy_time->now_ns - delivery->started_ns >=
            processor->policy->lock_renewal_max_ns) {
        renew_at(source, lock, processor->sched->now_ns + early_ns + RENEW_RETRY_NS);
        return false;
    }
    return true;
}

static void renew_messages(const tg_lane *lane)
{
    tg_lock *batch[BATCH_MAX];
    size_t count = 0;
    TG_LIST_EACH (node, &lane->held) {
        tg_delivery *delivery = TG_CONTAINER_OF(node, tg_delivery, lane_node);
        tg_lock *lock = &delivery->lock;
        if (!is_due(lane->source, lock, delivery))
            continue;
        if (lock->renew_alone) {
            send_renewal(lane, &lock, 1);
            continue;
        }
        batch[count++] = lock;
        if (count == BATCH_MAX) {
            send_renewal(lane, batch, count);
            count = 0;
        }
    }
    if (count > 0)
        send_renewal(lane, batch, count);
}

static void forget_beliefs(tg_source *source)
{
    source->locks.broker_offset_ms = 0;
    source->locks.longest_ms = LOCK_MAX_MS;
    source->locks.relearn_ns = source->processor->sched->now_ns + RELEARN_NS;
}

static void scan(tg_timer *timer)
{
    tg_source *source = TG_CONTAINER_OF(timer, tg_source, locks.timer);
    bool holds_locks = false;
    TG_LIST_EACH (node, &source->lanes) {
        tg_lane *lane = TG_CONTAINER_OF(node, tg_lane, source_node);
        tg_lock *lock = &lane->lock;
        holds_locks |= !tg_list_empty(&lane->held);
        if (!lane->ordered)
            renew_messages(lane);
        else if (lane->state == TG_LANE_OPEN && is_due(source, lock, tg_lane_head(lane)))
            send_renewal(lane, &lock, 1);
    }
    if (!holds_locks && source->processor->sched->now_ns >= source->locks.relearn_ns)
        forget_beliefs(source);
}

void tg_locks_init(tg_source *source)
{
    source->locks.timer.fire = scan;
    tg_list_init(&source->locks.renewals);
    forget_beliefs(source);
}

void tg_locks_fini(tg_source *source)
{
    tg_timer_cancel(source->processor->sched, &source->locks.timer);
    for (tg_list *node; (node = tg_list_pop(&source->locks.renewals));) {
        renewal *request = TG_CONTAINER_OF(node, renewal, node);
        tg_sb_call_cancel(request->call);
        free(request);
    }
}
