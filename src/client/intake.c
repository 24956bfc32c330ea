#include "client/intake.h"

#include "brokers/copy.h"
#include "brokers/release_watch.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define DRAIN_NS (2 * TG_SECOND)
enum {
    UNCONFIRMED_MAX = 4000
};

/* A copy of a message that is_worn(). If the message is passed, the copy is sent to the same queue
 * and the original deleted, since a release might make the broker drop it. */
typedef struct spare {
    tg_parcel parcel;
    tg_taken *taken;
} spare;

struct tg_taken {
    tg_receipt receipt;
    tg_list node;
    void *claimant;
    spare *spare;
    bool is_settling;
};

static tg_intake *intake_of(const tg_taken *taken)
{
    return TG_CONTAINER_OF(taken->receipt.lock.link, tg_intake, broker_link);
}

static void note_failure(tg_intake *self, const tg_error *error)
{
    if (self->failure.code == 0)
        self->failure = *error;
    tg_client_wake(self->link.client);
}

static void drop_spare(tg_taken *taken)
{
    if (taken->spare)
        tg_parcel_cancel(&taken->spare->parcel);
    free(taken->spare);
    taken->spare = NULL;
}

static void forget(tg_taken *taken)
{
    drop_spare(taken);
    tg_receipt_forget(&taken->receipt);
    tg_list_remove(&taken->node);
    free(taken);
}

static void await_confirmations(tg_intake *self)
{
    const tg_client *client = self->link.client;
    if (self->settling > 0)
        tg_timer_after(client->sched, &self->unconfirmed, client->options->broker.timeout_ns);
    else
        tg_timer_cancel(client->sched, &self->unconfirmed);
}

static void on_settled(tg_receipt *receipt, const tg_error *error)
{
    tg_taken *taken = TG_CONTAINER_OF(receipt, tg_taken, receipt);
    tg_intake *self = intake_of(taken);
    void *claimant = taken->claimant;
    if (taken->is_settling) {
        self->settling--;
        await_confirmations(self);
    }
    forget(taken);
    tg_client_wake(self->link.client);
    if (claimant)
        self->ended(claimant, error);
}

static void settle(tg_taken *taken, tg_amqp_state state)
{
    static const tg_message unkept;
    tg_intake *self = intake_of(taken);
    tg_list_remove(&taken->node);
    tg_list_append(&self->others, &taken->node);
    if (!self->broker_link.is_open)
        return;
    taken->is_settling = true;
    if (self->settling++ == 0)
        await_confirmations(self);
    if (self->entity.broker->settle(&taken->receipt, state, &unkept))
        on_settled(&taken->receipt, NULL);
}

void tg_taken_claim(tg_taken *taken, void *claimant)
{
    taken->claimant = claimant;
}

void tg_taken_delete(tg_taken *taken)
{
    settle(taken, TG_AMQP_ACCEPTED);
}

static void on_requeued(tg_parcel *parcel, const tg_error *error)
{
    tg_taken *taken = TG_CONTAINER_OF(parcel, spare, parcel)->taken;
    tg_intake *self = intake_of(taken);
    self->requeuing--;
    drop_spare(taken);
    if (!error) {
        tg_taken_delete(taken);
        return;
    }
    tg_error failure;
    tg_fail(&failure, error->code,
            "%s counts each delivery towards dropping a message, and takes no copy instead: %s",
            self->entity.address, error->text);
    note_failure(self, &failure);
    tg_taken_pass(taken);
}

void tg_taken_pass(tg_taken *taken)
{
    tg_intake *self = intake_of(taken);
    tg_client *client = self->link.client;
    taken->claimant = NULL;
    if (taken->is_settling || !self->broker_link.is_open)
        return;
    if (!taken->spare) {
        self->passed_count++;
        tg_list_remove(&taken->node);
        tg_list_append(&self->passed, &taken->node);
        return;
    }
    if (!self->requeuer)
        self->requeuer = tg_address_sender_new(client->amqp, self->entity.address);
    self->requeuing++;
    tg_parcel_send(&taken->spare->parcel, client, self->requeuer, false);
}

/* Its queue has counted an earlier delivery, as a quorum queue does. The queue's limit is unknown,
 * so one more release could be the end of the message. Service Bus drops none for its count. */
static bool is_worn(const tg_intake *self, const tg_message *message)
{
    const tg_broker *broker = self->entity.broker;
    /* On RabbitMQ, the header's count may be that of the queue where the message died. */
    const bool is_counted = tg_dialect_of(self->entity.client)->counts_in_annotation
                                ? tg_message_annotation(message, "x-delivery-count").as.u64 > 0
                                : broker->charged(message) > 0;
    return is_counted && !broker->hands_back_free(&self->entity) &&
           !broker->has_dead_letter_queues &&
           !tg_message_field(message, TG_FIELD_FIRST_ACQUIRER).as.boolean &&
           !tg_bytes_is(tg_message_property(message, TG_RUN_PROPERTY).bytes, self->run);
}

static void on_message(tg_client_link *link, const tg_amqp_transfer *transfer)
{
    tg_intake *self = TG_CONTAINER_OF(link, tg_intake, link);
    const tg_broker *broker = self->entity.broker;
    tg_taken *taken = TG_NEW(tg_taken);
    taken->receipt = (tg_receipt){.lock.link = &self->broker_link, .id = transfer->id};
    tg_list_append(&self->others, &taken->node);
    tg_message message = {0};
    if (!transfer->oversized && tg_message_parse(&message, transfer->payload, NULL) &&
        is_worn(self, &message)) {
        taken->spare = TG_NEW(spare);
        *taken->spare = (spare){{.sent = on_requeued}, taken};
        tg_copy_for_requeue(broker, &message, self->run, &taken->spare->parcel.message);
    }
    if (broker->has_locks) {
        broker->arrived(&taken->receipt, &message, transfer->tag);
        tg_lock_keep(&taken->receipt.lock);
    }
    self->arrived(self, taken, transfer->oversized ? NULL : &message);
    tg_message_fini(&message);
}

static void on_outcome(tg_client_link *link, void *token, uint32_t id,
                       const tg_amqp_outcome *outcome)
{
    (void)id;
    TG_CONTAINER_OF(link, tg_intake, link)->entity.broker->answered(token, outcome);
}

static void on_closed(tg_client_link *link)
{
    tg_intake *self = TG_CONTAINER_OF(link, tg_intake, link);
    self->broker_link.amqp = NULL;
    self->broker_link.is_open = false;
    if (link->error.code == 0 || !self->entity.broker)
        return;
    tg_error failure;
    tg_fail(&failure, link->error.code, "cannot go on receiving from %s: %s", self->entity.address,
            link->error.text);
    note_failure(self, &failure);
}

static void on_unconfirmed(tg_timer *timer)
{
    tg_intake *self = TG_CONTAINER_OF(timer, tg_intake, unconfirmed);
    note_failure(self, &(tg_error){TG_ERROR_TIMEOUT, "the broker does not confirm settlements"});
    if (self->link.amqp)
        tg_amqp_link_abandon(self->link.amqp, NULL);
    self->link.amqp = NULL;
    on_closed(&self->link);
}

static bool wants_lock(tg_broker_link *link, tg_receipt *receipt)
{
    (void)receipt;
    return link->is_open;
}

static void on_usable(tg_broker_link *link, tg_receipt *receipt)
{
    (void)link, (void)receipt;
}

static void on_link_failed(tg_broker_link *link, const tg_error *error)
{
    note_failure(TG_CONTAINER_OF(link, tg_intake, broker_link), error);
}

bool tg_intake_open(tg_intake *self, tg_client *client, const char *address, tg_error *error)
{
    static const tg_entity_events events = {
        .wants_lock = wants_lock,
        .usable = on_usable,
        .link_failed = on_link_failed,
        .settled = on_settled,
    };
    self->link =
        (tg_client_link){.message = on_message, .outcome = on_outcome, .closed = on_closed};
    self->unconfirmed.fire = on_unconfirmed;
    tg_list_init(&self->passed);
    tg_list_init(&self->others);
    (void)snprintf(self->run, sizeof self->run, "%016" PRIx64, tg_random_seed());
    tg_error refusal;
    if (!tg_client_attach(client, &self->link, address, true, &refusal))
        return tg_fail(error, refusal.code, "cannot receive from %s: %s", address, refusal.text);
    self->entity = (tg_entity){.broker = tg_client_broker(client),
                               .events = &events,
                               .policy = &client->options->policy,
                               .client = client->amqp,
                               .log = tg_amqp_client_settings(client->amqp)->log,
                               .address = address,
                               .releases = TG_NEW(tg_release_watch)};
    self->entity.broker->open(&self->entity);
    self->broker_link = (tg_broker_link){&self->entity, self->link.amqp, .is_open = true};
    return true;
}

/* Credit has to be gone first, or what is released would be sent to us again. */
static void use_up_credit(tg_intake *self)
{
    tg_client *client = self->link.client;
    if (self->link.amqp && tg_amqp_link_credit(self->link.amqp) > 0)
        tg_amqp_link_drain(self->link.amqp);
    const uint64_t deadline_ns = client->sched->now_ns + DRAIN_NS;
    while (self->link.amqp && tg_amqp_link_draining(self->link.amqp)) {
        if (client->sched->now_ns >= deadline_ns) /* the last resort */
            tg_amqp_link_set_credit(self->link.amqp, 0);
        else
            tg_client_run(client, deadline_ns);
    }
}

static void hand_back(tg_intake *self)
{
    while (self->link.amqp) {
        for (tg_list *node;
             self->settling < UNCONFIRMED_MAX && (node = tg_list_pop(&self->passed));)
            settle(TG_CONTAINER_OF(node, tg_taken, node), TG_AMQP_RELEASED);
        if (self->settling == 0 && self->requeuing == 0)
            return;
        tg_client_run(self->link.client, TG_NEVER); /* both have their timeouts */
    }
}

void tg_intake_close(tg_intake *self)
{
    if (!self->entity.broker)
        return;
    use_up_credit(self);
    hand_back(self);
    self->broker_link.is_open = false;
    tg_client_detach(&self->link); /* the answer shows that every settlement has arrived */
    tg_list_move_all(&self->others, &self->passed);
    TG_LIST_EACH (node, &self->others)
        forget(TG_CONTAINER_OF(node, tg_taken, node));
    tg_timer_cancel(self->link.client->sched, &self->unconfirmed);
    tg_amqp_sender_free(self->requeuer);
    self->entity.broker->close(&self->entity);
    free(self->entity.releases);
}
