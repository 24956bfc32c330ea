/* From what a handler says to a verdict. Any thread. */
#ifndef TG_HANDLERS_VERDICTS_H
#define TG_HANDLERS_VERDICTS_H

#include "base/strings.h"

#include <tripgate/handler.h>

/* Reads a verdict's name in any letter case; its hyphen may be left out or be '_' or a space. */
TG_MUST_USE bool tg_verdict_parse(tg_bytes name, tg_verdict *verdict);

/* A dead letter's reason must be UTF-8, which a handler's words need not be. For free(). */
TG_ALLOCATES char *tg_text_as_utf8(tg_bytes text);

/* Adds a handler's own explanation, if it has one, as the outermost cause. `kind` stands in for a
 * missing reason. */
void tg_verdict_give_reason(tg_delivery *delivery, const char *kind, tg_bytes reason,
                            tg_bytes description);

/* tg_delivery_hand_off(), with a handler's words. */
tg_verdict tg_verdict_hand_off(tg_delivery *delivery, tg_bytes reason, tg_bytes job_id,
                               uint64_t expected_ns);

/* Gives the delivery the reason, description, delay, job or reply that `details` has, which is a
 * JSON object or empty. Returns `verdict`, or TG_RETRY if they cannot be read. */
tg_verdict tg_verdict_explain(tg_delivery *delivery, tg_verdict verdict, tg_bytes details);

enum {
    TG_STATUS_FIRST = 200,
    TG_STATUS_END = 600
};

typedef struct tg_status_map {
    uint8_t verdicts[TG_STATUS_END];
    bool overridden[TG_STATUS_END]; /* a --verdict rule covers it */
} tg_status_map;

/* The defaults under `overrides`, such as "404,410=discard, 5xx=unavailable, 500-501=retry". Where
 * overrides overlap, the narrowest wins, and among equals the last. */
TG_MUST_USE bool tg_status_map_init(tg_status_map *map, const tg_strings *overrides,
                                    tg_error *error);

static inline tg_verdict tg_status_verdict(const tg_status_map *map, unsigned status)
{
    return status >= TG_STATUS_FIRST && status < TG_STATUS_END ? (tg_verdict)map->verdicts[status]
                                                               : TG_RETRY;
}

/* Whether the status means dead-letter only by default, and not because the user said so. */
static inline bool tg_status_is_bare_refusal(const tg_status_map *map, unsigned status)
{
    return tg_status_verdict(map, status) == TG_DEAD_LETTER && !map->overridden[status];
}

/* Makes each status that is a bare refusal mean TG_RETRY. */
void tg_status_map_retry_refusals(tg_status_map *map);

/* As tg_status_map_init(), for a command's exit codes, as in "2=dead-letter, 70-78=unavailable". */
TG_MUST_USE bool tg_exit_map_init(tg_status_map *map, const tg_strings *overrides, tg_error *error);

static inline tg_verdict tg_exit_verdict(const tg_status_map *map, uint8_t code)
{
    return (tg_verdict)map->verdicts[code];
}

#endif
