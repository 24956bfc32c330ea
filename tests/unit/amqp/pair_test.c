/* Our client against our server. */
#include "amqp/engine.h"
#include "endpoint.h"

#include <stdlib.h>

static endpoint client, server;
static size_t piece_max;

static void talk(void)
{
    endpoints_talk(&client, &server, piece_max);
}

static void connect_with(tg_amqp_conn_config client_config, tg_amqp_conn_config server_config)
{
    endpoint_start(&client, client_config);
    endpoint_serve(&server, server_config);
    talk();
}

static void connect_plainly(void)
{
    connect_with((tg_amqp_conn_config){0}, (tg_amqp_conn_config){0});
    cr_assert(client.opened && server.opened);
}

static void disconnect(void)
{
    endpoint_stop(&client);
    endpoint_stop(&server);
}

static void stop(void)
{
    disconnect();
    world_stop();
}

TestSuite(pair, .init = world_start, .fini = stop);

typedef struct link_pair {
    probe *receiver, *sender;
} link_pair;

static link_pair attach(uint32_t credit, const probe *sibling)
{
    probe *receiver = probe_open(&client, (tg_amqp_attach){.receiver = true}, sibling);
    tg_amqp_link_set_credit(receiver->link, credit);
    talk();
    cr_assert(receiver->attached, "%s", receiver->error.text);
    return (link_pair){receiver, server.newest};
}

Test(pair, the_right_password_gets_in_and_a_wrong_one_is_named)
{
    server.password = "right";
    connect_with((tg_amqp_conn_config){.user = "user", .password = "right"},
                 (tg_amqp_conn_config){0});
    cr_assert(client.opened && tg_amqp_conn_is_open(client.conn));
    disconnect();

    server.password = "right";
    connect_with((tg_amqp_conn_config){.user = "user", .password = "hunter2"},
                 (tg_amqp_conn_config){0});
    cr_assert(!client.opened && !server.opened && server.closed);
    cr_assert_eq(client.error.code, TG_ERROR_CREDENTIALS);
    assert_contains(client.error.text, "wrong user name or password");
    cr_assert_null(strstr(client.error.text, "hunter2"));
}

Test(pair, a_missing_mechanism_is_named_with_the_offer)
{
    static const char *const offer[] = {"EXTERNAL", "PLAIN", NULL};
    connect_with((tg_amqp_conn_config){0}, (tg_amqp_conn_config){.mechanisms = offer});
    cr_assert_eq(client.error.code, TG_ERROR_CREDENTIALS);
    assert_contains(client.error.text, "does not offer SASL ANONYMOUS");
    assert_contains(client.error.text, "EXTERNAL, PLAIN");
}

Test(pair, a_trace_sees_every_frame_after_sasl)
{
    piece_max = 100;
    const tg_amqp_conn_config traced = {.trace = endpoint_trace};
    connect_with(traced, traced);
    const link_pair link = attach(1, NULL);
    probe_send(link.sender, 10000, 0);
    talk();
    cr_assert_eq(link.receiver->message_count, 1);
    cr_assert(client.traced[true] == 4 && server.traced[false] == 4); /* open begin attach flow */
    cr_assert(server.traced[true] == 4 && client.traced[false] == 4); /* ... transfer */
}

Test(pair, a_whole_frame_is_not_copied)
{
    connect_plainly();
    const link_pair link = attach(1, NULL);
    tg_amqp_link_send(link.sender->link, TG_LITERAL("sixteen-byte-tag"), &TG_LITERAL("body"), 1,
                      NULL);
    cr_assert_gt(tg_amqp_conn_backlog(server.conn), 0);
    end_turn();
    cr_assert_eq(tg_amqp_conn_backlog(server.conn), 0);
    tg_amqp_conn_feed(client.conn, tg_buf_bytes(&server.output));
    const seen_message *seen = probe_message(link.receiver, 0);
    cr_assert_eq(seen->where, server.output.data + server.output.len - 4);
    cr_assert_str_eq(seen->tag, "sixteen-byte-tag");
    cr_assert(seen->settled);
}

enum {
    RANDOM_LINKS = 4,
    RANDOM_MESSAGES = 40,
    RANDOM_KEEP_LIMIT = 15000,
};

typedef struct traffic {
    link_pair link;
    size_t sizes[RANDOM_MESSAGES];
    bool answered[RANDOM_MESSAGES];
    size_t sent;
} traffic;

static size_t below(size_t bound)
{
    return tg_random_below(&world.sched.random, bound);
}

static tg_amqp_state state_for(uintptr_t token)
{
    return token % 7 < 4 ? TG_AMQP_ACCEPTED : (tg_amqp_state)(token % 7 - 2);
}

static void take_a_step(traffic *flow)
{
    const probe *receiver = flow->link.receiver;
    const size_t index = below(RANDOM_MESSAGES);
    switch (below(6)) {
    case 0:
        tg_amqp_link_set_credit(receiver->link, (uint32_t)below(8));
        break;
    case 1:
        endpoint_feed(&server, &client.output, piece_max);
        break;
    case 2:
        endpoint_feed(&client, &server.output, piece_max);
        break;
    case 3:
        end_turn();
        break;
    default:
        if (flow->sent < RANDOM_MESSAGES && tg_amqp_link_can_send(flow->link.sender->link)) {
            flow->sizes[flow->sent] = below(below(4) == 0 ? 20000 : 600);
            probe_send(flow->link.sender, flow->sizes[flow->sent], flow->sent + 1);
            flow->sent++;
        } else if (index < receiver->message_count && !flow->answered[index]) {
            flow->answered[index] = true;
            probe_propose(receiver, probe_message(receiver, index)->id, state_for(index + 1),
                          index + 1);
        }
    }
    cr_assert(client.conn && server.conn, "%s%s", client.error.text, server.error.text);
    cr_assert_lt(tg_amqp_link_credit(flow->link.sender->link), 8);
}

static void check_outcomes(const probe *link, const probe *receiver, bool settled)
{
    uint64_t tokens = 0;
    cr_assert_eq(link->outcome_count, RANDOM_MESSAGES);
    for (size_t i = 0; i < RANDOM_MESSAGES; i++) {
        const seen_outcome *seen = probe_outcome(link, i);
        cr_assert(seen->state == state_for(seen->token) && seen->settled == settled);
        cr_assert_eq(seen->id, probe_message(receiver, seen->token - 1)->id);
        tokens |= UINT64_C(1) << (seen->token - 1);
    }
    cr_assert_eq(tokens, (UINT64_C(1) << RANDOM_MESSAGES) - 1);
}

static void check_traffic(const traffic *flow)
{
    for (size_t i = 0; i < RANDOM_MESSAGES; i++) {
        const seen_message *seen = probe_message(flow->link.receiver, i);
        cr_assert_eq(seen->oversized, flow->sizes[i] > RANDOM_KEEP_LIMIT);
        cr_assert_eq(seen->hash, pattern_hash(seen->oversized ? 0 : flow->sizes[i], i + 1));
    }
    check_outcomes(flow->link.sender, flow->link.receiver, false);
    check_outcomes(flow->link.receiver, flow->link.receiver, true);
}

/* Moves every serial number of the session to just before it wraps. */
static void wind_forward(const traffic *flows)
{
    const uint32_t start = UINT32_MAX - 20;
    tg_session *sending = flows[0].link.sender->link->session;
    tg_session *receiving = flows[0].link.receiver->link->session;
    sending->next_delivery_id = sending->next_outgoing_id = receiving->next_incoming_id = start;
    tg_session_renew_window(receiving);
    flows[0].link.sender->link->delivery_count = start;
    flows[0].link.receiver->link->delivery_count = start;
}

Test(pair, random_traffic_arrives_whole_and_is_settled_once)
{
    static const uint32_t frame_sizes[] = {512, 5000, 0};
    static const size_t piece_limits[] = {0, 40, 300, 9000};
    for (uint64_t seed = 0; seed < 36; seed++) {
        cr_log_info("seed %d", (int)seed);
        world.sched.random.state = seed;
        piece_max = piece_limits[seed % 4];
        client.keep_limit = RANDOM_KEEP_LIMIT;
        connect_with((tg_amqp_conn_config){.max_frame_size = frame_sizes[seed % 3],
                                           .session_window = (uint32_t)below(6)},
                     (tg_amqp_conn_config){0});
        traffic flows[RANDOM_LINKS] = {0};
        for (size_t i = 0; i < RANDOM_LINKS; i++)
            flows[i].link = attach(0, i % 3 == 0 ? NULL : flows[0].link.receiver);
        wind_forward(flows);
        for (size_t steps = 0, done = 0; done < RANDOM_LINKS; steps++) {
            cr_assert_lt(steps, 1000000, "seed %d is stuck", (int)seed);
            take_a_step(&flows[below(RANDOM_LINKS)]);
            done += flows[done].link.receiver->outcome_count == RANDOM_MESSAGES;
        }
        for (size_t i = 0; i < RANDOM_LINKS; i++)
            check_traffic(&flows[i]);
        cr_assert_eq(server.conn->blocked_size, 0);
        disconnect();
    }
}

Test(pair, credit_withdrawn_under_way_does_not_underflow)
{
    connect_plainly();
    const link_pair link = attach(10, NULL);
    for (int i = 0; i < 6; i++)
        probe_send(link.sender, 1, 0);
    tg_amqp_link_set_credit(link.receiver->link, 2);
    talk();
    cr_assert_eq(link.receiver->message_count, 6);
    cr_assert_eq(tg_amqp_link_credit(link.receiver->link), 0);
    cr_assert_eq(tg_amqp_link_credit(link.sender->link), 0);
    tg_amqp_link_set_credit(link.receiver->link, 3);
    talk();
    cr_assert_eq(tg_amqp_link_credit(link.sender->link), 3);
}

Test(pair, the_answer_to_a_drain_waits_behind_a_blocked_delivery)
{
    connect_with((tg_amqp_conn_config){.max_frame_size = 512, .session_window = 2},
                 (tg_amqp_conn_config){0});
    const link_pair link = attach(5, NULL);
    tg_amqp_link_drain(link.receiver->link);
    talk();
    probe_send(link.sender, 5000, 0);
    tg_amqp_link_drained(link.sender->link);
    end_turn();
    cr_assert_gt(tg_amqp_conn_backlog(server.conn), 4000);
    while (link.receiver->message_count == 0) {
        cr_assert(tg_amqp_link_draining(link.receiver->link));
        endpoint_feed(&server, &client.output, 0);
        end_turn();
        endpoint_feed(&client, &server.output, 0);
        end_turn();
    }
    cr_assert(!tg_amqp_link_draining(link.receiver->link));
    tg_amqp_link_set_credit(link.receiver->link, 1);
    talk();
    cr_assert_eq(tg_amqp_link_credit(link.sender->link), 1);
}

Test(pair, a_sender_hears_when_the_window_opens_again)
{
    connect_with((tg_amqp_conn_config){.session_window = 1}, (tg_amqp_conn_config){0});
    const link_pair first = attach(5, NULL);
    const link_pair second = attach(5, first.receiver);
    probe_send(first.sender, 1, 0);
    cr_assert(!tg_amqp_link_can_send(second.sender->link));
    const size_t flows = second.sender->flows;
    talk();
    cr_assert(second.sender->flows == flows + 1 && tg_amqp_link_can_send(second.sender->link));
}

Test(pair, outcomes_carry_their_details_as_far_as_the_frame_allows)
{
    connect_with((tg_amqp_conn_config){0}, (tg_amqp_conn_config){.max_frame_size = 512});
    const link_pair link = attach(3, NULL);
    for (uintptr_t token = 1; token <= 3; token++)
        probe_send(link.sender, 1, token);
    talk();
    tg_buf map = {0};
    tg_amqp_fill(&map, "{sS}", "DeadLetterReason", "poison");
    const tg_amqp_outcome *seen = &link.sender->last_outcome;

    tg_amqp_link_settle(link.receiver->link, 0,
                        &(tg_amqp_outcome){.state = TG_AMQP_MODIFIED,
                                           .undeliverable_here = true,
                                           .annotations = tg_buf_bytes(&map)});
    talk();
    cr_assert(!seen->delivery_failed && seen->undeliverable_here);
    cr_assert(tg_bytes_equal(seen->annotations, tg_buf_bytes(&map)));

    char essay[2000];
    memset(essay, 'x', sizeof essay);
    const tg_amqp_fault fault = {
        TG_LITERAL("com.microsoft:dead-letter"), {essay, sizeof essay}, tg_buf_bytes(&map)};
    tg_amqp_link_settle(link.receiver->link, 1,
                        &(tg_amqp_outcome){.state = TG_AMQP_REJECTED, .fault = fault});
    talk();
    cr_assert_str_eq(seen->fault.condition.data, "com.microsoft:dead-letter");
    cr_assert(tg_bytes_equal(seen->fault.info, tg_buf_bytes(&map)));
    cr_assert(seen->fault.description.len > 100 && seen->fault.description.len < 512);

    probe_settle(link.receiver, 2, TG_AMQP_REJECTED);
    talk();
    cr_assert(seen->state == TG_AMQP_REJECTED && !seen->fault.condition.data);
    tg_buf_fini(&map);
}

Test(pair, one_old_delivery_does_not_make_the_tracking_grow)
{
    connect_plainly();
    const link_pair link = attach(10000, NULL);
    probe_send(link.sender, 0, 1);
    tg_session *session = link.sender->link->session;
    for (uintptr_t round = 1; round <= 1000; round++) {
        session->next_delivery_id += 4000000;
        probe_send(link.sender, 0, round + 1);
        talk();
        probe_settle(link.receiver, probe_message(link.receiver, round)->id, TG_AMQP_ACCEPTED);
        talk();
    }
    cr_assert_leq(session->awaited[false].table.capacity, 4);
    probe_settle(link.receiver, 0, TG_AMQP_RELEASED);
    talk();
    cr_assert_eq(probe_outcome(link.sender, 1000)->token, 1);
}

Test(pair, large_buffers_are_given_back)
{
    client.keep_limit = 8 * TG_MIB;
    piece_max = 100000;
    connect_plainly();
    const link_pair link = attach(1, NULL);
    probe_send(link.sender, 2 * TG_MIB, 1);
    talk();
    cr_assert_eq(probe_message(link.receiver, 0)->hash, pattern_hash(2 * TG_MIB, 1));
    virtual_time_advance(&world, 2 * TG_SECOND);
    cr_assert_eq(link.receiver->link->partial.payload.capacity, 0);
    cr_assert_eq(client.conn->spare_payload.capacity, 0);
}

Test(pair, thousands_of_links_come_and_go)
{
    enum {
        LINKS = 2000
    };
    server.defer_grants = true;
    connect_plainly();
    for (int round = 0; round < 2; round++) {
        const probe *sibling = NULL;
        for (int i = 0; i < LINKS; i++)
            sibling =
                probe_open(&client, (tg_amqp_attach){.receiver = true}, round ? sibling : NULL);
        talk();
        for (probe *link = server.newest; link && link->link; link = link->older)
            tg_amqp_link_grant(link->link, &link->remote); /* in reverse */
        talk();
        cr_assert_eq(client.conn->by_channel.count, round ? 1 : LINKS);
        for (probe *link = client.newest; link && link->link; link = link->older) {
            cr_assert(link->attached);
            cr_assert(tg_bytes_equal(link->remote.name, tg_amqp_link_name(link->link)));
            tg_amqp_link_close(link->link, NULL);
        }
        talk();
        cr_assert(client.conn->link_count == 0 && server.conn->link_count == 0);
        cr_assert(tg_list_empty(&client.conn->sessions) && tg_list_empty(&server.conn->sessions));
    }
    cr_assert_eq(client.conn->channels.next, LINKS);
    for (const probe *link = client.newest; link; link = link->older)
        cr_assert(link->closed && link->error.code == 0);
}

Test(pair, credit_waits_for_a_late_grant_and_a_refusal_gives_its_reason)
{
    server.defer_grants = true;
    connect_plainly();
    probe *sender = probe_open(&client, (tg_amqp_attach){.target = TG_LITERAL("q")}, NULL);
    talk();
    tg_amqp_link_set_credit(server.newest->link, 7);
    talk();
    cr_assert(!sender->attached && !tg_amqp_link_can_send(sender->link));
    tg_amqp_link_grant(server.newest->link, &(tg_amqp_attach){.max_message_size = 99});
    talk();
    cr_assert(sender->remote.max_message_size == 99 && tg_amqp_link_credit(sender->link) == 7);

    const probe *refused = probe_open(&client, (tg_amqp_attach){.receiver = true}, NULL);
    talk();
    tg_amqp_link_close(server.newest->link,
                       &(tg_amqp_fault){.condition = TG_LITERAL("amqp:not-found")});
    talk();
    cr_assert(!refused->attached && refused->error.code == TG_ERROR_NOT_FOUND);
    cr_assert_eq(client.conn->by_channel.count, 1);
}

Test(pair, an_unanswered_attach_times_out_and_its_siblings_live_on)
{
    client.link_timeout_ns = TG_MINUTE;
    connect_plainly();
    const link_pair healthy = attach(1, NULL);
    server.defer_grants = true;
    const probe *alone = probe_open(&client, (tg_amqp_attach){0}, NULL);
    const probe *sharing = probe_open(&client, (tg_amqp_attach){0}, healthy.receiver);
    talk();
    const probe *late = server.newest;
    virtual_time_advance(&world, TG_MINUTE - 1);
    cr_assert(!alone->closed);
    virtual_time_advance(&world, 1);
    cr_assert(alone->error.code == TG_ERROR_TIMEOUT && sharing->error.code == TG_ERROR_TIMEOUT);
    talk();
    cr_assert_not(late->closed, "it was detached before it was answered");
    tg_amqp_link_grant(late->link, &late->remote);
    talk();
    cr_assert(client.conn->link_count == 1 && server.conn->link_count == 1);
    cr_assert(!healthy.receiver->closed);

    tg_amqp_link_close(healthy.receiver->link, NULL);
    virtual_time_advance(&world, TG_MINUTE);
    assert_contains(healthy.receiver->error.text, "did not detach");
}

static size_t detaches;

static void count_detaches(void *context, bool outgoing, tg_bytes frame)
{
    (void)context;
    const tg_bytes body = {frame.data + TG_FRAME_HEADER_SIZE, frame.len - TG_FRAME_HEADER_SIZE};
    detaches += outgoing && tg_fields_of(body).descriptor == TG_DESCRIPTOR_DETACH;
}

Test(pair, a_pending_attach_is_never_detached_before_it_is_answered)
{
    connect_with((tg_amqp_conn_config){.trace = count_detaches}, (tg_amqp_conn_config){0});
    const link_pair sibling = attach(1, NULL);
    server.defer_grants = true;
    const probe *answered =
        probe_open(&client, (tg_amqp_attach){.receiver = true}, sibling.receiver);
    talk();
    tg_amqp_link_close(answered->link, NULL);
    talk();
    cr_assert(detaches == 0 && !answered->closed);
    tg_amqp_link_grant(server.newest->link, &server.newest->remote);
    talk();
    cr_assert(detaches == 1 && answered->closed && !answered->attached);
    cr_assert_eq(answered->error.code, 0);

    const probe *alone = probe_open(&client, (tg_amqp_attach){.receiver = true}, NULL);
    talk();
    tg_amqp_link_close(alone->link, NULL);
    talk();
    cr_assert(detaches == 1 && alone->closed && server.newest->closed);
    cr_assert(client.conn->link_count == 1 && tg_amqp_conn_is_open(client.conn));
}

Test(pair, a_client_takes_the_first_of_its_mechanisms_that_is_offered)
{
    static const char *const ours[] = {"ANONYMOUS", "MSSBCBS", NULL};
    static const char *const offer[] = {"PLAIN", "MSSBCBS", NULL};
    connect_with((tg_amqp_conn_config){.mechanisms = ours},
                 (tg_amqp_conn_config){.mechanisms = offer});
    cr_assert(client.opened, "%s", client.error.text);
}

Test(pair, an_attach_too_large_for_the_peer_fails_alone)
{
    connect_with((tg_amqp_conn_config){0}, (tg_amqp_conn_config){.max_frame_size = 512});
    const char address[600] = "";
    const probe *link = probe_open(&client, (tg_amqp_attach){.target = {address, 600}}, NULL);
    cr_assert(!link->closed);
    talk();
    cr_assert_eq(link->error.code, TG_ERROR_NOT_ALLOWED);
    attach(1, NULL);
}

static void accept_and_close_link(probe *link, const tg_amqp_transfer *transfer)
{
    probe_settle(link, transfer->id, TG_AMQP_ACCEPTED);
    tg_amqp_link_close(link->link, NULL);
}

static void accept_and_close_connection(probe *link, const tg_amqp_transfer *transfer)
{
    probe_settle(link, transfer->id, TG_AMQP_ACCEPTED);
    tg_amqp_conn_close(link->owner->conn, NULL);
}

Test(pair, a_close_from_within_an_event_sends_what_is_pending_and_hears_no_more)
{
    for (size_t round = 0; round < 4; round++) {
        connect_with((tg_amqp_conn_config){.max_frame_size = 512}, (tg_amqp_conn_config){0});
        const link_pair link = attach(3, NULL);
        link.receiver->on_message = round % 2 ? accept_and_close_link : accept_and_close_connection;
        for (uintptr_t token = 1; token <= 3; token++)
            probe_send(link.sender, round < 2 ? 100 : 1000, token);
        talk();
        cr_assert(link.receiver->message_count == 1 && link.sender->outcome_count == 1);
        cr_assert(link.receiver->closed && link.sender->closed);
        cr_assert(client.closed == (round % 2 == 0) && client.error.code == 0);
        disconnect();
    }
}

Test(pair, an_abandoned_link_says_nothing_more)
{
    connect_plainly();
    const link_pair link = attach(1, NULL);
    probe_send(link.sender, 1, 1);
    tg_amqp_link_abandon(link.receiver->link, NULL);
    talk();
    cr_assert(!link.receiver->closed && link.receiver->message_count == 0);
    cr_assert(link.sender->closed && tg_list_empty(&client.conn->sessions));
}

Test(pair, a_lost_transport_closes_links_by_the_end_of_the_turn)
{
    connect_plainly();
    const link_pair link = attach(1, NULL);
    tg_amqp_link_set_credit(link.receiver->link, 5);
    tg_amqp_conn_lost(client.conn, &(tg_error){TG_ERROR_NETWORK, "reset"});
    const probe *late = probe_open(&client, (tg_amqp_attach){0}, link.receiver);
    cr_assert(!link.receiver->closed && !client.closed);
    end_turn();
    cr_assert_str_eq(link.receiver->error.text, "reset");
    cr_assert(late->error.code == TG_ERROR_NETWORK && client.closed && client.output.len == 0);
}

Test(pair, an_unanswered_close_ends_after_two_seconds)
{
    connect_plainly();
    tg_amqp_conn_close(client.conn, NULL);
    virtual_time_advance(&world, 2 * TG_SECOND - 1);
    cr_assert(!client.closed);
    virtual_time_advance(&world, 1);
    cr_assert(client.closed && client.error.code == 0);
}

Test(pair, heartbeats_keep_an_idle_connection_and_silence_ends_it)
{
    const tg_amqp_conn_config config = {.idle_timeout_ns = 20 * TG_SECOND};
    connect_with(config, config);
    for (int second = 0; second < 100; second++) {
        virtual_time_advance(&world, TG_SECOND);
        talk();
    }
    cr_assert(!client.closed && !server.closed);
    cr_assert_lt(client.outputs, 30);
    virtual_time_advance(&world, 19 * TG_SECOND);
    cr_assert(!client.closed);
    virtual_time_advance(&world, TG_SECOND);
    cr_assert_eq(client.error.code, TG_ERROR_TIMEOUT);
}

Test(pair, the_peer_is_not_blamed_when_we_stood_still)
{
    connect_with((tg_amqp_conn_config){.idle_timeout_ns = 20 * TG_SECOND},
                 (tg_amqp_conn_config){0});
    world.now_ns += 10 * TG_MINUTE;
    end_turn();
    cr_assert(!client.closed);
    talk();
    virtual_time_advance(&world, 10 * TG_SECOND);
    cr_assert(!client.closed);
}
