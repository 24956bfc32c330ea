/* What each kind of built-in handler provides. handler.c lists the kinds. */
#ifndef TG_HANDLERS_KIND_H
#define TG_HANDLERS_KIND_H

#include "handlers/handler.h"

typedef struct tg_handler_kind {
    /* Checks the configuration and returns what the cores share, or NULL on failure. `spec` is
     * trimmed. A kind that has no settings leaves this and `release` NULL. */
    void *(*prepare)(tg_bytes spec, const tg_builtin_config *config, tg_error *error);
    void (*release)(void *shared);
    /* Worker only. `close` may be NULL. */
    tg_handler (*open)(const void *shared, tg_loop *loop, tg_log *log, tg_builtin_share share);
    void (*close)(void *context);
    /* How many descriptors it keeps open with `calls` running at once. NULL if none. */
    uint64_t (*descriptors)(const void *shared, uint32_t calls);
    bool can_fail;
    bool takes_batches; /* as the handlers that it opens say */
} tg_handler_kind;

extern const tg_handler_kind tg_accept_kind, tg_http_kind, tg_http_renewed_kind, tg_exec_kind,
    tg_worker_kind;

#endif
