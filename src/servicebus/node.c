#include "servicebus/node.h"

#include "base/hash.h"
#include "base/units.h"
#include "servicebus/wire.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    REPLY_CREDIT = 1000,
    ID_SIZE = 24,
};

struct tg_sb_request {
    tg_sb_node *node;
    /* The message id, and also the token of its delivery. A pointer would not do there, as the
     * delivery's outcome may come after the request is freed. */
    uintptr_t id;
    tg_bytes sections;
    void (*replied)(void *context, const tg_sb_reply *reply);
    void *context;
    uint64_t replies_before; /* the node's count when this was asked */
    tg_timer timeout;
    tg_list place; /* in `unsent` or `sent` */
    UT_hash_handle hh;
};

struct tg_sb_node {
    tg_amqp_client *client;
    const tg_amqp_client_config *settings;
    char *address;
    size_t reply_limit;
    tg_amqp_waiter waiter;
    tg_amqp_link *sender, *receiver; /* both or neither */
    bool listening;                  /* the reply link is attached, and its credit has gone out */
    tg_timer credit_sent;
    char reply_to[48];
    uintptr_t last_id;
    uint64_t replies;
    tg_sb_request *by_id;
    tg_list unsent, sent;
    tg_task pump;
    tg_buf scratch;
};

void tg_sb_request_cancel(tg_sb_request *request)
{
    if (!request)
        return;
    tg_sb_node *node = request->node;
    HASH_DEL(node->by_id, request);
    tg_timer_cancel(node->settings->sched, &request->timeout);
    tg_list_remove(&request->place);
    free(request);
}

static void finish(tg_sb_request *request, const tg_sb_reply *reply)
{
    void (*replied)(void *, const tg_sb_reply *) = request->replied;
    void *context = request->context;
    tg_sb_request_cancel(request);
    replied(context, reply);
}

static tg_sb_request *find(const tg_sb_node *node, uintptr_t id)
{
    tg_sb_request *request = NULL;
    HASH_FIND(hh, node->by_id, &id, sizeof id, request);
    return request;
}

static void drop_links(tg_sb_node *node)
{
    if (node->sender)
        tg_amqp_link_abandon(node->sender, NULL);
    if (node->receiver)
        tg_amqp_link_abandon(node->receiver, NULL);
    node->sender = node->receiver = NULL;
    node->listening = false;
    tg_timer_cancel(node->settings->sched, &node->credit_sent);
}

/* Fails every pending request. A request that one of the callbacks makes is not failed with them,
 * but waits for the next pair of links. */
static void fail_all(tg_sb_node *node, const tg_error *error)
{
    drop_links(node);
    tg_list failed;
    tg_list_init(&failed);
    tg_list_move_all(&failed, &node->sent);
    tg_list_move_all(&failed, &node->unsent);
    for (tg_list *place; (place = tg_list_pop(&failed));)
        finish(TG_CONTAINER_OF(place, tg_sb_request, place), &(tg_sb_reply){.error = error});
}

static void time_out(tg_timer *timer)
{
    tg_sb_request *request = TG_CONTAINER_OF(timer, tg_sb_request, timeout);
    tg_sb_node *node = request->node;
    tg_error error;
    tg_fail(&error, TG_ERROR_TIMEOUT, "%s did not answer within %s", node->address,
            tg_duration_text(node->settings->timeout_ns).text);
    /* Service Bus's links have been seen to go silent without a detach. If no reply at all has come
     * since this request, the links are replaced. */
    if (node->sender && node->replies == request->replies_before)
        fail_all(node, &error);
    else
        finish(request, &(tg_sb_reply){.error = &error});
}

static bool can_send(const tg_sb_node *node)
{
    return node->listening && tg_amqp_link_can_send(node->sender);
}

static void send_request(tg_sb_node *node, uintptr_t id, tg_bytes sections)
{
    char id_text[ID_SIZE];
    (void)snprintf(id_text, sizeof id_text, "%" PRIuPTR, id);
    node->scratch.len = 0;
    tg_amqp_fill(&node->scratch, "DL[SnnnS]", tg_section_descriptor(TG_SECTION_PROPERTIES), id_text,
                 node->reply_to);
    const tg_bytes parts[] = {tg_buf_bytes(&node->scratch), sections};
    tg_amqp_link_send(node->sender, (tg_bytes){0}, parts, TG_COUNT_OF(parts), (void *)id);
}

bool tg_sb_node_tell(tg_sb_node *node, tg_bytes sections)
{
    if (!can_send(node))
        return false;
    send_request(node, ++node->last_id, sections);
    return true;
}

static void pump(tg_task *task)
{
    tg_sb_node *node = TG_CONTAINER_OF(task, tg_sb_node, pump);
    if (!node->sender && !tg_list_empty(&node->unsent))
        tg_amqp_client_await(node->client, &node->waiter);
    for (tg_list *place; can_send(node) && (place = tg_list_pop(&node->unsent));) {
        const tg_sb_request *request = TG_CONTAINER_OF(place, tg_sb_request, place);
        send_request(node, request->id, request->sections);
        tg_list_append(&node->sent, place);
    }
}

static void wake(void *context)
{
    tg_sb_node *node = context;
    tg_task_defer(node->settings->sched, &node->pump);
}

/* $management spells its reply's properties one way, and $cbs the other. */
static tg_value either(const tg_message *message, const char *name, const char *other_name)
{
    const tg_value value = tg_message_property(message, name);
    return value.type != TG_TYPE_NULL ? value : tg_message_property(message, other_name);
}

static tg_error_code code_of_status(int status)
{
    switch (status) {
    case 400:
        return TG_ERROR_NOT_ALLOWED;
    case 401:
        return TG_ERROR_RIGHTS;
    case 404:
        return TG_ERROR_NOT_FOUND;
    case 408:
        return TG_ERROR_TIMEOUT;
    case 410:
        return TG_ERROR_LOCK_LOST;
    case 429:
    case 503:
        return TG_ERROR_THROTTLED;
    default:
        return TG_ERROR_BROKER;
    }
}

static tg_error refusal_of(const tg_message *message, int status)
{
    const tg_amqp_fault fault = {
        .condition = either(message, "errorCondition", "error-condition").bytes,
        .description = either(message, "statusDescription", "status-description").bytes,
    };
    tg_error error;
    if (fault.condition.len > 0) {
        error = tg_amqp_fault_error(&fault);
        if (error.code == TG_ERROR_BROKER)
            error.code = code_of_status(status);
    } else {
        tg_fail(&error, code_of_status(status), "status %d: %.*s", status,
                TG_BYTES_ARGS(fault.description));
    }
    return error;
}

static void answer(tg_sb_request *request, const tg_message *message)
{
    const tg_value status = either(message, "statusCode", "status-code");
    tg_sb_reply reply = {0};
    tg_error error;
    if ((status.type != TG_TYPE_INT && status.type != TG_TYPE_UINT) || status.as.u64 > 999) {
        tg_fail(&error, TG_ERROR_PROTOCOL, "the reply of %s has no status code",
                request->node->address);
        reply.error = &error;
    } else if ((reply.status = (int)status.as.i64) / 100 != 2) {
        error = refusal_of(message, reply.status);
        tg_amqp_client_note_refusal(request->node->client, &error);
        reply.error = &error;
    } else {
        size_t position = 0;
        if (!tg_message_body_section(message, &position, &reply.body))
            reply.body = (tg_value){0};
    }
    finish(request, &reply);
}

static void on_reply(void *context, const tg_amqp_transfer *transfer)
{
    tg_sb_node *node = context;
    node->replies++;
    if (!transfer->settled)
        tg_amqp_link_settle(node->receiver, transfer->id,
                            &(tg_amqp_outcome){.state = TG_AMQP_ACCEPTED});
    if (tg_amqp_link_credit(node->receiver) < REPLY_CREDIT / 2)
        tg_amqp_link_set_credit(node->receiver, REPLY_CREDIT);

    /* An unreadable reply has no correlation id to go by, so it fails every pending request. */
    tg_message message = {0};
    tg_error error;
    if (transfer->oversized) {
        tg_fail(&error, TG_ERROR_NOT_ALLOWED, "a reply of %s is over the limit of %zu bytes",
                node->address, node->reply_limit);
        fail_all(node, &error);
    } else if (!tg_message_parse(&message, transfer->payload, &error)) {
        tg_fail(&error, TG_ERROR_PROTOCOL, "a reply of %s is malformed: %s", node->address,
                error.text);
        fail_all(node, &error);
    } else {
        char id[ID_SIZE] = "";
        tg_value_text(tg_message_field(&message, TG_FIELD_CORRELATION_ID), id, sizeof id);
        tg_sb_request *request = find(node, (uintptr_t)strtoull(id, NULL, 10));
        if (request)
            answer(request, &message);
    }
    tg_message_fini(&message);
}

static void on_outcome(void *context, void *token, uint32_t id, const tg_amqp_outcome *outcome,
                       bool settled)
{
    tg_sb_node *node = context;
    if (!settled)
        tg_amqp_link_settle(node->sender, id, outcome);
    tg_sb_request *request = find(node, (uintptr_t)token);
    if (!request || outcome->state == TG_AMQP_ACCEPTED || outcome->state == TG_AMQP_NO_OUTCOME)
        return;
    tg_error error;
    if (outcome->fault.condition.data)
        error = tg_amqp_fault_error(&outcome->fault);
    else
        tg_fail(&error, TG_ERROR_BROKER, "%s did not take a request", node->address);
    tg_amqp_client_note_refusal(node->client, &error);
    finish(request, &(tg_sb_reply){.error = &error});
}

static void on_sender_attached(void *context, const tg_amqp_attach *reply)
{
    (void)reply;
    wake(context);
}

static void on_receiver_attached(void *context, const tg_amqp_attach *reply)
{
    (void)reply;
    tg_sb_node *node = context;
    tg_amqp_link_set_credit(node->receiver, REPLY_CREDIT);
    tg_timer_after(node->settings->sched, &node->credit_sent, 1); /* in the next turn */
}

/* Credit goes out at the end of a turn, and must be ahead of the first request. */
static void on_credit_sent(tg_timer *timer)
{
    tg_sb_node *node = TG_CONTAINER_OF(timer, tg_sb_node, credit_sent);
    node->listening = true;
    wake(node);
}

static void on_sender_closed(void *context, const tg_error *error)
{
    tg_sb_node *node = context;
    node->sender = NULL;
    fail_all(node, error);
}

static void on_receiver_closed(void *context, const tg_error *error)
{
    tg_sb_node *node = context;
    node->receiver = NULL;
    fail_all(node, error);
}

static void open_links(tg_sb_node *node, tg_amqp_conn *conn)
{
    static const tg_amqp_link_events sender_events = {.attached = on_sender_attached,
                                                      .flow = wake,
                                                      .outcome = on_outcome,
                                                      .closed = on_sender_closed};
    static const tg_amqp_link_events receiver_events = {
        .attached = on_receiver_attached, .message = on_reply, .closed = on_receiver_closed};

    (void)snprintf(node->reply_to, sizeof node->reply_to, "tripgate-reply-%016" PRIx64,
                   tg_random_next(&node->settings->sched->random));
    const tg_bytes address = tg_bytes_of(node->address), reply_to = tg_bytes_of(node->reply_to);
    tg_amqp_link_config config = {
        .events = &sender_events, .context = node, .timeout_ns = node->settings->timeout_ns};
    node->sender = tg_amqp_link_open(conn, &(tg_amqp_attach){.target = address}, &config);
    config.events = &receiver_events;
    config.keep_limit = node->reply_limit;
    config.sibling = node->sender;
    const tg_amqp_attach attach = {
        .receiver = true, .name = reply_to, .source = address, .target = reply_to};
    node->receiver = tg_amqp_link_open(conn, &attach, &config);
}

static void on_ready(tg_amqp_waiter *waiter, tg_amqp_conn *conn, const tg_error *error)
{
    tg_sb_node *node = TG_CONTAINER_OF(waiter, tg_sb_node, waiter);
    if (!conn)
        fail_all(node, error);
    else if (!tg_list_empty(&node->unsent))
        open_links(node, conn);
}

tg_sb_node *tg_sb_node_new(tg_amqp_client *client, const char *address, size_t reply_limit)
{
    tg_sb_node *node = TG_NEW(tg_sb_node);
    node->client = client;
    node->settings = tg_amqp_client_settings(client);
    node->address = tg_strdup(address);
    tg_sb_spell_address(node->address);
    node->reply_limit = reply_limit;
    node->waiter = (tg_amqp_waiter){.address = node->address, .ready = on_ready};
    node->pump.run = pump;
    node->credit_sent.fire = on_credit_sent;
    tg_list_init(&node->unsent);
    tg_list_init(&node->sent);
    return node;
}

void tg_sb_node_free(tg_sb_node *node)
{
    if (!node)
        return;
    TG_ASSERT(node->by_id == NULL);
    drop_links(node);
    tg_amqp_waiter_cancel(&node->waiter);
    tg_task_cancel(&node->pump);
    tg_buf_fini(&node->scratch);
    free(node->address);
    free(node);
}

tg_sb_request *tg_sb_node_ask(tg_sb_node *node, tg_bytes sections,
                              void (*replied)(void *context, const tg_sb_reply *reply),
                              void *context)
{
    tg_sb_request *request = TG_NEW(tg_sb_request);
    *request = (tg_sb_request){.node = node,
                               .id = ++node->last_id,
                               .sections = sections,
                               .replied = replied,
                               .context = context,
                               .replies_before = node->replies,
                               .timeout.fire = time_out};
    HASH_ADD(hh, node->by_id, id, sizeof request->id, request);
    tg_list_append(&node->unsent, &request->place);
    tg_timer_after(node->settings->sched, &request->timeout, node->settings->timeout_ns);
    wake(node);
    return request;
}
