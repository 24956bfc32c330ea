#include "ops/metrics.h"

#include "nimbus/nimbus.h"
#include "ops/exposition.h"
#include "ops/log_format.h"

#include <locale.h>
#include <stdio.h>
#include <stdlib.h>
#include <tripgate/tripgate.h>

#define OTHER_REASONS "(other)"

static double seconds_of(uint64_t span_ns)
{
    return (double)span_ns / (double)TG_SECOND;
}

static void put_row(tg_exposition *out, const char *label, const char *value, uint64_t count)
{
    tg_expose_row(out, "", TG_LABELS(label, value), (double)count);
}

static void put_counter(tg_exposition *out, const char *name, uint64_t count, const char *help)
{
    tg_expose_metric(out, name, "counter", help);
    tg_expose_row(out, "", TG_NO_LABELS, (double)count);
}

static void put_gauge(tg_exposition *out, const char *name, double value, const char *help)
{
    tg_expose_metric(out, name, "gauge", help);
    tg_expose_row(out, "", TG_NO_LABELS, value);
}

static void put_breaker(tg_exposition *out, const tg_monitor *monitor, tg_circuit state,
                        const char *endpoint)
{
    put_gauge(out, "tripgate_circuit_state", tg_circuit_outward(state),
              "The circuit: 0 closed, 1 open, 2 half-open.");
    tg_expose_metric(out, "nimbus_circuit_breaker_state", "gauge",
                     "The circuit: 0 closed, 1 open, 2 half-open.");
    put_row(out, "nimbus_endpoint", endpoint, tg_circuit_outward(state));

    /* Every transition is exported from the start, as 0, or increase() would miss its first
     * occurrence. */
    static const tg_circuit possible[][2] = {
        {TG_CIRCUIT_CLOSED, TG_CIRCUIT_OPEN},      {TG_CIRCUIT_OPEN, TG_CIRCUIT_HALF_OPEN},
        {TG_CIRCUIT_OPEN, TG_CIRCUIT_CLOSED},      {TG_CIRCUIT_HALF_OPEN, TG_CIRCUIT_OPEN},
        {TG_CIRCUIT_HALF_OPEN, TG_CIRCUIT_CLOSED},
    };
    tg_expose_metric(out, "nimbus_circuit_breaker_transitions_total", "counter",
                     "Changes of the circuit's state.");
    for (size_t i = 0; i < TG_COUNT_OF(possible); i++) {
        const tg_circuit from = possible[i][0];
        const tg_circuit to = possible[i][1];
        tg_expose_row(out, "",
                      TG_LABELS("nimbus_endpoint", endpoint, "nimbus_circuit_breaker_from",
                                tg_circuit_name(from), "nimbus_circuit_breaker_to",
                                tg_circuit_name(to)),
                      (double)tg_counter_read(&monitor->transitions[from][to]));
    }
}

static void put_messages(tg_exposition *out, const tg_status *status)
{
    put_counter(out, "tripgate_messages_received_total", status->received,
                "Messages received. Equals settled + handed back + lost + held.");
    tg_expose_metric(out, "tripgate_messages_settled_total", "counter",
                     "Messages settled with the broker.");
    put_row(out, "outcome", "completed", status->completed);
    put_row(out, "outcome", "dead_lettered", status->dead_lettered);
    put_row(out, "outcome", "rescheduled", status->rescheduled);
    put_counter(out, "tripgate_messages_handed_back_total", status->handed_back,
                "Messages returned to the broker for a pause, an open circuit or a stop.");
    put_counter(out, "tripgate_messages_lost_total", status->lost,
                "Messages whose lock or link went away. The broker delivers them again.");
    put_gauge(out, "tripgate_messages_held", (double)status->held, "Messages in this process.");
    put_gauge(out, "tripgate_messages_in_flight", (double)status->in_flight,
              "Held messages that occupy a handler slot.");
    put_gauge(out, "tripgate_messages_backing_off", (double)status->backing_off,
              "Held messages that wait for a later try.");
    put_gauge(out, "tripgate_buffered_bytes", (double)status->buffered_bytes,
              "Memory that held messages use.");

    tg_expose_metric(out, "tripgate_handler_calls_total", "counter",
                     "Handler calls that have ended.");
    for (tg_verdict verdict = 0; verdict < TG_VERDICT_COUNT; verdict++)
        put_row(out, "verdict", tg_verdict_name(verdict), status->verdicts[verdict]);
}

static void put_kept(tg_exposition *out, const tg_status *status)
{
    tg_expose_metric(
        out, "tripgate_messages_kept", "gauge",
        "Messages that fail and spend no attempt, in memory or as copies on the broker.");
    for (tg_kept reason = TG_KEPT_NOT + 1; reason < TG_KEPT_COUNT; reason++)
        put_row(out, "reason", tg_kept_name(reason), status->kept_by_reason[reason]);
    put_gauge(out, "tripgate_oldest_kept_age_seconds", seconds_of(status->oldest_kept_ns),
              "Time since the oldest kept message first failed; 0 if none is kept.");
    put_gauge(out, "tripgate_sessions_stuck", (double)status->stuck_sessions,
              "Sessions that wait behind a kept message.");
}

static void put_reasons(tg_exposition *out, const tg_team *team, tg_reasons *merged)
{
    for (size_t row = 0; row < TG_REASONS_MAX; row++)
        tg_counter_set(&merged->rows[row].count, 0);
    tg_counter_set(&merged->others, 0);
    tg_reasons_add(merged, TG_LITERAL(OTHER_REASONS), 0);
    for (unsigned core = 0; core < team->cores; core++) {
        const tg_reasons *reasons = &team->seats[core].stats.dead_letter_reasons;
        for (size_t row = 0; row < tg_counter_read(&reasons->used); row++) {
            char *text = tg_log_escaped(reasons->rows[row].text);
            tg_reasons_add(merged, tg_bytes_of(text), tg_counter_read(&reasons->rows[row].count));
            free(text);
        }
        tg_counter_add(&merged->others, tg_counter_read(&reasons->others));
    }
    tg_reasons_add(merged, TG_LITERAL(OTHER_REASONS), tg_counter_read(&merged->others));

    tg_expose_metric(out, "tripgate_dead_letters_total", "counter",
                     "Dead-lettered messages, by reason.");
    for (size_t row = 0; row < tg_counter_read(&merged->used); row++)
        put_row(out, "reason", merged->rows[row].text, tg_counter_read(&merged->rows[row].count));
}

static void put_condition(tg_exposition *out, const tg_status *status)
{
    put_gauge(out, "tripgate_ready", status->ready,
              "1 if every worker is connected and its sources are attached.");
    put_gauge(out, "tripgate_idle", status->idle,
              "1 if it is asking for messages and has none to work on.");
    put_gauge(out, "tripgate_paused", status->paused, "1 if an operator has paused it.");
    put_gauge(out, "tripgate_throttled", status->throttled,
              "1 while it waits out a handler's Retry-After.");
    put_gauge(out, "tripgate_awaiting_health", status->awaits_health,
              "1 until the handler's --health-url has first answered 2xx.");
    put_gauge(out, "tripgate_concurrency", status->concurrency, "Handler slots.");
    put_gauge(out, "tripgate_max_concurrency", status->max_concurrency,
              "The most handler slots that --concurrency auto may reach; else the slots.");
    put_gauge(out, "tripgate_workers", status->cores, "Worker threads.");
    put_gauge(out, "tripgate_worker_stall_seconds", seconds_of(status->longest_stall_ns),
              "For how long the slowest worker's loop has been overdue.");
    put_gauge(out, "tripgate_credit", (double)status->credit,
              "Messages that the broker may send now.");
    put_gauge(out, "tripgate_sessions_awaited", (double)status->sessions_awaited,
              "Requests for a session that the broker has yet to answer.");
    put_gauge(out, "tripgate_last_receive_age_seconds", seconds_of(status->since_receive_ns),
              "Time since the last message arrived, or since the start.");
    put_counter(out, "tripgate_locks_lost_total", status->locks_lost,
                "Message and session locks that ended before settlement.");
    put_counter(out, "tripgate_reconnects_total", status->reconnects,
                "Connections opened to replace a lost one.");
    put_counter(out, "tripgate_broker_throttles_total", status->broker_throttles,
                "Operations that the broker refused as too busy.");
    if (status->token_expiry_ms != 0)
        put_gauge(out, "tripgate_token_expiry_timestamp_seconds",
                  (double)status->token_expiry_ms / 1000,
                  "When the first of the broker's tokens expires, in Unix time.");
}

static void put_nimbus_counter(tg_exposition *out, const char *name, const char *endpoint,
                               uint64_t count, const char *help)
{
    tg_expose_metric(out, name, "counter", help);
    put_row(out, "nimbus_endpoint", endpoint, count);
}

static void put_inbox(tg_exposition *out, const tg_status *status, const char *endpoint)
{
    put_nimbus_counter(out, "nimbus_inbox_duplicate_detected_total", endpoint, status->duplicates,
                       "Messages that the inbox kept from the handler.");
    put_nimbus_counter(out, "nimbus_inbox_operation_failed_total", endpoint, status->inbox_failures,
                       "Calls to the inbox's store that failed.");
    put_gauge(out, "tripgate_inbox_down", status->inbox_down,
              "1 while receiving waits for the inbox's store.");
}

static void put_deferred(tg_exposition *out, const tg_monitor *route, const char *endpoint)
{
    put_nimbus_counter(out, "nimbus_deferred_parked_total", endpoint,
                       tg_monitor_stage_count(route, TG_NIMBUS_COUNT_PARKED),
                       "Events parked behind a blocked session.");
    put_nimbus_counter(out, "nimbus_deferred_replayed_total", endpoint,
                       tg_monitor_stage_count(route, TG_NIMBUS_COUNT_REPLAYED),
                       "Parked events sent back to the endpoint.");
    put_nimbus_counter(out, "tripgate_nimbus_sessions_blocked_total", endpoint,
                       tg_monitor_stage_count(route, TG_NIMBUS_COUNT_BLOCKED),
                       "Sessions left blocked for an operator, with no retry to come.");
}

static void put_histogram(tg_exposition *out, const tg_team *team, size_t offset, const char *name,
                          const char *help)
{
    uint64_t buckets[TG_BUCKETS] = {0};
    double sum_seconds = 0;
    for (unsigned core = 0; core < team->cores; core++) {
        const tg_histogram *histogram =
            (const void *)((const char *)&team->seats[core].stats + offset);
        for (size_t i = 0; i < TG_BUCKETS; i++)
            buckets[i] += tg_counter_read(&histogram->buckets[i]);
        sum_seconds += atomic_load(&histogram->sum_seconds);
    }
    tg_expose_metric(out, name, "histogram", help);
    uint64_t count = 0;
    for (size_t i = 0; i < TG_BUCKETS; i++) {
        count += buckets[i];
        char bound[16] = "+Inf";
        if (tg_bucket_bounds_ns[i] != TG_NEVER)
            (void)snprintf(bound, sizeof bound, "%g", seconds_of(tg_bucket_bounds_ns[i]));
        tg_expose_row(out, "_bucket", TG_LABELS("le", bound), (double)count);
    }
    tg_expose_row(out, "_sum", TG_NO_LABELS, sum_seconds);
    tg_expose_row(out, "_count", TG_NO_LABELS, (double)count);
}

static void put_source(tg_exposition *out, const char *source, const tg_source_counts *counts)
{
    static const char *const outcomes[TG_FATE_COUNT] = {
        [TG_FATE_COMPLETED] = "completed",
        [TG_FATE_DEAD_LETTERED] = "dead_lettered",
        [TG_FATE_RESCHEDULED] = "rescheduled",
        [TG_FATE_HANDED_BACK] = "handed_back",
        [TG_FATE_LOST] = "lost",
    };
    tg_expose_metric(out, "tripgate_source_received_total", "counter",
                     "Messages received from each source.");
    put_row(out, "source", source, counts->received);
    tg_expose_metric(out, "tripgate_source_outcomes_total", "counter",
                     "How each source's messages have left this process.");
    for (tg_fate fate = 0; fate < TG_FATE_COUNT; fate++)
        tg_expose_row(out, "", TG_LABELS("source", source, "outcome", outcomes[fate]),
                      (double)counts->fates[fate]);
    tg_expose_metric(out, "tripgate_source_calls_total", "counter",
                     "Handler calls that have ended, for each source.");
    for (tg_verdict verdict = 0; verdict < TG_VERDICT_COUNT; verdict++)
        tg_expose_row(out, "", TG_LABELS("source", source, "verdict", tg_verdict_name(verdict)),
                      (double)counts->verdicts[verdict]);
}

static void put_sources(tg_exposition *out, const tg_monitor *monitor)
{
    const tg_strings *sources = &monitor->team->policy->sources;
    for (size_t i = 0; i < sources->count; i++) {
        const tg_source_counts counts = tg_monitor_read_source(monitor, i);
        char *source = tg_log_escaped(sources->items[i]);
        put_source(out, source, &counts);
        free(source);
    }
}

static void put_route(tg_exposition *out, tg_monitor *monitor)
{
    const tg_status reading = tg_monitor_read(monitor, tg_receiver_now(monitor->receiver));
    const tg_status *status = &reading;
    out->route = monitor->name;
    const tg_team *team = monitor->team;
    char *endpoint = tg_log_escaped(status->endpoint);
    tg_expose_metric(out, "tripgate_info", "gauge", "Always 1.");
    tg_expose_row(
        out, "",
        TG_LABELS("version", tg_version(), "io_backend", status->io, "nimbus_endpoint", endpoint),
        1);
    put_breaker(out, monitor, status->circuit, endpoint);
    put_inbox(out, status, endpoint);
    put_deferred(out, monitor, endpoint);
    free(endpoint);

    put_messages(out, status);
    put_sources(out, monitor);
    put_kept(out, status);
    put_reasons(out, team, &monitor->labels);
    put_condition(out, status);
    put_histogram(out, team, offsetof(tg_stats, message_age), "tripgate_message_age_seconds",
                  "From enqueueing to the handler's call. Sampled.");
    put_histogram(out, team, offsetof(tg_stats, handler_time), "tripgate_handler_duration_seconds",
                  "How long a handler's call takes. Sampled for inline handlers.");
    put_histogram(out, team, offsetof(tg_stats, settle_time), "tripgate_settle_duration_seconds",
                  "Until Service Bus confirms a settlement. Sampled.");
}

static void put_reloads(tg_exposition *out, const tg_roster *roster)
{
    tg_expose_metric(out, "tripgate_reloads_total", "counter",
                     "Times that the file was read again.");
    put_row(out, "result", "applied", roster->reloads);
    put_row(out, "result", "refused", roster->failed_reloads);
    put_gauge(out, "tripgate_reload_failed", roster->reload_error.code != 0,
              "1 if the last reload was refused, so that the file is not what runs.");
}

void tg_metrics_write(const tg_roster *roster, tg_buf *text)
{
    /* The host program's locale may write a decimal comma. */
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
    locale_t hosts = uselocale(plain);
    tg_exposition out = {0};
    put_reloads(&out, roster);
    for (size_t i = 0; i < roster->count; i++)
        put_route(&out, roster->routes[i]);
    tg_exposition_finish(&out, text);
    uselocale(hosts);
    freelocale(plain);
}
