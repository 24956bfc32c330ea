#include "ops/status_json.h"

#include "base/sched.h"
#include "nimbus/nimbus.h"
#include "ops/json.h"

#include <tripgate/tripgate.h>
#include <unistd.h>

static json_t *count(uint64_t value)
{
    return json_integer((json_int_t)value);
}

static json_t *milliseconds(uint64_t span_ns)
{
    return count(span_ns / TG_MILLISECOND);
}

static json_t *remark_json(const tg_remark *remark, int64_t now_ms)
{
    if (remark->unix_ms == 0)
        return json_null();
    return json_pack("{s:o, s:o}", "text", tg_json_text(remark->text), "ago_ms",
                     json_integer(TG_MAX(now_ms - remark->unix_ms, 0)));
}

/* The route's state in one word. Where several apply, the most serious wins. */
static const char *state_of(const tg_status *status, tg_breaker_mode breaker_mode)
{
    if (!status->alive)
        return "stalled";
    if (status->stopping)
        return "stopping";
    if (status->paused)
        return "paused";
    if (!status->ready)
        return "disconnected";
    if (breaker_mode == TG_BREAKER_ON && status->circuit != TG_CIRCUIT_CLOSED)
        return status->circuit == TG_CIRCUIT_HALF_OPEN ? "probing" : "open";
    if (status->awaits_health)
        return "waiting";
    if (status->inbox_down)
        return "inbox-down";
    if (status->throttled)
        return "throttled";
    return status->idle ? "idle" : "receiving";
}

// clang-format off
static json_t *circuit_json(const tg_breaker_status *breaker, tg_breaker_mode mode,
                            const tg_remark *opened, uint64_t now_ns, int64_t now_ms)
{
    static const char *const modes[] = {
        [TG_BREAKER_ON] = "on", [TG_BREAKER_OFF] = "off", [TG_BREAKER_OBSERVE] = "observe"};
    return json_pack(
        "{s:s, s:s, s:o, s:o, s:o, s:o, s:o, s:o}",
        "state", tg_circuit_name(breaker->state),
        "mode", modes[mode],
        "reason", breaker->epoch > 0 ? tg_json_text(breaker->reason) : json_null(),
        "opened", remark_json(opened, now_ms),
        "next_probe_ms", breaker->state == TG_CIRCUIT_OPEN
                             ? milliseconds(breaker->open_until_ns - now_ns) : json_null(),
        "failed_probes", count(breaker->failed_probes),
        "window_calls", count(breaker->calls),
        "window_failures", count(breaker->failures));
}

static json_t *messages_json(const tg_status *status)
{
    return json_pack(
        "{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}",
        "received", count(status->received),
        "completed", count(status->completed),
        "dead_lettered", count(status->dead_lettered),
        "rescheduled", count(status->rescheduled),
        "handed_back", count(status->handed_back),
        "lost", count(status->lost),
        "held", count(status->held),
        "in_flight", count(status->in_flight),
        "backing_off", count(status->backing_off),
        "duplicates", count(status->duplicates),
        "last_received_ago_ms", status->received > 0 ? milliseconds(status->since_receive_ns)
                                                     : json_null());
}

static json_t *kept_json(const tg_status *status)
{
    json_t *reasons = json_object();
    for (tg_kept reason = TG_KEPT_NOT + 1; reason < TG_KEPT_COUNT; reason++)
        json_object_set_new(reasons, tg_kept_name(reason), count(status->kept_by_reason[reason]));
    return json_pack(
        "{s:o, s:o, s:o, s:o}",
        "messages", count(status->kept),
        "reasons", reasons,
        "stuck_sessions", count(status->stuck_sessions),
        "oldest", status->kept == 0 ? json_null() : json_pack(
            "{s:o, s:o}",
            "text", tg_json_text(status->oldest_kept.text),
            "age_ms", milliseconds(status->oldest_kept_ns)));
}

static json_t *broker_json(const tg_status *status, int64_t now_ms)
{
    return json_pack(
        "{s:o, s:o, s:o, s:o, s:o, s:o, s:o, s:o}",
        "connections", count(status->cores_connected),
        "credit", count(status->credit),
        "sessions_awaited", count(status->sessions_awaited),
        "reconnects", count(status->reconnects),
        "throttles", count(status->broker_throttles),
        "locks_lost", count(status->locks_lost),
        "token_expires_in_ms", status->token_expiry_ms != 0
                                   ? json_integer(status->token_expiry_ms - now_ms) : json_null(),
        "last_error", remark_json(&status->broker_error, now_ms));
}

static json_t *handler_json(const tg_status *status, int64_t now_ms)
{
    json_t *calls = json_object();
    for (tg_verdict verdict = 0; verdict < TG_VERDICT_COUNT; verdict++)
        json_object_set_new(calls, tg_verdict_name(verdict), count(status->verdicts[verdict]));
    return json_pack(
        "{s:o, s:o, s:o, s:o}",
        "concurrency", count(status->concurrency),
        "max_concurrency", count(status->max_concurrency),
        "calls", calls,
        "last_error", remark_json(&status->handler_error, now_ms));
}

static json_t *sources_json(const tg_monitor *route)
{
    const tg_strings *sources = &route->team->policy->sources;
    json_t *list = json_array();
    for (size_t i = 0; i < sources->count; i++) {
        const tg_source_counts counts = tg_monitor_read_source(route, i);
        json_array_append_new(list, json_pack(
            "{s:o, s:o, s:o, s:o, s:o, s:o, s:o}",
            "source", tg_json_text(sources->items[i]),
            "received", count(counts.received),
            "completed", count(counts.fates[TG_FATE_COMPLETED]),
            "dead_lettered", count(counts.fates[TG_FATE_DEAD_LETTERED]),
            "rescheduled", count(counts.fates[TG_FATE_RESCHEDULED]),
            "handed_back", count(counts.fates[TG_FATE_HANDED_BACK]),
            "lost", count(counts.fates[TG_FATE_LOST])));
    }
    return list;
}

static json_t *nimbus_json(const tg_monitor *route)
{
    if (!route->team->policy->nimbus_endpoint)
        return json_null();
    return json_pack(
        "{s:o}",
        "sessions_blocked", count(tg_monitor_stage_count(route, TG_NIMBUS_COUNT_BLOCKED)));
}

static json_t *route_json(const tg_monitor *route)
{
    tg_receiver *receiver = route->receiver;
    const tg_breaker_mode breaker_mode = route->team->policy->breaker_mode;
    const uint64_t now_ns = tg_receiver_now(receiver);
    const tg_breaker_status breaker = tg_breaker_inspect(tg_receiver_breaker(receiver), now_ns);
    tg_status status = tg_receiver_status(receiver);
    status.circuit = breaker.state; /* it may have changed between the two readings */
    const int64_t now_ms = tg_unix_ms();
    return json_pack(
        "{s:s?, s:o, s:s, s:b, s:b, s:b, s:o, s:o, s:o, s:o, s:o, s:o, s:o,"
        " s:s, s:i, s:o, s:s, s:o}",
        "route", route->name,
        "endpoint", tg_json_text(status.endpoint),
        "state", state_of(&status, breaker_mode),
        "alive", status.alive,
        "ready", status.ready,
        "paused", status.paused,
        "circuit", circuit_json(&breaker, breaker_mode, &status.opened, now_ns, now_ms),
        "messages", messages_json(&status),
        "sources", sources_json(route),
        "kept", kept_json(&status),
        "handler", handler_json(&status, now_ms),
        "broker", broker_json(&status, now_ms),
        "nimbus", nimbus_json(route),
        "version", tg_version(),
        "pid", (int)getpid(),
        "cores", count(status.cores),
        "io", status.io,
        "uptime_ms", milliseconds(status.uptime_ns));
}

static json_t *routes_json(const tg_roster *roster)
{
    json_t *routes = json_array();
    for (size_t i = 0; i < roster->count; i++)
        json_array_append_new(routes, route_json(roster->routes[i]));
    return json_pack(
        "{s:o, s:s, s:i, s:o}",
        "routes", routes,
        "version", tg_version(),
        "pid", (int)getpid(),
        "uptime_ms", milliseconds(tg_monotonic_ns(NULL) - roster->started_ns));
}
// clang-format on

void tg_status_write_json(const tg_roster *roster, const tg_monitor *route, tg_buf *out)
{
    if (!route && roster->count == 1 && !roster->routes[0]->name)
        route = roster->routes[0];
    json_t *status = route ? route_json(route) : routes_json(roster);
    json_object_set_new(status, "reload_error", tg_json_text_or_null(roster->reload_error.text));
    tg_json_append_line(out, status);
}
