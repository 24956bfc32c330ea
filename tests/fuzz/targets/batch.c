/* The formats that make a request's body and read a reply's, judged by jansson. The first record is
 * a message, of which a call has two; the second is the reply. */
#include "call/batch.h"
#include "fuzz.h"
#include "handlers/dapr_subscriptions.h"
#include "handlers/http_format.h"

#include <jansson.h>

enum {
    ITEMS = 2
};

static json_t *load(tg_bytes text)
{
    return json_loadb(text.data, text.len, JSON_DECODE_ANY | JSON_ALLOW_NUL, NULL);
}

/* No message may add to the list that it is in, or change on the way. */
static void check_request(const tg_builtin_config *config, tg_bytes request, tg_bytes body)
{
    fuzz_check_json(request);
    json_t *root = load(request);
    const json_t *list =
        config->protocol == TG_PROTOCOL_DAPR ? json_object_get(root, "entries") : root;
    TG_ASSERT(!root || !config->batches || json_array_size(list) == ITEMS);
    if (root && config->protocol == TG_PROTOCOL_JSON) {
        const json_t *last = json_array_get(list, ITEMS - 1);
        const json_t *value = json_object_get(last, "body_json");
        if (value && tg_bytes_starts_with(body, "\xef\xbb\xbf"))
            body = (tg_bytes){body.data + 3, body.len - 3};
        json_t *expected = value ? load(body) : json_stringn(body.data, body.len);
        TG_ASSERT(expected ? json_equal(expected, value ? value : json_object_get(last, "body"))
                           : json_is_string(json_object_get(last, "body_base64")));
        json_decref(expected);
    }
    json_decref(root);
}

static void check_reply(const tg_http_format *format, tg_delivery *call, tg_bytes reply)
{
    const tg_verdict verdict = format->read_reply(call, reply);
    TG_ASSERT(verdict == TG_COMPLETE || tg_delivery_cause(call));
    bool has_exception = false;
    for (size_t i = 0; i < tg_batch_size(call); i++)
        has_exception |= tg_batch_item(call, i)->explanation.has_own_verdict;
    TG_ASSERT(verdict == TG_COMPLETE || !has_exception);

    /* An exception is never overlooked. */
    json_t *root = load(reply);
    const json_t *first = json_array_get(json_object_get(root, "results"), 0);
    const char *name = json_string_value(json_object_get(first, "verdict"));
    if (!format->retries_refusals && name && strcmp(name, "retry") == 0)
        TG_ASSERT(verdict != TG_COMPLETE || has_exception);
    json_decref(root);
}

static void check_format(const tg_builtin_config *config, tg_bytes encoded, tg_bytes reply)
{
    tg_delivery items[ITEMS] = {{.source = "q"}, {.source = "q"}};
    tg_delivery *list[ITEMS] = {&items[0], &items[1]};
    tg_batch batch = {.call = {.source = "q", .batch = &batch}, .items = list, .count = ITEMS};
    tg_delivery *call = config->batches ? &batch.call : &items[0];
    bool is_parsed = true;
    for (size_t i = 0; i < ITEMS; i++)
        is_parsed &= tg_message_parse(&items[i].message, encoded, NULL);

    const tg_http_target target = {.format = tg_http_format_for(config),
                                   .has_raw_payload = config->dapr_raw_payload,
                                   .json_bodies = config->json_bodies};
    tg_buf request = {0};
    if (is_parsed && target.format->write_body(&request, call, &target, &(tg_random){1}))
        check_request(config, tg_buf_bytes(&request), tg_message_body(&items[0].message));
    else
        TG_ASSERT(!is_parsed || tg_delivery_cause(call));
    tg_buf_fini(&request);
    tg_delivery_clear_causes(call);

    check_reply(target.format, call, reply);
    tg_delivery_clear_causes(call);
    for (size_t i = 0; i < ITEMS; i++) {
        tg_delivery_clear_causes(&items[i]);
        tg_message_fini(&items[i].message);
    }
}

static void check_subscriptions(tg_bytes reply)
{
    tg_dapr_subscriptions found = {0};
    const bool valid = tg_dapr_subscriptions_read(&found, "http://app", reply, NULL);
    for (size_t i = 0; valid && i < found.count; i++)
        TG_ASSERT(found.items[i].has_rules ||
                  tg_bytes_starts_with(tg_bytes_of(found.items[i].handler), "http://app/"));
    tg_dapr_subscriptions_fini(&found);
}

void fuzz(tg_bytes input)
{
    static const tg_builtin_config configs[] = {
        {.protocol = TG_PROTOCOL_JSON, .batches = true},
        {.protocol = TG_PROTOCOL_JSON, .batches = true, .json_bodies = true},
        {.protocol = TG_PROTOCOL_CLOUDEVENTS, .batches = true},
        {.protocol = TG_PROTOCOL_DAPR, .batches = true},
        {.protocol = TG_PROTOCOL_DAPR},
        {.protocol = TG_PROTOCOL_DAPR, .dapr_raw_payload = true},
    };
    const tg_bytes first = fuzz_record(&input);
    char *encoded = fuzz_fence(first), *reply = fuzz_fence(input);
    for (size_t i = 0; i < TG_COUNT_OF(configs); i++)
        check_format(&configs[i], (tg_bytes){encoded, first.len}, (tg_bytes){reply, input.len});
    check_subscriptions((tg_bytes){reply, input.len});
    free(encoded);
    free(reply);
}
