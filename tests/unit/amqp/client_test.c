/* The client and the sender, over a transport that leads to our server. */
#include "amqp/sender.h"
#include "endpoint.h"

#define TIMEOUT_NS TG_MINUTE

static tg_amqp_client *client;
static tg_amqp_sender *sender;
static endpoint server;
static tg_buf to_server, log_text;
static tg_log test_log;
static int dials, hang_ups, closes;
static tg_error last_change;
static tg_list authorizing;
static tg_amqp_conn *authorized_conn;

static void dial(tg_amqp_transport *transport)
{
    (void)transport;
    dials++;
}

static void send_bytes(tg_amqp_transport *transport, tg_buf *bytes)
{
    (void)transport;
    tg_buf_move(&to_server, bytes);
}

static void hang_up(tg_amqp_transport *transport)
{
    (void)transport;
    hang_ups++;
}

static void authorize(tg_amqp_authorizer *authorizer, tg_amqp_conn *conn, tg_amqp_waiter *waiter)
{
    (void)authorizer;
    cr_assert(tg_amqp_conn_is_open(conn));
    authorized_conn = conn;
    tg_list_append(&authorizing, &waiter->node);
}

static void reset(tg_amqp_authorizer *authorizer, tg_list *waiters)
{
    (void)authorizer;
    for (tg_list *node; (node = tg_list_pop(&authorizing));)
        tg_list_append(waiters, node);
}

static void on_log(const tg_log_record *record, void *context)
{
    (void)context;
    tg_buf_printf(&log_text, "%s\n", record->text);
}

static void on_changed(void *context, const tg_error *error)
{
    (void)context;
    last_change = error ? *error : (tg_error){0};
}

static void on_client_closed(void *context)
{
    (void)context;
    closes++;
}

static void start(bool with_authorizer)
{
    static tg_amqp_transport transport = {dial, send_bytes, hang_up};
    static tg_amqp_authorizer authorizer = {authorize, reset};
    world_start();
    tg_list_init(&authorizing);
    test_log = (tg_log){.sched = &world.sched, .sink = on_log};
    client = tg_amqp_client_new(&(tg_amqp_client_config){
        .sched = &world.sched,
        .log = &test_log,
        .transport = &transport,
        .authorizer = with_authorizer ? &authorizer : NULL,
        .peer = "broker.test:5672",
        .timeout_ns = TIMEOUT_NS,
        .retry_delay_ns = 800 * TG_MILLISECOND,
        .retry_max_delay_ns = TG_MINUTE,
        .changed = on_changed,
    });
    sender = tg_amqp_sender_new(client, "queue");
    cr_assert_eq(dials, 0);
    end_turn();
    cr_assert_eq(dials, 1);
}

static void stop(void)
{
    tg_amqp_sender_free(sender);
    tg_amqp_client_free(client);
    endpoint_stop(&server);
    tg_buf_fini(&to_server);
    tg_buf_fini(&log_text);
    world_stop();
}

TestSuite(client, .fini = stop);
TestSuite(sender, .fini = stop);

static void talk(void)
{
    for (end_turn(); to_server.len + server.output.len > 0; end_turn()) {
        endpoint_feed(&server, &to_server, 0);
        if (server.output.len > 0)
            tg_amqp_client_transport_data(client, tg_buf_bytes(&server.output));
        server.output.len = 0;
    }
}

static void answer_dial(void)
{
    endpoint_stop(&server);
    to_server.len = 0;
    server.defer_grants = true;
    endpoint_serve(&server, (tg_amqp_conn_config){0});
    tg_amqp_client_transport_connected(client);
    talk();
    cr_assert(server.opened && last_change.code == 0);
}

/* Returns the milliseconds until the next dial. */
static uint64_t drop(void)
{
    tg_amqp_client_transport_lost(client, &(tg_error){TG_ERROR_NETWORK, "connection refused"});
    uint64_t waited_ms = 0;
    for (const int before = dials; dials == before; waited_ms += 10) {
        cr_assert_lt(waited_ms, 100000);
        virtual_time_advance(&world, 10 * TG_MILLISECOND);
    }
    return waited_ms;
}

#define assert_between(value, low, high) cr_assert((value) >= (low) && (value) <= (high))

Test(client, backs_off_from_under_a_second_to_a_minute)
{
    start(false);
    for (uint64_t base_ms = 800; base_ms < 1000000; base_ms *= 2) {
        const uint64_t waited_ms = drop();
        assert_between(waited_ms, TG_MIN(base_ms, 48000), TG_MIN(base_ms * 5 / 4, 60000));
    }
    assert_contains(log_text.data,
                    "Cannot connect to broker.test:5672: connection refused. Trying again in ");
    cr_assert(last_change.code == TG_ERROR_NETWORK && hang_ups == 0);
}

Test(client, starts_afresh_only_after_a_stable_connection)
{
    start(false);
    drop();
    answer_dial();
    assert_contains(log_text.data, "Connected to broker.test:5672");
    cr_assert_geq(drop(), 1600);
    assert_contains(log_text.data, "Lost the connection to broker.test:5672: connection refused");
    answer_dial();
    virtual_time_advance(&world, 10 * TG_MINUTE);
    cr_assert_leq(drop(), 1000);
}

Test(client, one_timeout_covers_the_dial_and_the_handshake)
{
    start(false);
    virtual_time_advance(&world, TIMEOUT_NS);
    cr_assert(last_change.code == TG_ERROR_TIMEOUT && hang_ups == 1);
    virtual_time_advance(&world, TIMEOUT_NS / 2);
    tg_amqp_client_transport_connected(client);
    virtual_time_advance(&world, TIMEOUT_NS / 2 + TG_SECOND);
    cr_assert_eq(hang_ups, 2);
    assert_contains(last_change.text, "handshake");
}

Test(client, closes_in_order_and_dials_no_more)
{
    start(false);
    answer_dial();
    tg_amqp_client_close(client, on_client_closed);
    end_turn();
    cr_assert_eq(closes, 0);
    talk();
    virtual_time_advance(&world, 10 * TG_MINUTE);
    cr_assert(closes == 1 && hang_ups == 1 && dials == 1 && server.closed);
    cr_assert_eq(last_change.code, 0);
}

Test(client, closes_while_it_dials)
{
    start(false);
    tg_amqp_client_close(client, on_client_closed);
    cr_assert_eq(closes, 0);
    virtual_time_advance(&world, 10 * TG_MINUTE);
    cr_assert(closes == 1 && hang_ups == 1 && dials == 1);
}

typedef struct result {
    int calls;
    tg_error error;
} result;

static void on_sent(void *context, const tg_error *error)
{
    result *outcome = context;
    outcome->calls++;
    if (error)
        outcome->error = *error;
}

static tg_amqp_send *send_one(size_t size, result *outcome)
{
    tg_buf message = pattern(size, size);
    tg_amqp_send *send = tg_amqp_sender_send(sender, &message, on_sent, outcome);
    cr_assert(message.len == 0 && outcome->calls == 0);
    tg_buf_fini(&message);
    return send;
}

static probe *grant(uint32_t credit)
{
    talk();
    probe *link = server.newest;
    cr_assert_str_eq(link->remote.target.data, "queue");
    tg_amqp_link_grant(link->link, &(tg_amqp_attach){.max_message_size = 100});
    tg_amqp_link_set_credit(link->link, credit);
    talk();
    return link;
}

/* Lets the server refuse one attach, `after_ns` from now. True if the connection outlives that. */
static bool survives_refusal(uint64_t after_ns, const char *condition, const char *description)
{
    virtual_time_advance(&world, after_ns);
    if (server.closed)
        answer_dial();
    result outcome = {0};
    send_one(1, &outcome);
    talk();
    for (tg_list *node; (node = tg_list_pop(&authorizing));) {
        tg_amqp_waiter *waiter = TG_CONTAINER_OF(node, tg_amqp_waiter, node);
        waiter->ready(waiter, authorized_conn, NULL);
    }
    talk();
    tg_amqp_link_close(server.newest->link,
                       &(tg_amqp_fault){.condition = tg_bytes_of(condition),
                                        .description = tg_bytes_of(description)});
    talk();
    cr_assert_eq(outcome.calls, 1);
    return !server.closed;
}

static unsigned internal_errors_until_reconnect(uint64_t apart_ns)
{
    unsigned count = 1;
    while (count < 20 && survives_refusal(apart_ns, "amqp:internal-error", "try later"))
        count++;
    return count;
}

Test(client, reconnects_when_links_keep_failing_and_less_often_if_that_does_not_help)
{
    start(true);
    answer_dial();
    cr_assert_eq(internal_errors_until_reconnect(10 * TG_SECOND), 3);
    assert_contains(last_change.text, "amqp:internal-error: try later");
    cr_assert_eq(internal_errors_until_reconnect(10 * TG_SECOND), 6);
}

Test(client, links_that_fail_together_or_seldom_cost_no_connection)
{
    start(true);
    answer_dial();
    cr_assert_eq(internal_errors_until_reconnect(0), 20);
    cr_assert_eq(internal_errors_until_reconnect(10 * TG_MINUTE), 20);
}

Test(client, failing_links_cost_no_connection_on_other_brokers)
{
    start(false);
    answer_dial();
    cr_assert_eq(internal_errors_until_reconnect(10 * TG_SECOND), 20);
}

Test(client, reconnects_at_once_when_cbs_is_said_to_be_open_already)
{
    start(true);
    answer_dial();
    cr_assert(survives_refusal(0, "amqp:not-allowed", "The entity requires sessions."));
    cr_assert_not(survives_refusal(0, "amqp:not-allowed",
                                   "A link to connection '3' $cbs node has already been opened."));
    virtual_time_advance(&world, 2 * TG_SECOND);
    cr_assert_eq(dials, 2);
}

Test(sender, keeps_order_within_credit_and_reports_each_outcome)
{
    start(false);
    result results[5] = {0};
    send_one(1, &results[0]);
    send_one(101, &results[1]);
    send_one(2, &results[2]);
    send_one(100, &results[3]);
    send_one(3, &results[4]);
    answer_dial();
    const probe *link = grant(2);
    cr_assert_eq(link->message_count, 2);
    cr_assert_eq(results[1].error.code, TG_ERROR_NOT_ALLOWED);
    tg_amqp_link_set_credit(link->link, 2);
    talk();
    cr_assert(probe_message(link, 1)->size == 2 && probe_message(link, 2)->size == 100);
    probe_settle(link, 0, TG_AMQP_ACCEPTED);
    probe_propose(link, 1, TG_AMQP_ACCEPTED, 1);
    probe_settle(link, 2, TG_AMQP_RELEASED);
    tg_amqp_link_settle(
        link->link, 3,
        &(tg_amqp_outcome){.state = TG_AMQP_REJECTED,
                           .fault.condition = TG_LITERAL("com.microsoft:server-busy")});
    talk();
    cr_assert(results[0].error.code == 0 && results[2].error.code == 0 && link->outcome_count == 1);
    cr_assert_eq(results[3].error.code, TG_ERROR_BROKER);
    cr_assert_eq(results[4].error.code, TG_ERROR_THROTTLED);
    virtual_time_advance(&world, 2 * TIMEOUT_NS);
    for (size_t i = 0; i < TG_COUNT_OF(results); i++)
        cr_assert_eq(results[i].calls, 1);
}

Test(sender, a_detach_fails_what_is_pending_and_the_next_send_attaches_again)
{
    start(false);
    answer_dial();
    cr_assert_null(server.newest);
    result results[3] = {0};
    send_one(1, &results[0]);
    send_one(2, &results[1]);
    tg_amqp_link_close(grant(1)->link,
                       &(tg_amqp_fault){.condition = TG_LITERAL("amqp:link:detach-forced")});
    talk();
    assert_contains(results[0].error.text, "detach-forced");
    assert_contains(results[1].error.text, "detach-forced");
    send_one(3, &results[2]);
    cr_assert_eq(probe_message(grant(5), 0)->size, 3);
    drop();
    cr_assert(results[2].calls == 1 && results[2].error.code == TG_ERROR_NETWORK);
}

Test(sender, each_send_has_its_own_timeout_and_a_late_answer_is_harmless)
{
    start(false);
    answer_dial();
    result results[3] = {0};
    send_one(1, &results[0]);
    const probe *link = grant(2);
    virtual_time_advance(&world, TIMEOUT_NS / 2);
    send_one(2, &results[1]);
    send_one(3, &results[2]);
    talk();
    virtual_time_advance(&world, TIMEOUT_NS / 2);
    cr_assert(results[0].error.code == TG_ERROR_TIMEOUT && results[1].calls == 0);
    probe_settle(link, 0, TG_AMQP_ACCEPTED);
    probe_settle(link, 1, TG_AMQP_ACCEPTED);
    talk();
    virtual_time_advance(&world, TIMEOUT_NS / 2);
    cr_assert(results[0].calls == 1 && results[1].calls == 1 && results[1].error.code == 0);
    assert_contains(results[2].error.text, "no credit");
}

Test(sender, a_link_that_answers_nothing_is_replaced)
{
    start(false);
    answer_dial();
    result results[2] = {0};
    send_one(1, &results[0]);
    const probe *silent = grant(5);
    virtual_time_advance(&world, TIMEOUT_NS);
    send_one(2, &results[1]);
    cr_assert(probe_message(grant(5), 0)->size == 2 && silent->closed);
}

Test(sender, a_cancelled_send_is_not_reported)
{
    start(false);
    answer_dial();
    result outcome = {0};
    tg_amqp_send *on_its_way = send_one(1, &outcome);
    tg_amqp_send *queued = send_one(2, &outcome);
    const probe *link = grant(1);
    tg_amqp_send_cancel(on_its_way);
    tg_amqp_send_cancel(queued);
    probe_settle(link, 0, TG_AMQP_ACCEPTED);
    tg_amqp_link_set_credit(link->link, 5);
    talk();
    virtual_time_advance(&world, 2 * TIMEOUT_NS);
    cr_assert(outcome.calls == 0 && link->message_count == 1);
}

Test(sender, waits_for_the_authorizer_across_connections_and_takes_its_refusal)
{
    start(true);
    answer_dial();
    result outcome = {0};
    send_one(1, &outcome);
    talk();
    cr_assert(!tg_list_empty(&authorizing) && !server.newest);
    drop();
    cr_assert(tg_list_empty(&authorizing) && outcome.calls == 0);
    answer_dial();
    tg_amqp_waiter *waiter = TG_CONTAINER_OF(tg_list_pop(&authorizing), tg_amqp_waiter, node);
    cr_assert_str_eq(waiter->address, "queue");
    waiter->ready(waiter, NULL, &(tg_error){TG_ERROR_RIGHTS, "no Send right"});
    cr_assert_eq(outcome.error.code, TG_ERROR_RIGHTS);
}
