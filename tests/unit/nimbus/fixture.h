/* An endpoint on the rig, with a scripted handler and a Resolver that keeps a journal.
 *
 * An event is named by a word, which is its EventId, and whose first letter is its session. */
#ifndef TG_TEST_NIMBUS_FIXTURE_H
#define TG_TEST_NIMBUS_FIXTURE_H

#include "amqp/rewrite.h"
#include "support/rig.h"

#include <criterion/criterion.h>
#include <jansson.h>

typedef struct fixture {
    test_rig *rig;
    json_t *scripts;   /* by event: the verdicts still to give, after which it completes */
    json_t *calls;     /* {event, attempt, id, type, body, ms} for each */
    json_t *responses; /* their properties, with "body" and "correlation" */
    tg_buf journal, handled;
    unsigned sent;
} fixture;

fixture *fixture_new(rig_config config);
void fixture_free(fixture *self);

/* Letters: c complete, r retry, u unavailable, t throttled, d dead-letter, x discard, h handoff. */
void script(fixture *self, const char *event, const char *verdicts);

/* Sends to the endpoint's topic. `edits` change the properties, and a `body` replaces the envelope.
 * The message id is "m-" and the event for an EventRequest, and numbered otherwise. */
void send_as(fixture *self, const char *type, const char *event, const char *body,
             const tg_map_edit *edits, size_t edit_count);

/* Words apart: "a1" is an EventRequest, "Skip:a1" the Manager's SkipRequest. */
void send_all(fixture *self, const char *words);

/* Runs until no message waits for the endpoint, scheduled ones included. */
void settle(fixture *self);

/* The responses since the last call, as "Error:a1 Deferral:a2". */
const char *take_journal(fixture *self);
#define EXPECT_JOURNAL(self, expected)                                                             \
    do {                                                                                           \
        settle(self);                                                                              \
        const char *journal = take_journal(self);                                                  \
        cr_assert_str_eq(journal, expected);                                                       \
    } while (0)

/* The newest response's property, or a member of its "body" by a path with dots. */
const char *responded(const fixture *self, const char *path);

broker_entity *entity(const fixture *self, const char *subscription);
uint64_t stored(const fixture *self, const char *subscription);
const char *text_in(const json_t *list, size_t index, const char *name);
void plant_state(fixture *self, const char *session, const char *state);
bool state_is(const fixture *self, const char *session, const char *json);

static inline tg_map_edit property(const char *name, const char *text)
{
    return (tg_map_edit){TG_APPLICATION_PROPERTIES, name,
                         text ? tg_string_value(tg_bytes_of(text)) : (tg_value){0}};
}

#endif
