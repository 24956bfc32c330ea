/* One of our connections with a record of its events, for tests to wire to any peer. */
#ifndef TG_TEST_ENDPOINT_H
#define TG_TEST_ENDPOINT_H

#include "server_side/amqp.h"
#include "support/contains.h"
#include "support/virtual_time.h"

#include <criterion/criterion.h>

typedef struct seen_message {
    uint32_t id;
    bool settled, oversized;
    size_t size;
    uint64_t hash;
    const char *where;
    char tag[33];
} seen_message;

typedef struct seen_outcome {
    uintptr_t token;
    uint32_t id;
    tg_amqp_state state;
    bool settled;
} seen_outcome;

/* A link and what has happened to it. */
typedef struct probe {
    struct probe *older;
    tg_amqp_link *link; /* NULL once closed */
    bool attached, closed;
    tg_error error;        /* all zeroes if there was none */
    tg_amqp_attach remote; /* the peer's attach, and its last outcome; views are in `kept` */
    tg_amqp_outcome last_outcome;
    char *kept[12];
    size_t flows, message_count, outcome_count;
    tg_buf messages, outcomes;
    void (*on_message)(struct probe *probe, const tg_amqp_transfer *transfer);
    struct endpoint *owner;
} probe;

typedef struct endpoint {
    tg_amqp_conn *conn; /* NULL once closed */
    tg_buf output;
    size_t outputs;
    bool opened, closed;
    tg_error error;
    bool defer_grants, needs_sasl;
    const char *password; /* if set, a server lets in only "user" with this one */
    size_t keep_limit;
    uint64_t link_timeout_ns;
    size_t traced[2]; /* frames in and out */
    probe *newest;
} endpoint;

/* Every test's clock. */
extern virtual_time world;
void world_start(void);
void world_stop(void);
void end_turn(void);

/* `end` is all zeroes but for its settings. */
void endpoint_start(endpoint *end, tg_amqp_conn_config config);
void endpoint_serve(endpoint *end, tg_amqp_conn_config config);
void endpoint_stop(endpoint *end);
void endpoint_trace(void *context, bool outgoing, tg_bytes frame);

/* Feeds and empties `bytes`, in pieces of at most `piece_max` bytes, or whole if that is 0. */
void endpoint_feed(endpoint *end, tg_buf *bytes, size_t piece_max);

/* Runs turns until neither has more to say. */
void endpoints_talk(endpoint *a, endpoint *b, size_t piece_max);

probe *probe_open(endpoint *end, tg_amqp_attach attach, const probe *sibling);
const seen_message *probe_message(const probe *link, size_t index);
const seen_outcome *probe_outcome(const probe *link, size_t index);

/* `size` bytes that depend on `seed`, and the hash that a probe records of them. */
tg_buf pattern(size_t size, uint64_t seed);
uint64_t pattern_hash(size_t size, uint64_t seed);

/* Sends a pattern in several parts, seeded by `token`; 0 sends it settled. */
void probe_send(const probe *link, size_t size, uintptr_t token);
void probe_settle(const probe *link, uint32_t id, tg_amqp_state state);
void probe_propose(const probe *link, uint32_t id, tg_amqp_state state, uintptr_t token);

#endif
