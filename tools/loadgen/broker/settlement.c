/* What a receiver's outcomes do to messages, how they are confirmed, and what becomes of the
 * messages that it leaves unsettled. */
#include "amqp/formats.h"
#include "broker/links.h"

enum {
    DEAD_LETTER_TEXT_MAX = 4096
};

/* Service Bus has been reported to refuse a settlement on the link as lock-lost this long after the
 * delivery, though renewals had kept the lock. */
#define LINK_MEMORY_NS (17 * TG_MINUTE)

typedef struct late_answer {
    uint32_t id;
    tg_amqp_outcome outcome; /* with no views */
} late_answer;

static bool check_dead_letter(broker_entity *entity, const broker_settlement *settlement,
                              broker_refusal *refusal)
{
    if (entity->kind == BROKER_DEAD_LETTER_QUEUE)
        return broker_refuse(entity->broker, refusal, "amqp:not-allowed",
                             "A message in a dead-letter queue cannot be dead-lettered.");
    return (broker_count_characters(settlement->reason) <= DEAD_LETTER_TEXT_MAX &&
            broker_count_characters(settlement->description) <= DEAD_LETTER_TEXT_MAX) ||
           broker_refuse(entity->broker, refusal, "com.microsoft:argument-out-of-range",
                         "The dead-letter reason and description may have %d characters each.",
                         DEAD_LETTER_TEXT_MAX);
}

bool broker_settle(broker_lock *lock, const broker_settlement *settlement, broker_refusal *refusal)
{
    broker_message *message = lock->message;
    broker_fate fate = settlement->fate;
    broker *self = message->entity->broker;
    if (TG_UNLIKELY(self->sched->now_ns < self->settlements_resume_ns) && fate != BROKER_RELEASED)
        return broker_refuse_as_busy(self, refusal);
    if (TG_LIKELY(fate == BROKER_COMPLETED)) {
        broker_finish(broker_lock_end(lock), fate);
        return true;
    }
    if (fate == BROKER_DEAD_LETTERED && !check_dead_letter(message->entity, settlement, refusal))
        return false;
    broker_message_amend(message, settlement->properties, (tg_bytes){0}, (tg_bytes){0});
    const broker_switches *switches = &self->config.switches;
    if (fate == BROKER_DEAD_LETTERED)
        broker_dead_letter(broker_lock_end(lock), settlement->reason, settlement->description);
    else if (fate == BROKER_RELEASED)
        broker_lock_return(lock, fate, switches->release_counts);
    else
        broker_lock_return(lock, fate, fate == BROKER_ABANDONED || !switches->defer_is_free);
    return true;
}

static bool read_dead_letter(broker *self, const tg_amqp_fault *fault,
                             broker_settlement *settlement, broker_refusal *refusal)
{
    settlement->fate = BROKER_DEAD_LETTERED;
    if (!tg_bytes_is(fault->condition, "com.microsoft:dead-letter"))
        return true;
    settlement->properties = tg_value_decode(fault->info);
    tg_value reason = tg_value_find(settlement->properties, "DeadLetterReason");
    tg_value description = tg_value_find(settlement->properties, "DeadLetterErrorDescription");
    settlement->reason = reason.bytes;
    settlement->description = description.bytes;
    return broker_expect(self, "DeadLetterReason", reason, TG_CODE_STRING8, false, refusal) &&
           broker_expect(self, "DeadLetterErrorDescription", description, TG_CODE_STRING8, false,
                         refusal);
}

static bool has_link_forgotten(const broker *self, const broker_lock *lock,
                               const tg_amqp_outcome *outcome)
{
    return self->sched->now_ns - lock->taken_ns >= LINK_MEMORY_NS && !lock->message->session &&
           outcome->state != TG_AMQP_RELEASED && !self->config.switches.links_remember_locks;
}

static bool settle_on_service_bus(broker_consumer *consumer, broker_lock *lock,
                                  const tg_amqp_outcome *outcome, broker_refusal *refusal)
{
    broker_entity *entity = consumer->link.entity;
    broker *self = entity->broker;
    if (TG_UNLIKELY(broker_is_throttled(self)) && !self->config.switches.settle_when_throttled)
        return broker_refuse_as_busy(self, refusal);
    if (TG_UNLIKELY(!lock->message || has_link_forgotten(self, lock, outcome)))
        return broker_refuse_lost_lock(entity, refusal);
    broker_settlement settlement = {.fate = BROKER_RELEASED};
    if (TG_LIKELY(outcome->state == TG_AMQP_ACCEPTED)) {
        settlement.fate = BROKER_COMPLETED;
    } else if (outcome->state == TG_AMQP_MODIFIED) {
        settlement.fate = outcome->undeliverable_here ? BROKER_DEFERRED : BROKER_ABANDONED;
        settlement.properties = tg_value_decode(outcome->annotations);
    } else if (outcome->state == TG_AMQP_REJECTED &&
               !read_dead_letter(entity->broker, &outcome->fault, &settlement, refusal)) {
        return false;
    }
    return broker_settle(lock, &settlement, refusal);
}

/* As a RabbitMQ quorum queue does. */
static void settle_plainly(broker_lock *lock, const tg_amqp_outcome *outcome)
{
    const broker_switches *switches = &lock->message->entity->broker->config.switches;
    bool failed = outcome->state == TG_AMQP_MODIFIED && outcome->delivery_failed;
    if (TG_LIKELY(outcome->state == TG_AMQP_ACCEPTED))
        broker_finish(broker_lock_end(lock), BROKER_COMPLETED);
    else if (outcome->state == TG_AMQP_REJECTED || (failed && outcome->undeliverable_here))
        broker_dead_letter(broker_lock_end(lock), TG_LITERAL("rejected"), (tg_bytes){0});
    else if (failed)
        broker_lock_return(lock, BROKER_ABANDONED, true);
    else
        broker_lock_return(lock, BROKER_RELEASED, switches->release_counts);
}

void broker_settlement_flush(broker_consumer *consumer)
{
    tg_buf *answers = &consumer->late_answers;
    while (answers->len > 0) {
        late_answer answer;
        answers->len -= sizeof(answer);
        memcpy(&answer, answers->data + answers->len, sizeof(answer));
        tg_amqp_link_settle(consumer->link.amqp, answer.id, &answer.outcome);
        tg_amqp_link_flush_dispositions(consumer->link.amqp);
    }
}

static void answer_late(tg_task *task)
{
    broker_settlement_flush(TG_CONTAINER_OF(task, broker_consumer, answer));
}

static void confirm(broker_consumer *consumer, uint32_t id, const tg_amqp_outcome *proposed)
{
    const broker *self = consumer->link.conn->broker;
    late_answer answer = {id,
                          {.state = proposed->state,
                           .delivery_failed = proposed->delivery_failed,
                           .undeliverable_here = proposed->undeliverable_here}};
    if (TG_UNLIKELY(self->config.switches.reorder_dispositions)) {
        tg_buf_append(&consumer->late_answers, (tg_bytes){(const char *)&answer, sizeof(answer)});
        tg_task_defer(self->sched, &consumer->answer);
        return;
    }
    tg_amqp_link_settle(consumer->link.amqp, id, &answer.outcome);
    if (TG_UNLIKELY(self->config.switches.split_dispositions))
        tg_amqp_link_flush_dispositions(consumer->link.amqp);
}

void broker_settlement_outcome(void *context, void *token, uint32_t id,
                               const tg_amqp_outcome *outcome, bool settled)
{
    broker_consumer *consumer = context;
    broker_lock *lock = token;
    broker *self = consumer->link.conn->broker;
    if (TG_UNLIKELY(consumer->silent))
        return;
    broker_refusal refusal;
    bool done = true;
    if (self->config.plain)
        settle_plainly(lock, outcome);
    else
        done = settle_on_service_bus(consumer, lock, outcome, &refusal);
    broker_lock_disown(self, lock);
    broker_link_touch(&consumer->link);
    if (settled)
        return;
    if (TG_LIKELY(done))
        confirm(consumer, id, outcome);
    else
        tg_amqp_link_settle(
            consumer->link.amqp, id,
            &(tg_amqp_outcome){.state = TG_AMQP_REJECTED, .fault = broker_fault(&refusal)});
}

void broker_settlement_init(broker_consumer *consumer)
{
    tg_list_init(&consumer->locks);
    tg_list_init(&consumer->unsent);
    consumer->answer.run = answer_late;
}

/* For a message outside a session, whose own lock holds it. */
static void leave_unsettled(const broker_config *config, broker_lock *lock, bool lost)
{
    const broker_switches *switches = &config->switches;
    if (config->plain || (lost ? switches->loss_frees_locks : switches->detach_frees_locks))
        broker_lock_return(lock, BROKER_RETURNED, lost && !switches->loss_is_free);
    else
        lock->expires_free = lost && switches->loss_is_free;
}

void broker_settlement_end(broker_consumer *consumer, broker_link_end how)
{
    broker *self = consumer->link.conn->broker;
    tg_list_move_all(&consumer->locks, &consumer->unsent);
    TG_LIST_EACH (node, &consumer->locks) {
        broker_lock *lock = TG_CONTAINER_OF(node, broker_lock, in_consumer);
        if (lock->message && !lock->message->session && how != BROKER_LINK_DISCARDED)
            leave_unsettled(&self->config, lock, how == BROKER_LINK_LOST);
        broker_lock_disown(self, lock);
    }
    tg_task_cancel(&consumer->answer);
    tg_buf_fini(&consumer->late_answers);
}
