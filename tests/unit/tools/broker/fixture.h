/* A broker on virtual time, and a bare client of it that says exactly what a test tells it to.
 * Every call runs the turns that follow from it. Criterion gives each test a process of its own. */
#ifndef TG_TEST_BROKER_FIXTURE_H
#define TG_TEST_BROKER_FIXTURE_H

#include "amqp/encode.h"
#include "amqp/link.h"
#include "amqp/rewrite.h"
#include "broker/broker.h"
#include "support/virtual_time.h"

#include <criterion/criterion.h>
#include <stdio.h>

enum {
    KEPT_MAX = 64
};

#define assert_text(bytes, text)                                                                   \
    cr_assert(tg_bytes_is(bytes, text), "got '%.*s'", TG_BYTES_ARGS(bytes))
#define assert_has(text, part) cr_assert(strstr(text, part), "got '%s'", text)

typedef struct received {
    uint32_t id;
    bool settled;
    pn_uuid_t token; /* the tag, in a uuid's byte order */
    tg_buf encoded;
    tg_message view;
} received;

typedef struct answer {
    tg_amqp_state state;
    char condition[64];
} answer;

typedef struct peer_link {
    tg_amqp_link *amqp; /* NULL once closed */
    bool attached;
    tg_error error;
    tg_buf filter, properties;
    size_t count;
    received got[KEPT_MAX]; /* the last so many, each at its number modulo KEPT_MAX */
    answer answer;          /* the last */
    size_t answers;
    tg_list node;
} peer_link;

typedef struct peer {
    tg_amqp_conn *amqp; /* NULL once closed */
    broker_conn *conn;
    bool opened, abrupt, hold_on_output;
    tg_error error;
    tg_buf to_broker, from_broker;
    size_t largest_output;
    tg_list node;
} peer;

/* A request and reply link pair. */
typedef struct node {
    peer_link *requests, *replies;
} node;

extern virtual_time world;
extern broker *bus;
/* The fates since the last assert_fates(), as in "delivered:1 released:1", with sequence numbers.
 */
extern tg_buf fates;

/* The keys are "root", "listen" and "send", each with the secret "c2VjcmV0". */
void start_broker(broker_config config);
void stop_broker(void);
void pass(uint64_t span_ns);
void assert_fates(const char *expected);

broker_entity *queue(const char *name, broker_entity_config config);

/* With SASL PLAIN as `user`, or ANONYMOUS if that is NULL. */
peer *connect_with(const char *user, const char *password);
peer *connect_as(const char *user);
void cut(peer *client);

peer_link *attach(peer *client, tg_amqp_attach terms);
peer_link *sender(peer *client, const char *address);
/* Peek-lock on Service Bus. */
peer_link *receiver(peer *client, const char *address, uint32_t credit);
/* The next free session if `id` is NULL, waiting up to five seconds. */
peer_link *session_receiver(peer *client, const char *address, const char *id, uint32_t credit);
void give_credit(peer_link *link, uint32_t credit);
void detach(peer_link *link);

/* Proposes the outcome for the link's `index`th delivery, and returns the answer. */
answer propose(peer_link *link, size_t index, tg_amqp_outcome outcome);
answer propose_state(peer_link *link, size_t index, tg_amqp_state state);
answer send_bytes(peer_link *link, tg_bytes encoded);

/* Valid until the next call. The body is the id; `due_ms` is 0 for no schedule. */
tg_bytes message(const char *id, const char *session_id, int64_t due_ms);
void publish(broker_entity *entity, const char *id, const char *session_id);

tg_bytes id_of(const peer_link *link, size_t index);
uint64_t count_of(const peer_link *link, size_t index);
int64_t now_ms(void);

node open_node(peer *client, const char *address);
/* Takes the contents of `body`, an encoded value. */
const tg_message *request(node pair, const tg_map_edit *properties, size_t count, tg_buf *body);
/* The body is what pn_data_fill() makes of `format` and the arguments. */
const tg_message *manage(node pair, const char *operation, const char *format, ...);
int64_t status_of(const tg_message *reply);
tg_value reply_entry(const tg_message *reply, const char *key);
tg_value item_of(tg_value container, size_t index);

#endif
