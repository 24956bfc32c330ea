#include "base/secret.h"
#include "support/contains.h"
#include "uplink/credential.h"

#include <signal.h>
#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

#define NOW_MS INT64_C(1700000000000)
/* {"exp":1700003600,"n":"??>"} */
#define JWT "e30.eyJleHAiOjE3MDAwMDM2MDAsIm4iOiI_Pz4ifQ.c2ln"

Test(token, is_read_from_every_kind_of_reply)
{
    static const struct {
        const char *reply, *token;
        int64_t life_s;
    } cases[] = {
        {"{\"access_token\":\"t\",\"expires_in\":3599}", "t", 3599},
        {"{\"access_token\":\"t\",\"expires_in\":\"86400\",\"expires_on\":\"1700000500\"}", "t",
         500},
        {"{\"access_token\":\"t\",\"expires_in\":60,\"expires_on\":\"1600000000\"}", "t", 60},
        {"{\"accessToken\":\"t\",\"expiresOn\":\"2023-11-14 "
         "22:15:00\",\"expires_on\":1700000100}\n",
         "t", 100},
        {"{\"accessToken\":\"" JWT "\",\"expires_on\":\"11/14/2023\"}", JWT, 3600},
        {"{\"access_token\":\"t\",\"expires_in\":1e300}", "t", 600},
        {JWT "\r\n", JWT, 3600},
        {"\"" JWT "\"\n", JWT, 3600},
        {"Bearer a.!.c", "a.!.c", 600},
        {"a..c", "a..c", 600},
        {"", NULL, 0},
        {"two\nlines", NULL, 0},
        {"{\"access_token\":7}", NULL, 0},
        {"{\"access_token\":\"t\"", NULL, 0},
        {"[]", NULL, 0},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        tg_token token = {0};
        cr_assert_eq(tg_token_read(&token, tg_bytes_of(cases[i].reply), NOW_MS),
                     cases[i].token != NULL, "%s", cases[i].reply);
        if (!token.text)
            continue;
        cr_expect_str_eq(token.text, cases[i].token);
        cr_expect_eq(token.expiry_ms, NOW_MS + cases[i].life_s * 1000, "%s", cases[i].reply);
        tg_secret_free(token.text);
    }
}

static tg_credential *credential;

static void stop(void)
{
    tg_credential_free(credential);
    credential = NULL;
}

TestSuite(token_command, .fini = stop, .timeout = 60);

static void use(const char *command, uint64_t timeout_ns)
{
    stop();
    const tg_credential_config config = {.token_command = tg_strdup(command),
                                         .timeout_ns = timeout_ns};
    credential = tg_credential_new(&config, &(tg_token_path){0}, &(tg_error){0});
    cr_assert_not_null(credential);
    free(config.token_command);
}

/* The token, or else the error. It lasts until the next call. */
static const char *finish(tg_token_order *order)
{
    static char text[sizeof order->error.text];
    while (!tg_credential_poll(credential, order))
        usleep(1000);
    (void)snprintf(text, sizeof text, "%s",
                   order->token.text ? order->token.text : order->error.text);
    tg_secret_free(order->token.text);
    return text;
}

Test(token_command, runs_once_for_everyone_and_again_after_a_refusal)
{
    use("echo pid-$$", 0);
    tg_token_order first = {0}, second = {0}, later = {0}, refusing = {.refused = 1};
    cr_assert_not(tg_credential_poll(credential, &first));
    char *token = tg_strdup(finish(&second));
    expect_contains(token, "pid-");
    cr_expect_str_eq(finish(&first), token);
    cr_expect_str_eq(finish(&later), token);
    cr_expect_str_neq(finish(&refusing), token);
    cr_expect_eq(refusing.serial, 2);
    free(token);
}

Test(token_command, explains_each_failure_without_a_token)
{
    static const char *const cases[][2] = {
        {"echo eyJhunter2; printf 'sign\\nin eyJhunter2 first' >&2; exit 3",
         "exited with status 3: sign in [hidden] first"},
        {"kill -TERM $$", "was ended by signal 15"},
        {"echo hunter2 hunter2", "must print one token"},
        {"yes hunter2", "printed more than 64KiB"},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        use(cases[i][0], 0);
        const char *text = finish(&(tg_token_order){0});
        expect_contains(text, cases[i][1]);
        cr_expect_null(strstr(text, "hunter2"));
    }
    use("exec >&- 2>&-; sleep 600", 50 * TG_MILLISECOND);
    const char *text = finish(&(tg_token_order){0});
    expect_contains(text, "did not finish within 50ms");
}

Test(token_command, is_not_waited_for_at_shutdown)
{
    use("sleep 600", 10 * TG_MINUTE);
    cr_assert_not(tg_credential_poll(credential, &(tg_token_order){0}));
    stop();
    cr_expect_eq(waitpid(-1, NULL, WNOHANG), -1, "a child is left");
}

Test(token_command, inherits_the_identity_header_but_no_other_secret_descriptor_or_signal_setting)
{
    setenv("TRIPGATE_CONNECTION_STRING", "a", 1);
    setenv("AZURE_CLIENT_SECRET", "b", 1);
    setenv("IDENTITY_HEADER", "c", 1);
    setenv("AZURE_CONFIG_DIR", "kept", 1);
    cr_assert_eq(dup2(STDERR_FILENO, 9), 9);
    cr_assert_neq(signal(SIGPIPE, SIG_IGN), SIG_ERR);
    use("sh -c 'kill -PIPE $$'; signalled=$?; test -e /dev/fd/9; "
        "echo $signalled,$?,$TRIPGATE_CONNECTION_STRING$AZURE_CLIENT_SECRET$IDENTITY_HEADER,"
        "$AZURE_CONFIG_DIR",
        0);
    cr_expect_str_eq(finish(&(tg_token_order){0}), "141,1,c,kept");
}
