/* `tripgate send`: bodies from an argument, a file or a pipe, sent as they come. */
#include "body.h"
#include "cli.h"
#include "text.h"

#include <errno.h>
#include <iconv.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

enum {
    BATCH_MAX = 8192,
    NUMBER_SIZE = sizeof "-18446744073709551615",
};

typedef struct sending {
    tg_client *client;
    const cli_request *request;
    tg_outgoing *batch;
    size_t count;
    char *ids; /* room for each of the batch, if they are numbered */
    size_t id_size;
    uint64_t made, accepted;
    uint64_t line_number;
    iconv_t decoder; /* with --lines */
    bool only_checks;
    tg_error error;
} sending;

static bool flush(sending *self)
{
    const size_t count = self->count;
    self->count = 0;
    return count == 0 || tg_client_send(self->client, self->request->to, self->batch, count,
                                        &self->accepted, &self->error);
}

/* Borrows the body until the next flush. */
static bool add(sending *self, tg_bytes body)
{
    const cli_request *request = self->request;
    for (uint64_t copy = 0; copy < request->count; copy++) {
        tg_outgoing *message = &self->batch[self->count];
        *message = (tg_outgoing){.body = body,
                                 .id = request->selection.id,
                                 .session_id = request->selection.session_id,
                                 .subject = request->subject,
                                 .content_type = request->content_type,
                                 .properties = request->properties,
                                 .property_count = request->selection.property_count,
                                 .delay_ns = request->delay_ns,
                                 .correlation_id = request->correlation_id,
                                 .to = request->addressee,
                                 .reply_to = request->reply_to,
                                 .reply_session_id = request->reply_session_id,
                                 .partition_key = request->partition_key,
                                 .type = request->type,
                                 .ttl_ns = request->ttl_ns};
        self->made++;
        if (self->ids) { /* or duplicate detection would drop all but the first */
            char *id = self->ids + self->count * self->id_size;
            (void)snprintf(id, self->id_size, "%s-%" PRIu64, message->id, self->made);
            message->id = id;
        }
        if (++self->count == BATCH_MAX && !flush(self))
            return false;
    }
    return true;
}

/* UTF-16 without a byte order mark is valid UTF-8, but for its zero bytes. */
static bool is_utf8_text(iconv_t decoder, tg_bytes line)
{
    union {
        const char *given;
        char *next; /* iconv() does not write to it */
    } input = {line.data};
    for (size_t left = line.len; left > 0;) {
        char decoded[4096], *out = decoded;
        size_t room = sizeof decoded;
        if (iconv(decoder, &input.next, &left, &out, &room) == (size_t)-1 && errno != E2BIG)
            return false;
    }
    return !memchr(line.data, '\0', line.len);
}

static bool add_line(sending *self, tg_bytes line)
{
    self->line_number++;
    if (!is_utf8_text(self->decoder, line))
        return cli_fail(&self->error, TG_ERROR_INVALID,
                        "--lines: line %" PRIu64 " is not UTF-8 text: save the file as UTF-8, or "
                        "convert it, as with iconv -f UTF-16 or iconv -f WINDOWS-1252",
                        self->line_number);
    if (line.len >= 3 && memcmp(line.data, "\xef\xbb\xbf", 3) == 0)
        line = (tg_bytes){line.data + 3, line.len - 3};
    while (line.len > 0 && line.data[line.len - 1] == '\r')
        line.len--;
    if (memchr(line.data, '\r', line.len))
        return cli_fail(&self->error, TG_ERROR_INVALID,
                        "--lines: line %" PRIu64 " has a CR inside it: end lines with LF or CRLF",
                        self->line_number);
    size_t indent = 0;
    while (indent < line.len && (line.data[indent] == ' ' || line.data[indent] == '\t'))
        indent++;
    return indent == line.len || self->only_checks || add(self, line);
}

/* Sends the complete lines, or at the end the whole body. The first `searched` bytes are known to
 * have no newline. */
static bool send_input(void *context, tg_bytes *input, size_t searched, bool ended)
{
    sending *self = context;
    if (!self->request->lines)
        return !ended || (add(self, *input) && flush(self));
    for (const char *end; (end = memchr(input->data + searched, '\n', input->len - searched));
         searched = 0) {
        const size_t length = (size_t)(end - input->data);
        if (!add_line(self, (tg_bytes){input->data, length}))
            return false;
        *input = (tg_bytes){end + 1, input->len - length - 1};
    }
    return (!ended || add_line(self, *input)) && flush(self);
}

/* A file is read twice, so that a bad line does not leave it half sent. A pipe cannot be. */
static bool send_lines(sending *self)
{
    const cli_request *request = self->request;
    self->decoder = iconv_open("WCHAR_T", "UTF-8");
    if ((intptr_t)self->decoder == -1)
        return cli_fail(&self->error, TG_ERROR_SYSTEM, "cannot read UTF-8: %s", strerror(errno));
    struct stat file;
    self->only_checks = request->file && strcmp(request->file, "-") != 0 &&
                        stat(request->file, &file) == 0 && S_ISREG(file.st_mode);
    bool ok = !self->only_checks || cli_read_body(request, send_input, self, &self->error);
    self->only_checks = false;
    self->line_number = 0;
    ok = ok && cli_read_body(request, send_input, self, &self->error);
    iconv_close(self->decoder);
    return ok;
}

static int send_messages(tg_client *client, const cli_request *request)
{
    sending self = {client, request, .batch = cli_resize(NULL, BATCH_MAX * sizeof *self.batch)};
    if (request->selection.id && (request->lines || request->count > 1)) {
        self.id_size = strlen(request->selection.id) + NUMBER_SIZE;
        self.ids = cli_resize(NULL, BATCH_MAX * self.id_size);
    }
    const bool ok =
        request->lines ? send_lines(&self) : cli_read_body(request, send_input, &self, &self.error);
    free(self.batch);
    free(self.ids);
    if (request->json)
        printf("{\"accepted\":%" PRIu64 "}\n", self.accepted);
    else if (ok || self.accepted > 0)
        printf("The broker accepted %" PRIu64 " message%s.\n", self.accepted,
               self.accepted == 1 ? "" : "s");
    return ok ? EXIT_SUCCESS : cli_report(&self.error);
}

int cli_send(int argc, char **argv)
{
    return cli_with_client(CLI_SEND, argc, argv, send_messages);
}
