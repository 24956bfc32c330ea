#include "handlers/batch_json.h"

#include "call/builtin.h"
#include "handlers/metadata_json.h"
#include "handlers/verdicts.h"

enum {
    INDEX_DIGITS_MAX = 5,
    ITEMS_MAX = 100000, /* what five digits can count; --batch allows fewer */
};

bool tg_batch_append_json(tg_buf *out, tg_delivery *call, tg_metadata_choice shown,
                          bool json_bodies)
{
    const size_t start = out->len, count = tg_batch_size(call);
    for (size_t i = 0; i < count; i++) {
        tg_buf_append(out, (tg_bytes){i ? "," : "[", 1});
        const tg_metadata metadata = tg_metadata_of(tg_batch_item(call, i), shown);
        if (TG_UNLIKELY(!tg_metadata_append_with_body(out, &metadata, json_bodies))) {
            out->len = start;
            (void)tg_metadata_refuse(call, TG_METADATA_JSON_MAX);
            return false;
        }
    }
    tg_buf_append(out, TG_LITERAL("]"));
    return true;
}

/* The reply is read twice, so that a malformed reply changes no message: first to check all of it,
 * then, if any result says more than "complete", to apply the results. */
typedef struct reading {
    const tg_results_form *form;
    tg_delivery *call;
    size_t count, named_count;
    bool obeys, has_list, has_exception;
    const char *problem; /* never quotes the reply, as it is logged */
    uint8_t named[ITEMS_MAX / 8];
} reading;

static bool parse_index(tg_bytes digits, size_t *index)
{
    *index = 0;
    for (size_t i = 0; i < digits.len; i++) {
        if (digits.data[i] < '0' || digits.data[i] > '9' || i == INDEX_DIGITS_MAX)
            return false;
        *index = *index * 10 + (size_t)(digits.data[i] - '0');
    }
    return digits.len > 0;
}

static bool is_named(const reading *self, size_t index)
{
    return self->named[index / 8] >> index % 8 & 1;
}

/* NULL, or what is wrong with the result. */
static const char *read_result(reading *self, tg_json *json)
{
    const tg_results_form *form = self->form;
    const char *start = json->at;
    tg_bytes index_text = {0}, verdict_text = {0};
    if (!tg_json_enter(json))
        return "a result is no object";
    for (tg_bytes name; tg_json_next_member(json, &name);) {
        const tg_bytes value = tg_json_unquoted(tg_json_skip(json));
        tg_bytes *member = tg_json_name_is(name, form->index)     ? &index_text
                           : tg_json_name_is(name, form->verdict) ? &verdict_text
                                                                  : NULL;
        if (member && member->data)
            return "a result repeats a member";
        if (member)
            *member = value;
    }
    size_t index = 0;
    tg_verdict verdict = TG_RETRY;
    if (!parse_index(index_text, &index) || index >= self->count)
        return "a result names no message of this call";
    if (is_named(self, index))
        return "two results name one message";
    if (!form->parse_verdict(verdict_text, &verdict))
        return "a result has no known verdict";
    self->named[index / 8] |= (uint8_t)(1U << index % 8);
    self->named_count++;
    const bool says_more = verdict != TG_COMPLETE || tg_call_wants_reply(self->call);
    self->has_exception |= says_more;
    if (self->obeys && says_more) {
        tg_delivery *item = tg_batch_item(self->call, index);
        const tg_bytes result = {start, (size_t)(json->at - start)};
        tg_batch_set_verdict(item, form->explain(item, verdict, result));
    }
    return NULL;
}

static void read_reply(reading *self, tg_bytes reply)
{
    memset(self->named, 0, (self->count + 7) / 8);
    self->named_count = 0;
    tg_json json = tg_json_of(reply);
    if (!tg_json_is_next(&json, '{') || !tg_json_enter(&json))
        (void)tg_json_skip(&json);
    for (tg_bytes name; !self->problem && json.depth > 0 && tg_json_next_member(&json, &name);) {
        if (!tg_json_name_is(name, self->form->list)) {
            (void)tg_json_skip(&json);
        } else if (tg_json_enter_array(&json)) {
            self->has_list = true;
            while (!self->problem && tg_json_next_item(&json))
                self->problem = read_result(self, &json);
        }
    }
    const tg_json_fault fault = self->problem ? json.fault : tg_json_finish(&json);
    if (fault != TG_JSON_FINE && (fault != TG_JSON_WRONG_TYPE || !self->problem))
        self->problem = fault == TG_JSON_WRONG_TYPE ? "the results are no array"
                        : fault == TG_JSON_TOO_DEEP ? "it is nested too deeply"
                                                    : "it is neither empty nor JSON";
}

static void fail_unnamed(const reading *self)
{
    for (size_t i = 0; i < self->count; i++) {
        tg_delivery *item = tg_batch_item(self->call, i);
        if (!is_named(self, i))
            tg_batch_set_verdict(item, tg_delivery_fail(item, TG_RETRY, "BadReply",
                                                        "the reply has no result for it"));
    }
}

static bool mentions(tg_bytes reply, const char *name)
{
    return memmem(reply.data, reply.len, name, strlen(name)) != NULL;
}

tg_verdict tg_batch_read_results_as(const tg_results_form *form, tg_delivery *call, tg_bytes reply)
{
    reading self; /* not zeroed, as `named` is large */
    self.form = form;
    self.call = call;
    self.count = tg_batch_size(call);
    self.obeys = self.has_list = self.has_exception = false;
    self.problem = NULL;
    TG_ASSERT(self.count <= ITEMS_MAX);
    read_reply(&self, reply);
    if (self.problem)
        return tg_delivery_fail(call, TG_RETRY, "BadReply", "the reply is malformed: %s",
                                self.problem);
    /* Results in another place, such as a bare array, must not pass for a reply without any. */
    if (!self.has_list &&
        (form->names_all || (mentions(reply, form->index) && mentions(reply, form->verdict))))
        return tg_delivery_fail(call, TG_RETRY, "BadReply", "the reply has no %s", form->list);
    self.obeys = true;
    if (self.has_exception)
        read_reply(&self, reply);
    if (form->names_all && self.named_count < self.count)
        fail_unnamed(&self);
    return TG_COMPLETE;
}

/* Express's sendStatus() and its like send the status's name as the body. */
static bool says_nothing(tg_bytes reply)
{
    return reply.len == 0 || tg_bytes_is_nocase(reply, "OK") ||
           tg_bytes_is_nocase(reply, "Created") || tg_bytes_is_nocase(reply, "Accepted");
}

tg_verdict tg_batch_read_results(tg_delivery *call, tg_bytes reply)
{
    static const tg_results_form form = {"results",          "index", "verdict", tg_verdict_parse,
                                         tg_verdict_explain, false};
    return says_nothing(tg_bytes_trim(reply)) ? TG_COMPLETE
                                              : tg_batch_read_results_as(&form, call, reply);
}

/* Reads up to the value of the next object's member `wanted`, if it has one. */
static bool find_member(tg_json *json, const char *wanted)
{
    if (!tg_json_enter(json))
        return false;
    for (tg_bytes name; tg_json_next_member(json, &name); (void)tg_json_skip(json))
        if (tg_json_name_is(name, wanted))
            return true;
    return false;
}

/* Ordinary services have "results" too, so the first must have an index and one of our verdicts. */
tg_verdict tg_batch_refuse_results(tg_delivery *call, tg_bytes reply)
{
    if (TG_LIKELY(reply.len == 0 || !mentions(reply, "\"verdict\"")))
        return TG_COMPLETE;
    tg_json json = tg_json_of(reply);
    if (!find_member(&json, "results") || !tg_json_enter_array(&json) || !tg_json_next_item(&json))
        return TG_COMPLETE;
    tg_json same = json;
    tg_verdict verdict = TG_RETRY;
    if (!find_member(&same, "index") || !find_member(&json, "verdict") ||
        !tg_verdict_parse(tg_json_unquoted(tg_json_skip(&json)), &verdict))
        return TG_COMPLETE;
    return tg_delivery_fail(call, TG_RETRY, "BadReply",
                            "the handler answered with a batch's results: give --batch");
}
