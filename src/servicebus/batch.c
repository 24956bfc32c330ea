#include "servicebus/batch.h"

#include "amqp/rewrite.h"

#define PARTITION_KEY "x-opt-partition-key"

/* A batch is a message with a data section for each member. The broker picks a partition by the
 * batch's own message id, session id and partition key, so those are copied from the first
 * member. */
void tg_sb_batch_add(tg_buf *batch, tg_bytes encoded)
{
    static const tg_message empty;
    tg_message first;
    if (batch->len > 0 || !tg_message_parse(&first, encoded, NULL)) {
        tg_message_rewrite(&empty, &(tg_rewrite){.data_body = encoded}, batch);
        return;
    }
    const tg_field_edit fields[] = {
        {TG_FIELD_MESSAGE_ID, tg_message_field(&first, TG_FIELD_MESSAGE_ID)},
        {TG_FIELD_GROUP_ID, tg_message_field(&first, TG_FIELD_GROUP_ID)},
    };
    const tg_map_edit key = {TG_MESSAGE_ANNOTATIONS, PARTITION_KEY,
                             tg_message_annotation(&first, PARTITION_KEY)};
    tg_message_rewrite(&empty, &(tg_rewrite){fields, TG_COUNT_OF(fields), &key, 1, encoded}, batch);
}
