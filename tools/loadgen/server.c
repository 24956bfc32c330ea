#include "server.h"

#include "base/url.h"
#include "broker/nimbus.h"
#include "port.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>

/* Deliveries wait while this much has not reached the kernel. */
#define HOLD_BACKLOG (2 * BROKER_OUTPUT_BATCH)

struct lg_server {
    const lg_settings *settings;
    tg_sched *sched;
    tg_log *log;
    broker *broker;
    broker_entity *first_entity, *dead_letter_address;
    tg_tls *tls;
    lg_port *port;
    lg_ledger *ledger;
    tg_list clients;
    uint64_t accepted;
    tg_task *when_idle;
    FILE *trace;
    tg_task flush_trace;
};

typedef struct client {
    lg_server *server;
    tg_list node;
    uint64_t number;
    lg_peer *peer;
    broker_conn *conn;
} client;

/* ---- Between the port and the core ---- */

void lg_server_when_idle(lg_server *server, tg_task *task)
{
    server->when_idle = task;
    if (task && tg_list_empty(&server->clients))
        tg_task_defer(server->sched, task);
}

static void client_free(client *gone)
{
    tg_list_remove(&gone->node);
    lg_server_when_idle(gone->server, gone->server->when_idle);
    free(gone);
}

static void on_broker_output(void *context, tg_buf *bytes)
{
    const client *to = context;
    tg_buf_move(lg_peer_output(to->peer), bytes);
    if (lg_peer_backlog(to->peer) >= HOLD_BACKLOG)
        broker_conn_hold(to->conn, true);
}

static void on_broker_closed(void *context, bool abrupt)
{
    client *gone = context;
    if (abrupt)
        lg_peer_reset(gone->peer);
    else
        lg_peer_close(gone->peer);
    client_free(gone);
}

static void *on_accepted(void *context, lg_peer *peer)
{
    static const broker_conn_events events = {on_broker_output, on_broker_closed};
    lg_server *server = context;
    client *joined = TG_NEW(client);
    *joined = (client){.server = server, .number = ++server->accepted, .peer = peer};
    tg_list_append(&server->clients, &joined->node);
    joined->conn = broker_accept(server->broker, &events, joined);
    return joined;
}

static void on_peer_data(void *context, tg_bytes bytes)
{
    broker_conn_feed(((client *)context)->conn, bytes);
}

static void on_peer_drained(void *context)
{
    broker_conn_hold(((client *)context)->conn, false);
}

static void on_peer_closed(void *context)
{
    client *gone = context;
    broker_conn_lost(gone->conn);
    client_free(gone);
}

/* ---- Watching the core ---- */

static void observe(void *context, const broker_event *event)
{
    lg_ledger_observe(((lg_server *)context)->ledger, event);
}

static uint64_t tag_of(void *context, const tg_message *message)
{
    return lg_ledger_tag_of(((lg_server *)context)->ledger, message);
}

static uint64_t number_of(lg_server *server, const broker_conn *conn)
{
    TG_LIST_EACH (node, &server->clients) {
        const client *candidate = TG_CONTAINER_OF(node, client, node);
        if (candidate->conn == conn)
            return candidate->number;
    }
    return 0;
}

static void trace(void *context, const broker_conn *conn, bool outgoing, tg_bytes frame)
{
    static const char digits[] = "0123456789abcdef";
    lg_server *server = context;
    (void)fprintf(server->trace, "{\"connection\":%" PRIu64 ",\"direction\":\"%s\",\"frame\":\"",
                  number_of(server, conn), outgoing ? "out" : "in");
    for (size_t i = 0; i < frame.len; i++) {
        (void)putc_unlocked(digits[(uint8_t)frame.data[i] >> 4], server->trace);
        (void)putc_unlocked(digits[frame.data[i] & 15], server->trace);
    }
    (void)fputs("\"}\n", server->trace);
    tg_task_defer(server->sched, &server->flush_trace);
}

static void flush_trace(tg_task *task)
{
    lg_server *server = TG_CONTAINER_OF(task, lg_server, flush_trace);
    if (fflush(server->trace) != 0)
        tg_log_write(server->log, TG_LOG_ERROR, "trace_failed", "Cannot write %s: %s",
                     server->settings->trace_path, tg_errno_text(errno));
}

/* ---- Setting up ---- */

static broker_entity *declare(broker *core, const lg_entity *entity, broker_entity_config config,
                              tg_error *error)
{
    if (entity->nimbus)
        return broker_add_nimbus_endpoint(core, entity->name, &config, error);
    if (entity->topic && !broker_find(core, tg_bytes_of(entity->topic)) &&
        !broker_add_topic(core, entity->topic, &config, error))
        return NULL;
    config.sessions = entity->sessions;
    return entity->topic
               ? broker_add_subscription(core, entity->topic, entity->name, &config, error)
               : broker_add_queue(core, entity->name, &config, error);
}

static bool declare_all(lg_server *server, tg_error *error)
{
    const lg_settings *settings = server->settings;
    for (size_t i = 0; i < settings->entity_count; i++) {
        const lg_entity *entity = &settings->entities[i];
        broker_entity *declared = declare(server->broker, entity, settings->entity, error);
        if (!declared && entity->nimbus)
            return tg_fail(error, TG_ERROR_INVALID, "--nimbus-endpoint: %s", error->text);
        if (!declared)
            return tg_fail(error, TG_ERROR_INVALID, "--%s%s: %s",
                           entity->sessions ? "session-" : "",
                           entity->topic ? "subscription" : "queue", error->text);
        if (i == 0)
            server->first_entity = declared;
    }
    if (settings->workload.nimbus_endpoint)
        broker_drop_nimbus_responses(server->broker, settings->workload.nimbus_endpoint);
    if (!settings->dead_letter_address)
        return true;
    server->dead_letter_address =
        broker_add_queue(server->broker, settings->dead_letter_address, NULL, error);
    return server->dead_letter_address ||
           tg_fail(error, TG_ERROR_INVALID, "--dead-letter-address: %s", error->text);
}

static bool open_files(lg_server *server, tg_error *error)
{
    const lg_settings *settings = server->settings;
    if (settings->tls.cert_file) {
        server->tls = tg_tls_new_server(&settings->tls, error);
        if (!server->tls)
            return tg_fail(error, TG_ERROR_SYSTEM, "%s", error->text);
    }
    if (settings->trace_path) {
        server->trace = fopen(settings->trace_path, "we");
        if (!server->trace)
            return tg_fail(error, TG_ERROR_SYSTEM, "--trace: cannot write %s: %s",
                           settings->trace_path, tg_errno_text(errno));
    }
    return true;
}

static bool start_listening(lg_server *server, tg_loop *loop, tg_error *error)
{
    static const lg_port_events events = {on_accepted, on_peer_data, on_peer_drained,
                                          on_peer_closed};
    const lg_port_config config = {
        .address = server->settings->listen,
        .greeting = {.tls = server->tls, .websocket = server->settings->websocket},
        .delay_ns = server->settings->latency_ns,
        .events = &events,
        .context = server,
        .log = server->log,
    };
    server->port = lg_port_new(loop, &config, error);
    return server->port != NULL;
}

lg_server *lg_server_new(tg_loop *loop, const lg_settings *settings, tg_log *log, tg_error *error)
{
    lg_server *server = TG_NEW(lg_server);
    *server = (lg_server){.settings = settings,
                          .sched = tg_loop_sched(loop),
                          .log = log,
                          .flush_trace.run = flush_trace};
    tg_list_init(&server->clients);

    broker_config config = settings->broker;
    config.context = server;
    config.trace = settings->trace_path ? trace : NULL;
    if (settings->command == LG_LOAD) {
        config.observe = observe;
        config.tag_of = tag_of;
    }
    server->broker = broker_new(server->sched, &config);
    broker_set_clock_skew(server->broker, settings->clock_skew_ms);
    if (declare_all(server, error) && open_files(server, error) &&
        start_listening(server, loop, error))
        return server;
    lg_server_free(server);
    return NULL;
}

void lg_server_free(lg_server *server)
{
    if (!server)
        return;
    server->when_idle = NULL;
    lg_port_free(server->port);
    broker_free(server->broker);
    tg_tls_free(server->tls);
    tg_task_cancel(&server->flush_trace);
    if (server->trace)
        (void)fclose(server->trace);
    free(server);
}

broker *lg_server_broker(const lg_server *server)
{
    return server->broker;
}

broker_entity *lg_server_first_entity(const lg_server *server)
{
    return server->first_entity;
}

broker_entity *lg_server_dead_letter_address(const lg_server *server)
{
    return server->dead_letter_address;
}

void lg_server_report_to(lg_server *server, lg_ledger *ledger)
{
    server->ledger = ledger;
}

void lg_server_print(const lg_server *server, tg_buf *out)
{
    const broker_config *config = &server->settings->broker;
    const broker_key *key = &config->keys[0];
    if (config->plain) {
        tg_buf_printf(out, "%s://", server->tls ? "amqps" : "amqp");
        if (config->key_count > 0) {
            tg_url_escape(out, key->name);
            tg_buf_printf(out, ":");
            tg_url_escape(out, key->secret);
            tg_buf_printf(out, "@");
        }
        lg_port_print(server->port, config->hostname, out);
        return;
    }
    tg_buf_printf(out, "Endpoint=sb://");
    lg_port_print(server->port, config->hostname, out);
    tg_buf_printf(out, "/;SharedAccessKeyName=%s;SharedAccessKey=%s%s", key->name, key->secret,
                  server->tls ? "" : ";UseDevelopmentEmulator=true");
}
