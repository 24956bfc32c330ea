/* Nothing here opens a socket: routes and identities are only worked out. */
#include "base/secret.h"
#include "support/contains.h"
#include "uplink/destination.h"

#include <stdio.h>

#define KEYED(endpoint) "Endpoint=" endpoint ";SharedAccessKeyName=k;SharedAccessKey=hunter2"
#define TEXT(literal) ((char[]){literal})
#define APPLICATION .tenant_id = TEXT("t"), .client_id = TEXT("c")

static void start(void)
{
    cr_assert_eq(clearenv(), 0);
}

TestSuite(dialer, .init = start);

Test(dialer, finds_the_broker_in_every_form)
{
    const struct {
        tg_dialer_config config;
        const char *expected; /* peer, TLS, WebSocket path, authority, user, password */
    } cases[] = {
        {{.url = TEXT("amqp://h")}, "h:5672 - - - - -"},
        {{.url = TEXT(" AMQPS://h/\r\n")}, "h:5671 tls - - - -"},
        {{.url = TEXT("amqp://a%40b:p%2F%3A+;w@[::1]:7")}, "[::1]:7 - - - a@b p/:+;w"},
        {{.url = TEXT("amqp://[fe80::1%25lo]")}, "[fe80::1%lo]:5672 - - - - -"},
        {{.url = TEXT("amqp://u@my_host")}, "my_host:5672 - - - u "},
        {{.url = TEXT("amqp://u:p@h"), .password = TEXT("q")}, "h:5672 - - - u q"},
        {{.url = TEXT("amqps://h"), .websocket = true}, "h:443 tls / - - -"},
        {{.url = TEXT("amqp://u:a,b@h:1, [::1],k/")}, "h:1,[::1]:5672,k:5672 - - - u a,b"},
        {{.url = TEXT("amqps://u:p@h/,AMQPS://u:p@i:2, amqps://j,")},
         "h:5671,i:2,j:5671 tls - - u p"},
        {{.url = TEXT("amqp://h,i,amqp://j")}, "h:5672,i:5672,j:5672 - - - - -"},
        {{.connection_string = TEXT(KEYED("sb://h/"))}, "h:5671 tls - h - -"},
        {{.connection_string = TEXT(KEYED("h:5672"))}, "h:5672 tls - h:5672 - -"},
        {{.connection_string = TEXT(KEYED("sb://h;UseDevelopmentEmulator=true"))},
         "h:5672 - - h - -"},
        {{.connection_string = TEXT(KEYED("sb://h;TransportType=AmqpWebSockets"))},
         "h:443 tls /$servicebus/websocket h - -"},
        {{.connection_string = TEXT(KEYED("sb://h:8443")), .websocket = true},
         "h:8443 tls /$servicebus/websocket h:8443 - -"},
        {{.namespace_host = TEXT("n")},
         "n.servicebus.windows.net:5671 tls - n.servicebus.windows.net - -"},
        {{.namespace_host = TEXT("https://n.example:443/")}, "n.example:5671 tls - n.example - -"},
        {{.namespace_host = TEXT("localhost")}, "localhost:5671 tls - localhost - -"},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        tg_destination route;
        tg_error error;
        cr_assert(tg_destination_init(&route, &cases[i].config, &error), "case %zu: %s", i,
                  error.text);
        const char *parts[] = {route.hosts[0].endpoint.tls ? "tls" : NULL,
                               route.hosts[0].endpoint.websocket_path, route.authority, route.user,
                               route.password};
        tg_buf found = {0};
        tg_buf_printf(&found, "%s", route.peer);
        for (size_t j = 0; j < TG_COUNT_OF(parts); j++)
            tg_buf_printf(&found, " %s", parts[j] ? parts[j] : "-");
        cr_expect_str_eq(found.data, cases[i].expected, "%s", found.data);
        cr_expect_eq(route.service_bus, !cases[i].config.url);
        tg_buf_fini(&found);
        tg_destination_fini(&route);
    }
}

Test(dialer, names_the_flag_at_fault_and_no_secret)
{
    char host[] = "n.example", url[] = "amqp://h", secret[] = "hunter2";
    const struct {
        tg_dialer_config config;
        const char *expected;
    } cases[] = {
        {{0}, "no broker is given"},
        {{.url = url, .namespace_host = host}, "--url and --namespace"},
        {{.connection_string = secret, .namespace_host = host}, "--connection-string and --name"},
        {{.url = TEXT("u:hunter2@h")}, "--url must start with amqp://"},
        {{.url = TEXT("http://u:hunter2@h")}, "--url must start with amqp://"},
        {{.url = TEXT("amqp://h/queue")}, "--source"},
        {{.url = TEXT("amqp://h?password=hunter2")}, "no path or query"},
        {{.url = TEXT("amqp://u:1/hunter2@h")}, "percent-encode"},
        {{.url = TEXT("amqp://u:x/hunter2@h")}, "percent-encode"},
        {{.url = TEXT("amqp://u:x@hunter2@h")}, "--url"},
        {{.url = TEXT("amqp://u:hunter2%00@h")}, "--url is not a valid URL"},
        {{.url = TEXT("amqp://u:hunter2")}, "--url is not a valid URL"},
        {{.url = TEXT("amqp://h:0")}, "--url is not a valid URL"},
        {{.url = TEXT("amqp://h:65536")}, "--url is not a valid URL"},
        {{.url = TEXT("amqp://")}, "--url is not a valid URL"},
        {{.url = TEXT(KEYED("sb://h"))}, "use --connection-string"},
        {{.url = TEXT("amqps://k:hunter2@n.servicebus.windows.net")}, "use --connection-string"},
        {{.url = TEXT("amqps://u:hunter2@h,amqp://i")}, "must share one scheme"},
        {{.url = TEXT("amqp://u:hunter2@h,amqp://v:hunter2@i")}, "must share one scheme"},
        {{.url = TEXT("amqp://h,,i")}, "--url is not a valid URL"},
        {{.url = TEXT("amqp://a,b,c,d,e,f,g,h,i,j,k,l,m,n,o,p,q")}, "may list 16 hosts"},
        {{.url = TEXT("amqp://u@h"), .anonymous = true}, "contradict"},
        {{.url = url, .password = secret}, "--user"},
        {{.url = url, .tls.ca_file = host}, "use amqps://"},
        {{.url = TEXT("amqps://h"), .tls.ca_file = TEXT("/nonexistent")}, "--ca-file"},
        {{.url = url, .proxy = TEXT("socks5://u:hunter2@p")}, "--proxy must be http://"},
        {{.url = url, .entra.client_secret = secret}, "--client-secret is for Microsoft Entra"},
        {{.connection_string = secret}, "--connection-string: Endpoint is missing"},
        {{.connection_string = TEXT(KEYED("sb://h/q"))}, "Endpoint must be just"},
        {{.connection_string = TEXT(KEYED("sb://k:hunter2@h"))}, "Endpoint must be just"},
        {{.connection_string = TEXT(KEYED("amqp://h"))}, "Endpoint must start with sb://"},
        {{.connection_string = TEXT(KEYED("n.servicebus.windows.net;UseDevelopmentEmulator=true"))},
         "turns off TLS"},
        {{.connection_string = TEXT(KEYED("h")), .entra.kind = TG_CREDENTIAL_MANAGED},
         "has a key of its own"},
        {{.connection_string = TEXT("Endpoint=sb://h;UseDevelopmentEmulator=true")}, "without TLS"},
        {{.connection_string = TEXT("Endpoint=sb://h")}, "has no SharedAccessKey"},
        {{.namespace_host = TEXT(KEYED("sb://h"))}, "goes in --connection-string"},
        {{.namespace_host = host}, "no Entra credential is configured"},
        {{.namespace_host = host, .entra = {.client_secret = secret, .token_command = secret}},
         "choose with --credential"},
        {{.namespace_host = host, .entra.client_secret = secret}, "--client-id or AZURE_CLIENT_ID"},
        {{.namespace_host = host, .entra.kind = TG_CREDENTIAL_COMMAND}, "needs --token-command"},
        {{.namespace_host = host,
          .entra = {.tenant_id = TEXT("../x?"), .client_id = host, .client_secret = secret}},
         "--tenant-id"},
        {{.namespace_host = host,
          .entra = {APPLICATION, .client_secret = secret, .authority_host = TEXT("http://a.test")}},
         "must be https://"},
        {{.namespace_host = host,
          .entra = {APPLICATION, .client_secret = secret,
                    .authority_host = TEXT("http://127.0.0.1.a.test")}},
         "must be https://"},
        {{.namespace_host = host, .entra.identity_endpoint = TEXT("http://a.test")},
         "--identity-endpoint"},
        {{.namespace_host = host,
          .entra = {.identity_endpoint = TEXT("http://[::1]"),
                    .identity_header = TEXT("hunter2\r\nX:y")}},
         "--identity-header"},
        {{.namespace_host = host, .entra = {APPLICATION, .federated_token_file = TEXT("/nowhere")}},
         "/nowhere: No such file"},
        {{.namespace_host = host,
          .entra = {APPLICATION, .federated_token_file = TEXT("/dev/zero")}},
         "does not hold one token"},
        {{.namespace_host = host,
          .entra = {APPLICATION, .federated_token_file = TEXT("eyJhunter2")}},
         "a token, not a path"},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        tg_error error;
        cr_assert_null(tg_dialer_new(&cases[i].config, &error), "case %zu", i);
        cr_expect_eq(error.code, TG_ERROR_INVALID, "case %zu", i);
        expect_contains(error.text, cases[i].expected);
        cr_expect_null(strstr(error.text, secret), "%s", error.text);
    }
}

static void expect_identity(tg_credential_config config, tg_credential_kind kind, const char *url,
                            bool proxied)
{
    const tg_url proxy = {0};
    tg_identity identity;
    tg_error error;
    cr_assert(tg_identity_init(&identity, &config, &(tg_token_path){.proxy = &proxy}, &error), "%s",
              error.text);
    cr_expect_eq(identity.kind, kind);
    cr_expect_str_eq(identity.url, url, "%s", identity.url);
    cr_expect_eq(identity.path.proxy != NULL, proxied);
    tg_identity_fini(&identity);
}

Test(dialer, prefers_options_to_variables_and_those_in_the_order_of_the_sdks)
{
    setenv("AZURE_POD_IDENTITY_AUTHORITY_HOST", "http://127.0.0.1:3/", 1);
    expect_identity((tg_credential_config){.kind = TG_CREDENTIAL_MANAGED}, TG_CREDENTIAL_MANAGED,
                    "http://127.0.0.1:3/metadata/identity/oauth2/token", false);
    setenv("IDENTITY_ENDPOINT", "http://localhost:1/msi/token", 1);
    setenv("AZURE_CLIENT_SECRET", " ", 1);
    expect_identity((tg_credential_config){0}, TG_CREDENTIAL_MANAGED,
                    "http://localhost:1/msi/token", false);
    setenv("AZURE_CLIENT_SECRET", "s", 1);
    setenv("AZURE_CLIENT_ID", "c", 1);
    setenv("AZURE_TENANT_ID", "t.example\r\n", 1);
    setenv("AZURE_AUTHORITY_HOST", "login.test/", 1);
    expect_identity((tg_credential_config){0}, TG_CREDENTIAL_SECRET,
                    "https://login.test/t.example/oauth2/v2.0/token", true);
    expect_identity((tg_credential_config){APPLICATION, .authority_host = TEXT("http://[::1]:2/a")},
                    TG_CREDENTIAL_SECRET, "http://[::1]:2/a/t/oauth2/v2.0/token", false);
    expect_identity((tg_credential_config){.identity_endpoint = TEXT("https://localhost/")},
                    TG_CREDENTIAL_MANAGED, "https://localhost/", false);
}
