#include "servicebus/sas.h"

#include "base/url.h"

#include <inttypes.h>
#include <openssl/hmac.h>
#include <openssl/sha.h>
#include <stdlib.h>

#define YEAR_10000_S INT64_C(253402300800)

char *tg_sb_sas_sign(const char *audience, const char *key_name, const char *key,
                     int64_t expiry_unix_s)
{
    tg_buf text = {0};
    tg_url_escape(&text, audience);
    tg_buf_printf(&text, "\n%" PRId64, expiry_unix_s);
    unsigned char digest[SHA256_DIGEST_LENGTH], base64[2 * SHA256_DIGEST_LENGTH];
    /* The key looks like base64, but is not decoded: its text is the HMAC key. */
    TG_ASSERT(HMAC(EVP_sha256(), key, (int)strlen(key), (const unsigned char *)text.data, text.len,
                   digest, NULL) != NULL);
    EVP_EncodeBlock(base64, digest, sizeof digest);

    text.len = 0;
    tg_buf_printf(&text, "SharedAccessSignature sr=");
    tg_url_escape(&text, audience);
    tg_buf_printf(&text, "&sig=");
    tg_url_escape(&text, (const char *)base64);
    tg_buf_printf(&text, "&se=%" PRId64 "&skn=", expiry_unix_s);
    tg_url_escape(&text, key_name);
    return text.data;
}

int64_t tg_sb_sas_expiry_ms(const char *token)
{
    const char *field = strstr(token, "&se=");
    if (!field)
        field = strstr(token, " se=");
    const int64_t seconds = field ? strtoll(field + strlen("&se="), NULL, 10) : 0;
    return seconds > 0 ? TG_MIN(seconds, YEAR_10000_S) * 1000 : 0;
}
