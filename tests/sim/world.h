/* One simulated run: a broker, receiver processes of several cores, the handler's dependency, and
 * the checkers' records, all on one virtual clock and drawn from one seed. */
#ifndef TG_SIM_WORLD_H
#define TG_SIM_WORLD_H

#include "sim/plan.h"
#include "support/memory_inbox.h"
#include "support/virtual_time.h"
#include "support/worker.h"

enum {
    SIM_MESSAGES_MAX = 8192,
    SIM_SOURCES_MAX = 3,
    SIM_PROCESSORS_MAX = 64,
};

typedef struct sim_world sim_world;
typedef struct sim_process sim_process;

/* What the checkers know of one message, over all its copies and deliveries. */
typedef struct sim_message {
    sim_nature nature;
    unsigned session;
    struct sim_message *previous; /* in its session */

    /* From the broker. */
    unsigned stored, locked, fanned_out;
    bool dead;
    bool lock_ran_out;   /* and it has not been delivered since */
    bool was_taken_back; /* so the receiver may have forgotten its latest failures */
    bool was_charged;    /* for a delivery that a fault spoiled */

    /* From its handler. */
    unsigned calls, handled;
    bool refused;      /* with the verdict "dead-letter" */
    unsigned attempts; /* that may have been spent */
    uint64_t first_failed_ns;
    uint64_t first_failure, last_failure; /* moments */
    uint64_t failed_in;                   /* a bit for each process */
    bool exhausted;                       /* the rules allow "MaxRetriesExceeded" */

    /* NimBus. */
    unsigned parked; /* of those stored */
    bool awaits_operator;
    bool skipped;  /* by the operator */
    bool reported; /* to the Resolver, as anything but failed or deferred */
    struct sim_message *next_for_operator;
} sim_message;

typedef struct sim_call {
    tg_list node;
    sim_process *process;
    tg_delivery *delivery;
    sim_message *message;
    tg_timer timer;
    tg_verdict verdict;
    uint64_t epoch;
    tg_circuit circuit; /* as it began */
    bool began_in_outage, finished, timed_out;
} sim_call;

typedef struct sim_core {
    test_worker worker;
    tg_sched sched;
    uint64_t frozen_until_ns;
} sim_core;

struct sim_process {
    sim_core cores[SIM_CORES_MAX];
    sim_world *world;
    tg_list node;
    unsigned number;
    tg_pipeline pipeline;
    tg_team *team;
    memory_inbox *inbox;
    bool crashed; /* nothing that it still does has any effect */
    tg_error refusal;
    uint64_t stop_timeout_ends_ns;
    unsigned cores_running;
    tg_timer successor;
    tg_list calls; /* until the processor has their verdicts */

    /* The checkers' view of its breaker. */
    tg_circuit circuit;
    uint64_t epoch, since_ns;
    unsigned good_probes;
    unsigned bad_probes,
        spoiled_probes;    /* since the last transition; the latter end a run of good ones */
    uint64_t last_success; /* a moment */
    const sim_message *first_to_fail; /* since then */
    bool several_failed;
    uint32_t most_slots;
    unsigned openings;
};

typedef enum sim_outage {
    SIM_UP,
    SIM_FAILING,
    SIM_REFUSING,
    SIM_HANGING,
    SIM_THROTTLING,
    SIM_ERRATIC, /* any of the above, call by call */
} sim_outage;

struct sim_world {
    uint64_t seed;
    bool verbose;
    tg_random random;
    sim_plan plan;
    tg_options *options;
    virtual_time time;        /* its scheduler has the broker, the dependency and the faults */
    int64_t clock_error_ns;   /* of the receivers' wall clock */
    uint64_t latest_clock_ns; /* the furthest ahead that it has been, on the true clock */

    broker_key key;
    broker *broker;
    broker_entity *sources[SIM_SOURCES_MAX], *entrance, *bystander, *dead_letters;
    unsigned source_count;
    tg_list processes, ended_processes;
    unsigned processes_started, processes_due;

    sim_outage outage;
    tg_list faults;   /* to come, or not over yet */
    tg_list armed;    /* those that strike within a few steps */
    bool unreachable; /* dials fail */
    bool has_refused_writes;
    uint64_t overflowed_ns;    /* when a message last went back as it did not fit */
    uint64_t shed_unlinked_ns; /* when a shed message last had no link to go back on */
    uint32_t most_shed;        /* on one core */
    bool has_lied;             /* about when a lock ends */
    uint64_t disturbed_until_ns;

    sim_message *messages;
    unsigned message_count;
    sim_message **last_of_session;
    sim_message *for_operator;
    uint64_t scheduled;               /* messages, in all entities */
    uint64_t moment;                  /* orders what happens at the same time */
    const sim_message *first_to_fail; /* since the last success in any process */
    bool several_failed;
    uint64_t progress_ns;
    uint64_t steps, steps_without_time;
    uint64_t digest; /* of everything that happened */
};

typedef struct sim_totals {
    uint64_t runs, steps, seconds, messages, calls, openings, crashes, digest;
} sim_totals;

static inline bool sim_is_resolved(const sim_message *message)
{
    return message->handled > 0 || message->dead || message->skipped;
}

/* world.c */

/* Adds to `totals`. A broken rule ends the program, with a report. */
void sim_run(uint64_t seed, bool verbose, sim_totals *totals);

#define SIM_CHECK(world, holds, checker, ...)                                                      \
    (TG_LIKELY(holds) ? (void)0 : sim_fail(world, checker, __VA_ARGS__))
TG_PRINTF(3)
_Noreturn void sim_fail(const sim_world *world, const char *checker, const char *format, ...);
TG_PRINTF(2) void sim_trace(const sim_world *world, const char *format, ...);
void sim_digest(sim_world *world, uint64_t fact);

/* Whether a fault of the broker, the network or the process may still be having its effects. */
static inline bool sim_is_disturbed(const sim_world *world)
{
    return world->time.now_ns < world->disturbed_until_ns;
}

static inline unsigned sim_number(const sim_world *world, const sim_message *message)
{
    return (unsigned)(message - world->messages);
}

/* traffic.c */

void sim_broker_start(sim_world *world);
void sim_publish(sim_world *world, unsigned count);
/* Healthy messages that wait behind no other. */
void sim_publish_fresh(sim_world *world, unsigned count);
sim_message *sim_message_of(const sim_world *world, const tg_message *message);

/* nimbus.c */

void sim_nimbus_start(sim_world *world);
void sim_nimbus_send(const sim_world *world, const sim_message *event, const char *type);
/* Whether the event, of which only parked copies are left, if any, is left to the operator. */
bool sim_nimbus_check_departure(sim_world *world, sim_message *event);
void sim_operator_step(sim_world *world);

/* process.c */

void sim_process_start(sim_world *world);
/* Both start another in its place after `gap_ns`, unless that is TG_NEVER. */
void sim_process_stop(sim_process *process, uint64_t gap_ns);
void sim_process_crash(sim_process *process, uint64_t gap_ns);
void sim_process_turn(sim_process *process, sim_core *core);
/* Does what the manual advises where a full buffer is not looked past: raises `max-buffer`. False
 * if no core is in that plight. */
bool sim_enlarge_buffers(sim_world *world);
void sim_process_free(sim_process *process);

/* dependency.c */

void sim_dependency_install(sim_process *process);

/* faults.c */

void sim_faults_plan(sim_world *world);
/* Between turns, and within one at each handler call. */
void sim_faults_step(sim_world *world, bool within_turn);
void sim_disturb(sim_world *world, uint64_t span_ns);

/* check_broker.c */

void sim_check_event(void *context, const broker_event *event);
void sim_check_end(const sim_world *world);
/* The receiver may be done with it, though it was not handled. */
bool sim_may_dead_letter(const sim_world *world, const sim_message *message);

/* check_calls.c */

void sim_check_call(sim_call *call);
void sim_note_timeout(sim_call *call);
void sim_note_finish(sim_call *call);
/* The processor has the verdict. */
void sim_note_verdict(const sim_call *call, tg_verdict verdict);
void sim_check_transition(const tg_transition *transition, void *context);
void sim_check_memory(const sim_process *process, const sim_core *core);

#endif
