#include "handlers/worker_input.h"

#include "base/units.h"
#include "handlers/batch_json.h"
#include "handlers/metadata_json.h"

#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <sys/ioctl.h>
#include <unistd.h>

/* What a pipe holds. A larger body is copied out a piece at a time. */
#define QUEUE_BYTES (64 * TG_KIB)
#define ARRAY_KEPT_BYTES (4 * TG_MIB)

bool tg_worker_input_open(tg_worker_input *input, tg_error *error)
{
    input->written = input->queue_written = 0;
    input->unqueued = TG_LITERAL("");
    if (pipe2(input->ends, O_CLOEXEC) != 0)
        return tg_fail(error, TG_ERROR_SYSTEM, "cannot make a pipe: %s", tg_errno_text(errno));
    TG_ASSERT(fcntl(input->ends[1], F_SETFL, O_NONBLOCK) == 0);
    return true;
}

bool tg_worker_input_has_room(const tg_worker_input *input)
{
    return input->queue.len < QUEUE_BYTES && input->unqueued.len == 0;
}

static void queue_body(tg_worker_input *input, size_t limit)
{
    const tg_bytes piece = {input->unqueued.data, TG_MIN(input->unqueued.len, limit)};
    tg_buf_append(&input->queue, piece);
    input->unqueued = (tg_bytes){piece.data + piece.len, input->unqueued.len - piece.len};
}

static bool begin_message(tg_worker_input *input, const tg_command *command, tg_delivery *call,
                          uint64_t number)
{
    const tg_metadata metadata = tg_metadata_of(call, command->shown);
    if (TG_UNLIKELY(!tg_metadata_append_json(&input->queue, &metadata, number))) {
        (void)tg_metadata_refuse(call, TG_METADATA_JSON_MAX);
        return false;
    }
    input->unqueued = tg_message_body(metadata.message);
    return true;
}

static bool begin_batch(tg_worker_input *input, const tg_command *command, tg_delivery *call,
                        uint64_t number)
{
    tg_buf_reset(&input->array, ARRAY_KEPT_BYTES);
    if (TG_UNLIKELY(
            !tg_batch_append_json(&input->array, call, command->shown, command->json_bodies)))
        return false;
    tg_buf_printf(&input->queue, "{\"call\":%llu,\"size\":%zu,\"count\":%zu}",
                  (unsigned long long)number, input->array.len, tg_batch_size(call));
    input->unqueued = tg_buf_bytes(&input->array);
    return true;
}

bool tg_worker_input_add(tg_worker_input *input, const tg_command *command, tg_delivery *call,
                         uint64_t number)
{
    if (!(command->batches ? begin_batch : begin_message)(input, command, call, number))
        return false;
    tg_buf_append(&input->queue, TG_LITERAL("\n"));
    queue_body(input, QUEUE_BYTES);
    return true;
}

void tg_worker_input_keep_body(tg_worker_input *input)
{
    queue_body(input, SIZE_MAX);
}

static void on_room(void *context, short events)
{
    (void)events;
    tg_worker_input *input = context;
    input->room = NULL;
    tg_task_defer(tg_loop_sched(input->loop), input->on_room);
}

void tg_worker_input_flush(tg_worker_input *input)
{
    tg_buf *queue = &input->queue;
    if (input->room || queue->len == 0)
        return;
    const ssize_t count = write(input->ends[1], queue->data + input->queue_written,
                                queue->len - input->queue_written);
    input->queue_written += (size_t)TG_MAX(count, 0);
    input->written += (size_t)TG_MAX(count, 0);
    const bool was_full = queue->len >= QUEUE_BYTES;
    if (input->queue_written == queue->len) {
        input->queue_written = 0;
        tg_buf_reset(queue, 4 * QUEUE_BYTES);
        if (input->unqueued.len)
            queue_body(input, QUEUE_BYTES);
    }
    if (queue->len || was_full)
        input->room = tg_watch_start(input->loop, input->ends[1], POLLOUT, on_room, input);
}

uint64_t tg_worker_input_length(const tg_worker_input *input)
{
    return input->written + input->queue.len - input->queue_written + input->unqueued.len;
}

uint64_t tg_worker_input_bytes_read(const tg_worker_input *input)
{
    int unread = 0;
    (void)ioctl(input->ends[0], FIONREAD, &unread);
    return input->written - (uint64_t)unread;
}

static void close_end(int *fd)
{
    if (*fd >= 0)
        close(*fd);
    *fd = -1;
}

void tg_worker_input_end(tg_worker_input *input)
{
    if (input->room)
        tg_watch_cancel(input->room);
    input->room = NULL;
    close_end(&input->ends[1]);
    tg_buf_fini(&input->queue);
    tg_buf_fini(&input->array);
    input->unqueued = TG_LITERAL("");
}

void tg_worker_input_close(tg_worker_input *input)
{
    tg_worker_input_end(input);
    close_end(&input->ends[0]);
}
