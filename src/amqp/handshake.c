/* What comes before the open: protocol headers and SASL (sections 2.2 and 5.3). */
#include "amqp/engine.h"
#include "base/secret.h"

enum {
    TLS_ALERT = 0x15,
    TLS_HANDSHAKE = 0x16,
};

void tg_handshake_send_sasl_header(tg_amqp_conn *conn)
{
    tg_buf_append(&conn->out, TG_SASL_HEADER);
    tg_conn_flush_later(conn);
}

void tg_handshake_send_amqp_header(tg_amqp_conn *conn)
{
    tg_buf_append(&conn->out, TG_AMQP_HEADER);
    conn->preamble_size = conn->out.len;
    conn->header_sent = true;
    tg_conn_flush_later(conn);
}

void tg_handshake_send_sasl_frame(tg_amqp_conn *conn)
{
    tg_frame_write(&conn->out, TG_FRAME_SASL, 0, conn->draft, SIZE_MAX);
    tg_conn_flush_later(conn);
}

static bool is_tls(tg_bytes header)
{
    return header.data[0] == TLS_ALERT || header.data[0] == TLS_HANDSHAKE;
}

static const char *describe_stranger(tg_bytes header)
{
    if (is_tls(header))
        return "speaks TLS, where plain AMQP was expected: use amqps://";
    if (tg_bytes_starts_with(header, "HTTP/") || tg_bytes_starts_with(header, "GET ") ||
        tg_bytes_starts_with(header, "POST "))
        return "speaks HTTP, not AMQP: check the port";
    if (tg_bytes_equal(header, TG_LITERAL("AMQP\0\0\11\1")))
        return "speaks AMQP 0-9-1, not 1.0 (RabbitMQ 3 needs its rabbitmq_amqp1_0 plugin)";
    if (tg_bytes_equal(header, TG_LITERAL("AMQP\2\1\0\0")))
        return "asks for TLS: use amqps://";
    if (tg_bytes_equal(header, TG_AMQP_HEADER))
        return "does not use SASL";
    if (tg_bytes_starts_with(header, "AMQP"))
        return "speaks another version of AMQP than 1.0";
    return "does not speak AMQP: check the port";
}

void tg_handshake_refuse_header(tg_amqp_conn *conn, tg_bytes header)
{
    tg_error error;
    tg_fail(&error, TG_ERROR_PROTOCOL, "the peer %s", describe_stranger(header));
    tg_conn_end(conn, &error);
}

void tg_handshake_on_header(tg_amqp_conn *conn, tg_bytes header)
{
    /* A TLS alert is shorter than a header and nothing follows it, so do not wait for more. */
    if (header.len == TG_SASL_HEADER.len || is_tls(header))
        conn->role->on_header(conn, header);
}

static void on_header(tg_amqp_conn *conn, tg_bytes header)
{
    if (conn->phase == TG_CONN_SASL_HEADER && tg_bytes_equal(header, TG_SASL_HEADER))
        conn->phase = TG_CONN_SASL_START;
    else if (conn->phase == TG_CONN_AMQP_HEADER && tg_bytes_equal(header, TG_AMQP_HEADER))
        conn->phase = TG_CONN_OPENING;
    else
        tg_handshake_refuse_header(conn, header);
}

static const char *const *usable_mechanisms(const tg_amqp_conn *conn)
{
    static const char *const plain[] = {"PLAIN", NULL}, *const anonymous[] = {"ANONYMOUS", NULL};
    return conn->config.mechanisms ? conn->config.mechanisms
           : conn->config.user     ? plain
                                   : anonymous;
}

static bool shows_certificate(const tg_amqp_conn *conn)
{
    return tg_bytes_is(tg_bytes_of(usable_mechanisms(conn)[0]), "EXTERNAL");
}

static void send_init(tg_amqp_conn *conn, const char *mechanism)
{
    const tg_amqp_conn_config *config = &conn->config;
    tg_buf response = {0};
    if (config->user) /* RFC 4616 */
        tg_buf_printf(&response, "%c%s%c%s", 0, config->user, 0,
                      config->password ? config->password : "");
    else /* For EXTERNAL, an empty response asks for the certificate's own identity (RFC 4422). */
        tg_buf_printf(&response, "%s", shows_certificate(conn) ? "" : "anonymous");
    tg_data_enter_list(conn->draft, TG_DESCRIPTOR_SASL_INIT);
    pn_data_fill(conn->draft, "szS", mechanism, response.len, response.data, config->hostname);
    tg_handshake_send_sasl_frame(conn);
    tg_secret_buf_fini(&response);
    conn->phase = TG_CONN_SASL_OUTCOME;
}

static void refuse_offer(tg_amqp_conn *conn, tg_bytes offer)
{
    tg_buf names = {0};
    tg_value name = tg_value_decode(offer);
    tg_items items = tg_value_items(name);
    do {
        if (tg_value_is_text(name))
            tg_buf_printf(&names, "%s%.*s", names.len > 0 ? ", " : "", TG_BYTES_ARGS(name.bytes));
    } while (tg_items_next(&items, &name));
    const char *why = conn->config.user ? "a user and a password" : "no user was given";
    if (shows_certificate(conn))
        why = "a client certificate and no user: enable it there, or give --user or --anonymous";
    tg_error error;
    tg_fail(&error, TG_ERROR_CREDENTIALS, "the broker does not offer SASL %s (%s); it offers: %s",
            usable_mechanisms(conn)[0], why, names.len > 0 ? names.data : "nothing");
    tg_buf_fini(&names);
    tg_conn_end(conn, &error);
}

static void on_mechanisms(tg_amqp_conn *conn, tg_bytes offer)
{
    const char *const *mechanism = usable_mechanisms(conn);
    while (*mechanism && !tg_amqp_symbols_have(offer, *mechanism))
        mechanism++;
    if (*mechanism)
        send_init(conn, *mechanism);
    else
        refuse_offer(conn, offer);
}

static void on_outcome(tg_amqp_conn *conn)
{
    bool has_code;
    uint8_t code;
    pn_data_scan(conn->decoded, "D.[?B]", &has_code, &code);
    if (!has_code) {
        tg_conn_fail(conn, TG_DECODE_ERROR, "a SASL outcome with no code");
        return;
    }
    if (code == TG_SASL_OK) {
        conn->peer.took_login = true;
        conn->phase = TG_CONN_AMQP_HEADER;
        tg_handshake_send_amqp_header(conn);
        tg_conn_send_open(conn);
        return;
    }
    tg_error error;
    if (code != TG_SASL_REFUSED)
        tg_fail(&error, TG_ERROR_BROKER, "the broker could not check the login (SASL code %u)",
                code);
    else if (conn->config.user)
        tg_fail(&error, TG_ERROR_CREDENTIALS,
                "the broker refused the login: wrong user name or password for \"%s\"",
                conn->config.user);
    else if (shows_certificate(conn))
        tg_fail(&error, TG_ERROR_CREDENTIALS,
                "the broker refused the login: it has no user for the client certificate");
    else
        tg_fail(&error, TG_ERROR_CREDENTIALS,
                "the broker refused an anonymous login: it needs a user and a password");
    tg_conn_end(conn, &error);
}

static bool on_sasl(tg_amqp_conn *conn, tg_fields fields)
{
    const bool starting = conn->phase == TG_CONN_SASL_START;
    if (starting && fields.descriptor == TG_DESCRIPTOR_SASL_MECHANISMS)
        on_mechanisms(conn, tg_fields_encoded(&fields));
    else if (!starting && fields.descriptor == TG_DESCRIPTOR_SASL_OUTCOME)
        on_outcome(conn);
    else
        return false;
    return true;
}

const tg_conn_role tg_client_role = {.on_header = on_header, .on_sasl = on_sasl};

tg_amqp_conn *tg_amqp_conn_new(tg_sched *sched, const tg_amqp_conn_config *config,
                               const tg_amqp_conn_events *events, void *context)
{
    tg_amqp_conn *conn = tg_conn_new(sched, config, &tg_client_role, events, context);
    tg_handshake_send_sasl_header(conn);
    return conn;
}
