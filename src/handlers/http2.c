/* Calls in HTTP/2: which connection each goes on, and what becomes of it when that fails. */
#include "handlers/http2.h"

#include "handlers/http_verdict.h"

#include <stdlib.h>

enum {
    USUAL_STREAM_LIMIT = 100, /* the least that RFC 9113 recommends */
    REFUSALS_MAX = 3,
};

/* A call never queues behind a full connection: the wait would count towards its timeout. */
static void place(tg_http2_call *call, bool alone)
{
    tg_http2_pool *pool = call->base.client->http2;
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

static tg_verdict judge_end(const tg_http_call *call, tg_http2_end end, const char *why)
{
    if (end == TG_HTTP2_CUT_OFF)
        return call->was_cut_off ? tg_http_judge_cut_off(call, why)
                                 : tg_http_judge_unread(call, why);
    if (end == TG_HTTP2_NOT_SPOKEN || end == TG_HTTP2_WANTS_HTTP1)
        return tg_http_judge_other_protocol(call, "HTTP/2");
    return tg_http_judge_unreachable(call, why);
}

void tg_http2_call_end(tg_http2_call *call, tg_http2_end end, const char *why)
{
    tg_http_call *base = &call->base;
    tg_http_client *client = base->client;
    if (tg_http_call_is_answered(base)) {
        tg_http_call_finish(base, base->early_verdict);
    } else if (end == TG_HTTP2_TURNED_AWAY) {
        place_again(call, false);
    } else if (end == TG_HTTP2_REFUSED && ++call->refusals < REFUSALS_MAX) {
        place_again(call, call->refusals + 1 == REFUSALS_MAX);
    } else if (end == TG_HTTP2_LOST) {
        /* Sent again on a connection of its own, so that a message which kills connections fails
         * alone. */
        tg_log_write(client->log, TG_LOG_DEBUG, "handler_connection_stale",
                     "%s: %s; calling again on a new connection", client->target->name, why);
        place_again(call, true);
    } else if (end == TG_HTTP2_WANTS_HTTP1 && client->target->version == TG_HTTP_AUTO) {
        client->chose_http1 = true;
        tg_http1_start(client, tg_http_call_release(base));
    } else {
        tg_http_call_finish(base, judge_end(base, end, why));
    }
}

static bool give_up(tg_http_call *base)
{
    tg_http2_connection *connection = TG_CONTAINER_OF(base, tg_http2_call, base)->connection;
    tg_http2_connection_doubt(connection);
    return connection->greeted;
}

static void release(tg_http_call *base)
{
    tg_http2_call *call = TG_CONTAINER_OF(base, tg_http2_call, base);
    tg_http2_connection_detach(call);
    tg_list_prepend(&base->client->http2->spare_calls, &call->node);
}

void tg_http2_start(tg_http_client *client, tg_delivery *delivery)
{
    static const tg_http_protocol protocol = {give_up, release};
    tg_list *spare = tg_list_pop(&client->http2->spare_calls);
    tg_http2_call *call =
        spare ? TG_CONTAINER_OF(spare, tg_http2_call, node) : TG_NEW(tg_http2_call);
    tg_http_call_begin(&call->base, &protocol, client, delivery);
    call->refusals = 0;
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
        tg_http_call_fini(&call->base);
        free(call);
    }
    free(pool);
}
