/* `tripgate help bash|zsh|fish`: a completion script. Each finds the command from the words before
 * the cursor, and offers its flags, a flag's choices, or files for a PATH. */
#include "reference.h"

#include <stdio.h>
#include <string.h>
#include <strings.h>

/* A shell's script is its head, then the names of commands, then each command's flags. */
typedef struct dialect {
    const char *name, *head, *middle, *tail;
    /* Offers `word` after `parent`, which is empty or the first word of a command and a space. */
    void (*offer)(const char *parent, const char *word, const char *summary);
    const char *before_command, *after_command, *after_flags;
    void (*flag)(const cli_command *command, const tg_option_info *flag);
} dialect;

static bool takes_path(const tg_option_info *flag)
{
    return strcmp(flag->argument, "PATH") == 0 || strcmp(flag->argument, "FILE") == 0;
}

/* Placeholders are in capitals, so anything else spells out the values. */
static bool takes_choice(const tg_option_info *flag)
{
    const size_t length = strspn(flag->argument, "abcdefghijklmnopqrstuvwxyz0123456789.-|");
    return length > 0 && !flag->argument[length];
}

static void print_choices(const tg_option_info *flag)
{
    for (const char *c = flag->argument; *c; c++)
        putchar(*c == '|' ? ' ' : *c);
}

/* For use within single quotes. `special` are the characters that need a backslash there. */
static void print_first_sentence(const char *text, const char *special)
{
    for (; *text && !(text[0] == '.' && (text[1] == ' ' || !text[1])); text++) {
        if (*text == '\'')
            printf("'\\''");
        else
            printf("%s%c", strchr(special, *text) ? "\\" : "", *text);
    }
}

static void bash_offer(const char *parent, const char *word, const char *summary)
{
    (void)summary;
    printf("    [[ $typed == '%s' ]] && words+=(%s)\n", parent, word);
}

static void bash_flag(const cli_command *command, const tg_option_info *flag)
{
    (void)command;
    printf("        words+=(--%s)", flag->name);
    if (*flag->argument) {
        printf(" values[--%s]='%s", flag->name, takes_path(flag) ? "PATH" : "");
        if (takes_choice(flag))
            print_choices(flag);
        putchar('\'');
    }
    putchar('\n');
}

static void zsh_offer(const char *parent, const char *word, const char *summary)
{
    printf("[[ $typed == '%s' ]] && names+=('%s:", parent, word);
    print_first_sentence(summary, "\\");
    puts("')");
}

static void zsh_flag(const cli_command *command, const tg_option_info *flag)
{
    (void)command;
    printf("    flags+=('%s--%s%s[", flag->repeats ? "*" : "", flag->name,
           *flag->argument ? "=" : "");
    print_first_sentence(flag->help, "\\[]");
    putchar(']');
    if (takes_choice(flag)) {
        printf(":value:(");
        print_choices(flag);
        putchar(')');
    } else if (*flag->argument) {
        printf(takes_path(flag) ? ":file:_files" : ":value: ");
    }
    puts("')");
}

static void fish_offer(const char *parent, const char *word, const char *summary)
{
    printf("complete -c tripgate -n '__tripgate_typed \"%s\"' -a %s -d '", parent, word);
    print_first_sentence(summary, "\\");
    puts("'");
}

static void fish_flag(const cli_command *command, const tg_option_info *flag)
{
    printf("complete -c tripgate -n '__tripgate_typed \"%s *\"' -l %s", command->name, flag->name);
    if (takes_choice(flag)) {
        printf(" -x -a '");
        print_choices(flag);
        putchar('\'');
    } else if (*flag->argument) {
        printf(takes_path(flag) ? " -r -F" : " -x");
    }
    printf(" -d '");
    print_first_sentence(flag->help, "\\");
    puts("'");
}

static const dialect dialects[] = {
    {
        .name = "bash",
        .head = "# Written by `tripgate help bash`.\n"
                "_tripgate() {\n"
                "    local word=$2 previous=$3 typed='' each words=()\n"
                "    local -A values=()\n"
                "    for each in \"${COMP_WORDS[@]:1:COMP_CWORD-1}\"; do typed+=\"$each \"; done\n"
                "    [[ $previous == = ]] && previous=${COMP_WORDS[COMP_CWORD - 2]}\n",
        .offer = bash_offer,
        .middle = "    case $typed in\n",
        .before_command = "    '",
        .after_command = " '*)\n",
        .flag = bash_flag,
        .after_flags = "        ;;\n",
        .tail = "    esac\n"
                "    [[ $previous == --* && ${values[$previous]+set} ]] &&\n"
                "        words=(\"${values[$previous]}\")\n"
                "    COMPREPLY=()\n"
                "    if [[ ${words[*]} == PATH ]]; then\n"
                "        compopt -o default\n"
                "    else\n"
                "        mapfile -t COMPREPLY < <(compgen -W \"${words[*]}\" -- \"$word\")\n"
                "    fi\n"
                "}\n"
                "complete -F _tripgate tripgate\n",
    },
    {
        .name = "zsh",
        .head = "#compdef tripgate\n"
                "# Written by `tripgate help zsh`.\n"
                "local typed each names=() flags=()\n"
                "for each in $words[2,CURRENT-1]; do typed+=\"$each \"; done\n",
        .offer = zsh_offer,
        .middle = "case $typed in\n",
        .before_command = "'",
        .after_command = " '*)\n",
        .flag = zsh_flag,
        .after_flags = "    ;;\n",
        .tail = "esac\n"
                "if (($#names)); then\n"
                "    _describe command names\n"
                "elif (($#flags)); then\n"
                "    while [[ $CURRENT -gt 2 && $words[2] != -* ]]; do\n"
                "        shift words\n"
                "        ((CURRENT--))\n"
                "    done\n"
                "    _arguments $flags\n"
                "fi\n",
    },
    {
        .name = "fish",
        .head = "# Written by `tripgate help fish`.\n"
                "function __tripgate_typed --argument-names pattern\n"
                "    string match -q -- \"tripgate $pattern\" \\\n"
                "        (string join ' ' -- tripgate (commandline -opc)[2..-1] '')\n"
                "end\n"
                "complete -c tripgate -f\n",
        .offer = fish_offer,
        .middle = "",
        .before_command = "\n# ",
        .after_command = "\n",
        .flag = fish_flag,
        .after_flags = "",
        .tail = "",
    },
};

static void print_names(const dialect *shell)
{
    char parent[32] = "";
    for (const cli_command *command = cli_commands; command->name; command++) {
        const char *space = strchr(command->name, ' ');
        const int length = space ? (int)(space - command->name) : 0;
        if (space && strncmp(parent, command->name, (size_t)length + 1) != 0) {
            (void)snprintf(parent, sizeof parent, "%.*s", length, command->name);
            shell->offer("", parent, "Takes a further command.");
            (void)snprintf(parent, sizeof parent, "%.*s ", length, command->name);
        }
        shell->offer(space ? parent : "", space ? space + 1 : command->name, command->summary);
    }
}

static void print_flags(const dialect *shell, const cli_command *command)
{
    printf("%s%s%s", shell->before_command, command->name, shell->after_command);
    shell->flag(command, &(tg_option_info){.name = "help", .help = "Describe the command."});
    tg_option_info flag;
    for (size_t cursor = 0; cli_next_flag(command, &cursor, &flag);) {
        shell->flag(command, &flag);
        if (flag.secret) {
            char name[64];
            (void)snprintf(name, sizeof name, "%s-file", flag.name);
            shell->flag(command, &(tg_option_info){.name = name,
                                                   .argument = "PATH",
                                                   .help = "Read that secret from a file.",
                                                   .repeats = flag.repeats});
        }
    }
    printf("%s", shell->after_flags);
}

bool cli_print_completion(const char *shell)
{
    for (size_t i = 0; i < sizeof dialects / sizeof *dialects; i++) {
        const dialect *found = &dialects[i];
        if (strcasecmp(shell, found->name) != 0)
            continue;
        printf("%s", found->head);
        print_names(found);
        printf("%s", found->middle);
        for (const cli_command *command = cli_commands; command->name; command++)
            print_flags(found, command);
        printf("%s", found->tail);
        return true;
    }
    return false;
}
