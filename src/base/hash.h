/* uthash, made to abort when memory runs out, as every other allocation does. */
#ifndef TG_BASE_HASH_H
#define TG_BASE_HASH_H

#include "base/base.h"

#define uthash_fatal(what) tg_panic(__FILE__, __LINE__, what)
#include <uthash.h>

/* Empties a table whose handle is named `hh`, and passes each item to free(). */
#define TG_HASH_FREE_ALL(head)                                                                     \
    do {                                                                                           \
        __typeof__(head) next_item = (head);                                                       \
        HASH_CLEAR(hh, head);                                                                      \
        for (void *gone_item; (gone_item = next_item); free(gone_item))                            \
            next_item = next_item->hh.next;                                                        \
    } while (0)

#endif
