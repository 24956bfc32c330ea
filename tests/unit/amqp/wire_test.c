/* Our ends against frames made by hand: other brokers' habits, and bad bytes. */
#include "amqp/encode.h"
#include "endpoint.h"

#include <endian.h>

/* Performatives by their descriptors, as pn_data_fill() wants them. */
#define OPEN UINT64_C(0x10)
#define BEGIN UINT64_C(0x11)
#define ATTACH UINT64_C(0x12)
#define FLOW UINT64_C(0x13)
#define TRANSFER UINT64_C(0x14)
#define DISPOSITION UINT64_C(0x15)
#define DETACH UINT64_C(0x16)
#define END UINT64_C(0x17)
#define ERROR UINT64_C(0x1d)
#define RECEIVED UINT64_C(0x23)
#define ACCEPTED UINT64_C(0x24)
#define REJECTED UINT64_C(0x25)
#define SOURCE UINT64_C(0x28)
#define TARGET UINT64_C(0x29)

#define SASL_HEADER "AMQP\3\1\0\0"
#define AMQP_HEADER "AMQP\0\1\0\0"
/* The script's end of every session and link is numbered unlike ours. */
#define CHANNEL 9
#define HANDLE 77777

static endpoint ours;
static tg_buf script, said;

static void stop(void)
{
    endpoint_stop(&ours);
    tg_buf_fini(&script);
    tg_buf_fini(&said);
    world_stop();
}

TestSuite(wire, .init = world_start, .fini = stop);

static void add_frame(uint8_t type, tg_bytes body, tg_bytes payload)
{
    const uint32_t header[] = {htobe32((uint32_t)(8 + body.len + payload.len)),
                               htobe32(2U << 24 | (uint32_t)type << 16 | CHANNEL)};
    tg_buf_append(&script, (tg_bytes){(const char *)header, sizeof header});
    tg_buf_append(&script, body);
    tg_buf_append(&script, payload);
}

#define ADD(type, payload, ...)                                                                    \
    do {                                                                                           \
        tg_buf body = {0};                                                                         \
        tg_amqp_fill(&body, __VA_ARGS__);                                                          \
        add_frame(type, tg_buf_bytes(&body), tg_bytes_of(payload));                                \
        tg_buf_fini(&body);                                                                        \
    } while (0)
#define FRAME(...) ADD(0, NULL, __VA_ARGS__)

/* Feeds the script, and returns our frames as Proton prints them, one to a line. */
static const char *play(void)
{
    endpoint_feed(&ours, &script, 0);
    end_turn();
    said.len = 0;
    tg_buf_printf(&said, "%s", "");
    for (size_t at = 0; at < ours.output.len;) {
        const char *frame = ours.output.data + at;
        uint32_t size = 0;
        memcpy(&size, frame, sizeof size);
        size = memcmp(frame, "AMQP", 4) == 0 ? 8 : be32toh(size);
        at += size;
        if (size == 8)
            continue;
        pn_data_t *data = tg_amqp_data_new();
        cr_assert_gt(pn_data_decode(data, frame + 8, size - 8), 0);
        char text[1000];
        size_t length = sizeof text;
        cr_assert_eq(pn_data_format(data, text, &length), 0);
        tg_buf_printf(&said, "%s\n", text);
        pn_data_free(data);
    }
    ours.output.len = 0;
    return said.data;
}

static void open_client(uint16_t channel_max)
{
    endpoint_start(&ours, (tg_amqp_conn_config){0});
    tg_buf_append(&script, TG_LITERAL(SASL_HEADER));
    ADD(1, NULL, "DL[s]", UINT64_C(0x40), "ANONYMOUS");
    ADD(1, NULL, "DL[B]", UINT64_C(0x44), 0);
    tg_buf_append(&script, TG_LITERAL(AMQP_HEADER));
    FRAME("DL[SnnH]", OPEN, "script", channel_max);
    play();
    cr_assert(ours.opened, "%s", ours.error.text);
}

static void add_begin(uint32_t handle_max)
{
    FRAME("DL[HIIII]", BEGIN, 0, 1, 5000, 5000, handle_max);
}

static probe *attach(bool we_receive)
{
    open_client(10);
    probe *link =
        probe_open(&ours, (tg_amqp_attach){.receiver = we_receive, .name = TG_LITERAL("l")}, NULL);
    add_begin(255);
    FRAME("DL[SIonnDL[S]DL[S]nnI]", ATTACH, "l", HANDLE, !we_receive, SOURCE, "q", TARGET, "q", 0);
    if (we_receive)
        tg_amqp_link_set_credit(link->link, 10);
    else
        FRAME("DL[IIIIIII]", FLOW, 0, 5000, 1, 5000, HANDLE, 0, 1000);
    play();
    cr_assert(link->attached);
    return link;
}

static void add_transfer(uint32_t handle, uint32_t id, bool more, const char *payload)
{
    ADD(0, payload, "DL[IIzIoo]", TRANSFER, handle, id, (size_t)1, "t", 0, false, more);
}

static void assert_failed_with(const char *condition)
{
    const char *frames = play();
    assert_contains(frames, "@close");
    assert_contains(frames, condition);
    cr_assert(ours.closed && ours.error.code == TG_ERROR_PROTOCOL, "%s", ours.error.text);
    endpoint_stop(&ours);
}

Test(wire, other_protocols_are_named)
{
    const struct {
        tg_bytes answer;
        const char *named;
    } cases[] = {
        {TG_LITERAL("AMQP\0\0\11\1"), "AMQP 0-9-1"},
        {TG_LITERAL("HTTP/1.1 400 Bad Request\r\n"), "HTTP"},
        {TG_LITERAL("\x15\3\3\0\2\2\x46"), "TLS"},
        {TG_LITERAL("AMQP\2\1\0\0"), "TLS"},
        {TG_LITERAL(AMQP_HEADER), "SASL"},
        {TG_LITERAL("SSH-2.0-x\r\n"), "does not speak AMQP"},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        endpoint_start(&ours, (tg_amqp_conn_config){0});
        tg_buf_append(&script, cases[i].answer);
        endpoint_feed(&ours, &script, 1);
        end_turn();
        cr_assert_eq(ours.error.code, TG_ERROR_PROTOCOL);
        assert_contains(ours.error.text, cases[i].named);
        endpoint_stop(&ours);
    }
}

Test(wire, a_peer_that_hangs_up_on_our_header_gets_a_hint)
{
    endpoint_start(&ours, (tg_amqp_conn_config){0});
    tg_amqp_conn_lost(ours.conn, &(tg_error){TG_ERROR_NETWORK, "reset"});
    end_turn();
    assert_contains(ours.error.text, "reset (no AMQP came back: check the port");
}

Test(wire, a_server_that_needs_sasl_says_so_with_its_header)
{
    ours.needs_sasl = true;
    endpoint_serve(&ours, (tg_amqp_conn_config){0});
    tg_amqp_conn_feed(ours.conn, TG_LITERAL(AMQP_HEADER));
    end_turn();
    cr_assert(ours.closed && tg_bytes_equal(tg_buf_bytes(&ours.output), TG_LITERAL(SASL_HEADER)));
}

static void add_pipelined_client(void)
{
    tg_buf_append(&script, TG_LITERAL(SASL_HEADER));
    ADD(1, NULL, "DL[sz]", UINT64_C(0x41), "PLAIN", (size_t)8, "\0user\0pw");
    tg_buf_append(&script, TG_LITERAL(AMQP_HEADER));
    FRAME("DL[S]", OPEN, "script");
    FRAME("DL[nIII]", BEGIN, 0, 100, 100);
    FRAME("DL[SIoBBDL[Snnnnnn{sS}]DL[]]", ATTACH, "out", 0, true, 0, 1, SOURCE, "q", "k", "v",
          TARGET);
    FRAME("DL[nIIIInI]", FLOW, 100, 0, 100, 0, 5);
    FRAME("DL[SIonnDL[]DL[S]nnI]", ATTACH, "in", 1, false, SOURCE, TARGET, "q", 0);
    add_transfer(1, 0, true, "in two ");
    add_transfer(1, 0, false, "frames");
}

Test(wire, a_client_may_send_everything_at_once)
{
    ours.password = "pw";
    endpoint_serve(&ours, (tg_amqp_conn_config){0});
    add_pipelined_client();
    assert_contains(play(), "snd-settle-mode=0, rcv-settle-mode=1");
    cr_assert_eq(tg_amqp_link_credit(ours.newest->older->link), 5);
    cr_assert_eq(probe_message(ours.newest, 0)->size, 13);
}

Test(wire, nothing_absent_is_written_as_zero)
{
    open_client(10);
    cr_assert_null(strstr(said.data, "idle-time-out"));
    probe_open(&ours, (tg_amqp_attach){.receiver = true, .source = TG_LITERAL("q")}, NULL);
    assert_contains(play(), "source=@source(40) [address=\"q\"], target=@target(41) []]");
}

Test(wire, a_flow_goes_ahead_of_dispositions_that_share_frames)
{
    const probe *link = attach(true);
    const uint32_t ids[] = {1, UINT32_MAX, 5, 0, 2};
    for (size_t i = 0; i < TG_COUNT_OF(ids); i++)
        probe_settle(link, ids[i], TG_AMQP_ACCEPTED);
    probe_settle(link, 3, TG_AMQP_RELEASED);
    probe_propose(link, 4, TG_AMQP_ACCEPTED, 1);
    probe_propose(link, 6, TG_AMQP_MODIFIED, 2);
    tg_amqp_link_set_credit(link->link, 3);
    tg_amqp_link_set_credit(link->link, 0);
    const size_t outputs = ours.outputs;
    cr_assert_str_eq(
        play(),
        "@flow(19) [next-incoming-id=1, incoming-window=2147483647, next-outgoing-id=0, "
        "outgoing-window=2147483647, handle=0, delivery-count=0, link-credit=0, drain=false]\n"
        "@disposition(21) [role=true, first=4294967295, last=2, settled=true, "
        "state=@accepted(36) []]\n"
        "@disposition(21) [role=true, first=3, last=3, settled=true, state=@released(38) []]\n"
        "@disposition(21) [role=true, first=4, last=4, settled=false, state=@accepted(36) []]\n"
        "@disposition(21) [role=true, first=5, last=5, settled=true, state=@accepted(36) []]\n"
        "@disposition(21) [role=true, first=6, settled=false, state=@modified(39) []]\n");
    cr_assert_eq(ours.outputs, outputs + 1);
}

Test(wire, a_broker_can_split_its_answers_and_ask_for_an_echo)
{
    const probe *link = attach(false);
    probe_settle(link, 0, TG_AMQP_ACCEPTED);
    tg_amqp_link_flush_dispositions(link->link);
    probe_settle(link, 1, TG_AMQP_ACCEPTED);
    tg_amqp_link_echo_session(link->link);
    assert_contains(play(), "first=1, last=1");
    assert_contains(said.data, "outgoing-window=2147483647, echo=true]");
}

Test(wire, answers_may_be_split_merged_reordered_and_absurdly_wide)
{
    const probe *link = attach(true);
    for (uint32_t id = 10; id < 20; id++)
        probe_propose(link, id, TG_AMQP_ACCEPTED, id);
    FRAME("DL[oInoDL[]]", DISPOSITION, false, 15, true, ACCEPTED);
    FRAME("DL[oIIoDL[]]", DISPOSITION, true, 10, 19, true, ACCEPTED); /* about our sends */
    FRAME("DL[oIIoDL[IL]]", DISPOSITION, false, 10, 19, false, RECEIVED, 0, UINT64_C(0));
    FRAME("DL[oIIoDL[DL[s]]]", DISPOSITION, false, 14, 16, true, REJECTED, ERROR,
          "com.microsoft:message-lock-lost");
    play();
    cr_assert_eq(link->outcome_count, 3);
    cr_assert_eq(tg_amqp_fault_error(&link->last_outcome.fault).code, TG_ERROR_LOCK_LOST);
    FRAME("DL[oIIoDL[]]", DISPOSITION, false, 11, INT32_MAX, true, ACCEPTED);
    FRAME("DL[oIIo]", DISPOSITION, false, 0, UINT32_MAX, true);
    play();
    const uintptr_t order[] = {15, 14, 16, 11, 12, 13, 17, 18, 19, 10};
    cr_assert_eq(link->outcome_count, TG_COUNT_OF(order));
    for (size_t i = 0; i < TG_COUNT_OF(order); i++)
        cr_assert_eq(probe_outcome(link, i)->token, order[i]);
    cr_assert_eq(link->last_outcome.state, TG_AMQP_NO_OUTCOME);
}

Test(wire, echoes_are_answered_with_and_without_a_handle)
{
    attach(true);
    FRAME("DL[IIIInnnnno]", FLOW, 0, 5000, 1, 5000, true);
    assert_contains(play(), "outgoing-window=2147483647]");
    FRAME("DL[IIIIIIInno]", FLOW, 0, 5000, 1, 5000, HANDLE, 0, 10, true);
    assert_contains(play(), "link-credit=10");
}

Test(wire, a_sender_may_overshoot_its_credit)
{
    const probe *link = attach(true);
    for (uint32_t id = 0; id < 30; id++)
        add_transfer(HANDLE, id, false, "x");
    play();
    cr_assert(link->message_count == 30 && tg_amqp_link_credit(link->link) == 0);
    tg_amqp_link_set_credit(link->link, 1);
    assert_contains(play(), "delivery-count=30, link-credit=1");
}

Test(wire, a_drain_is_answered_when_no_credit_is_left)
{
    const probe *link = attach(false);
    FRAME("DL[IIIIIIIno]", FLOW, 0, 5000, 1, 5000, HANDLE, 0, 1, true);
    cr_assert_str_eq(play(), "");
    probe_send(link, 1, 0);
    assert_contains(play(), "delivery-count=1, link-credit=0, drain=true");
    FRAME("DL[IIIIIIIno]", FLOW, 1, 5000, 1, 5000, HANDLE, 1, 0, true);
    assert_contains(play(), "delivery-count=1, link-credit=0, drain=true");
}

Test(wire, deliveries_may_interleave_and_abort)
{
    const probe *first = attach(true);
    const probe *second =
        probe_open(&ours, (tg_amqp_attach){.receiver = true, .name = TG_LITERAL("m")}, first);
    FRAME("DL[SIonnDL[]nnnI]", ATTACH, "m", 1, false, SOURCE, 0);
    add_transfer(HANDLE, 0, true, "one ");
    add_transfer(1, 1, true, "two ");
    ADD(0, "dropped", "DL[Innnnnnnno]", TRANSFER, HANDLE, true);
    add_transfer(HANDLE, 2, true, "three ");
    ADD(0, "ends", "DL[Innno]", TRANSFER, 1, true);
    ADD(0, "ends", "DL[I]", TRANSFER, HANDLE);
    play();
    cr_assert(first->message_count == 1 && first->flows == 1);
    cr_assert_eq(tg_amqp_link_credit(first->link), 8);
    cr_assert_eq(probe_message(first, 0)->id, 2);
    cr_assert_eq(probe_message(first, 0)->hash, tg_bytes_hash(TG_LITERAL("three ends"), 0));
    cr_assert_eq(probe_message(second, 0)->hash, tg_bytes_hash(TG_LITERAL("two ends"), 0));
    cr_assert(probe_message(second, 0)->settled && !probe_message(first, 0)->settled);
    cr_assert_str_eq(probe_message(second, 0)->tag, "t");
}

static void reject(probe *link, const tg_amqp_transfer *transfer)
{
    probe_settle(link, transfer->id, TG_AMQP_REJECTED);
}

Test(wire, an_oversized_delivery_is_reported_before_it_ends_and_counted_once)
{
    ours.keep_limit = 5;
    probe *link = attach(true);
    link->on_message = reject;
    for (uint32_t id = 0; id < 2; id++) {
        add_transfer(HANDLE, id, true, "four");
        add_transfer(HANDLE, id, true, "more");
        assert_contains(play(), "@rejected");
        cr_assert(link->message_count == id + 1 && probe_message(link, id)->oversized);
        /* Senders count it at its start or at its end. */
        FRAME("DL[IIIIIII]", FLOW, 0, 5000, 1, 5000, HANDLE, 1, 9);
        add_transfer(HANDLE, id, true, "skipped");
        ADD(0, "ends or aborts", "DL[Innnnnnnno]", TRANSFER, HANDLE, id == 1);
        play();
        cr_assert_eq(tg_amqp_link_credit(link->link), 9 - id);
    }
    add_transfer(HANDLE, 2, true, "fi");
    add_transfer(HANDLE, 2, false, "ts");
    play();
    cr_assert(link->message_count == 3 && probe_message(link, 2)->size == 4);
    cr_assert_eq(tg_amqp_link_credit(link->link), 7);
}

static void close_connection(probe *link, const tg_amqp_transfer *transfer)
{
    (void)transfer;
    tg_amqp_conn_close(link->owner->conn, NULL);
}

Test(wire, a_link_may_end_in_the_middle_of_an_oversized_frame)
{
    ours.keep_limit = 5;
    probe *link = attach(true);
    link->on_message = close_connection;
    static char large[8000];
    memset(large, 'x', sizeof large - 1);
    add_transfer(HANDLE, 0, false, large);
    script.len -= 100;
    play();
    cr_assert(link->closed && link->message_count == 1);
    tg_buf_append(&script, (tg_bytes){large, 100});
    play();
    cr_assert_eq(link->message_count, 1);
}

Test(wire, a_run_of_transfers_is_read_rightly_wherever_one_differs)
{
    const probe *links[] = {attach(true), NULL};
    links[1] =
        probe_open(&ours, (tg_amqp_attach){.receiver = true, .name = TG_LITERAL("m")}, links[0]);
    FRAME("DL[SIonnDL[]nnnI]", ATTACH, "m", HANDLE + 1, false, SOURCE, 0);
    static const char text[] = "0123456789abcdefghijklmnopqrstuvwxyz0123456789";
    enum {
        COUNT = 600 /* past where ids get wider */
    };
    for (uint32_t id = 0; id < COUNT; id++) {
        const bool split = id % 17 == 0;
        ADD(0, text + id % 40, "DL[IIzIoonnnno]", TRANSFER, HANDLE + (id % 11 == 0), id,
            (size_t)(id % 13 == 0 ? 32 : 16), text + id % 10, 0, id % 7 == 0, split, true);
        if (split)
            FRAME("DL[I]", TRANSFER, HANDLE + (id % 11 == 0));
    }
    play();
    size_t counts[2] = {0};
    for (uint32_t id = 0; id < COUNT; id++) {
        const seen_message *seen = probe_message(links[id % 11 == 0], counts[id % 11 == 0]++);
        cr_assert(seen->id == id && seen->settled == (id % 7 == 0));
        cr_assert(tg_bytes_is((tg_bytes){text + id % 10, id % 13 == 0 ? 32 : 16}, seen->tag));
        cr_assert_eq(seen->hash, tg_bytes_hash(tg_bytes_of(text + id % 40), 0));
    }
    tg_amqp_link_set_credit(links[0]->link, 1);
    assert_contains(play(), "next-incoming-id=637");
    assert_contains(said.data, "delivery-count=545");
}

Test(wire, a_run_of_transfers_does_not_hide_a_bad_size)
{
    const uint32_t sizes[] = {20, 65537};
    for (size_t i = 0; i < TG_COUNT_OF(sizes); i++) {
        const probe *link = attach(true);
        add_transfer(HANDLE, 1000, false, "a");
        const size_t second = script.len;
        for (uint32_t id = 1001; script.len < 70000; id++)
            add_transfer(HANDLE, id, false, "b");
        memcpy(script.data + second, &(uint32_t){htobe32(sizes[i])}, sizeof(uint32_t));
        play();
        cr_assert(link->message_count == 1 && ours.error.code == TG_ERROR_PROTOCOL);
        endpoint_stop(&ours);
    }
}

Test(wire, any_encoding_of_a_transfer_will_do)
{
    const probe *link = attach(true);
    ADD(0, "a", "Ds[II]", "amqp:transfer:list", HANDLE, 0);
    /* A wide descriptor, list, tag and boolean. */
    add_frame(0,
              TG_LITERAL("\0\x80\0\0\0\0\0\0\0\x14\xd0\0\0\0\x14\0\0\0\5\x70\0\1\x2f\xd1\x52\1"
                         "\xb0\0\0\0\1w\x40\x56\1"),
              TG_LITERAL("b"));
    /* An extended header. */
    tg_buf_append(&script,
                  TG_LITERAL("\0\0\0\x1a\3\0\0\11....\0\x53\x14\xc0\x08\2\x70\0\1\x2f\xd1\x52\2c"));
    play();
    for (uint32_t id = 0; id < 3; id++)
        cr_assert(probe_message(link, id)->id == id && probe_message(link, id)->size == 1);
    cr_assert(probe_message(link, 1)->settled && probe_message(link, 1)->tag[0] == 'w');
}

Test(wire, a_refusal_may_be_a_detach_or_the_end_of_the_session)
{
    const probe *link = attach(true);
    FRAME("DL[IoDL[sS]]", DETACH, HANDLE, true, ERROR, "amqp:not-found", "no queue 'q'");
    cr_assert_str_eq(play(), "@detach(22) [handle=0, closed=true]\n@end(23) []\n");
    cr_assert_str_eq(link->error.text, "amqp:not-found: no queue 'q'");
    FRAME("DL[]", END);
    play();

    link = probe_open(&ours, (tg_amqp_attach){.receiver = true}, NULL);
    add_begin(255);
    FRAME("DL[DL[s]]", END, ERROR, "amqp:not-implemented");
    assert_contains(play(), "@end");
    cr_assert(link->error.code == TG_ERROR_NOT_ALLOWED && !ours.closed);
}

Test(wire, channel_max_and_handle_max_are_obeyed)
{
    open_client(0);
    const probe *first = probe_open(&ours, (tg_amqp_attach){0}, NULL);
    const probe *second = probe_open(&ours, (tg_amqp_attach){0}, first);
    const probe *early = probe_open(&ours, (tg_amqp_attach){0}, first);
    const probe *apart = probe_open(&ours, (tg_amqp_attach){0}, NULL);
    cr_assert_null(strstr(play(), "handle=1"));
    assert_contains(apart->error.text, "channel-max");
    add_begin(1);
    assert_contains(play(), "handle=1");
    cr_assert_null(strstr(said.data, "handle=2"));
    const probe *late = probe_open(&ours, (tg_amqp_attach){0}, first);
    cr_assert_str_eq(play(), "");
    assert_contains(early->error.text, "handle-max");
    assert_contains(late->error.text, "handle-max");
    cr_assert(!first->closed && !second->closed);
}

Test(wire, bad_frames_close_the_connection_at_once)
{
    const struct {
        tg_bytes bytes;
        const char *condition;
    } cases[] = {
        {TG_LITERAL("\xff\xff\xff\xff\2\0\0\0"), "framing-error"},
        {TG_LITERAL("\0\1\0\1\2\0\0\0"), "framing-error"},
        {TG_LITERAL("\0\0\0\0\2\0\0\0"), "framing-error"},
        {TG_LITERAL("\0\0\0\10\1\0\0\0"), "framing-error"},
        {TG_LITERAL("\0\0\0\10\3\0\0\0"), "framing-error"},
        {TG_LITERAL("\0\0\0\10\2\1\0\0"), "framing-error"},
        {TG_LITERAL("\0\0\0\11\2\0\0\11\x40"), "decode-error"},
        {TG_LITERAL("\0\0\0\14\2\0\0\11\0\x53\x19\x45"), "decode-error"},
        {TG_LITERAL("\0\0\0\14\2\0\0\11\0\x53\x14\x45"), "decode-error"},
        {TG_LITERAL("\0\0\0\14\2\0\0\11\0\x53\x13\x45"), "decode-error"},
        {TG_LITERAL("\0\0\0\14\2\0\0\11\0\x53\x15\x45"), "decode-error"},
        {TG_LITERAL("\0\0\0\14\2\0\0\11\0\x53\x12\x45"), "decode-error"},
        {TG_LITERAL("\0\0\0\14\2\0\0\11\0\x53\x16\x45"), "decode-error"},
        {TG_LITERAL("\0\0\0\14\2\0\0\11\0\x53\x11\x45"), "decode-error"},
        {TG_LITERAL("\0\0\0\14\2\0\0\11\0\x53\x10\x45"), "illegal-state"},
        {TG_LITERAL("\0\0\0\14\2\0\0\1\0\x53\x17\x45"), "illegal-state"},
        /* Transfers whose list overruns the frame, whose count lies, and whose id is cut. */
        {TG_LITERAL("\0\0\0\20\2\0\0\11\0\x53\x14\xc0\x09\2\x43\x43"), "decode-error"},
        {TG_LITERAL("\0\0\0\20\2\0\0\11\0\x53\x14\xc0\3\7\x43\x43"), "decode-error"},
        {TG_LITERAL("\0\0\0\20\2\0\0\11\0\x53\x14\xc0\3\2\x43\x70"), "decode-error"},
        {TG_LITERAL("\0\0\0\20\2\0\0\11\0\x53\x14\xc0\3\2\x43\x43"), "unattached-handle"},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        const probe *link = attach(true);
        tg_buf_append(&script, cases[i].bytes);
        add_transfer(HANDLE, 0, false, "never seen");
        play();
        cr_assert(strstr(said.data, cases[i].condition), "case %zu: %s", i, said.data);
        cr_assert(link->message_count == 0 && link->error.code == TG_ERROR_PROTOCOL && ours.closed);
        endpoint_stop(&ours);
    }
}

Test(wire, frames_that_break_the_rules_close_it_too)
{
    attach(true);
    for (int i = 0; i < 1100; i++)
        add_transfer(HANDLE, 0, true, i % 2 ? "a" : NULL);
    assert_failed_with("endless tiny frames");

    attach(true);
    add_transfer(HANDLE, 0, true, "a");
    add_transfer(HANDLE, 1, false, "b");
    assert_failed_with("in the middle of another");

    attach(true);
    FRAME("DL[I]", TRANSFER, HANDLE);
    assert_failed_with("no id");

    attach(true);
    FRAME("DL[IIz]", TRANSFER, HANDLE, 0, (size_t)33, "a tag of thirty-three bytes: long");
    assert_failed_with("decode-error");

    attach(false);
    add_transfer(HANDLE, 0, false, "a");
    assert_failed_with("does not receive");

    attach(false);
    FRAME("DL[oIIoDL[]]", DISPOSITION, true, 5, 3, true, ACCEPTED);
    assert_failed_with("decode-error");

    attach(false);
    FRAME("DL[SIo]", ATTACH, "other", HANDLE, true);
    assert_failed_with("handle-in-use");

    attach(false);
    add_begin(1);
    assert_failed_with("in use");

    endpoint_serve(&ours, (tg_amqp_conn_config){0});
    tg_buf_append(&script, TG_LITERAL(AMQP_HEADER));
    FRAME("DL[SnI]", OPEN, "script", 511);
    assert_failed_with("max-frame-size");
}

Test(wire, deep_nesting_does_not_reach_protons_decoder)
{
    attach(true);
    enum {
        DEPTH = 30000
    };
    tg_buf body = {0};
    const uint32_t size_and_count[] = {htobe32(4 + 2 * DEPTH + 1), htobe32(1)};
    tg_buf_append(&body, TG_LITERAL("\0\x53\x17\xd0"));
    tg_buf_append(&body, (tg_bytes){(const char *)size_and_count, sizeof size_and_count});
    for (int i = 0; i < DEPTH; i++)
        tg_buf_append(&body, TG_LITERAL("\0\x44"));
    add_frame(0, tg_buf_bytes(&body), TG_LITERAL("\x40"));
    tg_buf_fini(&body);
    assert_failed_with("decode-error");
}

Test(wire, a_damaged_conversation_ends_cleanly)
{
    add_pipelined_client();
    FRAME("DL[oIIoDL[DL[sS{sS}]]]", DISPOSITION, true, 0, 3, false, REJECTED, ERROR, "c", "d", "k",
          "v");
    FRAME("DL[IoDL[s]]", DETACH, 1, true, ERROR, "amqp:link:stolen");
    FRAME("DL[]", END);
    tg_buf damaged = {0};
    tg_random *random = &world.sched.random;
    int refused = 0;
    for (int round = 0; round < 4000; round++) {
        endpoint_serve(&ours, (tg_amqp_conn_config){0});
        tg_buf_append(&damaged, tg_buf_bytes(&script));
        TG_ASSERT(damaged.data != NULL);
        for (int hits = 1 + round % 3; hits > 0; hits--)
            damaged.data[tg_random_below(random, damaged.len)] =
                (char)(round % 2 ? tg_random_next(random)
                                 : (uint8_t)script.data[tg_random_below(random, script.len)]);
        endpoint_feed(&ours, &damaged, 200);
        end_turn();
        refused += ours.closed;
        if (ours.conn)
            tg_amqp_conn_lost(ours.conn, NULL);
        end_turn();
        for (const probe *link = ours.newest; link; link = link->older)
            cr_assert(link->closed && link->error.code != 0, "round %d", round);
        cr_assert(ours.closed && ours.error.code != 0, "round %d", round);
        endpoint_stop(&ours);
    }
    cr_assert(refused > 1000 && refused < 4000);
    tg_buf_fini(&damaged);
}

Test(wire, conditions_are_classified)
{
    const struct {
        const char *condition;
        tg_error_code code;
    } cases[] = {
        {"com.microsoft:timeout", TG_ERROR_TIMEOUT},
        {"com.microsoft:session-cannot-be-locked", TG_ERROR_LOCKED},
        {"com.microsoft:session-lock-lost", TG_ERROR_LOCK_LOST},
        {"com.microsoft:entity-disabled", TG_ERROR_DISABLED},
        {"com.microsoft:auth-failed", TG_ERROR_CREDENTIALS},
        {"amqp:unauthorized-access", TG_ERROR_RIGHTS},
        {"amqp:link:message-size-exceeded", TG_ERROR_NOT_ALLOWED},
        {"amqp:link:detach-forced", TG_ERROR_BROKER},
        {"never:heard-of", TG_ERROR_BROKER},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        const tg_error error =
            tg_amqp_fault_error(&(tg_amqp_fault){.condition = tg_bytes_of(cases[i].condition)});
        cr_assert_eq(error.code, cases[i].code);
        cr_assert_str_eq(error.text, cases[i].condition);
    }
}
