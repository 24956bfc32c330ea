#include "base/bytes.h"
#include "io/tls_internal.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/err.h>
#include <stdlib.h>
#include <unistd.h>

const char *tg_tls_take_reason(void)
{
    const char *reason = ERR_reason_error_string(ERR_peek_error());
    ERR_clear_error();
    return reason ? reason : "no reason given";
}

/* Without this, OpenSSL would ask for a passphrase at the terminal. Its callback type fixes the
 * parameters. */
// NOLINTNEXTLINE(readability-non-const-parameter)
static int refuse_passphrase(char *passphrase, int size, int writing, void *asked)
{
    (void)passphrase, (void)size, (void)writing;
    if (asked)
        *(bool *)asked = true;
    return -1;
}

static bool check_readable(const char *what, const char *path, tg_error *error)
{
    return !path || faccessat(AT_FDCWD, path, R_OK, AT_EACCESS) == 0 ||
           tg_fail(error, TG_ERROR_TLS, "cannot read the %s file %s: %s", what, path,
                   tg_errno_text(errno));
}

static bool load_trust(SSL_CTX *context, const char *ca_file, tg_error *error)
{
    /* Whatever the file holds is trusted, an intermediate authority too. */
    X509_VERIFY_PARAM_set_flags(SSL_CTX_get0_param(context), X509_V_FLAG_PARTIAL_CHAIN);
    return SSL_CTX_load_verify_file(context, ca_file) ||
           tg_fail(error, TG_ERROR_TLS, "the CA file %s holds no PEM certificate (%s)", ca_file,
                   tg_tls_take_reason());
}

static bool load_identity(SSL_CTX *context, const tg_tls_config *config, tg_error *error)
{
    const char *cert_file = config->cert_file;
    const char *key_file = config->key_file ? config->key_file : cert_file;
    /* The key goes first: a certificate then drops a key that is not its own, whereas the other
     * order reports a mismatch in several ways. */
    bool encrypted = false;
    SSL_CTX_set_default_passwd_cb_userdata(context, &encrypted);
    const bool has_key = SSL_CTX_use_PrivateKey_file(context, key_file, SSL_FILETYPE_PEM) == 1;
    SSL_CTX_set_default_passwd_cb_userdata(context, NULL);
    if (encrypted)
        return tg_fail(error, TG_ERROR_TLS,
                       "the key in %s needs a passphrase: give a key that is not encrypted",
                       key_file);
    ERR_clear_error();
    if (SSL_CTX_use_certificate_chain_file(context, cert_file) != 1)
        return tg_fail(error, TG_ERROR_TLS, "the file %s holds no usable PEM certificate (%s)",
                       cert_file, tg_tls_take_reason());
    if (!has_key)
        return tg_fail(error, TG_ERROR_TLS, "the file %s holds no PEM private key", key_file);
    return SSL_CTX_check_private_key(context) == 1 ||
           tg_fail(error, TG_ERROR_TLS, "the key in %s does not match the certificate in %s",
                   key_file, cert_file);
}

/* With forward secrecy, and the cheapest per byte on any server processor. */
static bool is_preferred(const SSL_CIPHER *cipher)
{
    const int exchange = SSL_CIPHER_get_kx_nid(cipher);
    return SSL_CIPHER_get_cipher_nid(cipher) == NID_aes_128_gcm &&
           (exchange == NID_kx_any || exchange == NID_kx_ecdhe);
}

/* The system's policy says which ciphers are allowed; we only change their order. */
static bool order_ciphers(SSL_CTX *context)
{
    const STACK_OF(SSL_CIPHER) *allowed = SSL_CTX_get_ciphers(context);
    tg_buf tls12 = {0}, tls13 = {0};
    for (int pass = 0; pass < 2; pass++) {
        for (int i = 0; i < sk_SSL_CIPHER_num(allowed); i++) {
            const SSL_CIPHER *cipher = sk_SSL_CIPHER_value(allowed, i);
            tg_buf *list = SSL_CIPHER_get_kx_nid(cipher) == NID_kx_any ? &tls13 : &tls12;
            if (is_preferred(cipher) == (pass == 0))
                tg_buf_printf(list, "%s%s", list->len > 0 ? ":" : "", SSL_CIPHER_get_name(cipher));
        }
    }
    const bool ordered = (!tls13.data || SSL_CTX_set_ciphersuites(context, tls13.data)) &&
                         (!tls12.data || SSL_CTX_set_cipher_list(context, tls12.data));
    tg_buf_fini(&tls12);
    tg_buf_fini(&tls13);
    return ordered;
}

static bool configure(SSL_CTX *context, const tg_tls_config *config, tg_error *error)
{
    if (!context || !order_ciphers(context))
        return tg_fail(error, TG_ERROR_TLS, "cannot set up TLS: %s", tg_tls_take_reason());
    /* The system's configuration may ask for more. */
    if (SSL_CTX_get_min_proto_version(context) < TLS1_2_VERSION)
        SSL_CTX_set_min_proto_version(context, TLS1_2_VERSION);
    SSL_CTX_set_options(context, SSL_OP_NO_RENEGOTIATION | SSL_OP_NO_TICKET);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    SSL_CTX_set_default_passwd_cb(context, refuse_passphrase);

    if (!config->cert_file && config->key_file)
        return tg_fail(error, TG_ERROR_TLS, "a key file needs a certificate file");
    return check_readable("CA", config->ca_file, error) &&
           check_readable("certificate", config->cert_file, error) &&
           check_readable("key", config->key_file, error) &&
           (!config->ca_file || load_trust(context, config->ca_file, error)) &&
           (!config->cert_file || load_identity(context, config, error));
}

tg_tls *tg_tls_new(const SSL_METHOD *method, const tg_tls_config *config, tg_error *error)
{
    ERR_clear_error();
    tg_tls *tls = TG_NEW(tg_tls);
    tls->context = SSL_CTX_new(method);
    const bool usable = configure(tls->context, config, error);
    ERR_clear_error();
    if (usable)
        return tls;
    tg_tls_free(tls);
    return NULL;
}

tg_tls *tg_tls_new_client(const tg_tls_config *config, tg_error *error)
{
    tg_tls *tls = tg_tls_new(TLS_client_method(), config, error);
    if (!tls)
        return NULL;
    SSL_CTX_set_verify(tls->context, SSL_VERIFY_PEER, NULL);
    if (config->ca_file || SSL_CTX_set_default_verify_paths(tls->context)) {
        ERR_clear_error();
        return tls;
    }
    tg_fail(error, TG_ERROR_TLS, "cannot load the system's certificate authorities: %s",
            tg_tls_take_reason());
    tg_tls_free(tls);
    return NULL;
}

void tg_tls_free(tg_tls *tls)
{
    if (!tls)
        return;
    SSL_CTX_free(tls->context);
    free(tls);
}
