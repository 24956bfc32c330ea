/* Writing text as a JSON string, or as the JSON that it is. Every body of a batch goes through
 * here. Any thread. */
#ifndef TG_BASE_JSON_STRING_H
#define TG_BASE_JSON_STRING_H

#include "base/bytes.h"

/* Appends `text` in quotes. False, with nothing appended, if it is not UTF-8. */
TG_MUST_USE bool tg_json_append_string(tg_buf *out, tg_bytes text);

/* Appends the JSON value that `text` is, without white space around it. All of it is checked first,
 * so it cannot break out of the JSON that surrounds it. False, with nothing appended, if it is not
 * JSON in UTF-8. */
TG_MUST_USE bool tg_json_append_value(tg_buf *out, tg_bytes text);

#endif
