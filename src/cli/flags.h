/* The flags of the commands other than `run`, and the options that they share with it. */
#ifndef TG_CLI_FLAGS_H
#define TG_CLI_FLAGS_H

#include <tripgate/tripgate.h>

typedef enum cli_scope {
    CLI_CHECK = 1 << 0,
    CLI_SEND = 1 << 1,
    CLI_PEEK = 1 << 2,
    CLI_LIST = 1 << 3,
    CLI_REPLAY = 1 << 4,
    CLI_PURGE = 1 << 5,
    CLI_DLQ_BY_URL = 1 << 6, /* a dlq command on another broker than Service Bus */
    CLI_BLOCKED = 1 << 7,
    CLI_RESUBMIT = 1 << 8,
    CLI_SKIP = 1 << 9,
    CLI_HANDOFF_COMPLETE = 1 << 10,
    CLI_HANDOFF_FAIL = 1 << 11,
    CLI_REQUESTS = CLI_RESUBMIT | CLI_SKIP | CLI_HANDOFF_COMPLETE | CLI_HANDOFF_FAIL,
    CLI_NIMBUS = CLI_BLOCKED | CLI_REQUESTS,
    CLI_SWEEPS = CLI_REPLAY | CLI_PURGE,
    CLI_DLQ = CLI_LIST | CLI_SWEEPS,
    CLI_READERS = CLI_PEEK | CLI_DLQ,
    CLI_ALL = CLI_CHECK | CLI_SEND | CLI_READERS | CLI_NIMBUS, /* that work on a broker */
    CLI_STATUS = 1 << 12,
    CLI_STEER = 1 << 13, /* pause, resume, reset and concurrency */
    CLI_HELD = 1 << 14,
    CLI_GIVE_UP = 1 << 15,
    CLI_RELOAD = 1 << 20,
    CLI_CONTROL = CLI_RELOAD | CLI_STATUS | CLI_STEER | CLI_HELD | CLI_GIVE_UP,
} cli_scope;

enum {
    CLI_PROPERTIES_MAX = 1024
};

/* What the flags say. Strings point into the arguments. */
typedef struct cli_request {
    tg_selection selection; /* its id, session and properties are also those of what is sent */
    tg_property properties[CLI_PROPERTIES_MAX];
    const char *to, *repair, *assumptions, *body, *file, *subject, *content_type;
    const char *correlation_id, *addressee, *reply_to, *reply_session_id, *partition_key, *type;
    uint64_t ttl_ns;
    const char *event_id, *event_type, *error_text, *kind;
    const char *control_path; /* no flag: what pause, resume, reset or concurrency posts to */
    uint64_t count, delay_ns, rate, interval_ns;
    bool offline, json, lines, messages, dry_run, yes, watch, all;
} cli_request;

typedef enum cli_flag_kind {
    CLI_FLAG_SWITCH,
    CLI_FLAG_NAME, /* not empty */
    CLI_FLAG_TEXT,
    CLI_FLAG_COUNT,
    CLI_FLAG_DURATION,
    CLI_FLAG_PROPERTY,
} cli_flag_kind;

typedef struct cli_flag {
    const char *name;
    unsigned scopes;
    cli_flag_kind kind;
    size_t offset; /* in cli_request */
    const char *argument, *help;
    const char *initial; /* or NULL */
    bool takes_zero;     /* otherwise 0 is refused, as it would read as "not given" */
} cli_flag;

/* Ends with a row that has no name. Rows may share a name if they share no scope. */
extern const cli_flag cli_flags[];
extern const size_t cli_flag_count; /* without that row */

tg_option_info cli_describe_flag(const cli_flag *flag);

/* A tg_option_scope_fn, whose context is a cli_scope. */
bool cli_takes_option(const char *name, const char *group, bool variable, const void *scope);

/* Reads the arguments, whose secrets it wipes, and the environment. `flags`, unless NULL, gets the
 * options that were among the arguments. */
TG_MUST_USE bool cli_parse(cli_scope scope, int argc, char **argv, cli_request *request,
                           tg_options *options, tg_options *flags, tg_error *error);

/* Reads the arguments, the environment and the file, and gives `work` a client: for check, one for
 * each route. Returns the exit code. */
int cli_with_client(cli_scope scope, int argc, char **argv,
                    int (*work)(tg_client *client, const cli_request *request));

#endif
