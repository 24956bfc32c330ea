/* Sessions that a .NET subscriber or the first release has left, and those that we leave. */
#include "fixture.h"

#include <stdlib.h>

#define COUNTED(parked) "{\"DeferredCount\":" #parked ",\"NextDeferralSequence\":" #parked

static tg_map_edit position(int64_t number)
{
    return (tg_map_edit){TG_APPLICATION_PROPERTIES,
                         "DeferralSequence",
                         {.type = TG_TYPE_INT, .code = TG_CODE_INT, .as.i64 = number}};
}

static void plant_parked(fixture *self, const char *event, int64_t number)
{
    const tg_map_edit edits[] = {property("To", "Deferred"), property("OriginalSessionId", "a"),
                                 property("ParentMessageId", event),
                                 property("OriginatingMessageId", event), position(number)};
    send_as(self, "EventRequest", event, NULL, edits, TG_COUNT_OF(edits));
}

static void request_drain(fixture *self)
{
    send_as(self, "ProcessDeferredRequest", "a0", "",
            (tg_map_edit[]){property("To", "DeferredProcessor")}, 1);
}

Test(hand_over, events_that_dotnet_has_republished_go_before_those_still_parked)
{
    const tg_map_edit marks[][2] = {
        {position(0), position(1)},
        {property("InboxMessageId", "first-2"), property("InboxMessageId", "first-3")},
        {property("ParentMessageId", "first-2"), property("ParentMessageId", "first-3")},
    };
    for (size_t i = 0; i < TG_COUNT_OF(marks); i++) {
        fixture *self = fixture_new((rig_config){0});
        plant_state(self, "a", COUNTED(4) "}");
        send_all(self, "a6");
        send_as(self, "EventRequest", "a2", NULL, &marks[i][0], 1);
        send_as(self, "EventRequest", "a3", NULL, &marks[i][1], 1);
        plant_parked(self, "a4", 2);
        plant_parked(self, "a5", 3);
        request_drain(self);
        settle(self);
        cr_expect_str_eq(self->handled.data, "a2 a3 a4 a5 a6 ", "mark %zu: %s", i,
                         self->handled.data);
        cr_expect(state_is(self, "a", ""));
        fixture_free(self);
    }
}

Test(hand_over, the_drain_that_v4_still_owes_is_requested_and_its_keys_are_cleared)
{
    fixture *self = fixture_new((rig_config){0});
    plant_state(self, "a",
                COUNTED(2) ",\"ReplayedThroughSequence\":0,\"DrainRequestedForSequence\":1,"
                           "\"DrainRequestedAtUtc\":\"2026-01-01T00:00:00Z\"}");
    plant_parked(self, "a2", 1);
    send_all(self, "Skip:a9");
    EXPECT_JOURNAL(self, "Skip:a9 Resolution:a2");
    cr_expect(state_is(self, "a", ""));
    fixture_free(self);
}

/* .NET drains for a ProcessDeferredRequest and nothing else. */
Test(hand_over, a_stop_at_any_step_of_a_replay_leaves_a_request_for_what_is_parked)
{
    unsigned stops_in_replay = 0;
    for (bool is_over = false; !is_over;) {
        fixture *self = fixture_new((rig_config){0});
        script(self, "a1", "h");
        send_all(self, "a1 a2 a3 a4");
        settle(self);
        send_all(self, "HandoffCompleted:a1");
        RIG_RUN_UNTIL(self->rig, strstr(self->journal.data, "Resolution:a1"), TG_MINUTE);
        for (unsigned step = 0; step < stops_in_replay; step++)
            rig_step(self->rig, TG_NEVER - 1, "the next step");
        rig_stop(self->rig);
        is_over = stored(self, "Deferred") == 0;
        cr_assert(is_over || stored(self, "DeferredProcessor") > 0, "step %u", stops_in_replay);
        cr_assert_eq(stored(self, NULL), 0, "a backstop is left at step %u", stops_in_replay);
        stops_in_replay++;
        fixture_free(self);
    }
    cr_assert_gt(stops_in_replay, 10);
}

/* The session is in other hands, which have parked a1 again, and which ignore a wake-up. */
Test(hand_over, a_drain_that_leaves_events_behind_keeps_its_backstop_until_a_wake_up_is_read)
{
    fixture *self = fixture_new((rig_config){0});
    plant_state(self, "a", "unreadable, so that tripgate takes none of the session's messages");
    plant_parked(self, "a1", 0);
    request_drain(self);
    RIG_RUN_UNTIL(self->rig, stored(self, "billing") == 1, TG_MINUTE);
    const tg_map_edit again[] = {property("To", "Deferred"), property("OriginalSessionId", "a"),
                                 position(0), property("ParentMessageId", "replay")};
    send_as(self, "EventRequest", "a1", NULL, again, TG_COUNT_OF(again));
    rig_run(self->rig, 30 * TG_SECOND);
    cr_assert(stored(self, "Deferred") == 1 && stored(self, "DeferredProcessor") == 0);
    cr_assert_eq(stored(self, NULL), 1);

    plant_state(self, "a", COUNTED(1) ",\"BlockedByEventId\":\"a0\"}");
    rig_run(self->rig, 2 * TG_MINUTE);
    cr_assert(stored(self, NULL) == 0 && stored(self, "billing") == 0);
    fixture_free(self);
}

/* It handled parked events in place and counted them down, so its positions need not start at 0.
 * And it woke the session with a ContinuationRequest. */
Test(hand_over, a_replay_that_the_first_release_has_begun_is_finished_in_order)
{
    static const char *const arrivals[] = {"Continuation:a1", "a6", "a6 Continuation:a1"};
    for (size_t i = 0; i < TG_COUNT_OF(arrivals); i++) {
        fixture *self = fixture_new((rig_config){0});
        plant_state(self, "a",
                    "{\"DeferredSequenceNumbers\":[],\"BlockedByEventId\":null,"
                    "\"BlockedByMessageId\":null,\"DeferredCount\":2,\"NextDeferralSequence\":4}");
        plant_parked(self, "a4", 2);
        plant_parked(self, "a5", 3);
        send_all(self, arrivals[i]);
        settle(self);
        cr_expect_str_eq(self->handled.data, i == 0 ? "a4 a5 " : "a4 a5 a6 ");
        cr_expect(state_is(self, "a", "") && stored(self, "Deferred") == 0);
        fixture_free(self);
    }
}

Test(hand_over, a_session_that_the_first_release_has_blocked_goes_on_after_a_skip)
{
    fixture *self = fixture_new((rig_config){0});
    plant_state(self, "a",
                "{\"DeferredSequenceNumbers\":[],\"BlockedByEventId\":\"a1\","
                "\"BlockedByMessageId\":\"m-a1\",\"DeferredCount\":1,\"NextDeferralSequence\":3}");
    plant_parked(self, "a2", 2);
    send_all(self, "Continuation:a0 a3 Skip:a1");
    EXPECT_JOURNAL(self, "Deferral:a3 Skip:a1 Resolution:a2 Resolution:a3");
    cr_expect(state_is(self, "a", ""));
    fixture_free(self);
}

Test(hand_over, a_retry_from_v3_has_the_id_of_the_event)
{
    fixture *self = fixture_new((rig_config){0});
    plant_state(self, "a", "{\"BlockedByEventId\":\"a1\"}");
    const tg_map_edit edits[] = {property("OriginatingMessageId", "m-a1"),
                                 property("ParentMessageId", "the retry before")};
    send_as(self, "RetryRequest", "a1", NULL, edits, TG_COUNT_OF(edits));
    EXPECT_JOURNAL(self, "Resolution:a1");
    cr_expect_str_eq(text_in(self->calls, 0, "id"), "m-a1");
    fixture_free(self);
}

/* a1 and b1 were published by the handler of c1, whose id is their OriginatingMessageId. */
Test(hand_over, an_inferred_id_is_kept_for_the_handler_but_out_of_the_inbox)
{
    fixture *self = fixture_new((rig_config){.inbox = true});
    const tg_map_edit later[] = {property("OriginatingMessageId", "m-c1"),
                                 property("ParentMessageId", "the retry before")};
    plant_state(self, "a", "{\"BlockedByEventId\":\"a1\"}");
    script(self, "a1", "r");
    send_as(self, "RetryRequest", "a1", NULL, later, TG_COUNT_OF(later));
    EXPECT_JOURNAL(self, "Error:a1 Resolution:a1");
    cr_expect_str_eq(text_in(self->calls, 1, "id"), "m-c1");

    const tg_map_edit first[] = {property("OriginatingMessageId", "m-c1"),
                                 property("ParentMessageId", "m-b1"), property("RetryCount", "1")};
    plant_state(self, "b", "{\"BlockedByEventId\":\"b1\"}");
    send_as(self, "RetryRequest", "b1", NULL, first, TG_COUNT_OF(first));
    EXPECT_JOURNAL(self, "Resolution:b1");
    cr_expect_str_eq(text_in(self->calls, 2, "id"), "m-b1");

    send_all(self, "c1");
    EXPECT_JOURNAL(self, "Resolution:c1");
    fixture_free(self);
}

Test(hand_over, many_requests_for_a_blocked_session_do_not_each_replay_it)
{
    enum {
        PARKED = 100
    }; /* too many for one drain, at this round trip */
    fixture *self = fixture_new((rig_config){.round_trip_ns = 400 * TG_MILLISECOND});
    plant_state(self, "a", COUNTED(100) ",\"BlockedByEventId\":\"a0\"}");
    for (int number = 0; number < PARKED; number++) {
        char *event = tg_format("a%d", number + 1);
        plant_parked(self, event, number);
        if (number < 10)
            request_drain(self);
        free(event);
    }
    settle(self);
    cr_assert_eq(stored(self, "Deferred"), PARKED);
    cr_assert_leq(json_array_size(self->responses), PARKED);
    fixture_free(self);
}
