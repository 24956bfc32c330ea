/* What every kind of link shares: admission, idle detach, its end, and injected faults. */
#include "broker/address.h"
#include "broker/links.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    SENDER_CREDIT = 1000
};
#define DETACH_TIMEOUT_NS TG_MINUTE

static bool has_cbs_sender(const broker_conn *conn)
{
    TG_LIST_EACH (node, &conn->links) {
        const broker_link *link = TG_CONTAINER_OF(node, broker_link, in_conn);
        if (!link->entity && !link->end)
            return true;
    }
    return false;
}

static bool use_token(broker_conn *conn, broker_refusal *refusal)
{
    if (!conn->broker->config.switches.token_per_link || conn->rights != 0)
        return true;
    if (conn->tokens_unused == 0)
        return broker_refuse(conn->broker, refusal, "amqp:unauthorized-access",
                             "No token has been put for this link.");
    conn->tokens_unused--;
    return true;
}

static bool admit(broker_link *draft, const tg_amqp_attach *request, broker_refusal *refusal)
{
    broker *self = draft->conn->broker;
    tg_bytes address = request->receiver ? request->source : request->target;
    if (!self->config.plain && tg_bytes_is_nocase(broker_path_of(address), "$cbs")) {
        if (!request->receiver && has_cbs_sender(draft->conn))
            return broker_refuse(self, refusal, "amqp:not-allowed",
                                 "A link to this connection's $cbs node has already been opened.");
        broker_node_attach(draft, request);
        return true;
    }
    draft->management =
        !self->config.plain && broker_strip_suffix(&address, BROKER_MANAGEMENT_SUFFIX);
    draft->rights = request->receiver ? BROKER_LISTEN : BROKER_SEND;
    if (draft->management)
        draft->rights = BROKER_MANAGE;
    draft->entity = broker_resolve(self, address, refusal);
    if (!draft->entity || !broker_access_check(draft, draft->rights, refusal) ||
        !broker_entity_admits(draft->entity, refusal))
        return false;
    if (draft->management) {
        broker_node_attach(draft, request);
        return true;
    }
    if (!use_token(draft->conn, refusal))
        return false;
    return request->receiver ? broker_consumer_attach(draft, request, refusal)
                             : broker_producer_attach(draft, request, refusal);
}

void broker_link_requested(broker_conn *conn, tg_amqp_link *amqp, const tg_amqp_attach *request)
{
    broker_link draft = {.conn = conn, .amqp = amqp};
    broker_refusal refusal;
    if (!admit(&draft, request, &refusal)) {
        tg_amqp_fault fault = broker_fault(&refusal);
        tg_amqp_link_abandon(amqp, &fault);
    }
}

static uint64_t idle_span_ns(const broker *self)
{
    return broker_or_default(self->config.switches.link_idle_ns, 10 * TG_MINUTE);
}

static void check_idle(tg_timer *timer)
{
    broker_link *link = TG_CONTAINER_OF(timer, broker_link, idle);
    broker *self = link->conn->broker;
    bool waiting = link->consumer && (!link->consumer->granted || tg_amqp_link_credit(link->amqp));
    if (waiting && !self->config.switches.idle_despite_credit)
        broker_link_touch(link);
    uint64_t unused_ns = self->sched->now_ns - link->used_ns;
    if (unused_ns < idle_span_ns(self)) {
        tg_timer_after(self->sched, timer, idle_span_ns(self) - unused_ns);
        return;
    }
    broker_refusal refusal;
    broker_refuse(self, &refusal, "amqp:link:detach-forced",
                  "The link '%.*s' is force detached. Details: IdleTimerExpired: Idle timeout: "
                  "%" PRIu64 " ms.",
                  TG_BYTES_ARGS(tg_amqp_link_name(link->amqp)),
                  idle_span_ns(self) / TG_MILLISECOND);
    broker_link_close(link, &refusal);
}

void *broker_link_adopt(const broker_link *draft, size_t size, const tg_amqp_link_events *events)
{
    broker *self = draft->conn->broker;
    broker_link *link = tg_calloc(1, size);
    *link = *draft;
    link->idle.fire = check_idle;
    broker_link_touch(link);
    tg_list_append(&link->conn->links, &link->in_conn);
    if (link->entity) {
        tg_list_append(&link->entity->links, &link->in_entity);
        broker_conn_count_link(link->conn, true);
        if (!self->config.plain)
            tg_timer_after(self->sched, &link->idle, idle_span_ns(self));
    }
    tg_amqp_link_adopt(link->amqp, &(tg_amqp_link_config){
                                       .events = events,
                                       .context = link,
                                       .timeout_ns = DETACH_TIMEOUT_NS,
                                       .keep_limit = broker_max_message_size(self),
                                   });
    return link;
}

void broker_link_grant(broker_link *link, const tg_amqp_attach *request, tg_bytes filter,
                       tg_bytes properties)
{
    tg_amqp_attach reply = *request;
    reply.max_message_size = broker_max_message_size(link->conn->broker);
    reply.filter = filter;
    reply.properties = properties;
    if (!request->receiver)
        reply.settle_second = false;
    tg_amqp_link_grant(link->amqp, &reply);
}

void broker_link_free(broker_link *link, broker_link_end how)
{
    if (link->end)
        link->end(link, how);
    if (link->entity)
        broker_conn_count_link(link->conn, false);
    tg_timer_cancel(link->conn->broker->sched, &link->idle);
    tg_list_remove(&link->in_conn);
    tg_list_remove(&link->in_entity);
    free(link);
}

void broker_link_closed(void *context, const tg_error *error)
{
    broker_link *link = context;
    broker *self = link->conn->broker;
    bool detached = tg_amqp_conn_is_open(link->conn->amqp);
    if (detached && error && !strstr(error->text, "ended the session") && link->consumer &&
        !link->consumer->granted && self->config.switches.pending_detach_drops)
        tg_task_defer(self->sched, &link->conn->drop);
    broker_link_free(link, detached ? BROKER_LINK_DETACHED : BROKER_LINK_LOST);
}

void broker_link_close(broker_link *link, const broker_refusal *refusal)
{
    tg_amqp_fault fault = broker_fault(refusal);
    tg_amqp_link_abandon(link->amqp, &fault);
    broker_link_closed(link, NULL);
}

void broker_link_offer_credit(broker_link *link)
{
    if (tg_amqp_link_credit(link->amqp) <= SENDER_CREDIT / 2)
        tg_amqp_link_set_credit(link->amqp, SENDER_CREDIT);
}

void broker_link_answer(broker_link *link, const tg_amqp_transfer *transfer,
                        const broker_refusal *refusal)
{
    broker_link_touch(link);
    broker_link_offer_credit(link);
    if (transfer->settled)
        return;
    tg_amqp_outcome outcome = {.state = TG_AMQP_ACCEPTED};
    if (refusal)
        outcome = (tg_amqp_outcome){.state = TG_AMQP_REJECTED, .fault = broker_fault(refusal)};
    tg_amqp_link_settle(link->amqp, transfer->id, &outcome);
}

static void close_links(broker_entity *entity, const broker_refusal *refusal)
{
    TG_LIST_EACH (node, &entity->links)
        broker_link_close(TG_CONTAINER_OF(node, broker_link, in_entity), refusal);
}

void broker_detach_links(broker_entity *entity, const char *condition)
{
    broker_refusal refusal;
    broker_refuse(entity->broker, &refusal, condition ? condition : "amqp:link:detach-forced",
                  "The link is force detached by the broker.");
    close_links(entity, &refusal);
}

void broker_set_disabled(broker_entity *entity, bool disabled)
{
    entity->disabled = disabled;
    broker_refusal refusal;
    if (disabled && !broker_entity_admits(entity, &refusal))
        close_links(entity, &refusal);
}

void broker_refuse_sends(broker_entity *entity, const char *condition)
{
    entity->send_refusal = condition;
}

void broker_silence_links(broker_entity *entity)
{
    TG_LIST_EACH (node, &entity->links) {
        broker_consumer *consumer = TG_CONTAINER_OF(node, broker_link, in_entity)->consumer;
        if (consumer && consumer->granted)
            consumer->silent = true;
    }
}

uint64_t broker_entity_credit(const broker_entity *entity)
{
    uint64_t credit = 0;
    TG_LIST_EACH (node, &entity->links) {
        const broker_link *link = TG_CONTAINER_OF(node, broker_link, in_entity);
        if (link->consumer && link->consumer->granted)
            credit += tg_amqp_link_credit(link->amqp);
    }
    return credit;
}
