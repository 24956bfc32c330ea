/* What users type. A byte picks the reader: the arguments of `run`, a connection string, a
 * quantity, a token, another command's arguments, or a routes file. No error may quote the secret
 * "HUSH" from a place where secrets go. Nothing is opened or dialled: the linker sends fopen() and
 * tg_tls_new_client() here. */
#include "base/secret.h"
#include "base/units.h"
#include "base/utf8.h"
#include "cli/flags.h"
#include "fuzz.h"
#include "handlers/http_target.h"
#include "io/http_head.h"
#include "options/layers.h"
#include "servicebus/sas.h"
#include "uplink/destination.h"
#include "uplink/token.h"

#include <stdio.h>
#include <tripgate/config.h>

#define SECRET "HUSH"
#define ROUTES_FILE "routes.yaml"

enum {
    ARGUMENTS_MAX = 64
};

/* NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's names */
FILE *__real_fopen(const char *path, const char *mode);
FILE *__wrap_fopen(const char *path, const char *mode);
tg_tls *__wrap_tg_tls_new_client(const tg_tls_config *config, tg_error *error);

static tg_bytes routes_text;
static bool reading_input; /* libFuzzer opens its own files in between */

/* Every file but the routes file holds its own name. */
FILE *__wrap_fopen(const char *path, const char *mode)
{
    if (!reading_input)
        return __real_fopen(path, mode);
    const tg_bytes text = routes_text.data ? routes_text : tg_bytes_of(path);
    routes_text = (tg_bytes){0};
    FILE *file = fmemopen(NULL, text.len + 1, "w+");
    TG_ASSERT(file && fwrite(text.data, 1, text.len, file) == text.len &&
              fseek(file, 0, SEEK_SET) == 0);
    return file;
}

tg_tls *__wrap_tg_tls_new_client(const tg_tls_config *config, tg_error *error)
{
    (void)config;
    tg_fail(error, TG_ERROR_INVALID, "no TLS here");
    return NULL;
}
/* NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp) */

static void check_route(const tg_dialer_config *config)
{
    tg_destination route;
    tg_error error;
    if (tg_destination_init(&route, config, &error))
        TG_ASSERT(tg_http_is_word(route.peer) && route.hosts[0].endpoint.port != 0);
    else
        TG_ASSERT(!strstr(error.text, SECRET));
    tg_destination_fini(&route);
}

static void check_handler(const tg_builtin_config *config)
{
    tg_error error;
    tg_http_target *target = tg_http_target_new(tg_bytes_of(config->spec), config, &error);
    if (!target)
        return;
    /* Only our own line breaks: a request line, at most three headers of ours, and the user's. */
    size_t lines = 0;
    for (size_t i = 0; i < target->head.len; i++) {
        TG_ASSERT((target->head.data[i] == '\n') == (i > 0 && target->head.data[i - 1] == '\r'));
        lines += target->head.data[i] == '\n';
    }
    TG_ASSERT(lines <= 4 + config->headers.count);
    tg_http_target_free(target);
}

/* What an option shows, it must take back. */
static void check_shown(const tg_options *options)
{
    tg_options *copy = tg_options_copy(options);
    for (size_t i = 0; i < tg_option_table_size; i++) {
        const tg_option *option = &tg_option_table[i];
        if (!options->given[i] || option->kind >= TG_OPTION_TEXT ||
            option->kind == TG_OPTION_DECIMAL)
            continue;
        char text[64];
        tg_option_show(options, option, text, sizeof text);
        TG_ASSERT(tg_options_set(copy, option->name, text, NULL));
    }
    tg_options_free(copy);
}

/* "#" and a byte stand for a row of the option table, so that every option is within reach. */
static char *make_argument(tg_bytes record)
{
    if (record.len < 2 || record.data[0] != '#')
        return tg_bytes_dup(record);
    (void)fuzz_byte(&record);
    const tg_option *option = &tg_option_table[fuzz_byte(&record) % tg_option_table_size];
    return tg_format("--%s%.*s", option->name, TG_BYTES_ARGS(record));
}

static int make_arguments(tg_bytes input, char *argv[ARGUMENTS_MAX])
{
    int argc = 0;
    while (input.len > 0 && argc < ARGUMENTS_MAX)
        argv[argc++] = make_argument(fuzz_record(&input));
    return argc;
}

static void read_arguments(tg_bytes input)
{
    char *argv[ARGUMENTS_MAX];
    int argc = make_arguments(input, argv);
    tg_options *options = tg_options_new();
    tg_error error;
    if (tg_options_parse(options, argc, argv, &error)) {
        check_shown(options);
        check_route(&options->broker);
        const char *spec = options->handler.spec;
        if (spec && (strncasecmp(spec, "http", 4) == 0 || strncasecmp(spec, "unix:", 5) == 0))
            check_handler(&options->handler);
    }
    tg_options_free(options);
    tg_options_wipe_arguments(argc, argv);
    while (argc > 0)
        free(argv[--argc]);
}

/* A flag sets nothing outside its command, and no 0 that would read as "not given". */
static void check_request(cli_scope scope, const cli_request *request)
{
    const tg_selection *selection = &request->selection;
    TG_ASSERT((scope == CLI_SEND) == (request->count > 0));
    TG_ASSERT(scope != CLI_PEEK || selection->limit > 0);
    TG_ASSERT(scope == CLI_PURGE || !request->yes);
    TG_ASSERT(!selection->id || *selection->id);
    for (size_t i = 0; i < selection->property_count; i++)
        TG_ASSERT(*request->properties[i].name && !strchr(request->properties[i].name, '='));
}

static void read_command(tg_bytes input)
{
    static const cli_scope scopes[] = {CLI_CHECK,  CLI_SEND,  CLI_PEEK,     CLI_LIST,
                                       CLI_REPLAY, CLI_PURGE, CLI_RESUBMIT, CLI_STATUS};
    const cli_scope scope = scopes[fuzz_byte(&input) % TG_COUNT_OF(scopes)];
    char *argv[ARGUMENTS_MAX];
    int argc = make_arguments(input, argv);
    cli_request request = {0};
    tg_options *options = tg_options_new();
    tg_error error = {0};
    if (cli_parse(scope, argc, argv, &request, options, NULL, &error))
        check_request(scope, &request);
    else
        TG_ASSERT(error.code && *error.text);
    tg_options_free(options);
    while (argc > 0)
        free(argv[--argc]);
}

static tg_config *read_file(tg_bytes text, tg_error *error)
{
    tg_options *options = tg_options_new();
    TG_ASSERT(tg_options_set(options, "config", ROUTES_FILE, NULL));
    routes_text = text;
    tg_config *config = tg_config_read(options, error);
    tg_options_free(options);
    return config;
}

/* An error names the file. A valid file means the same with Windows line ends. */
static void read_routes(tg_bytes input)
{
    tg_error error;
    tg_config *config = read_file(input, &error);
    if (!config) {
        TG_ASSERT(tg_bytes_starts_with(tg_bytes_of(error.text), ROUTES_FILE ":"));
        return;
    }
    const bool has_unix_lines = !memchr(input.data, '\r', input.len) && tg_utf8_is_valid(input);
    tg_buf saved = {0};
    for (size_t i = 0; i < input.len; i++)
        tg_buf_append(&saved, has_unix_lines && input.data[i] == '\n'
                                  ? TG_LITERAL("\r\n")
                                  : (tg_bytes){&input.data[i], 1});
    tg_config *again = read_file(tg_buf_bytes(&saved), &error);
    TG_ASSERT(again && tg_config_route_at(config, 0));
    const tg_config_route *route = NULL;
    for (size_t i = 0; (route = tg_config_route_at(config, i)); i++) {
        check_shown(route->options);
        TG_ASSERT(!tg_options_difference(route->options, tg_config_route_at(again, i)->options,
                                         TG_REACH_PROCESS | TG_REACH_BROKER | TG_REACH_ROUTE));
    }
    tg_config_free(again);
    tg_config_free(config);
    tg_buf_fini(&saved);
}

static bool same(const char *a, const char *b)
{
    return a && b ? strcmp(a, b) == 0 : a == b;
}

static void read_connection_string(tg_bytes input)
{
    tg_sb_connection_string parsed;
    tg_error error;
    if (!tg_sb_connection_string_parse(&parsed, input, &error)) {
        TG_ASSERT(!strstr(error.text, SECRET));
        return;
    }
    TG_ASSERT(parsed.endpoint && !parsed.key == !parsed.key_name);
    if (parsed.signature)
        TG_ASSERT(!parsed.key && tg_sb_sas_expiry_ms(parsed.signature) >= 0);

    /* An editor's line ending changes nothing. */
    tg_buf saved = {0};
    tg_buf_append(&saved, input);
    tg_buf_append(&saved, TG_LITERAL("\r\n"));
    tg_sb_connection_string again;
    TG_ASSERT(tg_sb_connection_string_parse(&again, tg_buf_bytes(&saved), NULL));
    TG_ASSERT(same(parsed.endpoint, again.endpoint) && same(parsed.key, again.key) &&
              same(parsed.signature, again.signature) && same(parsed.entity, again.entity));
    tg_sb_connection_string_fini(&again);
    tg_sb_connection_string_fini(&parsed);
    tg_buf_fini(&saved);
}

static bool is_near(uint64_t a, uint64_t b)
{
    return TG_MAX(a, b) - TG_MIN(a, b) <= a / 100;
}

static void read_quantity(tg_bytes input)
{
    const uint64_t roundable = UINT64_MAX / 2;
    uint64_t value = 0, again = 0;
    if (tg_duration_parse(input, &value, NULL) && value <= roundable)
        TG_ASSERT(tg_duration_parse(tg_bytes_of(tg_duration_text(value).text), &again, NULL) &&
                  is_near(value, again));
    if (tg_size_parse(input, &value, NULL) && value <= roundable)
        TG_ASSERT(tg_size_parse(tg_bytes_of(tg_size_text(value).text), &again, NULL) &&
                  is_near(value, again));

    /* Where the C library reads the same form, it must find the same number. */
    char *text = tg_bytes_dup(input), *end = NULL;
    double number = 0;
    if (tg_count_parse(input, &value, NULL) && (again = strtoull(text, &end, 10), *end == '\0'))
        TG_ASSERT(value == again);
    if (tg_decimal_parse(input, &number, NULL)) {
        const double difference = strtod(text, &end) - number;
        TG_ASSERT(*end || (difference > -1e-5 && difference < 1e-5));
    }
    free(text);
}

static void read_token(tg_bytes input)
{
    tg_token token = {0};
    if (tg_token_read(&token, input, 1704067200000))
        TG_ASSERT(tg_token_is_plausible(tg_bytes_of(token.text)));
    tg_secret_free(token.text);
    tg_buf quoted = {0};
    tg_token_quote_safely(&quoted, input, SECRET);
    const tg_bytes text = tg_buf_bytes(&quoted);
    TG_ASSERT(!memmem(text.data, text.len, SECRET, strlen(SECRET)));
    TG_ASSERT(!memchr(text.data, '\n', text.len));
    tg_buf_fini(&quoted);
}

void fuzz(tg_bytes input)
{
    static void (*const readers[])(tg_bytes) = {read_arguments, read_connection_string,
                                                read_quantity,  read_token,
                                                read_command,   read_routes};
    const uint8_t choice = fuzz_byte(&input);
    reading_input = true;
    readers[choice % TG_COUNT_OF(readers)](input);
    reading_input = false;
}
