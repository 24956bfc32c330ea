#include "systemd.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <systemd/sd-daemon.h>
#include <time.h>
#include <unistd.h>

#define PERIOD_NS (100 * TG_MILLISECOND)

bool cli_read_credentials(tg_options *options, tg_error *error)
{
    const char *folder = getenv("CREDENTIALS_DIRECTORY");
    tg_option_info option;
    for (size_t i = 0; folder && tg_option_describe(i, &option); i++) {
        char name[64], path[4096];
        (void)snprintf(name, sizeof name, "%s-file", option.name);
        (void)snprintf(path, sizeof path, "%s/tripgate_%s", folder, option.name);
        if (option.secret && !tg_options_given(options, option.name) && access(path, F_OK) == 0 &&
            !tg_options_set(options, name, path, error))
            return false;
    }
    return true;
}

static const char *describe(const tg_status *status)
{
    if (!status->ready)
        return "STATUS=Connecting to the broker\n";
    if (status->paused)
        return "READY=1\nSTATUS=Paused\n";
    if (status->circuit == TG_CIRCUIT_CLOSED)
        return "READY=1\nSTATUS=Receiving\n";
    return status->circuit == TG_CIRCUIT_HALF_OPEN ? "READY=1\nSTATUS=The circuit is half-open\n"
                                                   : "READY=1\nSTATUS=The circuit is open\n";
}

typedef struct survey {
    unsigned routes, ready, receiving, stopping;
    uint64_t longest_stall_ns;
    const char *state; /* of the last route */
    char text[96];
} survey;

static void count_route(tg_receiver *route, void *context)
{
    survey *self = context;
    const tg_status status = tg_receiver_status(route);
    self->routes++;
    self->ready += status.ready;
    self->receiving += status.ready && !status.paused && status.circuit == TG_CIRCUIT_CLOSED;
    self->stopping += status.stopping;
    if (status.longest_stall_ns > self->longest_stall_ns)
        self->longest_stall_ns = status.longest_stall_ns;
    self->state = describe(&status);
}

/* One ready route makes the service ready, or systemd's start timeout would kill the healthy routes
 * because of a broken one. A route also stops for a reload, which is no stop of the service. */
static survey survey_routes(tg_router *router)
{
    survey self = {0};
    tg_router_each(router, count_route, &self);
    if (tg_router_is_stopping(router))
        (void)snprintf(self.text, sizeof self.text, "STOPPING=1\nSTATUS=Stopping\n");
    else if (self.routes == 1 && self.stopping == 0)
        (void)snprintf(self.text, sizeof self.text, "%s", self.state);
    else
        (void)snprintf(self.text, sizeof self.text, "%sSTATUS=%u of %u routes are receiving\n",
                       self.ready > 0 ? "READY=1\n" : "", self.receiving, self.routes);
    return self;
}

static uint64_t now_ns(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (uint64_t)now.tv_sec * TG_SECOND + (uint64_t)now.tv_nsec;
}

static bool wait_for_stop(cli_reporter *reporter)
{
    const uint64_t due_ns = now_ns() + PERIOD_NS;
    const struct timespec due = {(time_t)(due_ns / TG_SECOND), (long)(due_ns % TG_SECOND)};
    return sem_clockwait(&reporter->stop, CLOCK_MONOTONIC, &due) == 0;
}

static void *report(void *argument)
{
    cli_reporter *reporter = argument;
    uint64_t watchdog_us = 0, feed_at_ns = 0;
    const bool watched = sd_watchdog_enabled(0, &watchdog_us) > 0;
    const uint64_t watchdog_ns = watchdog_us * TG_MICROSECOND;
    survey said = {0};
    for (bool last = false; !last;) {
        last = wait_for_stop(reporter);
        const survey status = survey_routes(reporter->router);
        if (strcmp(status.text, said.text) != 0 && sd_notify(0, status.text) > 0)
            said = status;
        /* A restart cures a stuck loop. It does not cure an open circuit or a missing broker. */
        if (watched && now_ns() >= feed_at_ns && status.longest_stall_ns < watchdog_ns / 2 &&
            sd_notify(0, "WATCHDOG=1\n") > 0)
            feed_at_ns = now_ns() + watchdog_ns / 4;
    }
    return NULL;
}

bool cli_reporter_start(cli_reporter *reporter, tg_router *router, tg_error *error)
{
    reporter->router = getenv("NOTIFY_SOCKET") ? router : NULL;
    if (!reporter->router)
        return true;
    sem_init(&reporter->stop, 0, 0);
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &before); /* signals are for the main thread */
    const int failure = pthread_create(&reporter->thread, NULL, report, reporter);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (failure) {
        reporter->router = NULL;
        *error = (tg_error){TG_ERROR_SYSTEM, "cannot start the thread that reports to systemd"};
    }
    return !failure;
}

void cli_reporter_stop(cli_reporter *reporter)
{
    if (!reporter->router)
        return;
    sem_post(&reporter->stop);
    pthread_join(reporter->thread, NULL);
    sem_destroy(&reporter->stop);
}
