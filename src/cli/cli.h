/* The commands of `tripgate`. */
#ifndef TG_CLI_CLI_H
#define TG_CLI_CLI_H

#include <tripgate/tripgate.h>

enum {
    CLI_EXIT_USAGE = 2
};

typedef struct cli_command {
    const char *name;     /* one word, or two */
    const char *synopsis; /* what follows the name */
    const char *summary;
    int (*main)(int argc, char **argv); /* takes the arguments after the name */
    unsigned scope;                     /* its cli_scope in flags.h, or 0 */
} cli_command;

/* Ends with a row that has no name. */
extern const cli_command cli_commands[];

int cli_run(int argc, char **argv);
int cli_check(int argc, char **argv);
int cli_send(int argc, char **argv);
int cli_peek(int argc, char **argv);
int cli_dlq_list(int argc, char **argv);
int cli_dlq_replay(int argc, char **argv);
int cli_dlq_purge(int argc, char **argv);
int cli_nimbus_blocked(int argc, char **argv);
int cli_nimbus_resubmit(int argc, char **argv);
int cli_nimbus_skip(int argc, char **argv);
int cli_nimbus_handoff_complete(int argc, char **argv);
int cli_nimbus_handoff_fail(int argc, char **argv);
int cli_status(int argc, char **argv);
int cli_held(int argc, char **argv);
int cli_give_up(int argc, char **argv);
int cli_pause(int argc, char **argv);
int cli_resume(int argc, char **argv);
int cli_reset(int argc, char **argv);
int cli_concurrency(int argc, char **argv);
int cli_reload(int argc, char **argv);
int cli_help(int argc, char **argv);

/* The command that the arguments start with, or NULL. `words` is how many its name takes. */
const cli_command *cli_find_command(int argc, char *const *argv, int *words);

/* Prints the error, and returns the exit code for it. */
int cli_report(const tg_error *error);

/* The same for a `word` that is no command. */
int cli_report_unknown_command(const char *word);

/* The exit code of a command that has printed its result: a failure if that could not be written.
 */
int cli_finish_output(void);

#endif
