#include "peer.h"

#include "amqp/rewrite.h"
#include "server_side/amqp.h"

#include <stdlib.h>

peer_state peer;

static tg_buf to_server, to_client;
static bool dialling;
static tg_task carrier;

static void on_request(void *context, const tg_amqp_transfer *transfer)
{
    const peer_link *link = context;
    cr_assert_lt(peer.request_count, PEER_REQUESTS_MAX);
    peer_request *request = &peer.requests[peer.request_count++];
    *request = (peer_request){.address = link->address, .at_ns = peer.time.now_ns};
    tg_buf_append(&request->encoded, transfer->payload);
    cr_assert(tg_message_parse(&request->message, tg_buf_bytes(&request->encoded), NULL));
    const tg_amqp_outcome outcome = {.state =
                                         peer.reject_with ? TG_AMQP_REJECTED : TG_AMQP_ACCEPTED,
                                     .fault.condition = tg_bytes_of(peer.reject_with)};
    tg_amqp_link_settle(link->link, transfer->id, &outcome);
    tg_amqp_link_set_credit(link->link, 100);
    if (peer.status != 0 && !peer.reject_with)
        peer_reply(peer.request_count - 1, peer.status, (tg_bytes){0});
}

static void on_outcome(void *context, void *token, uint32_t id, const tg_amqp_outcome *outcome,
                       bool settled)
{
    (void)context, (void)token, (void)id;
    peer.accepted_replies += settled && outcome->state == TG_AMQP_ACCEPTED;
}

static void on_link_closed(void *context, const tg_error *error)
{
    (void)error;
    ((peer_link *)context)->link = NULL;
}

static void on_link(void *context, tg_amqp_link *link, const tg_amqp_attach *request)
{
    static const tg_amqp_link_events events = {
        .message = on_request, .outcome = on_outcome, .closed = on_link_closed};
    (void)context;
    cr_assert_lt(peer.link_count, PEER_LINKS_MAX);
    peer_link *ours = &peer.links[peer.link_count++];
    *ours = (peer_link){link, tg_bytes_dup(request->receiver ? request->source : request->target),
                        request->receiver ? tg_bytes_dup(request->target) : NULL};
    tg_amqp_link_adopt(link, &(tg_amqp_link_config){.events = &events, .context = ours});
    tg_amqp_link_grant(link, request);
    if (!request->receiver)
        tg_amqp_link_set_credit(link, 100);
}

static void on_server_output(void *context, tg_buf *bytes)
{
    (void)context;
    tg_buf_move(&to_client, bytes);
    tg_task_defer(&peer.time.sched, &carrier);
}

static void on_server_opened(void *context)
{
    (void)context;
}

static void drop_server(void)
{
    tg_amqp_conn_free(peer.server);
    peer.server = NULL;
    for (size_t i = 0; i < peer.link_count; i++)
        peer.links[i].link = NULL;
    tg_buf_fini(&to_client);
    tg_buf_fini(&to_server);
}

static void on_server_closed(void *context, const tg_error *error)
{
    (void)context;
    cr_assert_fail("the server's connection closed: %s", error ? error->text : "");
}

static bool let_in(void *context, tg_bytes mechanism, tg_bytes user, tg_bytes password)
{
    (void)context, (void)user, (void)password;
    return tg_bytes_is(mechanism, "ANONYMOUS");
}

static void carry(tg_task *task)
{
    static const char *const mechanisms[] = {"MSSBCBS", "ANONYMOUS", NULL};
    static const tg_amqp_server_events events = {.conn = {.output = on_server_output,
                                                          .opened = on_server_opened,
                                                          .closed = on_server_closed},
                                                 .authenticate = let_in,
                                                 .link_requested = on_link};
    (void)task;
    if (dialling) {
        dialling = false;
        const tg_amqp_conn_config config = {.container_id = "peer", .mechanisms = mechanisms};
        peer.server = tg_amqp_server_new(&peer.time.sched, &config, &events, NULL);
        tg_amqp_client_transport_connected(peer.client);
    }
    if (to_server.len > 0)
        tg_amqp_conn_feed(peer.server, tg_buf_bytes(&to_server));
    if (to_client.len > 0)
        tg_amqp_client_transport_data(peer.client, tg_buf_bytes(&to_client));
    to_server.len = to_client.len = 0;
}

static void dial(tg_amqp_transport *transport)
{
    (void)transport;
    peer.dials++;
    dialling = true;
    tg_task_defer(&peer.time.sched, &carrier);
}

static void send_bytes(tg_amqp_transport *transport, tg_buf *bytes)
{
    (void)transport;
    tg_buf_move(&to_server, bytes);
    tg_task_defer(&peer.time.sched, &carrier);
}

static void hang_up(tg_amqp_transport *transport)
{
    (void)transport;
    drop_server();
}

void peer_start(const tg_sb_cbs_config *cbs)
{
    static tg_amqp_transport transport = {dial, send_bytes, hang_up};
    virtual_time_init(&peer.time, 1);
    carrier.run = carry;
    peer.cbs = cbs ? tg_sb_cbs_new(cbs) : NULL;
    peer.client = tg_amqp_client_new(&(tg_amqp_client_config){
        .sched = &peer.time.sched,
        .transport = &transport,
        .authorizer = cbs ? tg_sb_cbs_authorizer(peer.cbs) : NULL,
        .conn.container_id = "test",
        .peer = "peer",
        .timeout_ns = 10 * TG_SECOND,
        .retry_delay_ns = 800 * TG_MILLISECOND,
        .retry_max_delay_ns = TG_MINUTE,
    });
    if (cbs)
        tg_sb_cbs_start(peer.cbs, peer.client);
    peer_run(0);
}

void peer_stop(void)
{
    tg_sb_cbs_free(peer.cbs);
    tg_amqp_client_free(peer.client);
    tg_task_cancel(&carrier);
    cr_expect_eq(tg_sched_deadline_ns(&peer.time.sched), TG_NEVER, "a timer or task is left");
    tg_sched_fini(&peer.time.sched);
    for (size_t i = 0; i < peer.link_count; i++) {
        free(peer.links[i].address);
        free(peer.links[i].reply_to);
    }
    for (size_t i = 0; i < peer.request_count; i++)
        tg_buf_fini(&peer.requests[i].encoded);
}

void peer_run(uint64_t span_ns)
{
    virtual_time_advance(&peer.time, span_ns + TG_MICROSECOND);
}

void peer_reply_raw(size_t request, tg_bytes message)
{
    const tg_value to = tg_message_field(&peer.requests[request].message, TG_FIELD_REPLY_TO);
    for (size_t i = 0; i < peer.link_count; i++) {
        const peer_link *link = &peer.links[i];
        if (link->link && link->reply_to && tg_bytes_is(to.bytes, link->reply_to)) {
            cr_assert(tg_amqp_link_can_send(link->link), "no credit for a reply");
            tg_amqp_link_send(link->link, (tg_bytes){0}, &message, 1,
                              peer.unsettled_replies ? &peer : NULL);
            return;
        }
    }
    cr_assert_fail("no link leads to the request's reply-to");
}

void peer_reply(size_t request, int status, tg_bytes body)
{
    const bool dashed = peer.dashed_keys;
    const tg_field_edit id = {
        TG_FIELD_CORRELATION_ID,
        tg_message_field(&peer.requests[request].message, TG_FIELD_MESSAGE_ID)};
    const tg_map_edit entries[] = {
        {TG_APPLICATION_PROPERTIES,
         dashed ? "status-code" : "statusCode",
         {.type = TG_TYPE_INT, .code = TG_CODE_INT, .as.i64 = status}},
        {TG_APPLICATION_PROPERTIES, dashed ? "status-description" : "statusDescription",
         tg_string_value(tg_bytes_of(peer.description))},
        {TG_APPLICATION_PROPERTIES, dashed ? "error-condition" : "errorCondition",
         tg_string_value(tg_bytes_of(peer.condition))},
    };
    tg_buf reply = {0};
    tg_message_rewrite(&(tg_message){0}, &(tg_rewrite){&id, 1, entries, 3, {0}}, &reply);
    if (body.data) {
        tg_buf_append(&reply, TG_LITERAL("\x00\x53\x77"));
        tg_buf_append(&reply, body);
    }
    peer_reply_raw(request, tg_buf_bytes(&reply));
    tg_buf_fini(&reply);
}

void peer_detach_all(void)
{
    for (size_t i = 0; i < peer.link_count; i++)
        if (peer.links[i].link)
            tg_amqp_link_close(
                peer.links[i].link,
                &(tg_amqp_fault){.condition = TG_LITERAL("amqp:link:detach-forced")});
    peer_run(0);
}

void peer_cut(void)
{
    drop_server();
    tg_amqp_client_transport_lost(peer.client, NULL);
    peer_run(0);
}

const char *text_of(tg_value value)
{
    static char text[8192];
    tg_value_text(value, text, sizeof text);
    return text;
}

const char *property_of(size_t request, const char *name)
{
    cr_assert_lt(request, peer.request_count);
    return text_of(tg_message_property(&peer.requests[request].message, name));
}

tg_value body_of(const tg_message *message)
{
    tg_value body;
    size_t position = 0;
    cr_assert(tg_message_body_section(message, &position, &body));
    return body;
}
