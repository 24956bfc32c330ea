/* A descriptor on a loop, whatever the backend: the base of streams, listeners and watches.
 * Internal to io/. Owner thread only. Callbacks come from the loop, never from within a call. */
#ifndef TG_IO_PORT_H
#define TG_IO_PORT_H

#include "base/bytes.h"
#include "io/loop.h"

/* How long a closed stream may go on sending. */
#define TG_LINGER_NS (2 * TG_SECOND)

typedef struct tg_port tg_port;

/* Callbacks for operations that a port never starts may be NULL. */
typedef struct tg_port_type {
    void (*received)(tg_port *port, tg_bytes bytes);
    /* No more will be received. `failure` is an errno value, or 0 at the end of the input. */
    void (*ended)(tg_port *port, int failure);
    /* `result` is how many bytes the kernel took, or a negated errno value. */
    void (*sent)(tg_port *port, int result);
    void (*ready)(tg_port *port, short events);

    /* Whether a closing loop should wait for its last output. NULL for never. */
    bool (*lingers)(const tg_port *port);
    /* The loop is closing: release the port, with no event for its user. NULL if tg_port_release()
     * will do. */
    void (*abandon)(tg_port *port);
    /* The kernel is done with the released port. */
    void (*free)(tg_port *port);
} tg_port_type;

/* Embedded in its owner. It either polls, or receives and sends. */
struct tg_port {
    const tg_port_type *type;
    tg_loop *loop;
    int fd;        /* or -1, until the first operation */
    bool borrowed; /* the descriptor is not ours to close */
    bool released;
    tg_list node; /* in one of the loop's lists */

    /* The driver's. */
    unsigned operations; /* that the kernel has yet to finish */
    tg_list queue;
    union {
        struct {
            bool receiving; /* counted in the driver's `receivers` */
            bool fed;       /* has had input since its receive was armed */
        } uring;
        struct {
            uint32_t interest; /* as the kernel knows it */
            bool polling;
            int refusal; /* why the kernel would not watch it */
            int sent;
            tg_bytes unsent;
        } epoll;
    };
};

/* `port` is all zeroes. */
void tg_port_init(tg_port *port, const tg_port_type *type, tg_loop *loop, int fd);

/* Once only: `received` runs for all input, and then `ended`. */
void tg_port_receive(tg_port *port);

/* One at a time, after tg_port_receive(). `bytes` is lent until `sent` or `free`. */
void tg_port_send(tg_port *port, tg_bytes bytes);

/* One at a time. `ready` runs once. */
void tg_port_poll(tg_port *port, short events);

/* Stops every callback but `free`, which comes between turns. It may be repeated until then. */
void tg_port_release(tg_port *port);

enum {
    TG_LOOP_SCRATCH_COUNT = 3
};

/* Buffers that all the loop's streams share for decoding, so that they stay in cache. */
tg_buf *tg_loop_scratch(tg_loop *loop);

/* Work for the blocking pool that ends in mail to the loop. The errand is the first member of a
 * block from tg_calloc(), which `mail.open` frees after tg_list_remove() on `node`. If the loop
 * closes before the mail is opened, tg_loop_free() frees it. */
typedef struct tg_errand {
    tg_job job;
    tg_mail mail;
    tg_list node;
    void (*discard)(struct tg_errand *errand); /* frees what it owns, for tg_loop_free(); or NULL */
} tg_errand;

void tg_errand_start(tg_loop *loop, tg_errand *errand);

#endif
