/* The thread that works the inbox's desk and its store, so that no worker waits for either. */
#ifndef TG_INBOX_SERVICE_H
#define TG_INBOX_SERVICE_H

#include "inbox/desk.h"

/* As the options give it. */
typedef struct tg_inbox_config {
    char *location;      /* NULL for no inbox */
    char *location_file; /* where to read it again, or NULL */
    char *scope;         /* NULL for the broker's name */
    uint64_t retention_ns;
} tg_inbox_config;

typedef struct tg_inbox_service tg_inbox_service;

/* Checks the configuration, and touches nothing yet. `peer` is the broker's HOST:PORT, or several,
 * and `virtual_host` may be NULL. The team must outlive the service. */
TG_MUST_USE tg_inbox_service *tg_inbox_service_new(const tg_inbox_config *config, tg_team *team,
                                                   const char *peer, const char *virtual_host,
                                                   tg_error *error);

/* Starts the thread and tries the store once, which may take seconds. A store that is merely down
 * is retried in the background. NULL if the store can never work as configured, as with a refused
 * login. `log` needs no scheduler, and is copied. */
TG_MUST_USE tg_inbox_desk *tg_inbox_service_start(tg_inbox_service *service, const tg_log *log,
                                                  tg_error *error);

/* After the workers have ended, and before their loops are freed. It gives the last records a
 * moment to be stored. NULL is allowed. */
void tg_inbox_service_free(tg_inbox_service *service);

/* Ends the thread, so that it posts no more mail to the workers, but frees nothing. NULL is
 * allowed. */
void tg_inbox_service_stop(tg_inbox_service *service);

#endif
