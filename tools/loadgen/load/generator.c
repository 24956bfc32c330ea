#include "load/generator.h"

#include "amqp/rewrite.h"

#include <endian.h>
#include <stdio.h>
#include <stdlib.h>

/* The sections before the body, and the bytes in them that differ between messages. */
typedef struct stencil {
    tg_buf encoded;
    char *message_id, *session_id, *sent_us;
    char *event_id; /* NULL unless it is a NimBus event */
} stencil;

/* Message number = round * sessions + session. */
typedef struct place {
    uint64_t round, session;
} place;

struct lg_generator {
    tg_sched *sched;
    lg_workload workload;
    broker_entity *entity;
    lg_ledger *ledger;
    void (*started)(void *context);
    void *context;

    stencil healthy, poison;
    tg_buf body;
    uint64_t start_ns; /* TG_NEVER until a receiver asks */
    uint32_t *rounds;  /* by session: how many it has been given */
    place oldest;      /* everything before it has been sent */
    tg_timer next_due;
};

static char *find(const tg_buf *encoded, tg_bytes placeholder)
{
    char *found = memmem(encoded->data, encoded->len, placeholder.data, placeholder.len);
    TG_ASSERT(found != NULL);
    return found;
}

#define FIRST_EVENT_ID TG_LITERAL("########eventid.")
enum {
    NIMBUS_PROPERTIES = 9
};

/* As an event arrives from a publisher's topic. */
static size_t add_nimbus_properties(tg_map_edit *entries, const char *endpoint)
{
    const char *const texts[NIMBUS_PROPERTIES - 2][2] = {
        {"To", endpoint},
        {"From", "Publisher"},
        {"MessageType", "EventRequest"},
        {"EventTypeId", "Loaded"},
        {"OriginatingMessageId", "self"},
        {"ParentMessageId", "self"},
        {"OriginatingFrom", "self"},
    };
    size_t count = 0;
    for (; count < TG_COUNT_OF(texts); count++)
        entries[count] = (tg_map_edit){TG_APPLICATION_PROPERTIES, texts[count][0],
                                       tg_string_value(tg_bytes_of(texts[count][1]))};
    entries[count++] = (tg_map_edit){
        TG_APPLICATION_PROPERTIES, "RetryCount", {.type = TG_TYPE_INT, .code = TG_CODE_INT}};
    entries[count++] = (tg_map_edit){
        TG_APPLICATION_PROPERTIES, "EventId", {.type = TG_TYPE_UUID, .bytes = FIRST_EVENT_ID}};
    return count;
}

static void stencil_init(stencil *head, const lg_workload *workload, bool poison)
{
    const tg_field_edit fields[] = {
        {TG_FIELD_MESSAGE_ID, tg_string_value(LG_FIRST_MESSAGE_ID)},
        {TG_FIELD_CONTENT_TYPE,
         {.type = TG_TYPE_SYMBOL, .bytes = TG_LITERAL("application/octet-stream")}},
        {TG_FIELD_GROUP_ID, tg_string_value(LG_FIRST_SESSION_ID)},
    };
    struct {
        char key[32], value[32];
    } texts[LG_MAX_PROPERTIES];
    tg_map_edit entries[LG_MAX_PROPERTIES + NIMBUS_PROPERTIES + 2];
    size_t count = 0;
    for (; count < workload->properties; count++) {
        (void)snprintf(texts[count].key, sizeof texts[count].key, "property-%zu", count + 1);
        (void)snprintf(texts[count].value, sizeof texts[count].value, "value-%zu", count + 1);
        entries[count] = (tg_map_edit){TG_APPLICATION_PROPERTIES, texts[count].key,
                                       tg_string_value(tg_bytes_of(texts[count].value))};
    }
    entries[count++] = (tg_map_edit){TG_APPLICATION_PROPERTIES, LG_SENT_PROPERTY,
                                     tg_long_value(INT64_C(0x3f3f3f3f3f3f3f3f))};
    if (workload->nimbus_endpoint)
        count += add_nimbus_properties(entries + count, workload->nimbus_endpoint);
    if (poison)
        entries[count++] = (tg_map_edit){TG_APPLICATION_PROPERTIES,
                                         LG_POISON_PROPERTY,
                                         {.type = TG_TYPE_BOOL, .as.boolean = true}};

    const tg_rewrite rewrite = {.fields = fields,
                                .field_count = TG_COUNT_OF(fields),
                                .entries = entries,
                                .entry_count = count};
    tg_message_rewrite(&(tg_message){0}, &rewrite, &head->encoded);
    head->message_id = find(&head->encoded, LG_FIRST_MESSAGE_ID);
    head->session_id = find(&head->encoded, LG_FIRST_SESSION_ID);
    head->sent_us = find(&head->encoded, TG_LITERAL("????????"));
    if (workload->nimbus_endpoint)
        head->event_id = find(&head->encoded, FIRST_EVENT_ID);
}

static void encode_body(tg_buf *out, tg_bytes body)
{
    tg_message_rewrite(&(tg_message){0}, &(tg_rewrite){.data_body = body}, out);
}

static void encode_letters(tg_buf *out, size_t size)
{
    char *letters = tg_calloc(size + 1, 1);
    for (size_t i = 0; i < size; i++)
        letters[i] = (char)('a' + i % 26);
    encode_body(out, (tg_bytes){letters, size});
    free(letters);
}

/* An envelope of about `size` bytes, whose event has fields of an ordinary length. */
static void encode_event(tg_buf *out, size_t size)
{
    const tg_bytes closing = TG_LITERAL("}\"},\"ErrorContent\":null}");
    tg_buf json = {0};
    tg_buf_printf(&json,
                  "{\"EventContent\":{\"EventTypeId\":\"Loaded\",\"EventJson\":\"{\\\"Id\\\":7");
    for (size_t field = 1; json.len + closing.len < size; field++)
        tg_buf_printf(&json, ",\\\"Property%zu\\\":\\\"some value number %zu\\\"", field, field);
    tg_buf_append(&json, closing);
    encode_body(out, tg_buf_bytes(&json));
    tg_buf_fini(&json);
}

static uint64_t number_at(const lg_generator *generator, place at)
{
    return at.round * generator->workload.sessions + at.session;
}

/* When the message is meant to be sent, however late it is asked for. */
static uint64_t due_ns(const lg_generator *generator, place at)
{
    const uint64_t number = number_at(generator, at);
    if (number >= generator->workload.count)
        return TG_NEVER;
    if (generator->workload.rate == 0)
        return generator->sched->now_ns;
    return generator->start_ns + number * TG_SECOND / generator->workload.rate;
}

static place oldest_unsent(lg_generator *generator)
{
    place *oldest = &generator->oldest;
    while (generator->rounds[oldest->session] > oldest->round) {
        if (++oldest->session == generator->workload.sessions)
            *oldest = (place){.round = oldest->round + 1};
    }
    return *oldest;
}

/* Serving each session on demand, out of turn, makes the entity look as if it held everything
 * that is due, without storing it. False for a session that is not ours. */
static bool choose(lg_generator *generator, tg_bytes wanted_session, place *next)
{
    if (!wanted_session.data) {
        *next = oldest_unsent(generator);
        return true;
    }
    if (!lg_name_read(wanted_session, LG_FIRST_SESSION_ID, generator->workload.sessions,
                      &next->session))
        return false;
    next->round = generator->rounds[next->session];
    return true;
}

/* When the timer fires, every waiting receiver asks again, so only the earliest time matters. */
static void wake_by(lg_generator *generator, uint64_t time_ns)
{
    tg_timer *timer = &generator->next_due;
    if (time_ns < (tg_timer_is_set(timer) ? timer->due_ns : TG_NEVER))
        tg_timer_at(generator->sched, timer, time_ns);
}

static void print(lg_generator *generator, place at, uint64_t sent_us, broker_supplied *message)
{
    const uint64_t number = number_at(generator, at);
    const stencil *head =
        lg_is_poison(&generator->workload, number) ? &generator->poison : &generator->healthy;
    lg_name_write(head->message_id, LG_FIRST_MESSAGE_ID, (uint32_t)number);
    lg_name_write(head->session_id, LG_FIRST_SESSION_ID, (uint32_t)at.session);
    const uint64_t wire_sent_us = htobe64(sent_us);
    memcpy(head->sent_us, &wire_sent_us, sizeof wire_sent_us);
    if (head->event_id)
        memcpy(head->event_id, &number, sizeof number);
    *message = (broker_supplied){
        .head = tg_buf_bytes(&head->encoded),
        .tail = tg_buf_bytes(&generator->body),
        .session_id = {head->session_id, LG_FIRST_SESSION_ID.len},
        .tag = lg_tag(number, sent_us),
    };
}

static bool supply(void *context, tg_bytes wanted_session, broker_supplied *message)
{
    lg_generator *generator = context;
    if (TG_UNLIKELY(generator->start_ns == TG_NEVER)) {
        generator->start_ns = generator->sched->now_ns;
        if (generator->started)
            generator->started(generator->context);
    }
    place next;
    if (!choose(generator, wanted_session, &next))
        return false;
    const uint64_t sent_ns = due_ns(generator, next);
    if (sent_ns > generator->sched->now_ns) {
        wake_by(generator, sent_ns);
        return false;
    }
    generator->rounds[next.session]++;
    print(generator, next, sent_ns / TG_MICROSECOND, message);
    lg_ledger_sent(generator->ledger, number_at(generator, next));
    return true;
}

static void on_due(tg_timer *timer)
{
    broker_supply_ready(TG_CONTAINER_OF(timer, lg_generator, next_due)->entity);
}

lg_generator *lg_generator_new(tg_sched *sched, const lg_workload *workload, broker_entity *entity,
                               lg_ledger *ledger, void (*started)(void *context), void *context)
{
    TG_ASSERT(workload->sessions > 0 && workload->sessions <= LG_MAX_SESSIONS);
    TG_ASSERT(workload->properties <= LG_MAX_PROPERTIES);
    lg_generator *generator = TG_NEW(lg_generator);
    *generator = (lg_generator){
        .sched = sched,
        .workload = *workload,
        .entity = entity,
        .ledger = ledger,
        .started = started,
        .context = context,
        .start_ns = TG_NEVER,
        .rounds = tg_calloc(workload->sessions, sizeof *generator->rounds),
        .next_due.fire = on_due,
    };
    stencil_init(&generator->healthy, workload, false);
    stencil_init(&generator->poison, workload, true);
    if (workload->body)
        encode_body(&generator->body, tg_bytes_of(workload->body));
    else if (workload->nimbus_endpoint)
        encode_event(&generator->body, workload->size);
    else
        encode_letters(&generator->body, workload->size);
    broker_set_supply(entity, supply, generator);
    return generator;
}

void lg_generator_free(lg_generator *generator)
{
    if (!generator)
        return;
    tg_timer_cancel(generator->sched, &generator->next_due);
    tg_buf_fini(&generator->healthy.encoded);
    tg_buf_fini(&generator->poison.encoded);
    tg_buf_fini(&generator->body);
    free(generator->rounds);
    free(generator);
}
