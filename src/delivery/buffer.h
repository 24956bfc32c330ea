/* Keeps the messages in memory, and their copies on the way out, within this core's share of
 * `max-buffer`. Owner core only. */
#ifndef TG_DELIVERY_BUFFER_H
#define TG_DELIVERY_BUFFER_H

#include "delivery/link.h"

void tg_buffer_init(tg_context *context);
void tg_buffer_fini(tg_context *context);

/* What credit may still fill. When that is 0 the buffer counts as full, though a link with nothing
 * to do may still fetch one message at a time into the last eighth, while tg_buffer_has_reserve().
 */
size_t tg_buffer_room(const tg_context *context);
bool tg_buffer_has_reserve(const tg_context *context);

/* The most credit that a link which wants some may have, when other links have been `promised` so
 * much. A link that memory holds back is reviewed again when it may have more. */
uint64_t tg_buffer_afford(tg_link *link, uint64_t promised);

/* The link has no credit left. */
void tg_buffer_note_no_credit(const tg_link *link);

/* At the end of a turn: puts the links that have been waiting for memory on the agenda. */
void tg_buffer_review(tg_context *context);

/* Whether a message fits, while `others` bytes of unfinished ones are in memory too. */
bool tg_buffer_admits(tg_link *link, size_t size, size_t others);

/* A message did not fit, and goes back. */
void tg_buffer_note_overflow(const tg_link *link, size_t size);

/* Whether its copy fits now. That of a message of up to an eighth of the share does at the latest
 * when no other copy is under way. */
bool tg_buffer_fits_copy(const tg_held *held);

#endif
