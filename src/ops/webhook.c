#include "ops/webhook.h"

#include "base/pool.h"
#include "io/web_call.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <unistd.h>

#define RETRY_FIRST_NS TG_SECOND
#define RETRY_CAP_NS TG_MINUTE
enum {
    CALL_TIMEOUT_MS = 10000,
    QUEUE_MAX = 16,
    TRIES_MAX = 10,  /* for a notice about a message */
    RECENT_MAX = 32, /* so also the most notices about messages in one repeat period */
};

/* The latest notice of one state of a topic. It is `fresh` until the thread has picked it up. */
typedef struct state_news {
    tg_notice notice;
    bool fresh;
} state_news;

/* In each array, index 0 is for the state "well" and index 1 for "amiss". */
typedef struct topic_state {
    /* Under the lock. */
    state_news news[2];
    bool is_amiss;

    /* The thread's own. */
    bool told_amiss;
    bool owed[2]; /* a notice of that state is to be sent, for the first time or again */
    uint64_t quiet_until_ns[2];
} topic_state;

struct tg_webhook {
    tg_webhook_config config;
    char *host;
    int wake_fd, abort_fd;
    pthread_t thread;
    bool started;

    /* The lock is held only to copy a notice in or out. */
    pthread_mutex_t lock;
    topic_state topics[TG_TOPICS];
    bool closing;
    tg_notice queue[QUEUE_MAX];
    size_t first, queued;
    unsigned long dropped;

    /* The thread's own. */
    tg_sched time;
    tg_log log;
    uint64_t retry_at_ns; /* after a failure, nothing is sent before this */
    uint32_t failures;    /* in a row */
    tg_notice current;    /* from the queue */
    uint32_t tries_left;  /* for `current`; 0 if there is none */
    struct recent_notice {
        uint64_t key, until_ns;
    } recent[RECENT_MAX];
};

static size_t ignore_reply(const char *data, size_t size, size_t count, void *context)
{
    (void)data, (void)context;
    return size * count;
}

/* Posts the notice. True if the webhook took it or refused it for good. False if another try may
 * work, which is due at `retry_at_ns`. */
static bool call(tg_webhook *webhook, const tg_notice *notice)
{
    const tg_webhook_config *config = &webhook->config;
    tg_buf body = {0};
    tg_notice_write(notice, config->form, &body);
    struct curl_slist *headers = curl_slist_append(NULL, "Content-Type: application/json");
    CURL *curl = curl_easy_init();
    TG_ASSERT(curl && headers);
    tg_web_call_configure(curl, config->proxy, config->ca_file);
    curl_easy_setopt(curl, CURLOPT_URL, config->url);
    curl_easy_setopt(curl, CURLOPT_HTTPHEADER, headers);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDSIZE, (long)body.len);
    curl_easy_setopt(curl, CURLOPT_POSTFIELDS, body.data);
    curl_easy_setopt(curl, CURLOPT_WRITEFUNCTION, ignore_reply);
    curl_easy_setopt(curl, CURLOPT_TIMEOUT_MS, (long)CALL_TIMEOUT_MS);
    char detail[CURL_ERROR_SIZE] = "";
    curl_easy_setopt(curl, CURLOPT_ERRORBUFFER, detail);
    const CURLcode result = tg_web_call_perform(curl, webhook->abort_fd);
    long status = 0;
    curl_easy_getinfo(curl, CURLINFO_RESPONSE_CODE, &status);
    const uint64_t asked_pause_ns = tg_web_call_retry_after_ns(curl);
    curl_easy_cleanup(curl);
    curl_slist_free_all(headers);
    tg_buf_fini(&body);
    tg_sched_refresh(&webhook->time);
    const bool is_final = status != 0 && !tg_web_status_may_pass(status);
    webhook->failures = is_final ? 0 : webhook->failures + 1;
    if (status / 100 == 2)
        return true;
    if (!is_final) {
        const uint64_t pause_ns =
            tg_backoff_ns(&webhook->time.random, RETRY_FIRST_NS, RETRY_CAP_NS, webhook->failures);
        webhook->retry_at_ns = webhook->time.now_ns + TG_MAX(pause_ns, asked_pause_ns);
    }

    /* Neither the reply nor libcurl's detailed text is shown: either may quote the URL. About a
     * certificate, though, that text names only the host. */
    char answer[32];
    (void)snprintf(answer, sizeof answer, "it answered %ld", status);
    const char *why = result == CURLE_ABORTED_BY_CALLBACK ? "the receiver is stopping"
                                                          : curl_easy_strerror(result);
    if (result == CURLE_PEER_FAILED_VERIFICATION && *detail)
        why = detail;
    tg_log_write(&webhook->log, TG_LOG_WARNING, "notify_failed",
                 "The %s webhook at %s did not take \"%s\": %s", config->flag, webhook->host,
                 notice->title, status != 0 ? answer : why);
    return is_final;
}

static bool may_call(const tg_webhook *webhook)
{
    return webhook->time.now_ns >= webhook->retry_at_ns;
}

static void tell_state(tg_webhook *webhook, topic_state *topic, bool amiss, const tg_notice *notice)
{
    if (webhook->time.now_ns < topic->quiet_until_ns[amiss]) {
        topic->owed[amiss] = false;
    } else if (may_call(webhook) && call(webhook, notice)) {
        topic->owed[amiss] = false;
        topic->told_amiss = amiss;
        topic->quiet_until_ns[amiss] = webhook->time.now_ns + webhook->config.repeat_ns;
    }
}

/* Brings the webhook up to date on one topic, and returns when to do so again. A notice whose call
 * failed is retried until the webhook takes it. A notice that was last sent within --notify-repeat
 * is held back, and sent later only if the webhook would otherwise be left with the wrong state.
 *
 * For example, with a repeat time of 5 minutes, the circuit opens at 0:00 and closes at 1:00, and
 * both are sent. It opens again at 2:00, which is too soon. If it is still open at 5:00, the notice
 * goes then. If it has closed by then, nothing is sent. */
static uint64_t tell_topic(tg_webhook *webhook, topic_state *topic)
{
    pthread_mutex_lock(&webhook->lock);
    const bool amiss = topic->is_amiss;
    const state_news past = topic->news[!amiss];
    const state_news present = topic->news[amiss];
    topic->news[0].fresh = topic->news[1].fresh = false;
    pthread_mutex_unlock(&webhook->lock);

    /* A state that has already ended, such as a brief opening, is reported only if the notice of
     * the present state may follow at once. Otherwise the webhook would be left with stale news. */
    topic->owed[!amiss] =
        (topic->owed[!amiss] || past.fresh) && webhook->time.now_ns >= topic->quiet_until_ns[amiss];
    if (topic->owed[!amiss])
        tell_state(webhook, topic, !amiss, &past.notice);
    topic->owed[amiss] |= present.fresh || topic->told_amiss != amiss;
    if (topic->owed[amiss] && !topic->owed[!amiss])
        tell_state(webhook, topic, amiss, &present.notice);
    if (topic->owed[0] || topic->owed[1])
        return webhook->retry_at_ns;
    return topic->told_amiss == amiss ? TG_NEVER : topic->quiet_until_ns[amiss];
}

/* Makes `notice` the current one, unless its event id was sent within --notify-repeat. False if
 * `recent` is full, which is how the rate of notices is limited. */
static bool take_up(tg_webhook *webhook, const tg_notice *notice)
{
    const uint64_t key = tg_bytes_hash(tg_bytes_of(notice->event_id), notice->severity);
    struct recent_notice *unused = NULL;
    for (size_t i = 0; i < RECENT_MAX; i++) {
        if (webhook->recent[i].until_ns <= webhook->time.now_ns)
            unused = &webhook->recent[i];
        else if (webhook->recent[i].key == key && *notice->event_id)
            return true;
    }
    if (!unused)
        return false;
    *unused = (struct recent_notice){key, webhook->time.now_ns + webhook->config.repeat_ns};
    webhook->current = *notice;
    webhook->tries_left = TRIES_MAX;
    return true;
}

static void log_dropped(tg_webhook *webhook, unsigned long count, const char *why)
{
    if (count > 0)
        tg_log_write(&webhook->log, TG_LOG_WARNING, "notify_dropped",
                     "%s for the %s webhook at %s: dropped %lu", why, webhook->config.flag,
                     webhook->host, count);
}

/* Returns when there is more to do for the queue: 0 is now. */
static uint64_t tell_next(tg_webhook *webhook)
{
    pthread_mutex_lock(&webhook->lock);
    const tg_notice notice = webhook->queue[webhook->first];
    const bool takes = webhook->queued > 0 && webhook->tries_left == 0;
    webhook->first = (webhook->first + takes) % QUEUE_MAX;
    webhook->queued -= takes;
    unsigned long dropped = webhook->dropped;
    webhook->dropped = 0;
    pthread_mutex_unlock(&webhook->lock);

    dropped += takes && !take_up(webhook, &notice);
    log_dropped(webhook, dropped, "Too many notices");
    if (webhook->tries_left == 0)
        return takes ? 0 : TG_NEVER;
    if (!may_call(webhook))
        return webhook->retry_at_ns;
    if (call(webhook, &webhook->current))
        webhook->tries_left = 0;
    else
        log_dropped(webhook, --webhook->tries_left == 0, "Too many failures");
    return 0;
}

static void *serve(void *argument)
{
    tg_webhook *webhook = argument;
    struct pollfd signals[] = {{webhook->abort_fd, POLLIN, 0}, {webhook->wake_fd, POLLIN, 0}};
    bool has_had_last_try = false;
    while (!signals[0].revents) {
        (void)eventfd_read(webhook->wake_fd, &(eventfd_t){0});
        pthread_mutex_lock(&webhook->lock);
        const bool closing = webhook->closing;
        pthread_mutex_unlock(&webhook->lock);
        if (closing && !has_had_last_try) {
            webhook->retry_at_ns = 0;
            has_had_last_try = true;
        }

        tg_sched_refresh(&webhook->time);
        tg_sched_sync_wall_clock(&webhook->time);
        uint64_t topics_due_ns = TG_NEVER;
        for (tg_topic topic = 0; topic < TG_TOPICS; topic++) {
            const uint64_t next_ns = tell_topic(webhook, &webhook->topics[topic]);
            topics_due_ns = TG_MIN(topics_due_ns, next_ns);
        }
        const uint64_t queue_due_ns = tell_next(webhook);
        if (closing && queue_due_ns != 0)
            break;
        const uint64_t due_ns = TG_MIN(topics_due_ns, queue_due_ns);
        const uint64_t wait_ms = (due_ns - TG_MIN(webhook->time.now_ns, due_ns)) / TG_MILLISECOND;
        (void)poll(signals, TG_COUNT_OF(signals),
                   due_ns == 0 ? 0 : (int)TG_MIN(wait_ms + 1, INT32_MAX));
    }
    pthread_mutex_lock(&webhook->lock);
    const size_t unsent = webhook->queued + (webhook->tries_left > 0);
    pthread_mutex_unlock(&webhook->lock);
    log_dropped(webhook, unsent, "No time is left");
    return NULL;
}

static bool prepare(tg_webhook *webhook, tg_error *error)
{
    const tg_webhook_config *config = &webhook->config;
    tg_url url;
    if (!tg_url_parse(&url, config->url, NULL, config->flag, error))
        return false;
    const bool is_http = strcmp(url.scheme, "https") == 0 || strcmp(url.scheme, "http") == 0;
    webhook->host = tg_url_authority(url.host, url.port);
    tg_url_fini(&url);
    if (!is_http)
        return tg_fail(error, TG_ERROR_INVALID, "%s must start with https:// or http://",
                       config->flag);
    webhook->wake_fd = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
    webhook->abort_fd = eventfd(0, EFD_CLOEXEC);
    return (webhook->wake_fd >= 0 && webhook->abort_fd >= 0) ||
           tg_fail(error, TG_ERROR_SYSTEM, "%s: %s", config->flag, tg_errno_text(errno));
}

tg_webhook *tg_webhook_new(const tg_webhook_config *config, tg_error *error)
{
    tg_webhook *webhook = TG_NEW(tg_webhook);
    webhook->config = *config;
    webhook->wake_fd = webhook->abort_fd = -1;
    pthread_mutex_init(&webhook->lock, NULL);
    tg_sched_init(&webhook->time, tg_monotonic_ns, NULL, tg_random_seed());
    if (prepare(webhook, error))
        return webhook;
    tg_webhook_free(webhook);
    return NULL;
}

bool tg_webhook_start(tg_webhook *webhook, const tg_log *log, tg_error *error)
{
    tg_web_call_prepare();
    webhook->log = *log;
    webhook->log.sched = &webhook->time;
    webhook->started =
        tg_thread_start(&webhook->thread, "tripgate-notify", NULL, serve, webhook, error);
    return webhook->started;
}

static void unlock_and_wake(tg_webhook *webhook)
{
    pthread_mutex_unlock(&webhook->lock);
    (void)eventfd_write(webhook->wake_fd, 1);
}

void tg_webhook_stop(tg_webhook *webhook, const struct timespec *deadline)
{
    if (!webhook->started)
        return;
    webhook->started = false;
    pthread_mutex_lock(&webhook->lock);
    webhook->closing = true;
    unlock_and_wake(webhook);
    if (pthread_timedjoin_np(webhook->thread, NULL, deadline) == 0)
        return;
    (void)eventfd_write(webhook->abort_fd, 1);
    pthread_join(webhook->thread, NULL);
}

void tg_webhook_free(tg_webhook *webhook)
{
    if (!webhook)
        return;
    if (webhook->wake_fd >= 0)
        close(webhook->wake_fd);
    if (webhook->abort_fd >= 0)
        close(webhook->abort_fd);
    tg_sched_fini(&webhook->time);
    pthread_mutex_destroy(&webhook->lock);
    free(webhook->host);
    free(webhook);
}

void tg_webhook_post_state(tg_webhook *webhook, tg_topic topic, const tg_notice *notice)
{
    topic_state *state = &webhook->topics[topic];
    pthread_mutex_lock(&webhook->lock);
    state->is_amiss = notice->severity == TG_SEVERITY_CRITICAL;
    state->news[state->is_amiss] = (state_news){*notice, true};
    unlock_and_wake(webhook);
}

void tg_webhook_post(tg_webhook *webhook, const tg_notice *notice)
{
    pthread_mutex_lock(&webhook->lock);
    if (webhook->queued < QUEUE_MAX)
        webhook->queue[(webhook->first + webhook->queued++) % QUEUE_MAX] = *notice;
    else
        webhook->dropped++;
    unlock_and_wake(webhook);
}
