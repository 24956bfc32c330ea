#include "load/histogram.h"

#include <criterion/criterion.h>

Test(histogram, quantiles_are_never_low_and_at_most_one_percent_high)
{
    static const unsigned per_milles[] = {1, 500, 990, 999, 1000};
    for (uint64_t step = 1; step < UINT64_MAX / 10000; step *= 7) {
        static lg_histogram histogram;
        histogram = (lg_histogram){0};
        for (uint64_t i = 1; i <= 1000; i++)
            lg_histogram_add(&histogram, i * step);
        for (size_t i = 0; i < TG_COUNT_OF(per_milles); i++) {
            const uint64_t exact = per_milles[i] * step;
            const uint64_t found = lg_histogram_quantile(&histogram, per_milles[i]);
            cr_assert_geq(found, exact);
            cr_assert_leq(found, exact + exact / 100);
        }
    }
}

Test(histogram, holds_both_extremes)
{
    static lg_histogram histogram;
    cr_assert_eq(lg_histogram_quantile(&histogram, 500), 0);
    lg_histogram_add(&histogram, 0);
    lg_histogram_add(&histogram, UINT64_MAX);
    cr_assert_eq(lg_histogram_quantile(&histogram, 500), 0);
    cr_assert_eq(lg_histogram_quantile(&histogram, 999), UINT64_MAX);
}
