/* Seeded randomness for jitter, so that a run can be replayed. Not for secrets. */
#ifndef TG_BASE_RANDOM_H
#define TG_BASE_RANDOM_H

#include "base/base.h"

/* One thread at a time. Any state is a valid seed. */
typedef struct tg_random {
    uint64_t state;
} tg_random;

/* A seed from the system. */
uint64_t tg_random_seed(void);

uint64_t tg_random_next(tg_random *random);

/* In [0, bound); 0 if `bound` is 0. */
uint64_t tg_random_below(tg_random *random, uint64_t bound);

/* The wait after `failures` (from 1) in a row: `first_ns`, doubling, plus up to a quarter. Waits
 * that reach the cap are spread from 80% to 100% of `cap_ns`, so that they still differ. */
uint64_t tg_backoff_ns(tg_random *random, uint64_t first_ns, uint64_t cap_ns, uint32_t failures);

#endif
