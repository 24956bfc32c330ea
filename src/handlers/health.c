/* A health URL can pass while every message fails. So if a circuit that checks alone have closed
 * opens again within the breaker's window, a passing check only lets messages be the probes. */
#include "handlers/health.h"

#include "breaker/check.h"
#include "handlers/http_reply.h"

#include <stdlib.h>

#define GATE_RETRY_FIRST_NS (100 * TG_MILLISECOND)
#define GATE_RETRY_MAX_NS (2 * TG_SECOND)
#define WATCH_PERIOD_NS TG_SECOND

/* The purpose of the current or next check. */
typedef enum health_task {
    TASK_NONE,
    TASK_GATE,  /* letting receiving start */
    TASK_WATCH, /* ending an open circuit's break early */
    TASK_PROBE, /* of a half-open circuit, with its ticket */
} health_task;

struct tg_health {
    tg_renewal *renewal;
    const tg_http_target *target;
    tg_team *team;
    tg_loop *loop;
    tg_sched *sched, *policy_time;
    tg_log *log;

    health_task task;
    tg_stream *stream; /* while a check is under way */
    tg_http_reply reply;
    tg_timer timer;       /* the check's timeout, or the wait before the next */
    tg_error token_error; /* if its code is not 0, the check fails with it when the timer fires */
    uint32_t gate_failures;
    bool failing; /* the latest check since the circuit was closed has failed */

    tg_ticket ticket;
    uint64_t epoch; /* of the half-open circuit that is being checked */
    uint64_t on_trial_until_ns;
    bool distrusted; /* messages are the probes, until the circuit closes */
};

static void pass_gate(tg_health *health)
{
    tg_log_write(health->log, TG_LOG_INFO, "handler_ready", "%s passes, so receiving starts",
                 health->target->name);
    health->task = TASK_NONE;
    atomic_store(&health->team->awaits_health, false);
    tg_team_announce(health->team);
}

static void wait_at_gate(tg_health *health, const char *problem)
{
    tg_log_write(health->log, health->gate_failures % 32 ? TG_LOG_DEBUG : TG_LOG_WARNING,
                 "handler_not_ready", "Receiving waits for %s: %s", health->target->name, problem);
    tg_timer_after(health->sched, &health->timer,
                   tg_backoff_ns(&health->sched->random, GATE_RETRY_FIRST_NS, GATE_RETRY_MAX_NS,
                                 ++health->gate_failures));
}

/* Ends the break only when the URL goes from failing to passing. A URL that passed throughout the
 * outage says nothing about its end. */
static void report_watch(tg_health *health, const char *problem)
{
    const bool recovered = health->failing && !problem;
    health->failing = problem != NULL;
    tg_timer_after(health->sched, &health->timer, WATCH_PERIOD_NS);
    if (recovered) {
        tg_breaker_end_break(health->team->breaker, "the health URL passes again",
                             health->policy_time->now_ns);
        tg_health_review(health);
    }
}

static void report_probe(tg_health *health, const char *problem)
{
    tg_team *team = health->team;
    const uint64_t now_ns = health->policy_time->now_ns;
    health->task = TASK_NONE;
    health->failing = problem != NULL;
    if (problem)
        tg_log_write(health->log, TG_LOG_WARNING, "health_check_failed", "%s fails: %s",
                     health->target->name, problem);
    if (!problem && health->distrusted) {
        tg_breaker_record(team->breaker, 0, &health->ticket, TG_OUTCOME_NEUTRAL, 0, now_ns);
        atomic_store(&team->healthy_epoch, health->epoch);
        tg_team_announce(team);
        return;
    }
    tg_breaker_record_check(team->breaker, &health->ticket, !problem, now_ns);
    if (tg_breaker_state(team->breaker, now_ns) == TG_CIRCUIT_CLOSED)
        health->on_trial_until_ns = now_ns + team->breaker_config->window_ns;
    tg_health_review(health);
}

static void hang_up(tg_health *health)
{
    if (health->stream)
        tg_stream_abort(health->stream);
    health->stream = NULL;
    health->token_error.code = 0;
    tg_timer_cancel(health->sched, &health->timer);
}

/* `problem` is NULL if the check has passed. */
static void conclude(tg_health *health, const char *problem)
{
    hang_up(health);
    if (health->task == TASK_PROBE)
        report_probe(health, problem);
    else if (health->task == TASK_WATCH)
        report_watch(health, problem);
    else if (problem)
        wait_at_gate(health, problem);
    else
        pass_gate(health);
}

static void on_data(void *context, tg_bytes bytes)
{
    tg_health *health = context;
    const tg_reply_state state = tg_http_reply_feed(&health->reply, bytes);
    const unsigned status = health->reply.status;
    if (status == 401)
        tg_renewal_note_refusal(health->renewal, health->target);
    if (status) {
        char *problem = status / 100 == 2 ? NULL : tg_format("it answered %u", status);
        conclude(health, problem);
        free(problem);
    } else if (state != TG_REPLY_PARTIAL) {
        conclude(health, "it did not answer in HTTP/1");
    }
}

static void on_closed(void *context, const tg_error *error)
{
    tg_health *health = context;
    health->stream = NULL;
    conclude(health, error ? error->text : "it closed the connection");
}

static void begin_check(tg_health *health)
{
    static const tg_stream_events events = {.data = on_data, .closed = on_closed};
    tg_error error;
    const tg_renewal_state state = tg_renewal_poll(health->renewal, health->log, &error);
    if (state != TG_RENEWAL_READY) {
        health->token_error = state == TG_RENEWAL_FAILED ? error : (tg_error){0};
        tg_timer_after(health->sched, &health->timer, TG_RENEWAL_POLL_NS);
        return;
    }
    tg_renewal_release(health->target);
    health->target = tg_renewal_take(health->renewal);
    health->stream = tg_http_target_get(health->target, health->loop, &events, health);
    tg_http_reply_begin(&health->reply);
    tg_timer_after(health->sched, &health->timer, health->team->policy->health_timeout_ns);
}

static void on_timer(tg_timer *timer)
{
    tg_health *health = TG_CONTAINER_OF(timer, tg_health, timer);
    const tg_error error = health->token_error;
    if (health->stream)
        conclude(health, "no answer within --health-timeout");
    else if (error.code != 0)
        conclude(health, error.text);
    else
        begin_check(health);
}

static void begin_watch(tg_health *health)
{
    health->task = TASK_WATCH;
    tg_timer_after(health->sched, &health->timer, health->failing ? WATCH_PERIOD_NS : 0);
}

static void begin_probe(tg_health *health, uint64_t epoch, uint64_t now_ns)
{
    tg_team *team = health->team;
    if (epoch == atomic_load(&team->healthy_epoch) ||
        !tg_breaker_admit(team->breaker, now_ns, &health->ticket) || !health->ticket.probe)
        return;
    health->task = TASK_PROBE;
    health->epoch = epoch;
    begin_check(health);
}

void tg_health_review(tg_health *health)
{
    tg_team *team = health->team;
    if (team->policy->breaker_mode != TG_BREAKER_ON || health->task == TASK_GATE)
        return;
    const uint64_t now_ns = health->policy_time->now_ns;
    const tg_breaker_status status = tg_breaker_inspect(team->breaker, now_ns);
    if (health->task == TASK_WATCH && status.state != TG_CIRCUIT_OPEN) {
        hang_up(health);
        health->task = TASK_NONE;
    }
    if (status.state == TG_CIRCUIT_CLOSED) {
        health->distrusted = health->failing = false;
        return;
    }
    health->distrusted |= now_ns < health->on_trial_until_ns;
    if (health->task == TASK_NONE && status.state == TG_CIRCUIT_OPEN)
        begin_watch(health);
    else if (health->task == TASK_NONE && status.state == TG_CIRCUIT_HALF_OPEN)
        begin_probe(health, status.epoch, now_ns);
}

tg_health *tg_health_new(tg_renewal *renewal, tg_team *team, tg_loop *loop, tg_sched *policy_time,
                         tg_log *log)
{
    tg_health *health = TG_NEW(tg_health);
    *health = (tg_health){
        .renewal = renewal,
        .target = tg_renewal_take(renewal),
        .team = team,
        .loop = loop,
        .sched = tg_loop_sched(loop),
        .policy_time = policy_time,
        .log = log,
        .task = TASK_GATE,
        .timer.fire = on_timer,
    };
    begin_check(health);
    return health;
}

void tg_health_free(tg_health *health)
{
    if (!health)
        return;
    hang_up(health);
    tg_http_reply_fini(&health->reply);
    tg_renewal_release(health->target);
    free(health);
}
