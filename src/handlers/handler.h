/* The built-in handlers that `--handler` names. They are asynchronous handlers that do their I/O on
 * the worker's own loop. The processor times them out and retries them; a handler itself makes one
 * attempt. */
#ifndef TG_HANDLERS_HANDLER_H
#define TG_HANDLERS_HANDLER_H

#include "base/strings.h"
#include "io/stream.h"
#include "uplink/identity.h"

#include <tripgate/handler.h>

typedef enum tg_http_version {
    TG_HTTP_AUTO, /* HTTP/1.1 in plain text, and the service's choice over TLS */
    TG_HTTP_1_1,
    TG_HTTP_2,
} tg_http_version;

typedef enum tg_protocol {
    TG_PROTOCOL_PLAIN,
    TG_PROTOCOL_JSON,
    TG_PROTOCOL_CLOUDEVENTS,
    TG_PROTOCOL_DAPR,
} tg_protocol;

typedef struct tg_builtin_config {
    char *spec;          /* http[s]://..., unix:PATH[:/URL], exec:..., worker:... or accept */
    tg_tls_config tls;   /* for https */
    tg_strings headers;  /* "Name: value", added to each request */
    tg_strings verdicts; /* overrides, such as "404=dead-letter" or "5xx=unavailable" */
    tg_strings fields, properties; /* those shown: all, none, or their names */
    uint32_t workers;              /* processes of a worker handler; 0 is auto */
    tg_http_version http_version;
    tg_protocol protocol;
    bool batches;          /* --batch is above 1, so even a lone message comes as a batch */
    bool json_bodies;      /* in an array, a body that is JSON comes as such */
    bool dapr_raw_payload; /* the app's subscription asks for that */

    /* The files to read `spec` and `headers` from again. A header that did not come from a file has
     * "" for its file. */
    char *spec_file;
    tg_strings header_files;

    /* A bearer token, from a command or from the broker's Entra credential with another scope. */
    char *token_command, *token_command_file;
    char *scope;
    const tg_credential_config *entra;
} tg_builtin_config;

static inline bool tg_builtin_wants_token(const tg_builtin_config *config)
{
    return config->token_command || config->scope;
}

/* What every core shares: the parsed and checked configuration. Read-only once made. */
typedef struct tg_builtin tg_builtin;

/* `config` must outlive the result. NULL, with the option at fault named, if the configuration is
 * bad. */
TG_MUST_USE tg_builtin *tg_builtin_new(const tg_builtin_config *config, tg_error *error);

/* Call this before freeing the loops that the handler was opened on: its threads post mail to them.
 * NULL is allowed. */
void tg_builtin_free(tg_builtin *builtin);

bool tg_builtin_takes_batches(const tg_builtin *builtin);

/* False for a handler that completes everything, and so needs no way to dead-letter. */
bool tg_builtin_can_fail(const tg_builtin *builtin);

/* How many descriptors the handler keeps open with `calls` running at once. */
uint64_t tg_builtin_descriptors(const tg_builtin *builtin, uint32_t calls);

/* Raises the process's soft limit on descriptors, if the handler's descriptors plus `others` come
 * near it. False if the hard limit is too low for them. Any thread. */
TG_MUST_USE bool tg_builtin_make_room(const tg_builtin *builtin, uint32_t calls, uint64_t others,
                                      tg_error *error);

/* One core's part of the work: it is number `core` of `cores`, with `slots` calls at once. */
typedef struct tg_builtin_share {
    unsigned core, cores, slots;
} tg_builtin_share;

/* Worker only. One core's instance. */
tg_handler tg_builtin_open_share(const tg_builtin *builtin, tg_loop *loop, tg_log *log,
                                 tg_builtin_share share);

/* As tg_builtin_open_share(), for a handler that runs on one core only. */
static inline tg_handler tg_builtin_open(const tg_builtin *builtin, tg_loop *loop, tg_log *log,
                                         unsigned slots)
{
    return tg_builtin_open_share(builtin, loop, log, (tg_builtin_share){0, 1, slots});
}

/* Worker only, when no call runs. Not from a callback of the loop: this may run the loop until the
 * handler's processes have ended. */
void tg_builtin_close(const tg_builtin *builtin, tg_handler handler);

#endif
