/* Where brokers that all speak plain AMQP 1.0 differ. A dialect is chosen by the product and the
 * version that the peer announces. Any thread. */
#ifndef TG_BROKERS_DIALECT_H
#define TG_BROKERS_DIALECT_H

#include "amqp/client.h"

/* What an address stands for. */
typedef enum tg_node {
    TG_NODE_UNKNOWN,
    TG_NODE_QUEUE,        /* what is sent to it comes back to its receivers, and to no others */
    TG_NODE_SUBSCRIPTION, /* durable */
    TG_NODE_EXCHANGE,     /* it passes messages on to queues */
    TG_NODE_TOPIC,
    TG_NODE_STREAM,
} tg_node;

typedef struct tg_dialect {
    /* How to ask for the address: its spelling, which may be put in `scratch`. */
    tg_bytes (*spell)(const char *address, tg_buf *scratch);
    /* What the address's form shows. */
    tg_node (*node_by_name)(const char *address);
    /* What the answer to an attach shows, which overrules that. */
    tg_node (*node_by_reply)(const tg_amqp_attach *reply);
    bool needs_queue_capability; /* or it makes a new name a topic */
    bool creates_queues;         /* by default, for any name that is attached to */
    bool releases_are_free;
    bool drains_in_full;        /* a drain that comes up short shows that the queue is empty */
    bool counts_in_annotation;  /* only x-delivery-count is sure to be this queue's count */
    bool wants_recall_accepted; /* a delivery that it has taken back, before it sends any more */
} tg_dialect;

/* Of the client's present connection. Without one, that of a broker which we do not know. */
const tg_dialect *tg_dialect_of(const tg_amqp_client *client);

/* rabbitmq.c */

const tg_dialect *tg_rabbitmq_dialect(const char *version);

/* Takes /queues/, /amq/queue/ or /queue/ off the front of an address; false if it has none. */
bool tg_rabbitmq_strip_path(tg_bytes *address);

/* Whether the address is /queues/NAME or /amq/queue/NAME. */
bool tg_rabbitmq_names_queue(const char *address);

#endif
