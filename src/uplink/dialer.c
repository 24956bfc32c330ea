#include "uplink/dialer.h"

#include "base/secret.h"
#include "uplink/broker_client.h"
#include "uplink/itinerary.h"
#include "uplink/reread.h"

#include <inttypes.h>
#include <stdio.h>

/* A worker polls for the end of a token fetch. If the fetching thread sent mail instead, it would
 * hold a pointer to a loop that may be freed meanwhile. Tokens are fetched about once an hour, so
 * polling costs little. */
#define TOKEN_POLL_NS (10 * TG_MILLISECOND)

struct tg_dialer {
    const tg_dialer_config *config;
    tg_destination destination;
    tg_credential *credential; /* NULL unless Entra is used */
};

struct tg_uplink {
    tg_amqp_transport transport;
    tg_dialer *dialer;
    tg_loop *loop;
    tg_log *log;
    tg_broker_client client;
    tg_itinerary itinerary;
    tg_destination *latest; /* as the secret files were last read; NULL to use the dialer's */
    tg_reread *reread;      /* or NULL */
    bool dials_when_read;
    tg_stream *stream;
    tg_token_order token_order;
    tg_timer token_poll;
    char container_id[32];
};

static bool choose_credential(tg_dialer *dialer, tg_error *error)
{
    const tg_destination *destination = &dialer->destination;
    const tg_dialer_config *config = dialer->config;
    if (!destination->service_bus || destination->sas.key || destination->sas.signature) {
        const char *flag = tg_credential_flag_given(&config->entra);
        return !flag || config->lends_entra ||
               tg_fail(error, TG_ERROR_INVALID, "%s is for Microsoft Entra, but %s", flag,
                       destination->service_bus
                           ? "--connection-string has a key of its own; use --namespace"
                           : "--url is not Service Bus; use --namespace");
    }
    if (!destination->secure && !tg_host_is_loopback(destination->hosts[0].endpoint.host))
        return tg_fail(
            error, TG_ERROR_INVALID,
            "--connection-string: with UseDevelopmentEmulator and no SharedAccessKey, an "
            "Entra token would cross the network without TLS");
    const tg_token_path path = {.proxy = config->proxy ? &destination->proxy : NULL,
                                .proxy_file = config->proxy_file,
                                .ca_file = config->tls.ca_file};
    dialer->credential = tg_credential_new(&config->entra, &path, error);
    if (!dialer->credential && config->connection_string)
        tg_fail(error, error->code,
                "--connection-string has no SharedAccessKey, so Entra is used: %s", error->text);
    return dialer->credential != NULL;
}

tg_dialer *tg_dialer_new(const tg_dialer_config *config, tg_error *error)
{
    tg_dialer *dialer = TG_NEW(tg_dialer);
    dialer->config = config;
    tg_error cause;
    if (tg_destination_init(&dialer->destination, config, &cause) &&
        choose_credential(dialer, &cause))
        return dialer;
    if (error)
        *error = cause;
    tg_dialer_free(dialer);
    return NULL;
}

void tg_dialer_free(tg_dialer *dialer)
{
    if (!dialer)
        return;
    tg_credential_free(dialer->credential);
    tg_destination_fini(&dialer->destination);
    free(dialer);
}

bool tg_dialer_is_service_bus(const tg_dialer *dialer)
{
    return dialer->destination.service_bus;
}

const char *tg_dialer_peer(const tg_dialer *dialer)
{
    return dialer->destination.peer;
}

const char *tg_dialer_entity(const tg_dialer *dialer)
{
    return dialer->destination.sas.entity;
}

static void on_connected(void *context)
{
    const tg_uplink *uplink = context;
    tg_amqp_client_transport_connected(uplink->client.amqp);
}

static void on_data(void *context, tg_bytes bytes)
{
    const tg_uplink *uplink = context;
    tg_amqp_client_transport_data(uplink->client.amqp, bytes);
}

static void on_closed(void *context, const tg_error *error)
{
    static const tg_error hung_up = {TG_ERROR_NETWORK, "the broker closed the connection"};
    tg_uplink *uplink = context;
    uplink->stream = NULL;
    tg_amqp_client_transport_lost(uplink->client.amqp, error ? error : &hung_up);
}

static void open_stream(tg_uplink *uplink)
{
    static const tg_stream_events events = {
        .connected = on_connected, .data = on_data, .closed = on_closed};
    const tg_itinerary *itinerary = &uplink->itinerary;
    uplink->dials_when_read = false;
    uplink->stream = tg_stream_dial(
        uplink->loop, &itinerary->destination->hosts[itinerary->host].endpoint, &events, uplink);
}

static void on_reread(void *context, tg_destination *destination, const tg_error *error)
{
    tg_uplink *uplink = context;
    uplink->reread = NULL;
    if (destination) {
        tg_destination_free(uplink->latest);
        uplink->itinerary.destination = uplink->latest = destination;
        if (uplink->client.cbs)
            tg_sb_cbs_set_key(uplink->client.cbs, destination->sas.key_name, destination->sas.key,
                              destination->sas.signature);
    } else {
        tg_log_write(uplink->log, TG_LOG_WARNING, "reread_failed",
                     "Keeping the credentials that were last read: %s", error->text);
    }
    if (uplink->dials_when_read)
        open_stream(uplink);
}

static void reread_files(void *context)
{
    tg_uplink *uplink = context;
    const tg_dialer *dialer = uplink->dialer;
    if (!uplink->reread && tg_destination_has_files(dialer->config))
        uplink->reread =
            tg_reread_start(uplink->loop, dialer->config, &dialer->destination, on_reread, uplink);
}

static void dial(tg_amqp_transport *transport)
{
    tg_uplink *uplink = TG_CONTAINER_OF(transport, tg_uplink, transport);
    reread_files(uplink);
    uplink->dials_when_read = true;
    if (!uplink->reread)
        open_stream(uplink);
}

static void send_bytes(tg_amqp_transport *transport, tg_buf *bytes)
{
    tg_uplink *uplink = TG_CONTAINER_OF(transport, tg_uplink, transport);
    if (uplink->stream)
        tg_buf_move(tg_stream_output(uplink->stream), bytes);
    else
        bytes->len = 0;
}

static void hang_up(tg_amqp_transport *transport)
{
    tg_uplink *uplink = TG_CONTAINER_OF(transport, tg_uplink, transport);
    uplink->dials_when_read = false;
    if (uplink->stream)
        tg_stream_close(uplink->stream);
    uplink->stream = NULL;
}

static void poll_token(tg_timer *timer)
{
    tg_uplink *uplink = TG_CONTAINER_OF(timer, tg_uplink, token_poll);
    tg_token_order *order = &uplink->token_order;
    if (!tg_credential_poll(uplink->dialer->credential, order)) {
        tg_timer_after(tg_loop_sched(uplink->loop), timer, TOKEN_POLL_NS);
        return;
    }
    if (!order->token.text) {
        const tg_error error = order->error;
        tg_sb_cbs_fetched(uplink->client.cbs, NULL, &error);
        return;
    }
    if (order->error.code != 0)
        tg_log_write(uplink->log, TG_LOG_WARNING, "token_fetch_failed",
                     "keeping the present token: %s", order->error.text);
    char *text = order->token.text;
    tg_sb_cbs_fetched(uplink->client.cbs,
                      &(tg_sb_token){text, order->token.expiry_ms, order->serial}, NULL);
    tg_secret_free(text);
}

static void fetch_token(void *context, uint64_t refused)
{
    tg_uplink *uplink = context;
    uplink->token_order = (tg_token_order){.refused = refused};
    tg_timer_after(tg_loop_sched(uplink->loop), &uplink->token_poll, 0);
}

tg_uplink *tg_uplink_new(tg_dialer *dialer, tg_loop *loop, tg_log *log,
                         void (*changed)(void *context, const tg_error *error), void *context)
{
    const tg_dialer_config *config = dialer->config;
    const tg_destination *destination = &dialer->destination;
    tg_uplink *uplink = TG_NEW(tg_uplink);
    *uplink = (tg_uplink){.transport = {.dial = dial, .send = send_bytes, .hang_up = hang_up},
                          .dialer = dialer,
                          .loop = loop,
                          .log = log,
                          .token_poll.fire = poll_token};
    (void)snprintf(uplink->container_id, sizeof uplink->container_id, "tripgate-%016" PRIx64,
                   tg_random_seed());
    tg_itinerary_init(&uplink->itinerary, destination, config->virtual_host, log);
    const tg_amqp_client_config client = {
        .sched = tg_loop_sched(loop),
        .log = log,
        .transport = &uplink->transport,
        .guide = &uplink->itinerary.guide,
        .conn.container_id = uplink->container_id,
        .peer = uplink->itinerary.peer,
        .changed = changed,
        .context = context,
    };
    const tg_sb_cbs_config tokens = {
        .authority = destination->authority,
        .key_name = destination->sas.key_name,
        .key = destination->sas.key,
        .signature = destination->sas.signature,
        .fetch = dialer->credential ? fetch_token : NULL,
        .denied = reread_files,
        .context = uplink,
    };
    tg_broker_client_init(&uplink->client, config, client,
                          destination->service_bus ? &tokens : NULL);
    return uplink;
}

void tg_uplink_free(tg_uplink *uplink)
{
    if (!uplink)
        return;
    tg_timer_cancel(tg_loop_sched(uplink->loop), &uplink->token_poll);
    tg_broker_client_fini(&uplink->client);
    tg_reread_cancel(uplink->reread);
    tg_itinerary_fini(&uplink->itinerary);
    tg_destination_free(uplink->latest);
    free(uplink);
}

tg_amqp_client *tg_uplink_client(tg_uplink *uplink)
{
    return uplink->client.amqp;
}

int64_t tg_uplink_token_expiry_ms(const tg_uplink *uplink)
{
    return uplink->client.cbs ? tg_sb_cbs_expiry_ms(uplink->client.cbs) : 0;
}
