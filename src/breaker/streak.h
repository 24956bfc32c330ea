/* The different messages that have failed since the last success. Under the breaker's lock. */
#ifndef TG_BREAKER_STREAK_H
#define TG_BREAKER_STREAK_H

#include "base/base.h"

enum {
    TG_STREAK_MAX = 1024
};

/* All zeroes is an empty streak. */
typedef struct tg_streak {
    uint32_t count;
    uint64_t keys[TG_STREAK_MAX];
} tg_streak;

/* Counts different keys up to `limit`, which is at most TG_STREAK_MAX. */
static inline void tg_streak_add(tg_streak *streak, uint64_t key, uint32_t limit)
{
    if (streak->count >= limit)
        return;
    for (uint32_t i = 0; i < streak->count; i++)
        if (streak->keys[i] == key)
            return;
    streak->keys[streak->count++] = key;
}

static inline void tg_streak_end(tg_streak *streak)
{
    streak->count = 0;
}

#endif
