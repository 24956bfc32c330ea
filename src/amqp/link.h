/* Sender and receiver links. The rules of connection.h apply; views are borrowed for the call. */
#ifndef TG_AMQP_LINK_H
#define TG_AMQP_LINK_H

#include "amqp/connection.h"

struct tg_amqp_attach {
    bool receiver;               /* the role of the end that sent this attach */
    tg_bytes name;               /* absent in tg_amqp_link_open() for a unique one */
    bool has_source, has_target; /* as received; a reply that lacks one is a refusal */
    tg_bytes source, target;     /* addresses */
    bool presettled;             /* snd-settle-mode settled, else unsettled (or mixed) */
    bool settle_second;          /* rcv-settle-mode second, else first */
    uint64_t max_message_size;   /* 0 is no limit */
    tg_bytes filter;             /* the source's filter: an encoded map, or absent */
    tg_bytes properties;         /* an encoded map, or absent */
    /* Each an encoded symbol or array of them, or absent: see tg_amqp_symbols_have(). */
    tg_bytes source_capabilities, target_capabilities;
    tg_bytes offered_capabilities; /* likewise, of the link; as received */
    tg_bytes distribution_mode;    /* the source's: "move", "copy", or absent */
    uint32_t source_durability;    /* 0 none, 1 its configuration, 2 its unsettled state too */
};

/* The capability by which JMS brokers tell a queue from a topic, encoded. */
#define TG_AMQP_QUEUE_CAPABILITY TG_LITERAL("\xa3\5queue")

typedef enum tg_amqp_state {
    TG_AMQP_NO_OUTCOME,
    TG_AMQP_ACCEPTED,
    TG_AMQP_REJECTED,
    TG_AMQP_RELEASED,
    TG_AMQP_MODIFIED,
} tg_amqp_state;

typedef struct tg_amqp_outcome {
    tg_amqp_state state;
    tg_amqp_fault fault;                      /* rejected */
    bool delivery_failed, undeliverable_here; /* modified */
    tg_bytes annotations;                     /* modified: an encoded map, or absent */
} tg_amqp_outcome;

/* A whole delivery; its frames have been joined. An aborted one is not reported. An oversized one
 * is reported as soon as it passes the limit, and may be settled while its rest is skipped. */
typedef struct tg_amqp_transfer {
    uint32_t id;
    uint32_t format;
    bool settled;
    bool oversized; /* past `keep_limit`: it has no payload */
    tg_bytes tag, payload;
    size_t unadmitted_size; /* if `admits` said no: how many bytes were dropped as they came */
    tg_buf *joined; /* holds the payload if it came in pieces, and may be taken; else NULL */
} tg_amqp_transfer;

/* Any may be NULL but `closed`. */
typedef struct tg_amqp_link_events {
    /* The peer has granted our attach. A refusal is reported by `closed` alone. */
    void (*attached)(void *context, const tg_amqp_attach *reply);
    /* Receivers. Also for deliveries that were under way when credit was withdrawn. */
    void (*message)(void *context, const tg_amqp_transfer *transfer);
    /* The peer sent a flow for this link, or a sender's session window opened again. A receiver
     * also gets it when an aborted delivery has used up a credit. */
    void (*flow)(void *context);
    /* The peer's outcome for a delivery that was sent or settled with `token`; once for each. If
     * `settled` is false the peer settles second, and waits for tg_amqp_link_settle(id). */
    void (*outcome)(void *context, void *token, uint32_t id, const tg_amqp_outcome *outcome,
                    bool settled);
    /* The last event; the link is freed after it and its tokens are forgotten. `error` is NULL only
     * when our tg_amqp_link_close() has gone well. */
    void (*closed)(void *context, const tg_error *error);
    /* Receivers. Whether a delivery that comes in pieces may grow to `size`, while the other
     * unfinished ones in its `joining_size` take `others` bytes. It must call nothing here. */
    bool (*admits)(void *context, size_t size, size_t others);
    /* Receivers. The sender has released the deliveries from `first` to `first + span` by itself.
     * Each of them that is this link's, and unsettled, still has to be settled. */
    void (*recalled)(void *context, uint32_t first, uint32_t span);
} tg_amqp_link_events;

typedef struct tg_amqp_link_config {
    const tg_amqp_link_events *events; /* must outlive the link */
    void *context;
    uint64_t timeout_ns; /* for the peer's answer to our attach or detach; 0 is none */
    size_t keep_limit;   /* receivers: the largest delivery to keep; 0 is 1 MiB */
    size_t
        *joining_size; /* receivers: counts the unfinished deliveries of the links that share it */
    tg_amqp_link *sibling; /* a link whose session to share; NULL begins a new one */
} tg_amqp_link_config;

/* On an open connection. Every failure, such as no free channel, is reported by `closed`.
 * A sibling that has lost its session counts as none. A session that we began ends with its last
 * link. */
tg_amqp_link *tg_amqp_link_open(tg_amqp_conn *conn, const tg_amqp_attach *attach,
                                const tg_amqp_link_config *config);

/* Sends pending dispositions, then detach. Only `closed` follows. `fault` may be NULL. An attach
 * that the peer has yet to answer is withdrawn without the fault. */
void tg_amqp_link_close(tg_amqp_link *link, const tg_amqp_fault *fault);

/* Closes the link likewise, with no further event: for an owner that is going away. */
void tg_amqp_link_abandon(tg_amqp_link *link, const tg_amqp_fault *fault);

tg_bytes tg_amqp_link_name(const tg_amqp_link *link);

/* Deliveries that the sender may still start. A receiver counts one when it is reported. */
uint32_t tg_amqp_link_credit(const tg_amqp_link *link);

/* Receivers. Sets the credit, up or down. One flow per turn goes out, ahead of the dispositions. */
void tg_amqp_link_set_credit(tg_amqp_link *link, uint32_t credit);

/* Receivers. Asks the sender to use or give back its credit; setting credit ends the request. */
void tg_amqp_link_drain(tg_amqp_link *link);

/* Receivers. Likewise, but leaves the sender no credit to use, so that no answer is awaited. */
void tg_amqp_link_drain_at_once(tg_amqp_link *link);

/* True from a drain request until the credit is gone, at either end. */
bool tg_amqp_link_draining(const tg_amqp_link *link);

/* Senders. Answers a drain request: there is nothing more to send. */
void tg_amqp_link_drained(tg_amqp_link *link);

/* Senders. The link is attached, has credit, and the peer's session window is open. */
bool tg_amqp_link_can_send(const tg_amqp_link *link);

/* Senders, while tg_amqp_link_can_send(). Copies the joined `parts` into as many frames as needed.
 * An absent `tag` gets a unique one. With a NULL `token` the delivery is sent settled. */
void tg_amqp_link_send(tg_amqp_link *link, tg_bytes tag, const tg_bytes *parts, size_t part_count,
                       void *token);

/* Likewise, in a vendor's message format instead of the standard's, which is 0. */
void tg_amqp_link_send_as(tg_amqp_link *link, uint32_t format, tg_bytes payload, void *token);

/* Either role. Settles a delivery for good. Neighbouring ids that are accepted, or released, in one
 * turn share a frame. */
void tg_amqp_link_settle(tg_amqp_link *link, uint32_t id, const tg_amqp_outcome *outcome);

/* Receivers. Likewise, but leaves settling to the peer, whose answer `outcome` reports. */
void tg_amqp_link_propose(tg_amqp_link *link, uint32_t id, const tg_amqp_outcome *outcome,
                          void *token);

#endif
