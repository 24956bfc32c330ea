/* What `--control` serves: the operator's commands, as HTTP on a Unix socket for the owner alone.
 */
#ifndef TG_OPS_CONTROL_H
#define TG_OPS_CONTROL_H

#include "ops/roster.h"

#include <tripgate/router.h>

typedef struct tg_control tg_control;

/* Listens, replacing a socket that a dead process left. NULL if anything else is at `path`. The
 * arguments must outlive the result. */
TG_MUST_USE tg_control *tg_control_new(const char *path, tg_router *router, tg_roster *roster,
                                       tg_error *error);

/* Removes the socket. NULL is allowed. */
void tg_control_free(tg_control *control);

#endif
