/* One simulated run: a broker, receiver processes of several cores, the handler's dependency, and
 * the checkers' records, all on one virtual clock and drawn from one seed.
 *
 * The receiver is a black box. The checkers see the broker's events, the handler's calls and the
 * circuit's transitions, and judge them by what only the world knows: each message's nature, and
 * what each fault touched. */
#ifndef TG_SIM_WORLD_H
#define TG_SIM_WORLD_H

#include "sim/plan.h"
#include "sim/report.h"
#include "support/memory_inbox.h"
#include "support/virtual_time.h"
#include "support/worker.h"

enum {
    SIM_SOURCES_MAX = 3,
    SIM_ENVELOPE_MAX = 600, /* what a message has beside its body, as a copy */
    SIM_KINDS = 4,          /* two sources, each with and without the victims' trait */
};

/* The tag of a NimBus ProcessDeferredRequest or ContinuationRequest, which is no copy of any
 * message. */
#define SIM_DRAIN_REQUEST UINT64_MAX

typedef tg_policy sim_settings;
typedef struct sim_world sim_world;
typedef struct sim_process sim_process;

/* A message as its sender means it. */
typedef struct sim_label {
    sim_nature nature;
    unsigned session, source;
    bool is_victim; /* of partial outages */
} sim_label;

/* What the checkers know of one message, over all its copies and deliveries. */
typedef struct sim_message {
    unsigned number;
    sim_label label;
    unsigned kind;                /* as far as the receiver is told */
    struct sim_message *previous; /* in its session */
    uint64_t published_ns, resolved_ns;

    /* From the broker. */
    unsigned stored, fanned_out, deliveries, replies;
    bool dead;
    bool lock_ran_out; /* and it has not been delivered since */
    tg_list leases;
    unsigned faults;  /* that touched a delivery of it */
    unsigned lessons; /* releases that showed a process that this broker charges for them */
    unsigned let_go_unreplied; /* times, at a stop or as worn, while sim_is_reply_refused() */
    bool is_worn_by_faults;    /* or by stops or overflows */
    uint64_t missed_copy_ns;   /* when it was worn, and a copy could have saved it; or 0 */

    /* From its handler. */
    unsigned calls, handled;
    unsigned shared_calls; /* see sim_call */
    unsigned failures;     /* calls that neither succeeded nor were cancelled */
    unsigned retries;      /* those of them that drew "retry" */
    bool refused;          /* with an explicit "dead-letter" */
    bool got_4xx;
    bool overtaken; /* in its session */
    uint64_t first_failed_ns, last_failed_ns;
    unsigned failed_in, failures_there; /* the latest process to see it fail, from 1 */

    /* NimBus. */
    unsigned parked; /* of those stored */
    bool awaits_operator;
    bool skipped;  /* by the operator */
    bool reported; /* to the Resolver, as anything but failed or deferred */
    struct sim_message *next_for_operator;
    /* Its place among all that were parked, from 1: as of its first parking or .NET's latest. */
    unsigned numbered_as;
    bool was_numbered_by_dotnet, was_passed_by_dotnet;
} sim_message;

typedef enum sim_answer {
    SIM_OK,
    SIM_500,
    SIM_503,
    SIM_429,
    SIM_400,
    SIM_SILENCE,
    SIM_ERRATIC, /* of an outage: any of the above, call by call */
    SIM_CUT_OFF, /* by the service's death */
    SIM_VERDICT, /* an explicit "dead-letter" */
    SIM_YIELDED, /* to a cancellation other than the timeout */
} sim_answer;

typedef struct sim_outage {
    sim_answer answer; /* SIM_OK while there is none */
    unsigned percent;  /* of calls */
    bool victims_only;
} sim_outage;

typedef struct sim_core {
    test_worker worker;
    tg_sched sched;
    sim_process *process;
    uint64_t frozen_until_ns;
    tg_list leases;
    unsigned running;
    unsigned successes;     /* since it was last held back by the circuit or by an operator */
    uint64_t idle_since_ns; /* with a free slot and waiting work; or 0 */
    uint64_t overflowed_ns; /* when its log last said that a message did not fit */
} sim_core;

/* A batch has one for each of its messages. The first leads: it has the slot and the timer. */
typedef struct sim_call {
    tg_list node, unheard_node;
    sim_core *core;
    tg_delivery *delivery, *whole; /* its message's, and the one that the handler was given */
    struct sim_call *leader, *next;
    sim_message *message;
    tg_timer timer;
    sim_answer answer;
    uint64_t began_ns, epoch;
    unsigned delivery_number; /* of its message */
    tg_circuit circuit;       /* as it began */
    bool is_first, is_deaf, timed_out;
    bool is_shared; /* it has failed along with others, which says nothing about its message */
} sim_call;

/* The different messages of a kind that have failed since its last success. */
typedef struct sim_streak {
    unsigned messages;
    uint64_t began_ns, grew_ns;
    uint64_t down_ns; /* when another kind had shown that it works; or 0 */
    bool was_down;
} sim_streak;

typedef struct sim_budget {
    double saved;
    uint64_t earned_ns;
    sim_streak kinds[SIM_KINDS];
} sim_budget;

struct sim_process {
    sim_core cores[SIM_CORES_MAX];
    sim_world *world;
    tg_list node;
    unsigned number;
    tg_pipeline pipeline;
    tg_team *team;
    memory_inbox *inbox;
    tg_list neighbours; /* see neighbours.c */
    bool crashed;       /* nothing that it still does has any effect */
    tg_error refusal;
    uint64_t stop_timeout_ends_ns; /* 0 before a stop, and TG_NEVER once it is over */
    unsigned cores_running;
    size_t calls_begun;
    uint64_t began_ns[4096]; /* of the latest, which are more than any rate allows in a second */
    tg_timer successor;
    tg_list calls;         /* running */
    tg_list unheard_calls; /* until the receiver has their verdicts, and cancels them no more */

    /* The checkers' view of its breaker. */
    tg_circuit circuit;
    uint64_t epoch, since_ns;
    uint64_t left_closed_ns;
    unsigned good_probes; /* since it was last closed */
    unsigned bad_probes;  /* since the last transition */
    uint32_t most_slots;
    sim_budget budget;
};

struct sim_world {
    sim_request request;
    const char *story; /* or NULL */
    sim_report *report;
    tg_random random;
    sim_plan plan;
    tg_options *options;
    const sim_settings *settings;
    virtual_time time;       /* its scheduler has the broker, the dependency and the faults */
    int64_t clock_error_ns;  /* of the receivers' wall clock */
    uint64_t clock_steps_ns; /* all its errors so far, added up */

    broker_key key;
    broker *broker;
    broker_entity *sources[SIM_SOURCES_MAX], *entrance, *bystander, *dead_letters, *replies;
    unsigned source_count;
    struct sim_neighbourhood *neighbourhood;
    tg_list processes, ended_processes;
    unsigned processes_started, processes_due;

    sim_outage outage;
    uint64_t outage_began_ns, outage_ended_ns; /* the first one's start, and the last one's end */
    uint64_t killed_until_ns;
    tg_list faults;   /* to come, or not over yet */
    tg_list armed;    /* those that strike within a few steps */
    bool unreachable; /* dials fail */
    bool has_refused_writes;
    bool has_lied;             /* about when a lock ends */
    bool has_touched_links;    /* by any fault */
    uint64_t writes_resume_ns; /* the broker may refuse or delay copies until then */
    tg_buf taints;             /* see leases.c */
    tg_buf history;            /* see edges.c */

    sim_message **messages;
    unsigned message_count;
    sim_message **last_of_session;
    sim_message *for_operator;
    struct sim_dotnet *dotnet; /* or NULL */
    unsigned numberings;
    uint64_t scheduled; /* messages, in all entities */
    unsigned failing;   /* messages that have failed and are not resolved */

    /* See check_progress.c. */
    uint64_t calm_ns; /* from when no fault explains a wait */
    uint64_t work_ns;
    unsigned breaks, suspects;
    uint64_t next_audit_ns;
    bool is_jammed;

    uint64_t steps, steps_without_time;
    uint64_t digest; /* of everything that happened */
};

static inline bool sim_is_healthy(const sim_message *message)
{
    return message->label.nature < SIM_INVALID;
}

static inline bool sim_is_poison(const sim_message *message)
{
    return message->label.nature >= SIM_POISON;
}

static inline bool sim_is_completed_by_handler(const sim_message *message)
{
    return message->label.nature != SIM_UNWANTED && message->label.nature != SIM_HANDED_OFF;
}

static inline bool sim_is_resolved(const sim_message *message)
{
    return message->handled > 0 || message->dead || message->skipped;
}

static inline bool sim_is_reply_refused(const sim_world *world, const sim_message *message)
{
    return world->plan.replies && (world->has_refused_writes || message->faults > 0) &&
           message->handled > 0 && message->replies == 0;
}

/* Leaving out the stray parked copy of a NimBus event that has been resolved. */
static inline bool sim_is_stored_poison(const sim_message *message)
{
    return sim_is_poison(message) &&
           message->stored > (sim_is_resolved(message) ? message->parked : 0);
}

static inline double sim_seconds(uint64_t span_ns)
{
    return (double)span_ns / (double)TG_SECOND;
}

/* The manual promises a copy only for a message of up to an eighth of a core's buffer. */
static inline bool sim_can_copy(const sim_world *world)
{
    const uint64_t share = world->settings->max_buffer / world->plan.cores;
    return world->plan.can_copy && world->plan.body_size + SIM_ENVELOPE_MAX <= share / 8;
}

/* The longest that the receiver takes to answer the broker and hear back, when nothing is wrong. */
static inline uint64_t sim_round_trip_ns(const sim_world *world)
{
    const sim_plan *plan = &world->plan;
    return 2 * (plan->one_way_ns + plan->jitter_ns) + plan->mail_delay_ns;
}

/* world.c */

void sim_world_init(sim_world *world, const sim_request *request, sim_report *report);
/* Once the plan is made. */
void sim_world_start(sim_world *world);
/* Runs one turn, or else lets time pass until `end_ns`. */
void sim_step(sim_world *world, uint64_t end_ns);
void sim_pass(sim_world *world, uint64_t span_ns);
/* Until nothing is stored but poison, and what waits behind it in a session. */
void sim_drain(sim_world *world);
/* Stops all processes but `spared` of them. */
void sim_stop(sim_world *world, unsigned spared);
void sim_world_end(sim_world *world);

/* A broken check ends a seed. A story goes on, for the sake of its figures, unless it cannot. */
#define SIM_CHECK(world, holds, checker, ...)                                                      \
    (TG_LIKELY(holds) ? (void)0 : sim_fail(world, !(world)->story, checker, __VA_ARGS__))
#define SIM_REQUIRE(world, holds, checker, ...)                                                    \
    (TG_LIKELY(holds) ? (void)0 : sim_fail(world, true, checker, __VA_ARGS__))
TG_PRINTF(4)
void sim_fail(const sim_world *world, bool is_fatal, const char *checker, const char *format, ...);
TG_PRINTF(2) void sim_trace(const sim_world *world, const char *format, ...);
void sim_digest(sim_world *world, uint64_t fact);
/* Counts it, and returns whether it is one. */
bool sim_excuse_use(const sim_world *world, const sim_message *message, sim_excuse excuse);

/* traffic.c */

void sim_broker_start(sim_world *world);
void sim_publish(sim_world *world, sim_label label);
void sim_publish_drawn(sim_world *world, unsigned count);
/* One that waits behind no message of the storm. */
void sim_publish_fresh(sim_world *world, unsigned kind, sim_nature nature);
sim_message *sim_message_of(const sim_world *world, const tg_message *message);
const char *sim_event_type(const sim_world *world, const sim_message *message);
const char *sim_tenant(const sim_message *message);
/* Call it after setting what resolves the message. */
void sim_note_resolved(sim_world *world, sim_message *message);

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
void sim_process_pause(sim_process *process, bool paused);
void sim_process_turn(sim_process *process, sim_core *core);
void sim_process_free(sim_process *process);

/* dependency.c */

void sim_dependency_install(sim_process *process);
void sim_set_outage(sim_world *world, sim_outage outage);
const char *sim_answer_name(sim_answer answer);

/* faults.c */

void sim_faults_plan(sim_world *world);
/* Between turns, and within one at each handler call. */
void sim_faults_step(sim_world *world, bool within_turn);
void sim_cut_connection(sim_core *core);

/* leases.c: who holds which delivery, and which faults touched it */

void sim_lease_begin(sim_world *world, sim_message *message, const broker_event *event);
void sim_lease_note_copy(const sim_world *world, sim_message *message);
/* The message leaves or is put back. Checks any charge. */
void sim_lease_end(sim_world *world, sim_message *message, const broker_event *event);
/* A fault touches what the core holds, and what it is sent during `span_ns`: on its present
 * connection, or on any. */
void sim_touch_connection(sim_core *core, uint64_t span_ns);
void sim_touch_core(sim_core *core, uint64_t span_ns, sim_excuse excuse);
void sim_touch_all(sim_world *world, uint64_t span_ns);
/* What is held from the entity, or may be on its way there as a copy. NULL is any entity. */
void sim_touch_entity(sim_world *world, const broker_entity *entity);
/* The message, and all of its session. */
void sim_touch_message(sim_core *core, const sim_message *message);
bool sim_holds_untried(const sim_core *core);
/* Whether messages, failing ones among them, take much of the core's share of `max-buffer`. */
bool sim_is_full_of_failures(const sim_core *core);
void sim_leases_free(sim_core *core);

/* edges.c */

void sim_check_budget(const sim_call *call);
void sim_check_pause(const sim_process *process);
void sim_record_call(const sim_call *call);
void sim_record_hearing(const sim_call *call);
void sim_record_opening(const sim_process *process);
/* The receiver is done with a message that it has not handled. */
void sim_check_given_up(sim_world *world, const sim_message *message, tg_bytes how);

/* check_broker.c */

void sim_check_event(void *context, const broker_event *event);
void sim_check_end(const sim_world *world);

/* check_calls.c */

void sim_check_call(sim_call *call);
/* Why `later` may be called while `earlier`, of its session, is unresolved. */
sim_excuse sim_excuse_overtaking(const sim_message *earlier, const sim_message *later);
/* `guards_order` is whether that version holds new events back until parked ones have returned. */
void sim_check_dotnet_call(const sim_world *world, const sim_message *event, bool guards_order);
void sim_note_finish(const sim_call *call);
void sim_check_transition(const tg_transition *transition, void *context);
void sim_check_memory(const sim_core *core);

/* check_progress.c */

/* A fault explains waiting for `span_ns`, and then for as long as recovering from it may take. */
void sim_allow_delay(sim_world *world, uint64_t span_ns, bool touches_links);
void sim_allow_for(sim_world *world, const sim_message *message);
/* Before time passes. */
void sim_check_progress(sim_world *world);
/* Whether it must leave with no help from other traffic, and has not. */
bool sim_is_due(const sim_world *world, const sim_message *message);
/* How long poison may stay, among healthy traffic of its kind, with none of it leaving. */
uint64_t sim_poison_bound_ns(const sim_world *world);
/* Whether a full buffer has rightly stopped a core, so that `max-buffer` has to be raised. */
bool sim_excuse_jam(sim_world *world, const sim_message *waiting);

#endif
