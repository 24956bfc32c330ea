#include "policy/concurrency.h"

#define STEP_WARY 1.1
#define STEP_SMALL 1.25
#define STEP_LARGE 2.0
#define STEP_CUT 1.4
#define HEADROOM 1.2         /* above the bend, so that the service never runs dry */
#define WORTHWHILE 0.3       /* of a step's extra calls, the part that must show in the rate */
#define LATENCY_CHANGE 1.3   /* ends a rest */
#define ERRORS_PER_STEP 10.0 /* a trial goes on until its standard error is this much finer */
#define FIRST_SPREAD 0.25    /* assumed, so that the first trial has about 100 calls */
#define STRAY_OVERLOADS 0.02

#define TRIAL_LEAST_SECONDS 0.2
#define TRIAL_MOST_SECONDS 3.0 /* or so many latencies */
#define REST_LEAST_NS (3 * TG_SECOND)
#define WARY_REST_LEAST_NS (15 * TG_SECOND) /* since the next step costs failed calls */
enum {
    TRIAL_MOST_LATENCIES = 50,
    TRIAL_LEAST_CALLS = 16,
    REST_LEAST_TRIALS = 4,
    CUTS_TO_DOUBT = 4,
};

void tg_tuner_init(tg_tuner *tuner, uint32_t first, uint32_t most)
{
    *tuner = (tg_tuner){
        .limit = TG_MIN(first, most), .most = most, .step = STEP_LARGE, .spread = FIRST_SPREAD};
}

static void add(tg_load *sum, const tg_load *load)
{
    sum->successes += load->successes;
    sum->seconds += load->seconds;
    sum->squares += load->squares;
    sum->overloads += load->overloads;
    sum->pressed += load->pressed;
}

static double count_of(const tg_load *load)
{
    return (double)(load->successes + load->overloads);
}

static double overload_share(const tg_load *load)
{
    return (double)load->overloads / count_of(load);
}

static uint32_t times(uint32_t limit, double factor)
{
    return (uint32_t)(limit * factor + 0.5);
}

static uint32_t above(uint32_t limit, double step)
{
    return TG_MAX(times(limit, step), limit + 1);
}

static uint32_t below(uint32_t limit, double step)
{
    return TG_MIN(times(limit, 1 / step), limit - 1);
}

/* Timing starts only once the calls that began under the old limit should have ended. That takes
 * longer if latencies vary widely. */
static void try_limit(tg_tuner *tuner, uint32_t limit, uint64_t now_ns)
{
    limit = TG_MIN(TG_MAX(limit, 1), tuner->most);
    const double latencies = limit == tuner->limit ? 0 : 2 + TG_MIN(tuner->spread, 4);
    tuner->timed_from_ns = now_ns + (uint64_t)(latencies * tuner->latency * (double)TG_SECOND);
    tuner->limit = limit;
    tuner->answers = tuner->timed = (tg_load){0};
}

static void begin(tg_tuner *tuner, tg_tuning tuning, double step, uint64_t now_ns)
{
    tuner->tuning = tuning;
    tuner->step = step;
    tuner->trials = 0;
    tuner->since_ns = now_ns;
}

static void rest_at(tg_tuner *tuner, uint32_t limit, uint64_t now_ns)
{
    begin(tuner, TG_RESTING, tuner->is_wary ? STEP_WARY : STEP_SMALL, now_ns);
    try_limit(tuner, limit, now_ns);
}

void tg_tuner_set_most(tg_tuner *tuner, uint32_t most, uint64_t now_ns)
{
    tuner->most = most;
    if (tuner->limit > most)
        rest_at(tuner, most, now_ns);
}

/* Latency. */

/* Whether a step is so many standard errors of the mean of so many calls. */
static bool is_precise(double spread, double calls, double step, double errors)
{
    const double error = (1 - 1 / TG_MAX(step, STEP_SMALL)) / errors;
    return spread <= calls * error * error;
}

static bool pays(tg_reading low, tg_reading high)
{
    const double more_calls = (double)high.limit / low.limit;
    return more_calls * low.latency > high.latency * (1 + WORTHWHILE * (more_calls - 1));
}

/* The limit between the two that gives the higher one's rate at the lower one's latency. */
static uint32_t bend_between(tg_reading low, tg_reading high)
{
    return TG_MAX(times(high.limit, TG_MIN(low.latency / high.latency, 1)), low.limit);
}

/* Steps grow while they keep going one way, and until they stand out from the noise. */
static void step_from(tg_tuner *tuner, tg_reading trial, uint64_t now_ns)
{
    const bool climbs = tuner->tuning == TG_CLIMBING;
    if (++tuner->trials > 2) {
        tuner->step = TG_MIN(2 * tuner->step - 1, STEP_LARGE);
        tuner->is_wary = false;
    }
    while (!tuner->is_wary && tuner->step < STEP_LARGE &&
           !is_precise(tuner->spread, (double)tuner->timed.successes, tuner->step,
                       ERRORS_PER_STEP / 2))
        tuner->step = TG_MIN(tuner->step * STEP_WARY, STEP_LARGE);
    tuner->last = trial;
    if (trial.limit == (climbs ? tuner->most : 1))
        rest_at(tuner, trial.limit, now_ns);
    else
        try_limit(tuner, (climbs ? above : below)(trial.limit, tuner->step), now_ns);
}

/* Latency rises at most as the limit does. Past that, the service itself has changed. */
static bool has_slowed(tg_reading before, tg_reading now)
{
    const double more_calls =
        now.limit > before.limit ? (double)now.limit / TG_MAX(before.limit, 1) : 1;
    return before.limit > 0 && now.latency > LATENCY_CHANGE * more_calls * before.latency;
}

static void climb(tg_tuner *tuner, tg_reading trial, uint64_t now_ns)
{
    if (tuner->last.limit > 0 && !pays(tuner->last, trial)) {
        begin(tuner, TG_DESCENDING, STEP_SMALL, now_ns);
        trial = (tg_reading){bend_between(tuner->last, trial), tuner->last.latency};
    }
    step_from(tuner, trial, now_ns);
}

static void descend(tg_tuner *tuner, tg_reading trial, uint64_t now_ns)
{
    if (!pays(trial, tuner->last)) {
        step_from(tuner, trial, now_ns);
        return;
    }
    const uint32_t bend = bend_between(trial, tuner->last);
    rest_at(tuner, tuner->is_wary || bend == 1 ? bend : above(bend, HEADROOM), now_ns);
}

/* A service that has gained capacity looks no different at the old limit, so every rest ends by
 * trying a higher one. */
static void rest(tg_tuner *tuner, tg_reading trial, uint64_t now_ns)
{
    if (tuner->trials == 0)
        tuner->last = trial;
    const uint64_t rest_ns = tuner->is_wary ? WARY_REST_LEAST_NS : REST_LEAST_NS;
    const bool is_over =
        ++tuner->trials >= REST_LEAST_TRIALS && now_ns >= tuner->since_ns + rest_ns;
    if (!is_over && LATENCY_CHANGE * trial.latency >= tuner->last.latency) {
        try_limit(tuner, trial.limit, now_ns);
        return;
    }
    begin(tuner, trial.limit < tuner->most ? TG_CLIMBING : TG_DESCENDING, tuner->step, now_ns);
    step_from(tuner, trial, now_ns);
}

/* A mix of slow and quick messages needs more calls to show its mean. A short run may have had no
 * slow one, so the spread of earlier trials counts too. */
static bool end_trial(tg_tuner *tuner, uint64_t now_ns)
{
    const tg_load *timed = &tuner->timed;
    if (timed->successes < TG_MAX(tuner->limit, TG_MIN(4 * tuner->limit, TRIAL_LEAST_CALLS)))
        return false;
    const double calls = (double)timed->successes;
    const double latency = TG_MAX(timed->seconds / calls, 1e-9);
    const double spread = TG_MAX(timed->squares / calls / (latency * latency) - 1, 0);
    const double seconds = (double)(now_ns - tuner->timed_from_ns) / (double)TG_SECOND;
    if (seconds < TG_MAX(TRIAL_LEAST_SECONDS, 2 * latency) ||
        (!is_precise(TG_MAX(spread, tuner->spread), calls, tuner->step, ERRORS_PER_STEP) &&
         seconds < TG_MAX(TRIAL_MOST_SECONDS, TRIAL_MOST_LATENCIES * latency)))
        return false;
    tuner->latency = latency;
    tuner->spread = TG_MAX(spread, (tuner->spread + spread) / 2);
    return true;
}

/* Overloads. */

/* More than usual, by three standard deviations. */
static bool is_overloaded(const tg_tuner *tuner)
{
    const tg_load *answers = &tuner->answers;
    const double expected = (1.25 * tuner->usual_overloads + STRAY_OVERLOADS) * count_of(answers);
    const double excess = (double)answers->overloads - expected;
    return answers->overloads >= TG_OVERLOADS_LEAST && excess > 0 && excess * excess > 9 * expected;
}

static void take_step_back(tg_tuner *tuner, uint64_t now_ns)
{
    const uint32_t limit = tuner->last.limit;
    tuner->is_wary = true;
    if (tuner->limit <= above(limit, STEP_WARY)) {
        rest_at(tuner, limit, now_ns);
        return;
    }
    begin(tuner, TG_CLIMBING, TG_MAX(1 + (tuner->step - 1) / 3, STEP_WARY), now_ns);
    tuner->last.limit = 0;
    try_limit(tuner, limit, now_ns);
}

/* If several cuts of the limit leave overloads as common as before, while other calls succeed, our
 * load is not their cause. */
static void retreat(tg_tuner *tuner, uint64_t now_ns)
{
    if (tuner->tuning != TG_RETREATING) {
        begin(tuner, TG_RETREATING, STEP_SMALL, now_ns);
        tuner->retreat = (tg_load){0};
    }
    add(&tuner->retreat, &tuner->answers);
    tuner->last.limit = 0;
    const double share = overload_share(&tuner->answers);
    const bool is_in_vain = tuner->trials++ >= CUTS_TO_DOUBT && share < 0.4 &&
                            share > 0.7 * overload_share(&tuner->retreat);
    if (is_in_vain || (tuner->limit == 1 && tuner->answers.successes > 0)) {
        tuner->usual_overloads = share;
        begin(tuner, TG_CLIMBING, STEP_LARGE, now_ns);
        try_limit(tuner, tuner->limit, now_ns);
    } else {
        try_limit(tuner, below(tuner->limit, STEP_CUT), now_ns);
    }
}

void tg_tuner_note(tg_tuner *tuner, const tg_load *load, uint64_t now_ns)
{
    add(&tuner->answers, load);
    if (load->has_paused) { /* a pause of receiving never counts as usual */
        tuner->usual_overloads = 0;
        tuner->trials = tuner->tuning == TG_RETREATING ? 0 : tuner->trials;
    }
    if (now_ns > tuner->timed_from_ns)
        add(&tuner->timed, load);
    const bool has_overloads = is_overloaded(tuner);
    if (!has_overloads && !end_trial(tuner, now_ns))
        return;
    /* If the slots were mostly not all in use, the trial says nothing about this limit. */
    const tg_load *judged = has_overloads ? load : &tuner->answers;
    if (2 * (double)judged->pressed < count_of(judged)) {
        if (tuner->tuning == TG_DESCENDING)
            rest_at(tuner, tuner->limit, now_ns);
        try_limit(tuner, tuner->limit, now_ns);
        return;
    }
    if (has_overloads) {
        tuner->cut_ns = now_ns;
        const bool has_stepped_up = tuner->tuning == TG_CLIMBING && tuner->last.limit > 0;
        (has_stepped_up ? take_step_back : retreat)(tuner, now_ns);
        return;
    }
    tuner->usual_overloads = (tuner->usual_overloads + overload_share(&tuner->answers)) / 2;
    if (tuner->tuning == TG_RETREATING) {
        tuner->is_wary = true;
        begin(tuner, TG_CLIMBING, STEP_WARY, now_ns);
    }
    const tg_reading trial = {tuner->limit, tuner->latency};
    if (has_slowed(tuner->last, trial)) {
        const bool has_doubled = trial.latency > STEP_LARGE * tuner->last.latency;
        begin(tuner, TG_DESCENDING, has_doubled ? STEP_LARGE : STEP_SMALL, now_ns);
        step_from(tuner, trial, now_ns);
    } else if (tuner->tuning == TG_CLIMBING) {
        climb(tuner, trial, now_ns);
    } else if (tuner->tuning == TG_DESCENDING) {
        descend(tuner, trial, now_ns);
    } else {
        rest(tuner, trial, now_ns);
    }
}
