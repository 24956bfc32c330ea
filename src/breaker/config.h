/* The breaker's settings: what is valid, and how long a break lasts. Any thread. */
#ifndef TG_BREAKER_CONFIG_H
#define TG_BREAKER_CONFIG_H

#include "base/random.h"

#include <tripgate/breaker.h>

/* False, with the setting named, if one is out of range. */
TG_MUST_USE bool tg_breaker_config_check(const tg_breaker_config *config, tg_error *error);

/* How far breaks have grown. All zeroes is the start. */
typedef struct tg_break_growth {
    uint32_t doublings;   /* how often first_break_ns has doubled */
    uint32_t full_breaks; /* breaks of break_ns or more; each applies break_factor once more */
} tg_break_growth;

/* The length of the break that begins now. Jitter comes after the cap, so that processes whose
 * breaks have reached the cap still probe at different times. */
uint64_t tg_breaker_next_break_ns(const tg_breaker_config *config, tg_break_growth *growth,
                                  tg_random *random);

#endif
