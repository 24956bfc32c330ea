#include "runtime/cores.h"

#include <criterion/criterion.h>
#include <limits.h>
#include <stdio.h>

static tg_core_plan plan;
static tg_error error;

static bool make_plan(const char *concurrency, const char *cores, const char *cpus)
{
    tg_options *options = tg_options_new();
    cr_assert(tg_options_set(options, "concurrency", concurrency, NULL));
    cr_assert(tg_options_set(options, "cores", cores, NULL));
    cr_assert(!cpus || tg_options_set(options, "cpus", cpus, NULL));
    const bool made = tg_core_plan_make(options, &plan, &error) &&
                      (plan.count = tg_core_plan_share(&plan, options, true, &error)) > 0;
    tg_options_free(options);
    return made;
}

static unsigned cpu_count(void)
{
    cpu_set_t cpus;
    cr_assert_eq(sched_getaffinity(0, sizeof cpus, &cpus), 0);
    return (unsigned)CPU_COUNT(&cpus);
}

Test(cores, the_default_follows_slots_cpus_and_quota)
{
    cr_assert(make_plan("1", "auto", NULL) && plan.count == 1);
    cr_assert(make_plan("15", "auto", NULL) && plan.count == 1);
    cr_assert(make_plan("65536", "auto", NULL));
    cr_assert_eq(plan.count, TG_MIN(cpu_count(), tg_cgroup_cpu_limit("")));
}

Test(cores, processes_spread_over_the_cpus)
{
    cpu_set_t seen;
    CPU_ZERO(&seen);
    for (int i = 0; i < 64; i++) {
        cr_assert(make_plan("8", "auto", NULL));
        CPU_SET((size_t)plan.cpus[0], &seen);
    }
    cr_assert_geq((unsigned)CPU_COUNT(&seen), TG_MIN(cpu_count(), 2));
}

Test(cores, more_cores_than_cpus_wrap_round)
{
    const unsigned before = cpu_count();
    const int here = sched_getcpu();
    char cpu[16];
    (void)snprintf(cpu, sizeof cpu, "%d", here);
    cr_assert(make_plan("3", "3", cpu), "%s", error.text);
    cr_assert(plan.count == 3 && plan.cpus[0] == here && plan.cpus[2] == here);
    cr_assert_eq(cpu_count(), before);
}

Test(cores, the_impossible_is_refused)
{
    cr_assert_not(make_plan("2", "3", NULL));
    cr_assert(error.code == TG_ERROR_INVALID && strstr(error.text, "--concurrency 2"));
    cr_assert_not(make_plan("8", "auto", "1023"));
    cr_assert(error.code == TG_ERROR_INVALID && strstr(error.text, "CPU 1023"));
}

Test(cores, the_tightest_quota_on_the_way_up_counts)
{
    cr_assert_eq(tg_cgroup_cpu_limit(TG_TEST_DATA "/cgroups/v2"), 3);
    cr_assert_eq(tg_cgroup_cpu_limit(TG_TEST_DATA "/cgroups/v1"), 1);
    cr_assert_eq(tg_cgroup_cpu_limit(TG_TEST_DATA "/cgroups/none"), UINT_MAX);
}
