#include "control.h"

#include "cli.h"
#include "text.h"

#include <curl/curl.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

enum {
    TIMEOUT_S = 10,
    REPLY_MAX = 1024 * 1024 * 1024,
};

typedef struct reply {
    char *text;
    size_t length;
} reply;

static size_t take_reply(const char *data, size_t size, size_t count, void *context)
{
    reply *self = context;
    if (self->length + size * count > REPLY_MAX)
        return 0;
    self->text = cli_resize(self->text, self->length + size * count + 1);
    memcpy(self->text + self->length, data, size * count);
    self->length += size * count;
    self->text[self->length] = '\0';
    return size * count;
}

static void explain_failure(CURL *curl, CURLcode result, const char *socket, tg_error *error)
{
    long number = 0;
    curl_easy_getinfo(curl, CURLINFO_OS_ERRNO, &number);
    if (result == CURLE_COULDNT_CONNECT && number != 0)
        (void)cli_fail(error, TG_ERROR_NETWORK,
                       "cannot reach a receiver at %s: %s. Is it running, as this user, with that "
                       "--control?",
                       socket, strerror((int)number));
    else
        (void)cli_fail(error, TG_ERROR_NETWORK, "no answer from a receiver at %s: %s", socket,
                       curl_easy_strerror(result));
}

static json_t *read_reply(CURL *curl, const char *text, const char *socket, const char *mark,
                          tg_error *error)
{
    long code = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &code);
    json_t *status = code == 200 ? json_loads(text, 0, NULL) : NULL;
    if (cli_status_at(status, mark))
        return status;
    json_decref(status);
    if (code == 400)
        (void)cli_fail(error, TG_ERROR_INVALID, "%.*s", (int)strcspn(text, "\n"), text);
    else if (code == 404)
        (void)cli_fail(error, TG_ERROR_PROTOCOL,
                       "what answers at %s does not know this command. Is it an older tripgate?",
                       socket);
    else
        (void)cli_fail(error, TG_ERROR_PROTOCOL, "what answers at %s is no tripgate receiver",
                       socket);
    return NULL;
}

json_t *cli_control_ask(const cli_target *target, const char *method, const char *path,
                        const char *mark, tg_error *error)
{
    const char *socket = target->socket;
    char *route = curl_easy_escape(NULL, target->route ? target->route : "", 0);
    const size_t size = sizeof "http://localhost/routes/" + strlen(route) + strlen(path);
    char *url = cli_resize(NULL, size);
    (void)snprintf(url, size, "http://localhost%s%s%s", *route ? "/routes/" : "", route, path);
    curl_free(route);
    reply answer = {0};
    CURL *curl = curl_easy_init();
    curl_easy_setopt(curl, CURLOPT_URL, url);
    curl_easy_setopt(curl, CURLOPT_PATH_AS_IS, 1L); /* ".." may be a message's id */
    curl_easy_setopt(curl, CURLOPT_PROXY, "");
    curl_easy_setopt(curl, CURLOPT_CUSTOMREQUEST, method);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT, (long)TIMEOUT_S);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, take_reply);
    curl_easy_setopt(curl, CURLOPT_WRITEDATA, &answer);
    CURLcode result = curl_easy_setopt(curl, CURLOPT_UNIX_SOCKET_PATH, socket);
    if (result == CURLE_OK)
        result = curl_easy_perform(curl);
    json_t *status = NULL;
    if (result == CURLE_OK)
        status = read_reply(curl, answer.text ? answer.text : "", socket, mark, error);
    else
        explain_failure(curl, result, socket, error);
    curl_easy_cleanup(curl);
    free(answer.text);
    free(url);
    return status;
}

static int ask_and_print(const cli_target *target, const char *path, bool changes, bool json)
{
    tg_error error;
    json_t *status =
        cli_control_ask(target, changes ? "POST" : "GET", path, CLI_STATUS_MARK, &error);
    if (!status)
        return cli_report(&error);
    if (json) {
        cli_print_status_json(status);
    } else if (changes && !cli_status_at(status, "routes")) {
        cli_print_headline(stdout, status, cli_has_colour());
        printf("; circuit %s; ", cli_status_text(status, "circuit.state"));
        cli_print_concurrency(stdout, status);
        putchar('\n');
    } else {
        cli_print_status(stdout, status, cli_has_colour());
    }
    json_decref(status);
    return cli_finish_output();
}

/* The file is read only if nothing else names the socket. */
static bool find_socket(tg_options *options, cli_scope scope, tg_error *error)
{
    if (!tg_options_given(options, "control") && tg_options_given(options, "config")) {
        tg_config *config = tg_config_read(options, error);
        if (!config)
            return cli_fail(error, error->code, "%s (--control PATH does without the file)",
                            error->text);
        tg_options_adopt(options, tg_config_top(config), cli_takes_option, &scope);
        tg_config_free(config);
    }
    return tg_options_given(options, "control") ||
           cli_fail(error, TG_ERROR_INVALID,
                    "name the receiver's socket with --control PATH or TRIPGATE_CONTROL");
}

static int run(cli_scope scope, int argc, char **argv, cli_request *request,
               int (*work)(const cli_target *target, const cli_request *request))
{
    tg_error error;
    tg_options *options = tg_options_new();
    int code = 0;
    if (cli_parse(scope, argc, argv, request, options, NULL, &error) &&
        find_socket(options, scope, &error))
        code = work(
            &(cli_target){tg_options_text(options, "control"), tg_options_text(options, "route")},
            request);
    else
        code = cli_report(&error);
    tg_options_free(options);
    return code;
}

int cli_with_control(cli_scope scope, int argc, char **argv,
                     int (*work)(const cli_target *target, const cli_request *request))
{
    return run(scope, argc, argv, &(cli_request){0}, work);
}

static int show_status(const cli_target *target, const cli_request *request)
{
    return request->watch ? cli_watch(target, request)
                          : ask_and_print(target, "/status", false, request->json);
}

int cli_status(int argc, char **argv)
{
    return cli_with_control(CLI_STATUS, argc, argv, show_status);
}

static int post(const cli_target *target, const cli_request *request)
{
    return ask_and_print(target, request->control_path, true, request->json);
}

static int steer(const char *path, int argc, char **argv)
{
    return run(CLI_STEER, argc, argv, &(cli_request){.control_path = path}, post);
}

int cli_pause(int argc, char **argv)
{
    return steer("/pause", argc, argv);
}

int cli_resume(int argc, char **argv)
{
    return steer("/resume", argc, argv);
}

int cli_reset(int argc, char **argv)
{
    return steer("/reset", argc, argv);
}

int cli_concurrency(int argc, char **argv)
{
    uint64_t count = 0;
    tg_error error;
    const bool leads = argc > 0 && tg_read_count(argv[0], &count, &error);
    if (!leads && (argc == 0 || !tg_read_count(argv[argc - 1], &count, &error)))
        return cli_report(&(tg_error){
            TG_ERROR_INVALID, "give the number of handler slots, as in tripgate concurrency 16"});
    char path[48];
    (void)snprintf(path, sizeof path, "/concurrency/%" PRIu64, count);
    return steer(path, argc - 1, argv + leads);
}

static int reload(const cli_target *target, const cli_request *request)
{
    tg_error error;
    json_t *answer = cli_control_ask(target, "POST", "/reload", "unchanged", &error);
    if (!answer)
        return cli_report(&error);
    if (request->json)
        cli_print_status_json(answer);
    else
        printf("Reloaded: %lld added, %lld changed, %lld removed, %lld unchanged\n",
               cli_status_number(answer, "added"), cli_status_number(answer, "changed"),
               cli_status_number(answer, "removed"), cli_status_number(answer, "unchanged"));
    json_decref(answer);
    return cli_finish_output();
}

int cli_reload(int argc, char **argv)
{
    return cli_with_control(CLI_RELOAD, argc, argv, reload);
}
