/* The accepted forms were written by DataContractSerializer, under Mono 6.8. */
#include "amqp/data_contract.h"
#include "amqp/encode.h"

#include <criterion/criterion.h>

#define NAMESPACE "\b3http://schemas.microsoft.com/2003/10/Serialization/"
#define STRING "@\006string" NAMESPACE
#define BYTES "@\014base64Binary" NAMESPACE

static void expect(tg_bytes body, tg_bytes wanted)
{
    tg_buf encoded = {0};
    tg_amqp_fill(&encoded, "DLz", UINT64_C(0x75), body.len, body.data);
    tg_message message;
    cr_assert(tg_message_parse(&message, tg_buf_bytes(&encoded), NULL));
    tg_message_unwrap_data_contract(&message);
    cr_assert(tg_bytes_equal(tg_message_body(&message), wanted), "%.*s", TG_BYTES_ARGS(wanted));

    size_t position = 0;
    tg_value section;
    cr_assert(tg_message_body_section(&message, &position, &section));
    cr_assert(tg_bytes_equal(section.bytes, body));
    tg_message_fini(&message);
    tg_buf_fini(&encoded);
}

Test(data_contract, gives_the_value_and_leaves_a_truncated_one_alone)
{
    const tg_bytes cases[][2] = {
        {TG_LITERAL(STRING "\x99\x07{\"a\":1}"), TG_LITERAL("{\"a\":1}")},
        {TG_LITERAL(STRING "\x01"), TG_LITERAL("")},
        {TG_LITERAL(STRING "\x81"), TG_LITERAL("0")},
        {TG_LITERAL(STRING "\x83"), TG_LITERAL("1")},
        {TG_LITERAL(STRING "\xB7\x0A\xE5\x65\x2C\x67\x9E\x8A\x3D\xD8\x00\xDE"),
         TG_LITERAL("\u65E5\u672C\u8A9E\U0001F600")},
        {TG_LITERAL(BYTES "\x9E\x03\x00\x01\x02\x9F\x01\xFF"), TG_LITERAL("\x00\x01\x02\xFF")},
    };
    for (size_t i = 0; i < TG_COUNT_OF(cases); i++) {
        expect(cases[i][0], cases[i][1]);
        for (tg_bytes part = {cases[i][0].data, 0}; part.len < cases[i][0].len; part.len++)
            expect(part, part);
    }
}

Test(data_contract, reads_long_strings)
{
    const tg_bytes heads[] = {TG_LITERAL(STRING "\x9A\x2C\x01"),
                              TG_LITERAL(STRING "\x9C\x70\x11\x01\x00")};
    const size_t lengths[] = {300, 70000};
    for (size_t i = 0; i < TG_COUNT_OF(heads); i++) {
        tg_buf body = {0};
        tg_buf_append(&body, heads[i]);
        const char *text = memset(tg_buf_reserve(&body, lengths[i] + 1), 'x', lengths[i]);
        body.len += lengths[i];
        tg_buf_append(&body, TG_LITERAL("\x01"));
        expect(tg_buf_bytes(&body), (tg_bytes){text, lengths[i]});
        tg_buf_fini(&body);
    }
}

Test(data_contract, leaves_anything_else_as_it_is)
{
    const tg_bytes others[] = {
        TG_LITERAL("@\005Order" NAMESPACE "\x99\x01x"),
        TG_LITERAL(STRING "\x99\x01xy"),
        TG_LITERAL(STRING "\x9D\xFF\xFF\xFF\xFFx"),
        TG_LITERAL(STRING "\x89\x01"),
        TG_LITERAL(STRING "\xB7\x01x"),
        TG_LITERAL(STRING "\xB7\x02\x3D\xD8"),
        TG_LITERAL(STRING "\xB7\x04\x00\xDE\x00\xDE"),
    };
    for (size_t i = 0; i < TG_COUNT_OF(others); i++)
        expect(others[i], others[i]);
}
