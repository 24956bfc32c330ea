/* The bytes of --body, --file or standard input. */
#ifndef TG_CLI_BODY_H
#define TG_CLI_BODY_H

#include "flags.h"

/* Gets what has been read and not yet taken, of which it has seen the first `seen` bytes before,
 * and takes what it can use off the front. The last call has `ended`. False stops the reading. */
typedef bool (*cli_body_fn)(void *context, tg_bytes *input, size_t seen, bool ended);

/* Calls `take` as the bytes come. False if that was, which leaves `error` alone, or if they cannot
 * be read or too many are left untaken. */
TG_MUST_USE bool cli_read_body(const cli_request *request, cli_body_fn take, void *context,
                               tg_error *error);

#endif
