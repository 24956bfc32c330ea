#include "client/trial.h"

#include "brokers/copy.h"
#include "servicebus/wire.h"

#include <inttypes.h>
#include <stdio.h>

#define RUN_PROPERTY "tripgate-check"
#define CLEAR_NS (6 * TG_MINUTE) /* over the longest lock, in case a message is stuck under one */
#define LOOK_AGAIN_NS TG_SECOND
#define DRAIN_NS (2 * TG_SECOND)
enum {
    TTL_MS = 3600 * 1000
};

static bool note_fault(tg_trial *self, const tg_error *error)
{
    if (self->fault.code == 0)
        self->fault = *error;
    return false;
}

static bool is_ours(const tg_trial *self, const tg_message *message)
{
    return tg_bytes_is(tg_message_property(message, RUN_PROPERTY).bytes, self->run);
}

static void on_message(tg_client_link *link, const tg_amqp_transfer *transfer)
{
    tg_trial *self = TG_CONTAINER_OF(link, tg_trial, link);
    if (self->count == TG_TRIAL_ARRIVALS_MAX) {
        note_fault(self, &(tg_error){TG_ERROR_PROTOCOL, "more messages come than were sent"});
        return;
    }
    tg_arrival *arrival = &self->arrivals[self->count++];
    *arrival = (tg_arrival){transfer->id, .at_ns = self->client->sched->now_ns, .is_held = true};
    tg_buf_append(&arrival->encoded, transfer->payload);
    arrival->is_ours = tg_sb_lock_token_of(transfer->tag, &arrival->token) &&
                       tg_message_parse(&arrival->message, tg_buf_bytes(&arrival->encoded), NULL) &&
                       is_ours(self, &arrival->message);
    if (!arrival->is_ours)
        note_fault(self, &(tg_error){TG_ERROR_NOT_ALLOWED, "somebody else's message arrived "
                                                           "meanwhile, and was handed back"});
}

static void on_outcome(tg_client_link *link, void *token, uint32_t id,
                       const tg_amqp_outcome *outcome)
{
    (void)token, (void)id;
    tg_trial *self = TG_CONTAINER_OF(link, tg_trial, link);
    tg_error error;
    tg_client_reply_take(&self->reply, (tg_value){0},
                         tg_sb_confirms(self->proposed, outcome, &error) ? NULL : &error);
}

static bool is_attached(tg_trial *self)
{
    return self->link.amqp || note_fault(self, &self->link.error);
}

bool tg_trial_attach(tg_trial *self)
{
    tg_error error;
    self->link = (tg_client_link){.message = on_message, .outcome = on_outcome};
    return tg_client_attach(self->client, &self->link, self->queue, true, &error) ||
           note_fault(self, &error);
}

void tg_trial_detach(tg_trial *self)
{
    tg_client_detach(&self->link);
    for (size_t i = 0; i < self->count; i++)
        self->arrivals[i].is_stranded = true;
}

static bool await_call(tg_trial *self, tg_sb_call *call)
{
    tg_error error;
    return tg_client_await_call(&self->reply, call, &error) ||
           (!self->reply.arrived && note_fault(self, &error));
}

static tg_sb_caller caller_of(tg_trial *self)
{
    return (tg_sb_caller){self->link.amqp ? tg_amqp_link_name(self->link.amqp) : (tg_bytes){0},
                          tg_client_reply_take, &self->reply};
}

bool tg_trial_peek(tg_trial *self, int32_t count)
{
    const tg_sb_caller caller = {.done = tg_client_reply_take, .context = &self->reply};
    return await_call(self, tg_sb_peek(tg_client_management(self->client, self->queue), &caller, 0,
                                       count, (tg_bytes){0}));
}

bool tg_trial_renew(tg_trial *self, size_t first_arrivals)
{
    tg_sb_lock_token tokens[TG_TRIAL_ARRIVALS_MAX];
    for (size_t i = 0; i < first_arrivals; i++)
        tokens[i] = self->arrivals[i].token;
    const tg_sb_caller caller = caller_of(self);
    return await_call(self, tg_sb_renew_locks(tg_client_management(self->client, self->queue),
                                              &caller, tokens, first_arrivals));
}

bool tg_trial_complete_by_request(tg_trial *self, tg_arrival *arrival)
{
    const tg_sb_caller caller = caller_of(self);
    const tg_bytes absent = {0};
    arrival->is_held = !await_call(
        self, tg_sb_update_disposition(tg_client_management(self->client, self->queue), &caller,
                                       &arrival->token, absent, absent, absent));
    return !arrival->is_held;
}

/* False for a refusal too, which is then in `reply`. */
static bool propose(tg_trial *self, tg_arrival *arrival, tg_amqp_state state)
{
    tg_client *client = self->client;
    const uint64_t deadline_ns = client->sched->now_ns + client->options->broker.timeout_ns;
    arrival->is_held = false;
    if (!is_attached(self))
        return false;
    self->proposed = state;
    self->reply.arrived = false;
    tg_amqp_link_propose(self->link.amqp, arrival->id, &(tg_amqp_outcome){.state = state}, self);
    while (!self->reply.arrived && is_attached(self) && client->sched->now_ns < deadline_ns)
        tg_client_run(client, deadline_ns);
    if (self->reply.arrived)
        return self->reply.error.code == 0;
    tg_trial_detach(self); /* or a late answer would be taken for another's */
    return note_fault(self, &(tg_error){TG_ERROR_TIMEOUT, "a settlement was not confirmed"});
}

bool tg_trial_settle(tg_trial *self, tg_arrival *arrival, tg_amqp_state state)
{
    return propose(self, arrival, state) || note_fault(self, &self->reply.error);
}

typedef struct errand {
    tg_parcel parcel;
    tg_client_reply *reply;
} errand;

static void on_sent(tg_parcel *parcel, const tg_error *error)
{
    tg_client_reply_take(TG_CONTAINER_OF(parcel, errand, parcel)->reply, (tg_value){0}, error);
}

/* Takes the contents of `message`. */
static bool send_encoded(tg_trial *self, tg_buf *message)
{
    errand sending = {{.sent = on_sent}, &self->reply};
    tg_error error = self->fault;
    tg_buf_move(&sending.parcel.message, message);
    tg_buf_fini(message);
    bool ok = error.code == 0 && tg_client_may_go_on(self->client, &error);
    if (ok) {
        tg_parcel_send(&sending.parcel, self->client, tg_client_sender(self->client, self->queue),
                       true);
        ok = tg_client_await_reply(&self->reply, &error);
    }
    tg_parcel_cancel(&sending.parcel);
    return ok || note_fault(self, &error);
}

bool tg_trial_send(tg_trial *self, uint32_t number)
{
    static const tg_message empty;
    char id[48];
    (void)snprintf(id, sizeof id, "tripgate-check-%s-%" PRIu32, self->run, number);
    const tg_field_edit fields[] = {
        {TG_FIELD_TTL, {.type = TG_TYPE_UINT, .code = TG_CODE_UINT, .as.u64 = TTL_MS}},
        {TG_FIELD_MESSAGE_ID, tg_string_value(tg_bytes_of(id))},
    };
    const tg_map_edit mark = {TG_APPLICATION_PROPERTIES, RUN_PROPERTY,
                              tg_string_value(tg_bytes_of(self->run))};
    tg_buf message = {0};
    tg_message_rewrite(
        &empty, &(tg_rewrite){fields, TG_COUNT_OF(fields), &mark, 1, tg_bytes_of(id)}, &message);
    return send_encoded(self, &message);
}

bool tg_trial_send_copy(tg_trial *self, const tg_arrival *of, uint64_t delay_ns)
{
    /* By the broker's clock, so that ours cannot put the copy off for long. */
    const int64_t enqueued_ms = tg_sb_stamps_of(&of->message).enqueued_ms;
    const tg_copy_timing timing = {enqueued_ms ? enqueued_ms : tg_unix_ms(), delay_ns, 0};
    tg_buf copy = {0};
    tg_copy_for_retry(tg_client_broker(self->client), &of->message, self->queue,
                      &(tg_history){.failures = 1}, timing, &copy);
    return send_encoded(self, &copy);
}

void tg_trial_ask(tg_trial *self, size_t count)
{
    if (self->link.amqp && count > self->count + tg_amqp_link_credit(self->link.amqp))
        tg_amqp_link_set_credit(self->link.amqp, (uint32_t)(count - self->count));
}

bool tg_trial_wait(tg_trial *self, size_t count, uint64_t wait_ns)
{
    tg_client *client = self->client;
    const uint64_t deadline_ns = client->sched->now_ns + wait_ns;
    while (self->count < count && is_attached(self) && client->sched->now_ns < deadline_ns)
        tg_client_run(client, deadline_ns);
    return self->count >= count;
}

bool tg_trial_receive(tg_trial *self, size_t count)
{
    tg_trial_ask(self, count);
    if (!tg_trial_wait(self, count, self->client->options->broker.timeout_ns))
        note_fault(self, &(tg_error){TG_ERROR_TIMEOUT, "a message did not come in time"});
    return self->fault.code == 0;
}

bool tg_trial_drain(tg_trial *self, uint64_t wait_ns)
{
    tg_client *client = self->client;
    const uint64_t deadline_ns = client->sched->now_ns + wait_ns;
    if (self->link.amqp && tg_amqp_link_credit(self->link.amqp) > 0)
        tg_amqp_link_drain(self->link.amqp);
    while (self->link.amqp && tg_amqp_link_draining(self->link.amqp)) {
        if (client->sched->now_ns >= deadline_ns)
            return false;
        tg_client_run(client, deadline_ns);
    }
    return self->link.amqp != NULL;
}

/* How many the peek has shown, of ours or of anybody's. */
static size_t count_shown(const tg_trial *self, bool only_ours)
{
    size_t count = 0;
    tg_items items = tg_value_items(self->reply.result);
    for (tg_value item; tg_items_next(&items, &item);) {
        tg_message message = {0};
        count +=
            !only_ours || (tg_message_parse(&message, tg_value_find(item, "message").bytes, NULL) &&
                           is_ours(self, &message));
    }
    return count;
}

bool tg_trial_begin(tg_trial *self)
{
    self->reply.client = self->client;
    if (!tg_trial_peek(self, 1))
        return note_fault(self, &self->reply.error);
    if (count_shown(self, false) > 0)
        return note_fault(
            self, &(tg_error){TG_ERROR_NOT_ALLOWED, "the queue is not empty, and was left alone"});
    /* The receiver comes first: it proves that this is a queue, and that we can clean up. */
    if (!tg_trial_attach(self))
        return false;
    (void)snprintf(self->run, sizeof self->run, "%016" PRIx64, tg_random_seed());
    return true;
}

/* If a completion is refused, the message is delivered again, at the latest when its lock runs
 * out. */
static void complete_ours(tg_trial *self)
{
    for (tg_arrival *each = self->arrivals; each < self->arrivals + self->count; each++) {
        if (!each->is_held || !each->is_ours)
            continue;
        if (each->is_stranded)
            tg_trial_complete_by_request(self, each);
        else
            propose(self, each, TG_AMQP_ACCEPTED);
        each->is_held = false;
    }
}

bool tg_trial_clear(tg_trial *self)
{
    const tg_sched *sched = self->client->sched;
    const uint64_t deadline_ns = sched->now_ns + CLEAR_NS;
    for (;;) {
        complete_ours(self);
        if (!tg_trial_peek(self, TG_TRIAL_ARRIVALS_MAX))
            return note_fault(self, &self->reply.error);
        if (count_shown(self, true) == 0)
            return true;
        if (sched->now_ns >= deadline_ns || self->count == TG_TRIAL_ARRIVALS_MAX)
            return note_fault(self, &(tg_error){TG_ERROR_TIMEOUT, "the queue cannot be emptied"});
        if (!self->link.amqp) {
            tg_trial_detach(self);
            if (!tg_trial_attach(self))
                return false;
        }
        if (self->count > 0 && self->arrivals[self->count - 1].is_held &&
            self->arrivals[self->count - 1].is_ours) /* it came during the peek */
            continue;
        tg_trial_ask(self, self->count + 1);
        tg_trial_wait(self, self->count + 1, LOOK_AGAIN_NS);
    }
}

bool tg_trial_end(tg_trial *self)
{
    if (self->run[0] && !tg_trial_clear(self))
        tg_fail(&self->fault, self->fault.code,
                "messages with the property " RUN_PROPERTY " may be left on the queue: %s",
                self->fault.text);
    if (!tg_trial_drain(self, DRAIN_NS) && self->link.amqp)
        tg_amqp_link_set_credit(self->link.amqp, 0);
    for (tg_arrival *each = self->arrivals; each < self->arrivals + self->count; each++) {
        if (each->is_held && !each->is_stranded)
            propose(self, each, TG_AMQP_RELEASED);
    }
    tg_trial_detach(self);
    for (size_t i = 0; i < self->count; i++)
        tg_buf_fini(&self->arrivals[i].encoded);
    tg_buf_fini(&self->reply.storage);
    return self->fault.code == 0;
}
