/* Supplies a workload's messages to one entity, as its receivers ask. The scheduler's thread. */
#ifndef LOADGEN_GENERATOR_H
#define LOADGEN_GENERATOR_H

#include "broker/broker.h"
#include "load/ledger.h"

typedef struct lg_generator lg_generator;

/* Enters each message in `ledger`. `started`, which may be NULL, is told of the first. */
lg_generator *lg_generator_new(tg_sched *sched, const lg_workload *workload, broker_entity *entity,
                               lg_ledger *ledger, void (*started)(void *context), void *context);

/* Free the broker first: it borrows the body from the generator. NULL is allowed. */
void lg_generator_free(lg_generator *generator);

#endif
