/* One TLS connection. OpenSSL reads from the receive buffer and writes to the send buffer. */
#include "io/layer.h"
#include "io/tls_internal.h"

#include <openssl/err.h>
#include <openssl/x509v3.h>
#include <pthread.h>
#include <stdlib.h>

enum {
    RECORD_OVERHEAD = 32 /* about; only for sizing a buffer */
};

typedef struct tls_layer {
    tg_layer layer;
    SSL *ssl;
    tg_bytes *input; /* during a read */
    bool heard_peer, certificate_requested, failed;
} tls_layer;

static tls_layer *tls_of(tg_layer *layer)
{
    return TG_CONTAINER_OF(layer, tls_layer, layer);
}

static int transport_read(BIO *bio, char *data, size_t size, size_t *length)
{
    const tls_layer *self = BIO_get_data(bio);
    BIO_clear_retry_flags(bio);
    if (!self->input || self->input->len == 0) {
        BIO_set_retry_read(bio);
        return 0;
    }
    const tg_bytes taken = tg_layer_take(self->input, size);
    memcpy(data, taken.data, taken.len);
    *length = taken.len;
    return 1;
}

static int transport_write(BIO *bio, const char *data, size_t size, size_t *length)
{
    const tls_layer *self = BIO_get_data(bio);
    tg_buf_append(self->layer.output, (tg_bytes){data, size});
    *length = size;
    return 1;
}

static long transport_control(BIO *bio, int command, long number, void *pointer)
{
    (void)bio, (void)number, (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

/* Connects OpenSSL to a layer's input and output. It is never freed, so that a stream can outlive
 * the settings that it was made from. */
static BIO_METHOD *transport_method;

static void make_transport_method(void)
{
    transport_method = BIO_meth_new(BIO_TYPE_SOURCE_SINK, "tripgate stream");
    TG_ASSERT(transport_method);
    BIO_meth_set_read_ex(transport_method, transport_read);
    BIO_meth_set_write_ex(transport_method, transport_write);
    BIO_meth_set_ctrl(transport_method, transport_control);
}

static const char *certificate_fault(long verdict)
{
    switch (verdict) {
    case X509_V_ERR_HOSTNAME_MISMATCH:
    case X509_V_ERR_IP_ADDRESS_MISMATCH:
        return "is for another name";
    case X509_V_ERR_CERT_HAS_EXPIRED:
        return "has expired";
    case X509_V_ERR_CERT_NOT_YET_VALID:
        return "is not valid yet, by this host's clock";
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT:
    case X509_V_ERR_UNABLE_TO_GET_ISSUER_CERT_LOCALLY:
    case X509_V_ERR_UNABLE_TO_VERIFY_LEAF_SIGNATURE:
    case X509_V_ERR_DEPTH_ZERO_SELF_SIGNED_CERT:
    case X509_V_ERR_SELF_SIGNED_CERT_IN_CHAIN:
        return "has an unknown issuer";
    default:
        return "is not acceptable";
    }
}

static bool is_about_certificate(int alert)
{
    return alert == SSL_AD_HANDSHAKE_FAILURE || alert == SSL_AD_CERTIFICATE_REQUIRED ||
           (alert >= SSL_AD_BAD_CERTIFICATE && alert <= SSL_AD_CERTIFICATE_UNKNOWN) ||
           alert == SSL_AD_UNKNOWN_CA || alert == SSL_AD_ACCESS_DENIED;
}

static void explain_failure(tls_layer *self, tg_error *error)
{
    self->failed = true;
    const long verdict = SSL_get_verify_result(self->ssl);
    const int code = ERR_GET_REASON(ERR_peek_error());
    const char *reason = tg_tls_take_reason();
    if (verdict != X509_V_OK)
        tg_fail(error, TG_ERROR_TLS, "the peer's certificate %s (%s)", certificate_fault(verdict),
                X509_verify_cert_error_string(verdict));
    else if (self->certificate_requested && is_about_certificate(code - SSL_AD_REASON_OFFSET))
        tg_fail(error, TG_ERROR_TLS, "the peer %s (%s)",
                SSL_get_certificate(self->ssl) ? "refused our client certificate"
                                               : "wants a client certificate",
                reason);
    else if (code == SSL_R_UNSUPPORTED_PROTOCOL || code == SSL_R_TLSV1_ALERT_PROTOCOL_VERSION)
        tg_fail(error, TG_ERROR_TLS, "the peer does not speak TLS 1.2 or newer (%s)", reason);
    else
        tg_fail(error, TG_ERROR_TLS, "%s failed: %s",
                self->layer.open ? "TLS" : "the TLS handshake", reason);
}

static tg_layer_status status_after(tls_layer *self, int result, tg_error *error)
{
    switch (SSL_get_error(self->ssl, result)) {
    case SSL_ERROR_WANT_READ:
        return self->input->len > 0 ? TG_LAYER_AGAIN : TG_LAYER_STARVED;
    case SSL_ERROR_ZERO_RETURN:
        if (self->layer.open)
            return TG_LAYER_ENDED;
        tg_fail(error, TG_ERROR_TLS, "the peer gave up on the TLS handshake");
        return TG_LAYER_FAILED;
    default:
        explain_failure(self, error);
        return TG_LAYER_FAILED;
    }
}

static tg_layer_status shake_hands(tls_layer *self, tg_error *error)
{
    if (!self->heard_peer) {
        self->heard_peer = true;
        const char record_type = self->input->data[0];
        if (record_type != SSL3_RT_HANDSHAKE && record_type != SSL3_RT_ALERT) {
            tg_fail(error, TG_ERROR_TLS, "the peer is not speaking TLS");
            return TG_LAYER_FAILED;
        }
    }
    const int result = SSL_do_handshake(self->ssl);
    if (result != 1)
        return status_after(self, result, error);
    const uint8_t *protocol;
    unsigned length;
    SSL_get0_alpn_selected(self->ssl, &protocol, &length);
    self->layer.protocol = (tg_bytes){(const char *)protocol, length};
    self->layer.open = true;
    return TG_LAYER_AGAIN;
}

static tg_layer_status decrypt(tls_layer *self, tg_buf *scratch, tg_bytes *payload, tg_error *error)
{
    char *run = tg_buf_reserve(scratch, TG_LAYER_RUN_SIZE);
    payload->data = run;
    /* With room for a whole record and no read-ahead, OpenSSL keeps no plaintext back. */
    while (TG_LAYER_RUN_SIZE - payload->len >= SSL3_RT_MAX_PLAIN_LENGTH) {
        if (self->input->len == 0)
            return TG_LAYER_STARVED;
        size_t length;
        if (!SSL_read_ex(self->ssl, run + payload->len, TG_LAYER_RUN_SIZE - payload->len, &length))
            return status_after(self, 0, error);
        payload->len += length;
    }
    return TG_LAYER_AGAIN;
}

/* OpenSSL's error queue is per thread, and errors that other code left in it would pass for
 * ours. */
static void clear_errors(void)
{
    if (ERR_peek_error())
        ERR_clear_error();
}

static tg_layer_status read_tls(tg_layer *layer, tg_bytes *input, tg_buf *scratch,
                                tg_bytes *payload, tg_error *error)
{
    tls_layer *self = tls_of(layer);
    clear_errors();
    self->input = input;
    const tg_layer_status status =
        layer->open ? decrypt(self, scratch, payload, error) : shake_hands(self, error);
    self->input = NULL;
    return status;
}

static bool write_tls(tg_layer *layer, tg_buf *payload, tg_error *error)
{
    tls_layer *self = tls_of(layer);
    /* The stream is still delivering data that came before the failure, and reports the failure
     * next. */
    if (self->failed)
        return true;
    clear_errors();
    const size_t records = payload->len / SSL3_RT_MAX_PLAIN_LENGTH + 1;
    tg_buf_reserve(layer->output, payload->len + records * RECORD_OVERHEAD);
    size_t written;
    if (SSL_write_ex(self->ssl, payload->data, payload->len, &written))
        return true;
    explain_failure(self, error);
    return false;
}

static void close_tls(tg_layer *layer)
{
    const tls_layer *self = tls_of(layer);
    if (!self->failed)
        SSL_shutdown(self->ssl);
    clear_errors();
}

static void free_tls(tg_layer *layer)
{
    tls_layer *self = tls_of(layer);
    SSL_free(self->ssl);
    free(self);
}

static const tg_layer_type tls_type = {
    .name = "TLS", .read = read_tls, .write = write_tls, .close = close_tls, .free = free_tls};

static int note_certificate_request(SSL *ssl, void *context)
{
    (void)ssl;
    ((tls_layer *)context)->certificate_requested = true;
    return 1;
}

static bool expect_name(SSL *ssl, const char *host)
{
    /* Certificates hold neither an IPv6 zone nor the final dot of an absolute name. */
    tg_bytes bare = {host, strcspn(host, "%")};
    if (bare.len > 0 && host[bare.len - 1] == '.')
        bare.len--;
    /* OpenSSL takes no name as "check nothing", and a leading dot as "any subdomain". */
    if (bare.len == 0 || host[0] == '.')
        return false;
    char *name = tg_bytes_dup(bare);
    SSL_set_hostflags(ssl, X509_CHECK_FLAG_NO_PARTIAL_WILDCARDS);
    /* An address is never sent as the server name (RFC 6066, section 3). */
    const bool accepted = X509_VERIFY_PARAM_set1_ip_asc(SSL_get0_param(ssl), name) ||
                          (SSL_set_tlsext_host_name(ssl, name) && SSL_set1_host(ssl, name));
    free(name);
    clear_errors();
    return accepted;
}

static bool greet_server(tls_layer *self, const char *host, tg_error *error)
{
    if (!expect_name(self->ssl, host))
        return tg_fail(error, TG_ERROR_INVALID, "no certificate can have this host name");
    SSL_set_cert_cb(self->ssl, note_certificate_request, self);
    if (SSL_get_error(self->ssl, SSL_connect(self->ssl)) == SSL_ERROR_WANT_READ)
        return true;
    explain_failure(self, error);
    return false;
}

tg_layer *tg_tls_layer_new(tg_buf *output, const tg_tls *tls, const char *host,
                           const char *protocols, tg_error *error)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_transport_method);
    tls_layer *self = TG_NEW(tls_layer);
    self->layer = (tg_layer){.type = &tls_type, .output = output};
    self->ssl = SSL_new(tls->context);
    BIO *transport = BIO_new(transport_method);
    TG_ASSERT(self->ssl && transport);
    BIO_set_data(transport, self);
    BIO_set_init(transport, 1);
    SSL_set_bio(self->ssl, transport, transport);
    if (protocols)
        SSL_set_alpn_protos(self->ssl, (const uint8_t *)protocols, (unsigned)strlen(protocols));
    if (!host) {
        SSL_set_accept_state(self->ssl);
    } else if (!greet_server(self, host, error)) {
        free_tls(&self->layer);
        return NULL;
    }
    return &self->layer;
}
