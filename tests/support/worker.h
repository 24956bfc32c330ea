/* One core of a receiver: the product's own client and assembly, on a wire and on virtual time. */
#ifndef TG_TEST_WORKER_H
#define TG_TEST_WORKER_H

#include "options/options.h"
#include "runtime/assembly.h"
#include "support/wire.h"
#include "uplink/broker_client.h"

typedef struct worker_config {
    tg_team *team;
    unsigned core;
    tg_sched *sched;
    const tg_options *options;
    const broker_key *key;
    wire_config wire;
    tg_inbox_desk *desk;    /* or NULL */
    uint64_t mail_delay_ns; /* mail waits for up to this long */
    tg_log_fn log;          /* or NULL */
    void *log_context;
    tg_error *refusal; /* gets a source's refusal, on which the runtime would give up */
} worker_config;

typedef struct test_worker {
    tg_mailbox mailbox;
    worker_config config;
    test_wire wire;
    tg_log log;
    tg_task read_mail;
    tg_timer mail_is_due;
    tg_broker_client client;
    tg_assembly assembly;
    bool stopped;
} test_worker;

/* `worker` is all zeroes. */
void worker_start(test_worker *worker, const worker_config *config);

/* Once it has stopped. Its last bytes are still on their way, until wire_fini(). */
void worker_end(test_worker *worker);

/* Whether each message that it received is counted under one of the fates. */
bool worker_accounts_balance(const test_worker *worker);
bool worker_stats_balance(const tg_stats *stats);

/* Applies "name=value name=value". */
TG_MUST_USE bool worker_set_options(tg_options *options, const char *assignments, tg_error *error);

#endif
