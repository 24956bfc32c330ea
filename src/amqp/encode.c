#include "amqp/encode.h"

#include "amqp/formats.h"

pn_data_t *tg_amqp_data_new(void)
{
    pn_data_t *data = pn_data(16);
    TG_ASSERT(data != NULL);
    return data;
}

void tg_amqp_encode(tg_buf *out, pn_data_t *data)
{
    const ssize_t size = pn_data_encoded_size(data);
    TG_ASSERT(size >= 0);
    const ssize_t written = pn_data_encode(data, tg_buf_reserve(out, (size_t)size), (size_t)size);
    TG_ASSERT(written >= 0);
    out->len += (size_t)written;
}

void tg_amqp_fill(tg_buf *out, const char *format, ...)
{
    pn_data_t *data = tg_amqp_data_new();
    va_list arguments;
    va_start(arguments, format);
    const int result = pn_data_vfill(data, format, arguments);
    va_end(arguments);
    TG_ASSERT(result == 0);
    tg_amqp_encode(out, data);
    pn_data_free(data);
}

static int put_unsigned(pn_data_t *data, uint8_t code, uint64_t number)
{
    if (code == TG_CODE_UBYTE)
        return pn_data_put_ubyte(data, (uint8_t)number);
    if (code == TG_CODE_USHORT)
        return pn_data_put_ushort(data, (uint16_t)number);
    if (code == TG_CODE_UINT0 || code == TG_CODE_SMALL_UINT || code == TG_CODE_UINT)
        return pn_data_put_uint(data, (uint32_t)number);
    return pn_data_put_ulong(data, number);
}

/* The code, then the low `width` bytes of the number. */
static void put_number(tg_buf *out, uint8_t code, uint64_t number, size_t width)
{
    char *at = tg_buf_reserve(out, 1 + sizeof number);
    const uint64_t big_endian = width ? htobe64(number << (64 - 8 * width)) : 0;
    *at = (char)code;
    memcpy(at + 1, &big_endian, sizeof big_endian);
    out->len += 1 + width;
}

static void put_signed(tg_buf *out, uint8_t code, int64_t number)
{
    const bool is_small = number >= INT8_MIN && number <= INT8_MAX;
    if (code == TG_CODE_SMALL_INT || code == TG_CODE_INT)
        code = is_small ? TG_CODE_SMALL_INT : TG_CODE_INT;
    else if (code != TG_CODE_BYTE && code != TG_CODE_SHORT)
        code = is_small ? TG_CODE_SMALL_LONG : TG_CODE_LONG;
    put_number(out, code, (uint64_t)number, (size_t)tg_amqp_steps[code] - 1);
}

static void put_sized(tg_buf *out, uint8_t short_code, uint8_t long_code, tg_bytes bytes)
{
    TG_ASSERT(bytes.len <= UINT32_MAX);
    if (bytes.len <= UINT8_MAX)
        put_number(out, short_code, bytes.len, 1);
    else
        put_number(out, long_code, bytes.len, 4);
    tg_buf_append(out, bytes);
}

static int put_scalar(pn_data_t *data, tg_value value)
{
    switch (value.type) {
    case TG_TYPE_BOOL:
        return pn_data_put_bool(data, value.as.boolean);
    case TG_TYPE_UINT:
        return put_unsigned(data, value.code, value.as.u64);
    case TG_TYPE_FLOAT:
        return value.code == TG_CODE_FLOAT ? pn_data_put_float(data, (float)value.as.f64)
                                           : pn_data_put_double(data, value.as.f64);
    case TG_TYPE_CHAR:
        return pn_data_put_char(data, (pn_char_t)value.as.u64);
    default:
        return pn_data_put_timestamp(data, value.as.i64);
    }
}

/* For the values whose `bytes` are already in wire form. */
static void put_encoded(tg_buf *out, uint8_t code, tg_value value)
{
    tg_buf_append(out, (tg_bytes){(const char *)&code, 1});
    if (code >= TG_CODE_LIST8) {
        TG_ASSERT(value.bytes.len <= UINT32_MAX - 4);
        const uint32_t size_and_count[] = {htobe32((uint32_t)value.bytes.len + 4),
                                           htobe32((uint32_t)value.as.u64)};
        tg_buf_append(out, (tg_bytes){(const char *)size_and_count, sizeof size_and_count});
    }
    tg_buf_append(out, value.bytes);
}

static uint8_t decimal_code(size_t size)
{
    return size == 4 ? TG_CODE_DECIMAL32 : size == 8 ? TG_CODE_DECIMAL64 : TG_CODE_DECIMAL128;
}

/* A pn_data_t tree costs over a thousand instructions a value, so the types that fill a NimBus
 * response, which is built for every event, are written directly. */
void tg_amqp_put_value(tg_buf *out, tg_value value)
{
    switch (value.type) {
    case TG_TYPE_NULL:
        put_number(out, TG_CODE_NULL, 0, 0);
        break;
    case TG_TYPE_INT:
        put_signed(out, value.code, value.as.i64);
        break;
    case TG_TYPE_BINARY:
        put_sized(out, TG_CODE_BINARY8, TG_CODE_BINARY32, value.bytes);
        break;
    case TG_TYPE_STRING:
        put_sized(out, TG_CODE_STRING8, TG_CODE_STRING32, value.bytes);
        break;
    case TG_TYPE_SYMBOL:
        put_sized(out, TG_CODE_SYMBOL8, TG_CODE_SYMBOL32, value.bytes);
        break;
    case TG_TYPE_DECIMAL:
        put_encoded(out, decimal_code(value.bytes.len), value);
        break;
    case TG_TYPE_UUID:
        put_encoded(out, TG_CODE_UUID, value);
        break;
    case TG_TYPE_LIST:
        put_encoded(out, TG_CODE_LIST32, value);
        break;
    case TG_TYPE_MAP:
        put_encoded(out, TG_CODE_MAP32, value);
        break;
    case TG_TYPE_ARRAY:
        put_encoded(out, TG_CODE_ARRAY32, value);
        break;
    case TG_TYPE_DESCRIBED:
        put_encoded(out, TG_CODE_DESCRIBED, value);
        break;
    default: {
        pn_data_t *data = tg_amqp_data_new();
        const int result = put_scalar(data, value);
        TG_ASSERT(result == 0);
        tg_amqp_encode(out, data);
        pn_data_free(data);
    }
    }
}
