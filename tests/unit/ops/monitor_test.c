/* The view of a receiver, from stats that the test writes in place of workers. */
#include "ops/metrics.h"
#include "runtime/route.h"

#include <criterion/criterion.h>

static tg_options *options;
static tg_team *team;
static tg_monitor monitor;

static void set_up(void)
{
    static const tg_pipeline pipeline;
    options = tg_options_new();
    team = tg_team_new("e", &options->policy, &options->breaker, &pipeline, 2, NULL);
    tg_monitor_init(&monitor, team, "e");
    static tg_crew crew;
    static tg_receiver receiver = {.crew = &crew}; /* for its clock */
    monitor.receiver = &receiver;
}

static void tear_down(void)
{
    tg_team_free(team);
    tg_options_free(options);
}

TestSuite(monitor, .init = set_up, .fini = tear_down);

static void assert_scrape_has(const char *text)
{
    tg_buf scrape = {0};
    tg_metrics_write(&(tg_roster){.routes = (tg_monitor *[]){&monitor}, .count = 1}, &scrape);
    *tg_buf_reserve(&scrape, 1) = 0;
    cr_assert(strstr(scrape.data, text), "no %s in %s", text, scrape.data);
    tg_buf_fini(&scrape);
}

Test(monitor, one_stalled_worker_ends_liveness)
{
    const uint64_t now_ns = tg_monotonic_ns(NULL);
    tg_counter_set(&team->seats[0].stats.pulse_ns, now_ns);
    tg_counter_set(&team->seats[1].stats.pulse_ns, now_ns);
    cr_assert(tg_monitor_read(&monitor, 0).alive);
    tg_counter_set(&team->seats[1].stats.pulse_ns, now_ns - 17 * TG_SECOND);
    cr_assert(!tg_monitor_read(&monitor, 0).alive);
}

Test(monitor, an_isolated_circuit_shows_as_open)
{
    tg_breaker_isolate(team->breaker, 0);
    assert_scrape_has("nimbus_circuit_breaker_state{nimbus_endpoint=\"e\"} 1\n");
    assert_scrape_has("from=\"Closed\",nimbus_circuit_breaker_to=\"Open\"} 1\n");
}

Test(monitor, a_reason_keeps_its_label_when_another_core_fills_the_table)
{
    tg_reasons_add(&team->seats[1].stats.dead_letter_reasons, TG_LITERAL("two\nlines"), 1);
    assert_scrape_has("{reason=\"two\\\\x0alines\"} 1\n");
    for (char i = 0; i < 40; i++)
        tg_reasons_add(&team->seats[0].stats.dead_letter_reasons,
                       (tg_bytes){&(char){(char)('A' + i)}, 1}, 1);
    assert_scrape_has("{reason=\"two\\\\x0alines\"} 1\n");
    assert_scrape_has("{reason=\"(other)\"} 10\n");
}
