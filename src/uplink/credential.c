#include "uplink/credential.h"

#include "base/pool.h"
#include "base/secret.h"
#include "io/web_call.h"
#include "servicebus/cbs.h"

#include <errno.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Cores and addresses that ask at about the same time share one fetch's result, good or bad. */
#define RESULT_HOLD_NS (200 * TG_MILLISECOND)

struct tg_credential {
    tg_identity identity;
    int stop_fd;
    tg_pool *pool;
    tg_job job;

    pthread_mutex_t lock; /* guards the rest, and is never held during a fetch */
    bool fetching;
    uint64_t fetches;       /* finished */
    tg_error error;         /* of the last one; its code is 0 after a success */
    uint64_t hold_until_ns; /* until then, that fetch's result answers further orders */
    tg_token token;         /* of the last success */
    /* The token's serial, which is `fetches` at its fetch; and when it falls due for renewal. */
    uint64_t serial;
    int64_t stale_ms;
};

static void fetch(tg_job *job)
{
    tg_credential *credential = TG_CONTAINER_OF(job, tg_credential, job);
    tg_fetch fetch = {.stop_fd = credential->stop_fd,
                      .deadline_ns = tg_monotonic_ns(NULL) + credential->identity.timeout_ns};
    tg_identity_refresh(&credential->identity);
    const bool fetched = credential->identity.kind == TG_CREDENTIAL_COMMAND
                             ? tg_token_from_command(&credential->identity, &fetch)
                             : tg_token_from_endpoint(&credential->identity, &fetch);
    pthread_mutex_lock(&credential->lock);
    credential->fetching = false;
    credential->fetches++;
    credential->error = fetched ? (tg_error){0} : fetch.error;
    credential->hold_until_ns =
        tg_monotonic_ns(NULL) + TG_MAX(RESULT_HOLD_NS, fetched ? 0 : fetch.retry_after_ns);
    if (fetched) {
        tg_secret_free(credential->token.text);
        credential->token = fetch.token;
        credential->serial = credential->fetches;
        credential->stale_ms =
            fetch.token.expiry_ms - tg_sb_token_margin_ms(fetch.token.expiry_ms - tg_unix_ms());
    }
    pthread_mutex_unlock(&credential->lock);
}

tg_credential *tg_credential_new(const tg_credential_config *config, const tg_token_path *path,
                                 tg_error *error)
{
    tg_credential *credential = TG_NEW(tg_credential);
    if (!tg_identity_init(&credential->identity, config, path, error)) {
        tg_identity_fini(&credential->identity);
        free(credential);
        return NULL;
    }
    credential->stop_fd = eventfd(0, EFD_CLOEXEC);
    if (credential->stop_fd < 0) {
        tg_fail(error, TG_ERROR_SYSTEM, "cannot make an eventfd: %s", tg_errno_text(errno));
        tg_identity_fini(&credential->identity);
        free(credential);
        return NULL;
    }
    tg_web_call_prepare();
    pthread_mutex_init(&credential->lock, NULL);
    credential->pool = tg_pool_new("tripgate-token", 1);
    credential->job.run = fetch;
    return credential;
}

void tg_credential_free(tg_credential *credential)
{
    if (!credential)
        return;
    TG_ASSERT(eventfd_write(credential->stop_fd, 1) == 0);
    tg_pool_free(credential->pool);
    close(credential->stop_fd);
    pthread_mutex_destroy(&credential->lock);
    tg_secret_free(credential->token.text);
    tg_identity_fini(&credential->identity);
    free(credential);
}

/* Gives the order the cached token, or the error of a fetch that has just failed, or both if the
 * cached token is still valid. False if the order must wait for a fetch, because there is no token,
 * or it is due for renewal, or the broker has refused it. */
static bool fill(tg_credential *credential, tg_token_order *order)
{
    if (!tg_pool_start(credential->pool, &order->error))
        return true;
    const int64_t now_ms = tg_unix_ms();
    const bool usable = credential->serial > order->refused;
    const bool failed = credential->error.code != 0;
    const bool just_fetched = (order->awaited != 0 && credential->fetches >= order->awaited) ||
                              tg_monotonic_ns(NULL) < credential->hold_until_ns;
    if (just_fetched && failed) {
        order->error = credential->error;
        if (!usable || now_ms >= credential->token.expiry_ms)
            return true;
    } else if (!usable || (!just_fetched && now_ms >= credential->stale_ms)) {
        order->awaited = credential->fetches + 1;
        if (!credential->fetching)
            tg_pool_submit(credential->pool, &credential->job);
        credential->fetching = true;
        return false;
    }
    order->token = (tg_token){tg_strdup(credential->token.text), credential->token.expiry_ms};
    order->serial = credential->serial;
    return true;
}

bool tg_credential_poll(tg_credential *credential, tg_token_order *order)
{
    pthread_mutex_lock(&credential->lock);
    const bool filled = fill(credential, order);
    pthread_mutex_unlock(&credential->lock);
    return filled;
}
