#include "runtime/worker.h"

#include <stdlib.h>

struct tg_worker {
    tg_lane_host host;
    tg_crew *crew;
    pthread_t thread;
    sem_t opened;
    tg_error failure; /* why the loop could not be opened */
    tg_log log;
    tg_list lines, closed_lines, stopped_lanes;
    tg_mail dismissal;
    bool is_dismissed;
    tg_timer pulse;
    tg_sched user_time; /* only with the user's clock */
    tg_timer read_user_clock;
};

/* A connection, and the lanes that share it. It is closed when the last lane closes. */
typedef struct tg_line {
    tg_list node, lanes;
    tg_worker *worker;
    tg_shared_dialer *dialer;
    tg_uplink *uplink;
    bool is_connected, has_connected;
    tg_error error; /* why it is not connected; its code is 0 before the first failure */
} tg_line;

static void connection_changed(void *context, const tg_error *error)
{
    tg_line *line = context;
    TG_LIST_EACH (node, &line->lanes)
        tg_lane_note_connection(TG_CONTAINER_OF(node, tg_lane, node), error, line->has_connected);
    line->is_connected = !error;
    line->has_connected |= !error;
    if (error)
        line->error = *error;
}

static void connection_closed(void *context)
{
    tg_line *line = context;
    tg_list_remove(&line->node);
    tg_list_append(&line->worker->closed_lines, &line->node);
    tg_loop_stop(line->worker->host.loop);
}

static tg_line *line_to(tg_worker *worker, tg_shared_dialer *dialer)
{
    TG_LIST_EACH (node, &worker->lines) {
        tg_line *line = TG_CONTAINER_OF(node, tg_line, node);
        if (line->dialer == dialer && !tg_list_empty(&line->lanes))
            return line;
    }
    tg_line *line = TG_NEW(tg_line);
    *line = (tg_line){.worker = worker, .dialer = dialer};
    dialer->users++;
    tg_list_init(&line->lanes);
    tg_list_append(&worker->lines, &line->node);
    line->uplink =
        tg_uplink_new(dialer->dialer, worker->host.loop, &worker->log, connection_changed, line);
    return line;
}

static void open_lane(tg_mail *mail)
{
    tg_lane *lane = TG_CONTAINER_OF(mail, tg_lane, mail);
    tg_worker *worker = lane->worker;
    tg_line *line = lane->line = line_to(worker, lane->route->dialer);
    tg_list_append(&line->lanes, &lane->node);
    tg_lane_open(lane, &worker->host, line->uplink);
    if (line->is_connected)
        tg_lane_note_connection(lane, NULL, false);
    else if (line->error.code != 0)
        tg_lane_note_connection(lane, &line->error, line->has_connected);
}

/* Closing a handler may run the loop, which is not reentrant, so work() closes the lane once
 * tg_loop_run() has returned. */
static void lane_stopped(tg_lane *lane)
{
    tg_list_append(&lane->worker->stopped_lanes, &lane->stopped_node);
    tg_loop_stop(lane->worker->host.loop);
}

static void close_lane(tg_lane *lane)
{
    tg_line *line = lane->line;
    tg_list_remove(&lane->node);
    tg_lane_close(lane);
    if (tg_list_empty(&line->lanes))
        tg_amqp_client_close(tg_uplink_client(line->uplink), connection_closed);
    tg_lane_close_handler(lane);
    tg_lane_report(lane);
}

static void free_line(tg_line *line)
{
    tg_crew *crew = line->worker->crew;
    tg_uplink_free(line->uplink);
    line->dialer->users--;
    free(line);
    tg_crew_wake(crew);
}

/* One timer serves every lane, so that idle routes add no wake-ups. */
static void pulse(tg_timer *timer)
{
    tg_worker *worker = TG_CONTAINER_OF(timer, tg_worker, pulse);
    TG_LIST_EACH (line_node, &worker->lines) {
        TG_LIST_EACH (node, &TG_CONTAINER_OF(line_node, tg_line, node)->lanes)
            tg_lane_pulse(TG_CONTAINER_OF(node, tg_lane, node));
    }
    tg_timer_after(tg_loop_sched(worker->host.loop), timer, TG_PULSE_NS);
}

static void read_user_clock(tg_timer *timer)
{
    tg_worker *worker = TG_CONTAINER_OF(timer, tg_worker, read_user_clock);
    tg_sched_refresh(&worker->user_time);
    tg_sched_run(&worker->user_time);
    tg_timer_after(tg_loop_sched(worker->host.loop), timer, TG_MILLISECOND);
}

static tg_sched *start_policy_time(tg_worker *worker)
{
    const tg_crew *crew = worker->crew;
    tg_sched *sched = tg_loop_sched(worker->host.loop);
    if (!crew->clock)
        return sched;
    tg_sched_init(&worker->user_time, crew->clock, crew->clock_context, 0);
    tg_sched_sync_wall_clock(&worker->user_time);
    worker->read_user_clock.fire = read_user_clock;
    tg_timer_after(sched, &worker->read_user_clock, 0);
    return &worker->user_time;
}

static void *work(void *argument)
{
    tg_worker *worker = argument;
    tg_loop *loop = worker->host.loop;
    const bool is_open = tg_loop_open(loop, &worker->log, &worker->failure);
    sem_post(&worker->opened);
    if (!is_open)
        return NULL;
    worker->host.policy_time = start_policy_time(worker);
    pulse(&worker->pulse);
    while (!worker->is_dismissed || !tg_list_empty(&worker->lines)) {
        tg_loop_run(loop);
        for (tg_list *node; (node = tg_list_pop(&worker->stopped_lanes));)
            close_lane(TG_CONTAINER_OF(node, tg_lane, stopped_node));
        for (tg_list *node; (node = tg_list_pop(&worker->closed_lines));)
            free_line(TG_CONTAINER_OF(node, tg_line, node));
    }
    tg_timer_cancel(tg_loop_sched(loop), &worker->pulse);
    tg_timer_cancel(tg_loop_sched(loop), &worker->read_user_clock);
    tg_sched_fini(&worker->user_time);
    tg_loop_close(loop);
    return NULL;
}

static void dismiss(tg_mail *mail)
{
    tg_worker *worker = TG_CONTAINER_OF(mail, tg_worker, dismissal);
    worker->is_dismissed = true;
    tg_loop_stop(worker->host.loop);
}

static bool start_thread(tg_worker *worker, int cpu, tg_error *error)
{
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET((size_t)cpu, &cpus);
    if (!tg_thread_start(&worker->thread, "tripgate-worker", &cpus, work, worker, error))
        return false;
    while (sem_wait(&worker->opened) != 0) {
    }
    if (worker->failure.code == 0)
        return true;
    pthread_join(worker->thread, NULL);
    return tg_fail(error, worker->failure.code, "%s", worker->failure.text);
}

tg_worker *tg_worker_start(tg_crew *crew, unsigned core, int cpu, tg_error *error)
{
    tg_loop *loop = tg_loop_new(&crew->options->loop, crew->resolver, error);
    if (!loop)
        return NULL;
    tg_worker *worker = tg_calloc_aligned(1, sizeof *worker);
    worker->host = (tg_lane_host){.loop = loop, .core = core, .stopped = lane_stopped};
    worker->crew = crew;
    worker->pulse.fire = pulse;
    worker->dismissal.open = dismiss;
    worker->log = tg_log_into(crew->log_writer, crew->options->log_level);
    worker->log.sched = tg_loop_sched(loop);
    worker->log.core = (int)core;
    sem_init(&worker->opened, 0, 0);
    tg_list_init(&worker->lines);
    tg_list_init(&worker->closed_lines);
    tg_list_init(&worker->stopped_lanes);
    if (start_thread(worker, cpu, error))
        return worker;
    tg_worker_free(worker);
    return NULL;
}

void tg_worker_host(tg_worker *worker, tg_lane *lane)
{
    lane->worker = worker;
    lane->mail.open = open_lane;
    tg_mailbox_post(tg_loop_mailbox(worker->host.loop), &lane->mail);
}

static void report_swept(tg_mail *mail)
{
    tg_lane_report(TG_CONTAINER_OF(mail, tg_lane, mail));
}

void tg_worker_sweep(tg_lane *lane)
{
    lane->mail.open = report_swept;
    tg_mailbox_post(tg_loop_mailbox(lane->worker->host.loop), &lane->mail);
}

void tg_worker_end(tg_worker *worker)
{
    if (!worker)
        return;
    tg_mailbox_post(tg_loop_mailbox(worker->host.loop), &worker->dismissal);
    pthread_join(worker->thread, NULL);
}

void tg_worker_free(tg_worker *worker)
{
    if (!worker)
        return;
    tg_loop_free(worker->host.loop);
    sem_destroy(&worker->opened);
    free(worker);
}
