/* Who we are to Microsoft Entra, and the ways to get a token as that identity. Any thread. */
#ifndef TG_UPLINK_IDENTITY_H
#define TG_UPLINK_IDENTITY_H

#include "base/url.h"
#include "uplink/token.h"

#define TG_SCOPE_SUFFIX "/.default"

typedef enum tg_credential_kind {
    TG_CREDENTIAL_AUTO,
    TG_CREDENTIAL_SECRET,
    TG_CREDENTIAL_WORKLOAD,
    TG_CREDENTIAL_MANAGED,
    TG_CREDENTIAL_COMMAND,
} tg_credential_kind;

/* As the options give it. A NULL string is taken from Azure's standard variable, if that is set. */
typedef struct tg_credential_config {
    tg_credential_kind kind;
    char *tenant_id, *client_id;
    char *client_secret;
    char *federated_token_file;
    char *authority_host;
    char *identity_endpoint, *identity_header;
    char *token_command;
    char *client_secret_file, *identity_header_file, *token_command_file; /* to read again */
    const char *scope;                                                    /* NULL for Service Bus */
    const char *command_flag; /* for errors; NULL for --token-command */
    uint64_t timeout_ns;      /* for one token, with its retries; 0 is 30 s */
} tg_credential_config;

/* An option that asks for Entra, as a flag; NULL if there is none. Variables do not count. */
const char *tg_credential_flag_given(const tg_credential_config *config);

/* The way to the authority. Any may be NULL. */
typedef struct tg_token_path {
    const tg_url *proxy;
    const char *proxy_file; /* to read it again */
    const char *ca_file;
} tg_token_path;

/* Owns its strings, except the const ones. Those that its kind does not use are NULL. */
typedef struct tg_identity {
    tg_credential_kind kind; /* never auto */
    char *url;               /* of the token endpoint, without a query */
    char *client_id;
    char *secret; /* the client secret, or the identity header */
    char *federated_token_file;
    char *command;
    char *resource; /* the scope without its "/.default" */
    const char *command_flag;
    const char *secret_file, *command_file;
    tg_token_path path;
    tg_url reread_proxy;
    bool direct; /* no proxy, not even the environment's */
    uint64_t timeout_ns;
} tg_identity;

/* Chooses and checks, and contacts nobody. Call tg_identity_fini() after a failure too. */
TG_MUST_USE bool tg_identity_init(tg_identity *identity, const tg_credential_config *config,
                                  const tg_token_path *path, tg_error *error);
void tg_identity_fini(tg_identity *identity);

/* Reads the secret files again. If a file is unusable, its previous secret stays in use. */
void tg_identity_refresh(tg_identity *identity);

/* The workload identity's token as its file has it now, for tg_secret_free(); NULL on failure. */
TG_MUST_USE char *tg_identity_read_assertion(const tg_identity *identity, tg_error *error);

/* These block, and fill in the fetch's token or its error. */
TG_MUST_USE bool tg_token_from_endpoint(const tg_identity *identity, tg_fetch *fetch);
TG_MUST_USE bool tg_token_from_command(const tg_identity *identity, tg_fetch *fetch);

#endif
