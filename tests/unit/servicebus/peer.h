/* A client with CBS, wired in memory to a node whose every reply the test decides. */
#ifndef TG_TEST_PEER_H
#define TG_TEST_PEER_H

#include "amqp/encode.h"
#include "amqp/message.h"
#include "servicebus/cbs.h"
#include "support/contains.h"
#include "support/virtual_time.h"

#include <criterion/criterion.h>

enum {
    PEER_REQUESTS_MAX = 4096,
    PEER_LINKS_MAX = 64,
};

typedef struct peer_link {
    tg_amqp_link *link; /* NULL once closed */
    char *address;      /* the node's */
    char *reply_to;     /* set on the links that carry replies */
} peer_link;

typedef struct peer_request {
    const char *address;
    tg_buf encoded;
    tg_message message;
    uint64_t at_ns;
} peer_request;

typedef struct peer_state {
    virtual_time time;
    tg_amqp_client *client;
    tg_sb_cbs *cbs;
    tg_amqp_conn *server;
    unsigned dials;

    int status;              /* answers each request at once; 0 leaves that to peer_reply() */
    const char *description; /* of every reply, or NULL */
    const char *condition;   /* of every reply, or NULL */
    const char *reject_with; /* a condition that requests are rejected with, or NULL */
    bool dashed_keys;        /* status-code, not statusCode */
    bool unsettled_replies;
    size_t accepted_replies;

    peer_link links[PEER_LINKS_MAX];
    size_t link_count;
    peer_request requests[PEER_REQUESTS_MAX];
    size_t request_count;
} peer_state;

extern peer_state peer;

/* Connects, with a timeout of ten seconds. Without `cbs` the client has no authorizer. */
void peer_start(const tg_sb_cbs_config *cbs);
void peer_stop(void);

/* Lets time pass, and a moment more, carrying bytes both ways. */
void peer_run(uint64_t span_ns);

/* `body` is an encoded value, or absent. */
void peer_reply(size_t request, int status, tg_bytes body);
void peer_reply_raw(size_t request, tg_bytes message);
void peer_detach_all(void);
void peer_cut(void);

/* These last until the next call of either. */
const char *text_of(tg_value value);
const char *property_of(size_t request, const char *name);

tg_value body_of(const tg_message *message);

#endif
