/* How fast one core asks for messages once the broker has said that it is busy. A Standard
 * namespace has one quota for all its clients, and a backlog would use up all of it.
 *
 * Each refusal stops credit for a moment, and halves the rate that led to it. The rate then climbs,
 * and the limit goes once the broker has been content for some minutes. Values in, a time out. */
#ifndef TG_BROKERS_SLOWDOWN_H
#define TG_BROKERS_SLOWDOWN_H

#include "servicebus/management.h"

/* All zeroes at first. */
typedef struct tg_slowdown {
    uint64_t arrivals; /* the total, as last noted */
    uint64_t second_ends_ns;
    uint64_t this_second, last_second; /* arrivals */
    uint64_t refused_ns;
    double rate;        /* messages a second as of `refused_ns`; 0 is no limit */
    uint64_t credit_ns; /* no more credit is given before this */
} tg_slowdown;

/* Takes in when the broker last refused something as busy, and how many messages it has sent. */
void tg_slowdown_note(tg_slowdown *slowdown, uint64_t refused_ns, uint64_t arrivals,
                      uint64_t now_ns);

/* The most credit to have out on a link. */
uint32_t tg_slowdown_credit_max(const tg_slowdown *slowdown, uint64_t now_ns);

/* Until then the broker would refuse whatever we sent. */
static inline uint64_t tg_slowdown_busy_until_ns(const tg_slowdown *slowdown)
{
    return slowdown->rate > 0 ? slowdown->refused_ns + TG_BUSY_PAUSE_NS : 0;
}

#endif
