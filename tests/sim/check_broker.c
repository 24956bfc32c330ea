/* The checkers that watch the broker: what becomes of each message, and what that costs it. */
#include "sim/world.h"

bool sim_may_dead_letter(const sim_world *world, const sim_message *message)
{
    const uint64_t limit_ns = world->options->policy.give_up_after_ns;
    const uint64_t failing_ns = world->time.now_ns - message->first_failed_ns + TG_MILLISECOND;
    const bool gave_up = limit_ns != 0 && message->first_failed_ns != 0 &&
                         (failing_ns >= limit_ns || world->latest_clock_ns != 0);
    return message->nature == SIM_MALFORMED || message->refused || message->exhausted || gave_up;
}

static void check_dead_letter(sim_world *world, sim_message *message, tg_bytes reason)
{
    const unsigned number = sim_number(world, message);
    if (tg_bytes_is(reason, "MaxDeliveryCountExceeded") || tg_bytes_is(reason, "delivery_limit"))
        SIM_CHECK(world, message->was_charged, "dead letter",
                  "message %u ran out of deliveries, and no fault took any", number);
    else
        SIM_CHECK(world, sim_may_dead_letter(world, message), "dead letter",
                  "message %u is dead-lettered against the rules, after %u attempts (%.*s)", number,
                  message->attempts, TG_BYTES_ARGS(reason));
    message->dead = true;
}

/* The two costs that a full buffer may have, each just after its cause. */
static bool is_price_of_room(const sim_world *world, broker_fate fate)
{
    const sim_plan *plan = &world->plan;
    const uint64_t cause_ns =
        fate == BROKER_RELEASED ? world->overflowed_ns : world->shed_unlinked_ns;
    const uint64_t within_ns = fate == BROKER_RELEASED
                                   ? 4 * (plan->one_way_ns + plan->jitter_ns) + 50 * TG_MILLISECOND
                                   : plan->entity.lock_duration_ns + 15 * TG_SECOND;
    return cause_ns != 0 && world->time.now_ns <= cause_ns + within_ns;
}

/* Outages, pauses and orderly stops must cost a message none of its deliveries. */
static void check_return(sim_world *world, sim_message *message, broker_fate fate)
{
    const bool is_plain = world->plan.shape == SIM_PLAIN;
    const bool costs = (is_plain || fate == BROKER_LOCK_EXPIRED) && !is_price_of_room(world, fate);
    SIM_CHECK(world, fate != BROKER_ABANDONED && (!costs || sim_is_disturbed(world)),
              "free hand-back", "message %u is charged a delivery (%s), and no fault explains it",
              sim_number(world, message), broker_fate_name(fate));
    /* Each process has to find out for itself that this broker charges for a hand-back. */
    const broker_switches *switches = &world->plan.switches;
    message->was_charged |=
        sim_is_disturbed(world) || (world->processes_started > 1 &&
                                    (switches->release_counts || switches->session_close_counts));
    message->was_taken_back |= fate != BROKER_RELEASED || sim_is_disturbed(world);
    message->lock_ran_out = fate == BROKER_LOCK_EXPIRED;
    message->locked--;
}

static bool is_parking(const sim_world *world, const broker_event *event)
{
    return world->plan.shape == SIM_NIMBUS && event->entity != world->sources[0];
}

static void check_departure(sim_world *world, sim_message *message, const broker_event *event)
{
    const unsigned number = sim_number(world, message);
    message->locked -= event->message->state == BROKER_STATE_LOCKED;
    message->stored--;
    message->parked -= is_parking(world, event);
    const bool is_for_operator = world->plan.shape == SIM_NIMBUS &&
                                 message->stored == message->parked &&
                                 sim_nimbus_check_departure(world, message);
    if (message->stored > 0 || is_for_operator)
        return;
    SIM_CHECK(world, sim_is_resolved(message),
              event->fate == BROKER_COMPLETED && message->last_failure == 0 ? "unhandled" : "loss",
              "the last copy of message %u is %s, and it was neither handled nor dead-lettered",
              number, broker_fate_name(event->fate));
    world->progress_ns = TG_MAX(world->progress_ns, world->time.now_ns);
}

static uint64_t count_scheduled(const sim_world *world)
{
    uint64_t scheduled = 0;
    for (const broker_entity *entity = NULL; (entity = broker_next_entity(world->broker, entity));)
        scheduled += broker_entity_stats(entity)->scheduled;
    return scheduled;
}

static bool is_source(const sim_world *world, const broker_entity *entity)
{
    for (unsigned i = 0; i < world->source_count; i++) {
        if (world->sources[i] == entity)
            return true;
    }
    return false;
}

static void check_in_source(sim_world *world, sim_message *message, const broker_event *event)
{
    switch (event->fate) {
    case BROKER_ENQUEUED:
        message->parked += is_parking(world, event);
        if (count_scheduled(world) < world->scheduled)
            world->scheduled--; /* it is the one that fell due */
        else
            message->stored++;
        break;
    case BROKER_DELIVERED:
        message->locked++;
        message->lock_ran_out = false;
        break;
    case BROKER_RELEASED:
    case BROKER_ABANDONED:
    case BROKER_LOCK_EXPIRED:
    case BROKER_RETURNED:
        check_return(world, message, event->fate);
        break;
    case BROKER_DEAD_LETTERED:
        check_dead_letter(world, message, event->reason);
        check_departure(world, message, event);
        break;
    case BROKER_COMPLETED:
    case BROKER_DROPPED:
        check_departure(world, message, event);
        break;
    default:
        break;
    }
}

void sim_check_event(void *context, const broker_event *event)
{
    sim_world *world = context;
    sim_message *message = &world->messages[event->message->tag];
    const unsigned number = sim_number(world, message);
    sim_digest(world, number * BROKER_FATE_COUNT + event->fate);
    if (world->verbose)
        sim_trace(world, "broker: %u %s in %s (number %lld, count %u, %.*s) %.*s", number,
                  broker_fate_name(event->fate), broker_entity_address(event->entity),
                  (long long)event->message->sequence_number, event->message->delivery_count,
                  TG_BYTES_ARGS(event->message->session_id), TG_BYTES_ARGS(event->reason));
    if (event->fate == BROKER_SCHEDULED) {
        world->scheduled++;
        message->stored++;
    } else if (event->entity == world->bystander) {
        SIM_CHECK(world, ++message->fanned_out == 1, "fan-out",
                  "message %u has reached another subscriber twice", number);
    } else if (event->entity == world->dead_letters) {
        check_dead_letter(world, message, TG_LITERAL("forwarded"));
    } else if (is_source(world, event->entity)) {
        check_in_source(world, message, event);
    }
}

/* The records are made from events, so they are compared with what the broker really holds. */
void sim_check_end(const sim_world *world)
{
    const unsigned sources = world->plan.shape == SIM_NIMBUS ? 1 : world->source_count;
    for (unsigned i = 0; i < sources; i++) {
        const broker_stats *stats = broker_entity_stats(world->sources[i]);
        SIM_CHECK(world, stats->active + stats->locked + stats->scheduled + stats->deferred == 0,
                  "drain", "%s is not empty", broker_entity_address(world->sources[i]));
    }
    for (unsigned number = 0; number < world->message_count; number++) {
        const sim_message *message = &world->messages[number];
        SIM_CHECK(world, sim_is_resolved(message), "loss", "message %u is nowhere", number);
        SIM_CHECK(world, world->plan.shape != SIM_NIMBUS || message->reported || message->dead,
                  "unreported", "the Resolver has not heard how event %u ended", number);
    }
}
