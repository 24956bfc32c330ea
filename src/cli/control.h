/* The commands that talk to a running receiver through its control socket. */
#ifndef TG_CLI_CONTROL_H
#define TG_CLI_CONTROL_H

#include "flags.h"

#include <jansson.h>
#include <stdio.h>

/* A key that every status has, which tells a status from another program's answer. */
#define CLI_STATUS_MARK "uptime_ms"

typedef struct cli_target {
    const char *socket;
    const char *route; /* NULL for all */
} cli_target;

/* Sends one request. Returns the answer, for json_decref(), or NULL with `error` set if the request
 * fails or the answer lacks the key `mark`. */
json_t *cli_control_ask(const cli_target *target, const char *method, const char *path,
                        const char *mark, tg_error *error);

/* Reads the arguments and the environment, and gives `work` the socket. Returns the exit code. */
int cli_with_control(cli_scope scope, int argc, char **argv,
                     int (*work)(const cli_target *target, const cli_request *request));

/* `status --watch`, until a signal. Returns the exit code. */
int cli_watch(const cli_target *target, const cli_request *request);

/* status_text.c. `path` is keys with dots between them. What is absent reads as NULL, "" or 0. */

const json_t *cli_status_at(const json_t *status, const char *path);
const char *cli_status_text(const json_t *status, const char *path);
long long cli_status_number(const json_t *status, const char *path);

/* The number, added up over the routes if the status has several. */
long long cli_status_total(const json_t *status, const char *path);

/* A span of time, for people: 2.5s, 3m07s. */
typedef struct cli_span {
    char text[32];
} cli_span;
cli_span cli_span_of(long long ms);

/* One route in full, or a table of several. */
void cli_print_status(FILE *out, const json_t *status, bool colour);
void cli_print_concurrency(FILE *out, const json_t *status);
void cli_print_status_json(const json_t *status);

/* The name, the state, what that means and what is being kept, with no newline. */
void cli_print_headline(FILE *out, const json_t *status, bool colour);

/* Standard output is a terminal that takes escape sequences; and its user wants colour. */
bool cli_has_screen(void);
bool cli_has_colour(void);

#endif
