/* Both of our ends against Proton's own engine, in memory. */
#include "amqp/encode.h"
#include "endpoint.h"

#include <proton/connection_driver.h>
#include <proton/engine.h>
#include <proton/sasl.h>

enum {
    COUNT = 60,
    PIECE_MAX = 700
};

static endpoint ours;
static pn_connection_driver_t proton;
static pn_link_t *proton_link;
static pn_delivery_t *proton_deliveries[COUNT];
static size_t proton_received;
static tg_buf proton_payload;

static size_t size_of(size_t index)
{
    return index % 3 == 0 ? index * 400 : index;
}

static void proton_receive(pn_delivery_t *delivery)
{
    const size_t pending = pn_delivery_pending(delivery);
    const ssize_t size =
        pn_link_recv(proton_link, tg_buf_reserve(&proton_payload, pending), pending);
    proton_payload.len += size > 0 ? (size_t)size : 0;
    if (pn_delivery_partial(delivery))
        return;
    cr_assert_eq(tg_bytes_hash(tg_buf_bytes(&proton_payload), 0),
                 pattern_hash(size_of(proton_received), proton_received + 1));
    proton_payload.len = 0;
    proton_deliveries[proton_received++] = delivery;
    pn_link_advance(proton_link);
}

/* Proton agrees to whatever we open or close. */
static void proton_handle(pn_event_t *event)
{
    pn_link_t *link = pn_event_link(event);
    switch (pn_event_type(event)) {
    case PN_SESSION_REMOTE_OPEN:
        pn_session_set_incoming_capacity(pn_event_session(event), 2048);
        pn_session_open(pn_event_session(event));
        break;
    case PN_LINK_REMOTE_OPEN:
        if (pn_link_state(link) & PN_LOCAL_UNINIT) {
            pn_terminus_copy(pn_link_source(link), pn_link_remote_source(link));
            pn_terminus_copy(pn_link_target(link), pn_link_remote_target(link));
            pn_link_open(link);
        }
        proton_link = link;
        break;
    case PN_DELIVERY:
        if (pn_delivery_readable(pn_event_delivery(event)))
            proton_receive(pn_event_delivery(event));
        break;
    case PN_LINK_REMOTE_CLOSE:
        pn_link_close(link);
        break;
    case PN_SESSION_REMOTE_CLOSE:
        pn_session_close(pn_event_session(event));
        break;
    case PN_CONNECTION_REMOTE_CLOSE:
        pn_connection_close(proton.connection);
        break;
    case PN_TRANSPORT_ERROR:
        cr_assert_fail("Proton: %s",
                       pn_condition_get_description(pn_transport_condition(proton.transport)));
        break;
    default:
        break;
    }
}

static void proton_dispatch(void)
{
    for (pn_event_t *event; (event = pn_connection_driver_next_event(&proton));)
        proton_handle(event);
}

static void talk(void)
{
    for (bool busy = true; busy;) {
        end_turn();
        busy = ours.output.len > 0;
        for (size_t at = 0; at < ours.output.len; proton_dispatch()) {
            const pn_rwbytes_t room = pn_connection_driver_read_buffer(&proton);
            const size_t size = TG_MIN(room.size, ours.output.len - at);
            cr_assert_gt(size, 0);
            memcpy(room.start, ours.output.data + at, size);
            pn_connection_driver_read_done(&proton, size);
            at += size;
        }
        ours.output.len = 0;
        proton_dispatch();
        const pn_bytes_t written = pn_connection_driver_write_buffer(&proton);
        tg_buf bytes = {0};
        tg_buf_append(&bytes, (tg_bytes){written.start, written.size});
        pn_connection_driver_write_done(&proton, written.size);
        endpoint_feed(&ours, &bytes, PIECE_MAX);
        tg_buf_fini(&bytes);
        busy |= written.size > 0;
    }
}

static void start(bool we_serve, bool sasl)
{
    world_start();
    cr_assert_eq(pn_connection_driver_init(&proton, NULL, NULL), 0);
    if (!we_serve)
        pn_transport_set_server(proton.transport);
    if (sasl)
        pn_sasl_allowed_mechs(pn_sasl(proton.transport), "ANONYMOUS");
    pn_transport_set_max_frame(proton.transport, 512);
    pn_connection_set_container(proton.connection, "proton");
    pn_data_fill(pn_connection_properties(proton.connection), "{sSsS}", "product", "qpid-cpp",
                 "version", "1.39.0");
    pn_data_fill(pn_connection_offered_capabilities(proton.connection), "@T[ss]", PN_SYMBOL,
                 "ANONYMOUS-RELAY", "SHARED-SUBS");
    pn_connection_open(proton.connection);
    (we_serve ? endpoint_serve
              : endpoint_start)(&ours, (tg_amqp_conn_config){.hostname = "broker.test",
                                                             .product = "tripgate",
                                                             .version = "7",
                                                             .max_frame_size = 8192,
                                                             .session_window = 3,
                                                             .idle_timeout_ns = TG_MINUTE});
    talk();
    cr_assert(ours.opened, "%s", ours.error.text);
    cr_assert_eq(pn_transport_get_remote_idle_timeout(proton.transport), 30000);
    cr_assert_eq(pn_transport_get_remote_max_frame(proton.transport), 8192);
}

static void stop(void)
{
    endpoint_stop(&ours);
    pn_connection_driver_destroy(&proton);
    tg_buf_fini(&proton_payload);
    world_stop();
}

TestSuite(proton_peer, .fini = stop);

static probe *proton_attaches(bool proton_receives)
{
    pn_session_t *session = pn_session(proton.connection);
    pn_session_set_incoming_capacity(session, 2048);
    pn_session_open(session);
    proton_link = proton_receives ? pn_receiver(session, "link") : pn_sender(session, "link");
    pn_terminus_set_address(pn_link_source(proton_link), "from");
    pn_terminus_set_address(pn_link_target(proton_link), "to");
    pn_link_set_rcv_settle_mode(proton_link, PN_RCV_SECOND);
    pn_link_open(proton_link);
    talk();
    cr_assert_str_eq(ours.newest->remote.source.data, "from");
    cr_assert_str_eq(ours.newest->remote.target.data, "to");
    cr_assert(ours.newest->remote.settle_second);
    return ours.newest;
}

static void close_in_order(probe *link)
{
    tg_amqp_link_close(link->link, &(tg_amqp_fault){.condition = TG_LITERAL("amqp:link:stolen"),
                                                    .description = TG_LITERAL("why")});
    talk();
    cr_assert(link->closed && link->error.code == 0);
    cr_assert_str_eq(pn_condition_get_description(pn_link_remote_condition(proton_link)), "why");
    tg_amqp_conn_close(ours.conn, NULL);
    talk();
    cr_assert(ours.closed && ours.error.code == 0);
}

static const struct {
    tg_amqp_state ours;
    uint64_t protons;
} outcomes[] = {
    {TG_AMQP_ACCEPTED, PN_ACCEPTED}, {TG_AMQP_ACCEPTED, PN_ACCEPTED},
    {TG_AMQP_RELEASED, PN_RELEASED}, {TG_AMQP_REJECTED, PN_REJECTED},
    {TG_AMQP_MODIFIED, PN_MODIFIED},
};

static void we_receive(probe *link)
{
    tg_amqp_link_set_credit(link->link, COUNT + 5);
    talk();
    cr_assert_eq(pn_link_credit(proton_link), COUNT + 5);
    for (size_t i = 0; i < COUNT; i++) {
        tg_buf bytes = pattern(size_of(i), i);
        proton_deliveries[i] = pn_delivery(proton_link, pn_dtag((const char *)&i, sizeof i));
        pn_link_send(proton_link, bytes.data, bytes.len);
        pn_link_advance(proton_link);
        tg_buf_fini(&bytes);
    }
    talk();
    cr_assert_eq(link->message_count, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        cr_assert_eq(probe_message(link, i)->hash, pattern_hash(size_of(i), i));
        probe_propose(link, probe_message(link, i)->id, outcomes[i % 5].ours, i);
    }
    talk();
    for (size_t i = 0; i < COUNT; i++) {
        cr_assert_eq(pn_delivery_remote_state(proton_deliveries[i]), outcomes[i % 5].protons);
        cr_assert(!pn_delivery_settled(proton_deliveries[i]));
    }
    tg_amqp_link_drain(link->link);
    talk();
    cr_assert(tg_amqp_link_draining(link->link));
    cr_assert_eq(pn_link_drained(proton_link), 5);
    talk();
    cr_assert(!tg_amqp_link_draining(link->link));
    tg_amqp_link_set_credit(link->link, 2);
    talk();
    cr_assert_eq(pn_link_credit(proton_link), 2);
    close_in_order(link);
}

static void we_send(probe *link)
{
    pn_link_flow(proton_link, COUNT + 5);
    talk();
    for (size_t i = 0; i < COUNT; i++) {
        if (!tg_amqp_link_can_send(link->link))
            talk();
        probe_send(link, size_of(i), i + 1);
    }
    talk();
    cr_assert_eq(proton_received, COUNT);
    for (size_t i = 0; i < COUNT; i++)
        pn_delivery_update(proton_deliveries[i], outcomes[i % 5].protons);
    talk();
    cr_assert_eq(link->outcome_count, COUNT);
    for (size_t i = 0; i < COUNT; i++) {
        const seen_outcome *seen = probe_outcome(link, i);
        cr_assert_eq(seen->state, outcomes[(seen->token - 1) % 5].ours);
        cr_assert(!seen->settled && pn_delivery_settled(proton_deliveries[i]));
    }
    pn_link_drain(proton_link, 0);
    talk();
    cr_assert(tg_amqp_link_draining(link->link));
    tg_amqp_link_drained(link->link);
    talk();
    cr_assert(!pn_link_draining(proton_link));
    cr_assert_eq(pn_link_credit(proton_link), 0);
    close_in_order(link);
}

static void assert_data(pn_data_t *data, const char *expected)
{
    char text[200];
    size_t size = sizeof text;
    cr_assert_eq(pn_data_format(data, text, &size), 0);
    cr_assert_str_eq(text, expected);
}

Test(proton_peer, our_client_receives)
{
    start(false, true);
    tg_buf filter = {0};
    tg_buf properties = {0};
    tg_amqp_fill(&filter, "{sn}", "com.microsoft:session-filter");
    tg_amqp_fill(&properties, "{sI}", "com.microsoft:timeout", 5000);
    probe *link = probe_open(&ours,
                             (tg_amqp_attach){.receiver = true,
                                              .source = TG_LITERAL("queue"),
                                              .settle_second = true,
                                              .filter = tg_buf_bytes(&filter),
                                              .properties = tg_buf_bytes(&properties)},
                             NULL);
    talk();
    cr_assert(link->attached);
    cr_assert_str_eq(pn_connection_remote_hostname(proton.connection), "broker.test");
    cr_assert_str_eq(pn_terminus_get_address(pn_link_remote_source(proton_link)), "queue");
    cr_assert_eq(pn_link_remote_snd_settle_mode(proton_link), PN_SND_UNSETTLED);
    cr_assert_eq(pn_link_remote_rcv_settle_mode(proton_link), PN_RCV_SECOND);
    assert_data(pn_terminus_filter(pn_link_remote_source(proton_link)),
                "{:\"com.microsoft:session-filter\"=null}");
    assert_data(pn_link_remote_properties(proton_link), "{:\"com.microsoft:timeout\"=5000}");
    cr_assert(tg_bytes_equal(link->remote.filter, tg_buf_bytes(&filter)));
    tg_buf_fini(&filter);
    tg_buf_fini(&properties);
    we_receive(link);
}

Test(proton_peer, our_client_sends)
{
    start(false, true);
    probe *link = probe_open(&ours, (tg_amqp_attach){.target = TG_LITERAL("queue")}, NULL);
    talk();
    we_send(link);
}

Test(proton_peer, our_server_receives_from_a_client_without_sasl)
{
    start(true, false);
    we_receive(proton_attaches(false));
}

Test(proton_peer, our_server_sends_after_a_late_grant)
{
    ours.defer_grants = true;
    start(true, true);
    probe *link = proton_attaches(true);
    cr_assert(pn_link_state(proton_link) & PN_REMOTE_UNINIT);
    link->remote.max_message_size = 262144;
    tg_amqp_link_grant(link->link, &link->remote);
    talk();
    cr_assert_eq(pn_link_remote_max_message_size(proton_link), 262144);
    we_send(link);
}

Test(proton_peer, our_server_refuses)
{
    ours.defer_grants = true;
    start(true, true);
    probe *link = proton_attaches(true);
    tg_amqp_link_close(link->link, &(tg_amqp_fault){.condition = TG_LITERAL("amqp:not-found")});
    talk();
    cr_assert_eq(pn_terminus_get_type(pn_link_remote_source(proton_link)), PN_UNSPECIFIED);
    cr_assert_str_eq(pn_condition_get_name(pn_link_remote_condition(proton_link)),
                     "amqp:not-found");
    cr_assert(link->closed);
}

Test(proton_peer, its_error_reaches_every_link)
{
    start(false, true);
    probe *link = probe_open(&ours, (tg_amqp_attach){.target = TG_LITERAL("queue")}, NULL);
    talk();
    pn_condition_format(pn_connection_condition(proton.connection), "com.microsoft:server-busy",
                        "wait %d s", 2);
    pn_connection_close(proton.connection);
    talk();
    cr_assert_eq(ours.error.code, TG_ERROR_THROTTLED);
    cr_assert_str_eq(link->error.text, "com.microsoft:server-busy: wait 2 s");
    cr_assert(pn_connection_state(proton.connection) & PN_REMOTE_CLOSED);
}

static void assert_formats_as(pn_data_t *data, const char *expected)
{
    char text[128];
    size_t size = sizeof text;
    cr_assert_eq(pn_data_format(data, text, &size), 0);
    cr_assert_str_eq(text, expected);
}

Test(proton_peer, each_end_reads_what_the_other_announces)
{
    start(false, true);
    const tg_amqp_peer *peer = tg_amqp_conn_peer(ours.conn);
    cr_assert_str_eq(peer->product, "qpid-cpp");
    cr_assert_str_eq(peer->version, "1.39.0");
    cr_assert(tg_amqp_symbols_have(peer->capabilities, "SHARED-SUBS"));
    cr_assert_not(tg_amqp_symbols_have(peer->capabilities, "SHARED"));
    assert_formats_as(pn_connection_remote_properties(proton.connection),
                      "{:product=\"tripgate\", :version=\"7\"}");
}

Test(proton_peer, what_a_terminus_says_of_itself_goes_both_ways)
{
    start(false, true);
    const probe *link =
        probe_open(&ours,
                   (tg_amqp_attach){.receiver = true,
                                    .source = TG_LITERAL("q"),
                                    .source_capabilities = TG_AMQP_QUEUE_CAPABILITY,
                                    .target_capabilities = TG_LITERAL("\xa3\5topic"),
                                    .distribution_mode = TG_LITERAL("copy"),
                                    .source_durability = 2},
                   NULL);
    talk();
    pn_terminus_t *source = pn_link_remote_source(proton_link);
    assert_formats_as(pn_terminus_capabilities(source), ":queue");
    assert_formats_as(pn_terminus_capabilities(pn_link_remote_target(proton_link)), ":topic");
    cr_assert_eq(pn_terminus_get_distribution_mode(source), PN_DIST_MODE_COPY);
    cr_assert_eq(pn_terminus_get_durability(source), PN_DELIVERIES);

    cr_assert(tg_amqp_symbols_have(link->remote.source_capabilities, "queue"));
    cr_assert(tg_amqp_symbols_have(link->remote.target_capabilities, "topic"));
    cr_assert_not(tg_amqp_symbols_have(link->remote.target_capabilities, "queue"));
    cr_assert_str_eq(link->remote.distribution_mode.data, "copy");
    cr_assert_eq(link->remote.source_durability, 2);
}
