#include "base/secret_file.h"

#include "base/secret.h"
#include "base/units.h"
#include "base/utf8.h"

#include <errno.h>
#include <stdio.h>

tg_bytes tg_setting_unwrap(tg_bytes text)
{
    text = tg_bytes_trim(text);
    if (text.len >= 2 && (text.data[0] == '"' || text.data[0] == '\'') &&
        memchr(text.data + 1, text.data[0], text.len - 1) == &text.data[text.len - 1])
        return (tg_bytes){text.data + 1, text.len - 2};
    return text;
}

int tg_secret_file_load(const char *path, size_t limit, tg_buf *contents)
{
    FILE *file = fopen(path, "re");
    if (!file)
        return errno;
    (void)setvbuf(file, NULL, _IONBF, 0); /* or a copy of the secret would stay in its buffer */
    contents->len = fread(tg_buf_reserve(contents, limit + 1), 1, limit + 1, file);
    const int failure = ferror(file) ? errno : 0;
    (void)fclose(file);
    return failure;
}

char *tg_secret_file_read(const char *path, tg_error *error)
{
    tg_buf contents = {0};
    const int failure = tg_secret_file_load(path, TG_SECRET_FILE_MAX, &contents);
    tg_bytes text = tg_buf_bytes(&contents);
    (void)tg_strip_prefix(&text, TG_BYTE_ORDER_MARK);

    char *copy = NULL;
    if (failure)
        tg_fail(error, TG_ERROR_INVALID, "cannot read the file: %s", tg_errno_text(failure));
    else if (contents.len > TG_SECRET_FILE_MAX)
        tg_fail(error, TG_ERROR_INVALID, "the file is longer than %s",
                tg_size_text(TG_SECRET_FILE_MAX).text);
    else if (memchr(text.data, '\0', text.len) || !tg_utf8_is_valid(text))
        tg_fail(error, TG_ERROR_INVALID,
                "the file is binary, or text in another encoding: save it as UTF-8");
    else
        copy = tg_bytes_dup(text);
    tg_secret_buf_fini(&contents);
    return copy;
}

bool tg_secret_file_refresh(const char *path, char **secret, tg_error *error)
{
    char *text = path ? tg_secret_file_read(path, error) : NULL;
    if (!text)
        return !path;
    const tg_bytes line = tg_setting_unwrap(tg_bytes_of(text));
    const bool usable =
        line.len > 0 && !memchr(line.data, '\n', line.len) && !memchr(line.data, '\r', line.len);
    if (usable) {
        tg_secret_free(*secret);
        *secret = tg_bytes_dup(line);
    }
    tg_secret_free(text);
    return usable || tg_fail(error, TG_ERROR_INVALID, "the file is empty, or has several lines");
}
