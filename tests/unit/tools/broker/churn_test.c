/* Random clients, outcomes and faults: every message must stay accounted for. */
#include "broker/tree.h"
#include "fixture.h"

enum {
    STEPS = 1500,
    SLOTS = 4
};

typedef struct slot {
    peer *client;
    peer_link *link;
    size_t settled;
} slot;

static tg_random dice;
static uint32_t ends[STEPS];

static void observe(void *context, const broker_event *event)
{
    (void)context;
    if (event->fate == BROKER_COMPLETED || event->fate == BROKER_DEAD_LETTERED)
        ends[event->message->tag]++;
}

static bool count_stored(void *context, const broker_message_info *stored)
{
    ends[stored->tag]++;
    ++*(uint64_t *)context;
    return true;
}

static uint32_t roll(uint32_t sides)
{
    return (uint32_t)tg_random_below(&dice, sides);
}

static void act(slot *actor, bool sessions)
{
    static const char *const wanted[] = {NULL, NULL, "0", "1"};
    if (!actor->client || !actor->client->amqp)
        actor->client = connect_as("root");
    if (!actor->link || !actor->link->amqp) {
        actor->link = sessions ? session_receiver(actor->client, "q", wanted[roll(4)], 3)
                               : receiver(actor->client, "q", 3);
        actor->settled = 0;
    } else if (roll(20) == 0) {
        cut(actor->client);
    } else if (roll(12) == 0) {
        detach(actor->link);
    } else if (actor->settled < actor->link->count) {
        propose(actor->link, actor->settled++,
                (tg_amqp_outcome){.state = TG_AMQP_ACCEPTED + roll(4),
                                  .undeliverable_here = roll(4) == 0});
    } else {
        give_credit(actor->link, roll(8));
    }
}

static void disturb(broker_entity *entity)
{
    switch (roll(5)) {
    case 0:
        broker_expire_locks(entity);
        break;
    case 1:
        broker_detach_links(entity, NULL);
        break;
    case 2:
        broker_drop_connections(bus, roll(2) ? NULL : "amqp:connection:forced");
        break;
    case 3:
        broker_silence_links(entity);
        break;
    default:
        broker_throttle(bus, TG_SECOND);
    }
}

static void churn(uint64_t seed, bool plain, bool sessions)
{
    dice = (tg_random){seed};
    memset(ends, 0, sizeof(ends));
    broker_config config = {.plain = plain, .observe = observe};
    for (const broker_switch *each = broker_switch_table; each->name; each++) {
        if (each->kind == BROKER_SWITCH_FLAG && roll(3) == 0)
            cr_assert(broker_switch_set(&config.switches, each->name, NULL));
    }
    start_broker(config);
    broker_entity *entity = queue("q", (broker_entity_config){.sessions = sessions,
                                                              .lock_duration_ns = 3 * TG_SECOND,
                                                              .max_delivery_count = 5});
    if (!plain && roll(2)) /* from here on, the broker keeps its index */
        manage(open_node(connect_as("root"), "q/$management"), "peek-message", "{SlSi}",
               "from-sequence-number", INT64_C(0), "message-count", 1);

    slot actors[SLOTS] = {0};
    uint64_t published = 0;
    for (size_t step = 0; step < STEPS; step++) {
        char session_id[] = {(char)('0' + roll(6)), 0};
        if (roll(4) == 0)
            cr_assert(broker_publish(entity, message("m", session_id, 0), published++, NULL));
        if (roll(80) == 0)
            disturb(entity);
        pass(roll(60) * TG_MILLISECOND);
        act(&actors[roll(SLOTS)], sessions);
    }

    const broker_stats *stats = broker_entity_stats(entity);
    uint64_t stored = 0;
    broker_entity_walk(entity, count_stored, &stored);
    cr_assert_eq(stored, stats->active + stats->locked + stats->deferred);
    cr_assert_gt(stats->fates[BROKER_COMPLETED], 0);
    for (uint64_t tag = 0; tag < published; tag++)
        cr_assert_eq(ends[tag], 1, "seed %d, message %d", (int)seed, (int)tag);
    stop_broker();
}

Test(churn, loses_and_repeats_nothing)
{
    for (uint64_t seed = 0; seed < 12; seed++)
        churn(seed, seed % 4 == 0, seed % 2 == 1);
}

Test(churn, the_tree_agrees_with_a_scan)
{
    static broker_tree nodes[200];
    bool present[200] = {0};
    broker_tree *root = NULL;
    for (size_t step = 0; step < 5000; step++) {
        uint32_t key = roll(200);
        if (present[key])
            broker_tree_remove(&root, &nodes[key]);
        else
            broker_tree_insert(&root, &nodes[key], key);
        present[key] = !present[key];

        uint32_t from = roll(200);
        uint32_t least = from;
        while (least < 200 && !present[least])
            least++;
        cr_assert_eq(broker_tree_from(root, from), least < 200 ? &nodes[least] : NULL);
    }
}
