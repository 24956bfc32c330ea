/* A connection's life: open, heartbeats, output at the end of the turn, and the ways it ends. */
#include "amqp/engine.h"
#include "base/units.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#define DEFAULT_MAX_FRAME_SIZE (64 * 1024)
#define CLOSE_WAIT_NS (2 * TG_SECOND)
#define TRIM_AFTER_NS TG_SECOND
#define SHORTEST_HEARTBEAT_NS (10 * TG_MILLISECOND)

/* Positions among the fields. */
enum {
    OPEN_OFFERED_CAPABILITIES = 7,
    OPEN_PROPERTIES = 9,
};

void tg_conn_send(tg_amqp_conn *conn, uint16_t channel)
{
    tg_frame_write(&conn->out, TG_FRAME_AMQP, channel, conn->draft, SIZE_MAX);
    tg_conn_flush_later(conn);
}

void tg_conn_send_ending(tg_amqp_conn *conn, uint16_t channel, const tg_amqp_fault *fault)
{
    if (fault) {
        const tg_amqp_fault fitted = tg_fault_fit(fault, conn->peer_max_frame_size);
        tg_data_put_fault(conn->draft, &fitted);
    }
    tg_conn_send(conn, channel);
}

void tg_conn_send_open(tg_amqp_conn *conn)
{
    const tg_amqp_conn_config *config = &conn->config;
    /* Half of what we tolerate, as section 2.4.5 advises. */
    const uint64_t idle_ms = TG_MAX(config->idle_timeout_ns / 2 / TG_MILLISECOND, 1);
    tg_data_enter_list(conn->draft, TG_DESCRIPTOR_OPEN);
    pn_data_fill(conn->draft, "SSIH?I", config->container_id, config->hostname,
                 config->max_frame_size, UINT16_MAX, config->idle_timeout_ns > 0,
                 (uint32_t)TG_MIN(idle_ms, INT32_MAX));
    if (config->product)
        pn_data_fill(conn->draft, "nnnn{sSsS}", "product", config->product, "version",
                     config->version);
    tg_conn_send(conn, 0);
    conn->open_sent = true;
}

static void write_due_frames(tg_amqp_conn *conn)
{
    while (!tg_list_empty(&conn->due_links))
        tg_link_flush(TG_CONTAINER_OF(conn->due_links.next, tg_amqp_link, due));
    while (!tg_list_empty(&conn->due_sessions))
        tg_flow_send(TG_CONTAINER_OF(conn->due_sessions.next, tg_session, due), NULL);
}

static void send_close(tg_amqp_conn *conn, const tg_amqp_fault *fault)
{
    if (!conn->header_sent || conn->phase >= TG_CONN_CLOSING)
        return;
    if (!conn->open_sent)
        tg_conn_send_open(conn);
    write_due_frames(conn);
    tg_data_enter_list(conn->draft, TG_DESCRIPTOR_CLOSE);
    tg_conn_send_ending(conn, 0, fault);
}

static void cancel_timers(tg_amqp_conn *conn)
{
    tg_timer_cancel(conn->sched, &conn->heartbeat);
    tg_timer_cancel(conn->sched, &conn->linger);
    tg_timer_cancel(conn->sched, &conn->silence);
    tg_timer_cancel(conn->sched, &conn->close_wait);
    tg_timer_cancel(conn->sched, &conn->trim);
}

static void stop(tg_amqp_conn *conn, tg_conn_phase phase, const tg_error *error)
{
    conn->phase = phase;
    conn->error = *error;
    cancel_timers(conn);
    TG_LIST_EACH (node, &conn->sessions)
        tg_session_stop(TG_CONTAINER_OF(node, tg_session, node), error);
    tg_conn_flush_later(conn);
}

void tg_conn_end(tg_amqp_conn *conn, const tg_error *error)
{
    if (conn->phase != TG_CONN_OVER)
        stop(conn, TG_CONN_OVER, error);
}

void tg_conn_fail(tg_amqp_conn *conn, const char *condition, const char *format, ...)
{
    char what[256];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(what, sizeof what, format, arguments);
    va_end(arguments);
    send_close(conn, &(tg_amqp_fault){.condition = tg_bytes_of(condition),
                                      .description = tg_bytes_of(what)});
    tg_error error;
    tg_fail(&error, TG_ERROR_PROTOCOL, "the peer sent %s (%s)", what, condition);
    tg_conn_end(conn, &error);
}

void tg_amqp_conn_lost(tg_amqp_conn *conn, const tg_error *error)
{
    conn->out.len = 0;
    tg_error cause = error ? *error : (tg_error){TG_ERROR_NETWORK, "the connection was lost"};
    /* Many servers of other protocols, and of TLS, hang up on our header without a word. */
    if (conn->role == &tg_client_role && conn->phase == TG_CONN_SASL_HEADER &&
        cause.code != TG_ERROR_TLS)
        tg_fail(&cause, cause.code,
                "%s (no AMQP came back: check the port, and amqp:// or amqps://)", cause.text);
    else if (conn->peer.took_login && !conn->peer.has_opened)
        tg_fail(&cause, cause.code,
                "%s (the login was taken: check that the virtual host exists, and that the user "
                "may use it)",
                cause.text);
    tg_conn_end(conn, &cause);
}

void tg_amqp_conn_close(tg_amqp_conn *conn, const tg_amqp_fault *fault)
{
    if (conn->phase >= TG_CONN_CLOSING)
        return;
    const bool answerable = conn->phase >= TG_CONN_OPENING;
    send_close(conn, fault);
    conn->close_asked = true;
    stop(conn, answerable ? TG_CONN_CLOSING : TG_CONN_OVER,
         &(tg_error){TG_ERROR_NETWORK, "the connection was closed at this end"});
    if (answerable)
        tg_timer_after(conn->sched, &conn->close_wait, CLOSE_WAIT_NS);
}

static void on_close_unanswered(tg_timer *timer)
{
    tg_amqp_conn *conn = TG_CONTAINER_OF(timer, tg_amqp_conn, close_wait);
    conn->phase = TG_CONN_OVER;
    tg_conn_flush_later(conn);
}

void tg_conn_on_close(tg_amqp_conn *conn, const tg_amqp_fault *fault)
{
    tg_error error = {TG_ERROR_NETWORK, "the peer closed the connection"};
    if (fault->condition.data)
        error = tg_amqp_fault_error(fault);
    conn->peer.redirect = tg_amqp_fault_redirect(fault);
    send_close(conn, NULL);
    tg_conn_end(conn, &error);
}

void tg_conn_note_peer(tg_amqp_conn *conn, tg_fields open)
{
    tg_amqp_peer *peer = &conn->peer;
    peer->has_opened = true;
    const tg_bytes offered = tg_fields_encoded_after(&open, OPEN_OFFERED_CAPABILITIES);
    free(conn->peer_capabilities);
    conn->peer_capabilities = tg_bytes_dup(offered);
    peer->capabilities = (tg_bytes){conn->peer_capabilities, offered.len};
    const tg_value properties = tg_value_decode(
        tg_fields_encoded_after(&open, OPEN_PROPERTIES - OPEN_OFFERED_CAPABILITIES - 1));
    (void)tg_value_text(tg_value_find(properties, "product"), peer->product, sizeof peer->product);
    (void)tg_value_text(tg_value_find(properties, "version"), peer->version, sizeof peer->version);
}

const tg_amqp_peer *tg_amqp_conn_peer(const tg_amqp_conn *conn)
{
    return &conn->peer;
}

bool tg_amqp_symbols_have(tg_bytes encoded, const char *name)
{
    tg_value symbol = tg_value_decode(encoded);
    tg_items items = tg_value_items(symbol);
    do {
        if (tg_value_is_text(symbol) && tg_bytes_is(symbol.bytes, name))
            return true;
    } while (tg_items_next(&items, &symbol));
    return false;
}

void tg_conn_on_open(tg_amqp_conn *conn)
{
    bool has_frame_size;
    bool has_channel_max;
    uint32_t frame_size;
    uint16_t channel_max;
    uint32_t idle_ms;
    pn_data_scan(conn->decoded, "D.[..?I?HI]", &has_frame_size, &frame_size, &has_channel_max,
                 &channel_max, &idle_ms);
    if (has_frame_size && frame_size < TG_FRAME_SMALLEST_LIMIT) {
        tg_conn_fail(conn, "amqp:invalid-field", "a max-frame-size of %u, below the least of %d",
                     frame_size, TG_FRAME_SMALLEST_LIMIT);
        return;
    }
    conn->peer_max_frame_size = has_frame_size ? frame_size : UINT32_MAX;
    conn->peer_channel_max = has_channel_max ? channel_max : UINT16_MAX;
    if (idle_ms > 0) {
        conn->heartbeat_ns = TG_MAX(idle_ms * TG_MILLISECOND / 2, SHORTEST_HEARTBEAT_NS);
        tg_timer_after(conn->sched, &conn->heartbeat, conn->heartbeat_ns);
    }
    if (!conn->open_sent)
        tg_conn_send_open(conn);
    conn->phase = TG_CONN_OPEN;
    conn->confirming = conn->config.confirm_open && tg_session_begin(conn, NULL);
    if (!conn->confirming && conn->events->opened)
        conn->events->opened(conn->context);
}

static void on_linger_over(tg_timer *timer)
{
    tg_conn_flush_later(TG_CONTAINER_OF(timer, tg_amqp_conn, linger));
}

void tg_conn_flush_unhurried(tg_amqp_conn *conn)
{
    const uint64_t due_ns = conn->last_output_ns + conn->config.accept_linger_ns;
    if (due_ns <= conn->sched->now_ns)
        tg_conn_flush_later(conn);
    else if (!tg_timer_is_set(&conn->linger))
        tg_timer_at(conn->sched, &conn->linger, due_ns);
}

static void on_heartbeat_due(tg_timer *timer)
{
    tg_amqp_conn *conn = TG_CONTAINER_OF(timer, tg_amqp_conn, heartbeat);
    if (conn->sched->now_ns - conn->last_output_ns >= conn->heartbeat_ns) {
        tg_put_frame_header((uint8_t *)tg_buf_reserve(&conn->out, TG_FRAME_HEADER_SIZE),
                            TG_FRAME_HEADER_SIZE, TG_FRAME_AMQP, 0);
        conn->out.len += TG_FRAME_HEADER_SIZE;
        conn->last_output_ns = conn->sched->now_ns;
        tg_conn_flush_later(conn);
    }
    tg_timer_at(conn->sched, timer, conn->last_output_ns + conn->heartbeat_ns);
}

/* The last part of the idle timeout is timed separately. If this process was paused, it then gets
 * to read the input that piled up before it declares the peer silent. */
static void on_silence_check(tg_timer *timer)
{
    tg_amqp_conn *conn = TG_CONTAINER_OF(timer, tg_amqp_conn, silence);
    const uint64_t timeout_ns = conn->config.idle_timeout_ns;
    const uint64_t grace_ns = TG_MIN(timeout_ns / 4, 5 * TG_SECOND);
    const uint64_t silent_ns = conn->sched->now_ns - conn->last_input_ns;
    if (silent_ns < timeout_ns - grace_ns) {
        tg_timer_after(conn->sched, timer, timeout_ns - grace_ns - silent_ns);
    } else if (!conn->last_chance) {
        conn->last_chance = true;
        tg_timer_after(conn->sched, timer, grace_ns);
    } else {
        tg_error error;
        tg_fail(&error, TG_ERROR_TIMEOUT, "the peer has been silent for %s",
                tg_wait_text(silent_ns).text);
        send_close(conn, &(tg_amqp_fault){.condition = TG_LITERAL(TG_LIMIT_EXCEEDED),
                                          .description = TG_LITERAL("idle timeout expired")});
        tg_conn_end(conn, &error);
    }
}

void tg_conn_trim_later(tg_amqp_conn *conn, const tg_buf *scratch, size_t used)
{
    if (scratch->capacity > TG_CONN_SCRATCH_KEEP &&
        (used > scratch->capacity / 4 || !tg_timer_is_set(&conn->trim)))
        tg_timer_after(conn->sched, &conn->trim, TRIM_AFTER_NS);
}

static void on_trim_due(tg_timer *timer)
{
    tg_amqp_conn *conn = TG_CONTAINER_OF(timer, tg_amqp_conn, trim);
    tg_buf *const scratch[] = {&conn->out, &conn->straddler, &conn->spare_payload};
    for (size_t i = 0; i < TG_COUNT_OF(scratch); i++) {
        if (scratch[i]->len == 0)
            tg_buf_reset(scratch[i], TG_CONN_SCRATCH_KEEP);
    }
}

static void hand_over_output(tg_amqp_conn *conn)
{
    const size_t size = conn->out.len;
    if (conn->config.trace && conn->header_sent) {
        for (size_t at = conn->preamble_size; at < size;) {
            const tg_bytes frame = {conn->out.data + at,
                                    tg_amqp_load32((const uint8_t *)conn->out.data + at)};
            conn->config.trace(conn->context, true, frame);
            at += frame.len;
        }
    }
    conn->preamble_size = 0;
    conn->last_output_ns = conn->sched->now_ns;
    conn->events->output(conn->context, &conn->out);
    tg_conn_trim_later(conn, &conn->out, size);
}

static void on_end_of_turn(tg_task *task)
{
    tg_amqp_conn *conn = TG_CONTAINER_OF(task, tg_amqp_conn, flush);
    /* Other tasks may add output, so they run first. Yields only once, since another connection's
     * flush may be yielding to this one. */
    conn->flush_yielded = !conn->flush_yielded && !tg_list_empty(&conn->sched->tasks);
    if (conn->flush_yielded) {
        tg_conn_flush_later(conn);
        return;
    }
    tg_timer_cancel(conn->sched, &conn->linger);
    tg_link_reap(conn, true);
    write_due_frames(conn);
    if (conn->out.len > 0)
        hand_over_output(conn);
    if (conn->phase == TG_CONN_OVER && !tg_list_linked(&task->node)) {
        const tg_error error = conn->error;
        cancel_timers(conn);
        conn->events->closed(conn->context, conn->close_asked ? NULL : &error);
    }
}

tg_amqp_conn *tg_conn_new(tg_sched *sched, const tg_amqp_conn_config *config,
                          const tg_conn_role *role, const tg_amqp_conn_events *events,
                          void *context)
{
    tg_amqp_conn *conn = TG_NEW(tg_amqp_conn);
    *conn = (tg_amqp_conn){
        .config = *config,
        .role = role,
        .sched = sched,
        .events = events,
        .context = context,
        .flush.run = on_end_of_turn,
        .name_prefix = tg_random_next(&sched->random),
        .peer_max_frame_size = TG_FRAME_SMALLEST_LIMIT,
        .last_input_ns = sched->now_ns,
        .linger.fire = on_linger_over,
        .heartbeat.fire = on_heartbeat_due,
        .silence.fire = on_silence_check,
        .close_wait.fire = on_close_unanswered,
        .trim.fire = on_trim_due,
        .decoded = tg_amqp_data_new(),
        .draft = tg_amqp_data_new(),
    };
    tg_amqp_conn_config *own = &conn->config;
    if (!own->container_id)
        own->container_id = "tripgate";
    const char **const strings[] = {&own->container_id, &own->hostname, &own->user,
                                    &own->password,     &own->product,  &own->version};
    for (size_t i = 0; i < TG_COUNT_OF(strings); i++) {
        if (*strings[i])
            *strings[i] = conn->strings[i] = tg_strdup(*strings[i]);
    }
    if (own->max_frame_size == 0)
        own->max_frame_size = DEFAULT_MAX_FRAME_SIZE;
    own->max_frame_size = TG_MAX(own->max_frame_size, TG_FRAME_SMALLEST_LIMIT);
    if (own->session_window == 0 || own->session_window > TG_SESSION_WINDOW_MAX)
        own->session_window = TG_SESSION_WINDOW_MAX;

    tg_list_init(&conn->due_links);
    tg_list_init(&conn->due_sessions);
    tg_list_init(&conn->dead_links);
    tg_list_init(&conn->sessions);
    tg_id_table_init(&conn->by_channel);
    tg_id_table_init(&conn->by_own_channel);
    if (own->idle_timeout_ns > 0)
        on_silence_check(&conn->silence);
    return conn;
}

void tg_amqp_conn_free(tg_amqp_conn *conn)
{
    if (!conn)
        return;
    TG_LIST_EACH (node, &conn->sessions)
        tg_session_free(TG_CONTAINER_OF(node, tg_session, node));
    tg_link_reap(conn, false);
    cancel_timers(conn);
    tg_task_cancel(&conn->flush);
    tg_id_table_fini(&conn->by_channel);
    tg_id_table_fini(&conn->by_own_channel);
    tg_buf_fini(&conn->channels.returned);
    tg_buf_fini(&conn->out);
    tg_buf_fini(&conn->straddler);
    tg_buf_fini(&conn->spare_payload);
    free(conn->peer_capabilities);
    pn_data_free(conn->decoded);
    pn_data_free(conn->draft);
    for (size_t i = 0; i < TG_COUNT_OF(conn->strings); i++)
        free(conn->strings[i]);
    free(conn);
}

bool tg_amqp_conn_is_open(const tg_amqp_conn *conn)
{
    return conn->phase == TG_CONN_OPEN;
}
