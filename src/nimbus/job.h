/* The inside of the NimBus stage, shared by the files of this folder. Owner core only.
 *
 * protocol.c decides which steps a message calls for, steps.c takes them, and outbound.c writes
 * what they send.
 *
 * Parked events come back as they do in .NET, so that either kind of subscriber can carry on from
 * the other at any instant. Two rules hold between any two steps:
 *
 * Nothing is stranded. Whoever unblocks a session, or parks an event in a session that is not
 * blocked, sends a ProcessDeferredRequest before completing its own message. Whoever receives that
 * request republishes the session's parked events to the endpoint (drain.c).
 *
 * Nothing overtakes. An event is numbered when it is first parked, and keeps that position. It is
 * handled only when no event with a lower position waits, parked or republished (turn.c). A new
 * event comes after every position.
 *
 * Say event A blocks its session, and B and C are parked at positions 0 and 1. A is skipped, and a
 * drain is requested. D arrives ahead of the republished B and C, finds them waiting, and is parked
 * at 2 with a request of its own. B fails and blocks the session, so C is parked again, at 1 but
 * behind D. Once B is resolved, the drain sorts them, and C and D are handled in that order. */
#ifndef TG_NIMBUS_JOB_H
#define TG_NIMBUS_JOB_H

#include "amqp/rewrite.h"
#include "amqp/sender.h"
#include "nimbus/inbound.h"
#include "nimbus/nimbus.h"
#include "nimbus/retry_rules.h"
#include "nimbus/state.h"

/* See drain.c. A backstop says when it is due, and others name it by its sequence number. */
#define TG_NIMBUS_DUE_PROPERTY "tripgate-due"
#define TG_NIMBUS_BACKSTOP_PROPERTY "tripgate-backstop"
enum {
    TG_NIMBUS_SIGHTINGS = 64,
    TG_NIMBUS_ID_SIZE = 33,
};

typedef struct tg_nimbus {
    tg_stage stage;
    const tg_policy *policy;
    const tg_amqp_client_config *client;
    tg_inbox *inbox;
    tg_nimbus_rules rules;
    tg_amqp_sender *topic;
    /* The endpoint's name as its subscription's rule spells it, once a message has shown that. */
    char *proven_name;
    char *parked_address, *requests_address;
    tg_sb_management *topic_management, *parked_management;
    tg_side requests; /* brings ProcessDeferredRequests */
    tg_list drains, spare_jobs;
    size_t spare_count;
    /* Where a republished event was last seen in a session's queue, by the session's hash. */
    struct tg_nimbus_sighting {
        uint64_t session;
        int64_t sequence_number;
    } sightings[TG_NIMBUS_SIGHTINGS];
} tg_nimbus;

/* A message's steps are taken in this order, each once the one before is acknowledged. A crash
 * between two has the message delivered again, so a step may be repeated. None is lost, because the
 * session's state, which would send a redelivery down another path, is saved after them. Only
 * parking follows the save, so that the state never counts fewer parked events than there are. */
enum {
    TG_DO_REPLY = 1 << 0,    /* to the sender of a request */
    TG_DO_RECORD = 1 << 1,   /* in the inbox */
    TG_DO_RESPOND = 1 << 2,  /* to the Resolver */
    TG_DO_SCHEDULE = 1 << 3, /* a RetryRequest */
    TG_DO_REQUEST_DRAIN = 1 << 4,
    TG_DO_SAVE = 1 << 5,
    TG_DO_PARK = 1 << 6,
    TG_DO_REQUEST_DRAIN_OF_COPY = 1 << 7, /* which an earlier drain could miss */
    /* A drain's. */
    TG_DO_REPUBLISH = 1 << 8,
    TG_DO_MOVE_BACK = 1 << 9, /* to the end of the parked events */
    TG_DO_WAKE = 1 << 10,     /* the session's holder, who knows whether it is blocked */
    TG_DO_CANCEL_BACKSTOP = 1 << 11,
    /* A replayed dead letter's: asks the session's holder to lift the block and to respond. */
    TG_DO_ASK_TO_RELEASE = 1 << 12,
    /* Exactly one of these. */
    TG_DO_COMPLETE = 1 << 13,
    TG_DO_DEAD_LETTER = 1 << 14,
    TG_DO_SCREEN_AGAIN = 1 << 15,
};

typedef enum tg_nimbus_response {
    TG_RESPONSE_RESOLUTION,
    TG_RESPONSE_UNSUPPORTED,
    TG_RESPONSE_PENDING_HANDOFF,
    TG_RESPONSE_SKIP,
    /* These carry the delivery's causes. */
    TG_RESPONSE_DISCARD,
    TG_RESPONSE_DEFERRAL,
    TG_RESPONSE_ERROR,
} tg_nimbus_response;

typedef struct tg_nimbus_job tg_nimbus_job;

/* A look through one session's messages, which locks none of them. */
typedef struct tg_nimbus_scan {
    tg_sb_management *management;
    int64_t from; /* sequence number */
    /* Gets each message's properties. Returns whether to go on. */
    bool (*visit)(tg_nimbus_job *job, const tg_nimbus_inbound *seen);
    void (*done)(tg_nimbus_job *job);
    bool was_stopped; /* by `visit` */
    bool is_unfiltered;
} tg_nimbus_scan;

/* One delivery's way through the protocol: the stage's data. */
struct tg_nimbus_job {
    tg_delivery *delivery;
    struct tg_nimbus_drain *drain; /* that it asks for, or that has brought it; or NULL */
    uint64_t began_ns;
    int64_t queued_ms;

    tg_nimbus_state state;
    int32_t position; /* of an event that has been parked, or is about to be */
    struct tg_nimbus_turn {
        void (*known)(tg_nimbus_job *job, bool has_come);
        bool has_earlier, has_other; /* events that wait */
    } turn;
    tg_nimbus_scan scan;
    bool has_found_parked, has_republished; /* events, for a request to drain */
    int64_t backstop;                       /* its sequence number; 0 if there is none */

    unsigned steps;    /* still to take */
    uint32_t failures; /* of the step or peek under way */
    tg_nimbus_response response;
    bool without_payload; /* the response was too large with it */
    bool has_awaited_due_time;
    bool was_called; /* so a requester is owed the outcome */
    int64_t retry_due_ms;
    tg_history retry_history;
    tg_timer timer;
    tg_bytes blocker_id; /* the message whose block this one lifts, for the inbox */
    char *dead_letter_reason;
    tg_amqp_send *send;
    tg_sb_call *call;

    /* What follows is kept from one delivery to the next. */
    tg_nimbus *nimbus;
    tg_list node;
    tg_inbox_ticket ticket;
    tg_nimbus_inbound in;
    tg_nimbus_event event;
};

static inline bool tg_nimbus_is_blocked(const tg_nimbus_job *job)
{
    return job->state.blocked_event.data != NULL;
}

/* protocol.c */

void tg_nimbus_screen(tg_nimbus_job *job);
void tg_nimbus_adjust_rule(const tg_nimbus_job *job, tg_retry_rule *rule);
void tg_nimbus_conclude(tg_nimbus_job *job, tg_action action);

/* steps.c */

void tg_nimbus_take_steps(tg_nimbus_job *job, unsigned steps);
/* Starts TG_DO_RECORD, with an inbox. False if there is nothing to wait for. */
bool tg_nimbus_record(tg_nimbus_job *job);
/* Tells the Resolver if it can, then dead-letters with the delivery's causes. Takes `reason`. */
void tg_nimbus_dead_letter(tg_nimbus_job *job, char *reason);
/* Likewise, for a message that is at fault before any handler sees it. */
void tg_nimbus_refuse(tg_nimbus_job *job, const char *kind, const char *why);
/* Logs, counts and announces that no retry will follow the delivery's failure. */
void tg_nimbus_call_operator(tg_nimbus_job *job);
/* Counts a failure of the broker's, and has `again` fired after a backoff, which it returns. */
uint64_t tg_nimbus_back_off(tg_nimbus_job *job, void (*again)(tg_timer *timer));

/* outbound.c */

/* Appends the message that a step sends. */
void tg_nimbus_write(const tg_nimbus_job *job, unsigned step, tg_buf *out);

/* Appends a ProcessDeferredRequest that is due at a time of the broker's, and gives its id. */
void tg_nimbus_write_backstop(const tg_nimbus_job *job, int64_t due_ms,
                              char id[static TG_NIMBUS_ID_SIZE], tg_buf *out);

/* scan.c */

/* Scans the session of the job's message. A peek that fails is repeated until the job ends. */
void tg_nimbus_start_scan(tg_nimbus_job *job, tg_nimbus_scan scan);

/* turn.c */

/* Finds out, now or later, whether an event may be handled, and sets the job's `position` if the
 * event has been parked before. In place of `known`, it may save the state and screen the job
 * again. */
void tg_nimbus_await_turn(tg_nimbus_job *job, void (*known)(tg_nimbus_job *job, bool has_come));

/* drain.c */

/* Serves a ProcessDeferredRequest, and completes it. */
void tg_nimbus_drain_request(tg_nimbus_job *job);
/* Serves a ContinuationRequest, which wakes the holder of its session. */
void tg_nimbus_drain_unless_blocked(tg_nimbus_job *job);
/* For a parked event that `side` has brought. */
void tg_nimbus_drain_event(tg_nimbus_job *job, tg_side *side);
/* Just before such an event is settled. */
void tg_nimbus_drain_advance(tg_nimbus_job *job);
/* The broker has taken the job's message back, and it is ending. */
void tg_nimbus_drain_make_up_for_loss(tg_nimbus_job *job);
/* A job that has a drain is ending. */
void tg_nimbus_drain_leave(tg_nimbus_job *job);
/* Those whose sides the processor has closed. */
void tg_nimbus_drains_free(tg_nimbus *nimbus);

#endif
