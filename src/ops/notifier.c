#include "ops/notifier.h"

#include "base/units.h"
#include "call/delivery.h"
#include "ops/kept_watch.h"
#include "ops/webhook.h"

#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum {
    WEBHOOKS_MAX = 16,
    LAST_CALLS_S = 2,
};

struct tg_notifier {
    tg_receiver *receiver;
    const tg_monitor *monitor;
    tg_url proxy;
    char host[HOST_NAME_MAX + 1];
    tg_webhook *webhooks[WEBHOOKS_MAX];
    size_t count;

    tg_kept_watch watch;
    uint64_t review_ns; /* when the kept messages are next reviewed */
};

/* As snprintf(), but a cut leaves no part of a character. */
TG_PRINTF(3) static void fill(char *field, size_t size, const char *format, ...)
{
    char whole[sizeof(tg_notice)];
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(whole, sizeof whole, format, arguments);
    va_end(arguments);
    (void)snprintf(field, size, "%.*s", (int)tg_bytes_cut(tg_bytes_of(whole), size - 1).len, whole);
}
#define FILL(field, ...) fill(field, sizeof(field), __VA_ARGS__)

static void describe_opening(const tg_notifier *notifier, const tg_transition *transition,
                             tg_notice *notice)
{
    const tg_team *team = notifier->monitor->team;
    char plan[64] = "Receiving is paused until the circuit is reset";
    if (team->policy->breaker_mode != TG_BREAKER_ON)
        FILL(plan, "The breaker only observes, so receiving goes on");
    else if (transition->to == TG_CIRCUIT_OPEN)
        FILL(plan, "Receiving is paused; the next probe is in %s",
             tg_wait_text(transition->break_ns).text);
    notice->severity = TG_SEVERITY_CRITICAL;
    FILL(notice->title, "Circuit opened: %s", transition->endpoint);
    FILL(notice->message, "On %s: %s. %s.", notifier->host, transition->reason, plan);

    tg_remark last_error = {0};
    for (unsigned core = 0; core < team->cores; core++)
        tg_bulletin_read(&team->seats[core].stats.handler_error, &last_error);
    FILL(notice->error, "%s", last_error.text);
}

static void post_state(const tg_notifier *notifier, tg_topic topic, const tg_notice *notice)
{
    for (size_t i = 0; i < notifier->count; i++)
        tg_webhook_post_state(notifier->webhooks[i], topic, notice);
}

static void on_transition(const tg_transition *transition, void *context)
{
    const tg_notifier *notifier = context;
    const tg_circuit to = tg_circuit_outward(transition->to);
    if (to == TG_CIRCUIT_HALF_OPEN)
        return;
    tg_notice notice = {.severity = TG_SEVERITY_INFORMATION};
    FILL(notice.event_id, "circuit:%s:%s", transition->endpoint, tg_circuit_name(to));
    if (to == TG_CIRCUIT_OPEN) {
        describe_opening(notifier, transition, &notice);
    } else {
        FILL(notice.title, "Circuit recovered: %s", transition->endpoint);
        FILL(notice.message, "On %s: %s.", notifier->host, transition->reason);
    }
    post_state(notifier, TG_TOPIC_CIRCUIT, &notice);
}

typedef struct kept_report {
    const tg_notifier *notifier;
    const tg_status *status;
    tg_notice notice;
} kept_report;

static const char *advice_for(const tg_policy *policy, tg_kept reason, bool blocks_session)
{
    if (reason == TG_KEPT_DEAD_LETTER_FAILED)
        return "The log says why; mend that, or set --dead-letter-address";
    if (reason == TG_KEPT_REPLY_FAILED)
        return "The log says why; mend that, and the replies are sent";
    if (policy->nimbus_endpoint)
        return "They are being tried again: mend the service, or end their retries with tripgate "
               "give-up";
    return blocks_session ? "They are being tried again: mend the service, or dead-letter them "
                            "with tripgate give-up --session"
                          : "They are being tried again: mend the service, or dead-letter them "
                            "with tripgate give-up";
}

/* A tg_held_fn that describes the first kept message, which is the oldest. */
static void describe_kept(const tg_held_message *message, void *context)
{
    kept_report *report = context;
    tg_notice *notice = &report->notice;
    if (message->kept == TG_KEPT_NOT || *notice->message)
        return;
    const uint64_t kept = report->status->kept, stuck = report->status->stuck_sessions;
    const bool blocks = stuck > 0 && *message->session;
    char sessions[64] = "";
    if (stuck > 0)
        FILL(sessions, ", and %" PRIu64 " session%s stuck", stuck, stuck == 1 ? " is" : "s are");
    FILL(notice->message,
         "On %s: %" PRIu64
         " message%s kept%s. The oldest, for %s, is %s%s%s of %s, because %s. %s. "
         "tripgate held lists them.",
         report->notifier->host, kept, kept == 1 ? " is" : "s are", sessions,
         tg_duration_text(message->age_ns / TG_SECOND * TG_SECOND).text,
         *message->id ? message->id : "one with no id", blocks ? " in session " : "",
         blocks ? message->session : "", message->kind, tg_kept_explanation(message->kept),
         advice_for(report->notifier->monitor->team->policy, message->kept, blocks));
    FILL(notice->message_id, "%s", message->id);
    FILL(notice->error, "%s", message->cause);
}

static void review_kept(tg_notifier *notifier)
{
    const tg_status status = tg_receiver_status(notifier->receiver);
    const bool obeys_circuit = notifier->monitor->team->policy->breaker_mode == TG_BREAKER_ON;
    tg_kept_watch next = notifier->watch;
    const tg_kept_news news = tg_kept_watch_review(&next, &status, obeys_circuit);
    kept_report report = {notifier, &status, {.severity = TG_SEVERITY_INFORMATION}};
    tg_notice *notice = &report.notice;
    if (news == TG_KEPT_GOES_ON) {
        tg_receiver_held(notifier->receiver, describe_kept, &report);
        if (!*notice->message) /* the kept messages left after the status was read */
            return;
        notice->severity = TG_SEVERITY_CRITICAL;
        FILL(notice->title, "Messages are being kept: %s", status.endpoint);
        FILL(notice->event_id, "kept:%s:Keeping", status.endpoint);
    } else if (news == TG_KEPT_IS_OVER) {
        FILL(notice->title, "Messages are no longer kept: %s", status.endpoint);
        FILL(notice->message, "On %s: the messages that were kept for over %s have left.",
             notifier->host, tg_duration_text(next.after_ns).text);
        FILL(notice->event_id, "kept:%s:Over", status.endpoint);
    }
    notifier->watch = next;
    if (news != TG_KEPT_NO_NEWS)
        post_state(notifier, TG_TOPIC_KEPT, notice);
}

uint64_t tg_notifier_review(tg_notifier *notifier)
{
    if (notifier->count == 0 || notifier->watch.after_ns == 0)
        return TG_NEVER;
    const uint64_t now_ns = tg_monotonic_ns(NULL);
    if (now_ns >= notifier->review_ns) {
        review_kept(notifier);
        /* Rounded to a multiple of the period, so that one wake-up serves every route. */
        const uint64_t period_ns = tg_kept_watch_period_ns(&notifier->watch);
        notifier->review_ns = (now_ns / period_ns + 1) * period_ns;
    }
    return notifier->review_ns;
}

static tg_notice notice_about(const tg_notifier *notifier, const tg_delivery *delivery)
{
    const tg_message *message = tg_delivery_message(delivery);
    const char *type_property = notifier->monitor->team->policy->event_type_property;
    tg_notice notice = {.severity = TG_SEVERITY_CRITICAL};
    (void)tg_value_text(tg_delivery_id(delivery), notice.message_id, sizeof notice.message_id);
    (void)tg_value_text(tg_message_field(message, TG_FIELD_CORRELATION_ID), notice.correlation_id,
                        sizeof notice.correlation_id);
    (void)tg_value_text(tg_message_property(message, type_property), notice.event_type,
                        sizeof notice.event_type);
    if (tg_value_text(tg_message_property(message, "EventId"), notice.event_id,
                      sizeof notice.event_id) == 0)
        FILL(notice.event_id, "%s", notice.message_id);
    tg_buf description = {0};
    tg_delivery_describe(delivery, &description);
    FILL(notice.error, "%.*s", TG_BYTES_ARGS(description));
    tg_buf_fini(&description);
    return notice;
}

static void post(const tg_notifier *notifier, const tg_notice *notice)
{
    for (size_t i = 0; i < notifier->count; i++)
        tg_webhook_post(notifier->webhooks[i], notice);
}

static void on_dead_letter(tg_event event, const tg_delivery *delivery, void *context)
{
    if (TG_LIKELY(event != TG_EVENT_DEAD_LETTERED))
        return;
    const tg_notifier *notifier = context;
    tg_notice notice = notice_about(notifier, delivery);
    const char *source = tg_delivery_source(delivery);
    const tg_bytes reason = tg_delivery_reason(delivery);
    FILL(notice.title, "Message dead-lettered: %s",
         *notice.event_type ? notice.event_type : source);
    FILL(notice.message, "On %s: message %s from %s was dead-lettered as %.*s.", notifier->host,
         *notice.message_id ? notice.message_id : "(no id)", source, TG_BYTES_ARGS(reason));
    post(notifier, &notice);
}

/* The titles and severities are NimBus's, which its users' channels filter by. */
static void on_operator_needed(tg_event event, const tg_delivery *delivery, void *context)
{
    if (TG_LIKELY(event != TG_EVENT_LEFT_TO_OPERATOR && event != TG_EVENT_SESSION_BLOCKED))
        return;
    const tg_notifier *notifier = context;
    tg_notice notice = notice_about(notifier, delivery);
    const char *endpoint = notifier->monitor->team->policy->nimbus_endpoint;
    const tg_bytes session = tg_message_field(&delivery->message, TG_FIELD_GROUP_ID).bytes;
    if (event == TG_EVENT_LEFT_TO_OPERATOR) {
        notice.severity = TG_SEVERITY_ERROR;
        FILL(notice.title, "Message failed: %s", notice.event_type);
        FILL(notice.message, "On %s: event %s failed at endpoint %s, and is not tried again.",
             notifier->host, notice.event_id, endpoint);
    } else {
        FILL(notice.title, "Session blocked: %.*s", TG_BYTES_ARGS(session));
        FILL(notice.message,
             "On %s: session %.*s of endpoint %s waits until event %s is resubmitted or skipped.",
             notifier->host, TG_BYTES_ARGS(session), endpoint, notice.event_id);
    }
    post(notifier, &notice);
}

static bool add_webhooks(tg_notifier *notifier, const tg_notifier_config *config, tg_error *error)
{
    static const char *const flags[TG_NOTICE_FORMS] = {
        [TG_NOTICE_JSON] = "--notify",
        [TG_NOTICE_SLACK] = "--notify-slack",
        [TG_NOTICE_TEAMS] = "--notify-teams",
    };
    if (config->proxy && !tg_proxy_parse(&notifier->proxy, config->proxy, "--notify-proxy", error))
        return false;
    if (config->ca_file && access(config->ca_file, R_OK) != 0)
        return tg_fail(error, TG_ERROR_INVALID, "--notify-ca-file: cannot read %s: %s",
                       config->ca_file, tg_errno_text(errno));
    for (tg_notice_form form = 0; form < TG_NOTICE_FORMS; form++) {
        for (size_t i = 0; i < config->urls[form].count; i++) {
            if (notifier->count == WEBHOOKS_MAX)
                return tg_fail(error, TG_ERROR_INVALID, "%s: there may be %d webhooks in all",
                               flags[form], WEBHOOKS_MAX);
            const tg_webhook_config webhook = {
                .url = config->urls[form].items[i],
                .flag = flags[form],
                .form = form,
                .proxy = config->proxy ? &notifier->proxy : NULL,
                .ca_file = config->ca_file,
                .repeat_ns = config->repeat_ns,
            };
            if (!(notifier->webhooks[notifier->count++] = tg_webhook_new(&webhook, error)))
                return false;
        }
    }
    return notifier->count > 0 || !config->dead_letters ||
           tg_fail(error, TG_ERROR_INVALID,
                   "--notify-dead-letters needs --notify, --notify-slack or --notify-teams");
}

tg_notifier *tg_notifier_new(const tg_notifier_config *config, tg_receiver *receiver,
                             const tg_monitor *monitor, tg_error *error)
{
    tg_notifier *notifier = TG_NEW(tg_notifier);
    notifier->receiver = receiver;
    notifier->monitor = monitor;
    notifier->watch.after_ns = config->kept_after_ns;
    if (!add_webhooks(notifier, config, error)) {
        tg_notifier_free(notifier);
        return NULL;
    }
    (void)gethostname(notifier->host, sizeof notifier->host - 1);
    if (notifier->count > 0 && config->circuit)
        tg_breaker_observe(tg_receiver_breaker(receiver), on_transition, notifier);
    if (config->dead_letters)
        tg_receiver_observe(receiver, on_dead_letter, notifier);
    if (notifier->count > 0 && monitor->team->policy->nimbus_endpoint)
        tg_receiver_observe(receiver, on_operator_needed, notifier);
    return notifier;
}

bool tg_notifier_start(tg_notifier *notifier, const tg_log *log, tg_error *error)
{
    for (size_t i = 0; i < notifier->count; i++)
        if (!tg_webhook_start(notifier->webhooks[i], log, error))
            return false;
    return true;
}

struct timespec tg_notifier_deadline(void)
{
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += LAST_CALLS_S;
    return deadline;
}

void tg_notifier_stop(tg_notifier *notifier, const struct timespec *deadline)
{
    for (size_t i = 0; i < notifier->count; i++)
        tg_webhook_stop(notifier->webhooks[i], deadline);
}

void tg_notifier_free(tg_notifier *notifier)
{
    if (!notifier)
        return;
    for (size_t i = 0; i < notifier->count; i++)
        tg_webhook_free(notifier->webhooks[i]);
    tg_url_fini(&notifier->proxy);
    free(notifier);
}
