#include "amqp/cursor.h"

/* Each format: its name, our type, and its step. */
#define FORMATS(X)                                                                                 \
    X(DESCRIBED, DESCRIBED, TG_STEP_OTHER)                                                         \
    X(NULL, NULL, 1)                                                                               \
    X(TRUE, BOOL, 1)                                                                               \
    X(FALSE, BOOL, 1)                                                                              \
    X(BOOLEAN, BOOL, 2)                                                                            \
    X(UINT0, UINT, 1)                                                                              \
    X(ULONG0, UINT, 1)                                                                             \
    X(UBYTE, UINT, 2)                                                                              \
    X(SMALL_UINT, UINT, 2)                                                                         \
    X(SMALL_ULONG, UINT, 2)                                                                        \
    X(USHORT, UINT, 3)                                                                             \
    X(UINT, UINT, 5)                                                                               \
    X(ULONG, UINT, 9)                                                                              \
    X(BYTE, INT, 2)                                                                                \
    X(SMALL_INT, INT, 2)                                                                           \
    X(SMALL_LONG, INT, 2)                                                                          \
    X(SHORT, INT, 3)                                                                               \
    X(INT, INT, 5)                                                                                 \
    X(LONG, INT, 9)                                                                                \
    X(FLOAT, FLOAT, 5)                                                                             \
    X(DOUBLE, FLOAT, 9)                                                                            \
    X(DECIMAL32, DECIMAL, 5)                                                                       \
    X(DECIMAL64, DECIMAL, 9)                                                                       \
    X(DECIMAL128, DECIMAL, 17)                                                                     \
    X(CHAR, CHAR, 5)                                                                               \
    X(TIMESTAMP, TIMESTAMP, 9)                                                                     \
    X(UUID, UUID, 17)                                                                              \
    X(BINARY8, BINARY, TG_STEP_SHORT)                                                              \
    X(STRING8, STRING, TG_STEP_SHORT)                                                              \
    X(SYMBOL8, SYMBOL, TG_STEP_SHORT)                                                              \
    X(BINARY32, BINARY, TG_STEP_OTHER)                                                             \
    X(STRING32, STRING, TG_STEP_OTHER)                                                             \
    X(SYMBOL32, SYMBOL, TG_STEP_OTHER)                                                             \
    X(LIST0, LIST, 1)                                                                              \
    X(LIST8, LIST, TG_STEP_OTHER)                                                                  \
    X(LIST32, LIST, TG_STEP_OTHER)                                                                 \
    X(MAP8, MAP, TG_STEP_OTHER)                                                                    \
    X(MAP32, MAP, TG_STEP_OTHER)                                                                   \
    X(ARRAY8, ARRAY, TG_STEP_OTHER)                                                                \
    X(ARRAY32, ARRAY, TG_STEP_OTHER)

#define STEP_OF(name, type, step) [TG_CODE_##name] = (step),
const int8_t tg_amqp_steps[256] = {FORMATS(STEP_OF)};

/* Always inlined with a constant code, which leaves only what that format needs. */
#define PER_FORMAT __attribute__((always_inline)) static inline

PER_FORMAT uint64_t load(const uint8_t *at, size_t width)
{
    switch (width) {
    case 1:
        return at[0];
    case 2:
        return (uint64_t)at[0] << 8 | at[1];
    case 4:
        return tg_amqp_load32(at);
    case 8:
        return (uint64_t)tg_amqp_load32(at) << 32 | tg_amqp_load32(at + 4);
    default:
        return 0;
    }
}

PER_FORMAT const uint8_t *read_fixed(tg_cursor cursor, size_t width, tg_value *value)
{
    if (tg_cursor_left(&cursor) < width)
        return NULL;
    const uint64_t bits = load(cursor.at, width);
    if (value->type == TG_TYPE_BOOL) {
        value->as.boolean = value->code == TG_CODE_TRUE || bits != 0;
    } else if (value->type == TG_TYPE_INT) {
        value->as.i64 = width == 1   ? (int8_t)bits
                        : width == 2 ? (int16_t)bits
                        : width == 4 ? (int32_t)bits
                                     : (int64_t)bits;
    } else if (value->code == TG_CODE_FLOAT) {
        const union {
            uint32_t bits;
            float number;
        } single = {(uint32_t)bits};
        value->as.f64 = single.number;
    } else if (value->type == TG_TYPE_DECIMAL || value->type == TG_TYPE_UUID) {
        value->bytes = (tg_bytes){(const char *)cursor.at, width};
    } else {
        value->as.u64 = bits; /* a double or a timestamp too, through the union */
    }
    return cursor.at + width;
}

PER_FORMAT const uint8_t *read_sized(tg_cursor cursor, tg_value *value)
{
    const size_t width = tg_amqp_size_width(value->code);
    if (tg_cursor_left(&cursor) < width)
        return NULL;
    size_t size = (size_t)load(cursor.at, width);
    cursor.at += width;
    if (tg_cursor_left(&cursor) < size)
        return NULL;
    if (value->code >= TG_CODE_LIST8) {
        if (size < width)
            return NULL;
        const uint64_t count = value->as.u64 = load(cursor.at, width);
        cursor.at += width;
        size -= width;
        if (count > (uint64_t)size + (value->type == TG_TYPE_ARRAY ? TG_AMQP_MAX_EMPTY_ITEMS : 0))
            return NULL;
        if (value->type == TG_TYPE_MAP && count % 2 != 0)
            return NULL;
    }
    value->bytes = (tg_bytes){(const char *)cursor.at, size};
    return cursor.at + size;
}

/* Counts what is left to skip instead of recursing, so that descriptors may nest to any depth. */
static const uint8_t *skip_values(tg_cursor cursor, size_t count)
{
    while (count > 0) {
        if (cursor.at == cursor.end)
            return NULL;
        const uint8_t code = *cursor.at++;
        if (code == TG_CODE_DESCRIBED) {
            count++;
            continue;
        }
        const int8_t step = tg_amqp_steps[code];
        if (step == 0)
            return NULL;
        uint64_t size = step > 0 ? (size_t)step - 1 : tg_amqp_size_width(code);
        if (step < 0 && size <= tg_cursor_left(&cursor))
            size += load(cursor.at, (size_t)size);
        if (size > tg_cursor_left(&cursor))
            return NULL;
        cursor.at += size;
        count--;
    }
    return cursor.at;
}

__attribute__((noinline)) static const uint8_t *read_described(tg_cursor cursor, tg_value *value)
{
    const uint8_t *end = skip_values(cursor, 2);
    value->as.u64 = 2;
    value->bytes = (tg_bytes){(const char *)cursor.at, end ? (size_t)(end - cursor.at) : 0};
    return end;
}

PER_FORMAT const uint8_t *read_format(tg_cursor cursor, uint8_t code, tg_type type, int step,
                                      tg_value *value)
{
    *value = (tg_value){.type = type, .code = code};
    if (code == TG_CODE_DESCRIBED)
        return read_described(cursor, value);
    return step > 0 ? read_fixed(cursor, (size_t)step - 1, value) : read_sized(cursor, value);
}

/* Reads what follows a format code. Given a whole cursor, gcc would store its halves and load them
 * as one, which stalls the processor. */
static const uint8_t *read_as(const uint8_t *at, const uint8_t *end, tg_value *value, uint8_t code)
{
#define READ(name, type, step)                                                                     \
    case TG_CODE_##name:                                                                           \
        return read_format((tg_cursor){at, end}, TG_CODE_##name, TG_TYPE_##type, step, value);

    switch (code) {
        FORMATS(READ)
    default:
        return NULL;
    }
}

const uint8_t *tg_cursor_read_any(tg_cursor cursor, tg_value *value)
{
    if (cursor.at == cursor.end)
        return NULL;
    return read_as(cursor.at + 1, cursor.end, value, *cursor.at);
}

const uint8_t *tg_cursor_skip_any(tg_cursor cursor)
{
    return skip_values(cursor, 1);
}

tg_value tg_value_decode(tg_bytes encoded)
{
    tg_cursor cursor = tg_cursor_of(encoded);
    tg_value value;
    return tg_cursor_read(&cursor, &value) ? value : (tg_value){0};
}

static bool is_container(tg_type type)
{
    return type >= TG_TYPE_LIST;
}

/* An `array_code` of 0 means that each item has a code of its own. */
tg_items tg_value_items(tg_value container)
{
    if (!is_container(container.type))
        return (tg_items){0};
    tg_cursor cursor = tg_cursor_of(container.bytes);
    uint8_t code = TG_CODE_DESCRIBED;
    while (container.type == TG_TYPE_ARRAY && code == TG_CODE_DESCRIBED) {
        if (cursor.at == cursor.end)
            return (tg_items){0};
        code = *cursor.at++;
        if (code == TG_CODE_DESCRIBED && !tg_cursor_skip(&cursor))
            return (tg_items){0};
    }
    return (tg_items){cursor.at, cursor.end, container.as.u64, code};
}

bool tg_items_next(tg_items *items, tg_value *item)
{
    if (items->left == 0)
        return false;
    const tg_cursor cursor = {items->at, items->end};
    items->at = items->array_code ? read_as(cursor.at, cursor.end, item, items->array_code)
                                  : tg_cursor_read_any(cursor, item);
    items->left = items->at ? items->left - 1 : 0;
    return items->at != NULL;
}

/* Reads a key. It is absent unless it is a string or a symbol. */
static inline bool read_key(tg_cursor *cursor, tg_bytes *key)
{
    const uint8_t *at = cursor->at;
    const size_t left = tg_cursor_left(cursor);
    if (TG_LIKELY(left >= 2 && (at[0] == TG_CODE_STRING8 || at[0] == TG_CODE_SYMBOL8) &&
                  at[1] <= left - 2)) {
        *key = (tg_bytes){(const char *)at + 2, at[1]};
        cursor->at += 2 + at[1];
        return true;
    }
    tg_value value;
    cursor->at = tg_cursor_read_any(*cursor, &value);
    *key = cursor->at && tg_value_is_text(value) ? value.bytes : (tg_bytes){0};
    return cursor->at != NULL;
}

/* Keys often share a prefix, so the last byte rules most out without a call. */
static inline bool is_key(tg_bytes key, tg_bytes wanted)
{
    if (key.len != wanted.len || !key.data)
        return false;
    return key.len == 0 || (key.data[key.len - 1] == wanted.data[key.len - 1] &&
                            memcmp(key.data, wanted.data, key.len) == 0);
}

/* A short string is built in place: copying a struct that was just written stalls the processor. */
static inline tg_value value_at(tg_cursor cursor)
{
    const size_t left = tg_cursor_left(&cursor);
    if (left >= 2 && cursor.at[0] == TG_CODE_STRING8 && cursor.at[1] <= left - 2)
        return (tg_value){.type = TG_TYPE_STRING,
                          .code = TG_CODE_STRING8,
                          .bytes = {(const char *)cursor.at + 2, cursor.at[1]}};
    return tg_value_decode((tg_bytes){(const char *)cursor.at, left});
}

tg_value tg_value_find(tg_value map, const char *key)
{
    if (map.type != TG_TYPE_MAP)
        return (tg_value){0};
    const tg_bytes wanted = tg_bytes_of(key);
    tg_cursor cursor = tg_cursor_of(map.bytes);
    for (tg_bytes name; cursor.at < cursor.end && read_key(&cursor, &name);) {
        if (is_key(name, wanted))
            return value_at(cursor);
        if (!tg_cursor_skip(&cursor))
            break;
    }
    return (tg_value){0};
}

/* NOLINTBEGIN(misc-no-recursion): no deeper than TG_AMQP_MAX_DEPTH */
static bool check_inside(tg_check *check, tg_value value, unsigned depth);

static bool check_array(tg_check *check, tg_value array, unsigned depth)
{
    tg_cursor cursor = tg_cursor_of(array.bytes);
    const uint64_t count = array.as.u64;
    while (cursor.at < cursor.end && *cursor.at == TG_CODE_DESCRIBED) {
        cursor.at++;
        cursor.at = tg_check_value(check, cursor, depth);
        if (!cursor.at)
            return false;
    }
    if (cursor.at == cursor.end) /* some encoders give an empty array no constructor */
        return count == 0 && array.bytes.len == 0;

    const uint8_t code = *cursor.at++;
    const int8_t step = tg_amqp_steps[code];
    if (step == 1) {
        if (count > TG_AMQP_MAX_EMPTY_ITEMS - check->empty_items) {
            check->limit_passed = "arrays hold more than 65536 items of no size";
            return false;
        }
        check->empty_items += (uint32_t)count;
    }
    if (step >= 0)
        return step > 0 && count * (uint64_t)(step - 1) == tg_cursor_left(&cursor);
    for (uint64_t i = 0; i < count; i++) {
        tg_value item;
        cursor.at = read_as(cursor.at, cursor.end, &item, code);
        if (!cursor.at || !check_inside(check, item, depth))
            return false;
    }
    return cursor.at == cursor.end;
}

static bool check_inside(tg_check *check, tg_value value, unsigned depth)
{
    if (!is_container(value.type) || value.code == TG_CODE_LIST0)
        return true;
    if (depth >= TG_AMQP_MAX_DEPTH) {
        check->limit_passed = "values are nested more than 64 deep";
        return false;
    }
    if (value.type == TG_TYPE_ARRAY)
        return check_array(check, value, depth + 1);
    tg_cursor cursor = tg_cursor_of(value.bytes);
    for (uint64_t i = 0; i < value.as.u64; i++) {
        if (cursor.at < cursor.end && *cursor.at != TG_CODE_DESCRIBED &&
            *cursor.at < TG_CODE_LIST8) {
            if (!tg_cursor_skip(&cursor)) /* nothing is inside it */
                return false;
        } else if (!(cursor.at = tg_check_value(check, cursor, depth + 1))) {
            return false;
        }
    }
    return cursor.at == cursor.end;
}

const uint8_t *tg_check_value(tg_check *check, tg_cursor cursor, unsigned depth)
{
    tg_value value;
    const uint8_t *end = tg_cursor_read_any(cursor, &value);
    return end && check_inside(check, value, depth) ? end : NULL;
}
/* NOLINTEND(misc-no-recursion) */

bool tg_cursor_check(tg_cursor *cursor)
{
    tg_check check = {0};
    const uint8_t *next = tg_check_value(&check, *cursor, 0);
    cursor->at = next ? next : cursor->end;
    return next != NULL;
}
