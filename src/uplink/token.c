#include "uplink/token.h"

#include "base/secret.h"

#include <ctype.h>
#include <jansson.h>
#include <openssl/evp.h>

#define YEAR_10000_S 253402300800.0

enum {
    ASSUMED_LIFE_MS = 10 * 60 * 1000,
    QUOTE_MAX = 300,
};

int tg_fetch_left_ms(const tg_fetch *fetch)
{
    const uint64_t now_ns = tg_monotonic_ns(NULL);
    return now_ns < fetch->deadline_ns ? (int)((fetch->deadline_ns - now_ns) / TG_MILLISECOND + 1)
                                       : 0;
}

bool tg_token_is_plausible(tg_bytes text)
{
    for (size_t i = 0; i < text.len; i++)
        if (text.data[i] <= ' ' || text.data[i] > '~')
            return false;
    return text.len > 0;
}

/* Seconds come as numbers from Entra and as strings from managed identities. 0 if absent. */
static int64_t read_ms(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    double seconds = json_number_value(value);
    if (json_is_string(value)) {
        char *end;
        seconds = (double)strtoll(json_string_value(value), &end, 10);
        if (*end)
            return 0;
    }
    return seconds > 0 && seconds < YEAR_10000_S ? (int64_t)(seconds * 1000) : 0;
}

static int64_t jwt_expiry_ms(const char *token)
{
    const char *start = strchr(token, '.');
    if (!start)
        return 0;
    tg_buf base64 = {0}, claims = {0};
    for (const char *at = start + 1; *at && *at != '.'; at++)
        tg_buf_append(&base64, (tg_bytes){*at == '-' ? "+" : *at == '_' ? "/" : at, 1});
    tg_buf_append(&base64, (tg_bytes){"===", (4 - base64.len % 4) % 4});
    const int len =
        EVP_DecodeBlock((unsigned char *)tg_buf_reserve(&claims, base64.len),
                        (const unsigned char *)tg_buf_bytes(&base64).data, (int)base64.len);
    /* Padding decodes to trailing zeroes. */
    json_t *json =
        len > 0 ? json_loadb(claims.data, (size_t)len, JSON_DISABLE_EOF_CHECK, NULL) : NULL;
    const int64_t expiry_ms = read_ms(json, "exp");
    json_decref(json);
    tg_buf_fini(&claims);
    tg_buf_fini(&base64);
    return expiry_ms;
}

/* When the token expires. A reply may give a time (expires_on, or the JWT's exp) and a lifetime
 * (expires_in). The time misleads if our clock is wrong. The lifetime is too long if a cache
 * repeats the value that it first gave. So the earlier of the two counts, except that a time which
 * has already passed by our clock is ignored in favour of the lifetime. */
static int64_t expiry_of(const json_t *reply, const char *token, int64_t now_ms)
{
    int64_t at_ms = read_ms(reply, "expires_on");
    if (at_ms == 0)
        at_ms = jwt_expiry_ms(token);
    const int64_t life_ms = read_ms(reply, "expires_in");
    if (life_ms != 0 && (at_ms <= now_ms || now_ms + life_ms < at_ms))
        return now_ms + life_ms;
    return at_ms != 0 ? at_ms : now_ms + ASSUMED_LIFE_MS;
}

bool tg_token_read(tg_token *token, tg_bytes reply, int64_t now_ms)
{
    static const char bearer[] = "Bearer ";
    tg_bytes text = tg_bytes_trim(reply);
    json_t *json = NULL;
    if (text.len > 0 && strchr("{[\"", text.data[0])) {
        json = json_loadb(text.data, text.len, JSON_DECODE_ANY, NULL);
        const json_t *value = json_is_string(json) ? json : json_object_get(json, "access_token");
        text = tg_bytes_of(json_string_value(value ? value : json_object_get(json, "accessToken")));
    }
    if (text.len > strlen(bearer) &&
        tg_bytes_is_nocase((tg_bytes){text.data, strlen(bearer)}, bearer))
        text = (tg_bytes){text.data + strlen(bearer), text.len - strlen(bearer)};
    const bool found = tg_token_is_plausible(text);
    if (found) {
        token->text = tg_bytes_dup(text);
        token->expiry_ms = expiry_of(json, token->text, now_ms);
    }
    json_decref(json);
    return found;
}

/* How much of the start of `text` must not be shown. A JWT starts with the base64 of `{"`. */
static size_t hidden_len(const char *text, const char *secret)
{
    if (secret && *secret && strncmp(text, secret, strlen(secret)) == 0)
        return strlen(secret);
    return strncmp(text, "eyJ", 3) == 0 ? strcspn(text, " \t\r\n\"'") : 0;
}

void tg_token_quote_safely(tg_buf *out, tg_bytes text, const char *secret)
{
    char *whole = tg_bytes_dup(tg_bytes_trim(text));
    tg_buf shown = {0};
    for (const char *at = whole; *at && shown.len <= QUOTE_MAX;) {
        const size_t hidden = hidden_len(at, secret);
        tg_buf_append(&shown, hidden                        ? TG_LITERAL("[hidden]")
                              : iscntrl((unsigned char)*at) ? TG_LITERAL(" ")
                                                            : (tg_bytes){at, 1});
        at += TG_MAX(hidden, 1);
    }
    const tg_bytes cut = tg_bytes_cut(tg_buf_bytes(&shown), QUOTE_MAX);
    tg_buf_printf(out, "%.*s", TG_BYTES_ARGS(cut));
    tg_buf_fini(&shown);
    tg_secret_free(whole);
}
