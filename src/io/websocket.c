/* A byte stream in binary WebSocket frames, whose boundaries mean nothing (RFC 6455).
 * wslay's frame API streams, so a frame of any size needs no buffer of its own. */
#include "io/websocket_upgrade.h"

#include <openssl/rand.h>
#include <stdlib.h>
#include <wslay/wslay.h>

enum {
    CONTROL_PAYLOAD_MAX = 125
};
/* Servers buffer whole frames, and limit their size. */
#define FRAME_PAYLOAD_MAX (64 * TG_KIB)
/* Frames are gathered up to here, as wslay hands them out in pieces of 4 KiB at most. */
#define GATHER_SIZE (TG_LAYER_RUN_SIZE - 4 * TG_KIB)

typedef struct websocket {
    tg_layer layer;
    bool client;
    tg_upgrade_answer_fn *answer; /* unless it is a client */
    tg_http_head head;
    tg_upgrade upgrade;
    wslay_frame_context_ptr frames;
    tg_bytes *input; /* during a read */
    uint8_t control[CONTROL_PAYLOAD_MAX];
    size_t control_length;
    uint8_t masks[256]; /* drawn in bulk: a draw costs more than a small frame */
    size_t masks_left;
} websocket;

static websocket *websocket_of(tg_layer *layer)
{
    return TG_CONTAINER_OF(layer, websocket, layer);
}

static ssize_t pull_input(uint8_t *data, size_t size, int flags, void *context)
{
    (void)flags;
    const websocket *self = context;
    const tg_bytes taken = tg_layer_take(self->input, size);
    memcpy(data, taken.data, taken.len);
    return taken.len > 0 ? (ssize_t)taken.len : -1;
}

static ssize_t push_output(const uint8_t *data, size_t size, int flags, void *context)
{
    (void)flags;
    const websocket *self = context;
    tg_buf_append(self->layer.output, (tg_bytes){(const char *)data, size});
    return (ssize_t)size;
}

static int draw_mask(uint8_t *mask, size_t size, void *context)
{
    websocket *self = context;
    if (self->masks_left < size) {
        TG_ASSERT(RAND_bytes(self->masks, sizeof self->masks) == 1);
        self->masks_left = sizeof self->masks;
    }
    self->masks_left -= size;
    memcpy(mask, self->masks + self->masks_left, size);
    return 0;
}

static void send_frame(websocket *self, uint8_t opcode, const void *payload, size_t length)
{
    struct wslay_frame_iocb frame = {.fin = 1,
                                     .opcode = opcode,
                                     .mask = self->client,
                                     .payload_length = length,
                                     .data = payload,
                                     .data_length = length};
    TG_ASSERT(wslay_frame_send(self->frames, &frame) == (ssize_t)length);
}

static void send_close(websocket *self, uint16_t code)
{
    const uint8_t payload[] = {(uint8_t)(code >> 8), (uint8_t)code};
    send_frame(self, WSLAY_CONNECTION_CLOSE, payload, sizeof payload);
}

static tg_layer_status refuse(websocket *self, const char *fault, tg_error *error)
{
    send_close(self, WSLAY_CODE_PROTOCOL_ERROR);
    tg_fail(error, TG_ERROR_PROTOCOL, "the peer sent a WebSocket frame that %s", fault);
    return TG_LAYER_FAILED;
}

static const char *frame_fault(const websocket *self, const struct wslay_frame_iocb *frame)
{
    if (frame->rsv)
        return "has reserved bits set";
    if ((frame->mask != 0) == self->client)
        return self->client ? "is masked" : "is not masked";
    switch (frame->opcode) {
    case WSLAY_BINARY_FRAME:
    case WSLAY_CONTINUATION_FRAME:
        return NULL;
    case WSLAY_CONNECTION_CLOSE:
    case WSLAY_PING:
    case WSLAY_PONG:
        return frame->fin && frame->payload_length <= CONTROL_PAYLOAD_MAX
                   ? NULL
                   : "is too long or fragmented for a control frame";
    default:
        return "is not binary";
    }
}

static tg_layer_status read_control(websocket *self, const struct wslay_frame_iocb *frame,
                                    tg_error *error)
{
    memcpy(self->control + self->control_length, frame->data, frame->data_length);
    self->control_length += frame->data_length;
    const size_t length = self->control_length;
    if (length < frame->payload_length)
        return TG_LAYER_AGAIN;
    self->control_length = 0;
    if (frame->opcode == WSLAY_PING)
        send_frame(self, WSLAY_PONG, self->control, length);
    if (frame->opcode != WSLAY_CONNECTION_CLOSE)
        return TG_LAYER_AGAIN;

    const int code =
        length < 2 ? WSLAY_CODE_NORMAL_CLOSURE : self->control[0] << 8 | self->control[1];
    if (code == WSLAY_CODE_NORMAL_CLOSURE || code == WSLAY_CODE_GOING_AWAY)
        return TG_LAYER_ENDED;
    send_close(self, WSLAY_CODE_NORMAL_CLOSURE);
    tg_fail(error, TG_ERROR_NETWORK, "the peer closed the WebSocket with code %d", code);
    return TG_LAYER_FAILED;
}

/* Reads as much of one frame as wslay will give. */
static tg_layer_status read_piece(websocket *self, tg_buf *run, tg_error *error)
{
    struct wslay_frame_iocb frame;
    const ssize_t result = wslay_frame_recv(self->frames, &frame);
    if (result == WSLAY_ERR_WANT_READ)
        return self->input->len > 0 ? TG_LAYER_AGAIN : TG_LAYER_STARVED;
    const char *fault = result < 0 ? "is malformed" : frame_fault(self, &frame);
    if (fault)
        return refuse(self, fault, error);
    if (wslay_is_ctrl_frame(frame.opcode))
        return read_control(self, &frame, error);
    tg_buf_append(run, (tg_bytes){(const char *)frame.data, frame.data_length});
    return TG_LAYER_AGAIN;
}

static tg_layer_status shake_hands(websocket *self, tg_bytes *input, tg_error *error)
{
    const tg_layer_status status = tg_http_head_read(&self->head, input, error);
    if (status != TG_LAYER_AGAIN)
        return status;
    self->layer.open = self->client ? tg_upgrade_check_reply(&self->upgrade, &self->head, error)
                                    : self->answer(&self->head, self->layer.output, error);
    tg_http_head_fini(&self->head);
    return self->layer.open ? TG_LAYER_AGAIN : TG_LAYER_FAILED;
}

static tg_layer_status read_websocket(tg_layer *layer, tg_bytes *input, tg_buf *scratch,
                                      tg_bytes *payload, tg_error *error)
{
    websocket *self = websocket_of(layer);
    if (!layer->open)
        return shake_hands(self, input, error);
    self->input = input;
    tg_layer_status status;
    do
        status = read_piece(self, scratch, error);
    while (status == TG_LAYER_AGAIN && scratch->len < GATHER_SIZE);
    self->input = NULL;
    *payload = tg_buf_bytes(scratch);
    scratch->len = 0;
    return status;
}

static bool write_websocket(tg_layer *layer, tg_buf *payload, tg_error *error)
{
    (void)error;
    for (tg_bytes rest = tg_buf_bytes(payload); rest.len > 0;) {
        const tg_bytes part = tg_layer_take(&rest, FRAME_PAYLOAD_MAX);
        send_frame(websocket_of(layer), WSLAY_BINARY_FRAME, part.data, part.len);
    }
    return true;
}

static void close_websocket(tg_layer *layer)
{
    send_close(websocket_of(layer), WSLAY_CODE_NORMAL_CLOSURE);
}

static void free_websocket(tg_layer *layer)
{
    websocket *self = websocket_of(layer);
    wslay_frame_context_free(self->frames);
    tg_http_head_fini(&self->head);
    free(self);
}

static const tg_layer_type websocket_type = {
    .name = "WebSocket",
    .read = read_websocket,
    .write = write_websocket,
    .close = close_websocket,
    .free = free_websocket,
};

tg_layer *tg_websocket_new(tg_buf *output, tg_upgrade_answer_fn *answer)
{
    static const struct wslay_frame_callbacks callbacks = {
        .send_callback = push_output, .recv_callback = pull_input, .genmask_callback = draw_mask};
    websocket *self = TG_NEW(websocket);
    self->layer = (tg_layer){.type = &websocket_type, .output = output};
    self->client = !answer;
    self->answer = answer;
    tg_http_head_init(&self->head, self->client ? HTTP_RESPONSE : HTTP_REQUEST);
    TG_ASSERT(wslay_frame_context_init(&self->frames, &callbacks, self) == 0);
    return &self->layer;
}

tg_layer *tg_websocket_client_new(tg_buf *output, const tg_endpoint *endpoint, tg_error *error)
{
    websocket *self = websocket_of(tg_websocket_new(output, NULL));
    if (tg_upgrade_request(&self->upgrade, endpoint, output, error))
        return &self->layer;
    free_websocket(&self->layer);
    return NULL;
}
