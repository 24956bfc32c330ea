/* Runs seeds and stories in child processes, so that an abort or a hang still names its run. */
#include "base/flags.h"
#include "base/units.h"
#include "sim/story.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    REPLAY_EVERY = 50,
    CPU_SECONDS_PER_RUN = 120,
    CHECKERS_MAX = 64,
    EXAMPLES = 5,
    EXIT_USAGE = 2,
};

static const char usage[] =
    "usage: tripgate-sim [--seed FIRST] [--count N] [--keep-going] [--trace]\n"
    "                    [--shape NAME] [--story NAME|all [--long]]\n"
    "Runs N seeds (1) from FIRST (1) on, until one fails, or with --keep-going to the end.\n"
    "With --story, each seed plays the story on each shape that suits it: plain, queue,\n"
    "subscription, sessions or nimbus. --long makes its outage last an hour.\n"
    "--shape leaves out the runs of every other shape.\n";

typedef struct request {
    uint64_t first, count;
    const char *program, *story, *shape;
    bool keeps_going, trace, is_long;
} request;

/* Shared with the child. */
typedef struct progress {
    uint64_t seed;
    sim_report report;
} progress;

typedef struct tally {
    uint64_t runs, failures;
    struct checker {
        char name[sizeof(((sim_outcome *)0)->broken)];
        uint64_t failures;
        tg_buf examples;
    } checkers[CHECKERS_MAX];
} tally;

static void count_failure(tally *all, const char *name, const char *example)
{
    struct checker *checker = all->checkers;
    while (checker->failures > 0 && strcmp(checker->name, name) != 0)
        TG_ASSERT(++checker < all->checkers + CHECKERS_MAX);
    (void)snprintf(checker->name, sizeof checker->name, "%s", name);
    if (++checker->failures <= EXAMPLES)
        tg_buf_printf(&checker->examples, " %s", example);
    all->failures++;
}

static void limit_cpu(void)
{
    (void)setitimer(ITIMER_PROF, &(struct itimerval){.it_value.tv_sec = CPU_SECONDS_PER_RUN}, NULL);
}

/* Whether the child ended well. If not, the outcome names a checker. */
static bool await(pid_t child, progress *shared)
{
    int status = 0;
    TG_ASSERT(child > 0 && waitpid(child, &status, 0) == child);
    sim_outcome *outcome = &shared->report.outcome;
    if (status != 0 && (!outcome->broken[0] || WIFSIGNALED(status))) {
        (void)snprintf(outcome->broken, sizeof outcome->broken, "abort");
        printf("seed %" PRIu64 " broke \"abort\": %s\n", shared->seed,
               WIFSIGNALED(status) ? sigdescr_np(WTERMSIG(status)) : "a sanitizer's report");
    }
    return !outcome->broken[0];
}

static int run_seeds_in_child(const request *wanted, progress *shared)
{
    sim_report *report = &shared->report;
    for (; shared->seed - wanted->first < wanted->count; shared->seed++) {
        limit_cpu();
        const uint64_t digest_before = report->totals.digest;
        sim_run_seed(&(sim_request){shared->seed, wanted->trace, wanted->shape}, report);
        if (shared->seed % REPLAY_EVERY != 0)
            continue;
        sim_report again = {.totals.digest = digest_before};
        sim_run_seed(&(sim_request){shared->seed, false, wanted->shape}, &again);
        if (again.totals.digest != report->totals.digest) {
            (void)snprintf(report->outcome.broken, sizeof report->outcome.broken, "replay");
            printf("seed %" PRIu64 " broke \"replay\": two runs of it differ\n", shared->seed);
            return EXIT_FAILURE;
        }
    }
    return EXIT_SUCCESS;
}

static void run_seeds(const request *wanted, progress *shared, tally *all)
{
    for (shared->seed = wanted->first; shared->seed - wanted->first < wanted->count;
         shared->seed++) {
        const pid_t child = fork();
        if (child == 0)
            exit(
                run_seeds_in_child(wanted, shared)); /* NOLINT(concurrency-mt-unsafe): one thread */
        const bool passed = await(child, shared);
        all->runs = TG_MIN(shared->seed - wanted->first + 1, wanted->count);
        if (passed)
            return;
        char seed[24];
        (void)snprintf(seed, sizeof seed, "%" PRIu64, shared->seed);
        count_failure(all, shared->report.outcome.broken, seed);
        if (wanted->keeps_going)
            continue;
        if (shared->seed - wanted->first < wanted->count) /* else it was the leak check, at exit */
            printf("  replay it with: %s --seed %s --trace\n", wanted->program, seed);
        return;
    }
}

static void play(const request *wanted, const sim_story *story, const sim_staging *staging,
                 progress *shared, tally *all)
{
    const pid_t child = fork();
    if (child == 0) {
        limit_cpu();
        sim_run_story(story, staging, &(sim_request){shared->seed, wanted->trace, NULL},
                      &shared->report);
        exit(EXIT_SUCCESS); /* NOLINT(concurrency-mt-unsafe): there is one thread */
    }
    const sim_outcome *got = &shared->report.outcome;
    const char *shape = sim_shape_name(staging->shape);
    all->runs++;
    if (!await(child, shared)) {
        char example[80];
        (void)snprintf(example, sizeof example, "%s/%s", story->name, shape);
        count_failure(all, got->broken, example);
    }
    printf("%-19s %-12s %4" PRIu64 " %ux%u %12u %11u %12u %8u %13.1f  %s\n", story->name, shape,
           shared->seed, staging->processes, staging->cores, got->healthy_dead, got->poison_left,
           got->failed_calls, got->openings, sim_seconds(got->longest_wait_ns),
           got->broken[0] ? got->broken : "ok");
}

static void run_story(const request *wanted, const sim_story *story, progress *shared, tally *all)
{
    uint64_t dead = 0;
    uint64_t limit = 0;
    uint64_t runs = 0;
    for (sim_shape shape = 0; shape < SIM_SHAPE_COUNT; shape++) {
        if ((story->shapes != 0 && !(story->shapes >> shape & 1)) ||
            (wanted->shape && strcmp(wanted->shape, sim_shape_name(shape)) != 0))
            continue;
        for (shared->seed = wanted->first; shared->seed - wanted->first < wanted->count;
             shared->seed++, runs++) {
            const sim_staging staging = sim_stage(shape, shared->seed, wanted->is_long);
            play(wanted, story, &staging, shared, all);
            dead += shared->report.outcome.healthy_dead;
            limit += sim_healthy_dead_limit(story, &staging);
        }
    }
    if (!story->by_chance || runs == 0 || dead < limit + runs)
        return;
    printf("%s broke \"mean of dead letters\": %" PRIu64 " in %" PRIu64 " runs\n", story->name,
           dead, runs);
    count_failure(all, "mean of dead letters", story->name);
}

static void run_stories(const request *wanted, progress *shared, tally *all)
{
    printf("%-19s %-12s seed PxC healthy dead poison left failed calls openings longest wait, s\n",
           "story", "shape");
    for (const sim_story *story = sim_stories; story->name; story++) {
        if (strcmp(wanted->story, "all") == 0 || strcmp(wanted->story, story->name) == 0)
            run_story(wanted, story, shared, all);
    }
    if (all->runs > 0)
        return;
    printf("No story has that name and shape. The stories are:");
    for (const sim_story *story = sim_stories; story->name; story++)
        printf(" %s", story->name);
    printf("\n");
}

static bool store_count(const tg_flag *flag, char *value, tg_error *error)
{
    return tg_count_parse(tg_bytes_of(value), flag->target, error);
}

static bool store_switch(const tg_flag *flag, char *value, tg_error *error)
{
    return tg_switch_parse(tg_bytes_of(value), flag->target, error);
}

// NOLINTNEXTLINE(readability-non-const-parameter)
static bool store_name(const tg_flag *flag, char *value, tg_error *error)
{
    *(const char **)flag->target = value;
    return *value || tg_fail(error, TG_ERROR_INVALID, "the name is empty");
}

static bool parse(int argc, char **argv, request *wanted, tg_error *error)
{
    const tg_flag flags[] = {
        {"seed", store_count, .target = &wanted->first},
        {"count", store_count, .target = &wanted->count},
        {"story", store_name, .target = (void *)&wanted->story},
        {"shape", store_name, .target = (void *)&wanted->shape},
        {"keep-going", store_switch, .target = &wanted->keeps_going, .is_switch = true},
        {"trace", store_switch, .target = &wanted->trace, .is_switch = true},
        {"long", store_switch, .target = &wanted->is_long, .is_switch = true},
    };
    if (!tg_flags_read((tg_flags){flags, TG_COUNT_OF(flags)}, argc - 1, argv + 1, error))
        return false;
    if (wanted->count == 0)
        return tg_fail(error, TG_ERROR_INVALID, "--count must be more than 0");
    return wanted->story || !wanted->is_long ||
           tg_fail(error, TG_ERROR_INVALID, "--long needs --story");
}

static void print_totals(const sim_totals *totals, tally *all)
{
    printf("Edges and excuses used:\n");
    for (sim_excuse excuse = SIM_NO_EXCUSE + 1; excuse < SIM_EXCUSE_COUNT; excuse++)
        printf("%10" PRIu64 "  %s\n", totals->excuses[excuse], sim_excuse_name(excuse));
    if (all->failures > 0)
        printf("Failures, with the first of each:\n");
    for (struct checker *checker = all->checkers; checker->failures > 0; checker++) {
        printf("%10" PRIu64 "  %s:%s\n", checker->failures, checker->name, checker->examples.data);
        tg_buf_fini(&checker->examples);
    }
    printf("%" PRIu64 " runs and %" PRIu64 " failures: %" PRIu64 " hours, %" PRIu64
           " turns, %" PRIu64 " messages, %" PRIu64 " calls, %" PRIu64 " openings, %" PRIu64
           " crashes, %" PRIu64 " reloads; digest %016" PRIx64 "\n",
           all->runs, all->failures, totals->seconds / 3600, totals->steps, totals->messages,
           totals->calls, totals->openings, totals->crashes, totals->reloads, totals->digest);
}

int main(int argc, char **argv)
{
    request wanted = {.first = 1, .count = 1, .program = argv[0]};
    tg_error error;
    if (!parse(argc, argv, &wanted, &error)) {
        (void)fprintf(stderr, "tripgate-sim: %s\n%s", error.text, usage);
        return EXIT_USAGE;
    }
    (void)setvbuf(stdout, NULL, _IOLBF, 0);
    progress *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    TG_ASSERT(shared != MAP_FAILED);
    static tally all;
    (wanted.story ? run_stories : run_seeds)(&wanted, shared, &all);
    all.runs -= shared->report.totals.left_out;
    if (all.runs == 0)
        return EXIT_USAGE;
    print_totals(&shared->report.totals, &all);
    return all.failures == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
