/* How many workers to run, and where. */
#ifndef TG_RUNTIME_CORES_H
#define TG_RUNTIME_CORES_H

#include "options/options.h"

typedef struct tg_core_plan {
    unsigned count;        /* the most workers; each starts when a route needs it */
    bool is_fixed;         /* the option "cores" set the count */
    int cpus[CPU_SETSIZE]; /* the CPU that each worker is pinned to */
} tg_core_plan;

/* Follows "cores" and "cpus"; by default, what the calling thread's affinity and the cgroup's quota
 * allow. False if the options ask for what cannot be had. */
TG_MUST_USE bool tg_core_plan_make(const tg_options *options, tg_core_plan *plan, tg_error *error);

/* How many of the workers to use for this many handler slots: one for every 8, or all if the
 * count is fixed. */
unsigned tg_core_plan_worthwhile(const tg_core_plan *plan, uint64_t slots);

/* How many workers a route runs on: one for every 8 of its slots, or all of them if the count is
 * fixed and it is the only route. 0 if it has too few slots or processes for that. */
TG_MUST_USE unsigned tg_core_plan_share(const tg_core_plan *plan, const tg_options *options,
                                        bool is_alone, tg_error *error);

/* The CPUs that the tightest quota of this process's cgroup and its parents pays for, rounded up;
 * UINT_MAX if there is none. `root` is the folder that holds proc and sys. */
unsigned tg_cgroup_cpu_limit(const char *root);

/* How many handler slots to plan cores for. With `concurrency auto` that is not known in advance.
 */
uint32_t tg_core_plan_slots(const tg_policy *policy);

#endif
