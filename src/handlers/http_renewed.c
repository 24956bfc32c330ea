/* The HTTP handler, where its credentials can change. Each new target gets a client of its own,
 * with new connections, and the previous client is closed when its calls have ended. */
#include "handlers/http_client.h"
#include "handlers/kind.h"
#include "handlers/renewal.h"

#include <stdlib.h>

typedef struct generation {
    tg_list node;
    tg_handler handler;
} generation;

typedef struct waiting_call {
    tg_list node;
    tg_delivery *delivery;
} waiting_call;

typedef struct renewed {
    tg_renewal *renewal;
    tg_loop *loop;
    tg_sched *sched;
    tg_log *log;
    tg_builtin_share share;
    generation *current; /* NULL before the first call */
    tg_list earlier, waiting;
    uint64_t ready_until_ns;
    tg_timer poll, sweep;
} renewed;

static tg_http_client *client_of(const generation *self)
{
    return self->handler.context;
}

static void close_generation(generation *self)
{
    const tg_http_target *target = client_of(self)->target;
    tg_http_kind.close(self->handler.context);
    tg_renewal_release(target);
    tg_list_remove(&self->node);
    free(self);
}

static void sweep(tg_timer *timer)
{
    renewed *self = TG_CONTAINER_OF(timer, renewed, sweep);
    TG_LIST_EACH (node, &self->earlier) {
        if (client_of(TG_CONTAINER_OF(node, generation, node))->running == 0)
            close_generation(TG_CONTAINER_OF(node, generation, node));
    }
    if (!tg_list_empty(&self->earlier))
        tg_timer_after(self->sched, timer, TG_RENEWAL_PERIOD_NS);
}

static void follow_target(renewed *self)
{
    const tg_http_target *target = tg_renewal_take(self->renewal);
    if (self->current && client_of(self->current)->target == target) {
        tg_renewal_release(target);
        return;
    }
    if (self->current) {
        tg_list_append(&self->earlier, &self->current->node);
        tg_timer_after(self->sched, &self->sweep, 0);
    }
    self->current = TG_NEW(generation);
    self->current->handler = tg_http_kind.open(target, self->loop, self->log, self->share);
}

static tg_renewal_state review(renewed *self, tg_error *error)
{
    tg_http_client *client = self->current ? client_of(self->current) : NULL;
    if (client && client->was_unauthorized) {
        client->was_unauthorized = false;
        tg_renewal_note_refusal(self->renewal, client->target);
    }
    const tg_renewal_state state = tg_renewal_poll(self->renewal, self->log, error);
    if (state == TG_RENEWAL_READY) {
        follow_target(self);
        self->ready_until_ns = self->sched->now_ns + TG_RENEWAL_PERIOD_NS;
    }
    return state;
}

static void pass_on(const renewed *self, tg_delivery *delivery)
{
    self->current->handler.start_async(delivery, self->current->handler.context);
}

/* Missing credentials are not the message's fault, so this spends no attempt. */
static void fail(tg_delivery *delivery, const char *why)
{
    tg_delivery_finish(delivery, tg_delivery_fail(delivery, TG_UNAVAILABLE, "NoCredentials",
                                                  "the handler was not called: %s", why));
}

static tg_delivery *end_wait(waiting_call *call)
{
    tg_delivery *delivery = call->delivery;
    tg_delivery_on_cancel(delivery, NULL, NULL);
    tg_list_remove(&call->node);
    free(call);
    return delivery;
}

static void on_cancel(tg_delivery *delivery, tg_cancel reason, void *context)
{
    (void)end_wait(context);
    if (reason == TG_CANCEL_TIMEOUT)
        fail(delivery, "its token or its files did not come within --handler-timeout");
    else
        tg_delivery_finish(delivery, TG_CANCELLED);
}

static void poll_again(tg_timer *timer)
{
    renewed *self = TG_CONTAINER_OF(timer, renewed, poll);
    if (tg_list_empty(&self->waiting))
        return;
    tg_error error;
    const tg_renewal_state state = review(self, &error);
    if (state == TG_RENEWAL_PENDING) {
        tg_timer_after(self->sched, timer, TG_RENEWAL_POLL_NS);
        return;
    }
    tg_list due;
    tg_list_init(&due);
    tg_list_move_all(&due, &self->waiting);
    for (tg_list *node; (node = tg_list_pop(&due));) {
        tg_delivery *delivery = end_wait(TG_CONTAINER_OF(node, waiting_call, node));
        if (state == TG_RENEWAL_READY)
            pass_on(self, delivery);
        else
            fail(delivery, error.text);
    }
}

static void start_call(tg_delivery *delivery, void *context)
{
    renewed *self = context;
    tg_error error;
    if (TG_LIKELY(self->sched->now_ns < self->ready_until_ns) ||
        (tg_list_empty(&self->waiting) && review(self, &error) == TG_RENEWAL_READY)) {
        pass_on(self, delivery);
        return;
    }
    waiting_call *call = TG_NEW(waiting_call);
    call->delivery = delivery;
    tg_list_append(&self->waiting, &call->node);
    tg_delivery_on_cancel(delivery, on_cancel, call);
    if (!tg_timer_is_set(&self->poll))
        tg_timer_after(self->sched, &self->poll, TG_RENEWAL_POLL_NS);
}

/* What the cores share is read-only; the renewal that it points to guards itself. */
typedef struct shared_renewal {
    tg_renewal *renewal;
} shared_renewal;

static void *prepare(tg_bytes spec, const tg_builtin_config *config, tg_error *error)
{
    (void)spec;
    tg_renewal *renewal = tg_renewal_new(config, error);
    if (!renewal)
        return NULL;
    shared_renewal *shared = TG_NEW(shared_renewal);
    shared->renewal = renewal;
    return shared;
}

static void release(void *shared)
{
    tg_renewal_free(((shared_renewal *)shared)->renewal);
    free(shared);
}

static tg_handler open_renewed(const void *shared, tg_loop *loop, tg_log *log,
                               tg_builtin_share share)
{
    renewed *self = TG_NEW(renewed);
    *self = (renewed){.renewal = ((const shared_renewal *)shared)->renewal,
                      .loop = loop,
                      .sched = tg_loop_sched(loop),
                      .log = log,
                      .share = share,
                      .poll.fire = poll_again,
                      .sweep.fire = sweep};
    tg_list_init(&self->earlier);
    tg_list_init(&self->waiting);
    return (tg_handler){.start_async = start_call, .context = self, .takes_batches = true};
}

static void close_renewed(void *context)
{
    renewed *self = context;
    if (self->current)
        close_generation(self->current);
    sweep(&self->sweep);
    TG_ASSERT(tg_list_empty(&self->earlier) && tg_list_empty(&self->waiting));
    tg_timer_cancel(self->sched, &self->poll);
    tg_timer_cancel(self->sched, &self->sweep);
    free(self);
}

/* For a moment, two generations have connections. */
static uint64_t count_descriptors(const void *shared, uint32_t calls)
{
    (void)shared;
    return 2 * (uint64_t)calls;
}

const tg_handler_kind tg_http_renewed_kind = {
    .prepare = prepare,
    .release = release,
    .open = open_renewed,
    .close = close_renewed,
    .descriptors = count_descriptors,
    .can_fail = true,
    .takes_batches = true,
};
