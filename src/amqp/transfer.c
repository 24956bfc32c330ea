/* Reads transfer frames: the per-message path. A delivery in one whole frame is never copied. */
#include "amqp/engine.h"

typedef uint64_t block __attribute__((vector_size(16)));

enum {
    SHAPE_START = 4, /* after the frame's size */
    SHAPE_BLOCKS = 4,
    SHAPE_END = SHAPE_START + SHAPE_BLOCKS * sizeof(block),
};

/* A link's transfers mostly differ only in their id, tag and payload. A frame whose other bytes
 * equal those of a parsed frame has the same fields, so it is compared instead of parsed. */
typedef struct shape {
    block bytes[SHAPE_BLOCKS], mask[SHAPE_BLOCKS];
    size_t id_offset, tag_offset, payload_offset;
} shape;

static inline block load_block(const uint8_t *at)
{
    block loaded;
    memcpy(&loaded, at, sizeof loaded);
    return loaded;
}

/* Takes the frame that `transfer` was read from as the model. False if it cannot serve as one. */
static bool shape_init(shape *model, const uint8_t *frame, const uint8_t *id_field,
                       const tg_amqp_transfer *transfer)
{
    model->payload_offset = (size_t)((const uint8_t *)transfer->payload.data - frame);
    if (*id_field != TG_CODE_UINT || !transfer->tag.data || model->payload_offset > SHAPE_END)
        return false;
    model->id_offset = (size_t)(id_field + 1 - frame);
    model->tag_offset = (size_t)((const uint8_t *)transfer->tag.data - frame);
    uint8_t mask[SHAPE_END] = {0};
    memset(mask, UINT8_MAX, model->payload_offset);
    memset(mask + model->id_offset, 0, sizeof transfer->id);
    memset(mask + model->tag_offset, 0, transfer->tag.len);
    memcpy(model->mask, mask + SHAPE_START, sizeof model->mask);
    memcpy(model->bytes, frame + SHAPE_START, sizeof model->bytes);
    return true;
}

static inline bool has_shape(const shape *model, const uint8_t *frame)
{
    block differences = {0};
    for (size_t i = 0; i < SHAPE_BLOCKS; i++) {
        const block found = load_block(frame + SHAPE_START + i * sizeof(block));
        differences |= (found ^ model->bytes[i]) & model->mask[i];
    }
    return (differences[0] | differences[1]) == 0;
}

static inline void count_frame(tg_session *session)
{
    if (TG_UNLIKELY(++session->next_incoming_id == session->renew_window_at))
        tg_session_flow_later(session);
}

/* Each step through a message depends on the one before, so its cache misses would come one by one.
 * This fetches the next frame's sections, and the start of the one after if it is of the same size.
 */
static inline void prefetch_frame(const uint8_t *frame, size_t likely_size, const uint8_t *end)
{
    if ((size_t)(end - frame) < TG_MAX(likely_size, 5 * TG_CACHE_LINE))
        return;
#pragma GCC unroll 5
    for (size_t line = 0; line < 5; line++)
        __builtin_prefetch(frame + line * TG_CACHE_LINE);
    __builtin_prefetch(frame + likely_size);
}

/* Delivers the frames after `frame` for as long as they have its shape; returns where they stop. */
static __attribute__((noinline)) const uint8_t *
deliver_lookalikes(tg_amqp_link *link, const uint8_t *frame, const uint8_t *id_field,
                   tg_amqp_transfer *transfer, const uint8_t *end)
{
    const uint8_t *at = frame + tg_amqp_load32(frame);
    shape model;
    if (!shape_init(&model, frame, id_field, transfer))
        return at;
    const size_t largest =
        TG_MIN(link->keep_limit, link->conn->config.max_frame_size - model.payload_offset);
    while (end - at >= SHAPE_END && link->state == TG_LINK_ATTACHED && has_shape(&model, at)) {
        const size_t size = tg_amqp_load32(at);
        transfer->payload.len = size - model.payload_offset; /* huge if the size is too small */
        if (size > (size_t)(end - at) || transfer->payload.len > largest)
            break;
        transfer->id = tg_amqp_load32(at + model.id_offset);
        transfer->tag.data = (const char *)at + model.tag_offset;
        transfer->payload.data = (const char *)at + model.payload_offset;
        at += size;
        prefetch_frame(at, size, end);
        count_frame(link->session);
        tg_receive_deliver(link, transfer);
    }
    return at;
}

/* A cheap guess from the channel and the handle's last byte, so that no shape is built when links
 * interleave their frames. */
static inline bool same_link_follows(const uint8_t *frame, const uint8_t *id_field,
                                     const uint8_t *next, const uint8_t *end)
{
    const ptrdiff_t id_offset = id_field - frame;
    return end - next >= SHAPE_END && id_offset < SHAPE_END &&
           tg_frame_channel(next) == tg_frame_channel(frame) &&
           next[id_offset - 1] == id_field[-1] && next[id_offset] == TG_CODE_UINT;
}

const uint8_t *tg_transfer_on_frame(tg_amqp_conn *conn, const uint8_t *frame,
                                    const tg_fields *performative, const uint8_t *end)
{
    const size_t size = tg_amqp_load32(frame);
    const size_t present = TG_MIN(size, (size_t)(end - frame));
    const uint8_t *next = frame + present;
    tg_session *session = tg_conn_session(conn, tg_frame_channel(frame));
    if (TG_UNLIKELY(!session || session->ended))
        return next;

    tg_fields fields = *performative;
    tg_transfer_frame read = {0};
    tg_amqp_transfer *transfer = &read.transfer;
    uint32_t handle = 0;
    const bool has_handle = tg_fields_uint(&fields, &handle);
    const uint8_t *id_field = fields.at;
    read.has_id = tg_fields_uint(&fields, &transfer->id);
    transfer->tag = tg_fields_binary(&fields);
    tg_fields_uint(&fields, &transfer->format);
    transfer->settled = tg_fields_bool(&fields);
    read.more = tg_fields_bool(&fields);
    if (tg_fields_more(&fields)) {
        tg_fields_encoded(&fields); /* rcv-settle-mode */
        tg_fields_encoded(&fields); /* state */
        tg_fields_bool(&fields);    /* resume */
        read.aborted = tg_fields_bool(&fields);
    }
    if (TG_UNLIKELY(!tg_fields_ok(&fields) || !has_handle ||
                    transfer->tag.len > TG_DELIVERY_TAG_MAX)) {
        tg_conn_fail(conn, TG_DECODE_ERROR, "a malformed transfer");
        return next;
    }
    transfer->payload = (tg_bytes){(const char *)fields.end, (size_t)(next - fields.end)};

    count_frame(session);
    tg_amqp_link *link = tg_session_link(session, handle);
    if (TG_UNLIKELY(!link))
        return next;
    if (TG_UNLIKELY(link->state != TG_LINK_ATTACHED || !link->receiver || link->joining ||
                    !read.has_id || read.more || read.aborted || present < size ||
                    transfer->payload.len > link->keep_limit)) {
        tg_receive_piece(link, &read, size - present);
        return next;
    }
    tg_receive_deliver(link, transfer);
    if (!same_link_follows(frame, id_field, next, end))
        return next;
    return deliver_lookalikes(link, frame, id_field, transfer, end);
}
