/* A client's connection: SASL, the deadlines by which Service Bus closes it, and sharing its
 * transport among its consumers. */
#include "broker/links.h"

#include <inttypes.h>
#include <stdlib.h>

enum {
    SERVICE_BUS_WINDOW = 5000
};

void broker_conn_pump_soon(broker_conn *conn)
{
    tg_task_defer(conn->broker->sched, &conn->pump);
}

static void pump(tg_task *task)
{
    broker_conn *conn = TG_CONTAINER_OF(task, broker_conn, pump);
    for (tg_list *turn; !conn->held && (turn = tg_list_pop(&conn->ready));) {
        if (!broker_consumer_pump(TG_CONTAINER_OF(turn, broker_consumer, turn))) {
            tg_list_remove(turn);
            tg_list_append(&conn->ready, turn);
            return; /* on_output() resumes */
        }
    }
}

void broker_conn_hold(broker_conn *conn, bool hold)
{
    conn->held = hold;
    if (!hold && !tg_list_empty(&conn->ready))
        broker_conn_pump_soon(conn);
}

static void on_output(void *context, tg_buf *bytes)
{
    broker_conn *conn = context;
    conn->events->output(conn->context, bytes);
    if (!tg_list_empty(&conn->ready))
        broker_conn_pump_soon(conn);
}

static void close_with(broker_conn *conn, const broker_refusal *refusal)
{
    tg_amqp_fault fault = broker_fault(refusal);
    tg_amqp_conn_close(conn->amqp, &fault);
}

static void on_token_deadline(tg_timer *timer)
{
    broker_conn *conn = TG_CONTAINER_OF(timer, broker_conn, token_deadline);
    broker_refusal refusal;
    broker_refuse(conn->broker, &refusal, "amqp:unauthorized-access",
                  "The connection was closed because no valid token was put in time.");
    close_with(conn, &refusal);
}

static void on_idle(tg_timer *timer)
{
    broker_conn *conn = TG_CONTAINER_OF(timer, broker_conn, idle);
    broker_refusal refusal;
    broker_refuse(conn->broker, &refusal, "amqp:connection:forced",
                  "The connection was closed by container 'tripgate-loadgen' because it did not "
                  "have any active links in the past %" PRIu64 " milliseconds.",
                  conn->idle_span_ns / TG_MILLISECOND);
    close_with(conn, &refusal);
}

static void await_link(broker_conn *conn, uint64_t span_ns)
{
    conn->idle_span_ns = span_ns;
    tg_timer_after(conn->broker->sched, &conn->idle, span_ns);
}

void broker_conn_count_link(broker_conn *conn, bool added)
{
    const broker_config *config = &conn->broker->config;
    if (added) {
        conn->entity_links++;
        tg_timer_cancel(conn->broker->sched, &conn->idle);
    } else if (--conn->entity_links == 0 && !config->plain) {
        await_link(conn, broker_or_default(config->switches.connection_idle_ns, 5 * TG_MINUTE));
    }
}

static void schedule_echo(broker_conn *conn)
{
    uint64_t period_ns = conn->broker->config.switches.echo_flow_period_ns;
    if (period_ns > 0)
        tg_timer_after(conn->broker->sched, &conn->echo, period_ns);
}

static void on_echo_due(tg_timer *timer)
{
    broker_conn *conn = TG_CONTAINER_OF(timer, broker_conn, echo);
    TG_LIST_EACH (node, &conn->links)
        tg_amqp_link_echo_session(TG_CONTAINER_OF(node, broker_link, in_conn)->amqp);
    schedule_echo(conn);
}

static void on_opened(void *context)
{
    broker_conn *conn = context;
    const broker_config *config = &conn->broker->config;
    schedule_echo(conn);
    if (config->plain)
        return;
    await_link(conn, broker_or_default(config->switches.first_link_ns, TG_MINUTE));
    if (conn->rights == 0)
        tg_timer_after(conn->broker->sched, &conn->token_deadline,
                       broker_or_default(config->switches.token_deadline_ns, 20 * TG_SECOND));
}

static bool authenticate(void *context, tg_bytes mechanism, tg_bytes user, tg_bytes password)
{
    broker_conn *conn = context;
    const broker_config *config = &conn->broker->config;
    if (tg_bytes_is(mechanism, "PLAIN")) {
        const broker_key *key = broker_verify_password(config, user, password);
        conn->rights = key ? key->rights : 0;
        return key != NULL;
    }
    if (!config->plain)
        return true; /* to go on with tokens */
    conn->rights = config->anonymous ? BROKER_MANAGE : 0;
    return config->anonymous;
}

static void on_link_requested(void *context, tg_amqp_link *link, const tg_amqp_attach *request)
{
    broker_link_requested(context, link, request);
}

static void on_frame(void *context, bool outgoing, tg_bytes frame)
{
    const broker_conn *conn = context;
    const broker_config *config = &conn->broker->config;
    config->trace(config->context, conn, outgoing, frame);
}

static void end(broker_conn *conn, bool abrupt)
{
    conn->events->closed(conn->context, abrupt);
    broker_conn_free(conn, BROKER_LINK_LOST);
}

static void on_closed(void *context, const tg_error *error)
{
    (void)error;
    end(context, false);
}

static void drop(tg_task *task)
{
    end(TG_CONTAINER_OF(task, broker_conn, drop), true);
}

static const char *const *mechanisms_of(const broker_config *config)
{
    static const char *const service_bus[] = {"MSSBCBS", "PLAIN", "ANONYMOUS", "EXTERNAL", NULL};
    static const char *const open[] = {"PLAIN", "ANONYMOUS", NULL};
    static const char *const closed[] = {"PLAIN", NULL};
    if (!config->plain)
        return service_bus;
    return config->anonymous ? open : closed;
}

broker_conn *broker_accept(broker *self, const broker_conn_events *events, void *context)
{
    static const tg_amqp_server_events amqp_events = {
        .conn = {.output = on_output, .opened = on_opened, .closed = on_closed},
        .authenticate = authenticate,
        .link_requested = on_link_requested,
    };
    broker_conn *conn = TG_NEW(broker_conn);
    *conn = (broker_conn){
        .broker = self,
        .events = events,
        .context = context,
        .pump.run = pump,
        .drop.run = drop,
        .token_deadline.fire = on_token_deadline,
        .idle.fire = on_idle,
        .echo.fire = on_echo_due,
    };
    tg_list_init(&conn->links);
    tg_list_init(&conn->reply_links);
    tg_list_init(&conn->ready);
    tg_list_init(&conn->grants);
    tg_list_append(&self->connections, &conn->in_broker);
    self->connection_count++;

    const broker_config *config = &self->config;
    uint64_t frame_size =
        broker_or_default(config->switches.max_frame_size, config->plain ? TG_MIB : 64 * TG_KIB);
    tg_amqp_conn_config amqp_config = {
        .container_id = "tripgate-loadgen",
        .mechanisms = mechanisms_of(config),
        .max_frame_size = (uint32_t)TG_MIN(frame_size, UINT32_MAX),
        .session_window = config->plain ? 0 : SERVICE_BUS_WINDOW,
        /* The engine offers half of what it tolerates. */
        .idle_timeout_ns = 2 * broker_or_default(config->switches.idle_timeout_ns, 2 * TG_MINUTE),
        .trace = config->trace ? on_frame : NULL,
    };
    conn->amqp = tg_amqp_server_new(self->sched, &amqp_config, &amqp_events, conn);
    return conn;
}

void broker_conn_free(broker_conn *conn, broker_link_end how)
{
    tg_sched *sched = conn->broker->sched;
    TG_LIST_EACH (node, &conn->links)
        broker_link_free(TG_CONTAINER_OF(node, broker_link, in_conn), how);
    broker_access_fini(conn);
    tg_amqp_conn_free(conn->amqp);
    tg_timer_cancel(sched, &conn->token_deadline);
    tg_timer_cancel(sched, &conn->idle);
    tg_timer_cancel(sched, &conn->echo);
    tg_task_cancel(&conn->pump);
    tg_task_cancel(&conn->drop);
    tg_list_remove(&conn->in_broker);
    conn->broker->connection_count--;
    free(conn);
}

void broker_conn_feed(broker_conn *conn, tg_bytes bytes)
{
    if (!tg_list_linked(&conn->drop.node))
        tg_amqp_conn_feed(conn->amqp, bytes);
}

void broker_conn_lost(broker_conn *conn)
{
    broker_conn_free(conn, BROKER_LINK_LOST);
}

void broker_drop_connections(broker *self, const char *condition)
{
    TG_LIST_EACH (node, &self->connections) {
        broker_conn *conn = TG_CONTAINER_OF(node, broker_conn, in_broker);
        if (!condition) {
            tg_task_defer(self->sched, &conn->drop);
            continue;
        }
        broker_refusal refusal;
        broker_refuse(self, &refusal, condition, "The connection was closed by the service.");
        close_with(conn, &refusal);
    }
}
