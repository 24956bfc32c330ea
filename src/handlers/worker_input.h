/* The standard input of a worker process: a pipe that is fed without blocking. Owner core only. */
#ifndef TG_HANDLERS_WORKER_INPUT_H
#define TG_HANDLERS_WORKER_INPUT_H

#include "handlers/command.h"

/* Its owner sets the first two fields, gives `ends` -1 each, and zeroes the rest. */
typedef struct tg_worker_input {
    tg_loop *loop;
    tg_task *on_room; /* deferred when the pipe takes more again */
    /* We keep the reading end too: a write never raises SIGPIPE, and FIONREAD tells how much is
     * unread. */
    int ends[2];
    tg_watch *room;
    tg_buf queue;
    size_t queue_written;
    uint64_t written;  /* since it was opened */
    tg_bytes unqueued; /* the rest of the newest call's body, borrowed */
    tg_buf array;      /* that body, if the call is a batch */
} tg_worker_input;

/* Makes a new, empty pipe. */
TG_MUST_USE bool tg_worker_input_open(tg_worker_input *input, tg_error *error);

bool tg_worker_input_has_room(const tg_worker_input *input);

/* Queues a call; only while tg_worker_input_has_room(). The body stays borrowed until the next call
 * is queued, or until tg_worker_input_keep_body(). False, with a cause on the call, if its metadata
 * is too large. */
TG_MUST_USE bool tg_worker_input_add(tg_worker_input *input, const tg_command *command,
                                     tg_delivery *call, uint64_t number);
void tg_worker_input_keep_body(tg_worker_input *input);

/* Writes what the pipe takes. */
void tg_worker_input_flush(tg_worker_input *input);

/* Positions in the stream: where the next call will begin, and how far the process has read. */
uint64_t tg_worker_input_length(const tg_worker_input *input);
uint64_t tg_worker_input_bytes_read(const tg_worker_input *input);

/* Drops what is queued, and lets the process read the end of its input. */
void tg_worker_input_end(tg_worker_input *input);

/* Once the process has ended. It may then be opened again. */
void tg_worker_input_close(tg_worker_input *input);

#endif
