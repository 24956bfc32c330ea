/* The broker's core on a port. The loop's thread. */
#ifndef LOADGEN_SERVER_H
#define LOADGEN_SERVER_H

#include "load/ledger.h"
#include "settings.h"

typedef struct lg_server lg_server;

/* Declares the entities and listens. `settings` must outlive the server. NULL on failure; a
 * TG_ERROR_INVALID names the flag at fault. */
TG_MUST_USE lg_server *lg_server_new(tg_loop *loop, const lg_settings *settings, tg_log *log,
                                     tg_error *error);

/* NULL is allowed. */
void lg_server_free(lg_server *server);

broker *lg_server_broker(const lg_server *server);

/* The first entity of the settings, and their dead-letter address; NULL if there is none. */
broker_entity *lg_server_first_entity(const lg_server *server);
broker_entity *lg_server_dead_letter_address(const lg_server *server);

/* Tells `ledger`, which must outlive the server, of every message's fate. */
void lg_server_report_to(lg_server *server, lg_ledger *ledger);

/* Defers `task` whenever no client is connected, from now on. */
void lg_server_when_idle(lg_server *server, tg_task *task);

/* Appends the connection string or URL. */
void lg_server_print(const lg_server *server, tg_buf *out);

#endif
