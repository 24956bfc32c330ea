/* What a health check does to the circuit. */
#ifndef TG_BREAKER_CHECK_H
#define TG_BREAKER_CHECK_H

#include <tripgate/breaker.h>

/* Any thread. Records a health check as the probe that `ticket` admitted, in place of
 * tg_breaker_record(). It needs no shard, and a check is never counted as slow. */
void tg_breaker_record_check(tg_breaker *breaker, const tg_ticket *ticket, bool passed,
                             uint64_t now_ns);

/* Any thread. Makes an open circuit half-open now, giving `reason` to the observers. A circuit in
 * any other state, isolated too, is left as it is. */
void tg_breaker_end_break(tg_breaker *breaker, const char *reason, uint64_t now_ns);

#endif
