/* Cuts a delivery into transfer frames, within the peer's frame size and session window. */
#include "amqp/engine.h"

enum {
    TRANSFER_FIELDS = 6
};

/* What every frame of one delivery repeats. */
typedef struct delivery {
    const tg_amqp_link *link;
    uint32_t id, format;
    tg_bytes tag;
    bool settled;
} delivery;

/* Appends a frame, and returns where its payload goes. */
static inline char *write_transfer(tg_buf *out, const delivery *sent, bool more, size_t size)
{
    const uint16_t channel = sent->link->session->channel;
    uint8_t *at = tg_frame_start(out, size);
    at = tg_put_uint(at, sent->link->handle);
    at = tg_put_uint(at, sent->id);
    *at++ = TG_CODE_BINARY8;
    if (sent->tag.data) {
        *at++ = (uint8_t)sent->tag.len;
        at = mempcpy(at, sent->tag.data, sent->tag.len);
    } else {
        *at++ = sizeof sent->id;
        at = tg_put_u32(at, sent->id);
    }
    if (sent->format == 0)
        *at++ = TG_CODE_UINT0;
    else
        at = tg_put_uint(at, sent->format);
    at = tg_put_bool(at, sent->settled);
    at = tg_put_bool(at, more);
    tg_frame_finish(out, channel, TG_DESCRIPTOR_TRANSFER, TRANSFER_FIELDS, at, size);
    return (char *)at;
}

static void use_window(tg_session *session)
{
    session->next_outgoing_id++;
    session->peer_window--;
}

static void write_frames(delivery sent, const tg_bytes *parts, size_t left, size_t frame_room)
{
    tg_session *session = sent.link->session;
    tg_amqp_conn *conn = session->conn;
    const size_t frames = TG_MIN(left / frame_room + 1, session->peer_window);
    tg_buf_reserve(&conn->out, TG_MIN(left, frames * frame_room) + frames * TG_FRAME_SHORT_MAX);
    for (size_t offset = 0; left > 0;) {
        tg_buf *out = &session->blocked;
        if (session->peer_window > 0) {
            use_window(session);
            out = &conn->out;
        }
        size_t room = TG_MIN(left, frame_room);
        left -= room;
        char *at = write_transfer(out, &sent, left > 0, room);
        while (room > 0) {
            const size_t size = TG_MIN(room, parts->len - offset);
            if (size > 0)
                at = mempcpy(at, parts->data + offset, size);
            room -= size;
            offset += size;
            if (offset == parts->len) {
                parts++;
                offset = 0;
            }
        }
    }
}

bool tg_amqp_link_can_send(const tg_amqp_link *link)
{
    return link->state == TG_LINK_ATTACHED && link->credit > 0 && link->session->peer_window > 0;
}

/* Inlined, so that the standard format costs no test. */
__attribute__((always_inline)) static inline void send_delivery(tg_amqp_link *link, uint32_t format,
                                                                tg_bytes tag, const tg_bytes *parts,
                                                                size_t part_count, void *token)
{
    TG_ASSERT(!link->receiver && tg_amqp_link_can_send(link) && tag.len <= TG_DELIVERY_TAG_MAX);
    tg_session *session = link->session;
    tg_amqp_conn *conn = link->conn;
    const delivery sent = {link, session->next_delivery_id++, format, tag, token == NULL};
    size_t size = 0;
    for (size_t i = 0; i < part_count; i++)
        size += parts[i].len;

    const size_t frame_room = conn->peer_max_frame_size - TG_FRAME_SHORT_MAX;
    if (TG_LIKELY(size <= frame_room)) {
        use_window(session);
        char *at = write_transfer(&conn->out, &sent, false, size);
        for (size_t i = 0; i < part_count; i++) {
            if (parts[i].len > 0)
                at = mempcpy(at, parts[i].data, parts[i].len);
        }
    } else {
        write_frames(sent, parts, size, frame_room);
        conn->blocked_size += session->blocked.len;
        session->blocked_link = session->blocked.len > 0 ? link : NULL;
    }
    if (token)
        tg_awaited_add(link, sent.id, token);
    tg_conn_flush_later(conn);
    link->delivery_count++;
    if (TG_UNLIKELY(--link->credit == 0 && link->drain))
        tg_flow_report(link);
}

void tg_amqp_link_send(tg_amqp_link *link, tg_bytes tag, const tg_bytes *parts, size_t part_count,
                       void *token)
{
    send_delivery(link, 0, tag, parts, part_count, token);
}

void tg_amqp_link_send_as(tg_amqp_link *link, uint32_t format, tg_bytes payload, void *token)
{
    send_delivery(link, format, (tg_bytes){0}, &payload, 1, token);
}

void tg_send_drop_blocked(tg_session *session)
{
    session->conn->blocked_size -= session->blocked.len - session->blocked_sent;
    session->blocked_sent = 0;
    session->blocked_link = NULL;
    tg_buf_fini(&session->blocked);
}

void tg_send_unblock(tg_session *session)
{
    tg_amqp_link *link = session->blocked_link;
    if (!link)
        return;
    const size_t start = session->blocked_sent;
    while (session->peer_window > 0 && session->blocked_sent < session->blocked.len) {
        session->blocked_sent +=
            tg_amqp_load32((const uint8_t *)session->blocked.data + session->blocked_sent);
        use_window(session);
    }
    const tg_bytes frames = {session->blocked.data + start, session->blocked_sent - start};
    tg_buf_append(&session->conn->out, frames);
    session->conn->blocked_size -= frames.len;
    tg_conn_flush_later(session->conn);
    if (session->blocked_sent == session->blocked.len) {
        tg_send_drop_blocked(session);
        if (link->flow_due)
            tg_flow_report(link);
    }
}
