/* A script of when the stand-in dependency fails, and how. Any thread. */
#ifndef LOADGEN_OUTAGE_H
#define LOADGEN_OUTAGE_H

#include "base/bytes.h"

/* The limit of every duration, which keeps sums of times far from overflow. */
#define LG_LONGEST_NS (TG_MINUTE * 60 * 24 * 365)

/* One of these, or the HTTP status to answer with. */
typedef unsigned lg_fault;
enum {
    LG_FAULT_NONE,
    LG_FAULT_REFUSE,
    LG_FAULT_HANG,
    LG_FAULT_RESET,
};

typedef struct lg_outage {
    uint64_t start_ns, span_ns;
    uint64_t period_ns; /* 0 happens once */
    lg_fault fault;
} lg_outage;

/* All zeroes never fails. */
typedef struct lg_script {
    lg_outage *outages;
    size_t count;
} lg_script;

/* A status from 300 to 599, refuse, hang or reset. */
TG_MUST_USE bool lg_fault_parse(tg_bytes text, lg_fault *fault, tg_error *error);

/* Adds START+SPAN[/PERIOD]=FAULT. Where outages overlap, the first added wins. */
TG_MUST_USE bool lg_script_add(lg_script *script, tg_bytes text, tg_error *error);
void lg_script_fini(lg_script *script);

/* The fault at `elapsed_ns`, which holds at least until `*until_ns` (TG_NEVER for good). */
lg_fault lg_script_at(const lg_script *script, uint64_t elapsed_ns, uint64_t *until_ns);

#endif
