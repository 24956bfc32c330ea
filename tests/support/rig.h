/* Real processors against the bundled broker's core, on virtual time, with a scripted handler.
 * Messages are numbered from 0. Set RIG_LOG=1 in the environment to see the log. */
#ifndef TG_TEST_RIG_H
#define TG_TEST_RIG_H

#include "amqp/rewrite.h"
#include "support/memory_inbox.h"
#include "support/virtual_time.h"
#include "support/worker.h"

enum {
    RIG_CORES_MAX = 4,
    RIG_CALLS_KEPT = 8,
};

typedef struct test_rig test_rig;

typedef enum rig_shape {
    RIG_PLAIN,
    RIG_QUEUE,
    RIG_SUBSCRIPTION, /* beside a second subscription, "other" */
    RIG_SESSIONS,
    RIG_NIMBUS, /* the endpoint "billing" */
} rig_shape;

typedef struct rig_config {
    rig_shape shape;
    const char *options; /* "name=value name=value"; the source is added if it names none */
    unsigned cores;      /* 1 */
    broker_entity_config entity;
    broker_switches switches;
    unsigned rights;        /* all */
    uint64_t round_trip_ns; /* 200 us */
    uint64_t service_ns;    /* 1 ms; a message may have its own */
    bool run_inline;
    bool inbox; /* in memory, keeping ids for a day */
    /* The verdict, as a call ends. By default: `outage` if that is set, else retry for poison, else
     * complete. */
    tg_verdict (*answer)(test_rig *rig, tg_delivery *delivery, size_t number);
} rig_config;

typedef struct rig_message {
    bool poison;
    bool ignores_cancel; /* its calls take their whole time, even past the timeout */
    uint64_t service_ns;
    size_t previous; /* one more than the number of the message before it in its session */
    unsigned calls, handled;
    uint64_t called_ns[RIG_CALLS_KEPT];
    uint32_t last_attempt;
    bool dead;
    char reason[64];
    size_t description_length;
    uint32_t highest_delivery_count;
} rig_message;

struct test_rig {
    test_worker cores[RIG_CORES_MAX];
    rig_config config;
    virtual_time time;
    broker_key key;
    broker *broker;
    broker_entity *entity;
    tg_options *options;
    tg_pipeline pipeline;
    tg_team *team;
    memory_inbox *inbox;

    tg_verdict outage; /* what every call answers; TG_COMPLETE for none */
    bool heeds_cancel; /* calls yield to any cancellation, not only to a timeout or shutdown */

    rig_message *messages;
    size_t message_count;
    size_t *last_of_session;
    size_t handled, dead, failed_calls, order_violations;
    unsigned running, most_running, openings;
    tg_error refusal;
    bool prints_log;
    tg_buf events; /* of the log, each between spaces */
    tg_buf story;  /* its lines above the debug level, each as "\nEVENT: TEXT" */
};

/* The processors start with the first rig_run(), so the pipeline and the broker can be set up. */
test_rig *rig_new(rig_config config);

/* Stops the processors, and checks that every message they received is accounted for. */
void rig_free(test_rig *rig);

/* Message n goes to session n % `sessions`, where there are any. Returns the first number. */
size_t rig_publish(test_rig *rig, size_t count, size_t sessions);
size_t rig_publish_to(test_rig *rig, broker_entity *entity, size_t session, size_t body_size);

/* With an id of the test's choice, in place of "m-NUMBER". */
size_t rig_publish_as(test_rig *rig, broker_entity *entity, size_t session, tg_value id);

/* With a further field of the test's choice, such as a subject, which is its event type. */
size_t rig_publish_with(test_rig *rig, size_t session, tg_field_edit field);

/* The encoded message in a file, as number 0, which the test must have set aside for it. */
void rig_publish_file(broker_entity *entity, const char *path);

void rig_run(test_rig *rig, uint64_t span_ns);

/* Runs until the condition holds, and fails the test if `limit_ns` passes first. */
#define RIG_RUN_UNTIL(rig, condition, limit_ns)                                                    \
    for (const uint64_t end_ns = (rig)->time.now_ns + (limit_ns); !(condition);)                   \
    rig_step(rig, end_ns, #condition)
void rig_step(test_rig *rig, uint64_t end_ns, const char *waiting_for);

/* Publishes one healthy message, in a session of its own, and then runs rig_pulse() for a
 * second. */
void rig_trickle(test_rig *rig);
#define RIG_TRICKLE_UNTIL(rig, condition, limit_ns)                                                \
    for (const uint64_t end_ns = (rig)->time.now_ns + (limit_ns); !(condition); rig_trickle(rig))  \
    cr_assert_lt((rig)->time.now_ns, end_ns, "never: %s", #condition)

/* As rig_run(), with tg_processor_pulse() on each core after each second. */
void rig_pulse(test_rig *rig, unsigned seconds);

/* Until the broker has nothing left but dead letters. Checks that nothing was lost or reordered. */
void rig_drain(test_rig *rig, uint64_t limit_ns);

void rig_stop(test_rig *rig);

/* A clean stop. The next rig_run() starts a process that knows nothing of this one. */
void rig_restart(test_rig *rig);

void rig_set_paused(test_rig *rig, bool paused);
uint64_t rig_give_up(test_rig *rig, tg_selector selector, const char *text);

/* Only the fields about kept messages are set. */
tg_status rig_kept(test_rig *rig);

/* The copies that have taken a message's place, since the last restart. */
uint64_t rig_copies(const test_rig *rig);

tg_circuit rig_circuit(test_rig *rig);
const broker_stats *rig_broker_stats(const test_rig *rig);
uint32_t rig_highest_delivery_count(const test_rig *rig);
uint64_t rig_locks_lost(const test_rig *rig);
bool rig_logged(const test_rig *rig, const char *event);

/* How often the text occurs in `story`. */
size_t rig_story_count(const test_rig *rig, const char *text);

#endif
