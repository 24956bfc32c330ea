/* Settings as people save them, in a variable or a file. Any thread that may block. */
#ifndef TG_BASE_SECRET_FILE_H
#define TG_BASE_SECRET_FILE_H

#include "base/bytes.h"

#define TG_SECRET_FILE_MAX (64 * TG_KIB)

/* A value without the white space and quotes that editors and environment files
 * put around it. Spaces inside the quotes stay. */
tg_bytes tg_setting_unwrap(tg_bytes text);

/* Fills the empty `contents`, for tg_secret_buf_fini(), with at most `limit` + 1 bytes of the file,
 * so that a longer file shows. Returns an errno value. */
int tg_secret_file_load(const char *path, size_t limit, tg_buf *contents);

/* The text of a UTF-8 file, for tg_secret_free(); NULL on failure. The error does not quote the
 * path, in case the secret itself was given in its place. */
TG_MUST_USE char *tg_secret_file_read(const char *path, tg_error *error);

/* Replaces `*secret`, which may be NULL, with the one line that the file holds now, unwrapped. A
 * failure leaves `*secret` alone. With a NULL `path` it does nothing, and succeeds. */
bool tg_secret_file_refresh(const char *path, char **secret, tg_error *error);

#endif
