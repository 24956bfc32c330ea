/* A byte picks the reader: a handler's reply, a proxy's, or either end of a WebSocket. The next is
 * the size of the pieces. Reading in pieces must come to the same as reading all at once. */
#include "fuzz.h"
#include "handlers/http_reply.h"
#include "handlers/verdicts.h"
#include "io/layer.h"
#include "server_side/websocket.h"

#include <openssl/evp.h>
#include <openssl/sha.h>

typedef enum reader {
    HANDLER_REPLY,
    PROXY_REPLY,
    WEBSOCKET_CLIENT,
    WEBSOCKET_SERVER,
    READER_COUNT,
} reader;

static void read_reply(tg_bytes input, size_t piece_size, tg_buf *result)
{
    tg_http_reply reply = {0};
    tg_http_reply_begin(&reply);
    tg_reply_state state = TG_REPLY_PARTIAL;
    while (input.len > 0 && state == TG_REPLY_PARTIAL) {
        const tg_bytes piece = fuzz_take(&input, piece_size);
        char *fenced = fuzz_fence(piece);
        state = tg_http_reply_feed(&reply, (tg_bytes){fenced, piece.len});
        free(fenced);
    }
    tg_buf_printf(result, "%d %u %d", state, reply.status, reply.reusable && input.len == 0);
    TG_ASSERT(state != TG_REPLY_COMPLETE || reply.status >= 200);
    TG_ASSERT((state >= TG_REPLY_MALFORMED) == (reply.problem != NULL));
    for (tg_reply_header each = 0; reply.status && each < TG_REPLY_HEADER_COUNT; each++) {
        const tg_bytes value = tg_http_reply_header(&reply, each);
        TG_ASSERT(value.len <= TG_REPLY_VALUE_MAX);
        tg_buf_printf(result, "\n%.*s", TG_BYTES_ARGS(value));
    }
    uint64_t delay_ns = 0;
    tg_verdict verdict;
    if (tg_http_reply_delay(&reply, 1704067200000, &delay_ns))
        TG_ASSERT(delay_ns <= TG_MINUTE * 60 * 24 * 365);
    if (tg_verdict_parse(tg_http_reply_header(&reply, TG_REPLY_VERDICT), &verdict))
        TG_ASSERT(tg_verdict_name(verdict));
    tg_http_reply_fini(&reply);
}

/* No search would find the answer to the client's random key, so "$KEY" stands for it. */
static void put_accept_key(tg_buf *out, tg_bytes input, const tg_buf *request)
{
    static const char field[] = "Sec-WebSocket-Key: ";
    const char *key = memmem(request->data, request->len, field, strlen(field));
    const char *mark = memmem(input.data, input.len, "$KEY", 4);
    if (key && mark) {
        char *text = tg_format("%.24s258EAFA5-E914-47DA-95CA-C5AB0DC85B11", key + strlen(field));
        uint8_t digest[SHA_DIGEST_LENGTH], answer[32];
        EVP_EncodeBlock(answer, SHA1((uint8_t *)text, strlen(text), digest), sizeof digest);
        free(text);
        tg_buf_append(out, fuzz_take(&input, (size_t)(mark - input.data)));
        tg_buf_printf(out, "%s", (char *)answer);
        (void)fuzz_take(&input, 4);
    }
    tg_buf_append(out, input);
}

static void read_layer(reader kind, tg_bytes input, size_t piece_size, tg_buf *result)
{
    static const tg_endpoint endpoint = {
        .host = "localhost", .port = 80, .websocket_path = "/", .websocket_protocol = "amqp"};
    tg_buf output = {0}, scratch = {0}, stream = {0};
    tg_error error;
    (void)tg_buf_reserve(&output, 1);
    tg_layer *layer = kind == PROXY_REPLY ? tg_proxy_layer_new(&output, &endpoint, &error)
                      : kind == WEBSOCKET_CLIENT
                          ? tg_websocket_client_new(&output, &endpoint, &error)
                          : tg_websocket_server_new(&output);
    put_accept_key(&stream, input, &output);
    tg_layer_status status = TG_LAYER_STARVED;
    for (input = tg_buf_bytes(&stream); input.len > 0 && status == TG_LAYER_STARVED;) {
        tg_bytes piece = fuzz_take(&input, piece_size);
        char *fenced = fuzz_fence(piece);
        piece.data = fenced;
        do {
            tg_bytes payload = {0};
            status = layer->type->read(layer, &piece, &scratch, &payload, &error);
            TG_ASSERT(payload.len == 0 || layer->open);
            tg_buf_append(result, payload);
        } while (status == TG_LAYER_AGAIN);
        TG_ASSERT(status != TG_LAYER_STARVED || piece.len == 0);
        free(fenced);
    }
    tg_buf_printf(result, "%d %d %zu", status, layer->open, output.len);
    layer->type->free(layer);
    tg_buf_fini(&output);
    tg_buf_fini(&scratch);
    tg_buf_fini(&stream);
}

void fuzz(tg_bytes input)
{
    const reader kind = fuzz_byte(&input) % READER_COUNT;
    const size_t piece_sizes[] = {SIZE_MAX, (size_t)fuzz_byte(&input) + 1};
    tg_buf results[2] = {0};
    for (size_t i = 0; i < 2; i++) {
        if (kind == HANDLER_REPLY)
            read_reply(input, piece_sizes[i], &results[i]);
        else
            read_layer(kind, input, piece_sizes[i], &results[i]);
    }
    TG_ASSERT(tg_bytes_equal(tg_buf_bytes(&results[0]), tg_buf_bytes(&results[1])));
    tg_buf_fini(&results[0]);
    tg_buf_fini(&results[1]);
}
