/* The library as a program uses it: real threads, sockets and time. */
#include "fixture.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <unistd.h>

#define OPTIONS(...) ((const char *const[]){__VA_ARGS__, NULL})

TestSuite(library, .timeout = 90);

static tg_verdict check_message(tg_delivery *delivery, void *context)
{
    (void)context;
    const tg_message *message = tg_delivery_message(delivery);
    const tg_bytes id = tg_delivery_id(delivery).bytes;
    const bool whole = id.len == 12 && memcmp(id.data, "m-", 2) == 0 &&
                       tg_message_body(message).len == 1024 &&
                       tg_message_property(message, "property-1").type == TG_TYPE_STRING &&
                       strcmp(tg_delivery_source(delivery), "load") == 0;
    return whole ? TG_COMPLETE : TG_DEAD_LETTER;
}

static void *finish_elsewhere(void *delivery)
{
    tg_delivery_finish(delivery, check_message(delivery, NULL));
    return NULL;
}

static void start_thread(tg_delivery *delivery, void *context)
{
    (void)context;
    pthread_t thread;
    cr_assert_eq(pthread_create(&thread, NULL, finish_elsewhere, delivery), 0);
    pthread_detach(thread);
}

static void start_and_finish(tg_delivery *delivery, void *context)
{
    tg_delivery_finish(delivery, check_message(delivery, context));
}

Test(library, every_kind_of_handler_settles_everything_on_both_backends)
{
    const tg_handler handlers[] = {{.run_inline = check_message},
                                   {.run_blocking = check_message},
                                   {.start_async = start_and_finish},
                                   {.start_async = start_thread}};
    for (size_t i = 0; i < 8; i++) {
        fixture f;
        fixture_open(&f, 500, i % 3 ? "--plain" : "",
                     OPTIONS("io", i % 2 ? "epoll" : "auto", "cores", "2", "prefetch", "50"));
        tg_receiver_handle(f.receiver, NULL, handlers[i / 2]);
        cr_assert_eq(fixture_run(&f), 0, "case %zu", i);
        cr_assert(f.events[TG_EVENT_RECEIVED] == 500 && f.events[TG_EVENT_COMPLETED] == 500);
    }
}

static tg_verdict reject(tg_delivery *delivery, void *context)
{
    (void)context;
    return tg_delivery_fail(delivery, TG_DEAD_LETTER, "Poison", "it is marked so");
}

Test(library, routes_by_event_type)
{
    fixture f;
    fixture_open(&f, 100, "--poison-every 10", OPTIONS("event-type-property", "poison"));
    tg_receiver_handle(f.receiver, "true", (tg_handler){.run_blocking = reject});
    tg_receiver_handle(f.receiver, NULL, (tg_handler){.run_inline = check_message});
    cr_assert_eq(fixture_run(&f), 0);
    cr_assert(f.events[TG_EVENT_DEAD_LETTERED] == 10 && f.events[TG_EVENT_FAILED] == 10);
}

static void keep_reason(tg_event event, const tg_delivery *delivery, void *reason)
{
    if (event == TG_EVENT_DEAD_LETTERED)
        (void)snprintf(reason, 64, "%s", tg_delivery_cause(delivery)->kind);
}

Test(library, a_type_without_a_handler_is_dead_lettered)
{
    fixture f;
    char reason[64] = "";
    fixture_open(&f, 3, "--poison 3", OPTIONS("event-type-property", "property-1"));
    tg_receiver_handle(f.receiver, "VALUE-1", (tg_handler){.run_inline = check_message});
    tg_receiver_observe(f.receiver, keep_reason, reason);
    cr_assert_eq(fixture_run(&f), 0);
    cr_assert_str_eq(reason, "NoHandler");
}

typedef struct layer {
    char *trace;
    char name;
    unsigned refusals;
} layer;

static void note(char *trace, char mark)
{
    trace[strlen(trace)] = mark;
}

static bool enter(tg_delivery *delivery, tg_verdict *verdict, void *context)
{
    (void)delivery;
    layer *self = context;
    note(self->trace, self->name);
    *verdict = TG_RETRY;
    return self->refusals == 0 || self->refusals-- == 0;
}

static tg_verdict leave(tg_delivery *delivery, tg_verdict verdict, void *context)
{
    (void)delivery;
    const layer *self = context;
    note(self->trace, (char)(self->name - 'A' + 'a'));
    return verdict == TG_DEAD_LETTER ? TG_COMPLETE : verdict;
}

static tg_verdict note_and_reject(tg_delivery *delivery, void *trace)
{
    note(trace, '!');
    return reject(delivery, NULL);
}

static void count_openings(const tg_transition *transition, void *openings)
{
    *(atomic_uint *)openings += transition->to == TG_CIRCUIT_OPEN;
}

Test(library, middleware_nests_in_order_and_its_failures_are_not_counted)
{
    fixture f;
    char trace[32] = "";
    atomic_uint openings = 0;
    layer layers[] = {{trace, 'A', 0}, {trace, 'B', 1}, {trace, 'C', 0}};
    fixture_open(&f, 1, "--plain", OPTIONS("retry-delay", "1ms", "breaker-min-throughput", "1"));
    for (size_t i = 0; i < 3; i++)
        tg_receiver_use(f.receiver, (tg_middleware){enter, leave, &layers[i]});
    tg_receiver_handle(f.receiver, NULL,
                       (tg_handler){.run_blocking = note_and_reject, .context = trace});
    tg_breaker_observe(tg_receiver_breaker(f.receiver), count_openings, &openings);
    cr_assert_eq(fixture_run(&f), 0);
    cr_assert_str_eq(trace, "ABaABC!cba");
    cr_assert(openings == 0 && f.events[TG_EVENT_COMPLETED] == 1);
}

static tg_verdict fail_100_calls(tg_delivery *delivery, void *calls)
{
    if (++*(atomic_uint *)calls > 100)
        return TG_COMPLETE;
    (void)tg_delivery_fail(delivery, TG_RETRY, "Sql", "error 1205: deadlock");
    return tg_delivery_fail(delivery, TG_RETRY, "Save", "cannot save");
}

static bool is_deadlock(const tg_cause *cause, void *context)
{
    (void)context;
    return strstr(cause->text, "deadlock") != NULL;
}

Test(library, a_predicate_keeps_failures_from_the_breaker)
{
    fixture f;
    atomic_uint openings = 0, calls = 0;
    fixture_open(&f, 100, "--plain", OPTIONS("retry-delay", "10ms"));
    tg_receiver_handle(f.receiver, NULL,
                       (tg_handler){.run_inline = fail_100_calls, .context = &calls});
    tg_receiver_exclude(f.receiver, is_deadlock, NULL);
    tg_breaker_observe(tg_receiver_breaker(f.receiver), count_openings, &openings);
    cr_assert_eq(fixture_run(&f), 0);
    cr_assert(openings == 0 && f.events[TG_EVENT_FAILED] == 100);
}

typedef struct story {
    _Atomic uint64_t now_ns;
    atomic_bool recovered;
    char states[8];
} story;

static uint64_t read_story_clock(void *context)
{
    const story *s = context;
    return s->now_ns;
}

static tg_verdict fail_until_recovered(tg_delivery *delivery, void *context)
{
    (void)delivery;
    const story *s = context;
    return s->recovered ? TG_COMPLETE : TG_UNAVAILABLE;
}

static void skip_the_break(const tg_transition *transition, void *context)
{
    story *s = context;
    note(s->states, tg_circuit_name(transition->to)[0]);
    s->recovered = true;
    s->now_ns += transition->to == TG_CIRCUIT_OPEN ? transition->break_ns : 0;
}

Test(library, an_injected_clock_passes_a_break_of_an_hour_without_touching_the_connection)
{
    fixture f;
    story s = {0};
    fixture_open(&f, 50, "--plain", OPTIONS("breaker-break", "1h", "breaker-first-break", "off"));
    tg_receiver_set_clock(f.receiver, read_story_clock, &s);
    tg_receiver_handle(f.receiver, NULL,
                       (tg_handler){.run_inline = fail_until_recovered, .context = &s});
    tg_breaker_observe(tg_receiver_breaker(f.receiver), skip_the_break, &s);
    cr_assert_eq(fixture_run(&f), 0);
    cr_assert_str_eq(s.states, "OHC");
    cr_assert_eq(f.events[TG_EVENT_RECEIVED], 50);
}

static tg_verdict hang_on_first_attempt(tg_delivery *delivery, void *reason)
{
    if (tg_delivery_attempt(delivery) > 1)
        return TG_COMPLETE;
    while (tg_delivery_cancelled(delivery) == TG_CANCEL_NONE)
        usleep(1000);
    *(tg_cancel *)reason = tg_delivery_cancelled(delivery);
    return TG_CANCELLED;
}

Test(library, a_blocking_handler_is_cancelled_at_its_timeout_while_its_lock_is_kept)
{
    fixture f;
    tg_cancel reason = TG_CANCEL_NONE;
    fixture_open(&f, 1, "--lock-duration 2s",
                 OPTIONS("handler-timeout", "2500ms", "retry-delay", "1ms"));
    tg_receiver_handle(f.receiver, NULL,
                       (tg_handler){.run_blocking = hang_on_first_attempt, .context = &reason});
    cr_assert_eq(fixture_run(&f), 0);
    cr_assert(reason == TG_CANCEL_TIMEOUT && f.events[TG_EVENT_LOST] == 0);
}

static void *run_fixture(void *f)
{
    return fixture_run(f) == 0 ? f : NULL;
}

Test(library, two_receivers_share_a_process_and_leave_its_signals_alone)
{
    fixture f[2];
    pthread_t threads[2];
    for (size_t i = 0; i < 2; i++) {
        fixture_open(&f[i], 200, "--plain", NULL);
        tg_receiver_handle(f[i].receiver, NULL, (tg_handler){.run_inline = check_message});
    }
    for (size_t i = 0; i < 2; i++)
        cr_assert_eq(pthread_create(&threads[i], NULL, run_fixture, &f[i]), 0);
    for (size_t i = 0; i < 2; i++) {
        void *result = NULL;
        pthread_join(threads[i], &result);
        cr_assert_not_null(result);
    }
    static const int signals[] = {SIGTERM, SIGINT, SIGPIPE, SIGCHLD};
    for (size_t i = 0; i < sizeof signals / sizeof *signals; i++) {
        struct sigaction action;
        cr_assert(sigaction(signals[i], NULL, &action) == 0 && action.sa_handler == SIG_DFL);
    }
}

static tg_receiver *make(const char *const *pairs, tg_error *error)
{
    tg_options *options = tg_options_new();
    for (; *pairs; pairs += 2)
        cr_assert(tg_options_set(options, pairs[0], pairs[1], error), "%s", error->text);
    tg_receiver *receiver = tg_receiver_new(options, error);
    tg_options_free(options);
    return receiver;
}

Test(library, mistakes_are_named_before_anything_is_dialled)
{
#define PLAIN "url", "amqp://127.0.0.1:1"
#define BUS                                                                                        \
    "connection-string",                                                                           \
        "Endpoint=sb://127.0.0.1:1;SharedAccessKeyName=a;SharedAccessKey=b;EntityPath=q"
    const struct {
        const char *const *options;
        const char *text;
    } cases[] = {
        {OPTIONS(PLAIN), "--source is required"},
        {OPTIONS(PLAIN, "source", "q"), "--dead-letter-address"},
        {OPTIONS(PLAIN, "source", "q", "dead-letter-address", "q"), "also a source"},
        {OPTIONS(PLAIN, "source", "q", "sessions", "on"), "needs Service Bus"},
        {OPTIONS(BUS, "source", "queue"), "EntityPath"},
        {OPTIONS(BUS, "session", "s", "retry-queue", "r"), "lose its place"},
    };
    tg_error error;
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        cr_assert_null(make(cases[i].options, &error));
        cr_assert(error.code == TG_ERROR_INVALID && strstr(error.text, cases[i].text), "%s",
                  error.text);
    }
    for (int with_empty_handler = 0; with_empty_handler < 2; with_empty_handler++) {
        tg_receiver *receiver = make(OPTIONS(BUS), &error);
        if (with_empty_handler)
            tg_receiver_handle(receiver, NULL, (tg_handler){0});
        cr_assert(!tg_receiver_run(receiver, &error) && strstr(error.text, "handler"));
        tg_receiver_free(receiver);
    }
}
