#include "amqp/encode.h"
#include "amqp/message.h"
#include "servicebus/batch.h"

#include <criterion/criterion.h>

Test(batch, has_the_first_messages_routing_and_each_message_whole)
{
    static const char *const ids[] = {"first", "second", "third"};
    tg_buf members[TG_COUNT_OF(ids)] = {0};
    tg_buf batch = {0};
    for (size_t i = 0; i < TG_COUNT_OF(ids); i++) {
        tg_amqp_fill(&members[i], "DL{sS}DL[SnnnnnnnnnS]DLS", UINT64_C(0x72), "x-opt-partition-key",
                     "key", UINT64_C(0x73), ids[i], "session", UINT64_C(0x77), "body");
        tg_sb_batch_add(&batch, tg_buf_bytes(&members[i]));
    }
    tg_message view;
    cr_assert(tg_message_parse(&view, tg_buf_bytes(&batch), NULL));
    cr_expect(tg_bytes_is(tg_message_field(&view, TG_FIELD_MESSAGE_ID).bytes, "first"));
    cr_expect(tg_bytes_is(tg_message_field(&view, TG_FIELD_GROUP_ID).bytes, "session"));
    cr_expect(tg_bytes_is(tg_message_annotation(&view, "x-opt-partition-key").bytes, "key"));
    cr_expect_eq(tg_message_body_kind(&view), TG_BODY_DATA);
    size_t position = 0;
    tg_value section;
    for (size_t i = 0; i < TG_COUNT_OF(ids); i++) {
        cr_assert(tg_message_body_section(&view, &position, &section));
        cr_expect(tg_bytes_equal(section.bytes, tg_buf_bytes(&members[i])));
        tg_buf_fini(&members[i]);
    }
    cr_expect_not(tg_message_body_section(&view, &position, &section));
    tg_buf_fini(&batch);
}
