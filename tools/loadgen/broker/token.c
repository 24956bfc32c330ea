#include "broker/token.h"

#include "broker/address.h"

#include <jansson.h>
#include <openssl/crypto.h>
#include <openssl/evp.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>

enum {
    TOKEN_MAX = 16 * 1024
};
#define LAST_SECOND INT64_C(253402300799) /* of the year 9999 */

/* Decoding never lengthens, but for base64's padding. */
typedef struct decoded {
    char data[TOKEN_MAX + 4];
} decoded;

/* Absent if an escape is malformed. */
static tg_bytes percent_decode(tg_bytes text, decoded *out)
{
    size_t len = 0;
    for (size_t i = 0; i < text.len; i++) {
        int byte = (unsigned char)text.data[i];
        if (byte == '%') {
            if (text.len - i < 3)
                return (tg_bytes){0};
            int high = OPENSSL_hexchar2int((unsigned char)text.data[++i]);
            int low = OPENSSL_hexchar2int((unsigned char)text.data[++i]);
            if (high < 0 || low < 0)
                return (tg_bytes){0};
            byte = (high * 16) + low;
        } else if (byte == '+') {
            byte = ' '; /* so a signature that was not escaped fails, as it does on Azure */
        }
        out->data[len++] = (char)byte;
    }
    return (tg_bytes){out->data, len};
}

/* Either alphabet, padded or not. Absent if malformed. */
static tg_bytes base64_decode(tg_bytes text, decoded *out)
{
    while (broker_strip_suffix(&text, "="))
        ;
    unsigned char padded[TOKEN_MAX + 4];
    size_t len = 0;
    for (; len < text.len; len++) {
        unsigned char letter = (unsigned char)text.data[len];
        if (letter == '-' || letter == '_')
            letter = letter == '-' ? '+' : '/';
        padded[len] = letter;
    }
    while (len % 4 != 0)
        padded[len++] = '=';
    if (EVP_DecodeBlock((unsigned char *)out->data, padded, (int)len) != (int)(len / 4 * 3))
        return (tg_bytes){0};
    return (tg_bytes){out->data, text.len * 3 / 4};
}

static bool signs(const char *secret, tg_bytes text, tg_bytes base64_signature)
{
    decoded space;
    tg_bytes signature = base64_decode(base64_signature, &space);
    unsigned char expected[SHA256_DIGEST_LENGTH];
    return signature.len == sizeof(expected) &&
           HMAC(EVP_sha256(), secret, (int)strlen(secret), (const unsigned char *)text.data,
                text.len, expected, NULL) &&
           CRYPTO_memcmp(expected, signature.data, sizeof(expected)) == 0;
}

static bool is_our_host(const broker_config *config, tg_bytes audience)
{
    tg_bytes host = broker_host_of(audience);
    return host.len > 0 && (!config->hostname || tg_bytes_is_nocase(host, config->hostname));
}

static bool check_expiry(int64_t expires_s, int64_t now_ms, broker_claims *claims, tg_error *error)
{
    claims->expires_ms = TG_MIN(TG_MAX(expires_s, 0), LAST_SECOND) * 1000;
    return claims->expires_ms > now_ms ||
           tg_fail(error, TG_ERROR_CREDENTIALS, "ExpiredToken: The token is expired.");
}

static bool malformed(tg_error *error)
{
    return tg_fail(error, TG_ERROR_CREDENTIALS, "MalformedToken: The token has an invalid format.");
}

static bool forged(tg_error *error)
{
    return tg_fail(error, TG_ERROR_CREDENTIALS,
                   "InvalidSignature: The token has an invalid signature.");
}

static bool misdirected(tg_error *error)
{
    return tg_fail(error, TG_ERROR_CREDENTIALS,
                   "InvalidAudience: The token is not valid for this resource.");
}

/* Still percent-encoded, which is how they are signed. */
typedef struct sas_fields {
    tg_bytes resource, signature, expiry, key_name;
} sas_fields;

static bool parse_sas(tg_bytes token, sas_fields *fields)
{
    if (token.len > TOKEN_MAX || !broker_strip_prefix(&token, "SharedAccessSignature "))
        return false;
    *fields = (sas_fields){0};
    while (token.len > 0) {
        tg_bytes value = tg_bytes_take_until(&token, "&");
        tg_bytes name = tg_bytes_take_until(&value, "=");
        if (tg_bytes_is(name, "sr"))
            fields->resource = value;
        else if (tg_bytes_is(name, "sig"))
            fields->signature = value;
        else if (tg_bytes_is(name, "se"))
            fields->expiry = value;
        else if (tg_bytes_is(name, "skn"))
            fields->key_name = value;
    }
    return fields->resource.len && fields->signature.len && fields->expiry.len &&
           fields->key_name.len;
}

static bool parse_seconds(tg_bytes text, int64_t *seconds)
{
    *seconds = 0;
    for (size_t i = 0; i < text.len; i++) {
        if (text.data[i] < '0' || text.data[i] > '9' || *seconds > LAST_SECOND)
            return false;
        *seconds = (*seconds * 10) + (text.data[i] - '0');
    }
    return true;
}

static const broker_key *find_signer(const broker_config *config, const sas_fields *fields)
{
    decoded name_space;
    decoded signature_space;
    tg_bytes name = percent_decode(fields->key_name, &name_space);
    tg_bytes signature = percent_decode(fields->signature, &signature_space);
    tg_buf text = {0};
    tg_buf_append(&text, fields->resource);
    tg_buf_append(&text, TG_LITERAL("\n"));
    tg_buf_append(&text, fields->expiry);

    const broker_key *signer = NULL;
    for (size_t i = 0; i < config->key_count && !signer; i++) {
        const broker_key *key = &config->keys[i];
        if (tg_bytes_is(name, key->name) && signs(key->secret, tg_buf_bytes(&text), signature))
            signer = key;
    }
    tg_buf_fini(&text);
    return signer;
}

bool broker_verify_sas(const broker_config *config, tg_bytes token, tg_bytes audience,
                       int64_t now_ms, broker_claims *claims, tg_error *error)
{
    sas_fields fields;
    int64_t expires_s;
    if (!parse_sas(token, &fields) || !parse_seconds(fields.expiry, &expires_s))
        return malformed(error);
    const broker_key *signer = find_signer(config, &fields);
    if (!signer)
        return forged(error);

    decoded space;
    tg_bytes resource = percent_decode(fields.resource, &space);
    if (!is_our_host(config, audience) ||
        !broker_same_name(broker_host_of(resource), broker_host_of(audience)) ||
        !broker_path_covers(broker_path_of(resource), broker_path_of(audience)))
        return misdirected(error);
    claims->rights = signer->rights;
    return check_expiry(expires_s, now_ms, claims, error);
}

static json_t *decode_json(tg_bytes base64)
{
    decoded space;
    tg_bytes text = base64_decode(base64, &space);
    return text.data ? json_loadb(text.data, text.len, JSON_REJECT_DUPLICATES, NULL) : NULL;
}

static tg_bytes text_of(const json_t *value)
{
    return tg_bytes_of(json_string_value(value));
}

static unsigned rights_of(const json_t *roles)
{
    unsigned rights = roles ? 0 : BROKER_MANAGE;
    for (size_t i = 0; i < json_array_size(roles); i++) {
        tg_bytes role = text_of(json_array_get(roles, i));
        if (tg_bytes_is(role, "Listen"))
            rights |= BROKER_LISTEN;
        else if (tg_bytes_is(role, "Send"))
            rights |= BROKER_SEND;
    }
    return rights;
}

static bool check_jwt_claims(const json_t *header, const json_t *payload, int64_t now_ms,
                             broker_claims *claims, tg_error *error)
{
    const json_t *expiry = json_object_get(payload, "exp");
    if (!tg_bytes_is(text_of(json_object_get(header, "alg")), "HS256") || !json_is_integer(expiry))
        return malformed(error);
    tg_bytes resource = text_of(json_object_get(payload, "aud"));
    broker_strip_suffix(&resource, "/");
    if (!tg_bytes_is(resource, "https://servicebus.azure.net"))
        return misdirected(error);
    claims->rights = rights_of(json_object_get(payload, "roles"));
    return check_expiry(json_integer_value(expiry), now_ms, claims, error);
}

bool broker_verify_jwt(const broker_config *config, tg_bytes token, tg_bytes audience,
                       int64_t now_ms, broker_claims *claims, tg_error *error)
{
    tg_bytes signature = token;
    tg_bytes header = tg_bytes_take_until(&signature, ".");
    tg_bytes payload = tg_bytes_take_until(&signature, ".");
    if (token.len > TOKEN_MAX || signature.len == 0)
        return malformed(error);
    tg_bytes text = {token.data, header.len + 1 + payload.len};
    if (!config->jwt_secret || !signs(config->jwt_secret, text, signature))
        return forged(error);
    if (!is_our_host(config, audience))
        return misdirected(error);

    json_t *header_json = decode_json(header);
    json_t *payload_json = decode_json(payload);
    bool valid = check_jwt_claims(header_json, payload_json, now_ms, claims, error);
    json_decref(header_json);
    json_decref(payload_json);
    return valid;
}

const broker_key *broker_verify_password(const broker_config *config, tg_bytes user,
                                         tg_bytes password)
{
    for (size_t i = 0; i < config->key_count; i++) {
        const broker_key *key = &config->keys[i];
        if (tg_bytes_is(user, key->name) && password.len == strlen(key->secret) &&
            CRYPTO_memcmp(password.data, key->secret, password.len) == 0)
            return key;
    }
    return NULL;
}
