/* Passes the library every struct that crosses the API with its size, and prints what came of each
 * step. library.test.mjs builds this with older and newer headers than the library's.
 *
 * Each struct ends where an inaccessible page begins, so the program crashes if the library touches
 * one byte more than the program has. Functions whose inline form would copy the struct to the
 * stack are called in their _sized form. It takes the options of `tripgate run`, with --config. */
#include <tripgate/tripgate.h>

#include <inttypes.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    MESSAGES = 3
};

static void *guarded(size_t size, int fill)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE);
    char *pages = mmap(NULL, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (size > page || pages == MAP_FAILED || mprotect(pages + page, page, PROT_NONE) != 0)
        abort();
    return memset(pages + page - size, fill, size);
}

#define INPUT(type) ((type *)guarded(sizeof(type), 0))
#define OUTPUT(type) ((type *)guarded(sizeof(type), 0xff))

/* The newer headers end each struct with `added_later`, which the library must set to zero. */
#ifdef NEWER_HEADERS
#define ADDED(output) ((output)->added_later)
#else
#define ADDED(output) 0
#endif

static void report(const char *step, bool ok, uint64_t result, const tg_error *error)
{
    if (ok)
        printf("%s: %" PRIu64 "\n", step, result);
    else
        printf("%s: %s\n", step, error->text);
}

static void use_breaker(void)
{
    tg_error error;
    tg_breaker_config *config = OUTPUT(tg_breaker_config);
    tg_breaker_defaults_sized(config, sizeof *config);
    report("default probes", true, config->probes + ADDED(config), NULL);
    config->break_ns = 7 * TG_SECOND;
    config->break_jitter = 0;
    config->min_throughput = 1;
    tg_breaker *breaker = tg_breaker_new("billing", config, 1, &error);
    tg_breaker_status *status = OUTPUT(tg_breaker_status);
    tg_ticket ticket;
    if (breaker && tg_breaker_admit(breaker, 0, &ticket)) {
        tg_breaker_record(breaker, 0, &ticket, TG_OUTCOME_FAILURE, 1, 0);
        tg_breaker_inspect_sized(breaker, 0, status, sizeof *status);
    }
    report("break", breaker, status->open_until_ns / TG_SECOND, &error);
    tg_breaker_free(breaker);
}

static bool count_message(const tg_message *message, void *count)
{
    (void)message;
    ++*(uint64_t *)count;
    return true;
}

static void send_and_peek(tg_client *client)
{
    static const char *const ids[MESSAGES] = {"a", "b", "c"};
    tg_outgoing *messages = guarded(MESSAGES * sizeof *messages, 0);
    for (size_t i = 0; i < MESSAGES; i++)
        messages[i].id = ids[i];
    tg_error error;
    uint64_t count = 0;
    bool ok = tg_client_send(client, NULL, messages, MESSAGES, &count, &error);
    report("sent", ok, count, &error);

    tg_selection *selection = INPUT(tg_selection);
    selection->id = "c";
    count = 0;
    ok = tg_client_peek(client, selection, count_message, &count, &error);
    report("peeked", ok, count, &error);
}

static tg_verdict complete(tg_delivery *delivery, void *context)
{
    (void)delivery;
    return context ? TG_COMPLETE : TG_DISCARD;
}

static tg_verdict reverse(tg_delivery *delivery, tg_verdict verdict, void *context)
{
    (void)delivery;
    (void)context;
    return verdict == TG_COMPLETE ? TG_DEAD_LETTER : TG_COMPLETE;
}

static void stop_after_all(tg_event event, const tg_delivery *delivery, void *route)
{
    static atomic_uint ended;
    (void)delivery;
    if ((event == TG_EVENT_DEAD_LETTERED || event == TG_EVENT_COMPLETED) && ++ended == MESSAGES)
        tg_receiver_stop(route);
}

/* Messages are dead-lettered only if the handler gets its context, and the middleware runs. */
static void set_up(tg_receiver *route, void *context)
{
    tg_handler *handler = INPUT(tg_handler);
    *handler = (tg_handler){.run_blocking = complete, .context = route};
    tg_receiver_handle_sized(route, NULL, handler, sizeof *handler);
    tg_middleware *middleware = INPUT(tg_middleware);
    middleware->after = reverse;
    tg_receiver_use_sized(route, middleware, sizeof *middleware);
    tg_receiver_observe(route, stop_after_all, route);
    (void)context;
}

static void read_status(tg_receiver *route, void *status)
{
    tg_receiver_status_sized(route, status, sizeof(tg_status));
}

static void receive(const tg_options *options)
{
    tg_error error;
    tg_router *router = tg_router_load(options, set_up, NULL, &error);
    tg_reload *reload = OUTPUT(tg_reload);
    tg_status *status = OUTPUT(tg_status);
    const bool ok =
        router && tg_router_reload(router, reload, &error) && tg_router_run(router, &error);
    if (ok)
        tg_router_each(router, read_status, status);
    report("dead-lettered", ok, status->dead_lettered + reload->removed, &error);
    tg_router_free(router);
}

static bool confirm(const char *address, const tg_sweep_tally *tally, void *count)
{
    (void)address;
    *(uint64_t *)count += tally->selected;
    return true;
}

static void sweep_dead_letters(tg_client *client)
{
    tg_error error;
    uint64_t count = 0;
    bool ok =
        tg_client_peek_dead_letters(client, INPUT(tg_selection), count_message, &count, &error);
    report("dead letters", ok, count, &error);

    tg_sweep *sweep = INPUT(tg_sweep);
    *sweep = (tg_sweep){.selection.id = "b", .confirm = confirm, .context = &count};
    tg_sweep_tally *tally = OUTPUT(tg_sweep_tally);
    count = 0;
    ok = tg_client_replay(client, NULL, sweep, tally, &error);
    report("replayed", ok, tally->done, &error);
    sweep->selection.id = NULL;
    ok = tg_client_purge(client, sweep, tally, &error);
    report("purged", ok, tally->done, &error);
    report("confirmed", true, count + ADDED(tally), NULL);
}

static void ask_nimbus(tg_options *options)
{
    tg_nimbus_request *request = INPUT(tg_nimbus_request);
    *request = (tg_nimbus_request){
        .action = TG_NIMBUS_SKIP_EVENT, .session_id = "s", .event_id = "e", .event_type = "Filed"};
    tg_error error;
    tg_client *client = tg_options_set(options, "nimbus-endpoint", "billing", &error)
                            ? tg_client_new(options, &error)
                            : NULL;
    report("requested", client && tg_client_nimbus_request(client, request, &error), 1, &error);
    tg_client_free(client);
}

int main(int argc, char **argv)
{
    use_breaker();
    tg_option_info *info = OUTPUT(tg_option_info);
    report("described", true, tg_option_describe(0, info) && *info->name && !ADDED(info), NULL);

    tg_error error;
    tg_options *options = tg_options_new();
    tg_config *config = tg_options_parse(options, argc - 1, argv + 1, &error)
                            ? tg_config_read(options, &error)
                            : NULL;
    tg_client *client =
        config ? tg_client_new(tg_config_route_at(config, 0)->options, &error) : NULL;
    if (client) {
        send_and_peek(client);
        receive(options);
        sweep_dead_letters(client);
        ask_nimbus(options);
    } else {
        (void)fprintf(stderr, "%s\n", error.text);
    }
    tg_client_free(client);
    tg_config_free(config);
    tg_options_free(options);
    return !client;
}
