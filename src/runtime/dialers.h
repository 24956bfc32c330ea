/* One dialer for all the routes whose broker settings agree. The list is the router's, under its
 * lock. */
#ifndef TG_RUNTIME_DIALERS_H
#define TG_RUNTIME_DIALERS_H

#include "options/options.h"

typedef struct tg_shared_dialer {
    tg_list node;
    tg_options *options;
    tg_dialer *dialer;
    atomic_uint users; /* routes and connections; any thread that holds one count may add another */
} tg_shared_dialer;

/* Finds or makes the dialer, and adds a user. NULL if a broker option is bad. */
TG_MUST_USE tg_shared_dialer *tg_dialers_take(tg_list *dialers, const tg_options *options,
                                              tg_error *error);

/* Frees the dialers that have no user. Only while the resolver's pool is idle, since a job there
 * may still be using one. */
void tg_dialers_sweep(tg_list *dialers);

#endif
