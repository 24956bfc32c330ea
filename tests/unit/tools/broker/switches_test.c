/* The switch table, and the switches that only frames can show. */
#include "fixture.h"

static tg_buf frames;

/* Notes the broker's dispositions as " FIRST-LAST", and its flows that ask for an echo. */
static void trace(void *context, const broker_conn *conn, bool outgoing, tg_bytes frame)
{
    (void)context;
    (void)conn;
    tg_value performative = tg_value_decode((tg_bytes){frame.data + 8, frame.len - 8});
    if (!outgoing || performative.type != TG_TYPE_DESCRIBED)
        return;
    uint64_t descriptor = item_of(performative, 0).as.u64;
    tg_value fields = item_of(performative, 1);
    if (descriptor == 0x15)
        tg_buf_printf(&frames, " %d-%d", (int)item_of(fields, 1).as.u64,
                      (int)item_of(fields, 2).as.u64);
    if (descriptor == 0x13 && fields.as.u64 > 9 && item_of(fields, 9).as.boolean &&
        item_of(fields, 4).type == TG_TYPE_NULL)
        tg_buf_printf(&frames, " echo");
}

static void assert_frames(const char *assignment, const char *expected)
{
    broker_config config = {.trace = trace};
    cr_assert(broker_switch_set(&config.switches, assignment, NULL));
    start_broker(config);
    broker_entity *entity = queue("q", (broker_entity_config){0});
    peer_link *link = receiver(connect_as("root"), "q", 3);
    for (size_t i = 0; i < 3; i++)
        publish(entity, "a", NULL);
    for (size_t i = 0; i < 3; i++)
        tg_amqp_link_propose(link->amqp, link->got[i].id,
                             &(tg_amqp_outcome){.state = TG_AMQP_ACCEPTED}, link);
    pass(2 * TG_SECOND);
    cr_assert_eq(link->answers, 3);
    assert_text(tg_buf_bytes(&frames), expected);
    tg_buf_fini(&frames);
    stop_broker();
}

Test(switches, shape_the_frames)
{
    assert_frames("split-dispositions=off", " 0-2");
    assert_frames("split-dispositions", " 0-0 1-1 2-2");
    assert_frames("reorder-dispositions", " 2-2 1-1 0-0");
    assert_frames("echo-flow-period=1s", " 0-2 echo echo");
}

Test(switches, are_set_by_name)
{
    broker_switches set = {0};
    tg_error error;
    cr_assert(broker_switch_set(&set, " Release-Counts = ON ", NULL) && set.release_counts);
    cr_assert(broker_switch_set(&set, "max-message-size=1MiB", NULL));
    cr_assert_eq(set.max_message_size, TG_MIB);
    cr_assert(!broker_switch_set(&set, "link-idle=5", &error));
    assert_has(error.text, "link-idle: ");
    cr_assert(!broker_switch_set(&set, "release-counts=maybe", NULL));
    cr_assert(!broker_switch_set(&set, "colour=red", &error));
    assert_has(error.text, "no switch 'colour'");
}
