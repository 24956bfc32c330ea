/* Calls in HTTP/2: which connection each goes on, and what becomes of it when that fails. */
#include "handlers/http2.h"

#include "handlers/http_verdict.h"

#include <stdlib.h>

enum {
    USUAL_STREAM_LIMIT = 100, /* the least that RFC 9113 recommends */
    REFUSALS_MAX = 3,
};

static tg_http_ending ending_of(const tg_http2_call *call)
{
    const tg_http_client *client = call->pool->client;
    return (tg_http_ending){call->delivery, client->target, &call->reply, client->sched};
}

/* A call never queues behind a full connection: the wait would count towards its timeout. */
static void place(tg_http2_call *call, bool alone)
{
    tg_http2_pool *pool = call->pool;
    tg_http_reply_begin(&call->reply);
    if (TG_LIKELY(!alone)) {
        TG_LIST_EACH (node, &pool->connections) {
            tg_http2_connection *connection = TG_CONTAINER_OF(node, tg_http2_connection, node);
            if (tg_http2_connection_has_room(connection)) {
                tg_http2_connection_attach(connection, call);
                return;
            }
        }
    }
    tg_http2_connection_attach(tg_http2_connection_dial(pool, alone), call);
}

static void place_again(tg_http2_call *call, bool alone)
{
    tg_http2_connection_detach(call);
    place(call, alone);
}

static tg_delivery *release(tg_http2_call *call)
{
    tg_delivery *delivery = call->delivery;
    tg_http2_connection_detach(call);
    tg_timer_cancel(call->pool->client->sched, &call->stall);
    call->delivery = NULL;
    tg_list_prepend(&call->pool->spare_calls, &call->node);
    return delivery;
}

void tg_http2_call_finish(tg_http2_call *call, tg_verdict verdict)
{
    tg_http_finish(call->pool->client, release(call), verdict, call->began_ns);
}

static void finish_early_reply(tg_timer *stall)
{
    tg_http2_call *call = TG_CONTAINER_OF(stall, tg_http2_call, stall);
    tg_http2_call_finish(call, call->early_verdict);
}

void tg_http2_call_answer(tg_http2_call *call, tg_reply_state state)
{
    if (TG_UNLIKELY(tg_timer_is_set(&call->stall)))
        return;
    const tg_http_ending ending = ending_of(call);
    const tg_verdict verdict = tg_http_judge(&ending, state);
    if (TG_UNLIKELY(call->unsent.len) && tg_http_awaits_body(verdict)) {
        call->early_verdict = verdict;
        tg_timer_after(call->pool->client->sched, &call->stall, TG_HTTP_EARLY_REPLY_STALL_NS);
        return;
    }
    tg_http2_call_finish(call, verdict);
}

static tg_verdict judge_end(const tg_http2_call *call, tg_http2_end end, const char *why)
{
    const tg_http_ending ending = ending_of(call);
    if (end == TG_HTTP2_CUT_OFF)
        return tg_http_judge_cut_off(&ending, why);
    if (end == TG_HTTP2_NOT_SPOKEN || end == TG_HTTP2_WANTS_HTTP1)
        return tg_http_judge_other_protocol(&ending, "HTTP/2");
    return tg_http_judge_unreachable(&ending, why);
}

void tg_http2_call_end(tg_http2_call *call, tg_http2_end end, const char *why)
{
    tg_http_client *client = call->pool->client;
    if (tg_timer_is_set(&call->stall)) {
        tg_http2_call_finish(call, call->early_verdict);
    } else if (end == TG_HTTP2_TURNED_AWAY) {
        place_again(call, false);
    } else if (end == TG_HTTP2_REFUSED && ++call->refusals < REFUSALS_MAX) {
        place_again(call, call->refusals + 1 == REFUSALS_MAX);
    } else if (end == TG_HTTP2_LOST) {
        /* If one message ends every connection that it is on, only that one pays for it. */
        tg_log_write(client->log, TG_LOG_DEBUG, "handler_connection_stale",
                     "%s: %s; calling again on a new connection", client->target->name, why);
        place_again(call, true);
    } else if (end == TG_HTTP2_WANTS_HTTP1 && client->target->version == TG_HTTP_AUTO) {
        client->chose_http1 = true;
        tg_http1_start(client, release(call));
    } else {
        tg_http2_call_finish(call, judge_end(call, end, why));
    }
}

static void on_cancel(tg_delivery *delivery, tg_cancel reason, void *context)
{
    tg_http2_call *call = context;
    if (call->delivery != delivery || reason < TG_CANCEL_TIMEOUT)
        return;
    const tg_http_ending ending = ending_of(call);
    tg_http2_connection_doubt(call->connection);
    tg_http2_call_finish(call, tg_http_judge_cancel(&ending, reason, call->connection->greeted));
}

void tg_http2_start(tg_http2_pool *pool, tg_delivery *delivery)
{
    tg_list *spare = tg_list_pop(&pool->spare_calls);
    tg_http2_call *call =
        spare ? TG_CONTAINER_OF(spare, tg_http2_call, node) : TG_NEW(tg_http2_call);
    call->pool = pool;
    call->delivery = delivery;
    call->refusals = 0;
    call->began_ns = pool->client->sched->now_ns;
    call->stall.fire = finish_early_reply;
    tg_delivery_on_cancel(delivery, on_cancel, call);
    place(call, false);
}

tg_http2_pool *tg_http2_pool_new(tg_http_client *client)
{
    const tg_http_target *target = client->target;
    tg_http2_pool *pool = TG_NEW(tg_http2_pool);
    pool->client = client;
    pool->endpoint = target->endpoint;
    pool->endpoint.tls_protocols = target->version == TG_HTTP_2 ? "\2h2" : "\2h2\10http/1.1";
    pool->stream_limit = USUAL_STREAM_LIMIT;
    tg_list_init(&pool->connections);
    tg_list_init(&pool->spare_calls);
    return pool;
}

void tg_http2_pool_free(tg_http2_pool *pool)
{
    TG_LIST_EACH (node, &pool->connections)
        tg_http2_connection_close(TG_CONTAINER_OF(node, tg_http2_connection, node));
    TG_LIST_EACH (node, &pool->spare_calls) {
        tg_http2_call *call = TG_CONTAINER_OF(node, tg_http2_call, node);
        tg_http_reply_fini(&call->reply);
        free(call);
    }
    free(pool);
}
