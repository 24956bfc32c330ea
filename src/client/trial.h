/* Messages of our own on a user's scratch queue, moved one step at a time to see what Service Bus
 * does. It works on the bare link, since the receiver's lock renewal and settlement retries would
 * hide the behaviour under test. The client's thread only.
 *
 * A function that returns false has set `fault`, unless its comment says otherwise. After a fault
 * nothing is sent. */
#ifndef TG_CLIENT_TRIAL_H
#define TG_CLIENT_TRIAL_H

#include "client/core.h"

enum {
    TG_TRIAL_ARRIVALS_MAX = 32
};

typedef struct tg_arrival {
    uint32_t id;
    tg_sb_lock_token token;
    uint64_t at_ns;
    bool is_ours, is_held;
    bool is_stranded; /* its link is gone */
    tg_buf encoded;
    tg_message message;
} tg_arrival;

/* Set the first two, and zero the rest. */
typedef struct tg_trial {
    tg_client *client;
    const char *queue;
    tg_error fault;
    tg_arrival arrivals[TG_TRIAL_ARRIVALS_MAX];
    size_t count;

    tg_client_link link;
    tg_client_reply reply;
    char run[17];
    tg_amqp_state proposed;
} tg_trial;

/* Attaches to the queue, which must be empty. */
TG_MUST_USE bool tg_trial_begin(tg_trial *self);

/* Receives and completes all of our messages, scheduled ones too, even after a fault. */
bool tg_trial_clear(tg_trial *self);

/* Clears, detaches, and frees the arrivals. */
bool tg_trial_end(tg_trial *self);

/* Sends the message of this number, which has the same id each time; or a retry copy. */
TG_MUST_USE bool tg_trial_send(tg_trial *self, uint32_t number);
TG_MUST_USE bool tg_trial_send_copy(tg_trial *self, const tg_arrival *of, uint64_t delay_ns);

/* Gives the credit that is lacking for `count` arrivals in all. */
void tg_trial_ask(tg_trial *self, size_t count);

/* Whether there are `count` arrivals within the time. False is no fault. */
bool tg_trial_wait(tg_trial *self, size_t count, uint64_t wait_ns);

/* Asks and waits. */
TG_MUST_USE bool tg_trial_receive(tg_trial *self, size_t count);

/* Whether the broker answers within the time. False is no fault. */
bool tg_trial_drain(tg_trial *self, uint64_t wait_ns);

TG_MUST_USE bool tg_trial_settle(tg_trial *self, tg_arrival *arrival, tg_amqp_state state);
void tg_trial_detach(tg_trial *self);
TG_MUST_USE bool tg_trial_attach(tg_trial *self);

/* Requests to $management. The answer is in `reply`, and a refusal is no fault. */
bool tg_trial_peek(tg_trial *self, int32_t count);
bool tg_trial_renew(tg_trial *self, size_t first_arrivals);
bool tg_trial_complete_by_request(tg_trial *self, tg_arrival *arrival);

#endif
