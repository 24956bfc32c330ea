/* A client's life, its loop and its connection. */
#include "client/core.h"

#include <stdlib.h>

/* Between calls nobody sends heartbeats, so the broker may have given up on the connection. */
#define UNTENDED_MAX_NS (10 * TG_SECOND)

static void on_alarm(tg_timer *timer)
{
    tg_client_wake(TG_CONTAINER_OF(timer, tg_client, alarm));
}

static void on_stop(tg_mail *mail)
{
    tg_client_wake(TG_CONTAINER_OF(mail, tg_client, stop_mail));
}

void tg_client_run(tg_client *client, uint64_t deadline_ns)
{
    if (deadline_ns != TG_NEVER)
        tg_timer_at(client->sched, &client->alarm, deadline_ns);
    tg_loop_run(client->loop);
    tg_timer_cancel(client->sched, &client->alarm);
    client->tended_ns = client->sched->now_ns;
}

bool tg_client_is_up(const tg_client *client, tg_error *error)
{
    return client->lost.code == 0 ||
           tg_fail(error, client->lost.code, "%s %s: %s",
                   client->open ? "lost the connection to" : "cannot connect to",
                   tg_dialer_peer(client->dialer), client->lost.text);
}

bool tg_client_await(tg_client *client, const bool *done, tg_error *error)
{
    while (!*done) {
        if (!tg_client_is_up(client, error))
            return false;
        tg_client_run(client, TG_NEVER);
    }
    return true;
}

void tg_client_sleep(tg_client *client, uint64_t until_ns)
{
    while (client->sched->now_ns < until_ns && client->lost.code == 0 && !client->stopping)
        tg_client_run(client, until_ns);
}

bool tg_client_may_go_on(const tg_client *client, tg_error *error)
{
    return !client->stopping || tg_fail(error, TG_ERROR_INTERRUPTED, "interrupted");
}

static void on_changed(void *context, const tg_error *error)
{
    tg_client *client = context;
    if (!error) {
        client->open = true;
    } else if (client->lost.code == 0) {
        client->lost = *error;
        tg_amqp_client_close(client->amqp, NULL); /* or it would dial again */
    }
    tg_client_wake(client);
}

static void on_closed(void *context)
{
    tg_client *client = context;
    client->open = false;
    tg_client_wake(client);
}

static void disconnect(tg_client *client)
{
    tg_sb_management_free(client->management);
    tg_amqp_sender_free(client->sender);
    if (client->open && client->lost.code == 0) {
        tg_amqp_client_close(client->amqp, on_closed);
        while (client->open)
            tg_client_run(client, TG_NEVER);
    }
    tg_uplink_free(client->uplink);
    client->management = NULL;
    client->sender = NULL;
    client->uplink = NULL;
    client->open = false;
    client->lost.code = 0;
}

bool tg_client_connect(tg_client *client, tg_error *error)
{
    const uint64_t untended_ns = tg_sched_refresh(client->sched) - client->tended_ns;
    if (client->open && client->lost.code == 0 && untended_ns < UNTENDED_MAX_NS)
        return true;
    disconnect(client);
    client->uplink =
        tg_uplink_new(client->dialer, client->loop, &client->silence, on_changed, client);
    client->amqp = tg_uplink_client(client->uplink);
    return tg_client_await(client, &client->open, error);
}

typedef struct permit {
    tg_amqp_waiter waiter;
    tg_client *client;
    bool answered;
    tg_amqp_conn *conn;
    tg_error *error;
} permit;

static void on_permit(tg_amqp_waiter *waiter, tg_amqp_conn *conn, const tg_error *error)
{
    permit *self = TG_CONTAINER_OF(waiter, permit, waiter);
    self->answered = true;
    self->conn = conn;
    if (error && self->error)
        *self->error = *error;
    tg_client_wake(self->client);
}

tg_amqp_conn *tg_client_authorize(tg_client *client, const char *address, tg_error *error)
{
    permit self = {{.address = address, .ready = on_permit}, client, .error = error};
    tg_amqp_client_await(client->amqp, &self.waiter);
    const bool answered = tg_client_await(client, &self.answered, error);
    tg_amqp_waiter_cancel(&self.waiter);
    if (!answered || !tg_client_is_up(client, error))
        return NULL;
    if (self.conn && !tg_amqp_conn_is_open(self.conn)) {
        tg_fail(error, TG_ERROR_NETWORK, "the broker is closing the connection");
        return NULL;
    }
    return self.conn;
}

/* Stores the address, and returns whether it differs from the one stored before. */
static bool readdress(char **stored, const char *address)
{
    const bool changed = !*stored || strcmp(*stored, address) != 0;
    free(*stored);
    *stored = tg_strdup(address);
    return changed;
}

tg_sb_management *tg_client_management(tg_client *client, const char *address)
{
    if (readdress(&client->management_address, address) || !client->management) {
        tg_sb_management_free(client->management);
        client->management = tg_sb_management_new(client->amqp, address);
    }
    return client->management;
}

tg_amqp_sender *tg_client_sender(tg_client *client, const char *address)
{
    if (readdress(&client->sender_address, address) || !client->sender) {
        tg_amqp_sender_free(client->sender);
        client->sender = tg_address_sender_new(client->amqp, address);
    }
    return client->sender;
}

const char *tg_client_source(const tg_client *client, tg_error *error)
{
    const tg_strings *sources = &client->options->policy.sources;
    const char *source = sources->count > 0 ? sources->items[0] : tg_dialer_entity(client->dialer);
    if (source && sources->count <= 1)
        return source;
    tg_fail(error, TG_ERROR_INVALID, "%s",
            source ? "there are several sources: choose one with --source"
                   : "--source is required: the queue or subscription to work on");
    return NULL;
}

static bool start(tg_client *client, tg_error *error)
{
    client->dialer = tg_dialer_new(&client->options->broker, error);
    if (!client->dialer)
        return false;
    client->service_bus = tg_dialer_is_service_bus(client->dialer);
    client->options->policy.service_bus = client->service_bus;
    client->resolver = tg_pool_new("tripgate-dns", 1);
    client->loop = tg_loop_new(&client->options->loop, client->resolver, error);
    if (!client->loop || !tg_loop_open(client->loop, NULL, error))
        return false;
    client->silence.sched = client->sched = tg_loop_sched(client->loop);
    return true;
}

tg_client *tg_client_new(const tg_options *options, tg_error *error)
{
    tg_client *client = TG_NEW(tg_client);
    client->options = tg_options_copy(options);
    client->alarm.fire = on_alarm;
    client->stop_mail.open = on_stop;
    if (start(client, error))
        return client;
    tg_client_free(client);
    return NULL;
}

void tg_client_free(tg_client *client)
{
    if (!client)
        return;
    if (client->sched) {
        disconnect(client);
        tg_loop_close(client->loop);
    }
    tg_pool_free(client->resolver);
    tg_dialer_free(client->dialer);
    tg_loop_free(client->loop);
    tg_options_free(client->options);
    free(client->management_address);
    free(client->sender_address);
    free(client);
}

void tg_client_stop(tg_client *client)
{
    atomic_store(&client->stopping, true);
    tg_mailbox_post(tg_loop_mailbox(client->loop), &client->stop_mail);
}
