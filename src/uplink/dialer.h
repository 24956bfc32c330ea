/* The way to the broker: its address, TLS and credentials, and a client for each loop. */
#ifndef TG_UPLINK_DIALER_H
#define TG_UPLINK_DIALER_H

#include "amqp/client.h"
#include "io/stream.h"
#include "uplink/credential.h"

/* As the options give it. Strings may be NULL. */
typedef struct tg_dialer_config {
    char *url;             /* amqp[s]://[USER:PASSWORD@]HOST[:PORT][,HOST[:PORT]]... */
    char *user, *password; /* instead of those in the URL */
    char *virtual_host;    /* the hostname in the AMQP open, if not the URL's */
    char *connection_string;
    char *namespace_host; /* Service Bus with Entra */
    bool anonymous;       /* even with a client certificate */
    bool websocket;
    char *proxy; /* http://[USER:PASSWORD@]HOST[:PORT] */
    char *url_file, *password_file, *connection_string_file, *proxy_file; /* to read again */
    tg_tls_config tls;
    uint64_t timeout_ns;
    uint64_t retry_delay_ns, retry_max_delay_ns;
    uint64_t idle_timeout_ns;
    uint64_t max_frame_size;
    uint64_t sas_lifetime_ns; /* of the tokens that a key signs; 0 is an hour */
    tg_credential_config entra;
    /* --handler-scope uses `entra` too, so Entra's options are no error for a broker that does
     * not. */
    bool lends_entra;
} tg_dialer_config;

/* Shared by every core. */
typedef struct tg_dialer tg_dialer;

/* Checks the configuration, which must outlive the dialer, and reads its files; it contacts nobody.
 * On failure, the error names the option at fault. Token fetches run on the CPUs that the calling
 * thread has. */
TG_MUST_USE tg_dialer *tg_dialer_new(const tg_dialer_config *config, tg_error *error);

/* Call it after freeing its uplinks and their loops' blocking pool, and before freeing the loops.
 * It cancels any token fetch. NULL is allowed. */
void tg_dialer_free(tg_dialer *dialer);

bool tg_dialer_is_service_bus(const tg_dialer *dialer);

/* "HOST:PORT", or several with commas, for people. */
const char *tg_dialer_peer(const tg_dialer *dialer);

/* The connection string's EntityPath, or NULL. */
const char *tg_dialer_entity(const tg_dialer *dialer);

/* One loop's client, with its stream and its tokens. Loop's thread only. */
typedef struct tg_uplink tg_uplink;

/* `changed` and `context` go into the client's configuration. */
tg_uplink *tg_uplink_new(tg_dialer *dialer, tg_loop *loop, tg_log *log,
                         void (*changed)(void *context, const tg_error *error), void *context);
void tg_uplink_free(tg_uplink *uplink);
tg_amqp_client *tg_uplink_client(tg_uplink *uplink);

/* When the first of its tokens expires, in Unix time; 0 if it has none. */
int64_t tg_uplink_token_expiry_ms(const tg_uplink *uplink);

#endif
