/* A Microsoft Entra token that every core shares, fetched on a thread of its own. */
#ifndef TG_UPLINK_CREDENTIAL_H
#define TG_UPLINK_CREDENTIAL_H

#include "uplink/identity.h"

typedef struct tg_credential tg_credential;

/* It contacts nobody. What the arguments point to must outlive the credential. On failure, the
 * error names the option at fault. */
TG_MUST_USE tg_credential *tg_credential_new(const tg_credential_config *config,
                                             const tg_token_path *path, tg_error *error);

/* Cuts short a fetch that is under way. NULL is allowed. */
void tg_credential_free(tg_credential *credential);

/* One core's request for a token. Set `refused` and zero the rest. */
typedef struct tg_token_order {
    uint64_t refused; /* the highest serial that the broker has turned down */
    uint64_t awaited; /* private */
    tg_token token;   /* its text, or NULL, is the caller's to free */
    uint64_t serial;
    /* Of a failed fetch. If `token` is set too, that is an earlier token which has not expired. */
    tg_error error;
} tg_token_order;

/* Any thread; it does not block. False while a fetch is under way: ask again with the same order.
 */
TG_MUST_USE bool tg_credential_poll(tg_credential *credential, tg_token_order *order);

#endif
