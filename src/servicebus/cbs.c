#include "servicebus/cbs.h"

#include "base/hash.h"
#include "base/secret.h"
#include "servicebus/node.h"
#include "servicebus/sas.h"
#include "servicebus/wire.h"

#include <stdlib.h>

#define CBS_ADDRESS "$cbs"
#define SKEWED_RENEWAL_NS (800 * TG_MILLISECOND)
#define RETRY_CAP_NS (15 * TG_SECOND)
/* A role may be granted while we run, and only a fresh put picks it up. So an attach starts a new
 * put if the last one is this old. The attach does not wait for that put; if the attach is refused,
 * its retry benefits. */
#define REPUT_AGE_NS TG_MINUTE

enum {
    SHORTEST_LIFE_MS = 500,
    LONGEST_WAIT_MS = 24 * 60 * 60 * 1000,
    STATUS_DENIED = 401,
    STATUS_FORBIDDEN = 403,
};

/* The token of one address on the present connection, and the links that wait for it. */
struct claim {
    tg_sb_cbs *cbs;
    char *address, *audience;
    tg_list waiters;
    uint64_t put_ns;        /* when the last put began */
    uint64_t good_until_ns; /* 0 until the broker has taken a token */
    int64_t expiry_ms;      /* of that token */

    /* At most one of these three is under way. */
    tg_timer timer; /* for the renewal, or the pause after a failure */
    tg_list fetch_place;
    tg_sb_request *request;

    tg_buf sections;
    int64_t offered_expiry_ms;
    uint64_t offered_serial;
    bool second_try;
    uint32_t failures;
    UT_hash_handle hh;
};

struct tg_sb_cbs {
    tg_amqp_authorizer authorizer;
    tg_sb_cbs_config config; /* its key and signature point into `secrets` */
    char *secrets[3];
    const tg_amqp_client_config *settings;
    tg_sched *sched;
    tg_log *log;
    tg_sb_node *node;
    tg_amqp_conn *conn;
    struct claim *claims;
    tg_list fetch_claims;
    bool fetching;
    uint64_t refused_serial;
};

static void on_reply(void *context, const tg_sb_reply *reply);

static void offer(struct claim *claim, const char *type, const tg_sb_token *token)
{
    claim->offered_expiry_ms = token->expiry_ms;
    claim->offered_serial = token->serial;
    claim->sections.len = 0;
    tg_amqp_fill(&claim->sections, "DL{SSSSSS}DLS",
                 tg_section_descriptor(TG_SECTION_APPLICATION_PROPERTIES), "operation", "put-token",
                 "name", claim->audience, "type", type, tg_section_descriptor(TG_SECTION_VALUE),
                 token->text);
    claim->request =
        tg_sb_node_ask(claim->cbs->node, tg_buf_bytes(&claim->sections), on_reply, claim);
}

static void put(struct claim *claim)
{
    static const char sas_type[] = "servicebus.windows.net:sastoken";
    tg_sb_cbs *cbs = claim->cbs;
    const tg_sb_cbs_config *config = &cbs->config;
    tg_timer_cancel(cbs->sched, &claim->timer);
    claim->put_ns = cbs->sched->now_ns;
    if (config->key) {
        const int64_t expiry_s =
            tg_sched_unix_ms(cbs->sched) / 1000 + (int64_t)(config->lifetime_ns / TG_SECOND);
        char *text = tg_sb_sas_sign(claim->audience, config->key_name, config->key, expiry_s);
        offer(claim, sas_type, &(tg_sb_token){.text = text, .expiry_ms = expiry_s * 1000});
        free(text);
    } else if (config->signature) {
        offer(claim, sas_type,
              &(tg_sb_token){.text = config->signature,
                             .expiry_ms = tg_sb_sas_expiry_ms(config->signature)});
    } else {
        tg_list_append(&cbs->fetch_claims, &claim->fetch_place);
        if (!cbs->fetching) {
            cbs->fetching = true;
            config->fetch(config->context, cbs->refused_serial);
        }
    }
}

static bool is_good(const struct claim *claim)
{
    return claim->cbs->sched->now_ns < claim->good_until_ns;
}

static bool is_putting(const struct claim *claim)
{
    return claim->request || tg_list_linked(&claim->fetch_place);
}

static void release_waiters(struct claim *claim, const tg_error *error)
{
    tg_list waiters;
    tg_list_init(&waiters);
    tg_list_move_all(&waiters, &claim->waiters);
    for (tg_list *node; (node = tg_list_pop(&waiters));) {
        tg_amqp_waiter *waiter = TG_CONTAINER_OF(node, tg_amqp_waiter, node);
        waiter->ready(waiter, error ? NULL : claim->cbs->conn, error);
    }
}

/* Lets the waiting links attach. As in the SDKs, each attach follows a put-token of its own, and
 * the first `covered` waiters have just had theirs. For each of the others, the last request is
 * sent again. Its reply is not awaited, since the broker already has a good token for the
 * address. */
static void admit_waiters(struct claim *claim, size_t covered)
{
    tg_sb_cbs *cbs = claim->cbs;
    for (size_t admitted = 0; !tg_list_empty(&claim->waiters); admitted++) {
        if (admitted >= covered && !tg_sb_node_tell(cbs->node, tg_buf_bytes(&claim->sections))) {
            if (!is_putting(claim))
                put(claim);
            return;
        }
        tg_amqp_waiter *waiter =
            TG_CONTAINER_OF(tg_list_pop(&claim->waiters), tg_amqp_waiter, node);
        waiter->ready(waiter, cbs->conn, NULL);
    }
}

static uint64_t next_pause_ns(struct claim *claim)
{
    const tg_amqp_client_config *settings = claim->cbs->settings;
    return tg_backoff_ns(&settings->sched->random, settings->retry_delay_ns,
                         TG_MIN(settings->retry_max_delay_ns, RETRY_CAP_NS), ++claim->failures);
}

static void succeed(struct claim *claim)
{
    tg_sb_cbs *cbs = claim->cbs;
    claim->expiry_ms = claim->offered_expiry_ms;
    claim->second_try = false;
    const int64_t left_ms =
        TG_MIN(claim->expiry_ms - tg_sched_unix_ms(cbs->sched), LONGEST_WAIT_MS);
    uint64_t wait_ns, good_ns;
    if (left_ms < SHORTEST_LIFE_MS) {
        /* The broker took a token that has expired by our clock, so the clocks disagree. A new
         * token may look no better, so back off rather than renew in a loop. */
        wait_ns =
            tg_backoff_ns(&cbs->sched->random, SKEWED_RENEWAL_NS, TG_MINUTE, ++claim->failures);
        good_ns = wait_ns;
    } else {
        /* The jitter only makes the renewal later. Before the margin begins, the credential's cache
         * would return this same token. */
        const uint64_t margin_ns = (uint64_t)tg_sb_token_margin_ms(left_ms) * TG_MILLISECOND;
        good_ns = (uint64_t)left_ms * TG_MILLISECOND;
        wait_ns = good_ns - margin_ns + margin_ns / 16 +
                  tg_random_below(&cbs->sched->random, margin_ns / 4);
        claim->failures = 0;
    }
    claim->good_until_ns = cbs->sched->now_ns + good_ns;
    if (!cbs->config.signature)
        tg_timer_after(cbs->sched, &claim->timer, wait_ns);
    tg_log_write(cbs->log, TG_LOG_DEBUG, "token_put", "authorised for %s", claim->address);
    admit_waiters(claim, 1);
}

static void fail(struct claim *claim, const tg_error *error)
{
    tg_sb_cbs *cbs = claim->cbs;
    claim->second_try = false;
    if (claim->good_until_ns != 0)
        tg_log_write(cbs->log, TG_LOG_WARNING, "token_renewal_failed",
                     "cannot renew the token for %s: %s", claim->address, error->text);
    tg_timer_after(cbs->sched, &claim->timer, next_pause_ns(claim));
    release_waiters(claim, is_good(claim) ? NULL : error);
}

static void on_timer(tg_timer *timer)
{
    struct claim *due = TG_CONTAINER_OF(timer, struct claim, timer);
    const bool renewable = due->good_until_ns != 0 && !due->cbs->config.signature;
    if (renewable || !tg_list_empty(&due->waiters))
        put(due);
}

static const char *advice_on_denial(const struct claim *claim, bool lacks_rights)
{
    const tg_sb_cbs_config *config = &claim->cbs->config;
    if (config->fetch)
        return lacks_rights
                   ? "give the identity the role Azure Service Bus Data Receiver, and Data "
                     "Sender for retry copies"
                   : "check that the identity is in the namespace's tenant and has the "
                     "role Azure Service Bus Data Receiver";
    if (lacks_rights)
        return "use a shared access policy with Listen, and Send for retry copies";
    if (config->key)
        return "check the connection string's SharedAccessKeyName and SharedAccessKey, that the "
               "policy covers this entity, and this machine's clock";
    const int64_t expiry_ms = claim->offered_expiry_ms;
    return expiry_ms != 0 && expiry_ms <= tg_sched_unix_ms(claim->cbs->sched)
               ? "the connection string's SharedAccessSignature has expired: get a new one"
               : "check that the connection string's SharedAccessSignature covers this entity";
}

/* The advice comes first, since the broker's own text may fill the error. */
static tg_error explain(const struct claim *claim, const tg_sb_reply *reply)
{
    tg_error error = *reply->error;
    if (reply->status == STATUS_DENIED || reply->status == STATUS_FORBIDDEN) {
        const bool lacks_rights = strstr(error.text, "claim(s)") != NULL;
        if (lacks_rights || reply->status == STATUS_DENIED)
            tg_fail(&error, lacks_rights ? TG_ERROR_RIGHTS : TG_ERROR_CREDENTIALS,
                    "the broker refused the token for %s; %s (%s)", claim->address,
                    advice_on_denial(claim, lacks_rights), error.text);
    } else if (error.code == TG_ERROR_NOT_FOUND) {
        tg_fail(&error, TG_ERROR_NOT_FOUND,
                "%s does not exist in %s; create it, or check the name: a subscription is "
                "TOPIC/subscriptions/NAME (%s)",
                claim->address, claim->cbs->config.authority, error.text);
    }
    return error;
}

static void on_reply(void *context, const tg_sb_reply *reply)
{
    struct claim *claim = context;
    tg_sb_cbs *cbs = claim->cbs;
    claim->request = NULL;
    if (!reply->error) {
        succeed(claim);
        return;
    }
    /* One immediate second try: a denied token may just be stale, and a request with no answer may
     * have crossed the broker's detach of an idle $cbs link. */
    const bool denied = reply->status == STATUS_DENIED;
    if (denied && cbs->config.denied)
        cbs->config.denied(cbs->config.context);
    const bool unanswered = reply->status == 0 && reply->error->code != TG_ERROR_THROTTLED;
    if ((denied || unanswered) && !claim->second_try) {
        if (denied)
            cbs->refused_serial = TG_MAX(cbs->refused_serial, claim->offered_serial);
        claim->second_try = true;
        put(claim);
        return;
    }
    const tg_error error = explain(claim, reply);
    fail(claim, &error);
}

void tg_sb_cbs_fetched(tg_sb_cbs *cbs, const tg_sb_token *token, const tg_error *error)
{
    if (token && token->serial <= cbs->refused_serial) {
        cbs->config.fetch(cbs->config.context, cbs->refused_serial);
        return;
    }
    cbs->fetching = false;
    tg_list served;
    tg_list_init(&served);
    tg_list_move_all(&served, &cbs->fetch_claims);
    for (tg_list *place; (place = tg_list_pop(&served));) {
        struct claim *waiting = TG_CONTAINER_OF(place, struct claim, fetch_place);
        if (token)
            offer(waiting, "jwt", token);
        else
            fail(waiting, error);
    }
}

static struct claim *claim_for(tg_sb_cbs *cbs, const char *address)
{
    struct claim *found = NULL;
    HASH_FIND_STR(cbs->claims, address, found);
    if (found)
        return found;
    found = TG_NEW(struct claim);
    found->cbs = cbs;
    found->address = tg_strdup(address);
    found->audience = tg_format("sb://%s/%s", cbs->config.authority, address + (address[0] == '/'));
    tg_sb_spell_address(found->audience + strlen("sb://") + strlen(cbs->config.authority));
    found->timer.fire = on_timer;
    tg_list_init(&found->waiters);
    HASH_ADD_KEYPTR(hh, cbs->claims, found->address, strlen(found->address), found);
    return found;
}

static void authorize(tg_amqp_authorizer *authorizer, tg_amqp_conn *conn, tg_amqp_waiter *waiter)
{
    tg_sb_cbs *cbs = TG_CONTAINER_OF(authorizer, tg_sb_cbs, authorizer);
    cbs->conn = conn;
    if (strcmp(waiter->address, CBS_ADDRESS) == 0) {
        waiter->ready(waiter, conn, NULL);
        return;
    }
    struct claim *claim = claim_for(cbs, waiter->address);
    tg_list_append(&claim->waiters, &waiter->node);
    if (is_good(claim)) {
        admit_waiters(claim, 0);
        if (!is_putting(claim) && cbs->sched->now_ns - claim->put_ns >= REPUT_AGE_NS)
            put(claim);
    } else if (!is_putting(claim) && !tg_timer_is_set(&claim->timer)) {
        put(claim);
    }
}

static void reset(tg_amqp_authorizer *authorizer, tg_list *waiters)
{
    tg_sb_cbs *cbs = TG_CONTAINER_OF(authorizer, tg_sb_cbs, authorizer);
    struct claim *next = cbs->claims;
    HASH_CLEAR(hh, cbs->claims);
    for (struct claim *gone = next; gone; gone = next) {
        next = gone->hh.next;
        tg_list_move_all(waiters, &gone->waiters);
        tg_sb_request_cancel(gone->request);
        tg_timer_cancel(cbs->sched, &gone->timer);
        tg_list_remove(&gone->fetch_place);
        tg_buf_fini(&gone->sections);
        free(gone->audience);
        free(gone->address);
        free(gone);
    }
    cbs->conn = NULL;
}

void tg_sb_cbs_set_key(tg_sb_cbs *cbs, const char *key_name, const char *key, const char *signature)
{
    const char *const given[] = {key_name, key, signature};
    for (size_t i = 0; i < TG_COUNT_OF(given); i++) {
        tg_secret_free(cbs->secrets[i]);
        cbs->secrets[i] = given[i] ? tg_strdup(given[i]) : NULL;
    }
    cbs->config.key_name = cbs->secrets[0];
    cbs->config.key = cbs->secrets[1];
    cbs->config.signature = cbs->secrets[2];
}

tg_sb_cbs *tg_sb_cbs_new(const tg_sb_cbs_config *config)
{
    tg_sb_cbs *cbs = TG_NEW(tg_sb_cbs);
    cbs->authorizer = (tg_amqp_authorizer){.authorize = authorize, .reset = reset};
    cbs->config = *config;
    tg_sb_cbs_set_key(cbs, config->key_name, config->key, config->signature);
    tg_list_init(&cbs->fetch_claims);
    return cbs;
}

tg_amqp_authorizer *tg_sb_cbs_authorizer(tg_sb_cbs *cbs)
{
    return &cbs->authorizer;
}

void tg_sb_cbs_start(tg_sb_cbs *cbs, tg_amqp_client *client)
{
    cbs->settings = tg_amqp_client_settings(client);
    cbs->sched = cbs->settings->sched;
    cbs->log = cbs->settings->log;
    cbs->node = tg_sb_node_new(client, CBS_ADDRESS, 64 * TG_KIB);
}

void tg_sb_cbs_free(tg_sb_cbs *cbs)
{
    if (!cbs)
        return;
    tg_list orphans;
    tg_list_init(&orphans);
    reset(&cbs->authorizer, &orphans);
    while (tg_list_pop(&orphans)) {
    }
    tg_sb_node_free(cbs->node);
    tg_sb_cbs_set_key(cbs, NULL, NULL, NULL);
    free(cbs);
}

int64_t tg_sb_cbs_expiry_ms(const tg_sb_cbs *cbs)
{
    int64_t first_ms = 0;
    for (const struct claim *each = cbs->claims; each; each = each->hh.next)
        if (each->expiry_ms != 0 && (first_ms == 0 || each->expiry_ms < first_ms))
            first_ms = each->expiry_ms;
    return first_ms;
}
