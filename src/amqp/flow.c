/* Flow control: session windows (section 2.5.6) and link credit (2.6.7). */
#include "amqp/engine.h"

/* Positions among the fields. */
enum {
    FLOW_HANDLE = 4,
    FLOW_ECHO = 9,
};

typedef struct flow {
    uint32_t next_incoming_id, incoming_window;
    uint32_t handle, delivery_count, credit;
    bool has_handle, has_delivery_count, has_credit, drain, echo;
} flow;

/* What is left of `granted` once `used` are gone. A grant can shrink below what is under way. */
static uint32_t remainder_of(uint32_t granted, uint32_t used)
{
    return granted > used ? granted - used : 0;
}

void tg_flow_send(tg_session *session, tg_amqp_link *link)
{
    tg_amqp_conn *conn = session->conn;
    uint8_t *at = tg_frame_start(&conn->out, 0);
    at = tg_put_uint(at, session->next_incoming_id);
    at = tg_put_uint(at, conn->config.session_window);
    at = tg_put_uint(at, session->next_outgoing_id);
    at = tg_put_uint(at, TG_SESSION_WINDOW_MAX);
    uint8_t count = FLOW_HANDLE;
    if (link) {
        at = tg_put_uint(at, link->handle);
        at = tg_put_uint(at, link->delivery_count);
        at = tg_put_uint(at, link->credit);
        *at++ = TG_CODE_NULL; /* available */
        at = tg_put_bool(at, link->drain);
        link->drain &= !link->receiver || link->credit > 0;
        link->flow_due = false;
        count = FLOW_ECHO;
    } else if (session->echo_due) {
        memset(at, TG_CODE_NULL, FLOW_ECHO - FLOW_HANDLE);
        at = tg_put_bool(at + FLOW_ECHO - FLOW_HANDLE, true);
        count = FLOW_ECHO + 1;
        session->echo_due = false;
    }
    tg_frame_finish(&conn->out, session->channel, TG_DESCRIPTOR_FLOW, count, at, 0);
    tg_session_renew_window(session);
    if (!session->echo_due)
        tg_list_remove(&session->due);
}

void tg_session_flow_later(tg_session *session)
{
    if (!tg_list_linked(&session->due))
        tg_list_append(&session->conn->due_sessions, &session->due);
    tg_conn_flush_later(session->conn);
}

static void flow_later(tg_amqp_link *link)
{
    link->flow_due = true;
    if (link->state == TG_LINK_ATTACHED)
        tg_link_flush_later(link);
}

void tg_flow_report(tg_amqp_link *link)
{
    link->flow_due = true;
    if (link->state == TG_LINK_ATTACHED && link->session->blocked_link != link) {
        tg_flow_send(link->session, link);
        tg_conn_flush_later(link->conn);
    }
}

uint32_t tg_amqp_link_credit(const tg_amqp_link *link)
{
    return link->credit;
}

void tg_amqp_link_set_credit(tg_amqp_link *link, uint32_t credit)
{
    TG_ASSERT(link->receiver);
    link->credit = TG_MIN(credit, (uint32_t)INT32_MAX); /* a serial number can add no more */
    link->drain = false;
    flow_later(link);
}

void tg_amqp_link_drain(tg_amqp_link *link)
{
    TG_ASSERT(link->receiver);
    if (link->credit == 0)
        return;
    link->drain = true;
    flow_later(link);
}

void tg_amqp_link_drain_at_once(tg_amqp_link *link)
{
    TG_ASSERT(link->receiver);
    link->credit = 0;
    link->drain = true;
    tg_flow_report(link); /* now, or credit set in this turn would replace the drain */
}

bool tg_amqp_link_draining(const tg_amqp_link *link)
{
    return link->drain && link->credit > 0;
}

void tg_amqp_link_drained(tg_amqp_link *link)
{
    TG_ASSERT(!link->receiver);
    if (!tg_amqp_link_draining(link))
        return;
    link->delivery_count += link->credit;
    link->credit = 0;
    tg_flow_report(link);
}

static void on_receivers_flow(tg_amqp_link *link, const flow *peer)
{
    if (peer->has_credit)
        link->credit = remainder_of(peer->credit, link->delivery_count - peer->delivery_count);
    link->drain = peer->drain;
    if (peer->drain && link->credit == 0)
        tg_flow_report(link);
}

static void on_senders_flow(tg_amqp_link *link, const flow *peer)
{
    if (!peer->has_delivery_count)
        return;
    /* We count a delivery when we report it. Some senders count it at its first frame, and others
     * at its last. */
    const bool unreported = link->joining && !link->partial.transfer.oversized;
    const uint32_t skipped = peer->delivery_count - link->delivery_count - unreported;
    if (skipped <= INT32_MAX)
        link->credit = remainder_of(link->credit, skipped);
    else if (link->joining)
        return;
    link->delivery_count += skipped;
}

static void report_flow(tg_amqp_link *link)
{
    if (link->state == TG_LINK_ATTACHED && link->events->flow)
        link->events->flow(link->context);
}

/* The senders take turns, so that one cannot keep a small window to itself. */
static void wake_senders(tg_session *session, const tg_amqp_link *woken)
{
    for (size_t left = session->link_count;
         left > 0 && session->peer_window > 0 && !tg_list_empty(&session->links); left--) {
        tg_list *node = tg_list_pop(&session->links);
        tg_list_append(&session->links, node);
        tg_amqp_link *link = TG_CONTAINER_OF(node, tg_amqp_link, node);
        if (link != woken && !link->receiver && link->credit > 0)
            report_flow(link);
    }
}

static bool read_flow(tg_fields fields, flow *peer)
{
    /* The peer omits a count until it has seen our begin or attach. Ours all start at 0. */
    *peer = (flow){0};
    uint32_t unused;
    tg_fields_uint(&fields, &peer->next_incoming_id);
    const bool has_window = tg_fields_uint(&fields, &peer->incoming_window);
    tg_fields_uint(&fields, &unused); /* next-outgoing-id */
    tg_fields_uint(&fields, &unused); /* outgoing-window */
    peer->has_handle = tg_fields_uint(&fields, &peer->handle);
    peer->has_delivery_count = tg_fields_uint(&fields, &peer->delivery_count);
    peer->has_credit = tg_fields_uint(&fields, &peer->credit);
    tg_fields_uint(&fields, &unused); /* available */
    peer->drain = tg_fields_bool(&fields);
    peer->echo = tg_fields_bool(&fields);
    return has_window && tg_fields_ok(&fields);
}

void tg_flow_on_frame(tg_session *session, tg_fields fields)
{
    flow peer;
    if (!read_flow(fields, &peer)) {
        tg_conn_fail(session->conn, TG_DECODE_ERROR, "a malformed flow");
        return;
    }
    const bool was_shut = session->peer_window == 0;
    /* A peer that claims more than we have sent has nothing under way. */
    const uint32_t under_way = session->next_outgoing_id - peer.next_incoming_id;
    session->peer_window =
        remainder_of(peer.incoming_window, under_way <= INT32_MAX ? under_way : 0);
    tg_send_unblock(session);

    tg_amqp_link *link = peer.has_handle ? tg_session_link(session, peer.handle) : NULL;
    if (link) {
        if (link->receiver)
            on_senders_flow(link, &peer);
        else
            on_receivers_flow(link, &peer);
        if (peer.echo)
            flow_later(link);
        report_flow(link);
    } else if (peer.echo && !peer.has_handle) {
        tg_session_flow_later(session);
    }
    if (was_shut)
        wake_senders(session, link);
}
