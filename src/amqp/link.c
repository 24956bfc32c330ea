/* A link's life: attach, and detach (section 2.6). */
#include "amqp/engine.h"
#include "base/units.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_KEEP_LIMIT TG_MIB

/* For a link that has no owner, or no longer. */
static const tg_amqp_link_events unowned = {0};

static void on_timeout(tg_timer *timer);

static tg_amqp_link *link_new(tg_amqp_conn *conn, tg_bytes name, bool receiver)
{
    tg_amqp_link *link = tg_calloc(1, sizeof *link + name.len + 1);
    link->conn = conn;
    link->receiver = receiver;
    link->events = &unowned;
    link->joining_size = &conn->joining_size;
    link->timeout.fire = on_timeout;
    link->name_size = name.len;
    memcpy(link->name, name.data, name.len);
    tg_list_init(&link->awaited);
    return link;
}

static void count_joining_in(tg_amqp_link *link, size_t *total)
{
    const size_t size = link->joining ? link->partial.payload.len : 0;
    *link->joining_size -= size;
    link->joining_size = total;
    *total += size;
}

static void disown(tg_amqp_link *link)
{
    count_joining_in(link, &link->conn->joining_size);
    link->events = &unowned;
}

static bool join_session(tg_amqp_link *link, tg_session *session)
{
    if (!tg_id_pool_take(&session->handles, session->peer_handle_max, &link->handle))
        return false;
    link->session = session;
    tg_list_append(&session->links, &link->node);
    session->link_count++;
    link->conn->link_count++;
    return true;
}

static void await_answer(tg_amqp_link *link)
{
    if (link->timeout_ns > 0)
        tg_timer_after(link->conn->sched, &link->timeout, link->timeout_ns);
}

/* Drops whatever the link still meant to send, and its tokens. */
static void fall_silent(tg_amqp_link *link)
{
    tg_awaited_forget(link);
    tg_list_remove(&link->due);
    if (link->session->blocked_link == link)
        tg_send_drop_blocked(link->session);
}

static void leave_session(tg_amqp_link *link)
{
    tg_session *session = link->session;
    fall_silent(link);
    if (link->peer_attached)
        tg_id_table_take(&session->by_handle, link->by_handle.id);
    else
        HASH_DELETE(hh, session->unanswered[link->receiver], link);
    tg_id_pool_return(&session->handles, link->handle);
    tg_list_remove(&link->node);
    session->link_count--;
    session->expired_count -= link->expired;
    link->conn->link_count--;
    link->session = NULL;
}

void tg_link_kill(tg_amqp_link *link, const tg_error *error)
{
    tg_amqp_conn *conn = link->conn;
    if (link->session)
        leave_session(link);
    if (conn->inflow.link == link)
        conn->inflow.link = NULL;
    if (error) {
        link->error = TG_NEW(tg_error);
        *link->error = *error;
    }
    link->state = TG_LINK_DEAD;
    tg_timer_cancel(conn->sched, &link->timeout);
    tg_list_append(&conn->dead_links, &link->node);
    tg_conn_flush_later(conn);
}

static void kill_and_tidy(tg_amqp_link *link, const tg_error *error)
{
    tg_session *session = link->session;
    tg_link_kill(link, error);
    if (session)
        tg_session_end_if_unused(session);
}

void tg_link_reap(tg_amqp_conn *conn, bool report)
{
    for (tg_list *node; (node = tg_list_pop(&conn->dead_links));) {
        tg_amqp_link *link = TG_CONTAINER_OF(node, tg_amqp_link, node);
        if (report && link->events->closed)
            link->events->closed(link->context, link->error);
        tg_buf_fini(&link->runs);
        tg_buf_fini(&link->frames);
        *link->joining_size -= link->joining ? link->partial.payload.len : 0;
        tg_buf_fini(&link->partial.payload);
        free(link->error);
        free(link);
    }
}

void tg_link_flush(tg_amqp_link *link)
{
    tg_list_remove(&link->due);
    if (link->flow_due && link->session->blocked_link != link)
        tg_flow_send(link->session, link);
    tg_settlement_flush(link);
}

bool tg_link_write_attach(tg_buf *out, const tg_amqp_link *link, const tg_amqp_attach *attach)
{
    tg_attach_frame frame = {.handle = link->handle, .sender_settle_mode = link->settle_mode};
    if (attach) {
        frame.attach = *attach;
        frame.attach.has_source = frame.attach.has_target = true;
    }
    frame.attach.name = tg_amqp_link_name(link);
    frame.attach.receiver = link->receiver;
    tg_amqp_conn *conn = link->conn;
    tg_attach_put(conn->draft, &frame);
    tg_conn_flush_later(conn);
    return tg_frame_write(out, TG_FRAME_AMQP, link->session->channel, conn->draft,
                          attach ? conn->peer_max_frame_size : SIZE_MAX);
}

void tg_link_send_held_attach(tg_amqp_link *link)
{
    if (link->state != TG_LINK_HELD)
        return;
    if (link->handle > link->session->peer_handle_max) {
        tg_link_kill(link, &(tg_error){TG_ERROR_BROKER, "the peer allows no more links on the "
                                                        "session (handle-max)"});
        return;
    }
    link->state = TG_LINK_ATTACHING;
    tg_buf_append(&link->conn->out, tg_buf_bytes(&link->frames));
    tg_buf_fini(&link->frames);
    tg_conn_flush_later(link->conn);
}

static bool start_attach(tg_amqp_link *link, const tg_amqp_attach *attach, tg_session *session,
                         tg_error *error)
{
    tg_amqp_conn *conn = link->conn;
    if (conn->phase != TG_CONN_OPEN)
        return tg_fail(error, TG_ERROR_NETWORK, "the connection is not open");
    if (conn->link_count == TG_CONN_MAX_LINKS)
        return tg_fail(error, TG_ERROR_BROKER, "the connection has its limit of %d links",
                       TG_CONN_MAX_LINKS);
    if (!session && !(session = tg_session_begin(conn, NULL)))
        return tg_fail(error, TG_ERROR_BROKER,
                       "the peer allows no more than %d sessions on a connection (channel-max)",
                       conn->peer_channel_max + 1);
    if (!join_session(link, session))
        return tg_fail(error, TG_ERROR_BROKER,
                       "the peer allows no more links on the session (handle-max)");
    HASH_ADD_KEYPTR(hh, session->unanswered[link->receiver], link->name, link->name_size, link);

    /* Handle 0 is within any limit, so the first attach follows its begin at once. */
    link->state = TG_LINK_HELD;
    if (!tg_link_write_attach(&link->frames, link, attach))
        return tg_fail(error, TG_ERROR_NOT_ALLOWED,
                       "the attach does not fit the peer's frames of %u bytes",
                       conn->peer_max_frame_size);
    if (session->begun || link->handle == 0)
        tg_link_send_held_attach(link);
    await_answer(link);
    return true;
}

tg_amqp_link *tg_amqp_link_open(tg_amqp_conn *conn, const tg_amqp_attach *attach,
                                const tg_amqp_link_config *config)
{
    char unique[64];
    tg_bytes name = attach->name;
    if (!name.data) {
        (void)snprintf(unique, sizeof unique, "tripgate-%016" PRIx64 "-%" PRIu64, conn->name_prefix,
                       ++conn->names_made);
        name = tg_bytes_of(unique);
    }
    tg_amqp_link *link = link_new(conn, name, attach->receiver);
    /* A sender chooses for each delivery whether it is settled. */
    link->settle_mode = attach->receiver ? TG_SETTLE_MODE_UNSETTLED : TG_SETTLE_MODE_MIXED;
    if (attach->presettled)
        link->settle_mode = TG_SETTLE_MODE_SETTLED;
    tg_link_adopt(link, config);
    tg_error error;
    if (!start_attach(link, attach, config->sibling ? config->sibling->session : NULL, &error))
        kill_and_tidy(link, &error);
    return link;
}

void tg_link_adopt(tg_amqp_link *link, const tg_amqp_link_config *config)
{
    link->events = config->events;
    link->context = config->context;
    link->timeout_ns = config->timeout_ns;
    count_joining_in(link, config->joining_size ? config->joining_size : &link->conn->joining_size);
    link->keep_limit = config->keep_limit > 0 ? config->keep_limit : DEFAULT_KEEP_LIMIT;
}

void tg_link_become_attached(tg_amqp_link *link)
{
    link->state = TG_LINK_ATTACHED;
    if (link->flow_due)
        tg_link_flush_later(link);
}

static void send_detach(tg_amqp_link *link, bool closed, const tg_amqp_fault *fault)
{
    tg_amqp_conn *conn = link->conn;
    if (link->state == TG_LINK_REQUESTED)
        tg_link_write_attach(&conn->out, link, NULL);
    if (link->state == TG_LINK_ATTACHED) {
        link->credit = 0; /* a flow that is still due must not ask for more */
        tg_link_flush(link);
    }
    fall_silent(link);
    link->state = TG_LINK_DETACHING;
    tg_data_enter_list(conn->draft, TG_DESCRIPTOR_DETACH);
    pn_data_fill(conn->draft, "Io", link->handle, closed);
    tg_conn_send_ending(conn, link->session->channel, fault);
}

/* AMQP.Net Lite closes the connection over a detach that precedes its attach, so ours waits for the
 * answer. A link that is alone in its AMQP session ends the session instead. Left pending, an
 * attach that asks for the next free Service Bus session would lock a session that a later link is
 * waiting for. */
static void withdraw_attach(tg_amqp_link *link)
{
    const tg_session *session = link->session;
    if (session->ours && session->link_count - session->expired_count == 1)
        kill_and_tidy(link, NULL);
    else
        link->state = TG_LINK_UNWANTED;
}

void tg_amqp_link_close(tg_amqp_link *link, const tg_amqp_fault *fault)
{
    if (link->state == TG_LINK_HELD) {
        kill_and_tidy(link, NULL);
    } else if (link->state == TG_LINK_ATTACHING) {
        withdraw_attach(link);
    } else if (link->state < TG_LINK_DETACHING) {
        send_detach(link, true, fault);
        await_answer(link);
    }
}

void tg_amqp_link_abandon(tg_amqp_link *link, const tg_amqp_fault *fault)
{
    disown(link);
    tg_amqp_link_close(link, fault);
}

/* The owner gets `closed` now. The handle stays taken until the peer answers or the session
 * ends. */
static void on_timeout(tg_timer *timer)
{
    tg_amqp_link *link = TG_CONTAINER_OF(timer, tg_amqp_link, timeout);
    tg_error error;
    tg_fail(&error, TG_ERROR_TIMEOUT, "the peer did not %s the link within %s",
            link->state == TG_LINK_DETACHING ? "detach" : "attach",
            tg_duration_text(link->timeout_ns).text);
    if (link->state == TG_LINK_HELD) {
        kill_and_tidy(link, &error);
        return;
    }
    if (link->state == TG_LINK_ATTACHING)
        link->state = TG_LINK_UNWANTED;
    else if (link->state == TG_LINK_REFUSED)
        send_detach(link, true, NULL);
    const tg_amqp_link_events *events = link->events;
    disown(link);
    link->expired = true;
    link->session->expired_count++;
    tg_session_end_if_unused(link->session);
    if (events->closed)
        events->closed(link->context, &error);
}

tg_bytes tg_amqp_link_name(const tg_amqp_link *link)
{
    return (tg_bytes){link->name, link->name_size};
}

static void note_peer_attach(tg_amqp_link *link, const tg_attach_frame *frame)
{
    link->peer_attached = true;
    tg_id_table_add(&link->session->by_handle, &link->by_handle, frame->handle);
    if (link->receiver)
        link->delivery_count = frame->initial_delivery_count;
}

static void on_reply(tg_amqp_link *link, const tg_attach_frame *frame)
{
    HASH_DELETE(hh, link->session->unanswered[link->receiver], link);
    note_peer_attach(link, frame);
    if (link->state == TG_LINK_UNWANTED) {
        send_detach(link, true, NULL);
        return;
    }
    if (link->state != TG_LINK_ATTACHING)
        return;
    if (!(link->receiver ? frame->attach.has_source : frame->attach.has_target)) {
        link->state = TG_LINK_REFUSED;
        return;
    }
    tg_timer_cancel(link->conn->sched, &link->timeout);
    tg_link_become_attached(link);
    if (link->events->attached)
        link->events->attached(link->context, &frame->attach);
}

static void on_request(tg_session *session, const tg_attach_frame *frame)
{
    tg_amqp_conn *conn = session->conn;
    tg_amqp_link *link = link_new(conn, frame->attach.name, !frame->attach.receiver);
    if (conn->link_count == TG_CONN_MAX_LINKS || !join_session(link, session)) {
        free(link);
        tg_conn_fail(conn, TG_LIMIT_EXCEEDED, "more links than there are handles for");
        return;
    }
    link->state = TG_LINK_REQUESTED;
    link->settle_mode = frame->sender_settle_mode;
    note_peer_attach(link, frame);
    if (conn->role->on_link_request)
        conn->role->on_link_request(link, &frame->attach);
    if (link->events == &unowned)
        tg_amqp_link_close(link, &(tg_amqp_fault){.condition = TG_LITERAL("amqp:not-allowed")});
}

void tg_link_on_attach(tg_session *session, tg_fields fields)
{
    tg_attach_frame frame;
    if (!tg_attach_read(session->conn->decoded, fields, &frame)) {
        tg_conn_fail(session->conn, TG_DECODE_ERROR, "a malformed attach");
        return;
    }
    if (tg_id_table_find(&session->by_handle, frame.handle)) {
        tg_conn_fail(session->conn, "amqp:session:handle-in-use",
                     "an attach for handle %u, which is in use", frame.handle);
        return;
    }
    tg_amqp_link *link;
    HASH_FIND(hh, session->unanswered[!frame.attach.receiver], frame.attach.name.data,
              frame.attach.name.len, link);
    if (link)
        on_reply(link, &frame);
    else
        on_request(session, &frame);
}

void tg_link_on_detach(tg_session *session, const tg_amqp_fault *fault)
{
    bool has_handle;
    uint32_t handle;
    bool closed;
    pn_data_scan(session->conn->decoded, "D.[?Io]", &has_handle, &handle, &closed);
    if (!has_handle) {
        tg_conn_fail(session->conn, TG_DECODE_ERROR, "a malformed detach");
        return;
    }
    tg_amqp_link *link = tg_session_link(session, handle);
    if (!link)
        return;
    const bool answered = link->state == TG_LINK_DETACHING;
    tg_error error;
    if (fault->condition.data)
        error = tg_amqp_fault_error(fault);
    else
        tg_fail(&error, TG_ERROR_BROKER, "the peer %s the link and gave no reason",
                link->state == TG_LINK_REFUSED ? "refused" : "detached");
    if (!answered)
        send_detach(link, closed, NULL);
    kill_and_tidy(link, answered && !fault->condition.data ? NULL : &error);
}
