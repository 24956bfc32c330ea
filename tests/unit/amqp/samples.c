#include "samples.h"

#include <criterion/criterion.h>
#include <jansson.h>
#include <stdlib.h>

static void put_byte(tg_buf *out, uint64_t byte)
{
    tg_buf_append(out, (tg_bytes){&(char){(char)byte}, 1});
}

tg_bytes fenced(tg_bytes bytes)
{
    static char *held;
    char *copy = tg_calloc(bytes.len + 1, 1);
    if (bytes.len > 0)
        memcpy(copy + 1, bytes.data, bytes.len);
    free(held);
    held = copy;
    return (tg_bytes){copy + 1, bytes.len};
}

tg_bytes hex(const char *text)
{
    tg_buf out = {0};
    for (; *text; text++) {
        if (*text == '\'') {
            while (*++text != '\'')
                put_byte(&out, (uint8_t)*text);
        } else if (*text != ' ') {
            put_byte(&out, strtoul((char[]){text[0], text[1], '\0'}, NULL, 16));
            text++;
        }
    }
    const tg_bytes bytes = fenced(tg_buf_bytes(&out));
    tg_buf_fini(&out);
    return bytes;
}

/* jansson reports valid JSON that it has no room for as an error, so those parts are replaced. */
static void assert_json(const char *text)
{
    char *plain = tg_strdup(text);
    for (char *at = plain; (at = strchr(at, 'e')); at++) {
        for (size_t i = 1; i < 3 && at[i] >= '0' && at[i] <= '9'; i++)
            at[i] = '0';
    }
    for (char *at = plain; (at = strstr(at, "\\u0000")); at++)
        at[5] = '1';
    json_error_t error;
    json_t *parsed = json_loads(plain, JSON_DECODE_ANY | JSON_DECODE_INT_AS_REAL, &error);
    if (!parsed)
        cr_assert_fail("%s in %s", error.text, text);
    json_decref(parsed);
    free(plain);
}

const char *json_of(tg_value value)
{
    static char *held;
    const size_t size = tg_value_json(value, NULL, 0);
    held = tg_realloc(held, size + 1, 1);
    if (tg_value_json(value, held, size + 1) != size || strlen(held) != size)
        cr_assert_fail("the length of %s was given as %zu", held, size);
    assert_json(held);
    return held;
}

/* From the standard, not from the code under test. Containers come last. */
static const uint8_t codes[] = {
    0x40, 0x41, 0x42, 0x43, 0x44, 0x45, 0x50, 0x51, 0x52, 0x53, 0x54, 0x55, 0x56,
    0x60, 0x61, 0x70, 0x71, 0x72, 0x73, 0x74, 0x80, 0x81, 0x82, 0x83, 0x84, 0x94,
    0x98, 0xa0, 0xa1, 0xa3, 0xb0, 0xb1, 0xb3, 0xc0, 0xc1, 0xd0, 0xd1, 0xe0, 0xf0,
};
enum {
    CONTAINER_CODES = 6
};

static uint8_t random_code(tg_random *random, unsigned depth)
{
    const size_t scalars = TG_COUNT_OF(codes) - CONTAINER_CODES;
    if (depth > 0 && tg_random_below(random, 2))
        return codes[scalars + tg_random_below(random, CONTAINER_CODES)];
    return codes[tg_random_below(random, scalars)];
}

static void put_number(tg_buf *out, uint64_t number, size_t width)
{
    while (width-- > 0)
        put_byte(out, number >> 8 * width);
}

static void put_noise(tg_random *random, tg_buf *out, size_t size)
{
    for (size_t i = 0; i < size; i++)
        put_byte(out, tg_random_next(random));
}

/* NOLINTBEGIN(misc-no-recursion): the values are trees */
static void put_items(tg_random *random, tg_buf *out, uint8_t code, size_t count, unsigned depth);

static void put_after_code(tg_random *random, tg_buf *out, uint8_t code, unsigned depth)
{
    static const size_t fixed_widths[] = {0, 1, 2, 4, 8, 16};
    if (code < 0xa0) {
        if (code == 0x56)
            put_byte(out, tg_random_below(random, 2));
        else
            put_noise(random, out, fixed_widths[(code >> 4) - 4]);
    } else if (code < 0xc0) {
        const size_t size = tg_random_below(random, 12);
        put_number(out, size, code >= 0xb0 ? 4 : 1);
        put_noise(random, out, size);
    } else {
        const size_t count = tg_random_below(random, 4) * (code & 1 ? 2 : 1);
        put_items(random, out, code, count, depth - 1);
    }
}

/* Draws again, with fewer items, until they fit the container's size field. */
static void put_items(tg_random *random, tg_buf *out, uint8_t code, size_t count, unsigned depth)
{
    const size_t width = code & 0x10 ? 4 : 1;
    tg_buf items = {0};
    uint8_t item_code = 0;
    if (code >= 0xe0) {
        if (tg_random_below(random, 4) == 0)
            tg_buf_append(&items, TG_LITERAL("\x00\xa3\x01x"));
        item_code = random_code(random, depth);
        put_byte(&items, item_code);
    }
    for (size_t i = 0; i < count; i++) {
        if (item_code)
            put_after_code(random, &items, item_code, depth);
        else
            random_value(random, &items, depth);
    }
    if (width == 1 && items.len > 254) {
        put_items(random, out, code, count / 4 * 2, depth);
    } else {
        put_number(out, items.len + width, width);
        put_number(out, count, width);
        tg_buf_append(out, tg_buf_bytes(&items));
    }
    tg_buf_fini(&items);
}

void random_value(tg_random *random, tg_buf *out, unsigned depth)
{
    if (depth > 0 && tg_random_below(random, 8) == 0) {
        put_byte(out, 0x00);
        random_value(random, out, 0);
        depth--;
    }
    const uint8_t code = random_code(random, depth);
    put_byte(out, code);
    put_after_code(random, out, code, depth);
}
/* NOLINTEND(misc-no-recursion) */

static void put_section(tg_random *random, tg_buf *out, uint8_t descriptor)
{
    const bool wide = tg_random_below(random, 8) == 0;
    put_number(out, wide ? 0x80 : 0x53, 2);
    put_number(out, descriptor, wide ? 8 : 1);
    const uint8_t long_form = tg_random_below(random, 2) ? 0x10 : 0;
    if (descriptor == 0x77) {
        random_value(random, out, 2);
    } else if (descriptor == 0x75) {
        put_byte(out, 0xa0 | long_form);
        put_after_code(random, out, 0xa0 | long_form, 0);
    } else {
        const bool list = descriptor == 0x70 || descriptor == 0x73 || descriptor == 0x76;
        const uint8_t code = (list ? 0xc0 : 0xc1) | long_form;
        const size_t count = list ? tg_random_below(random, 16) : 2 * tg_random_below(random, 5);
        put_byte(out, code);
        put_items(random, out, code, count, tg_random_below(random, 4) == 0);
    }
}

void random_message(tg_random *random, tg_buf *out)
{
    for (uint8_t descriptor = 0x70; descriptor <= 0x74; descriptor++) {
        if (tg_random_below(random, 4) > 0)
            put_section(random, out, descriptor);
    }
    const uint8_t body = (uint8_t)(0x75 + tg_random_below(random, 3));
    for (uint64_t left = tg_random_below(random, body == 0x77 ? 2 : 3); left > 0; left--)
        put_section(random, out, body);
    if (tg_random_below(random, 4) == 0)
        put_section(random, out, 0x78);
}

void mutate(tg_random *random, tg_buf *bytes)
{
    for (uint64_t left = 1 + tg_random_below(random, 3); left > 0 && bytes->len > 0; left--) {
        const size_t at = tg_random_below(random, bytes->len);
        switch (tg_random_below(random, 4)) {
        case 0:
            bytes->data[at] = (char)tg_random_next(random);
            break;
        case 1:
            bytes->data[at] = (char)random_code(random, 1);
            break;
        case 2:
            bytes->data[at] = (char)(bytes->data[at] + (tg_random_below(random, 2) ? 1 : -1));
            break;
        default:
            memmove(bytes->data + at, bytes->data + at + 1, --bytes->len - at);
        }
    }
}
