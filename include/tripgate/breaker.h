/* The circuit breaker. A receiver has one built in; a host that owns its receive loop can use this
 * header alone. It starts no thread and reads no clock: the caller passes the monotonic time. */
#ifndef TRIPGATE_BREAKER_H
#define TRIPGATE_BREAKER_H

#include <tripgate/types.h>

typedef struct tg_breaker tg_breaker;

enum {
    TG_BREAKER_SHARDS_MAX = 4096
};

typedef enum tg_circuit {
    TG_CIRCUIT_CLOSED,
    TG_CIRCUIT_OPEN,
    TG_CIRCUIT_HALF_OPEN,
    TG_CIRCUIT_ISOLATED, /* open until it is reset */
} tg_circuit;

/* "Closed", "Open", "HalfOpen" or "Isolated". Any thread. */
TG_API const char *tg_circuit_name(tg_circuit state);

typedef struct tg_breaker_config {
    uint32_t min_throughput; /* outcomes the window needs before its ratio is judged */
    double failure_percent;  /* of the window's outcomes, at which the circuit opens */
    uint64_t window_ns;
    uint64_t break_ns;     /* how long it then stays open */
    uint32_t probes;       /* successes in a row that close a half-open circuit */
    uint32_t consecutive;  /* it opens when this many different messages fail in a row; 0 is off */
    bool count_permanent;  /* TG_OUTCOME_PERMANENT and TG_OUTCOME_REFUSED are failures too */
    bool trip_on_success;  /* judge the window after successes too */
    double break_jitter;   /* a break is lengthened by up to this fraction */
    double break_factor;   /* from break_ns, a break grows by this with each failed probe */
    uint64_t break_max_ns; /* caps a break before its jitter; 0 is no cap */
    uint64_t slow_ns;      /* a call longer than this is slow; 0 is off */
    double slow_percent;   /* of the window's outcomes, at which the circuit opens */
    uint64_t seed;         /* of the jitter; 0 takes one from the system */
    /* A shorter first break, which doubles with each opening until it reaches break_ns. It starts
     * over after a reset, or more than 25 successes on a closed circuit. 0 is off. */
    uint64_t first_break_ns;
} tg_breaker_config;

/* Start from these, and change what you need. Any thread. */
TG_API void tg_breaker_defaults_sized(tg_breaker_config *config, size_t config_size);
TG_INLINE tg_breaker_config tg_breaker_defaults(void)
{
    tg_breaker_config config;
    tg_breaker_defaults_sized(&config, sizeof config);
    return config;
}

typedef struct tg_transition {
    const char *endpoint;
    tg_circuit from, to;
    const char *reason;
    uint64_t at_ns;
    uint64_t break_ns; /* how long the circuit stays open, when `to` is TG_CIRCUIT_OPEN */
} tg_transition;

/* Called once per transition, in order, on the thread whose call caused it, with the breaker's lock
 * held. So it must be quick, and must call nothing that takes this breaker or its receiver, except
 * tg_receiver_stop(). */
typedef void (*tg_transition_fn)(const tg_transition *transition, void *context);

/* Outcomes are counted in `shards` separate tallies so that threads share nothing: give each thread
 * its own shard number. `endpoint` names the breaker in transitions; it and `config` are copied.
 * NULL if the name is blank, or a setting or `shards` is out of range. */
TG_API TG_MUST_USE tg_breaker *tg_breaker_new_sized(const char *endpoint,
                                                    const tg_breaker_config *config,
                                                    size_t config_size, unsigned shards,
                                                    tg_error *error);
TG_INLINE TG_MUST_USE tg_breaker *tg_breaker_new(const char *endpoint,
                                                 const tg_breaker_config *config, unsigned shards,
                                                 tg_error *error)
{
    return tg_breaker_new_sized(endpoint, config, sizeof *config, shards, error);
}

/* Once no other thread is using it. NULL is allowed. Not for a receiver's own breaker. */
TG_API void tg_breaker_free(tg_breaker *breaker);

/* Adds an observer. Only before the breaker is shared between threads, or its receiver runs. */
TG_API void tg_breaker_observe(tg_breaker *breaker, tg_transition_fn observer, void *context);

/* Ties an outcome to the state in which its call began. Its fields are private. Fixed. */
typedef struct tg_ticket {
    uint64_t epoch;
    uint64_t admitted_ns;
    bool probe;
} tg_ticket;

/* Any thread. False while the circuit is open or isolated, or half-open with a probe under way.
 * After true, call tg_breaker_record() exactly once. A host that cannot hold the call back may make
 * it anyway and record it with the refused ticket, which leaves the circuit as it is. */
TG_API TG_MUST_USE bool tg_breaker_admit(tg_breaker *breaker, uint64_t now_ns, tg_ticket *ticket);

typedef enum tg_outcome {
    TG_OUTCOME_SUCCESS,
    TG_OUTCOME_FAILURE,
    TG_OUTCOME_PERMANENT, /* the message is at fault: a failure only with count_permanent */
    TG_OUTCOME_NEUTRAL,   /* says nothing about the dependency */
    /* The dependency rejected the call, as with HTTP 400. That counts towards `consecutive` and
     * fails a probe, but enters the window's ratio only with count_permanent. */
    TG_OUTCOME_REFUSED,
} tg_outcome;

/* One thread per shard at a time; a `shard` that the breaker does not have fails an assertion.
 * `message_key` tells failing messages apart, such as a hash of the id; it is not read for a
 * success. The outcome is dropped if the circuit has changed state since the ticket was issued. */
TG_API void tg_breaker_record(tg_breaker *breaker, unsigned shard, const tg_ticket *ticket,
                              tg_outcome outcome, uint64_t message_key, uint64_t now_ns);

typedef struct tg_breaker_status {
    tg_circuit state;
    uint64_t epoch;           /* the number of transitions so far */
    uint64_t since_ns;        /* when the last one happened */
    uint64_t open_until_ns;   /* while open: read the status again then, to go half-open */
    uint32_t failed_probes;   /* since the circuit was last closed */
    uint64_t calls, failures; /* in the window */
    char reason[160];         /* of the last transition */
} tg_breaker_status;

/* Any thread. Like every call that takes the time, these make the circuit half-open if its break is
 * over, and then run the observers. */
TG_API tg_circuit tg_breaker_state(tg_breaker *breaker, uint64_t now_ns);
TG_API void tg_breaker_inspect_sized(tg_breaker *breaker, uint64_t now_ns,
                                     tg_breaker_status *status, size_t status_size);
TG_INLINE tg_breaker_status tg_breaker_inspect(tg_breaker *breaker, uint64_t now_ns)
{
    tg_breaker_status status;
    tg_breaker_inspect_sized(breaker, now_ns, &status, sizeof status);
    return status;
}

/* Any thread. Isolate holds the circuit open; reset closes it and empties the window. */
TG_API void tg_breaker_isolate(tg_breaker *breaker, uint64_t now_ns);
TG_API void tg_breaker_reset(tg_breaker *breaker, uint64_t now_ns);

#endif
