#include "amqp/client.h"

#include "base/units.h"

#include <stdlib.h>

/* The backoff starts over only after a connection has lasted this long, so that a broker which
 * accepts and then drops is not dialled at full rate. */
#define STABLE_AFTER_NS (30 * TG_SECOND)
/* Service Bus ends a connection that has not been used within 20 s, which is no fault. */
#define UNUSED_AFTER_NS (15 * TG_SECOND)
/* Links that fail together count once, and a run of failures is forgotten after a long calm. */
#define SAME_FAILURE_NS (500 * TG_MILLISECOND)
#define CALM_AFTER_NS (5 * TG_MINUTE)

enum {
    FAILURES_BEFORE_RECONNECT = 3
};

typedef enum client_state {
    CLIENT_RESTING, /* until the next dial */
    CLIENT_DIALLING,
    CLIENT_OPENING,
    CLIENT_OPEN,
    CLIENT_CLOSED,
} client_state;

struct tg_amqp_client {
    tg_amqp_client_config config;
    client_state state;
    tg_amqp_conn *conn;
    bool transport_up; /* dialling or connected */
    bool was_used;     /* somebody has asked for this connection */
    bool is_renewing;  /* replacing an unused connection: no log line, no `changed` */
    uint32_t failures;
    uint64_t opened_ns;
    uint64_t throttles, throttled_ns;
    /* `internal_error_ns` is when the last such error came. */
    uint64_t internal_errors, internal_errors_allowed, internal_error_ns;
    tg_error why_closed; /* if we close the connection */
    tg_list waiters;
    tg_timer redial, try_timeout;
    tg_task advance;
    bool closing;
    void (*closed)(void *context);
};

static void advance_later(tg_amqp_client *client)
{
    tg_task_defer(client->config.sched, &client->advance);
}

static void hang_up(tg_amqp_client *client)
{
    if (client->transport_up)
        client->config.transport->hang_up(client->config.transport);
    client->transport_up = false;
    tg_timer_cancel(client->config.sched, &client->try_timeout);
}

static void rest(tg_amqp_client *client, const tg_amqp_peer *peer, const tg_error *cause)
{
    const tg_amqp_client_config *config = &client->config;
    const bool was_open = client->state == CLIENT_OPEN;
    hang_up(client);
    client->state = CLIENT_RESTING;
    if (client->closing) {
        advance_later(client);
        return;
    }
    const uint64_t open_ns = was_open ? config->sched->now_ns - client->opened_ns : 0;
    client->is_renewing = !client->was_used && open_ns >= UNUSED_AFTER_NS;
    if (client->is_renewing) {
        client->failures = 0;
        advance_later(client);
        return;
    }
    tg_error error = *cause;
    if (config->guide && config->guide->has_other_way(config->guide, peer, was_open, &error)) {
        advance_later(client);
        return;
    }
    if (open_ns >= STABLE_AFTER_NS)
        client->failures = 0;
    const uint64_t wait_ns = tg_amqp_backoff_ns(config, ++client->failures);
    tg_timer_after(config->sched, &client->redial, wait_ns);
    if (was_open)
        tg_log_write(config->log, TG_LOG_WARNING, "connection_lost",
                     "Lost the connection to %s: %s. Reconnecting in %s", config->peer, error.text,
                     tg_wait_text(wait_ns).text);
    else
        tg_log_write(config->log, TG_LOG_WARNING, "connect_failed",
                     "Cannot connect to %s: %s. Trying again in %s", config->peer, error.text,
                     tg_wait_text(wait_ns).text);
    if (config->changed)
        config->changed(config->context, &error);
}

static void on_output(void *context, tg_buf *bytes)
{
    const tg_amqp_client *client = context;
    client->config.transport->send(client->config.transport, bytes);
}

static void on_opened(void *context)
{
    tg_amqp_client *client = context;
    const tg_amqp_client_config *config = &client->config;
    client->why_closed = (tg_error){TG_ERROR_NETWORK, "it was closed at this end"};
    if (config->guide && !config->guide->approves(config->guide, tg_amqp_conn_peer(client->conn))) {
        tg_amqp_conn_close(client->conn, NULL);
        return;
    }
    client->state = CLIENT_OPEN;
    client->opened_ns = config->sched->now_ns;
    tg_timer_cancel(config->sched, &client->try_timeout);
    client->was_used = false;
    advance_later(client);
    if (client->is_renewing)
        return;
    tg_log_write(config->log, TG_LOG_INFO, "connected", "Connected to %s", config->peer);
    if (config->changed)
        config->changed(config->context, NULL);
}

static void on_closed(void *context, const tg_error *error)
{
    tg_amqp_client *client = context;
    tg_amqp_authorizer *authorizer = client->config.authorizer;
    if (authorizer && client->state == CLIENT_OPEN) {
        /* The authorizer's waiters came first, and stay first. */
        tg_list waiters;
        tg_list_init(&waiters);
        authorizer->reset(authorizer, &waiters);
        tg_list_move_all(&waiters, &client->waiters);
        tg_list_move_all(&client->waiters, &waiters);
    }
    tg_amqp_peer peer = *tg_amqp_conn_peer(client->conn);
    peer.capabilities = (tg_bytes){0}; /* they go with the connection */
    tg_amqp_conn_free(client->conn);
    client->conn = NULL;
    rest(client, &peer, error ? error : &client->why_closed);
}

/* A reconnect also ends the healthy links, so each reconnect doubles the number of errors that the
 * next requires. */
static bool has_failed_too_often(tg_amqp_client *client)
{
    const uint64_t now_ns = client->config.sched->now_ns;
    const uint64_t calm_ns = now_ns - client->internal_error_ns;
    if (client->internal_errors_allowed == 0 || calm_ns >= CALM_AFTER_NS) {
        client->internal_errors = 0;
        client->internal_errors_allowed = FAILURES_BEFORE_RECONNECT;
    } else if (calm_ns < SAME_FAILURE_NS) {
        return false;
    }
    client->internal_error_ns = now_ns;
    if (++client->internal_errors < client->internal_errors_allowed)
        return false;
    client->internal_errors = 0;
    client->internal_errors_allowed *= 2;
    return true;
}

/* Reconnects only on Service Bus, which has an authorizer. On other brokers a lost connection
 * raises the delivery count of every message that we hold. */
static void on_link_failed(void *context, const tg_amqp_fault *fault)
{
    tg_amqp_client *client = context;
    if (!client->config.authorizer)
        return;
    const tg_error error = tg_amqp_fault_error(fault);
    if (strstr(error.text, "$cbs node has already been opened") ||
        (tg_bytes_is(fault->condition, "amqp:internal-error") && has_failed_too_often(client))) {
        tg_fail(&client->why_closed, TG_ERROR_BROKER, "we closed it, as its links fail: %s",
                error.text);
        tg_amqp_conn_close(client->conn, NULL);
    }
}

static void on_frame(void *context, bool outgoing, tg_bytes frame)
{
    const tg_amqp_client *client = context;
    client->config.conn.trace(client->config.context, outgoing, frame);
}

void tg_amqp_client_transport_connected(tg_amqp_client *client)
{
    static const tg_amqp_conn_events events = {
        .output = on_output,
        .opened = on_opened,
        .closed = on_closed,
        .link_failed = on_link_failed,
    };
    TG_ASSERT(client->state == CLIENT_DIALLING);
    tg_amqp_conn_config config = client->config.conn;
    if (client->config.guide)
        client->config.guide->describe(client->config.guide, &config);
    if (config.trace)
        config.trace = on_frame;
    client->state = CLIENT_OPENING;
    client->conn = tg_amqp_conn_new(client->config.sched, &config, &events, client);
}

void tg_amqp_client_transport_data(tg_amqp_client *client, tg_bytes bytes)
{
    tg_amqp_conn_feed(client->conn, bytes);
}

static void give_up(tg_amqp_client *client, const tg_error *error)
{
    if (client->conn)
        tg_amqp_conn_lost(client->conn, error);
    else
        rest(client, &(tg_amqp_peer){0}, error);
}

void tg_amqp_client_transport_lost(tg_amqp_client *client, const tg_error *error)
{
    client->transport_up = false;
    give_up(client, error ? error : &(tg_error){TG_ERROR_NETWORK, "the peer hung up"});
}

static void on_try_timeout(tg_timer *timer)
{
    tg_amqp_client *client = TG_CONTAINER_OF(timer, tg_amqp_client, try_timeout);
    tg_error error;
    tg_fail(&error, TG_ERROR_TIMEOUT, "%s within %s",
            client->conn ? "the AMQP handshake did not finish" : "no connection was made",
            tg_duration_text(client->config.timeout_ns).text);
    give_up(client, &error);
}

static void on_rested(tg_timer *timer)
{
    advance_later(TG_CONTAINER_OF(timer, tg_amqp_client, redial));
}

static void dial(tg_amqp_client *client)
{
    client->state = CLIENT_DIALLING;
    client->transport_up = true;
    if (client->config.timeout_ns > 0)
        tg_timer_after(client->config.sched, &client->try_timeout, client->config.timeout_ns);
    client->config.transport->dial(client->config.transport);
}

static void serve_waiters(tg_amqp_client *client)
{
    tg_amqp_authorizer *authorizer = client->config.authorizer;
    for (tg_list *node;
         tg_amqp_conn_is_open(client->conn) && (node = tg_list_pop(&client->waiters));) {
        tg_amqp_waiter *waiter = TG_CONTAINER_OF(node, tg_amqp_waiter, node);
        client->was_used = true;
        if (authorizer)
            authorizer->authorize(authorizer, client->conn, waiter);
        else
            waiter->ready(waiter, client->conn, NULL);
    }
}

static void on_advance(tg_task *task)
{
    tg_amqp_client *client = TG_CONTAINER_OF(task, tg_amqp_client, advance);
    if (client->state == CLIENT_OPEN) {
        serve_waiters(client);
    } else if (client->state == CLIENT_RESTING && client->closing) {
        client->state = CLIENT_CLOSED;
        if (client->closed)
            client->closed(client->config.context);
    } else if (client->state == CLIENT_RESTING && !tg_timer_is_set(&client->redial)) {
        dial(client);
    }
}

void tg_amqp_client_await(tg_amqp_client *client, tg_amqp_waiter *waiter)
{
    if (!tg_list_linked(&waiter->node))
        tg_list_append(&client->waiters, &waiter->node);
    advance_later(client);
}

tg_amqp_client *tg_amqp_client_new(const tg_amqp_client_config *config)
{
    tg_amqp_client *client = TG_NEW(tg_amqp_client);
    client->config = *config;
    client->redial.fire = on_rested;
    client->try_timeout.fire = on_try_timeout;
    client->advance.run = on_advance;
    tg_list_init(&client->waiters);
    advance_later(client);
    return client;
}

const tg_amqp_client_config *tg_amqp_client_settings(const tg_amqp_client *client)
{
    return &client->config;
}

const tg_amqp_peer *tg_amqp_client_peer(const tg_amqp_client *client)
{
    static const tg_amqp_peer nobody;
    return client->conn ? tg_amqp_conn_peer(client->conn) : &nobody;
}

void tg_amqp_client_note_refusal(tg_amqp_client *client, const tg_error *error)
{
    if (error->code != TG_ERROR_THROTTLED)
        return;
    client->throttles++;
    client->throttled_ns = client->config.sched->now_ns;
}

void tg_amqp_client_note_recovery(tg_amqp_client *client)
{
    client->internal_errors = 0;
}

uint64_t tg_amqp_client_throttled_ns(const tg_amqp_client *client)
{
    return client->throttled_ns;
}

uint64_t tg_amqp_client_throttles(const tg_amqp_client *client)
{
    return client->throttles;
}

void tg_amqp_client_close(tg_amqp_client *client, void (*closed)(void *context))
{
    client->closing = true;
    client->closed = closed;
    tg_timer_cancel(client->config.sched, &client->redial);
    if (client->conn)
        tg_amqp_conn_close(client->conn, NULL);
    else
        rest(client, &(tg_amqp_peer){0}, &client->why_closed);
}

void tg_amqp_client_free(tg_amqp_client *client)
{
    if (!client)
        return;
    hang_up(client);
    tg_amqp_conn_free(client->conn);
    tg_timer_cancel(client->config.sched, &client->redial);
    tg_task_cancel(&client->advance);
    free(client);
}
