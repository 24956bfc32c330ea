/* Standing in for Dapr's sidecar as a router starts: the app learns that we are there, and we learn
 * its routes. */
#include "handlers/dapr.h"
#include "base/url.h"
#include "handlers/dapr_subscriptions.h"
#include "io/listen.h"
#include "options/route_name.h"
#include "runtime/router.h"

#include <inttypes.h>
#include <stdlib.h>

#define USUAL_SIDECAR "127.0.0.1:3500"
enum {
    USUAL_BULK_COUNT = 100 /* Dapr's own default */
};

/* Dapr's SDKs wait at startup for the sidecar's metadata or health endpoint, and fail without it.
 */
static void serve(void *context, const char *method, const char *path, tg_http_answer *answer)
{
    (void)context;
    const bool is_get = strcmp(method, "GET") == 0;
    answer->content_type = "application/json";
    if (is_get && strcmp(path, "/v1.0/metadata") == 0) {
        tg_buf_printf(&answer->body, "{\"id\":\"tripgate\",\"components\":[]}\n");
    } else if (is_get && tg_bytes_starts_with(tg_bytes_of(path), "/v1.0/healthz")) {
        answer->status = 204;
    } else {
        answer->status = 501;
        tg_buf_printf(&answer->body, "{\"errorCode\":\"ERR_NOT_IMPLEMENTED\","
                                     "\"message\":\"tripgate only delivers messages\"}\n");
    }
}

/* If the default port is taken, that is no error: a real sidecar may be serving the app's other
 * APIs. */
static bool listen_as_sidecar(const char *given, tg_http_server **server, tg_error *error)
{
    const tg_bytes address = tg_bytes_of(given ? given : USUAL_SIDECAR);
    tg_bytes host;
    uint16_t port = 0;
    if (tg_bytes_is_nocase(address, "off"))
        return true;
    if (!tg_host_port_parse(address, &host, &port))
        return tg_fail(error, TG_ERROR_INVALID,
                       "--dapr-listen takes off or HOST:PORT, such as " USUAL_SIDECAR);
    char *name = tg_bytes_dup(host.len > 0 ? host : TG_LITERAL("0.0.0.0"));
    tg_error cause;
    const int fd = tg_socket_listen(&(tg_endpoint){.host = name, .port = port}, &port, &cause);
    free(name);
    *server = fd < 0 ? NULL : tg_http_server_new(fd, serve, NULL, &cause);
    return *server || !given || tg_fail(error, cause.code, "--dapr-listen: %s", cause.text);
}

static bool is_for(const char *source, const tg_dapr_subscription *subscription)
{
    return tg_bytes_is_nocase(tg_dapr_topic_of(source), subscription->topic);
}

/* The --source values that name the subscription's topic. With no --source at all, the address that
 * Dapr itself would read the topic from. */
static void choose_sources(tg_strings *sources, const tg_options *top,
                           const tg_dapr_subscription *subscription)
{
    const tg_strings *given = &top->policy.sources;
    for (size_t i = 0; i < given->count; i++)
        if (is_for(given->items[i], subscription))
            tg_strings_add(sources, tg_bytes_of(given->items[i]));
    if (given->count > 0)
        return;
    const char *consumer = top->dapr_consumer_id, *topic = subscription->topic;
    char *source = !consumer          ? tg_strdup(topic)
                   : !top->broker.url ? tg_format("%s/subscriptions/%s", topic, consumer)
                                      : tg_format("%s-%s", consumer, topic);
    tg_strings_add(sources, tg_bytes_of(source));
    free(source);
}

static bool set_number(tg_options *options, const char *name, uint64_t number, const char *unit,
                       tg_error *error)
{
    char *text = tg_format("%" PRIu64 "%s", number, unit);
    const bool valid = tg_options_set(options, name, text, error);
    free(text);
    return valid;
}

/* Applies the subscription to the route's options. The app decides whether it gets bulk requests;
 * --batch and --batch-wait override the size and the wait that it asks for. */
static bool follow(tg_options *options, const tg_dapr_subscription *wish, tg_error *error)
{
    if (wish->has_rules)
        return tg_fail(error, TG_ERROR_INVALID,
                       "it has routing rules, which tripgate does not evaluate: name the other "
                       "topics with --source, or give each route its path in --config");
    const uint64_t count = !wish->is_bulk                       ? 1
                           : tg_options_given(options, "batch") ? options->policy.batch
                           : wish->bulk_count                   ? wish->bulk_count
                                                                : USUAL_BULK_COUNT;
    const bool sets_wait = wish->bulk_wait_ms > 0 && !tg_options_given(options, "batch-wait");
    if (!tg_options_set(options, "handler", wish->handler, error) ||
        !set_number(options, "batch", count, "", error) ||
        (sets_wait && !set_number(options, "batch-wait", wish->bulk_wait_ms, "ms", error)))
        return false;
    options->handler.batches = wish->is_bulk;
    options->handler.dapr_raw_payload |= wish->has_raw_payload;
    return true;
}

static bool add_route(tg_router *router, const tg_options *top,
                      const tg_dapr_subscription *subscription, tg_error *error)
{
    tg_options *options = tg_options_copy(top);
    tg_strings_fini(&options->policy.sources);
    choose_sources(&options->policy.sources, top, subscription);
    char *name = tg_bytes_dup(tg_bytes_cut(tg_bytes_of(subscription->topic), TG_ROUTE_NAME_MAX));
    for (char *at = name; *at; at++)
        if (!tg_route_name_check((char[]){*at, '\0'}, NULL))
            *at = '_';
    tg_error cause;
    const tg_receiver *route = NULL;
    const bool added =
        options->policy.sources.count == 0 ||
        (follow(options, subscription, &cause) &&
         (route = tg_router_add(router, name, options, &cause)) &&
         tg_route_check_handlers(route, &cause)) ||
        tg_fail(error, cause.code, "the app's subscription to %s: %s", name, cause.text);
    free(name);
    tg_options_free(options);
    return added;
}

static bool add_routes(tg_router *router, const tg_options *top, const tg_dapr_subscriptions *found,
                       tg_error *error)
{
    const tg_strings *sources = &top->policy.sources;
    for (size_t i = 0; i < sources->count; i++) {
        size_t at = 0;
        while (at < found->count && !is_for(sources->items[i], &found->items[at]))
            at++;
        if (at == found->count)
            return tg_fail(error, TG_ERROR_INVALID,
                           "the app has no subscription to the topic of --source %s: give "
                           "--handler the path to post to",
                           sources->items[i]);
    }
    for (size_t i = 0; i < found->count; i++)
        if (!add_route(router, top, &found->items[i], error))
            return false;
    return true;
}

static tg_router *ask_app(const tg_options *top, tg_error *error)
{
    tg_router *router = tg_router_new(top, error);
    tg_log_writer *writer = router ? tg_log_writer_new(top->log_format, NULL, NULL, error) : NULL;
    tg_log log = tg_log_into(writer, top->log_level);
    tg_dapr_subscriptions found = {0};
    if (!writer || !tg_dapr_subscriptions_fetch(&found, &top->handler, &log, error) ||
        !add_routes(router, top, &found, error)) {
        tg_router_free(router);
        router = NULL;
    }
    tg_dapr_subscriptions_fini(&found);
    tg_log_writer_free(writer);
    return router;
}

static void note_dapr(tg_receiver *route, void *speaks_dapr)
{
    *(bool *)speaks_dapr |= route->options->handler.protocol == TG_PROTOCOL_DAPR;
}

/* An app may wait for its sidecar before it listens, so the sidecar's server starts before the app
 * is asked for its subscriptions. */
tg_router *tg_router_discover(const tg_options *options, tg_error *error)
{
    const bool asks = !options->config && tg_dapr_lacks_path(&options->handler);
    tg_router *router = asks ? NULL : tg_router_load(options, NULL, NULL, error);
    if (!asks && !router)
        return NULL;
    bool speaks_dapr = asks;
    if (router)
        tg_router_each(router, note_dapr, &speaks_dapr);
    tg_http_server *sidecar = NULL;
    const char *address = (router ? router->crew.options : options)->dapr_listen;
    if ((speaks_dapr && !listen_as_sidecar(address, &sidecar, error)) ||
        (asks && !(router = ask_app(options, error)))) {
        tg_http_server_free(sidecar);
        tg_router_free(router);
        return NULL;
    }
    router->dapr_sidecar = sidecar;
    return router;
}
