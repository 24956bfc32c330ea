#include "runtime/assembly.h"

#include "inbox/stage.h"
#include "nimbus/nimbus.h"

void tg_assembly_open(tg_assembly *assembly, tg_processor_config config, tg_inbox_desk *desk)
{
    const tg_policy *policy = config.team->policy;
    tg_sched *sched = tg_amqp_client_settings(config.client)->sched;
    *assembly = (tg_assembly){0};
    if (desk) {
        assembly->inbox = tg_inbox_open(desk, config.core, sched, config.mailbox);
        assembly->inbox_stage = tg_inbox_stage_new(policy, assembly->inbox);
    }
    if (policy->nimbus_endpoint)
        assembly->nimbus_stage = tg_nimbus_new(policy, config.client, assembly->inbox);
    /* A processor has one stage. NimBus consults the inbox itself. */
    config.stage = assembly->nimbus_stage ? assembly->nimbus_stage : assembly->inbox_stage;
    assembly->processor = tg_processor_new(&config);
}

void tg_assembly_close(tg_assembly *assembly)
{
    tg_processor_free(assembly->processor);
    tg_nimbus_free(assembly->nimbus_stage);
    tg_inbox_stage_free(assembly->inbox_stage);
    tg_inbox_close(assembly->inbox);
    *assembly = (tg_assembly){0};
}
