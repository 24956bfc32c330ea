/* Claims-based security. Before each link attaches, this authorizer sends the $cbs node a put-token
 * request (a "put") for the link's address, as the SDKs do. It renews each address's token for as
 * long as the connection lasts. No I/O; owner core only. */
#ifndef TG_SERVICEBUS_CBS_H
#define TG_SERVICEBUS_CBS_H

#include "amqp/client.h"

typedef struct tg_sb_cbs tg_sb_cbs;

/* An Entra token, good for the whole namespace. */
typedef struct tg_sb_token {
    const char *text;
    int64_t expiry_ms; /* Unix time */
    uint64_t serial;   /* from 1; higher for each one fetched */
} tg_sb_token;

/* One of `key`, `signature` and `fetch` is set. `authority` must outlive the authorizer. */
typedef struct tg_sb_cbs_config {
    const char *authority; /* the audience's HOST[:PORT] */
    const char *key_name, *key;
    uint64_t lifetime_ns;  /* of the tokens that the key signs */
    const char *signature; /* ready-made, so it cannot be renewed */
    /* Asks for a token whose serial is above `refused`. Answer once, later, with
     * tg_sb_cbs_fetched(). A cached token will do, unless it is within tg_sb_token_margin_ms() of
     * its expiry. */
    void (*fetch)(void *context, uint64_t refused);
    void (*denied)(void *context); /* the broker has turned a token down; may be NULL */
    void *context;
} tg_sb_cbs_config;

/* How long before its expiry a token with `left_ms` to live falls due for renewal. */
static inline int64_t tg_sb_token_margin_ms(int64_t left_ms)
{
    return TG_MIN(left_ms / 2, (int64_t)(10 * TG_MINUTE / TG_MILLISECOND));
}

/* Make it, give its authorizer to a new client, and then start it on that client. */
tg_sb_cbs *tg_sb_cbs_new(const tg_sb_cbs_config *config);
tg_amqp_authorizer *tg_sb_cbs_authorizer(tg_sb_cbs *cbs);
void tg_sb_cbs_start(tg_sb_cbs *cbs, tg_amqp_client *client);

/* After the client's other users, just before the client. NULL is allowed. */
void tg_sb_cbs_free(tg_sb_cbs *cbs);

/* Replaces the configuration's key or signature after a rotation. Only later puts use the new
 * one. */
void tg_sb_cbs_set_key(tg_sb_cbs *cbs, const char *key_name, const char *key,
                       const char *signature);

/* Either `token` or `error` is NULL; both are borrowed. */
void tg_sb_cbs_fetched(tg_sb_cbs *cbs, const tg_sb_token *token, const tg_error *error);

/* When the first of the connection's tokens expires, in Unix time; 0 if it has none. */
int64_t tg_sb_cbs_expiry_ms(const tg_sb_cbs *cbs);

#endif
