/* A container's first process inherits every orphan, such as what a handler left running, and
 * ignores the signals that it does not catch. If the receiver waited for any child, it would take
 * its handlers' exit statuses, so a separate process reaps the orphans. */
#ifndef TG_CLI_INIT_H
#define TG_CLI_INIT_H

#include <tripgate/tripgate.h>

/* As process 1, it forks and returns only in the child. The parent waits for orphans, passes
 * signals on, and exits as the child does. Call it before any thread is started, and after secrets
 * are wiped from the arguments and the environment, which the parent keeps. Fails if it cannot
 * fork. */
bool cli_fork_if_init(tg_error *error);

#endif
