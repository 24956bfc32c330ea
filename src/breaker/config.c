#include "breaker/config.h"

#include "base/abi.h"
#include "breaker/streak.h"
#include "breaker/window.h"

#include <math.h>

void tg_breaker_defaults_sized(tg_breaker_config *config, size_t config_size)
{
    static const tg_breaker_config defaults = {
        .min_throughput = 10,
        .failure_percent = 50,
        .window_ns = 2 * TG_MINUTE,
        .break_ns = TG_MINUTE,
        .probes = 3,
        .consecutive = 25,
        .break_jitter = 0.1,
        .break_factor = 1,
        .slow_percent = 100,
    };
    tg_abi_copy(config, config_size, &defaults, sizeof defaults);
}

bool tg_breaker_config_check(const tg_breaker_config *config, tg_error *error)
{
    _Static_assert(TG_STREAK_MAX == 1024, "the range below is out of date");
    /* Each test says what is valid, so NaN fails it. */
    const struct {
        const char *name, *range;
        double value;
        bool valid;
    } settings[] = {
        {"min_throughput", "at least 1", config->min_throughput, config->min_throughput >= 1},
        {"failure_percent", "above 0 and at most 100", config->failure_percent,
         config->failure_percent > 0 && config->failure_percent <= 100},
        {"window", "above 0", (double)config->window_ns, config->window_ns > 0},
        {"break", "above 0", (double)config->break_ns, config->break_ns > 0},
        {"probes", "at least 1", config->probes, config->probes >= 1},
        {"consecutive", "at most 1024", config->consecutive, config->consecutive <= TG_STREAK_MAX},
        {"break_jitter", "from 0 to 1", config->break_jitter,
         config->break_jitter >= 0 && config->break_jitter <= 1},
        {"break_factor", "finite and at least 1", config->break_factor,
         config->break_factor >= 1 && isfinite(config->break_factor)},
        {"slow_percent", "above 0 and at most 100", config->slow_percent,
         config->slow_percent > 0 && config->slow_percent <= 100},
    };
    for (size_t i = 0; i < TG_COUNT_OF(settings); i++)
        if (!settings[i].valid)
            return tg_fail(error, TG_ERROR_INVALID, "the breaker's %s must be %s, not %.10g",
                           settings[i].name, settings[i].range, settings[i].value);
    return true;
}

static uint64_t scale(uint64_t span_ns, double factor)
{
    const double scaled_ns = (double)span_ns * factor;
    return scaled_ns < 0x1p64 ? (uint64_t)scaled_ns : TG_NEVER;
}

uint64_t tg_breaker_next_break_ns(const tg_breaker_config *config, tg_break_growth *growth,
                                  tg_random *random)
{
    uint64_t break_ns = scale(config->first_break_ns, exp2(growth->doublings));
    if (config->first_break_ns && break_ns < config->break_ns) {
        growth->doublings++;
    } else {
        break_ns = scale(config->break_ns, pow(config->break_factor, growth->full_breaks));
        growth->full_breaks += growth->full_breaks < UINT32_MAX;
    }
    if (config->break_max_ns)
        break_ns = TG_MIN(break_ns, config->break_max_ns);
    return tg_time_after(break_ns, tg_random_below(random, scale(break_ns, config->break_jitter)));
}
