/* NimBus's own .NET subscriber, as a rival for the endpoint. It is written from what NimBus
 * documents and does, and shares no code with src/nimbus.
 *
 * It works on the broker's store directly. Each message is one step, as .NET settles a message to
 * the end even while it stops. Each event that it republishes is a step too. */
#ifndef TG_SIM_DOTNET_H
#define TG_SIM_DOTNET_H

#include "broker/store.h"
#include "sim/world.h"

enum {
    DOTNET_RECEIVERS = 2,
    DOTNET_BATCH = 100,
};

typedef enum dotnet_fleet {
    DOTNET_MIGRATION,        /* .NET, then tripgate */
    DOTNET_ROLLBACK,         /* tripgate, then .NET */
    DOTNET_MIXED,            /* both, then tripgate */
    DOTNET_MIXED_THEN_ALONE, /* both, then .NET */
    DOTNET_FLEET_COUNT,
} dotnet_fleet;

/* A session's lock, which faults may end at any time. */
typedef struct dotnet_lock {
    broker_entity *entity;
    char session[16];
    uint64_t expires_ns; /* 0 if it holds none */
} dotnet_lock;

typedef struct sim_dotnet {
    sim_world *world;
    tg_random random;
    unsigned version; /* 3, or 4, which holds new events back until the parked ones have returned */
    dotnet_fleet fleet;
    bool is_running, has_handed_over;
    unsigned replays_to_hand_over;
    tg_timer hand_over;
    unsigned next_id;

    struct dotnet_receiver {
        struct sim_dotnet *owner;
        tg_timer step;
        dotnet_lock lock;
        uint64_t idle_ends_ns;
    } receivers[DOTNET_RECEIVERS];

    /* Its deferred processor, which serves one request at a time. */
    struct dotnet_drain {
        tg_timer step;
        broker_entity *requests;
        broker_rule_fn rule; /* that subscription's own */
        tg_buf request;      /* empty while it has none */
        dotnet_lock lock;
        broker_lock *batch[DOTNET_BATCH];
        size_t count, done;
        unsigned first_id; /* of the events that it republishes for this request */
        bool has_waited;
    } drain;
} sim_dotnet;

/* dotnet_fleet.c */

/* Before the world starts. Most NimBus runs get a rival, and the others none. */
void sim_dotnet_plan(sim_world *world);
/* Once it has a broker. */
void sim_dotnet_start(sim_world *world);
/* Whether a process of tripgate's may start now. */
bool sim_dotnet_admits_tripgate(const sim_world *world);
void sim_dotnet_note_event(sim_world *world, const broker_event *event);
/* Leaves the endpoint to one kind of subscriber, if need be after a last wait for a replay. */
void sim_dotnet_await_hand_over(sim_world *world);
void sim_dotnet_stop(sim_world *world);

/* False if somebody else has the session. */
bool dotnet_lock_take(dotnet_lock *lock, tg_bytes session_id);
/* Renews the lock. NULL if it has been lost. */
broker_session *dotnet_lock_keep(dotnet_lock *lock);
void dotnet_lock_release(dotnet_lock *lock);
uint64_t dotnet_round_trip_ns(sim_dotnet *self);

/* dotnet_handler.c: handles and settles the first message of a session that it holds */

void dotnet_handle(sim_dotnet *self, broker_message *stored);
/* Sends a changed copy of a message to the endpoint's topic, under a new id. */
void dotnet_send(sim_dotnet *self, const tg_message *message, const tg_map_edit *edits,
                 size_t count);

/* dotnet_drain.c */

void dotnet_drain_init(sim_dotnet *self);
void dotnet_drain_wake(sim_dotnet *self);
/* Its request goes back to the broker. */
void dotnet_drain_stop(sim_dotnet *self);

static inline tg_map_edit dotnet_text(const char *name, tg_bytes text)
{
    return (tg_map_edit){TG_APPLICATION_PROPERTIES, name,
                         text.data ? tg_string_value(text) : (tg_value){0}};
}

#endif
