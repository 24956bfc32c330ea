/* Several messages in one delivery, which Service Bus takes in order, and all or none. Any thread.
 */
#ifndef TG_SERVICEBUS_BATCH_H
#define TG_SERVICEBUS_BATCH_H

#include "base/bytes.h"

#define TG_SB_BATCH_FORMAT UINT32_C(0x80013700)

enum {
    TG_SB_BATCH_MESSAGES = 100,
    /* The size of a batch's messages together. The Standard tier takes 256 KB, but counts the
     * annotations that it adds. */
    TG_SB_BATCH_BYTES = 192 * 1024,
};

/* Adds an encoded message to a batch, which starts out empty. All must be of one session, or a
 * partitioned entity refuses them. */
void tg_sb_batch_add(tg_buf *batch, tg_bytes encoded);

#endif
