/* `tripgate help`: the option table as text for a terminal, or as the manual's page. */
#include "cli.h"
#include "flags.h"
#include "reference.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

enum {
    WIDTH = 80,
    INDENT = 6,
    SUMMARY_COLUMN = 27,
};

/* `run --help` lists these first. */
static const char *const common_options[] = {
    "url",    "connection-string",   "namespace", "source",      "handler",
    "config", "dead-letter-address", "sessions",  "concurrency", "handler-timeout",
    "batch",  "max-attempts",        "metrics",   "control",
};

enum {
    COMMON_COUNT = sizeof common_options / sizeof *common_options
};

/* Backticks mark code in the manual, and are left out on a terminal. */
const char *const cli_rules[] = {
    "Each option is a flag (`--max-attempts 5` or `--max-attempts=5`), a variable "
    "(`TRIPGATE_MAX_ATTEMPTS`), a key in the `--config` file, and a name for `tg_options_set()`. "
    "A flag overrides the variable, and an empty variable counts as unset. A switch stands alone "
    "or takes `on` or `off`. An option that repeats takes up to 1,024 values, one per line in its "
    "variable. Any other option refuses a second value. A misspelt variable is refused too.",
    "A `DURATION` is `500ms`, `1.5s`, `2m`, `1h30m` or `00:02:00`; only `0` needs no unit. A "
    "`SIZE` is bytes, `KiB`, `MiB` or `GiB`. A value may be 64 KiB long.",
    "To read a secret from a UTF-8 file, add `-file` to its flag or `_FILE` to its variable: "
    "`--password-file PATH`. Files and variables lose surrounding spaces, line ends and one pair "
    "of quotes. A secret given as a flag shows in `ps` until it is wiped at start-up.",
    "The exit code is 0 after a clean stop, 2 for a bad option, and 1 for any other failure. "
    "SIGTERM or SIGINT stops cleanly; a second one exits at once, leaving unsettled messages with "
    "the broker. SIGHUP reloads `--config`; without a file it stops cleanly, unless under `nohup`.",
    NULL,
};

/* Continues a line on which `column` characters have been printed. */
static void print_wrapped_from(int column, const char *text, int indent)
{
    column += printf("%*s", column < indent ? indent - column : 0, "");
    while (*text) {
        const int length = (int)strcspn(text, " ");
        if (column > indent)
            column = column + 1 + length > WIDTH ? printf("\n%*s", indent, "") - 1
                                                 : column + printf(" ");
        for (; *text && *text != ' '; text++)
            if (*text != '`')
                column += printf("%c", *text);
        text += strspn(text, " ");
    }
    putchar('\n');
}

static void print_wrapped(const char *text, int indent)
{
    print_wrapped_from(0, text, indent);
}

const char *cli_notes_of(const tg_option_info *option)
{
    if (option->secret)
        return option->repeats ? " Repeats. Secret." : " Secret.";
    return option->repeats ? " Repeats." : "";
}

static void print_option_text(const tg_option_info *option)
{
    printf("  --%s%s%s", option->name, *option->argument ? " " : "", option->argument);
    if (option->secret)
        printf(", --%s-file PATH", option->name);
    if (*option->argument && *option->initial)
        printf("  (default %s%s%s)", option->initial, *option->range ? "; " : "", option->range);
    putchar('\n');
    char help[1024];
    (void)snprintf(help, sizeof help, "%s%s", option->help, cli_notes_of(option));
    print_wrapped(help, INDENT);
}

static void print_cell(const char *text)
{
    for (; *text; text++)
        printf("%s%c", *text == '|' ? "\\" : "", *text);
}

/* Leaves the last cell open. */
static void print_row(const tg_option_info *option)
{
    printf("| `--%s%s", option->name, *option->argument ? " " : "");
    print_cell(option->argument);
    printf("` | %s", option->initial);
    if (*option->range)
        printf(" (%s)", option->range);
    printf(" | ");
    print_cell(option->help);
    printf("%s", cli_notes_of(option));
}

/* One table for related commands. A flag that only some of them take names those. */
static void print_flag_table(const char *title, cli_scope family)
{
    printf("\n### %s\n\n| Flag | Default | Meaning |\n|---|---|---|\n", title);
    for (const cli_flag *flag = cli_flags; flag->name; flag++) {
        const unsigned scopes = flag->scopes & family;
        if (!scopes)
            continue;
        const tg_option_info info = cli_describe_flag(flag);
        print_row(&info);
        const char *separator = " For";
        for (const cli_command *command = cli_commands; command->name; command++) {
            if (scopes != family && (command->scope & scopes)) {
                printf("%s `%s`", separator, command->name);
                separator = ",";
            }
        }
        puts(scopes != family ? ". |" : " |");
    }
}

static void print_markdown(void)
{
    puts("# Options\n\n<!-- Written by `tripgate help markdown` from src/options/option_table.c. "
         "-->");
    for (const char *const *rule = cli_rules; *rule; rule++)
        printf("\n%s\n", *rule);
    const char *group = NULL;
    tg_option_info option;
    for (size_t i = 0; tg_option_describe(i, &option); i++) {
        if (option.group != group)
            printf("\n## %s\n\n| Option | Default (range) | Meaning |\n|---|---|---|\n",
                   option.group);
        group = option.group;
        print_row(&option);
        puts(" |");
    }
    puts("\n## Flags of the other commands\n\nThese have no variables. `tripgate COMMAND --help` "
         "also lists the options above that a command takes.");
    print_flag_table("tripgate check", CLI_CHECK);
    print_flag_table("tripgate send", CLI_SEND);
    print_flag_table("tripgate peek and dlq", CLI_READERS);
    print_flag_table("tripgate nimbus", CLI_NIMBUS);
    print_flag_table("Commands for a running receiver", CLI_CONTROL);
}

static void print_usage(const cli_command *command)
{
    printf("  tripgate %s%s%s\n", command->name, *command->synopsis ? " " : "", command->synopsis);
    print_wrapped(command->summary, INDENT);
}

static size_t rank_among_common(const char *name)
{
    size_t rank = 0;
    while (rank < COMMON_COUNT && strcmp(common_options[rank], name) != 0)
        rank++;
    return rank;
}

static void print_common_options(void)
{
    tg_option_info common[COMMON_COUNT] = {0}, option;
    for (size_t i = 0; tg_option_describe(i, &option); i++) {
        const size_t rank = rank_among_common(option.name);
        if (rank < COMMON_COUNT)
            common[rank] = option;
    }
    puts("\nMost used:");
    for (size_t rank = 0; rank < COMMON_COUNT; rank++)
        print_option_text(&common[rank]);
}

static void print_command(const cli_command *command)
{
    const bool is_run = command->main == cli_run;
    puts("Usage:");
    print_usage(command);
    if (is_run)
        print_common_options();
    const char *group = "";
    tg_option_info option;
    for (size_t cursor = 0; cli_next_flag(command, &cursor, &option);) {
        if (is_run && rank_among_common(option.name) < COMMON_COUNT)
            continue;
        if (option.group != group)
            printf("\n%s:\n", option.group ? option.group : "Flags");
        group = option.group;
        print_option_text(&option);
    }
    static const char *const shared_rules[] = {
        "Those under Flags have no variables. The others can come from `TRIPGATE_*` variables, as "
        "for `run`; but a variable never chooses a handler.",
        NULL};
    for (const char *const *rule = is_run ? cli_rules : shared_rules; *rule; rule++) {
        putchar('\n');
        print_wrapped(*rule, 0);
    }
}

/* Lists the commands whose first word this is, as for "dlq". False if there are none. */
static bool print_family(const char *word)
{
    const size_t length = strlen(word);
    bool found = false;
    for (const cli_command *command = cli_commands; command->name; command++) {
        if (strncasecmp(command->name, word, length) != 0 || command->name[length] != ' ')
            continue;
        if (!found)
            puts("Usage:");
        found = true;
        print_usage(command);
    }
    if (found)
        puts("\nEach lists its flags with --help.");
    return found;
}

static void print_overview(void)
{
    print_wrapped("tripgate receives from Azure Service Bus or any AMQP 1.0 broker, and stops "
                  "receiving while the handler's dependency is failing.",
                  0);
    puts("\nUsage: tripgate COMMAND [OPTION]...\n\nCommands:");
    for (const cli_command *command = cli_commands; command->name; command++)
        print_wrapped_from(printf("  %s", command->name), command->summary, SUMMARY_COLUMN);
    puts("\nExample:\n"
         "  tripgate run --url amqp://guest:guest@localhost --source /queues/orders \\\n"
         "      --handler http://localhost:8080/orders --dead-letter-address /queues/dead\n"
         "\nSee tripgate COMMAND --help for a command's options.");
}

int cli_help(int argc, char **argv)
{
    int words = 0;
    const cli_command *command = cli_find_command(argc, argv, &words);
    const char *topic = argc > 0 ? argv[0] : "";
    if (strcasecmp(topic, "markdown") == 0)
        print_markdown();
    else if (strcasecmp(topic, "man") == 0)
        cli_print_man_page();
    else if (command && (command->scope || command->main == cli_run))
        print_command(command);
    else if (command)
        print_usage(command);
    else if (!*topic || *topic == '-')
        print_overview();
    else if (!print_family(topic) && !cli_print_completion(topic))
        return cli_report_unknown_command(topic);
    return cli_finish_output();
}
