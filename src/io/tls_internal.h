/* What the TLS settings share with the connections made from them. Internal to io/. Any thread. */
#ifndef TG_IO_TLS_INTERNAL_H
#define TG_IO_TLS_INTERNAL_H

#include "io/tls.h"

#include <openssl/ssl.h>

struct tg_tls {
    SSL_CTX *context;
    BIO_METHOD *transport;
};

/* Connects OpenSSL to a layer's input and output. For BIO_meth_free(). */
BIO_METHOD *tg_tls_transport_new(void);

/* The text of this thread's oldest OpenSSL error. Empties the queue. */
const char *tg_tls_take_reason(void);

#endif
