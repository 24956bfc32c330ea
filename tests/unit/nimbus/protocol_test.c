#include "fixture.h"

#include <stdlib.h>

#define BLOCKED(event, parked, next)                                                               \
    "{\"DeferredSequenceNumbers\":[],\"BlockedByEventId\":\"" event                                \
    "\",\"BlockedByMessageId\":\"m-" event "\",\"DeferredCount\":" #parked                         \
    ",\"NextDeferralSequence\":" #next ",\"TripgateBlockedByEventTypeId\":\"Filed\"}"

static json_int_t number_in(const json_t *list, size_t index, const char *name)
{
    return json_integer_value(json_object_get(json_array_get(list, index), name));
}

Test(protocol, a_handler_gets_the_unwrapped_event_and_the_resolver_its_resolution)
{
    fixture *self = fixture_new((rig_config){.run_inline = true});
    send_all(self, "a1");
    EXPECT_JOURNAL(self, "Resolution:a1");
    cr_expect_str_eq(text_in(self->calls, 0, "body"), "{\"Name\":\"a1\"}");
    cr_expect_str_eq(text_in(self->calls, 0, "type"), "application/json");
    const char *const expected[][2] = {
        {"From", "billing"},
        {"OriginatingFrom", "permits"},
        {"ParentMessageId", "m-a1"},
        {"OriginatingMessageId", "m-a1"},
        {"correlation", "m-a1"},
        {"EventTypeId", "Filed"},
        {"body.EventContent.EventJson", "{\"Name\":\"a1\"}"},
    };
    for (size_t i = 0; i < TG_COUNT_OF(expected); i++)
        cr_expect_str_eq(responded(self, expected[i][0]), expected[i][1]);
    cr_expect(state_is(self, "a", ""));
    fixture_free(self);
}

Test(protocol, a_successful_event_takes_one_round_trip_of_its_session)
{
    fixture *self =
        fixture_new((rig_config){.run_inline = true, .round_trip_ns = 10 * TG_MILLISECOND});
    for (int i = 0; i < 100; i++)
        send_all(self, "a1");
    settle(self);
    cr_assert_leq(number_in(self->calls, 99, "ms") - number_in(self->calls, 9, "ms"), 90 * 10);
    fixture_free(self);
}

Test(protocol, a_failure_blocks_parks_retries_and_replays_in_order)
{
    fixture *self = fixture_new((rig_config){.options = "prefetch=100"});
    script(self, "a1", "rr");
    send_all(self, "a1 a2 a3");
    rig_run(self->rig, TG_SECOND);
    cr_assert(state_is(self, "a", BLOCKED("a1", 2, 2)));
    cr_expect_str_eq(responded(self, "body.ErrorContent.ErrorText"), "Session a is blocked by a1");
    cr_expect_str_eq(responded(self, "body.ErrorContent.ErrorType"), "SessionBlockedException");
    EXPECT_JOURNAL(self, "Error:a1 Deferral:a2 Deferral:a3 Error:a1 Resolution:a1 Resolution:a2 "
                         "Resolution:a3");
    cr_expect_str_eq(responded(self, "OriginatingMessageId"), "m-a3");
    cr_expect(number_in(self->calls, 2, "attempt") == 2 &&
                  number_in(self->responses, 4, "RetryCount") == 1,
              "the second failure had no witness");
    cr_expect_str_eq(text_in(self->calls, 2, "id"), "m-a1");
    cr_expect_str_eq(text_in(self->calls, 3, "id"), "m-a2");
    cr_expect(state_is(self, "a", "") && stored(self, "Deferred") == 0);
    fixture_free(self);
}

Test(protocol, a_replay_that_blocks_again_keeps_every_place)
{
    fixture *self = fixture_new((rig_config){.options = "max-attempts=1 prefetch=100 breaker=off"});
    script(self, "a1", "r");
    script(self, "a3", "r");
    send_all(self, "a1 a2 a3 a4 a5 Skip:a1 a6");
    settle(self);
    cr_assert_str_eq(self->handled.data, "a2 ");
    cr_assert_eq(stored(self, "Deferred"), 3);
    send_all(self, "Resubmission:a3 a7");
    settle(self);
    cr_assert_str_eq(self->handled.data, "a2 a3 a4 a5 a6 a7 ");
    cr_expect(state_is(self, "a", ""));
    cr_expect_eq(rig_highest_delivery_count(self->rig), 0);
    fixture_free(self);
}

Test(protocol, exhausted_retries_leave_the_session_to_an_operator)
{
    fixture *self = fixture_new((rig_config){.options = "max-attempts=2"});
    script(self, "a1", "rrr");
    send_all(self, "a1");
    rig_run(self->rig, TG_SECOND);
    send_all(self, "b1");
    EXPECT_JOURNAL(self, "Error:a1 Resolution:b1 Error:a1");
    cr_expect_str_eq(responded(self, "body.ErrorContent.ErrorText"), "no \"luck\" with a1");
    cr_expect_str_eq(responded(self, "body.ErrorContent.ErrorType"), "Db");
    cr_expect_str_eq(responded(self, "DeadLetterErrorDescription"), "(none)");
    cr_assert(state_is(self, "a", BLOCKED("a1", 0, 0)) && rig_logged(self->rig, "session_blocked"));
    send_all(self, "a1 Resubmission:a1 Resubmission:a0 Skip:a9");
    EXPECT_JOURNAL(self, "Error:a1 Resolution:a0 Skip:a9");
    cr_assert(state_is(self, "a", BLOCKED("a1", 0, 0)));
    send_all(self, "Resubmission:a1");
    EXPECT_JOURNAL(self, "Resolution:a1");
    cr_expect(state_is(self, "a", "") && self->rig->dead == 0);
    fixture_free(self);
}

Test(protocol, a_retry_of_a_skipped_event_is_not_resolved)
{
    fixture *self = fixture_new((rig_config){0});
    script(self, "a1", "r");
    send_all(self, "a1 Skip:aaa");
    send_as(self, "SkipRequest", "a1", "",
            (tg_map_edit[]){property("EventId", "A1"), property("From", "manager")}, 2);
    EXPECT_JOURNAL(self, "Error:a1 Skip:aaa Skip:A1");
    cr_expect(json_array_size(self->calls) == 1 && state_is(self, "a", ""));
    fixture_free(self);
}

Test(protocol, a_handoff_blocks_until_it_is_completed)
{
    fixture *self = fixture_new((rig_config){0});
    script(self, "a1", "h");
    script(self, "a0", "h");
    send_all(self, "a1");
    EXPECT_JOURNAL(self, "PendingHandoff:a1");
    cr_expect_str_eq(responded(self, "HandoffReason"), "Importing ?");
    cr_expect_str_eq(responded(self, "ExternalJobId"), "job-7");
    cr_expect(strchr(responded(self, "ExpectedBy"), 'Z'));
    send_all(self, "a2 Resubmission:a0 HandoffFailed:a9");
    send_as(self, "HandoffFailedRequest", "a1",
            "{\"ErrorContent\":{\"ErrorText\":\"d\\u00e9j\\u00e0\"}}", NULL, 0);
    EXPECT_JOURNAL(self, "Deferral:a2 PendingHandoff:a0 Error:a1");
    cr_expect_str_eq(responded(self, "body.ErrorContent.ErrorText"), "déjà");
    cr_assert(state_is(self, "a", BLOCKED("a1", 1, 1)));
    send_all(self, "HandoffCompleted:a9 Continuation:a1 HandoffCompleted:a1");
    EXPECT_JOURNAL(self, "Resolution:a9 Resolution:a1 Resolution:a2");
    fixture_free(self);
}

Test(protocol, a_discard_skips_and_a_permanent_failure_dead_letters)
{
    fixture *self = fixture_new((rig_config){0});
    script(self, "a1", "x");
    script(self, "a2", "rx");
    script(self, "a3", "d");
    send_all(self, "a1 a2 a3");
    EXPECT_JOURNAL(self, "Skip:a1 Error:a2 Deferral:a3 Skip:a2 Error:a3");
    cr_expect_str_eq(responded(self, "DeadLetterReason"),
                     "Permanent failure: Db: no \"luck\" with a3");
    cr_expect_str_eq(self->rig->messages[0].reason, responded(self, "DeadLetterReason"));
    cr_expect(state_is(self, "a", "") && stored(self, "billing/$DeadLetterQueue") == 1);

    script(self, "b1", "rd");
    send_all(self, "b1");
    EXPECT_JOURNAL(self, "Error:b1 Error:b1");
    cr_expect(state_is(self, "b", BLOCKED("b1", 0, 0)) &&
              stored(self, "billing/$DeadLetterQueue") == 2);
    fixture_free(self);
}

static tg_verdict discard(tg_delivery *delivery, void *context)
{
    (void)delivery;
    (void)context;
    return TG_DISCARD;
}

Test(protocol, events_are_routed_by_type_and_others_are_unsupported)
{
    fixture *self = fixture_new((rig_config){.options = "nimbus-event-type=Paid"});
    tg_pipeline_route(&self->rig->pipeline, "Voided", (tg_handler){.run_inline = discard});
    const tg_map_edit untyped = property("EventTypeId", NULL);
    send_as(self, "EventRequest", "a1",
            "{\"eventContent\":{\"eventJson\":\"1\",\"EventTypeId\":\"Paid\"}}", &untyped, 1);
    send_as(self, "UnsupportedResponse", "a2",
            "{\"EventContent\":{\"EventJson\":\"1\",\"EventTypeId\":\"Voided\"}}", &untyped, 1);
    send_all(self, "a3 Resubmission:a4");
    EXPECT_JOURNAL(self, "Resolution:a1 Skip:a2 Unsupported:a3 Unsupported:a4");
    plant_state(self, "b", BLOCKED("b1", 0, 0));
    send_all(self, "Retry:b1");
    EXPECT_JOURNAL(self, "Error:b1");
    cr_expect_str_eq(responded(self, "DeadLetterReason"), "Failed to handle message.");
    fixture_free(self);
}

Test(protocol, a_heartbeat_is_answered_whatever_it_holds)
{
    fixture *self = fixture_new((rig_config){0});
    const tg_map_edit type = property("EventTypeId", "nimbus.platform.heartbeat");
    send_as(self, "EventRequest", "H1", "{oops", &type, 1);
    send_as(self, "EventRequest", "H2",
            "{\"EventContent\":{\"EventJson\":\"{\\\"ForwardSendTime\\\":\\\"then\\\"}\"}}", &type,
            1);
    EXPECT_JOURNAL(self, "Resolution:H1 Resolution:H2");
    const char *payload = responded(self, "body.EventContent.EventJson");
    cr_expect(strstr(payload, "\"ForwardSendTime\":\"then\"") &&
                  strstr(payload, "\"Endpoint\":\"billing\""),
              "%s", payload);
    cr_expect_eq(json_array_size(self->calls), 0);
    fixture_free(self);
}

Test(protocol, bad_input_is_dead_lettered_with_its_reason)
{
    static const struct {
        const char *type, *body, *name, *value, *reason, *description;
    } cases[] = {
        {"EventRequest", NULL, "From", NULL, "Failed to", "From is missing"},
        {"EventRequest", NULL, "MessageType", NULL, "Failed to", "MessageType is missing"},
        {"ErrorResponse", NULL, "x", NULL, "Failed to", "no MessageType \"ErrorResponse\""},
        {"SkipRequest", NULL, "From", "permits", "Failed to", "must come from Manager"},
        {"EventRequest", "{\"EventContent\":", "x", NULL, "Failed to", "is not JSON"},
        {"EventRequest", "{\"EventContent\":7}", "x", NULL, "Failed to", "shape"},
        {"EventRequest", "{}", "x", NULL, "Permanent", "no EventJson"},
        {"EventRequest", "{\"EventContent\":{\"EventJson\":\"{\"}}", "x", NULL, "Permanent",
         "not JSON"},
        {"EventRequest", NULL, "EventTypeId", "Other", "Permanent", "differs"},
    };
    fixture *self = fixture_new((rig_config){0});
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        const tg_map_edit edit = property(cases[i].name, cases[i].value);
        send_as(self, cases[i].type, "a1", cases[i].body, &edit, 1);
        EXPECT_JOURNAL(self, "Error:a1");
        cr_expect(strstr(self->rig->messages[0].reason, cases[i].reason), "case %zu", i);
        cr_expect(strstr(responded(self, "DeadLetterErrorDescription"), cases[i].description),
                  "case %zu", i);
    }
    send_as(self, "EventRequest", "a1", NULL, (tg_map_edit[]){property("EventId", NULL)}, 1);
    broker_publish_trusted(self->rig->entity, &(broker_supplied){.head = TG_LITERAL("\x01\x02"),
                                                                 .session_id = TG_LITERAL("a")});
    send_all(self, "a2");
    EXPECT_JOURNAL(self, "Resolution:a2");
    cr_expect_eq(stored(self, "billing/$DeadLetterQueue"), TG_COUNT_OF(cases) + 2);
    fixture_free(self);
}

Test(protocol, unreadable_state_is_left_alone_while_other_sessions_flow)
{
    fixture *self = fixture_new((rig_config){.options = "concurrency=1"});
    plant_state(self, "a", "{\"DeferredCount\":\"x\"}");
    send_all(self, "a1 Skip:a1 b1");
    rig_run(self->rig, 30 * TG_MINUTE);
    cr_assert_str_eq(self->handled.data, "b1 ");
    cr_assert(state_is(self, "a", "{\"DeferredCount\":\"x\"}"));
    cr_assert(rig_logged(self->rig, "session_state_unreadable") &&
              rig_highest_delivery_count(self->rig) == 0);
    plant_state(self, "a", "");
    EXPECT_JOURNAL(self, "Resolution:b1 Resolution:a1 Skip:a1");
    fixture_free(self);
}

Test(protocol, a_dotnet_subscribers_state_is_taken_over_and_unknown_keys_are_kept)
{
    fixture *self = fixture_new((rig_config){0});
    plant_state(self, "a",
                "{\"DeferredSequenceNumbers\":[4],\"DeferredCount\":9,\"NextDeferralSequence\":9,"
                "\"New\":{\"k\":1}}");
    send_all(self, "a1");
    EXPECT_JOURNAL(self, "Resolution:a1");
    cr_expect(
        state_is(self, "a",
                 "{\"DeferredSequenceNumbers\":[4],\"DeferredCount\":0,\"NextDeferralSequence\":0,"
                 "\"New\":{\"k\":1},\"BlockedByEventId\":null,\"BlockedByMessageId\":null}"));

    const tg_map_edit parked[] = {property("To", "Deferred"), property("OriginalSessionId", "b")};
    send_as(self, "EventRequest", "b1", NULL, parked, 2);
    send_as(self, "ProcessDeferredRequest", "b0", "",
            (tg_map_edit[]){property("To", "DeferredProcessor")}, 1);
    EXPECT_JOURNAL(self, "Resolution:b1");
    fixture_free(self);
}

Test(protocol, retry_rules_go_by_error_then_type)
{
    fixture *self = fixture_new((rig_config){
        .options = "breaker=off nimbus-retry=retries=0 nimbus-retry=type=Other,retries=9 "
                   "nimbus-retry=type=fILED,retries=3,delay=10s,backoff=linear,max-delay=25s "
                   "nimbus-retry=error=B1,retries=1,delay=3s"});
    script(self, "a1", "rrrrr");
    script(self, "b1", "rrrrr");
    send_all(self, "a1");
    EXPECT_JOURNAL(self, "Error:a1 Error:a1 Error:a1 Error:a1");
    send_all(self, "b1");
    EXPECT_JOURNAL(self, "Error:b1 Error:b1");
    const json_int_t gaps_s[] = {10, 20, 25, 0, 3};
    for (size_t i = 0; i < TG_COUNT_OF(gaps_s); i++)
        cr_expect_eq((number_in(self->calls, i + 1, "ms") - number_in(self->calls, i, "ms") + 500) /
                         1000,
                     gaps_s[i], "gap %zu", i);
    fixture_free(self);
}

Test(protocol, the_inbox_knows_an_event_by_every_id_that_it_went_under)
{
    fixture *self =
        fixture_new((rig_config){.inbox = true, .options = "max-attempts=2 breaker=off"});
    script(self, "a1", "r");
    script(self, "b1", "rr");
    script(self, "c1", "h");
    const char *const rounds[][2] = {
        {"a1 a2 a2", "Error:a1 Deferral:a2 Deferral:a2 Resolution:a1 Resolution:a2 Skip:a2"},
        {"b1", "Error:b1 Error:b1"},
        {"Resubmission:b1 b1", "Resolution:b1 Skip:b1"},
        {"c1 HandoffCompleted:c1 c1", "PendingHandoff:c1 Resolution:c1 Resolution:c1"},
        {"a1 a2", "Skip:a1 Skip:a2"},
    };
    for (size_t i = 0; i < TG_COUNT_OF(rounds); i++) {
        send_all(self, rounds[i][0]);
        EXPECT_JOURNAL(self, rounds[i][1]);
    }
    cr_expect_str_eq(responded(self, "body.ErrorContent.ErrorText"), "DuplicateDetected");
    cr_expect_str_eq(self->handled.data, "a1 a2 b1 c1 ");
    fixture_free(self);
}

Test(protocol, a_response_that_is_too_large_goes_without_the_payload)
{
    fixture *self = fixture_new((rig_config){.switches.max_message_size = 4096});
    char *body = tg_format("{\"EventContent\":{\"EventJson\":\"%3880d\"}}", 1);
    send_as(self, "EventRequest", "a1", body, NULL, 0);
    EXPECT_JOURNAL(self, "Resolution:a1");
    cr_expect_str_eq(responded(self, "body.EventContent.EventJson"), "(none)");
    script(self, "b1", "r");
    send_as(self, "EventRequest", "b1", body, NULL, 0);
    send_as(self, "EventRequest", "b2", body, NULL, 0);
    EXPECT_JOURNAL(self, "Error:b1 Deferral:b2 Error:b2");
    cr_expect(state_is(self, "b", BLOCKED("b1", 1, 1)) &&
              stored(self, "billing/$DeadLetterQueue") == 1);
    free(body);
    fixture_free(self);
}

/* Commit 6d2b878 made it for event a1, after two attempts. */
Test(protocol, a_retry_request_of_the_first_release_goes_on_where_that_left_off)
{
    fixture *self = fixture_new((rig_config){0});
    plant_state(self, "a", BLOCKED("a1", 0, 0));
    script(self, "a1", "r");
    send_all(self, "a2");
    rig_run(self->rig, TG_MINUTE);
    rig_publish_file(entity(self, NULL), TG_TEST_DATA "/copies/nimbus-retry-request.amqp");
    EXPECT_JOURNAL(self, "Deferral:a2 Error:a1 Resolution:a1 Resolution:a2");
    cr_expect_eq(number_in(self->calls, 0, "attempt"), 3);
    cr_expect_str_eq(text_in(self->calls, 0, "id"), "m-a1");
    cr_expect_str_eq(text_in(self->calls, 0, "body"), "{\"Name\":\"a1\"}");
    cr_expect_geq(number_in(self->calls, 1, "ms") - number_in(self->calls, 0, "ms"), 8000,
                  "the delay after a third failure");
    cr_expect(state_is(self, "a", ""));
    fixture_free(self);
}

Test(protocol, giving_up_leaves_a_kept_event_and_its_session_to_the_resolver)
{
    static const tg_verdict outages[] = {TG_RETRY, TG_UNAVAILABLE}; /* by request, and in place */
    for (size_t i = 0; i < TG_COUNT_OF(outages); i++) {
        fixture *self = fixture_new((rig_config){0});
        test_rig *rig = self->rig;
        rig->outage = outages[i];
        send_all(self, "a1 b1");
        rig_run(rig, 10 * TG_MINUTE);
        cr_assert(rig_kept(rig).kept == 2 && rig_kept(rig).stuck_sessions == 2);
        cr_assert_eq(rig_give_up(rig, TG_SELECT_ID, "m-a1"), 1);
        RIG_RUN_UNTIL(rig, rig_logged(rig, "session_blocked"), 5 * TG_MINUTE);
        rig->outage = TG_COMPLETE;
        settle(self);
        rig_run(rig, TG_SECOND);
        cr_assert_str_eq(self->handled.data, "b1 ");
        cr_assert(state_is(self, "a", BLOCKED("a1", 0, 0)) && rig->dead == 0);
        cr_assert(strstr(take_journal(self), "Error:a1") && rig_kept(rig).kept == 0);
        send_all(self, "Resubmission:a1");
        EXPECT_JOURNAL(self, "Resolution:a1");
        fixture_free(self);
    }
}

Test(protocol, an_event_that_alone_is_unavailable_is_reported_and_can_be_skipped)
{
    fixture *self = fixture_new((rig_config){0});
    script(self, "a1", "uuuuuuuuuuuuuuuuuuuuuuuuuuuuuuuuuuuuuuuu");
    send_all(self, "a1 a2");
    for (int round = 0; round < 120; round++) {
        send_all(self, "b1");
        rig_run(self->rig, TG_SECOND);
    }
    cr_assert(strstr(self->journal.data, "Error:a1") && strstr(self->journal.data, "Deferral:a2"));
    (void)take_journal(self);
    send_all(self, "Skip:a1");
    settle(self);
    cr_expect(strstr(self->journal.data, "Skip:a1 Resolution:a2"), "%s", self->journal.data);
    fixture_free(self);
}

Test(protocol, a_routing_key_is_kept_over_retries_and_parking)
{
    fixture *self = fixture_new((rig_config){0});
    const tg_map_edit key = property("RoutingKey", "north");
    script(self, "a1", "r");
    send_as(self, "EventRequest", "a1", NULL, &key, 1);
    send_as(self, "EventRequest", "a2", NULL, &key, 1);
    EXPECT_JOURNAL(self, "Error:a1 Deferral:a2 Resolution:a1 Resolution:a2");
    for (size_t i = 0; i < 4; i++)
        cr_expect_str_eq(text_in(self->responses, i, "RoutingKey"), "north");
    fixture_free(self);
}

Test(protocol, a_payload_keeps_its_numbers_and_text_over_retries_and_parking)
{
    static const char payload[] = "{ \"n\": [1.10, 1e400, 123456789012345678901234567890, -0], "
                                  "\"t\": \"\\u00e9\\/\xc3\xa9\" }";
    json_t *envelope = json_pack("{s:{s:s}}", "EventContent", "EventJson", payload);
    char *body = json_dumps(envelope, JSON_ENSURE_ASCII);
    fixture *self = fixture_new((rig_config){0});
    script(self, "a1", "r");
    send_as(self, "EventRequest", "a1", body, NULL, 0);
    send_as(self, "EventRequest", "a2", body, NULL, 0);
    EXPECT_JOURNAL(self, "Error:a1 Deferral:a2 Resolution:a1 Resolution:a2");
    for (size_t i = 0; i < 3; i++)
        cr_expect_str_eq(text_in(self->calls, i, "body"), payload);
    for (size_t i = 0; i < 4; i++) {
        const json_t *sent = json_object_get(json_array_get(self->responses, i), "body");
        const json_t *event = json_object_get(sent, "EventContent");
        cr_expect_str_eq(json_string_value(json_object_get(event, "EventJson")), payload);
    }
    fixture_free(self);
    free(body);
    json_decref(envelope);
}
