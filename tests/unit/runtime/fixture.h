/* A real tripgate-loadgen process, and a receiver on it, through the public API alone. */
#ifndef TG_TEST_LIBRARY_FIXTURE_H
#define TG_TEST_LIBRARY_FIXTURE_H

#include <criterion/criterion.h>
#include <stdatomic.h>
#include <stdio.h>
#include <tripgate/tripgate.h>

typedef struct fixture {
    FILE *broker;
    tg_receiver *receiver;
    atomic_uint events[TG_EVENT_LOST + 1];
    unsigned expected; /* the receiver stops once this many are completed or dead-lettered */
} fixture;

/* `load` is flags for `tripgate-loadgen load`; `options` is names and values, ending in NULL. */
void fixture_open(fixture *f, unsigned count, const char *load, const char *const *options);

/* The first half of that. Returns the options, for tg_options_free(). */
tg_options *fixture_start_broker(fixture *f, unsigned count, const char *load,
                                 const char *const *options);

/* The second half: makes the receiver, and frees `settings`. */
void fixture_attach(fixture *f, tg_options *settings);

/* Runs the receiver, frees it, and returns the exit code of the generator's ledger. */
int fixture_run(fixture *f);

#endif
