#include "support/rig.h"

#include "broker/nimbus.h"
#include "nimbus/nimbus.h"

#include <criterion/criterion.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    MESSAGES_MAX = 200000
};

static char nimbus_endpoint[] = "billing";

typedef struct call {
    test_rig *rig;
    tg_delivery *delivery;
    tg_timer timer;
} call;

static uint64_t number_of(void *context, const tg_message *message)
{
    (void)context;
    return tg_message_property(message, "number").as.u64;
}

static void watch_broker(void *context, const broker_event *event)
{
    test_rig *rig = context;
    if (strstr(broker_entity_address(event->entity), "other") ||
        broker_entity_kind_of(event->entity) == BROKER_TOPIC)
        return;
    rig_message *message = &rig->messages[event->message->tag];
    /* RabbitMQ charges every return, though its header leaves out releases. */
    const uint32_t charged =
        rig->config.shape == RIG_PLAIN ? event->message->returns : event->message->delivery_count;
    message->highest_delivery_count = TG_MAX(message->highest_delivery_count, charged);
    const bool forwarded = strcmp(broker_entity_address(event->entity), "dead") == 0;
    if (event->fate == BROKER_DEAD_LETTERED || (forwarded && event->fate == BROKER_ENQUEUED)) {
        rig->dead += !message->dead;
        message->dead = true;
        message->description_length = event->description.len;
        (void)snprintf(message->reason, sizeof message->reason, "%.*s",
                       TG_BYTES_ARGS(event->reason));
    }
}

static size_t count_stored(const test_rig *rig)
{
    uint64_t stored = 0;
    for (const broker_entity *entity = NULL; (entity = broker_next_entity(rig->broker, entity));) {
        const char *address = broker_entity_address(entity);
        const broker_stats *stats = broker_entity_stats(entity);
        if (broker_entity_kind_of(entity) != BROKER_DEAD_LETTER_QUEUE &&
            !strstr(address, "other") && strcmp(address, "dead") != 0)
            stored += stats->active + stats->locked + stats->scheduled;
    }
    return (size_t)stored;
}

static size_t begin_call(test_rig *rig, const tg_delivery *delivery)
{
    const size_t number = number_of(rig, tg_delivery_message(delivery));
    rig_message *message = &rig->messages[number];
    if (message->calls < RIG_CALLS_KEPT)
        message->called_ns[message->calls] = rig->time.now_ns;
    message->calls++;
    message->last_attempt = tg_delivery_attempt(delivery);
    rig->running++;
    rig->most_running = TG_MAX(rig->most_running, rig->running);
    return number;
}

static tg_verdict end_call(test_rig *rig, tg_delivery *delivery)
{
    const size_t number = number_of(rig, tg_delivery_message(delivery));
    rig_message *message = &rig->messages[number];
    rig->running--;
    tg_verdict verdict = rig->outage != TG_COMPLETE ? rig->outage
                         : message->poison          ? TG_RETRY
                                                    : TG_COMPLETE;
    if (rig->config.answer)
        verdict = rig->config.answer(rig, delivery, number);
    if (verdict != TG_COMPLETE) {
        rig->failed_calls++;
        return verdict;
    }
    if (message->handled++ > 0)
        return verdict;
    rig->handled++;
    if (message->previous != 0) {
        const rig_message *previous = &rig->messages[message->previous - 1];
        rig->order_violations += previous->handled == 0 && !previous->poison;
        rig->order_violations +=
            previous->poison && previous->last_attempt < rig->options->policy.max_attempts;
    }
    return verdict;
}

static tg_verdict run_inline(tg_delivery *delivery, void *context)
{
    (void)begin_call(context, delivery);
    return end_call(context, delivery);
}

static void finish_call(tg_timer *timer)
{
    call *done = TG_CONTAINER_OF(timer, call, timer);
    tg_delivery_finish(done->delivery, end_call(done->rig, done->delivery));
    free(done);
}

static void cancel_call(tg_delivery *delivery, tg_cancel reason, void *context)
{
    call *cancelled = context;
    test_rig *rig = cancelled->rig;
    if (reason < TG_CANCEL_TIMEOUT && !rig->heeds_cancel)
        return;
    rig->running--;
    tg_timer_cancel(&rig->time.sched, &cancelled->timer);
    free(cancelled);
    tg_delivery_finish(delivery, TG_CANCELLED);
}

static void start_call(tg_delivery *delivery, void *context)
{
    test_rig *rig = context;
    const rig_message *message = &rig->messages[begin_call(rig, delivery)];
    call *started = TG_NEW(call);
    *started = (call){.rig = rig, .delivery = delivery, .timer.fire = finish_call};
    tg_timer_after(&rig->time.sched, &started->timer,
                   message->service_ns ? message->service_ns : rig->config.service_ns);
    if (!message->ignores_cancel)
        tg_delivery_on_cancel(delivery, cancel_call, started);
}

static void keep_log(const tg_log_record *record, void *context)
{
    test_rig *rig = context;
    if (!rig_logged(rig, record->event))
        tg_buf_printf(&rig->events, "%s ", record->event);
    if (record->level != TG_LOG_DEBUG)
        tg_buf_printf(&rig->story, "\n%s: %s", record->event, record->text);
    if (rig->prints_log)
        (void)fprintf(stderr, "%10.3f %d %s\n", (double)rig->time.now_ns / 1e9, record->core,
                      record->text);
}

static void watch_circuit(const tg_transition *transition, void *context)
{
    test_rig *rig = context;
    rig->openings += transition->to == TG_CIRCUIT_OPEN;
    keep_log(&(tg_log_record){.core = -1,
                              .level = TG_LOG_INFO,
                              .event = tg_circuit_name(transition->to),
                              .text = transition->reason},
             rig);
}

static void start_core(test_rig *rig, unsigned index)
{
    tg_sched *sched = &rig->time.sched;
    worker_start(&rig->cores[index],
                 &(worker_config){
                     .team = rig->team,
                     .core = index,
                     .sched = sched,
                     .options = rig->options,
                     .key = &rig->key,
                     .wire = {rig->broker, sched, .one_way_ns = rig->config.round_trip_ns / 2},
                     .desk = rig->inbox ? rig->inbox->desk : NULL,
                     .log = keep_log,
                     .log_context = rig,
                     .refusal = &rig->refusal,
                 });
}

static void set_options(test_rig *rig)
{
    rig->options = tg_options_new();
    tg_error error;
    if (!worker_set_options(rig->options, rig->config.options ? rig->config.options : "", &error))
        cr_assert_fail("%s", error.text);
    tg_policy *policy = &rig->options->policy;
    policy->service_bus = rig->config.shape != RIG_PLAIN;
    policy->sessions = rig->config.shape == RIG_SESSIONS;
    policy->dead_letter_reject = !policy->service_bus && !policy->dead_letter_address;
    if (rig->config.shape == RIG_NIMBUS) {
        policy->nimbus_endpoint = tg_strdup(nimbus_endpoint);
        cr_assert(tg_nimbus_resolve(policy, NULL));
    }
    if (policy->sources.count == 0)
        tg_strings_add(&policy->sources, tg_bytes_of(broker_entity_address(rig->entity)));
    rig->options->breaker.seed = 1;
}

static void make_broker(test_rig *rig)
{
    rig_config *config = &rig->config;
    rig->key = (broker_key){"rule", "secret", config->rights ? config->rights : BROKER_MANAGE};
    rig->broker = broker_new(&rig->time.sched, &(broker_config){
                                                   .plain = config->shape == RIG_PLAIN,
                                                   .keys = &rig->key,
                                                   .key_count = 1,
                                                   .anonymous = true,
                                                   .switches = config->switches,
                                                   .observe = watch_broker,
                                                   .tag_of = number_of,
                                                   .context = rig,
                                               });
    config->entity.sessions = config->shape == RIG_SESSIONS;
    if (config->shape == RIG_SUBSCRIPTION) {
        rig->entity = broker_add_subscription(rig->broker, "topic", "mine", &config->entity, NULL);
        cr_assert(broker_add_subscription(rig->broker, "topic", "other", NULL, NULL));
    } else if (config->shape == RIG_NIMBUS) {
        rig->entity =
            broker_add_nimbus_endpoint(rig->broker, nimbus_endpoint, &config->entity, NULL);
    } else {
        rig->entity = broker_add_queue(rig->broker, "work", &config->entity, NULL);
    }
    cr_assert(rig->entity && broker_add_queue(rig->broker, "dead", NULL, NULL));
}

static void make_process(test_rig *rig)
{
    rig->team = tg_team_new("rig", &rig->options->policy, &rig->options->breaker, &rig->pipeline,
                            rig->config.cores, NULL);
    cr_assert(rig->team);
    tg_breaker_observe(rig->team->breaker, watch_circuit, rig);
    if (rig->config.inbox) {
        const tg_log log = {.sched = &rig->time.sched, .sink = keep_log, .sink_context = rig};
        rig->inbox = memory_inbox_new(rig->team, &rig->time.sched, &log, TG_MINUTE * 60 * 24);
    }
}

test_rig *rig_new(rig_config config)
{
    test_rig *rig = tg_calloc_aligned(1, sizeof *rig);
    config.cores = config.cores ? config.cores : 1;
    config.round_trip_ns = config.round_trip_ns ? config.round_trip_ns : 200 * TG_MICROSECOND;
    config.service_ns = config.service_ns ? config.service_ns : TG_MILLISECOND;
    rig->config = config;
    rig->prints_log = secure_getenv("RIG_LOG") != NULL;
    rig->messages = tg_calloc(MESSAGES_MAX, sizeof(rig_message));
    rig->last_of_session = tg_calloc(MESSAGES_MAX, sizeof(size_t));
    tg_buf_printf(&rig->events, " ");
    tg_buf_printf(&rig->story, "%s", "");
    virtual_time_init(&rig->time, 1);
    make_broker(rig);
    set_options(rig);
    tg_pipeline_route(&rig->pipeline, NULL,
                      (tg_handler){.run_inline = config.run_inline ? run_inline : NULL,
                                   .start_async = config.run_inline ? NULL : start_call,
                                   .context = rig});
    make_process(rig);
    return rig;
}

void rig_run(test_rig *rig, uint64_t span_ns)
{
    for (unsigned core = 0; core < rig->config.cores && !rig->cores[core].assembly.processor;
         core++)
        start_core(rig, core);
    virtual_time_advance(&rig->time, span_ns);
}

void rig_step(test_rig *rig, uint64_t end_ns, const char *waiting_for)
{
    rig_run(rig, 0);
    const uint64_t due_ns = tg_sched_deadline_ns(&rig->time.sched);
    cr_assert(due_ns <= end_ns, "never: %s (%zu of %zu handled, %zu dead, circuit %s)", waiting_for,
              rig->handled, rig->message_count, rig->dead, tg_circuit_name(rig_circuit(rig)));
    rig_run(rig, due_ns - rig->time.now_ns);
}

void rig_pulse(test_rig *rig, unsigned seconds)
{
    for (; seconds > 0; seconds--) {
        rig_run(rig, TG_SECOND);
        for (unsigned core = 0; core < rig->config.cores; core++)
            tg_processor_pulse(rig->cores[core].assembly.processor);
    }
}

void rig_trickle(test_rig *rig)
{
    (void)rig_publish_to(rig, rig->entity, MESSAGES_MAX - 1, 16);
    rig_pulse(rig, 1);
}

void rig_drain(test_rig *rig, uint64_t limit_ns)
{
    RIG_RUN_UNTIL(rig, count_stored(rig) == 0, limit_ns);
    for (size_t number = 0; number < rig->message_count; number++) {
        const rig_message *message = &rig->messages[number];
        cr_assert(message->handled > 0 || message->dead, "message %zu was lost", number);
    }
    cr_assert_eq(rig->order_violations, 0);
}

void rig_stop(test_rig *rig)
{
    rig_run(rig, 0);
    atomic_store(&rig->team->stopping, true);
    tg_team_announce(rig->team);
    for (unsigned core = 0; core < rig->config.cores; core++)
        RIG_RUN_UNTIL(rig, rig->cores[core].stopped,
                      rig->options->policy.stop_timeout_ns + 3 * TG_SECOND);
}

static void end_process(test_rig *rig)
{
    rig_stop(rig);
    for (unsigned index = 0; index < rig->config.cores; index++) {
        test_worker *core = &rig->cores[index];
        cr_assert(worker_accounts_balance(core));
        worker_end(core);
        wire_fini(&core->wire);
        *core = (test_worker){0};
    }
    memory_inbox_free(rig->inbox);
    tg_team_free(rig->team);
}

void rig_restart(test_rig *rig)
{
    end_process(rig);
    make_process(rig);
}

void rig_free(test_rig *rig)
{
    end_process(rig);
    broker_free(rig->broker);
    tg_pipeline_fini(&rig->pipeline);
    tg_options_free(rig->options);
    cr_assert_eq(rig->time.sched.timers, 0, "a timer outlived its owner");
    tg_sched_fini(&rig->time.sched);
    tg_buf_fini(&rig->events);
    tg_buf_fini(&rig->story);
    free(rig->messages);
    free(rig->last_of_session);
    free(rig);
}

static size_t publish(test_rig *rig, broker_entity *entity, size_t session, tg_field_edit field,
                      size_t body_size)
{
    static const tg_message empty;
    const size_t number = rig->message_count++;
    cr_assert(number < MESSAGES_MAX);
    char *group = tg_format("s-%zu", session);
    char *body = tg_calloc(body_size, 1);
    char *id = tg_format("m-%zu", number);
    const tg_field_edit fields[] = {field,
                                    {TG_FIELD_GROUP_ID, tg_string_value(tg_bytes_of(group))},
                                    {TG_FIELD_MESSAGE_ID, tg_string_value(tg_bytes_of(id))}};
    const size_t field_count = field.field == TG_FIELD_MESSAGE_ID ? 2 : 3;
    const tg_map_edit entry = {TG_APPLICATION_PROPERTIES, "number", tg_long_value((int64_t)number)};
    tg_buf encoded = {0};
    tg_message_rewrite(&empty, &(tg_rewrite){fields, field_count, &entry, 1, {body, body_size}},
                       &encoded);
    if (rig->config.shape == RIG_SESSIONS) {
        rig->messages[number].previous = rig->last_of_session[session];
        rig->last_of_session[session] = number + 1;
    }
    tg_error error;
    if (!broker_publish(entity, tg_buf_bytes(&encoded), number, &error))
        cr_assert_fail("%s", error.text);
    tg_buf_fini(&encoded);
    free(body);
    free(group);
    free(id);
    return number;
}

size_t rig_publish_to(test_rig *rig, broker_entity *entity, size_t session, size_t body_size)
{
    return publish(rig, entity, session, (tg_field_edit){.field = TG_FIELD_SUBJECT}, body_size);
}

size_t rig_publish_as(test_rig *rig, broker_entity *entity, size_t session, tg_value id)
{
    return publish(rig, entity, session, (tg_field_edit){TG_FIELD_MESSAGE_ID, id}, 16);
}

size_t rig_publish_with(test_rig *rig, size_t session, tg_field_edit field)
{
    return publish(rig, rig->entity, session, field, 16);
}

size_t rig_publish(test_rig *rig, size_t count, size_t sessions)
{
    const size_t first = rig->message_count;
    for (size_t number = first; number < first + count; number++)
        (void)rig_publish_to(rig, rig->entity, number % TG_MAX(sessions, 1), 16);
    return first;
}

void rig_publish_file(broker_entity *entity, const char *path)
{
    char encoded[4096];
    FILE *file = fopen(path, "re");
    cr_assert(file, "%s", path);
    const size_t size = fread(encoded, 1, sizeof encoded, file);
    cr_assert(feof(file) && fclose(file) == 0);
    cr_assert(broker_publish(entity, (tg_bytes){encoded, size}, 0, NULL));
}

void rig_set_paused(test_rig *rig, bool paused)
{
    atomic_store(&rig->team->paused, paused);
    tg_team_announce(rig->team);
}

uint64_t rig_give_up(test_rig *rig, tg_selector selector, const char *text)
{
    return tg_team_give_up(rig->team, selector, text, rig->time.now_ns);
}

tg_status rig_kept(test_rig *rig)
{
    tg_status status = {0};
    tg_register_summarize(rig->team->kept, &status, rig->time.now_ns);
    return status;
}

uint64_t rig_copies(const test_rig *rig)
{
    uint64_t copies = 0;
    for (unsigned core = 0; core < rig->config.cores; core++)
        copies += rig->team->seats[core].stats.fates[TG_FATE_RESCHEDULED];
    return copies;
}

tg_circuit rig_circuit(test_rig *rig)
{
    return tg_breaker_state(rig->team->breaker, rig->time.now_ns);
}

const broker_stats *rig_broker_stats(const test_rig *rig)
{
    return broker_entity_stats(rig->entity);
}

uint32_t rig_highest_delivery_count(const test_rig *rig)
{
    uint32_t highest = 0;
    for (size_t number = 0; number < rig->message_count; number++)
        highest = TG_MAX(highest, rig->messages[number].highest_delivery_count);
    return highest;
}

uint64_t rig_locks_lost(const test_rig *rig)
{
    uint64_t lost = 0;
    for (unsigned core = 0; core < rig->config.cores; core++)
        lost += rig->team->seats[core].stats.locks_lost;
    return lost;
}

bool rig_logged(const test_rig *rig, const char *event)
{
    char word[80];
    (void)snprintf(word, sizeof word, " %s ", event);
    return strstr(rig->events.data, word) != NULL;
}

size_t rig_story_count(const test_rig *rig, const char *text)
{
    size_t count = 0;
    for (const char *at = rig->story.data; (at = strstr(at, text)); at++)
        count++;
    return count;
}
