/* What the TLS settings share with the connections made from them. Internal to io/. Any thread. */
#ifndef TG_IO_TLS_INTERNAL_H
#define TG_IO_TLS_INTERNAL_H

#include "io/tls.h"

#include <openssl/ssl.h>

struct tg_tls {
    SSL_CTX *context;
};

/* What clients and servers share: versions, ciphers and the files. The caller must turn on
 * verification of the peer. */
TG_MUST_USE tg_tls *tg_tls_new(const SSL_METHOD *method, const tg_tls_config *config,
                               tg_error *error);

/* The text of this thread's oldest OpenSSL error. Empties the queue. */
const char *tg_tls_take_reason(void);

#endif
