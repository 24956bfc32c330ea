/* The breaker's part in a call that succeeds on a closed circuit: it reads one shared cache line
 * and writes only to its own shard. Inline, since a function call would double its cost. */
#ifndef TG_BREAKER_SHARD_H
#define TG_BREAKER_SHARD_H

#include "breaker/window.h"

#include <tripgate/breaker.h>

/* A phase packs the count of transitions (high bits) and the tg_circuit (low bits) into one word.
 * A ticket's `epoch` holds the phase in which its call was admitted. */
enum {
    TG_STATE_BITS = 2,
    TG_STATE_MASK = (1 << TG_STATE_BITS) - 1
};

/* Read by every call, and written under the breaker's lock. `phase` is stored with release
 * order, so a thread that sees a new phase also sees that phase's `refuse_until_ns`. */
typedef struct tg_signal {
    _Alignas(TG_CACHE_LINE) _Atomic uint64_t phase;
    _Atomic uint64_t refuse_until_ns; /* the break's end; TG_NEVER if isolated or probing */
    _Atomic uint64_t quiet_until_ns;  /* until then, a success needs no lock */
    uint64_t slow_after_ns;
} tg_signal;

typedef struct tg_shard {
    _Alignas(TG_CACHE_LINE) const tg_signal *signal;
    tg_window window;
} tg_shard;

/* For one thread at a time. It lasts as long as the breaker. */
tg_shard *tg_breaker_shard(tg_breaker *breaker, unsigned index);

static inline uint64_t tg_signal_phase(const tg_signal *signal)
{
    return atomic_load_explicit(&signal->phase, memory_order_acquire);
}

/* Any thread. False unless the circuit is closed: then ask tg_breaker_admit(). */
static inline bool tg_signal_try_admit(const tg_signal *signal, uint64_t now_ns, tg_ticket *ticket)
{
    ticket->epoch = tg_signal_phase(signal);
    ticket->admitted_ns = now_ns;
    ticket->probe = false;
    return (ticket->epoch & TG_STATE_MASK) == TG_CIRCUIT_CLOSED;
}

/* False, with nothing counted, if the success needs the lock: then call tg_breaker_record(). */
static inline bool tg_shard_try_success(tg_shard *shard, const tg_ticket *ticket, uint64_t now_ns)
{
    const tg_signal *signal = shard->signal;
    return TG_LIKELY(now_ns - ticket->admitted_ns <= signal->slow_after_ns) &&
           TG_LIKELY(ticket->epoch == tg_signal_phase(signal)) &&
           TG_LIKELY(now_ns <
                     atomic_load_explicit(&signal->quiet_until_ns, memory_order_relaxed)) &&
           tg_window_try_success(&shard->window, now_ns);
}

#endif
