/* Timestamps as text. Any thread. */
#ifndef TG_BASE_TIME_TEXT_H
#define TG_BASE_TIME_TEXT_H

#include "base/base.h"

#define TG_TIME_TEXT_MAX sizeof "+292278994-08-17T07:12:55.807Z"

/* Writes ISO 8601 in UTC, not terminated, and returns its length. Years outside 0 to 9999 take the
 * expanded form. */
size_t tg_time_write(int64_t unix_ms, char out[static TG_TIME_TEXT_MAX]);

#endif
