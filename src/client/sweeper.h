/* The state of a sweep, shared by its files. The client's thread only. */
#ifndef TG_CLIENT_SWEEPER_H
#define TG_CLIENT_SWEEPER_H

#include "client/feed.h"
#include "client/intake.h"
#include "client/plan.h"

/* How long to wait for a planned message once one with a higher sequence number has come. The queue
 * is in the order of dead-lettering, which is only roughly that of the numbers. */
#define TG_STRAGGLER_NS (500 * TG_MILLISECOND)

typedef enum tg_slot_phase {
    TG_SLOT_FREE,
    TG_SLOT_WAITING, /* for its session's turn or, in `ready`, for the rate */
    TG_SLOT_WORKING,
    TG_SLOT_DELETING,
} tg_slot_phase;

/* A selected message in hand. */
typedef struct tg_slot {
    struct tg_sweeper *sweeper;
    tg_slot_phase phase;
    tg_list node; /* in `free` or `ready` */
    tg_plan_entry *entry, unplanned;
    tg_taken *taken; /* NULL once its lock is lost */
    uint64_t taken_ns;
    tg_buf copy;
    tg_repair *repair;  /* the running repair, which has taken `copy`; or NULL */
    tg_parcel parcel;   /* the copy on its way, or a batch that starts with it */
    uint32_t followers; /* how many later messages of its session are in that batch */
    bool alone;         /* it was in a refused batch, so it is sent by itself */
} tg_slot;

typedef struct tg_sweeper {
    /* Whoever starts the sweep sets these, and zeroes the rest. */
    tg_sweep_job *job;
    /* While `receiving`: takes or passes an arrival, and gives credit or ends the receiving. */
    void (*sort)(struct tg_sweeper *self, tg_taken *taken, const tg_message *message);
    void (*ask)(struct tg_sweeper *self);
    tg_plan plan; /* empty where the broker cannot peek */

    tg_client *client;
    tg_sweep_tally *tally;
    tg_intake intake;
    tg_amqp_sender *sender;
    tg_feed *feed;

    tg_slot *slots;
    uint32_t window, in_hand;
    tg_list free, ready;
    uint64_t expected; /* entries of the plan that have yet to arrive */
    uint64_t heard_ns; /* when a message last arrived that suggests that wanted ones may follow */
    uint64_t next_start_ns, next_tick_ns;
    uint32_t unavailable;
    bool receiving;
    bool passed;      /* the plan's last message, or a later one, has arrived */
    tg_error failure; /* the reason to stop; its code is 0 until then */
} tg_sweeper;

/* sweep.c */

/* Receives until `ask` clears `receiving`, and then finishes every message in hand. */
TG_MUST_USE bool tg_sweeper_run(tg_sweeper *self, tg_error *error);

/* Raises the link's credit to this. */
void tg_sweeper_ask_for(const tg_sweeper *self, uint64_t credit);

/* slots.c */

/* Takes a selected message in hand. A slot must be free. `entry` is NULL without a plan. */
void tg_slots_take(tg_sweeper *self, tg_plan_entry *entry, tg_taken *taken,
                   const tg_message *message);

/* The message has come again, so its lock had run out. */
void tg_slot_retake(tg_slot *held, tg_taken *taken);

/* Sends, hands over or deletes those whose turn it is, as far as the rate allows. */
void tg_slots_start_ready(tg_sweeper *self);

/* Gives the message up: it stays in the queue. */
void tg_slot_leave(tg_slot *held);

/* Leaves `entry` and the later messages of its session in the queue. An earlier message of the
 * session failed or never came, and replaying these would break the session's order. */
void tg_slots_hold_back(tg_sweeper *self, tg_plan_entry *entry);

/* The events of the intake and of the feed. */
void tg_slots_on_ended(void *slot, const tg_error *error);
void tg_slots_on_handled(void *context, uint32_t id, tg_verdict verdict, const char *why);

/* The first reason given is the one reported. */
static inline void tg_sweeper_stop(tg_sweeper *self, const tg_error *error)
{
    if (self->failure.code == 0)
        self->failure = *error;
    self->receiving = false;
    tg_client_wake(self->client);
}

#endif
