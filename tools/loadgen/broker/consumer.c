/* A client's receiver: deliveries against its credit, and drains. */
#include "broker/links.h"

void broker_consumer_wake(broker_consumer *consumer)
{
    broker_conn *conn = consumer->link.conn;
    tg_list_remove(&consumer->turn);
    tg_list_append(&conn->ready, &consumer->turn);
    broker_conn_pump_soon(conn);
}

void broker_wake_all(tg_list *list)
{
    /* Consumers that find no message rejoin in the same order. Rotate the list, or the same one
     * would always be served first. */
    tg_list *first = tg_list_pop(list);
    if (first)
        tg_list_append(list, first);
    while (!tg_list_empty(list))
        broker_consumer_wake(TG_CONTAINER_OF(list->next, broker_consumer, turn));
}

static void wait_in(tg_list *list, broker_consumer *consumer)
{
    tg_list_remove(&consumer->turn);
    tg_list_append(list, &consumer->turn);
}

static void lock_for(broker_consumer *consumer, broker_message *message, tg_list *list)
{
    broker_lock *lock = broker_lock_new(message);
    lock->consumer = consumer;
    tg_list_append(list, &lock->in_consumer);
}

/* False if there is no message to lock. */
static bool lock_unsent(broker_consumer *consumer)
{
    broker_entity *entity = consumer->link.entity;
    const bool session_lost = entity->config.sessions && !consumer->session;
    broker_message *message = session_lost ? NULL : broker_take(entity, consumer->session);
    if (message)
        lock_for(consumer, message, &consumer->unsent);
    return message != NULL;
}

/* The oldest message that was locked before it could be sent, and is still locked; or NULL. */
static broker_message *take_unsent(broker_consumer *consumer)
{
    for (tg_list *node; (node = tg_list_pop(&consumer->unsent));) {
        broker_lock *lock = TG_CONTAINER_OF(node, broker_lock, in_consumer);
        if (lock->message) {
            tg_list_append(&consumer->locks, node);
            return lock->message;
        }
        broker_lock_disown(consumer->link.conn->broker, lock);
    }
    return NULL;
}

static bool locks_ahead(const broker_consumer *consumer)
{
    return !consumer->link.conn->broker->config.plain && !consumer->terms.presettled;
}

/* On a partitioned entity, Service Bus asks every partition for a message. It sends one, and keeps
 * the others locked for this receiver. */
static broker_message *take(broker_consumer *consumer)
{
    broker_entity *entity = consumer->link.entity;
    broker_message *message = take_unsent(consumer);
    if (message || (entity->config.sessions && !consumer->session))
        return message;
    message = broker_take(entity, consumer->session);
    if (message && TG_LIKELY(!consumer->terms.presettled))
        lock_for(consumer, message, &consumer->locks);
    if (TG_UNLIKELY(entity->broker->config.switches.partitioned) && locks_ahead(consumer) &&
        message && !consumer->session) {
        for (unsigned others = 1; others < BROKER_PARTITIONS && lock_unsent(consumer); others++) {
        }
    }
    return message;
}

static void deliver(broker_consumer *consumer, broker_message *message)
{
    char tag_space[BROKER_TOKEN_SIZE];
    tg_bytes tag = {0};
    broker_lock *lock = message->lock;
    consumer->owed -= consumer->owed > 0;
    consumer->credit -= consumer->credit > 0;
    if (!message->entity->broker->config.plain) {
        if (lock)
            broker_lock_tag(lock, tag_space);
        else
            memset(tag_space, 0, sizeof(tag_space));
        tag = (tg_bytes){tag_space, sizeof(tag_space)};
    }
    char stamp_space[BROKER_STAMP_MAX];
    const tg_bytes parts[] = {broker_message_stamp(message, stamp_space),
                              tg_buf_bytes(&message->head), message->tail};
    tg_amqp_link_send(consumer->link.amqp, tag, parts, TG_COUNT_OF(parts), lock);
    broker_report(message, (broker_event){.fate = BROKER_DELIVERED,
                                          .connection = consumer->link.conn->context});
    if (!lock)
        broker_finish(message, BROKER_COMPLETED);
}

static void answer_drain(broker_consumer *consumer)
{
    tg_amqp_link_drained(consumer->link.amqp);
    consumer->credit = tg_amqp_link_credit(consumer->link.amqp);
}

static void answer_late_drain(tg_timer *timer)
{
    broker_consumer *consumer = TG_CONTAINER_OF(timer, broker_consumer, drain_delay);
    if (!consumer->silent)
        answer_drain(consumer);
}

static void starve(broker_consumer *consumer)
{
    broker_link *link = &consumer->link;
    const broker *self = link->conn->broker;
    const broker_switches *switches = &self->config.switches;
    if (tg_amqp_link_draining(link->amqp) && !switches->drain_unanswered) {
        if (switches->drain_delay_ns == 0) {
            answer_drain(consumer);
            return;
        }
        if (!tg_timer_is_set(&consumer->drain_delay))
            tg_timer_after(self->sched, &consumer->drain_delay, switches->drain_delay_ns);
    }
    wait_in(&link->entity->starved, consumer);
}

static void meet_withdrawn_credit(broker_consumer *consumer)
{
    broker_link *link = &consumer->link;
    while (consumer->owed > 0 && lock_unsent(consumer))
        consumer->owed--;
    if (consumer->owed > 0)
        wait_in(&link->entity->starved, consumer);
}

bool broker_consumer_pump(broker_consumer *consumer)
{
    broker_link *link = &consumer->link;
    broker *self = link->conn->broker;
    while (!consumer->silent && tg_amqp_link_can_send(link->amqp)) {
        if (TG_UNLIKELY(broker_is_throttled(self))) {
            wait_in(&self->throttled, consumer);
            return true;
        }
        if (tg_amqp_conn_backlog(link->conn->amqp) >= BROKER_OUTPUT_BATCH)
            return false;
        broker_message *message = take(consumer);
        if (!message) {
            starve(consumer);
            return true;
        }
        deliver(consumer, message);
        broker_link_touch(link);
        broker_spend_operation(self);
    }
    tg_list_remove(&consumer->turn);
    if (TG_UNLIKELY(consumer->owed > 0) && tg_amqp_link_credit(link->amqp) == 0 &&
        !consumer->silent)
        meet_withdrawn_credit(consumer);
    return true;
}

static void note_credit(broker_consumer *consumer)
{
    const broker_link *link = &consumer->link;
    const uint32_t credit = tg_amqp_link_credit(link->amqp);
    if (tg_amqp_link_was_told_to_drain(link->amqp) || !locks_ahead(consumer) ||
        link->conn->broker->config.switches.less_credit_stops)
        consumer->owed = 0;
    else
        consumer->owed += credit - TG_MIN(consumer->credit, credit);
    consumer->credit = credit;
}

static void on_flow(void *context)
{
    broker_consumer *consumer = context;
    broker_link *link = &consumer->link;
    broker_link_touch(link);
    note_credit(consumer);
    if (!tg_amqp_link_draining(link->amqp)) {
        tg_timer_cancel(link->conn->broker->sched, &consumer->drain_delay);
        /* A waiting consumer keeps its place, or whoever got the last message would get the next
         * one too. */
        if (tg_list_linked(&consumer->turn))
            return;
    }
    broker_consumer_wake(consumer);
}

static void end(broker_link *link, broker_link_end how)
{
    broker_consumer *consumer = link->consumer;
    link->entity->stats.receivers -= consumer->granted;
    broker_settlement_end(consumer, how);
    broker_session_link_end(consumer, how);
    tg_list_remove(&consumer->turn);
    tg_timer_cancel(link->conn->broker->sched, &consumer->drain_delay);
    tg_buf_fini(&consumer->source);
    tg_buf_fini(&consumer->target);
}

static tg_bytes keep(tg_buf *space, tg_bytes text)
{
    tg_buf_append(space, text);
    return text.data ? tg_buf_bytes(space) : text;
}

broker_consumer *broker_consumer_new(const broker_link *draft, const tg_amqp_attach *request)
{
    static const tg_amqp_link_events events = {
        .flow = on_flow, .outcome = broker_settlement_outcome, .closed = broker_link_closed};
    broker_consumer *consumer = broker_link_adopt(draft, sizeof(*consumer), &events);
    consumer->link.consumer = consumer;
    consumer->link.end = end;
    consumer->terms = (tg_amqp_attach){
        .receiver = true,
        .source = keep(&consumer->source, request->source),
        .target = keep(&consumer->target, request->target),
        .presettled = request->presettled,
        .settle_second = request->settle_second,
    };
    consumer->drain_delay.fire = answer_late_drain;
    broker_settlement_init(consumer);
    return consumer;
}

void broker_consumer_grant(broker_consumer *consumer, tg_bytes filter, tg_bytes properties)
{
    consumer->granted = true;
    consumer->link.entity->stats.receivers++;
    broker_link_grant(&consumer->link, &consumer->terms, filter, properties);
    broker_consumer_wake(consumer);
}

bool broker_consumer_attach(const broker_link *draft, const tg_amqp_attach *request,
                            broker_refusal *refusal)
{
    const broker_entity *entity = draft->entity;
    broker *self = entity->broker;
    if (entity->kind == BROKER_TOPIC)
        return broker_refuse(self, refusal, "amqp:not-allowed",
                             "Cannot open a Topic client for receiving from '%s'. Use one of its "
                             "subscriptions.",
                             entity->address);
    if (entity->forward)
        return broker_refuse(self, refusal, "amqp:not-allowed",
                             "Cannot create a message receiver on an entity with auto-forwarding "
                             "enabled.");
    if (self->config.plain && request->settle_second)
        return broker_refuse(self, refusal, "amqp:not-implemented",
                             "rcv-settle-mode second is not supported");
    if (!self->config.plain && broker_wants_session(request))
        return broker_session_link_attach(draft, request, refusal);
    if (entity->config.sessions)
        return broker_refuse(self, refusal, "amqp:not-allowed",
                             "It is not possible for an entity that requires sessions to create a "
                             "non-sessionful message receiver.");
    broker_consumer_grant(broker_consumer_new(draft, request), (tg_bytes){0}, (tg_bytes){0});
    return true;
}
