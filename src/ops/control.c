#include "ops/control.h"

#include "base/units.h"
#include "io/http_server.h"
#include "io/private_socket.h"
#include "ops/held_json.h"
#include "ops/status_json.h"

#include <inttypes.h>
#include <stdlib.h>

struct tg_control {
    tg_router *router;
    tg_roster *roster;
    tg_private_socket socket;
    tg_http_server *http;
};

/* An operator's command, and the routes that it applies to. The roster is locked meanwhile. */
typedef struct order {
    const tg_roster *roster;
    tg_monitor *const *routes;
    size_t count;
    bool names_route;
    const char *argument; /* what follows the command in the path */
} order;

/* Appends the answer's JSON, or fails. */
typedef bool (*command_fn)(const order *self, tg_buf *out, tg_error *error);

static bool show_status(const order *self, tg_buf *out, tg_error *error)
{
    (void)error;
    tg_status_write_json(self->roster, self->names_route ? self->routes[0] : NULL, out);
    return true;
}

static bool pause_routes(const order *self, tg_buf *out, tg_error *error)
{
    for (size_t i = 0; i < self->count; i++)
        tg_receiver_pause(self->routes[i]->receiver);
    return show_status(self, out, error);
}

static bool resume(const order *self, tg_buf *out, tg_error *error)
{
    for (size_t i = 0; i < self->count; i++)
        tg_receiver_resume(self->routes[i]->receiver);
    return show_status(self, out, error);
}

static bool reset(const order *self, tg_buf *out, tg_error *error)
{
    for (size_t i = 0; i < self->count; i++) {
        tg_receiver *receiver = self->routes[i]->receiver;
        tg_breaker_reset(tg_receiver_breaker(receiver), tg_receiver_now(receiver));
    }
    return show_status(self, out, error);
}

/* Fails unless a single route is addressed, so that a forgotten --route cannot give up messages or
 * change the concurrency on every route. */
static bool is_for_one(const order *self, tg_error *error)
{
    return self->count == 1 || tg_fail(error, TG_ERROR_INVALID,
                                       "there are %zu routes: name one with --route", self->count);
}

static bool set_concurrency(const order *self, tg_buf *out, tg_error *error)
{
    uint64_t count = 0;
    return is_for_one(self, error) && tg_count_parse(tg_bytes_of(self->argument), &count, error) &&
           tg_receiver_set_concurrency(self->routes[0]->receiver,
                                       (uint32_t)TG_MIN(count, UINT32_MAX), error) &&
           show_status(self, out, error);
}

static bool list_held(const order *self, tg_buf *out, tg_error *error)
{
    uint64_t limit = 0;
    if (!tg_count_parse(tg_bytes_of(self->argument), &limit, error))
        return false;
    tg_held_write_json(self->routes, self->count, limit, out);
    return true;
}

/* What follows `prefix`, or NULL. Only a prefix that ends in a slash may be followed by more. */
static const char *argument_of(const char *path, const char *prefix)
{
    const size_t length = strlen(prefix);
    const bool matches =
        strncmp(path, prefix, length) == 0 && (prefix[length - 1] == '/' || !path[length]);
    return matches ? path + length : NULL;
}

static bool give_up(const order *self, tg_buf *out, tg_error *error)
{
    static const char *const prefixes[] = {[TG_SELECT_ALL] = "all",
                                           [TG_SELECT_ID] = "id/",
                                           [TG_SELECT_SESSION] = "session/",
                                           [TG_SELECT_KIND] = "kind/"};
    if (!is_for_one(self, error))
        return false;
    tg_receiver *receiver = self->routes[0]->receiver;
    for (tg_selector selector = 0; selector < TG_COUNT_OF(prefixes); selector++) {
        const char *typed = argument_of(self->argument, prefixes[selector]);
        if (!typed || (selector != TG_SELECT_ALL && !*typed))
            continue;
        char *text = tg_held_unescaped(receiver, selector, typed);
        tg_buf_printf(out, "{\"covered\":%" PRIu64 ",\"dead_letters\":%s}\n",
                      tg_receiver_give_up(receiver, selector, text),
                      self->routes[0]->team->policy->nimbus_endpoint ? "false" : "true");
        free(text);
        return true;
    }
    return tg_fail(error, TG_ERROR_INVALID, "/give-up/ takes all, id/ID, session/ID or kind/KIND");
}

static void conclude(bool done, const tg_error *error, tg_http_answer *answer)
{
    if (done) {
        answer->content_type = "application/json";
        return;
    }
    answer->status = 400;
    tg_buf_printf(&answer->body, "%s\n", error->text);
}

static void obey(order *self, const char *method, const char *path, tg_http_answer *answer)
{
    static const struct {
        const char *method, *path;
        command_fn run;
    } commands[] = {
        {"GET", "/status", show_status},  {"GET", "/held/", list_held},
        {"POST", "/pause", pause_routes}, {"POST", "/resume", resume},
        {"POST", "/reset", reset},        {"POST", "/concurrency/", set_concurrency},
        {"POST", "/give-up/", give_up},
    };
    for (size_t i = 0; i < TG_COUNT_OF(commands); i++) {
        self->argument = argument_of(path, commands[i].path);
        if (!self->argument)
            continue;
        tg_error error;
        if (tg_http_allows(method, commands[i].method, answer))
            conclude(commands[i].run(self, &answer->body, &error), &error, answer);
        return;
    }
    answer->status = 404;
    tg_buf_printf(&answer->body,
                  "there are /status, /held/N, /pause, /resume, /reset, /concurrency/N and "
                  "/give-up/WHICH, each also after /routes/NAME; and /reload\n");
}

static void address(const tg_roster *roster, const char *method, const char *path,
                    tg_http_answer *answer)
{
    order self = {.roster = roster, .routes = roster->routes, .count = roster->count};
    const char *name = argument_of(path, "/routes/");
    tg_error error;
    if (name) {
        path = name + strcspn(name, "/");
        self =
            (order){roster, tg_roster_find(roster, (tg_bytes){name, (size_t)(path - name)}, &error),
                    1, true, NULL};
    }
    if (name && !self.routes)
        conclude(false, &error, answer);
    else
        obey(&self, method, path, answer);
}

static void reload(const tg_control *control, tg_http_answer *answer)
{
    tg_reload outcome;
    tg_error error;
    const bool done = tg_router_reload(control->router, &outcome, &error);
    if (done)
        tg_buf_printf(&answer->body,
                      "{\"added\":%u,\"changed\":%u,\"removed\":%u,\"unchanged\":%u}\n",
                      outcome.added, outcome.changed, outcome.removed, outcome.unchanged);
    conclude(done, &error, answer);
}

static void serve(void *context, const char *method, const char *path, tg_http_answer *answer)
{
    const tg_control *control = context;
    if (strcmp(path, "/reload") == 0) {
        if (tg_http_allows(method, "POST", answer))
            reload(control, answer);
        return;
    }
    tg_roster_lock(control->roster);
    address(control->roster, method, path, answer);
    tg_roster_unlock(control->roster);
}

tg_control *tg_control_new(const char *path, tg_router *router, tg_roster *roster, tg_error *error)
{
    tg_control *control = TG_NEW(tg_control);
    control->router = router;
    control->roster = roster;
    tg_error cause;
    const int fd = tg_private_socket_listen(&control->socket, path, &cause);
    if (fd >= 0 && (control->http = tg_http_server_new(fd, serve, control, &cause)))
        return control;
    (void)tg_fail(error, cause.code, "--control: cannot listen on %s: %s", path, cause.text);
    tg_control_free(control);
    return NULL;
}

void tg_control_free(tg_control *control)
{
    if (!control)
        return;
    tg_http_server_free(control->http);
    tg_private_socket_remove(&control->socket);
    free(control);
}
