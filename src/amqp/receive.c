/* Joins the pieces of a delivery: its frames, and the parts of a frame that feeds have cut. */
#include "amqp/engine.h"

/* A delivery may take this many frames, and one more for each FRAME_PAYLOAD_LEAST of its bytes. */
enum {
    FRAMES_FREE = 1024,
    FRAME_PAYLOAD_LEAST = 32,
};

/* A broker goes on sending a message that we have refused as oversized, and closing the connection
 * would hurt its other links. So the rest is skipped, up to the most that RabbitMQ can be set to
 * hold; Service Bus holds 100 MB. The margin covers a broker's annotations, and lets the refusal
 * leave before the connection ends. */
#define BROKER_MESSAGE_MAX (512 * TG_MIB)
#define SKIP_MARGIN (16 * TG_MIB)

static void start_delivery(tg_amqp_link *link, const tg_amqp_transfer *first)
{
    link->joining = true;
    link->partial.size = link->partial.frames = 0;
    link->partial.transfer = (tg_amqp_transfer){
        .id = first->id,
        .format = first->format,
        .tag = {link->partial.tag, first->tag.len},
    };
    if (first->tag.len > 0)
        memcpy(link->partial.tag, first->tag.data, first->tag.len);
    tg_buf_move(&link->partial.payload, &link->conn->spare_payload);
}

/* One buffer serves all the links that are not in the middle of a delivery. */
static void return_payload(tg_amqp_link *link)
{
    tg_amqp_conn *conn = link->conn;
    tg_buf *payload = &link->partial.payload;
    if (payload->capacity > conn->spare_payload.capacity) {
        tg_conn_trim_later(conn, payload, payload->len);
        payload->len = 0;
        tg_buf_move(&conn->spare_payload, payload);
    }
    tg_buf_fini(payload);
}

static void drop_payload(tg_amqp_link *link)
{
    *link->joining_size -= link->partial.payload.len;
    tg_buf_fini(&link->partial.payload);
}

/* A buffer that grows is in memory twice while it is copied, whereas pages that are never written
 * cost nothing. So a large buffer grows eightfold, and for the last time at an eighth of the
 * limit. */
static size_t capacity_for(size_t size, size_t limit)
{
    if (size <= TG_MIB)
        return size;
    while (limit / 8 >= size)
        limit /= 8;
    return limit;
}

static void refuse_as_oversized(tg_amqp_link *link)
{
    tg_amqp_transfer *transfer = &link->partial.transfer;
    drop_payload(link);
    transfer->oversized = true;
    transfer->unadmitted_size = 0;
    transfer->payload = TG_LITERAL("");
    tg_receive_deliver(link, transfer);
}

/* `missing` more bytes of the same frame follow `piece`. */
static void add_piece(tg_amqp_link *link, tg_bytes piece, size_t missing)
{
    tg_amqp_transfer *transfer = &link->partial.transfer;
    tg_buf *payload = &link->partial.payload;
    link->partial.size += piece.len;
    if (transfer->oversized)
        return;
    const size_t size = (size_t)link->partial.size + missing;
    const size_t others = *link->joining_size - payload->len;
    if (size > link->keep_limit) {
        refuse_as_oversized(link);
    } else if (transfer->unadmitted_size > 0 ||
               (size > 0 && link->events->admits &&
                !link->events->admits(link->context, size, others))) {
        transfer->unadmitted_size = size;
        drop_payload(link);
    } else {
        if (size > payload->capacity)
            tg_buf_grow(payload, capacity_for(size, link->keep_limit) - payload->len);
        tg_buf_append(payload, piece);
        *link->joining_size += piece.len;
    }
}

static void finish_delivery(tg_amqp_link *link)
{
    link->joining = false;
    if (link->partial.transfer.oversized)
        return;
    *link->joining_size -= link->partial.payload.len;
    link->partial.transfer.joined = &link->partial.payload;
    link->partial.transfer.payload = tg_buf_bytes(&link->partial.payload);
    tg_receive_deliver(link, &link->partial.transfer);
    return_payload(link);
}

static void abort_delivery(tg_amqp_link *link)
{
    const bool counted = link->joining && link->partial.transfer.oversized;
    link->joining = false;
    if (counted)
        return;
    drop_payload(link);
    tg_receive_count(link);
    if (link->events->flow)
        link->events->flow(link->context);
}

/* What is wrong with the frame, or NULL. */
static const char *objection(const tg_amqp_link *link, const tg_transfer_frame *frame)
{
    if (!link->receiver || link->state != TG_LINK_ATTACHED)
        return "a transfer on a link that does not receive";
    if (!link->joining)
        return frame->has_id || frame->aborted ? NULL : "a delivery with no id";
    if (frame->has_id && frame->transfer.id != link->partial.transfer.id)
        return "a delivery in the middle of another on the same link";
    if (link->partial.frames > FRAMES_FREE + link->partial.size / FRAME_PAYLOAD_LEAST)
        return "a delivery of endless tiny frames";
    if (link->partial.size > TG_MAX(link->keep_limit, BROKER_MESSAGE_MAX) + SKIP_MARGIN)
        return "an oversized delivery that does not end";
    return NULL;
}

void tg_receive_piece(tg_amqp_link *link, const tg_transfer_frame *frame, size_t missing)
{
    tg_amqp_conn *conn = link->conn;
    if (link->state == TG_LINK_DETACHING)
        return;
    const char *wrong = objection(link, frame);
    if (wrong) {
        tg_conn_fail(conn, TG_ILLEGAL_STATE, "%s", wrong);
        return;
    }
    if (frame->aborted) {
        abort_delivery(link);
        return;
    }
    if (!link->joining)
        start_delivery(link, &frame->transfer);
    link->partial.transfer.settled |= frame->transfer.settled;
    link->partial.frames++;
    if (missing > 0) { /* before any event, so that a link which it kills is forgotten */
        conn->inflow.link = link;
        conn->inflow.last = !frame->more;
    }
    add_piece(link, frame->transfer.payload, missing);
    if (missing == 0 && !frame->more)
        finish_delivery(link);
}

void tg_receive_next_piece(tg_amqp_conn *conn, tg_bytes piece)
{
    tg_amqp_link *link = conn->inflow.link;
    conn->inflow.left -= piece.len;
    if (!link || link->state != TG_LINK_ATTACHED)
        return;
    add_piece(link, piece, conn->inflow.left);
    if (conn->inflow.left == 0 && conn->inflow.last)
        finish_delivery(link);
}
