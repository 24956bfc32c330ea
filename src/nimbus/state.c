#include "nimbus/state.h"

#include "servicebus/wire.h"

#include <jansson.h>

#define BLOCKED_EVENT "BlockedByEventId"
#define BLOCKED_MESSAGE "BlockedByMessageId"
#define PARKED "DeferredCount"
#define NEXT_SEQUENCE "NextDeferralSequence"
#define OBSOLETE "DeferredSequenceNumbers"
#define REPLAYED_THROUGH "ReplayedThroughSequence"
#define DRAIN_REQUESTED_FOR "DrainRequestedForSequence"
#define DRAIN_REQUESTED_AT "DrainRequestedAtUtc"
/* .NET drops this key whenever it writes the state, so it is never out of date. */
#define BLOCKED_TYPE "TripgateBlockedByEventTypeId"

static bool read_text(const json_t *document, const char *key, tg_bytes *text, tg_error *error)
{
    const json_t *value = json_object_get(document, key);
    if (json_string_length(value) > 0)
        *text = (tg_bytes){json_string_value(value), json_string_length(value)};
    return !value || json_is_null(value) || json_is_string(value) ||
           tg_fail(error, TG_ERROR_INVALID, "%s is no string", key);
}

static bool read_count(const json_t *document, const char *key, int32_t *count, tg_error *error)
{
    const json_t *value = json_object_get(document, key);
    const json_int_t number = json_integer_value(value);
    if ((value && !json_is_null(value) && !json_is_integer(value)) || number < 0 ||
        number > INT32_MAX)
        return tg_fail(error, TG_ERROR_INVALID, "%s is no count", key);
    *count = (int32_t)number;
    return true;
}

static void read_replay_keys(tg_nimbus_state *state)
{
    const json_t *through = json_object_get(state->document, REPLAYED_THROUGH);
    const json_int_t last = json_is_integer(through) ? json_integer_value(through) : -1;
    state->replayed = last >= 0 && last < state->next_position ? (int32_t)last + 1 : 0;
    state->owes_drain = json_is_integer(json_object_get(state->document, DRAIN_REQUESTED_FOR));
}

bool tg_nimbus_state_read(tg_nimbus_state *state, tg_bytes stored, tg_error *error)
{
    tg_nimbus_state_fini(state);
    if (TG_LIKELY(stored.len == 0))
        return true;
    json_error_t problem;
    json_t *document = state->document =
        json_loadb(stored.data, stored.len, JSON_ALLOW_NUL, &problem);
    if (!document)
        return tg_fail(error, TG_ERROR_INVALID, "it is not JSON, from byte %d", problem.position);
    if ((json_is_object(document) || tg_fail(error, TG_ERROR_INVALID, "it is no JSON object")) &&
        read_text(document, BLOCKED_EVENT, &state->blocked_event, error) &&
        read_text(document, BLOCKED_MESSAGE, &state->blocked_message, error) &&
        read_text(document, BLOCKED_TYPE, &state->blocked_type, error) &&
        read_count(document, PARKED, &state->parked, error) &&
        read_count(document, NEXT_SEQUENCE, &state->next_position, error)) {
        read_replay_keys(state);
        return true;
    }
    tg_nimbus_state_fini(state);
    return false;
}

static json_t *text_or_null(tg_bytes text)
{
    char clean[TG_SB_TEXT_MAX];
    return text.data ? json_stringn(clean, tg_sb_clean_text(text, clean).len) : json_null();
}

void tg_nimbus_state_write(const tg_nimbus_state *state, tg_buf *out)
{
    json_t *document = state->document ? json_copy(state->document) : json_object();
    json_t *ours = json_pack("{s:o,s:o,s:i,s:i}", BLOCKED_EVENT, text_or_null(state->blocked_event),
                             BLOCKED_MESSAGE, text_or_null(state->blocked_message), PARKED,
                             state->parked, NEXT_SEQUENCE, state->next_position);
    TG_ASSERT(document && ours);
    if (!json_object_get(document, OBSOLETE))
        json_object_set_new(document, OBSOLETE, json_array());
    json_object_update(document, ours);
    static const char *const optional[] = {REPLAYED_THROUGH, DRAIN_REQUESTED_FOR,
                                           DRAIN_REQUESTED_AT, BLOCKED_TYPE};
    for (size_t i = 0; i < TG_COUNT_OF(optional); i++)
        json_object_del(document, optional[i]);
    if (state->replayed > 0)
        json_object_set_new(document, REPLAYED_THROUGH, json_integer(state->replayed - 1));
    if (state->blocked_event.data && state->blocked_type.data)
        json_object_set_new(document, BLOCKED_TYPE, text_or_null(state->blocked_type));

    const bool is_default = !state->blocked_event.data && state->parked == 0 &&
                            state->next_position == 0 &&
                            json_array_size(json_object_get(document, OBSOLETE)) == 0 &&
                            json_object_size(document) == json_object_size(ours) + 1;
    out->len = 0;
    if (!is_default) {
        const size_t size = json_dumpb(document, NULL, 0, JSON_COMPACT);
        out->len += json_dumpb(document, tg_buf_reserve(out, size), size, JSON_COMPACT);
    }
    json_decref(ours);
    json_decref(document);
}

void tg_nimbus_state_fini(tg_nimbus_state *state)
{
    json_decref(state->document);
    *state = (tg_nimbus_state){0};
}
