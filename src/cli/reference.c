#include "reference.h"

#include "flags.h"

bool cli_next_flag(const cli_command *command, size_t *cursor, tg_option_info *info)
{
    const cli_scope scope = command->scope;
    while (*cursor < cli_flag_count) {
        const cli_flag *flag = &cli_flags[(*cursor)++];
        *info = cli_describe_flag(flag);
        if (flag->scopes & scope)
            return true;
    }
    while (tg_option_describe((*cursor)++ - cli_flag_count, info))
        if (command->main == cli_run || cli_takes_option(info->name, info->group, false, &scope))
            return true;
    return false;
}
