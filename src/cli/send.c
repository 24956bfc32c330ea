/* `tripgate send`: bodies from an argument, a file or a pipe, sent as they come. */
#include "body.h"
#include "cli.h"
#include "text.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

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
                                 .delay_ns = request->delay_ns};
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

static bool add_line(sending *self, tg_bytes line)
{
    if (self->made == 0 && line.len >= 3 && memcmp(line.data, "\xef\xbb\xbf", 3) == 0)
        line = (tg_bytes){line.data + 3, line.len - 3};
    line.len -= line.len > 0 && line.data[line.len - 1] == '\r';
    return line.len == 0 || add(self, line);
}

/* Sends what is complete. The first `searched` bytes end no line. */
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

static int send_messages(tg_client *client, const cli_request *request)
{
    sending self = {client, request, .batch = cli_resize(NULL, BATCH_MAX * sizeof *self.batch)};
    if (request->selection.id && (request->lines || request->count > 1)) {
        self.id_size = strlen(request->selection.id) + NUMBER_SIZE;
        self.ids = cli_resize(NULL, BATCH_MAX * self.id_size);
    }
    const bool ok = cli_read_body(request, send_input, &self, &self.error);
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
