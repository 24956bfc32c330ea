/* The checkers that watch the broker: what becomes of each message, and what that costs it. */
#include "sim/dotnet.h"
#include "sim/neighbours.h"

/* A copy takes a moment to send, and its time to live is worked out before that. */
#define DEADLINE_SLACK_NS TG_SECOND

static sim_excuse excuse_wear(const sim_world *world, const sim_message *message)
{
    if (!message->is_worn_by_faults && world->processes_started == 1)
        return SIM_NO_EXCUSE;
    if (!sim_can_copy(world))
        return SIM_WORN_WITHOUT_COPY;
    return message->missed_copy_ns == 0 ? SIM_WORN_WITHOUT_CHANCE : SIM_NO_EXCUSE;
}

/* Dead-lettered or dropped, by the receiver or by the broker. */
static void check_dead_letter(sim_world *world, sim_message *message, tg_bytes reason)
{
    const uint64_t ttl_ns = world->plan.ttl_ns;
    if (tg_bytes_is(reason, "MaxDeliveryCountExceeded") || tg_bytes_is(reason, "delivery_limit")) {
        SIM_CHECK(world,
                  !sim_is_healthy(message) ||
                      sim_excuse_use(world, message, excuse_wear(world, message)),
                  "delivery limit",
                  "healthy message %u runs out of deliveries (a copy was due by %.3f; 0 is never)",
                  message->number, sim_seconds(message->missed_copy_ns));
    } else if (ttl_ns != 0 &&
               world->time.now_ns + DEADLINE_SLACK_NS >= message->published_ns + ttl_ns) {
        (void)sim_excuse_use(world, message, SIM_TIME_TO_LIVE);
    } else {
        sim_check_given_up(world, message, reason);
    }
    message->dead = true;
    sim_note_resolved(world, message);
}

static void check_deadline(const sim_world *world, const sim_message *message)
{
    const uint64_t age_ns = world->time.now_ns - message->published_ns;
    SIM_CHECK(world,
              world->plan.ttl_ns == 0 || age_ns <= world->plan.ttl_ns + DEADLINE_SLACK_NS ||
                  !tg_list_empty(&message->leases),
              "time to live", "a copy of message %u is delivered %.0f s after the message expired",
              message->number, sim_seconds(age_ns - world->plan.ttl_ns));
}

static bool is_parking(const sim_world *world, const broker_event *event)
{
    return world->plan.shape == SIM_NIMBUS && event->entity != world->sources[0];
}

static void check_departure(sim_world *world, sim_message *message, const broker_event *event)
{
    sim_lease_end(world, message, event);
    message->stored--;
    message->parked -= is_parking(world, event);
    const bool is_for_operator = world->plan.shape == SIM_NIMBUS &&
                                 message->stored == message->parked &&
                                 sim_nimbus_check_departure(world, message);
    if (message->stored > 0 || is_for_operator)
        return;
    SIM_CHECK(world, sim_is_resolved(message),
              event->fate == BROKER_COMPLETED && message->failures == 0 ? "unhandled" : "loss",
              "the last copy of message %u is %s, and it was neither handled nor dead-lettered",
              message->number, broker_fate_name(event->fate));
    SIM_CHECK(world,
              !world->plan.replies || message->replies > 0 || message->dead ||
                  !sim_is_completed_by_handler(message),
              "reply", "message %u is gone, and its reply is nowhere", message->number);
}

/* One that is not confirmed in time is sent again, as often as that happens. */
static void check_reply(const sim_world *world, sim_message *message)
{
    message->replies++;
    SIM_CHECK(world,
              message->handled > 0 &&
                  (message->replies == 1 ||
                   (message->faults > 0 && sim_excuse_use(world, message, SIM_DUPLICATE_BY_FAULT))),
              "reply", "message %u has %u replies, after %u successes and %u faults",
              message->number, message->replies, message->handled, message->faults);
}

static bool count_unless_request(void *context, const broker_message_info *message)
{
    *(uint64_t *)context +=
        message->state == BROKER_STATE_SCHEDULED && message->tag != SIM_DRAIN_REQUEST;
    return true;
}

static uint64_t count_scheduled(const sim_world *world)
{
    uint64_t scheduled = 0;
    if (world->plan.shape == SIM_NIMBUS) {
        broker_entity_walk(world->entrance, count_unless_request, &scheduled);
        return scheduled;
    }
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
        if (is_parking(world, event) && message->numbered_as == 0)
            message->numbered_as = ++world->numberings;
        if (world->scheduled > 0 && count_scheduled(world) < world->scheduled)
            world->scheduled--; /* it is the one that fell due */
        else
            message->stored++;
        break;
    case BROKER_DELIVERED:
        check_deadline(world, message);
        sim_lease_begin(world, message, event);
        message->lock_ran_out = false;
        break;
    case BROKER_RELEASED:
    case BROKER_ABANDONED:
    case BROKER_LOCK_EXPIRED:
    case BROKER_RETURNED:
        sim_lease_end(world, message, event);
        message->lock_ran_out = event->fate == BROKER_LOCK_EXPIRED;
        break;
    case BROKER_DEAD_LETTERED:
        check_dead_letter(world, message, event->reason);
        check_departure(world, message, event);
        break;
    case BROKER_DROPPED:
        if (!tg_bytes_is(event->reason, "rejected")) /* which loses it */
            check_dead_letter(world, message, event->reason);
        check_departure(world, message, event);
        break;
    case BROKER_COMPLETED:
        check_departure(world, message, event);
        break;
    default:
        break;
    }
}

void sim_check_event(void *context, const broker_event *event)
{
    sim_world *world = context;
    if (event->message->tag == SIM_DRAIN_REQUEST) {
        sim_trace(world, "broker: a request to drain %.*s is %s",
                  TG_BYTES_ARGS(event->message->session_id), broker_fate_name(event->fate));
        return;
    }
    if (sim_neighbours_check_event(world, event))
        return;
    TG_ASSERT(event->message->tag < world->message_count);
    sim_message *message = world->messages[event->message->tag];
    const unsigned number = message->number;
    sim_digest(world, number * BROKER_FATE_COUNT + event->fate);
    if (world->request.trace)
        sim_trace(world, "broker: %u %s in %s (number %lld, count %u, %.*s) %.*s", number,
                  broker_fate_name(event->fate), broker_entity_address(event->entity),
                  (long long)event->message->sequence_number, event->message->delivery_count,
                  TG_BYTES_ARGS(event->message->session_id), TG_BYTES_ARGS(event->reason));
    sim_dotnet_note_event(world, event);
    if (event->fate == BROKER_SCHEDULED ||
        (event->fate == BROKER_ENQUEUED && is_source(world, event->entity)))
        sim_lease_note_copy(world, message);
    if (event->fate == BROKER_SCHEDULED) {
        world->scheduled++;
        message->stored++;
    } else if (event->entity == world->bystander) {
        SIM_CHECK(world, ++message->fanned_out == 1, "fan-out",
                  "message %u has reached another subscriber twice", number);
    } else if (event->entity == world->dead_letters) {
        check_dead_letter(world, message, TG_LITERAL("forwarded"));
    } else if (event->entity == world->replies) {
        check_reply(world, message);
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
        const sim_message *message = world->messages[number];
        SIM_CHECK(world, sim_is_resolved(message), "loss", "message %u is nowhere", number);
        SIM_CHECK(world, world->plan.shape != SIM_NIMBUS || message->reported || message->dead,
                  "unreported", "the Resolver has not heard how event %u ended", number);
    }
}
