#include "body.h"

#include "text.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum {
    READ_SIZE = 1024 * 1024,
    BODY_MAX_MIB = 128,
};

static bool read_stream(int fd, const char *name, cli_body_fn take, void *context, tg_error *error)
{
    char *buffer = NULL;
    size_t length = 0, capacity = 0;
    bool ok = true;
    for (ssize_t got = 1; ok && got > 0;) {
        if (capacity - length < READ_SIZE)
            buffer = cli_resize(buffer, capacity = 2 * length + READ_SIZE);
        got = read(fd, buffer + length, READ_SIZE);
        tg_bytes input = {buffer, length + (size_t)(got > 0 ? got : 0)};
        if (got < 0)
            ok = cli_fail(error, TG_ERROR_INVALID, "cannot read %s: %s", name, strerror(errno));
        else if (input.len > (size_t)BODY_MAX_MIB << 20)
            ok = cli_fail(error, TG_ERROR_INVALID, "a body may have at most %d MiB", BODY_MAX_MIB);
        else
            ok = take(context, &input, length, got == 0);
        if (input.data != buffer)
            memmove(buffer, input.data, input.len);
        length = input.len;
    }
    free(buffer);
    return ok;
}

bool cli_read_body(const cli_request *request, cli_body_fn take, void *context, tg_error *error)
{
    if (request->body && request->file)
        return cli_fail(error, TG_ERROR_INVALID, "--body and --file contradict each other");
    if (request->body)
        return take(context, &(tg_bytes){request->body, strlen(request->body)}, 0, true);
    if (!request->file || strcmp(request->file, "-") == 0) {
        if (isatty(STDIN_FILENO))
            (void)fputs("Reading from the terminal; end with Ctrl-D.\n", stderr);
        return read_stream(STDIN_FILENO, "standard input", take, context, error);
    }
    const int fd = open(request->file, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return cli_fail(error, TG_ERROR_INVALID, "cannot read %s: %s", request->file,
                        strerror(errno));
    const bool ok = read_stream(fd, request->file, take, context, error);
    close(fd);
    return ok;
}
