/* Cuts the peer's bytes into frames and routes them. Whole frames are read where they lie. */
#include "amqp/engine.h"

enum {
    /* When a feed ends inside a large transfer, this much of the frame is gathered to read its
     * fields. The rest of its payload goes straight to the delivery that it belongs to. */
    TRANSFER_HEAD_SIZE = 256,
    STREAMED_FRAME_MIN = 4096,
    DETACH_ERROR = 2, /* its position among the fields; in an end or a close it comes first */
};

/* Proton's decoder recurses without a limit, so it sees only what our cursor has checked. */
static bool decode_control(tg_amqp_conn *conn, tg_bytes body)
{
    tg_cursor cursor = tg_cursor_of(body);
    pn_data_clear(conn->decoded);
    const bool decoded =
        tg_cursor_check(&cursor) && pn_data_decode(conn->decoded, body.data, body.len) > 0;
    pn_data_rewind(conn->decoded);
    if (!decoded)
        tg_conn_fail(conn, TG_DECODE_ERROR, "a frame that cannot be decoded");
    return decoded;
}

static void on_ending(tg_amqp_conn *conn, tg_session *session, tg_fields fields)
{
    const bool detach = fields.descriptor == TG_DESCRIPTOR_DETACH;
    tg_amqp_fault fault;
    if (!tg_fault_read(tg_fields_encoded_after(&fields, detach ? DETACH_ERROR : 0), &fault)) {
        tg_conn_fail(conn, TG_DECODE_ERROR, "a malformed error");
        return;
    }
    if (session && fault.condition.data && conn->events->link_failed) {
        conn->events->link_failed(conn->context, &fault);
        if (conn->phase != TG_CONN_OPEN)
            return;
    }
    if (detach)
        tg_link_on_detach(session, &fault);
    else if (session)
        tg_session_on_end(session, &fault);
    else
        tg_conn_on_close(conn, &fault);
}

static void on_session_frame(tg_amqp_conn *conn, uint16_t channel, tg_fields fields, tg_bytes body)
{
    tg_session *session = tg_conn_session(conn, channel);
    if (!session || (session->ended && fields.descriptor != TG_DESCRIPTOR_END))
        return;
    if (fields.descriptor == TG_DESCRIPTOR_FLOW)
        tg_flow_on_frame(session, fields);
    else if (fields.descriptor == TG_DESCRIPTOR_DISPOSITION)
        tg_settlement_on_frame(session, fields);
    else if (!decode_control(conn, body))
        return;
    else if (fields.descriptor == TG_DESCRIPTOR_ATTACH)
        tg_link_on_attach(session, fields);
    else
        on_ending(conn, session, fields);
}

/* Every frame with a body, but a transfer on an open connection. */
static __attribute__((noinline)) void on_other_frame(tg_amqp_conn *conn, uint16_t channel,
                                                     tg_fields fields, tg_bytes body)
{
    const tg_descriptor descriptor = fields.descriptor;
    if (conn->phase < TG_CONN_AMQP_HEADER) {
        if (decode_control(conn, body) && !conn->role->on_sasl(conn, fields))
            tg_conn_fail(conn, TG_ILLEGAL_STATE, "a SASL frame (0x%02x) out of turn", descriptor);
    } else if (descriptor < TG_DESCRIPTOR_OPEN || descriptor > TG_DESCRIPTOR_CLOSE) {
        tg_conn_fail(conn, TG_DECODE_ERROR, "a frame that holds no performative");
    } else if (descriptor == TG_DESCRIPTOR_CLOSE) {
        if (decode_control(conn, body))
            on_ending(conn, NULL, fields);
    } else if (conn->phase == TG_CONN_CLOSING) {
        return;
    } else if ((descriptor == TG_DESCRIPTOR_OPEN) != (conn->phase == TG_CONN_OPENING)) {
        tg_conn_fail(conn, TG_ILLEGAL_STATE, "%s",
                     conn->phase == TG_CONN_OPEN ? "a second open" : "a frame before its open");
    } else if (descriptor == TG_DESCRIPTOR_OPEN) {
        tg_conn_note_peer(conn, fields);
        if (decode_control(conn, body))
            tg_conn_on_open(conn);
    } else if (descriptor == TG_DESCRIPTOR_BEGIN) {
        if (decode_control(conn, body))
            tg_session_on_begin(conn, channel);
    } else {
        on_session_frame(conn, channel, fields, body);
    }
    tg_link_reap(conn, true);
}

static inline bool check_frame_header(tg_amqp_conn *conn, const uint8_t *frame)
{
    const uint32_t size = tg_amqp_load32(frame);
    const size_t body_offset = tg_frame_body_offset(frame);
    const uint8_t type = conn->phase < TG_CONN_AMQP_HEADER ? TG_FRAME_SASL : TG_FRAME_AMQP;
    if (size > conn->config.max_frame_size)
        tg_conn_fail(conn, TG_FRAMING_ERROR, "a frame of %u bytes, over the limit of %u", size,
                     conn->config.max_frame_size);
    else if (body_offset < TG_FRAME_HEADER_SIZE || body_offset > size || frame[5] != type)
        tg_conn_fail(conn, TG_FRAMING_ERROR, "a malformed frame header");
    return conn->phase != TG_CONN_OVER;
}

/* A whole frame whose header has been checked. Returns where the next one to read starts, which is
 * further on if the transfers that follow it before `end` could be taken with it. */
static inline const uint8_t *on_frame(tg_amqp_conn *conn, const uint8_t *frame, const uint8_t *end)
{
    const size_t size = tg_amqp_load32(frame);
    if (TG_UNLIKELY(conn->config.trace) && conn->phase >= TG_CONN_OPENING) {
        conn->config.trace(conn->context, false, (tg_bytes){(const char *)frame, size});
        end = frame + size;
    }
    const size_t offset = tg_frame_body_offset(frame);
    if (offset == size)
        return frame + size;
    const tg_fields fields = tg_fields_of_performative(frame + offset, size - offset);
    if (TG_LIKELY(fields.descriptor == TG_DESCRIPTOR_TRANSFER && conn->phase == TG_CONN_OPEN))
        return tg_transfer_on_frame(conn, frame, &fields, end);
    on_other_frame(conn, tg_frame_channel(frame), fields,
                   (tg_bytes){(const char *)frame + offset, size - offset});
    return frame + size;
}

/* Adds to the straddler until it has `wanted` bytes, and says whether it does. */
static bool gather(tg_amqp_conn *conn, tg_cursor *input, size_t wanted)
{
    tg_buf *straddler = &conn->straddler;
    if (straddler->len >= wanted)
        return true;
    const size_t size = TG_MIN(wanted - straddler->len, tg_cursor_left(input));
    tg_buf_append(straddler, (tg_bytes){(const char *)input->at, size});
    input->at += size;
    return straddler->len == wanted;
}

static void read_protocol_header(tg_amqp_conn *conn, tg_cursor *input)
{
    const bool whole = gather(conn, input, TG_FRAME_HEADER_SIZE);
    tg_handshake_on_header(conn, tg_buf_bytes(&conn->straddler));
    if (whole)
        conn->straddler.len = 0;
}

/* False if the straddler is no transfer, or has more fields than its head holds. */
static bool start_inflow(tg_amqp_conn *conn)
{
    const uint8_t *frame = (const uint8_t *)conn->straddler.data;
    const size_t offset = tg_frame_body_offset(frame);
    if (conn->phase != TG_CONN_OPEN || conn->config.trace || offset >= TRANSFER_HEAD_SIZE)
        return false;
    const tg_fields fields = tg_fields_of_performative(frame + offset, TRANSFER_HEAD_SIZE - offset);
    if (fields.descriptor != TG_DESCRIPTOR_TRANSFER)
        return false;
    conn->inflow.left = tg_amqp_load32(frame) - TRANSFER_HEAD_SIZE;
    conn->inflow.link = NULL;
    tg_transfer_on_frame(conn, frame, &fields, frame + TRANSFER_HEAD_SIZE);
    return true;
}

static void read_straddler(tg_amqp_conn *conn, tg_cursor *input)
{
    tg_buf *straddler = &conn->straddler;
    if (!gather(conn, input, TG_FRAME_HEADER_SIZE) ||
        !check_frame_header(conn, (const uint8_t *)straddler->data))
        return;
    const size_t size = tg_amqp_load32((const uint8_t *)straddler->data);
    if (size >= STREAMED_FRAME_MIN && straddler->len < TRANSFER_HEAD_SIZE) {
        if (gather(conn, input, TRANSFER_HEAD_SIZE) && start_inflow(conn))
            straddler->len = 0;
    } else if (gather(conn, input, size)) {
        const uint8_t *frame = (const uint8_t *)straddler->data;
        on_frame(conn, frame, frame + size);
        straddler->len = 0;
        tg_conn_trim_later(conn, straddler, size);
    }
}

static bool holds_a_frame(const tg_cursor *input)
{
    const size_t left = tg_cursor_left(input);
    return left >= TG_FRAME_HEADER_SIZE && tg_amqp_load32(input->at) <= left;
}

void tg_amqp_conn_feed(tg_amqp_conn *conn, tg_bytes bytes)
{
    tg_cursor input = tg_cursor_of(bytes);
    if (bytes.len > 0) {
        conn->last_input_ns = conn->sched->now_ns;
        conn->last_chance = false;
    }
    while (input.at != input.end && conn->phase != TG_CONN_OVER) {
        if (conn->inflow.left > 0) {
            const tg_bytes piece = {(const char *)input.at,
                                    TG_MIN(conn->inflow.left, tg_cursor_left(&input))};
            input.at += piece.len;
            tg_receive_next_piece(conn, piece);
        } else if (conn->phase == TG_CONN_SASL_HEADER || conn->phase == TG_CONN_AMQP_HEADER) {
            read_protocol_header(conn, &input);
        } else if (conn->straddler.len > 0 || !holds_a_frame(&input)) {
            read_straddler(conn, &input);
        } else if (check_frame_header(conn, input.at)) {
            input.at = on_frame(conn, input.at, input.end);
        }
    }
}
