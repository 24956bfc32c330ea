#include "fixture.h"

#include <libgen.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static void count_event(tg_event event, const tg_delivery *delivery, void *context)
{
    (void)delivery;
    fixture *f = context;
    if (event <= TG_EVENT_LOST)
        f->events[event]++;
    if (f->events[TG_EVENT_COMPLETED] + f->events[TG_EVENT_DEAD_LETTERED] == f->expected)
        tg_receiver_stop(f->receiver);
}

static void ignore_log(const tg_log_record *record, void *context)
{
    (void)record;
    (void)context;
}

static void set(tg_options *options, const char *name, const char *value)
{
    tg_error error;
    cr_assert(tg_options_set(options, name, value, &error), "%s", error.text);
}

tg_options *fixture_start_broker(fixture *f, unsigned count, const char *load,
                                 const char *const *options)
{
    char self[PATH_MAX] = "";
    cr_assert_gt(readlink("/proc/self/exe", self, sizeof self - 1), 0);
    char text[PATH_MAX + 256];
    (void)snprintf(text, sizeof text,
                   "exec '%s/tripgate-loadgen' load --listen 127.0.0.1:0 --count %u --timeout 60s "
                   "--progress off %s",
                   dirname(self), count, load);
    *f = (fixture){.broker = popen(text, "re"), .expected = count}; // NOLINT(cert-env33-c)
    cr_assert(f->broker && fgets(text, sizeof text, f->broker));

    tg_options *settings = tg_options_new();
    const bool plain = strncmp(text, "amqp", 4) == 0;
    set(settings, plain ? "url" : "connection-string", text);
    set(settings, "source", "load");
    if (plain)
        set(settings, "dead-letter", "reject");
    for (; options && *options; options += 2)
        set(settings, options[0], options[1]);
    return settings;
}

void fixture_attach(fixture *f, tg_options *settings)
{
    tg_error error;
    f->receiver = tg_receiver_new(settings, &error);
    cr_assert(f->receiver, "%s", error.text);
    tg_options_free(settings);
    tg_receiver_set_log(f->receiver, ignore_log, NULL);
    tg_receiver_observe(f->receiver, count_event, f);
}

void fixture_open(fixture *f, unsigned count, const char *load, const char *const *options)
{
    fixture_attach(f, fixture_start_broker(f, count, load, options));
}

int fixture_run(fixture *f)
{
    tg_error error;
    cr_assert(tg_receiver_run(f->receiver, &error), "%s", error.text);
    tg_receiver_free(f->receiver);
    while (fgetc(f->broker) != EOF) {
    }
    const int status = pclose(f->broker);
    return WEXITSTATUS(status);
}
