#include "handlers/http_gather.h"

#include <criterion/criterion.h>

#define US TG_MICROSECOND

Test(gather, few_calls_or_slow_replies_never_wait)
{
    cr_assert_eq(tg_http_gather_ns(23, 400 * US, 10 * US), 0);
    cr_assert_eq(tg_http_gather_ns(64, 2200 * US, 10 * US), 0); /* 29,000 a second */
    cr_assert_eq(tg_http_gather_ns(64, 0, TG_NEVER), 0);
}

Test(gather, calls_that_queue_wait_for_half_of_that_time_up_to_a_limit)
{
    cr_assert_eq(tg_http_gather_ns(64, 700 * US, 100 * US), 300 * US);
    cr_assert_eq(tg_http_gather_ns(1000, 10000 * US, 100 * US), 400 * US);
    cr_assert_eq(tg_http_gather_ns(64, 700 * US, TG_NEVER), 700 * US / 8);
}

Test(gather, its_own_wait_is_not_taken_for_a_queue)
{
    const uint64_t service_ns = 1000 * US;
    uint64_t wait_ns = 400 * US;
    for (unsigned turn = 0; turn < 3; turn++)
        wait_ns = tg_http_gather_ns(64, service_ns + wait_ns, service_ns);
    cr_assert_eq(wait_ns, 100 * US);
}
