/* TLS 1.2+ settings on OpenSSL. Once made, they may be shared by every thread. */
#ifndef TG_IO_TLS_H
#define TG_IO_TLS_H

#include "base/base.h"

typedef struct tg_tls tg_tls;

/* PEM files; any may be NULL. */
typedef struct tg_tls_config {
    char *ca_file;   /* authorities to trust, instead of the system's */
    char *cert_file; /* our chain */
    char *key_file;  /* its key, if that is not in `cert_file` */
} tg_tls_config;

/* A client always verifies the chain and the name. NULL if a file is unusable. */
TG_MUST_USE tg_tls *tg_tls_new_client(const tg_tls_config *config, tg_error *error);

/* Streams that were made with these settings keep working. NULL is allowed. */
void tg_tls_free(tg_tls *tls);

#endif
