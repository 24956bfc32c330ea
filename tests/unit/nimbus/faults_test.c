/* Outages, lost connections and stops, at every step of the protocol. */
#include "fixture.h"

#include <stdio.h>
#include <stdlib.h>

/* Every event of the session succeeded, none for the first time before the one ahead of it, and the
 * Resolver has heard so. */
static void expect_in_order(const fixture *self, char session, int count, unsigned round)
{
    const char *previous = self->handled.data;
    for (int number = 1; number <= count; number++) {
        char word[32];
        (void)snprintf(word, sizeof word, "%c%d ", session, number);
        const char *first = strstr(self->handled.data, word);
        cr_assert(first && first >= previous, "round %u: %s", round, self->handled.data);
        previous = first;
        (void)snprintf(word, sizeof word, "Resolution:%c%d", session, number);
        cr_assert(strstr(self->journal.data, word), "round %u: %s", round, self->journal.data);
    }
    cr_assert(state_is(self, (char[]){session, 0}, ""), "round %u", round);
}

typedef enum mishap {
    CONNECTION_DROPS,
    SESSION_LOCK_EXPIRES,
    PARKED_LOCK_EXPIRES,
    TOPIC_REFUSES,
    RECEIVER_PAUSES,
    MISHAP_COUNT,
} mishap;

static void pause_for_a_while(test_rig *rig)
{
    for (int paused = 1; paused >= 0; paused--) {
        atomic_store(&rig->team->paused, paused);
        tg_team_announce(rig->team);
        rig_run(rig, TG_SECOND);
        cr_assert(!paused || rig_broker_stats(rig)->locked_sessions == 0 ||
                  rig->outage != TG_COMPLETE);
    }
}

static void befall(fixture *self, mishap what)
{
    test_rig *rig = self->rig;
    if (what == CONNECTION_DROPS) {
        broker_drop_connections(rig->broker, NULL);
    } else if (what == TOPIC_REFUSES) {
        broker_refuse_sends(entity(self, NULL), "amqp:internal-error");
        rig_run(rig, TG_SECOND);
        broker_refuse_sends(entity(self, NULL), NULL);
    } else if (what == RECEIVER_PAUSES) {
        pause_for_a_while(rig);
    } else {
        broker_expire_locks(entity(self, what == PARKED_LOCK_EXPIRES ? "Deferred" : "billing"));
    }
}

/* a1 fails, a2 to a4 are parked, a2 blocks the replay again, and a5 comes in the middle of that. */
static fixture *begin_story(unsigned round)
{
    fixture *self = fixture_new(
        (rig_config){.options = round % 2 ? "retry-delay=4ms prefetch=50" : "retry-delay=4ms",
                     .run_inline = round % 3 == 0});
    script(self, "a1", "rr");
    script(self, "a3", "r");
    send_all(self, "a1 a2 a3 a4");
    return self;
}

/* False if the story was over first. */
static bool tell_story(fixture *self, unsigned steps)
{
    bool has_sent_last = false;
    for (unsigned step = 0; step < steps && !strstr(self->handled.data, "a5"); step++) {
        rig_step(self->rig, TG_NEVER - 1, "the next step");
        if (!has_sent_last && strstr(self->handled.data, "a1")) {
            send_all(self, "a5");
            has_sent_last = true;
        }
    }
    if (!has_sent_last)
        send_all(self, "a5");
    return !strstr(self->handled.data, "a5");
}

Test(faults, a_mishap_at_any_step_loses_no_event_and_no_retry_and_keeps_the_order)
{
    for (mishap what = 0; what < MISHAP_COUNT; what++) {
        unsigned steps = 0;
        for (bool goes_on = true; goes_on; steps++) {
            fixture *self = begin_story(steps + what);
            goes_on = tell_story(self, steps);
            befall(self, what);
            settle(self);
            expect_in_order(self, 'a', 5, 1000 * what + steps);
            cr_assert(self->rig->dead == 0 && stored(self, "Deferred") == 0);
            fixture_free(self);
        }
        cr_assert_gt(steps, 60);
    }
}

static size_t count_of(const char *text, const char *word)
{
    size_t count = 0;
    for (; text && (text = strstr(text, word)); text++)
        count++;
    return count;
}

Test(faults, a_stop_at_any_step_finishes_what_a_handler_has_returned)
{
    bool goes_on = true;
    for (unsigned steps = 0; goes_on; steps++) {
        fixture *self = begin_story(steps);
        goes_on = tell_story(self, steps);
        rig_stop(self->rig);
        const size_t calls = json_array_size(self->calls);
        const size_t errors = count_of(self->journal.data, "Error");
        cr_assert_eq(errors + count_of(self->journal.data, "Resolution"), calls, "step %u", steps);
        /* Each event is resolved or stored once, itself or as its retry; so may a wake-up be. */
        const uint64_t accounted = calls - errors + stored(self, NULL) + stored(self, "billing") +
                                   stored(self, "Deferred");
        cr_assert(accounted >= 5 && accounted <= 7, "step %u", steps);
        cr_assert(!rig_logged(self->rig, "stop_timeout") &&
                      self->rig->team->seats[0].stats.fates[TG_FATE_LOST] == 0,
                  "step %u", steps);
        fixture_free(self);
    }
}

Test(faults, an_outage_of_any_kind_leaves_no_session_to_an_operator)
{
    const tg_verdict outages[] = {TG_RETRY, TG_UNAVAILABLE, TG_THROTTLED};
    for (unsigned round = 0; round < 2 * TG_COUNT_OF(outages); round++) {
        fixture *self = fixture_new(
            (rig_config){.options = "max-attempts=2 prefetch=20", .cores = 1 + round % 2});
        /* Half the sessions meet the outage in the middle of a replay. */
        for (char session = 'a'; session <= (char)'t'; session++) {
            char *words = tg_format("%c1 %c2 %c3", session, session, session);
            if (session == 'k') {
                rig_run(self->rig, TG_SECOND);
                self->rig->outage = outages[round / 2];
            }
            if (session < 'k') {
                char *opening = tg_format("%c0", session);
                script(self, opening, "h");
                send_all(self, opening);
                free(opening);
            }
            send_all(self, words);
            free(words);
        }
        for (char session = 'a'; session < (char)'k'; session++)
            send_as(self, "HandoffCompletedRequest", (char[]){session, '0', 0}, "", NULL, 0);
        rig_run(self->rig, 30 * TG_MINUTE);
        cr_assert(self->rig->outage == TG_THROTTLED || self->rig->openings > 5);
        cr_assert(self->rig->outage == TG_RETRY || !strstr(self->journal.data, "Error"));
        self->rig->outage = TG_COMPLETE;
        settle(self);
        for (char session = 'a'; session <= (char)'t'; session++)
            expect_in_order(self, session, 3, round);
        cr_assert(self->rig->dead == 0 && rig_highest_delivery_count(self->rig) == 0);
        fixture_free(self);
    }
}

Test(faults, a_replay_that_waits_in_place_holds_up_no_other_session)
{
    fixture *self = fixture_new((rig_config){.options = "concurrency=1"});
    script(self, "a0", "h");
    script(self, "a1", "uuu");
    send_all(self, "a0 a1 HandoffCompleted:a0");
    rig_run(self->rig, TG_SECOND);
    send_all(self, "b1");
    settle(self);
    cr_assert_str_eq(self->handled.data, "b1 a1 ");
    fixture_free(self);
}

Test(faults, giving_up_blocks_the_session_and_dead_letters_nothing)
{
    fixture *self = fixture_new((rig_config){.options = "give-up-after=10s"});
    self->rig->outage = TG_UNAVAILABLE;
    send_all(self, "a1 a2");
    EXPECT_JOURNAL(self, "Error:a1 Deferral:a2");
    cr_assert_eq(self->rig->dead, 0);
    fixture_free(self);
}

Test(faults, a_replay_ends_though_the_broker_never_grants_an_empty_session)
{
    fixture *self = fixture_new((rig_config){.switches.hold_empty_session = true});
    send_all(self, "Continuation:a1 a2");
    RIG_RUN_UNTIL(self->rig, strstr(self->handled.data, "a2"), 10 * TG_SECOND);
    fixture_free(self);
}

/* At some of these steps the event has arrived, and its session's state has not. */
Test(faults, a_charge_for_closing_a_session_is_noticed_whenever_it_closes)
{
    unsigned charged = 0;
    for (unsigned steps = 0; steps < 40; steps++) {
        fixture *self = fixture_new((rig_config){.switches.session_close_counts = true});
        test_rig *rig = self->rig;
        send_all(self, "a1");
        RIG_RUN_UNTIL(rig, rig->team->seats[0].stats.received > 0, TG_SECOND);
        rig_run(rig, steps * 20 * TG_MICROSECOND);
        rig_set_paused(rig, true);
        rig_run(rig, TG_SECOND);
        rig_set_paused(rig, false);
        settle(self);
        const bool was_charged = rig_broker_stats(rig)->fates[BROKER_RETURNED] > 0;
        cr_assert_eq(rig_logged(rig, "hand_back_counts"), was_charged, "step %u", steps);
        charged += was_charged;
        fixture_free(self);
    }
    cr_assert_gt(charged, 0);
}

/* A partitioned entity gets credit for 16 at once, so it delivers the request to the stalled
 * connection again each time that its lock runs out. */
Test(faults, a_stall_that_wears_out_a_request_to_drain_strands_nothing)
{
    fixture *self = fixture_new((rig_config){
        .cores = 2, .entity.lock_duration_ns = 5 * TG_SECOND, .switches.partitioned = true});
    test_rig *rig = self->rig;
    script(self, "a1", "h");
    script(self, "b1", "h");
    send_all(self, "a1 a2 b1 b2 Skip:a1");
    rig_run(rig, 5 * TG_SECOND);
    cr_assert_str_eq(self->handled.data, "a2 ");
    wire_stall(&rig->cores[0].wire, 55 * TG_SECOND, 0);
    send_as(self, "ProcessDeferredRequest", "b1", NULL,
            (tg_map_edit[]){property("To", "DeferredProcessor")}, 1);
    plant_state(self, "b", "{\"DeferredCount\":1,\"NextDeferralSequence\":1}");
    RIG_RUN_UNTIL(rig, strstr(self->handled.data, "b2"), 5 * TG_MINUTE);
    cr_assert_eq(
        broker_entity_stats(entity(self, "DeferredProcessor"))->fates[BROKER_DEAD_LETTERED], 1);
    fixture_free(self);
}

Test(faults, a_replay_needs_neither_a_long_turn_nor_room_in_the_buffer)
{
    static const char *const options[] = {"concurrency=1 session-turn=1",
                                          "prefetch=100 max-buffer=1KiB"};
    for (size_t i = 0; i < TG_COUNT_OF(options); i++) {
        fixture *self = fixture_new((rig_config){.options = options[i]});
        script(self, "a1", "r");
        script(self, "b1", "r");
        send_all(self, "a1 b1 a2 b2 a3 b3");
        RIG_RUN_UNTIL(self->rig,
                      strstr(self->handled.data, "a3") && strstr(self->handled.data, "b3"),
                      5 * TG_MINUTE);
        RIG_RUN_UNTIL(self->rig, stored(self, "billing") == 0, TG_MINUTE);
        fixture_free(self);
    }
}

Test(faults, a_retry_keeps_its_delay_though_the_broker_ignores_schedules)
{
    fixture *self = fixture_new(
        (rig_config){.options = "nimbus-retry=delay=1m", .switches.schedule_ignored = true});
    script(self, "a1", "r");
    send_all(self, "a1");
    rig_run(self->rig, 55 * TG_SECOND);
    cr_assert_eq(json_array_size(self->calls), 1);
    EXPECT_JOURNAL(self, "Error:a1 Resolution:a1");
    fixture_free(self);
}
