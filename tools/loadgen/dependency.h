/* The stand-in for a handler's HTTP service, which fails on schedule. The loop's thread. */
#ifndef LOADGEN_DEPENDENCY_H
#define LOADGEN_DEPENDENCY_H

#include "load/ledger.h"
#include "settings.h"

typedef struct lg_dependency lg_dependency;

typedef struct lg_calls {
    uint64_t all, failed;
} lg_calls;

/* NULL if it cannot listen. `settings` must outlive it, and so must `ledger`, which is told of each
 * message handled and may be NULL. */
TG_MUST_USE lg_dependency *lg_dependency_new(tg_loop *loop, const lg_settings *settings,
                                             lg_ledger *ledger, tg_log *log, tg_error *error);

/* NULL is allowed. */
void lg_dependency_free(lg_dependency *dependency);

/* Starts the script's clock. */
void lg_dependency_start(lg_dependency *dependency);

/* Overrides the script; LG_FAULT_NONE goes back to it. */
void lg_dependency_force(lg_dependency *dependency, lg_fault fault);

lg_calls lg_dependency_calls(const lg_dependency *dependency);

/* Appends its URL. Only before lg_dependency_start(), as an outage may close the port. */
void lg_dependency_print(const lg_dependency *dependency, tg_buf *out);

#endif
