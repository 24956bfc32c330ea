/* A peer of the AMQP engine, at either end. The first byte picks the end and how far the handshake
 * has come, the second the size of the pieces. Each record after them is something that the peer
 * sends or that the engine's user does. The engine must act the same however the bytes are cut,
 * write only frames that Proton reads, and close every link exactly once. */
#include "amqp/frame.h"
#include "fuzz.h"
#include "server_side/amqp.h"
#include "support/proton_oracle.h"
#include "support/virtual_time.h"

enum {
    LINKS = 4,
    KEEP_LIMIT = 6000,
    FRAME_LIMIT = 8192,
};

enum { /* in the first byte */
    SERVER = 1,
    NO_HANDSHAKE = 2,
    SMALL_FRAMES = 4,
    SMALL_WINDOW = 8,
};

typedef struct slot {
    struct subject *end;
    tg_amqp_link *link;
    bool receiver, attached, closing;
} slot;

typedef struct subject {
    virtual_time time;
    tg_amqp_conn *conn;
    slot slots[LINKS];
    size_t piece_size;
    tg_buf unread, history;
    bool replaying; /* the bytes have been judged once */
} subject;

static void on_attached(void *context, const tg_amqp_attach *reply)
{
    slot *own = context;
    TG_ASSERT(!own->attached && !own->closing);
    own->attached = true;
    tg_buf_append(&own->end->history, reply->source);
    tg_buf_append(&own->end->history, reply->filter);
    tg_buf_append(&own->end->history, reply->properties);
    if (own->receiver)
        tg_amqp_link_set_credit(own->link, 3);
}

static void close_link(slot *own, const tg_amqp_fault *fault)
{
    own->closing = true;
    tg_amqp_link_close(own->link, fault);
}

/* The message's first byte says what becomes of it. */
static void on_message(void *context, const tg_amqp_transfer *transfer)
{
    slot *own = context;
    TG_ASSERT(own->receiver && own->attached && !own->closing);
    TG_ASSERT(transfer->payload.len <= (transfer->oversized ? 0 : KEEP_LIMIT));
    tg_buf_printf(&own->end->history, "message %u %d", transfer->id, transfer->settled);
    tg_buf_append(&own->end->history, transfer->tag);
    tg_buf_append(&own->end->history, transfer->payload);
    const uint8_t choice = fuzz_byte(&(tg_bytes){transfer->payload.data, transfer->payload.len});
    const tg_amqp_outcome outcome = {.state = TG_AMQP_ACCEPTED + choice % 4};
    if (choice == 'c')
        close_link(own, NULL);
    else if (choice == 'C')
        tg_amqp_conn_close(own->end->conn, NULL);
    else if (choice & 4)
        tg_amqp_link_propose(own->link, transfer->id, &outcome, own);
    else
        tg_amqp_link_settle(own->link, transfer->id, &outcome);
}

static void on_flow(void *context)
{
    const slot *own = context;
    tg_buf_printf(&own->end->history, "flow %u", tg_amqp_link_credit(own->link));
}

/* What the peer said goes back to it, so that writing meets the peer's values too. */
static void on_outcome(void *context, void *token, uint32_t id, const tg_amqp_outcome *outcome,
                       bool settled)
{
    const slot *own = context;
    TG_ASSERT(token == own && !own->closing);
    tg_buf_printf(&own->end->history, "outcome %u %d %s", id, outcome->state,
                  tg_amqp_fault_error(&outcome->fault).text);
    if (!settled)
        tg_amqp_link_settle(own->link, id, outcome);
}

static void on_link_closed(void *context, const tg_error *error)
{
    slot *own = context;
    TG_ASSERT(own->link && (error || own->closing));
    tg_buf_printf(&own->end->history, "closed %s", error ? error->text : "");
    *own = (slot){0};
}

/* It always agrees, or the way that the bytes are cut would matter. */
static bool admits(void *context, size_t size, size_t others)
{
    (void)context;
    TG_ASSERT(size <= KEEP_LIMIT && others <= (size_t)LINKS * KEEP_LIMIT);
    return true;
}

static tg_amqp_link_config link_config(slot *own)
{
    static const tg_amqp_link_events events = {on_attached,    on_message, on_flow, on_outcome,
                                               on_link_closed, admits,     NULL};
    return (tg_amqp_link_config){
        .events = &events, .context = own, .timeout_ns = 20 * TG_SECOND, .keep_limit = KEEP_LIMIT};
}

/* Links 0 and 2 receive; 1 shares the session of 0. Each is named by its number. */
static void open_link(subject *end, size_t index)
{
    slot *own = &end->slots[index];
    *own = (slot){.end = end, .receiver = index % 2 == 0};
    tg_amqp_link_config config = link_config(own);
    config.sibling = index == 1 ? end->slots[0].link : NULL;
    const tg_amqp_attach attach = {.receiver = own->receiver, .name = {&"0123"[index], 1}};
    own->link = tg_amqp_link_open(end->conn, &attach, &config);
}

static void on_requested(void *context, tg_amqp_link *link, const tg_amqp_attach *request)
{
    subject *end = context;
    for (slot *own = end->slots; own < end->slots + LINKS; own++) {
        if (own->link)
            continue;
        *own = (slot){.end = end, .link = link, .receiver = !request->receiver, .attached = true};
        const tg_amqp_link_config config = link_config(own);
        tg_amqp_link_adopt(link, &config);
        tg_amqp_link_grant(link, request);
        return;
    }
}

static void on_output(void *context, tg_buf *bytes)
{
    subject *end = context;
    tg_buf_append(&end->history, tg_buf_bytes(bytes));
    pn_data_t *tree = tg_amqp_data_new();
    for (tg_bytes rest = tg_buf_bytes(bytes); rest.len > 0 && !end->replaying;) {
        TG_ASSERT(rest.len >= TG_FRAME_HEADER_SIZE);
        const size_t size = memcmp(rest.data, "AMQP", 4) == 0
                                ? TG_FRAME_HEADER_SIZE
                                : tg_amqp_load32((const uint8_t *)rest.data);
        TG_ASSERT(size >= TG_FRAME_HEADER_SIZE && size <= rest.len);
        tg_bytes body = fuzz_take(&rest, size);
        (void)fuzz_take(&body, TG_FRAME_HEADER_SIZE);
        pn_data_clear(tree);
        TG_ASSERT(body.len == 0 || pn_data_decode(tree, body.data, body.len) > 0);
    }
    pn_data_free(tree);
    bytes->len = 0;
}

static void on_opened(void *context)
{
    subject *end = context;
    tg_buf_printf(&end->history, "opened %s", tg_amqp_conn_peer(end->conn)->product);
}

static void on_closed(void *context, const tg_error *error)
{
    subject *end = context;
    for (size_t i = 0; i < LINKS; i++)
        TG_ASSERT(!end->slots[i].link);
    tg_buf_printf(&end->history, "over %s", error ? error->text : "");
    tg_amqp_conn_free(end->conn);
    end->conn = NULL;
}

static bool authenticate(void *context, tg_bytes mechanism, tg_bytes user, tg_bytes password)
{
    (void)mechanism;
    subject *end = context;
    tg_buf_append(&end->history, user);
    return password.len < 2;
}

static void feed(subject *end)
{
    for (tg_bytes rest = tg_buf_bytes(&end->unread); rest.len > 0 && end->conn;) {
        const tg_bytes piece = fuzz_take(&rest, end->piece_size);
        char *fenced = fuzz_fence(piece);
        tg_amqp_conn_feed(end->conn, (tg_bytes){fenced, piece.len});
        free(fenced);
    }
    end->unread.len = 0;
}

/* A descriptor; a channel, and above it the padding in 512s; a count; that many fields; a payload.
 * The sizes are worked out here, since a search rarely keeps them right. */
static void put_frame(tg_buf *out, tg_bytes record)
{
    const uint8_t descriptor = fuzz_byte(&record), place = fuzz_byte(&record);
    const size_t wanted = fuzz_byte(&record), padding = (size_t)(place >> 3) * 512;
    tg_cursor cursor = tg_cursor_of(record);
    uint32_t count = 0;
    for (const uint8_t *next; count < wanted && (next = tg_cursor_skip_any(cursor)); count++)
        cursor.at = next;
    const size_t size = TG_FRAME_HEADER_SIZE + 12 + record.len + padding;
    uint8_t *at = (uint8_t *)tg_buf_reserve(out, size);
    out->len += size;
    at = tg_put_frame_header(at, size, descriptor >= 0x40, place & 7);
    at = tg_put_descriptor(at, descriptor, TG_CODE_LIST32);
    at = tg_put_u32(tg_put_u32(at, (uint32_t)(record.len - tg_cursor_left(&cursor) + 4)), count);
    memset(mempcpy(at, record.data, record.len), 'p', padding);
}

static void act(subject *end, uint8_t action, uint8_t amount)
{
    static const char body[255 * 16];
    const tg_bytes part = {body, (size_t)amount * 16};
    slot *own = &end->slots[amount % LINKS];
    const bool usable = own->link && !own->closing;
    if (action == 'w')
        virtual_time_advance(&end->time, amount * (TG_SECOND / 4));
    else if (action == 'C')
        tg_amqp_conn_close(end->conn, NULL);
    else if (action == 'o' && !own->link && tg_amqp_conn_is_open(end->conn))
        open_link(end, amount % LINKS);
    else if (action == 'c' && usable)
        close_link(own, &(tg_amqp_fault){TG_LITERAL("a:b"), part, {0}});
    else if (action == 's' && usable && !own->receiver && tg_amqp_link_can_send(own->link))
        tg_amqp_link_send(own->link, (tg_bytes){0}, &part, 1, own);
    else if (action == 'g' && usable && own->receiver)
        tg_amqp_link_set_credit(own->link, amount / LINKS);
    else if (action == 'd' && usable)
        (own->receiver ? tg_amqp_link_drain : tg_amqp_link_drained)(own->link);
}

/* A record is 'F' and a frame, 'R' and raw bytes, or an action and its amount. */
static void play(subject *end, tg_bytes script)
{
    while (script.len > 0 && end->conn) {
        tg_bytes record = fuzz_record(&script);
        const uint8_t kind = fuzz_byte(&record);
        if (kind == 'F') {
            put_frame(&end->unread, record);
        } else if (kind == 'R') {
            tg_buf_append(&end->unread, record);
        } else {
            feed(end);
            if (end->conn)
                act(end, kind, fuzz_byte(&record));
        }
    }
    feed(end);
}

/* Leaves links "0" and "1" attached on channel 0, with the handles 0 and 1. */
static void shake_hands(subject *end, uint8_t mode)
{
    play(end, mode & SERVER
                  ? TG_LITERAL("RAMQP\3\1\0\0~~F\x41\0\1\xa3\011ANONYMOUS~~RAMQP\0\1\0\0")
                  : TG_LITERAL("RAMQP\3\1\0\0~~F\x40\0\1\xa3\011ANONYMOUS~~F\x44\0\1\x50\0~~"
                               "RAMQP\0\1\0\0"));
    play(end, mode & SMALL_FRAMES ? TG_LITERAL("F\x10\0\3\xa1\1p\x40\x70\0\0\2\0")
                                  : TG_LITERAL("F\x10\0\1\xa1\1p"));
    play(end, mode & SERVER ? TG_LITERAL("F\x11\0\4\x40\x43\x52\4\x52\4")
                            : TG_LITERAL("o\0~~o\1~~F\x11\0\4\x60\0\0\x43\x52\4\x52\4"));
    play(end, TG_LITERAL("F\x12\0\12\xa1\0010\x43\x42\x40\x40\0\x53\x28\x45\0\x53\x29\x45\x40\x40"
                         "\x43~~F\x12\0\7\xa1\0011\x52\1\x41\x40\x40\0\x53\x28\x45\0\x53\x29\x45~~"
                         "F\x13\0\7\x43\x52\4\x43\x52\4\x52\1\x43\x52\11~~w\0"));
    TG_ASSERT(end->slots[0].attached && tg_amqp_link_can_send(end->slots[1].link));
}

static void run(subject *end, uint8_t mode, tg_bytes script)
{
    static const char *const mechanisms[] = {"PLAIN", "ANONYMOUS", NULL};
    static const tg_amqp_server_events events = {
        {on_output, on_opened, on_closed, NULL}, authenticate, on_requested};
    const tg_amqp_conn_config config = {.container_id = "fuzz",
                                        .mechanisms = mechanisms,
                                        .max_frame_size = FRAME_LIMIT,
                                        .session_window = mode & SMALL_WINDOW ? 2 : 0,
                                        .idle_timeout_ns = TG_MINUTE};
    virtual_time_init(&end->time, 1);
    end->conn = mode & SERVER ? tg_amqp_server_new(&end->time.sched, &config, &events, end)
                              : tg_amqp_conn_new(&end->time.sched, &config, &events.conn, end);
    const size_t piece_size = end->piece_size;
    end->piece_size = SIZE_MAX;
    if (!(mode & NO_HANDSHAKE))
        shake_hands(end, mode);
    end->piece_size = piece_size;
    play(end, script);
    if (end->conn)
        tg_amqp_conn_lost(end->conn, &(tg_error){TG_ERROR_NETWORK, "the end"});
    virtual_time_advance(&end->time, 0);
    TG_ASSERT(!end->conn && end->time.sched.timers == 0);
    tg_sched_fini(&end->time.sched);
    tg_buf_fini(&end->unread);
}

void fuzz(tg_bytes input)
{
    const uint8_t mode = fuzz_byte(&input);
    subject whole = {.piece_size = SIZE_MAX};
    subject cut = {.piece_size = 1 + 3 * (size_t)fuzz_byte(&input), .replaying = true};
    run(&whole, mode, input);
    run(&cut, mode, input);
    TG_ASSERT(tg_bytes_equal(tg_buf_bytes(&whole.history), tg_buf_bytes(&cut.history)));
    tg_buf_fini(&whole.history);
    tg_buf_fini(&cut.history);
}
