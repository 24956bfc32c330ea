#include "runtime/cores.h"

#include "base/units.h"

#include <errno.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    SLOTS_PER_CORE = 8,
    TUNED_CORES = 4, /* the most for `concurrency auto`: each costs a connection, even if idle */
};

/* The first (0) or second (1) word of a file, as a number; 0 if it is missing, "max" or -1. */
static uint64_t read_number(const char *folder, const char *name, unsigned position)
{
    char *path = tg_format("%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    free(path);
    if (!file)
        return 0;
    char words[2][24] = {""};
    const int count = fscanf(file, "%23s %23s", words[0], words[1]);
    (void)fclose(file);
    uint64_t number = 0;
    return count > 0 && tg_count_parse(tg_bytes_of(words[position]), &number, NULL) ? number : 0;
}

/* The lowest CPU limit of the cgroup at `path` and its parents. In a container the mount may hold
 * only part of that path, so a missing folder is skipped. */
static unsigned limit_along(const char *mount, const char *path, bool unified)
{
    char *folder = tg_format("%s%s", mount, path);
    uint64_t limit = UINT_MAX;
    for (char *end = strchr(folder, '\0'); end && end >= folder + strlen(mount);
         end = strrchr(folder, '/')) {
        *end = '\0';
        const uint64_t quota = read_number(folder, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
        const uint64_t period = unified ? read_number(folder, "cpu.max", 1)
                                        : read_number(folder, "cpu.cfs_period_us", 0);
        if (quota > 0 && period > 0)
            limit = TG_MIN(limit, (quota - 1) / period + 1);
    }
    free(folder);
    return (unsigned)limit;
}

static bool lists_cpu(char *controllers)
{
    while (controllers)
        if (strcmp(strsep(&controllers, ","), "cpu") == 0)
            return true;
    return false;
}

unsigned tg_cgroup_cpu_limit(const char *root)
{
    char *name = tg_format("%s/proc/self/cgroup", root);
    FILE *file = fopen(name, "re");
    free(name);
    if (!file)
        return UINT_MAX;
    unsigned limit = UINT_MAX;
    char line[PATH_MAX];
    while (fgets(line, sizeof line, file)) { /* ID:CONTROLLERS:PATH; version 2 names none */
        line[strcspn(line, "\n")] = '\0';
        char *path = line;
        strsep(&path, ":");
        char *controllers = strsep(&path, ":");
        if (!path)
            continue;
        const bool unified = !*controllers;
        if (!unified && !lists_cpu(controllers))
            continue;
        char *mount = tg_format("%s/sys/fs/cgroup%s", root, unified ? "" : "/cpu");
        const unsigned found = limit_along(mount, path, unified);
        limit = TG_MIN(limit, found);
        free(mount);
    }
    (void)fclose(file);
    return limit;
}

/* Tries the affinity, and restores it. Comparing with the inherited set would wrongly refuse CPUs
 * that isolcpus has reserved, which are outside that set but allowed. */
static bool check_usable(const cpu_set_t *wanted, const cpu_set_t *inherited, tg_error *error)
{
    cpu_set_t granted;
    CPU_ZERO(&granted);
    if (sched_setaffinity(0, sizeof *wanted, wanted) == 0) {
        (void)sched_getaffinity(0, sizeof granted, &granted);
        (void)sched_setaffinity(0, sizeof *inherited, inherited);
    }
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, wanted) && !CPU_ISSET(cpu, &granted))
            return tg_fail(error, TG_ERROR_INVALID,
                           "--cpus: CPU %zu does not exist, or this process may not use it", cpu);
    return true;
}

bool tg_core_plan_make(const tg_options *options, tg_core_plan *plan, tg_error *error)
{
    cpu_set_t inherited;
    if (sched_getaffinity(0, sizeof inherited, &inherited) != 0)
        return tg_fail(error, TG_ERROR_SYSTEM, "cannot read the CPU affinity: %s",
                       tg_errno_text(errno));
    const bool listed = CPU_COUNT(&options->cpus) > 0;
    if (listed && !check_usable(&options->cpus, &inherited, error))
        return false;

    int usable[CPU_SETSIZE];
    unsigned usable_count = 0;
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++)
        if (CPU_ISSET(cpu, listed ? &options->cpus : &inherited))
            usable[usable_count++] = (int)cpu;
    TG_ASSERT(usable_count > 0);

    plan->is_fixed = options->cores > 0;
    const unsigned paid_for = tg_cgroup_cpu_limit("");
    plan->count = plan->is_fixed ? options->cores : TG_MIN(usable_count, paid_for);
    /* Start at a random CPU, or all the containers on a host would pin their workers to CPU 0. */
    const uint64_t first = listed ? 0 : tg_random_seed() % usable_count;
    for (unsigned i = 0; i < plan->count; i++)
        plan->cpus[i] = usable[(first + i) % usable_count];
    return true;
}

uint32_t tg_core_plan_slots(const tg_policy *policy)
{
    return policy->tunes_concurrency ? TG_MIN(policy->max_concurrency, TUNED_CORES * SLOTS_PER_CORE)
                                     : policy->concurrency;
}

unsigned tg_core_plan_worthwhile(const tg_core_plan *plan, uint64_t slots)
{
    return plan->is_fixed ? plan->count
                          : (unsigned)TG_MIN(plan->count, TG_MAX(slots / SLOTS_PER_CORE, 1));
}

static bool check_cores(const tg_options *options, bool takes_all, tg_error *error)
{
    const uint32_t slots = tg_policy_most_slots(&options->policy);
    const char *flag = options->policy.tunes_concurrency ? "--max-concurrency" : "--concurrency";
    if (takes_all && options->cores > slots)
        return tg_fail(error, TG_ERROR_INVALID,
                       "--cores %u is more than %s %u: each core needs a handler slot",
                       options->cores, flag, slots);
    const uint32_t processes = options->handler.workers ? options->handler.workers : slots;
    if (processes > slots)
        return tg_fail(error, TG_ERROR_INVALID,
                       "--workers %u is more than %s %u: each needs a handler slot", processes,
                       flag, slots);
    if (takes_all && options->cores > processes)
        return tg_fail(error, TG_ERROR_INVALID,
                       "--cores %u is more than --workers %u: each core needs a process",
                       options->cores, processes);
    return true;
}

unsigned tg_core_plan_share(const tg_core_plan *plan, const tg_options *options, bool is_alone,
                            tg_error *error)
{
    if (!check_cores(options, is_alone, error))
        return 0;
    const uint32_t slots = tg_core_plan_slots(&options->policy);
    const uint32_t processes = options->handler.workers ? options->handler.workers
                                                        : tg_policy_most_slots(&options->policy);
    const unsigned worthwhile = is_alone ? tg_core_plan_worthwhile(plan, slots)
                                         : TG_MIN(plan->count, TG_MAX(slots / SLOTS_PER_CORE, 1));
    return TG_MIN(worthwhile, processes);
}
