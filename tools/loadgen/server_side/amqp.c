#include "server_side/amqp.h"

#include "amqp/engine.h"

static const char *const *offered_mechanisms(const tg_amqp_conn *conn)
{
    static const char *const usual[] = {"PLAIN", "ANONYMOUS", NULL};
    return conn->config.mechanisms ? conn->config.mechanisms : usual;
}

static void send_mechanisms(tg_amqp_conn *conn)
{
    tg_data_enter_list(conn->draft, TG_DESCRIPTOR_SASL_MECHANISMS);
    pn_data_put_array(conn->draft, false, PN_SYMBOL);
    pn_data_enter(conn->draft);
    for (const char *const *name = offered_mechanisms(conn); *name; name++)
        pn_data_put_symbol(conn->draft, tg_pn_bytes(tg_bytes_of(*name)));
    tg_handshake_send_sasl_frame(conn);
}

static const tg_amqp_server_events *events_of(const tg_amqp_conn *conn)
{
    return (const tg_amqp_server_events *)conn->events; /* its first member */
}

static bool admits(const tg_amqp_conn *conn, tg_bytes mechanism, tg_bytes user, tg_bytes password)
{
    return events_of(conn)->authenticate(conn->context, mechanism, user, password);
}

static void on_header(tg_amqp_conn *conn, tg_bytes header)
{
    const bool is_first = conn->phase == TG_CONN_SASL_HEADER;
    if (is_first && tg_bytes_equal(header, TG_SASL_HEADER)) {
        conn->phase = TG_CONN_SASL_START;
        tg_handshake_send_sasl_header(conn);
        send_mechanisms(conn);
        return;
    }
    const tg_bytes none = {0};
    const bool welcome =
        tg_bytes_equal(header, TG_AMQP_HEADER) && (!is_first || admits(conn, none, none, none));
    if (conn->phase == TG_CONN_OVER)
        return;
    /* Section 2.2: even a server that hangs up first names the protocol that it wants. */
    if (is_first && !welcome)
        tg_handshake_send_sasl_header(conn);
    else
        tg_handshake_send_amqp_header(conn);
    if (welcome)
        conn->phase = TG_CONN_OPENING;
    else
        tg_handshake_refuse_header(conn, header);
}

/* Takes what precedes the first zero byte off `rest`; absent if there is no such byte. */
static tg_bytes split_at_zero(tg_bytes *rest)
{
    const char *zero = rest->len > 0 ? memchr(rest->data, 0, rest->len) : NULL;
    if (!zero)
        return (tg_bytes){0};
    const tg_bytes part = {rest->data, (size_t)(zero - rest->data)};
    *rest = (tg_bytes){zero + 1, rest->len - part.len - 1};
    return part;
}

static bool check_login(const tg_amqp_conn *conn, tg_bytes mechanism, tg_bytes response)
{
    const char *const *offered = offered_mechanisms(conn);
    while (*offered && !tg_bytes_is(mechanism, *offered))
        offered++;
    if (!*offered)
        return false;
    if (!tg_bytes_is(mechanism, "PLAIN"))
        return admits(conn, mechanism, (tg_bytes){0}, (tg_bytes){0});
    split_at_zero(&response); /* the identity to act as */
    const tg_bytes user = split_at_zero(&response);
    return user.data && admits(conn, mechanism, user, response);
}

static void on_init(tg_amqp_conn *conn)
{
    pn_bytes_t mechanism;
    pn_bytes_t response;
    pn_data_scan(conn->decoded, "D.[sz]", &mechanism, &response);
    const bool admitted = check_login(conn, (tg_bytes){mechanism.start, mechanism.size},
                                      (tg_bytes){response.start, response.size});
    if (conn->phase == TG_CONN_OVER)
        return;
    tg_data_enter_list(conn->draft, TG_DESCRIPTOR_SASL_OUTCOME);
    pn_data_put_ubyte(conn->draft, admitted ? TG_SASL_OK : TG_SASL_REFUSED);
    tg_handshake_send_sasl_frame(conn);
    if (admitted)
        conn->phase = TG_CONN_AMQP_HEADER;
    else
        tg_conn_end(conn, &(tg_error){TG_ERROR_CREDENTIALS, "the client's login was refused"});
}

static bool on_sasl(tg_amqp_conn *conn, tg_fields fields)
{
    if (fields.descriptor != TG_DESCRIPTOR_SASL_INIT)
        return false;
    on_init(conn);
    return true;
}

static void on_link_request(tg_amqp_link *link, const tg_amqp_attach *request)
{
    events_of(link->conn)->link_requested(link->conn->context, link, request);
}

tg_amqp_conn *tg_amqp_server_new(tg_sched *sched, const tg_amqp_conn_config *config,
                                 const tg_amqp_server_events *events, void *context)
{
    static const tg_conn_role role = {on_header, on_sasl, on_link_request};
    return tg_conn_new(sched, config, &role, &events->conn, context);
}

size_t tg_amqp_conn_backlog(const tg_amqp_conn *conn)
{
    return conn->out.len + conn->blocked_size;
}

void tg_amqp_link_adopt(tg_amqp_link *link, const tg_amqp_link_config *config)
{
    tg_link_adopt(link, config);
}

void tg_amqp_link_grant(tg_amqp_link *link, const tg_amqp_attach *reply)
{
    if (link->state != TG_LINK_REQUESTED)
        return;
    /* Clients insist on the mode that they asked for, wherever it can be kept. */
    if (reply->presettled)
        link->settle_mode = TG_SETTLE_MODE_SETTLED;
    else if (!link->receiver && link->settle_mode == TG_SETTLE_MODE_SETTLED)
        link->settle_mode = TG_SETTLE_MODE_UNSETTLED;
    if (tg_link_write_attach(&link->conn->out, link, reply))
        tg_link_become_attached(link);
    else
        tg_amqp_link_close(link,
                           &(tg_amqp_fault){.condition = TG_LITERAL("amqp:frame-size-too-small")});
}

void tg_amqp_link_flush_dispositions(tg_amqp_link *link)
{
    if (link->state == TG_LINK_ATTACHED)
        tg_link_flush(link);
}

void tg_amqp_link_echo_session(tg_amqp_link *link)
{
    if (link->state != TG_LINK_ATTACHED)
        return;
    link->session->echo_due = true;
    tg_session_flow_later(link->session);
}

bool tg_amqp_link_was_told_to_drain(const tg_amqp_link *link)
{
    return link->drain;
}
