#include "amqp/data_contract.h"

#include <openssl/asn1.h>

#define NAMESPACE "\x08\x33http://schemas.microsoft.com/2003/10/Serialization/"
#define INSTANCE_NAMESPACE "\x09\x01i\x29http://www.w3.org/2001/XMLSchema-instance"

/* A text record's code is even, or one more if it also ends the element. */
enum {
    END_ELEMENT = 0x01,
    ZERO = 0x80, /* then "1", "false" and "true" */
    TRUE_WORD = 0x86,
    UTF8 = 0x98, /* these three are each followed by their forms with a 16 and a 32-bit length */
    BINARY = 0x9E,
    UTF16 = 0xB6,
    EMPTY = 0xA8,
};

static bool skip(tg_bytes *rest, tg_bytes prefix)
{
    if (rest->len < prefix.len || memcmp(rest->data, prefix.data, prefix.len) != 0)
        return false;
    *rest = (tg_bytes){rest->data + prefix.len, rest->len - prefix.len};
    return true;
}

/* Little-endian. */
static bool take_number(tg_bytes *rest, size_t size, size_t *number)
{
    if (rest->len < size)
        return false;
    *number = 0;
    for (size_t i = 0; i < size; i++)
        *number |= (size_t)(uint8_t)rest->data[i] << (8 * i);
    *rest = (tg_bytes){rest->data + size, rest->len - size};
    return true;
}

static bool append_utf16(tg_buf *out, tg_bytes text)
{
    for (size_t point = 0, low = 0; take_number(&text, 2, &point);) {
        if (point >> 11 == 0xD800 >> 11) {
            if (point >= 0xDC00 || !take_number(&text, 2, &low) || low >> 10 != 0xDC00 >> 10)
                return false;
            point = 0x10000 + ((point & 0x3FF) << 10) + (low & 0x3FF);
        }
        out->len += (size_t)UTF8_putc((uint8_t *)tg_buf_reserve(out, 4), 4, point);
    }
    return text.len == 0;
}

static const char *word_of(size_t code)
{
    static const char *const words[] = {"0", "1", "false", "true"};
    if (code >= ZERO && code <= TRUE_WORD)
        return words[(code - ZERO) / 2];
    return code == EMPTY ? "" : NULL;
}

static bool append_record(tg_buf *out, size_t code, tg_bytes *rest)
{
    const char *word = word_of(code);
    if (word) {
        tg_buf_append(out, tg_bytes_of(word));
        return true;
    }
    const size_t family = code >= UTF16 ? UTF16 : code >= BINARY ? BINARY : UTF8;
    size_t length = 0;
    if (code < family || code > family + 4 ||
        !take_number(rest, (size_t)1 << (code - family) / 2, &length) || length > rest->len)
        return false;
    const tg_bytes text = {rest->data, length};
    *rest = (tg_bytes){rest->data + length, rest->len - length};
    if (family == UTF16)
        return append_utf16(out, text);
    tg_buf_append(out, text);
    return true;
}

static bool append_content(tg_buf *out, tg_bytes rest)
{
    for (size_t code = 0; take_number(&rest, 1, &code);) {
        if (code != END_ELEMENT && !append_record(out, code & ~(size_t)END_ELEMENT, &rest))
            return false;
        if (code & END_ELEMENT)
            return rest.len == 0;
    }
    return false;
}

/* Not inlined: that would slow the per-message path even when unwrapping is turned off. */
__attribute__((noinline)) void tg_message_unwrap_data_contract(tg_message *message)
{
    tg_bytes rest = tg_message_body(message);
    if (!skip(&rest, TG_LITERAL("@\x06string" NAMESPACE)) &&
        !skip(&rest, TG_LITERAL("@\014base64Binary" NAMESPACE)))
        return;
    (void)skip(&rest, TG_LITERAL(INSTANCE_NAMESPACE));
    tg_buf value = {0};
    (void)tg_buf_reserve(&value, rest.len + 1); /* even an empty body must count as built */
    if (!append_content(&value, rest)) {
        tg_buf_fini(&value);
        return;
    }
    tg_message_fini(message);
    message->built_body = value;
    message->plain_body = 0;
}
