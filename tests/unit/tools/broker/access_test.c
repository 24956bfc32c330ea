/* SASL, tokens and rights. */
#include "broker/token.h"
#include "fixture.h"

#include <openssl/hmac.h>

/* The official JavaScript client makes this of the key "k" with the secret "c2VjcmV0". */
#define KNOWN_SAS                                                                                  \
    "SharedAccessSignature sr=sb%3A%2F%2Fns.example%2Fq&"                                          \
    "sig=cnvSzUSjfxminy2EoGF5UYhrOmyGiBZdf5ThNHAI2TA%3D&se=1700000000&skn=k"

static peer *client;
static node cbs;

static void set_up(void)
{
    start_broker((broker_config){.hostname = "ns.example", .jwt_secret = "signing"});
    queue("q", (broker_entity_config){0});
    queue("q2", (broker_entity_config){0});
    client = connect_as(NULL);
    cbs = open_node(client, "$cbs");
}

TestSuite(access, .init = set_up, .fini = stop_broker);

/* Percent-encoded in full, or else in the alphabet of JWTs. */
static void append_base64(tg_buf *out, const void *bytes, size_t size, bool percent)
{
    unsigned char text[256];
    int len = EVP_EncodeBlock(text, bytes, (int)size);
    for (int i = 0; i < len; i++) {
        if (percent)
            tg_buf_printf(out, "%%%02x", text[i]);
        else if (text[i] == '+' || text[i] == '/')
            tg_buf_printf(out, "%c", text[i] == '+' ? '-' : '_');
        else if (text[i] != '=')
            tg_buf_printf(out, "%c", text[i]);
    }
}

static void sign(const char *secret, const tg_buf *text, unsigned char *signature)
{
    HMAC(EVP_sha256(), secret, (int)strlen(secret), (const unsigned char *)text->data, text->len,
         signature, NULL);
}

static int64_t put_token(const char *type, const char *audience, tg_buf *token)
{
    const tg_map_edit properties[] = {
        {TG_APPLICATION_PROPERTIES, "operation", tg_string_value(TG_LITERAL("put-token"))},
        {TG_APPLICATION_PROPERTIES, "type", tg_string_value(tg_bytes_of(type))},
        {TG_APPLICATION_PROPERTIES, "name", tg_string_value(tg_bytes_of(audience))}};
    tg_buf body = {0};
    tg_amqp_fill(&body, "S", token->data);
    tg_buf_fini(token);
    return tg_message_property(request(cbs, properties, 3, &body), "status-code").as.i64;
}

static int64_t put_sas(const char *key, const char *resource, const char *audience, int life_s)
{
    long long expiry = (now_ms() / 1000) + life_s;
    tg_buf text = {0};
    unsigned char signature[32];
    tg_buf_printf(&text, "%s\n%lld", resource, expiry);
    sign("c2VjcmV0", &text, signature);
    text.len = 0;
    tg_buf_printf(&text, "SharedAccessSignature skn=%s&se=%lld&sr=%s&sig=", key, expiry, resource);
    append_base64(&text, signature, sizeof(signature), true);
    return put_token("servicebus.windows.net:sastoken", audience, &text);
}

static int64_t put_jwt(const char *secret, const char *audience, const char *more, int life_s)
{
    char payload[160];
    int len = snprintf(payload, sizeof(payload), "{\"aud\":\"%s\",\"exp\":%lld%s}", audience,
                       (long long)(now_ms() / 1000) + life_s, more);
    tg_buf text = {0};
    unsigned char signature[32];
    tg_buf_printf(&text, "eyJhbGciOiJIUzI1NiJ9."); /* {"alg":"HS256"} */
    append_base64(&text, payload, (size_t)len, false);
    sign(secret, &text, signature);
    tg_buf_printf(&text, ".");
    append_base64(&text, signature, sizeof(signature), false);
    return put_token("jwt", "amqps://ns.example/q", &text);
}

Test(access, the_known_signature_verifies_and_no_change_to_it_does)
{
    broker_config config = {.keys = &(broker_key){"k", "c2VjcmV0", BROKER_SEND}, .key_count = 1};
    tg_bytes audience = TG_LITERAL("sb://ns.example/q");
    char token[] = KNOWN_SAS;
    broker_claims claims;
    cr_assert(broker_verify_sas(&config, tg_bytes_of(token), audience, 0, &claims, NULL));
    cr_assert(claims.rights == BROKER_SEND && claims.expires_ms == 1700000000000);
    for (size_t i = 0; token[i]; i++) {
        cr_assert(!broker_verify_sas(&config, (tg_bytes){token, i}, audience, 0, &claims, NULL));
        token[i] ^= 4;
        cr_assert(!broker_verify_sas(&config, tg_bytes_of(token), audience, 0, &claims, NULL), "%s",
                  token);
        token[i] ^= 4;
    }
}

Test(access, a_token_opens_its_own_path_only)
{
    assert_has(receiver(client, "q", 1)->error.text, "'Listen' claim(s) are required");
    cr_assert_eq(put_sas("root", "sb://ns.example/q", "sb://ns.example/q2", 60), 401);
    cr_assert_eq(put_sas("root", "sb://other/q", "sb://other/q", 60), 401);
    cr_assert_eq(put_sas("root", "sb://ns.example/q", "sb://ns.example/q", 0), 401);
    cr_assert_eq(put_sas("nobody", "sb://ns.example/q", "sb://ns.example/q", 60), 401);
    cr_assert_eq(put_sas("root", "sb://ns.example/", "sb://ns.example/missing", 60), 404);
    cr_assert_eq(put_sas("root", "sb://ns.example/", "sb://ns.example/q/$management", 60), 202);
    cr_assert(sender(client, "q/$management")->attached && !sender(client, "q")->attached);

    cr_assert_eq(put_sas("listen", "https://NS.example/", "amqps://ns.example:5671/Q", 60), 202);
    cr_assert(receiver(client, "q", 1)->attached);
    cr_assert(receiver(client, "q/$DeadLetterQueue", 1)->attached);
    cr_assert(!receiver(client, "q2", 1)->attached);
    assert_has(sender(client, "q")->error.text, "'Send' claim(s) are required");
}

Test(access, expiry_drops_the_links_unless_the_token_was_renewed)
{
    put_sas("root", "sb://ns.example/", "sb://ns.example/q", 60);
    put_sas("root", "sb://ns.example/", "sb://ns.example/q2", 60);
    peer_link *renewed = receiver(client, "q", 1);
    peer_link *neglected = receiver(client, "q2", 1);
    pass(59 * TG_SECOND);
    put_sas("root", "sb://ns.example/", "sb://ns.example/q", 60);
    cr_assert(neglected->amqp);
    pass(TG_SECOND);
    cr_assert(renewed->amqp);
    assert_has(neglected->error.text, "amqp:unauthorized-access");
}

Test(access, a_connection_needs_a_token_in_20_seconds_and_a_link_in_60)
{
    peer *tokenless = connect_as(NULL);
    put_sas("root", "sb://ns.example/", "sb://ns.example/q", 600);
    pass(20 * TG_SECOND);
    assert_has(tokenless->error.text, "no valid token");
    pass(39 * TG_SECOND);
    cr_assert(client->amqp);
    pass(TG_SECOND);
    assert_has(client->error.text, "amqp:connection:forced");
}

Test(access, a_jwt_needs_its_signature_audience_and_expiry)
{
    const char *service_bus = "https://servicebus.azure.net/";
    cr_assert_eq(put_jwt("guess", service_bus, "", 60), 401);
    cr_assert_eq(put_jwt("signing", "https://vault.azure.net", "", 60), 401);
    cr_assert_eq(put_jwt("signing", service_bus, "", -1), 401);
    cr_assert_eq(put_jwt("signing", service_bus, ",\"roles\":[\"Listen\"]", 60), 202);
    cr_assert(receiver(client, "q", 1)->attached && !sender(client, "q")->attached);
    cr_assert_eq(put_jwt("signing", service_bus, "", 60), 202);
    cr_assert(sender(client, "q")->attached);
}

Test(access, sasl_plain_checks_the_key)
{
    cr_assert_eq(connect_with("root", "c2VjcmV1")->error.code, TG_ERROR_CREDENTIALS);
    cr_assert(!receiver(connect_as("send"), "q", 1)->attached);
}
