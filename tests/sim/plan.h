/* Everything about a run that is fixed before it starts: drawn from its seed, or set by a story. */
#ifndef TG_SIM_PLAN_H
#define TG_SIM_PLAN_H

#include "broker/broker.h"

#define SIM_HOUR (60 * TG_MINUTE)
enum {
    SIM_CORES_MAX = 4
};

typedef enum sim_shape {
    SIM_PLAIN,
    SIM_QUEUE,
    SIM_SUBSCRIPTION, /* beside a second one, which nobody reads */
    SIM_SESSIONS,
    SIM_NIMBUS,
    SIM_SHAPE_COUNT,
} sim_shape;

typedef enum sim_nature {
    SIM_HEALTHY,
    SIM_SLOW,     /* takes most of the handler timeout */
    SIM_FLAKY,    /* its first call fails */
    SIM_HANGS,    /* its first call never answers */
    SIM_DEAF,     /* its first call hangs, and ignores being cancelled */
    SIM_UNWANTED, /* its handler says "discard" */
    SIM_HANDED_OFF,
    /* Those above are healthy. The rest can never succeed. */
    SIM_INVALID,   /* its handler says "dead-letter" */
    SIM_MALFORMED, /* it is no AMQP message */
    /* From here on, only other messages' successes tell it from an outage. */
    SIM_POISON,   /* every call fails */
    SIM_REJECTED, /* every call gets a bare 4xx */
    SIM_KILLER,   /* every call kills the service */
    SIM_NATURE_COUNT,
} sim_nature;

/* What sets the victims of a partial outage apart. All but the first make them a kind. */
typedef enum sim_trait {
    SIM_UNDECLARED_TENANT,
    SIM_DECLARED_TENANT,
    SIM_EVENT_TYPE,
    SIM_SOURCE,
    SIM_TRAIT_COUNT,
} sim_trait;

typedef struct sim_plan {
    sim_shape shape;
    tg_buf options; /* "name=value name=value" */
    unsigned cores, processes;
    bool second_source, inbox, session_state, observed;
    unsigned sessions; /* 0 if the shape has none */
    bool named_sessions;
    bool can_copy; /* every source has a queue that takes the receiver's copies */

    broker_entity_config entity;
    broker_switches switches;
    unsigned rights;
    int64_t skew_ms;
    uint64_t one_way_ns, jitter_ns, mail_delay_ns;
    unsigned split_percent;

    bool runs_inline, heeds_pause;
    bool names_exceptions; /* in a batch, rather than fail it as a whole */
    bool replies;          /* to each message that it completes */
    uint64_t least_service_ns, service_ns;
    unsigned straggler_percent; /* of calls, which take up to most of the handler timeout */
    unsigned messages;
    size_t body_size;
    uint64_t ttl_ns;      /* of each message; 0 is none */
    unsigned odd_percent; /* of messages that are not simply healthy */
    uint32_t natures;     /* a bit for each that those may have */
    sim_trait trait;
    unsigned victim_permille;
    unsigned burst;     /* poison messages in a row */
    unsigned trickle;   /* messages that come one at a time, all through the storm */
    bool ends_in_surge; /* of slow calls, which must fill the slots */

    uint64_t storm_ns; /* faults begin within this time */
    unsigned faults;
    uint32_t fault_kinds; /* a bit for each kind that may happen */
    bool spares_broker;   /* no fault touches a link, so nothing excuses a charge or a duplicate */
    uint64_t long_outage_ns;
    unsigned restart_loop; /* restarts or cut connections in a row, during one outage */
} sim_plan;

sim_plan sim_plan_draw(tg_random *random);
void sim_plan_draw_calls(sim_plan *plan, uint64_t seed);
void sim_plan_print(const sim_plan *plan);
void sim_plan_fini(sim_plan *plan);

const char *sim_shape_name(sim_shape shape);
const char *sim_nature_name(sim_nature nature);

static inline bool sim_chance(tg_random *random, unsigned percent)
{
    return tg_random_below(random, 100) < percent;
}

/* Every order of magnitude between the two is as likely as any other. */
uint64_t sim_between(tg_random *random, uint64_t least, uint64_t most);

#endif
