/* What --protocol chooses: how a call's messages become a request, and what the body of a 2xx says.
 * No I/O; one thread at a time. */
#ifndef TG_HANDLERS_HTTP_FORMAT_H
#define TG_HANDLERS_HTTP_FORMAT_H

#include "base/random.h"
#include "handlers/http_target.h"

typedef struct tg_http_format {
    bool has_message_headers; /* never where a call may have several messages */
    bool has_event_headers;

    /* These are NULL where the body is the message's own. Writing returns false, with a cause on
     * the call, for a message that must be dead-lettered. */
    const char *content_type;
    bool (*write_body)(tg_buf *out, tg_delivery *call, const tg_http_target *target,
                       tg_random *random);

    /* NULL if the status says all. */
    tg_verdict (*read_reply)(tg_delivery *call, tg_bytes body);
    bool retries_refusals; /* a 4xx is retried where by default it would dead-letter */
} tg_http_format;

const tg_http_format *tg_http_format_for(const tg_builtin_config *config);

#endif
