/* Watching and steering a receiver. Any thread, from tg_receiver_new() until
 * tg_receiver_free(), but not from a signal handler or a tg_transition_fn. */
#ifndef TRIPGATE_STATUS_H
#define TRIPGATE_STATUS_H

#include <tripgate/kept.h>
#include <tripgate/receiver.h>

/* The latest event of some kind. The text may quote a peer, so escape it before display. Fixed. */
typedef struct tg_remark {
    int64_t unix_ms; /* 0 if there has been none */
    char text[248];
} tg_remark;

typedef struct tg_status {
    const char *endpoint; /* the breaker's name; it lasts as long as the receiver */
    const char *io;       /* "io_uring" or "epoll"; "none" while no worker runs */

    /* No worker's loop has stood still for 15 s. The circuit and the broker do not affect this. */
    bool alive;
    /* Every worker is connected with its sources attached, and no stop has begun. The circuit and a
     * pause do not affect this. */
    bool ready;
    /* The receiver is ready and asking for messages, holds none but those that wait for a later
     * try, and no session is stuck behind a kept message. */
    bool idle;
    bool paused, stopping;
    bool throttled;     /* a handler has asked for a pause that is not over */
    bool inbox_down;    /* receiving waits for the inbox's store */
    bool awaits_health; /* receiving waits for the health URL to pass for the first time */
    tg_circuit circuit;
    uint32_t cores, cores_connected, concurrency;
    uint32_t max_concurrency;  /* the ceiling of `concurrency auto`; else `concurrency` */
    uint64_t longest_stall_ns; /* for how long the slowest loop has been overdue */

    /* Messages since the start. `received` always equals the sum of the other six. */
    uint64_t received;
    uint64_t completed, dead_lettered;
    uint64_t rescheduled; /* completed, after a retry copy took its place */
    uint64_t handed_back;
    uint64_t lost; /* the lock or link went away, so the broker will deliver them again */
    uint64_t held; /* now */

    uint64_t in_flight, backing_off; /* among the held */
    uint64_t buffered_bytes;
    uint64_t credit, sessions_awaited;
    uint64_t verdicts[16]; /* handler calls by tg_verdict, with room for new verdicts */
    uint64_t locks_lost, reconnects, broker_throttles;
    uint64_t duplicates;     /* messages that the inbox kept from the handler */
    uint64_t inbox_failures; /* failed calls to the inbox's store */
    uint64_t uptime_ns;
    uint64_t since_receive_ns; /* the uptime, if nothing has been received */
    int64_t token_expiry_ms;   /* Unix time of the first to expire; 0 if there is no token */

    tg_remark opened; /* why the circuit last left the closed state */
    tg_remark handler_error, broker_error;

    /* Messages that are kept, in memory or as copies on the broker; up to 50,000 are counted. */
    uint64_t kept;
    uint64_t kept_by_reason[16]; /* by tg_kept, with room for new reasons */
    uint64_t stuck_sessions;     /* sessions whose first message is kept */
    uint64_t oldest_kept_ns;
    tg_remark oldest_kept; /* which message that is, and why it is kept */
} tg_status;

/* Reads what the workers last published, so it answers even if a worker is stuck in a handler. */
TG_API void tg_receiver_status_sized(tg_receiver *receiver, tg_status *status, size_t status_size);
TG_INLINE tg_status tg_receiver_status(tg_receiver *receiver)
{
    tg_status status;
    tg_receiver_status_sized(receiver, &status, sizeof status);
    return status;
}

/* Shows `visit` the messages that are running or wait for another try, oldest first, on the calling
 * thread. Not from a worker: it waits up to a second for the workers to list their running calls.
 */
TG_API void tg_receiver_held(tg_receiver *receiver, tg_held_fn visit, void *context);

/* Dead-letters, as "GaveUp", the selected messages that have failed or stepped aside by now: those
 * in memory at once, running ones if they fail, and retry copies as they return to this receiver.
 * `text` is compared with tg_held_message's field, and may be NULL for TG_SELECT_ALL. Returns at
 * once, with the number of such messages that it knows of. */
TG_API uint64_t tg_receiver_give_up(tg_receiver *receiver, tg_selector selector, const char *text);

/* A pause stops receiving as an open circuit does, whatever the breaker says, until the resume.
 * Both return at once, and neither changes anything on the broker's entity. */
TG_API void tg_receiver_pause(tg_receiver *receiver);
TG_API void tg_receiver_resume(tg_receiver *receiver);

/* Changes how many calls the receiver may run at once or, with `concurrency auto`, the ceiling.
 * Running calls finish. False if the number is below tg_status's `cores`, which does not change, is
 * above 65,536, or needs more open files than the host allows. */
TG_API TG_MUST_USE bool tg_receiver_set_concurrency(tg_receiver *receiver, uint32_t concurrency,
                                                    tg_error *error);

#endif
