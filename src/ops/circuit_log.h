/* What the log says about the circuit. An outage gets a line when it begins and when it ends, and
 * its failed probes are summed up at growing intervals. Every other transition is a debug line. */
#ifndef TG_OPS_CIRCUIT_LOG_H
#define TG_OPS_CIRCUIT_LOG_H

#include <tripgate/tripgate.h>

/* Starts as zeroes. Used by the breaker's observer, which runs on one thread at a time. */
typedef struct tg_circuit_log {
    uint64_t opened_ns, next_summary_ns;
    uint32_t failed_probes;
} tg_circuit_log;

typedef struct tg_circuit_line {
    tg_log_level level;
    const char *event;
    char *text; /* for free() */
} tg_circuit_line;

tg_circuit_line tg_circuit_log_describe(tg_circuit_log *self, const tg_transition *transition,
                                        bool only_observes);

#endif
