/* Each run turns on a few features and leaves the others off: a run with everything on seldom gets
 * far with any. Every draw is a statement of its own, since C leaves the order of arguments open.
 */
#include "sim/plan.h"

#include "base/units.h"

#include <inttypes.h>
#include <stdio.h>

uint64_t sim_between(tg_random *random, uint64_t least, uint64_t most)
{
    unsigned doublings = 0;
    while (least << (doublings + 1) < most)
        doublings++;
    const uint64_t floor = least << tg_random_below(random, doublings + 1);
    return floor + tg_random_below(random, TG_MIN(floor, most - TG_MIN(floor, most)) + 1);
}

/* Each is set in `percent` of the runs, and otherwise keeps its default. */
static const struct {
    const char *name, *unit;
    uint64_t least, most;
    unsigned percent;
} ranges[] = {
    {"max-attempts", "", 1, 6, 60},
    {"call-retries", "", 1, 3, 15},
    {"call-retry-delay", "ms", 1, 2000, 70},
    {"handler-timeout", "ms", 200, 20000, 85},
    {"give-up-after", "s", 1, 600, 4},
    {"partial-outage-limit", "s", 1, 600, 6},
    {"throttle-max", "ms", 20, 5000, 50},
    {"stop-timeout", "s", 1, 60, 30},
    {"broker-timeout", "s", 5, 60, 50},
    {"idle-timeout", "s", 10, 120, 20},
    {"sas-lifetime", "m", 15, 60, 20},
    {"breaker-min-throughput", "", 1, 30, 60},
    {"breaker-failure-percent", "", 20, 100, 40},
    {"breaker-window", "ms", 500, 120000, 50},
    {"breaker-break", "ms", 200, 30000, 80},
    {"breaker-first-break", "ms", 50, 200, 30},
    {"partial-outage-limit", "s", 30, 3600, 4},
    {"breaker-probes", "", 1, 5, 50},
    {"breaker-consecutive", "", 1, 30, 40},
    {"session-idle", "ms", 100, 30000, 50},
    {"session-turn", "", 1, 20, 40},
    {"link-silence", "s", 20, 300, 30},
};

static const struct {
    const char *assignments;
    unsigned percent;
} extras[] = {
    {"breaker-count-permanent=on", 8},
    {"breaker-trip-on-success=on", 8},
    {"breaker-break-factor=2 breaker-break-max=1m", 10},
    {"breaker-jitter=0", 20},
    {"poison-percent=10", 8},
};

static void draw_policy(sim_plan *plan, tg_random *random)
{
    tg_buf *options = &plan->options;
    const uint64_t concurrency = sim_between(random, plan->cores, 16);
    tg_buf_printf(options, "%s=%" PRIu64,
                  sim_chance(random, 15) ? "concurrency=auto max-concurrency" : "concurrency",
                  concurrency);
    if (sim_chance(random, 12)) /* from a call in five seconds to 3,000 a second */
        tg_buf_printf(options, " rate=%g",
                      (double)(sim_between(random, 2, 60) << tg_random_below(random, 10)) / 10);
    for (size_t i = 0; i < TG_COUNT_OF(ranges); i++) {
        if (sim_chance(random, ranges[i].percent))
            tg_buf_printf(options, " %s=%" PRIu64 "%s", ranges[i].name,
                          sim_between(random, ranges[i].least, ranges[i].most), ranges[i].unit);
    }
    for (size_t i = 0; i < TG_COUNT_OF(extras); i++) {
        if (sim_chance(random, extras[i].percent))
            tg_buf_printf(options, " %s", extras[i].assignments);
    }
    if (sim_chance(random, 15))
        tg_buf_printf(options, " prefetch=auto");
    else if (sim_chance(random, 70))
        tg_buf_printf(options, " prefetch=%" PRIu64, sim_between(random, 1, 200));
    if (sim_chance(random, 50)) {
        const uint64_t delay_ms = sim_between(random, 200, 5000);
        tg_buf_printf(options, " retry-delay=%" PRIu64 "ms retry-max-delay=%" PRIu64 "ms", delay_ms,
                      delay_ms * sim_between(random, 2, 32));
    }
    if (sim_chance(random, 8))
        tg_buf_printf(options, " breaker=%s", sim_chance(random, 50) ? "off" : "observe");
    if (sim_chance(random, 15))
        tg_buf_printf(options, " max-buffer=%" PRIu64 "KiB", sim_between(random, 32, 256));
}

static void draw_sources(sim_plan *plan, tg_random *random)
{
    tg_buf *options = &plan->options;
    const sim_shape shape = plan->shape;
    if (shape == SIM_NIMBUS) {
        plan->sessions = (unsigned)sim_between(random, 1, 30);
        plan->messages = TG_MIN(plan->messages, 40);
        tg_buf_printf(options, " nimbus-endpoint=billing");
        return;
    }
    /* On a plain broker, only the form of an address tells a queue from an exchange. */
    static const char *const prefixes[] = {"", "/amq/queue/", "/queues/", "/queues/", "/queues/"};
    const char *prefix =
        shape == SIM_PLAIN ? prefixes[tg_random_below(random, TG_COUNT_OF(prefixes))] : "";
    plan->can_copy = shape == SIM_QUEUE || *prefix;
    tg_buf_printf(options, " source=%s%s", prefix,
                  shape == SIM_SUBSCRIPTION ? "topic/Subscriptions/mine" : "work");
    if (shape == SIM_SESSIONS) {
        plan->sessions = (unsigned)sim_between(random, 1, 30);
        plan->session_state = sim_chance(random, 25);
        plan->named_sessions = plan->sessions < 6 && sim_chance(random, 25);
        /* One more, for the traffic that tells poison from an outage. */
        for (unsigned i = 0; plan->named_sessions && i <= plan->sessions; i++)
            tg_buf_printf(options, " session=s-%u", i);
    }
    plan->second_source = !plan->named_sessions && sim_chance(random, 20);
    if (plan->second_source)
        tg_buf_printf(options, " source=%smore", prefix);
    if (shape == SIM_SUBSCRIPTION && sim_chance(random, 30)) {
        tg_buf_printf(options, " source=retries retry-queue=retries");
        plan->can_copy = true;
    } else if (shape == SIM_QUEUE && sim_chance(random, 10)) {
        tg_buf_printf(options, " retry-hold=on");
        plan->can_copy = false;
    }
    if (sim_chance(random, shape == SIM_PLAIN ? 50 : 5)) {
        tg_buf_printf(options, " dead-letter-address=dead");
        plan->entity.drop_dead_letters = shape == SIM_PLAIN;
    } else if (shape == SIM_PLAIN) {
        tg_buf_printf(options, " dead-letter=reject");
    }
}

static void draw_broker(sim_plan *plan, tg_random *random)
{
    plan->entity.sessions = plan->sessions > 0;
    plan->entity.lock_duration_ns = sim_between(random, 5 * TG_SECOND, 5 * TG_MINUTE);
    if (sim_chance(random, 50)) /* as people set it */
        plan->entity.lock_duration_ns = sim_between(random, 1, 10) * 30 * TG_SECOND;
    plan->entity.max_delivery_count = plan->shape == SIM_PLAIN ? 20 : 10;
    if (plan->shape == SIM_QUEUE && sim_chance(random, 40))
        plan->entity.duplicate_window_ns = SIM_HOUR;
    plan->rights =
        plan->shape == SIM_QUEUE && !strstr(plan->options.data, "=dead") && sim_chance(random, 8)
            ? BROKER_LISTEN
            : BROKER_MANAGE;
    plan->can_copy &= plan->rights == BROKER_MANAGE;
    if (sim_chance(random, 15)) {
        plan->skew_ms = (int64_t)sim_between(random, 10, 300000);
        /* With its clock behind, a receiver learns of shorter locks only by losing one. */
        plan->entity.lock_duration_ns = TG_MAX(plan->entity.lock_duration_ns, 15 * TG_SECOND);
        plan->skew_ms *= sim_chance(random, 50) ? 1 : -1;
    }
    const unsigned percent = sim_chance(random, 50) ? 15 : 0;
    for (const broker_switch *row = broker_switch_table; row->name; row++) {
        if (row->kind == BROKER_SWITCH_FLAG && sim_chance(random, percent))
            TG_ASSERT(broker_switch_set(&plan->switches, row->name, NULL));
    }
    /* Such a broker drops what is published, before any receiver sees it. */
    plan->switches.duplicates_by_body = false;
    /* Or there would be no way left to settle a message that is held for long. */
    plan->switches.links_remember_locks |= plan->switches.no_update_disposition;
    if (sim_chance(random, percent))
        plan->switches.drain_delay_ns = sim_between(random, TG_MILLISECOND, 5 * TG_SECOND);
    if (sim_chance(random, percent))
        plan->switches.max_frame_size = 512;
}

static void draw_traffic(sim_plan *plan, tg_random *random)
{
    plan->runs_inline = sim_chance(random, 20);
    plan->heeds_pause = sim_chance(random, 50);
    plan->service_ns =
        sim_between(random, 10 * TG_MICROSECOND, (plan->runs_inline ? 4 : 100) * TG_MILLISECOND);
    plan->straggler_percent = sim_chance(random, 25) ? 20 : 0;
    plan->messages = (unsigned)sim_between(random, 4, sim_chance(random, 2) ? 600 : 60);
    plan->body_size = (size_t)sim_between(random, 1, 4000);
    plan->odd_percent = sim_chance(random, 40) ? 0 : (unsigned)sim_between(random, 2, 30);
    plan->natures = (uint32_t)tg_random_next(random);
    if (sim_chance(random, 70))
        plan->natures &= ~(UINT32_C(1) << SIM_DEAF | UINT32_C(1) << SIM_KILLER);
    plan->ends_in_surge = sim_chance(random, 25);

    plan->storm_ns = sim_between(random, 100 * TG_MILLISECOND, 2 * TG_MINUTE);
    plan->faults = (unsigned)sim_between(random, 1, 12);
    plan->fault_kinds = (uint32_t)tg_random_next(random);
    plan->spares_broker = sim_chance(random, 40);
    if (tg_random_below(random, 2000) == 0) {
        plan->long_outage_ns = sim_between(random, SIM_HOUR, 72 * SIM_HOUR);
        plan->messages = TG_MIN(plan->messages, 20);
        tg_buf_printf(&plan->options, " breaker=on breaker-break=1m breaker-break-max=off "
                                      "breaker-break-factor=1 retry-delay=2s retry-max-delay=1m");
    }
}

static void crowd_with_poison(sim_plan *plan)
{
    plan->natures |= UINT32_C(1) << SIM_POISON;
    plan->odd_percent = 60;
    plan->body_size = 4000;
    plan->messages = TG_MIN(plan->messages, 60);
}

/* NimBus's copies drop a tenant's property, and it has one source. */
static void draw_victims(sim_plan *plan, tg_random *random)
{
    plan->victim_permille = sim_chance(random, 50) ? (unsigned)sim_between(random, 20, 700) : 0;
    plan->trait = (sim_trait)tg_random_below(random, SIM_TRAIT_COUNT);
    if ((plan->trait == SIM_SOURCE && !plan->second_source) ||
        (plan->trait == SIM_DECLARED_TENANT && plan->shape == SIM_NIMBUS))
        plan->trait = SIM_EVENT_TYPE;
    if (plan->trait == SIM_DECLARED_TENANT)
        tg_buf_printf(&plan->options, " kind-property=tenant");
}

/* What a storm of short faults, each with its own batch of messages, would never bring about. */
static void draw_theme(sim_plan *plan, tg_random *random)
{
    const uint64_t theme = tg_random_below(random, 100);
    if (plan->long_outage_ns > 0)
        return;
    if (strstr(plan->options.data, "max-buffer")) {
        if (theme < 25)
            crowd_with_poison(plan);
    } else if (theme < 10) { /* a quiet queue */
        plan->messages = 1;
        plan->faults = TG_MIN(plan->faults, 3);
        plan->storm_ns = sim_between(random, TG_MINUTE, 20 * TG_MINUTE);
        plan->trickle = (unsigned)sim_between(random, 2, 30);
    } else if (theme < 22) { /* steady traffic */
        plan->trickle = (unsigned)sim_between(random, 30, 300);
        plan->odd_percent = TG_MIN(plan->odd_percent, 3);
    } else if (theme < 25 && plan->sessions == 0) {
        plan->burst = (unsigned)sim_between(random, 10, sim_chance(random, 5) ? 10000 : 200);
        plan->odd_percent = plan->straggler_percent = 0;
        plan->body_size = TG_MIN(plan->body_size, 200);
        plan->faults = sim_chance(random, 50) ? 0 : plan->faults;
        plan->trickle = 20;
    } else if (theme < 32 && plan->shape <= SIM_QUEUE) {
        plan->restart_loop = (unsigned)sim_between(random, 12, 30);
        plan->faults = TG_MIN(plan->faults, 2);
        plan->messages = TG_MIN(plan->messages, 30);
    }
}

sim_plan sim_plan_draw(tg_random *random)
{
    sim_plan plan = {.shape = (sim_shape)tg_random_below(random, SIM_SHAPE_COUNT)};
    plan.cores = 1 + (unsigned)tg_random_below(random, SIM_CORES_MAX);
    plan.processes = sim_chance(random, 12) ? 2 : 1;
    plan.inbox = sim_chance(random, 20);
    plan.observed = sim_chance(random, 30);
    plan.one_way_ns = sim_between(random, 20 * TG_MICROSECOND, 40 * TG_MILLISECOND);
    plan.jitter_ns = sim_chance(random, 60) ? sim_between(random, 1000, 2 * plan.one_way_ns) : 0;
    plan.split_percent = sim_chance(random, 30) ? 40 : 0;
    plan.mail_delay_ns =
        sim_chance(random, 75) ? sim_between(random, 1000, 50 * TG_MILLISECOND) : 0;
    draw_policy(&plan, random);
    draw_traffic(&plan, random);
    draw_sources(&plan, random);
    draw_broker(&plan, random);
    draw_victims(&plan, random);
    draw_theme(&plan, random);
    return plan;
}

static void draw_batches(sim_plan *plan, tg_random *random)
{
    tg_buf_printf(&plan->options, " batch=%" PRIu64, sim_between(random, 2, 100));
    if (sim_chance(random, 50))
        tg_buf_printf(&plan->options, " batch-wait=%" PRIu64 "ms", sim_between(random, 1, 500));
    if (sim_chance(random, 20))
        tg_buf_printf(&plan->options, " batch-bytes=%" PRIu64 "KiB", sim_between(random, 1, 64));
    plan->names_exceptions = sim_chance(random, 50);
}

/* NimBus takes no batches, and has replies of its own. */
void sim_plan_draw_calls(sim_plan *plan, uint64_t seed)
{
    tg_random random = {seed << 32};
    if (plan->shape == SIM_NIMBUS)
        return;
    if (sim_chance(&random, 25))
        draw_batches(plan, &random);
    plan->replies = plan->rights == BROKER_MANAGE && sim_chance(&random, 12);
    if (plan->replies)
        tg_buf_printf(&plan->options, " publish-to=replies");
}

const char *sim_shape_name(sim_shape shape)
{
    static const char *const names[] = {"plain", "queue", "subscription", "sessions", "nimbus"};
    return names[shape];
}

const char *sim_nature_name(sim_nature nature)
{
    static const char *const names[SIM_NATURE_COUNT] = {
        "healthy",    "slow",    "flaky",     "hangs",  "deaf",     "unwanted",
        "handed off", "invalid", "malformed", "poison", "rejected", "killer"};
    return names[nature];
}

void sim_plan_print(const sim_plan *plan)
{
    printf("%s, %u x %u cores%s%s%s%s%s\noptions: %s\n", sim_shape_name(plan->shape),
           plan->processes, plan->cores, plan->inbox ? ", inbox" : "",
           plan->session_state ? ", session state" : "",
           plan->runs_inline ? ", inline handler" : "",
           plan->names_exceptions ? ", batches with exceptions" : "",
           plan->rights == BROKER_LISTEN ? ", no Send right" : "", plan->options.data);
    printf("one way %s, mail within %s, locks of %s, skew %" PRId64 " ms\nbroker:",
           tg_duration_text(plan->one_way_ns).text, tg_duration_text(plan->mail_delay_ns).text,
           tg_duration_text(plan->entity.lock_duration_ns).text, plan->skew_ms);
    for (const broker_switch *row = broker_switch_table; row->name; row++) {
        if (row->kind == BROKER_SWITCH_FLAG && *((const char *)&plan->switches + row->offset))
            printf(" %s", row->name);
    }
    printf("\n");
}

void sim_plan_fini(sim_plan *plan)
{
    tg_buf_fini(&plan->options);
}
