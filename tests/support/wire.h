/* A client's transport to the bundled broker, in memory, with a delay and with faults. */
#ifndef TG_TEST_WIRE_H
#define TG_TEST_WIRE_H

#include "amqp/client.h"
#include "broker/broker.h"

/* The two schedulers read the same clock, and may be the same. */
typedef struct wire_config {
    broker *broker;
    tg_sched *broker_sched;
    uint64_t one_way_ns;
    uint64_t jitter_ns;     /* up to this much more; bytes keep their order */
    unsigned split_percent; /* the chance that a write is cut in two, and its rest again */
    /* May change the whole frames that either end sends; or NULL. */
    void (*tamper)(void *context, tg_buf *bytes);
    void *context;
} wire_config;

typedef struct test_wire {
    tg_amqp_transport transport;
    wire_config config;
    tg_sched *sched;
    tg_amqp_client *client; /* set it once the client is made */
    bool refusing;          /* dials fail */

    struct wire_stream *current;
    tg_list streams; /* including those that the broker has not yet seen end */
} test_wire;

void wire_init(test_wire *wire, tg_sched *sched, const wire_config *config);

/* After the client is freed, and before the broker is. */
void wire_fini(test_wire *wire);

/* The wire behind the `connection` of a broker's event, which is or was its `current`. */
test_wire *wire_of(const void *connection);

/* Nothing of the present connection arrives for this long, each way. */
void wire_stall(test_wire *wire, uint64_t to_broker_ns, uint64_t to_client_ns);

/* Breaks the present connection. Of the bytes on their way, only a part arrives. */
void wire_reset(test_wire *wire);

#endif
