#include "support/worker.h"

#include <stdlib.h>

static void read_mail(tg_task *task)
{
    tg_mailbox_drain(&TG_CONTAINER_OF(task, test_worker, read_mail)->mailbox);
}

static void read_late_mail(tg_timer *timer)
{
    tg_mailbox_drain(&TG_CONTAINER_OF(timer, test_worker, mail_is_due)->mailbox);
}

static void wake(tg_mailbox *mailbox)
{
    test_worker *worker = TG_CONTAINER_OF(mailbox, test_worker, mailbox);
    tg_sched *sched = worker->config.sched;
    const uint64_t delay_ns = worker->config.mail_delay_ns;
    if (delay_ns == 0)
        tg_task_defer(sched, &worker->read_mail);
    else
        tg_timer_at(sched, &worker->mail_is_due,
                    sched->clock(sched->clock_context) + tg_random_below(&sched->random, delay_ns));
}

static void refused(void *context, const tg_error *error)
{
    const test_worker *worker = context;
    *worker->config.refusal = *error;
}

static void stopped(void *context)
{
    test_worker *worker = context;
    worker->stopped = true;
}

static void start_client(test_worker *worker)
{
    const worker_config *config = &worker->config;
    const tg_amqp_client_config client = {
        .sched = config->sched,
        .log = &worker->log,
        .transport = &worker->wire.transport,
        .conn = {.container_id = "test", .hostname = "localhost"},
        .peer = "the broker",
    };
    const tg_sb_cbs_config tokens = {
        .authority = "localhost", .key_name = config->key->name, .key = config->key->secret};
    tg_broker_client_init(&worker->client, &config->options->broker, client,
                          config->team->policy->service_bus ? &tokens : NULL);
    worker->wire.client = worker->client.amqp;
}

void worker_start(test_worker *worker, const worker_config *config)
{
    worker->config = *config;
    worker->mailbox.wake = wake;
    worker->read_mail.run = read_mail;
    worker->mail_is_due.fire = read_late_mail;
    worker->log = (tg_log){.sched = config->sched,
                           .sink = config->log,
                           .sink_context = config->log_context,
                           .core = (int)config->core};
    wire_init(&worker->wire, config->sched, &config->wire);
    start_client(worker);
    const tg_processor_config processor = {
        .team = config->team,
        .core = config->core,
        .client = worker->client.amqp,
        .log = &worker->log,
        .policy_time = config->sched,
        .mailbox = &worker->mailbox,
        .fallback = config->team->pipeline->fallback,
        .refused = refused,
        .stopped = stopped,
        .context = worker,
    };
    tg_assembly_open(&worker->assembly, processor, config->desk);
}

void worker_end(test_worker *worker)
{
    tg_assembly_close(&worker->assembly);
    tg_broker_client_fini(&worker->client);
    tg_task_cancel(&worker->read_mail);
    tg_timer_cancel(worker->config.sched, &worker->mail_is_due);
}

bool worker_accounts_balance(const test_worker *worker)
{
    return worker_stats_balance(&worker->config.team->seats[worker->config.core].stats);
}

bool worker_stats_balance(const tg_stats *stats)
{
    uint64_t ended = 0;
    for (size_t fate = 0; fate < TG_FATE_COUNT; fate++)
        ended += stats->fates[fate];
    return ended == stats->received;
}

bool worker_set_options(tg_options *options, const char *assignments, tg_error *error)
{
    char *text = tg_strdup(assignments);
    char *rest = NULL;
    bool taken = true;
    for (char *name = strtok_r(text, " ", &rest); name && taken;
         name = strtok_r(NULL, " ", &rest)) {
        char *value = strchr(name, '=');
        *value++ = '\0';
        taken = tg_options_set(options, name, value, error);
    }
    free(text);
    return taken;
}
