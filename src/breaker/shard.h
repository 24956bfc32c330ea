/* The breaker's part in a call that succeeds on a closed circuit: it reads one shared cache line
 * and writes only to its own shard. Inline, as a call would cost as much again. */
#ifndef TG_BREAKER_SHARD_H
#define TG_BREAKER_SHARD_H

#include "breaker/window.h"

#include <tripgate/breaker.h>

/* A phase is the epoch above the state. A ticket holds the phase that admitted it. */
enum {
    TG_STATE_BITS = 2,
    TG_STATE_MASK = (1 << TG_STATE_BITS) - 1
};

/* Read by every call, and written under the breaker's lock. Storing `phase` releases the times. */
typedef struct tg_signal {
    _Alignas(TG_CACHE_LINE) _Atomic uint64_t phase;
    _Atomic uint64_t refuse_until_ns; /* the break's end; never, if isolated or probing */
    _Atomic uint64_t quiet_until_ns;  /* a success before this changes only its own shard */
    uint64_t slow_after_ns;
} tg_signal;

typedef struct tg_shard {
    /* When the latest call to succeed began. One writer, and it publishes no other memory. */
    _Alignas(TG_CACHE_LINE) _Atomic uint64_t success_admitted_ns;
    const tg_signal *signal;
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
    const uint64_t admitted_ns = ticket->admitted_ns;
    if (admitted_ns > atomic_load_explicit(&shard->success_admitted_ns, memory_order_relaxed))
        atomic_store_explicit(&shard->success_admitted_ns, admitted_ns, memory_order_relaxed);
    return TG_LIKELY(now_ns - admitted_ns <= signal->slow_after_ns) &&
           TG_LIKELY(ticket->epoch == tg_signal_phase(signal)) &&
           TG_LIKELY(now_ns <
                     atomic_load_explicit(&signal->quiet_until_ns, memory_order_relaxed)) &&
           tg_window_try_success(&shard->window, now_ns);
}

#endif
