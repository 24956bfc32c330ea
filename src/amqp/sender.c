#include "amqp/sender.h"

#include "base/units.h"

#include <inttypes.h>
#include <stdlib.h>

struct tg_amqp_send {
    tg_list node;
    tg_buf message;       /* until it is on its way */
    tg_amqp_sent_fn sent; /* NULL once the handle has ended */
    void *context;
    uint64_t due_ns;
    uint32_t format;
    bool on_its_way; /* the link holds it as a token, so it outlives its handle */
};

struct tg_amqp_sender {
    tg_amqp_client *client;
    tg_sched *sched;
    uint64_t timeout_ns;
    char *address;
    const tg_amqp_sender_terms *terms; /* or NULL */
    tg_amqp_waiter waiter;
    tg_amqp_link *link;
    uint64_t max_message_size;
    /* Both oldest first, and all sends have one timeout, so one timer serves. */
    tg_list unconfirmed, queued;
    tg_list overdue; /* unconfirmed past their time */
    tg_timer timeout;
    tg_task pump;
};

static void send_free(tg_amqp_send *send)
{
    tg_list_remove(&send->node);
    tg_buf_fini(&send->message);
    free(send);
}

static void finish(tg_amqp_send *send, const tg_error *error)
{
    const tg_amqp_sent_fn sent = send->sent;
    void *context = send->context;
    send_free(send);
    if (sent)
        sent(context, error);
}

/* Empties the sender into `sends`, oldest first. */
static void take_all(tg_amqp_sender *sender, tg_list *sends)
{
    tg_list_init(sends);
    tg_list_move_all(sends, &sender->overdue);
    tg_list_move_all(sends, &sender->unconfirmed);
    tg_list_move_all(sends, &sender->queued);
}

/* A message that one of the callbacks sends does not fail with these: it waits for the next
 * link. */
static void fail_all(tg_amqp_sender *sender, const tg_error *error)
{
    tg_list failed;
    take_all(sender, &failed);
    for (tg_list *node; (node = tg_list_pop(&failed));)
        finish(TG_CONTAINER_OF(node, tg_amqp_send, node), error);
}

static void transmit(tg_amqp_sender *sender, tg_amqp_send *send)
{
    if (sender->max_message_size > 0 && send->message.len > sender->max_message_size) {
        tg_error error;
        tg_fail(&error, TG_ERROR_NOT_ALLOWED,
                "the message has %zu bytes, and %s takes at most %" PRIu64, send->message.len,
                sender->address, sender->max_message_size);
        finish(send, &error);
        return;
    }
    tg_amqp_link_send_as(sender->link, send->format, tg_buf_bytes(&send->message), send);
    tg_buf_fini(&send->message);
    send->on_its_way = true;
    tg_list_append(&sender->unconfirmed, &send->node);
}

static void on_flow(void *context)
{
    tg_amqp_sender *sender = context;
    for (tg_list *node;
         tg_amqp_link_can_send(sender->link) && (node = tg_list_pop(&sender->queued));)
        transmit(sender, TG_CONTAINER_OF(node, tg_amqp_send, node));
    if (tg_list_empty(&sender->queued))
        tg_amqp_link_drained(sender->link);
}

static void on_pump(tg_task *task)
{
    tg_amqp_sender *sender = TG_CONTAINER_OF(task, tg_amqp_sender, pump);
    if (sender->link)
        on_flow(sender);
    else if (!tg_list_empty(&sender->queued))
        tg_amqp_client_await(sender->client, &sender->waiter);
}

static void on_attached(void *context, const tg_amqp_attach *reply)
{
    tg_amqp_sender *sender = context;
    sender->max_message_size = reply->max_message_size;
    tg_error error;
    if (!sender->terms || sender->terms->approve(sender->client, sender->address, reply, &error))
        return;
    tg_amqp_link_abandon(sender->link, NULL);
    sender->link = NULL;
    fail_all(sender, &error);
}

static void on_outcome(void *context, void *token, uint32_t id, const tg_amqp_outcome *outcome,
                       bool settled)
{
    const tg_amqp_sender *sender = context;
    if (!settled)
        tg_amqp_link_settle(sender->link, id, &(tg_amqp_outcome){.state = outcome->state});
    if (outcome->state == TG_AMQP_ACCEPTED) {
        finish(token, NULL);
        return;
    }
    tg_error error;
    if (outcome->fault.condition.data)
        error = tg_amqp_fault_error(&outcome->fault);
    else
        tg_fail(&error, TG_ERROR_BROKER, "the broker %s the message for %s",
                outcome->state == TG_AMQP_REJECTED ? "rejected" : "did not take", sender->address);
    tg_amqp_client_note_refusal(sender->client, &error);
    finish(token, &error);
}

static void on_closed(void *context, const tg_error *error)
{
    tg_amqp_sender *sender = context;
    const tg_error cause = sender->terms ? sender->terms->explain(error) : *error;
    sender->link = NULL;
    fail_all(sender, &cause);
}

static void on_ready(tg_amqp_waiter *waiter, tg_amqp_conn *conn, const tg_error *error)
{
    static const tg_amqp_link_events events = {
        .attached = on_attached,
        .flow = on_flow,
        .outcome = on_outcome,
        .closed = on_closed,
    };
    tg_amqp_sender *sender = TG_CONTAINER_OF(waiter, tg_amqp_sender, waiter);
    if (!conn) {
        fail_all(sender, error);
    } else if (!tg_list_empty(&sender->queued)) {
        const tg_amqp_link_config config = {&events, sender, .timeout_ns = sender->timeout_ns};
        tg_amqp_attach attach = {.target = tg_bytes_of(sender->address)};
        tg_buf scratch = {0};
        if (sender->terms)
            sender->terms->describe(sender->client, sender->address, &attach, &scratch);
        sender->link = tg_amqp_link_open(conn, &attach, &config);
        tg_buf_fini(&scratch);
    }
}

static void expire(tg_amqp_sender *sender, tg_amqp_send *send)
{
    const char *why = "there is no link";
    if (sender->link)
        why = send->on_its_way ? "the broker has not answered" : "the broker grants no credit";
    tg_error error;
    tg_fail(&error, TG_ERROR_TIMEOUT, "a message for %s was not accepted within %s: %s",
            sender->address, tg_duration_text(sender->timeout_ns).text, why);
    if (!send->on_its_way) {
        finish(send, &error);
        return;
    }
    const tg_amqp_sent_fn sent = send->sent;
    send->sent = NULL;
    tg_list_append(&sender->overdue, &send->node);
    if (sent)
        sent(send->context, &error);
}

/* Expires the sends that are due. True if none is left in `sends`; otherwise the timer is set for
 * the first. */
static bool expire_due(tg_amqp_sender *sender, tg_list *sends)
{
    for (tg_list *node; (node = tg_list_pop(sends));) {
        tg_amqp_send *send = TG_CONTAINER_OF(node, tg_amqp_send, node);
        if (send->due_ns > sender->sched->now_ns) {
            tg_list_prepend(sends, node);
            tg_timer_at(sender->sched, &sender->timeout, send->due_ns);
            return false;
        }
        expire(sender, send);
    }
    return true;
}

static void on_timeout(tg_timer *timer)
{
    tg_amqp_sender *sender = TG_CONTAINER_OF(timer, tg_amqp_sender, timeout);
    if (expire_due(sender, &sender->unconfirmed))
        expire_due(sender, &sender->queued);
    /* A link that has let every send time out may have gone silent for good: start afresh. */
    if (sender->link && !tg_list_empty(&sender->overdue) && tg_list_empty(&sender->unconfirmed)) {
        tg_amqp_link_abandon(sender->link, NULL);
        sender->link = NULL;
        TG_LIST_EACH (node, &sender->overdue)
            send_free(TG_CONTAINER_OF(node, tg_amqp_send, node));
        tg_task_defer(sender->sched, &sender->pump);
    }
}

tg_amqp_sender *tg_amqp_sender_new(tg_amqp_client *client, const char *address)
{
    const tg_amqp_client_config *settings = tg_amqp_client_settings(client);
    tg_amqp_sender *sender = TG_NEW(tg_amqp_sender);
    sender->client = client;
    sender->sched = settings->sched;
    sender->timeout_ns = settings->timeout_ns;
    sender->address = tg_strdup(address);
    sender->waiter = (tg_amqp_waiter){.address = sender->address, .ready = on_ready};
    sender->timeout.fire = on_timeout;
    sender->pump.run = on_pump;
    tg_list_init(&sender->unconfirmed);
    tg_list_init(&sender->queued);
    tg_list_init(&sender->overdue);
    return sender;
}

void tg_amqp_sender_set_terms(tg_amqp_sender *sender, const tg_amqp_sender_terms *terms)
{
    sender->terms = terms;
}

void tg_amqp_sender_free(tg_amqp_sender *sender)
{
    if (!sender)
        return;
    if (sender->link)
        tg_amqp_link_abandon(sender->link, NULL);
    tg_list dropped;
    take_all(sender, &dropped);
    TG_LIST_EACH (node, &dropped)
        send_free(TG_CONTAINER_OF(node, tg_amqp_send, node));
    tg_amqp_waiter_cancel(&sender->waiter);
    tg_timer_cancel(sender->sched, &sender->timeout);
    tg_task_cancel(&sender->pump);
    free(sender->address);
    free(sender);
}

tg_amqp_send *tg_amqp_sender_send(tg_amqp_sender *sender, tg_buf *message, tg_amqp_sent_fn sent,
                                  void *context)
{
    tg_amqp_send *send = TG_NEW(tg_amqp_send);
    send->sent = sent;
    send->context = context;
    send->due_ns = sender->sched->now_ns + sender->timeout_ns;
    tg_buf_move(&send->message, message);
    tg_list_append(&sender->queued, &send->node);
    if (sender->timeout_ns > 0 && !tg_timer_is_set(&sender->timeout))
        tg_timer_at(sender->sched, &sender->timeout, send->due_ns);
    tg_task_defer(sender->sched, &sender->pump);
    return send;
}

bool tg_amqp_sender_is_idle(const tg_amqp_sender *sender)
{
    return tg_list_empty(&sender->queued) && tg_list_empty(&sender->unconfirmed);
}

void tg_amqp_send_set_format(tg_amqp_send *send, uint32_t format)
{
    send->format = format;
}

void tg_amqp_send_cancel(tg_amqp_send *send)
{
    if (send->on_its_way)
        send->sent = NULL;
    else
        send_free(send);
}
