/* The inside of connections, sessions and links, for the files that implement them. Owner core
 * only.
 *
 * An event may close its link or connection while a frame is still being handled. So calls from
 * outside only mark and unlink: links are freed by tg_link_reap(), between frames, and sessions
 * when the peer ends them or with their connection. */
#ifndef TG_AMQP_ENGINE_H
#define TG_AMQP_ENGINE_H

#include "amqp/frame.h"
#include "amqp/id_table.h"
#include "amqp/link.h"
#include "base/hash.h"

enum {
    TG_CONN_MAX_LINKS = 65536,
    TG_CONN_SCRATCH_KEEP = 256 * 1024, /* larger buffers are given back once they fall idle */
    TG_DELIVERY_TAG_MAX = 32,
    /* Peers compare windows as serial numbers, which go no further than this. */
    TG_SESSION_WINDOW_MAX = INT32_MAX,
};

#define TG_DECODE_ERROR "amqp:decode-error"
#define TG_FRAMING_ERROR "amqp:connection:framing-error"
#define TG_ILLEGAL_STATE "amqp:illegal-state"
#define TG_LIMIT_EXCEEDED "amqp:resource-limit-exceeded"

/* What a connection expects next. */
typedef enum tg_conn_phase {
    TG_CONN_SASL_HEADER,
    TG_CONN_SASL_START, /* the server's mechanisms, or the client's init */
    TG_CONN_SASL_OUTCOME,
    TG_CONN_AMQP_HEADER,
    TG_CONN_OPENING,
    TG_CONN_OPEN,
    TG_CONN_CLOSING, /* only the peer's close matters now */
    TG_CONN_OVER,    /* nothing: `closed` is due */
} tg_conn_phase;

/* What differs between the two ends of a connection. The library has only the client's role; the
 * load generator has the server's. */
typedef struct tg_conn_role {
    void (*on_header)(tg_amqp_conn *conn, tg_bytes header);
    /* False if the frame is out of turn. */
    bool (*on_sasl)(tg_amqp_conn *conn, tg_fields fields);
    /* The peer asks for a link, which is refused unless this adopts it. May be NULL. */
    void (*on_link_request)(tg_amqp_link *link, const tg_amqp_attach *request);
} tg_conn_role;

struct tg_amqp_conn {
    tg_conn_phase phase;
    tg_amqp_conn_config config; /* with the defaults filled in, and strings in `strings` */
    tg_sched *sched;
    const tg_amqp_conn_events *events;
    void *context;

    tg_buf out;
    size_t preamble_size; /* at the start of `out`: what precedes the AMQP frames */
    size_t blocked_size;  /* of the sessions' `blocked` frames */
    tg_task flush;
    bool flush_yielded;
    tg_list due_links, due_sessions; /* with something to say at the end of the turn */
    tg_list dead_links;              /* waiting for their `closed` */

    tg_buf straddler; /* the start of a frame or header that the last feed ended inside */
    struct {
        size_t left;        /* of a transfer's payload that is being joined as it arrives */
        tg_amqp_link *link; /* NULL drops the payload */
        bool last;
    } inflow;
    tg_buf spare_payload;
    /* Bytes of unfinished deliveries, for links with no counter of their own. */
    size_t joining_size;

    tg_id_table by_channel; /* sessions, by the peer's channel */
    tg_id_table by_own_channel;
    tg_id_pool channels;
    tg_list sessions;
    size_t link_count;
    uint64_t name_prefix, names_made;

    uint32_t peer_max_frame_size;
    uint16_t peer_channel_max;
    tg_amqp_peer peer;
    char *peer_capabilities; /* what `peer.capabilities` views */
    uint64_t heartbeat_ns, last_input_ns, last_output_ns;
    tg_timer heartbeat, linger, silence, close_wait, trim;
    bool last_chance; /* the peer has been silent for nearly too long */

    pn_data_t *decoded, *draft; /* the control frame being read, and the one being written */
    bool header_sent, open_sent, close_asked;
    bool confirming; /* `opened` is due with the answer to our begin */
    tg_error error;
    char *strings[6];
    const tg_conn_role *role;
};

/* Deliveries whose outcome the peer owes us. */
typedef struct tg_awaited {
    tg_id_table table;
    tg_id_entry *spare;
} tg_awaited;

typedef struct tg_session {
    tg_id_entry by_channel, by_own_channel;
    tg_amqp_conn *conn;
    uint16_t channel;
    bool ours, begun, ended; /* we began it; the peer has sent begin; we are done with it */
    bool echo_due;

    uint32_t next_incoming_id, renew_window_at;
    uint32_t next_outgoing_id, next_delivery_id, peer_window;
    tg_buf blocked; /* the frames of one delivery that the peer's window had no room for */
    size_t blocked_sent;
    tg_amqp_link *blocked_link;

    tg_id_table by_handle;       /* links, by the peer's handle */
    tg_amqp_link *unanswered[2]; /* links that await the peer's attach, by name, for each role */
    tg_id_pool handles;
    uint32_t peer_handle_max;
    tg_list links;
    size_t link_count, expired_count;
    tg_awaited awaited[2]; /* for each of our roles */
    tg_list node, due;
} tg_session;

typedef enum tg_link_state {
    TG_LINK_ATTACHED,
    TG_LINK_HELD,      /* our attach waits to learn the peer's handle-max */
    TG_LINK_ATTACHING, /* the peer owes an attach */
    TG_LINK_REQUESTED, /* we owe an attach */
    TG_LINK_REFUSED,   /* the detach that gives the reason is on its way */
    TG_LINK_DETACHING,
    TG_LINK_UNWANTED, /* closed while attaching: our detach waits for the peer's attach */
    TG_LINK_DEAD,     /* out of its session */
} tg_link_state;

/* Consecutive deliveries that are settled alike. */
typedef struct tg_run {
    uint32_t first, next;
    uint32_t kind; /* 0 for no run */
} tg_run;

struct tg_amqp_link {
    tg_id_entry by_handle;
    tg_link_state state;
    bool receiver, drain, flow_due;
    bool joining; /* `partial` has the start of a delivery */
    uint32_t handle, credit, delivery_count;
    tg_run run;
    size_t keep_limit;
    size_t *joining_size; /* where `partial` is counted: the owner's total, or the connection's */
    const tg_amqp_link_events *events;
    void *context;
    tg_amqp_conn *conn;
    tg_session *session;
    tg_list due, awaited;
    tg_buf runs;   /* those before `run` */
    tg_buf frames; /* dispositions older than the runs, or a held attach */

    struct {
        tg_amqp_transfer transfer;
        tg_buf payload;
        uint64_t size; /* with what was dropped */
        uint64_t frames;
        char tag[TG_DELIVERY_TAG_MAX];
    } partial;

    bool peer_attached, expired;
    uint8_t settle_mode; /* the sender's */
    uint64_t timeout_ns;
    tg_timer timeout;
    tg_error *error; /* for a dead link's `closed` */
    tg_list node;    /* in its session, or among the dead */
    UT_hash_handle hh;
    size_t name_size;
    char name[];
};

/* connection.c */

tg_amqp_conn *tg_conn_new(tg_sched *sched, const tg_amqp_conn_config *config,
                          const tg_conn_role *role, const tg_amqp_conn_events *events,
                          void *context);

static inline void tg_conn_flush_later(tg_amqp_conn *conn)
{
    tg_task_defer(conn->sched, &conn->flush);
}

/* Flushes no sooner than `accept_linger_ns` after the last output. */
void tg_conn_flush_unhurried(tg_amqp_conn *conn);

/* Sends `draft`, which is known to be small enough. */
void tg_conn_send(tg_amqp_conn *conn, uint16_t channel);
/* Completes the close, end or detach in `draft` with its last field, the error, and sends it. */
void tg_conn_send_ending(tg_amqp_conn *conn, uint16_t channel, const tg_amqp_fault *fault);
void tg_conn_send_open(tg_amqp_conn *conn);
/* Ends the connection with no further frame. */
void tg_conn_end(tg_amqp_conn *conn, const tg_error *error);
/* The peer broke the protocol: tells it so, and ends the connection. */
TG_PRINTF(3)
__attribute__((cold)) void tg_conn_fail(tg_amqp_conn *conn, const char *condition,
                                        const char *format, ...);
/* Schedules the shrinking of a large scratch buffer, which has just held `used` bytes. */
void tg_conn_trim_later(tg_amqp_conn *conn, const tg_buf *scratch, size_t used);
void tg_conn_note_peer(tg_amqp_conn *conn, tg_fields open);
void tg_conn_on_open(tg_amqp_conn *conn);
void tg_conn_on_close(tg_amqp_conn *conn, const tg_amqp_fault *fault);

/* handshake.c */

#define TG_SASL_HEADER TG_LITERAL("AMQP\3\1\0\0")
#define TG_AMQP_HEADER TG_LITERAL("AMQP\0\1\0\0")

enum {
    TG_SASL_OK,
    TG_SASL_REFUSED,
};

extern const tg_conn_role tg_client_role;

void tg_handshake_send_sasl_header(tg_amqp_conn *conn);
void tg_handshake_send_amqp_header(tg_amqp_conn *conn);
/* Sends `draft`. */
void tg_handshake_send_sasl_frame(tg_amqp_conn *conn);
/* `header` is what has come of the eight bytes so far. */
void tg_handshake_on_header(tg_amqp_conn *conn, tg_bytes header);
/* Ends the connection with an error that says what protocol the peer seems to speak. */
void tg_handshake_refuse_header(tg_amqp_conn *conn, tg_bytes header);

/* session.c */

/* Answers the begin on `peer_channel`, unless that is NULL. NULL if no channel is free. */
tg_session *tg_session_begin(tg_amqp_conn *conn, const uint16_t *peer_channel);
void tg_session_end_if_unused(tg_session *session);
/* Kills its links, and sends nothing more. */
void tg_session_stop(tg_session *session, const tg_error *error);
void tg_session_free(tg_session *session);
void tg_session_on_begin(tg_amqp_conn *conn, uint16_t channel);
void tg_session_on_end(tg_session *session, const tg_amqp_fault *fault);

/* NULL, and the connection fails, if the peer has not begun it. */
static inline tg_session *tg_conn_session(tg_amqp_conn *conn, uint16_t channel)
{
    tg_id_entry *entry = tg_id_table_find(&conn->by_channel, channel);
    if (TG_LIKELY(entry))
        return TG_CONTAINER_OF(entry, tg_session, by_channel);
    tg_conn_fail(conn, TG_ILLEGAL_STATE, "a frame on channel %u, which has no session", channel);
    return NULL;
}

/* NULL, and the connection fails, if the peer has not attached it. */
static inline tg_amqp_link *tg_session_link(const tg_session *session, uint32_t handle)
{
    tg_id_entry *entry = tg_id_table_find(&session->by_handle, handle);
    if (TG_LIKELY(entry))
        return TG_CONTAINER_OF(entry, tg_amqp_link, by_handle);
    tg_conn_fail(session->conn, "amqp:session:unattached-handle",
                 "a frame for handle %u, which is not attached", handle);
    return NULL;
}

/* link.c */

static inline void tg_link_mark_due(tg_amqp_link *link)
{
    if (TG_UNLIKELY(!tg_list_linked(&link->due)))
        tg_list_append(&link->conn->due_links, &link->due);
}

static inline void tg_link_flush_later(tg_amqp_link *link)
{
    tg_link_mark_due(link);
    tg_conn_flush_later(link->conn);
}

void tg_link_flush(tg_amqp_link *link);
/* Gives the link its owner. */
void tg_link_adopt(tg_amqp_link *link, const tg_amqp_link_config *config);
/* With `attach` NULL it writes a refusal. False if the frame is too large for the peer. */
bool tg_link_write_attach(tg_buf *out, const tg_amqp_link *link, const tg_amqp_attach *attach);
void tg_link_become_attached(tg_amqp_link *link);
/* Takes the link out of its session. Its `closed` gets a copy of `error`, which may be NULL. */
void tg_link_kill(tg_amqp_link *link, const tg_error *error);
/* Frees the dead links, after their `closed` if `report`. */
void tg_link_reap(tg_amqp_conn *conn, bool report);
void tg_link_send_held_attach(tg_amqp_link *link);
void tg_link_on_attach(tg_session *session, tg_fields fields);
void tg_link_on_detach(tg_session *session, const tg_amqp_fault *fault);

/* attach.c */

/* An attach with the fields that only the engine needs. */
typedef struct tg_attach_frame {
    tg_amqp_attach attach;
    uint32_t handle, initial_delivery_count;
    uint8_t sender_settle_mode;
} tg_attach_frame;

enum {
    TG_SETTLE_MODE_UNSETTLED,
    TG_SETTLE_MODE_SETTLED,
    TG_SETTLE_MODE_MIXED,
};

/* False if the attach is malformed. The views in `frame` point into `decoded`, and into the frame
 * that `fields` reads. */
TG_MUST_USE bool tg_attach_read(pn_data_t *decoded, tg_fields fields, tg_attach_frame *frame);
void tg_attach_put(pn_data_t *draft, const tg_attach_frame *frame);

/* flow.c */

void tg_session_flow_later(tg_session *session);
/* With `link` NULL the flow carries only the session's windows. */
void tg_flow_send(tg_session *session, tg_amqp_link *link);
/* A sender's state goes out now, or as soon as its last transfer has. */
void tg_flow_report(tg_amqp_link *link);
void tg_flow_on_frame(tg_session *session, tg_fields fields);

static inline void tg_session_renew_window(tg_session *session)
{
    session->renew_window_at =
        session->next_incoming_id + (session->conn->config.session_window + 1) / 2;
}

/* transfer.c */

/* The bytes at hand stop at `end`, which may be inside the frame's payload or past other frames.
 * Returns how far it has read. */
const uint8_t *tg_transfer_on_frame(tg_amqp_conn *conn, const uint8_t *frame,
                                    const tg_fields *performative, const uint8_t *end);

/* receive.c */

/* What one transfer frame says. */
typedef struct tg_transfer_frame {
    tg_amqp_transfer transfer;
    bool has_id, more, aborted;
} tg_transfer_frame;

/* Any transfer but a whole delivery in one whole frame. The last `missing` bytes of its payload are
 * still to come, through tg_receive_next_piece(). */
void tg_receive_piece(tg_amqp_link *link, const tg_transfer_frame *frame, size_t missing);
void tg_receive_next_piece(tg_amqp_conn *conn, tg_bytes piece);

/* Credit is spent when a delivery is reported. Some senders overshoot it, which does no harm. */
static inline void tg_receive_count(tg_amqp_link *link)
{
    link->delivery_count++;
    link->credit -= link->credit > 0;
}

static inline void tg_receive_deliver(tg_amqp_link *link, const tg_amqp_transfer *transfer)
{
    tg_receive_count(link);
    if (TG_LIKELY(link->events->message))
        link->events->message(link->context, transfer);
}

/* send.c */

/* Sends as many blocked frames as the peer's window allows. */
void tg_send_unblock(tg_session *session);
void tg_send_drop_blocked(tg_session *session);

/* settlement.c */

void tg_awaited_add(tg_amqp_link *link, uint32_t id, void *token);
void tg_awaited_forget(tg_amqp_link *link);
void tg_awaited_fini(tg_awaited *awaited);
void tg_settlement_flush(tg_amqp_link *link);
void tg_settlement_on_frame(tg_session *session, tg_fields fields);

#endif
