/* A loop for each test, in every configuration, and streams that record what happens to them. */
#ifndef TG_TEST_IO_RIG_H
#define TG_TEST_IO_RIG_H

#include "server_side/listener.h"
#include "support/certificates.h"

#include <criterion/criterion.h>

/* One end of a connection. */
typedef struct peer {
    tg_stream *stream; /* NULL once closed */
    bool echo;
    bool discard; /* count the input without keeping it */
    void (*on_data)(struct peer *peer);
    tg_buf input;
    size_t received;
    unsigned connects, drains;
    bool closed;
    tg_error error; /* the code is 0 after an orderly end */
    tg_list node;
} peer;

typedef struct rig {
    tg_loop_config config;
    tg_loop *loop;
    tg_pool *pool;
    tg_list peers;
    tg_stream_server server; /* for the connections that rig_listen() accepts */
    bool echo;               /* likewise */
    peer *accepted;          /* the latest */
    size_t accepted_count;
    test_authority authority; /* made on first use */
    tg_tls *tls[8];
    size_t tls_count;
} rig;

/* Defines a test for each configuration. The body has `rig *r`. */
#define LOOP_TEST(suite, name)                                                                     \
    static void suite##_##name(rig *r);                                                            \
    LOOP_VARIANTS_WITHOUT_SQPOLL(suite, name, suite##_##name)                                      \
    LOOP_VARIANT(suite, name##_sqpoll, suite##_##name, .backend = TG_IO_URING, .sqpoll = true)     \
    LOOP_VARIANT(suite, name##_sqpoll_busy, suite##_##name, .backend = TG_IO_URING,                \
                 .sqpoll = true, .busy_poll_ns = 50000)                                            \
    static void suite##_##name(rig *r)

#define LOOP_VARIANTS_WITHOUT_SQPOLL(suite, name, body)                                            \
    LOOP_VARIANT(suite, name##_epoll, body, .backend = TG_IO_EPOLL)                                \
    LOOP_VARIANT(suite, name##_uring, body, .backend = TG_IO_URING)                                \
    LOOP_VARIANT(suite, name##_cramped_busy, body, .backend = TG_IO_URING, .busy_poll_ns = 50000,  \
                 .ring_entries = 2, .buffer_count = 3, .buffer_size = 3001, .batch = 2)

#define LOOP_VARIANT(suite, name, body, ...)                                                       \
    Test(suite, name)                                                                              \
    {                                                                                              \
        rig_run((tg_loop_config){__VA_ARGS__}, body);                                              \
    }

/* Skips the test if it needs io_uring and the host has none, unless CI is set. */
void rig_run(tg_loop_config config, void (*body)(rig *r));

/* Runs the loop for that long. */
void rig_spin(rig *r, uint64_t span_ns);

/* The same, and returns a measure of how often the loop woke. */
unsigned rig_spin_counting_clock_reads(rig *r, uint64_t span_ns);

#define RIG_PATIENCE_NS (30 * TG_SECOND)

/* Runs the loop until the condition holds. */
#define AWAIT(r, condition)                                                                        \
    for (const uint64_t give_up_ns = tg_monotonic_ns(NULL) + RIG_PATIENCE_NS; !(condition);        \
         rig_spin(r, TG_MILLISECOND))                                                              \
        if (tg_monotonic_ns(NULL) > give_up_ns)                                                    \
    cr_assert_fail("gave up waiting for %s", #condition)

/* Listens there, and returns the endpoint to dial. */
tg_endpoint rig_listen_at(rig *r, tg_endpoint where);
tg_endpoint rig_listen(rig *r);

/* The rig owns the peers and the TLS settings. */
peer *rig_dial(rig *r, const tg_endpoint *endpoint);
peer *rig_adopt(rig *r, int fd, const tg_stream_server *server);
test_authority *rig_authority(rig *r);
tg_tls *rig_tls_client(rig *r, tg_tls_config config);
tg_tls *rig_tls_server(rig *r, tg_tls_config config);

/* A peer on one end of a Unix socket pair, with the other end in `fd`. */
peer *rig_pair(rig *r, int *fd);

/* Dials a plain listener of the rig's, whose end is then `r->accepted`, and waits for `greeting`.
 */
peer *rig_dial_script(rig *r, const tg_endpoint *endpoint, const char *greeting);

/* A loopback TCP socket that is bound and not listening, and its endpoint. */
int bind_loopback(tg_endpoint *endpoint);

void peer_send(peer *p, tg_bytes bytes);
/* One byte at a time, with the loop run in between. */
void peer_trickle(rig *r, peer *p, tg_bytes bytes);
void peer_close(peer *p);
void peer_abort(peer *p);
bool peer_heard(const peer *p, const char *text);

/* Waits for the stream to close with that code, and with `text` in the message. */
void await_failure(rig *r, const peer *p, tg_error_code code, const char *text);

/* Appends bytes that repeat with no short period. */
void append_noise(tg_buf *buf, size_t size, uint64_t seed);

#endif
