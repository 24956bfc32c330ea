#include "settings.h"

#include "base/flags.h"
#include "base/units.h"
#include "base/url.h"
#include "values.h"

#include <inttypes.h>
#include <stdlib.h>

#define MAX_BODY_SIZE (256 * TG_MIB)

static const struct command {
    const char *name;
    lg_command command;
    const char *help;
} commands[] = {
    {"serve", LG_SERVE, "Run a Service Bus, or plain AMQP 1.0, broker in memory"},
    {"load", LG_LOAD, "Run the broker, fill it, and account for every message"},
    {"dependency", LG_DEPENDENCY, "Run an HTTP service that fails on schedule"},
};

enum {
    BROKER = LG_SERVE | LG_LOAD,
    SERVICE = LG_LOAD | LG_DEPENDENCY,
    ALL = BROKER | SERVICE,
};

#define AT(field) offsetof(lg_settings, field)
#define WHOLE 0

/* A flag with no reader is a switch, and sets a bool. */
static const struct flag {
    unsigned commands;
    const char *name, *value;
    lg_reader *read;
    size_t offset;
    const char *help;
} flags[] = {
    /* clang-format off */
    {BROKER, "listen", "HOST:PORT", lg_read_address, AT(listen),
     "Where to listen; port 0 picks one (127.0.0.1:5672)"},
    {BROKER, "plain", NULL, NULL, AT(broker.plain), "Be a plain AMQP 1.0 broker"},
    {BROKER, "queue", "NAME", lg_read_queue, WHOLE, "Declare a queue; repeats"},
    {BROKER, "session-queue", "NAME", lg_read_session_queue, WHOLE, "The same, with sessions"},
    {BROKER, "subscription", "TOPIC/SUB", lg_read_subscription, WHOLE,
     "Declare a subscription and its topic; repeats"},
    {BROKER, "session-subscription", "TOPIC/SUB", lg_read_session_subscription, WHOLE,
     "The same, with sessions"},
    {BROKER, "nimbus-endpoint", "NAME", lg_read_nimbus_endpoint, WHOLE,
     "Declare a NimBus endpoint's topology; repeats"},
    {BROKER, "lock-duration", "DURATION", lg_read_duration, AT(entity.lock_duration_ns),
     "Of message and session locks (1m)"},
    {BROKER, "max-delivery-count", "N", lg_read_count32, AT(entity.max_delivery_count),
     "Dead-letter after this many deliveries (10; plain, none)"},
    {BROKER, "duplicate-window", "DURATION", lg_read_duration, AT(entity.duplicate_window_ns),
     "Drop a message whose id was seen this recently"},
    {BROKER, "ttl", "DURATION", lg_read_duration, AT(entity.ttl_ns), "Drop messages this old"},
    {BROKER, "drop-dead-letters", NULL, NULL, AT(entity.drop_dead_letters),
     "Destroy what would be dead-lettered"},
    {BROKER, "key", "NAME:SECRET", lg_read_key, WHOLE,
     "A shared access key; repeats, and the first is printed"},
    {BROKER, "user", "NAME:PASSWORD", lg_read_key, WHOLE, "The same as --key"},
    {BROKER, "rights", "listen|send|manage", lg_read_rights, AT(rights),
     "Of the first key (manage)"},
    {BROKER, "jwt-secret", "SECRET", lg_read_text, AT(broker.jwt_secret),
     "Accept JWTs signed with this HS256 secret"},
    {BROKER, "hostname", "NAME", lg_read_text, AT(broker.hostname),
     "The name to print, which tokens must carry"},
    {BROKER, "cert-file", "PEM", lg_read_path, AT(tls.cert_file), "Speak TLS with this chain"},
    {BROKER, "key-file", "PEM", lg_read_path, AT(tls.key_file), "The certificate's key"},
    {BROKER, "client-ca-file", "PEM", lg_read_path, AT(tls.ca_file),
     "Demand a client certificate from this authority"},
    {BROKER, "websocket", NULL, NULL, AT(websocket), "Expect a WebSocket upgrade"},
    {BROKER, "latency", "DURATION", lg_read_duration, AT(latency_ns),
     "Add this to every round trip"},
    {BROKER, "clock-skew", "[-]DURATION", lg_read_skew, AT(clock_skew_ms),
     "Set the broker's wall clock ahead"},
    {BROKER, "trace", "FILE", lg_read_text, AT(trace_path), "Write each frame as a line of JSON"},

    {LG_LOAD, "count", "N", lg_read_count, AT(workload.count), "Messages to send (100k)"},
    {LG_LOAD, "size", "SIZE", lg_read_size, AT(workload.size), "Of each body (1KiB)"},
    {LG_LOAD, "body", "TEXT", lg_read_text, AT(workload.body), "Each body, whatever --size says"},
    {LG_LOAD, "rate", "N", lg_read_rate, AT(workload.rate), "Messages a second (no limit)"},
    {LG_LOAD, "sessions", "N", lg_read_count, AT(workload.sessions),
     "Spread the messages over this many sessions"},
    {LG_LOAD, "properties", "N", lg_read_count, AT(workload.properties),
     "Application properties in each message (3)"},
    {LG_LOAD, "poison", "N", lg_read_count, AT(workload.poison_head),
     "Mark the first N messages as poison"},
    {LG_LOAD, "poison-every", "N", lg_read_count, AT(workload.poison_every),
     "Mark every Nth message as poison"},
    {LG_LOAD, "dead-letter-address", "NAME", lg_read_text, AT(dead_letter_address),
     "Declare a queue whose arrivals count as dead letters"},
    {LG_LOAD, "timeout", "DURATION", lg_read_duration, AT(timeout_ns), "End after this long"},
    {LG_LOAD, "linger", "DURATION", lg_read_duration, AT(linger_ns),
     "How long clients have to close after the result (1s)"},
    {LG_LOAD, "progress", "DURATION|off", lg_read_period, AT(progress_ns),
     "Print a line of progress this often"},
    {LG_LOAD, "json", NULL, NULL, AT(json), "Print the result as JSON"},
    {LG_LOAD, "dependency", "HOST:PORT", lg_read_address, AT(dependency),
     "Run the HTTP service; it must handle what is completed"},

    {LG_DEPENDENCY, "listen", "HOST:PORT", lg_read_address, AT(dependency),
     "Where to listen; port 0 picks one (127.0.0.1:8080)"},
    {SERVICE, "service-time", "DURATION", lg_read_duration, AT(service_time_ns),
     "How long each HTTP call takes"},
    {SERVICE, "outage", "START+SPAN[/PERIOD]=FAULT", lg_read_outage, AT(script),
     "Fail with a status, refuse, hang or reset: 2s+5s=500"},

    {ALL, "io", "auto|uring|epoll", lg_read_backend, AT(backend), "The event loop (auto)"},
    {ALL, "help", NULL, NULL, AT(help), "Print this"},
    /* clang-format on */
};

/* ---- Help ---- */

static void print_flag(FILE *out, const char *name, const char *value, const char *help)
{
    char usage[64];
    (void)snprintf(usage, sizeof usage, "--%s %s", name, value ? value : "");
    (void)fprintf(out, "  %-36s %s\n", usage, help);
}

static void print_flags(lg_command command, FILE *out)
{
    for (size_t i = 0; i < TG_COUNT_OF(flags); i++) {
        if (flags[i].commands & command)
            print_flag(out, flags[i].name, flags[i].value, flags[i].help);
    }
    if (command == LG_DEPENDENCY)
        return;
    static const char *const values[] = {
        [BROKER_SWITCH_DURATION] = "DURATION", [BROKER_SWITCH_NUMBER] = "N"};
    (void)fputs("\nThe broker's switches and limits:\n", out);
    for (const broker_switch *option = broker_switch_table; option->name; option++)
        print_flag(out, option->name, values[option->kind], option->help);
}

void lg_settings_help(lg_command command, FILE *out)
{
    if (!command)
        (void)fputs("Usage: tripgate-loadgen COMMAND [FLAGS]\n\n", out);
    for (size_t i = 0; i < TG_COUNT_OF(commands); i++) {
        if (!command)
            (void)fprintf(out, "  %-12s %s\n", commands[i].name, commands[i].help);
        else if (command == commands[i].command)
            (void)fprintf(out, "Usage: tripgate-loadgen %s [FLAGS]\n\n%s.\n\n", commands[i].name,
                          commands[i].help);
    }
    if (command)
        print_flags(command, out);
    else
        (void)fputs("\ntripgate-loadgen COMMAND --help lists its flags.\n", out);
}

/* ---- Reading the flags ---- */

static bool store_flag(const tg_flag *given, char *value, tg_error *error)
{
    const struct flag *flag = given->row;
    void *field = (char *)given->target + flag->offset;
    return flag->read ? flag->read(field, value, error)
                      : tg_switch_parse(tg_bytes_of(value), field, error);
}

static bool store_switch(const tg_flag *given, char *value, tg_error *error)
{
    return broker_switch_store(given->target, given->row, tg_bytes_of(value), error);
}

/* Every flag may repeat, so that a script can override its defaults: the last value wins. */
static bool read_flags(lg_settings *settings, int argc, char *const *argv, tg_error *error)
{
    size_t count = TG_COUNT_OF(flags);
    for (const broker_switch *row = broker_switch_table; row->name; row++)
        count++;
    tg_flag *all = tg_calloc(count, sizeof *all), *next = all;
    for (const struct flag *row = flags; row < flags + TG_COUNT_OF(flags); row++)
        *next++ = (tg_flag){.name = row->name,
                            .store = row->commands & settings->command ? store_flag : NULL,
                            .target = settings,
                            .row = row,
                            .is_switch = !row->read,
                            .repeats = true};
    for (const broker_switch *row = broker_switch_table; row->name; row++)
        *next++ = (tg_flag){.name = row->name,
                            .store = settings->command & (unsigned)BROKER ? store_switch : NULL,
                            .target = &settings->broker.switches,
                            .row = row,
                            .is_switch = row->kind == BROKER_SWITCH_FLAG,
                            .repeats = true};
    const bool valid = tg_flags_read((tg_flags){all, count}, argc, argv, error);
    free(all);
    return valid;
}

static bool asks_for_help(const char *argument)
{
    return strcmp(argument, "--help") == 0 || strcmp(argument, "-h") == 0;
}

/* ---- Flags together ---- */

static bool complete_keys(lg_settings *settings, tg_error *error)
{
    broker_config *config = &settings->broker;
    if (config->key_count == 0) {
        if (!tg_host_is_loopback(settings->listen.host))
            return tg_fail(error, TG_ERROR_INVALID,
                           "--listen: %s is not loopback, so choose a --key NAME:SECRET",
                           settings->listen.host);
        if (config->plain && settings->rights)
            return tg_fail(error, TG_ERROR_INVALID, "--rights: with --plain it needs a --user");
        config->anonymous = config->plain;
        if (!config->plain)
            settings->keys[config->key_count++] =
                (broker_key){"RootManageSharedAccessKey", "SAS_KEY_VALUE", BROKER_MANAGE};
    }
    const broker_key *printed = &settings->keys[0];
    if (!config->plain && (strchr(printed->name, ';') || strchr(printed->secret, ';')))
        return tg_fail(error, TG_ERROR_INVALID, "--key: a connection string cannot carry a ';'");
    if (settings->rights)
        settings->keys[0].rights = settings->rights;
    config->keys = settings->keys;
    return true;
}

static bool complete_broker(lg_settings *settings, tg_error *error)
{
    if (!settings->tls.cert_file && (settings->tls.key_file || settings->tls.ca_file))
        return tg_fail(error, TG_ERROR_INVALID, "--%s: it needs --cert-file",
                       settings->tls.key_file ? "key-file" : "client-ca-file");
    for (size_t i = 0; i < settings->entity_count; i++) {
        const lg_entity *entity = &settings->entities[i];
        if (settings->broker.plain && entity->nimbus)
            return tg_fail(error, TG_ERROR_INVALID,
                           "--nimbus-endpoint: a --plain broker has no sessions");
        if (settings->broker.plain && entity->sessions)
            return tg_fail(error, TG_ERROR_INVALID,
                           "--session-%s: a --plain broker has no sessions",
                           entity->topic ? "subscription" : "queue");
    }
    settings->broker.auto_create = settings->entity_count == 0;
    const broker_entity_config *each = &settings->entity;
    if (settings->broker.auto_create &&
        (each->lock_duration_ns || each->max_delivery_count || each->duplicate_window_ns ||
         each->ttl_ns || each->drop_dead_letters))
        return tg_fail(error, TG_ERROR_INVALID,
                       "settings such as --lock-duration are for declared entities; add a --queue");
    return complete_keys(settings, error);
}

static bool within(const char *name, uint64_t value, uint64_t least, uint64_t most, tg_error *error)
{
    return (value >= least && value <= most) ||
           tg_fail(error, TG_ERROR_INVALID, "--%s: use %" PRIu64 " to %" PRIu64, name, least, most);
}

static bool complete_load(lg_settings *settings, tg_error *error)
{
    if (!settings->dependency.host[0] && (settings->script.count || settings->service_time_ns))
        return tg_fail(error, TG_ERROR_INVALID, "--%s: it needs --dependency HOST:PORT",
                       settings->script.count ? "outage" : "service-time");
    if (settings->entity_count == 0 && !lg_read_queue(settings, "load", error))
        return false;
    lg_workload *workload = &settings->workload;
    lg_entity *loaded = &settings->entities[0];
    workload->nimbus_endpoint = loaded->nimbus ? loaded->name : NULL;
    /* The ledger does not follow an event into its retries and parked copies. */
    if (loaded->nimbus &&
        (settings->script.count || workload->poison_head || workload->poison_every))
        return tg_fail(error, TG_ERROR_INVALID,
                       "--nimbus-endpoint: its load takes no --outage and no --poison");
    if (workload->sessions == 0)
        workload->sessions = loaded->sessions ? 100 : 1;
    else if (!settings->broker.plain)
        loaded->sessions = true;
    return within("count", workload->count, 1, LG_MAX_COUNT, error) &&
           within("size", workload->size, 0, MAX_BODY_SIZE, error) &&
           within("sessions", workload->sessions, 1, LG_MAX_SESSIONS, error) &&
           within("properties", workload->properties, 0, LG_MAX_PROPERTIES, error);
}

static bool read_command(lg_settings *settings, const char *name, tg_error *error)
{
    for (size_t i = 0; i < TG_COUNT_OF(commands); i++) {
        if (tg_bytes_is_nocase(tg_bytes_of(name), commands[i].name))
            settings->command = commands[i].command;
    }
    settings->help = asks_for_help(name) || strcmp(name, "help") == 0;
    return settings->command || settings->help ||
           tg_fail(error, TG_ERROR_INVALID, "\"%s\" is no command; use serve, load or dependency",
                   name);
}

bool lg_settings_parse(lg_settings *settings, int argc, char **argv, tg_error *error)
{
    *settings = (lg_settings){
        .listen = {"127.0.0.1", 5672},
        .workload = {.count = 100000, .size = TG_KIB, .properties = 3},
        .linger_ns = TG_SECOND,
    };
    if (argc < 2)
        return tg_fail(error, TG_ERROR_INVALID, "give a command: serve, load or dependency");
    if (!read_command(settings, argv[1], error))
        return false;
    if (settings->command == LG_DEPENDENCY)
        settings->dependency = (lg_address){"127.0.0.1", 8080};
    if (!settings->help && !read_flags(settings, argc - 2, argv + 2, error)) {
        for (int i = 2; i < argc; i++)
            settings->help |= asks_for_help(argv[i]);
        return settings->help;
    }
    if (settings->help || settings->command == LG_DEPENDENCY)
        return true;
    return (settings->command != LG_LOAD || complete_load(settings, error)) &&
           complete_broker(settings, error);
}

void lg_settings_fini(lg_settings *settings)
{
    for (size_t i = 0; i < LG_MAX_KEYS; i++)
        free(settings->key_texts[i]);
    for (size_t i = 0; i < settings->entity_count; i++) {
        free(settings->entities[i].name);
        free(settings->entities[i].topic);
    }
    free(settings->entities);
    free(settings->tls.cert_file);
    free(settings->tls.key_file);
    free(settings->tls.ca_file);
    lg_script_fini(&settings->script);
}
