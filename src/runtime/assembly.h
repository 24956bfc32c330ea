/* A processor and the stages that its policy calls for: the inbox, and NimBus. No I/O, so the
 * simulator runs it as a lane does. Owner core only. */
#ifndef TG_RUNTIME_ASSEMBLY_H
#define TG_RUNTIME_ASSEMBLY_H

#include "delivery/processor.h"
#include "inbox/inbox.h"

typedef struct tg_assembly {
    tg_processor *processor; /* NULL until it is opened, and once it is closed */
    tg_inbox *inbox;         /* these three may be NULL */
    tg_stage *inbox_stage, *nimbus_stage;
} tg_assembly;

/* `config` is complete but for its stage. `desk` is NULL for a route without an inbox. */
void tg_assembly_open(tg_assembly *assembly, tg_processor_config config, tg_inbox_desk *desk);

/* Only while no handler runs, and not from a callback. */
void tg_assembly_close(tg_assembly *assembly);

#endif
