/* Messages that a command takes from one address, to delete them or to get past them. The broker's
 * own code keeps their locks and settles them, as it does for a receiver. The client's thread only.
 *
 * A broker offers a released message again at once, so those that are passed stay unsettled until
 * the intake closes. */
#ifndef TG_CLIENT_INTAKE_H
#define TG_CLIENT_INTAKE_H

#include "client/core.h"

enum {
    TG_INTAKE_PASSED_MAX = 1000 * 1000 /* the owner stays within this: each takes 150 bytes */
};

typedef struct tg_taken tg_taken;

typedef struct tg_intake {
    /* The owner sets these, and zeroes the rest. */
    /* Must claim or pass `taken`. `message` is borrowed, and NULL if it is oversized. */
    void (*arrived)(struct tg_intake *self, tg_taken *taken, const tg_message *message);
    /* A claimed message has been deleted; or, with an error, its deletion failed or its lock was
     * lost, which can happen at any time. */
    void (*ended)(void *claimant, const tg_error *error);

    tg_client_link link; /* the owner gives it credit */
    char run[17];        /* marks the copies that are made meanwhile */
    uint64_t passed_count, requeuing;
    tg_error failure; /* the first; its code is 0 until then */

    tg_entity entity;
    tg_broker_link broker_link;
    tg_amqp_sender *requeuer;
    tg_list passed, others;
    uint64_t settling;
    tg_timer unconfirmed;
} tg_intake;

/* `address` must outlive the intake. Close it after a failure too. */
TG_MUST_USE bool tg_intake_open(tg_intake *self, tg_client *client, const char *address,
                                tg_error *error);

/* Releases every passed message, and waits for the broker to confirm. No message may still be
 * claimed. */
void tg_intake_close(tg_intake *self);

void tg_taken_claim(tg_taken *taken, void *claimant);

/* `ended` follows, perhaps within the call, unless the link is lost. */
void tg_taken_delete(tg_taken *taken);

/* Ends any claim, with no event. Unless it is being deleted, the message stays in its queue. */
void tg_taken_pass(tg_taken *taken);

#endif
