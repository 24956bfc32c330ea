/* The inside of tg_options: each layer's own configuration, filled in by the option table. One
 * thread at a time. */
#ifndef TG_OPTIONS_OPTIONS_H
#define TG_OPTIONS_OPTIONS_H

#include "handlers/handler.h"
#include "inbox/service.h"
#include "ops/log_writer.h"
#include "ops/notifier.h"
#include "policy/policy.h"
#include "uplink/dialer.h"

#include <tripgate/breaker.h>
#include <tripgate/options.h>

enum {
    TG_OPTIONS_MAX = 256
};

/* It owns every string, and wipes secrets when freed. */
struct tg_options {
    tg_dialer_config broker;
    tg_policy policy;
    tg_breaker_config breaker;
    tg_builtin_config handler;
    tg_inbox_config inbox;
    tg_loop_config loop;
    char *endpoint;          /* names the breaker; NULL takes the first source */
    uint32_t concurrency;    /* as given, with 0 for auto; the policy's is derived from it */
    uint32_t cores;          /* 0 is auto */
    cpu_set_t cpus;          /* empty takes the process's */
    char *metrics, *control; /* or NULL */
    char *config, *route;    /* or NULL */
    char *dapr_listen, *dapr_consumer_id; /* or NULL */
    tg_notifier_config notify;
    tg_log_level log_level;
    tg_log_format log_format;
    bool given[TG_OPTIONS_MAX]; /* by row of the table */
};

tg_options *tg_options_copy(const tg_options *options);

#endif
