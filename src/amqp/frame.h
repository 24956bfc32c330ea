/* The layout of a frame, and writing one: byte by byte on the per-message path, else with Proton's
 * codec. Any thread. */
#ifndef TG_AMQP_FRAME_H
#define TG_AMQP_FRAME_H

#include "amqp/connection.h"
#include "amqp/encode.h"
#include "amqp/fields.h"

enum {
    TG_FRAME_HEADER_SIZE = 8,
    TG_FRAME_SMALLEST_LIMIT = 512, /* no peer may ask for smaller frames */
    TG_FRAME_OVERHEAD = 128,       /* bounds what surrounds an error's or an outcome's contents */
    TG_FRAME_AMQP = 0,
    TG_FRAME_SASL = 1,
    TG_FRAME_SHORT_PREFIX = TG_FRAME_HEADER_SIZE + 6, /* up to the first field of a list8 */
    TG_FRAME_SHORT_MAX = TG_FRAME_SHORT_PREFIX + 64,  /* of the performatives written by hand */
};

static inline size_t tg_frame_body_offset(const uint8_t *frame)
{
    return frame[4] * (size_t)4;
}

static inline uint16_t tg_frame_channel(const uint8_t *frame)
{
    return (uint16_t)tg_amqp_load32(frame + 4);
}

/* Each of these writes at `at`, and returns where it stopped. */

static inline uint8_t *tg_put_u32(uint8_t *at, uint32_t number)
{
    number = htobe32(number);
    memcpy(at, &number, sizeof number);
    return at + sizeof number;
}

static inline uint8_t *tg_put_uint(uint8_t *at, uint32_t number)
{
    *at = TG_CODE_UINT;
    return tg_put_u32(at + 1, number);
}

static inline uint8_t *tg_put_bool(uint8_t *at, bool value)
{
    *at = value ? TG_CODE_TRUE : TG_CODE_FALSE;
    return at + 1;
}

static inline uint8_t *tg_put_frame_header(uint8_t *at, size_t size, uint8_t type, uint16_t channel)
{
    at = tg_put_u32(at, (uint32_t)size);
    return tg_put_u32(at, UINT32_C(2) << 24 | (uint32_t)type << 16 | channel);
}

static inline uint8_t *tg_put_descriptor(uint8_t *at, tg_descriptor descriptor, uint8_t list_code)
{
    return tg_put_u32(at,
                      (uint32_t)TG_CODE_SMALL_ULONG << 16 | (uint32_t)descriptor << 8 | list_code);
}

/* Makes room for a short performative and its payload, and returns where its fields go. */
static inline uint8_t *tg_frame_start(tg_buf *out, size_t payload_size)
{
    return (uint8_t *)tg_buf_reserve(out, TG_FRAME_SHORT_MAX + payload_size) +
           TG_FRAME_SHORT_PREFIX;
}

/* Completes the frame that tg_frame_start() began. Its `count` fields stop at `end`, where the
 * caller puts the payload. */
static inline void tg_frame_finish(tg_buf *out, uint16_t channel, tg_descriptor descriptor,
                                   uint8_t count, const uint8_t *end, size_t payload_size)
{
    uint8_t *at = (uint8_t *)out->data + out->len;
    const size_t size = (size_t)(end - at);
    out->len += size + payload_size;
    at = tg_put_frame_header(at, size + payload_size, TG_FRAME_AMQP, channel);
    at = tg_put_descriptor(at, descriptor, TG_CODE_LIST8);
    at[0] = (uint8_t)(size - TG_FRAME_SHORT_PREFIX + 1);
    at[1] = count;
}

/* Opens a described list in `data`, and closes it. Null fields at its end are left out. */
void tg_data_enter_list(pn_data_t *data, tg_descriptor descriptor);
void tg_data_exit_list(pn_data_t *data);

/* These put a null for an absent value. */
void tg_data_put_string(pn_data_t *data, tg_bytes text);
void tg_data_put_encoded(pn_data_t *data, tg_bytes encoded);
void tg_data_put_fault(pn_data_t *data, const tg_amqp_fault *fault);

/* Reads an error field, which may be absent; false if it is malformed. */
TG_MUST_USE bool tg_fault_read(tg_bytes encoded, tg_amqp_fault *fault);

/* As much of `fault` as is sure to fit in a frame of `frame_size`. */
tg_amqp_fault tg_fault_fit(const tg_amqp_fault *fault, size_t frame_size);

/* Appends the frame that carries `data`, and clears `data`. False, with nothing appended, if the
 * frame would be larger than `limit`. */
bool tg_frame_write(tg_buf *out, uint8_t type, uint16_t channel, pn_data_t *data, size_t limit);

#endif
