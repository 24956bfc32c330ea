/* Messages as JSON: a command's line of metadata, and a batch's array. No I/O; any thread. */
#ifndef TG_HANDLERS_METADATA_JSON_H
#define TG_HANDLERS_METADATA_JSON_H

#include "handlers/metadata.h"

#define TG_METADATA_JSON_MAX TG_MIB

/* Appends one object with no line break in it. `call` is left out if it is 0. False, with nothing
 * appended, past TG_METADATA_JSON_MAX. */
TG_MUST_USE bool tg_metadata_append_json(tg_buf *out, const tg_metadata *metadata, uint64_t call);

/* Likewise, but with `body`, `body_base64` or, if `as_json`, `body_json` in place of `call` and
 * `size`. `body_json` may have line breaks. */
TG_MUST_USE bool tg_metadata_append_with_body(tg_buf *out, const tg_metadata *metadata,
                                              bool as_json);

/* Appends any value as a JSON string. False if `out` would then be longer than `limit`. */
TG_MUST_USE bool tg_append_as_json_string(tg_buf *out, const tg_value *value, size_t limit);

/* Appends base64, in quotes. */
void tg_append_json_base64(tg_buf *out, tg_bytes bytes);

/* The verdict for a message whose metadata passes `limit`. */
tg_verdict tg_metadata_refuse(tg_delivery *delivery, size_t limit);

#endif
