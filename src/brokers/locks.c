#include "brokers/broker.h"

#include <stdlib.h>

/* With our clock behind, a lock may be far shorter than it seems. */
#define WARY_INTERVAL_NS (10 * TG_SECOND)
#define RENEW_RETRY_NS TG_SECOND
#define RELEARN_NS (60 * TG_MINUTE)
enum {
    LOCK_MAX_MS = 5 * 60 * 1000, /* the longest that Service Bus grants */
    LOCK_ASSUMED_MS = 5000,      /* where the broker's time tells us nothing */
    LOCK_LEAST_MS = 200,         /* a fresh lock that seems shorter shows that our clock is ahead */
    LOCK_DISTRUST_MS = 2000, /* losses alone do not make us believe in shorter locks than this */
    USUAL_STEP_MS = 30000,   /* of the lengths that people give their locks */
    AGREEMENT_MS = 200,
    NEW_MESSAGE_MS = 2000,
    BATCH_MAX = 100,
};

/* One request. An entry is NULL once its lock's owner has gone. */
typedef struct renewal {
    tg_entity *entity;
    tg_list node;
    tg_sb_call *call;
    uint64_t sent_ns;
    size_t count;
    tg_lock *locks[BATCH_MAX];
} renewal;

static tg_lock_keeper *keeper_of(const tg_lock *lock)
{
    return &lock->link->entity->locks;
}

/* NULL for a session's lock. */
static tg_receipt *receipt_of(tg_lock *lock)
{
    return lock->link->is_session ? NULL : TG_CONTAINER_OF(lock, tg_receipt, lock);
}

static void renew_at(tg_lock *lock, uint64_t due_ns)
{
    tg_lock_keeper *keeper = keeper_of(lock);
    lock->renew_ns = due_ns;
    if (TG_UNLIKELY(!tg_timer_is_set(&keeper->timer) || due_ns < keeper->timer.due_ns))
        tg_timer_at(keeper->sched, &keeper->timer, due_ns);
}

void tg_locks_note_age(tg_lock_keeper *keeper, int64_t enqueued_ms)
{
    const int64_t now_ms = tg_locks_broker_time_ms(keeper, keeper->sched);
    if (TG_UNLIKELY(enqueued_ms <= 0))
        return;
    keeper->youngest_ms = TG_MIN(keeper->youngest_ms, now_ms - enqueued_ms);
    if (TG_UNLIKELY(now_ms - enqueued_ms <
                    -AGREEMENT_MS)) /* our clock is behind by that at least */
        keeper->broker_offset_ms = enqueued_ms - (int64_t)(keeper->sched->now_ns / TG_MILLISECOND);
}

void tg_lock_begin(tg_lock *lock, int64_t until_ms, int64_t enqueued_ms)
{
    tg_lock_keeper *keeper = keeper_of(lock);
    /* The lock began after the message was enqueued, whatever our clock says. */
    if (enqueued_ms > 0 && until_ms > enqueued_ms && until_ms - enqueued_ms < keeper->longest_ms)
        keeper->longest_ms = TG_MAX(until_ms - enqueued_ms, LOCK_LEAST_MS);
    const int64_t now_ms = tg_locks_broker_time_ms(keeper, keeper->sched);
    int64_t left_ms = LOCK_ASSUMED_MS;
    if (TG_LIKELY(until_ms > 0))
        left_ms = until_ms > now_ms ? until_ms - now_ms : 0;
    left_ms = TG_MIN(left_ms, TG_MIN(keeper->longest_ms, keeper->trusted_ms));
    const uint64_t left_ns = (uint64_t)left_ms * TG_MILLISECOND;
    keeper->lock_ns = left_ns;
    lock->expires_ns = keeper->sched->now_ns + left_ns - left_ns / 16;
    lock->renew_alone = false;
    renew_at(lock, keeper->sched->now_ns + TG_MIN(left_ns / 4, WARY_INTERVAL_NS));
}

void tg_lock_keep(tg_lock *lock)
{
    tg_list_append(&keeper_of(lock)->locks, &lock->node);
}

void tg_lock_resume(tg_lock *lock)
{
    tg_lock_forget(lock);
    tg_lock_keep(lock);
    renew_at(lock, lock->renew_ns);
}

void tg_lock_doubt(tg_lock *lock)
{
    if (!tg_list_linked(&lock->node)) /* it is lost already, or the broker has no locks */
        return;
    const uint64_t now_ns = keeper_of(lock)->sched->now_ns;
    tg_lock_forget(lock); /* an answer from before proves nothing */
    tg_lock_keep(lock);
    lock->expires_ns = TG_MIN(lock->expires_ns, now_ns);
    renew_at(lock, now_ns);
}

/* A wrong clock would hardly make a fresh lock seem to have one of the usual lengths, and also the
 * youngest message seem new. The lock was renewed at some time in the `took_ms` after `sent_ms`. */
static bool clocks_agree(const tg_lock_keeper *keeper, int64_t until_ms, int64_t sent_ms,
                         int64_t took_ms)
{
    const int64_t most_ms = until_ms - sent_ms + AGREEMENT_MS;
    return keeper->youngest_ms >= -AGREEMENT_MS && keeper->youngest_ms <= NEW_MESSAGE_MS &&
           most_ms >= USUAL_STEP_MS && most_ms < LOCK_MAX_MS + USUAL_STEP_MS &&
           most_ms % USUAL_STEP_MS <= TG_MIN(took_ms, 1000) + 2 * (int64_t)AGREEMENT_MS;
}

/* An early loss may only have been an update of the service, so trust in long locks grows back. If
 * they really are short, each new loss makes that take longer. */
static void regain_trust(tg_lock_keeper *keeper)
{
    if (keeper->sched->now_ns < keeper->trust_grows_ns)
        return;
    keeper->trusted_ms = TG_MIN(2 * keeper->trusted_ms, LOCK_MAX_MS);
    keeper->trust_grows_ns = keeper->sched->now_ns + TG_MINUTE;
}

static void lose_trust(tg_lock_keeper *keeper)
{
    const int64_t shorter_ms =
        TG_MAX((int64_t)(keeper->lock_ns / TG_MILLISECOND / 2), LOCK_DISTRUST_MS);
    if (shorter_ms >= keeper->trusted_ms)
        return;
    keeper->trusted_ms = shorter_ms;
    keeper->trust_grows_ns =
        keeper->sched->now_ns +
        tg_backoff_ns(&keeper->sched->random, TG_MINUTE, RELEARN_NS, ++keeper->early_losses);
}

static void renewed(const renewal *request, tg_lock *lock, tg_value expiry)
{
    tg_lock_keeper *keeper = keeper_of(lock);
    const int64_t until_ms = expiry.type == TG_TYPE_TIMESTAMP ? expiry.as.i64 : 0;
    /* An answer that took long, as when the process was stopped, says nothing about the clocks. */
    const int64_t took_ms = (int64_t)((keeper->sched->now_ns - request->sent_ns) / TG_MILLISECOND);
    const int64_t sent_ms = tg_locks_broker_time_ms(keeper, keeper->sched) - took_ms;
    if (until_ms > 0 && until_ms < sent_ms + LOCK_LEAST_MS)
        keeper->broker_offset_ms = until_ms - TG_MIN(LOCK_ASSUMED_MS, keeper->longest_ms) -
                                   (int64_t)(request->sent_ns / TG_MILLISECOND);
    const bool is_certain = clocks_agree(keeper, until_ms, sent_ms, took_ms);
    if (is_certain)
        keeper->trusted_ms = LOCK_MAX_MS;
    else
        regain_trust(keeper);
    tg_lock_begin(lock, until_ms, 0);
    if (is_certain)
        lock->renew_ns = keeper->sched->now_ns + keeper->lock_ns / 2;
    request->entity->events->usable(lock->link, receipt_of(lock));
}

static void lost(tg_lock *lock, const tg_error *error)
{
    static const tg_amqp_outcome released = {.state = TG_AMQP_RELEASED};
    tg_lock_keeper *keeper = keeper_of(lock);
    tg_broker_link *link = lock->link;
    /* It went sooner than we believed, perhaps because our clock is behind. */
    if (lock->expires_ns > keeper->sched->now_ns)
        lose_trust(keeper);
    tg_lock_forget(lock);
    tg_error lock_lost = *error;
    lock_lost.code = TG_ERROR_LOCK_LOST;
    if (link->is_session) {
        link->entity->events->link_failed(link, &lock_lost);
        return;
    }
    if (link->is_open) /* so that the link forgets it too */
        tg_amqp_link_settle(link->amqp, receipt_of(lock)->id, &released);
    link->entity->events->settled(receipt_of(lock), &lock_lost);
}

static void refused(const renewal *request, tg_lock *lock, const tg_error *error)
{
    const uint64_t now_ns = keeper_of(lock)->sched->now_ns;
    const bool is_stale = error->code == TG_ERROR_LOCK_LOST;
    if (is_stale && request->count > 1) {
        lock->renew_alone = true;
        renew_at(lock, now_ns);
    } else if (is_stale || now_ns > lock->expires_ns + LOCK_MAX_MS * TG_MILLISECOND) {
        lost(lock, error);
    } else {
        renew_at(lock, now_ns + RENEW_RETRY_NS);
    }
}

static void answered(void *context, tg_value result, const tg_error *error)
{
    renewal *request = context;
    const tg_entity *entity = request->entity;
    if (error && error->code != TG_ERROR_LOCK_LOST)
        tg_log_write(entity->log, TG_LOG_WARNING, "renewal_failed", "Cannot renew locks on %s: %s",
                     entity->address, error->text);
    tg_items expiries = tg_value_items(result);
    for (size_t i = 0; i < request->count; i++) {
        tg_value expiry;
        if (!tg_items_next(&expiries, &expiry))
            expiry = result;
        tg_lock *lock = request->locks[i];
        if (!lock)
            continue;
        lock->renewal = NULL;
        if (error)
            refused(request, lock, error);
        else
            renewed(request, lock, expiry);
    }
    tg_list_remove(&request->node);
    free(request);
}

/* The locks are all of one link. */
static void send_renewal(tg_lock *const *locks, size_t count)
{
    const tg_broker_link *link = locks[0]->link;
    tg_entity *entity = link->entity;
    renewal *request = TG_NEW(renewal);
    *request = (renewal){entity, .sent_ns = entity->locks.sched->now_ns, .count = count};
    tg_list_append(&entity->locks.renewals, &request->node);
    tg_sb_lock_token tokens[BATCH_MAX];
    for (size_t i = 0; i < count; i++) {
        request->locks[i] = locks[i];
        locks[i]->renewal = &request->locks[i];
        if (!link->is_session)
            tokens[i] = receipt_of(locks[i])->token;
    }
    const tg_sb_caller caller = {tg_broker_link_name(link), answered, request};
    request->call =
        link->is_session
            ? tg_sb_renew_session_lock(entity->management, &caller, tg_buf_bytes(&link->session_id))
            : tg_sb_renew_locks(entity->management, &caller, tokens, count);
}

/* Renewing all that are nearly due together keeps the requests, and these scans, few. */
static bool is_due(const tg_lock_keeper *keeper, tg_lock *lock)
{
    const uint64_t soon_ns =
        keeper->sched->now_ns + TG_MIN(keeper->lock_ns / 8, WARY_INTERVAL_NS / 2);
    if (lock->renewal)
        return false;
    if (lock->renew_ns > soon_ns)
        renew_at(lock, lock->renew_ns);
    else if (!lock->link->entity->events->wants_lock(lock->link, receipt_of(lock)))
        renew_at(lock, soon_ns + RENEW_RETRY_NS); /* it may be wanted again */
    else
        return true;
    return false;
}

static void forget_beliefs(tg_lock_keeper *keeper)
{
    keeper->broker_offset_ms = 0;
    keeper->longest_ms = keeper->trusted_ms = LOCK_MAX_MS;
    keeper->youngest_ms = INT64_MAX;
    keeper->early_losses = 0;
    keeper->relearn_ns = keeper->sched->now_ns + RELEARN_NS;
}

static void scan(tg_timer *timer)
{
    tg_lock_keeper *keeper = TG_CONTAINER_OF(timer, tg_lock_keeper, timer);
    tg_lock *batch[BATCH_MAX];
    size_t count = 0;
    TG_LIST_EACH (node, &keeper->locks) {
        tg_lock *lock = TG_CONTAINER_OF(node, tg_lock, node);
        if (!is_due(keeper, lock))
            continue;
        if (lock->renew_alone || lock->link->is_session) {
            send_renewal(&lock, 1);
            continue;
        }
        if (count == BATCH_MAX || (count > 0 && batch[0]->link != lock->link)) {
            send_renewal(batch, count);
            count = 0;
        }
        batch[count++] = lock;
    }
    if (count > 0)
        send_renewal(batch, count);
    if (tg_list_empty(&keeper->locks) && keeper->sched->now_ns >= keeper->relearn_ns)
        forget_beliefs(keeper);
}

void tg_locks_init(tg_lock_keeper *keeper, tg_sched *sched)
{
    *keeper = (tg_lock_keeper){sched, .timer.fire = scan};
    tg_list_init(&keeper->locks);
    tg_list_init(&keeper->renewals);
    forget_beliefs(keeper);
}

void tg_locks_fini(tg_lock_keeper *keeper)
{
    tg_timer_cancel(keeper->sched, &keeper->timer);
    for (tg_list *node; (node = tg_list_pop(&keeper->renewals));) {
        renewal *request = TG_CONTAINER_OF(node, renewal, node);
        tg_sb_call_cancel(request->call);
        free(request);
    }
}
