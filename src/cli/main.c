#include "cli.h"
#include "flags.h"
#include "reference.h"
#include "text.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

static int print_version(int argc, char **argv)
{
    (void)argc;
    (void)argv;
    printf("tripgate %s\n", tg_version());
    return cli_finish_output();
}

const cli_command cli_commands[] = {
    {"run", "(--url URL --source ADDRESS --handler HANDLER | --config FILE) [OPTION]...",
     "Receive messages and hand each to a handler.", cli_run, 0},
    {"check", "[--source ADDRESS | --config FILE] [--offline | --assumptions QUEUE] [OPTION]...",
     "Test the settings and the connection, from DNS to access rights, without touching a message.",
     cli_check, CLI_CHECK},
    {"send", "--to ADDRESS [--body TEXT | --file PATH] [OPTION]...",
     "Send a message, by default from standard input, and wait for the broker to accept it.",
     cli_send, CLI_SEND},
    {"peek", "--source ADDRESS [OPTION]...", "Show Service Bus messages without locking them.",
     cli_peek, CLI_PEEK},
    {"dlq list", "--source ADDRESS [OPTION]...", "Count dead letters by reason.", cli_dlq_list,
     CLI_LIST},
    {"dlq replay", "--source ADDRESS [--to QUEUE | --handler HANDLER] [OPTION]...",
     "Move dead letters back to their queue, to another queue or to a handler.", cli_dlq_replay,
     CLI_REPLAY},
    {"dlq purge", "--source ADDRESS [--yes] [OPTION]...",
     "Delete dead letters for good, after asking.", cli_dlq_purge, CLI_PURGE},
    {"nimbus blocked", "--nimbus-endpoint NAME [--session ID] [OPTION]...",
     "Show a NimBus endpoint's blocked sessions.", cli_nimbus_blocked, CLI_BLOCKED},
    {"nimbus resubmit", "--nimbus-endpoint NAME --session ID --file PATH [OPTION]...",
     "Have an event handled again, with the payload given.", cli_nimbus_resubmit, CLI_RESUBMIT},
    {"nimbus skip", "--nimbus-endpoint NAME --session ID [OPTION]...",
     "Give up on the event that blocks a session.", cli_nimbus_skip, CLI_SKIP},
    {"nimbus handoff-complete", "--nimbus-endpoint NAME --session ID [OPTION]...",
     "Report that an external job is done, which unblocks its session.",
     cli_nimbus_handoff_complete, CLI_HANDOFF_COMPLETE},
    {"nimbus handoff-fail", "--nimbus-endpoint NAME --session ID --error TEXT [OPTION]...",
     "Report that an external job has failed. Its session stays blocked.", cli_nimbus_handoff_fail,
     CLI_HANDOFF_FAIL},
    {"status", "--control PATH [--json] [--watch]",
     "Show a running receiver's state, why its circuit opened, and its last errors.", cli_status,
     CLI_STATUS},
    {"held", "--control PATH [--limit N] [--json]",
     "List the messages being handled or awaiting a retry, and why they are kept.", cli_held,
     CLI_HELD},
    {"give-up", "--control PATH (--id ID | --session ID | --kind KIND | --all)",
     "Dead-letter messages that await a retry, including copies that return later.", cli_give_up,
     CLI_GIVE_UP},
    {"pause", "--control PATH", "Stop receiving until resumed.", cli_pause, CLI_STEER},
    {"resume", "--control PATH", "End a pause.", cli_resume, CLI_STEER},
    {"reset", "--control PATH", "Close the circuit now, and forget its failures.", cli_reset,
     CLI_STEER},
    {"concurrency", "N --control PATH", "Change how many messages are handled at once.",
     cli_concurrency, CLI_STEER},
    {"reload", "--control PATH", "Reread --config and restart the changed routes.", cli_reload,
     CLI_RELOAD},
    {"help", "[COMMAND | markdown | man | bash | zsh | fish]",
     "Describe a command, or print a completion script.", cli_help, 0},
    {"version", "", "Print the version.", print_version, 0},
    {0},
};

int cli_report(const tg_error *error)
{
    /* The text may quote a peer, which must not get to steer the terminal. */
    (void)fputs("tripgate: ", stderr);
    cli_print_text(stderr, cli_string(error->text));
    (void)fputc('\n', stderr);
    return error->code == TG_ERROR_INVALID ? CLI_EXIT_USAGE : EXIT_FAILURE;
}

int cli_finish_output(void)
{
    if (fflush(stdout) == 0 && !ferror(stdout))
        return EXIT_SUCCESS;
    return cli_report(&(tg_error){TG_ERROR_SYSTEM, "cannot write to standard output"});
}

int cli_report_unknown_command(const char *word)
{
    /* Anything but a plain word may be a URL or a flag with a secret in it. */
    const size_t letters = strspn(word, "abcdefghijklmnopqrstuvwxyz");
    tg_error error = {TG_ERROR_INVALID, "give a command first, such as run; see tripgate --help"};
    if (strcasecmp(word, "dlq") == 0)
        error = (tg_error){TG_ERROR_INVALID, "dlq takes list, replay or purge first"};
    else if (strcasecmp(word, "nimbus") == 0)
        error = (tg_error){
            TG_ERROR_INVALID,
            "nimbus takes blocked, resubmit, skip, handoff-complete or handoff-fail first"};
    else if (letters > 0 && letters < 16 && !word[letters])
        (void)snprintf(error.text, sizeof error.text, "unknown command %s; see tripgate --help",
                       word);
    return cli_report(&error);
}

const cli_command *cli_find_command(int argc, char *const *argv, int *words)
{
    char both[64] = "";
    if (argc > 1)
        (void)snprintf(both, sizeof both, "%s %s", argv[0], argv[1]);
    for (const cli_command *command = cli_commands; argc > 0 && command->name; command++) {
        *words = strchr(command->name, ' ') ? 2 : 1;
        if (strcasecmp(*words == 2 ? both : argv[0], command->name) == 0)
            return command;
    }
    return NULL;
}

/* A socket that took the number of a closed standard descriptor would be sent the log. So each is
 * filled with a placeholder that, like a closed descriptor, cannot be read or written. */
static void reserve_standard_descriptors(void)
{
    for (int fd = 0; fd <= STDERR_FILENO; fd++)
        if (fcntl(fd, F_GETFD) < 0)
            (void)open("/", O_PATH);
}

static bool takes_value(const cli_command *command, const char *argument)
{
    if (!command || strncmp(argument, "--", 2) != 0)
        return false;
    tg_option_info flag;
    for (size_t cursor = 0; cli_next_flag(command, &cursor, &flag);)
        if (strcasecmp(argument + 2, flag.name) == 0)
            return *flag.argument;
    return false;
}

int main(int argc, char **argv)
{
    reserve_standard_descriptors();
    int words = 0;
    const cli_command *command = cli_find_command(argc - 1, argv + 1, &words);
    for (int i = 1; i < argc; i++)
        if (strcmp(argv[i], "--help") == 0 ||
            (strcmp(argv[i], "-h") == 0 && !takes_value(command, argv[i - 1])))
            return cli_help(i - 1, argv + 1);
    const char *word = argc > 1 ? argv[1] : "";
    if (strcmp(word, "--version") == 0)
        return print_version(0, NULL);
    return command ? command->main(argc - 1 - words, argv + 1 + words)
                   : cli_report_unknown_command(word);
}
