/* The bytes of --body, --file or standard input. */
#ifndef TG_CLI_BODY_H
#define TG_CLI_BODY_H

#include "flags.h"

/* `input` is all that has been read and not yet consumed; its first `seen` bytes were in the
 * previous call too. The function removes what it uses from the front. The last call has `ended`.
 * False stops the reading. */
typedef bool (*cli_body_fn)(void *context, tg_bytes *input, size_t seen, bool ended);

/* Calls `take` as the bytes come. False, with `error` untouched, if `take` returned false. False,
 * with `error` set, if the input cannot be read or over 128 MiB is left unconsumed. */
TG_MUST_USE bool cli_read_body(const cli_request *request, cli_body_fn take, void *context,
                               tg_error *error);

#endif
