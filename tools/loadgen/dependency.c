#include "dependency.h"

#include "port.h"

#include <llhttp.h>
#include <stdlib.h>

#define RELISTEN_NS (100 * TG_MILLISECOND)

struct lg_dependency {
    tg_loop *loop;
    const lg_script *script;
    lg_ledger *ledger;
    lg_port_config port_config;
    lg_port *port; /* NULL while refusing */
    llhttp_settings_t parsing;
    uint64_t start_ns; /* TG_NEVER until started */
    lg_fault fault, forced;
    tg_timer next_change;
    tg_list hung;
    lg_calls calls;
};

/* A header's name or value, cut to fit. Those that we look for are all shorter. */
typedef struct fragment {
    char data[32];
    size_t len;
} fragment;

typedef struct caller {
    llhttp_t parser;
    lg_dependency *dependency;
    lg_peer *peer;
    tg_list hung;
    fragment name, value, message_id;
    bool poison;
    void (*end)(lg_peer *peer); /* once the parser has stopped */
} caller;

static void caller_free(void *context)
{
    caller *gone = context;
    tg_list_remove(&gone->hung);
    free(gone);
}

/* ---- Requests ---- */

static int gather(fragment *part, const char *data, size_t len)
{
    len = TG_MIN(len, sizeof part->data - part->len);
    memcpy(part->data + part->len, data, len);
    part->len += len;
    return HPE_OK;
}

static tg_bytes text_of(const fragment *part)
{
    return tg_bytes_trim((tg_bytes){part->data, part->len});
}

static int on_name(llhttp_t *parser, const char *data, size_t len)
{
    return gather(&TG_CONTAINER_OF(parser, caller, parser)->name, data, len);
}

static int on_value(llhttp_t *parser, const char *data, size_t len)
{
    return gather(&TG_CONTAINER_OF(parser, caller, parser)->value, data, len);
}

static int on_header(llhttp_t *parser)
{
    caller *from = TG_CONTAINER_OF(parser, caller, parser);
    const tg_bytes name = text_of(&from->name);
    if (tg_bytes_is_nocase(name, "Tripgate-Message-Id"))
        from->message_id = from->value;
    else if (tg_bytes_is_nocase(name, "Tripgate-Property-" LG_POISON_PROPERTY))
        from->poison = true;
    else if (tg_bytes_is_nocase(name, "Expect"))
        tg_buf_append(lg_peer_output(from->peer), TG_LITERAL("HTTP/1.1 100 Continue\r\n\r\n"));
    from->name.len = from->value.len = 0;
    return HPE_OK;
}

static void answer(const caller *to, unsigned status, bool keep_alive)
{
    tg_buf *out = lg_peer_output(to->peer);
    if (status == 200)
        tg_buf_append(out, TG_LITERAL("HTTP/1.1 200 OK\r\n"));
    else
        tg_buf_printf(out, "HTTP/1.1 %u Failed\r\n%s", status,
                      status == 429 ? "Retry-After: 1\r\n" : "");
    if (!keep_alive)
        tg_buf_append(out, TG_LITERAL("Connection: close\r\n"));
    else if (to->parser.http_minor == 0)
        tg_buf_append(out, TG_LITERAL("Connection: keep-alive\r\n"));
    tg_buf_append(out, TG_LITERAL("Content-Length: 0\r\n\r\n"));
}

static int on_request(llhttp_t *parser)
{
    caller *from = TG_CONTAINER_OF(parser, caller, parser);
    lg_dependency *dependency = from->dependency;
    lg_fault fault = dependency->fault;
    if (fault == LG_FAULT_NONE && from->poison)
        fault = 500;
    dependency->calls.all++;
    dependency->calls.failed += fault != LG_FAULT_NONE;
    if (fault == LG_FAULT_HANG) {
        tg_list_append(&dependency->hung, &from->hung);
        return HPE_PAUSED;
    }
    if (fault == LG_FAULT_RESET) {
        from->end = lg_peer_reset;
        return HPE_PAUSED;
    }
    if (fault == LG_FAULT_NONE && dependency->ledger)
        lg_ledger_handled(dependency->ledger, text_of(&from->message_id));
    from->message_id.len = 0;
    from->poison = false;

    const bool keep_alive = llhttp_should_keep_alive(parser);
    answer(from, fault == LG_FAULT_NONE ? 200 : fault, keep_alive);
    from->end = keep_alive ? NULL : lg_peer_close;
    return keep_alive ? HPE_OK : HPE_PAUSED;
}

static void on_data(void *context, tg_bytes bytes)
{
    caller *from = context;
    const llhttp_errno_t result = llhttp_execute(&from->parser, bytes.data, bytes.len);
    if (result != HPE_OK && result != HPE_PAUSED) {
        answer(from, 400, false);
        from->end = lg_peer_close;
    }
    if (from->end) {
        from->end(from->peer);
        caller_free(from);
    }
}

static void *on_accepted(void *context, lg_peer *peer)
{
    caller *joined = TG_NEW(caller);
    joined->dependency = context;
    joined->peer = peer;
    llhttp_init(&joined->parser, HTTP_REQUEST, &joined->dependency->parsing);
    return joined;
}

/* ---- Outages ---- */

static void follow_script(lg_dependency *dependency)
{
    tg_sched *sched = tg_loop_sched(dependency->loop);
    uint64_t until_ns = TG_NEVER;
    dependency->fault = dependency->forced;
    if (dependency->forced == LG_FAULT_NONE && dependency->start_ns != TG_NEVER)
        dependency->fault =
            lg_script_at(dependency->script, sched->now_ns - dependency->start_ns, &until_ns);
    if (until_ns != TG_NEVER)
        tg_timer_at(sched, &dependency->next_change, dependency->start_ns + until_ns);

    for (tg_list *node;
         dependency->fault != LG_FAULT_HANG && (node = tg_list_pop(&dependency->hung));) {
        caller *waiting = TG_CONTAINER_OF(node, caller, hung);
        lg_peer_reset(waiting->peer);
        caller_free(waiting);
    }
    if (dependency->fault == LG_FAULT_REFUSE) {
        lg_port_free(dependency->port);
        dependency->port = NULL;
    } else if (!dependency->port) {
        tg_error error;
        dependency->port = lg_port_new(dependency->loop, &dependency->port_config, &error);
        if (!dependency->port) {
            tg_log_write(dependency->port_config.log, TG_LOG_ERROR, "listen_failed",
                         "The outage goes on: %s", error.text);
            tg_timer_after(sched, &dependency->next_change, RELISTEN_NS);
        }
    }
}

static void on_change(tg_timer *timer)
{
    follow_script(TG_CONTAINER_OF(timer, lg_dependency, next_change));
}

void lg_dependency_start(lg_dependency *dependency)
{
    dependency->start_ns = tg_loop_sched(dependency->loop)->now_ns;
    follow_script(dependency);
}

void lg_dependency_force(lg_dependency *dependency, lg_fault fault)
{
    dependency->forced = fault;
    follow_script(dependency);
}

lg_dependency *lg_dependency_new(tg_loop *loop, const lg_settings *settings, lg_ledger *ledger,
                                 tg_log *log, tg_error *error)
{
    static const lg_port_events events = {
        .accepted = on_accepted, .data = on_data, .closed = caller_free};
    lg_dependency *dependency = TG_NEW(lg_dependency);
    *dependency = (lg_dependency){
        .loop = loop,
        .script = &settings->script,
        .ledger = ledger,
        .port_config = {.address = settings->dependency,
                        .delay_ns = settings->service_time_ns,
                        .events = &events,
                        .context = dependency,
                        .log = log},
        .parsing = {.on_header_field = on_name,
                    .on_header_value = on_value,
                    .on_header_value_complete = on_header,
                    .on_message_complete = on_request},
        .start_ns = TG_NEVER,
        .next_change.fire = on_change,
    };
    tg_list_init(&dependency->hung);
    dependency->port = lg_port_new(loop, &dependency->port_config, error);
    if (!dependency->port) {
        free(dependency);
        return NULL;
    }
    dependency->port_config.address.port = lg_port_number(dependency->port);
    return dependency;
}

void lg_dependency_free(lg_dependency *dependency)
{
    if (!dependency)
        return;
    tg_timer_cancel(tg_loop_sched(dependency->loop), &dependency->next_change);
    lg_port_free(dependency->port);
    free(dependency);
}

lg_calls lg_dependency_calls(const lg_dependency *dependency)
{
    return dependency->calls;
}

void lg_dependency_print(const lg_dependency *dependency, tg_buf *out)
{
    tg_buf_printf(out, "http://");
    lg_port_print(dependency->port, NULL, out);
    tg_buf_printf(out, "/");
}
