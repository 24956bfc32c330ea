/* Sixteen bytes at once, in the compiler's vector arithmetic. Any thread. */
#ifndef TG_BASE_SIMD_H
#define TG_BASE_SIMD_H

#include <stdint.h>
#include <string.h>

#ifdef __x86_64__
#include <emmintrin.h>
#elif defined(__AARCH64EL__)
#include <arm_neon.h>
#endif

enum {
    TG_BLOCK = 16
};

/* A comparison of two gives -1 where it holds, and 0 elsewhere. */
typedef int8_t tg_block __attribute__((vector_size(TG_BLOCK)));

static inline tg_block tg_block_at(const char *bytes)
{
    tg_block block;
    memcpy(&block, bytes, TG_BLOCK);
    return block;
}

/* The top bit of each byte, with the first byte's lowest. */
static inline unsigned tg_block_top_bits(tg_block bytes)
{
#ifdef __x86_64__
    return (unsigned)_mm_movemask_epi8((__m128i)bytes);
#elif defined(__AARCH64EL__)
    const tg_block weights = {1, 2, 4, 8, 16, 32, 64, -128, 1, 2, 4, 8, 16, 32, 64, -128};
    const uint8x16_t bits = (uint8x16_t)((bytes < 0) & weights);
    return vaddv_u8(vget_low_u8(bits)) | (unsigned)vaddv_u8(vget_high_u8(bits)) << 8;
#else
    unsigned bits = 0;
    for (unsigned i = 0; i < TG_BLOCK; i++)
        bits |= (unsigned)(bytes[i] < 0) << i;
    return bits;
#endif
}

#endif
