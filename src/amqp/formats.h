/* The format codes of AMQP 1.0 (part 1, section 1.6) and what each says about its value. Any
 * thread. */
#ifndef TG_AMQP_FORMATS_H
#define TG_AMQP_FORMATS_H

#include "base/bytes.h"

#include <endian.h>

enum {
    TG_CODE_DESCRIBED = 0x00,
    TG_CODE_NULL = 0x40,
    TG_CODE_TRUE = 0x41,
    TG_CODE_FALSE = 0x42,
    TG_CODE_UINT0 = 0x43,
    TG_CODE_ULONG0 = 0x44,
    TG_CODE_LIST0 = 0x45,
    TG_CODE_UBYTE = 0x50,
    TG_CODE_BYTE = 0x51,
    TG_CODE_SMALL_UINT = 0x52,
    TG_CODE_SMALL_ULONG = 0x53,
    TG_CODE_SMALL_INT = 0x54,
    TG_CODE_SMALL_LONG = 0x55,
    TG_CODE_BOOLEAN = 0x56,
    TG_CODE_USHORT = 0x60,
    TG_CODE_SHORT = 0x61,
    TG_CODE_UINT = 0x70,
    TG_CODE_INT = 0x71,
    TG_CODE_FLOAT = 0x72,
    TG_CODE_CHAR = 0x73,
    TG_CODE_DECIMAL32 = 0x74,
    TG_CODE_ULONG = 0x80,
    TG_CODE_LONG = 0x81,
    TG_CODE_DOUBLE = 0x82,
    TG_CODE_TIMESTAMP = 0x83,
    TG_CODE_DECIMAL64 = 0x84,
    TG_CODE_DECIMAL128 = 0x94,
    TG_CODE_UUID = 0x98,
    TG_CODE_BINARY8 = 0xa0,
    TG_CODE_STRING8 = 0xa1,
    TG_CODE_SYMBOL8 = 0xa3,
    TG_CODE_BINARY32 = 0xb0,
    TG_CODE_STRING32 = 0xb1,
    TG_CODE_SYMBOL32 = 0xb3,
    TG_CODE_LIST8 = 0xc0,
    TG_CODE_MAP8 = 0xc1,
    TG_CODE_LIST32 = 0xd0,
    TG_CODE_MAP32 = 0xd1,
    TG_CODE_ARRAY8 = 0xe0,
    TG_CODE_ARRAY32 = 0xf0,
};

/* How to step over a value, by its code. A positive step is the whole size of a value of fixed
 * width, and 0 is for a code that does not exist. */
enum {
    TG_STEP_SHORT = -1, /* one byte of length, then that many bytes */
    TG_STEP_OTHER = -2,
};
extern const int8_t tg_amqp_steps[256] __attribute__((visibility("hidden")));

/* The width of the size and count fields of a value that has them. */
static inline size_t tg_amqp_size_width(uint8_t code)
{
    return code & 0x10 ? 4 : 1;
}

static inline uint32_t tg_amqp_load32(const uint8_t *at)
{
    uint32_t number;
    memcpy(&number, at, sizeof number);
    return be32toh(number);
}

#endif
