/* Where the broker is and who we are to it, from whichever option names it. Any thread that may
 * block. */
#ifndef TG_UPLINK_DESTINATION_H
#define TG_UPLINK_DESTINATION_H

#include "base/url.h"
#include "servicebus/connection_string.h"
#include "uplink/dialer.h"

enum {
    TG_ROUTE_HOSTS_MAX = 16
};

/* One node of the broker. */
typedef struct tg_destination_host {
    tg_endpoint endpoint;
    char *peer; /* HOST:PORT */
    tg_url url;
} tg_destination_host;

/* Owns its strings. */
typedef struct tg_destination {
    tg_destination_host hosts[TG_ROUTE_HOSTS_MAX];
    size_t host_count;
    char *peer;                    /* every HOST:PORT, with commas */
    const char *const *mechanisms; /* of SASL, the best first */
    char *user, *password;         /* for PLAIN, or NULL */
    bool secure;
    bool service_bus;
    char *authority;             /* Service Bus: the HOST[:PORT] that tokens name */
    tg_sb_connection_string sas; /* all zeroes without a connection string */

    /* What the endpoints point into. */
    tg_url proxy;
    char *proxy_credentials;
    tg_tls *own_tls; /* NULL without TLS, or if they borrow another destination's */
} tg_destination;

/* An error names the option at fault and quotes no secret. Call tg_destination_fini() after a
 * failure too.
 */
TG_MUST_USE bool tg_destination_init(tg_destination *destination, const tg_dialer_config *config,
                                     tg_error *error);
void tg_destination_fini(tg_destination *destination);

/* Whether a secret or a certificate comes from a file, and so may have changed since. */
bool tg_destination_has_files(const tg_dialer_config *config);

/* As tg_destination_init(), with what those files hold now. It fails unless they lead to the same
 * broker as `first`, which must outlive the destination. */
TG_MUST_USE bool tg_destination_init_again(tg_destination *destination,
                                           const tg_dialer_config *config,
                                           const tg_destination *first, tg_error *error);

#endif
