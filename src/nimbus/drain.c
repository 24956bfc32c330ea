/* Serves a ProcessDeferredRequest: republishes a session's parked events, lowest position first.
 *
 * The request stays locked meanwhile, so after a crash another subscriber gets it. But a .NET
 * subscriber drops a request if it cannot lock the session on Deferred. So a drain gives that lock
 * up before it sends a new request for whatever is left. And as the lock may outlive a crash, a
 * drain first schedules a backstop: a request that is cancelled once nothing is left to drain.
 * Until then, each message that carries the work on names it. */
#include "nimbus/job.h"
#include "servicebus/wire.h"

#include <stdlib.h>

/* For the next parked event, before other sessions' requests get their turn. Another drain may hold
 * the session, or may have emptied it. */
#define PATIENCE_NS (5 * TG_SECOND)
/* A longer drain goes on under a new request, so that its backstop is due after its lock has ended.
 * Service Bus locks for five minutes at most. */
#define DRAIN_MAX_NS TG_MINUTE
#define BACKSTOP_NS (DRAIN_MAX_NS + 6 * TG_MINUTE)

typedef struct tg_nimbus_drain {
    tg_side side;
    tg_list node;
    tg_nimbus *nimbus;
    char *session_id;
    tg_nimbus_job *request; /* NULL once its lock is lost */
    tg_timer patience;
    uint64_t ends_ns;
    bool had_event, is_sorted, is_ending, has_lost_lock;
    /* Of the events that were parked when the session was locked. Later ones are left, or a
     * session that is blocked again would pass its events back and forth for ever. */
    tg_buf positions;
    size_t republished;
    size_t moved_back; /* since the last one was republished */
} drain;

static size_t count_of(const drain *self)
{
    return self->positions.len / sizeof(int32_t);
}

static int32_t next_position(const drain *self)
{
    return ((const int32_t *)(const void *)self->positions.data)[self->republished];
}

static void end(drain *self)
{
    self->is_ending = true;
    tg_timer_cancel(self->nimbus->stage.host.sched, &self->patience);
    tg_side_retire(&self->side);
}

static void run_out_of_patience(tg_timer *timer)
{
    end(TG_CONTAINER_OF(timer, drain, patience));
}

static void await_event(drain *self)
{
    if (!self->is_ending)
        tg_timer_after(self->nimbus->stage.host.sched, &self->patience, PATIENCE_NS);
}

static void drain_free(drain *self)
{
    tg_timer_cancel(self->nimbus->stage.host.sched, &self->patience);
    tg_list_remove(&self->node);
    tg_buf_fini(&self->positions);
    free(self->session_id);
    free(self);
}

void tg_nimbus_drains_free(tg_nimbus *nimbus)
{
    TG_LIST_EACH (node, &nimbus->drains)
        drain_free(TG_CONTAINER_OF(node, drain, node));
}

/* An event that is parked again shows that the session was blocked, and only the session's holder
 * can tell whether it still is. A .NET holder ignores the question, and may have had its own
 * request dropped while this drain held the lock. That leaves the backstop. */
static bool plan_for_leftover(tg_nimbus_job *job, const tg_nimbus_inbound *leftover)
{
    const bool was_blocked = job->has_republished && tg_nimbus_was_parked_again(leftover);
    job->steps = was_blocked ? TG_DO_WAKE : TG_DO_REQUEST_DRAIN;
    return job->has_republished && !was_blocked;
}

static void complete_request(tg_nimbus_job *job)
{
    tg_nimbus_take_steps(job, job->steps | TG_DO_COMPLETE);
}

static void finish(drain *self)
{
    tg_nimbus_job *request = self->request;
    const bool has_republished = self->republished > 0, has_lost_lock = self->has_lost_lock;
    const bool is_lock_free = !tg_side_has_failed(&self->side);
    tg_side_close(&self->side);
    drain_free(self);
    if (!request)
        return;
    request->drain = NULL;
    request->has_republished = has_republished;
    if (has_lost_lock) /* the broker may keep it, so nobody may cancel the backstop */
        request->backstop = 0;
    request->steps = TG_DO_CANCEL_BACKSTOP;
    /* .NET may be next. It needs no backstop if it can lock the session, and v3 would go round in
     * circles if one came due while the session is blocked. */
    if (tg_stage_is_stopping(&request->nimbus->stage))
        tg_nimbus_take_steps(request, TG_DO_REQUEST_DRAIN | TG_DO_COMPLETE |
                                          (is_lock_free ? TG_DO_CANCEL_BACKSTOP : 0U));
    else
        tg_nimbus_start_scan(request,
                             (tg_nimbus_scan){request->nimbus->parked_management, 1,
                                              plan_for_leftover, .done = complete_request});
}

static bool review(tg_side *side)
{
    drain *self = TG_CONTAINER_OF(side, drain, side);
    const bool has_link = tg_side_has_link(side);
    self->has_lost_lock |= !self->is_ending && self->had_event && !has_link;
    if (!self->is_ending && (self->has_lost_lock || !tg_side_may_receive(side)))
        end(self);
    if (!self->is_ending)
        return true;
    if (!has_link)
        finish(self);
    return false;
}

/* A session that was blocked after the request was made may still be, and then each request that is
 * left over would have all its events parked once more. So its holder is asked. If that is .NET,
 * nothing is lost: whoever unblocks the session requests a drain. */
static bool look_for_block(tg_nimbus_job *job, const tg_nimbus_inbound *parked)
{
    job->has_found_parked = true;
    return !parked->properties[TG_NIMBUS_BEHIND_BLOCK].data ||
           parked->enqueued_ms <= job->in.enqueued_ms;
}

static void begin(void *context, tg_value result, const tg_error *error)
{
    (void)result;
    (void)error; /* a backstop that stays costs one more drain */
    tg_nimbus_job *job = context;
    tg_nimbus *nimbus = job->nimbus;
    job->call = NULL;
    drain *self = job->drain = TG_NEW(drain);
    *self = (drain){.side = {nimbus->parked_management, review},
                    .nimbus = nimbus,
                    .session_id = tg_bytes_dup(job->in.session_id),
                    .request = job,
                    .ends_ns = nimbus->stage.host.sched->now_ns + DRAIN_MAX_NS,
                    .patience.fire = run_out_of_patience};
    tg_list_append(&nimbus->drains, &self->node);
    tg_side_open(&nimbus->stage, &self->side, nimbus->parked_address, self->session_id);
    await_event(self);
}

/* Without a new one it goes ahead all the same, as only a crash would need that. */
static void replace_backstop(void *context, tg_value sequence_numbers, const tg_error *error)
{
    tg_nimbus_job *job = context;
    const int64_t inherited = job->backstop;
    tg_items items = tg_value_items(sequence_numbers);
    tg_value number;
    if (tg_items_next(&items, &number))
        job->backstop = number.as.i64;
    if (inherited == 0 || inherited == job->backstop)
        begin(job, (tg_value){0}, error);
    else
        job->call =
            tg_sb_cancel_scheduled(job->nimbus->topic_management,
                                   &(tg_sb_caller){.done = begin, .context = job}, inherited);
}

static void schedule_backstop_if_wanted(tg_nimbus_job *job)
{
    if (!job->has_found_parked || job->scan.was_stopped) {
        tg_nimbus_take_steps(job, (job->scan.was_stopped ? TG_DO_WAKE : TG_DO_CANCEL_BACKSTOP) |
                                      TG_DO_COMPLETE);
        return;
    }
    char id[TG_NIMBUS_ID_SIZE];
    tg_buf message = {0};
    tg_nimbus_write_backstop(
        job, tg_stage_broker_time_ms(job->delivery) + (int64_t)(BACKSTOP_NS / TG_MILLISECOND), id,
        &message);
    job->call = tg_sb_schedule(job->nimbus->topic_management,
                               &(tg_sb_caller){.done = replace_backstop, .context = job},
                               tg_buf_bytes(&message), tg_bytes_of(id), job->in.session_id);
    tg_buf_fini(&message);
    tg_stage_begin_storing(job->delivery);
}

/* A broker that does not honour schedules would have each drain start the next. */
static bool is_early_backstop(const tg_message *request)
{
    const tg_value due = tg_message_property(request, TG_NIMBUS_DUE_PROPERTY);
    return due.type == TG_TYPE_INT && due.as.i64 > 0 &&
           tg_sb_stamps_of(request).enqueued_ms <
               due.as.i64 - (int64_t)(TG_SECOND / TG_MILLISECOND);
}

static void inherit_backstop(tg_nimbus_job *job)
{
    const tg_value number =
        tg_message_property(&job->delivery->message, TG_NIMBUS_BACKSTOP_PROPERTY);
    job->backstop = number.type == TG_TYPE_INT ? number.as.i64 : 0;
}

/* It requests a drain whatever the state counts, as an operator may have cleared that. */
void tg_nimbus_drain_unless_blocked(tg_nimbus_job *job)
{
    inherit_backstop(job);
    tg_nimbus_take_steps(job,
                         (tg_nimbus_is_blocked(job) ? TG_DO_CANCEL_BACKSTOP : TG_DO_REQUEST_DRAIN) |
                             TG_DO_COMPLETE);
}

/* It peeks first, as a broker may never grant the lock of an empty session. */
void tg_nimbus_drain_request(tg_nimbus_job *job)
{
    inherit_backstop(job);
    if (is_early_backstop(&job->delivery->message))
        tg_nimbus_take_steps(job, TG_DO_COMPLETE);
    else
        tg_nimbus_start_scan(job,
                             (tg_nimbus_scan){job->nimbus->parked_management, 1, look_for_block,
                                              .done = schedule_backstop_if_wanted});
}

static void ignore_outcome(void *context, const tg_error *error)
{
    (void)context;
    (void)error;
}

/* A request that keeps losing its lock ends as a dead letter, and nothing tells which delivery was
 * its last. So from the second on, the session's holder is woken in its place. */
void tg_nimbus_drain_make_up_for_loss(tg_nimbus_job *job)
{
    tg_nimbus *nimbus = job->nimbus;
    const tg_message *message = &job->delivery->message;
    if (tg_stage_side_of(job->delivery) != &nimbus->requests || !message->encoded.data ||
        job->in.session_id.len == 0 || tg_stage_is_stopping(&nimbus->stage) ||
        tg_message_field(message, TG_FIELD_DELIVERY_COUNT).as.u64 == 0)
        return;
    tg_buf wake = {0};
    job->backstop = 0; /* which must not be cancelled, as its drain may be unfinished */
    tg_nimbus_write(job, TG_DO_WAKE, &wake);
    (void)tg_amqp_sender_send(nimbus->topic, &wake, ignore_outcome, NULL);
    tg_buf_fini(&wake);
}

static bool note_position(tg_nimbus_job *job, const tg_nimbus_inbound *parked)
{
    tg_buf_append(&job->drain->positions,
                  (tg_bytes){(const char *)&parked->position, sizeof parked->position});
    return true;
}

static int compare_positions(const void *one, const void *other)
{
    const int32_t left = *(const int32_t *)one, right = *(const int32_t *)other;
    return (left > right) - (left < right);
}

/* The broker hands events over in the order in which they were parked. One that comes before its
 * turn goes to the back, which keeps it stored and costs no memory. */
static void pass_on(tg_nimbus_job *job)
{
    const bool is_early = job->in.position > next_position(job->drain);
    tg_nimbus_take_steps(job, (is_early ? TG_DO_MOVE_BACK : TG_DO_REPUBLISH) | TG_DO_COMPLETE);
}

static void sort_and_pass_on(tg_nimbus_job *job)
{
    drain *self = job->drain;
    qsort(self->positions.data, count_of(self), sizeof(int32_t), compare_positions);
    self->is_sorted = true;
    pass_on(job);
}

void tg_nimbus_drain_event(tg_nimbus_job *job, tg_side *side)
{
    drain *self = TG_CONTAINER_OF(side, drain, side);
    if (self->is_ending) /* so its link is about to hand the event back */
        return;
    job->drain = self;
    self->had_event = true;
    tg_timer_cancel(self->nimbus->stage.host.sched, &self->patience);
    if (self->is_sorted) {
        pass_on(job);
        return;
    }
    self->positions.len = 0;
    (void)note_position(job, &job->in);
    tg_nimbus_start_scan(job, (tg_nimbus_scan){job->nimbus->parked_management,
                                               job->in.sequence_number + 1, note_position,
                                               .done = sort_and_pass_on});
}

void tg_nimbus_drain_advance(tg_nimbus_job *job)
{
    drain *self = job->drain;
    job->drain = NULL;
    if (job->in.position == next_position(self)) {
        self->republished++;
        self->moved_back = 0;
    }
    self->moved_back +=
        self->republished < count_of(self) && job->in.position > next_position(self);
    /* After a whole round, the event whose turn it is must have expired. */
    if (self->republished == count_of(self) || self->moved_back > 2 * count_of(self) ||
        self->nimbus->stage.host.sched->now_ns >= self->ends_ns)
        end(self);
    await_event(self);
}

void tg_nimbus_drain_leave(tg_nimbus_job *job)
{
    drain *self = job->drain;
    if (self->request != job) {
        await_event(self);
        return;
    }
    self->request = NULL;
    end(self);
}
