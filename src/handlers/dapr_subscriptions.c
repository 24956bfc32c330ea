#include "handlers/dapr_subscriptions.h"

#include "base/secret.h"
#include "handlers/http_reply.h"
#include "handlers/http_target.h"

#include <jansson.h>
#include <stdlib.h>
#include <strings.h>

#define ANSWER_TIMEOUT_NS (5 * TG_SECOND)
#define ASK_AGAIN_NS (200 * TG_MILLISECOND)
enum {
    FAILURES_PER_WARNING = 150
};

bool tg_dapr_lacks_path(const tg_builtin_config *config)
{
    tg_http_target *target = config->spec && config->protocol == TG_PROTOCOL_DAPR
                                 ? tg_http_target_new(tg_bytes_of(config->spec), config, NULL)
                                 : NULL;
    const bool lacks = target && tg_bytes_starts_with(tg_buf_bytes(&target->head), "POST / ");
    tg_http_target_free(target);
    return lacks;
}

/* The path always follows a slash, so whatever it holds, the host stays the same. */
static char *join(const char *address, const char *path)
{
    tg_bytes base = tg_bytes_of(address);
    const bool is_socket = strncasecmp(address, "unix:", strlen("unix:")) == 0;
    while (base.len > 0 && strchr(":/", base.data[base.len - 1]))
        base.len--;
    return tg_format("%.*s%s/%s", TG_BYTES_ARGS(base), is_socket ? ":" : "", path + (*path == '/'));
}

/* NULL if it is no string, or an empty one. */
static const char *text_in(const json_t *object, const char *name)
{
    const char *text = json_string_value(json_object_get(object, name));
    return text && *text ? text : NULL;
}

static uint64_t count_in(const json_t *object, const char *name)
{
    return (uint64_t)TG_MAX(json_integer_value(json_object_get(object, name)), 0);
}

static bool read_one(tg_dapr_subscription *made, const json_t *given, const char *address)
{
    const json_t *routes = json_object_get(given, "routes");
    const json_t *bulk = json_object_get(given, "bulkSubscribe");
    const char *topic = text_in(given, "topic");
    const char *path = text_in(routes, "default");
    path = path ? path : text_in(given, "route");
    const char *raw = text_in(json_object_get(given, "metadata"), "rawPayload");
    *made = (tg_dapr_subscription){
        .topic = topic ? tg_strdup(topic) : NULL,
        .handler = path ? join(address, path) : NULL,
        .has_rules = json_array_size(json_object_get(routes, "rules")) > 0,
        .has_raw_payload = raw && strcasestr(raw, "true"), /* one SDK quotes it twice */
        .is_bulk = json_is_true(json_object_get(bulk, "enabled")),
        .bulk_count = count_in(bulk, "maxMessagesCount"),
        .bulk_wait_ms = count_in(bulk, "maxAwaitDurationMs"),
    };
    return topic && (path || made->has_rules);
}

bool tg_dapr_subscriptions_read(tg_dapr_subscriptions *found, const char *address, tg_bytes json,
                                tg_error *error)
{
    json_t *list = json_loadb(json.data, json.len, 0, NULL);
    const size_t count = json_array_size(list);
    found->items = tg_calloc(count + 1, sizeof *found->items);
    bool valid =
        count > 0 || tg_fail(error, TG_ERROR_INVALID, "the app's /dapr/subscribe %s",
                             json_is_array(list) ? "lists no subscription" : "is no JSON array");
    for (; valid && found->count < count; found->count++)
        valid =
            read_one(&found->items[found->count], json_array_get(list, found->count), address) ||
            tg_fail(error, TG_ERROR_INVALID,
                    "the app's subscription number %zu lacks its topic or its route",
                    found->count + 1);
    json_decref(list);
    return valid;
}

void tg_dapr_subscriptions_fini(tg_dapr_subscriptions *found)
{
    for (size_t i = 0; i < found->count; i++) {
        free(found->items[i].topic);
        tg_secret_free(found->items[i].handler);
    }
    free(found->items);
}

/* Asks again and again, on a loop of its own, until there is an answer. */
typedef struct inquiry {
    const tg_http_target *target;
    tg_loop *loop;
    tg_log log;
    tg_stream *stream; /* while it asks */
    tg_timer timer;    /* the request's timeout, or the wait before the next */
    tg_http_reply reply;
    unsigned failures;
} inquiry;

static void hang_up(inquiry *self)
{
    if (self->stream)
        tg_stream_abort(self->stream);
    self->stream = NULL;
    tg_timer_cancel(tg_loop_sched(self->loop), &self->timer);
}

static void ask_later(inquiry *self, const char *problem)
{
    hang_up(self);
    if (self->failures++ % FAILURES_PER_WARNING == 0)
        tg_log_write(&self->log, TG_LOG_WARNING, "handler_not_ready", "Receiving waits for %s: %s",
                     self->target->name, problem);
    tg_timer_after(tg_loop_sched(self->loop), &self->timer, ASK_AGAIN_NS);
}

static void conclude(inquiry *self)
{
    if (self->reply.status >= 500) {
        ask_later(self, "it answered 5xx");
        return;
    }
    hang_up(self);
    tg_loop_stop(self->loop);
}

static void on_data(void *context, tg_bytes bytes)
{
    inquiry *self = context;
    const tg_reply_state state = tg_http_reply_feed(&self->reply, bytes);
    if (state == TG_REPLY_COMPLETE)
        conclude(self);
    else if (state != TG_REPLY_PARTIAL)
        ask_later(self, "it did not answer in HTTP/1");
}

static void on_closed(void *context, const tg_error *error)
{
    inquiry *self = context;
    self->stream = NULL;
    if (!error && self->reply.ends_at_close)
        conclude(self);
    else
        ask_later(self, error ? error->text : "it closed the connection");
}

static void on_timer(tg_timer *timer)
{
    static const tg_stream_events events = {.data = on_data, .closed = on_closed};
    inquiry *self = TG_CONTAINER_OF(timer, inquiry, timer);
    if (self->stream) {
        ask_later(self, "no answer in time");
        return;
    }
    self->stream = tg_http_target_get(self->target, self->loop, &events, self);
    tg_http_reply_begin(&self->reply);
    tg_timer_after(tg_loop_sched(self->loop), timer, ANSWER_TIMEOUT_NS);
}

static bool inquire(inquiry *self, tg_error *error)
{
    tg_pool *resolver = tg_pool_new("tripgate-dns", 1);
    self->loop = tg_loop_new(&(tg_loop_config){.backend = TG_IO_EPOLL}, resolver, error);
    const bool is_open = self->loop && tg_loop_open(self->loop, NULL, error);
    if (is_open) {
        self->log.sched = tg_loop_sched(self->loop);
        on_timer(&self->timer);
        tg_loop_run(self->loop);
        tg_loop_close(self->loop);
    }
    tg_pool_free(resolver);
    tg_loop_free(self->loop);
    return is_open &&
           (self->reply.status / 100 == 2 ||
            tg_fail(error, TG_ERROR_INVALID,
                    "%s answered %u: give --handler the path to post to, and --source",
                    self->target->name, self->reply.status)) &&
           (!self->reply.is_body_cut ||
            tg_fail(error, TG_ERROR_INVALID, "the reply of %s is over 1MiB", self->target->name));
}

bool tg_dapr_subscriptions_fetch(tg_dapr_subscriptions *found, const tg_builtin_config *config,
                                 tg_log *log, tg_error *error)
{
    char *url = join(config->spec, "dapr/subscribe");
    tg_http_target *target = tg_http_target_new_get(url, config, error);
    inquiry self = {target, .log = *log, .timer.fire = on_timer, .reply.body_max = TG_REPLY_MAX};
    const bool done =
        target && inquire(&self, error) &&
        tg_dapr_subscriptions_read(found, config->spec, tg_buf_bytes(&self.reply.body), error);
    tg_http_reply_fini(&self.reply);
    tg_http_target_free(target);
    tg_secret_free(url);
    return done;
}
